"""Ops on tensor arrays: the lists that a loop fills. A write gives a new array."""

from typing import Any

from opscope.core.dtypes import FLOAT32, DType
from opscope.core.payloads import Array, TensorArray
from opscope.dispatch.opdef import Dtypes
from opscope.dispatch.signature import ArrayMetadata
from opscope.ops.definition import HOST_ONLY, Namespace, define
from opscope.ops.rules import from_attribute, gives_int64, like_first

# These ops hand references on. Their results hold their inputs' buffers, so they count as views.
_HANDS_ON: dict[str, Any] = {"view": True, "computes": False}


def _element_dtypes(array: DType, item: Any, **attributes: Any) -> Dtypes:
    return Dtypes([array, array], array)


@define(dtype=from_attribute, **_HANDS_ON)
def array_new(xp: Namespace, *, dtype: DType = FLOAT32) -> TensorArray:
    return TensorArray()


@define(dtype=_element_dtypes, **_HANDS_ON)
def array_write(
    xp: Namespace, array: TensorArray, item: Array, *, index: int | None = None
) -> TensorArray:
    """Without an index, or with the array's length, it appends."""
    return array.appended(item) if index is None else array.written(index, item)


@define(dtype=like_first, **_HANDS_ON)
def array_read(xp: Namespace, array: TensorArray, *, index: int) -> Array:
    return array[index]


@define(dtype=gives_int64, shape=lambda array: (), backends=HOST_ONLY)
def array_length(xp: Namespace, array: ArrayMetadata) -> Array:
    return xp.int64(array.shape[0])


@define(dtype=like_first)
def array_stack(xp: Namespace, array: TensorArray, *, axis: int = 0) -> Array:
    return xp.stack(list(array), axis=axis)


@define(dtype=like_first)
def array_concatenate(xp: Namespace, array: TensorArray, *, axis: int = 0) -> Array:
    return xp.concatenate(list(array), axis=axis)
