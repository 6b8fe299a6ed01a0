"""The loop forms of reductions, and of the ops that are made of them, as a softmax is.

A reduction is where fusion ends: its result is stored, by a nest with inner loops.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL, INT64, DType, is_float
from opscope.loops.expressions import (
    Expr,
    Index,
    apply,
    cast,
    constant,
    index,
    product,
    where,
)
from opscope.loops.rules import RULES, Rule, rule_for, transform
from opscope.loops.shapes import axes_of, reshaped
from opscope.loops.tensors import ONE, Loops, Tensor, scalar
from opscope.ops.rules import axis_index, totalled


def _reduction(loops: Loops, op: str, x: Tensor, axis: Any, keepdims: bool = True) -> Tensor:
    axes = axes_of(x, axis)
    result = loops.reduce(op, x, axes)
    left = [size for i, size in enumerate(x.shape) if i not in axes]
    return result if keepdims else reshaped(loops, result, left)


def _reducing(op: str, dtype_of: Callable[[DType], DType] = lambda dtype: dtype) -> Rule:
    def rule(loops: Loops, x: Tensor, *, axis: Any, keepdims: bool, if_empty: Any = None) -> Tensor:
        return _reduction(loops, op, transform(loops, x, dtype_of(x.dtype)), axis, keepdims)

    return rule


RULES["sum"] = _reducing("add", lambda dtype: totalled(dtype).result)
RULES["prod"] = _reducing("multiply", lambda dtype: totalled(dtype).result)
RULES["max"] = _reducing("maximum")
RULES["min"] = _reducing("minimum")
RULES["all"] = _reducing("bitwise_and", lambda dtype: BOOL)
RULES["any"] = _reducing("bitwise_or", lambda dtype: BOOL)


def _position_of(op: str, loops: Loops, x: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    """The least position that holds the best number. A NaN is better than any."""
    axes, best = axes_of(x, axis), _reduction(loops, op, x, axis)
    steps = {i: product(x.shape[j] for j in axes if j > i) for i in axes}
    is_best = loops.map(lambda x, best: x.equals(best) | x.differs(x), x, best)

    def position(at: Sequence[Index]) -> Expr:
        flat = sum((at[i] * step for i, step in steps.items()), index(0))
        return where(is_best.at(*at), flat, np.iinfo(INT64).max)

    return _reduction(loops, "minimum", Tensor(x.shape, INT64, position), axis, keepdims)


RULES["argmax"] = partial(_position_of, "maximum")
RULES["argmin"] = partial(_position_of, "minimum")


@rule_for("mean")
def _mean(loops: Loops, x: Tensor, *, axis: Any, keepdims: bool = True) -> Tensor:
    return _averaged(loops, _reduction(loops, "add", x, axis, keepdims), x, axis)


def _averaged(loops: Loops, total: Tensor, x: Tensor, axis: Any) -> Tensor:
    count = product(x.shape[i] for i in axes_of(x, axis))
    return loops.map(lambda total: total / cast(count, total.dtype), total)


@rule_for("mean_grad")
def _mean_grad(loops: Loops, g: Tensor, like: Tensor, *, axis: Any) -> Tensor:
    kept = [ONE if i in axes_of(like, axis) else size for i, size in enumerate(like.shape)]
    return loops.broadcast(reshaped(loops, _averaged(loops, g, like, axis), kept), like.shape)


@rule_for("norm")
def _norm(loops: Loops, x: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    squares = loops.map(lambda x: x * x, x)
    return loops.map(partial(apply, "sqrt"), _reduction(loops, "add", squares, axis, keepdims))


@rule_for("sum_like")
def _sum_like(loops: Loops, x: Tensor, like: Tensor) -> Tensor:
    sizes = ((ONE,) * len(x.shape) + like.shape)[len(like.shape) :]
    if axes := tuple(i for i, size in enumerate(sizes) if size is ONE and x.shape[i] is not ONE):
        x = _reduction(loops, "add", x, axes)
    elif len(x.shape) > len(like.shape) and is_float(x.dtype):
        x = loops.map(lambda x: x + 0, x)  # even a sum of one term turns -0.0 into 0.0
    return reshaped(loops, x, like.shape)


# Softmax and normalisation


def _shifted(loops: Loops, x: Tensor, axis: Any) -> Tensor:
    """Take the maximum off, so that `exp` cannot overflow."""
    return loops.map(Expr.__sub__, x, _reduction(loops, "maximum", x, axis if x.shape else None))


@rule_for("softmax")
def _softmax(loops: Loops, x: Tensor, *, axis: int) -> Tensor:
    """The exponentials are stored, and then scaled where they lie."""
    y = loops.map(partial(apply, "exp"), _shifted(loops, x, axis))
    if not y.shape:
        return y
    y = loops.stored(y)
    share = loops.map(lambda total: 1 / total, _reduction(loops, "add", y, axis))
    loops.write(y, loops.map(Expr.__mul__, y, share))
    return y


@rule_for("log_softmax")
def _log_softmax(loops: Loops, x: Tensor, *, axis: int) -> Tensor:
    x = _shifted(loops, x, axis)
    total = _reduction(loops, "add", loops.map(partial(apply, "exp"), x), axis if x.shape else None)
    return loops.map(Expr.__sub__, x, loops.map(partial(apply, "log"), total))


def _normalized(loops: Loops, x: Tensor, axis: int, epsilon: float) -> tuple[Tensor, Tensor, Any]:
    axes = tuple(range(axis_index(axis, len(x.shape)), len(x.shape)))
    centered = loops.map(Expr.__sub__, x, loops.stored(_mean(loops, x, axis=axes)))
    variance = _mean(loops, loops.map(lambda x: x * x, centered), axis=axes)
    deviation = loops.stored(loops.map(lambda x: apply("sqrt", x + epsilon), variance))
    return loops.map(Expr.__truediv__, centered, deviation), deviation, axes


@rule_for("layer_norm")
def _layer_norm(
    loops: Loops, x: Tensor, scale: Any, bias: Any, *, axis: int, epsilon: float
) -> Tensor:
    y = _normalized(loops, x, axis, epsilon)[0]
    y = y if scale is None else loops.map(Expr.__mul__, y, scale)
    return y if bias is None else loops.map(Expr.__add__, y, bias)


@rule_for("layer_norm_grad")
def _layer_norm_grad(loops: Loops, g: Tensor, x: Tensor, *, axis: int, epsilon: float) -> Tensor:
    y, deviation, axes = _normalized(loops, x, axis, epsilon)
    means = (loops.stored(_mean(loops, x, axis=axes)) for x in (g, loops.map(Expr.__mul__, g, y)))
    return loops.map(lambda g, y, s, a, b: (g - a - y * b) / s, g, y, deviation, *means)


@rule_for("batch_norm")
def _batch_norm(loops: Loops, x: Tensor, *given: Any, axis: int, epsilon: float) -> Tensor:
    axis = axis_index(axis, len(x.shape))
    spread = [x.shape[axis], *[ONE] * (len(x.shape) - 1 - axis)]
    mean, variance, scale, bias = (each and reshaped(loops, each, spread) for each in given)
    scale = scale or scalar(constant(1, x.dtype))
    factor = loops.map(lambda scale, v: scale / apply("sqrt", v + epsilon), scale, variance)
    y = loops.map(lambda x, mean, factor: (x - mean) * factor, x, mean, factor)
    return y if bias is None else loops.map(Expr.__add__, y, bias)
