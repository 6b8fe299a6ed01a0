"""Ops that combine or order the elements along axes."""

import math
from functools import partial
from typing import Any

import numpy as np

from opscope.core.dtypes import FLOAT64, is_complex, is_inexact
from opscope.core.payloads import Array
from opscope.dispatch.attributes import IntArray, Scalar
from opscope.dispatch.registry import Dtypes
from opscope.dispatch.signature import Metadata
from opscope.ir.opdef import Kind
from opscope.ir.types import Dims
from opscope.ops.definition import NOT_ON_SIM, Namespace, Op, define
from opscope.ops.like import broadcast_like, reshape_like, zeros_like
from opscope.ops.rules import (
    along_an_axis,
    axis_indices,
    gives_indices,
    like_first,
    like_function,
    same_shape,
    second_shape,
    totalled,
)
from opscope.ops.selection import over, where
from opscope.ops.shapes import expand_dims, flip


def _reduced(x: Dims, *, axis: Any, keepdims: bool, **others: Any) -> Dims:
    if axis is None:
        return (1,) * len(x) if keepdims else ()
    gone = axis_indices(axis if isinstance(axis, tuple) else [axis], len(x))
    return tuple(1 if i in gone else size for i, size in enumerate(x) if keepdims or i not in gone)


def _summed(x: Dims, *, axis: IntArray | None, keepdims: bool) -> Dims:
    """As in NumPy, a single number can be summed along axis 0 or -1, and stays as it is."""
    if axis in ((0,), (-1,)) and len(x) == 0:  # in this order, a whole sum needs no rank
        return ()
    return _reduced(x, axis=axis, keepdims=keepdims)


def _reduce_arguments(axis: IntArray | None, keepdims: bool) -> tuple[Any, ...]:
    axes = axis[0] if axis is not None and len(axis) == 1 else axis
    return (axes, None, None, True) if keepdims else (axes,)


@define(
    kind=Kind.REDUCTION,
    dtype=totalled,
    shape=_summed,
    bare={1: np.add.reduce},
    bare_settings=_reduce_arguments,
)
def sum_(xp: Namespace, x: Array, *, axis: IntArray | None = None, keepdims: bool = False) -> Array:
    # x.sum() comes to the same, by way of a Python function that a scalar loop would notice.
    return xp.add.reduce(x, *_reduce_arguments(axis, keepdims))


@define(kind=Kind.REDUCTION, dtype=totalled, shape=_reduced)
def prod(xp: Namespace, x: Array, *, axis: IntArray | None = None, keepdims: bool = False) -> Array:
    return x.prod(axis=axis, keepdims=keepdims)


def _mean_dtypes(x: Any, **attributes: Any) -> Dtypes:
    dtype = np.dtype(x) if is_inexact(np.dtype(x)) else FLOAT64
    return Dtypes([dtype], dtype)


@define(kind=Kind.REDUCTION, dtype=_mean_dtypes, shape=_reduced)
def mean(xp: Namespace, x: Array, *, axis: IntArray | None = None, keepdims: bool = False) -> Array:
    if x.size == 0:  # the same NaN as NumPy's, without its printed warning
        return x.sum(axis=axis, keepdims=keepdims) / 0
    return x.mean(axis=axis, keepdims=keepdims)


def _extreme(name: str) -> Op:
    def kernel(
        xp: Namespace,
        x: Array,
        *,
        axis: IntArray | None = None,
        keepdims: bool = False,
        if_empty: Scalar | None = None,
    ) -> Array:
        """No elements have no extreme: that is an error, unless `if_empty` gives the answer."""
        if x.size == 0 and if_empty is not None:
            return xp.full(_reduced(x.shape, axis=axis, keepdims=keepdims), if_empty, x.dtype)
        return getattr(x, name)(axis=axis, keepdims=keepdims)

    return define(name=name, kind=Kind.REDUCTION, shape=_reduced, can_fail=True)(kernel)


max_, min_ = _extreme("max"), _extreme("min")


@define(kind=Kind.REDUCTION, dtype=like_function(np.all), shape=_reduced)
def all_(xp: Namespace, x: Array, *, axis: IntArray | None = None, keepdims: bool = False) -> Array:
    return x.all(axis=axis, keepdims=keepdims)


@define(kind=Kind.REDUCTION, dtype=like_function(np.any), shape=_reduced)
def any_(xp: Namespace, x: Array, *, axis: IntArray | None = None, keepdims: bool = False) -> Array:
    return x.any(axis=axis, keepdims=keepdims)


@define(kind=Kind.REDUCTION, dtype=gives_indices, shape=_reduced, can_fail=True)
def argmax(xp: Namespace, x: Array, *, axis: int | None = None, keepdims: bool = False) -> Array:
    return x.argmax(axis=axis, keepdims=keepdims)


@define(kind=Kind.REDUCTION, dtype=gives_indices, shape=_reduced, can_fail=True)
def argmin(xp: Namespace, x: Array, *, axis: int | None = None, keepdims: bool = False) -> Array:
    return x.argmin(axis=axis, keepdims=keepdims)


@define(dtype=totalled, shape=along_an_axis, backends=NOT_ON_SIM)
def cumsum(xp: Namespace, x: Array, *, axis: int) -> Array:
    return x.cumsum(axis=axis)


@define(dtype=gives_indices, shape=along_an_axis, backends=NOT_ON_SIM)
def argsort(xp: Namespace, x: Array, *, axis: int = -1, descending: bool = False) -> Array:
    """Equal elements keep their order, in either direction."""
    if not descending:
        return xp.argsort(x, axis=axis, kind="stable")
    backwards = xp.argsort(xp.flip(x, axis), axis=axis, kind="stable")
    return x.shape[axis] - 1 - xp.flip(backwards, axis)


def _norm_dtypes(x: Any, **attributes: Any) -> Dtypes:
    dtype = _mean_dtypes(x).result
    return Dtypes([dtype], np.finfo(dtype).dtype)


@define(kind=Kind.REDUCTION, dtype=_norm_dtypes, shape=_reduced)
def norm(xp: Namespace, x: Array, *, axis: IntArray | None = None, keepdims: bool = False) -> Array:
    """The Euclidean length. It is an op of its own so that its gradient at 0 is 0, and not NaN."""
    if axis is None and x.dtype == np.float16:  # NumPy takes a dot product, which sums in float32
        return xp.sqrt(xp.square(x.astype("float32")).sum(keepdims=keepdims).astype(x.dtype))
    return xp.sqrt(xp.square(xp.abs(x)).sum(axis=axis, keepdims=keepdims))


def widened(x: Any) -> Any:
    """A rule that sums or counts does so in float32 at least. In float16, 2048 + 1 is 2048."""
    return x.astype(np.promote_types(x.dtype, "float32"), copy=False)


def with_axes_kept(g: Array, shape: tuple[int, ...], axis: IntArray | None) -> Array:
    return g.reshape(_reduced(shape, axis=axis, keepdims=True))


def spread(g: Any, x: Any, axis: Any, keepdims: bool) -> Any:
    """Give each element of `x` the number in `g` of the result that it went into."""
    has_gaps = not keepdims and axis is not None and x._type.shape != ()
    return broadcast_like(expand_dims(g, axis=axis) if has_gaps else g, x)


@define(dtype=like_first, shape=second_shape, view=True)
def mean_grad(xp: Namespace, g: Array, like: Metadata, *, axis: IntArray | None) -> Array:
    count = math.prod(like.shape) // max(g.size, 1)
    share = (g.astype(xp.promote_types(g.dtype, "float32")) / count).astype(g.dtype)
    return xp.broadcast_to(with_axes_kept(share, like.shape, axis), like.shape)


@define(shape=same_shape)
def recurrence(
    xp: Namespace, a: Array, b: Array, *, axis: IntArray | None, start: float, backwards: bool
) -> Array:
    """`y[0] = start`, and `y[i + 1] = a[i] * y[i] + b[i]`, through the elements along the axes."""
    axes = sorted(range(a.ndim) if axis is None else axis_indices(axis, a.ndim))
    result, state = xp.empty_like(a), xp.full((), start, a.dtype)
    y, a, b = (xp.moveaxis(each, axes, range(len(axes))) for each in (result, a, b))
    for i in list(np.ndindex(a.shape[: len(axes)]))[:: -1 if backwards else 1]:
        y[i], state = state, a[i] * state + b[i]
    return result


def _carried_back(g: Any, y: Any, a: Any, b: Any, axis: Any, start: Any, backwards: bool) -> Any:
    return recurrence(a, g, axis=axis, start=0, backwards=not backwards)


def _times_the_others(g: Any, x: Any, *, axis: Any) -> Any:
    """The product of all before an element, times that of all after it. Nothing is divided."""
    running = partial(recurrence, x, zeros_like(x), axis=axis, start=1)
    g = reshape_like(g, sum_(x, axis=axis, keepdims=True))
    return g * running(backwards=False) * running(backwards=True)


@define(shape=second_shape, decomposition=_times_the_others)
def prod_grad(xp: Namespace, g: Array, x: Array, *, axis: IntArray | None) -> Array:
    """`g` times the product of the others, even where the whole product overflows or vanishes."""
    axes = list(range(x.ndim) if axis is None else axis_indices(axis, x.ndim))
    last = list(range(x.ndim - len(axes), x.ndim))
    moved = xp.moveaxis(xp.asarray(x, xp.promote_types(x.dtype, "float64")), axes, last)
    rows = moved.reshape(math.prod(moved.shape[: x.ndim - len(axes)]), -1 if x.size else 0)
    others = xp.moveaxis(_of_the_others(xp, rows).reshape(moved.shape), last, axes)
    return (with_axes_kept(g, x.shape, axis) * others).astype(x.dtype)


def _of_the_others(xp: Namespace, rows: Array) -> Array:
    partial_products = rows.cumprod(axis=1)
    sizes = xp.abs(partial_products)
    if ((sizes >= np.finfo("float64").tiny) & (sizes < np.inf)).all():
        return partial_products[:, -1:] / rows

    # Otherwise it is the product of all before an element, times that of all after it. A power of 2
    # is taken out of each factor, such that both stay near 1.
    def scaled(x: Array, exponent: Array) -> Array:
        exponent = exponent.clip(-2044, 2044)  # each half must be a float64
        return x * xp.exp2(exponent // 2) * xp.exp2(exponent - exponent // 2)

    logs = xp.log2(xp.abs(rows))
    running = xp.rint(xp.where(xp.isfinite(logs), logs, 0).cumsum(axis=1))
    exponents = xp.diff(running, axis=1, prepend=0)
    factors, others = scaled(rows, -exponents), xp.ones_like(rows)
    others[:, 1:] = factors[:, :-1].cumprod(axis=1)
    others[:, :-1] *= factors[:, :0:-1].cumprod(axis=1)[:, ::-1]
    return scaled(others, running[:, -1:] - exponents)


def _extreme_gradient(g: Any, y: Any, x: Any, *, axis: Any, keepdims: bool, if_empty: Any) -> Any:
    """The elements that equal the extreme share its gradient."""
    winners = x == spread(y, x, axis, keepdims)
    g = widened(g)
    share = g / sum_(winners, axis=axis, keepdims=keepdims).astype(g.dtype)
    return where(winners, spread(share, x, axis, keepdims), 0)


def _norm_gradient(g: Any, y: Any, x: Any, *, axis: Any, keepdims: bool) -> Any:
    direction = x.conj() if is_complex(x.dtype) else x
    return spread(over(g, y), x, axis, keepdims) * direction


def _summed_backwards(g: Any, y: Any, x: Any, *, axis: Any) -> Any:
    return flip(cumsum(flip(widened(g), axis=axis), axis=axis), axis=axis)


norm.gradient(_norm_gradient)
sum_.gradient(lambda g, y, x, axis, keepdims: spread(g, x, axis, keepdims))
mean.gradient(lambda g, y, x, axis, keepdims: mean_grad(g, x, axis=axis))
prod.gradient(lambda g, y, x, axis, keepdims: prod_grad(g, x, axis=axis))
max_.gradient(_extreme_gradient)
min_.gradient(_extreme_gradient)
cumsum.gradient(_summed_backwards)
mean_grad.gradient(lambda gg, y, g, like, axis: reshape_like(mean(gg, axis=axis), g), None)
recurrence.gradient(
    lambda g, y, *rest, **settings: _carried_back(g, y, *rest, **settings) * y, _carried_back
)
