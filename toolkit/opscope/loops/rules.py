"""The loop form of each op that has one: its result as a lazy tensor, given those of its inputs.

A rule is `rule(loops, *inputs, **attributes)`. Lowering has cast the inputs already, so no rule
thinks about promotion. One that cannot serve a call raises `Unsupported`.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL, FLOAT64, INT64, is_float
from opscope.core.layout import Layout, memory_order
from opscope.loops.expressions import (
    Expr,
    Index,
    apply,
    cast,
    constant,
    index,
    number_of,
    product,
    value_of,
    where,
)
from opscope.loops.formulas import FROM_LIBRARY, IN_LINE
from opscope.loops.nests import Assign, Unsupported, While
from opscope.loops.tensors import ONE, Loops, Tensor, scalar, strided
from opscope.ops.definition import op_named
from opscope.ops.rules import axis_index, axis_indices

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


def rule_for(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


# Element by element


def _elementwise(name: str, formula: Callable[..., Expr]) -> None:
    def rule(loops: Loops, *inputs: Tensor) -> Tensor:
        if len({each.dtype for each in inputs[name == "where" :]}) > 1 and "logical" not in name:
            raise Unsupported(f"{name} has inputs of different dtypes")
        return loops.map(formula, *inputs)

    RULES[name] = rule


for _name in (*IN_LINE, *FROM_LIBRARY):
    _elementwise(
        _name, partial(apply, _name, dtype=BOOL if _name.startswith(("is", "signbit")) else None)
    )
for _name in ("and", "or", "xor"):
    _elementwise(
        f"logical_{_name}",
        lambda a, b, op=_name: apply(f"bitwise_{op}", cast(a, BOOL), cast(b, BOOL)),
    )
_elementwise("logical_not", lambda x: ~cast(x, BOOL))
_elementwise("relu", lambda x: where(x < 0, 0, x))  # -0.0 stays, as in the usual kernel
_elementwise("sigmoid", lambda x: 1 / (1 + apply("exp", -x)))
_elementwise("square", lambda x: x * x)
for _name in ("positive", "copy", "conjugate"):
    _elementwise(_name, lambda x: x)


def by_squaring(loops: Loops, x: Expr, exponent: Expr) -> Expr:
    """Multiply `x`, `x ** 2`, `x ** 4` and so on, as the bits of the exponent say."""
    result, square, bits = map(loops.register, (constant(1, x.dtype), x, exponent))
    go = loops.register(bits > 0)
    trip = [
        Assign(result, where((bits & 1).differs(0), result * square, result)),
        Assign(square, square * square),
        Assign(bits, apply("right_shift", bits, 1)),
        Assign(go, bits > 0),
    ]
    loops.body.append(While(go, trip))
    return result


@rule_for("power")
def _power(loops: Loops, x: Tensor, y: Tensor) -> Tensor:
    exponent = number_of(y.sample)
    if exponent in range(1, 5 if is_float(x.dtype) else 65):
        return loops.map(lambda x, y: reduce(Expr.__mul__, [x] * int(exponent)), x, y)
    if not is_float(x.dtype):
        if x.shape or y.shape:
            raise Unsupported("the power of an array of integers must be a constant from 1 to 64")
        problem = "Integers to negative integer powers are not allowed."
        loops.check(y.at() >= 0, lambda *_: ValueError(problem))
        return scalar(by_squaring(loops, x.at(), y.at()))
    if y.shape:
        return loops.map(partial(apply, "power"), x, y)
    # NumPy takes the square root if it can, which differs for -0.0 and for minus infinity.
    return loops.map(
        lambda x, y: where(y.equals(0.5), apply("sqrt", x), apply("power", x, y)), x, y
    )


@rule_for("transform")
def _transform(loops: Loops, x: Tensor, dtype: Any = None, **order: Any) -> Tensor:
    """A kernel reads any order in memory, so a layout matters only if the tensor is stored."""
    x = x if dtype is None else loops.map(partial(cast, dtype=np.dtype(dtype)), x)
    if "layout" not in order:
        return x
    return Tensor(
        x.shape, x.dtype, x.function, order=memory_order(Layout(order["layout"]), len(x.shape))
    )


@rule_for("zeros_like")
def _zeros_like(loops: Loops, like: Tensor) -> Tensor:
    return loops.broadcast(scalar(constant(0, like.dtype)), like.shape)


@rule_for("full")
def _full(loops: Loops, *, shape: Any, value: Any, dtype: Any) -> Tensor:
    return loops.broadcast(_setting(value, dtype), _sizes(loops, shape))


def _setting(setting: Any, dtype: Any) -> Tensor:
    """A number that is an attribute may come from a tensor."""
    if not isinstance(setting, Tensor):
        return scalar(constant(setting, dtype))
    return scalar(cast(setting.at(*[0] * len(setting.shape)), dtype))


def _sizes(loops: Loops, sizes: Sequence[int]) -> tuple[Index, ...]:
    return tuple(loops.size(index(each)) for each in sizes)


@rule_for("sgd")
def _sgd(loops: Loops, parameter: Tensor, grad: Tensor, *, lr: Any) -> Tensor:
    return loops.map(lambda w, g, lr: w - lr * g, parameter, grad, _setting(lr, grad.dtype))


@rule_for("adam")
def _adam(
    loops: Loops, w: Tensor, g: Tensor, m: Tensor, v: Tensor, largest: Any, **given: Any
) -> Any:
    def number(formula: Callable[..., Expr], *names: str) -> Tensor:
        inputs = (_setting(given[name], FLOAT64) for name in names)
        return loops.map(lambda *numbers: cast(formula(*numbers), w.dtype), *inputs)

    rate = number(
        lambda lr, beta, step: lr / (1 - apply("power", beta, step)), "lr", "beta1", "step"
    )
    root = number(
        lambda beta, step: 1 / apply("sqrt", 1 - apply("power", beta, step)), "beta2", "step"
    )
    rests = [number(lambda beta: 1 - beta, name) for name in ("beta1", "beta2")]
    numbers = [rate, root, *rests, *(number(lambda x: x, name) for name in ("beta2", "eps"))]
    rate, root, rest1, rest2, beta2, eps = (
        loops.stored(x) if x.is_computed else x for x in numbers
    )
    m = loops.map(lambda m, g, rest: m + rest * (g - m), m, g, rest1)
    v = loops.map(lambda v, g, beta, rest: beta * v + rest * g * g, v, g, beta2, rest2)
    kept = [m, v] if largest is None else [m, v, loops.map(partial(apply, "maximum"), largest, v)]
    spread = loops.map(lambda v, root, eps: apply("sqrt", v) * root + eps, kept[-1], root, eps)
    return [loops.map(lambda w, rate, m, s: w - rate * m / s, w, rate, m, spread), *kept]


# Reductions


def _axes(x: Tensor, axis: Any) -> Sequence[int]:
    if axis is None:
        return range(len(x.shape))
    return axis_indices(axis if isinstance(axis, tuple) else [axis], len(x.shape))


def _reduction(loops: Loops, op: str, x: Tensor, axis: Any, keepdims: bool = True) -> Tensor:
    axes = _axes(x, axis)
    result = loops.reduce(op, x, axes)
    return (
        result
        if keepdims
        else reshaped(loops, result, [n for i, n in enumerate(x.shape) if i not in axes])
    )


def _reducing(op: str, dtype_of: Callable[[Any], Any] = lambda dtype: dtype) -> Rule:
    def rule(loops: Loops, x: Tensor, *, axis: Any, keepdims: bool, if_empty: Any = None) -> Tensor:
        return _reduction(loops, op, _transform(loops, x, dtype_of(x.dtype)), axis, keepdims)

    return rule


RULES["sum"] = _reducing("add", lambda dtype: np.zeros(1, dtype).sum().dtype)
RULES["prod"] = _reducing("multiply", lambda dtype: np.zeros(1, dtype).sum().dtype)
RULES["max"], RULES["min"] = _reducing("maximum"), _reducing("minimum")
RULES["all"], RULES["any"] = (
    _reducing(x, lambda dtype: BOOL) for x in ("bitwise_and", "bitwise_or")
)


def _position_of(op: str, loops: Loops, x: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    """The least position that holds the best number. A NaN is better than any."""
    axes, best = _axes(x, axis), _reduction(loops, op, x, axis)
    steps = {i: product(x.shape[j] for j in axes if j > i) for i in axes}
    is_best = loops.map(lambda x, best: x.equals(best) | x.differs(x), x, best)

    def position(at: Sequence[Index]) -> Expr:
        flat = sum((at[i] * step for i, step in steps.items()), index(0))
        return where(is_best.at(*at), flat, np.iinfo(INT64).max)

    return _reduction(loops, "minimum", Tensor(x.shape, INT64, position), axis, keepdims)


RULES["argmax"], RULES["argmin"] = (partial(_position_of, x) for x in ("maximum", "minimum"))


@rule_for("mean")
def _mean(loops: Loops, x: Tensor, *, axis: Any, keepdims: bool = True) -> Tensor:
    return _shared(loops, _reduction(loops, "add", x, axis, keepdims), x, axis)


def _shared(loops: Loops, total: Tensor, x: Tensor, axis: Any) -> Tensor:
    count = product(x.shape[i] for i in _axes(x, axis))
    return loops.map(lambda total: total / cast(count, total.dtype), total)


@rule_for("mean_grad")
def _mean_grad(loops: Loops, g: Tensor, like: Tensor, *, axis: Any) -> Tensor:
    kept = [ONE if i in _axes(like, axis) else size for i, size in enumerate(like.shape)]
    return loops.broadcast(reshaped(loops, _shared(loops, g, like, axis), kept), like.shape)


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


def _shifted(loops: Loops, x: Tensor, axis: Any) -> Tensor:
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


# Views


@rule_for("detach", "real")
def _itself(loops: Loops, x: Tensor) -> Tensor:
    return x


rule_for("keep_gradient")(lambda loops, x, old: x)


@rule_for("ensure_shape")
def _ensure_shape(loops: Loops, x: Tensor, *, shape: Sequence[int]) -> Tensor:
    for size, wanted in zip(x.shape, shape, strict=True):
        loops.same(size, size if wanted == -1 else index(wanted))
    return x


def reshaped(loops: Loops, x: Tensor, shape: Sequence[Index]) -> Tensor:
    """Axes of size 1 come and go for nothing. For any other change, `x` must lie in row-major
    order, or an index of the result would have to be divided up to find the element."""
    shape = tuple(shape)
    old, new = ([i for i, size in enumerate(each) if size is not ONE] for each in (x.shape, shape))
    if [value_of(x.shape[i]) for i in old] == [value_of(shape[i]) for i in new]:
        for i, j in zip(old, new, strict=True):
            loops.same(x.shape[i], shape[j])
        sources = dict(zip(old, new, strict=True))
        return x.view(
            shape, lambda *at: [at[sources[i]] if i in sources else 0 for i in range(len(x.shape))]
        )
    loops.same(product(x.shape), product(shape))
    strides = [product(x.shape[axis + 1 :]) for axis in old]
    if x.sample.op != "load" or [x.sample.args[1].stride(x.counters[i]) for i in old] != strides:
        x = loops.stored(x, range(len(x.shape)))
    buffer, start = x.at(*[0] * len(x.shape)).args
    return strided(buffer, shape, [product(shape[axis + 1 :]) for axis in range(len(shape))], start)


rule_for("reshape_like")(lambda loops, x, like: reshaped(loops, x, like.shape))
rule_for("broadcast_like")(lambda loops, x, like: loops.broadcast(x, like.shape))


@rule_for("reshape")
def _reshape(loops: Loops, x: Tensor, *, shape: Any, copy_zeros: bool, strict: bool) -> Tensor:
    given = [x.shape[i] if n == 0 and copy_zeros else index(n) for i, n in enumerate(shape)]
    rest = product(size for size in given if size.number != -1)
    sizes = [product(x.shape) // rest if size.number == -1 else size for size in given]
    return reshaped(loops, x, [*map(loops.size, sizes)])


@rule_for("flatten")
def _flatten(loops: Loops, x: Tensor, *, start: int, stop: int) -> Tensor:
    shape = x.shape or (ONE,)
    first, last = axis_index(start, len(shape)), axis_index(stop, len(shape)) + 1
    return reshaped(loops, x, [*shape[:first], product(shape[first:last]), *shape[last:]])


@rule_for("expand_dims")
def _expand_dims(loops: Loops, x: Tensor, *, axis: Any) -> Tensor:
    return reshaped(loops, x, [*map(index, op_named("expand_dims").shape_rule(x.shape, axis=axis))])


@rule_for("squeeze")
def _squeeze(loops: Loops, x: Tensor, *, axis: Any, strict: bool) -> Tensor:
    named, may_stay = _axes(x, axis), axis is None or not strict
    left = [n for i, n in enumerate(x.shape) if i not in named or (may_stay and n is not ONE)]
    return reshaped(loops, x, left)


@rule_for("broadcast_to")
def _broadcast_to(loops: Loops, x: Tensor, *, shape: Any, wildcard: bool) -> Tensor:
    own = ((ONE,) * len(shape) + x.shape)[len(x.shape) :]
    sizes = (
        old if wildcard and n == -1 else loops.size(index(n))
        for old, n in zip(own, shape, strict=True)
    )
    return loops.broadcast(x, tuple(sizes))


def _reordering(name: str, loops: Loops, x: Tensor, **attributes: Any) -> Tensor:
    order = op_named(name).shape_rule(tuple(range(len(x.shape))), **attributes)
    return x.view(
        [x.shape[i] for i in order], lambda *at: [at[order.index(i)] for i in range(len(at))]
    )


RULES |= {name: partial(_reordering, name) for name in ("transpose", "transpose_grad", "swapaxes")}


@rule_for("flip")
def _flip(loops: Loops, x: Tensor, *, axis: Any) -> Tensor:
    axes = _axes(x, axis)
    return x.view(
        x.shape, lambda *at: [x.shape[i] - 1 - j if i in axes else j for i, j in enumerate(at)]
    )


@rule_for("shape")
def _shape(loops: Loops, x: Tensor) -> Tensor:
    def size(at: Sequence[Index]) -> Expr:
        if at[0].number is not None:
            return x.shape[at[0].number]
        result: Expr = x.shape[0]
        for axis, each in enumerate(x.shape):
            result = where(at[0].equals(axis), each, result)
        return result

    return Tensor(_sizes(loops, [len(x.shape)]), INT64, size)
