"""The loop forms of the ops that only rearrange, as `reshape` and `transpose` do.

Each gives a view: a tensor that finds its element in the input, by another index. So most of them
cost a kernel nothing.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from opscope.core.dtypes import INT64
from opscope.loops.expressions import (
    Expr,
    Index,
    index,
    product,
    value_of,
    where,
)
from opscope.loops.rules import RULES, rule_for
from opscope.loops.tensors import ONE, Loops, Tensor, strided
from opscope.ops.definition import op_named
from opscope.ops.rules import axis_index, axis_indices


def axes_of(x: Tensor, axis: Any) -> Sequence[int]:
    if axis is None:
        return range(len(x.shape))
    return axis_indices(axis if isinstance(axis, tuple) else [axis], len(x.shape))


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
        axes = range(len(x.shape))
        return x.view(shape, lambda *at: [at[sources[i]] if i in sources else 0 for i in axes])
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
    named, may_stay = axes_of(x, axis), axis is None or not strict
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
    shape = [x.shape[i] for i in order]
    return x.view(shape, lambda *at: [at[order.index(i)] for i in range(len(at))])


RULES |= {name: partial(_reordering, name) for name in ("transpose", "transpose_grad", "swapaxes")}


@rule_for("flip")
def _flip(loops: Loops, x: Tensor, *, axis: Any) -> Tensor:
    axes, last = axes_of(x, axis), [size - 1 for size in x.shape]
    return x.view(x.shape, lambda *at: [last[i] - j if i in axes else j for i, j in enumerate(at)])


@rule_for("shape")
def _shape(loops: Loops, x: Tensor) -> Tensor:
    def size(at: Sequence[Index]) -> Expr:
        if at[0].number is not None:
            return x.shape[at[0].number]
        result: Expr = x.shape[0]
        for axis, each in enumerate(x.shape):
            result = where(at[0].equals(axis), each, result)
        return result

    return Tensor((loops.size(index(len(x.shape))),), INT64, size)
