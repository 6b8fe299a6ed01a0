"""Rules for ops that make, copy or convert a tensor."""

import math
from typing import Any

import numpy as np

from opscope.core.dtypes import FLOAT32, FLOAT64, DType, is_float
from opscope.formats.emitter import Emitter, all_known, converted, short
from opscope.formats.paddle.rules.table import rule
from opscope.ir.program import Value

MAX_CONSTANT_SIZE = 8
"""A `full` with more elements is shorter to read as an op than as a list of numbers."""


def filled(b: Emitter, shape: Any, number: Any, dtype: DType) -> Any:
    item = converted(number, dtype)
    if all_known(shape) and 0 < math.prod(shape) <= MAX_CONSTANT_SIZE:
        return b.constant(np.full(shape, item))
    return b.full(shape=shape, value=_as_setting(item.item(), dtype), dtype=dtype)


def _as_setting(number: Any, dtype: DType) -> Any:
    return short(number) if dtype == FLOAT32 and not isinstance(number, Value) else number


def _spread(b: Emitter, value: Value, shape: Any, dtype: DType | None) -> Any:
    if b.known(value) is not None:
        return filled(b, shape, b.known(value).reshape(()), dtype or value.type.dtype)
    single = b.single(value, dtype)
    return single if shape == [] else b.broadcast_to(single, shape=shape)


@rule()
def full(b: Emitter, *, shape: list[int], value: Any, dtype: DType) -> Any:
    return filled(b, shape, value, dtype)


@rule()
def full_int_array(b: Emitter, *, value: list[int], dtype: DType) -> Any:
    return b.constant(converted(value, dtype))


@rule()
def full_like(b: Emitter, x: Value, value: Value, *, dtype: DType | None) -> Any:
    return _spread(b, value, b.sizes(x), x.type.dtype if dtype is None else dtype)


@rule()
def full_with_tensor(b: Emitter, value: Value, shape: Value, *, dtype: DType | None) -> Any:
    return _spread(b, value, b.integers(shape), dtype)


@rule()
def assign_value(
    b: Emitter, target: Value | None = None, *, shape: list[int], dtype: DType, values: list[Any]
) -> Any:
    return b.constant(converted(values, dtype).reshape(shape))


@rule("assign", "assign_out", "share_data")
def assign(b: Emitter, x: Value, target: Value | None = None) -> Any:
    """A value never changes, so it can serve as its own copy."""
    return x


@rule()
def cast(b: Emitter, x: Value, *, dtype: DType) -> Any:
    return b.to(x, dtype)


@rule()
def arange(b: Emitter, first: Value, end: Value, stride: Value, *, dtype: DType) -> Any:
    """Paddle casts the three numbers to the result's dtype, and counts the items in it too."""
    given = (first, end, stride)
    start, stop, step = numbers = [b.scalar(each, dtype) for each in given]
    if not is_float(dtype) or dtype == FLOAT64 or step == 1:
        return b.arange(start=start, stop=stop, step=step, dtype=dtype)
    if all_known(numbers):
        with np.errstate(all="ignore"):
            count = math.ceil((dtype.type(stop) - dtype.type(start)) / dtype.type(step))
        start, stop, step = (_as_setting(number, dtype) for number in numbers)
        if count != math.ceil((stop - start) / step):
            stop = start + (count - 0.5) * step
        return b.arange(start=start, stop=stop, step=step, dtype=dtype)
    start, stop, step = (b.single(each, dtype) for each in given)
    counted = b.arange(stop=b.divide(b.subtract(stop, start), step), dtype=dtype)
    return b.add(b.multiply(counted, step), start)


@rule()
def shape64(b: Emitter, x: Value) -> Any:
    return b.shape(x)


@rule()
def shape(b: Emitter, x: Value) -> Any:
    return b.to(b.shape(x), np.dtype("int32"))


@rule()
def numel(b: Emitter, x: Value) -> Any:
    return b.count(x)
