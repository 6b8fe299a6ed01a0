"""NumPy's functions that rearrange or repeat the elements of an array. Many give views."""

import functools
import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from opscope.core.dtypes import is_complex, is_numeric
from opscope.core.source import calling_line
from opscope.ir.program import find
from opscope.ir.types import covers
from opscope.ops import elementwise, indexing, joining, like, shapes
from opscope.ops.rules import as_if_float16
from opscope.protocol.handle import Handle, as_array, holds_handle
from opscope.protocol.operands import (
    along,
    as_int,
    as_result,
    axes_of,
    checked,
    is_single,
    larger,
    lifted,
    positions,
    sizes_in,
    stand_in,
    with_axis,
)
from opscope.protocol.table import implements

implements(np.shape)(lambda a: as_array(a).shape)
implements(np.ndim)(lambda a: as_array(a).ndim)
implements(np.size)(lambda a, axis=None: math.prod(a.shape[i] for i in axes_of(a, axis)))
implements(np.result_type)(lambda *items: as_if_float16(np.result_type, *map(stand_in, items)))
implements(np.can_cast)(lambda from_, to, casting="safe": np.can_cast(from_.dtype, to, casting))
implements(np.iscomplexobj)(lambda x: is_complex(as_array(x).dtype))
implements(np.isrealobj)(lambda x: not is_complex(as_array(x).dtype))
implements(np.astype)(lambda x, dtype, *, copy=True: x.astype(dtype, copy=copy))
implements(np.copy)(lambda a, order="K": as_result(as_array(a).copy()))


@implements(np.real)
def _real(val: Any) -> Any:
    return val._as_possible_view(elementwise.real(val)) if is_complex(val.dtype) else val


@implements(np.imag)
def _imag(val: Any) -> Any:
    if is_complex(val.dtype):
        return val._as_possible_view(elementwise.imag(val))
    return val._as_view(elementwise.imag, None)  # zeros, which cannot be written to


@implements(np.reshape)
def _reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    if order not in ("C", "F", "A", "K") or copy is False:
        return NotImplemented
    a, sizes = as_array(a), sizes_in(shape)
    if order in ("A", "K") and (a.ndim > 1 or len(sizes) > 1):
        warnings.warn(
            f'order="{order}" goes by the order in memory, which is the executor\'s to choose, and '
            f'may not be NumPy\'s. Use "C" or "F".\n  at {calling_line()}',
            stacklevel=2,
        )
        return NotImplemented
    if order == "F":
        result = shapes.transpose(shapes.reshape(shapes.transpose(a), shape=sizes[::-1]))
    else:
        result = shapes.reshape(a, shape=sizes)
    if copy or not isinstance(a, Handle):
        return as_result(result)
    return a._as_possible_view(result, "F" if order == "F" else "C")


@implements(np.ravel)
def _ravel(a: Any, order: str = "C") -> Any:
    return _reshape(a, -1, order)


@implements(np.transpose)
def _transpose(a: Any, axes: Any = None) -> Any:
    if axes is None:  # reversing the axes undoes itself
        return as_array(a)._as_view(shapes.transpose, lambda base, new: shapes.transpose(new))
    order = sizes_in(axes)

    def put_back(base: Any, new: Any) -> Any:
        return shapes.transpose(new, axes=np.argsort(np.mod(order, len(order))).tolist())

    return as_array(a)._as_view(lambda base: shapes.transpose(base, axes=order), put_back)


@implements(np.swapaxes)
def _swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    def swap(*arrays: Any) -> Any:
        return shapes.swapaxes(arrays[-1], first=axis1, second=axis2)

    return a._as_view(swap, swap)


@implements(np.moveaxis)
def _moveaxis(a: Any, source: Any, destination: Any) -> Any:
    source, destination = (normalize_axis_tuple(axes, a.ndim) for axes in (source, destination))
    order = [axis for axis in range(a.ndim) if axis not in source]
    for position, axis in sorted(zip(destination, source, strict=True)):
        order.insert(position, axis)
    return _transpose(a, order)


@implements(np.rollaxis)
def _rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    axis, start = normalize_axis_index(axis, a.ndim), start + a.ndim * (start < 0)
    checked(a, 0 <= start <= a.ndim, f"an array of {a.ndim} axes has no such start")
    return _moveaxis(a, axis, start - (axis < start))


@implements(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    if is_single(m):
        axes_of(m, axis)  # it has none to name

    def flip(*arrays: Any) -> Any:
        return shapes.flip(arrays[-1], axis=axis)

    return m._as_view(flip, flip, gives_scalars=True)


implements(np.flipud)(lambda m: along(m, 0, slice(None, None, -1)))
implements(np.fliplr)(lambda m: along(m, 1, slice(None, None, -1)))
implements(np.matrix_transpose, np.linalg.matrix_transpose)(lambda x: _swapaxes(x, -1, -2))


@implements(np.rot90)
def _rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = normalize_axis_tuple(axes, m.ndim)
    turns = operator.index(k) % 4
    m = _flip(m, [[], [second], [first, second], [first]][turns])
    return _swapaxes(m, first, second) if turns % 2 else m


def _reshaped_back(base: Any, new: Any) -> Any:
    return like.reshape_like(new, base)


@implements(np.squeeze)
def _squeeze(a: Any, axis: Any = None) -> Any:
    return a._as_view(lambda base: shapes.squeeze(base, axis=axis), _reshaped_back)


@implements(np.expand_dims)
def _expand_dims(a: Any, axis: Any) -> Any:
    return as_array(a)._as_view(lambda base: shapes.expand_dims(base, axis=axis), _reshaped_back)


@implements(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any) -> Any:
    sizes, array = sizes_in(shape), as_array(array)
    if not isinstance(array, Handle):
        return shapes.broadcast_to(array, shape=sizes)
    return array._as_view(lambda base: shapes.broadcast_to(base, shape=sizes), None)


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> Any:
    """Those that are repeated are read-only, as NumPy warns that they will become."""
    whole = functools.reduce(np.logical_or, [like.zeros_like(each) for each in lifted(*args)])

    def repeated(given: Any) -> Any:
        if isinstance(given, np.ndarray) and None not in whole._type.shape:
            return given if given.shape == whole.shape else np.broadcast_to(given, whole.shape)
        a = lifted(given, whole)[0]
        if a._type.shape == whole._type.shape and covers(a._type.shape, a._type.shape):
            return as_result(a) if a._is_scalar else a
        return a._as_view(lambda base: like.broadcast_like(base, whole), None)

    return tuple(map(repeated, args))


def at_least(rank: int, a: Any) -> Any:
    a = as_array(a)
    return a if a.ndim >= rank else np.expand_dims(a, tuple(range(rank - a.ndim)))


def _at_least_3d(a: Any) -> Any:
    a = at_least(2, a)
    return a if a.ndim > 2 else np.expand_dims(a, 2)


def _for_each(function: Any, one: Callable[[Any], Any]) -> None:
    implements(function)(lambda *arys: one(arys[0]) if len(arys) == 1 else tuple(map(one, arys)))


_for_each(np.atleast_1d, functools.partial(at_least, 1))
_for_each(np.atleast_2d, functools.partial(at_least, 2))
_for_each(np.atleast_3d, _at_least_3d)
implements(np.tile)(lambda a, reps: as_result(shapes.tile(as_array(a), reps=sizes_in(reps))))
implements(np.tril)(lambda m, k=0: indexing.tril(m, k=k))
implements(np.triu)(lambda m, k=0: indexing.triu(m, k=k))


implements(np.diagflat)(lambda v, k=0: np.diag(np.ravel(v), k))


@implements(np.repeat)
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    a, axis = with_axis(lifted(a, repeats)[0], axis)
    length = a.shape[axis]
    if not holds_handle([repeats, length]):
        return indexing.take(a, np.repeat(np.arange(length), repeats), axis=axis)
    counts = lifted(repeats, a)[0].astype("int64", casting="safe")
    is_fine = np.all(counts >= 0)
    counts = checked(counts, is_fine, "an element cannot be repeated fewer than 0 times")
    ends = np.cumsum(np.broadcast_to(counts, [length]))
    total = np.max(ends, initial=0)
    if not holds_handle(repeats) and np.size(repeats) == 1:
        total = length * int(np.ravel(repeats)[0])
    return indexing.take(a, np.searchsorted(ends, positions(total, a), "right"), axis=axis)


def cycled(values: Any, count: Any) -> Any:
    """Return that many of the values, starting again at the first as often as need be."""
    values = np.ravel(values)
    return indexing.take(values, positions(count, values) % larger(values.size, 1))


@implements(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    a, sizes = as_array(a), sizes_in(new_shape)
    for size in sizes:
        a = checked(a, size >= 0, "a size cannot be negative")
    # An array with no elements is resized to zeros.
    values = np.append(a, np.zeros(1, a.dtype))[: larger(a.size, 1)]
    return as_result(shapes.reshape(cycled(values, math.prod(sizes)), shape=sizes))


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = as_array(a)
    if axis is None:
        return as_result(like.reshape_like(_roll(np.ravel(a), shift, 0), a))
    shifts, axes = sizes_in(shift), sizes_in(axis)
    shifts = shifts * len(axes) if len(shifts) == 1 else shifts
    axes = axes * len(shifts) if len(axes) == 1 else axes
    for amount, along_axis in zip(shifts, axes, strict=True):
        cut = -as_int(amount) % larger(a.shape[along_axis], 1)
        halves = [along(a, along_axis, part) for part in (slice(cut, None), slice(cut))]
        a = joining.concatenate(halves, axis=along_axis)
    return a if axes else np.copy(a)


@implements(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    """A read-only view. Reading it copies every window, which NumPy's strides spare it."""
    widths = sizes_in(window_shape)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim, None, True)
    checked(x, len(widths) == len(axes), "the window needs one size for each axis")
    widths = [as_result(as_int(x), True) if isinstance(x, Handle) else as_int(x) for x in widths]

    def windows(base: Any) -> Any:
        for width, at in zip(widths, axes, strict=True):
            count = base.shape[at] - width + 1
            count = checked(count, (count > 0) & (width >= 0), "the window does not fit the array")
            if isinstance(base, np.ndarray) and not isinstance(width, Handle):
                # A captured function has returned this view of its caller's array.
                base = np.lib.stride_tricks.sliding_window_view(base, width, at)
                continue
            picks = positions(count, base)[:, None] + positions(width, base)
            order = [*range(at + 1), *range(at + 2, base.ndim + 1), at + 1]
            base = shapes.transpose(indexing.take(base, picks, axis=at), axes=order)
        return base._frozen() if isinstance(base, Handle) else base

    return x._as_view(windows, None)


@implements(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    def on_each(vectors: Any) -> Any:
        if vectors.ndim == 1:
            return as_array(func1d(vectors, *args, **kwargs))
        return [on_each(each) for each in vectors]

    arr = as_array(arr)
    axis = normalize_axis_index(axis, arr.ndim)
    results = find(on_each(np.moveaxis(arr, axis, -1)), lambda result: True)
    checked(results, bool(results), "there is no vector to apply the function to")
    if not is_numeric(results[0].dtype):
        return NotImplemented
    rows = joining.stack(lifted(*(each.astype(results[0].dtype) for each in results), arr)[:-1])
    outer = [*arr.shape[:axis], *arr.shape[axis + 1 :]]
    return with_results_at(shapes.reshape(rows, shape=[*outer, *rows.shape[1:]]), len(outer), axis)


@implements(np.apply_over_axes)
def _apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    for axis in (each + a.ndim * (each < 0) for each in sizes_in(axes)):
        result = func(a, axis)
        a = result if result.ndim == a.ndim else np.expand_dims(result, axis)
    return a


def with_results_at(results: Any, outer: int, axis: int) -> Any:
    """The axes after the first `outer` are those of one result. Move them to `axis`."""
    inner = results.ndim - outer
    return as_result(np.moveaxis(results, range(outer, results.ndim), range(axis, axis + inner)))
