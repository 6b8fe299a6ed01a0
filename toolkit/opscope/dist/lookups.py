"""Sharding rules for ops that pick elements by an array of indices, as an embedding does.

If the indices are split, each rank looks up its own. If the table's rows are, each rank answers for
the rows that it has and gives zeros for the others, so the result is a pending sum:

>>> import numpy as np
>>> from opscope.dist import Mesh, Shard, shard
>>> table = shard(np.array([10, 20, 30, 40]), Mesh(["sim:0", "sim:1"]), [Shard(0)])
>>> found = table[np.array([3, 0])]
>>> found.placements, found.local(0).tolist(), found.local(1).tolist()
([Partial()], [0, 10], [40, 0])
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opscope.core.payloads import Array
from opscope.dispatch.attributes import INDEX_ARRAY
from opscope.dist.rules import aligned, numbered, rule_for
from opscope.dist.spmd import Axes, Labels, Site
from opscope.ir.types import Dims
from opscope.ops.rules import axis_index, broadcast
from opscope.sparse.embedding import embedding


def _labels(x: Dims, indices: Sequence[Dims], first: int) -> tuple[Labels, list[Any], Labels, Dims]:
    """Label a table, indices for its axes from `first` on, and what they pick, with its shape."""
    table, common, last = numbered(x), broadcast(*indices), first + len(indices)
    picks = tuple(("index", axis) for axis in range(len(common)))
    by_index = [aligned(each, common, picks) for each in indices]
    return table, by_index, table[:first] + picks + table[last:], (*x[:first], *common, *x[last:])


def _first_indexed(x: Dims, key: Sequence[Any]) -> int | None:
    """For a key in which the index arrays stand together, and all else is `:` or `...`."""
    marks = "".join("*" if each == INDEX_ARRAY else "." if each is ... else ":" for each in key)
    is_plain = all(each is ... or each in (INDEX_ARRAY, slice(None)) for each in key)
    if not is_plain or set(marks.strip(".:")) != {"*"}:
        return None
    is_after_dots = "." in marks.partition("*")[0]  # then its axes are counted from the end
    return len(x) - len(marks.lstrip(".:")) if is_after_dots else marks.index("*")


def _own(
    xp: Any, site: Site, table: int, indices: Sequence[Array], first: int, counts_back: bool = True
) -> tuple[tuple[Any, ...], Array]:
    """Return a key into this rank's piece, and a mask of the picks that really lie there."""
    key, is_here = [slice(None)] * first, xp.ones((), bool)
    for axis, index in enumerate(indices, first):
        size, part = site.shapes[table][axis], site.regions[table][axis]
        index = index.astype("int64")
        if (outside := index[(index >= size) | (index < -size * counts_back)]).size:
            raise IndexError(f"index {outside[0]} is outside an axis of size {size}")
        index = index % size - part.start
        inside = (index >= 0) & (index < len(part))
        key, is_here = [*key, xp.where(inside, index, 0)], is_here & inside
    return tuple(key), is_here.reshape(is_here.shape + (1,) * (len(site.shapes[table]) - len(key)))


def _looking_up(x: Dims, indices: Sequence[Dims], first: int, counts_back: bool = True) -> Axes:
    def kernel(xp: Any, site: Site, x: Array, indices: Any, **attributes: Any) -> Array:
        listed = indices if isinstance(indices, list) else [indices]
        key, is_here = _own(xp, site, 0, listed, first, counts_back)
        return xp.where(is_here, x[key], xp.zeros((), x.dtype))

    table, by_index, picked, _ = _labels(x, indices, first)
    return Axes([table, by_index], picked, kernel=kernel)


def _add_own(xp: Any, site: Site, table: int, total: Array, value: Array, *where: Any) -> Array:
    if total.size:
        key, is_here = _own(xp, site, table, *where)
        xp.add.at(total, key, xp.where(is_here, value, xp.zeros((), value.dtype)))
    return total


def _one_index(axes: Axes) -> Axes:
    return replace(axes, inputs=[axes.inputs[0], *axes.inputs[1]])


@rule_for("take")
def _take(result: Dims, x: Dims, indices: Dims, *, axis: int) -> Axes:
    return _one_index(_looking_up(x, [indices], axis_index(axis, len(x))))


@rule_for(embedding.name)
def _embedding(result: Dims, table: Dims, ids: Dims, *, padding_idx: int | None) -> Axes:
    axes = _one_index(_looking_up(table, [ids], 0, counts_back=False))
    return axes if padding_idx is None else Axes([(None, 1), axes.inputs[1]], axes.result)


@rule_for("gather")
def _gather(result: Dims, x: Dims, indices: list[Dims], *, key: Any) -> Axes | None:
    first = _first_indexed(x, key)
    return None if first is None else _looking_up(x, indices, first)


@rule_for("scatter_add")
def _scatter_add(
    result: Dims, x: Dims, value: Dims, indices: list[Dims], *, key: Any
) -> Axes | None:
    if (first := _first_indexed(x, key)) is None:
        return None

    def kernel(
        xp: Any, site: Site, x: Array, value: Array, indices: Any, *_: Any, **__: Any
    ) -> Array:
        return _add_own(xp, site, 0, xp.array(x), value, indices, first)

    table, by_index, picked, shape = _labels(x, indices, first)
    return Axes([table, aligned(value, shape, picked), by_index], table, addends=[0], kernel=kernel)


@rule_for("take_grad")
def _take_grad(result: Dims, g: Dims, like: Dims, indices: Dims, *, axis: int) -> Axes:
    first = axis_index(axis, len(like))

    def kernel(xp: Any, site: Site, g: Array, like: Any, indices: Array, *, axis: int) -> Array:
        return _add_own(xp, site, 1, xp.zeros(like.shape, g.dtype), g, [indices], first)

    table, [index], picked, shape = _labels(like, [indices], first)
    return Axes([aligned(g, shape, picked), table, index], table, kernel=kernel)


@rule_for("take_along_axis")
def _take_along_axis(result: Dims, *inputs: Dims, axis: int) -> Axes:
    labels = numbered(result, [axis_index(axis, len(result))])
    return Axes([aligned(x, result, labels) for x in inputs], labels)


@rule_for("take_along_axis_grad")
def _take_along_axis_grad(result: Dims, g: Dims, like: Dims, indices: Dims, *, axis: int) -> Axes:
    labels = numbered(g, [axis_index(axis, len(g))])
    table = aligned(like, g, labels)
    return Axes([labels, table, aligned(indices, g, labels)], table)
