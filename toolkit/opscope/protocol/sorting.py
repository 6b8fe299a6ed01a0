"""NumPy's functions that sort and search."""

from typing import Any

import numpy as np

from opscope.ops import sorting
from opscope.ops.indexing import take, take_along_axis
from opscope.ops.reductions import argsort
from opscope.protocol.handle import as_array
from opscope.protocol.table import implements


def _with_axis(a: Any, axis: Any) -> tuple[Any, Any]:
    return (np.ravel(as_array(a)), 0) if axis is None else (as_array(a), axis)


@implements(np.argsort)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """Only a stable sort promises an order for equal elements, so it serves for every kind."""
    np.argsort([], kind=kind, stable=stable)  # for NumPy's own check of the two
    a, axis = _with_axis(np.atleast_1d(as_array(a)), axis)
    return argsort(a, axis=axis)


@implements(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = _with_axis(a, axis)
    return take_along_axis(a, _argsort(a, axis, kind, stable=stable), axis=axis)


@implements(np.partition)
def _partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    a, axis = _with_axis(a, axis)
    return sorting.partition(a, kth=list(kth) if isinstance(kth, range) else kth, axis=axis)


@implements(np.argpartition)
def _argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    a, axis = _with_axis(np.atleast_1d(as_array(a)), axis)
    return sorting.argpartition(a, kth=list(kth) if isinstance(kth, range) else kth, axis=axis)


@implements(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    a = as_array(a) if sorter is None else take(as_array(a), as_array(sorter))
    return sorting.searchsorted(a, as_array(v), side=side)
