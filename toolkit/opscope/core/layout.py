"""A layout is an order in memory. It never changes a tensor's shape or what an index means."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any


class Layout(StrEnum):
    ANY = "any"
    """Of a kernel: it takes every layout. Of a tensor: neither of the others, or not known."""

    ROW_MAJOR = "row_major"
    """The last axis varies fastest. NumPy calls this C order."""

    CHANNELS_LAST = "channels_last"
    """Axis 1 varies fastest: an [N, C, H, W] tensor is stored as if it were [N, H, W, C]."""


def memory_order(layout: Layout, rank: int) -> tuple[int, ...]:
    """Return the axes from the slowest in memory to the fastest."""
    if layout is Layout.CHANNELS_LAST and rank > 2:
        return (0, *range(2, rank), 1)
    return tuple(range(rank))


def has_layout(array: Any, layout: Layout) -> bool:
    """Is the array stored in this order, without gaps? Axes of size 1 fit every order."""
    if layout is Layout.ANY or array.size == 0:
        return True
    stride = array.dtype.itemsize
    for axis in reversed(memory_order(layout, array.ndim)):
        if array.shape[axis] != 1 and array.strides[axis] != stride:
            return False
        stride *= array.shape[axis]
    return True


def layout_of(array: Any) -> Layout:
    for layout in (Layout.ROW_MAJOR, Layout.CHANNELS_LAST):
        if has_layout(array, layout):
            return layout
    return Layout.ANY


def copy_as(array: Any, layout: Layout, copy: Callable[[Any], Any]) -> Any:
    """Return a copy with the same shape and this layout, given a way to copy in row-major order."""
    order = memory_order(layout, array.ndim)
    back = tuple(order.index(axis) for axis in range(len(order)))
    return copy(array.transpose(order)).transpose(back)
