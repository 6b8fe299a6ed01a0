"""A matrix as a product of simpler ones: Cholesky, QR, eigenvalues and singular values.

The kernels are NumPy's, on the host. Which sign an eigenvector has is the library's choice, and a
result must not depend on the place.

Each rule comes from differentiating the product, as in `dA = dL Lᴴ + L dLᴴ`, and solving for the
change in each factor. A complex gradient reaches a rule conjugated (see `gradients.py`), so the
rules conjugate the factors too, and are then the formulas of the textbooks.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from opscope.core.dtypes import is_complex
from opscope.core.payloads import Array
from opscope.dispatch.attributes import UNKNOWN
from opscope.ir.types import Dims
from opscope.ops.definition import HOST_ONLY, Namespace, Op, define
from opscope.ops.indexing import tril
from opscope.ops.joining import concatenate
from opscope.ops.linalg import SOLVABLE, solve
from opscope.ops.matrices import (
    adjoint,
    conjugated,
    diagonal_of,
    hermitian_from_lower,
    identity_like,
    is_negligible,
    lapack_dtypes,
    largest,
    rectangle,
    size_of,
    square,
)
from opscope.ops.python_numbers import require
from opscope.ops.selection import over, where


def lapack(shape: Callable[..., Any], *results: str) -> Callable[[Callable[..., Any]], Op]:
    """Define an op that NumPy hands to LAPACK. `results` name their dtypes."""

    def of_each(a: Dims, *others: Any, **attributes: Any) -> Any:
        return [None] * len(results) if a is UNKNOWN else shape(a, *others, **attributes)

    return define(
        dtype=lapack_dtypes(*results),
        shape=of_each if len(results) > 1 else shape,
        dtypes=SOLVABLE,
        backends=HOST_ONLY,
    )


# Cholesky and QR


@lapack(square, "same")
def cholesky(xp: Namespace, a: Array) -> Array:
    """The lower triangular `L` with `a = L @ Lᴴ`. Only the lower triangle of `a` is read."""
    return xp.linalg.cholesky(a)


def _onto_lower(g: Any) -> Any:
    """An element below the diagonal also stood for its mirror image, so it gets both gradients."""
    return tril(g + adjoint(g), k=-1) + where(identity_like(g), g.real, 0)


def _through_cholesky(g: Any, factor: Any, a: Any) -> Any:
    upper = factor.mT
    middle = hermitian_from_lower(upper @ g) / 2
    return _onto_lower(solve(upper, adjoint(solve(upper, middle))))


def _qr_shapes(a: Dims, *, complete: bool) -> list[Dims]:
    batch, rows, columns, rank = rectangle(a)
    inner = rows if complete else rank
    return [(*batch, rows, inner), (*batch, inner, columns)]


@lapack(_qr_shapes, "same", "same")
def qr(xp: Namespace, a: Array, *, complete: bool = False) -> list[Array]:
    """Orthonormal columns and an upper triangle. With `complete`, the first is square."""
    return list(xp.linalg.qr(a, "complete" if complete else "reduced"))


def _through_qr(g: list[Any], factors: list[Any], a: Any, *, complete: bool) -> Any:
    """Only the first `rank` columns of `a` decide Q. Any further ones are just multiplied by it."""
    rank = np.minimum(size_of(a, -2), size_of(a, -1))
    q, gq = _thin(conjugated(factors[0]), g[0], rank)
    r, gr = conjugated(factors[1])[..., :rank, :], g[1][..., :rank, :]
    gq = gq + conjugated(a)[..., rank:] @ adjoint(gr[..., rank:])
    middle = hermitian_from_lower(r[..., :rank] @ adjoint(gr[..., :rank]) - adjoint(gq) @ q)
    first = adjoint(solve(r[..., :rank], adjoint(gq + q @ middle)))
    return concatenate([first, q @ gr[..., rank:]], axis=-1)


def _thin(basis: Any, g: Any, rank: Any) -> tuple[Any, Any]:
    """Drop the columns that only fill a basis up, and hand their gradient to the others.

    They are whatever is at right angles to the others, so they move only when those do.
    """
    kept, extra, g_extra = basis[..., :rank], basis[..., rank:], g[..., rank:]
    g_kept = g[..., :rank] - extra @ (adjoint(g_extra) @ kept)
    return kept, _unless_arbitrary(g_kept, _turning(extra, g_extra), largest(g))


def _turning(vectors: Any, g: Any) -> Any:
    """For each two of the vectors, how fast the loss changes as one turns towards the other."""
    inner = adjoint(vectors) @ g
    return (inner - adjoint(inner)) / 2


def _unless_arbitrary(gradient: Any, turning: Any, scale: Any) -> Any:
    message = (
        "the loss depends on a choice that LAPACK is free to make: the phase of a complex vector, "
        "or the columns that only fill a basis up. So it has no gradient"
    )
    return require(gradient, condition=np.all(is_negligible(turning, scale)), message=message)


# Eigenvalues and singular values


@lapack(lambda a, upper: [square(a)[:-1], square(a)], "real", "same")
def eigh(xp: Namespace, a: Array, *, upper: bool = False) -> list[Array]:
    """Rising eigenvalues, and their vectors as columns. Only one triangle of `a` is read."""
    return list(xp.linalg.eigh(a, "U" if upper else "L"))


@lapack(lambda a, upper: square(a)[:-1], "real")
def eigvalsh(xp: Namespace, a: Array, *, upper: bool = False) -> Array:
    return xp.linalg.eigvalsh(a, "U" if upper else "L")


def _onto_triangle(g: Any, upper: bool) -> Any:
    return _onto_lower(g.mT).mT if upper else _onto_lower(g)


def _through_eigvalsh(g: Any, values: Any, a: Any, *, upper: bool) -> Any:
    vectors = conjugated(eigh(a, upper=upper)[1])
    return _onto_triangle((vectors * g[..., None, :]) @ adjoint(vectors), upper)


def _through_eigh(g: list[Any], results: list[Any], a: Any, *, upper: bool) -> Any:
    values, vectors = results[0], conjugated(results[1])
    turning = _over_gaps(_turning(vectors, g[1]), values, _matter(g[1], g[0]), largest(g[1]))
    total = (vectors @ turning + vectors * g[0][..., None, :]) @ adjoint(vectors)
    return _onto_triangle(total, upper)


def _over_gaps(turning: Any, values: Any, matter: Any, scale: Any) -> Any:
    """A vector turns towards another the faster, the closer their values are.

    Where two values are equal, any mixture of their vectors would do. A loss may not care which,
    but its slope is then 0 / 0, and cannot be told from what reaches this rule.
    """
    gaps = values[..., None, :] - values[..., None]
    is_level = abs(gaps) <= _rounding(values)[..., None]
    result = over(turning, where(is_level, 0, gaps))
    if is_complex(turning.dtype):
        result = _unless_arbitrary(result, diagonal_of(turning)[..., None], scale)
    return _unless_repeated(result, matter & (np.sum(is_level, -1) > 1))


def _rounding(values: Any) -> Any:
    return largest(values, -1) * float(8 * np.finfo(values.dtype).eps)


def _matter(g_vectors: Any, g_values: Any) -> Any:
    """Which vectors may the loss depend on? One that it scales by a value of 0 counts too."""
    is_used = np.any(g_vectors != 0, -2)
    has_weight = ~is_negligible(g_values, largest(g_values, -1))
    return is_used | (has_weight & np.any(is_used, -1, keepdims=True))


def _unless_repeated(gradient: Any, is_repeated: Any) -> Any:
    message = (
        "no gradient can be found through the vectors of a repeated eigenvalue, or of a singular "
        "value that is repeated or zero. Use only the other vectors, or add a little noise"
    )
    return require(gradient, condition=~np.any(is_repeated), message=message)


def _svd_shapes(a: Dims, *, complete: bool) -> list[Dims]:
    batch, rows, columns, rank = rectangle(a)
    left, right = (rows, columns) if complete else (rank, rank)
    return [(*batch, rows, left), (*batch, rank), (*batch, right, columns)]


@lapack(_svd_shapes, "same", "real", "same")
def svd(xp: Namespace, a: Array, *, complete: bool = False) -> list[Array]:
    """`U`, `s` and `Vᴴ`, with `a = (U * s) @ Vᴴ`. With `complete`, both matrices are square."""
    return list(xp.linalg.svd(a, complete))


@lapack(lambda a: _svd_shapes(a, complete=False)[1], "real")
def svdvals(xp: Namespace, a: Array) -> Array:
    return xp.linalg.svdvals(a)


def _through_svdvals(g: Any, values: Any, a: Any) -> Any:
    u, _, vh = svd(a)
    # At 0 a singular value has a kink, as `abs` has, and its vectors' signs are arbitrary.
    return conjugated((u * where(values == 0, 0, g)[..., None, :]) @ vh)


def _through_svd(g: list[Any], results: list[Any], a: Any, *, complete: bool) -> Any:
    s, rank = results[1], size_of(results[1], -1)
    u, gu = _thin(conjugated(results[0]), g[0], rank)
    v, gv = _thin(results[2].mT, adjoint(g[2]), rank)
    left, right = _turning(u, gu), _turning(v, gv)
    matter = _matter(gu, g[1]) | _matter(gv, g[1])
    middle = _over_gaps(left + right, s, matter, largest(gu) + largest(gv))
    middle = middle + over(left - right, s[..., None, :] + s[..., None])
    total = (u @ middle + u * g[1][..., None, :] + _outwards(u, gu, s, g[1])) @ adjoint(v)
    return total + u @ adjoint(_outwards(v, gv, s, g[1]))


def _outwards(vectors: Any, g: Any, s: Any, gs: Any) -> Any:
    """If there are fewer vectors than dimensions, they can also turn out of their own span."""
    has_room = size_of(vectors, -2) > size_of(vectors, -1)
    result = over(g - vectors @ (adjoint(vectors) @ g), s[..., None, :] * has_room)
    return _unless_repeated(result, _matter(g, gs) & (s <= _rounding(s)) & has_room)


cholesky.gradient(_through_cholesky)
qr.gradient(_through_qr)
eigh.gradient(_through_eigh)
eigvalsh.gradient(_through_eigvalsh)
svd.gradient(_through_svd)
svdvals.gradient(_through_svdvals)
