"""A timeline as a picture for a cell: a lane for the host, and for each stream and worker."""

import math
from collections import defaultdict
from itertools import groupby
from numbers import Real

from opscope.core.errors import InvalidArgumentError
from opscope.core.summary import duration
from opscope.dist.merging import MergedTrace
from opscope.recording.trace import Trace
from opscope.simulation import Span
from opscope.views import markup, theme, words
from opscope.views.canvas import ROW, Canvas, width_of
from opscope.views.lanes import (
    MEANINGS,
    WORK,
    Lanes,
    Levels,
    lanes_of,
    lanes_of_ranks,
    levels_of,
    value_of,
)
from opscope.views.plots import round_gap
from opscope.views.reports import Report, check_trace

CHART_WIDTH = 680
COLUMN = 2
"""Narrower spans are added up, or a stream of tiny kernels would look busy all the time."""

LANE_ROWS = 1.7
MEMORY_ROWS = 1.6
MAX_ARROWS = 60
MAX_ROWS = 15
MAX_TICKS = 7
MEMORY_NOTE = (
    "Memory is the bytes that are live as a device gets to each step, all on one scale. "
    "Like the trace's peak, it leaves out weights, so it does not show what sharding them saves."
)

# What is at work is filled, and what waits is an empty box.
LOOKS = {
    "kernel": (theme.TEAL, 0.3, ""),
    "copy": (theme.AMBER, 0.3, ""),
    "collective": (theme.PINK, 0.45, ""),
    "launch": (theme.BLUE, 0.55, ""),
    "wait": (theme.RED, 0.0, "4 3"),
    "event": (theme.GREY, 0.0, "1 3"),
    "elided": (theme.VIOLET, 0.12, "8 3"),
}


def timeline(
    trace: Trace | MergedTrace, measured: bool = False, start: float = 0.0, end: float | None = None
) -> Report:
    """Show who was busy when, in simulated time, or with `measured=True` as it really went.

    `start` and `end` are the ends of the axis, in seconds. Give two pictures the same `end` to
    compare them. `.rows` has the spans that are in the picture. Each device of a mesh also gets a
    chart of its live bytes. The merged traces of several processes have only measured time.
    """
    if isinstance(trace, MergedTrace):
        lanes = lanes_of_ranks(trace)
        traces = dict(zip(lanes.names, trace.traces, strict=True))
        places = {name: (each, "cpu") for name, each in traces.items()}
    else:
        lanes = lanes_of(check_trace(trace, "timeline"), is_simulated=not measured)
        traces = dict.fromkeys(lanes.names, trace)
        devices = [name.split()[0] for name in lanes.names if name.startswith("sim")]
        places = {name: (trace, name) for name in devices} if trace.is_on_a_mesh else {}
    memory = {
        name: levels_of(
            each, place, [x for x in lanes.spans if f"{x.lane} ".startswith(f"{name} ")]
        )
        for name, (each, place) in places.items()
    }
    last = (lanes.seconds or 1e-9) if end is None else end
    if not (isinstance(start, Real) and isinstance(last, Real) and 0 <= start < last < math.inf):
        raise InvalidArgumentError(
            f"start and end are seconds, with 0 <= start < end, and not {start!r} and {last!r}."
        )
    return _Timeline(traces, lanes, memory, float(start), float(last))


class _Timeline(Report):
    def __init__(
        self,
        traces: dict[str, Trace],
        lanes: Lanes,
        memory: dict[str, Levels],
        start: float,
        end: float,
    ) -> None:
        """`traces` has the trace of each lane."""
        self._traces, self._lanes, self._start, self._end = traces, lanes, start, end
        self._memory = memory
        self._left = max(map(width_of, [lanes.clock, *lanes.names, *map(_title, memory)])) + 24
        spans = [span for span in lanes.spans if span.end >= start and span.start <= end]
        cells = [
            [
                x.lane,
                x.kind,
                f"until {x.after[0]} is at {duration(x.after[1])}" if x.after else self._label(x),
                duration(x.start),
                duration(x.end - x.start),
                "" if x.step is None else x.step,
            ]
            for x in spans
        ]
        notes = [
            f"In all, {duration(lanes.seconds)} of {lanes.clock} time.",
            *lanes.notes,
            *[MEMORY_NOTE] * bool(memory),
        ]
        if not lanes.spans and lanes.is_simulated:
            notes = ["No simulated device did any work. measured=True shows what the host did."]
        elif not lanes.spans:
            notes = ["No kernel or copy was timed."]
        elif not spans:
            notes.insert(0, f"Nothing happens from {duration(start)} to {duration(end)}.")
        headings = ["lane", "kind", "what", f"{lanes.clock} start", "length", "step"]
        super().__init__(spans, headings, cells, notes, MAX_ROWS)

    def html(self) -> str:
        description = f"What each lane did, in {self._lanes.clock} time"
        picture = markup.image(self.svg, description) if self._lanes.spans else ""
        return markup.page(picture, markup.aside(" ".join(self._notes)))

    @property
    def svg(self) -> str:
        if not self._lanes.spans:
            return _Sheet().svg
        sheet, below = _Sheet(), self._row(self._lanes.names[-1]) + 1.3
        bottom = below + (MEMORY_ROWS + 0.4) * len(self._memory)
        sheet.text(0, 0, self._lanes.clock, theme.MUTED, bold=True)
        for moment in _ticks(self._start, self._end):
            sheet.grid_line(self._x(moment), 1, bottom)
            label = _tick_label(moment, self._end)
            sheet.text(self._x(moment) - width_of(label) / 2, 0, label, theme.MUTED)
        for lane in self._lanes.names:
            self._lane(sheet, lane, [span for span in self.rows if span.lane == lane])
        for number, name in enumerate(self._memory):
            self._memory_chart(sheet, name, below + 0.4 + (MEMORY_ROWS + 0.4) * number)
        waits = [x for x in self.rows if x.after and x.after[0] in self._lanes.names]
        waits = [x for x in waits if x.after[1] >= self._start and x.end <= self._end]
        for span in waits if len(waits) <= MAX_ARROWS else ():
            lane, moment = span.after
            tail, head = (
                (self._x(moment), self._row(lane)),
                (self._x(span.end), self._row(span.lane)),
            )
            sheet.arrow(tail, head, is_faint=span.end == span.start)
        self._legend(sheet, bottom + 0.4, waits)
        return sheet.svg

    def _lane(self, sheet: "_Sheet", lane: str, spans: list[Span]) -> None:
        row, columns = self._row(lane), defaultdict[tuple[int, str], float](float)
        sheet.text(0, row, lane)
        for span in spans:
            left, right = self._x(span.start), self._x(span.end)
            if right - left < COLUMN:
                first, last = left / COLUMN, right / COLUMN
                for column in () if span.after else range(int(first), int(last) + 1):
                    columns[column, span.kind] += min(last, column + 1) - max(first, column)
                continue
            sheet.bar(left, row, right - left, span.kind)
            full = f"launch {span.name}" if span.kind == "launch" else self._label(span)
            labels = () if span.after else (full, span.name, *words.abbreviations(span.name))
            if label := next((each for each in labels if width_of(each) + 6 <= right - left), ""):
                sheet.text(left + 3, row, label)
        for (column, kind), share in columns.items():
            sheet.column(column * COLUMN, row, share, kind)
        if not any(span.kind == "elided" for span in spans):  # which may hide idle time
            # A measured collective may be mostly a wait for the others.
            work = (
                x for x in spans if x.kind in WORK and (x.is_simulated or x.kind != "collective")
            )
            busy = sum(self._x(x.end) - self._x(x.start) for x in work)
            run = self._x(self._lanes.seconds) - self._left  # the axis may go on after it
            label = f"{busy / (run or 1):.0%} busy"
            sheet.text(self._left + CHART_WIDTH + 76 - width_of(label), row, label, theme.MUTED)

    def _memory_chart(self, sheet: "_Sheet", name: str, row: float) -> None:
        peaks = {key: max((size for _, size in x), default=0) for key, x in self._memory.items()}
        top = max(peaks.values()) or 1
        steps = [(self._x(moment), size / top) for moment, size in self._memory[name]]
        sheet.area(steps, self._x(min(self._end, self._lanes.seconds)), row + MEMORY_ROWS)
        sheet.text(0, row + MEMORY_ROWS - 1.2, _title(name))
        label = f"peak {words.scaled(peaks[name], 'B')}"
        sheet.text(self._left + CHART_WIDTH + 12, row + MEMORY_ROWS - 1.2, label, theme.MUTED)

    def _legend(self, sheet: "_Sheet", row: float, waits: list[Span]) -> None:
        x, kinds = self._left, {span.kind for span in self.rows}
        for kind in (kind for kind in LOOKS if kind in kinds):
            sheet.bar(x, row, 16, kind)
            sheet.text(x + 21, row, MEANINGS[kind], theme.MUTED)
            x += width_of(MEANINGS[kind]) + 36
        meaning = "An arrow comes from what was awaited."
        if len(waits) > MAX_ARROWS:
            meaning = f"{len(waits):,} arrows are too many to draw: give a start and an end."
        elif any(span.end == span.start for span in waits):
            meaning += " It is faint if that was over already."
        meanings = [meaning] if waits else []
        if self._memory:
            meanings.append("The memory charts leave out weights.")
        if sheet.has_columns:
            meanings.append(
                "A low bar stands for spans too short to draw. It grows with their time."
            )
        for number, line in enumerate(meanings):
            sheet.text(self._left, row + 1.2 + number, line, theme.MUTED)

    def _label(self, span: Span) -> str:
        return f"{span.name} {words.last_part(value_of(self._traces[span.lane], span))}".strip()

    def _x(self, moment: float) -> float:
        share = (moment - self._start) / (self._end - self._start)
        return self._left + CHART_WIDTH * min(max(share, 0), 1)

    def _row(self, lane: str) -> float:
        return 1.3 + LANE_ROWS * self._lanes.names.index(lane)


def _title(device: str) -> str:
    return f"{device} memory"


def _ticks(start: float, end: float) -> list[float]:
    """Return round moments.

    >>> _ticks(0, 85)
    [0.0, 20.0, 40.0, 60.0, 80.0]
    """
    gap = round_gap((end - start) / MAX_TICKS)
    return [gap * number for number in range(math.ceil(start / gap), math.floor(end / gap) + 1)]


def _tick_label(moment: float, end: float) -> str:
    """All have one unit, and enough digits to differ."""
    unit = duration(end).split()[1]
    return f"{moment / {'s': 1, 'ms': 1e-3, 'µs': 1e-6, 'ns': 1e-9}[unit]:.9g} {unit}"


class _Sheet(Canvas):
    """A span may be narrower than a point, so these keep the tenths."""

    has_columns = False

    def bar(self, x: float, row: float, width: float, kind: str) -> None:
        hue, opacity, dashes = LOOKS[kind]
        look = {"fill": hue, "fill-opacity": str(opacity), "stroke": hue}
        look |= {"stroke-dasharray": dashes} if dashes else {}
        self._add("path", {"d": f"M{x:.1f} {row * ROW:.0f}h{width:.1f}v{ROW}H{x:.1f}z"} | look)
        self._reach(x + width, row + 1)

    def column(self, x: float, row: float, share: float, kind: str) -> None:
        self.has_columns, height = True, min(max(share * ROW, 4), ROW)
        look = {"fill": LOOKS[kind][0]}
        self._add("rect", look, x=x, y=(row + 1) * ROW - height, width=COLUMN, height=height)

    def area(self, steps: list[tuple[float, float]], right: float, floor_row: float) -> None:
        """Each step is an x, and the share of the full height from there on."""
        floor, left = floor_row * ROW, steps[0][0] if steps else right
        corners = (f"H{x:.0f}V{floor - share * MEMORY_ROWS * ROW:.0f}" for x, share in steps)
        outline = "".join(corner for corner, _ in groupby(corners))
        look = {"fill": theme.BLUE, "fill-opacity": "0.25", "stroke": theme.BLUE}
        self._add(
            "path", {"d": f"M{left:.0f} {floor:.0f}{outline}H{right:.0f}V{floor:.0f}z"} | look
        )

    def grid_line(self, x: float, first_row: float, last_row: float) -> None:
        path = f"M{x:.1f} {first_row * ROW:.0f}V{last_row * ROW:.0f}"
        self._add("path", {"d": path, "stroke": theme.GREY, "stroke-opacity": "0.25"})

    def arrow(self, tail: tuple[float, float], head: tuple[float, float], is_faint: bool) -> None:
        """It goes from the middle of one row to the near edge of another."""
        down = 1 if head[1] > tail[1] else -1
        (x0, y0), (x1, y1) = ((x, (row + 0.5) * ROW) for x, row in (tail, head))
        y1 -= down * ROW / 2
        y0 += down * (ROW / 2 + 2) * is_faint  # it has far to go, and would cross names
        look = {"stroke": theme.INK, "opacity": "0.3" if is_faint else "0.85"}
        line = f"M{x0:.1f} {y0:.0f}C{x1:.1f} {y0:.0f} {x1:.1f} {y0:.0f} {x1:.1f} {y1:.0f}"
        self._add("path", {"d": line, "fill": "none"} | look)
        self._add("path", {"d": f"M{x1:.1f} {y1:.0f}l-2.5 {-5 * down}h5z"} | look)
