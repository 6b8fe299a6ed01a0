"""Forward and backward side by side, with a wire for each name at which they meet."""

import textwrap
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from opscope.ir.opdef import Kind
from opscope.ir.printer import annotated_lines, statement_text
from opscope.ir.program import Operation, Program
from opscope.jit.preparing import ProgramPair
from opscope.views import theme, words
from opscope.views.canvas import Canvas, width_of

COLUMN = 46
"""The characters in a line of either program."""

MAX_ROWS = 150
WIRES, GAP, FIRST_ROW = 56, 14, 1.4


class _Row(NamedTuple):
    text: str
    name: str | None = None
    """The name in the scope that the line gives or takes."""

    continued: bool = False


def halves_svg(pair: ProgramPair) -> str:
    canvas, forward, backward = Canvas(), _rows(pair.forward), _rows(pair.backward)
    lines = dict.fromkeys(pair.kept, "solid") | dict.fromkeys(pair.no_need_buffers, "dashed")
    middle = max(width_of(row.text) for row in [_Row("forward"), *forward]) + 8 + WIRES
    width = max(map(width_of, ["the scope", *map(_short, lines)])) + 12
    right = middle + width + GAP
    givers = _column(canvas, 0, "forward", forward, lines, [*pair.inputs, *pair.outputs])
    grads = [*pair.output_grads, *pair.input_grads]
    takers = _column(canvas, right, "backward", backward, lines, grads)
    canvas.text(middle + 6, 0, "the scope", bold=True)
    for name, row in takers.items():
        if name in lines:
            canvas.box(middle, row, width, theme.AMBER, lines[name])
            canvas.text(middle + 6, row, _short(name))
            canvas.wire((middle + width, row), (right, row), lines[name])
            if name in givers:
                canvas.wire((middle - WIRES, givers[name]), (middle, row), lines[name])
    _legend(canvas, FIRST_ROW + max(len(forward), len(backward)) + 0.6, pair)
    return canvas.svg


def _column(
    canvas: Canvas, x: float, title: str, rows: list[_Row], met: dict[str, str], outer: list[str]
) -> dict[str, float]:
    """Draw one program. Return the row of each name that it gives to the scope or takes."""
    canvas.text(x + 4, 0, title, bold=True)
    width, found = max(width_of(row.text) for row in [_Row(title), *rows]) + 8, {}
    for number, row in enumerate(rows):
        if row.name in met or row.name in outer:
            canvas.box(
                x, FIRST_ROW + number, width, theme.AMBER if row.name in met else theme.GREEN
            )
        if row.name is not None and not row.continued:
            found[row.name] = FIRST_ROW + number
        canvas.text(x + 4, FIRST_ROW + number, row.text)
    return found


def _rows(program: Program) -> list[_Row]:
    rows = []
    for op, line in annotated_lines(program.block):
        indent = line[: len(line) - len(line.lstrip())]
        if op is not None and op.name == "fetch" and not op.inputs:
            continue
        text = line.strip() if op is None else _statement(op)
        parts = textwrap.wrap(
            text, COLUMN, initial_indent=indent, subsequent_indent=indent + "    "
        )
        rows += [_Row(part, _public_name(op), number > 0) for number, part in enumerate(parts)]
    if len(rows) > MAX_ROWS:
        rows = list(_only_the_names(rows))
    if len(rows) > MAX_ROWS:
        rest = f"... {len(rows) - MAX_ROWS:,} more lines: print() shows them all"
        return [*rows[:MAX_ROWS], _Row(rest)]
    return rows


def _only_the_names(rows: list[_Row]) -> Iterator[_Row]:
    """Of a long program, the lines that give or take a name matter most."""
    for has_name, group in groupby(rows, lambda row: row.name is not None):
        run = list(group)
        lines = sum(not row.continued for row in run)
        yield from run if has_name or lines == 1 else [_Row(f"... {lines:,} lines ...")]


def _statement(op: Operation) -> str:
    if op.kind is Kind.CONSTANT:
        return words.clipped(statement_text(op), COLUMN - 6)
    return statement_text(op) + (" {" if op.blocks else "")


def _public_name(op: Operation | None) -> str | None:
    if op is not None and op.kind is Kind.FEED:
        return op.results[0].name
    return op.attributes["name"] if op is not None and op.kind is Kind.EXPORT else None


def _short(name: str) -> str:
    return words.clipped(name, 24)


def _legend(canvas: Canvas, row: float, pair: ProgramPair) -> None:
    entries = [
        (theme.GREEN, "", "data, kwarg and shadow_output with no wire: from or to the caller")
    ]
    if pair.no_need_buffers:
        entries.insert(0, (theme.AMBER, "dashed", "only its shape is kept (no_need_buffers)"))
    if pair.kept:
        entries.insert(0, (theme.AMBER, "solid", "its data is kept for backward"))
    for number, (hue, outline, meaning) in enumerate(entries):
        canvas.box(0, row + number, 26, hue, outline)
        canvas.text(34, row + number, meaning, theme.MUTED)
    for number, (old, new) in enumerate(pair.renames.items(), len(entries)):
        canvas.text(34, row + number, f"unify_names renamed {old} to {new}", theme.MUTED)
