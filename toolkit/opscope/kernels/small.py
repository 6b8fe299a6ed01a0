"""Faster kernels that need only a few lines each."""

from typing import Any

import numpy as np

from opscope.core.dtypes import FLOATS
from opscope.core.payloads import Array
from opscope.dispatch.attributes import INDEX_ARRAY, Key
from opscope.dispatch.registry import register_kernel
from opscope.kernels.everywhere import on_every_backend
from opscope.ops import gathering
from opscope.ops.definition import Namespace
from opscope.ops.geometry import Axis, lay_out, padded
from opscope.ops.pooling import cell_counts, lowest


@on_every_backend("matmul")
def matmul(xp: Namespace, x: Array, y: Array) -> Array:
    if x.ndim > 2 and y.ndim == 2 and x.size and x.flags.c_contiguous:
        # The batch's rows make one tall matrix, so `y` is read once and not once for each item.
        return xp.matmul(x.reshape(-1, x.shape[-1]), y).reshape(*x.shape[:-1], y.shape[1])
    return xp.matmul(x, y)


@register_kernel("relu", "cpu", FLOATS)
def relu(xp: Namespace, x: Array, out: Array = None) -> Array:
    # Given both bounds, NumPy's clip has a loop that is three times as fast as that of maximum.
    return x.clip(0, np.inf, out=out)


def _axis_by_axis(xp: Namespace, combine: Any, x: Array, axes: list[Axis], fill: Any) -> Array:
    """Combine along one axis at a time, so that a k by k window costs 2k passes and not k * k."""
    result = padded(xp, x, axes, fill)
    for position, axis in enumerate(axes, 2):
        keys = [(slice(None),) * position + (axis.cells(at),) for at in range(axis.window)]
        first, *others = (result[key] for key in keys)
        result = first.copy(order="K")
        for cells in others:
            combine(result, cells, out=result)
    return result


@on_every_backend("max_pool")
def max_pool(xp: Namespace, x: Array, **settings: Any) -> Array:
    return _axis_by_axis(xp, xp.maximum, x, lay_out(x.shape[2:], **settings), lowest(x.dtype))


@on_every_backend("avg_pool")
def avg_pool(
    xp: Namespace, x: Array, *, count_padding: bool, count_evenly: bool, **settings: Any
) -> Array:
    axes = lay_out(x.shape[2:], **settings)
    counts = cell_counts(xp, axes, count_padding, count_evenly).astype(x.dtype)
    return _axis_by_axis(xp, xp.add, x, axes, 0) / counts


@register_kernel("scatter_add", "cpu", ["float32", "float64"])
def scatter_add(
    xp: Namespace, x: Array, value: Array, indices: list[Array], out: Array = None, *, key: Key
) -> Array:
    """`np.add.at` is fast only on one axis. So the cells of whole rows are numbered for it."""
    out = np.array(x) if out is None else out
    is_by_rows = tuple(key) == (INDEX_ARRAY,) and len(indices) == 1 and out.ndim == 2
    if is_by_rows and out.flags.c_contiguous and out.size and indices[0].size:
        rows, (height, width) = indices[0].astype("int64", copy=False), out.shape
        if -height <= rows.min() and rows.max() < height:
            positions = np.asarray(rows)[..., None] * width + np.arange(width)
            np.add.at(
                out.ravel(), positions.ravel(), np.broadcast_to(value, positions.shape).ravel()
            )
            return out
    return gathering.scatter_add.kernel(xp, x, value, indices, out, key=key)
