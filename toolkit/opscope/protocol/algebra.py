"""NumPy's products of vectors, matrices and tensors."""

import operator
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from opscope.ops import shapes
from opscope.ops.creation import arange
from opscope.ops.indexing import setitem
from opscope.ops.linalg import matmul
from opscope.ops.matrices import conjugated
from opscope.ops.padding import pad
from opscope.protocol.einsum import GUESSED_SIZE, Term, contract
from opscope.protocol.handle import as_array
from opscope.protocol.operands import checked, known_shape, larger, lifted, miniature, smaller
from opscope.protocol.table import implements


@implements(np.dot)
def _dot(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    if 0 in (a.ndim, b.ndim):
        return a * b
    return matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@implements(np.inner)
def _inner(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return a * b if 0 in (a.ndim, b.ndim) else _tensordot(a, b, (-1, -1))[()]


@implements(np.vdot)
def _vdot(a: Any, b: Any) -> Any:
    return matmul(conjugated(np.ravel(as_array(a))), np.ravel(as_array(b)))


@implements(np.vecdot, np.linalg.vecdot)
def _vecdot(a: Any, b: Any, /, *, axis: int = -1, keepdims: bool = False) -> Any:
    a, b = (np.moveaxis(x, axis, -1) for x in lifted(a, b))
    result = matmul(conjugated(a)[..., None, :], b[..., None])[..., 0, 0].copy("K")
    return np.expand_dims(result, axis) if keepdims else result[()]


def _matvec(a: Any, v: Any, /) -> Any:
    a, v = lifted(a, v)
    return matmul(a, v[..., None])[..., 0] if a.ndim > 1 and v.ndim else NotImplemented


def _vecmat(v: Any, a: Any, /) -> Any:
    v, a = lifted(v, a)
    return _matvec(a.mT, conjugated(v)) if a.ndim > 1 else NotImplemented


if hasattr(np, "matvec"):  # since NumPy 2.2
    implements(np.matvec)(_matvec)
    implements(np.vecmat)(_vecmat)


@implements(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return np.ravel(as_array(a))[:, None] * np.ravel(as_array(b))


@implements(np.linalg.outer)
def _outer_of_vectors(a: Any, b: Any, /) -> Any:
    return _outer(a, b) if np.ndim(a) == np.ndim(b) == 1 else NotImplemented


implements(np.linalg.matmul)(lambda a, b, /: matmul(as_array(a), as_array(b)))


@implements(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = lifted(a, b)
    pairs = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    ours, theirs = (
        normalize_axis_tuple(*each) for each in zip(pairs, (a.ndim, b.ndim), strict=True)
    )
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for i, j in zip(ours, theirs, strict=True):
        a = checked(a, a.shape[i] == b.shape[j], "two axes that are summed over differ in size")
        right[j] = left[i]
    output = [label for label in left + right if label not in ours]
    return np.copy(contract([Term(a, left), Term(b, right)], output))


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Any:
    """Take NumPy's order, the one of fewest multiplications. With mixed dtypes the order shows."""
    arrays = lifted(*arrays)
    if len(arrays) == 2:
        return _dot(*arrays)
    np.linalg.multi_dot([*map(miniature, arrays)])  # for NumPy's errors
    dims = [known_shape(x) for x in arrays]
    rows, columns = (1, *dims[0])[-2], (*dims[-1], 1)[1]  # 1 for a vector at either end
    sizes = [rows, *(shape[0] for shape in dims[1:]), columns]
    sizes = [GUESSED_SIZE if size is None else size for size in sizes]

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """Return the cost of `arrays[start:stop]`, and where to split it."""
        outer = sizes[start] * sizes[stop]
        splits = (
            (cheapest(start, at)[0] + cheapest(at, stop)[0] + outer * sizes[at], at)
            for at in range(start + 1, stop)
        )
        return min(splits, default=(0, stop))

    def product(start: int, stop: int) -> Any:
        at = cheapest(start, stop)[1]
        return arrays[start] if at == stop else matmul(product(start, at), product(at, stop))

    return product(0, len(arrays))


@implements(np.kron)
def _kron(a: Any, b: Any) -> Any:
    """Each axis of the result is one of `a` with one of `b` inside it."""
    a, b = lifted(a, b)
    if 0 in (a.ndim, b.ndim):
        return a * b
    rank = max(a.ndim, b.ndim)
    outer, inner = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = shapes.reshape(a, shape=[each for size in outer for each in (size, 1)])
    b = shapes.reshape(b, shape=[each for size in inner for each in (1, size)])
    return shapes.reshape(a * b, shape=list(map(operator.mul, outer, inner)))


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    if isinstance(x, np.poly1d):
        return NotImplemented
    p, x = lifted(p, x)
    if p.ndim and p._type.shape[0] is None:  # no loop can be written out, so all powers are made
        x, p = x.astype(np.result_type(p.dtype, x.dtype), copy=False), np.moveaxis(p, 0, -1)
        degrees = arange(stop=p.shape[-1])[::-1].astype(x.dtype)
        return np.sum(p * x[..., None] ** degrees, -1, x.dtype)
    y = np.zeros_like(x)
    for coefficient in p:  # Horner's rule
        y = y * x + coefficient
    return y


@implements(np.diagonal)
def _diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    def read(base: Any) -> Any:
        if base.ndim != 2 or (axis1, axis2) != (0, 1):
            base = np.moveaxis(base, (axis1, axis2), (-2, -1))
        top, left = larger(-offset, 0), larger(offset, 0)
        steps = arange(stop=smaller(base.shape[-2] - top, base.shape[-1] - left))
        return base[..., steps + top, steps + left]

    return as_array(a)._as_view(read, None)


@implements(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    v = as_array(v)
    if v.ndim != 1:
        return _diagonal(v, k) if v.ndim == 2 else NotImplemented
    size = v.shape[0] + abs(k)
    flat = np.zeros_like(v, shape=size * size)
    start = larger(k, 0) + larger(-k, 0) * size
    key = [slice(start, start + v.shape[0] * (size + 1), size + 1)]
    return shapes.reshape(setitem(flat, v, key=key), shape=[size, size])


@implements(np.trace)
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.sum(_diagonal(a, offset, axis1, axis2), -1, dtype)


implements(np.linalg.diagonal)(lambda x, /, *, offset=0: _diagonal(x, offset, -2, -1))
implements(np.linalg.trace)(lambda x, /, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype))


@implements(np.cross)
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Any:
    """A vector of two numbers has 0 as its third. Two such give only the third of the product."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = lifted(a, b)
    a, b = _vectors(a, axisa), _vectors(b, axisb)
    if a._type.shape[-1] == b._type.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    a, b = (pad(x, widths=[0, 1], axis=-1) if x._type.shape[-1] == 2 else x for x in (a, b))
    ahead, behind = [1, 2, 0], [2, 0, 1]
    product = a[..., ahead] * b[..., behind] - a[..., behind] * b[..., ahead]
    return product if axisc == -1 else np.moveaxis(product, -1, axisc)


def _vectors(x: Any, axis: int) -> Any:
    x = x if axis == -1 and x.ndim else np.moveaxis(x, axis, -1)
    message = "a cross product is of vectors of 3 numbers, or of 2 if that size is fixed"
    return x if x._type.shape[-1] == 2 else checked(x, x.shape[-1] == 3, message)


@implements(np.linalg.cross)
def _cross_in_space(a: Any, b: Any, /, *, axis: int = -1) -> Any:
    a, b = lifted(a, b)
    is_flat = 2 in (a._type.shape[axis], b._type.shape[axis])
    return NotImplemented if is_flat else _cross(a, b, axis=axis)
