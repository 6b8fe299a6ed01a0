"""Pooling over any number of spatial axes. Tensors are [N, C, *spatial]."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opscope.core.dtypes import FLOATS, INTEGERS
from opscope.core.payloads import Array
from opscope.dispatch.attributes import IntArray
from opscope.ir.types import Dims
from opscope.ops.definition import Namespace, define
from opscope.ops.geometry import Axis, lay_out, padded, spatial_shape, taps
from opscope.ops.rules import agreed, floating, given_shape


def _pooled(x: Dims, *, window: IntArray, **settings: Any) -> Dims:
    return (*x[:2], *spatial_shape(x[2:], window, **settings))


def _combined(xp: Namespace, combine: Any, x: Array, axes: list[Axis], fill: Any) -> Array:
    source = padded(xp, x, axes, fill)
    first, *others = (source[tap] for tap in taps(axes))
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
    axes = lay_out(
        x.shape[2:],
        window,
        strides=strides,
        padding=padding,
        dilations=dilations,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
    )
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return _combined(xp, xp.maximum, x, axes, lowest)


def _cell_counts(xp: Namespace, axes: list[Axis], count_padding: bool) -> Array:
    """Return how many cells each window averages over."""
    counts = []
    for axis in axes:
        starts = np.arange(axis.steps)[:, None] * axis.stride - axis.before
        cells = starts + np.arange(axis.window) * axis.dilation
        low, high = (-axis.before, axis.size + axis.after) if count_padding else (0, axis.size)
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
    axes = lay_out(
        x.shape[2:],
        window,
        strides=strides,
        padding=padding,
        dilations=dilations,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
    )
    counted = [axis._replace(after=axis.before) for axis in axes] if count_evenly else axes
    counts = _cell_counts(xp, counted, count_padding).astype(x.dtype)
    return _combined(xp, xp.add, x, axes, 0) / counts


def _adapted(x: Dims, *, size: IntArray) -> Dims:
    agreed([len(x), len(size) + 2], "the input's rank and the result's")
    sizes = given_shape(shape=size)
    if not sizes or 0 in sizes or 0 in x[2:]:
        raise ValueError("adaptive pooling needs at least one cell on each spatial axis")
    return (*x[:2], *sizes)


def _adaptive(xp: Namespace, reduce: Callable[..., Any], x: Array, size: IntArray) -> Array:
    """The windows are boxes, so the axes can be pooled one after another."""
    _adapted(x.shape, size=size)
    for axis, steps in enumerate(size, start=2):
        length = x.shape[axis]
        spans = [slice(i * length // steps, -(-(i + 1) * length // steps)) for i in range(steps)]
        parts = [x[(slice(None),) * axis + (span,)] for span in spans]
        x = xp.concatenate([reduce(part, axis=axis, keepdims=True) for part in parts], axis=axis)
    return x


@define(dtype=floating, shape=_adapted, dtypes=FLOATS)
def adaptive_avg_pool(xp: Namespace, x: Array, *, size: IntArray) -> Array:
    """`size` is the result's. The windows are as even as they can be, and may overlap."""
    return _adaptive(xp, xp.mean, x, size)


@define(shape=_adapted, dtypes=(*INTEGERS, *FLOATS))
def adaptive_max_pool(xp: Namespace, x: Array, *, size: IntArray) -> Array:
    return _adaptive(xp, xp.max, x, size)
