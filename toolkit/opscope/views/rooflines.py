"""The roofline: how fast each op runs, against how much arithmetic it does for each byte.

A device does so many FLOPs in a second, and reads and writes so many bytes. An op's *intensity* is
its FLOPs for each byte. With a low one it waits for memory, so the *roof*, the most FLOPs a second
that it could reach, rises with the intensity. From the *ridge* on, arithmetic is the limit.

>>> import numpy as np, opscope as ox
>>> x = ox.tensor(np.ones((1000, 1000), "float32"))
>>> trace = ox.trace(lambda: np.tanh(x @ x)[0].sum())
>>> [(row.name, round(row.intensity, 2), row.bound) for row in roofline(trace, "kind").rows[:3]]
[('matmul', 166.67, 'arithmetic'), ('tanh', 0.12, 'memory'), ('sum', 0.25, 'launch')]
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

from opscope.core.errors import InvalidArgumentError, InvalidTypeError
from opscope.core.events import Cost, Event
from opscope.core.summary import count, duration
from opscope.recording.one_kernel import has_unknown_cost
from opscope.recording.trace import Trace
from opscope.simulation import Hardware
from opscope.views import caveats, costs, lanes, markup, theme, words, work
from opscope.views.canvas import width_of
from opscope.views.plots import TEXT_HEIGHT, Box, Plot, Point, along
from opscope.views.reports import Report, bars, check_trace
from opscope.views.words import scaled

MAX_ROWS, MAX_LABELS, MAX_POINTS = 10, 10, 500
LABEL_LENGTH, GROUP_LABEL_LENGTH = 32, 48
FRAME = Box(56, 68, 716, 408)
BOUNDS = {"arithmetic": (theme.BLUE, 0.5), "memory": (theme.AMBER, 0.5), "launch": (theme.MUTED, 0)}
"""The hue and the opacity of a point. Those that memory bounds are square."""


@dataclass
class RooflineRow:
    name: str
    calls: int
    flops: int
    nbytes: int
    """Read and written."""

    seconds: float
    """Simulated, or with `times` measured."""

    bound: str
    """What takes the most of its simulated time: `arithmetic`, `memory` or `launch`."""

    step: int
    """The step of the slowest call."""

    share: float = 0.0
    """Of the time of all rows."""

    @property
    def intensity(self) -> float:
        return self.flops / self.nbytes if self.nbytes else 0.0

    @property
    def flops_per_second(self) -> float:
        return self.flops / self.seconds if self.seconds else 0.0


def roofline(
    trace: Trace, by: str = "op", hardware: Hardware | None = None, times: bool = False
) -> "Roofline":
    """Put each `op`, `kind` of op or `module` under the roof of some hardware.

    That is the trace's own, or else the default one. A point's height is simulated, whatever place
    the trace is from. With `times` it is measured, and differs from run to run.
    """
    check_trace(trace, "roofline")
    work.check_grouping(by)
    if not isinstance(hardware, Hardware | None):
        raise InvalidTypeError(
            f'hardware is an ox.Hardware, such as ox.Hardware.named("A100"), not {hardware!r}.'
        )
    hardware = hardware or trace.hardware or Hardware()
    if math.inf in (hardware.flops, hardware.memory_bandwidth):
        raise InvalidArgumentError("Hardware with an infinite rate has no roof. Give it another.")
    return Roofline(trace, by, hardware, bool(times))


def _parts(cost: Cost, hardware: Hardware) -> dict[str, float]:
    """Return the seconds of a call that has the device to itself, by what they are spent on."""
    needs = hardware.needs(cost)
    longer = max(needs, key=needs.__getitem__)
    return {longer: needs[longer], "launch": hardware.launch}


def _row(by: str, calls: list[Event], hardware: Hardware, times: bool) -> RooflineRow:
    spent: dict[str, float] = defaultdict(float)
    seconds = []
    each = [costs.cost_on_one_device(call) for call in calls]
    for call, cost in zip(calls, each, strict=True):
        parts = _parts(cost, hardware)
        for cause, part in parts.items():
            spent[cause] += part
        seconds.append(call.seconds if times else sum(parts.values()))
    slowest, cost = calls[seconds.index(max(seconds))], reduce(Cost.plus, each)
    name, nbytes = work.ROW_NAMES[by](slowest), cost.read + cost.written
    bound = max(spent, key=spent.__getitem__)
    return RooflineRow(name, len(calls), cost.flops, nbytes, sum(seconds), bound, slowest.step)


class Roofline(Report):
    """`rows` has the slowest first. Those with no FLOPs are among them, but not in the picture."""

    def __init__(self, trace: Trace, by: str, hardware: Hardware, times: bool) -> None:
        self.hardware, self._by, self._times = hardware, by, times
        self.ridge = hardware.flops / hardware.memory_bandwidth
        self._clock = "measured" if times else "simulated"
        known = [call for call in work.calls_of(trace) if not has_unknown_cost(call)]
        calls = [call for call in known if any(call.cost)]
        rows = [_row(by, group, hardware, times) for group in work.grouped(calls, by)]
        rows.sort(key=lambda row: -row.seconds)
        total = sum(row.seconds for row in rows)
        for row in rows:
            row.share = row.seconds / total if total else 0.0
        self._points = [row for row in rows if row.intensity and row.flops_per_second]
        columns = {
            "module" if by == "module" else "op": [words.short_name(row.name) for row in rows],
            "calls": [f"{row.calls:,}" for row in rows],
            "FLOPs": [scaled(row.flops) for row in rows],
            "FLOPs/byte": [scaled(row.intensity) for row in rows],
            "FLOP/s": [scaled(row.flops_per_second) for row in rows],
            f"{self._clock} time": [duration(row.seconds) for row in rows],
            "share": bars([row.share for row in rows], "{:.1%}"),
            "bound by": [row.bound for row in rows],
        }
        notes = [*self._remarks(rows, len(known) - len(calls))]
        notes += lanes.first_calls(trace) if times else ()
        if trace.hardware is not None and trace.is_on_a_mesh:
            notes.append("The roof is one device's, so an op on a mesh counts as its mean rank.")
        notes += [*caveats.calls_left_out(trace), *caveats.ops_without_rules(trace)]
        super().__init__(rows, [*columns], [*zip(*columns.values(), strict=True)], notes, MAX_ROWS)

    def _remarks(self, rows: list[RooflineRow], others: int) -> Iterator[str]:
        if not rows:
            yield "No kernel computed, read or wrote anything, so there is nothing to draw."
            return
        hardware = self.hardware
        yield (
            f"The roof is that of {_name(hardware)}: {scaled(hardware.flops, 'FLOP/s')} and "
            f"{scaled(hardware.memory_bandwidth, 'B/s')}, which meet at {scaled(self.ridge)} FLOPs "
            "a byte."
        )
        if self._times:
            yield (
                "The times were measured in this run. The roof and the bounds were not: they are "
                "this machine's only if hardware= has its figures."
            )
        else:
            yield (
                f"The times are simulated, as if each call ran there alone: a launch of "
                f"{duration(hardware.launch)}, and then the kernel. In a run, those overlap."
            )
        if idle := [row for row in rows if not row.flops]:
            yield (
                f"With no FLOPs, and so no place on these axes: {count(len(idle), self._by)}, "
                f"with {sum(row.share for row in idle):.1%} of the {self._clock} time."
            )
        if len(self._points) > MAX_POINTS:
            yield f"The picture has the {MAX_POINTS} slowest of {len(self._points):,} points."
        if others:
            yield (
                f"Not counted: {count(others, 'call')} that only made a view, handed a value on, "
                "or moved it to another place."
            )

    def html(self) -> str:
        picture = markup.image(self.svg, "FLOPs a second against FLOPs a byte, under a roof")
        table = markup.tag("div", self._table() + self._asides(), markup.MONO)
        return markup.page(picture * bool(self._points), table)

    @property
    def svg(self) -> str:
        plot, points, hardware = Plot(), self._points[:MAX_POINTS], self.hardware
        across = _decades([self.ridge, *(row.intensity for row in points)], self.ridge * 4)
        up = _decades([hardware.flops, *(x.flops_per_second for x in points)], hardware.flops * 2)
        x_of, y_of = _scale(across, FRAME.left, FRAME.right), _scale(up, FRAME.bottom, FRAME.top)
        plot.axes(FRAME, _ticks(across, x_of), _ticks(up, y_of))
        self._headings_on(plot)
        self._roof_on(plot, lambda x, y: (x_of(x), y_of(y)), 10.0 ** across[0], 10.0 ** up[0])
        marks = []
        for row in points:
            side = max(6.0, 44 * math.sqrt(row.share))  # so that the area tells the share
            marks.append(Box.around(x_of(row.intensity), y_of(row.flops_per_second), side, side))
            _mark(plot, marks[-1], row.bound, self._title(row))
        plot.taken += marks
        for mark, (first, *others) in _piles(marks, points)[:MAX_LABELS]:
            more = f" and {len(others)} more" * bool(others)
            for label in _labels(first.name):
                if plot.label(mark, label + more, FRAME):
                    break
        return plot.svg

    def _headings_on(self, plot: Plot) -> None:
        title = f"Each {self._by}, by its {self._clock} time, under the roof of "
        plot.write(0, 8, title + _name(self.hardware), bold=True)
        x = plot.write(0, 28, "Area is share of time. Bound by", theme.MUTED).right
        for bound in BOUNDS:
            _mark(plot, Box.around(x + 16, 28, 10, 10), bound)
            x = plot.write(x + 26, 28, bound, theme.MUTED).right
        plot.write(0, FRAME.top - 17, f"FLOP/s ({self._clock})")
        below = "intensity: FLOPs for each byte read or written"
        plot.write(FRAME.middle[0], FRAME.bottom + 30, below, align=0.5)

    def _roof_on(
        self, plot: Plot, at: Callable[[float, float], Point], least_x: float, least_y: float
    ) -> None:
        peak, bandwidth = self.hardware.flops, self.hardware.memory_bandwidth
        start = max(least_x, least_y / bandwidth)  # where the slope enters the frame
        (x0, y0), (x, y) = at(start, start * bandwidth), at(self.ridge, peak)
        plot.line([(x, y), (x, FRAME.bottom)], theme.GREY, dashes="4 3")
        plot.line([(x0, y0), (x, y), (FRAME.right, y)], theme.INK, 2)
        plot.taken += [*along((x0, y0), (x, y)), *along((x, y), (FRAME.right, y))]
        rates = f"slope: {scaled(bandwidth, 'B/s')}, top: {scaled(peak, 'FLOP/s')}"
        ridge = f"ridge: {scaled(self.ridge)}"
        side = 1 if x + width_of(ridge) + 4 > FRAME.right else 0
        plot.taken += [
            plot.write(FRAME.right, FRAME.top - 17, rates, theme.MUTED, align=1),
            plot.write(x + 4 - 8 * side, FRAME.bottom - TEXT_HEIGHT + 4, ridge, theme.MUTED, side),
        ]

    def _title(self, row: RooflineRow) -> str:
        return (
            f"{row.name}: {count(row.flops, 'FLOP')} and {count(row.nbytes, 'byte')} in "
            f"{duration(row.seconds)} ({self._clock}), {row.share:.1%} of the time. "
            f"Bound by {row.bound}."
        )


def _name(hardware: Hardware) -> str:
    return f"a simulated {hardware.name or 'device'}"


def _mark(plot: Plot, box: Box, bound: str, title: str = "") -> None:
    hue, opacity = BOUNDS[bound]
    plot.mark(box, hue, opacity, title, 0 if bound == "memory" else box.width / 2, edge=hue)


def _labels(name: str) -> list[str]:
    """Return what may be written beside a point, the best first."""
    full, kind = words.short_name(name, LABEL_LENGTH), name.partition(" %")[0]
    if not (shorter := words.abbreviations(kind)):
        return [full]
    return [each for each in (full, kind, *shorter) if len(each) <= GROUP_LABEL_LENGTH]


def _piles(marks: list[Box], rows: list[RooflineRow]) -> list[tuple[Box, list[RooflineRow]]]:
    """A model's layers repeat, and their points hide each other. Those share one label."""
    piles: dict[Box, list[RooflineRow]] = {}
    for mark, row in zip(marks, rows, strict=True):
        under = next((x for x in piles if math.dist(x.middle, mark.middle) < 3), mark)
        piles.setdefault(under, []).append(row)
    return sorted(piles.items(), key=lambda pile: -sum(row.share for row in pile[1]))


def _decades(numbers: list[float], at_least: float) -> range:
    """Return the powers of ten of an axis, with some room around the numbers."""
    low, high = math.log10(min(numbers) / 1.5), math.log10(max(max(numbers) * 1.5, at_least))
    return range(math.floor(low), math.ceil(high) + 1)


def _scale(decades: range, start: float, end: float) -> Callable[[float], float]:
    return lambda x: start + (end - start) * (math.log10(x) - decades[0]) / (len(decades) - 1)


def _ticks(decades: range, scale: Callable[[float], float]) -> list[tuple[float, str]]:
    return [(scale(10.0**n), scaled(10.0**n)) for n in decades[:: len(decades) // 12 + 1]]
