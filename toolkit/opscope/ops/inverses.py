"""Determinants, and the inverse of a matrix that has none: the pseudo-inverse."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opscope.core.dtypes import is_complex
from opscope.core.payloads import Array
from opscope.dispatch.registry import Dtypes
from opscope.ir.types import Dims
from opscope.ops.definition import HOST_ONLY, Namespace, Op, define
from opscope.ops.factorizations import lapack, svd, svdvals
from opscope.ops.like import broadcast_like
from opscope.ops.linalg import SOLVABLE, solve
from opscope.ops.matrices import (
    adjoint,
    conjugated,
    diagonal_of,
    identity_like,
    is_negligible,
    lapack_dtypes,
    largest,
    rectangle,
    square,
)
from opscope.ops.python_numbers import require
from opscope.ops.reductions import prod_grad
from opscope.ops.rules import agreed
from opscope.ops.selection import where


def inverse(a: Any) -> Any:
    return solve(a, identity_like(a).astype(a.dtype))


@lapack(lambda a: square(a)[:-2], "same")
def det(xp: Namespace, a: Array) -> Array:
    return xp.linalg.det(a)


@lapack(square, "same")
def cofactors(xp: Namespace, a: Array) -> Array:
    """The slope of the determinant by each element. Even a singular matrix has that."""
    determinant = xp.asarray(xp.linalg.det(a))
    is_regular = xp.isfinite(determinant) & (abs(determinant) >= xp.finfo(a.dtype).tiny ** 0.5)
    result = xp.full_like(a, np.nan)
    result[is_regular] = determinant[is_regular][:, None, None] * xp.linalg.inv(a[is_regular]).mT
    # The slow way needs no inverse: a diagonal matrix's cofactors are the products of the others.
    is_hard = ~is_regular & xp.isfinite(a).all((-2, -1))
    u, s, vh = xp.linalg.svd(a[is_hard])
    others = prod_grad.kernel(xp, xp.linalg.det(u @ vh), s.astype(a.dtype), axis=(-1,))
    result[is_hard] = (u.conj() * others[:, None, :]) @ vh.conj()
    return result


def _through_cofactors(g: Any, y: Any, a: Any) -> Any:
    """Between its singular vectors `a` is diagonal, and the determinant's curvature along two
    directions is the product of the singular values of all the others."""
    u, s, vh = svd(a)
    is_diagonal, change = identity_like(a), adjoint(u) @ g @ adjoint(vh)
    ones, rows = broadcast_like(np.ones((), s.dtype), s), where(is_diagonal, 1, s[..., None, :])
    pairs = where(is_diagonal, 0, prod_grad(ones, rows, axis=-1))
    curved = where(is_diagonal, pairs @ diagonal_of(change)[..., None], -pairs * change.mT)
    return det(u @ vh)[..., None, None] * (conjugated(u) @ curved @ conjugated(vh))


@lapack(lambda a: [square(a)[:-2]] * 2, "same", "real")
def slogdet(xp: Namespace, a: Array) -> list[Array]:
    """The determinant's sign, and the logarithm of its size."""
    return list(xp.linalg.slogdet(a))


def _through_slogdet(g: list[Any], results: list[Any], a: Any) -> Any:
    """A real sign only jumps. A complex one turns with the logarithm's imaginary part."""
    slope = g[1] + 1j * (g[0] * results[0]).imag if is_complex(a.dtype) else g[1]
    return slope[..., None, None] * inverse(a).mT


def _with_a_cutoff(shape: Callable[..., Dims]) -> Callable[[Callable[..., Any]], Op]:
    """The last input is the cutoff, which has no say in the dtype."""

    def dtype(*slots: Any) -> Dtypes:
        inputs, result = lapack_dtypes("same")(*slots[:-1])
        return Dtypes([*inputs, None], result)

    return define(dtype=dtype, shape=shape, dtypes=SOLVABLE, backends=HOST_ONLY)


@_with_a_cutoff(lambda a, cutoff: (*rectangle(a)[0], a[-1], a[-2]))
def pinv(xp: Namespace, a: Array, cutoff: Array) -> Array:
    """A singular value of at most `cutoff` times the largest counts as zero."""
    return xp.linalg.pinv(a, cutoff)


def _through_pinv(g: Any, y: Any, a: Any, cutoff: Any) -> Any:
    """The inverse's rule, and two terms for the turning of what `a` can reach and cannot see."""
    s = svdvals(a)
    dropped = largest(where(s > cutoff[..., None] * largest(s, -1), 0, s), -1)[..., None]
    is_exact = np.all(is_negligible(dropped * largest(y), np.ones((), s.dtype)))
    message = "rcond cuts off singular values that are not zero. Use svd to get a gradient for that"
    g = require(g, condition=is_exact, message=message)
    a, y, yh, gh = conjugated(a), conjugated(y), y.mT, adjoint(g)
    left, right = _chain(gh, y, yh), _chain(yh, y, gh)
    return (left - _chain(a, y, left)) + (right - _chain(right, y, a)) - _chain(yh, g, yh)


def _chain(first: Any, second: Any, third: Any) -> Any:
    """Of the two ways to multiply, take the one through the smaller square."""
    rows, columns = (first._type.shape or (None, None))[-2:]
    is_wide = rows is not None and (columns is None or rows < columns)
    return (first @ second) @ third if is_wide else first @ (second @ third)


def _fitted(a: Dims, b: Dims, cutoff: Dims) -> Dims:
    agreed([len(a), len(b), 2], "the ranks of both sides and 2")
    agreed([a[0], b[0]], "the numbers of rows")
    return (a[1], b[1])


@_with_a_cutoff(_fitted)
def lstsq(xp: Namespace, a: Array, b: Array, cutoff: Array) -> Array:
    """The shortest `x` for which `a @ x` is nearest to the matrix `b`. It is `pinv(a) @ b`."""
    return xp.linalg.lstsq(a, b, cutoff.item())[0]


def _lstsq_matrix(g: Any, x: Any, a: Any, b: Any, cutoff: Any) -> Any:
    a = a.astype(x.dtype, copy=False)
    return _through_pinv(g @ b.mT, pinv(a, cutoff), a, cutoff)


det.gradient(lambda g, y, a: g[..., None, None] * cofactors(a))
cofactors.gradient(_through_cofactors)
slogdet.gradient(_through_slogdet)
pinv.gradient(_through_pinv, None)
lstsq.gradient(_lstsq_matrix, lambda g, x, a, b, cutoff: pinv(a, cutoff).mT @ g, None)
