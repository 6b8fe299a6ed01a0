"""The sharding rules. `spmd.py` says what their labels mean.

Most ops need none of their own: that they are elementwise, or reduce along `axis`, says it all.
A rule is given shapes, in which a size may be None. One that meets what only a run can tell raises
`Undecided` by itself, and the op then counts as having no rule.

>>> rule_of(op_named("sum"))((4,), (4, 6), axis=(1,), keepdims=False).inputs
[(0, 1)]
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opscope.core.payloads import Array
from opscope.dist.spmd import Axes, Labels, Site
from opscope.ir.opdef import Kind
from opscope.ir.types import Dims
from opscope.ops.definition import Op, op_named
from opscope.ops.rules import axis_index, axis_indices, broadcast, product

Rule = Callable[..., Axes | None]


def rule_of(op: Op) -> Rule | None:
    if op.sharding is not None:
        return op.sharding
    if op.kind is Kind.ELEMENTWISE:
        return elementwise
    reduces_by_axis = op.kind is Kind.REDUCTION and "axis" in op.signature.attributes
    return _reduction if reduces_by_axis and op.signature.input_count == 1 else None


def rule_for(*names: str, **changes: Any) -> Callable[[Rule], Rule]:
    """Give these ops a rule. `changes` are further fields of its answer."""

    def register(rule: Rule) -> Rule:
        def changed(*shapes: Any, **attributes: Any) -> Axes | None:
            axes = rule(*shapes, **attributes)
            return axes and replace(axes, **changes)

        for name in names:
            op_named(name).sharding = changed
        return rule

    return register


def numbered(shape: Dims, whole: Sequence[int] = ()) -> Labels:
    return tuple(None if axis in whole else axis for axis in range(len(shape)))


def aligned(shape: Dims | None, full: Dims, labels: Labels) -> Labels | None:
    """Label a tensor that broadcasts to `full`. An axis that is repeated cannot be split."""
    if shape is None:
        return None
    start = len(full) - len(shape)
    pairs = enumerate(shape, start)
    return tuple(None if i < 0 or (n == 1 and full[i] != 1) else labels[i] for i, n in pairs)


ITSELF = ((0,),)
"""Linear in the first input."""

# Element by element


def elementwise(result: Any, *inputs: Dims | None, **attributes: Any) -> Axes:
    full = result[0] if isinstance(result, list) else result
    labels = numbered(full)
    made = [labels] * len(result) if isinstance(result, list) else labels
    return Axes([aligned(x, full, labels) for x in inputs], made)


rule_for("sgd", "adam", "zeros_like")(elementwise)
rule_for("add", "subtract", linear=((0, 1),))(elementwise)
_HANDING_ON = ("negative", "positive", "copy", "detach", "conjugate", "real", "imag")
rule_for(*_HANDING_ON, linear=ITSELF)(elementwise)
rule_for("keep_gradient", "ensure_shape", "require", "broadcast_like", linear=ITSELF)(elementwise)


@rule_for("multiply")
def _multiply(result: Dims, x: Dims, y: Dims) -> Axes:
    """Only a single number can be checked before it scales a pending sum. It must be, since
    `(1 + 0) * inf` is infinite and `1 * inf + 0 * inf` is NaN."""
    linear = [(position,) for position, other in enumerate((y, x)) if other == ()]
    return replace(elementwise(result, x, y), linear=linear[:1])


@rule_for("divide")
def _divide(result: Dims, x: Dims, y: Dims) -> Axes:
    return replace(elementwise(result, x, y), linear=ITSELF * (y == ()))


@rule_for("broadcast_to", linear=ITSELF)
def _broadcast_to(result: Dims, x: Dims, **attributes: Any) -> Axes:
    axes = elementwise(result, x)
    return replace(axes, kernel=lambda xp, site, x, **_: xp.broadcast_to(x, site.result))


# Reductions


def _reduced_axes(x: Dims, axis: Any) -> Sequence[int]:
    if axis is None or not x:
        return range(len(x))
    return axis_indices(axis if isinstance(axis, tuple) else [axis], len(x))


def _reduction(result: Dims, x: Dims, *, axis: Any, may_split: bool = False, **others: Any) -> Axes:
    gone = _reduced_axes(x, axis)
    left = numbered(x, gone)
    left = left if len(result) == len(x) else tuple(each for each in left if each is not None)
    return Axes([numbered(x, () if may_split else gone)], left)


def _share_of_mean(xp: Any, site: Site, x: Array, *, axis: Any, keepdims: bool) -> Array:
    """The mean of the ranks' means would be wrong if their pieces differ in size."""
    total = x.sum(axis, np.promote_types(x.dtype, "float32"), keepdims=keepdims)
    count = math.prod(site.shapes[0][i] for i in _reduced_axes(x.shape, axis))
    return (total / count).astype(x.dtype)


_split_reduction = partial(_reduction, may_split=True)
rule_for("sum", linear=ITSELF)(_split_reduction)
rule_for("mean", linear=ITSELF, kernel=_share_of_mean)(_split_reduction)
rule_for("prod", pending="prod")(_split_reduction)
rule_for("norm", pending="norm")(_split_reduction)
rule_for("max", "any", pending="max")(_split_reduction)
rule_for("min", "all", pending="min")(_split_reduction)


@rule_for("sum_like", linear=ITSELF)
def _sum_like(result: Dims, x: Dims, like: Dims) -> Axes | None:
    left = aligned(like, x, numbered(x))
    return Axes([numbered(x), left], left) if len(like) <= len(x) else None


@rule_for("mean_grad")
def _mean_grad(result: Dims, g: Dims, like: Dims, *, axis: Any) -> Axes:
    gone = _reduced_axes(like, axis)

    def kernel(xp: Any, site: Site, g: Array, like: Any, *, axis: Any) -> Array:
        count = math.prod(site.shapes[1][i] for i in gone)
        share = (g.astype(np.promote_types(g.dtype, "float32")) / count).astype(g.dtype)
        kept = [1 if i in gone else size for i, size in enumerate(like.shape)]
        return xp.broadcast_to(share.reshape(kept), like.shape)

    labels = numbered(like)
    return Axes([_reduction(g, like, axis=axis).result, labels], labels, kernel=kernel)


@rule_for("softmax", "log_softmax", "cumsum", "argsort", "partition", "argpartition", "flip")
@rule_for("accumulate", "softmax_grad", "log_softmax_grad")
def _along(result: Dims, *inputs: Dims, axis: Any, **attributes: Any) -> Axes:
    labels = numbered(result, _reduced_axes(result, axis))
    return Axes([aligned(x, result, labels) for x in inputs], labels)


@rule_for("layer_norm", "layer_norm_grad")
def _layer_norm(result: Dims, *inputs: Any, axis: int, epsilon: float) -> Axes | None:
    if len(result) != len(inputs[0]):
        return None
    return _along(result, *inputs, axis=tuple(range(axis_index(axis, len(result)), len(result))))


@rule_for("tril", "triu")
def _triangle(result: Dims, x: Dims, *, k: int) -> Axes | None:
    return _along(result, x, axis=(-2, -1)) if len(x) > 1 else None


@rule_for("batch_norm")
def _batch_norm(result: Dims, x: Dims, *per_channel: Any, axis: int, epsilon: float) -> Axes:
    return Axes([numbered(x), *[(axis_index(axis, len(x)),)] * len(per_channel)], numbered(x))


# Views


def _reordering(name: str) -> None:
    """The op's shape rule reorders sizes, and will reorder labels just as well."""
    reordered = op_named(name).shape_rule
    rule_for(name, linear=ITSELF)(
        lambda result, x, **order: Axes([numbered(x)], reordered(numbered(x), **order))
    )


for _name in ("transpose", "transpose_grad", "swapaxes"):
    _reordering(_name)


@rule_for("reshape", "flatten", "squeeze", "expand_dims", "reshape_like", linear=ITSELF)
def _reshape(result: Dims, x: Dims, *like: Dims, **attributes: Any) -> Axes:
    """Two axes can share a label if as many elements come before each, or from each on. So of
    `[6, 4]` as `[2, 12]` the first axes can, but only in 2 parts, which divides both 6 and 2."""
    old: list[Hashable] = [None] * len(x)
    new: list[Hashable] = [None] * len(result)
    even: dict[Hashable, int] = {}
    for i, m in enumerate(x):
        for j, n in enumerate(result):
            sides = [(product(x[:i]), product(result[:j])), (product(x[i:]), product(result[j:]))]
            starts_alike = any(a is not None and a == b for a, b in sides)
            if starts_alike and 1 not in (m, n) and old[i] is None and new[j] is None:
                old[i] = new[j] = i
                even[i] = math.gcd(m, n) if m and n and m != n else 0

    def kernel(xp: Any, site: Site, x: Array, *like: Any, **attributes: Any) -> Array:
        return x.reshape(site.result)

    return Axes([tuple(old), *[tuple(new)] * len(like)], tuple(new), even=even, kernel=kernel)


def _through_key(x: Dims, key: Sequence[Any]) -> tuple[Labels, Labels]:
    """Label `x` and `x[key]`. An axis can stay split only if the key takes all of it, in order."""
    parts = [*key] if any(each is ... for each in key) else [*key, ...]
    spare = len(x) - sum(each is not None and each is not ... for each in parts)
    at = next(i for i, each in enumerate(parts) if each is ...)
    old: list[Hashable] = []
    new: list[Hashable] = []
    for part in [*parts[:at], *[slice(None)] * spare, *parts[at + 1 :]]:
        is_slice = isinstance(part, slice)
        is_all = isinstance(part, slice) and part.start is part.stop is part.step is None
        label = len(old) if is_all else None
        old += [label] * (part is not None)
        new += [label] * (part is None or is_slice)
    return tuple(old), tuple(new)


@rule_for("getitem", linear=ITSELF)
def _getitem(result: Dims, x: Dims, *, key: Any) -> Axes:
    old, new = _through_key(x, key)
    return Axes([old], new)


@rule_for("setitem", "additem")
def _setitem(result: Dims, x: Dims, value: Dims, *, key: Any) -> Axes:
    old, new = _through_key(x, key)
    return Axes([old, aligned(value, op_named("getitem").shape_rule(x, key=key), new)], old)


@rule_for("concatenate", "split", "split_like")
def _joining(result: Any, *inputs: Any, axis: int, **attributes: Any) -> Axes | None:
    shapes = [x for each in (result, *inputs) for x in (each if isinstance(each, list) else [each])]
    labels = numbered(shapes[0], [axis_index(axis, len(shapes[0]))])

    def labelled(slot: Any) -> Any:
        return [labels] * len(slot) if isinstance(slot, list) else labels

    return Axes([*map(labelled, inputs)], labelled(result))


@rule_for("stack")
def _stack(result: Dims, tensors: list[Dims], *, axis: int) -> Axes:
    labels = numbered(result, [axis_index(axis, len(result))])
    return Axes([[tuple(x for x in labels if x is not None)] * len(tensors)], labels)


# Products


def _product(x: Dims, y: Dims) -> tuple[Any, Any, Labels]:
    batch = broadcast(x[:-2], y[:-2])
    left, right = ("i", "k")[-len(x) :], ("k", "j")[: len(y)]
    lead = [aligned(each[:-2], batch, numbered(batch)) or () for each in (x, y)]
    return lead[0] + left, lead[1] + right, numbered(batch) + left[:-1] + right[1:]


@rule_for("matmul")
def _matmul(result: Dims, x: Dims, y: Dims) -> Axes:
    *inputs, made = _product(x, y)
    return Axes(inputs, made)


@rule_for("matmul_x_grad")
def _matmul_x_grad(result: Dims, g: Dims, like: Dims, y: Dims) -> Axes:
    left, right, made = _product(like, y)
    return Axes([made, left, right], left)


@rule_for("matmul_y_grad")
def _matmul_y_grad(result: Dims, g: Dims, like: Dims, x: Dims) -> Axes:
    left, right, made = _product(x, like)
    return Axes([made, right, left], right)


def _convolution(rank: int, groups: int, sums_channels: bool = True) -> tuple[Labels, ...]:
    """A window may reach across the edge of a piece, so no spatial axis is split."""
    space, out = (None,) * (rank - 2), "out" if groups == 1 else None
    into = "in" if groups == 1 and sums_channels else None
    return ("batch", into, *space), (out, into, *space), ("batch", out, *space)


@rule_for("conv")
def _conv(result: Dims, x: Dims, weight: Dims, bias: Any, *, groups: int, **others: Any) -> Axes:
    image, filters, made = _convolution(len(x), groups, bias is None)
    return Axes([image, filters, filters[:1]], made)


@rule_for("conv_input_grad")
def _conv_input_grad(result: Dims, *inputs: Dims, groups: int, **others: Any) -> Axes:
    image, filters, made = _convolution(len(result), groups)
    return Axes([made, image, filters], image)


@rule_for("conv_weight_grad")
def _conv_weight_grad(result: Dims, *inputs: Dims, groups: int, **others: Any) -> Axes:
    image, filters, made = _convolution(len(result), groups)
    return Axes([made, filters, image], filters)


@rule_for("max_pool", "avg_pool", "max_pool_grad", "avg_pool_grad", "max_pool_by")
@rule_for("adaptive_avg_pool", "adaptive_avg_pool_grad")
@rule_for("adaptive_max_pool", "adaptive_max_pool_grad")
def _pooling(result: Dims, *inputs: Dims, **attributes: Any) -> Axes:
    labels = numbered(result, range(2, len(result)))
    return Axes([labels] * len(inputs), labels)
