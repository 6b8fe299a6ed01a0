"""Two traces side by side: their totals, and then the ops that make the difference."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from opscope.core.errors import InvalidArgumentError
from opscope.core.events import Event
from opscope.core.place import Place
from opscope.core.summary import count, duration
from opscope.recording.trace import Trace
from opscope.views import caveats, costs, lanes, markup, words, work
from opscope.views.costs import OpTotals
from opscope.views.markup import tag
from opscope.views.reports import Report, bars, check_trace, duration_bars, time_bars
from opscope.views.work import calls_of

MAX_ROWS = 15
_IF_ANY = ("collectives", "reserved bytes", "FLOPs")

Pair = tuple[OpTotals, OpTotals]


def compare(
    a: Trace,
    b: Trace,
    names: Sequence[str] = ("first", "second"),
    times: bool = False,
    by: str = "kind",
) -> "Comparison":
    """Put the totals of two traces side by side, and list what differs by `kind`, `op` or `module`.

    Times vary from run to run, so they show, and set the order, only if asked for.
    """
    traces = [check_trace(each, "compare") for each in (a, b)]
    if isinstance(names, str) or len(names) != 2:
        raise InvalidArgumentError(f"names is one name for each of the two traces, not {names!r}.")
    work.check_grouping(by)
    return Comparison(traces, list(map(str, names)), bool(times), by)


class Comparison(Report):
    """`rows` maps each total to its two values, and `ops` each kind, op or module to two rows."""

    def __init__(self, traces: list[Trace], names: list[str], times: bool, by: str) -> None:
        places = dict.fromkeys(place for each in traces for place in each.peak_bytes_by_place)
        first, second = (dict(_totals(each, list(places))) for each in traces)
        rows: dict[str, Any] = {total: (first[total], second[total]) for total in first}
        rows = {total: pair for total, pair in rows.items() if any(pair) or total not in _IF_ANY}
        cells = [[total, *bars(pair), _change(*pair)] for total, pair in rows.items()]
        if any(pair := tuple(each.simulated_seconds for each in traces)):
            rows["simulated seconds"] = pair
            cells.append(["simulated time", *duration_bars(pair), _duration_change(*pair)])
        if times:
            pair = rows["seconds"] = tuple(sum(x.seconds for x in calls_of(y)) for y in traces)
            cells.append(["time", *time_bars(pair), _time_change(*pair)])
        super().__init__(rows, ["", *names, "change"], cells)
        self.ops = _pairs(traces, times, by)
        left_out = [
            f"{name}: {note}"
            for name, trace in zip(names, traces, strict=True)
            for note in _notes(trace, times)
        ]
        self._differences = _differences(self.ops, names, times, by, left_out)

    def html(self) -> str:
        parts = [self._table(), self._differences._table(), self._differences._asides()]
        return markup.page(tag("div", "".join(parts), markup.MONO))

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n\n{self._differences!r}"

    def __str__(self) -> str:
        return f"{super().__str__()}\n\n{self._differences}"


def _notes(trace: Trace, times: bool) -> Iterator[str]:
    yield from caveats.calls_left_out(trace)
    yield from caveats.unknown_costs(trace)
    yield from lanes.first_calls(trace) if times else ()


def _totals(trace: Trace, places: list[str]) -> Iterator[tuple[str, int]]:
    yield "kernels", trace.counts["kernel"]
    yield "copies", trace.copies
    yield "copies reused", trace.counts["reuse"]
    yield "bytes moved", trace.bytes_moved
    yield "collectives", trace.counts["collective"]
    yield "waits", trace.waits
    yield "peak bytes", trace.peak_bytes
    for place in places if len(places) > 1 else ():
        yield f"peak on {Place(place).label}", trace.peak_bytes_by_place.get(place, 0)
    yield "reserved bytes", sum(trace.reserved_bytes_by_place.values())
    yield "FLOPs", trace.flops


def _pairs(traces: list[Trace], times: bool, by: str) -> dict[str, Pair]:
    """The greatest change comes first: in time if `times` is set, and otherwise in bytes.

    Two traces have no op in common, so calls are matched by name, whatever their places.
    """
    groups: dict[str, tuple[list[Event], list[Event]]] = {}
    for side, trace in enumerate(traces):
        for call in calls_of(trace):
            groups.setdefault(work.ROW_NAMES[by](call), ([], []))[side].append(call)

    def total(name: str, calls: list[Event]) -> OpTotals:
        places = " and ".join(sorted(set(map(work.place_of, calls))))
        return OpTotals(name, places, *costs.totals(calls, times))

    def size(pair: Pair) -> tuple[float, ...]:
        a, b = pair
        return abs(a.seconds - b.seconds) * times, abs(a.nbytes - b.nbytes), abs(a.calls - b.calls)

    pairs = [(total(name, a), total(name, b)) for name, (a, b) in groups.items()]
    return {pair[0].op: pair for pair in sorted(pairs, key=size, reverse=True)}


def _differences(
    ops: dict[str, Pair], names: list[str], times: bool, by: str, notes: list[str]
) -> Report:
    def differs(a: OpTotals, b: OpTotals) -> bool:
        return (a.calls, a.nbytes, a.place, a.flops) != (b.calls, b.nbytes, b.place, b.flops)

    pairs = [pair for pair in ops.values() if times or differs(*pair)]
    columns: list[tuple[str, Sequence[Any]]] = [
        ("module" if by == "module" else "op", [words.short_name(a.op) for a, _ in pairs]),
        ("place", [_both(a.place or b.place, b.place or a.place) for a, b in pairs]),
        ("calls", [_both(f"{a.calls:,}", f"{b.calls:,}") for a, b in pairs]),
        ("bytes of results", [_both(f"{a.nbytes:,}", f"{b.nbytes:,}") for a, b in pairs]),
    ]
    if any(a.flops != b.flops for a, b in pairs):
        columns.append(("FLOPs", [_both(f"{a.flops:,}", f"{b.flops:,}") for a, b in pairs]))
    if times:
        most = max((row.seconds for pair in pairs for row in pair), default=0)
        for side, name in enumerate(names):
            columns.append((name, time_bars([pair[side].seconds for pair in pairs], most)))
        columns.append(("change", [_time_change(a.seconds, b.seconds) for a, b in pairs]))
    if same := len(ops) - len(pairs):
        noun = "other " * bool(pairs) + by
        rest = f"The recorded calls, bytes and places are the same for {count(same, noun)}."
        notes = [rest, *notes]
    if not times:
        notes = [*notes, "times=True adds the times, which differ from run to run."]
    headings, cells = zip(*columns, strict=True)
    return Report(pairs, headings, list(zip(*cells, strict=True)), notes, MAX_ROWS)


def _both(before: str, after: str) -> str:
    return before if before == after else f"{before} -> {after}"


def _change(before: float, after: float, form: str = "{:+,}") -> str:
    if before == after:
        return "same"
    return form.format(after - before) + (f" ({(after - before) / before:+.0%})" if before else "")


def _duration_change(before: float, after: float) -> str:
    if math.isclose(before, after):
        return "same"
    sign = "+" if after > before else "-"
    return _change(before, after, sign + duration(abs(after - before)))


def _time_change(before: float, after: float) -> str:
    return _change(before * 1000, after * 1000, "{:+,.3f} ms")
