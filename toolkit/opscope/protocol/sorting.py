"""NumPy's functions that sort and search, and those on sets, which are built on the two."""

from typing import Any

import numpy as np

from opscope.core.dtypes import is_inexact
from opscope.ops import sorting
from opscope.ops.indexing import setitem, take, take_along_axis
from opscope.ops.like import reshape_like
from opscope.ops.reductions import argsort
from opscope.ops.shapes import flatten
from opscope.protocol.handle import as_array
from opscope.protocol.operands import as_result, checked, is_single, lifted, positions, with_axis
from opscope.protocol.table import implements


def _sortable(a: Any, axis: Any) -> tuple[Any, Any]:
    checked(a, axis is None or not is_single(as_array(a)), "a single number has no axis to sort")
    return with_axis(a, axis)


@implements(np.argsort)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """Only a stable sort promises an order for equal elements, so it serves for every kind."""
    np.argsort([], kind=kind, stable=stable)  # for NumPy's own check of the two
    a, axis = with_axis(a, axis)
    return argsort(a, axis=axis)


@implements(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = _sortable(a, axis)
    return take_along_axis(a, _argsort(a, axis, kind, stable=stable), axis=axis)


@implements(np.partition)
def _partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    a, axis = _sortable(a, axis)
    return sorting.partition(a, kth=list(kth) if isinstance(kth, range) else kth, axis=axis)


@implements(np.argpartition)
def _argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    a, axis = with_axis(a, axis)
    return sorting.argpartition(a, kth=list(kth) if isinstance(kth, range) else kth, axis=axis)


@implements(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    if side not in ("left", "right"):
        return NotImplemented
    a = as_array(a) if sorter is None else take(as_array(a), as_array(sorter))
    return sorting.searchsorted(a, as_array(v), side=side)


@implements(np.lexsort)
def _lexsort(keys: Any, axis: int = -1) -> Any:
    """Sort by each key in turn. A stable sort keeps what the earlier keys decided among ties."""
    first, *others = lifted(*keys)
    order = argsort(first, axis=axis)
    for key in others:
        checked(key, key.ndim == first.ndim, "the keys must have one shape")
        key = checked(key, key.size == first.size, "the keys must have one shape")
        ranked = argsort(take_along_axis(key, order, axis=axis), axis=axis)
        order = take_along_axis(order, ranked, axis=axis)
    return order


@implements(np.unique)
def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """Sort, so that equal items are neighbours, and keep the first of each run."""
    ar = as_array(ar)
    items = np.ravel(ar) if axis is None else np.moveaxis(ar, axis, 0)
    if items.ndim == 1:
        order = argsort(items)
    else:  # by the first column, then by the second, and so on
        order = _lexsort([positions(items.shape[0], items), *flatten(items, start=1).T[::-1]])
    items = take(items, order)
    differs = items[1:] != items[:-1]
    if items.ndim > 1:
        differs = np.any(differs, tuple(range(1, items.ndim)))
    elif equal_nan and is_inexact(ar.dtype):
        differs = differs & ~(np.isnan(items[1:]) & np.isnan(items[:-1]))
    is_first = setitem(order >= 0, differs, key=[slice(1, None)])
    starts = np.flatnonzero(is_first)
    results = [np.moveaxis(take(items, starts), 0, axis or 0)]
    if return_index:
        results.append(take(order, starts))
    if return_inverse:
        inverse = np.zeros_like(order)
        inverse[order] = np.cumsum(is_first) - 1
        results.append(as_result(reshape_like(inverse, ar)) if axis is None else inverse)
    if return_counts:
        results.append(np.diff(starts, append=order.shape[0]))
    return tuple(results) if len(results) > 1 else results[0]


def _unique_by_name(function: Any, *wanted: bool) -> None:
    """These give a named tuple, whose class NumPy does not export."""
    kind = type(function(np.zeros(0)))
    implements(function)(lambda x: kind(*_unique(x, *wanted, equal_nan=False)))


_unique_by_name(np.unique_all, True, True, True)
_unique_by_name(np.unique_inverse, False, True)
_unique_by_name(np.unique_counts, False, False, True)


@implements(np.isin)
def _isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    """`assume_unique` and `kind` only choose among NumPy's algorithms."""
    element, pool = lifted(element, test_elements)
    pool = _sort(pool, None)
    is_there = _searchsorted(pool, element, "right") > _searchsorted(pool, element)
    if is_inexact(element.dtype):
        is_there = is_there & ~np.isnan(element)
    return as_result(~is_there if invert else is_there)


@implements(np.union1d)
def _union1d(ar1: Any, ar2: Any) -> Any:
    return _unique(np.concatenate([ar1, ar2], axis=None))


@implements(np.setdiff1d)
def _setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    ours, theirs = lifted(ar1, ar2)
    ours = np.ravel(ours) if assume_unique else _unique(ours)
    return ours[_isin(ours, theirs, invert=True)]


@implements(np.intersect1d)
def _intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    (ours, our_places), (theirs, their_places) = (_unique(x, True) for x in lifted(ar1, ar2))
    common = ours.astype(np.result_type(ours, theirs))
    is_shared = _isin(common, theirs)
    common = common[is_shared]
    if not return_indices:
        return common
    return common, our_places[is_shared], their_places[_searchsorted(theirs, common)]


@implements(np.setxor1d)
def _setxor1d(ar1: Any, ar2: Any) -> Any:
    both = np.concatenate([_unique(each) for each in lifted(ar1, ar2)])
    values, counts = _unique(both, return_counts=True, equal_nan=False)
    return values[counts == 1]
