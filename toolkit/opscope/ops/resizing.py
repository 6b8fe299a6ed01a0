"""Resizing by interpolation, one axis after another.

Each cell of the result has a position in the input, and is a weighted sum of the cells around that
position, which are called its taps. Doubling [0, 4] asks for the positions -0.25, 0.25, 0.75 and
1.25, and past an end the last cell is repeated:

>>> resize(np.array([0.0, 4.0]), scales=[2], mode="linear").tolist()
[0.0, 1.0, 3.0, 4.0]
"""

import math
from typing import Annotated, Any

import numpy as np

from opscope.core.dtypes import INT64
from opscope.core.payloads import Array
from opscope.dispatch.attributes import (
    CONVERTERS,
    UNKNOWN,
    IntArray,
    Pending,
    to_float,
    to_int_array,
)
from opscope.dispatch.registry import Dtypes
from opscope.dispatch.signature import Metadata
from opscope.ir.types import Dims
from opscope.ops.definition import Namespace, define
from opscope.ops.interpolation import COORDINATES, MODES, ROUNDINGS, Span, Taps, taps_for
from opscope.ops.rules import axis_indices, floating, like_first, promoted, second_shape

_CHOICES = {
    "mode": MODES,
    "coordinates": tuple(COORDINATES),
    "rounding": tuple(ROUNDINGS),
    "aspect": ("stretch", "not_larger", "not_smaller"),
}


def _to_float_array(setting: Any) -> Any:
    if isinstance(setting, Pending):
        to_float(Pending(setting.type._replace(shape=())))
        return to_int_array(Pending(setting.type._replace(dtype=INT64)))  # as many unknown numbers
    if isinstance(setting, np.ndarray):
        setting = setting.ravel().tolist()
    return tuple(map(to_float, setting if isinstance(setting, list | tuple) else [setting]))


FloatArray = Annotated[tuple[float, ...], _to_float_array]
CONVERTERS[FloatArray] = _to_float_array


def _axes(rank: int, sizes: IntArray, scales: FloatArray, axis: IntArray | None) -> list[int]:
    axes = list(range(rank)) if axis is None else axis_indices(axis, rank)
    if sorted([len(sizes), len(scales)]) != [0, len(axes)]:
        raise ValueError(f"it needs either {len(axes)} sizes or {len(axes)} scales")
    return axes


def _scaled(size: int, scale: float) -> int:
    """The product is rounded to float32 first, in which ten times 0.7 is 7 and not just below."""
    if not 0 < scale < 2**40:
        raise ValueError(f"{scale} cannot be a scale")
    return size * int(scale) if scale % 1 == 0 else int(np.float32(size) * np.float32(scale))


def _spans(old: list[int], sizes: IntArray, scales: FloatArray, aspect: str) -> list[Span]:
    if scales:
        return [Span(n, _scaled(n, scale), scale) for n, scale in zip(old, scales, strict=True)]
    for size, wanted in zip(old, sizes, strict=True):
        if wanted < 0 or (wanted and not size):
            raise ValueError(f"an axis of size {size} cannot get the size {wanted}")
    spans = [Span(n, m, m / n if n else 1) for n, m in zip(old, sizes, strict=True)]
    if aspect == "stretch":
        return spans
    scale = (min if aspect == "not_larger" else max)((span.scale for span in spans), default=1)
    return [Span(n, math.floor(n * scale + 0.5), scale) for n in old]


def _resized(
    x: Dims, *, sizes: IntArray, scales: FloatArray, axis: IntArray | None, **settings: Any
) -> Dims:
    for name, choices in _CHOICES.items():
        if settings[name] not in choices:
            raise ValueError(f"{name} is one of {', '.join(choices)}, not {settings[name]}")
    if sizes is UNKNOWN or scales is UNKNOWN:
        return (None,) * len(x)
    axes = _axes(len(x), sizes, scales, axis)
    aspect, region = settings["aspect"], settings["region"]
    if settings["coordinates"] == "crop" and region is not UNKNOWN and len(region) != 2 * len(axes):
        raise ValueError(f"a region on {len(axes)} axes has {2 * len(axes)} numbers")
    result = [None if at in axes else size for at, size in enumerate(x)]
    each = [slice(i, i + 1) for i in range(len(axes))]
    for part in each if aspect == "stretch" else [slice(None)]:  # one scale ties the axes together
        old = [x[at] for at in axes[part]]
        if any(number is UNKNOWN for number in (*sizes[part], *scales[part])):
            continue
        if None not in old or (sizes and aspect == "stretch"):
            spans = _spans([1 if n is None else n for n in old], sizes[part], scales[part], aspect)
            for at, span in zip(axes[part], spans, strict=True):
                result[at] = span.new
    return tuple(result)


def _steps(
    xp: Namespace,
    shape: tuple[int, ...],
    *,
    sizes: IntArray,
    scales: FloatArray,
    axis: IntArray | None,
    aspect: str,
    region: FloatArray,
    **filtering: Any,
) -> list[tuple[int, Taps]]:
    """Return the taps of each axis that changes. The last axis is the slowest to read along, so its
    turn comes when the tensor is smallest: after the others have shrunk, and before they grow.
    """
    axes = _axes(len(shape), sizes, scales, axis)
    spans = _spans([shape[at] for at in axes], sizes, scales, aspect)
    if filtering["coordinates"] == "crop":
        bounds = zip(spans, region[: len(axes)], region[len(axes) :], strict=True)
        spans = [span._replace(start=start, end=end) for span, start, end in bounds]
    pairs = sorted(zip(axes, spans, strict=True))
    pairs = [x for x in pairs if x[1].scale < 1] + [x for x in pairs[::-1] if x[1].scale >= 1]
    return [(at, taps_for(xp, span, **filtering)) for at, span in pairs if not span.is_unchanged]


def _along(axis: int, x: Array, numbers: Array) -> Array:
    return numbers.reshape(-1, *[1] * (x.ndim - axis - 1))


def _mixed(xp: Namespace, x: Array, axis: int, cells: Array, weights: Array) -> Array:
    """Column `i` of `cells` and `weights` says how to mix cell `i` of the result out of `x`."""
    total = None
    for row, weight in zip(cells, weights.astype(x.dtype), strict=True):
        part = xp.take(x, row, axis=axis)
        part *= _along(axis, x, weight)
        total = part if total is None else xp.add(total, part, out=total)
    return total


def _resize_dtypes(x: Any, *, mode: str, **settings: Any) -> Dtypes:
    return promoted(x) if mode == "nearest" else floating(x)


@define(dtype=_resize_dtypes, shape=_resized)
def resize(
    xp: Namespace,
    x: Array,
    *,
    sizes: IntArray = (),
    scales: FloatArray = (),
    axis: IntArray | None = None,
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    cubic_a: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    aspect: str = "stretch",
    region: FloatArray = (),
    fill: float = 0.0,
) -> Array:
    """ONNX's Resize, by `sizes` or by `scales`. With the `coordinates` "crop", `region` lists the
    start on each axis and then the end on each, from 0 to 1, and `fill` is what lies outside.
    """
    settings: dict[str, Any] = {"mode": mode, "coordinates": coordinates, "rounding": rounding}
    settings |= {"cubic_a": cubic_a, "antialias": antialias, "exclude_outside": exclude_outside}
    settings |= {"sizes": sizes, "scales": scales, "axis": axis, "aspect": aspect, "region": region}
    shape = _resized(x.shape, **settings)
    if 0 in shape:
        return xp.empty(shape, x.dtype)
    y = x if mode == "nearest" else x.astype(np.promote_types(x.dtype, "float32"), copy=False)
    steps = _steps(xp, x.shape, **settings)
    for at, taps in steps:
        if mode == "nearest":
            y = xp.take(y, taps.cells[0], axis=at)
        else:
            y = _mixed(xp, y, at, taps.cells, taps.weights)
    for at, taps in steps:
        if coordinates == "crop":
            outside = _along(at, y, taps.is_outside)
            y = xp.where(outside, xp.full((), fill).astype(y.dtype), y)
    return y.astype(x.dtype, copy=not steps)


def _readers(xp: Namespace, taps: Taps, size: int) -> tuple[Array, Array]:
    """Turn the taps around: for each of `size` input cells, who read it, and with which weight?

    Some cells have fewer readers than others. Their columns are filled up with the reader -1.
    """
    tap, reader = xp.nonzero((taps.weights != 0) & ~taps.is_outside)
    order = xp.argsort(taps.cells[tap, reader], kind="stable")
    tap, reader = tap[order], reader[order]
    cell = taps.cells[tap, reader]
    turn = xp.arange(len(cell)) - xp.searchsorted(cell, cell)
    readers = xp.full((int(turn.max()) + 1 if turn.size else 1, size), -1)
    weights = xp.zeros(readers.shape)
    readers[turn, cell], weights[turn, cell] = reader, taps.weights[tap, reader]
    return readers, weights


@define(dtype=like_first, shape=second_shape)
def resize_grad(
    xp: Namespace,
    g: Array,
    like: Metadata,
    *,
    sizes: IntArray,
    scales: FloatArray,
    axis: IntArray | None,
    mode: str,
    coordinates: str,
    rounding: str,
    cubic_a: float,
    antialias: bool,
    exclude_outside: bool,
    aspect: str,
    region: FloatArray,
) -> Array:
    settings: dict[str, Any] = {"mode": mode, "coordinates": coordinates, "rounding": rounding}
    settings |= {"cubic_a": cubic_a, "antialias": antialias, "exclude_outside": exclude_outside}
    settings |= {"sizes": sizes, "scales": scales, "axis": axis, "aspect": aspect, "region": region}
    if not g.size:
        return xp.zeros(like.shape, g.dtype)
    total = g.astype(np.promote_types(g.dtype, "float32"))
    for at, taps in reversed(_steps(xp, like.shape, **settings)):
        nothing = xp.zeros((*total.shape[:at], 1, *total.shape[at + 1 :]), total.dtype)
        total = xp.concatenate([total, nothing], axis=at)  # for the reader -1
        total = _mixed(xp, total, at, *_readers(xp, taps, like.shape[at]))
    return total.astype(g.dtype, copy=False)


resize.gradient(lambda g, y, x, fill, **settings: resize_grad(g, x, **settings))
resize_grad.gradient(lambda gg, y, g, like, **settings: resize(gg, **settings), None)
