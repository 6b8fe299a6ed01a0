"""Medians and quantiles: sort, and read the elements on either side of a position.

NaN sorts last. So the functions that ignore it differ only in how many elements they count.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opscope.core.dtypes import is_inexact
from opscope.ops import shapes
from opscope.ops.indexing import take_along_axis
from opscope.ops.joining import concatenate
from opscope.ops.selection import where
from opscope.protocol.handle import as_operand
from opscope.protocol.operands import (
    as_result,
    axes_of,
    checked,
    has_data,
    in_dtype,
    inexact,
    lifted,
    merged,
    result_dtype,
)
from opscope.protocol.table import implements


def _plotting_position(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _halfway(at: Any) -> Any:
    return (np.floor(at) + np.ceil(at)) / 2


# For each method: where the quantile `q` lies among `n` sorted elements, counting from 0.
_POSITIONS: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "midpoint": lambda n, q: _halfway((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q)) / 2,
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}
_ON_AN_ELEMENT = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")


def _sorted_rows(a: Any, axis: Any, ignores_nan: bool) -> tuple[Any, Any]:
    """Return the sorted rows, and how many elements of each count."""
    rows = np.sort(merged(a, axis))
    counts = ~np.isnan(rows) if ignores_nan else np.ones_like(rows, bool)
    return rows, np.sum(counts, -1, keepdims=True)


def _or_nan(result: Any, rows: Any) -> Any:
    is_spoilt = np.any(np.isnan(rows), -1, keepdims=True)
    return where(is_spoilt, np.nan, result) if is_inexact(rows.dtype) else result


def _with_axes(result: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    """Count the kept axes from the end, since a vector of quantiles has put its own first."""
    kept = [each - a.ndim for each in axes_of(a, axis)]
    return as_result(shapes.expand_dims(result, axis=kept)) if keepdims else result


def _median(
    ignores_nan: bool,
    a: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,  # it allows a change to `a`, and does not ask for one
    keepdims: bool = False,
) -> Any:
    a = inexact(a)
    rows, n = _sorted_rows(a, axis, ignores_nan)
    # With no elements, the positions are -1 and 0. One more column makes the answer NaN.
    padded = concatenate([rows, np.full_like(n, np.nan, a.dtype)], axis=-1)
    middle = take_along_axis(padded, concatenate([(n - 1) // 2, n // 2], axis=-1))
    result = where(n % 2 == 1, middle[..., :1], np.mean(middle, -1, keepdims=True))
    result = result if ignores_nan else _or_nan(result, rows)
    return _with_axes(shapes.squeeze(result, axis=-1), a, axis, keepdims)


def _quantile(
    function: Any,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    a, q = lifted(a, q)[0], as_operand(q)
    dtype = result_dtype(function, a, q, method=method)
    q = lifted(q / 100 if "percentile" in function.__name__ else q, a)[0]
    if q.ndim > 1:
        return NotImplemented
    q = checked(q, np.all((q >= 0) & (q <= 1)), "a quantile is from 0 to 1, a percentile to 100")
    ignores_nan = function.__name__.startswith("nan")
    rows, n = _sorted_rows(a, axis, ignores_nan)
    fractions = np.ravel(inexact(q))
    at = _POSITIONS[method](n.astype(fractions.dtype), fractions)
    below = np.floor(at).astype("int64")
    low, high = (take_along_axis(rows, np.clip(i, 0, n - 1)) for i in (below, below + 1))
    if method in _ON_AN_ELEMENT or (method == "linear" and not is_inexact(q.dtype)):
        result = low
    else:  # measured from the nearer of the two, which it then meets exactly
        share, gap = in_dtype(at - np.floor(at), dtype), high - low
        result = where(share < 0.5, low + gap * share, high - gap * (1 - share))
    result = (result if ignores_nan else _or_nan(result, rows)).astype(dtype, copy=False)
    result = np.moveaxis(result, -1, 0) if q.ndim else shapes.squeeze(result, axis=-1)
    is_widened = is_inexact(a.dtype) and dtype != a.dtype and not ignores_nan
    if is_widened and not result.ndim and has_data(result) and np.isnan(rows[-1]):
        result = result.astype(a.dtype)  # NumPy gives that very NaN
    return _with_axes(result, a, axis, keepdims)


implements(np.median)(functools.partial(_median, False))
implements(np.nanmedian)(functools.partial(_median, True))
for _function in (np.quantile, np.percentile, np.nanquantile, np.nanpercentile):
    implements(_function)(functools.partial(_quantile, _function))
