"""NumPy's functions that choose elements: by a condition, or by their positions."""

import math
from typing import Any

import numpy as np

from opscope.core.dtypes import is_bool, is_integer, is_integral
from opscope.core.errors import InvalidArgumentError, InvalidTypeError
from opscope.ops import elementwise, indexing, joining, selection, shapes
from opscope.ops.gathering import nonzero
from opscope.protocol.handle import as_array, as_operand
from opscope.protocol.operands import (
    as_mask,
    as_result,
    checked,
    in_dtype,
    lifted,
    sizes_in,
    with_axis,
)
from opscope.protocol.table import implements


@implements(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return _nonzero(condition)
    return as_result(selection.where(in_dtype(condition, bool), *map(as_operand, choices)))


@implements(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions = [as_array(each) for each in condlist]
    *choices, result = (as_operand(each) for each in (*choicelist, default))
    checked(None, 0 < len(conditions) == len(choices), "each condition needs one choice")
    if not all(is_bool(each.dtype) for each in conditions):
        raise InvalidTypeError("The conditions of np.select must be arrays of bools.")
    dtype = np.result_type(*choices, result)
    result = as_array(result).astype(dtype)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):  # the first wins
        choice = as_array(choice).astype(dtype, casting="same_kind")
        result = selection.where(condition, choice, result)
    return as_result(result)


@implements(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    """Each function sees only its own elements. The last condition that holds wins."""
    x = lifted(x, condlist)[0]
    masks = x._lift(in_dtype(condlist, bool))
    if not x.ndim or masks.ndim != x.ndim + 1 or len(funclist) - len(masks) not in (0, 1):
        return NotImplemented
    result = np.zeros_like(x)
    for mask, piece in zip([*masks, ~np.any(masks, 0)], funclist, strict=False):
        result[mask] = piece(x[mask], *args, **kw) if callable(piece) else piece
    return result


@implements(np.choose)
def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    choices = [as_operand(each) for each in choices]
    dtype, at = np.result_type(*choices), wrapped_or_clipped(a, len(choices), mode)
    at = np.where(at < 0, len(choices), at)  # here a negative position is an error
    at, *choices = np.broadcast_arrays(*lifted(at, *(as_array(x).astype(dtype) for x in choices)))
    chosen = indexing.take_along_axis(joining.stack(choices), at[None], axis=0)
    return shapes.squeeze(chosen, axis=0)


@implements(np.clip)
def _clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    *,
    out: Any = None,
    where: Any = True,
    **named: Any,
) -> Any:
    low, high, a = named.pop("min", a_min), named.pop("max", a_max), as_array(a)
    if named:
        checked(a, where is True or out is None, "np.clip cannot take that with where= and out=")
        return NotImplemented
    if is_integer(a.dtype):  # a Python int beyond the dtype's range is no bound at all
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    if low is None:
        result = np.positive(a) if high is None else np.minimum(a, high)
    elif high is None:
        result = np.maximum(a, low)
    else:
        result = selection.clip(a, as_operand(low), as_operand(high))
    if where is True:
        return result
    return selection.where(as_mask(where), result, False if out is None else out)


@implements(np.nonzero)
def _nonzero(a: Any) -> Any:
    a = as_array(a)
    rows = nonzero(checked(a, a.ndim > 0, "a single number has no positions"))
    return tuple(rows[axis] for axis in range(a.ndim))


@implements(np.flatnonzero)
def _flatnonzero(a: Any) -> Any:
    return nonzero(np.ravel(a))[0]


@implements(np.argwhere)
def _argwhere(a: Any) -> Any:
    return elementwise.copy(nonzero(a).T if a.ndim else nonzero(a[None]).T[:, :0])


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: Any = None) -> Any:
    condition, a = lifted(condition, a)
    checked(None, condition.ndim == 1, "the condition must be a vector")
    return _take(a, np.flatnonzero(condition), axis)


@implements(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    return _compress(np.ravel(as_array(condition)), arr)


def wrapped_or_clipped(indices: Any, size: Any, mode: str) -> Any:
    """Deal with positions outside an axis, as `mode` says. With "raise", the op does that."""
    indices = as_array(np.zeros(0, int) if isinstance(indices, list) and not indices else indices)
    if not is_integral(indices.dtype):
        raise InvalidTypeError(f"Positions must be integers, and not {indices.dtype}.")
    if mode not in ("raise", "wrap", "clip"):
        raise InvalidArgumentError(f'mode is "raise", "wrap" or "clip", and not {mode!r}.')
    if mode == "raise" and is_integer(indices.dtype):
        return indices
    indices = indices.astype("int64")
    if mode == "raise":
        return indices
    return indices % size if mode == "wrap" else selection.clip(indices, 0, size - 1)


@implements(np.take)
def _take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    a, axis = with_axis(a, axis)
    size = 0 if mode == "raise" else a.shape[axis]
    return indexing.take(a, wrapped_or_clipped(indices, size, mode), axis=axis)


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    return indexing.take_along_axis(np.ravel(arr) if axis is None else arr, indices, axis=axis or 0)


@implements(np.unravel_index)
def _unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    sizes, rest = sizes_in(shape), wrapped_or_clipped(indices, 0, "raise").astype("int64")
    if order == "F":
        return _unravel_index(rest, sizes[::-1])[::-1]
    is_inside = np.all((rest >= 0) & (rest < math.prod(sizes)))
    rest, found = checked(rest, is_inside, "an index is outside the shape"), []
    for size in sizes[::-1]:
        rest, position = divmod(rest, size)
        found.append(position.astype("int64"))
    return tuple(found[::-1]) if order == "C" else NotImplemented


@implements(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    if order not in ("C", "F") or not isinstance(mode, str):
        return NotImplemented
    flat, pairs = 0, list(zip(multi_index, sizes_in(dims), strict=True))
    for index, size in pairs if order == "C" else pairs[::-1]:
        index = wrapped_or_clipped(index, size, mode).astype("int64")
        is_inside = np.all((index >= 0) & (index < size))
        flat = flat * size + checked(index, is_inside, "an index is outside the shape")
    return flat
