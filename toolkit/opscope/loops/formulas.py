"""NumPy's ufuncs, written in the few operations that a processor has.

A processor has no `maximum` that keeps a NaN, no division that rounds down, and no `exp`. A call of
the C library's `exp` would take the lanes of a vector one by one, so it is a polynomial here.

>>> from opscope.loops.expressions import Var
>>> x = Var("x", dtype=np.dtype("float32"))
>>> expanded(apply("isnan", x, dtype=BOOL)) is x.differs(x)
True
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL, FLOAT32, is_float, is_signed
from opscope.kernels.erf import ERF_COEFFICIENTS
from opscope.loops.expressions import Expr, apply, cast, constant, where

PRIMITIVE = (
    "add", "subtract", "multiply", "divide", "negative", "abs", "sqrt", "copysign", "where",
    "floor", "ceil", "rint", "trunc", "bitwise_and", "bitwise_or", "bitwise_xor",
    "less", "less_equal", "greater", "greater_equal", "equal", "not_equal",
)  # fmt: skip
"""Besides these, a renderer needs `cast`, `bit_cast` and `fma`. It also needs `to_integer`,
`quotient`, `shift_up` and `shift_down`, which are C's `(int)`, `/`, `<<` and `>>`. C leaves those
undefined for some numbers, so the formulas never give them any such."""

FROM_LIBRARY = {
    "sin": "sin", "cos": "cos", "tan": "tan", "sinh": "sinh", "cosh": "cosh", "cbrt": "cbrt",
    "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2", "hypot": "hypot",
    "arcsinh": "asinh", "arccosh": "acosh", "arctanh": "atanh", "exp2": "exp2", "log2": "log2",
    "log10": "log10", "erf": "erf", "erfc": "erfc", "power": "pow", "fmod": "fmod",
}  # fmt: skip
"""What is left to the C library, and its name there."""

FASTER_IN_NUMPY = FROM_LIBRARY.keys() - {"erf", "erfc", "fmod"}
"""NumPy takes a vector of these at a time, so on more than `FEW_ELEMENTS` it is the faster."""

FEW_ELEMENTS = 256

FORMULAS: dict[str, Callable[..., Expr | None]] = {}


def expanded(expr: Expr) -> Expr | None:
    """Return an expression in simpler terms, or None if a renderer must know it by itself."""
    if expr.op == "cast":
        return _to_integer(expr.args[0], expr.dtype)
    if expr.dtype == BOOL and expr.op in _ON_BOOLS:
        return _ON_BOOLS[expr.op](*expr.args)
    if not is_float(expr.dtype) and expr.op in _ON_INTEGERS:
        return _ON_INTEGERS[expr.op](*expr.args)
    return FORMULAS[expr.op](*expr.args) if expr.op in FORMULAS else None


def _formula(function: Callable[..., Expr | None]) -> Callable[..., Any]:
    FORMULAS[function.__name__.removeprefix("_")] = function
    return function


def _bits(x: Expr) -> Expr:
    return apply("bit_cast", x, dtype=f"int{x.dtype.itemsize * 8}")


def _is_nan_or(x: Expr, condition: Expr) -> Expr:
    return x.differs(x) | condition if is_float(x.dtype) else condition


def _if_float(function: Callable[[Expr], Expr], otherwise: bool) -> Callable[[Expr], Expr]:
    return lambda x: function(x) if is_float(x.dtype) else constant(otherwise, BOOL)


FORMULAS |= {
    "maximum": lambda x, y: where(_is_nan_or(x, x > y), x, y),
    "minimum": lambda x, y: where(_is_nan_or(x, x < y), x, y),
    "fmax": lambda x, y: where(_is_nan_or(y, x > y), x, y),
    "fmin": lambda x, y: where(_is_nan_or(y, x < y), x, y),
    "clip": lambda x, low, high: apply("minimum", high, apply("maximum", low, x)),
    "reciprocal": lambda x: 1 / x,
    "invert": lambda x: x ^ constant(-1, x.dtype),
    "isnan": _if_float(lambda x: x.differs(x), False),
    "isinf": _if_float(lambda x: abs(x).equals(np.inf), False),
    "isfinite": _if_float(lambda x: abs(x) < np.inf, True),
    "signbit": lambda x: _bits(x) < 0,
}
_ON_BOOLS: dict[str, Callable[..., Expr]] = {
    "add": partial(apply, "bitwise_or"),
    "multiply": Expr.__and__,
}


@_formula
def _sign(x: Expr) -> Expr:
    return where(x > 0, constant(1, x.dtype), where(x < 0, -1, where(x.equals(0), 0, x)))


# Integers. Dividing by 0 gives 0 in NumPy, and would stop the whole process on a CPU.


def _divided(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """C's quotient and remainder. The least integer over -1 would stop the process too."""
    is_minus_one = y.equals(-1) if is_signed(y.dtype) else constant(False, BOOL)
    safe = where(y.equals(0) | is_minus_one, 1, y)
    quotient = where(is_minus_one, -x, apply("quotient", x, safe))
    return where(y.equals(0), 0, quotient), where(y.equals(0), 0, x - quotient * y)


def _rounded_down(quotient: Expr, rest: Expr, y: Expr) -> tuple[Expr, Expr]:
    is_off = rest.differs(0) & ((rest < 0) ^ (y < 0))
    return where(is_off, quotient - 1, quotient), where(is_off, rest + y, rest)


def _shifted(direction: str, x: Expr, y: Expr) -> Expr:
    """NumPy shifts all the bits out if it is asked to. A processor would wrap the count around."""
    fits = (y >= 0) & (y < x.dtype.itemsize * 8)
    gone = where(x < 0, constant(-1, x.dtype), 0) if direction == "down" else 0
    return where(fits, apply(f"shift_{direction}", x, where(fits, y, 0)), gone)


def _to_integer(x: Expr, dtype: Any) -> Expr | None:
    """For a float that does not fit, NumPy gives whatever the processor does. So we ask NumPy."""
    if not is_float(x.dtype) or is_float(dtype) or dtype == BOOL:
        return None
    wide = np.dtype("int32" if np.can_cast(dtype, "int32") else "int64")
    limit = 2.0 ** (wide.itemsize * 8 - 1)
    with np.errstate(all="ignore"):
        nan, low, high = np.array([np.nan, -np.inf, np.inf], x.dtype).astype(dtype)
    fits = (x >= -limit) & (x < limit)
    odd = where(x > 0, high, where(x < 0, low, constant(nan, dtype)))
    if dtype == np.uint64:  # its upper half is past the end of int64
        upper = apply("to_integer", where((x >= limit) & (x < 2 * limit), x - limit, 0), dtype=wide)
        odd = where((x >= limit) & (x < 2 * limit), cast(upper, dtype) + 2**63, odd)
    return where(fits, cast(apply("to_integer", where(fits, x, 0), dtype=wide), dtype), odd)


_ON_INTEGERS: dict[str, Callable[..., Expr]] = {
    "fma": lambda x, y, z: x * y + z,
    "negative": lambda x: 0 - x,
    "abs": lambda x: where(x < 0, -x, x) if is_signed(x.dtype) else x,
    "floor_divide": lambda x, y: _rounded_down(*_divided(x, y), y)[0],
    "remainder": lambda x, y: _rounded_down(*_divided(x, y), y)[1],
    "fmod": lambda x, y: _divided(x, y)[1],
    "reciprocal": lambda x: cast(1 / cast(x, np.float64), x.dtype),
    "left_shift": partial(_shifted, "up"),
    "right_shift": partial(_shifted, "down"),
    **dict.fromkeys(["floor", "ceil", "trunc"], lambda x: x),
}

# Floats


def _float_division(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """Python's `divmod`, down to the sign of a zero."""
    rest = apply("fmod", x, y)
    quotient, moved = _rounded_down((x - rest) / y, rest, y)
    floor = apply("floor", quotient)
    floor = where(quotient - floor > 0.5, floor + 1, floor)
    floor = where(quotient.equals(0), apply("copysign", 0, x / y), floor)
    return where(y.equals(0), x / y, floor), where(rest.equals(0), apply("copysign", 0, y), moved)


FORMULAS["floor_divide"] = lambda x, y: _float_division(x, y)[0]
FORMULAS["remainder"] = lambda x, y: _float_division(x, y)[1]


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule. The highest power comes first."""
    total = constant(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        total = apply("fma", total, x, coefficient)
    return total


def _between(x: Expr, low: float, high: float) -> Expr:
    """A NaN fails both tests, and so stays."""
    x = where(x < low, low, x)
    return where(x > high, high, x)


_LN2 = 0.693359375, -2.1219444005469058277e-4
_LN2_WIDE = 6.93147180369123816490e-01, 1.90821492927058770002e-10
"""log(2) in two parts. The first has so few digits that a whole number times it is exact."""


def _split_exponent(x: Expr) -> tuple[Expr, Expr]:
    """Return `n` and `exp(r) - 1`, where `x = n * log(2) + r` and `r` is small.

    A number as large as `magic` has no bits for a fraction, so adding it rounds. It also leaves `n`
    in the last bits, as an integer.
    """
    magic = constant(1.5 * 2.0 ** np.finfo(x.dtype).nmant, x.dtype)
    shifted = apply("fma", x, 1 / math.log(2), magic)
    r = x
    for part in _LN2 if x.dtype == FLOAT32 else _LN2_WIDE:
        r = apply("fma", shifted - magic, -part, r)
    terms = [1 / math.factorial(k) for k in range(7 if x.dtype == FLOAT32 else 13, 1, -1)]
    return _bits(shifted) - _bits(magic), apply("fma", r * r, _polynomial(r, terms), r)


def _power_of_two(n: Expr, dtype: Any) -> Expr:
    info = np.finfo(dtype)
    return apply("bit_cast", apply("shift_up", n + (info.maxexp - 1), info.nmant), dtype=dtype)


@_formula
def _exp(x: Expr) -> Expr:
    """`2 ** n` goes on in two halves, since by itself it may be too large or too small a float.

    Where the result is 0, it is not worked out: a processor is very slow to underflow.
    """
    info = np.finfo(x.dtype)
    vanishes = x < math.log(info.smallest_subnormal) - math.log(2)
    x = where(vanishes, 0, x)
    n, rest = _split_exponent(where(x > math.log(info.max) + 1, math.log(info.max) + 1, x))
    half = apply("shift_down", n, 1)
    first = _power_of_two(half, x.dtype)
    return where(vanishes, 0, apply("fma", rest, first, first) * _power_of_two(n - half, x.dtype))


def _exp_less_one(x: Expr) -> Expr:
    """For `x` within about 40 of 0."""
    n, rest = _split_exponent(x)
    scale = _power_of_two(n, x.dtype)
    return apply("fma", rest, scale, scale - 1)


@_formula
def _expm1(x: Expr) -> Expr:
    small = where(x.equals(0), x, _exp_less_one(_between(x, -40, 40)))
    return where(x > 40, apply("exp", x), small)


@_formula
def _tanh(x: Expr) -> Expr:
    grown = _exp_less_one(2 * where(abs(x) > 20, 20, abs(x)))
    return apply("copysign", grown / (grown + 2), x)


@_formula
def _erf(x: Expr) -> Expr | None:
    if x.dtype != FLOAT32:
        return None
    x = _between(x, -4, 4)
    return apply("tanh", x * _polynomial(x * x, ERF_COEFFICIENTS.tolist()))


@_formula
def _log(x: Expr) -> Expr:
    """`x` is `2 ** n * m` with `m` near 1, and `log(m)` is a series in `s = (m - 1) / (m + 1)`."""
    info, is_narrow = np.finfo(x.dtype), x.dtype == FLOAT32
    is_tiny = x < info.tiny
    bits = _bits(where(is_tiny, x * 2.0**64, x))
    power = apply("shift_down", bits - _bits(constant(math.sqrt(0.5), x.dtype)), info.nmant)
    f = apply("bit_cast", bits - apply("shift_up", power, info.nmant), dtype=x.dtype) - 1
    n = cast(cast(power, np.int32), x.dtype) - where(is_tiny, constant(64, x.dtype), 0)
    s = f / (f + 2)
    series = s * s * _polynomial(s * s, [2 / k for k in range(9 if is_narrow else 21, 1, -2)])
    high, low = _LN2 if is_narrow else _LN2_WIDE
    result = apply("fma", n, high, apply("fma", n, low, f - s * (f - series)))
    odd = where(x.equals(0), -np.inf, where(x < 0, np.nan, x))
    return where((x > 0) & (x < np.inf), result, odd)


@_formula
def _log1p(x: Expr) -> Expr:
    """What rounding took from `1 + x` is put back, by the slope of the logarithm there."""
    y = x + 1
    lost = where((y > 0) & (y < np.inf), (x - (y - 1)) / y, 0)
    return where(y.equals(1), x, apply("log", y) + lost)


@_formula
def _logaddexp(x: Expr, y: Expr) -> Expr:
    """Two equal infinities have no difference, so equal numbers are a case of their own."""
    rest = apply("log1p", apply("exp", -abs(x - y)))
    return where(x.equals(y), x + math.log(2), apply("maximum", x, y) + rest)


@_formula
def _power(x: Expr, y: Expr) -> Expr | None:
    """`exp(y * log(x))` loses digits, which a float32 does not miss if it is done in float64."""
    if x.dtype != FLOAT32:
        return None
    size = apply("exp", cast(y, np.float64) * apply("log", cast(abs(x), np.float64)))
    is_one = y.equals(0) | (abs(x).equals(1) & y.equals(y)) | x.equals(1)
    size = where(is_one, 1, cast(size, x.dtype))
    is_whole = apply("floor", y).equals(y)
    is_odd = is_whole & apply("floor", y / 2).differs(y / 2)
    has_no_root = (x < 0) & (x > -np.inf) & ~is_whole
    return where(has_no_root, np.nan, where(is_odd, apply("copysign", size, x), size))


IN_LINE = (*PRIMITIVE, *FORMULAS, "left_shift", "right_shift")
"""The ufuncs that need no call, for floats of 32 bits at least."""
