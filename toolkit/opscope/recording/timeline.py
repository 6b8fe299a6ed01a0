"""Keep a trace small: of each loop only the first and the last trips stay.

The trips between them become one `elided` event, which has their counts and their net effect on
the scope. So the scope is still right at every step that was kept.
"""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opscope.core.events import Change, Event, Reason


class Limits(NamedTuple):
    first_trips: int = 20
    last_trips: int = 2
    max_events: int = 10_000
    """Past this many events, each loop keeps only its last trip. Ops outside loops all stay."""


@dataclass
class _Loop:
    op: Any
    before: list[Event]
    """The events of whatever is around the loop. The first trips join them at once."""

    trip: int = 0
    recent: deque[list[Event]] = field(default_factory=deque)
    dropped_trips: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    changes: dict[tuple[int, str], Change] = field(default_factory=dict)
    live_bytes: Mapping[str, int] = field(default_factory=dict)


class Timeline:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.trips: tuple[int, ...] = ()
        self._current: list[Event] = []
        self._loops: list[_Loop] = []
        self._size = 0

    def add(self, event: Event) -> None:
        event.trips = self.trips
        self._current.append(event)
        self._size += 1

    def enter_loop(self, op: Any) -> None:
        self._loops.append(_Loop(op, self._current))
        self._current = []

    def next_trip(self) -> int:
        loop = self._loops[-1]
        self._end_trip(loop)
        loop.trip += 1
        self.trips = tuple(each.trip for each in self._loops)
        return loop.trip

    def leave_loop(self) -> int:
        """Return the number of trips that the loop made."""
        loop = self._loops.pop()
        self._end_trip(loop)
        self._current = loop.before
        self.trips = tuple(each.trip for each in self._loops)
        if loop.dropped_trips:
            self.add(_elided(loop))
        for events in loop.recent:
            self._current += events
        return loop.trip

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
        is_early = loop.trip <= self.limits.first_trips and not (loop.recent or loop.dropped_trips)
        if loop.trip == 0 or (is_early and has_room):
            loop.before += events
            return
        loop.recent.append(events)
        while len(loop.recent) > (self.limits.last_trips if has_room else 1):
            self._drop(loop, loop.recent.popleft())

    def _drop(self, loop: _Loop, events: list[Event]) -> None:
        loop.dropped_trips += 1
        self._size -= len(events)
        for event in events:
            if event.kind == "elided":
                loop.dropped.update(event.facts["counts"])
            else:
                loop.dropped[event.kind] += 1
            for change in event.changes:
                loop.changes[change.scope, change.name] = change
            loop.live_bytes = event.live_bytes


def _elided(loop: _Loop) -> Event:
    last = loop.trip - len(loop.recent)
    reason = Reason(
        "Trips {first:,} to {last:,} ran, and their {events:,} events were left out to keep the "
        "trace small. The totals and the scope include them.",
        first=last - loop.dropped_trips + 1,
        last=last,
        trips=loop.dropped_trips,
        events=loop.dropped.total(),
        counts=dict(loop.dropped),
    )
    changes = tuple(loop.changes.values())
    return Event("elided", reason, op=loop.op, changes=changes, live_bytes=loop.live_bytes)
