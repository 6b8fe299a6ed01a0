"""NumPy's products and linear algebra."""

import functools
import math
import operator
from typing import Any

import numpy as np

from opscope.ops.indexing import setitem
from opscope.ops.linalg import matmul, solve
from opscope.protocol.handle import as_array
from opscope.protocol.table import implements


@implements(np.dot)
def _dot(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    if 0 in (a.ndim, b.ndim):
        return a * b
    return matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, ([-1], [-2]))


@implements(np.inner)
def _inner(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return a * b if 0 in (a.ndim, b.ndim) else _tensordot(a, b, ([-1], [-1]))[()]


implements(np.vdot)(lambda a, b: matmul(np.conj(np.ravel(a)), np.ravel(b)))
implements(np.outer)(lambda a, b: np.ravel(as_array(a))[:, None] * np.ravel(as_array(b)))


def _outer_of(ufunc: np.ufunc) -> None:
    @implements(ufunc.outer)
    def outer(a: Any, b: Any) -> Any:
        a, b = as_array(a), as_array(b)
        return ufunc(a[(..., *[None] * b.ndim)], b)


for _ufunc in (np.add, np.subtract, np.multiply):
    _outer_of(_ufunc)


@implements(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = as_array(a), as_array(b)
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    ours, theirs = (np.atleast_1d(each).astype(int).tolist() for each in pairs)
    a, b = np.moveaxis(a, ours, range(-len(ours), 0)), np.moveaxis(b, theirs, range(len(theirs)))
    rows, inner = a.shape[: a.ndim - len(ours)], a.shape[a.ndim - len(ours) :]
    columns = b.shape[len(theirs) :]
    if inner != b.shape[: len(theirs)]:
        return NotImplemented
    left = a.reshape(math.prod(rows), math.prod(inner))
    return matmul(left, b.reshape(math.prod(inner), math.prod(columns))).reshape(rows + columns)


@implements(np.einsum)
def _einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Any:
    """Line every operand up on all the letters, multiply, and sum. It is plain, and not frugal."""
    if not isinstance(subscripts, str):
        return NotImplemented
    given, arrow, output = subscripts.replace(" ", "").partition("->")
    terms, used = given.split(","), given.replace(",", "")
    if "." in subscripts or any(len(set(term)) < len(term) for term in terms):
        return NotImplemented
    output = output if arrow else "".join(sorted(x for x in set(used) if used.count(x) == 1))
    if not set(output) <= set(used):
        return NotImplemented
    letters = list(dict.fromkeys(output + used))
    factors = []
    for term, operand in zip(terms, operands, strict=True):
        ordered = np.transpose(as_array(operand), [term.index(x) for x in letters if x in term])
        factors.append(ordered[tuple(slice(None) if x in term else None for x in letters)])
    product = functools.reduce(operator.mul, factors)
    return np.sum(product, tuple(range(len(output), len(letters))), product.dtype)


@implements(np.diagonal)
def _diagonal(a: Any, offset: int = 0) -> Any:
    if a.ndim != 2:
        return NotImplemented
    rows, columns = np.nonzero(np.eye(int(a.shape[0]), int(a.shape[1]), offset))
    return a._as_view(lambda base: base[rows, columns], None)


@implements(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    if v.ndim != 1:
        return _diagonal(v, k)
    size = len(v) + abs(k)
    flat = np.zeros_like(v, shape=size * size)
    start = k if k >= 0 else -k * size
    key = [slice(start, start + len(v) * (size + 1), size + 1)]
    return setitem(flat, v, key=key).reshape(size, size)


@implements(np.trace)
def _trace(a: Any, offset: int = 0) -> Any:
    return NotImplemented if a.ndim != 2 else np.sum(_diagonal(a, offset))


@implements(np.cross)
def _cross(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        return NotImplemented
    ahead, behind = [1, 2, 0], [2, 0, 1]
    return a[..., ahead] * b[..., behind] - a[..., behind] * b[..., ahead]


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return solve(a, b[:, None])[..., 0] if b.ndim == 1 else solve(a, b)


@implements(np.linalg.inv)
def _inv(a: Any) -> Any:
    return solve(a, np.eye(int(a.shape[-1]), dtype=a.dtype))
