"""Elementwise ops that are not ufuncs: choosing, clamping and activations."""

from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL, FLOATS, INTEGERS, is_float
from opscope.core.payloads import Array
from opscope.dispatch.opdef import Dtypes
from opscope.ops.definition import Namespace, define
from opscope.ops.rules import broadcast, common_dtype, floating, same_shape


def _where_dtypes(condition: Any, x: Any, y: Any) -> Dtypes:
    if np.dtype(condition) != BOOL:
        raise TypeError("its condition must be bool")
    common = common_dtype(x, y)
    return Dtypes([None, common, common], common)


@define(dtype=_where_dtypes, shape=broadcast)
def where(xp: Namespace, condition: Array, x: Array, y: Array) -> Array:
    return xp.where(condition, x, y)


where.gradient(
    None,
    lambda g, z, condition, x, y: where(condition, g, 0),
    lambda g, z, condition, x, y: where(condition, 0, g),
)


@define(shape=broadcast, overwrites=("x",))
def clip(xp: Namespace, x: Array, low: Array, high: Array, out: Array = None) -> Array:
    return x.clip(low, high, out=out)


clip.gradient(
    lambda g, z, x, low, high: where((low <= x) & (x <= high), g, 0),
    lambda g, z, x, low, high: where((x < low) & (low <= high), g, 0),
    lambda g, z, x, low, high: where((high < x) | (high < low), g, 0),
)


@define(shape=same_shape, dtypes=(*INTEGERS, *FLOATS), overwrites=("x",))
def relu(xp: Namespace, x: Array, out: Array = None) -> Array:
    # Given both bounds, clip has a loop that is three times as fast as that of maximum(x, 0).
    return x.clip(0, np.inf if is_float(x.dtype) else None, out=out)


# Going by the result lets the input be freed, or overwritten.
relu.gradient(lambda g, z, x: where(z > 0, g, 0))


@define(dtype=floating, shape=same_shape)
def sigmoid(xp: Namespace, x: Array) -> Array:
    # Where exp overflows to infinity the quotient is 0, which is right.
    return 1 / (1 + xp.exp(-x))


sigmoid.gradient(lambda g, z, x: g * z * (1 - z))
