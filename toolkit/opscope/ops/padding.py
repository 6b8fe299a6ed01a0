"""Making a tensor larger at its edges, or smaller."""

from typing import Any

from opscope.core.payloads import Array
from opscope.dispatch.attributes import IntArray
from opscope.dispatch.signature import Metadata
from opscope.ir.types import Dims
from opscope.ops.definition import Namespace, define
from opscope.ops.like import sum_like, zeros_like
from opscope.ops.rules import axis_indices, given_shape, known, like_first, second_shape

MODES = ("constant", "edge", "reflect", "wrap")


def _pairs(rank: int, widths: IntArray, axis: IntArray | None) -> list[tuple[int, int]]:
    """Return the width before and after each axis."""
    axes = range(rank) if axis is None else axis_indices(axis, rank)
    if len(widths) != 2 * len(axes):
        raise ValueError(f"{len(axes)} axes need {2 * len(axes)} widths, not {len(widths)}")
    named = {at: (widths[i], widths[i + len(axes)]) for i, at in enumerate(axes)}
    return [named.get(at, (0, 0)) for at in range(rank)]


def _padded(x: Dims, value: Any, *, widths: IntArray, axis: IntArray | None, mode: str) -> Dims:
    if mode not in MODES:
        raise ValueError(f"mode is one of {', '.join(MODES)}, not {mode}")
    pairs = zip(x, _pairs(len(x), widths, axis), strict=True)
    rows = [known((size, *pair)) for size, pair in pairs]
    return given_shape(shape=[None if None in row else sum(filter(None, row)) for row in rows])


def _sources(xp: Namespace, size: int, before: int, after: int, mode: str) -> Array:
    """For each position on a padded axis, return the one that it copies, or `size` for none."""
    positions = xp.arange(-before, size + after)
    if mode == "constant":
        return xp.where((positions >= 0) & (positions < size), positions, size)
    first = max(-before, 0)  # cropping comes first, and only what it leaves is repeated
    kept = max(size - first - max(-after, 0), 0)
    if not kept and max(before, after) > 0:
        raise ValueError(f"an empty axis has nothing to repeat, in the mode {mode}")
    offsets, last = positions - first, max(kept - 1, 0)
    if mode == "edge":
        return first + offsets.clip(0, last)
    if mode == "wrap":
        return first + offsets % (last + 1)
    return first + last - abs(offsets % max(2 * last, 1) - last)


@define(shape=_padded)
def pad(
    xp: Namespace,
    x: Array,
    value: Array = None,
    *,
    widths: IntArray,
    axis: IntArray | None = None,
    mode: str = "constant",
) -> Array:
    """`widths` lists what goes before each axis, and then what goes after each. A negative width
    crops. `mode` is "constant", which fills with `value` or 0, "edge", "reflect" or "wrap".
    """
    shape = _padded(x.shape, None, widths=widths, axis=axis, mode=mode)
    pairs = _pairs(x.ndim, widths, axis)
    if mode != "constant":
        for at, pair in enumerate(pairs):
            x = xp.take(x, _sources(xp, x.shape[at], *pair, mode), axis=at)
        return x if pairs else x.copy()
    result = xp.empty(shape, x.dtype)
    result[...] = 0 if value is None else value
    source, target = [], []
    for size, (before, after) in zip(x.shape, pairs, strict=True):
        first, count = max(-before, 0), max(size + min(before, 0) + min(after, 0), 0)
        source.append(slice(first, first + count))
        target.append(slice(first + before, first + before + count))
    result[tuple(target)] = x[tuple(source)]
    return result


@define(dtype=like_first, shape=second_shape)
def pad_grad(
    xp: Namespace, g: Array, like: Metadata, *, widths: IntArray, axis: IntArray | None, mode: str
) -> Array:
    for at, pair in enumerate(_pairs(g.ndim, widths, axis)):
        size, before = like.shape[at], (slice(None),) * at
        total = xp.zeros((*g.shape[:at], size + 1, *g.shape[at + 1 :]), g.dtype)
        xp.add.at(total, (*before, _sources(xp, size, *pair, mode)), g)
        g = total[(*before, slice(size))]  # the extra position took the filling's share
    return g.copy()


pad.gradient(
    lambda g, y, x, value, **settings: pad_grad(g, x, **settings),
    lambda g, y, x, value, **settings: sum_like(g * pad(zeros_like(x), 1, **settings), value),
)
pad_grad.gradient(lambda gg, y, g, like, **settings: pad(gg, **settings), None)
