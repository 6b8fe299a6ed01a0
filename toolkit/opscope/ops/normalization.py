"""Ops that rescale a tensor by statistics of it."""

from functools import partial
from typing import Any

import numpy as np

from opscope.core.dtypes import FLOATS
from opscope.core.payloads import Array
from opscope.ir.types import Dims
from opscope.ops import reductions
from opscope.ops.definition import Namespace, define
from opscope.ops.like import reshape_like, sum_like, zeros_like
from opscope.ops.reductions import sum_, widened
from opscope.ops.rules import agreed, axis_index, broadcast, floating, second_shape
from opscope.ops.shapes import flatten, swapaxes


def along_one_axis(x: Dims, *others: Dims, axis: int) -> Dims:
    axis_index(axis, len(x) or 1)
    return x


def _shifted(x: Array, axis: int) -> Array:
    """Subtracting the maximum changes no softmax, and keeps exp from overflowing."""
    return x - x.max(axis=axis, keepdims=True) if x.size else x.copy()


@define(dtype=floating, shape=along_one_axis, dtypes=FLOATS, can_fail=False)
def softmax(xp: Namespace, x: Array, *, axis: int = -1) -> Array:
    y = _shifted(xp.atleast_1d(x), axis)  # a new buffer, which the other steps reuse
    xp.exp(y, out=y)
    y /= y.sum(axis=axis, keepdims=True)
    return y.reshape(x.shape)


@define(dtype=floating, shape=along_one_axis, dtypes=FLOATS, can_fail=False)
def log_softmax(xp: Namespace, x: Array, *, axis: int = -1) -> Array:
    shifted = _shifted(xp.atleast_1d(x), axis)
    return (shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))).reshape(x.shape)


def _layer_norm_shape(x: Dims, scale: Dims, bias: Dims, *, axis: int, epsilon: float) -> Dims:
    axis_index(axis, len(x))
    return broadcast(x, scale, bias)


@define(dtype=floating, shape=_layer_norm_shape, dtypes=FLOATS)
def layer_norm(
    xp: Namespace,
    x: Array,
    scale: Array = None,
    bias: Array = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> Array:
    """Normalise over the axes from `axis` on. `scale` and `bias` broadcast against the result."""
    axes = tuple(range(axis_index(axis, x.ndim), x.ndim))
    wide = x.astype(xp.promote_types(x.dtype, "float32"), copy=False)  # squares overflow float16
    if x.size:
        wide = wide - wide.mean(axis=axes, keepdims=True)
        wide /= xp.sqrt((wide * wide).mean(axis=axes, keepdims=True) + epsilon)
    y = wide.astype(x.dtype, copy=not x.size)
    y = y if scale is None else y * scale
    return y if bias is None else y + bias


def _batch_norm_shape(x: Dims, *per_channel: Dims | None, axis: int, **attributes: Any) -> Dims:
    present = [shape for shape in per_channel if shape is not None]
    agreed([1, *map(len, present)], "1 and the ranks of the statistics")
    agreed([x[axis_index(axis, len(x))], *(shape[0] for shape in present)], "the channel counts")
    return x


@define(dtype=floating, shape=_batch_norm_shape, dtypes=FLOATS)
def batch_norm(
    xp: Namespace,
    x: Array,
    mean: Array,
    variance: Array,
    scale: Array = None,
    bias: Array = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> Array:
    """Normalise each channel by given statistics. The channels lie along `axis`."""
    spread = (x.shape[axis],) + (1,) * (x.ndim - 1 - axis_index(axis, x.ndim))
    factor = (1 if scale is None else scale) / xp.sqrt(variance + epsilon)
    y = x - mean.reshape(spread)
    y *= factor.reshape(spread)
    if bias is not None:
        y += bias.reshape(spread)
    return y


def through_softmax(g: Any, y: Any, *, axis: Any) -> Any:
    total = sum_(widened(g) * y, axis=axis, keepdims=True)
    return (y * (g - total)).astype(np.result_type(g.dtype, y.dtype), copy=False)


def through_log_softmax(g: Any, y: Any, *, axis: Any) -> Any:
    total = sum_(widened(g), axis=axis, keepdims=True)
    return (g - np.exp(widened(y)) * total).astype(np.result_type(g.dtype, y.dtype), copy=False)


softmax.gradient(lambda g, y, x, axis: through_softmax(g, y, axis=axis))
log_softmax.gradient(lambda g, y, x, axis: through_log_softmax(g, y, axis=axis))


def _through_layer_norm(g: Any, x: Any, *, axis: Any, epsilon: Any) -> Any:
    average = partial(reductions.mean, axis=-1, keepdims=True)
    rows, g = flatten(widened(x), start=axis), flatten(g, start=axis)
    centered = rows - average(rows)
    deviation = np.sqrt(average(centered * centered) + epsilon)
    normal = centered / deviation
    result = (g - average(g) - normal * average(g * normal)) / deviation
    return reshape_like(result, x).astype(x.dtype, copy=False)


@define(shape=second_shape, dtypes=FLOATS, decomposition=_through_layer_norm)
def layer_norm_grad(xp: Namespace, g: Array, x: Array, *, axis: int, epsilon: float) -> Array:
    if not x.size:
        return xp.zeros_like(x)
    over = {"axis": tuple(range(axis % x.ndim, x.ndim)), "keepdims": True}
    wide = x.astype(xp.promote_types(x.dtype, "float32"), copy=False)
    deviation = xp.sqrt(wide.var(**over) + epsilon)
    normal = (wide - wide.mean(**over)) / deviation
    return ((g - g.mean(**over) - normal * (g * normal).mean(**over)) / deviation).astype(x.dtype)


def _layer_norm_input(g: Any, y: Any, x: Any, scale: Any, bias: Any, **settings: Any) -> Any:
    return layer_norm_grad(sum_like(g if scale is None else g * scale, x), x, **settings)


layer_norm.gradient(
    _layer_norm_input,
    lambda g, y, x, scale, bias, **settings: sum_like(g * layer_norm(x, **settings), scale),
    lambda g, y, x, scale, bias, **settings: sum_like(g, bias),
)


def sum_by_channel(g: Any, like: Any, axis: Any) -> Any:
    """The gradient of one number for each channel: the sum over all axes but the channels'."""
    return sum_like(swapaxes(g, first=axis, second=-1), like)


def _batch_norm_input(g: Any, y: Any, x: Any, mean: Any, *others: Any, **settings: Any) -> Any:
    variance, scale, _ = others
    return batch_norm(g, zeros_like(mean), variance, scale, **settings)


def _batch_norm_mean(g: Any, y: Any, *inputs: Any, axis: int, epsilon: float) -> Any:
    through = _batch_norm_input(g, y, *inputs, axis=axis, epsilon=epsilon)
    return -sum_by_channel(through, inputs[1], axis)


def _batch_norm_variance(g: Any, y: Any, *inputs: Any, axis: int, epsilon: float) -> Any:
    x, mean, variance, scale, _ = inputs
    scaled = batch_norm(x, mean, variance, scale, axis=axis, epsilon=epsilon)
    return sum_by_channel(g * scaled, variance, axis) / (-2 * (variance + epsilon))


def _batch_norm_scale(g: Any, y: Any, *inputs: Any, axis: int, epsilon: float) -> Any:
    normal = batch_norm(*inputs[:3], axis=axis, epsilon=epsilon)
    return sum_by_channel(g * normal, inputs[3], axis)


batch_norm.gradient(
    _batch_norm_input,
    _batch_norm_mean,
    _batch_norm_variance,
    _batch_norm_scale,
    lambda g, y, *inputs, axis, epsilon: sum_by_channel(g, inputs[4], axis),
)
