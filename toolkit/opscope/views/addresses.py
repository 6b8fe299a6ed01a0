"""The address space of a simulated device: which block lay where, step by step.

A block is a rectangle, as tall as its bytes and as wide as its life. Behind the blocks are the
chunks. So what stays grey is reserved and not allocated, and its pieces are the fragments.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, cycle

from opscope.core.errors import NotFoundError
from opscope.core.place import Place
from opscope.core.summary import count
from opscope.recording.trace import Trace
from opscope.simulation import Stay
from opscope.views import markup, theme, words
from opscope.views.canvas import width_of
from opscope.views.plots import TEXT_HEIGHT, Box, Plot, Point, round_gap
from opscope.views.reports import Report, check_trace
from opscope.views.words import scaled
from opscope.views.work import kind_of, subject

MAX_ROWS, MAX_LABELS, MAX_SHAPES, NAME_LENGTH = 15, 8, 2000, 36
LEFT, RIGHT, MAP_HEIGHT, CHART_HEIGHT = 64, 764, 320, 80
GRAIN = 2
"""In points. A block that is narrower or lower is drawn as one with its small neighbours."""

RESERVED = "#e3e6eb"
HUES = (theme.BLUE, theme.VIOLET, theme.TEAL, theme.GREEN)
OF_COPIES = {"upload": theme.AMBER, "download": theme.RED}
NO_DEVICE = (
    "No simulated device held anything in this run, and only those have an allocator. Run on "
    'one, as in ox.Executor(program, "sim:0") or ox.tensor(x, place="sim:0").'
)


def address_space(trace: Trace, place: str | None = None) -> "AddressSpace":
    """Show where the blocks and chunks of one `sim` device lay at each step, or those of all."""
    check_trace(trace, "address_space")
    used = sorted({stay.place for stay in trace.stays}, key=lambda each: each.number)
    if place is not None and Place(place) not in used and used:
        raise NotFoundError(
            f"This trace has the address space of {' and '.join(used)}, and none of {place}."
        )
    return AddressSpace(trace, [x for x in used if place is None or x == Place(place)])


class AddressSpace(Report):
    """`rows` has the blocks, largest first, and `chunks` the chunks. Each is one of `trace.stays`.

    `allocated` and `reserved` have, for each place, the bytes just after each step.
    """

    def __init__(self, trace: Trace, places: list[Place]) -> None:
        self._trace, self._places, self._steps = trace, places, max(len(trace.events), 1)
        stays = [stay for stay in trace.stays if stay.place in places]
        rows = sorted((x for x in stays if not x.is_chunk), key=lambda stay: -stay.size)
        self.chunks = [stay for stay in stays if stay.is_chunk]
        # From the step at which the trace stopped keeping them, some would be missing.
        self._known = trace.stays[-1].start if trace.stays_left_out else self._steps
        self.allocated, self.reserved = (
            {place: self._sums([x for x in each if x.place == place]) for place in places}
            for each in (rows, self.chunks)
        )
        errors = (x for x in trace.events[-1:] if x.kind == "error")
        self._error = next(errors, None)
        cells = [
            [self._name(x), f"{x.size:,}", x.place.label, f"{x.address:,}", x.stream, _life(x)]
            for x in rows
        ]
        headings = ["made for", "bytes", "place", "address", "stream", "steps"]
        super().__init__(rows, headings, cells, list(self._remarks()), MAX_ROWS)

    def _sums(self, stays: list[Stay]) -> list[int]:
        changes = [0] * (self._steps + 1)
        for stay in stays:
            changes[stay.start] += stay.size
            changes[self._end(stay)] -= stay.size
        return list(accumulate(changes[: self._known]))

    def _end(self, stay: Stay) -> int:
        return self._steps if stay.end is None else stay.end

    def _remarks(self) -> Iterator[str]:
        trace = self._trace
        for place in self._places:
            allocated = trace.allocated_bytes_by_place[place]
            yield (
                f"{place.label} had at most {count(allocated, 'byte')} allocated and "
                f"{trace.reserved_bytes_by_place[place]:,} reserved."
            ) + " The most was not at the end of any step shown." * (
                allocated > max(self.allocated[place], default=0)
            )
        if self._error:
            told = self._error.reason.splitlines()
            yield f"At step {self._error.step}, {told[0]}"
            yield from (
                x for x in told if x.startswith(("Alive:", "Free:", "In one", "That block"))
            )
        if not self._places and not (self._error and "out of memory" in self._error.reason):
            yield NO_DEVICE
        if self._places and trace.counts["kernel"] > sum(x.kind == "kernel" for x in trace.events):
            yield "Left-out trips are one step. Blocks that came and went in them are not shown."
        if trace.stays_left_out:
            yield (
                f"From step {self._known} on, {count(trace.stays_left_out, 'more block')} and "
                "chunks were not recorded. Trace less to see them."
            )

    def html(self) -> str:
        picture = markup.image(self.svg, "The blocks of each device, by address and step")
        return markup.page(picture * bool(self._places), *map(markup.aside, self._notes))

    @property
    def svg(self) -> str:
        plot, top = Plot(), 0.0
        streams = sorted({stay.stream for stay in self.rows}, key=lambda x: (len(x), x))
        kernels = [stream for stream in streams if stream not in OF_COPIES]
        hues = dict(zip(kernels, cycle(HUES))) | {
            x: OF_COPIES[x] for x in streams if x in OF_COPIES
        }
        for place in self._places:
            plot.write(0, top + 8, f"The addresses of {place.label}", bold=True)
            space = Box(LEFT, top + 46, RIGHT, top + 46 + MAP_HEIGHT)
            chart = Box(LEFT, space.bottom + 34, RIGHT, space.bottom + 34 + CHART_HEIGHT)
            self._map_on(plot, space, place, hues)
            self._chart_on(plot, chart, place)
            top = chart.bottom + 40
        return plot.svg

    def _x(self, step: float) -> float:
        return LEFT + (RIGHT - LEFT) * step / self._steps

    def _map_on(self, plot: Plot, frame: Box, place: Place, hues: dict[str, str]) -> None:
        blocks, chunks = (
            [x for x in each if x.place == place] for each in (self.rows, self.chunks)
        )
        y_of = _axis(plot, frame, max(x.address + x.size for x in [*blocks, *chunks]), [], 6)

        def box(stay: Stay) -> Box:
            left, top = self._x(stay.start), y_of(stay.address + stay.size)
            return Box(left, top, self._x(self._end(stay)), y_of(stay.address))

        for shape, title in _merged(chunks, box, "chunk"):
            plot.mark(shape, RESERVED, 1, title, edge=theme.PAPER * (shape.height > 2 * GRAIN))
        y = frame.top - 16
        x = _key(plot, LEFT, y, "reserved", RESERVED)
        for stream, hue in hues.items():
            if own := [stay for stay in blocks if stay.stream == stream]:
                x = _key(plot, x, y, stream, theme.tint(hue, 0.5))
            for shape, title in _merged(own, box, "block"):
                is_large = min(shape.width, shape.height) > 2 * GRAIN
                plot.mark(shape, hue, 0.35 if is_large else 0.6, title, edge=hue * is_large)
                plot.taken.append(shape)
        if len(blocks) > MAX_SHAPES or any(_is_small(box(stay)) for stay in blocks):
            plot.write(RIGHT, y - 22, "tiny blocks are merged, and look larger", theme.MUTED, 1)
        if self._error:
            x = self._x(self._error.step)
            plot.line([(x, frame.top), (x, frame.bottom)], theme.RED, 2, "4 3")
            plot.write(min(x, RIGHT - 24), frame.bottom + 10, "failed", theme.RED, 0.5, bold=True)
        self._labels_on(plot, frame, {stay: box(stay) for stay in blocks})

    def _labels_on(self, plot: Plot, frame: Box, shapes: dict[Stay, Box]) -> None:
        """A label stands in its block if it fits. Only the largest may have one beside them."""
        for number, (block, shape) in enumerate(shapes.items()):
            name = self._name(block)
            labels = [f"{name}: {scaled(block.size, 'B')}", name]
            fitting = [each for each in labels if width_of(each) + 4 < shape.width]
            if fitting and shape.height > TEXT_HEIGHT:
                plot.write(*shape.middle, fitting[0], align=0.5)
            elif number < MAX_LABELS and shape.height > GRAIN:
                plot.label(shape, labels[0], frame)

    def _name(self, block: Stay) -> str:
        """A program's block says `from %y = tanh(%x)`. An eager one's says only `from tanh`."""
        maker = block.holds.partition(" from ")[2]
        for event in self._trace.events[block.start : block.start + 1]:
            if event.kind == "kernel" and event.outputs and kind_of(event) == maker:
                maker = subject(event)
        return words.short_name(maker.partition(" = ")[0].replace('"', ""), NAME_LENGTH)

    def _chart_on(self, plot: Plot, frame: Box, place: Place) -> None:
        reserved = self._trace.reserved_bytes_by_place[place]
        limit = self._trace.hardware and self._trace.hardware.memory
        limit = limit if limit and limit <= 2 * reserved else 0  # or the rest would be flat
        steps = range(0, self._steps, _round(self._steps / 8))
        ticks = [(self._x(n + 0.5), f"{n:,}" if n else "step 0") for n in steps]
        y_of = _axis(plot, frame, max(reserved, limit), ticks, 2)
        curves = [
            ("allocated", self.allocated[place], theme.BLUE, ""),
            ("reserved", self.reserved[place], theme.MUTED, "6 3"),
            ("memory", [limit] * self._steps, theme.RED, "2 3"),
        ]
        x, y = float(LEFT), frame.top - 12
        for name, sums, hue, dashes in curves[: 3 if limit else 2]:
            plot.line(self._stairs(sums, y_of), hue, 1.5, dashes)
            plot.line([(x, y), (x + 20, y)], hue, 1.5, dashes)
            x = plot.write(x + 26, y, name, theme.MUTED).right + 16

    def _stairs(self, sums: list[int], y_of: Callable[[float], float]) -> list[Point]:
        """Where many steps share a point of width, it shows the most of them."""
        stride, points = math.ceil(self._steps / (RIGHT - LEFT)), []
        for step in range(0, len(sums), stride):
            y = y_of(max(sums[step : step + stride]))
            points += [(self._x(step), y), (self._x(min(step + stride, len(sums))), y)]
        return points


def _merged(stays: Sequence[Stay], box: Callable[[Stay], Box], noun: str) -> list[tuple[Box, str]]:
    """Return each shape and its title. A notebook stores them, so there must not be too many."""
    grain = GRAIN
    while len(shapes := list(_on_a_grid(stays, box, grain))) > MAX_SHAPES:
        grain *= 2
    return [
        (shape, f"{count(len(x), noun)}, of up to {max(each.size for each in x):,} bytes")
        if len(x) > 1
        else (shape, _title(x[0]))
        for shape, x in shapes
    ]


def _on_a_grid(
    stays: Sequence[Stay], box: Callable[[Stay], Box], grain: int
) -> Iterator[tuple[Box, list[Stay]]]:
    """Small shapes are put into bands, and join where they touch."""
    bands: dict[tuple[float, float], list[tuple[float, float, list[Stay]]]] = {}
    for stay in sorted(stays, key=lambda each: each.start):
        if not _is_small(shape := box(stay), grain):
            yield shape, [stay]
            continue
        top = shape.top // grain * grain
        right = min(max(shape.right, shape.left + grain / 2), RIGHT + 1)
        runs = bands.setdefault((top, max(shape.bottom // grain * grain, top + grain)), [])
        if runs and shape.left <= runs[-1][1]:
            runs[-1] = runs[-1][0], max(right, runs[-1][1]), runs[-1][2]
        else:
            runs.append((shape.left, right, []))
        runs[-1][2].append(stay)
    for (top, bottom), runs in bands.items():
        yield from ((Box(left, top, right, bottom), members) for left, right, members in runs)


def _is_small(shape: Box, grain: int = GRAIN) -> bool:
    return min(shape.width, shape.height) < grain


def _axis(
    plot: Plot, frame: Box, most: int, across: list[tuple[float, str]], ticks: int
) -> Callable[[float], float]:
    """Draw axes with bytes upwards, and return what turns bytes into a height."""

    def y_of(nbytes: float) -> float:
        return frame.bottom - frame.height * nbytes / (most * 1.04)

    up = [(y_of(n), scaled(n, "B")) for n in range(0, most + 1, _round(most / (ticks + 1)))]
    plot.axes(frame, across, up)
    return y_of


def _round(least: float) -> int:
    """Steps and bytes are whole."""
    return int(round_gap(max(least, 1)))


def _key(plot: Plot, x: float, y: float, name: str, hue: str) -> float:
    plot.mark(Box.around(x + 6, y, 12, 12), hue, 1)
    return plot.write(x + 18, y, name, theme.MUTED).right + 16


def _life(stay: Stay) -> str:
    return f"{stay.start} to {'the end' if stay.end is None else stay.end}"


def _title(stay: Stay) -> str:
    what = "A chunk" if stay.is_chunk else f"{stay.holds}, on {stay.stream}"
    return f"{what}: {count(stay.size, 'byte')} at {stay.address:,}, steps {_life(stay)}"
