"""Elementwise ops that are not ufuncs: choosing, clamping and activations."""

import math
from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL, FLOATS, INTEGERS
from opscope.core.payloads import Array
from opscope.dispatch.registry import Dtypes
from opscope.ir.opdef import Kind
from opscope.ops.definition import HOST_ONLY, Namespace, define
from opscope.ops.rules import common_dtype, floating


def _where_dtypes(condition: Any, x: Any, y: Any) -> Dtypes:
    if np.dtype(condition) != BOOL:
        raise TypeError("its condition must be bool")
    common = common_dtype(x, y)
    return Dtypes([None, common, common], common)


@define(kind=Kind.ELEMENTWISE, dtype=_where_dtypes)
def where(xp: Namespace, condition: Array, x: Array, y: Array) -> Array:
    return xp.where(condition, x, y)


where.gradient(
    None,
    lambda g, z, condition, x, y: where(condition, g, 0),
    lambda g, z, condition, x, y: where(condition, 0, g),
)


def over(x: Any, y: Any) -> Any:
    """`x / y`, but 0 where `y` is 0. Nothing is divided by 0, or the gradient would still be NaN.

    `abs`, `hypot` and `norm` come to a point at 0, where their formula for the slope is 0 / 0.
    """
    is_zero = y == 0
    return where(is_zero, 0, x / where(is_zero, 1, y))


def power_flat_at_zero(x: Any, exponent: float) -> Any:
    """`x ** exponent`, with a slope of 0 at 0, where that of a root would be infinite.

    The slope of what is under the root of a norm or a deviation is 0 there, and 0 * inf is NaN.
    """
    is_zero = x == 0
    rest = where(is_zero, 1, x)
    power = np.sqrt(rest) if exponent == 0.5 else rest**exponent
    return where(is_zero, 0 if exponent > 0 else math.inf, power)


@define(kind=Kind.ELEMENTWISE, overwrites=("x",))
def clip(xp: Namespace, x: Array, low: Array, high: Array, out: Array = None) -> Array:
    return x.clip(low, high, out=out)


clip.gradient(
    lambda g, z, x, low, high: where((low <= x) & (x <= high), g, 0),
    lambda g, z, x, low, high: where((x < low) & (low <= high), g, 0),
    lambda g, z, x, low, high: where((high < x) | (high < low), g, 0),
)


@define(kind=Kind.ELEMENTWISE, dtypes=(*INTEGERS, *FLOATS), overwrites=("x",))
def relu(xp: Namespace, x: Array, out: Array = None) -> Array:
    return xp.maximum(x, x.dtype.type(0), out=out)


# Going by the result lets the input be freed, or overwritten.
relu.gradient(lambda g, z, x: where(z > 0, g, 0))


@define(kind=Kind.ELEMENTWISE, dtype=floating)
def sigmoid(xp: Namespace, x: Array) -> Array:
    # Where exp overflows to infinity the quotient is 0, which is right.
    return 1 / (1 + xp.exp(-x))


sigmoid.gradient(lambda g, z, x: g * z * (1 - z))


@define(kind=Kind.ELEMENTWISE, dtype=floating, dtypes=FLOATS, backends=HOST_ONLY)
def erf(xp: Namespace, x: Array) -> Array:
    """The error function, which NumPy lacks. In float32 it is within 4 units in the last place."""
    return np.fromiter(map(math.erf, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


erf.gradient(lambda g, z, x: g * np.exp(-x * x) * (2 / math.sqrt(math.pi)))
