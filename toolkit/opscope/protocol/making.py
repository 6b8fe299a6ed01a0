"""NumPy's functions that make an array: like another, from a few numbers, or as a grid.

NumPy hands a call to a Tensor only if it expects an array there, so eagerly `np.zeros(n)` stays
NumPy's own. Under capture every call comes here, and a size may be a handle too.
"""

from typing import Any

import numpy as np

from opscope.core.dtypes import as_dtype, is_float, is_integer
from opscope.ops import creation, elementwise, like, selection, shapes
from opscope.ops.definition import leader
from opscope.protocol.handle import Handle, as_array, as_operand
from opscope.protocol.operands import (
    as_int,
    as_result,
    checked,
    has_data,
    in_dtype,
    larger,
    lifted,
    positions,
    sizes_in,
)
from opscope.protocol.table import implements

# Several of these take an `order` in memory. That changes no result, and is the executor's choice.


@implements(np.full_like)
def _full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Any:
    a = as_array(a)
    dtype = as_dtype(a.dtype if dtype is None else dtype)
    value = in_dtype(fill_value if type(fill_value) is int else as_array(fill_value), dtype)
    value = a._lift(value) if isinstance(a, Handle) else value
    if shape is None:
        result = like.broadcast_like(value, a)
    else:
        result = shapes.broadcast_to(value, shape=sizes_in(shape))
    return as_result(elementwise.copy(result))


@implements(np.zeros_like, np.empty_like)
def _zeros_like(a: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Any:
    if dtype is None and shape is None:
        return as_result(like.zeros_like(as_array(a)))
    return _full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def _ones_like(a: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Any:
    return _full_like(a, 1, dtype, shape=shape)


@implements(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    first = leader(shape, fill_value)
    if first is None:
        return NotImplemented
    return _full_like(first._lift(as_array(fill_value)), fill_value, dtype, shape=shape)


@implements(np.zeros, np.empty)
def _zeros(shape: Any, dtype: Any = None, order: str = "C") -> Any:
    return _full(shape, 0.0, dtype)


@implements(np.ones)
def _ones(shape: Any, dtype: Any = None, order: str = "C") -> Any:
    return _full(shape, 1.0, dtype)


@implements(np.arange)
def _arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    bounds = (start, stop, 1 if step is None else step)
    dtype = np.result_type(np.int64, *map(as_array, bounds)) if dtype is None else dtype
    result = creation.arange(start=start, stop=stop, step=bounds[2], dtype=as_dtype(dtype))
    start, step = as_array(start), as_array(bounds[2])
    may_vary = any(isinstance(x, Handle) and is_float(x.dtype) for x in (start, step))
    if not (may_vary and is_float(result.dtype)):
        return result
    # An op's attributes get no gradient. So the same numbers are made again, out of its inputs.
    first, second = in_dtype(start, result.dtype), in_dtype(start + step, result.dtype)
    return first + positions(result.size, result).astype(result.dtype) * (second - first)


@implements(np.linspace)
def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop = as_operand(start), as_operand(stop)
    working = np.result_type(start, stop, 1.0)
    checked(num, is_integer(as_array(num).dtype), "the number of samples must be an integer")
    num = as_int(num)
    start, stop, _ = lifted(in_dtype(start, working), in_dtype(stop, working), num)
    span, gaps = stop - start, num - bool(endpoint)
    at = positions(checked(num, num >= 0, "the number of samples cannot be negative"), span)
    at = shapes.expand_dims(at, axis=list(range(1, span.ndim + 1))) if span.ndim else at
    step = span / in_dtype(larger(gaps, 1), working)
    result = at.astype(working) * step + start
    if endpoint:  # the sum may have missed it by a rounding
        result = selection.where((at == gaps) & (at > 0), stop, result)
    if dtype is not None:
        result = (np.floor(result) if is_integer(np.dtype(dtype)) else result).astype(dtype)
    result = np.moveaxis(result, 0, axis) if axis else result
    if not retstep:
        return result
    if has_data(gaps):
        return result, step if gaps > 0 else np.nan
    # NumPy gives one NaN for no step, but a program's rank cannot depend on the run.
    step = checked(step, span.ndim == 0 or gaps > 0, "there are too few samples for a step")
    return result, selection.where(gaps > 0, step, np.nan)


@implements(np.logspace)
def _logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
) -> Any:
    if np.ndim(base):
        return NotImplemented
    powers = np.power(base, _linspace(start, stop, num, endpoint))
    return powers if dtype is None else powers.astype(dtype)


@implements(np.geomspace)
def _geomspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Any:
    start, stop, _ = lifted(start, stop, num)
    dtype = np.result_type(start, stop, np.float64)
    start, stop = start.astype(dtype), stop.astype(dtype)
    start = checked(start, np.all((start != 0) & (stop != 0)), "the ends cannot be 0")
    sign = np.sign(start)
    start, stop = start / sign, stop / sign
    result = _logspace(np.log10(start), np.log10(stop), num, endpoint)
    result[result.shape[0] - bool(endpoint) :] = stop  # the ends are exact
    result[:1] = start
    return result * sign


def _rows_and_columns(rows: Any, columns: Any, k: Any) -> tuple[Any, Any]:
    """Return each element's row, moved by `k`, and its column."""
    columns, first = rows if columns is None else columns, leader(rows, columns, k)
    rows = checked(rows, (rows >= 0) & (columns >= 0), "a size cannot be negative")
    return positions(rows, first)[:, None] + as_int(k), positions(columns, first)


@implements(np.eye)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C") -> Any:
    return np.equal(*_rows_and_columns(N, M, k)).astype(float if dtype is None else dtype)


@implements(np.identity)
def _identity(n: Any, dtype: Any = None) -> Any:
    return _eye(n, dtype=dtype)


@implements(np.tri)
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return np.greater_equal(*_rows_and_columns(N, M, k)).astype(dtype)


def _triangle_of(a: Any, k: Any) -> Any:
    checked(a, a.ndim == 2, "the array must be a matrix")
    return a._lift(_tri(a.shape[0], a.shape[1], k, bool))


implements(np.tril_indices)(lambda n, k=0, m=None: np.nonzero(_tri(n, m, k, bool)))
implements(np.triu_indices)(lambda n, k=0, m=None: np.nonzero(~_tri(n, m, as_int(k) - 1, bool)))
implements(np.diag_indices)(lambda n, ndim=2: (positions(n),) * ndim)
implements(np.tril_indices_from)(lambda arr, k=0: np.nonzero(_triangle_of(arr, k)))
implements(np.triu_indices_from)(lambda arr, k=0: np.nonzero(~_triangle_of(arr, as_int(k) - 1)))


@implements(np.diag_indices_from)
def _diag_indices_from(arr: Any) -> Any:
    length = checked(arr, arr.ndim >= 2, "the array needs at least two axes").shape[0]
    for size in arr.shape[1:]:
        length = checked(length, size == length, "all axes must be equally long")
    return (positions(length, arr),) * arr.ndim


@implements(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        return NotImplemented
    axes = list(range(len(xi)))
    own = [1, 0, *axes[2:]] if indexing == "xy" and len(xi) > 1 else axes
    grids = [
        np.expand_dims(np.ravel(vector), [other for other in axes if other != axis])
        for vector, axis in zip(lifted(*xi), own, strict=True)
    ]
    grids = grids if sparse else list(np.broadcast_arrays(*grids))
    return tuple(map(np.copy, grids)) if copy else grids if sparse else tuple(grids)


@implements(np.ix_)
def _ix(*args: Any) -> Any:
    vectors = [checked(x, x.ndim == 1, "np.ix_ takes vectors") for x in map(as_array, args)]
    vectors = [np.flatnonzero(x) if x.dtype == bool else x for x in vectors]
    axes = range(len(vectors))
    return tuple(np.expand_dims(vectors[i], [j for j in axes if j != i]) for i in axes)


@implements(np.indices)
def _indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    vectors = [positions(size, leader(dimensions)).astype(dtype) for size in dimensions]
    grids = _meshgrid(*vectors, sparse=sparse, indexing="ij")
    return grids if sparse else np.stack(grids)


@implements(np.vander)
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = as_array(x)
    checked(x, x.ndim == 1, "np.vander takes a vector")
    is_first = positions(x.shape[0] if N is None else N, x) == 0
    factors = selection.where(is_first, True, x[:, None].astype(np.result_type(x.dtype, "int64")))
    powers = np.cumprod(factors, 1)
    return powers if increasing else elementwise.copy(shapes.flip(powers, axis=1))
