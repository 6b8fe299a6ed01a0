"""Pooling to a given size. The windows are as even as they can be, and may overlap."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opscope.core.dtypes import FLOATS, INTEGERS
from opscope.core.payloads import Array
from opscope.dispatch.attributes import IntArray
from opscope.dispatch.signature import Metadata
from opscope.ir.types import Dims
from opscope.ops import shapes
from opscope.ops.definition import Namespace, define
from opscope.ops.rules import (
    agreed,
    floating,
    given_shape,
    like_first,
    promoted_around_metadata,
    second_shape,
)


def _adapted(x: Dims, *, size: IntArray) -> Dims:
    agreed([len(x), len(size) + 2], "the input's rank and the result's")
    sizes = given_shape(shape=size)
    if not sizes or 0 in sizes or 0 in x[2:]:
        raise ValueError("adaptive pooling needs at least one cell on each spatial axis")
    return (*x[:2], *sizes)


def _boxes(shape: tuple[int, ...], size: IntArray) -> Iterator[tuple[Any, Any]]:
    """Yield the key of each cell of the result, with the key of its window in the input."""
    for cell in np.ndindex(*size):
        axes = zip(cell, shape[2:], size, strict=True)
        window = (slice(i * n // steps, -(-(i + 1) * n // steps)) for i, n, steps in axes)
        yield (..., *(slice(i, i + 1) for i in cell)), (..., *window)


def _over_space(x: Array) -> dict[str, Any]:
    return {"axis": tuple(range(2, x.ndim)), "keepdims": True}


def _pooled(xp: Namespace, reduce: Callable[..., Any], x: Array, size: IntArray) -> Array:
    result = xp.empty(_adapted(x.shape, size=size), x.dtype)
    for cell, window in _boxes(x.shape, size):
        result[cell] = reduce(x[window], **_over_space(x))
    return result


@define(dtype=floating, shape=_adapted, dtypes=FLOATS)
def adaptive_avg_pool(xp: Namespace, x: Array, *, size: IntArray) -> Array:
    """`size` is the result's, on each spatial axis."""
    return _pooled(xp, xp.mean, x, size)


@define(shape=_adapted, dtypes=(*INTEGERS, *FLOATS))
def adaptive_max_pool(xp: Namespace, x: Array, *, size: IntArray) -> Array:
    return _pooled(xp, xp.max, x, size)


@define(dtype=like_first, shape=second_shape, dtypes=FLOATS)
def adaptive_avg_pool_grad(xp: Namespace, g: Array, like: Metadata) -> Array:
    total = xp.zeros(like.shape, g.dtype)
    for cell, window in _boxes(like.shape, g.shape[2:]):
        total[window] += g[cell] / int(np.prod(total[window].shape[2:]))
    return total


def _shares(cells: Array) -> Array:
    """The largest cells of a window share it equally."""
    wins = (cells == cells.max(**_over_space(cells))).astype(cells.dtype)
    return wins / wins.sum(**_over_space(cells))


@define(shape=second_shape, dtypes=FLOATS)
def adaptive_max_pool_grad(xp: Namespace, g: Array, x: Array) -> Array:
    total = xp.zeros_like(x)
    for cell, window in _boxes(x.shape, g.shape[2:]):
        total[window] += g[cell] * _shares(x[window])
    return total


@define(dtype=promoted_around_metadata, shape=second_shape, dtypes=FLOATS)
def adaptive_max_pool_by(xp: Namespace, values: Array, like: Metadata, x: Array) -> Array:
    """From each window of `values`, the cells that `adaptive_max_pool` takes from `x`."""
    result = xp.empty(like.shape, x.dtype)
    for cell, window in _boxes(x.shape, like.shape[2:]):
        result[cell] = (values[window] * _shares(x[window])).sum(**_over_space(x))
    return result


def _pooled_like(gg: Any, y: Any, g: Any, like: Any) -> Any:
    return adaptive_avg_pool(gg, size=shapes.shape(g)[2:])


adaptive_avg_pool.gradient(lambda g, y, x, size: adaptive_avg_pool_grad(g, x))
adaptive_max_pool.gradient(lambda g, y, x, size: adaptive_max_pool_grad(g, x))
adaptive_avg_pool_grad.gradient(_pooled_like, None)
adaptive_max_pool_grad.gradient(lambda gg, y, g, x: adaptive_max_pool_by(gg, g, x), None)
adaptive_max_pool_by.gradient(
    lambda g, y, values, like, x: adaptive_max_pool_grad(g, x), None, None
)
