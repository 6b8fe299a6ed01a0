"""A profile by layer of the model: a tree, in which each row includes the rows under it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from opscope.core.events import Event
from opscope.core.summary import count
from opscope.recording.trace import Trace
from opscope.views import lanes, markup, words
from opscope.views.canvas import width_of
from opscope.views.caveats import groups_across_layers, notes_on_costs
from opscope.views.costs import ModuleTotals, cost_columns, totals
from opscope.views.markup import tag, text
from opscope.views.reports import BAR_WIDTH, Bar, Report, aligned, bars, cell_html, time_bars
from opscope.views.work import calls_of, module_of

ROWS_AT_FIRST = 40
"""Levels are open, from the outermost, for as long as they come to no more rows than this."""

NO_LAYERS = (
    "No op of this run is in a layer. Layers come from a model's file, "
    "or from the functions that a captured function calls."
)
_GAP = 16
_INDENT = 2


@dataclass(eq=False)
class _Row:
    label: str
    depth: int
    totals: ModuleTotals
    is_layer: bool = True
    kids: list["_Row"] = field(default_factory=list)

    def walk(self) -> Iterator["_Row"]:
        yield self
        for kid in self.kids:
            yield from kid.walk()


def _tree(module: tuple[str, ...], calls: list[Event], times: bool) -> _Row:
    """Layers are in the order in which they first ran, or with `times` the slowest first."""
    depth = len(module)
    label = words.short_path(module[-1]) if module else "whole run"
    row = _Row(label, depth, ModuleTotals(module, *totals(calls, times)))
    parts: dict[tuple[str, ...], list[Event]] = {}
    for call in calls:
        parts.setdefault(module_of(call)[: depth + 1], []).append(call)
    own = parts.pop(module, [])
    row.kids = [_tree(inner, its_calls, times) for inner, its_calls in parts.items()]
    if own and row.kids:  # without this row, those under a layer would not add up to it
        label = "(its own ops)" if module else "(in no layer)"
        row.kids.append(_Row(label, depth + 1, ModuleTotals(module, *totals(own, times)), False))
    row.kids.sort(key=lambda kid: -kid.totals.seconds * times)
    return row


class ModuleProfile(Report):
    """`rows` has the whole run, and then each layer before those inside it."""

    def __init__(self, trace: Trace, times: bool) -> None:
        self._root = _tree((), calls_of(trace), times)
        tree = list(self._root.walk())
        sums = [row.totals for row in tree]
        columns: dict[str, Sequence[Any]] = {
            "module": [" " * _INDENT * row.depth + row.label for row in tree],
            "calls": bars([each.calls for each in sums]),
            "bytes of results": bars([each.nbytes for each in sums]),
        }
        if times:
            columns["time"] = time_bars([each.seconds for each in sums])
            columns["share of time"] = [f"{bar.share:.1%}" for bar in columns["time"]]
        columns |= cost_columns(sums)
        cells = list(zip(*columns.values(), strict=True))
        notes = [*([] if self._root.kids else [NO_LAYERS]), *notes_on_costs(trace)]
        notes += [*groups_across_layers(trace), *(lanes.first_calls(trace) if times else ())]
        super().__init__([row.totals for row in tree if row.is_layer], list(columns), cells, notes)
        self._widths = [_width(heading, column) for heading, column in columns.items()][1:]
        self._cells_of = dict(zip(tree, cells, strict=True))
        self._at_first = self._within(ROWS_AT_FIRST)

    def __repr__(self) -> str:
        cells = [cells for row, cells in self._cells_of.items() if row in self._at_first]
        return "\n".join([*aligned(self._headings, cells), *self._notes_on(self._at_first)])

    def html(self) -> str:
        shown = self._within(markup.MAX_LINES)
        width = max(len(cells[0]) for cells in self._cells) + 4
        head = tag("b", self._line(list(map(text, self._headings)), width))
        parts = [tag("div", head, f"border-bottom:{markup.RULE};padding-left:{_GAP}px")]
        parts.append(self._branch(self._root, shown, width))
        table = tag("div", "".join(parts), "display:table;white-space:pre;margin:5px 0")
        notes = "".join(map(markup.aside, self._notes_on(shown)))
        return markup.page(tag("div", table + notes, f"{markup.MONO};overflow-x:auto"))

    def _branch(self, row: _Row, shown: set[_Row], width: int) -> str:
        """A layer folds with `details`, which needs no script, and which a table cannot hold."""
        numbers = map(cell_html, self._cells_of[row][1:])
        line = self._line([text(row.label), *numbers], width - _INDENT * row.depth)
        kids = "".join(self._branch(kid, shown, width) for kid in row.kids if kid in shown)
        if not kids:
            return tag("div", line, f"padding-left:{_GAP}px")
        summary = tag("summary", line, f"list-style-position:outside;margin-left:{_GAP}px")
        inner = summary + tag("div", kids, f"padding-left:{_INDENT}em")
        return f"<details{' open' * (row.kids[0] in self._at_first)}>{inner}</details>"

    def _within(self, most: int) -> set[_Row]:
        """Take whole levels. Only the first is ever cut: a Python loop can make it very long."""
        shown, level = {self._root}, self._root.kids[:most]
        while level:
            shown.update(level)
            level = [kid for row in level for kid in row.kids]
            if len(shown) + len(level) > most:
                break
        return shown

    def _notes_on(self, shown: set[_Row]) -> list[str]:
        hidden = len(self._cells) - len(shown)
        cut = f"These totals include {count(hidden, 'more row')}: print() shows them all."
        return [cut] * bool(hidden) + list(self._notes)

    def _line(self, cells: list[str], first_width: int) -> str:
        pairs = zip(cells, [f"{first_width}em", *self._widths], strict=True)
        return "".join(tag("div", x, f"display:inline-block;width:{width}") for x, width in pairs)


def _width(heading: str, column: Sequence[Any]) -> str:
    widest = BAR_WIDTH if isinstance(column[0], Bar) else max(map(width_of, [heading, *column]))
    return f"{max(widest, width_of(heading)) + _GAP:.0f}px"
