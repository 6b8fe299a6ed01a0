"""NumPy's functions that round, compare or classify numbers, and are no ufuncs."""

from typing import Any

import numpy as np

from opscope.core.dtypes import is_bool, is_complex, is_integer
from opscope.core.errors import InvalidTypeError
from opscope.ops import elementwise
from opscope.protocol.handle import Handle, as_array, as_operand
from opscope.protocol.operands import as_result, inexact, is_python_number, lifted
from opscope.protocol.table import implements


@implements(np.round, np.around)
def _round(a: Any, decimals: Any = 0) -> Any:
    a = as_array(a)
    if is_integer(a.dtype) and decimals >= 0:
        return as_result(a.copy(), is_scalar=True)
    if is_complex(a.dtype):
        return _round(elementwise.real(a), decimals) + 1j * _round(elementwise.imag(a), decimals)
    if decimals == 0:
        return np.rint(a)
    if is_bool(a.dtype):
        raise InvalidTypeError("Bools cannot be rounded to a number of digits.")
    factor = 10.0 ** abs(int(decimals))
    rounded = np.rint(a * factor) / factor if decimals > 0 else np.rint(a / factor) * factor
    return rounded.astype(a.dtype, copy=False)


implements(np.fix)(lambda x: np.trunc(x))


@implements(np.fabs)
def _fabs(x: Any) -> Any:
    x = as_array(x)
    return abs(x.astype(np.fabs.resolve_dtypes((x.dtype, None))[0], copy=False))


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b, rtol, atol = map(as_operand, (a, b, rtol, atol))
    b = b * 1.0 if is_python_number(b) else inexact(b)
    is_close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return is_close | (np.isnan(a) & np.isnan(b)) if equal_nan else is_close


@implements(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return np.all(_isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = lifted(a1, a2)
    is_equal: Any = a.ndim == b.ndim
    for ours, theirs in zip(a.shape, b.shape, strict=False):
        is_equal = is_equal & (ours == theirs)
    if is_equal is False:
        return False
    if isinstance(is_equal, Handle):  # the sizes may differ in the run, and that is no error
        a, b = np.ravel(a)[: b.size], np.ravel(b)[: a.size]
    same = (a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b
    return np.all(same) if is_equal is True else np.all(same) & is_equal


@implements(np.array_equiv)
def _array_equiv(a1: Any, a2: Any) -> Any:
    a, b = lifted(a1, a2)
    try:
        np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        return False
    return np.all(a == b)


def _is_infinity(function: Any, infinity: float) -> None:
    @implements(function)
    def is_infinity(x: Any) -> Any:
        if is_complex(as_array(x).dtype):
            raise InvalidTypeError("A complex infinity has no sign.")
        return as_array(x) == infinity


_is_infinity(np.isposinf, np.inf)
_is_infinity(np.isneginf, -np.inf)
implements(np.isreal)(lambda x: elementwise.imag(as_array(x)) == 0)
implements(np.iscomplex)(lambda x: elementwise.imag(as_array(x)) != 0)
