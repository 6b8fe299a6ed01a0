"""NumPy's functions that find which interval a number lies in, to count it or to interpolate."""

import math
from typing import Any

import numpy as np

from opscope.core.dtypes import is_bool, is_complex, is_inexact, is_integer
from opscope.core.errors import InvalidTypeError
from opscope.dispatch.attributes import INDEX_ARRAY
from opscope.ops import reductions
from opscope.ops.gathering import scatter_add
from opscope.ops.selection import where
from opscope.protocol.handle import as_array
from opscope.protocol.operands import as_int, checked, in_dtype, known_shape, lifted
from opscope.protocol.table import implements


def _totals(slots: Any, count: Any, weights: Any) -> Any:
    """Add each weight to its slot. Without weights, count."""
    if weights is None:
        weights = np.ones((), "int64")
    else:
        weights = checked(weights, weights.size == slots.size, "each element needs one weight")
    zeros = np.zeros_like(slots, weights.dtype, shape=[count])
    return scatter_add(zeros, weights, [slots], key=[INDEX_ARRAY])


@implements(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    x, weights, _ = lifted(x, weights, minlength)
    checked(x, x.ndim == 1 and (weights is None or weights.ndim == 1), "np.bincount takes vectors")
    x = x.astype("int64", casting="same_kind", copy=False)
    x = checked(x, np.all(x >= 0) & (minlength >= 0), "np.bincount takes no negative numbers")
    count = np.maximum(reductions.max_(x, if_empty=-1) + 1, minlength)
    if weights is None or x._type.size == 0:  # of no elements, NumPy gives integers either way
        return _totals(x, count, None)
    return _totals(x, count, weights.astype(float, casting="safe"))


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    x, bins = lifted(x, bins)
    if is_complex(x.dtype) or is_complex(bins.dtype):
        raise InvalidTypeError("Complex numbers cannot be put into bins.")
    falls, rises = np.any(bins[1:] < bins[:-1]), np.any(bins[1:] > bins[:-1])
    bins = checked(bins, ~(falls & rises), "the bins must be in rising or in falling order")
    found = np.searchsorted(where(falls, bins[::-1], bins), x, "left" if right else "right")
    return where(falls, bins.shape[0] - found, found)


def _rising(edges: Any) -> Any:
    return checked(edges, ~np.any(edges[1:] < edges[:-1]), "the edges must not fall")


def _edges(a: Any, bins: Any, limits: Any) -> Any:
    if as_array(bins).ndim:
        edges = lifted(bins, a)[0]
        checked(edges, edges.ndim == 1, "the edges must be a vector")
        return edges._as_view(_rising, lambda base, new: new)  # NumPy hands the same array back
    if limits is None:
        limits = reductions.min_(a, if_empty=0), reductions.max_(a, if_empty=1)
    low, high = limits
    dtype = np.result_type(np.result_type(low, high, a), 1.0)
    low, high = (in_dtype(x, np.result_type(low, high, 1.0)) for x in (low, high))
    low, high, _ = lifted(low, high, a)
    is_fine = np.isfinite(low) & np.isfinite(high) & (low <= high) & (bins > 0)
    low = checked(low, is_fine, "a histogram needs a finite range, and at least one bin")
    margin = (low == high).astype(low.dtype) / 2
    checked(bins, is_integer(as_array(bins).dtype), "the number of bins must be an integer")
    edges = np.linspace(low - margin, high + margin, as_int(bins) + 1, dtype=dtype)
    return checked(edges, np.all(edges[1:] > edges[:-1]), "the range is too narrow for the bins")


def _slots(a: Any, edges: Any) -> Any:
    """Number the bins from 1. That leaves a slot on each side for what is outside, or NaN."""
    return np.searchsorted(edges, a, "right") - (a == edges[-1])  # the last bin has both its edges


def _sample(a: Any) -> Any:
    return np.ravel(a.astype("uint8") if is_bool(a.dtype) else a)


@implements(np.histogram_bin_edges)
def _histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Any:  # noqa: A002
    if isinstance(bins, str):
        return NotImplemented
    return _edges(_sample(lifted(a, bins, range)[0]), bins, range)


@implements(np.histogram)
def _histogram(
    a: Any,
    bins: Any = 10,
    range: Any = None,  # noqa: A002
    density: Any = None,
    weights: Any = None,
) -> Any:
    if isinstance(bins, str) or is_complex(as_array(a).dtype):
        return NotImplemented
    a, weights, *_ = lifted(a, weights, bins, range)
    if weights is not None:
        checked(weights, weights.ndim == a.ndim, "each element needs one weight")
    edges = _edges(_sample(a), bins, range)
    # Many small weights are lost in a total of few digits.
    is_float = weights is not None and is_inexact(weights.dtype)
    wide = weights.astype(np.result_type(weights.dtype, "float64")) if is_float else weights
    slots = _slots(_sample(a), edges)
    counts = _totals(slots, edges.shape[0] + 1, wide if wide is None else np.ravel(wide))[1:-1]
    counts = counts.astype(weights.dtype) if is_float else counts
    if density:
        counts = counts / np.diff(edges).astype("float64") / np.sum(counts)
    return counts, edges


@implements(np.histogram2d)
def _histogram2d(
    x: Any,
    y: Any,
    bins: Any = 10,
    range: Any = None,  # noqa: A002
    density: Any = None,
    weights: Any = None,
) -> Any:
    is_pair = len(bins) == 2 if isinstance(bins, list | tuple) else np.shape(bins)[:1] == (2,)
    bins = bins if is_pair else [lifted(bins, x, y)[0] if as_array(bins).ndim else bins] * 2
    counts, edges = np.histogramdd(np.stack(lifted(x, y), 1), bins, range, density, weights)
    return counts, *edges


@implements(np.histogramdd)
def _histogramdd(
    sample: Any,
    bins: Any = 10,
    range: Any = None,  # noqa: A002
    density: Any = None,
    weights: Any = None,
) -> Any:
    """A point's slots along each axis are the digits of its slot in the whole grid."""
    columns, weights = lifted(sample, weights)
    if columns.ndim != 2 or is_complex(columns.dtype):
        return NotImplemented
    columns = list(columns if isinstance(sample, list | tuple) else columns.T)
    bins = bins if isinstance(bins, list | tuple) or np.ndim(bins) else [bins] * len(columns)
    slots, edges = 0, []
    for column, own, limits in zip(columns, bins, range or [None] * len(columns), strict=True):
        if limits is None and known_shape(column) == (0,):
            limits = 0, 1
        wide = column if limits is None else column.astype(np.result_type(*limits, 1.0))
        edges.append(_edges(wide, own, limits))
        slots = slots * (edges[-1].shape[0] + 1) + _slots(column, edges[-1])
    sizes = [each.shape[0] + 1 for each in edges]
    weights = None if weights is None else weights.astype("float64", casting="safe")
    counts = _totals(slots, math.prod(sizes), weights).reshape(sizes)
    counts = counts[(slice(1, -1),) * len(sizes)].astype("float64")
    if density:
        counts = counts / math.prod(np.ix_(*map(np.diff, edges))) / np.sum(counts)
    return counts, edges


@implements(np.interp)
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp, *_ = lifted(x, xp, fp, left, right, period)
    x, xp = (each.astype("float64", casting="safe") for each in (x, xp))
    fp = fp.astype(np.result_type(fp.dtype, "float64"))
    checked(xp, xp.ndim == fp.ndim == 1, "xp and fp must be vectors")
    xp = checked(xp, xp.size == fp.size, "xp and fp must be equally long")
    if period is not None:  # bring all into one period, and add the nearest point of each neighbour
        period = checked(abs(period), period != 0, "the period cannot be 0")
        order, left, right = np.argsort(xp % period), None, None
        x, xp, fp = x % period, (xp % period)[order], fp[order]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    last = xp.shape[0] - 1
    found = np.searchsorted(xp, x, "right")
    low, high = np.maximum(found - 1, 0), np.minimum(found, last)
    # Beyond the ends there is no interval. Harmless numbers there keep NaN out of the gradient.
    is_inside = low < high
    start, rise = np.take(fp, low), np.take(fp, high) - np.take(fp, low)
    slope = rise / where(is_inside, np.take(xp, high) - np.take(xp, low), 1)
    line = slope * where(is_inside, x - np.take(xp, low), 0) + start
    # Next to an infinite value the line is NaN, though one of its ends may still tell.
    is_at_start = ~is_inside | (x == np.take(xp, low))
    line = where(np.isnan(line), where(is_at_start, start, start + np.take(fp, high)), line)
    for is_beyond, fill in ((x < xp[0], left), (x > xp[-1], right)):
        line = line if fill is None else where(is_beyond, in_dtype(fill, fp.dtype), line)
    return where(np.isnan(x) & (last > 0), np.nan, line)
