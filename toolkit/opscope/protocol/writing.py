"""NumPy's functions that write to an array in place. Each comes down to `a[key] = values`.

If `a` is a plain array, and only the values are Tensors, they leave the call to NumPy.
"""

from typing import Any

import numpy as np

from opscope.core.errors import InvalidArgumentError, InvalidTypeError
from opscope.ops import like, selection
from opscope.ops.definition import is_handle
from opscope.protocol.arranging import cycled
from opscope.protocol.choosing import wrapped_or_clipped
from opscope.protocol.handle import Handle, as_array
from opscope.protocol.operands import (
    as_mask,
    checked,
    in_dtype,
    is_python_number,
    larger,
    lifted,
    positions,
    stand_in,
)
from opscope.protocol.table import implements


def write_flat(a: Any, key: Any, values: Any) -> None:
    """`a.flat[key] = values`. If there are too few values, they are used again from the first."""
    flat = np.copy(np.ravel(a))
    is_position = type(key) is int or _is_integers(key)
    at = np.ravel(a._lift(as_array(key)) if is_position else positions(a.size, a)[key])
    values = a._lift(np.ravel(in_dtype(values, a.dtype)))
    at = at[: at.size * (values.size > 0)]  # and with none at all, nothing is written
    flat[at] = cycled(values, at.size)
    a._write(like.reshape_like(flat, a))


def _is_integers(key: Any) -> bool:
    return isinstance(key, Handle | np.ndarray) and np.issubdtype(key.dtype, np.integer)


def _safely(values: Any, dtype: Any) -> Any:
    """These functions take any list or number that fits, but an array only if nothing is lost."""
    is_array = not values._is_scalar if is_handle(values) else isinstance(values, np.ndarray)
    return values.astype(dtype, casting="safe") if is_array else in_dtype(values, dtype)


def _flat_mask(a: Any, mask: Any) -> Any:
    mask = np.ravel(lifted(in_dtype(mask, bool), a)[0])
    return checked(mask, mask.size == a.size, "the mask must have as many elements as the array")


@implements(np.put)
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> Any:
    if not is_handle(a):
        return NotImplemented
    return write_flat(a, wrapped_or_clipped(ind, a.size, mode), v)


@implements(np.putmask)
def _putmask(a: Any, mask: Any, values: Any) -> Any:
    """An element gets the value at its own position."""
    if not is_handle(a):
        return NotImplemented
    mask, values = _flat_mask(a, mask), a._lift(_safely(values, a.dtype))
    chosen = selection.where(mask, cycled(values, mask.size), np.ravel(as_array(a)))
    return a._write(like.reshape_like(chosen, a))


@implements(np.place)
def _place(arr: Any, mask: Any, vals: Any) -> Any:
    """The first element that is chosen gets the first value, and so on."""
    if not is_handle(arr):
        return NotImplemented
    at, values = np.flatnonzero(_flat_mask(arr, mask)), arr._lift(_safely(vals, arr.dtype))
    return write_flat(arr, at, cycled(values, at.size))


@implements(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> Any:
    if not is_handle(dst):
        return NotImplemented
    if is_python_number(src):
        np.copyto(np.empty((), dst.dtype), stand_in(src), casting)  # is that cast allowed?
    else:
        src = as_array(src).astype(dst.dtype, casting=casting, copy=False)
    if where is True:
        dst[...] = src
    else:
        new = dst.copy()
        new[...] = src
        dst._write(selection.where(like.broadcast_like(as_mask(where), dst), new, dst))
    return None


@implements(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> Any:
    if not is_handle(arr) or axis is None:
        return NotImplemented
    if not _is_integers(indices):
        raise InvalidTypeError("The indices must be an array of integers.")
    checked(indices, indices.ndim == arr.ndim, "the indices need as many axes as the array")
    key = list(np.ix_(*(positions(size, arr) for size in arr.shape)))
    key[axis] = indices
    arr[tuple(key)] = values
    return None


@implements(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> Any:
    if not is_handle(a):
        return NotImplemented
    if a.ndim < 2:
        raise InvalidArgumentError("Only an array of two or more axes has a diagonal.")
    rows, columns, *others = a.shape
    step = sum(columns**power for power in range(a.ndim))
    for size in [rows, *others] if others else []:
        step = checked(step, size == columns, "with more than two axes, all must be equally long")
    stop = a.size if wrap or others else a.size - larger(rows - columns, 0) * columns
    return write_flat(a, positions((stop + step - 1) // step, a) * step, val)


class Flat:
    """`a.flat`: the elements in a row. Reading from it gives copies, and writing changes `a`."""

    def __init__(self, array: Any) -> None:
        self.base = array

    def __getitem__(self, key: Any) -> Any:
        return np.ravel(self.base.copy())[key].copy()

    def __setitem__(self, key: Any, values: Any) -> None:
        is_one = not isinstance(key, slice) and not as_array(key).ndim and key is not Ellipsis
        checked(values, not (is_one and as_array(values).ndim), "one element takes one number")
        write_flat(self.base, key, values)

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Any:
        return (self[position] for position in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self[:], dtype)
