"""Rules for ops that measure, rearrange, join and split tensors."""

from typing import Any, Literal

from opscope.core.dtypes import BOOL
from opscope.formats.emitter import Emitter, all_known, rank, size_on
from opscope.formats.onnx.rules.table import rule
from opscope.ir.program import Value
from opscope.ir.types import Dims


@rule("Shape")
def shape(b: Emitter, x: Value, *, start: int = 0, end: int | None = None) -> Any:
    whole = b.shape(x)
    return whole if (start, end) == (0, None) else b.getitem(whole, key=[slice(start, end)])


@rule("Size")
def size(b: Emitter, x: Value) -> Any:
    return b.count(x)


@rule("Reshape")
def reshape(b: Emitter, x: Value, shape: Value, *, allowzero: int = 0) -> Any:
    sizes = b.integers(shape)
    may_copy = not allowzero and (not all_known(sizes) or 0 in sizes)
    return b.reshape(x, shape=sizes, copy_zeros=may_copy, strict=may_copy and not x.type.size)


@rule("Flatten")
def flatten(b: Emitter, x: Value, *, axis: int) -> Any:
    """The result is always a matrix. A side with no axes gets one of size 1."""
    if axis == 0:
        return b.expand_dims(b.flatten(x), axis=0)
    if abs(axis) >= (rank(x) or 0):
        x = b.expand_dims(x, axis=-1 if axis > 0 else 0)
    rows = b.flatten(x, start=axis)
    return rows if axis == 1 else b.flatten(rows, stop=-2)


@rule("Squeeze")
def squeeze(b: Emitter, x: Value, axes: Value | None = None) -> Any:
    return b.squeeze(x, axis=axes and b.integers(axes) or None)


@rule("Unsqueeze")
def unsqueeze(b: Emitter, x: Value, axes: Value) -> Any:
    return b.expand_dims(x, axis=b.integers(axes))


@rule("Transpose")
def transpose(b: Emitter, x: Value, *, perm: list[int] | None = None) -> Any:
    return b.transpose(x, axes=perm)


@rule("Expand")
def expand(b: Emitter, x: Value, shape: Value) -> Any:
    """Both sides broadcast: a size of 1 in `shape` keeps the input's, as our -1 does."""
    sizes, count = b.integers(shape), rank(x)
    if all_known(sizes) and count is not None:
        padded = [1] * (count - len(sizes)) + sizes
        return b.broadcast_to(
            x, shape=[-1 if size == 1 else size for size in padded], wildcard=True
        )
    if count is not None and count <= (shape.type.size or 0):
        return b.broadcast_to(x, shape=b.where(b.equal(shape, 1), -1, shape), wildcard=True)
    return b.where(b.full(shape=sizes, value=True, dtype=BOOL), x, x)


@rule("Tile")
def tile(b: Emitter, x: Value, repeats: Value) -> Any:
    return b.tile(x, reps=b.integers(repeats))


@rule("Concat")
def concat(b: Emitter, *tensors: Value, axis: int) -> Any:
    """ONNX Runtime lets a tensor that is empty along the axis have any sizes on the others."""
    may_be_empty = any(not size_on(x, axis) for x in tensors)
    others = {_sizes_beside(x, axis) for x in tensors}
    may_differ = len(others) > 1 or None in others.pop()
    return b.concatenate(list(tensors), axis=axis, skip_empty=may_be_empty and may_differ)


def _sizes_beside(x: Value, axis: int) -> Dims:
    sizes = x.type.shape
    if sizes is None:
        return (None,)
    return tuple(size for i, size in enumerate(sizes) if axis not in (i, i - len(sizes)))


@rule("Split")
def split(
    b: Emitter,
    x: Value,
    split: Value | None = None,
    *,
    axis: int,
    outputs: list[str],
    num_outputs: int = 0,
) -> Any:
    """With `num_outputs`, the parts are rounded up, and the last one takes what is left."""
    count = len(outputs)
    if split is not None and split.type.size != 0:
        return b.split(x, sizes=b.each_integer(split, count), axis=axis)
    if not num_outputs:
        return b.split(x, sizes=[-1] * count, axis=axis)
    if num_outputs != count:
        raise ValueError(f"num_outputs is {num_outputs}, but it has {count}")
    part = b.on_sizes(lambda total: (total + (count - 1)) // count, b.size(x, axis))
    return b.split(x, sizes=[part] * (count - 1) + [-1], axis=axis)


@rule("Pad")
def pad(
    b: Emitter,
    x: Value,
    pads: Value,
    value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"],
) -> Any:
    value = b.single(value, x.type.dtype) if value and mode == "constant" else None
    return b.pad(x, value, widths=b.integers(pads), axis=axes and b.integers(axes), mode=mode)
