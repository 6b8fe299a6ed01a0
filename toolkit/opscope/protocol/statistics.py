"""NumPy's functions that reduce an array: totals, extremes, means and spreads."""

import math
from typing import Any

import numpy as np

from opscope.core.dtypes import is_bool, is_complex, is_float, is_half, is_inexact
from opscope.core.errors import InvalidArgumentError
from opscope.ops import elementwise, reductions, selection
from opscope.ops.definition import Op
from opscope.ops.like import broadcast_like
from opscope.protocol.handle import as_array
from opscope.protocol.operands import (
    along,
    as_mask,
    axes_of,
    checked,
    in_dtype,
    inexact,
    is_single,
    larger,
    lifted,
    with_axis,
)
from opscope.protocol.table import implements

_WEIGHTS = "the weights must have the shape of the array, or of the axes that are named"


def _settings(axis: Any, keepdims: Any) -> dict[str, Any]:
    """Defaults are left out, to keep a program's text short."""
    return ({} if axis is None else {"axis": axis}) | ({"keepdims": True} if keepdims else {})


def _cast(a: Any, dtype: Any) -> Any:
    return a if dtype is None else a.astype(dtype, copy=False)


def _masked(a: Any, where: Any, neutral: Any) -> Any:
    """An element that `where` leaves out is replaced by one that changes nothing."""
    return a if where is True else selection.where(broadcast_like(as_mask(where), a), a, neutral)


def _axis_of(a: Any, axis: Any) -> Any:
    """As in NumPy, a single number can be reduced along axis 0 or -1."""
    return None if type(axis) is int and axis in (0, -1) and is_single(a) else axis


def total_dtype(a: Any, dtype: Any, out: Any) -> Any:
    """A total that goes into `out` is kept in that precision all along, if it is the greater."""
    is_wider = dtype is None and out is not None and is_inexact(out.dtype)
    return np.result_type(a.dtype, out.dtype) if is_wider else dtype


def _total(op: Op, ufunc: np.ufunc, function: Any) -> None:
    @implements(function)
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        a = as_array(a)
        dtype, settings = total_dtype(a, dtype, out), _settings(_axis_of(a, axis), keepdims)
        result = _cast(op(_masked(_cast(a, dtype), where, bool(ufunc.identity)), **settings), dtype)
        return result if initial is None else ufunc(result, _initial(initial, result.dtype))


def _initial(initial: Any, dtype: Any) -> Any:
    return checked(in_dtype(initial, dtype), not as_array(initial).ndim, "initial= is one number")


def extreme_of(dtype: Any, lowest: bool) -> Any:
    """Return the number that no other of this dtype is below, or above."""
    if is_inexact(dtype):
        infinity = -math.inf if lowest else math.inf
        return complex(infinity, infinity) if is_complex(dtype) else infinity
    return not lowest if is_bool(dtype) else getattr(np.iinfo(dtype), "min" if lowest else "max")


def _extreme(op: Op, ufunc: np.ufunc, *functions: Any) -> None:
    @implements(*functions)
    def extreme(
        a: Any,
        axis: Any = None,
        *,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        a = _cast(as_array(a), total_dtype(as_array(a), None, out))
        settings = _settings(_axis_of(a, axis), keepdims)
        if initial is None:
            return op(checked(a, where is True, "where= needs an initial= too"), **settings)
        loser = extreme_of(a.dtype, lowest=ufunc is np.maximum)
        result = op(_masked(a, where, loser), if_empty=loser, **settings)
        return ufunc(result, _initial(initial, a.dtype))


def _truth(op: Op, function: Any) -> None:
    @implements(function)
    def truth(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
        a = as_array(a)
        return op(_masked(a, where, function is np.all), **_settings(_axis_of(a, axis), keepdims))


def _position(op: Op, function: Any) -> None:
    @implements(function)
    def position(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        return op(as_array(a), **_settings(_axis_of(as_array(a), axis), keepdims))


_total(reductions.sum_, np.add, np.sum)
_total(reductions.prod, np.multiply, np.prod)
_extreme(reductions.max_, np.maximum, np.max, np.amax)
_extreme(reductions.min_, np.minimum, np.min, np.amin)
_truth(reductions.all_, np.all)
_truth(reductions.any_, np.any)
_position(reductions.argmax, np.argmax)
_position(reductions.argmin, np.argmin)


def _running(ufunc: np.ufunc, function: Any, standard_name: str) -> None:
    @implements(function)
    def running(a: Any, axis: Any = None, dtype: Any = None, *, out: Any = None) -> Any:
        a, axis = with_axis(a, axis)
        dtype = total_dtype(a, dtype, out)
        if ufunc is np.add:
            return _cast(reductions.cumsum(_cast(a, dtype), axis=axis), dtype)
        return ufunc.accumulate(a, axis, dtype)

    @implements(getattr(np, standard_name, None))  # NumPy has it from 2.1 on
    def standard(
        x: Any,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> Any:
        checked(x, axis is not None or x.ndim < 2, "with more than one axis, say which")
        result = running(x, axis, dtype, out=out)
        if not include_initial:
            return result
        edge = np.sum(along(result, axis or 0, slice(0)), axis or 0, result.dtype, keepdims=True)
        return np.concatenate([edge + bool(ufunc.identity), result], axis or 0)


_running(np.add, np.cumsum, "cumulative_sum")
_running(np.multiply, np.cumprod, "cumulative_prod")


def _count(a: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    """How many elements go into each result?"""
    if where is True:
        return math.prod(a.shape[each] for each in axes_of(a, axis))
    return np.sum(broadcast_like(as_mask(where), a), axis, keepdims=keepdims)


def _share(total: Any, count: Any) -> Any:
    """Divide, and keep the total's dtype, even if that holds neither the count nor a fraction."""
    wide = "float32" if is_inexact(total.dtype) else "float64"
    quotient = _cast(total, np.promote_types(total.dtype, wide))
    return _cast(quotient / in_dtype(count, quotient.dtype), total.dtype)


@implements(np.mean)
def _mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    out: Any = None,
    keepdims: bool = False,
    where: Any = True,
) -> Any:
    a = lifted(a, None if where is True else where)[0]
    dtype = total_dtype(a, dtype, out) if not is_half(a.dtype) and is_inexact(a.dtype) else dtype
    if where is True and (dtype is None or is_inexact(np.dtype(dtype))):
        return reductions.mean(_cast(a, dtype), **_settings(axis, keepdims))
    terms = reductions.widened(inexact(a)) if dtype is None else a
    total = np.sum(terms, axis, dtype, keepdims=keepdims, where=where)
    result = _share(total, _count(a, axis, keepdims, where))
    return _cast(result, a.dtype) if dtype is None and is_float(a.dtype) else result


@implements(np.var)
def _var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    if correction is not None and ddof != 0:
        raise InvalidArgumentError("correction= is another name for ddof=. Give only one.")
    ddof, a = ddof if correction is None else correction, lifted(a, mean)[0]
    a = inexact(a) if dtype is None and mean is None else a
    dtype = "float64" if dtype is None and not is_inexact(a.dtype) else dtype
    mean = _mean(a, axis, dtype, keepdims=True, where=where) if mean is None else mean
    centered = _masked(a - mean, where, False)
    if is_complex(a.dtype):
        squares = np.square(elementwise.real(centered)) + np.square(elementwise.imag(centered))
    else:
        squares = np.square(centered)
    if type(ddof) is int and ddof == 0 and where is True:
        return _mean(squares, axis, dtype, keepdims=keepdims)
    freedom = larger(_count(a, axis, keepdims, where) - ddof, 0)
    return _share(np.sum(squares, axis, dtype, keepdims=keepdims), freedom)


def deviation(variance: Any) -> Any:
    return _cast(selection.power_flat_at_zero(variance, 0.5), variance.dtype)


@implements(np.std)
def _std(a: Any, axis: Any = None, dtype: Any = None, **others: Any) -> Any:
    return deviation(_var(a, axis, dtype, **others))


@implements(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a, weights = lifted(a, weights)
    if weights is None:
        result = np.mean(a, axis, keepdims=keepdims)
        total = in_dtype(_count(a, axis, keepdims, True), result.dtype)
    else:
        axes = axes_of(a, axis)
        if weights.ndim != a.ndim:  # they go along the axes, in the order in which those are named
            checked(a, axis is not None and weights.ndim == len(axes), _WEIGHTS)
            others = [each for each in range(a.ndim) if each not in axes]
            weights = np.expand_dims(np.transpose(weights, np.argsort(axes)), others)
        else:
            axes = tuple(range(a.ndim))
        for each in axes:
            weights = checked(weights, weights.shape[each] == a.shape[each], _WEIGHTS)
        weights = _cast(weights, np.result_type(inexact(a).dtype, weights.dtype))
        total = np.sum(weights, axis, keepdims=keepdims)
        total = checked(total, np.all(total != 0), "the weights add up to 0")
        result = np.sum(a * weights, axis, keepdims=keepdims) / total
    return (result, elementwise.copy(broadcast_like(total, result))) if returned else result


@implements(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(as_array(a).astype(bool, copy=False), axis, keepdims=keepdims)
