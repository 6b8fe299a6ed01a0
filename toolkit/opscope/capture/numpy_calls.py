"""Calls of NumPy's functions during capture. Every array that they make becomes a handle."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opscope.capture.contiguity import is_contiguous
from opscope.capture.keys import orders_of
from opscope.capture.lists import LocalList
from opscope.capture.values import Captured, known
from opscope.core.dtypes import is_numeric
from opscope.core.errors import CaptureError
from opscope.protocol.arranging import at_least
from opscope.protocol.handle import as_array, holds_handle
from opscope.protocol.operands import as_result, checked, in_dtype
from opscope.protocol.table import FUNCTIONS, call_function


def call_numpy(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if arguments and isinstance(arguments[0], LocalList) and arguments[0].growing:
        if function in _JOINS and keywords.keys() <= {"axis"}:
            return _JOINS[function](*arguments, **keywords)
        if function not in (np.block, np.histogramdd):  # to these, a list is not like an array
            arguments = (_stack(arguments[0]), *arguments[1:])
    if function is np.fromiter and arguments:
        return _fromiter(*arguments, **keywords)
    everything = [arguments, list(keywords.values())]
    if not holds_handle(everything):
        return handles_in(function(*arguments, **keywords))
    if function in _CONVERSIONS:
        return _CONVERSIONS[function](*arguments, **keywords)
    if isinstance(function, type) and issubclass(function, np.generic):
        return _cast_by_type(function, *arguments)
    if isinstance(getattr(function, "__self__", function), np.ufunc):
        return function(*(as_array(x) if isinstance(x, list) else x for x in arguments), **keywords)
    if function in FUNCTIONS and arguments and function not in _START_WITH_NO_ARRAY:
        arguments = (_lifted(arguments[0]), *arguments[1:])
    return handles_in(call_function(function, arguments, keywords))


# The first argument of most functions is an array, which the user may give as a list or a number.
_START_WITH_NO_ARRAY = {
    np.stack, np.concatenate, np.vstack, np.hstack, np.dstack, np.column_stack, np.block,
    np.einsum, np.result_type, np.select, np.lexsort, np.ravel_multi_index, np.apply_along_axis,
    np.zeros, np.empty, np.ones, np.full, np.arange, np.linspace, np.logspace, np.eye, np.identity,
    np.tri, np.tril_indices, np.triu_indices, np.diag_indices, np.indices, np.isclose, np.allclose,
    np.linalg.multi_dot, np.apply_over_axes, np.histogramdd,
}  # fmt: skip


def _lifted(first: Any) -> Any:
    array = first if isinstance(first, Captured) else as_array(first)
    return array if isinstance(array, Captured) else known(array)


def handles_in(result: Any) -> Any:
    if isinstance(result, np.ndarray) and is_numeric(result.dtype):
        handle = known(result)
        handle._cell.order = orders_of(result)[:1]
        return handle
    if type(result) is list:
        return LocalList(map(handles_in, result))
    if isinstance(result, tuple):
        made = {id(each): handles_in(each) for each in result}  # one array may be there twice
        return getattr(type(result), "_make", tuple)(made[id(each)] for each in result)
    return result


def _cast_by_type(dtype: Any, thing: Any) -> Any:
    """`np.float32(x)` makes a scalar of a single number, and is `np.asarray` for the rest."""
    result = as_array(thing).astype(dtype, copy=False)
    return as_result(result, is_scalar=True) if result._type.shape == () else result


def _array(
    object: Any,  # noqa: A002
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    **others: Any,
) -> Any:
    """Without `copy`, an array that needs no change is handed back itself, as in NumPy."""
    if any(each not in (None, "cpu") for each in others.values()):
        raise CaptureError(f"Making an array cannot be captured with {', '.join(others)}=.")
    array = _lifted(in_dtype(object, dtype))
    is_same: bool | None = array is object and not array._is_scalar and not copy
    if is_same and order in ("C", "F") and array.ndim:
        is_same = is_contiguous(array, order)
    if copy is False and not is_same:
        raise CaptureError("This may need a copy, which copy=False forbids.")
    if is_same is None:
        array = array._as_possible_view(array._frozen())
    elif not is_same:
        array = as_result(array.copy())
        array._cell.order = order or ""
    return at_least(ndmin, array) if ndmin else array


def _fromiter(things: Any, dtype: Any, count: Any = -1) -> Any:
    """Only once they are drawn can it be seen whether the items are handles."""
    items = list(itertools.islice(things, None if count < 0 else count))
    if not holds_handle(items):
        return handles_in(np.fromiter(items, dtype, count))
    array = _array(items, dtype)
    return checked(array, array.ndim == 1 and count <= len(items), "np.fromiter needs more numbers")


def _asarray(a: Any, dtype: Any = None, order: Any = None, copy: Any = None, **others: Any) -> Any:
    return _array(a, dtype, copy=copy, order=order, **others)


def _contiguous(order: str, a: Any, dtype: Any = None, **others: Any) -> Any:
    return _array(a, dtype, copy=None, order=order, ndmin=1, **others)


# NumPy never hands these to `__array_function__`: they are how it gets at an array's data.
_CONVERSIONS: dict[Any, Callable[..., Any]] = {
    np.array: _array,
    np.asarray: _asarray,
    np.asanyarray: _asarray,
    np.ascontiguousarray: partial(_contiguous, "C"),
    np.asfortranarray: partial(_contiguous, "F"),
}


def _rank(items: Any) -> int:
    shape = items.growing.item.type.shape
    if shape is None:
        raise CaptureError("The items of this list differ in rank, so they cannot be joined.")
    return len(shape)


def _stack(items: LocalList, axis: int = 0) -> Any:
    return items.joined("stack", axis)


def _concatenate(items: LocalList, axis: int | None = 0) -> Any:
    if axis is None:
        return np.ravel(_vstack(items) if _rank(items) != 1 else _concatenate(items))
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
