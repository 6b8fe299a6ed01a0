"""NumPy's advanced indexing, with arrays of integers in the key. A mask goes through `nonzero`.

`x[:, rows, columns]` is `gather(%x, [%rows, %columns], key=[:, "*", "*"])`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opscope.core.dtypes import is_integer
from opscope.core.payloads import Array
from opscope.dispatch.attributes import INDEX_ARRAY, UNKNOWN, Key
from opscope.dispatch.registry import Dtypes
from opscope.ir.types import Dims
from opscope.ops.definition import Namespace, define
from opscope.ops.indexing import checked_indices, getitem, take, take_grad
from opscope.ops.like import sum_like, zeros_like
from opscope.ops.reductions import widened
from opscope.ops.rules import broadcast, gives_int64, like_first, same_shape


def _is_marker(part: Any) -> bool:
    return isinstance(part, str) and part == INDEX_ARRAY


def _spelled_out(key: Key, rank: int) -> list[Any]:
    """Give each axis its own part. An `...` stays too, since it separates index arrays."""
    spare = rank - sum(part is not None and part is not Ellipsis for part in key)
    dots = [position for position, part in enumerate(key) if part is Ellipsis]
    if spare < 0 or len(dots) > 1:
        raise ValueError(f"the key has too many parts for a tensor of rank {rank}")
    at = dots[0] if dots else len(key)
    return [*key[:at], *[slice(None)] * spare, *key[at:]]


def filled_key(xp: Namespace, shape: tuple[int, ...], indices: Sequence[Array], key: Key) -> Any:
    if sum(map(_is_marker, key)) != len(indices):
        raise ValueError(f'the key needs one "{INDEX_ARRAY}" for each index array')
    arrays, sizes, filled = iter(indices), iter(shape), []
    for part in _spelled_out(key, len(shape)):
        size = 0 if part is None or part is Ellipsis else next(sizes)
        filled.append(checked_indices(xp, next(arrays), size) if _is_marker(part) else part)
    return tuple(filled)


def _gathered(x: Dims, indices: list[Dims], *, key: Key) -> Dims:
    """The index arrays' common shape replaces them if they stand together, and else goes first."""
    parts = _spelled_out(key, len(x))
    picks = [i for i, p in enumerate(parts) if p is UNKNOWN or isinstance(p, str | int)]
    if not indices or sum(map(_is_marker, key)) != len(indices):
        raise ValueError(f'the key needs one "{INDEX_ARRAY}" for each index array')
    rest: Dims = getitem.shape_rule(x, key=[UNKNOWN if _is_marker(p) else p for p in parts])
    together = picks[-1] - picks[0] == len(picks) - 1
    at = sum(part is not Ellipsis for part in parts[: picks[0]]) if together else 0
    return (*rest[:at], *broadcast(*indices), *rest[at:])


def _index_dtypes(x: Any, *others: Any, **attributes: Any) -> Dtypes:
    *values, indices = others
    if any(not is_integer(np.dtype(each)) for each in indices):
        raise TypeError("its indices must be integers")
    return Dtypes([x, *(x for _ in values), None], x)


@define(dtype=_index_dtypes, shape=_gathered)
def gather(xp: Namespace, x: Array, indices: list[Array], *, key: Key) -> Array:
    """`x[key]`, where each `"*"` in the key stands for the next of the integer `indices`."""
    return x[filled_key(xp, x.shape, indices, key)].copy()


@define(dtype=_index_dtypes, shape=same_shape, overwrites=("x",), writes_part=True)
def scatter(
    xp: Namespace, x: Array, value: Array, indices: list[Array], out: Array = None, *, key: Key
) -> Array:
    """A copy of `x` after `x[key] = value`."""
    out = xp.array(x) if out is None else out
    out[filled_key(xp, x.shape, indices, key)] = value
    return out


@define(dtype=_index_dtypes, shape=same_shape, overwrites=("x",), writes_part=True)
def scatter_add(
    xp: Namespace, x: Array, value: Array, indices: list[Array], out: Array = None, *, key: Key
) -> Array:
    """A copy of `x` after `np.add.at(x, key, value)`, which counts a repeated index each time."""
    out = xp.array(x) if out is None else out
    xp.add.at(out, filled_key(xp, x.shape, indices, key), value)
    return out


@define(dtype=like_first, shape=_gathered)
def scatter_grad(xp: Namespace, g: Array, indices: list[Array], *, key: Key) -> Array:
    """Of several writes to one element, only the one that lasted gets a gradient."""
    where = filled_key(xp, g.shape, indices, key)
    writes, lasting = last_writes(xp, g.shape, where)
    return xp.where(lasting == writes, g[where], xp.zeros((), g.dtype))


def last_writes(xp: Namespace, shape: tuple[int, ...], where: Any) -> tuple[Array, Array]:
    """Number the writes of `x[where] = ...`. For each, also give the last one to its element."""
    latest = xp.empty(shape, "uint64")  # zeros would take time for every element of `x`
    latest[where] = 0
    picked = latest[where]
    writes = xp.arange(picked.size, dtype="uint64").reshape(picked.shape)
    xp.maximum.at(latest, where, writes)
    return writes, latest[where]


def _positions_shape(x: Dims) -> Dims:
    return (None if x is UNKNOWN else len(x), None)


@define(dtype=gives_int64, shape=_positions_shape)
def nonzero(xp: Namespace, x: Array) -> Array:
    """One row for each axis, with the positions of the elements that are not zero."""
    return xp.stack(xp.nonzero(x)).astype("int64", copy=False)


def _add_taken(total: Any, g: Any, indices: Any, axis: Any) -> Any:
    if not isinstance(axis, int):  # only a run can tell which it is
        return total + take_grad(g, total, indices, axis=axis)
    whole = [slice(None)] * (axis if axis >= 0 else ~axis)
    key = [*whole, INDEX_ARRAY] if axis >= 0 else [..., INDEX_ARRAY, *whole]
    return _add_gathered(total, g, [indices], key=key)


def _add_gathered(total: Any, g: Any, indices: Any, key: Any) -> Any:
    """One element may have been read thousands of times, which is too many to sum in float16."""
    return scatter_add(widened(total), g, indices, key=key).astype(total.dtype, copy=False)


take.adds_gradient = _add_taken
gather.adds_gradient = _add_gathered
gather.gradient(lambda g, y, x, at, key: _add_gathered(zeros_like(x), g, at, key), None)
scatter.gradient(
    lambda g, y, x, value, at, key: scatter(g, 0, at, key=key),
    lambda g, y, x, value, at, key: sum_like(scatter_grad(g, at, key=key), value),
    None,
)
scatter_add.gradient(
    lambda g, y, x, value, at, key: g,
    lambda g, y, x, value, at, key: sum_like(gather(g, at, key=key), value),
    None,
)
scatter_grad.gradient(lambda gg, y, g, at, key: scatter(zeros_like(g), gg, at, key=key), None)
