"""Pooling over any number of spatial axes. Tensors are [N, C, *spatial]."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from opscope.core.dtypes import FLOATS, INTEGERS, DType, is_float
from opscope.core.payloads import Array
from opscope.dispatch.attributes import IntArray
from opscope.dispatch.signature import Metadata
from opscope.ir.types import Dims
from opscope.ops.definition import Namespace, define
from opscope.ops.geometry import Axis, interior, lay_out, padded, room_for, spatial_shape, taps
from opscope.ops.rules import floating, like_first, second_shape


def _pooled(x: Dims, *, window: IntArray, **settings: Any) -> Dims:
    return (*x[:2], *spatial_shape(x[2:], window, **settings))


def combined(xp: Namespace, combine: Any, x: Array, axes: list[Axis], fill: Any) -> Array:
    """Combine the cells of every window, with a function of two such as `maximum`."""
    source = padded(xp, x, axes, fill)
    first, *others = (source[tap] for tap in taps(axes))
    return functools.reduce(combine, others, first.copy(order="K"))


def lowest(dtype: DType) -> Any:
    return -np.inf if is_float(dtype) else np.iinfo(dtype).min


@define(shape=_pooled, dtypes=(*INTEGERS, *FLOATS))
def max_pool(
    xp: Namespace,
    x: Array,
    *,
    window: IntArray,
    strides: IntArray = (1,),
    padding: IntArray = (0,),
    dilations: IntArray = (1,),
    auto_pad: str = "",
    ceil_mode: bool = False,
) -> Array:
    """With `ceil_mode`, a last window that does not quite fit is kept."""
    axes = lay_out(x.shape[2:], window, strides, padding, dilations, auto_pad, ceil_mode)
    return combined(xp, xp.maximum, x, axes, lowest(x.dtype))


def cell_counts(xp: Namespace, axes: list[Axis], count_padding: bool, count_evenly: bool) -> Array:
    """Return how many cells each window averages over."""
    counts = []
    for axis in axes:
        starts = xp.arange(axis.steps)[:, None] * axis.stride - axis.before
        cells = starts + xp.arange(axis.window) * axis.dilation
        after = axis.before if count_evenly else axis.after
        low, high = (-axis.before, axis.size + after) if count_padding else (0, axis.size)
        counts.append(((low <= cells) & (cells < high)).sum(axis=1))
    return functools.reduce(lambda outer, inner: outer[..., None] * inner, counts)


@define(dtype=floating, shape=_pooled, dtypes=FLOATS)
def avg_pool(
    xp: Namespace,
    x: Array,
    *,
    window: IntArray,
    strides: IntArray = (1,),
    padding: IntArray = (0,),
    dilations: IntArray = (1,),
    auto_pad: str = "",
    ceil_mode: bool = False,
    count_padding: bool = False,
    count_evenly: bool = False,
) -> Array:
    """With `count_padding`, padded zeros count as cells. What ceil mode adds never does.

    With `count_evenly` too, as many count after the input as there are before it, as in Paddle.
    """
    axes = lay_out(x.shape[2:], window, strides, padding, dilations, auto_pad, ceil_mode)
    counts = cell_counts(xp, axes, count_padding, count_evenly).astype(x.dtype)
    return combined(xp, xp.add, x, axes, 0) / counts


def _winners(xp: Namespace, x: Array, axes: list[Axis]) -> Iterator[tuple[Any, Array]]:
    """Yield each tap, with the windows that have the first of their largest cells there."""
    source, largest = padded(xp, x, axes, -np.inf), combined(xp, xp.maximum, x, axes, -np.inf)
    unclaimed = xp.ones(largest.shape, bool)
    for tap in taps(axes):
        wins = unclaimed & (source[tap] == largest)
        unclaimed &= ~wins
        yield tap, wins


@define(shape=second_shape, dtypes=FLOATS)
def max_pool_grad(
    xp: Namespace,
    g: Array,
    x: Array,
    *,
    window: IntArray,
    strides: IntArray,
    padding: IntArray,
    dilations: IntArray,
    auto_pad: str,
    ceil_mode: bool,
) -> Array:
    """Each window's gradient goes to the first of its largest cells."""
    axes = lay_out(x.shape[2:], window, strides, padding, dilations, auto_pad, ceil_mode)
    total = xp.zeros_like(x, shape=x.shape[:2] + room_for(axes))
    for tap, wins in _winners(xp, x, axes):
        total[tap] += xp.where(wins, g, xp.zeros((), g.dtype))
    return total[interior(axes)]


@define(shape=lambda values, x, **settings: _pooled(x, **settings), dtypes=FLOATS)
def max_pool_by(
    xp: Namespace,
    values: Array,
    x: Array,
    *,
    window: IntArray,
    strides: IntArray,
    padding: IntArray,
    dilations: IntArray,
    auto_pad: str,
    ceil_mode: bool,
) -> Array:
    """From each window of `values`, the cell that `max_pool` takes from `x`."""
    axes = lay_out(x.shape[2:], window, strides, padding, dilations, auto_pad, ceil_mode)
    source, result = padded(xp, values, axes, 0), xp.zeros((), x.dtype)
    for tap, wins in _winners(xp, x, axes):
        result = xp.where(wins, source[tap], result)
    return result


@define(dtype=like_first, shape=second_shape, dtypes=FLOATS)
def avg_pool_grad(
    xp: Namespace,
    g: Array,
    like: Metadata,
    *,
    window: IntArray,
    strides: IntArray,
    padding: IntArray,
    dilations: IntArray,
    auto_pad: str,
    ceil_mode: bool,
    count_padding: bool,
    count_evenly: bool,
) -> Array:
    axes = lay_out(like.shape[2:], window, strides, padding, dilations, auto_pad, ceil_mode)
    share = g / cell_counts(xp, axes, count_padding, count_evenly).astype(g.dtype)
    total = xp.zeros(like.shape[:2] + room_for(axes), g.dtype)
    for tap in taps(axes):
        total[tap] += share
    return total[interior(axes)]


max_pool.gradient(lambda g, y, x, **settings: max_pool_grad(g, x, **settings))
avg_pool.gradient(lambda g, y, x, **settings: avg_pool_grad(g, x, **settings))
max_pool_grad.gradient(lambda gg, y, g, x, **settings: max_pool_by(gg, x, **settings), None)
max_pool_by.gradient(lambda g, y, values, x, **settings: max_pool_grad(g, x, **settings), None)
avg_pool_grad.gradient(lambda gg, y, g, like, **settings: avg_pool(gg, **settings), None)
