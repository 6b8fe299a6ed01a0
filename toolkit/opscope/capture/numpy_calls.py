"""Calls of NumPy's functions during capture. Every array that they make becomes a handle."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opscope.capture.applying import holds_unknown
from opscope.capture.lists import LocalList
from opscope.capture.numbers import as_python_number
from opscope.capture.values import Captured, known
from opscope.core.dtypes import FLOAT64, as_dtype, is_numeric
from opscope.core.errors import CaptureError
from opscope.ops.definition import op_named
from opscope.protocol.handle import as_array, holds_handle
from opscope.protocol.table import FUNCTIONS, call_function


def call_numpy(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if arguments and isinstance(arguments[0], LocalList) and arguments[0].growing:
        if function in _JOINS:
            return _JOINS[function](*arguments, **keywords)
        arguments = (_stack(arguments[0]), *arguments[1:])
        function = np.array if function is np.asarray else function
    everything = [arguments, list(keywords.values())]
    if function in _MAKERS and (
        holds_unknown(everything) or _is_asarray_of_handle(function, arguments)
    ):
        return handles_in(_MAKERS[function](*arguments, **keywords))
    if isinstance(function, type) and issubclass(function, np.generic) and holds_handle(arguments):
        return _cast_by_type(function, *arguments)
    if not holds_handle(everything):
        return handles_in(function(*arguments, **keywords))
    if isinstance(getattr(function, "__self__", function), np.ufunc):
        return function(*(as_array(x) if isinstance(x, list) else x for x in arguments), **keywords)
    if function in FUNCTIONS and not any(isinstance(each, Captured) for each in arguments[:1]):
        arguments = (_lifted(arguments[0], function), *arguments[1:]) if arguments else ()
    return handles_in(call_function(function, arguments, keywords))


def _is_asarray_of_handle(function: Any, arguments: Any) -> bool:
    return function in (np.asarray, np.asanyarray) and isinstance(arguments[0], Captured)


def _lifted(first: Any, function: Any) -> Any:
    """The first argument of most functions is an array, which the user may give as a list."""
    takes_a_list = function in _JOINS or function in (
        np.einsum,
        np.linalg.multi_dot,
        np.result_type,
    )
    if takes_a_list:
        return first
    array = as_array(first)
    return array if isinstance(array, Captured) else known(array)


def handles_in(result: Any) -> Any:
    if isinstance(result, np.ndarray) and is_numeric(result.dtype):
        return known(result)
    if type(result) is list:
        return LocalList(map(handles_in, result))
    if isinstance(result, tuple):
        return getattr(type(result), "_make", tuple)(map(handles_in, result))
    return result


def _cast_by_type(dtype: Any, thing: Any) -> Any:
    result = as_array(thing).astype(dtype)
    result._is_scalar = True if result._type.shape == () else result._is_scalar
    return result


def _array(thing: Any, dtype: Any = None, *, copy: bool = True, ndmin: int = 0) -> Any:
    array = as_array(thing)
    result = np.copy(array if dtype is None else array.astype(dtype))
    return np.expand_dims(result, tuple(range(ndmin - result.ndim))) if ndmin else result


def _asarray(thing: Any, dtype: Any = None) -> Any:
    if not isinstance(thing, Captured):
        return _array(thing, dtype)
    thing.data("np.asarray needs data", "It is an array already: use it as it is, or .astype().")
    return thing if dtype is None else thing.astype(dtype, copy=False)


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    value = _array(fill_value, dtype)
    return np.full_like(value if isinstance(value, Captured) else known(value), value, shape=shape)


def _arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    given = (getattr(each, "dtype", type(each)) for each in (start, stop, step))
    dtype = as_dtype(np.result_type(np.int64, *given) if dtype is None else dtype)
    return op_named("arange")(start=start, stop=stop, step=step, dtype=dtype)


def _linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Any:
    dtype = (0.0 * start + 0.0 * stop).dtype if holds_unknown([start, stop]) else FLOAT64
    count = as_python_number(num, int) - endpoint
    fractions = call_numpy(np.arange, num) / np.maximum(count, 1)
    return np.multiply.outer(fractions, stop - start).astype(dtype) + start


def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    rows, columns = (call_numpy(np.arange, size) for size in (N, N if M is None else M))
    return (rows[:, None] + k == columns).astype(dtype)


# NumPy never hands these to `__array_function__`, since no argument need be an array.
_MAKERS: dict[Any, Any] = {
    np.array: _array,
    np.asarray: _asarray,
    np.asanyarray: _asarray,
    np.full: _full,
    np.zeros: lambda shape, dtype=float: _full(shape, 0, dtype),
    np.empty: lambda shape, dtype=float: _full(shape, 0, dtype),
    np.ones: lambda shape, dtype=float: _full(shape, 1, dtype),
    np.arange: _arange,
    np.linspace: _linspace,
    np.eye: _eye,
    np.identity: lambda n, dtype=float: _eye(n, dtype=dtype),
}


def _rank(items: Any) -> int:
    shape = items.growing.item.type.shape
    if shape is None:
        raise CaptureError("The items of this list differ in rank, so they cannot be joined.")
    return len(shape)


def _stack(items: LocalList, axis: int = 0) -> Any:
    return items.joined("stack", axis)


def _concatenate(items: LocalList, axis: int = 0) -> Any:
    return items.joined("concatenate", axis)


def _vstack(items: LocalList) -> Any:
    if _rank(items) > 1:
        return _concatenate(items)
    return _stack(items) if _rank(items) else _stack(items)[:, None]


def _hstack(items: LocalList) -> Any:
    return _concatenate(items, min(_rank(items) - 1, 1)) if _rank(items) else _stack(items)


def _column_stack(items: LocalList) -> Any:
    return _concatenate(items, 1) if _rank(items) > 1 else _vstack(items).T


# These take a list of arrays, which may be a tensor array.
_JOINS: dict[Any, Callable[..., Any]] = {
    np.stack: _stack,
    np.concatenate: _concatenate,
    np.vstack: _vstack,
    np.hstack: _hstack,
    np.column_stack: _column_stack,
}
