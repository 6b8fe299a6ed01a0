"""NumPy's functions that rearrange, join and make arrays."""

import itertools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from opscope.core.dtypes import as_dtype, is_bool, is_complex
from opscope.ops import elementwise, indexing, joining, like, shapes
from opscope.protocol.handle import Handle, as_array, as_operand, holds_handle
from opscope.protocol.table import implements


def _along(a: Any, axis: int, part: Any) -> Any:
    return a[(slice(None),) * normalize_axis_index(axis, a.ndim) + (part,)]


def _sizes(shape: Any) -> list[Any]:
    is_one = not isinstance(shape, list | tuple) and np.ndim(shape) == 0
    return [shape] if is_one else list(shape)


implements(np.shape)(lambda a: as_array(a).shape)
implements(np.ndim)(lambda a: as_array(a).ndim)
implements(np.size)(lambda a, axis=None: as_array(a).size if axis is None else a.shape[axis])
implements(np.result_type)(lambda *items: np.result_type(*(getattr(x, "dtype", x) for x in items)))
implements(np.iscomplexobj)(lambda x: is_complex(x.dtype))
implements(np.astype)(lambda x, dtype, copy=True: x.astype(dtype, copy))


@implements(np.copy)
def _copy(a: Any, order: str = "K") -> Any:
    result = as_array(a).copy()
    result._is_scalar = False
    return result


@implements(np.real)
def _real(val: Any) -> Any:
    return val._as_possible_view(elementwise.real(val)) if is_complex(val.dtype) else val


@implements(np.imag)
def _imag(val: Any) -> Any:
    return val._as_possible_view(elementwise.imag(val))


@implements(np.reshape)
def _reshape(a: Any, shape: Any, order: str = "C") -> Any:
    if order != "C":
        return NotImplemented
    result = shapes.reshape(as_array(a), shape=_sizes(shape))
    return a._as_possible_view(result) if isinstance(a, Handle) else result


@implements(np.ravel)
def _ravel(a: Any, order: str = "C") -> Any:
    return _reshape(a, -1, order)


@implements(np.transpose)
def _transpose(a: Any, axes: Any = None) -> Any:
    settings = {} if axes is None else {"axes": _sizes(axes)}
    return as_array(a)._as_view(
        lambda base: shapes.transpose(base, **settings),
        lambda base, new: shapes.transpose(new, **_inverse(settings)),
    )


def _inverse(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: np.argsort(np.mod(axes, len(axes))).tolist() for name, axes in settings.items()}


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


@implements(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    def flip(*arrays: Any) -> Any:
        return shapes.flip(arrays[-1], axis=axis)

    return m._as_view(flip, flip, gives_scalars=True)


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
    sizes, array = _sizes(shape), as_array(array)
    if not isinstance(array, Handle):
        return shapes.broadcast_to(array, shape=sizes)
    return array._as_view(lambda base: shapes.broadcast_to(base, shape=sizes), None)


def _at_least(rank: int, a: Any) -> Any:
    a = as_array(a)
    return a if a.ndim >= rank else np.expand_dims(a, tuple(range(rank - a.ndim)))


implements(np.atleast_1d)(lambda a: _at_least(1, a))
implements(np.atleast_2d)(lambda a: _at_least(2, a))
implements(np.tile)(lambda a, reps: shapes.tile(as_array(a), reps=_sizes(reps)))
implements(np.tril)(lambda m, k=0: indexing.tril(m, k=k))
implements(np.triu)(lambda m, k=0: indexing.triu(m, k=k))


@implements(np.take)
def _take(a: Any, indices: Any, axis: int | None = None) -> Any:
    a = as_array(a)
    return indexing.take(np.ravel(a) if axis is None else a, as_array(indices), axis=axis or 0)


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    return indexing.take_along_axis(np.ravel(arr) if axis is None else arr, indices, axis=axis or 0)


@implements(np.repeat)
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    if holds_handle(repeats):
        return NotImplemented
    length = a.size if axis is None else a.shape[axis]
    return _take(a, np.repeat(np.arange(int(length)), repeats), axis)


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if np.ndim(shift) or np.ndim(axis):
        return NotImplemented
    if axis is None:
        return like.reshape_like(_roll(np.ravel(a), shift, 0), a)
    length = a.shape[axis]
    cut = -shift % (length + (length == 0))
    return _concatenate([_along(a, axis, slice(cut, None)), _along(a, axis, slice(cut))], axis)


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    if n < 0:
        return NotImplemented
    for _ in range(n):
        later, earlier = _along(a, axis, slice(1, None)), _along(a, axis, slice(-1))
        a = later != earlier if is_bool(a.dtype) else later - earlier
    return a


@implements(np.concatenate)
def _concatenate(arrays: Any, axis: int | None = 0) -> Any:
    parts = [as_array(each) if axis is not None else np.ravel(as_array(each)) for each in arrays]
    return joining.concatenate(parts, axis=axis or 0)


@implements(np.stack)
def _stack(arrays: Any, axis: int = 0) -> Any:
    return joining.stack([as_array(each) for each in arrays], axis=axis)


@implements(np.hstack)
def _hstack(tup: Any) -> Any:
    parts = [_at_least(1, each) for each in tup]
    return _concatenate(parts, min(parts[0].ndim - 1, 1))


implements(np.vstack)(lambda tup: _concatenate([_at_least(2, each) for each in tup]))
implements(np.append)(lambda arr, values, axis=None: _concatenate([arr, values], axis))


@implements(np.column_stack)
def _column_stack(tup: Any) -> Any:
    return _concatenate([x if x.ndim > 1 else _at_least(2, x).T for x in map(as_array, tup)], 1)


@implements(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if np.ndim(indices_or_sections) == 0 and ary.shape[axis] % indices_or_sections:
        return NotImplemented
    return _array_split(ary, indices_or_sections, axis)


@implements(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    cuts = indices_or_sections
    if np.ndim(cuts) == 0:
        size, extra = divmod(ary.shape[axis], cuts)
        cuts = [i * size + min(i, extra) for i in range(1, cuts)]
    return [_along(ary, axis, slice(*span)) for span in itertools.pairwise([None, *cuts, None])]


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        for axis, width in enumerate(widths):
            positions = np.pad(np.arange(int(array.shape[axis])), width, mode)
            array = _take(array, positions, axis)
        return array
    if mode != "constant" or np.ndim(constant_values):
        return NotImplemented
    sizes = [size + sum(width) for size, width in zip(array.shape, widths, strict=True)]
    inside = [slice(before, -after or None) for before, after in widths]
    return indexing.setitem(_full_like(array, constant_values, shape=sizes), array, key=inside)


@implements(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    dtype, value = as_dtype(a.dtype if dtype is None else dtype), as_array(as_operand(fill_value))
    value = a._lift(value.astype(dtype)) if isinstance(a, Handle) else value.astype(dtype)
    if shape is None:
        result = like.broadcast_like(value, a)
    else:
        result = shapes.broadcast_to(value, shape=_sizes(shape))
    return _copy(elementwise.copy(result))


@implements(np.zeros_like, np.empty_like)
def _zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    if dtype is None and shape is None:
        return _copy(like.zeros_like(as_array(a)))
    return _full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def _ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(a, 1, dtype, shape=shape)


@implements(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> Any:
    if not isinstance(a, Handle) or len(a._type.shape or ()) != 2:
        return NotImplemented
    matrix: Any = a
    positions = np.arange(min(map(int, matrix.shape)))
    matrix[positions, positions] = val
    return None


@implements(np.meshgrid)
def _meshgrid(x: Any, y: Any, *, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        return NotImplemented
    x, y = np.ravel(as_array(x)), np.ravel(as_array(y))
    x, y = (x[None], y[:, None]) if indexing == "xy" else (x[:, None], y[None])
    shape = [x.shape[0] * y.shape[0], x.shape[1] * y.shape[1]]
    return tuple(np.copy(np.broadcast_to(each, shape)) for each in (x, y))
