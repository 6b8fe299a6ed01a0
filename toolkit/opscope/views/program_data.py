"""A program as the JSON that the stepper draws. An op's number is its place in `walk`."""

from collections.abc import Iterator, Sequence
from typing import Any

from opscope.core.events import WORK, Event
from opscope.ir.printer import annotated_lines
from opscope.ir.program import Block, Operation, Program
from opscope.views import sizes, words
from opscope.views.folds import Fold, folded_svg, folds_of
from opscope.views.layer_graphs import layer_svgs
from opscope.views.layers import Layers
from opscope.views.pictures import svg_if_it_fits
from opscope.views.weights import stand_ins, tucked_values

Json = dict[str, Any]
MAX_LINE, KEPT = 2000, 1900


def program_data(program: Program, events: Sequence[Event]) -> Json:
    """`events` are those of the program's ops. `static/program.schema.json` explains each field."""
    costs = _costs(program, events)
    written, program = program, sizes.as_it_ran(program, events)
    numbers = {op: number for number, op in enumerate(program.walk())}
    parents = {
        inner: [number, index]
        for op, number in numbers.items()
        for index, block in enumerate(op.blocks)
        for inner in block.ops
    }
    readers, layers = stand_ins(program), Layers(program)
    notes = [words.simulated_places([program]), sizes.NOTE * (program is not written)]
    return {
        "name": program.name,
        "svg": svg_if_it_fits(program, linked=True),
        "folded": folded_svg(program, linked=True),
        "folds": [_fold(fold, numbers) for fold in folds_of(program.block)],
        "layers": _layers(layers, numbers),
        "layersFirst": layers.come_first,
        "ops": [
            {
                "name": op.name,
                "parent": parents.get(op),
                "value": op.results[0].name if op.results else None,
                # The source pane, or the text, shows a line better.
                "origin": "" if op.source or op.origin.startswith("line ") else op.origin,
                "reader": numbers[readers[op]] if op in readers else None,
                "module": list((op if op in parents else readers.get(op, op)).module),
                "layer": layers.all[layers.homes.get(readers.get(op, op), layers.top)],
            }
            for op in numbers
        ],
        "lines": [
            [None if op is None else numbers[op], _short(line)]
            for op, line in annotated_lines(program.block)
        ],
        "costs": costs,
        "tripsLeftOut": any(event.kind == "elided" for event in events),
        "tucked": bool(tucked_values(program)),
        "footnote": " ".join(filter(None, notes)),
    }


def _costs(program: Program, events: Sequence[Event]) -> list[tuple[int, float, int]]:
    totals: dict[Operation, tuple[float, int]] = {}
    for event in events:
        if event.kind in WORK:
            seconds, written = totals.get(event.operation, (0.0, 0))
            totals[event.operation] = seconds + event.seconds, written + event.written
    ran = ((number, totals[op]) for number, op in enumerate(program.walk()) if op in totals)
    return [(number, round(seconds, 7), written) for number, (seconds, written) in ran]


def _layers(layers: Layers, numbers: dict[Operation, int]) -> list[Json]:
    svgs = layer_svgs(layers, linked=True)
    return [
        {
            "name": layer.name,
            "parent": layer.parent and layers.all[layer.parent],
            "svg": svgs.get(layer),
            "startsOpen": layer.starts_open,
            "control": layer.control and numbers[layer.control],
            "branch": layer.branch,
        }
        for layer in layers.all
    ]


def nesting(block: Block, blocks: int = 0, loops: int = 0) -> Iterator[tuple[Operation, int, int]]:
    """Yield each op with the number of blocks around it, and how many of those are loops."""
    for op in block.ops:
        yield op, blocks, loops
        for inner in op.blocks:
            yield from nesting(inner, blocks + 1, loops + op.region.repeats)


def _short(line: str) -> str:
    """A constant may have millions of numbers."""
    opening = " {" * line.endswith(" {")
    text = line.removesuffix(opening)
    if len(text) > MAX_LINE:
        text = f"{text[:KEPT]} ... {len(text) - KEPT:,} more characters, which print() shows"
    return text + opening


def _fold(fold: Fold, numbers: dict[Operation, int]) -> Json:
    first = numbers[fold.ops[0]]
    title = words.clipped(fold.title, 100)
    return {
        "first": first,
        "last": first + fold.size - 1,
        "title": title,
        "repeats": fold.times > 1,
    }
