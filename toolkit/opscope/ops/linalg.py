"""Products of vectors and matrices, and solving a linear system."""

import math
from typing import Any

import numpy as np

from opscope.core.dtypes import is_inexact
from opscope.core.payloads import Array
from opscope.dispatch.registry import Dtypes
from opscope.dispatch.signature import Metadata
from opscope.ir.opdef import Kind
from opscope.ir.types import Dims, covers, shape_text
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


@define(kind=Kind.CONTRACTION, dtype=like_ufunc(np.matmul), shape=_multiplied)
def matmul(xp: Namespace, x: Array, y: Array) -> Array:
    return xp.matmul(x, y)


def _as_matrices(g: Array, x_shape: Any, y_shape: Any) -> tuple[Array, Any, Any]:
    """A vector on the left counts as one row, and on the right as one column."""
    if len(y_shape) == 1:
        g, y_shape = g[..., None], (*y_shape, 1)
    if len(x_shape) == 1:
        g, x_shape = g[..., None, :], (1, *x_shape)
    return g, x_shape, y_shape


def _summed_product(xp: Namespace, a: Array, b: Array, batch: tuple[int, ...]) -> Array:
    """`a @ b`, summed over the batch axes along which `batch` would have been repeated.

    A product sums over its inner axis anyway, so those axes join that one. For a weight shared by
    128 inputs, that makes one matrix and not 128.
    """
    full = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rank, sizes = len(full), (1,) * (len(full) - len(batch)) + batch
    summed = [axis for axis in range(rank) if sizes[axis] != full[axis]]
    kept = [axis for axis in range(rank) if axis not in summed]
    inner = math.prod(full[axis] for axis in summed) * a.shape[-1]

    def as_rows(x: Array) -> Array:
        x = xp.broadcast_to(x, full + x.shape[-2:]).transpose(*kept, *summed, rank, rank + 1)
        return x.reshape(*x.shape[: len(kept)], inner, x.shape[-1])

    return xp.matmul(as_rows(a.swapaxes(-1, -2)).swapaxes(-1, -2), as_rows(b))


_FUSED: dict[str, Any] = {"dtype": promoted_around_metadata, "shape": second_shape}


@define(kind=Kind.CONTRACTION, can_fail=True, **_FUSED)
def matmul_x_grad(xp: Namespace, g: Array, like: Metadata, y: Array) -> Array:
    g, x_shape, y_shape = _as_matrices(g, like.shape, y.shape)
    y = y.reshape(y_shape).swapaxes(-1, -2)
    return _summed_product(xp, g, y, x_shape[:-2]).reshape(like.shape)


@define(kind=Kind.CONTRACTION, can_fail=True, **_FUSED)
def matmul_y_grad(xp: Namespace, g: Array, like: Metadata, x: Array) -> Array:
    g, x_shape, y_shape = _as_matrices(g, x.shape, like.shape)
    x = x.reshape(x_shape).swapaxes(-1, -2)
    return _summed_product(xp, x, g, y_shape[:-2]).reshape(like.shape)


def _is_plain(wanted: Any, other: Any) -> bool:
    """Are both surely matrices, with the wanted one not repeated along the other's batch?

    If not, the shapes of the run decide what to do, and only a kernel sees those.
    """
    ours, theirs = wanted._type.shape or (), other._type.shape or ()
    return len(ours) > 1 and len(theirs) > 1 and covers(ours[:-2], theirs[:-2])


matmul.gradient(
    lambda g, z, x, y: g @ swapaxes(y) if _is_plain(x, y) else matmul_x_grad(g, x, y),
    lambda g, z, x, y: swapaxes(x) @ g if _is_plain(y, x) else matmul_y_grad(g, y, x),
)
matmul_x_grad.gradient(
    lambda gg, z, g, like, y: gg @ y, None, lambda gg, z, g, like, y: matmul_y_grad(g, y, gg)
)
matmul_y_grad.gradient(
    lambda gg, z, g, like, x: x @ gg, None, lambda gg, z, g, like, x: matmul_x_grad(g, x, gg)
)


def _solve_dtypes(a: Any, b: Any) -> Dtypes:
    common = common_dtype(*(each if is_inexact(np.dtype(each)) else "float64" for each in (a, b)))
    return Dtypes([common, common], common)


def _solved(a: Dims, b: Dims) -> Dims:
    if len(a) < 2 or len(b) < 2:
        raise ValueError("both sides must be matrices")
    agreed([a[-1], a[-2], b[-2]], "the matrix's two sizes and the right side's rows")
    return _multiplied(a, b)


SOLVABLE = ("float32", "float64", "complex64", "complex128")


@define(dtype=_solve_dtypes, shape=_solved, dtypes=SOLVABLE, backends=NOT_ON_SIM)
def solve(xp: Namespace, a: Array, b: Array) -> Array:
    """The `x` for which `a @ x` is the matrix `b`."""
    if b.ndim < 2:  # NumPy would take it for a vector
        _solved(a.shape, b.shape)
    return xp.linalg.solve(a, b)


solve.gradient(
    lambda g, x, a, b: sum_like(-matmul(solve(swapaxes(a), g), swapaxes(x)), a),
    lambda g, x, a, b: sum_like(solve(swapaxes(a), g), b),
)
