"""Which device holds which part of a tensor: the mesh's grid, beside the tensor cut into regions.

The last two axes of the tensor are the rows and columns of a *plane*, and the axes before them
give several planes. A pending reduction gives several *terms*, one below another. All of this
follows from the sharding alone, so under MPI it needs no other rank.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from opscope.core.errors import InvalidTypeError
from opscope.core.summary import count
from opscope.dist.dist_tensor import DistTensor, key_text
from opscope.dist.meshes import Mesh
from opscope.dist.placements import Partial
from opscope.dist.tensors import ShardedTensor
from opscope.views import markup, theme
from opscope.views.canvas import ROW, width_of
from opscope.views.plots import Box, Plot
from opscope.views.reports import Report

MAX_RANKS = 64
"""A larger mesh gets only the table."""

MAX_NUMBERS, MAX_ACROSS, MAX_PLANES = 256, 12, 8
LONGEST_SIDE, WIDEST = 260, 620
GAP, PAD = 8, 6
SIGNS = {"sum": "+", "avg": "averaged with", "prod": "times", "max": "max", "min": "min"}


class Holding(NamedTuple):
    rank: int
    holder: str
    region: tuple[range, ...]
    nbytes: int


def pieces(x: Any) -> Report:
    """Show which rank holds which part of a Tensor on a mesh. `.rows` has each rank's region."""
    if not isinstance(x, ShardedTensor):
        where = f"one on {x.place}" if hasattr(x, "place") else type(x).__name__
        raise InvalidTypeError(
            f"pieces needs a Tensor on a mesh, not {where}. opscope.dist.shard makes one."
        )
    return _Pieces(x._plain._array)


def mesh_forms(mesh: Mesh) -> dict[str, str]:
    if mesh.size > MAX_RANKS:
        return {"text/plain": repr(mesh)}
    plot = Plot()
    plot.text(0, 0, mesh.place.label, bold=True)
    _draw_mesh(plot, mesh, 1.4 * ROW, lambda rank: [f"rank {rank}"] * mesh.is_simulated)
    picture = markup.image(plot.svg, f"The grid of {mesh}")
    return {"text/plain": repr(mesh), "text/html": markup.page(picture)}


class _Pieces(Report):
    def __init__(self, x: DistTensor) -> None:
        self._place, self._mesh, self._shape = x.place, x.place.mesh, x.shape
        self._title = f"{x.dtype}{[*x.shape]} as {x.place.placements} on {x.place.whole.label}"
        regions = [x.place.region(x.shape, rank) for rank in range(self._mesh.size)]
        rows = [
            Holding(
                rank, self._mesh.label(rank), each, math.prod(map(len, each)) * x.dtype.itemsize
            )
            for rank, each in enumerate(regions)
        ]
        is_small = 0 < x.size <= MAX_NUMBERS and max(x.shape, default=1) <= MAX_ACROSS
        is_small &= math.prod(x.shape[:-2]) <= MAX_PLANES
        self._numbers = {rank: _texts(x.numbers(rank)) for rank in x.pieces if is_small}
        self._is_small = is_small
        cells = [
            [
                each.holder,
                key_text(x.place, x.shape, each.rank) if each.nbytes else "nothing",
                [*map(len, each.region)],
                f"{each.nbytes:,}",
            ]
            for each in rows
        ]
        whole, held = x.size * x.dtype.itemsize, sum(each.nbytes for each in rows)
        notes = [f"The whole is {count(whole, 'byte')}, and the ranks together hold {held:,}."]
        if is_small and len(x.pieces) < self._mesh.size:
            notes.append("This process knows only the numbers of its own piece.")
        super().__init__(rows, ["device", "holds", "shape", "bytes"], cells, notes, MAX_RANKS)

    def html(self) -> str:
        if self._mesh.size > MAX_RANKS:
            return super().html()
        picture = markup.image(self.svg, f"Which rank holds which part of {self._title}")
        return markup.page(picture, markup.aside(" ".join(self._notes)))

    @property
    def svg(self) -> str:
        plot, top = Plot(), 1.5 * ROW
        plot.text(0, 0, self._title, bold=True)
        left = _draw_mesh(plot, self._mesh, top, self._holding) + 5 * GAP
        terms = self._terms()
        for number, ranks in enumerate(terms):
            if number:
                sign = SIGNS[self._place.placements.pending or ""]
                plot.write(left + PAD, top + ROW / 2, sign, bold=True)
                top += ROW
            top = self._draw_term(plot, ranks, left, top, is_first=not number)
        return plot.svg

    def _holding(self, rank: int) -> list[str]:
        _, _, region, nbytes = self.rows[rank]
        return [f"shape {[*map(len, region)]}", f"{nbytes:,} B" if nbytes else "empty"]

    def _terms(self) -> list[list[Holding]]:
        """Ranks hold the same term if they are at the same spot of each axis that is Partial."""
        axes = [i for i, each in enumerate(self._place.placements) if isinstance(each, Partial)]
        terms = defaultdict(list)
        for each in self.rows:
            if each.nbytes:
                terms[tuple(self._mesh.coordinates(each.rank)[i] for i in axes)].append(each)
        return list(terms.values())

    def _stretches(self, dim: int) -> list[range]:
        """Return the parts that an axis is cut into. A tensor of low rank is given axes of 1."""
        if dim < -len(self._shape):
            return [range(1)]
        found = {each.region[dim] for each in self.rows if each.nbytes}
        return sorted(found, key=lambda stretch: stretch.start)

    def _planes(self) -> Iterator[tuple[range, ...]]:
        """Numbers need a plane for each index. Otherwise only a cut makes a new one."""
        dims = range(len(self._shape) - 2)
        if self._is_small:
            return product(*([range(i, i + 1) for i in range(self._shape[dim])] for dim in dims))
        return product(*map(self._stretches, dims))

    def _draw_term(
        self, plot: Plot, ranks: list[Holding], left: float, top: float, is_first: bool
    ) -> float:
        """Return its bottom."""
        down, across = self._stretches(-2), self._stretches(-1)
        heights, widths = self._sizes(down, across, ranks)
        labels = [_stretch_text(each) for each in down] if len(self._shape) > 1 else [""]
        margin = max(map(width_of, labels)) + PAD * any(labels)
        x, head = left, ROW * (is_first and bool(self._shape)) + ROW * (len(self._shape) > 2)
        for plane in self._planes():
            if x > left and x + margin + sum(widths) > left + WIDEST:
                x, top = left, top + head + sum(heights) + GAP
            if plane:
                keys = [str(s.start) if self._is_small else _stretch_text(s) for s in plane]
                plot.write(x + margin, top + ROW / 2, f"[{', '.join(keys)}, :, :]", theme.MUTED)
            for i, j in np.ndindex(len(down), len(across)):
                x0, y0 = x + margin + sum(widths[:j]), top + head + sum(heights[:i])
                box = Box(x0, y0, x0 + widths[j], y0 + heights[i])
                if labels[i] and not j:
                    plot.write(x0 - PAD, box.middle[1], labels[i], theme.MUTED, align=1)
                if not i and is_first and self._shape:
                    label = _stretch_text(across[j])
                    plot.write(box.middle[0], y0 - ROW / 2, label, theme.MUTED, align=0.5)
                part = (*plane, down[i], across[j])[max(2 - len(self._shape), 0) :]
                self._draw_region(plot, box, part, [r for r in ranks if _holds(r, part)])
            x += margin + sum(widths) + 2 * GAP
        return top + head + sum(heights)

    def _sizes(
        self, down: list[range], across: list[range], ranks: list[Holding]
    ) -> tuple[list[float], list[float]]:
        """Regions are to scale, except that each has room for the names of its holders."""
        copies = len(ranks) // len({each.region for each in ranks})
        names = max(width_of(each.holder) + PAD + 2 for each in self.rows)
        side_by_side = min(copies, 4 if len(across) == 1 else 2)
        width, height = side_by_side * names + PAD, -(-copies // side_by_side) * ROW + PAD
        width = max(width, *(width_of(_stretch_text(each)) + PAD for each in across))
        if self._is_small:
            widths = [max(width, len(each) * self._column + 2 * PAD) for each in across]
            return [height + len(each) * ROW for each in down], widths
        is_flat = len(self._shape) <= 2
        scale = LONGEST_SIDE * (1 if is_flat else 0.5) / max(down[-1].stop, across[-1].stop)
        heights = [max(height, len(each) * scale) for each in down]
        return heights, [max(width, len(each) * scale) for each in across]

    @property
    def _column(self) -> float:
        texts = (text for each in self._numbers.values() for text in each.flat)
        return max(map(width_of, texts), default=0) + 10

    def _draw_region(
        self, plot: Plot, box: Box, part: Sequence[range], holders: list[Holding]
    ) -> None:
        hue = _hue(self._mesh, holders[0].rank)
        inside = Box(box.left + 1, box.top + 1, box.right - 1, box.bottom - 1)
        plot.mark(inside, hue, 0.13, edge=hue)
        x, y = box.left + 4, box.top + 4
        for each in holders:
            width = width_of(each.holder) + PAD
            if x + width > box.right:
                x, y = box.left + 4, y + ROW
            plot.mark(Box(x, y, x + width, y + 16), _hue(self._mesh, each.rank), 0.4, radius=3)
            plot.write(x + PAD / 2, y + 8, each.holder)
            x += width + 2
        if own := next((each for each in holders if each.rank in self._numbers), None):
            pairs = zip(part, own.region, strict=True)
            key = [slice(a.start - b.start, a.stop - b.start) for a, b in pairs]
            texts = np.atleast_2d(self._numbers[own.rank][(*key, ...)])
            texts, column = texts.reshape(texts.shape[-2:]), self._column
            for (i, j), text in np.ndenumerate(texts):
                x = box.left + PAD + (j + 1) * column - 4
                plot.write(x, box.bottom - 2 - (len(texts) - i - 0.5) * ROW, text, align=1)


def _draw_mesh(plot: Plot, mesh: Mesh, top: float, details: Callable[[int], list[str]]) -> float:
    """Draw a box for each rank, and return the right edge. Axes before the last two give grids."""
    lines = [[mesh.label(rank), *details(rank)] for rank in range(mesh.size)]
    names = [mesh.names[axis] if mesh.names else mesh.axis_name(axis) for axis in range(mesh.ndim)]
    rows, columns = (1, *mesh.shape)[-2:]
    width = max(width_of(line) for each in lines for line in each) + 2 * PAD
    height, margin = len(lines[0]) * ROW + PAD, (mesh.ndim > 1) * (width_of(names[-2:][0]) + GAP)
    right = margin + columns * (width + 4)
    for first in range(0, mesh.size, rows * columns):
        at = zip(names[:-2], mesh.coordinates(first), strict=False)
        if heading := ", ".join(f"{name} = {position}" for name, position in at):
            right = max(right, plot.write(0, top + ROW / 2, heading, bold=True).right)
            top += ROW
        right = max(right, plot.write(margin, top + ROW / 2, f"{names[-1]} →", theme.MUTED).right)
        top += ROW
        if mesh.ndim > 1:
            plot.write(0, top + ROW / 2 + 3, names[-2], theme.MUTED)
            plot.write(margin / 2 - PAD, top + 1.5 * ROW, "↓", theme.MUTED)
        for rank, (i, j) in enumerate(np.ndindex(rows, columns), first):
            x, y, hue = margin + j * (width + 4), top + i * (height + 4), _hue(mesh, rank)
            opacity = 0 if "empty" in lines[rank] else 0.25
            plot.mark(Box(x, y, x + width, y + height), hue, opacity, radius=4, edge=hue)
            for n, line in enumerate(lines[rank]):
                plot.write(x + PAD, y + 3 + (n + 0.5) * ROW, line, "", bold=not n)
        top += rows * (height + 4) + GAP
    return right


def _hue(mesh: Mesh, rank: int) -> str:
    """A device keeps its colour in every mesh that it is part of."""
    member: Any = mesh.members[rank]
    return theme.device_hue(member.number if mesh.is_simulated else member)


def _holds(holding: Holding, part: Sequence[range]) -> bool:
    return all(a.start in b for a, b in zip(part, holding.region, strict=True))


def _stretch_text(stretch: range) -> str:
    return f"{stretch.start}:{stretch.stop}"


def _texts(numbers: Any) -> Any:
    def text(number: Any) -> str:
        if not isinstance(number, float | complex):
            return str(number)
        return f"{number:.0f}" if 100 <= abs(number) < 1e6 else f"{number:.3g}"

    listed = np.ravel(numbers).tolist()
    return np.array([*map(text, listed)], object).reshape(np.shape(numbers))
