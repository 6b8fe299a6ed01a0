"""Faster ways to compute a convolution, and the choice between them.

They work with the channels last, as these lie in memory. Then a patch is copied in long runs, and
the rows of a matrix product are already the pixels of the result, which is [N, *steps, O].
"""

import math
from string import ascii_lowercase
from typing import Any

import numpy as np

from opscope.core.payloads import Array
from opscope.kernels import winograd
from opscope.kernels.everywhere import on_every_backend
from opscope.ops.convolution import checked_axes, filters_of, patches_of
from opscope.ops.definition import Namespace
from opscope.ops.geometry import Axis, channels_last, channels_second, windows

BAND_ELEMENTS = 2**17
"""Patches and results of about this size stay in a processor's cache while they are needed."""

MANY_WINDOWS = 400
"""Every product reads all the weights, so a band has at least this many windows to share that."""

FEW_WINDOWS = 64
"""With fewer than this, reading the weights is most of the work."""

SMALL_FILTERS, LONG_ROW = 2**13, 24
"""Such a row and its filters fit the fastest cache, and BLAS multiplies them where they lie."""


@on_every_backend("conv")
def conv(
    xp: Namespace, x: Array, weight: Array, bias: Array = None, *, groups: int, **settings: Any
) -> Array:
    axes = checked_axes(x.shape, weight.shape, getattr(bias, "shape", None), groups, **settings)
    return channels_second(_convolve(xp, x, weight, bias, axes, groups))


def _convolve(
    xp: Namespace, x: Array, weight: Array, bias: Array, axes: list[Axis], groups: int
) -> Array:
    if 1 < groups == x.shape[1] == len(weight):
        return _biased(_depthwise(xp, x, weight, axes), bias)
    if groups == 1 and all(axis.is_pointwise for axis in axes):
        return _biased(_pointwise(xp, x, weight), bias)
    if groups == 1 and xp is np and winograd.pays_off(weight, axes):
        y = winograd.convolve(x, weight, axes) if winograd.is_even(channels_last(x)) else None
        if y is not None and winograd.is_even(y):  # an outlier among the weights shows only here
            return _biased(y, bias)
    return _in_bands(xp, windows(xp, x, axes, 0), filters_of(weight, groups), bias)


def _in_bands(xp: Namespace, view: Array, filters: Array, bias: Array) -> Array:
    """The general way: patches times filters. The host takes a band of the windows at a time."""
    groups, cells, outputs = filters.shape
    y = xp.empty((*view.shape[: view.ndim // 2], groups * outputs), view.dtype)
    size = max(BAND_ELEMENTS // (groups * (cells + outputs) or 1), MANY_WINDOWS)
    for band in _bands(y.shape[:-1], size) if xp is np else [...]:
        patches = patches_of(xp, view[band], groups)
        by_group = y[band].reshape(patches.shape[1], groups, outputs).transpose(1, 0, 2)
        _multiply(xp, patches, filters, by_group)
        _biased(y[band], bias)
    return y


def _bands(shape: tuple[int, ...], size: int) -> list[Any]:
    """Cut [N, *steps] into parts of about this many windows: whole images, or rows of one."""
    batch, height = shape[:2]
    rows = max(size // math.prod(shape[2:]), 1)
    if images := rows // height:
        return [slice(n, n + images) for n in range(0, batch, images)]
    tops = range(0, height, rows)
    return [(slice(n, n + 1), slice(top, top + rows)) for n in range(batch) for top in tops]


def _pointwise(xp: Namespace, x: Array, weight: Array) -> Array:
    """Where a window is one pixel, the pixels are the patches, and nothing is copied."""
    pixels = channels_last(x)
    count, (outputs, channels) = math.prod(pixels.shape[:-1]), weight.shape[:2]
    filters = weight.reshape(outputs, channels).T
    if xp is np and filters.size <= SMALL_FILTERS and pixels.shape[-2] >= LONG_ROW:
        return np.matmul(pixels, filters.copy())  # one small product for each row of pixels
    y = xp.empty((count, outputs), x.dtype)
    _multiply(xp, pixels.reshape(count, channels), filters, y)
    return y.reshape(*pixels.shape[:-1], outputs)


def _multiply(xp: Namespace, patches: Array, filters: Array, out: Array) -> None:
    if patches.shape[-2] < FEW_WINDOWS < filters.shape[-1]:
        # The same product, transposed. BLAS reads a large matrix faster when it is on the left.
        out[...] = xp.matmul(filters.swapaxes(-1, -2), patches.swapaxes(-1, -2)).swapaxes(-1, -2)
    else:
        xp.matmul(patches, filters, out=out)


def _depthwise(xp: Namespace, x: Array, weight: Array, axes: list[Axis]) -> Array:
    """Each channel has a filter of its own, so there is no matrix: cells are scaled and summed."""
    rank, view = len(axes), windows(xp, x, axes, 0)
    shape = (*view.shape[: rank + 1], len(weight))
    view = view.transpose(*range(rank + 1, 2 * rank + 1), *range(rank + 1), -1)  # [*window, *shape]
    filters = weight.transpose(*range(2, rank + 2), 1, 0)  # [*window, 1, C]
    if axes[-1].stride == 1:
        # One cell of all the windows in a row is then a single run in memory, which is faster.
        view = view.reshape(*view.shape[:-2], shape[-2] * shape[-1])
        filters = filters.repeat(shape[-2], axis=-2)
    filters = xp.ascontiguousarray(filters).reshape(*weight.shape[2:], -1)
    cell, wide = ascii_lowercase[:rank], np.promote_types(x.dtype, "float32")
    y = xp.einsum(f"{cell}...z,{cell}z->...z", view, filters, dtype=wide)
    return y.astype(x.dtype, copy=False).reshape(shape)


def _biased(y: Array, bias: Array) -> Array:
    """Add in place. Repeated for a whole row, the bias makes NumPy's inner loop a long one."""
    if bias is not None:
        y += bias[None].repeat(y.shape[-2], axis=0)
    return y
