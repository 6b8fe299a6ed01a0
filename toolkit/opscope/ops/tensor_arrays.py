"""Ops on tensor arrays: the lists that a loop fills. A write gives a new array."""

from typing import Any

import numpy as np

from opscope.core.containers import TensorArray, Trie
from opscope.core.dtypes import FLOAT32, DType
from opscope.core.payloads import Array
from opscope.dispatch.attributes import Key
from opscope.dispatch.registry import Dtypes
from opscope.dispatch.signature import ArrayMetadata
from opscope.ops.definition import HANDS_ON, HOST_ONLY, Namespace, define
from opscope.ops.joining import split_like
from opscope.ops.like import unchanged, zeros_like
from opscope.ops.rules import from_attribute, gives_int64, like_first, second_shape


def _element_dtypes(array: DType, item: Any, **attributes: Any) -> Dtypes:
    if not np.can_cast(item, array, "same_kind"):
        raise TypeError("the item would lose information in the array's dtype")
    return Dtypes([array, array], array)


@define(dtype=from_attribute, **HANDS_ON)
def array_new(xp: Namespace, *, dtype: DType = FLOAT32) -> TensorArray:
    return TensorArray()


@define(dtype=_element_dtypes, **HANDS_ON)
def array_write(
    xp: Namespace, array: TensorArray, item: Array, *, index: int | None = None
) -> TensorArray:
    """Without an index, or with the array's length, it appends."""
    return array.appended(item) if index is None else array.written(index, item)


@define(dtype=like_first, **HANDS_ON)
def array_read(xp: Namespace, array: TensorArray, *, index: int) -> Array:
    return array[index]


@define(dtype=like_first, **HANDS_ON)
def array_pop(xp: Namespace, array: TensorArray) -> TensorArray:
    """The array without its last item."""
    if not array:
        raise IndexError("the tensor array is empty")
    return array.of(array.items.put(len(array) - 1, None), len(array) - 1)


def _picked(length: int, key: Key) -> range:
    part: slice = key[0]
    return range(length)[part]


@define(dtype=like_first, **HANDS_ON)
def array_slice(xp: Namespace, array: TensorArray, *, key: Key) -> TensorArray:
    """`key` holds one slice."""
    return TensorArray(map(array.items.at, _picked(len(array), key)))


@define(dtype=gives_int64, shape=lambda array: (), backends=HOST_ONLY)
def array_length(xp: Namespace, array: ArrayMetadata) -> Array:
    return xp.int64(array.shape[0])


@define(dtype=like_first)
def array_stack(xp: Namespace, array: TensorArray, *, axis: int = 0) -> Array:
    return xp.stack(list(array), axis=axis)


@define(dtype=like_first)
def array_concatenate(xp: Namespace, array: TensorArray, *, axis: int = 0) -> Array:
    return xp.concatenate(list(array), axis=axis)


# The gradient of a tensor array is a tensor array, in which zeros are left out. See its class.
# The ops that a loop's backward runs on every trip only hand items on, so that no device has to
# look at the whole array.


def position_in(array: Any, index: int | None) -> int:
    length: int = array.shape[0]
    return length if index is None else index + length * (index < 0)


@define(dtype=like_first, **HANDS_ON)
def array_read_grad(
    xp: Namespace, g: Array, array: ArrayMetadata, *, index: int | None
) -> TensorArray:
    position = position_in(array, index)
    return TensorArray.of(Trie().put(position, g), position + 1)


@define(dtype=like_first, **HANDS_ON)
def array_write_grad(
    xp: Namespace, g: TensorArray, array: ArrayMetadata, *, index: int | None
) -> TensorArray:
    return g.of(g.items.put(position_in(array, index), None), min(len(g), array.shape[0]))


def _get_dtypes(g: DType, zeros: Any, array: Any, **attributes: Any) -> Dtypes:
    return Dtypes([g, g, None], g)


@define(dtype=_get_dtypes, shape=second_shape, **HANDS_ON)
def array_get(
    xp: Namespace, g: TensorArray, zeros: Array, array: ArrayMetadata, *, index: int | None
) -> Array:
    """One item of a gradient of `array`, or `zeros` if it has been left out."""
    item = g.items.at(position_in(array, index))
    return zeros if item is None else item


@define(view=True)
def array_stack_grad(xp: Namespace, g: Array, *, axis: int) -> TensorArray:
    return TensorArray(xp.moveaxis(g, axis, 0))


@define(view=True)
def array_concatenate_grad(
    xp: Namespace, g: Array, array: TensorArray, *, axis: int
) -> TensorArray:
    return TensorArray(split_like.kernel(xp, g, list(array), axis=axis))


@define(view=True)
def array_fill(xp: Namespace, g: TensorArray, array: TensorArray) -> TensorArray:
    """A gradient of `array`, with the zeros that it leaves out written in full."""
    items = [g.items.at(position) for position in range(len(array))]
    return TensorArray(
        xp.zeros_like(like) if item is None and like is not None else item
        for item, like in zip(items, array, strict=True)
    )


@define(dtype=like_first, **HANDS_ON)
def array_slice_grad(
    xp: Namespace, g: TensorArray, array: ArrayMetadata, *, key: Key
) -> TensorArray:
    items, positions = Trie(), _picked(array.shape[0], key)
    for position, item in zip(positions, g, strict=False):
        items = items.put(position, item)
    return TensorArray.of(items, array.shape[0])


array_slice.gradient(lambda g, y, array, key: array_slice_grad(g, array, key=key))
array_pop.gradient(lambda g, y, array: g)
array_read.gradient(lambda g, y, array, index: array_read_grad(g, array, index=index))
array_write.gradient(
    lambda g, y, array, item, index: array_write_grad(g, array, index=index),
    lambda g, y, array, item, index: array_get(g, zeros_like(item), array, index=index),
)
array_stack.gradient(lambda g, y, array, axis: array_stack_grad(g, axis=axis))
array_concatenate.gradient(lambda g, y, array, axis: array_concatenate_grad(g, array, axis=axis))

# Each of the gradient ops only picks items or places them, so its own gradient does the opposite.
array_read_grad.gradient(
    lambda gg, y, g, array, index: array_get(gg, zeros_like(g), array, index=index), None
)
array_get.gradient(
    lambda gg, y, g, zeros, array, index: array_read_grad(gg, array, index=index), None, None
)
array_write_grad.gradient(
    lambda gg, y, g, array, index: array_write_grad(gg, array, index=index), None
)
array_slice_grad.gradient(
    lambda gg, y, g, array, key: array_slice(array_fill(gg, y), key=key), None
)
array_stack_grad.gradient(lambda gg, y, g, axis: array_stack(array_fill(gg, y), axis=axis))
array_concatenate_grad.gradient(
    lambda gg, y, g, array, axis: array_concatenate(array_fill(gg, y), axis=axis), None
)
array_fill.gradient(unchanged, None)
