"""Ops that pick elements out, or put them in."""

from typing import Any

import numpy as np

from opscope.core.dtypes import is_integer
from opscope.core.payloads import Array
from opscope.dispatch.attributes import INDEX_ARRAY, UNKNOWN, Key
from opscope.dispatch.registry import Dtypes
from opscope.dispatch.signature import Metadata
from opscope.ir.opdef import Kind
from opscope.ir.types import Dims, shape_text
from opscope.ops.definition import Namespace, define
from opscope.ops.like import sum_like, unchanged, zeros_like
from opscope.ops.rules import agreed, axis_index, broadcast, like_first, second_shape


def _sliced(size: int | None, part: slice) -> int | None:
    if size is None or any(bound is UNKNOWN for bound in (part.start, part.stop, part.step)):
        return None
    return len(range(size)[part])


def _indexed(x: Dims, *, key: Key) -> Dims:
    if any(part is not UNKNOWN and part == INDEX_ARRAY for part in key):
        raise ValueError("index arrays are for gather and scatter")
    spare = len(x) - sum(part is not None and part is not Ellipsis for part in key)
    if spare < 0 or sum(part is Ellipsis for part in key) > 1:
        raise ValueError(f"the key has too many parts for a tensor of shape {shape_text(x)}")
    sizes = iter(x)
    result: list[int | None] = []
    for part in key:
        if part is None:
            result.append(1)
        elif part is Ellipsis:
            result += [next(sizes) for _ in range(spare)]
        elif isinstance(part, slice):
            result.append(_sliced(next(sizes), part))
        elif (size := next(sizes)) is not None and part is not UNKNOWN and not -size <= part < size:
            raise ValueError(f"index {part} is outside an axis of size {size}")
    return (*result, *sizes)


@define(kind=Kind.VIEW, shape=_indexed)
def getitem(xp: Namespace, x: Array, *, key: Key) -> Array:
    """`x[key]`, for a key of integers, slices, None and `...`."""
    return x[key]


def _setitem_dtypes(x: Any, value: Any, **attributes: Any) -> Dtypes:
    return Dtypes([x, x], x)


def _assigned(x: Dims, value: Dims, *, key: Key) -> Dims:
    if x is not UNKNOWN and value is not UNKNOWN:
        broadcast(_indexed(x, key=key), value)
    return x


@define(dtype=_setitem_dtypes, shape=_assigned, overwrites=("x",), writes_part=True)
def setitem(xp: Namespace, x: Array, value: Array, out: Array = None, *, key: Key) -> Array:
    """A copy of `x` after `x[key] = value`. With `out`, the copy is spared."""
    out = xp.array(x) if out is None else out
    out[_as_region(key)] = value
    return out


@define(dtype=_setitem_dtypes, shape=_assigned, overwrites=("x",), writes_part=True)
def additem(xp: Namespace, x: Array, value: Array, out: Array = None, *, key: Key) -> Array:
    """A copy of `x` after `x[key] += value`. It is how gradients of `x[key]` are summed."""
    out = xp.array(x) if out is None else out
    part = out[_as_region(key)]
    part += value
    return out


def _as_region(key: Key) -> Key:
    """With `...` in the key NumPy treats one element like any other region."""
    return key if any(part is Ellipsis for part in key) else (*key, ...)


def _take_dtypes(x: Any, indices: Any, **attributes: Any) -> Dtypes:
    if not is_integer(np.dtype(indices)):
        raise TypeError("its indices must be integers")
    return like_first(x, indices)


def checked_indices(xp: Namespace, indices: Array, size: int) -> Array:
    """NumPy refuses an index that is out of range, but CuPy or a narrowing cast would wrap it."""
    if (xp is not np or indices.itemsize > np.intp().itemsize) and indices.size:
        for extreme in (int(indices.min()), int(indices.max())):
            if not -size <= extreme < size:
                raise IndexError(f"index {extreme} is outside an axis of size {size}")
    return indices.astype(np.intp, copy=False)


def _taken(x: Dims, indices: Dims, *, axis: int) -> Dims:
    axis = axis_index(axis, len(x))
    return (*x[:axis], *indices, *x[axis + 1 :])


@define(dtype=_take_dtypes, shape=_taken)
def take(xp: Namespace, x: Array, indices: Array, *, axis: int = 0) -> Array:
    return x.take(checked_indices(xp, indices, x.shape[axis]), axis)


def _taken_along(x: Dims, indices: Dims, *, axis: int) -> Dims:
    agreed([len(x), len(indices)], "the ranks of the tensor and the indices")
    axis = axis_index(axis, len(x))
    return broadcast((*x[:axis], 1, *x[axis + 1 :]), indices)


@define(dtype=_take_dtypes, shape=_taken_along)
def take_along_axis(xp: Namespace, x: Array, indices: Array, *, axis: int = -1) -> Array:
    return xp.take_along_axis(x, checked_indices(xp, indices, x.shape[axis]), axis)


def _triangle(x: Dims, *, k: int) -> Dims:
    if not x:
        raise ValueError("a single number has no triangle")
    return x * 2 if len(x) == 1 else x


@define(shape=_triangle)
def tril(xp: Namespace, x: Array, *, k: int = 0) -> Array:
    return xp.tril(x, k)


@define(shape=_triangle)
def triu(xp: Namespace, x: Array, *, k: int = 0) -> Array:
    return xp.triu(x, k)


@define(dtype=like_first, shape=second_shape)
def take_grad(xp: Namespace, g: Array, like: Metadata, indices: Array, *, axis: int) -> Array:
    total = xp.zeros(like.shape, g.dtype)
    xp.add.at(total, (slice(None),) * (axis % total.ndim) + (indices,), g)
    return total


@define(dtype=like_first, shape=second_shape)
def take_along_axis_grad(
    xp: Namespace, g: Array, like: Metadata, indices: Array, *, axis: int
) -> Array:
    total = xp.zeros(like.shape, g.dtype)
    key = list(xp.ix_(*(xp.arange(size) for size in like.shape)))
    key[axis] = indices
    xp.add.at(total, tuple(key), g)
    return total


getitem.gradient(lambda g, y, x, key: setitem(zeros_like(x), g, key=key))
setitem.gradient(
    lambda g, y, x, value, key: setitem(g, 0, key=key),
    lambda g, y, x, value, key: sum_like(getitem(g, key=key), value),
)
getitem.adds_gradient = additem
additem.gradient(unchanged, lambda g, y, x, value, key: sum_like(getitem(g, key=key), value))
take.gradient(lambda g, y, x, indices, axis: take_grad(g, x, indices, axis=axis), None)
take_along_axis.gradient(lambda g, y, x, at, axis: take_along_axis_grad(g, x, at, axis=axis), None)
take_grad.gradient(lambda gg, y, g, like, at, axis: take(gg, at, axis=axis), None, None)
take_along_axis_grad.gradient(
    lambda gg, y, g, like, at, axis: take_along_axis(gg, at, axis=axis), None, None
)
tril.gradient(lambda g, y, x, k: sum_like(tril(g, k=k), x))
triu.gradient(lambda g, y, x, k: sum_like(triu(g, k=k), x))
