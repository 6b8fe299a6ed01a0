"""Ops that combine or order the elements along axes."""

from typing import Any

import numpy as np

from opscope.core.dtypes import FLOAT64, REALS
from opscope.core.payloads import Array
from opscope.dispatch.attributes import IntArray
from opscope.dispatch.opdef import Dtypes
from opscope.ir.types import Dims
from opscope.ops.definition import NOT_ON_SIM, Namespace, define
from opscope.ops.rules import axis_index, axis_indices, like_function


def _reduced(x: Dims, *, axis: Any, keepdims: bool) -> Dims:
    if axis is None:
        return (1,) * len(x) if keepdims else ()
    gone = axis_indices(axis if isinstance(axis, tuple) else [axis], len(x))
    return tuple(1 if i in gone else size for i, size in enumerate(x) if keepdims or i not in gone)


def _along(x: Dims, *, axis: int, **attributes: Any) -> Dims:
    axis_index(axis, len(x))
    return x


@define(dtype=like_function(np.sum), shape=_reduced)
def sum_(xp: Namespace, x: Array, *, axis: IntArray | None = None, keepdims: bool = False) -> Array:
    # x.sum() comes to the same, by way of a Python function that a scalar loop would notice.
    return xp.add.reduce(x, axis, None, None, keepdims)


@define(dtype=like_function(np.prod), shape=_reduced)
def prod(xp: Namespace, x: Array, *, axis: IntArray | None = None, keepdims: bool = False) -> Array:
    return x.prod(axis=axis, keepdims=keepdims)


def _mean_dtypes(x: Any, **attributes: Any) -> Dtypes:
    dtype = np.dtype(x) if np.dtype(x).kind in "fc" else FLOAT64
    return Dtypes([dtype], dtype)


@define(dtype=_mean_dtypes, shape=_reduced)
def mean(xp: Namespace, x: Array, *, axis: IntArray | None = None, keepdims: bool = False) -> Array:
    if x.size == 0:  # the same NaN as NumPy's, without its printed warning
        return x.sum(axis=axis, keepdims=keepdims) / 0
    return x.mean(axis=axis, keepdims=keepdims)


@define(shape=_reduced)
def max_(xp: Namespace, x: Array, *, axis: IntArray | None = None, keepdims: bool = False) -> Array:
    return x.max(axis=axis, keepdims=keepdims)


@define(shape=_reduced)
def min_(xp: Namespace, x: Array, *, axis: IntArray | None = None, keepdims: bool = False) -> Array:
    return x.min(axis=axis, keepdims=keepdims)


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
