"""NumPy's ufuncs, and casts. In a gradient rule, `g` is the gradient of the result `z`."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from opscope.core.dtypes import DType, is_complex, is_integer
from opscope.core.payloads import Array
from opscope.dispatch.registry import Dtypes
from opscope.ir.opdef import Kind
from opscope.ops.definition import Namespace, Op, define
from opscope.ops.like import unchanged, zeros_like
from opscope.ops.rules import like_function, like_ufunc
from opscope.ops.selection import over, sigmoid


def ufunc(
    name: str, *rules: Callable[..., Any], fast: Callable[..., Any] | None = None, **traits: Any
) -> Op:
    """Define the op for one of NumPy's ufuncs, with a gradient rule for each input.

    `fast` is Python's operator for it, if it has one.
    """
    function = getattr(np, name)

    def unary(xp: Namespace, x: Array, out: Array = None) -> Array:
        return getattr(xp, name)(x, out=out)

    def binary(xp: Namespace, x: Array, y: Array, out: Array = None) -> Array:
        return getattr(xp, name)(x, y, out=out)

    bare = {function.nin: function}
    if name not in ("maximum", "minimum"):  # these two take `out` only by keyword
        bare[function.nin + 1] = function
    slots = ("x", "y")[: function.nin]
    return define(
        name=name,
        dtype=like_ufunc(function),
        kind=Kind.ELEMENTWISE,
        overwrites=slots,
        bare=bare,
        on_numbers=fast,
        **traits,
    )(unary if function.nin == 1 else binary).gradient(*rules)


def flat(g: Any, *others: Any) -> Any:
    """The rule of a function that is constant between its jumps."""
    return zeros_like(g)


def share(g: Any, wins: Any, ties: Any) -> Any:
    """The larger input gets the gradient, and equal ones get half each."""
    return np.where(ties, g / 2, np.where(wins, g, 0))


def _power_base(g: Any, z: Any, x: Any, y: Any) -> Any:
    """`x ** 0` is flat, even at 0, where the formula would give 0 times infinity."""
    may_vary, y = not y._is_constant, y.astype(z.dtype, copy=False)
    is_flat = y == 0
    if may_vary:  # then the formula's own slope along y matters, so it is kept where it can be
        is_flat = is_flat & (abs(x) < np.finfo(z.dtype).tiny)
    return g * y * x ** np.where(is_flat, 1, y - 1)


def _power_exponent(g: Any, z: Any, x: Any, y: Any) -> Any:
    return g * z * log(np.where(x == 0, 1, x.astype(z.dtype, copy=False)))


def _abs(g: Any, z: Any, x: Any) -> Any:
    return g * conjugate(sign(x)) if is_complex(x.dtype) else g * sign(x)


def _sign(g: Any, z: Any, x: Any) -> Any:
    if not is_complex(x.dtype):
        return zeros_like(g)
    return over(g - conjugate(g * z * z), 2 * abs(x))


def _over_squares(top: Any, z: Any, x: Any, y: Any) -> Any:
    """`top / (x * x + y * y)`, without the squares, which could overflow or vanish."""
    length = hypot(x.astype(z.dtype, copy=False), y.astype(z.dtype, copy=False))
    return over(over(top, length), length)


def lead_of(x: Any, y: Any, z: Any) -> Any:
    """`x - y` in the dtype of `z`, except that two equal infinities are level, and not NaN."""
    x, y = x.astype(z.dtype, copy=False), y.astype(z.dtype, copy=False)
    return np.where(np.isinf(x) & (x == y), 0, x - y)


add = ufunc("add", unchanged, unchanged, fast=operator.add)
subtract = ufunc("subtract", unchanged, lambda g, z, x, y: -g, fast=operator.sub)
multiply = ufunc("multiply", lambda g, z, x, y: g * y, lambda g, z, x, y: g * x, fast=operator.mul)
ufunc("divide", lambda g, z, x, y: g / y, lambda g, z, x, y: -g * z / y, fast=operator.truediv)
ufunc("floor_divide", flat, flat)
ufunc("remainder", unchanged, lambda g, z, x, y: -g * (x // y))
ufunc("fmod", unchanged, lambda g, z, x, y: -g * np.trunc(x / y))
# NumPy refuses a negative power of an integer.
ufunc(
    "power", _power_base, _power_exponent, can_fail=lambda op: is_integer(op.results[0].type.dtype)
)
ufunc(
    "maximum",
    lambda g, z, x, y: share(g, x > y, x == y),
    lambda g, z, x, y: share(g, y > x, x == y),
)
ufunc(
    "minimum",
    lambda g, z, x, y: share(g, x < y, x == y),
    lambda g, z, x, y: share(g, y < x, x == y),
)
hypot: Op = ufunc("hypot", lambda g, z, x, y: g * over(x, z), lambda g, z, x, y: g * over(y, z))
ufunc(
    "logaddexp",
    lambda g, z, x, y: g * sigmoid(lead_of(x, y, z)),
    lambda g, z, x, y: g * sigmoid(lead_of(y, x, z)),
)
ufunc(
    "arctan2",
    lambda g, z, x, y: g * _over_squares(y, z, x, y),
    lambda g, z, x, y: -g * _over_squares(x, z, x, y),
)

ufunc("negative", lambda g, z, x: -g)
ufunc("positive", unchanged)
ufunc("abs", _abs)
sign = ufunc("sign", _sign)
square = ufunc("square", lambda g, z, x: 2 * g * x)
sqrt = ufunc("sqrt", lambda g, z, x: g / (2 * z))
ufunc("cbrt", lambda g, z, x: g / (3 * z * z))
ufunc("reciprocal", lambda g, z, x: -g * z * z)
conjugate: Op = ufunc("conjugate", lambda g, z, x: conjugate(g))

exp: Op = ufunc("exp", lambda g, z, x: g * z)
ufunc("exp2", lambda g, z, x: g * z * math.log(2))
ufunc("expm1", lambda g, z, x: g * (z + 1))
log = ufunc("log", lambda g, z, x: g / x)
ufunc("log1p", lambda g, z, x: g / (x + 1))
ufunc("log2", lambda g, z, x: g / (x * math.log(2)))
ufunc("log10", lambda g, z, x: g / (x * math.log(10)))
ufunc("sin", lambda g, z, x: g * np.cos(x))
ufunc("cos", lambda g, z, x: -g * np.sin(x))
ufunc("tan", lambda g, z, x: g * (1 + z * z))
ufunc("arcsin", lambda g, z, x: g / sqrt(1 - x * x))
ufunc("arccos", lambda g, z, x: -g / sqrt(1 - x * x))
ufunc("arctan", lambda g, z, x: g / (1 + x * x))
ufunc("sinh", lambda g, z, x: g * np.cosh(x))
ufunc("cosh", lambda g, z, x: g * np.sinh(x))
ufunc("tanh", lambda g, z, x: g * (1 - z * z))
ufunc("arcsinh", lambda g, z, x: g / np.cosh(z))
ufunc("arccosh", lambda g, z, x: g / np.sinh(z))
ufunc("arctanh", lambda g, z, x: g / (1 - x * x))

for _name in ("floor", "ceil", "rint", "trunc"):
    ufunc(_name, flat)

# These give bools or integers, which carry no gradient.
for _name in ("isnan", "isinf", "isfinite"):
    ufunc(_name)
for _name in ("logical_and", "logical_or", "logical_xor", "logical_not"):
    ufunc(_name)
for _name in ("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"):
    ufunc(_name)
ufunc("equal", fast=operator.eq)
ufunc("not_equal", fast=operator.ne)
ufunc("less", fast=operator.lt)
ufunc("less_equal", fast=operator.le)
ufunc("greater", fast=operator.gt)
ufunc("greater_equal", fast=operator.ge)


@define(dtype=like_function(np.real), kind=Kind.ELEMENTWISE, view=True)
def real(xp: Namespace, x: Array) -> Array:
    return x.real


@define(dtype=like_function(np.imag), kind=Kind.ELEMENTWISE, view=True)
def imag(xp: Namespace, x: Array) -> Array:
    return x.imag


@define(kind=Kind.ELEMENTWISE)
def copy(xp: Namespace, x: Array) -> Array:
    return x.copy(order="K")


@define(kind=Kind.ELEMENTWISE, view=True, computes=False)
def detach(xp: Namespace, x: Array) -> Array:
    """The same data, through which no gradient flows."""
    return x


def _cast_dtypes(x: Any, *, dtype: DType) -> Dtypes:
    return Dtypes([dtype], dtype)


@define(dtype=_cast_dtypes, kind=Kind.ELEMENTWISE, view=True, computes=False)
def cast(xp: Namespace, x: Array, *, dtype: DType) -> Array:
    """The kernel wants its input in the new dtype, so a transform does the work, in plain view."""
    return x


real.gradient(unchanged)
imag.gradient(lambda g, z, x: g * -1j)
copy.gradient(unchanged)
detach.gradient(None)
cast.gradient(unchanged)
