"""Reading an image between its cells, at positions that are a tensor themselves.

Cell `i` of an axis is at the position `i`. What is read changes smoothly with the position, so a
network can learn where to look. Between 0 and 4 the slope is 4:

>>> x, at = np.array([[[0.0, 4.0]]]), np.array([[[0.25]]])
>>> sample(x, at).item(), sample(x, at, order=1).item()
(1.0, 4.0)
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opscope.core.dtypes import FLOAT32, FLOAT64
from opscope.core.payloads import Array
from opscope.dispatch.registry import Dtypes
from opscope.dispatch.signature import Metadata
from opscope.ir.types import Dims
from opscope.ops import reductions, shapes
from opscope.ops.definition import Namespace, define
from opscope.ops.geometry import channels_last, channels_second
from opscope.ops.interpolation import MODES
from opscope.ops.rules import agreed, common_dtype, second_shape

PADDINGS = ("zeros", "edge", "reflect", "symmetric")
MAX_ORDER = 8

Tap = tuple[Array, Array]
"""A cell for each position, and its weight."""


def _polynomials(mode: str) -> dict[int, list[float]]:
    """The weight of each cell near a position, as a polynomial in the position's fraction.

    The keys count from the cell at or before the position. The cubic is Keys', with a = -0.75.
    """
    if mode == "cubic":
        return {
            -1: [-0.75, 1.5, -0.75, 0],
            0: [1.25, -2.25, 0, 1],
            1: [-1.25, 1.5, 0.75, 0],
            2: [0.75, -0.75, 0, 0],
        }
    return {0: [-1, 1], 1: [1, 0]} if mode == "linear" else {0: [1]}


def _folded(xp: Namespace, at: Array, size: int, padding: str) -> tuple[Array, Any]:
    """Bring positions back into the axis. Also return the slope of that: 1, -1 or 0."""
    if padding == "zeros":
        return at, 1
    slope: Any = 1
    if padding != "edge":
        mirror = 0 if padding == "reflect" else -0.5
        length = size - 1 - 2 * mirror
        along = (at - mirror) % max(2 * length, 1)
        is_back = along > length
        at, slope = mirror + xp.where(is_back, 2 * length - along, along), 1 - 2 * is_back
    return at.clip(0, size - 1), (slope * ((at > 0) & (at < size - 1))).astype(at.dtype)


def _taps(xp: Namespace, at: Array, size: int, order: int, mode: str, padding: str) -> list[Tap]:
    """The taps along one axis. A cell that lies outside it is given as -1."""
    slope: Any = 1
    if mode != "cubic":  # as in PyTorch, a cubic folds each of its cells and not the position
        at, slope = _folded(xp, at, size, padding)
    at = at.clip(-(2**30), 2**30)
    base = xp.rint(at) if mode == "nearest" else xp.floor(at)
    found, fraction = [], at - base
    for offset, polynomial in _polynomials(mode).items():
        weight = xp.zeros_like(at)
        for coefficient in np.polyder(polynomial, order).tolist():
            weight = weight * fraction + coefficient
        cell = _folded(xp, base + offset, size, padding)[0]
        cell = xp.where((cell >= 0) & (cell < size), cell, -1).astype("int64")
        found.append((cell, weight * slope**order))
    return found


def _corners(
    xp: Namespace, shape: tuple[int, ...], positions: Array, along: tuple[int, ...], **way: str
) -> Iterator[Tap]:
    """Combine the axes' taps in every way, differentiated once for each entry of `along`.

    The cells of all images are numbered in one row. The number -1 stands for one outside.
    """
    batch, _, *sizes = shape
    images = xp.arange(batch).reshape(-1, *[1] * (positions.ndim - 2))
    axes = [_taps(xp, positions[..., i], n, along.count(i), **way) for i, n in enumerate(sizes)]
    for corner in itertools.product(*axes):
        number = images
        for (cell, _), size in zip(corner, sizes, strict=True):
            number = xp.where((number < 0) | (cell < 0), -1, number * size + cell)
        yield number, math.prod(weight[..., None] for _, weight in corner)


def _sampled(x: Dims, positions: Dims, *, mode: str, padding: str, order: int) -> Dims:
    if mode not in MODES or padding not in PADDINGS:
        raise ValueError(f"mode is one of {MODES}, and padding is one of {PADDINGS}")
    if len(x) < 3 or len(positions) < 2 or not 0 <= order <= MAX_ORDER:
        raise ValueError(f"it needs images, positions, and an order from 0 to {MAX_ORDER}")
    rank = agreed([len(x) - 2, positions[-1]], "the spatial axes and the numbers in a position")
    batch = agreed([x[0], positions[0]], "the batch sizes of the images and the positions")
    return (batch, x[1], *positions[1:-1], *[rank] * order)


def _wide(first: Any, *others: Any, **settings: Any) -> Dtypes:
    """float16 cannot tell the cells of a large image apart."""
    common = np.promote_types(common_dtype(first, others[-1]), FLOAT32)
    return Dtypes([common, *[None] * (len(others) - 1), common], common)


@define(dtype=_wide, shape=_sampled, dtypes=(FLOAT32, FLOAT64))
def sample(
    xp: Namespace,
    x: Array,
    positions: Array,
    *,
    mode: str = "linear",
    padding: str = "zeros",
    order: int = 0,
) -> Array:
    """Read `x`, which is [N, C, *spatial], at `positions`, which is [N, *any, spatial axes].
    `padding` is "zeros", or "edge", "reflect" or "symmetric" as in NumPy. Each `order` takes a
    derivative by the positions, which adds a last axis.
    """
    shape: Any = _sampled(x.shape, positions.shape, mode=mode, padding=padding, order=order)
    cells = channels_last(x).reshape(len(x) * math.prod(x.shape[2:]), x.shape[1])
    cells = xp.concatenate([cells, xp.zeros((1, x.shape[1]), x.dtype)])  # for the number -1
    result = channels_second(xp.zeros((shape[0], *shape[2:], shape[1]), x.dtype))
    for along in np.ndindex(*[x.ndim - 2] * order):
        total = channels_last(result[(..., *along)])
        for number, weight in _corners(xp, x.shape, positions, along, mode=mode, padding=padding):
            total += cells[number] * weight
    return result


@define(dtype=_wide, shape=second_shape, dtypes=(FLOAT32, FLOAT64))
def sample_grad(
    xp: Namespace,
    g: Array,
    like: Metadata,
    positions: Array,
    *,
    mode: str,
    padding: str,
    order: int,
) -> Array:
    batch, channels, *sizes = shape = like.shape
    total = xp.zeros((batch * math.prod(sizes) + 1, channels), g.dtype)
    for along in np.ndindex(*[len(sizes)] * order):
        part = channels_last(g[(..., *along)])
        for number, weight in _corners(xp, shape, positions, along, mode=mode, padding=padding):
            xp.add.at(total, number, part * weight)
    return channels_second(total[:-1].reshape(batch, *sizes, channels))


def _by_position(g: Any, x: Any, positions: Any, *, order: int, **way: str) -> Any:
    slopes = sample(x, positions, order=order + 1, **way)
    channel_and_orders = [1, *range(-order - 1, -1)]
    return reductions.sum_(shapes.expand_dims(g, axis=-1) * slopes, axis=channel_and_orders)


sample.gradient(
    lambda g, y, x, positions, **settings: sample_grad(g, x, positions, **settings),
    lambda g, y, x, positions, **settings: _by_position(g, x, positions, **settings),
)
sample_grad.gradient(
    lambda gg, y, g, like, positions, **settings: sample(gg, positions, **settings),
    None,
    lambda gg, y, g, like, positions, **settings: _by_position(g, gg, positions, **settings),
)
