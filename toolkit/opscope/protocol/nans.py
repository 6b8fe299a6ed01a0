"""NumPy's functions that replace NaN, or ignore it.

A NaN is replaced before anything is computed from it. Masking the result afterwards would give the
same values, but NaN for a gradient.
"""

from typing import Any

import numpy as np

from opscope.core.dtypes import is_complex, is_inexact
from opscope.core.errors import InvalidTypeError
from opscope.ops import elementwise, selection
from opscope.ops.like import broadcast_like
from opscope.protocol.handle import as_array
from opscope.protocol.operands import as_mask, as_result, checked, in_dtype
from opscope.protocol.statistics import deviation, extreme_of, total_dtype
from opscope.protocol.table import implements


def _replaced(a: Any, fill: Any) -> Any:
    a = as_array(a)
    return selection.where(np.isnan(a), fill, a) if is_inexact(a.dtype) else a


@implements(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    def finite(part: Any) -> Any:
        limits = np.finfo(part.dtype)
        for is_there, fill in [
            (np.isnan(part), nan),
            (part == np.inf, limits.max if posinf is None else posinf),
            (part == -np.inf, limits.min if neginf is None else neginf),
        ]:
            part = selection.where(is_there, in_dtype(fill, part.dtype), part)
        return part

    x = as_array(x)
    if is_complex(x.dtype):
        result = finite(elementwise.real(x)) + 1j * finite(elementwise.imag(x))
    else:
        result = finite(x) if is_inexact(x.dtype) else x
    if copy or x._is_scalar:
        return as_result(result, is_scalar=True)
    x[...] = result
    return x if x.ndim else x[()]


def _counting_nan_as(fill: int, function: Any, plain: Any) -> None:
    @implements(function)
    def reduce(
        a: Any, axis: Any = None, dtype: Any = None, *, out: Any = None, **others: Any
    ) -> Any:
        a = _replaced(a, fill)
        return plain(a, axis, total_dtype(a, dtype, out), **others)


_counting_nan_as(0, np.nansum, np.sum)
_counting_nan_as(0, np.nancumsum, np.cumsum)
_counting_nan_as(1, np.nanprod, np.prod)
_counting_nan_as(1, np.nancumprod, np.cumprod)


def _counted(a: Any, where: Any, dtype: Any = None) -> Any:
    if not is_inexact(a.dtype):
        return where
    if dtype is not None and not is_inexact(np.dtype(dtype)):
        raise InvalidTypeError(f"Floats that may be NaN cannot be averaged as {np.dtype(dtype)}.")
    return ~np.isnan(a) & broadcast_like(as_mask(where), a)


@implements(np.nanmean)
def _nanmean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    a = as_array(a)
    return np.mean(a, axis, dtype, keepdims=keepdims, where=_counted(a, where, dtype))


@implements(np.nanvar)
def _nanvar(
    a: Any, axis: Any = None, dtype: Any = None, *, where: Any = True, **others: Any
) -> Any:
    a = as_array(a)
    counted = _counted(a, where, dtype)
    result = np.var(a, axis, dtype, where=counted, **others)
    if not is_inexact(a.dtype):
        return result
    count = np.sum(counted, axis, keepdims=others.get("keepdims", False))
    return selection.where(count > others.get("correction", others.get("ddof", 0)), result, np.nan)


@implements(np.nanstd)
def _nanstd(a: Any, axis: Any = None, dtype: Any = None, **others: Any) -> Any:
    return deviation(_nanvar(a, axis, dtype, **others))


def _extremes(plain: Any, function: Any, plain_position: Any, position: Any) -> None:
    @implements(function)
    def extreme(
        a: Any, axis: Any = None, *, out: Any = None, keepdims: bool = False, **others: Any
    ) -> Any:
        a = in_dtype(a, total_dtype(as_array(a), None, out))
        filled = _replaced(a, extreme_of(a.dtype, lowest=plain is np.max))
        if not is_inexact(a.dtype) or "initial" in others:
            return plain(filled, axis, keepdims=keepdims, **others)
        is_all_nan = np.all(np.isnan(a), axis, keepdims=keepdims)
        return selection.where(is_all_nan, np.nan, plain(filled, axis, keepdims=keepdims, **others))

    @implements(position)
    def position_of_extreme(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        a = as_array(a)
        has_numbers = ~np.any(np.all(np.isnan(a), axis))
        filled = _replaced(a, -np.inf if plain is np.max else np.inf)
        filled = checked(filled, has_numbers, "a row has nothing but NaN")
        return plain_position(filled, axis, keepdims=keepdims)


_extremes(np.max, np.nanmax, np.argmax, np.nanargmax)
_extremes(np.min, np.nanmin, np.argmin, np.nanargmin)
