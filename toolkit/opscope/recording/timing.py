"""Give a trace its timeline: each event gets the spans that the devices logged while it happened.

There are two clocks. `sim` has a simulated one, which is the same on every machine. What the host,
its workers and a real GPU did is measured, and includes the pauses in which the trace was recorded.
"""

import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from time import perf_counter, time
from typing import Any

from opscope.core.events import Event
from opscope.core.summary import duration
from opscope.recording.one_kernel import name_of_kernel
from opscope.simulation.hardware import Hardware
from opscope.simulation.log import Log, Span, Stay
from opscope.simulation.machine import Machine
from opscope.simulation.present import HOST, PRESENT

_KINDS = {"kernel": "kernel", "transform": "copy", "wait": "wait", "collective": "collective"}
"""The events that tell of work, and the kinds of their measured spans."""

COPIES = {
    "dtype": "cast",
    "device": "move",
    "layout": "relayout",
    "contiguous": "make contiguous",
    "copy": "into a Tensor",
    "slice": "slice",
    "to_partial": "to_partial",
}
"""What timelines and tables call each step of a transform."""


class Timing:
    def __init__(self, serial: Callable[[], int]) -> None:
        self.log = Log(serial)
        self._machine = PRESENT.machine or Machine(Hardware())
        if PRESENT.log is None:  # a trace inside another must leave that one's clock alone
            self._machine.restart()
        self._origin, self._started = self._machine.clock.now, perf_counter()
        self._time_of_day = time()
        self._untold: list[Span] = []

    def listening(self) -> AbstractContextManager[None]:
        return PRESENT.using(self._machine, self.log)

    def run(self, step: Callable[[], None], instruction: str) -> tuple[float, float]:
        """Return when the step started, and how long it took. A device's errors will name it."""
        outer, PRESENT.doing = PRESENT.doing, instruction
        try:
            start = perf_counter()
            step()
            return start, perf_counter() - start
        finally:
            PRESENT.doing = outer

    def hear(self, event: Event) -> None:
        """One op may cast, move and compute. Each part is told as soon as it is done."""
        if event.kind in _KINDS:
            event.spans = self.log.take()

    def catch_up(self) -> None:
        self._untold += self.log.take()

    def record(self, event: Event) -> None:
        if self.log.is_used:
            (PRESENT.machine or self._machine).sweep()
            if event.op is not None and "unrolled" not in event.facts:  # that precedes its step
                event.spans += self.log.take()
            if shared := sum(span.shared for span in event.spans):
                more = f"It lost {duration(shared)} of simulated time to other streams' work."
                event.decision = event.decision.followed_by(more)
        if event.started:
            start, kind = event.started - self._started, _KINDS[event.kind]
            name, end = _name(event) or kind, start + event.seconds
            event.spans += (Span(_thread(), kind, name, start, end, False, None, event.serial),)

    def finish(self, events: list[Event]) -> dict[str, Any]:
        """Return the trace's fields."""
        self.catch_up()
        is_final = not self.log.is_used and all(event.kind != "elided" for event in events)
        for event in () if is_final else (each for each in events if each.spans):
            event.spans = tuple(self._final(span, event) for span in event.spans)
            on_a_gpu = [x.end - x.start for x in event.spans if x.lane.startswith("cuda")]
            if on_a_gpu and event.kind in ("kernel", "transform"):
                event.seconds = sum(on_a_gpu)  # the host's time was only that of the launch
        spans = [span for event in events for span in event.spans]
        spans += (self._final(span, None) for span in self._untold)
        log = self.log
        return {
            "flops": sum(event.cost.flops for event in events),
            "bytes_read": sum(event.cost.read for event in events),
            "bytes_written": sum(event.cost.written for event in events),
            "hardware": next(iter(log.hardwares), None),
            "other_hardware": list(log.hardwares)[1:],
            "simulated_seconds": self._machine.clock.end - self._origin if log.hardwares else 0.0,
            "spans": sorted(spans, key=lambda span: (not span.is_simulated, span.start)),
            "started_at": self._time_of_day,
            "allocated_bytes_by_place": log.allocated,
            "reserved_bytes_by_place": log.reserved,
            "stays": list(_by_step(log.stays, events)),
            "stays_left_out": log.stays_left_out,
        }

    def _final(self, span: Span, event: Event | None) -> Span:
        if span.is_simulated:
            start, end = span.start - self._origin, span.end - self._origin
        else:
            start, end = (self._measured(each) for each in (span.start, span.end))
        after = span.after and (span.after[0], max(span.after[1] - self._origin, 0.0))
        name, step = span.name, None if event is None else event.step
        if event is not None and span.kind in ("kernel", "copy", "launch"):
            name = _name(event) or name
        return span._replace(name=name, start=start, end=end, after=after, step=step)

    def _measured(self, moment: Any) -> float:
        """A GPU's moments are events, which can be read only once they have happened."""
        return float(moment() - self._started if callable(moment) else moment)


def _name(event: Event) -> str:
    if event.kind == "kernel":
        return name_of_kernel(event)
    if event.kind != "transform":
        return str(event.facts["name"]) if event.kind == "collective" else ""
    if (step := event.facts["step"]) != "device":
        return COPIES[step]
    before, after = (event.facts[side].place for side in ("before", "after"))
    if before.is_spread or after.is_spread:
        return "onto the mesh" if after.is_spread else "off the mesh"
    return "upload" if before == "cpu" else "download" if after == "cpu" else f"copy from {before}"


def _thread() -> str:
    name = threading.current_thread().name
    return name.removeprefix("opscope ") if name.startswith("opscope worker") else HOST


def _by_step(stays: list[Stay], events: list[Event]) -> Iterator[Stay]:
    """The log counts all events, and a trace only those that it kept."""
    serials = [event.serial for event in events]
    for stay in stays:
        start = bisect_left(serials, stay.start)
        end = None if stay.end is None else bisect_left(serials, stay.end)
        if start != end or start == len(events) or events[start].kind != "elided":
            yield replace(stay, start=start, end=end)
