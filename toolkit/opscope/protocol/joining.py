"""NumPy's functions that join arrays and split them, or put elements in and take them out."""

import itertools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from opscope.core.dtypes import is_bool, is_integer
from opscope.core.errors import IndexingError, InvalidArgumentError, InvalidTypeError
from opscope.ops import joining, like, shapes
from opscope.ops.indexing import take
from opscope.protocol.arranging import at_least
from opscope.protocol.handle import Handle, as_array, as_operand
from opscope.protocol.operands import (
    along,
    checked,
    in_dtype,
    larger,
    lifted,
    positions,
    result_dtype,
)
from opscope.protocol.table import implements

_NO_PARTS = "the number of parts must be at least 1"


def _cast_all(parts: Any, dtype: Any, casting: Any, out: Any = None) -> list[Any]:
    if dtype is None and out is None and casting == "same_kind":
        return list(parts)
    if dtype is None:
        dtype = np.result_type(*parts) if out is None else out.dtype
    return [each.astype(dtype, casting=casting, copy=False) for each in parts]


@implements(np.concatenate)
def _concatenate(
    arrays: Any, axis: Any = 0, *, out: Any = None, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    if isinstance(arrays, Handle) and axis is not None:  # its rows, which may not be countable yet
        axis = normalize_axis_index(axis, as_array(arrays).ndim - 1)
        rows = _stack(arrays, axis, out=out, dtype=dtype, casting=casting)
        return shapes.flatten(rows, start=axis, stop=axis + 1)
    if axis is not None:
        parts = [as_array(each) for each in arrays]
        return joining.concatenate(_cast_all(parts, dtype, casting, out), axis=axis)
    # Only here can a part be a Python number, which adapts to the dtype of the others.
    parts = [as_operand(each) for each in arrays]
    common = np.result_type(*parts)
    parts = [np.ravel(in_dtype(x, None if isinstance(x, np.ndarray) else common)) for x in parts]
    return _concatenate(parts, 0, out=out, dtype=dtype, casting=casting)


@implements(np.stack)
def _stack(
    arrays: Any, axis: int = 0, *, out: Any = None, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    if isinstance(arrays, Handle):
        [rows] = _cast_all([arrays], dtype, casting, out)
        return np.copy(np.moveaxis(checked(rows, rows.shape[0] > 0, "there is no array"), 0, axis))
    return joining.stack(_cast_all(list(map(as_array, arrays)), dtype, casting, out), axis=axis)


@implements(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    parts = [at_least(1, each) for each in tup]
    return _concatenate(parts, min(parts[0].ndim - 1, 1), dtype=dtype, casting=casting)


@implements(np.vstack)
def _vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    return _concatenate([at_least(2, each) for each in tup], dtype=dtype, casting=casting)


@implements(np.dstack)
def _dstack(tup: Any) -> Any:
    return _concatenate([np.atleast_3d(as_array(each)) for each in tup], 2)


@implements(np.column_stack)
def _column_stack(tup: Any) -> Any:
    return _concatenate([x if x.ndim > 1 else at_least(2, x).T for x in map(as_array, tup)], 1)


@implements(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return _concatenate([as_array(arr), as_array(values)], axis)


@implements(np.block)
def _block(arrays: Any) -> Any:
    """The innermost lists are joined along the last axis, and each outer level one axis earlier."""

    def leaves(nest: Any, depth: int) -> list[tuple[int, Any]]:
        if isinstance(nest, tuple):
            raise InvalidTypeError("np.block takes blocks in lists, and not in tuples.")
        if not isinstance(nest, list):
            return [(depth, as_array(nest))]
        return [leaf for each in nest for leaf in leaves(each, depth + 1)]

    def joined(nest: Any, depth: int) -> Any:
        if not depth:
            return at_least(rank, nest).astype(dtype)
        return _concatenate([joined(each, depth - 1) for each in nest], -depth)

    depths, blocks = zip(*leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise InvalidArgumentError("Every block must lie equally deep in the lists.")
    rank, dtype = max(depths[0], *(each.ndim for each in blocks)), np.result_type(*blocks)
    return np.copy(joined(arrays, depths[0]))


@implements(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    ary, cuts = as_array(ary), indices_or_sections
    if np.ndim(as_array(cuts)) == 0:
        size = ary.shape[axis]
        size = checked(size, size % cuts == 0, f"the axis cannot be split into {cuts} equal parts")
        cuts = [size // cuts * i for i in range(1, checked(cuts, cuts > 0, _NO_PARTS))]
    return _array_split(ary, cuts, axis)


@implements(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    ary, cuts = lifted(ary, indices_or_sections)[0], indices_or_sections
    if np.ndim(as_array(cuts)) == 0:
        count = checked(int(cuts), int(cuts) > 0, _NO_PARTS)
        size, extra = divmod(ary.shape[axis], count)  # the first parts are longer by one
        cuts = [i * (size + 1) - larger(i - extra, 0) for i in range(1, count)]
    return [along(ary, axis, slice(*span)) for span in itertools.pairwise([None, *cuts, None])]


def _split_along(function: Any, axis: int, least_rank: int) -> None:
    @implements(function)
    def split(ary: Any, indices_or_sections: Any) -> Any:
        ary = as_array(ary)
        checked(ary, ary.ndim >= least_rank, f"the array needs at least {least_rank} axes")
        return _split(ary, indices_or_sections, min(axis, ary.ndim - 1))


_split_along(np.vsplit, 0, 2)
_split_along(np.hsplit, 1, 1)
_split_along(np.dsplit, 2, 3)


@implements(getattr(np, "unstack", None))  # NumPy has it from 2.1 on
def _unstack(x: Any, *, axis: int = 0) -> Any:
    return tuple(np.moveaxis(x, axis, 0))


def _with_positions(arr: Any, obj: Any, axis: Any) -> tuple[Any, Any, int]:
    """Return the array, the positions that `obj` names as an array, and the axis."""
    arr = lifted(arr, *([] if isinstance(obj, slice) else [obj]))[0]
    arr, axis = (np.ravel(arr), 0) if axis is None else (arr, normalize_axis_index(axis, arr.ndim))
    if isinstance(obj, slice):
        return arr, positions(arr.shape[axis], arr)[obj], axis
    at = lifted(np.zeros(0, int) if isinstance(obj, list | tuple) and not obj else obj, arr)[0]
    if not (is_integer(at.dtype) or (is_bool(at.dtype) and at.ndim == 1)):
        raise IndexingError(f"Positions are integers or a vector of bools, and not {at.dtype}.")
    return arr, at, axis


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, at, axis = _with_positions(arr, obj, axis)
    length = arr.shape[axis]
    stays = positions(length, arr) >= 0
    if is_bool(at.dtype):
        at = checked(at, at.size == length, "the mask must be as long as the axis")
    stays[at] = False
    kept = np.flatnonzero(stays)
    if at.ndim == 0 and not isinstance(length, Handle):  # whichever goes, the size is known
        kept = like.ensure_shape(kept, shape=[length - 1])
    return take(arr, kept, axis=axis)


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr, values = lifted(arr, in_dtype(values, as_array(arr).dtype))
    arr, at, axis = _with_positions(arr, obj, axis)
    at = as_array(np.flatnonzero(at) if is_bool(at.dtype) else at.astype("int64"))
    length = arr.shape[axis]
    checked(at, at.ndim <= 1, "the positions must be one number or a vector")
    if at.ndim == 0 or at._type.shape == (1,):  # all the values go in at this one position
        values = at_least(arr.ndim, values)
        values = values if at.ndim else np.moveaxis(values, 0, axis)
        at = np.broadcast_to(at, [values.shape[axis]])
    at = checked(at, np.all(at >= -length), "a position is outside the axis")
    at = np.where(at < 0, at + length, at)
    at = at + np.argsort(np.argsort(at))  # each is moved on by the values that go in before it
    sizes = [*arr.shape[:axis], length + at.shape[0], *arr.shape[axis + 1 :]]
    result = np.zeros_like(arr, shape=sizes)
    is_old = positions(sizes[axis], arr) >= 0
    is_old[at] = False
    result[(slice(None),) * axis + (at,)] = values
    result[(slice(None),) * axis + (is_old,)] = arr
    return result


@implements(np.trim_zeros)
def _trim_zeros(filt: Any, trim: str = "fb") -> Any:
    if not isinstance(filt, Handle) or filt._type.shape is None or len(filt._type.shape) != 1:
        return NotImplemented
    result_dtype(np.trim_zeros, filt, trim)
    vector: Any = filt
    start = np.sum(np.cumsum(vector != 0) == 0) if "f" in trim.lower() else None
    stop = np.sum(np.cumsum(shapes.flip(vector) != 0) > 0) if "b" in trim.lower() else None
    return vector[start:stop]
