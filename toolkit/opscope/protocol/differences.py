"""NumPy's functions for sampled curves: differences, slopes and areas."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from opscope.core.dtypes import is_bool, is_integer
from opscope.ops import shapes
from opscope.protocol.handle import as_array, as_operand
from opscope.protocol.operands import along, axes_of, checked, inexact, lifted, result_dtype
from opscope.protocol.table import implements

_LATER, _EARLIER = slice(1, None), slice(-1)


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if operator.index(n) <= 0:
        return a if n == 0 else NotImplemented
    a = as_array(a)
    axis = normalize_axis_index(axis, a.ndim)
    if prepend is not None or append is not None:
        edge = [*a.shape[:axis], 1, *a.shape[axis + 1 :]]
        parts = [as_array(each) for each in (prepend, a, append) if each is not None]
        parts = [x if x.ndim else shapes.broadcast_to(x, shape=edge) for x in parts]
        a = np.concatenate(parts, axis)
    for _ in range(n):
        later, earlier = along(a, axis, _LATER), along(a, axis, _EARLIER)
        a = later != earlier if is_bool(a.dtype) else later - earlier
    return a


@implements(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = np.ravel(as_array(ary))
    parts = [x for x in (to_begin, flat[_LATER] - flat[_EARLIER], to_end) if x is not None]
    return np.concatenate([np.ravel(as_array(each)) for each in parts], dtype=flat.dtype)


@implements(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    """Where a step is too large, add whole periods to all that follows, to make it the least."""
    p = lifted(p, discont, period)[0]
    steps = np.diff(p, axis=axis)
    dtype = result_dtype(np.unwrap, p, period=period)
    half = period // 2 if is_integer(dtype) else period / 2
    least = (steps + half) % period - half
    least = np.where((least == -half) & (steps > 0) & (2 * half == period), half, least)
    is_small = abs(steps) < (period / 2 if discont is None else discont)
    added = np.cumsum(np.where(is_small, 0, least - steps), axis)
    parts = [along(p, axis, slice(1)), along(p, axis, _LATER) + added]
    return np.concatenate(parts, axis, dtype=dtype, casting="unsafe")


@implements(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = lifted(f, *varargs)[0]
    axes = axes_of(f, axis)
    is_shared = len(varargs) == 1 and not as_array(varargs[0]).ndim
    spacings = varargs * len(axes) if is_shared else varargs or [1.0] * len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2) or is_bool(f.dtype):
        return NotImplemented
    f, slopes = inexact(f), []
    for at, spacing in zip(axes, spacings, strict=True):
        rows = checked(f, f.shape[at] > edge_order, "the axis is too short for a gradient")
        slope = _slope(shapes.swapaxes(rows, first=at, second=-1), as_operand(spacing), edge_order)
        slopes.append(shapes.swapaxes(slope, first=at, second=-1).astype(f.dtype))
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(f: Any, spacing: Any, edge_order: int) -> Any:
    """Along the last axis: the slope of the parabola through each point and its neighbours."""
    if not as_array(spacing).ndim:
        chords, lean = np.diff(f) / spacing, 0.5
        inner = (f[..., 2:] - f[..., :-2]) / (2.0 * spacing)
        leans = (lean, lean)
    else:
        spacing = checked(spacing, spacing.size == f.shape[-1], "each point needs a coordinate")
        steps = np.diff(spacing.astype("float64") if is_integer(spacing.dtype) else spacing)
        chords, lean = np.diff(f) / steps, steps[:-1] / (steps[:-1] + steps[1:])
        inner = chords[..., :-1] * (1 - lean) + chords[..., 1:] * lean
        # On an even grid NumPy never reads the point itself, so it may be infinite or NaN.
        is_unread = (steps == steps[0]).all() & ~np.isfinite(f[..., 1:-1])
        inner = np.where(is_unread, (f[..., 2:] - f[..., :-2]) / (2 * steps[0]), inner)
        leans = (lean[:1], 1 - lean[-1:])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first = first + (first - chords[..., 1:2]) * leans[0]
        last = last + (last - chords[..., -2:-1]) * leans[1]
    return np.concatenate([first, inner, last], -1)


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y, x = lifted(y, x)
    if x is not None and x.ndim == 1:
        others = [each for each in range(y.ndim) if each != normalize_axis_index(axis, y.ndim)]
        dx = np.expand_dims(np.diff(x), others)
    elif x is not None:
        dx = np.diff(x, axis=axis)
    return np.sum(dx * (along(y, axis, _LATER) + along(y, axis, _EARLIER)) / 2.0, axis)
