"""Ops that combine or order the elements along axes."""

import math
from typing import Any

import numpy as np

from opscope.core.dtypes import FLOAT64, REALS, is_complex, is_inexact
from opscope.core.payloads import Array
from opscope.dispatch.attributes import IntArray, Scalar
from opscope.dispatch.opdef import Dtypes
from opscope.dispatch.signature import Metadata
from opscope.ir.types import Dims
from opscope.ops.definition import NOT_ON_SIM, Namespace, Op, define
from opscope.ops.rules import (
    axis_index,
    axis_indices,
    like_first,
    like_function,
    second_shape,
)
from opscope.ops.selection import where
from opscope.ops.shapes import flip


def _reduced(x: Dims, *, axis: Any, keepdims: bool, **others: Any) -> Dims:
    if axis is None:
        return (1,) * len(x) if keepdims else ()
    gone = axis_indices(axis if isinstance(axis, tuple) else [axis], len(x))
    return tuple(1 if i in gone else size for i, size in enumerate(x) if keepdims or i not in gone)


def _along(x: Dims, *, axis: int, **attributes: Any) -> Dims:
    axis_index(axis, len(x))
    return x


def _reduce_arguments(axis: IntArray | None, keepdims: bool) -> tuple[Any, ...]:
    return (axis, None, None, True) if keepdims else (axis,)


@define(
    dtype=like_function(np.sum),
    shape=_reduced,
    bare={1: np.add.reduce},
    bare_settings=_reduce_arguments,
)
def sum_(xp: Namespace, x: Array, *, axis: IntArray | None = None, keepdims: bool = False) -> Array:
    # x.sum() comes to the same, by way of a Python function that a scalar loop would notice.
    return xp.add.reduce(x, axis, None, None, keepdims)


@define(dtype=like_function(np.prod), shape=_reduced)
def prod(xp: Namespace, x: Array, *, axis: IntArray | None = None, keepdims: bool = False) -> Array:
    return x.prod(axis=axis, keepdims=keepdims)


def _mean_dtypes(x: Any, **attributes: Any) -> Dtypes:
    dtype = np.dtype(x) if is_inexact(np.dtype(x)) else FLOAT64
    return Dtypes([dtype], dtype)


@define(dtype=_mean_dtypes, shape=_reduced)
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

    return define(name=name, shape=_reduced)(kernel)


max_, min_ = _extreme("max"), _extreme("min")


@define(dtype=like_function(np.all), shape=_reduced)
def all_(xp: Namespace, x: Array, *, axis: IntArray | None = None, keepdims: bool = False) -> Array:
    return x.all(axis=axis, keepdims=keepdims)


@define(dtype=like_function(np.any), shape=_reduced)
def any_(xp: Namespace, x: Array, *, axis: IntArray | None = None, keepdims: bool = False) -> Array:
    return x.any(axis=axis, keepdims=keepdims)


@define(dtype=like_function(np.argmax), shape=_reduced)
def argmax(xp: Namespace, x: Array, *, axis: int | None = None, keepdims: bool = False) -> Array:
    return x.argmax(axis=axis, keepdims=keepdims)


@define(dtype=like_function(np.argmin), shape=_reduced)
def argmin(xp: Namespace, x: Array, *, axis: int | None = None, keepdims: bool = False) -> Array:
    return x.argmin(axis=axis, keepdims=keepdims)


@define(dtype=like_function(np.cumsum), shape=_along, backends=NOT_ON_SIM)
def cumsum(xp: Namespace, x: Array, *, axis: int) -> Array:
    return x.cumsum(axis=axis)


@define(dtype=like_function(np.argsort), shape=_along, dtypes=REALS, backends=NOT_ON_SIM)
def argsort(xp: Namespace, x: Array, *, axis: int = -1, descending: bool = False) -> Array:
    """Equal elements keep their order, in either direction."""
    if not descending:
        return xp.argsort(x, axis=axis, kind="stable")
    backwards = xp.argsort(xp.flip(x, axis), axis=axis, kind="stable")
    return x.shape[axis] - 1 - xp.flip(backwards, axis)


def _norm_dtypes(x: Any, **attributes: Any) -> Dtypes:
    dtype = _mean_dtypes(x).result
    return Dtypes([dtype], np.finfo(dtype).dtype)


@define(dtype=_norm_dtypes, shape=_reduced)
def norm(xp: Namespace, x: Array, *, axis: IntArray | None = None, keepdims: bool = False) -> Array:
    """The Euclidean length. It is an op of its own so that its gradient at 0 is 0, and not NaN."""
    return xp.sqrt(xp.square(xp.abs(x)).sum(axis=axis, keepdims=keepdims))


def _with_axes_kept(g: Array, shape: tuple[int, ...], axis: IntArray | None) -> Array:
    return g.reshape(_reduced(shape, axis=axis, keepdims=True))


@define(dtype=like_first, shape=second_shape, view=True)
def sum_grad(xp: Namespace, g: Array, like: Metadata, *, axis: IntArray | None) -> Array:
    return xp.broadcast_to(_with_axes_kept(g, like.shape, axis), like.shape)


@define(dtype=like_first, shape=second_shape, view=True)
def mean_grad(xp: Namespace, g: Array, like: Metadata, *, axis: IntArray | None) -> Array:
    count = math.prod(like.shape) // max(g.size, 1)
    share = (g.astype(xp.promote_types(g.dtype, "float32")) / count).astype(g.dtype)
    return xp.broadcast_to(_with_axes_kept(share, like.shape, axis), like.shape)


@define(shape=second_shape)
def prod_grad(xp: Namespace, g: Array, x: Array, *, axis: IntArray | None) -> Array:
    # The product of the others. Dividing the whole product by x would give NaN at a zero.
    is_zero = x == 0
    nonzero = xp.where(is_zero, xp.ones_like(x), x)
    other_zeros = is_zero.sum(axis=axis, keepdims=True) - is_zero
    others = nonzero.prod(axis=axis, keepdims=True) / nonzero
    return _with_axes_kept(g, x.shape, axis) * xp.where(other_zeros > 0, xp.zeros_like(x), others)


def _extreme_gradient(g: Any, y: Any, x: Any, *, axis: Any, keepdims: bool, if_empty: Any) -> Any:
    """The elements that equal the extreme share its gradient."""
    winners = x == sum_grad(y, x, axis=axis)
    share = g / sum_(winners, axis=axis, keepdims=keepdims).astype(g.dtype)
    return where(winners, sum_grad(share, x, axis=axis), 0)


def _norm_gradient(g: Any, y: Any, x: Any, *, axis: Any, keepdims: bool) -> Any:
    return sum_grad(where(y == 0, 0, g / y), x, axis=axis) * (
        x.conj() if is_complex(x.dtype) else x
    )


norm.gradient(_norm_gradient)
sum_.gradient(lambda g, y, x, axis, keepdims: sum_grad(g, x, axis=axis))
mean.gradient(lambda g, y, x, axis, keepdims: mean_grad(g, x, axis=axis))
prod.gradient(lambda g, y, x, axis, keepdims: prod_grad(g, x, axis=axis))
max_.gradient(_extreme_gradient)
min_.gradient(_extreme_gradient)
cumsum.gradient(lambda g, y, x, axis: flip(cumsum(flip(g, axis=axis), axis=axis), axis=axis))
