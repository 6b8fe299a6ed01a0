"""Small steps on batches of matrices, for the rules of linear algebra.

A gradient rule must work even if no size is known, so none of these reads a shape in Python.
"""

from typing import Any

import numpy as np

from opscope.core.dtypes import FLOAT64, is_complex, is_inexact
from opscope.dispatch.registry import Dtypes
from opscope.ir.types import Dims
from opscope.ops import shapes
from opscope.ops.elementwise import conjugate
from opscope.ops.indexing import tril, triu
from opscope.ops.like import broadcast_like
from opscope.ops.reductions import max_, sum_
from opscope.ops.rules import agreed
from opscope.ops.selection import where


def lapack_dtypes(*results: str) -> Any:
    """Integers become float64. Each result has that "same" dtype, or that of its "real" part."""

    def rule(*slots: Any, **attributes: Any) -> Dtypes:
        same = np.result_type(*(x if is_inexact(np.dtype(x)) else FLOAT64 for x in slots))
        named = {"same": same, "real": np.finfo(same).dtype}
        dtypes = [named[each] for each in results]
        return Dtypes([same] * len(slots), dtypes if len(dtypes) > 1 else dtypes[0])

    return rule


def rectangle(a: Dims) -> tuple[Dims, int | None, int | None, int | None]:
    """Return a shape's batch, its rows, its columns, and the smaller of those two."""
    if len(a) < 2:
        raise ValueError("it needs a matrix, or a batch of them")
    rows, columns = a[-2:]
    return a[:-2], rows, columns, None if rows is None or columns is None else min(rows, columns)


def square(a: Dims, **attributes: Any) -> Dims:
    batch, rows, columns, _ = rectangle(a)
    size = agreed([rows, columns], "the matrix's two sizes")
    return (*batch, size, size)


def size_of(x: Any, axis: int) -> Any:
    """An integer if the size is known, and otherwise a tensor that a run fills in."""
    size = None if x._type.shape is None else x._type.shape[axis]
    return shapes.shape(x)[axis] if size is None else size


def conjugated(x: Any) -> Any:
    return conjugate(x) if is_complex(x.dtype) else x


def adjoint(x: Any) -> Any:
    return conjugated(shapes.swapaxes(x))


def identity_like(a: Any) -> Any:
    """Bools that are true on the diagonal."""
    return tril(triu(broadcast_like(np.ones((), bool), a)))


def diagonal_of(a: Any) -> Any:
    return sum_(where(identity_like(a), a, 0), axis=-1)


def hermitian_from_lower(a: Any) -> Any:
    """The matrix that LAPACK takes `a` for, when it reads only the lower triangle."""
    below = tril(a, k=-1)
    return below + adjoint(below) + where(identity_like(a), a.real, 0)


def largest(x: Any, axis: Any = (-2, -1)) -> Any:
    return max_(abs(x), axis=axis, keepdims=True, if_empty=0)


def is_negligible(part: Any, whole: Any) -> Any:
    """Could it be zero but for rounding? Half of the digits are allowed to be wrong."""
    return ~(abs(part) > whole * float(np.finfo(whole.dtype).eps ** 0.5))
