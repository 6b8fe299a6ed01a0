"""Write a timeline in Chrome's Trace Event Format, which Perfetto opens.

A clock becomes a process, a lane a thread, a span a slice, and an arrow a flow. `ph` is the kind of
an event, and `ts` and `dur` are in microseconds. Perfetto counts in whole nanoseconds, so all is
rounded to those first: slices that touch then never overlap.
"""

import itertools
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from os import PathLike
from typing import NamedTuple

from opscope.core.errors import InvalidArgumentError
from opscope.core.version import VERSION
from opscope.dist.merging import MergedTrace
from opscope.formats.writing import as_path, write_text
from opscope.recording.trace import Trace
from opscope.simulation import Span
from opscope.simulation.present import HOST
from opscope.views.lanes import Lanes, clocks_of, lanes_of_ranks, levels_of, value_of
from opscope.views.program_data import Json

PROCESSES = {"simulated": 1, "measured": 2}


class _Slice(NamedTuple):
    span: Span
    thread: Json
    start: int
    end: int


def save_perfetto(trace: Trace | MergedTrace, path: str | PathLike[str]) -> None:
    file = as_path(path)
    if file.suffix.lower() != ".json":
        raise InvalidArgumentError(f"The file {file} will hold JSON, so it must end in .json.")
    write_text(file, json.dumps(_document(trace), separators=(",", ":"), allow_nan=False))


def _document(trace: Trace | MergedTrace) -> Json:
    events, other = _of_clocks(trace) if isinstance(trace, Trace) else _of_ranks(trace)
    other = {"version": f"opscope {VERSION}"} | other
    return {"traceEvents": events, "displayTimeUnit": "ns", "otherData": other}


def _of_clocks(trace: Trace) -> tuple[list[Json], Json]:
    clocks, events = clocks_of(trace), list[Json]()
    ids = itertools.count(len(PROCESSES) + 1)  # a thread with a process's id is its main thread
    for lanes in clocks:
        events += _process(trace, lanes, PROCESSES[lanes.clock], f"{lanes.clock} time", ids)
        events += _counters(trace, lanes) if lanes.is_simulated else ()
    notes = {f"{lanes.clock} time": " ".join(lanes.notes) for lanes in clocks}
    return events, {"totals": trace.totals} | notes


def _of_ranks(merged: MergedTrace) -> tuple[list[Json], Json]:
    """They share a clock, and each is a process."""
    lanes, events = lanes_of_ranks(merged), list[Json]()
    ids, traces = (
        itertools.count(len(lanes.names) + 1),
        dict(zip(lanes.names, merged.traces, strict=True)),
    )
    for pid, (name, trace) in enumerate(traces.items(), 1):
        own = [span for span in lanes.spans if span.lane == name]
        events += _process(trace, lanes._replace(spans=own), pid, f"{name}, measured time", ids)
        events += (_sample("live", pid, *each) for each in levels_of(trace, "cpu", own))
    totals = {name: trace.totals for name, trace in traces.items()}
    return events, totals | {"measured time": " ".join(lanes.notes)}


def _process(
    trace: Trace, lanes: Lanes, pid: int, title: str, ids: Iterator[int]
) -> Iterator[Json]:
    yield from _metadata("process", {"pid": pid, "tid": 0}, title, pid)
    slices = []
    for name, spans in _threads(lanes):
        thread = {"pid": pid, "tid": next(ids)}
        yield from _metadata("thread", thread, name, thread["tid"])
        slices += [_Slice(span, thread, _ns(span.start), _ns(span.end)) for span in spans]
    yield from (_slice(trace, each) for each in slices)
    yield from _flows(trace, slices, ids)


def _ns(seconds: float) -> int:
    return round(seconds * 1e9)


def _metadata(what: str, owner: Json, name: str, position: int) -> Iterator[Json]:
    yield {"ph": "M", "name": f"{what}_name", **owner, "args": {"name": name}}
    yield {"ph": "M", "name": f"{what}_sort_index", **owner, "args": {"sort_index": position}}


def _threads(lanes: Lanes) -> Iterator[tuple[str, list[Span]]]:
    """A lane may need several. The format forbids slices that partly overlap, as those of two of
    the user's threads may. And Perfetto would give a slice's flows to an instant at its start."""
    for name in lanes.names:
        rows, instants = list[list[Span]](), list[Span]()
        for span in (span for span in lanes.spans if span.lane == name):
            if _ns(span.start) == _ns(span.end):
                instants.append(span)
            elif row := next((x for x in rows if _ns(x[-1].end) <= _ns(span.start)), None):
                row.append(span)
            else:
                rows.append([span])
        for number, row in enumerate(rows, 1):
            yield name if number == 1 else f"{name} ({number})", row
        if instants:
            yield f"{name} (under 1 ns)", instants


def _slice(trace: Trace, piece: _Slice) -> Json:
    span, thread, start, end = piece
    name = f"wait for {span.after[0]}" if span.after else span.name
    name = f"launch {name}" if span.kind == "launch" else name
    length = {"ph": "X", "dur": (end - start) / 1000} if end > start else {"ph": "i", "s": "t"}
    facts = {"name": name, "cat": span.kind, "ts": start / 1000, "args": _arguments(trace, span)}
    return length | thread | facts


def _arguments(trace: Trace, span: Span) -> Json:
    if span.step is None:
        return {}
    event = trace.events[span.step]
    facts: Json = {
        "reason": event.reason,
        "value": value_of(trace, span),
        "trips": list(event.trips),
    }
    if span.kind in ("kernel", "copy"):
        flops, read, written = event.cost
        facts |= {"flops": flops, "bytes_read": read, "bytes_written": written}
        facts |= {"bytes_copied": event.nbytes if event.kind == "transform" else 0}
    if span.kind == "collective":
        facts |= {"bytes_sent_by_each_rank": event.nbytes}
    return {"step": span.step} | {key: fact for key, fact in facts.items() if fact}


def _flows(trace: Trace, slices: list[_Slice], ids: Iterator[int]) -> Iterator[Json]:
    """Each end of a flow belongs to the slice around its moment, so it lies inside that.

    Perfetto points a flow at whichever slice starts later. So it cannot end at a wait, which may
    start before what it awaits. It ends at the lane's next work.
    """
    lasting = {each.span: each for each in slices if each.end > each.start}
    ending = {(x.span.lane, x.end): x for x in lasting.values()}

    def flow(name: str, tail: _Slice, leaves: int, head: _Slice) -> Iterator[Json]:
        both = {"name": name, "cat": "flow", "id": next(ids)}
        yield {"ph": "s", "ts": leaves / 1000} | tail.thread | both
        yield {"ph": "f", "bp": "e", "ts": head.start / 1000} | head.thread | both

    awaited: dict[str, list[_Slice]] = defaultdict(list)
    for piece in lasting.values():
        if piece.span.after is None:
            for earlier in awaited.pop(piece.span.lane, ()):
                yield from flow("awaited", earlier, earlier.end - 1, piece)
        elif other := ending.get((piece.span.after[0], piece.end)):
            awaited[piece.span.lane].append(other)
    for event in trace.events:
        launch = None
        for span in event.spans:  # on a mesh, one launch starts work on each device
            if span.kind == "launch":
                launch = lasting.get(span)
            elif launch and span.is_simulated and not span.after and span in lasting:
                yield from flow("launched", launch, launch.start, lasting[span])


def _counters(trace: Trace, lanes: Lanes) -> Iterator[Json]:
    """The host allocates and frees as it launches. So what is true after a step is written at the
    moment when the host, by the simulated clock, begins the work of that step or of the next."""
    on_host = [span for span in lanes.spans if span.lane == HOST]
    moments = [max((span.end for span in on_host), default=0.0)] * len(trace.events)
    for span in on_host:
        if span.step is not None:
            moment = span.end if span.kind == "elided" else span.start
            moments[span.step] = min(moments[span.step], moment)
    moments = list(itertools.accumulate(reversed(moments), min))[::-1]
    written: dict[str, int] = {}
    for moment, levels in zip(moments, _levels(trace), strict=True):
        for name, size in levels.items():
            if written.get(name) != size:
                written[name] = size
                yield _sample(name, PROCESSES["simulated"], moment, size)


def _sample(name: str, pid: int, moment: float, size: int) -> Json:
    sample = {"name": name, "ts": _ns(moment) / 1000, "args": {"bytes": size}}
    return {"ph": "C", "pid": pid, "tid": 0} | sample


def _levels(trace: Trace) -> Iterator[dict[str, int]]:
    """Yield each counter's bytes, just after each step."""
    changes: dict[float, Counter[str]] = defaultdict(Counter)
    for stay in () if trace.stays_left_out else trace.stays:  # a part of them would be too little
        name = f"{stay.place} {'reserved' if stay.is_chunk else 'allocated'}"
        changes[stay.start][name] += stay.size
        changes[math.inf if stay.end is None else stay.end][name] -= stay.size
    held = Counter[str]()
    for step, event in enumerate(trace.events):
        held.update(changes.get(step, {}))
        places = trace.peak_bytes_by_place
        yield {f"{place} live": event.live_bytes.get(place, 0) for place in places} | held
