"""Sort a trace's spans into lanes, and say what is true of their clock.

A trace has two clocks, which have nothing to do with each other and so never share an axis. The
picture in a cell, the stepper's pane and the file for Perfetto all start from here.
"""

import math
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from opscope.core.place import CPU
from opscope.core.summary import count, duration
from opscope.dist.merging import MergedTrace
from opscope.recording.one_kernel import has_unknown_cost
from opscope.recording.trace import Trace
from opscope.simulation import Hardware, Span
from opscope.simulation.present import COLLECTIVES, HOST, RECEIVES, SENDS
from opscope.streams.launches import DOWNLOAD, UPLOAD
from opscope.views.words import scaled

WORK = ("kernel", "copy", "collective", "launch")
"""The kinds of span in which a lane is busy."""

MEANINGS = {
    "kernel": "kernel",
    "copy": "copy",
    "collective": "collective",
    "launch": "launch",
    "wait": "the host waits",
    "event": "a stream waits",
    "elided": "trips left out",
}


Levels = list[tuple[float, int]]
"""Moments, and the bytes that are live from each until the next."""


class Lanes(NamedTuple):
    """All that happened by one clock."""

    is_simulated: bool
    names: list[str]
    spans: list[Span]
    seconds: float
    notes: list[str]

    @property
    def clock(self) -> str:
        return "simulated" if self.is_simulated else "measured"


def lanes_of(trace: Trace, is_simulated: bool) -> Lanes:
    every = [span for span in trace.spans if span.is_simulated == is_simulated]
    spans = [span for span in every if math.isfinite(span.end)]
    names = sorted({span.lane for span in spans}, key=_position)
    notes = list(_of_simulated(trace) if is_simulated else _of_measured(trace, names))
    if len(spans) < len(every):  # as on hardware whose rate is all but 0
        notes.append(f"Left out, since their time is infinite: {len(every) - len(spans):,} spans.")
    return Lanes(is_simulated, names, spans, max((x.end for x in spans), default=0.0), notes)


def clocks_of(trace: Trace) -> list[Lanes]:
    """Return those that have spans, the simulated one first."""
    return [lanes for each in (True, False) if (lanes := lanes_of(trace, each)).spans]


def rank_name(rank: int) -> str:
    return f"rank {rank}"


def lanes_of_ranks(merged: MergedTrace) -> Lanes:
    """A rank has one lane, since a program on a mesh runs its steps in order."""
    names = [*map(rank_name, range(len(merged.traces)))]
    spans = [
        x._replace(lane=name, start=x.start + start, end=x.end + start, after=None)
        for name, trace, start in zip(names, merged.traces, merged.starts, strict=True)
        for x in lanes_of(trace, is_simulated=False).spans
    ]
    notes = [merged.alignment, *_of_measured(merged.traces[0], names)]
    notes.append("A collective includes the wait for the last rank to come to it.")
    seconds = max((x.end for x in spans), default=0.0)
    return Lanes(False, names, sorted(spans, key=lambda x: x.start), seconds, notes)


def levels_of(trace: Trace, place: str, spans: list[Span]) -> Levels:
    """Put the bytes that are live after each step at the moment when the device gets to that step.

    `spans` are the device's. A step that has none, such as a free, comes when the last one ends.
    """
    work = {x.step: x for x in reversed(spans) if x.kind in (*WORK, "elided")}
    moments, last = [], min((x.start for x in spans), default=0.0)
    for event in trace.events:
        span = work.get(event.step)
        moments.append(span.start if span and span.kind != "elided" else last)
        last = span.end if span else last
    # Streams overlap, so a later step may start first. Its bytes include those of the earlier one.
    moments = [*accumulate(reversed(moments), min)][::-1]
    return [(at, x.live_bytes.get(place, 0)) for at, x in zip(moments, trace.events, strict=True)]


def value_of(trace: Trace, span: Span) -> str:
    """Return the name of what a kernel or a copy made, or nothing."""
    if span.step is None or span.kind not in WORK:
        return ""
    return next((f"%{name}" for name in trace.events[span.step].outputs), "")


def first_calls(trace: Trace) -> Iterator[str]:
    """A note for whatever shows measured times."""
    if built := sum(bool(event.facts.get("built")) for event in trace.events):
        yield (
            f"These times include building {count(built, 'kernel')}. Trace a second call to see "
            "the kernels alone."
        )


def amounts(trace: Trace) -> Iterator[str]:
    """Yield what `trace.totals` leaves out."""
    if trace.flops:
        yield "at least " * any(map(has_unknown_cost, trace.events)) + count(trace.flops, "FLOP")
    if trace.hardware is not None:
        yield f"{duration(trace.simulated_seconds)} of simulated time"


def _position(lane: str) -> tuple[bool, bool, list[int | str]]:
    """The host, its workers, and then each device's streams in the order that data takes."""
    spelled = lane.replace(UPLOAD, "a").replace(RECEIVES, "b").replace(COLLECTIVES, "x")
    spelled = spelled.replace(SENDS, "y").replace(DOWNLOAD, "z")
    parts = [int(each) if each.isdigit() else each for each in re.split(r"(\d+)", spelled)]
    return lane != HOST, ":" in lane, parts


def _of_simulated(trace: Trace) -> Iterator[str]:
    if trace.hardware is None:
        return
    used = map(_described, [trace.hardware, *trace.other_hardware])
    yield f"Hardware: {'; and then '.join(used)}."
    kernels = [event for event in trace.events if event.kind == "kernel"]
    on_cpu = sum(
        CPU in (x.facts["place"], getattr(x.facts.get("key"), "backend", "")) for x in kernels
    )
    at_least = "at least " * (len(kernels) < trace.counts["kernel"])
    ran = f", and {at_least}{count(on_cpu, 'kernel')} that ran on cpu" if on_cpu else ""
    yield f"Simulated time leaves out the host's own computing: Python{ran}."


def _described(hardware: Hardware) -> str:
    return (
        f"{f'{hardware.name}, ' if hardware.name else ''}{scaled(hardware.flops, 'FLOP/s')}, "
        f"memory at {scaled(hardware.memory_bandwidth, 'B/s')}, "
        f"a link of {scaled(hardware.link_bandwidth, 'B/s')}, {duration(hardware.launch)} to launch"
    )


def _of_measured(trace: Trace, names: list[str]) -> Iterator[str]:
    yield "Measured times vary from run to run."
    yield from first_calls(trace)
    yield "The gaps hold Python and the recording of this trace."
    if trace.hardware is not None:
        yield "For a kernel or a copy on sim, this is how long NumPy took on the host."
    if any(name.startswith("worker") for name in names):
        yield "An if or a while holds the recorder until it ends, so no two overlap here."
    if any(name.startswith("cuda") for name in names):
        yield "Recording reads every result, so the streams of a GPU do not overlap here."
