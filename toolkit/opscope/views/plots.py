"""Pictures with two axes. A mark has a title, and may have a label if there is room for one."""

import math
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple
from xml.etree.ElementTree import SubElement

from opscope.views import theme
from opscope.views.canvas import ROW, Canvas, width_of
from opscope.views.words import printable

Point = tuple[float, float]
Ticks = Iterable[tuple[float, str]]
TEXT_HEIGHT = 14
_SIDES = [(1, 0), (-1, 0), (0, -1), (0, 1), (1, -1), (1, 1), (-1, -1), (-1, 1)]
_DISTANCES = (6, 18, 34, 54, 80)


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def around(cls, x: float, y: float, width: float, height: float) -> "Box":
        return cls(x - width / 2, y - height / 2, x + width / 2, y + height / 2)

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def middle(self) -> Point:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    def overlaps(self, other: "Box") -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom

    def holds(self, other: "Box") -> bool:
        across = self.left <= other.left and other.right <= self.right
        return across and self.top <= other.top and other.bottom <= self.bottom

    def nearest_to(self, x: float, y: float) -> Point:
        return min(max(x, self.left), self.right), min(max(y, self.top), self.bottom)


class Plot(Canvas):
    """A canvas on which `y` is in points too."""

    def __init__(self) -> None:
        super().__init__()
        self.taken: list[Box] = []
        """What a label must not cover."""

        self._labels: list[Box] = []

    def write(
        self, x: float, y: float, words: str, hue: str = "", align: float = 0, bold: bool = False
    ) -> Box:
        """`align` is the share of the words that lies to the left of x."""
        width = width_of(words)
        self.text(x - align * width, y / ROW - 0.5, words, hue, bold)
        return Box.around(x + (0.5 - align) * width, y, width, TEXT_HEIGHT)

    def line(self, points: Sequence[Point], hue: str, width: float = 1, dashes: str = "") -> None:
        style = {"fill": "none", "stroke": hue, "stroke-width": f"{width:g}"}
        style |= {"stroke-dasharray": dashes} if dashes else {}
        self._add("polyline", {"points": " ".join(f"{x:.1f},{y:.1f}" for x, y in points)} | style)

    def mark(
        self, box: Box, hue: str, opacity: float, title: str = "", radius: float = 0, edge: str = ""
    ) -> None:
        """A rectangle, or with a `radius` of half its side, a circle."""
        sizes = {"x": box.left, "y": box.top, "width": box.width, "height": box.height}
        style = {key: f"{size:.1f}" for key, size in sizes.items()}
        style |= {"fill": hue, "fill-opacity": f"{opacity:g}"}
        style |= ({"rx": f"{radius:.1f}"} if radius else {}) | ({"stroke": edge} if edge else {})
        shape = self._add("rect", style)
        if title:
            SubElement(shape, "title").text = printable(title)
        self._reach(box.right, box.bottom / ROW)

    def axes(self, frame: Box, across: Ticks, up: Ticks) -> None:
        grid = theme.tint(theme.GREY, 0.22)
        for x, words in across:
            self.line([(x, frame.top), (x, frame.bottom)], grid)
            self.write(x, frame.bottom + 12, words, theme.MUTED, align=0.5)
        for y, words in up:
            self.line([(frame.left, y), (frame.right, y)], grid)
            self.write(frame.left - 6, y, words, theme.MUTED, align=1)
        self.mark(frame, "none", 0, edge=theme.GREY)

    def label(self, mark: Box, words: str, frame: Box) -> bool:
        """Write at the nearest free spot beside the mark. Return whether the frame had one."""
        width, (x, y) = width_of(words) + 4, mark.middle
        for distance, (across, down) in product(_DISTANCES, _SIDES):
            dx, dy = (mark.width + width) / 2 + distance, (mark.height + TEXT_HEIGHT) / 2 + distance
            spot = Box.around(x + across * dx, y + down * dy, width, TEXT_HEIGHT)
            if not frame.holds(spot) or any(map(spot.overlaps, self.taken)):
                continue
            end = spot.nearest_to(x, y)
            leader = along(start := mark.nearest_to(*end), end)
            if not any(piece.overlaps(other) for piece in leader for other in self._labels):
                self.line([start, end], theme.MUTED, 0.7)
                self.taken += [spot, *leader]
                self._labels.append(self.write(*spot.middle, words, align=0.5))
                return True
        return False


def along(start: Point, end: Point) -> list[Box]:
    """Cover a line with small boxes."""
    (x0, y0), (x1, y1), pieces = start, end, int(math.dist(start, end) / 4) + 1
    shares = (n / pieces for n in range(pieces + 1))
    return [Box.around(x0 + (x1 - x0) * share, y0 + (y1 - y0) * share, 4, 4) for share in shares]


def round_gap(least: float) -> float:
    """Return a gap for ticks: the first of 0.5, 1, 2, 5, 10 and so on that is at least this."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
