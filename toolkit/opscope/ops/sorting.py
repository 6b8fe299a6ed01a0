"""Ops that put elements partly in order, or search among those that are in order."""

from typing import Any

from opscope.core.dtypes import INT64
from opscope.core.payloads import Array
from opscope.dispatch.attributes import IntArray
from opscope.dispatch.registry import Dtypes
from opscope.ir.types import Dims, shape_text
from opscope.ops.definition import HOST_ONLY, NOT_ON_SIM, Namespace, define
from opscope.ops.indexing import take_along_axis
from opscope.ops.reductions import argsort
from opscope.ops.rules import along_an_axis, common_dtype, gives_indices


# The order on either side of `kth` is whatever NumPy's algorithm leaves, and a program may depend
# on it, as one that samples among the k largest does. So these run only on the host. For the same
# reason they are two ops: NumPy's `partition` and `argpartition` need not leave the same order.
@define(shape=along_an_axis, backends=HOST_ONLY)
def partition(xp: Namespace, x: Array, *, kth: IntArray, axis: int = -1) -> Array:
    return xp.partition(x, xp.array(kth, "intp"), axis)


@define(dtype=gives_indices, shape=along_an_axis, backends=HOST_ONLY)
def argpartition(xp: Namespace, x: Array, *, kth: IntArray, axis: int = -1) -> Array:
    return xp.argpartition(x, xp.array(kth, "intp"), axis)


def _partition_gradient(g: Any, y: Any, x: Any, *, kth: Any, axis: Any) -> Any:
    """The smallest element of `x` went to where the smallest of `y` is, and so on."""
    ranks = argsort(argsort(x, axis=axis), axis=axis)
    went_to = take_along_axis(argsort(y, axis=axis), ranks, axis=axis)
    return take_along_axis(g, went_to, axis=axis)


def _searched(ordered: Dims, x: Dims, *, side: str) -> Dims:
    if len(ordered) != 1:
        raise ValueError(f"only a vector can be searched, and not {shape_text(ordered)}")
    return x


def _search_dtypes(ordered: Any, x: Any, *, side: str) -> Dtypes:
    return Dtypes([common_dtype(ordered, x)] * 2, INT64)


@define(dtype=_search_dtypes, shape=_searched, backends=NOT_ON_SIM)
def searchsorted(xp: Namespace, ordered: Array, x: Array, *, side: str = "left") -> Array:
    return xp.asarray(xp.searchsorted(ordered, x, side), "int64")


partition.gradient(_partition_gradient)
