"""Rules for arithmetic, logic, functions and activations."""

from functools import partial, reduce
from typing import Any

import numpy as np

from opscope.core.dtypes import FLOAT64, is_float, is_inexact, is_integer
from opscope.formats.emitter import Emitter, converted
from opscope.formats.paddle.rules.table import rule
from opscope.ir.program import Value
from opscope.nn import composites

_SAME_NAME = (
    *("add", "subtract", "multiply", "floor_divide", "remainder", "maximum", "minimum"),
    *("abs", "sign", "square", "relu", "where", "isnan", "isinf", "isfinite"),
    *("equal", "not_equal", "less_equal", "greater_equal"),
    *("logical_and", "logical_or", "logical_xor", "logical_not"),
    *("bitwise_and", "bitwise_or", "bitwise_xor"),
)
_OTHER_NAME = {"less_than": "less", "greater_than": "greater", "bitwise_not": "invert"}
_IN_FLOATS = (
    *("divide", "reciprocal", "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "erf"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "sigmoid"),
)


def _direct(name: str, b: Emitter, *inputs: Value) -> Any:
    return b.op(name, *inputs)


def _in_floats(name: str, b: Emitter, *inputs: Value) -> Any:
    return b.op(name, *map(b.floating, inputs))


def _rounding(name: str, b: Emitter, x: Value) -> Any:
    return b.op(name, x) if is_float(x.type.dtype) else x


for _name in (*_SAME_NAME, *_OTHER_NAME):
    rule(_name)(partial(_direct, _OTHER_NAME.get(_name, _name)))
for _name in _IN_FLOATS:
    rule(_name)(partial(_in_floats, _name))
for _name in ("sin", "cos", "tan"):
    rule(f"a{_name}")(partial(_in_floats, f"arc{_name}"))
for _name in ("floor", "ceil", "trunc"):
    rule(_name)(partial(_rounding, _name))


@rule()
def round_(b: Emitter, x: Value, *, decimals: int = 0) -> Any:
    if decimals == 0:
        return _rounding("rint", b, x)
    factor = 10.0**decimals
    return b.to(b.divide(b.rint(b.multiply(x, factor)), factor), x.type.dtype)


@rule()
def add_n(b: Emitter, tensors: list[Value]) -> Any:
    return reduce(b.add, tensors)


@rule()
def elementwise_pow(b: Emitter, x: Value, y: Value) -> Any:
    exponents = b.known(y)
    if is_inexact(x.type.dtype) or (exponents is not None and (exponents >= 0).all()):
        return b.power(x, y)
    # NumPy refuses negative powers of integers. Paddle goes through floats, and cuts off.
    return b.to(b.power(b.to(x, FLOAT64), b.to(y, FLOAT64)), x.type.dtype)


@rule()
def pow_(b: Emitter, x: Value, *, y: float) -> Any:
    return elementwise_pow(b, x, b.constant(converted(y, x.type.dtype)))


@rule()
def rsqrt(b: Emitter, x: Value) -> Any:
    return b.reciprocal(b.sqrt(b.floating(x)))


@rule()
def scale(b: Emitter, x: Value, factor: Value, *, bias: float, bias_after_scale: bool) -> Any:
    """The factor and the bias take the dtype of `x` first, so for integers they are cut off."""
    dtype = x.type.dtype
    offset = converted(bias, dtype)
    if offset and not bias_after_scale:
        x = b.add(x, offset)
    factor = b.single(factor, dtype)
    if b.known(factor) != 1:
        x = b.multiply(x, factor)
    return b.add(x, offset) if offset and bias_after_scale else x


@rule()
def increment(b: Emitter, x: Value, *, value: float) -> Any:
    return b.add(x, converted(value, x.type.dtype))


@rule()
def clip(b: Emitter, x: Value, low: Value, high: Value) -> Any:
    dtype = x.type.dtype

    def bound(given: Value) -> Any:
        number = b.scalar(given)
        if isinstance(number, Value) or not is_integer(dtype):
            return b.single(given, dtype)
        # A bound that was left out is saved as a float which the integers cannot hold.
        return int(min(max(number, np.iinfo(dtype).min), np.iinfo(dtype).max))

    return b.clip(x, bound(low), bound(high))


@rule()
def relu6(b: Emitter, x: Value) -> Any:
    return b.clip(x, 0, 6)


@rule()
def leaky_relu(b: Emitter, x: Value, *, negative_slope: float) -> Any:
    x = b.floating(x)
    return b.where(b.greater(x, 0), x, b.multiply(x, negative_slope))


@rule()
def gelu(b: Emitter, x: Value, *, approximate: bool) -> Any:
    return b.compose(composites.gelu, b.floating(x), approximate)


@rule("silu", "swish")
def silu(b: Emitter, x: Value) -> Any:
    x = b.floating(x)
    return b.multiply(x, b.sigmoid(x))


@rule()
def hardsigmoid(b: Emitter, x: Value, *, slope: float, offset: float) -> Any:
    return b.compose(composites.hard_sigmoid, b.floating(x), slope, offset)


@rule()
def hardswish(b: Emitter, x: Value) -> Any:
    return b.compose(composites.hard_swish, b.floating(x))


@rule()
def softmax(b: Emitter, x: Value, *, axis: int) -> Any:
    return b.softmax(b.floating(x), axis=axis)


@rule()
def log_softmax(b: Emitter, x: Value, *, axis: int) -> Any:
    return b.log_softmax(b.floating(x), axis=axis)
