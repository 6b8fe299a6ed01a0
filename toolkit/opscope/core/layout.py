"""A layout is an order in memory. It never changes a tensor's shape or what an index means.

>>> import numpy as np
>>> image = empty_in(Layout.CHANNELS_LAST, (1, 3, 8, 8), np.empty)
>>> image.shape, image.strides  # the next channel is 8 bytes on, and the next pixel 24
((1, 3, 8, 8), (1536, 8, 192, 24))
>>> print(layout_of(image), layout_of(image.copy(order="C")), layout_of(image[..., ::2]))
channels_last row_major any
"""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any


class Layout(StrEnum):
    """The order of a tensor's elements in memory. It never changes the shape."""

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
    if layout is Layout.ROW_MAJOR:
        return bool(array.flags.c_contiguous)
    stride = array.dtype.itemsize
    for axis in reversed(memory_order(layout, array.ndim)):
        if array.shape[axis] != 1 and array.strides[axis] != stride:
            return False
        stride *= array.shape[axis]
    return True


def layout_of(array: Any) -> Layout:
    if array.flags.c_contiguous:
        return Layout.ROW_MAJOR
    return Layout.CHANNELS_LAST if has_layout(array, Layout.CHANNELS_LAST) else Layout.ANY


def empty_in(layout: Layout, shape: Sequence[int], empty: Callable[[list[int]], Any]) -> Any:
    """Return an array of this shape and layout, given a way to make one in row-major order."""
    order = memory_order(layout, len(shape))
    stored = empty([shape[axis] for axis in order])
    return stored.transpose([order.index(axis) for axis in range(len(order))])


def copy_as(xp: Any, array: Any, layout: Layout, dtype: Any = None) -> Any:
    """Return a copy in this layout. `xp` is the array's library."""
    result = empty_in(layout, array.shape, lambda shape: xp.empty(shape, dtype or array.dtype))
    result[...] = array
    return result
