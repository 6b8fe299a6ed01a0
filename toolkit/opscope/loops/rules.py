"""The loop form of each op that has one: its result as a lazy tensor, given those of its inputs.

A rule is `rule(loops, *inputs, **attributes)`. Lowering has cast the inputs already, so no rule
thinks about promotion. One that cannot serve a call raises `Unsupported`.

The rules here work element by element. The others are in `shapes.py`, `reductions.py`,
`products.py` and `indexing.py`.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL, FLOAT64, is_float
from opscope.core.layout import Layout, memory_order
from opscope.loops.expressions import (
    Expr,
    apply,
    cast,
    constant,
    index,
    number_of,
    where,
)
from opscope.loops.formulas import FROM_LIBRARY, IN_LINE
from opscope.loops.nests import Assign, Unsupported, While
from opscope.loops.tensors import Loops, Tensor, scalar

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
        numbers = inputs[1:] if name == "where" else inputs
        if len({each.dtype for each in numbers}) > 1 and not name.startswith("logical"):
            raise Unsupported(f"{name} has inputs of different dtypes")
        return loops.map(formula, *inputs)

    RULES[name] = rule


def _logical(op: str, a: Expr, b: Expr) -> Expr:
    return apply(op, cast(a, BOOL), cast(b, BOOL))


_GIVING_BOOLS = ("isnan", "isinf", "isfinite", "signbit")
for _name in (*IN_LINE, *FROM_LIBRARY):
    _elementwise(_name, partial(apply, _name, dtype=BOOL if _name in _GIVING_BOOLS else None))
for _name in ("and", "or", "xor"):
    _elementwise(f"logical_{_name}", partial(_logical, f"bitwise_{_name}"))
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

    def root_or_power(x: Expr, y: Expr) -> Expr:
        """NumPy takes the square root if it can, which differs for -0.0 and for minus infinity."""
        return where(y.equals(0.5), apply("sqrt", x), apply("power", x, y))

    return loops.map(root_or_power, x, y)


@rule_for("transform")
def transform(loops: Loops, x: Tensor, dtype: Any = None, **changes: Any) -> Tensor:
    """A kernel reads any order in memory, so a layout matters only if the tensor is stored."""
    x = x if dtype is None else loops.map(partial(cast, dtype=np.dtype(dtype)), x)
    if "layout" not in changes:
        return x
    order = memory_order(Layout(changes["layout"]), len(x.shape))
    return Tensor(x.shape, x.dtype, x.function, order=order)


@rule_for("zeros_like")
def _zeros_like(loops: Loops, like: Tensor) -> Tensor:
    return loops.broadcast(scalar(constant(0, like.dtype)), like.shape)


@rule_for("full")
def _full(loops: Loops, *, shape: Any, value: Any, dtype: Any) -> Tensor:
    return loops.broadcast(_setting(value, dtype), tuple(loops.size(index(n)) for n in shape))


def _setting(setting: Any, dtype: Any) -> Tensor:
    """A number that is an attribute may come from a tensor."""
    if not isinstance(setting, Tensor):
        return scalar(constant(setting, dtype))
    return scalar(cast(setting.at(*[0] * len(setting.shape)), dtype))


# Optimisers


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

    def correction(beta: Expr, step: Expr) -> Expr:
        return 1 - apply("power", beta, step)

    numbers = [
        number(lambda lr, beta, step: lr / correction(beta, step), "lr", "beta1", "step"),
        number(lambda beta, step: 1 / apply("sqrt", correction(beta, step)), "beta2", "step"),
        *(number(lambda beta: 1 - beta, name) for name in ("beta1", "beta2")),
        *(number(lambda x: x, name) for name in ("beta2", "eps")),
    ]
    numbers = [loops.stored(x) if x.is_computed else x for x in numbers]  # worked out only once
    rate, root, rest1, rest2, beta2, eps = numbers
    m = loops.map(lambda m, g, rest: m + rest * (g - m), m, g, rest1)
    v = loops.map(lambda v, g, beta, rest: beta * v + rest * g * g, v, g, beta2, rest2)
    kept = [m, v] if largest is None else [m, v, loops.map(partial(apply, "maximum"), largest, v)]
    spread = loops.map(lambda v, root, eps: apply("sqrt", v) * root + eps, kept[-1], root, eps)
    return [loops.map(lambda w, rate, m, s: w - rate * m / s, w, rate, m, spread), *kept]
