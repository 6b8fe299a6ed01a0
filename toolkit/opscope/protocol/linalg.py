"""`np.linalg`: solving, factorizations and norms. Its products are in `algebra.py`."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from opscope.core.dtypes import FLOAT32, FLOAT64, is_half
from opscope.core.errors import InvalidArgumentError, InvalidTypeError, LinAlgError
from opscope.ops import factorizations, inverses, reductions
from opscope.ops.linalg import solve
from opscope.ops.matrices import (
    adjoint,
    conjugated,
    hermitian_from_lower,
    identity_like,
    lapack_dtypes,
    largest,
)
from opscope.ops.selection import power_flat_at_zero, where
from opscope.protocol.handle import Handle, as_array
from opscope.protocol.operands import checked, inexact, known_shape, larger, lifted, miniature
from opscope.protocol.table import implements

# NumPy's named tuples have no public name, so they are taken from its results.
_ONE = np.ones((1, 1))
EighResult, QRResult = type(np.linalg.eigh(_ONE)), type(np.linalg.qr(_ONE))
SlogdetResult, SVDResult = type(np.linalg.slogdet(_ONE)), type(np.linalg.svd(_ONE))
_UNSET: Any = object()


def _matrices(a: Any) -> Any:
    a = as_array(a)
    message = f"a matrix is needed here, and this has rank {a.ndim}"
    return checked(a, a.ndim > 1, message, LinAlgError)


def _squares(a: Any) -> Any:
    """Sizes that are not known yet are left to the kernel."""
    a = _matrices(a)
    sizes = [size for size in a.shape[-2:] if isinstance(size, int)]
    message = f"a square matrix is needed here, and this is {' by '.join(map(str, sizes))}"
    return checked(a, len(set(sizes)) < 2, message, LinAlgError)


def _flag(name: str, is_set: Any) -> dict[str, bool]:
    """A default is left out, to keep a program's text short."""
    return {name: True} if is_set else {}


# Solving


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    a, b = _squares(a), as_array(b)
    checked(b, np.float16 not in (a.dtype, b.dtype), "np.linalg has no float16", InvalidTypeError)
    return solve(a, b[:, None])[..., 0] if b.ndim == 1 else solve(a, b)


implements(np.linalg.inv)(lambda a: inverses.inverse(_squares(a)))
implements(np.linalg.det)(lambda a: inverses.det(_squares(a)))
implements(np.linalg.slogdet)(lambda a: SlogdetResult(*inverses.slogdet(_squares(a))))


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Any:
    a, n = _squares(a), operator.index(n)
    if n == 1:  # NumPy gives the very array, so a write to the result shows in it
        return a
    a = checked(a, a.shape[-2] == a.shape[-1], "only a square matrix has powers")
    if n == 0:
        return identity_like(a).astype(a.dtype)
    result = a = inverses.inverse(a) if n < 0 else a
    for digit in f"{abs(n):b}"[1:]:  # squaring doubles the exponent
        result = result @ result @ a if digit == "1" else result @ result
    return result


@implements(np.linalg.pinv)
def _pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Any:
    a = _matrices(a)
    dtype, is_empty = a.dtype, 0 in known_shape(a)[-2:]  # in NumPy an empty one keeps its dtype
    if rtol is not _UNSET:
        rcond = checked(rtol, rcond is None, "give pinv either rcond or rtol, and not both")
        rcond = _rounding(a, a.dtype) if rcond is None else rcond
    a = hermitian_from_lower(_squares(inexact(a))) if hermitian else a
    result = inverses.pinv(a, as_array(1e-15 if rcond is None else rcond))
    return result.astype(dtype) if is_empty else result


def _rounding(a: Any, dtype: Any) -> Any:
    """A singular value of less than this, times the largest, may be nothing but rounding."""
    computed_in = FLOAT32 if is_half(dtype) else dtype  # as the kernel does
    return larger(*a.shape[-2:]) * float(np.finfo(computed_in).eps)


@implements(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = lifted(a, b)
    np.linalg.lstsq(miniature(a), miniature(b))  # for NumPy's errors
    dtype = lapack_dtypes("same")(a.dtype, b.dtype).result
    rows, columns = a.shape
    a = checked(a, rows == b.shape[0], "the two sides differ in their rows", LinAlgError)
    a, sides = a.astype(dtype, copy=False), b[:, None] if b.ndim == 1 else b
    cutoff = as_array(_rounding(a, FLOAT64) if rcond is None else rcond)
    cutoff = np.where((cutoff > 0) & (cutoff < 1), cutoff, 2.0**-53)  # as LAPACK reads it
    x, s = inverses.lstsq(a, sides, cutoff), factorizations.svdvals(a)
    rank = np.sum(s > cutoff * largest(s, -1), dtype="int32")
    misses = a @ x - sides
    residuals = np.sum((misses * conjugated(misses)).real, 0)
    # NumPy gives them only for more equations than unknowns, and a matrix of full rank.
    residuals = residuals[: residuals.shape[0] * ((rank == columns) & (rows > columns))]
    return x[:, 0] if b.ndim == 1 else x, residuals, rank, s


@implements(np.polyfit)
def _polyfit(x: Any, y: Any, deg: int, rcond: Any = None, *, w: Any = None) -> Any:
    x, y, w = (None if each is None else each + 0.0 for each in lifted(x, y, w))
    if x.ndim != 1 or int(deg) < 0 or (w is not None and w.ndim != 1):
        return NotImplemented
    x = checked(x, x.shape[0] > 0, "there are no points to fit", InvalidTypeError)
    rcond = x.shape[0] * float(np.finfo(x.dtype).eps) if rcond is None else rcond
    powers = x[:, None] ** np.arange(int(deg), -1, -1, dtype="float64")
    if w is not None:
        w = checked(w, w.shape[0] == y.shape[0], "there must be one weight for each point")
        powers, y = powers * w[:, None], (y.T * w).T
    # Columns of equal length make the problem far better conditioned.
    lengths = np.sqrt(np.sum(powers * powers, 0))
    return (_lstsq(powers / lengths, y, rcond)[0].T / lengths).T


@implements(np.linalg.matrix_rank)
def _matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if as_array(A).ndim < 2 or (tol is not None and rtol is not None):
        return NotImplemented
    s = _svd(A, compute_uv=False, hermitian=hermitian)
    if tol is not None:
        return np.sum(s > as_array(tol)[..., None], -1)
    rtol = _rounding(as_array(A), s.dtype) if rtol is None else as_array(rtol)[..., None]
    return np.sum(s > largest(s, -1) * rtol, -1)


# Factorizations


@implements(np.linalg.cholesky)
def _cholesky(a: Any, /, *, upper: bool = False) -> Any:
    a = _squares(a)
    return factorizations.cholesky(a.mT).mT if upper else factorizations.cholesky(a)


@implements(np.linalg.qr)
def _qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        return NotImplemented
    q, r = factorizations.qr(_matrices(a), **_flag("complete", mode == "complete"))
    return r if mode == "r" else QRResult(q, r)


def _triangle(letter: str) -> dict[str, bool]:
    if letter.upper() not in ("L", "U"):
        raise InvalidArgumentError(f'UPLO is "L" or "U", not {letter!r}.')
    return _flag("upper", letter.upper() == "U")


@implements(np.linalg.eigh)
def _eigh(a: Any, UPLO: str = "L") -> Any:
    return EighResult(*factorizations.eigh(_squares(a), **_triangle(UPLO)))


@implements(np.linalg.eigvalsh)
def _eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return factorizations.eigvalsh(_squares(a), **_triangle(UPLO))


@implements(np.linalg.svd)
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = _matrices(a)
    if not compute_uv:
        return np.sort(abs(_eigvalsh(a)))[..., ::-1] if hermitian else factorizations.svdvals(a)
    if not hermitian:
        return SVDResult(*factorizations.svd(a, **_flag("complete", full_matrices)))
    # Then the singular values are the sizes of the eigenvalues, and V takes their signs.
    values, vectors = _eigh(a)
    order = np.argsort(abs(values))[..., ::-1]
    values = np.take_along_axis(values, order, -1)
    u = np.take_along_axis(vectors, order[..., None, :], -1)
    return SVDResult(u, abs(values), adjoint(where(values[..., None, :] < 0, -u, u)))


implements(np.linalg.svdvals)(lambda x, /: factorizations.svdvals(_matrices(x)))


# Norms


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:  # noqa: A002
    x, settings = inexact(x), _flag("keepdims", keepdims)
    if ord is None and axis is None:
        return reductions.norm(x, **settings)
    if isinstance(ord, Handle):
        return NotImplemented
    np.linalg.norm(miniature(x), ord, axis)  # for NumPy's errors
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    ord = ord.item() if isinstance(ord, np.generic) else ord  # noqa: A001
    if ord in (None, "f", "fro") or (ord == 2 and len(axes) == 1):
        return reductions.norm(x, **({} if axis is None else {"axis": axis}), **settings)
    if len(axes) == 1:
        return _of_vectors(x, ord, axes, keepdims)
    are_last = axes == (x.ndim - 2, x.ndim - 1)
    result = _of_matrices(x if are_last else np.moveaxis(x, axes, (-2, -1)), ord)
    return np.expand_dims(result, axes) if keepdims else result


def _of_vectors(x: Any, order: float, axes: Any, keepdims: bool) -> Any:
    sizes = abs(x)
    if math.isinf(order):
        return _extreme(sizes, order, axes, keepdims)
    if order in (0, 1):
        terms = sizes if order else (x != 0).astype(sizes.dtype)
        return np.sum(terms, axes, keepdims=keepdims)
    total = np.sum(power_flat_at_zero(sizes, order), axes, keepdims=keepdims)
    return power_flat_at_zero(total, 1 / order)


def _of_matrices(x: Any, order: Any) -> Any:
    if order == "nuc":
        return np.sum(factorizations.svdvals(x), -1)
    if abs(order) == 2:
        return _extreme(factorizations.svdvals(x), order, -1)
    return _extreme(np.sum(abs(x), -2 if abs(order) == 1 else -1), order, -1)


def _extreme(sizes: Any, order: float, axis: Any, keepdims: bool = False) -> Any:
    settings = {"axis": axis, **_flag("keepdims", keepdims)}
    if order > 0:
        return reductions.max_(sizes, if_empty=0, **settings)
    return reductions.min_(sizes, **settings)


@implements(np.linalg.vector_norm)
def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:  # noqa: A002
    x = inexact(x)
    if isinstance(ord, str | Handle):
        return NotImplemented
    checked(x, axis in (None, ()) or x.ndim > 0, "a single number has no axis")
    if ord in (None, 2):
        return reductions.norm(x, axis=axis, **_flag("keepdims", keepdims))
    return _of_vectors(x, float(ord), axis, keepdims)


@implements(np.linalg.matrix_norm)
def _matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:  # noqa: A002
    return _norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def _cond(x: Any, p: Any = None) -> Any:
    if p not in (None, 2, -2):
        x = _squares(x)
        x = checked(x, x.shape[-1] > 0, "an empty matrix has no condition number", LinAlgError)
        # A singular matrix has no inverse, and its condition number is infinite.
        is_singular = inverses.slogdet(x)[0] == 0
        inverse = inverses.inverse(where(is_singular[..., None, None], identity_like(x), x))
        return where(is_singular, math.inf, _matrix_norm(x, ord=p) * _matrix_norm(inverse, ord=p))
    s = factorizations.svdvals(_matrices(x))
    first, last = s[..., 0], s[..., -1]
    return where(first == 0, math.inf, last / first if p == -2 else first / last)
