"""`np.pad`. Each axis in turn is made longer, so a corner is filled from what came before."""

from typing import Any

import numpy as np

from opscope.core.dtypes import is_integer
from opscope.core.errors import InvalidTypeError
from opscope.ops import indexing, joining, selection, shapes
from opscope.protocol.handle import as_array, holds_handle
from opscope.protocol.operands import as_int, as_result, checked, larger, lifted, positions
from opscope.protocol.table import implements

_REPEATING = ("edge", "wrap", "reflect", "symmetric")
_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
_MODES = ("constant", *_REPEATING, *_STATISTICS)


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    array, fill = as_array(array), options.pop("constant_values", 0) if mode == "constant" else 0
    if options or isinstance(pad_width, dict) or mode not in _MODES:
        return NotImplemented
    if not np.issubdtype(as_array(pad_width).dtype, np.signedinteger):
        raise InvalidTypeError("The widths of np.pad must be signed integers.")
    is_fine = np.all(as_array(pad_width) >= 0)
    array = checked(array, is_fine, "a width cannot be negative")
    widths = [[as_int(each) for each in pair] for pair in _pairs(pad_width, array.ndim)]
    if mode == "constant" and not as_array(fill).ndim:  # the usual call needs only one copy
        axes = zip(array.shape, widths, strict=True)
        spans = [(low, low + size, high) for size, (low, high) in axes]
        whole = np.full_like(array, as_array(fill), shape=[stop + high for _, stop, high in spans])
        inside = [slice(start, stop) for start, stop, _ in spans]
        return as_result(indexing.setitem(whole, array, key=inside))
    for axis, (pair, fills) in enumerate(zip(widths, _pairs(fill, array.ndim), strict=True)):
        if mode in _REPEATING:
            array = indexing.take(array, _sources(array, axis, pair, mode), axis=axis)
            continue
        if mode in _STATISTICS:
            array = checked(array, array.shape[axis] > 0, f"an empty axis has no {mode}")
            statistic = _STATISTICS[mode](array, axis, keepdims=True)
            is_rounded = is_integer(array.dtype) and statistic.dtype != array.dtype
            fills = [np.rint(statistic) if is_rounded else statistic] * 2
        before, after = (_margin(array, axis, *each) for each in zip(pair, fills, strict=True))
        array = joining.concatenate([before, array, after], axis=axis)
    return np.copy(array)


def _pairs(given: Any, rank: int) -> Any:
    """One number, one pair, or a pair for each axis: return the last of these."""
    if not holds_handle(given):
        return np.broadcast_to(given, (rank, 2)).tolist()
    return [list(pair) for pair in np.broadcast_to(as_array(given), (rank, 2))]


def _margin(array: Any, axis: int, width: Any, fill: Any) -> Any:
    sizes = [*array.shape[:axis], width, *array.shape[axis + 1 :]]
    return shapes.broadcast_to(lifted(fill, array)[0].astype(array.dtype), shape=sizes)


def _sources(array: Any, axis: int, widths: Any, mode: str) -> Any:
    """For each position on the padded axis, return the one that it copies."""
    size = array.shape[axis]
    before, after = widths
    at = positions(size + after, array, start=-before)
    if mode == "edge":
        return selection.clip(at, 0, size - 1)
    # A mirror image and the array itself make one period. "reflect" does not repeat the edges.
    period = larger({"wrap": size, "symmetric": 2 * size, "reflect": 2 * size - 2}[mode], 1)
    at = at % period
    return at if mode == "wrap" else np.minimum(at, period - at - (mode == "symmetric"))
