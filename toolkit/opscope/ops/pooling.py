"""Pooling over any number of spatial axes. Tensors are [N, C, *spatial]."""

import functools
from typing import Any

import numpy as np

from opscope.core.dtypes import FLOATS, INTEGERS, is_float
from opscope.core.payloads import Array
from opscope.dispatch.attributes import IntArray
from opscope.dispatch.signature import Metadata
from opscope.ir.types import Dims
from opscope.ops.definition import Namespace, define
from opscope.ops.geometry import Axis, interior, lay_out, padded, room_for, spatial_shape, taps
from opscope.ops.rules import floating, like_first, second_shape


def _pooled(x: Dims, *, window: IntArray, **settings: Any) -> Dims:
    return (*x[:2], *spatial_shape(x[2:], window, **settings))


def _combined(xp: Namespace, combine: Any, x: Array, axes: list[Axis], fill: Any) -> Array:
    """Combine along one axis at a time, so that a k by k window costs 2k passes and not k * k."""
    result = padded(xp, x, axes, fill)
    for position, axis in enumerate(axes, 2):
        keys = [(slice(None),) * position + (axis.cells(at),) for at in range(axis.window)]
        first, *others = (result[key] for key in keys)
        result = first.copy(order="K")
        for cells in others:
            combine(result, cells, out=result)
    return result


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
    lowest = -np.inf if is_float(x.dtype) else np.iinfo(x.dtype).min
    return _combined(xp, xp.maximum, x, axes, lowest)


def _cell_counts(xp: Namespace, axes: list[Axis], count_padding: bool, count_evenly: bool) -> Array:
    """Return how many cells each window averages over."""
    counts = []
    for axis in axes:
        starts = np.arange(axis.steps)[:, None] * axis.stride - axis.before
        cells = starts + np.arange(axis.window) * axis.dilation
        after = axis.before if count_evenly else axis.after
        low, high = (-axis.before, axis.size + after) if count_padding else (0, axis.size)
        counts.append(((low <= cells) & (cells < high)).sum(axis=1))
    return xp.asarray(functools.reduce(np.multiply.outer, counts))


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
    counts = _cell_counts(xp, axes, count_padding, count_evenly).astype(x.dtype)
    return _combined(xp, xp.add, x, axes, 0) / counts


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
    source, largest = padded(xp, x, axes, -np.inf), _combined(xp, xp.maximum, x, axes, -np.inf)
    total, unclaimed = xp.zeros_like(source), xp.ones(g.shape, bool)
    for tap in taps(axes):
        wins = unclaimed & (source[tap] == largest)
        total[tap] += xp.where(wins, g, xp.zeros_like(g))
        unclaimed &= ~wins
    return total[interior(axes)]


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
    share = g / _cell_counts(xp, axes, count_padding, count_evenly).astype(g.dtype)
    total = xp.zeros(like.shape[:2] + room_for(axes), g.dtype)
    for tap in taps(axes):
        total[tap] += share
    return total[interior(axes)]


max_pool.gradient(lambda g, y, x, **settings: max_pool_grad(g, x, **settings))
avg_pool.gradient(lambda g, y, x, **settings: avg_pool_grad(g, x, **settings))
