"""A program as the JSON that the stepper draws. An op's number is its place in `walk`."""

from collections.abc import Iterator
from typing import Any

from opscope.ir.printer import annotated_lines
from opscope.ir.program import Block, Operation, Program
from opscope.views import words
from opscope.views.folds import Fold, folded_svg, folds_of
from opscope.views.pictures import svg_if_it_fits
from opscope.views.weights import first_readers, fixed_values, tucked_values

Json = dict[str, Any]
MAX_LINE = 500


def program_data(program: Program) -> Json:
    """An op's `parent` is the op and the block that hold it. Its `value` is its first result.

    A weight, a constant or a copy of one has a `reader`, which stands for it where it has no node.
    """
    numbers = {op: number for number, op in enumerate(program.walk())}
    parents = {
        inner: [number, index]
        for op, number in numbers.items()
        for index, block in enumerate(op.blocks)
        for inner in block.ops
    }
    folds = [_fold(fold, numbers) for fold in folds_of(program.block)]
    readers = first_readers(program.block, fixed_values(program.block))
    return {
        "name": program.name,
        "svg": svg_if_it_fits(program),
        "folded": folded_svg(program),
        "folds": folds,
        "ops": [
            {
                "parent": parents.get(op),
                "value": op.results[0].name if op.results else None,
                # The source pane, or the text, shows a line better.
                "origin": "" if op.source or op.origin.startswith("line ") else op.origin,
                "reader": numbers[readers[op]] if op in readers else None,
            }
            for op in numbers
        ],
        "lines": [
            [None if op is None else numbers[op], _short(line)]
            for op, line in annotated_lines(program.block)
        ],
        "tucked": bool(tucked_values(program)),
        "footnote": words.simulated_places([program]),
    }


def nesting(block: Block, blocks: int = 0, loops: int = 0) -> Iterator[tuple[Operation, int, int]]:
    """Yield each op with the number of blocks around it, and how many of those are loops."""
    for op in block.ops:
        yield op, blocks, loops
        for inner in op.blocks:
            yield from nesting(inner, blocks + 1, loops + op.region.repeats)


def _short(line: str) -> str:
    opening = " {" * line.endswith(" {")
    return words.clipped(line.removesuffix(opening), MAX_LINE) + opening


def _fold(fold: Fold, numbers: dict[Operation, int]) -> Json:
    first = numbers[fold.ops[0]]
    title = words.clipped(fold.title, 100)
    return {
        "first": first,
        "last": first + fold.size - 1,
        "title": title,
        "repeats": fold.times > 1,
    }
