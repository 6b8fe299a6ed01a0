"""Find the parts of a program that can be folded away: blocks, and runs of ops that repeat."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from opscope.core.summary import count
from opscope.ir.analysis import reads
from opscope.ir.opdef import INPUTS
from opscope.ir.program import Block, Operation, Program, Value
from opscope.views import words
from opscope.views.drawing import Drawing
from opscope.views.program_graph import is_drawn, model_label, role_of
from opscope.views.svg import render
from opscope.views.weights import fixed_values, has_many_feeds, is_among
from opscope.views.words import Label

MAX_PERIOD = 256
SHORTEST_RUN = 8


class Fold(NamedTuple):
    ops: Sequence[Operation]
    """Neighbours in one block."""

    pattern: Sequence[str] = ()
    """The names of the ops that repeat. An `if` or a `while` has none."""

    times: int = 1

    @property
    def size(self) -> int:
        return sum(1 for op in self.ops for _ in op.walk())

    @property
    def title(self) -> str:
        if not self.pattern:
            return f"{self.ops[0].name}: {count(self.size - 1, 'op')} inside"
        size = f" these {len(self.pattern)} ops" if len(self.pattern) > SHORTEST_RUN else ""
        return f"{self.times:,} times{size}: {', '.join(self.pattern)}"


def folds_of(block: Block) -> Iterator[Fold]:
    """Yield the folds at any depth. One comes before those inside it."""
    yield from _repeats(block)
    for op in block.ops:
        if op.blocks:
            yield Fold([op])
        for inner in op.blocks:
            yield from folds_of(inner)


def _repeats(block: Block) -> Iterator[Fold]:
    # Equal constants are merged into the first, and a weight is copied only for its first reader.
    # Both would spoil a pattern.
    fixed = fixed_values(block)
    kept = (op.kind in INPUTS or not is_among(op, fixed) for op in block.ops)
    positions = list(compress(range(len(block.ops)), kept))
    names = [block.ops[n].name for n in positions]
    start = 0
    while start < len(names):
        runs = [(period, _times(names, start, period)) for period in range(1, MAX_PERIOD + 1)]
        period, times = max(runs, key=lambda run: run[0] * run[1] * (run[1] > 1))
        end = start + period * times
        if times > 1 and end - start >= SHORTEST_RUN:
            ops = block.ops[positions[start] : positions[end - 1] + 1]
            yield Fold(ops, names[start : start + period], times)
            start = end
        else:
            start += 1


def _times(names: list[str], start: int, period: int) -> int:
    end = start + period
    while end < len(names) and names[end] == names[end - period]:
        end += 1
    return (end - start) // period


def folded_svg(program: Program) -> str | None:
    """Return the folded graph, if anything folds and what is left can be drawn."""
    drawing = draw_folded(program) if any(folds_of(program.block)) else None
    return render(drawing.dot) if drawing and drawing.fits else None


def draw_folded(program: Program) -> Drawing:
    """Draw the top block with one node for each fold, under the id of the fold's first op."""
    keys = {op: f"op{number}" for number, op in enumerate(program.walk())}
    folds: dict[Operation, Fold] = {}
    for each in folds_of(program.block):
        folds = dict.fromkeys(each.ops, each) | folds
    drawing, fixed = Drawing(), fixed_values(program.block)
    makers: dict[Value, str] = {}
    for op in program.block.ops:
        fold = folds.get(op, Fold([op]))
        if op is not fold.ops[0] or is_among(op, fixed) or not is_drawn(op):
            continue
        if op in folds:
            drawing.node(keys[op], "fold", _label(fold))
        else:
            drawing.node(keys[op], role_of(op), model_label(op))
        sources = (makers.get(value) for inner in fold.ops for value in reads(inner))
        for source in filter(None, dict.fromkeys(sources)):
            drawing.edge(source, keys[op])
        makers.update((value, keys[op]) for inner in fold.ops for value in inner.results)
    inputs = "feeds" if has_many_feeds(program.block) else "parameters"
    drawing.caption(f"{inputs} and constants are left out")
    return drawing


def _label(fold: Fold) -> Label:
    title, *rest = words.wrapped(fold.title, 4)
    results = fold.ops[-1].results
    gives = words.short_path(words.few_names(results))
    return Label(title, [*rest, *([f"gives {gives}"] if results else [])])
