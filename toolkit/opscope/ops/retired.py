"""Ops that no gradient rule writes any more. Programs that were saved with them still need them."""

from functools import partial
from typing import Any

from opscope.core.containers import TensorArray
from opscope.core.dtypes import FLOATS
from opscope.core.payloads import Array
from opscope.dispatch.attributes import IntArray
from opscope.dispatch.signature import ArrayMetadata, Metadata
from opscope.ops.definition import Namespace, define
from opscope.ops.like import broadcast_like, reshape_like, unchanged
from opscope.ops.normalization import along_one_axis, through_log_softmax, through_softmax
from opscope.ops.reductions import sum_, with_axes_kept
from opscope.ops.rules import axis_index, like_first, second_shape
from opscope.ops.shapes import swapaxes
from opscope.ops.tensor_arrays import array_read_grad, position_in


@define(dtype=like_first, shape=second_shape, view=True)
def sum_grad(xp: Namespace, g: Array, like: Metadata, *, axis: IntArray | None) -> Array:
    return xp.broadcast_to(with_axes_kept(g, like.shape, axis), like.shape)


@define(shape=along_one_axis, dtypes=FLOATS, decomposition=through_softmax)
def softmax_grad(xp: Namespace, g: Array, y: Array, *, axis: int) -> Array:
    return y * (g - (g * y).sum(axis=axis if y.ndim else None, keepdims=True))


@define(shape=along_one_axis, dtypes=FLOATS, decomposition=through_log_softmax)
def log_softmax_grad(xp: Namespace, g: Array, y: Array, *, axis: int) -> Array:
    return g - xp.exp(y) * g.sum(axis=axis if y.ndim else None, keepdims=True)


@define(shape=lambda x, axis: (x[axis_index(axis, len(x))],))
def channel_grad(xp: Namespace, x: Array, *, axis: int = 1) -> Array:
    """The sum over all axes but one."""
    return x.sum(axis=tuple(i for i in range(x.ndim) if i != axis % x.ndim), dtype=x.dtype)


@define(view=True)
def array_sum_grad(xp: Namespace, first: TensorArray, second: TensorArray) -> TensorArray:
    """Adds two gradients of one tensor array."""
    return first.add(second)


@define(dtype=like_first, shape=second_shape, view=True)
def array_item_grad(
    xp: Namespace, g: TensorArray, like: Metadata, array: ArrayMetadata, *, index: int | None
) -> Array:
    item = g.items.at(position_in(array, index))
    return xp.broadcast_to(xp.zeros((), like.dtype) if item is None else item, like.shape)


def _spread_over_channel(gg: Any, y: Any, x: Any, axis: Any) -> Any:
    swap = partial(swapaxes, first=axis, second=-1)
    return swap(broadcast_like(gg, swap(x)))


sum_grad.gradient(lambda gg, y, g, like, axis: reshape_like(sum_(gg, axis=axis), g), None)
channel_grad.gradient(_spread_over_channel)
array_sum_grad.gradient(unchanged, unchanged)
array_item_grad.gradient(
    lambda gg, y, g, like, array, index: array_read_grad(gg, array, index=index), None, None
)
