"""Find the parts of a program that can be folded away: blocks, and runs of ops that repeat."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from opscope.core.summary import count
from opscope.ir.analysis import reads
from opscope.ir.opdef import INPUTS
from opscope.ir.program import Block, Operation, Program, Value
from opscope.recording.one_kernel import kernel_name
from opscope.views import words
from opscope.views.drawing import MAX_NODES, Drawing
from opscope.views.program_graph import is_drawn, model_label, role_of
from opscope.views.svg import render_all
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
        if not self.pattern and (members := words.members(self.ops[0])):
            return f"fused: {', '.join(members)}"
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
    ops_kept = [block.ops[n] for n in positions]
    names = [kernel_name(op.name, words.members(op)) for op in ops_kept]
    # With a letter for each op, a search of the string finds the few periods worth trying.
    letters = {name: chr(number) for number, name in enumerate(dict.fromkeys(names))}
    text = "".join(letters[name] for name in names)
    start = 0
    while start < len(names):
        runs = [(period, _times(text, start, period)) for period in _periods(text, start)]
        period, times = max(runs, key=lambda run: run[0] * run[1] * (run[1] > 1), default=(1, 1))
        end = start + period * times
        if times > 1 and end - start >= SHORTEST_RUN:
            ops = block.ops[positions[start] : positions[end - 1] + 1]
            yield Fold(ops, names[start : start + period], times)
            start = end
        else:
            start += 1


def _periods(text: str, start: int) -> Iterator[int]:
    """Yield the distances at which the start recurs, as it does in any run that is long enough."""
    opening, at = text[start : start + SHORTEST_RUN // 2], start
    while (at := text.find(opening, at + 1, start + MAX_PERIOD + len(opening))) >= 0:
        yield at - start


def _times(text: str, start: int, period: int) -> int:
    pattern, times = text[start : start + period], 1
    while text.startswith(pattern, start + times * period):
        times += 1
    return times


def folded_svg(program: Program, linked: bool = False) -> str | None:
    """Return the folded graph, if anything folds and what is left can be drawn."""
    drawing = draw_folded(program)
    return render_all([drawing], linked)[0] if drawing and drawing.fits else None


def draw_folded(program: Program) -> Drawing | None:
    """Draw the top block with one node for each fold, under the id of the fold's first op."""
    folds: dict[Operation, Fold] = {}
    for each in reversed(list(folds_of(program.block))):
        folds.update(dict.fromkeys(each.ops, each))
    fixed = fixed_values(program.block)
    parts = [folds.get(op) or Fold([op]) for op in program.block.ops]
    shown = [
        (op, fold)
        for op, fold in zip(program.block.ops, parts, strict=True)
        if op is fold.ops[0] and not is_among(op, fixed) and is_drawn(op)
    ]
    if not folds or len(shown) > MAX_NODES:
        return None
    keys = {op: f"op{number}" for number, op in enumerate(program.walk())}
    drawing, names = Drawing(), words.distinct(words.subject(op) for op, _ in shown)
    makers: dict[Value, str] = {}
    for op, fold in shown:
        if op in folds:
            drawing.node(keys[op], "fold", _label(fold))
        else:
            drawing.node(keys[op], role_of(op), model_label(op, names))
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
