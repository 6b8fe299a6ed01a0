"""Ops that change how elements are arranged, and not the elements themselves."""

import itertools
import math
from typing import Any

import numpy as np

from opscope.core.layout import Layout
from opscope.core.payloads import Array
from opscope.dispatch.attributes import UNKNOWN, IntArray, to_int_array
from opscope.dispatch.signature import Metadata
from opscope.ir.opdef import Kind
from opscope.ir.types import Dims, shape_text
from opscope.ops.definition import HOST_ONLY, Namespace, define, leader
from opscope.ops.like import reshaped_back, summed_back
from opscope.ops.rules import (
    axis_index,
    axis_indices,
    broadcast,
    given_shape,
    gives_int64,
    known,
    like_first,
    product,
    same_shape,
    second_shape,
)


@define(
    dtype=gives_int64,
    shape=lambda x: (None if x is UNKNOWN else len(x),),
    backends=HOST_ONLY,
    bare={1: lambda x: np.array(x.shape, "int64")},
)
def shape(xp: Namespace, x: Metadata) -> Array:
    """The host knows the shape of every tensor, so nothing is asked of a device."""
    return xp.array(x.shape, dtype="int64")


def _with_zeros_copied(x: Any, shape: Any) -> tuple[Any, ...]:
    if any(size == 0 for size in shape[len(x) :]):
        raise ValueError(f"a 0 copies the input's size, but the input has only {len(x)} axes")
    return tuple(x[axis] if size == 0 else size for axis, size in enumerate(shape))


def _of_empty(x: tuple[int, ...], shape: IntArray, strict: bool) -> tuple[int, ...]:
    """For an empty input: zeros are copied only if that fits, and -1 goes by the other sizes."""
    copied = tuple(x[i] if size == 0 and i < len(x) else size for i, size in enumerate(shape))
    copied = _with_zeros_copied(x, shape) if strict else copied
    if 0 not in copied:
        return copied if strict or -1 in copied else shape
    rest = math.prod(filter(None, x)) // math.prod(size for size in copied if size > 0)
    return tuple(rest if size == -1 else size for size in copied)


def _reshaped(x: Dims, *, shape: IntArray, copy_zeros: bool, strict: bool = False) -> Dims:
    sizes = known(shape)
    if copy_zeros and 0 in sizes:
        if x is UNKNOWN or 0 in x or (None in x and 0 in sizes[len(x) :]):
            return tuple(None if size in (0, -1) else size for size in sizes)
        sizes = _with_zeros_copied(x, sizes)
    total = None if x is UNKNOWN else product(x)
    rest = product(size for size in sizes if size != -1)
    if sizes.count(-1) > 1 or any(size is not None and size < -1 for size in sizes):
        raise ValueError(f"in the shape {shape_text(sizes)}, only one size may be negative: -1")
    if total is None or rest is None:
        return tuple(None if size == -1 else size for size in sizes)
    if (rest == 0 or total % rest) if -1 in sizes else total != rest:
        raise ValueError(f"{shape_text(x)} cannot be reshaped to {shape_text(sizes)}")
    return tuple(total // rest if size == -1 else size for size in sizes)


# Only row-major data can take any new shape as a view. NumPy would copy other data in silence,
# so these kernels ask for that layout, and the copy is a transform that shows in a trace.
@define(kind=Kind.VIEW, shape=_reshaped, layout=Layout.ROW_MAJOR)
def reshape(
    xp: Namespace, x: Array, *, shape: IntArray, copy_zeros: bool = False, strict: bool = False
) -> Array:
    """One size may be -1. With `copy_zeros`, a 0 stands for the input's size on that axis. If that
    does not fit an empty input, the zeros stay zeros, or with `strict` it is an error.
    """
    if copy_zeros:
        shape = _with_zeros_copied(x.shape, shape) if x.size else _of_empty(x.shape, shape, strict)
    return x.reshape(shape)


def _flattened(x: Dims, *, start: int, stop: int) -> Dims:
    x = x or (1,)
    first, last = axis_index(start, len(x)), axis_index(stop, len(x))
    if first > last:
        raise ValueError(f"axis {start} comes after axis {stop}")
    return (*x[:first], product(x[first : last + 1]), *x[last + 1 :])


@define(kind=Kind.VIEW, shape=_flattened, layout=Layout.ROW_MAJOR)
def flatten(xp: Namespace, x: Array, *, start: int = 0, stop: int = -1) -> Array:
    """Merge the axes from `start` to `stop`, both included."""
    return x.reshape(_flattened(x.shape, start=start, stop=stop))


def _transposed(x: Dims, *, axes: IntArray | None) -> Dims:
    if axes is None:
        return x[::-1]
    if len(axes) != len(x):
        raise ValueError(f"{list(axes)} does not order the axes of {shape_text(x)}")
    return tuple(x[axis] for axis in axis_indices(axes, len(x)))


@define(kind=Kind.VIEW, shape=_transposed)
def transpose(xp: Namespace, x: Array, *, axes: IntArray | None = None) -> Array:
    return xp.transpose(x, axes)


def _swapped(x: Dims, *, first: int, second: int) -> Dims:
    sizes, i, j = list(x), axis_index(first, len(x)), axis_index(second, len(x))
    sizes[i], sizes[j] = sizes[j], sizes[i]
    return tuple(sizes)


@define(kind=Kind.VIEW, shape=_swapped)
def swapaxes(xp: Namespace, x: Array, *, first: int = -2, second: int = -1) -> Array:
    return xp.swapaxes(x, first, second)


def _squeezed(x: Dims, *, axis: IntArray | None, strict: bool) -> Dims | None:
    strict = strict and axis is not None
    named = range(len(x)) if axis is None else {axis_index(i, len(x)) for i in axis}
    if strict and any(x[i] not in (1, None) for i in named):
        raise ValueError(f"only axes of size 1 can be squeezed out of {shape_text(x)}")
    if not strict and any(x[i] is None for i in named):
        return None
    return tuple(size for i, size in enumerate(x) if i not in named or size not in (1, None))


@define(kind=Kind.VIEW, shape=_squeezed)
def squeeze(xp: Namespace, x: Array, *, axis: IntArray | None = None, strict: bool = True) -> Array:
    """Without `strict`, an axis whose size is not 1 is left alone."""
    return x.reshape(_squeezed(x.shape, axis=axis, strict=strict))


def _expanded(x: Dims, *, axis: IntArray) -> Dims:
    rank, sizes = len(x) + len(axis), iter(x)
    new = axis_indices(axis, rank)
    return tuple(1 if i in new else next(sizes) for i in range(rank))


@define(kind=Kind.VIEW, shape=_expanded)
def expand_dims(xp: Namespace, x: Array, *, axis: IntArray) -> Array:
    return x.reshape(_expanded(x.shape, axis=axis))


def _broadcast_to(x: Dims, *, shape: IntArray, wildcard: bool) -> Dims:
    sizes = known(shape)
    if len(sizes) < len(x):
        raise ValueError(f"{shape_text(x)} has more axes than {shape_text(sizes)}")
    aligned = (1,) * (len(sizes) - len(x)) + x
    pairs = zip(aligned, sizes, strict=True)
    sizes = given_shape(shape=[m if wildcard and n == -1 else n for m, n in pairs])
    if any(n == 1 and m not in (1, None) for m, n in zip(aligned, sizes, strict=True)):
        raise ValueError(f"{shape_text(x)} does not broadcast to {shape_text(sizes)}")
    broadcast(x, sizes)
    return sizes


@define(kind=Kind.VIEW, shape=_broadcast_to)
def broadcast_to(xp: Namespace, x: Array, *, shape: IntArray, wildcard: bool = False) -> Array:
    """With `wildcard`, a size of -1 keeps the input's size on that axis."""
    return xp.broadcast_to(x, _broadcast_to(x.shape, shape=shape, wildcard=wildcard))


def _tiled(x: Dims, *, reps: IntArray) -> Dims:
    pairs = itertools.zip_longest(x[::-1], given_shape(shape=reps)[::-1], fillvalue=1)
    return tuple(map(product, pairs))[::-1]


@define(shape=_tiled)
def tile(xp: Namespace, x: Array, *, reps: IntArray) -> Array:
    return xp.tile(x, reps)


@define(kind=Kind.VIEW, shape=same_shape, can_fail=True)
def flip(xp: Namespace, x: Array, *, axis: IntArray | None = None) -> Array:
    return xp.flip(x, axis) if x.ndim else x


def _inverse(axes: IntArray | None) -> IntArray | None:
    if axes is None:
        return None
    order = axis_indices(axes, len(axes))
    return tuple(order.index(axis) for axis in range(len(order)))


@define(kind=Kind.VIEW, shape=lambda g, axes: _transposed(g, axes=_inverse(axes)))
def transpose_grad(xp: Namespace, g: Array, *, axes: IntArray | None) -> Array:
    return xp.transpose(g, _inverse(axes))


@define(dtype=like_first, shape=second_shape)
def tile_grad(xp: Namespace, g: Array, like: Metadata, *, reps: IntArray) -> Array:
    pairs = list(itertools.zip_longest(reps[::-1], like.shape[::-1], fillvalue=1))[::-1]
    tiles = g.reshape([size for pair in pairs for size in pair])
    return tiles.sum(axis=tuple(range(0, tiles.ndim, 2))).reshape(like.shape)


def _transposed_back(g: Any, y: Any, x: Any, axes: Any) -> Any:
    if leader(axes) is not None:  # the axes are tensors, so only a kernel can invert their order
        return transpose_grad(g, axes=axes)
    return transpose(g, axes=_inverse(None if axes is None else to_int_array(axes)))


for _op in (reshape, flatten, squeeze, expand_dims):
    _op.gradient(reshaped_back)
transpose.gradient(_transposed_back)
transpose_grad.gradient(lambda gg, y, g, axes: transpose(gg, axes=axes))
swapaxes.gradient(lambda g, y, x, first, second: swapaxes(g, first=first, second=second))
flip.gradient(lambda g, y, x, axis: flip(g, axis=axis))
broadcast_to.gradient(summed_back)
tile.gradient(lambda g, y, x, reps: tile_grad(g, x, reps=reps))
tile_grad.gradient(lambda gg, y, g, like, reps: tile(gg, reps=reps), None)
