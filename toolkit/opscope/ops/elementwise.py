"""Ops that work on each element alone, broadcasting their inputs."""

import importlib
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL, FLOATS, INTEGERS, DType
from opscope.core.payloads import Array
from opscope.dispatch.opdef import Dtypes, OpDef
from opscope.dispatch.registry import register_kernel
from opscope.ops.definition import HOST_ONLY, Namespace, define
from opscope.ops.rules import (
    broadcast,
    common_dtype,
    floating,
    like_function,
    like_ufunc,
    same_shape,
)


def ufunc(name: str, operation: Callable[..., Any] | None = None) -> OpDef:
    """Define the op for one of NumPy's ufuncs.

    `operation` is Python's operator for it, which is many times faster on single numbers.
    """
    function = getattr(np, name)

    def unary(xp: Namespace, x: Array, out: Array = None) -> Array:
        return getattr(xp, name)(x, out=out)

    def binary(xp: Namespace, x: Array, y: Array, out: Array = None) -> Array:
        return getattr(xp, name)(x, y, out=out)

    bare = {function.nin: operation or function}
    if name not in ("maximum", "minimum"):  # these two take `out` only by keyword
        bare[function.nin + 1] = function
    slots = ("x", "y")[: function.nin]
    return define(
        name=name, dtype=like_ufunc(function), shape=broadcast, overwrites=slots, bare=bare
    )(unary if function.nin == 1 else binary)


add = ufunc("add", operator.add)
subtract = ufunc("subtract", operator.sub)
multiply = ufunc("multiply", operator.mul)
divide = ufunc("divide", operator.truediv)
floor_divide = ufunc("floor_divide")
remainder = ufunc("remainder")
fmod = ufunc("fmod")
power = ufunc("power")
maximum = ufunc("maximum")
minimum = ufunc("minimum")
negative = ufunc("negative")
abs_ = ufunc("abs")
sign = ufunc("sign")
square = ufunc("square")
sqrt = ufunc("sqrt")
reciprocal = ufunc("reciprocal")
conjugate = ufunc("conjugate")

exp = ufunc("exp")
expm1 = ufunc("expm1")
log = ufunc("log")
log1p = ufunc("log1p")
log2 = ufunc("log2")
log10 = ufunc("log10")
sin = ufunc("sin")
cos = ufunc("cos")
tan = ufunc("tan")
arcsin = ufunc("arcsin")
arccos = ufunc("arccos")
arctan = ufunc("arctan")
arctan2 = ufunc("arctan2")
sinh = ufunc("sinh")
cosh = ufunc("cosh")
tanh = ufunc("tanh")

for _name in ("floor", "ceil", "rint", "trunc", "isnan", "isinf", "isfinite"):
    ufunc(_name)
for _name in ("logical_and", "logical_or", "logical_xor", "logical_not"):
    ufunc(_name)
for _name in ("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"):
    ufunc(_name)

ufunc("equal", operator.eq)
ufunc("not_equal", operator.ne)
ufunc("less", operator.lt)
ufunc("less_equal", operator.le)
ufunc("greater", operator.gt)
ufunc("greater_equal", operator.ge)


def _where_dtypes(condition: Any, x: Any, y: Any) -> Dtypes:
    if np.dtype(condition) != BOOL:
        raise TypeError("its condition must be bool")
    common = common_dtype(x, y)
    return Dtypes([None, common, common], common)


@define(dtype=_where_dtypes, shape=broadcast)
def where(xp: Namespace, condition: Array, x: Array, y: Array) -> Array:
    return xp.where(condition, x, y)


@define(shape=broadcast, overwrites=("x",))
def clip(xp: Namespace, x: Array, low: Array, high: Array, out: Array = None) -> Array:
    return xp.clip(x, low, high, out=out)


@define(shape=same_shape, dtypes=(*INTEGERS, *FLOATS), overwrites=("x",))
def relu(xp: Namespace, x: Array, out: Array = None) -> Array:
    return xp.maximum(x, 0, out=out)


@define(dtype=floating, shape=same_shape)
def sigmoid(xp: Namespace, x: Array) -> Array:
    # Where exp overflows to infinity the quotient is 0, which is right.
    return 1 / (1 + xp.exp(-x))


@define(dtype=floating, shape=same_shape, dtypes=FLOATS, backends=HOST_ONLY)
def erf(xp: Namespace, x: Array) -> Array:
    """NumPy has no error function, so each element goes through Python's."""
    values = np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size)
    return values.astype(x.dtype).reshape(x.shape)


@register_kernel("erf", "cuda", FLOATS)
def _erf_on_cuda(xp: Namespace, x: Array) -> Array:
    return importlib.import_module("cupyx.scipy.special").erf(x).astype(x.dtype, copy=False)


@define(dtype=like_function(np.real), shape=same_shape, view=True)
def real(xp: Namespace, x: Array) -> Array:
    return x.real


@define(dtype=like_function(np.imag), shape=same_shape, view=True)
def imag(xp: Namespace, x: Array) -> Array:
    return x.imag


@define(shape=same_shape)
def copy(xp: Namespace, x: Array) -> Array:
    return x.copy(order="K")


def _cast_dtypes(x: Any, *, dtype: DType) -> Dtypes:
    return Dtypes([dtype], dtype)


@define(dtype=_cast_dtypes, shape=same_shape, view=True, computes=False)
def cast(xp: Namespace, x: Array, *, dtype: DType) -> Array:
    """The kernel wants its input in the new dtype, so a transform does the work, in plain view."""
    return x
