"""NumPy's functions that reduce, order, choose or compare."""

import math
from typing import Any

import numpy as np

from opscope.core.dtypes import is_complex, is_inexact, is_integer
from opscope.ir.types import could_match
from opscope.ops import reductions, selection
from opscope.ops.definition import Op
from opscope.ops.gathering import nonzero
from opscope.ops.ufunc_methods import accumulate
from opscope.protocol.handle import Handle, as_array, as_operand
from opscope.protocol.table import implements


def _reduction(op: Op, *functions: Any) -> None:
    @implements(*functions)
    def reduce(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        return op(as_array(a), **_settings(axis, keepdims))


def _accumulation(op: Op, function: Any) -> None:
    @implements(function)
    def reduce(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        return _cast(op(_cast(as_array(a), dtype), **_settings(axis, keepdims)), dtype)


def _settings(axis: Any, keepdims: bool) -> dict[str, Any]:
    """Defaults are left out, to keep a program's text short."""
    return ({} if axis is None else {"axis": axis}) | ({"keepdims": True} if keepdims else {})


def _cast(a: Any, dtype: Any) -> Any:
    return a if dtype is None else a.astype(dtype, copy=False)


def _inexact(a: Any) -> Any:
    a = as_array(a)
    return a if is_inexact(a.dtype) else a.astype("float64")


_reduction(reductions.max_, np.max, np.amax)
_reduction(reductions.min_, np.min, np.amin)
_reduction(reductions.all_, np.all)
_reduction(reductions.any_, np.any)
_reduction(reductions.argmax, np.argmax)
_reduction(reductions.argmin, np.argmin)
_accumulation(reductions.sum_, np.sum)
_accumulation(reductions.prod, np.prod)
_accumulation(reductions.mean, np.mean)


@implements(np.cumsum)
def _cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a = _cast(as_array(a), dtype)
    return _cast(reductions.cumsum(np.ravel(a) if axis is None else a, axis=axis or 0), dtype)


@implements(np.cumprod)
def _cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a = np.ravel(as_array(a)) if axis is None else np.atleast_1d(as_array(a))
    a = _cast(a, np.cumprod(np.ones(1, a.dtype), 0, dtype).dtype)
    return accumulate(a, ufunc="multiply", axis=axis or 0)


@implements(np.var)
def _var(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    a = _inexact(a)
    centered = a - np.mean(a, axis, keepdims=True)
    squares = np.square(abs(centered) if is_complex(a.dtype) else centered)
    if ddof == 0:
        return np.mean(squares, axis, keepdims=keepdims)
    axes = range(a.ndim) if axis is None else np.atleast_1d(axis).tolist()
    freedom = math.prod(a.shape[each] for each in axes) - ddof
    total = reductions.widened(np.sum(squares, axis, keepdims=keepdims))
    return (total / (freedom * (freedom > 0))).astype(squares.dtype, copy=False)


@implements(np.std)
def _std(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return selection.power_flat_at_zero(_var(a, axis, ddof=ddof, keepdims=keepdims), 0.5)


@implements(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a, axis)
    a, weights = as_array(a), as_array(weights)
    if not could_match(
        *(x._type.shape if isinstance(x, Handle) else x.shape for x in (a, weights))
    ):
        return NotImplemented
    a = _inexact(a)
    weights = _cast(weights, np.result_type(a.dtype, weights.dtype))
    return np.sum(a * weights, axis) / np.sum(weights, axis)


@implements(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(as_array(a).astype(bool, copy=False), axis, keepdims=keepdims)


@implements(np.median)
def _median(a: Any, axis: int | None = None) -> Any:
    if isinstance(axis, tuple):
        return NotImplemented
    ordered = np.moveaxis(np.sort(_inexact(a), axis), axis or 0, 0)
    length = ordered.shape[0]
    middle = np.mean(ordered[(length - 1) // 2 : length // 2 + 1], 0)
    return selection.where(np.isnan(ordered[-1]), math.nan, middle)


@implements(np.nonzero)
def _nonzero(a: Any) -> Any:
    rows = nonzero(a)
    return tuple(rows[axis] for axis in range(a.ndim))


@implements(np.flatnonzero)
def _flatnonzero(a: Any) -> Any:
    return nonzero(np.ravel(a))[0]


@implements(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return _nonzero(condition)
    condition = as_array(condition).astype(bool, copy=False)
    result = selection.where(condition, *map(as_operand, choices))
    result._is_scalar = False
    return result


@implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, **named: Any) -> Any:
    low, high, a = named.pop("min", a_min), named.pop("max", a_max), as_array(a)
    if named or (low is None and high is None):
        return NotImplemented
    if low is None or high is None:
        return np.minimum(a, high) if low is None else np.maximum(a, low)
    return selection.clip(a, as_operand(low), as_operand(high))


@implements(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    if is_integer(a.dtype) and decimals >= 0:
        return a.copy()
    if not is_inexact(a.dtype):
        return NotImplemented
    factor = 10.0 ** abs(decimals)
    if decimals == 0:
        return np.rint(a)
    return np.rint(a * factor) / factor if decimals > 0 else np.rint(a / factor) * factor


@implements(np.fabs)
def _fabs(x: Any) -> Any:
    x = as_array(x)
    return abs(x.astype(np.result_type(x.dtype, "float16"), copy=False))


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    a, b = as_operand(a), as_operand(b)
    b = _inexact(b) if isinstance(b, Handle | np.ndarray) else b * 1.0
    return (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)


@implements(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return np.all(_isclose(a, b, rtol, atol))


@implements(np.array_equal)
def _array_equal(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return a.shape == b.shape and np.all(a == b)
