"""Rules for ops that pick elements out, or put them in."""

from typing import Any

from opscope.core.dtypes import INT64
from opscope.formats.emitter import Emitter, converted, key_on, rank, size_on
from opscope.formats.paddle.rules.table import rule
from opscope.ir.program import Value
from opscope.ir.types import MAX_RANK

_FAR = 2**31 - 1
"""Paddle spells a bound that is left out as a number at least this far from 0."""


def _span(start: Any, stop: Any, step: Any) -> slice:
    if isinstance(step, Value):
        return slice(start, stop, step)
    if step > 0 and start == 0:
        start = None
    if isinstance(stop, int) and (stop if step > 0 else -stop) >= _FAR:
        stop = None
    return slice(start, stop, None if step == 1 else step)


def _key(b: Emitter, x: Value, bounds: list[Value], axes: list[int], dropped: list[int]) -> Any:
    """`bounds` are the starts, the ends and perhaps the steps. A dropped axis gets an integer."""
    starts, ends, *given = (b.each_integer(bound, len(axes)) for bound in bounds)
    steps = given[0] if given else [1] * len(axes)
    parts: list[Any] = []
    for axis, start, stop, step in zip(axes, starts, ends, steps, strict=True):
        size = size_on(x, axis)
        if axis not in dropped:
            parts.append(_span(start, stop, step))
        else:
            parts.append(max(start, -size) if size and isinstance(start, int) else start)
    return key_on(x, axes, parts) or [...]


@rule()
def slice_(
    b: Emitter, x: Value, starts: Value, ends: Value, *, axes: list[int], decrease_axis: list[int]
) -> Any:
    key = _key(b, x, [starts, ends], axes, decrease_axis)
    # Paddle reads even the sizes that are fixed from a shape op. As numbers they read better.
    measured = b.input_of(x, "shape")
    if measured is not None and (size := size_on(measured, key[0])) is not None:
        return b.constant(size, INT64)
    return b.getitem(x, key=key)


@rule()
def strided_slice(
    b: Emitter, x: Value, starts: Value, ends: Value, steps: Value, *, axes: list[int]
) -> Any:
    return b.getitem(x, key=_key(b, x, [starts, ends, steps], axes, []))


@rule()
def set_value_with_tensor(
    b: Emitter,
    x: Value,
    value: Value,
    *bounds: Value,
    axes: list[int],
    decrease_axes: list[int],
    none_axes: list[int],
) -> Any:
    key = _key(b, x, list(bounds), axes, decrease_axes)
    if none_axes and value.type.size != 1:
        key = [part for part in key if part is not ...]
        for position in none_axes:
            key += [slice(None)] * (min(position, MAX_RANK) - len(key))
            key.insert(position, None)
    return b.setitem(x, b.to(value, x.type.dtype), key=key)


@rule()
def set_value(
    b: Emitter,
    x: Value,
    *bounds: Value,
    axes: list[int],
    decrease_axes: list[int],
    none_axes: list[int],
    shape: list[int],
    values: list[Any],
) -> Any:
    value = b.constant(converted(values, x.type.dtype).reshape(shape if len(values) != 1 else ()))
    return set_value_with_tensor(
        b, x, value, *bounds, axes=axes, decrease_axes=decrease_axes, none_axes=none_axes
    )


@rule()
def gather(b: Emitter, x: Value, index: Value, axis: Value) -> Any:
    """A column of indices counts as a vector."""

    def squeezed() -> Any:
        return b.squeeze(index, axis=1, strict=size_on(index, 1) == 1)

    if rank(index) is None:
        indices = b.choose(b.has_rank(index, 2), squeezed, lambda: index)
    else:
        indices = squeezed() if rank(index) == 2 and size_on(index, 1) in (1, None) else index
    return b.take(x, indices, axis=b.integer(axis))


@rule()
def index_select(b: Emitter, x: Value, index: Value, *, axis: int) -> Any:
    return b.take(x, index, axis=axis)


@rule()
def flip(b: Emitter, x: Value, *, axis: list[int]) -> Any:
    return b.getitem(x, key=key_on(x, axis, [slice(None, None, -1)] * len(axis)) or [...])


@rule()
def tril(b: Emitter, x: Value, *, diagonal: int) -> Any:
    return b.tril(x, k=diagonal)


@rule()
def triu(b: Emitter, x: Value, *, diagonal: int) -> Any:
    return b.triu(x, k=diagonal)
