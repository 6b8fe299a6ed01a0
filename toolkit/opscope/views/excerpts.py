"""The parts of the user's Python that a page may show: a function, or a few lines of a script."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from opscope.core.source import SourceLine
from opscope.formats.text.snippets import function_spans

CONTEXT = 2
LONGEST_FUNCTION = 80


class Excerpts:
    """`shown` is for the browser. `address` tells where in it a line is."""

    def __init__(self, sources: Iterable[SourceLine | None]) -> None:
        self.shown: list[dict[str, Any]] = []
        self._addresses: dict[tuple[int, int], int] = {}
        same_lists = defaultdict(list)
        for source in sources:
            if source is not None and 0 < source.number <= len(source.lines):
                same_lists[id(source.lines)].append(source)
        files: dict[tuple[str, ...], list[SourceLine]] = defaultdict(list)
        for group in same_lists.values():
            files[tuple(group[0].lines)] += group
        for lines, group in files.items():
            self._add_file(lines, group)

    def address(self, source: SourceLine | None) -> list[int] | None:
        """Return the number of the excerpt, and of the line in its file."""
        index = self._addresses.get((id(source.lines), source.number)) if source else None
        return None if source is None or index is None else [index, source.number]

    def _add_file(self, lines: Sequence[str], sources: list[SourceLine]) -> None:
        indexes = {}
        for (title, first, last), numbers in _spans(lines, {x.number for x in sources}).items():
            text = textwrap.dedent("".join(f"{x.rstrip()}\n" for x in lines[first - 1 : last]))
            indexes.update(dict.fromkeys(numbers, len(self.shown)))
            self.shown.append({"title": title, "first": first, "lines": text.split("\n")[:-1]})
        self._addresses.update({(id(x.lines), x.number): indexes[x.number] for x in sources})


def _spans(lines: Sequence[str], numbers: set[int]) -> dict[tuple[str, int, int], list[int]]:
    short = (span for span in function_spans(lines) if span[2] - span[1] < LONGEST_FUNCTION)
    functions = sorted(short, key=lambda span: span[2] - span[1])
    spans = defaultdict(list)
    loose: list[list[int]] = []
    for number in sorted(numbers):
        around = next((span for span in functions if span[1] <= number <= span[2]), None)
        if around is not None:
            spans[around].append(number)
        elif loose and number - loose[-1][-1] <= 2 * CONTEXT:
            loose[-1].append(number)
        else:
            loose.append([number])
    for run in loose:
        spans["", max(1, run[0] - CONTEXT), run[-1] + CONTEXT] += run
    return spans
