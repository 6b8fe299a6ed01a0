"""Keep a trace small: of each loop only the first and the last trips stay.

The trips between them become one `elided` event, which has their counts and their net effect on
the scope. So the scope is still right at every step that was kept. A trip in which something went
wrong is *pinned*, and stays wherever it is.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opscope.core.events import Change, Cost, Event, Reason
from opscope.core.summary import Summary
from opscope.recording.unrolled import UnrolledTrips
from opscope.simulation.log import Span


class Limits(NamedTuple):
    first_trips: int = 20
    last_trips: int = 2
    max_events: int = 10_000
    """Past this many events, each loop keeps only its last trip. Ops outside loops all stay."""

    max_bytes: int = 2**27
    """For copies of values: see `contents.py`."""


MAX_POINTS = 128


@dataclass
class _Sizes:
    """How large one value was on each trip. Each point is the greatest of `stride` trips."""

    points: list[tuple[int, float]] = field(default_factory=list)
    stride: int = 1
    seen: int = 0

    def add(self, serial: int, size: float) -> None:
        if self.seen == MAX_POINTS * self.stride:
            pairs = zip(self.points[::2], self.points[1::2], strict=True)
            self.points, self.stride = [a if a[1] > b[1] else b for a, b in pairs], self.stride * 2
        if not self.seen % self.stride:
            self.points.append((serial, size))
        elif size >= self.points[-1][1]:
            self.points[-1] = serial, size
        self.seen += 1


@dataclass
class _LeftOut:
    """What remains of some trips in a row."""

    first: int
    last: int = 0
    trips: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    changes: dict[tuple[int, str], Change] = field(default_factory=dict)
    results: dict[str, Summary] = field(default_factory=dict)
    """The latest of each name, in the order that they were made."""

    sizes: dict[str, _Sizes] = field(default_factory=lambda: defaultdict(_Sizes))
    cost: Cost = Cost()
    lanes: dict[tuple[str, bool], Span] = field(default_factory=dict)
    """On each lane and clock: from the start of the first span to the end of the last."""

    serial: int = 0
    live_bytes: Mapping[str, int] = field(default_factory=dict)

    def add(self, trip: int, events: list[Event]) -> None:
        self.last, self.trips = trip, self.trips + 1
        self.serial, self.live_bytes = events[-1].serial, events[-1].live_bytes
        for event in events:
            self.cost = self.cost.plus(event.cost) if any(event.cost) else self.cost
            for lane, _, _, start, end, is_simulated, *_ in event.spans:
                span = Span(lane, "elided", "trips left out", start, end, is_simulated)
                first = self.lanes.get((lane, is_simulated), span)
                self.lanes[lane, is_simulated] = first._replace(end=end)
            for change in event.changes:
                self.changes[change.scope, change.name] = change
            for name, result in zip(event.outputs, event.results, strict=False):
                self.results.pop(name, None)
                self.results[name] = result
                is_measured = result.contents and result.contents.is_measured
                found = result.contents.statistics if is_measured else None
                # With no finite element it has no size, which is not a size of 0.
                if event.kind != "elided" and found and found.least is not None:
                    self.sizes[name].add(event.serial, found.magnitude)
            if event.kind != "elided":
                self.counts[event.kind] += 1
                continue
            self.counts.update(event.facts["counts"])
            for name, points in event.facts["sizes"].items():
                self.sizes[name].add(*max(points, key=lambda point: point[1]))

    def event(self, op: Any) -> Event:
        told = "Trips {first:,} to {last:,} ran, and their" if self.trips > 1 else ""
        reason = Reason(
            (told or "Trip {first:,} ran, and its") + " {events:,} events were left out to keep "
            "the trace small. The totals and the scope include them.",
            first=self.first,
            last=self.last,
            trips=self.trips,
            events=self.counts.total(),
            counts=dict(self.counts),
            sizes={name: each.points for name, each in self.sizes.items()},
        )
        event = Event("elided", reason, op=op, serial=self.serial, live_bytes=self.live_bytes)
        event.outputs, event.results = tuple(self.results), tuple(self.results.values())
        event.changes, event.spans = tuple(self.changes.values()), tuple(self.lanes.values())
        event.cost = self.cost
        return event


@dataclass
class _Loop:
    op: Any
    before: list[Event]
    """The events of whatever is around the loop. The first trips join them at once."""

    numbers: Iterator[int]
    """Python's numbers for the trips. They may not start at 1, and in backward they fall."""

    around: tuple[int, ...]
    """The trips of the loops around it."""

    trip: int = 0
    made: int = 0
    is_pinned: bool = False
    recent: deque[tuple[int, list[Event]]] = field(default_factory=deque)
    left_out: _LeftOut | None = None


class Timeline:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.trips: tuple[int, ...] = ()
        self.unrolled = UnrolledTrips()
        self._current: list[Event] = []
        self._loops: list[_Loop] = []
        self._size = 0

    def add(self, event: Event) -> None:
        event.trips = event.trips or self.unrolled.trips_of(event.op, self.trips)
        self._current.append(event)
        self._size += 1

    def enter_loop(self, op: Any, numbers: Iterator[int]) -> None:
        self._loops.append(_Loop(op, self._current, numbers, self.trips))
        self._current = []

    def next_trip(self) -> int:
        loop = self._loops[-1]
        self._end_trip(loop)
        loop.trip, loop.made = next(loop.numbers), loop.made + 1
        self.trips = tuple(each.trip for each in self._loops)
        return loop.trip

    def leave_loop(self) -> int:
        """Return the number of trips that the loop made."""
        loop = self._loops.pop()
        self._end_trip(loop)
        self._flush(loop)
        self._current = loop.before
        self.trips = tuple(each.trip for each in self._loops)
        return loop.made

    def pin(self) -> None:
        """Keep the present trip of each loop, and the few before it that are still there."""
        for loop in self._loops:
            loop.is_pinned = True

    def close(self) -> list[Event]:
        """Leave any loops that an error cut short, and number the events."""
        while self._loops:
            self.leave_loop()
        for step, event in enumerate(self._current):
            event.step = step
        return self._current

    def _end_trip(self, loop: _Loop) -> None:
        events, self._current = self._current, []
        has_room = self._size <= self.limits.max_events
        place = loop.made if loop.op.numbering.is_reversed else loop.trip
        is_early = place <= self.limits.first_trips and not (loop.recent or loop.left_out)
        if loop.made == 0 or (is_early and has_room):
            loop.before += events
            loop.is_pinned = False
            return
        loop.recent.append((loop.trip, events))
        if loop.is_pinned:
            self._flush(loop)
        while len(loop.recent) > (self.limits.last_trips if has_room else 1):
            trip, events = loop.recent.popleft()
            loop.left_out = loop.left_out or _LeftOut(trip)
            loop.left_out.add(trip, events)
            self._size -= len(events)

    def _flush(self, loop: _Loop) -> None:
        """Make the trips so far final."""
        if loop.left_out is not None:
            event = loop.left_out.event(loop.op)
            event.trips = self.unrolled.trips_of(loop.op, loop.around)
            loop.before.append(event)
            self._size += 1
        while loop.recent:
            loop.before += loop.recent.popleft()[1]
        loop.left_out, loop.is_pinned = None, False
