"""Products of vectors and matrices."""

from typing import Any

import numpy as np

from opscope.core.dtypes import is_inexact
from opscope.core.payloads import Array, Hollow
from opscope.dispatch.opdef import Dtypes
from opscope.dispatch.signature import Metadata
from opscope.ir.types import Dims, shape_text
from opscope.ops.definition import NOT_ON_SIM, Namespace, define
from opscope.ops.like import sum_like
from opscope.ops.rules import (
    agreed,
    broadcast,
    common_dtype,
    like_ufunc,
    promoted_around_metadata,
    second_shape,
)
from opscope.ops.shapes import swapaxes


def _multiplied(x: Dims, y: Dims) -> Dims:
    if not x or not y:
        raise ValueError("a single number is no matrix; use multiply")
    inner = [x[-1], y[-2] if len(y) > 1 else y[0]]
    agreed(inner, f"the inner sizes of {shape_text(x)} and {shape_text(y)}")
    columns = y[-1:] if len(y) > 1 else ()
    return (*broadcast(x[:-2], y[:-2]), *x[-2:-1], *columns)


@define(dtype=like_ufunc(np.matmul), shape=_multiplied)
def matmul(xp: Namespace, x: Array, y: Array) -> Array:
    if x.ndim > 2 and y.ndim == 2 and x.size and x.flags.c_contiguous:
        # The batch's rows make one tall matrix, so `y` is read once and not once for each item.
        return xp.matmul(x.reshape(-1, x.shape[-1]), y).reshape(*x.shape[:-1], y.shape[1])
    return xp.matmul(x, y)


def _as_matrices(g: Array, x_shape: Any, y_shape: Any) -> tuple[Array, Any, Any]:
    """A vector on the left counts as one row, and on the right as one column."""
    if len(y_shape) == 1:
        g, y_shape = g[..., None], (*y_shape, 1)
    if len(x_shape) == 1:
        g, x_shape = g[..., None, :], (1, *x_shape)
    return g, x_shape, y_shape


@define(dtype=promoted_around_metadata, shape=second_shape)
def matmul_x_grad(xp: Namespace, g: Array, like: Metadata, y: Array) -> Array:
    g, x_shape, y_shape = _as_matrices(g, like.shape, y.shape)
    batches = xp.matmul(g, y.reshape(y_shape).swapaxes(-1, -2))
    return sum_like.kernel(xp, batches, Hollow(x_shape)).reshape(like.shape)


@define(dtype=promoted_around_metadata, shape=second_shape)
def matmul_y_grad(xp: Namespace, g: Array, like: Metadata, x: Array) -> Array:
    g, x_shape, y_shape = _as_matrices(g, x.shape, like.shape)
    batches = xp.matmul(x.reshape(x_shape).swapaxes(-1, -2), g)
    return sum_like.kernel(xp, batches, Hollow(y_shape)).reshape(like.shape)


matmul.gradient(
    lambda g, z, x, y: matmul_x_grad(g, x, y), lambda g, z, x, y: matmul_y_grad(g, y, x)
)


def _solve_dtypes(a: Any, b: Any) -> Dtypes:
    common = common_dtype(*(each if is_inexact(np.dtype(each)) else "float64" for each in (a, b)))
    return Dtypes([common, common], common)


def _solved(a: Dims, b: Dims) -> Dims:
    if len(a) < 2 or len(b) < 2:
        raise ValueError("both sides must be matrices")
    agreed([a[-1], a[-2], b[-2]], "the matrix's two sizes and the right side's rows")
    return _multiplied(a, b)


_SOLVABLE = ("float32", "float64", "complex64", "complex128")


@define(dtype=_solve_dtypes, shape=_solved, dtypes=_SOLVABLE, backends=NOT_ON_SIM)
def solve(xp: Namespace, a: Array, b: Array) -> Array:
    """The `x` for which `a @ x` is the matrix `b`."""
    _solved(a.shape, b.shape)
    return xp.linalg.solve(a, b)


solve.gradient(
    lambda g, x, a, b: sum_like(-matmul(solve(swapaxes(a), g), swapaxes(x)), a),
    lambda g, x, a, b: sum_like(solve(swapaxes(a), g), b),
)
