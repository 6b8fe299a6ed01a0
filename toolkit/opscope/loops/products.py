"""The loop forms of matrix products, convolutions and pooling. Each is one nest with inner loops.

They are written as in a textbook. It is `schedules.py` that makes them fast.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from opscope.core.dtypes import BOOL
from opscope.loops.expressions import (
    Expr,
    Index,
    Var,
    apply,
    constant,
    index,
    product,
    value_of,
    where,
)
from opscope.loops.nests import Unsupported
from opscope.loops.rules import rule_for
from opscope.loops.shapes import reshaped
from opscope.loops.tensors import ONE, Loops, Tensor, memory_order, neutral, scalar, strided
from opscope.ops.geometry import Axis, lay_out, room_for

FEW_CHANNELS = 4
"""A picture with more is brought into channels-last order, in which a window lies together."""


def _in_memory(loops: Loops, x: Tensor) -> Tensor:
    """A product reads each element many times, so it must not be computed each time."""
    if x.dtype == BOOL:
        raise Unsupported("it is a product of bools")
    return x if x.sample.op == "load" else loops.stored(x)


def _matrices(loops: Loops, a: Tensor, b: Tensor, batch: Sequence[Index] | None = None) -> Tensor:
    """`a @ b`, summed over the batch axes along which `batch` would have been repeated."""
    full = loops.common_shape(a.shape[:-2], b.shape[:-2])
    batch = full if batch is None else ((ONE,) * len(full) + tuple(batch))[len(batch) :]
    summed = [axis for axis in range(len(full)) if batch[axis] is ONE]
    for axis in (x for x in range(len(full)) if x not in summed):
        loops.same(batch[axis], full[axis])
    inner = loops.same(a.shape[-1], b.shape[-2])
    a, b = (loops.broadcast(_in_memory(loops, x), full + x.shape[-2:]) for x in (a, b))

    def update(outer: Sequence[Var], over: Sequence[Var], total: Expr) -> Expr:
        *lead, i, j = outer
        lead = [over[summed.index(axis)] if axis in summed else x for axis, x in enumerate(lead)]
        return apply("fma", a.at(*lead, i, over[-1]), b.at(*lead, over[-1], j), total)

    shape, extents = (*batch, a.shape[-2], b.shape[-1]), [*(full[i] for i in summed), inner]
    return loops.accumulate(shape, a.dtype, extents, constant(0, a.dtype), update)


def _as_matrix(loops: Loops, x: Tensor, is_left: bool) -> Tensor:
    """A vector on the left counts as one row, and on the right as one column."""
    if not x.shape:
        raise Unsupported("a single number is no matrix")
    return x if x.shape[1:] else reshaped(loops, x, (ONE, *x.shape) if is_left else (*x.shape, ONE))


def _swapped(x: Tensor) -> Tensor:
    return x.view((*x.shape[:-2], *x.shape[:-3:-1]), lambda *at: (*at[:-2], at[-1], at[-2]))


@rule_for("matmul")
def _matmul(loops: Loops, x: Tensor, y: Tensor) -> Tensor:
    result = _matrices(loops, _as_matrix(loops, x, True), _as_matrix(loops, y, False))
    *batch, rows, columns = result.shape
    left = [size for size, given in ((rows, x), (columns, y)) if len(given.shape) > 1]
    return reshaped(loops, result, [*batch, *left])


def _gradient(loops: Loops, g: Tensor, x: Tensor, y: Tensor, is_of_x: bool) -> Tensor:
    a, b, like = _as_matrix(loops, x, True), _as_matrix(loops, y, False), x if is_of_x else y
    batch = loops.common_shape(a.shape[:-2], b.shape[:-2])
    g = reshaped(loops, g, [*batch, a.shape[-2], b.shape[-1]])
    factors = (g, _swapped(b)) if is_of_x else (_swapped(a), g)
    return reshaped(loops, _matrices(loops, *factors, like.shape[:-2]), like.shape)


rule_for("matmul_x_grad")(lambda loops, g, like, y: _gradient(loops, g, like, y, True))
rule_for("matmul_y_grad")(lambda loops, g, like, x: _gradient(loops, g, x, like, False))


def _windows(loops: Loops, x: Tensor, window: Sequence[int], **settings: Any) -> list[Axis]:
    """The padding depends on the image's sizes in many ways, so a kernel is for one size."""
    return lay_out([loops.fixed(size) for size in x.shape[2:]], window, **settings)


def _channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _padded(loops: Loops, x: Tensor, axes: list[Axis], fill: Expr) -> Tensor:
    """Return a copy with room for every window, so that the inner loops have nothing to test."""
    room, has_many_channels = [*map(index, room_for(axes))], value_of(x.shape[1]) > FEW_CHANNELS
    if room == [*x.shape[2:]]:
        return _by_channel(loops, x) if has_many_channels else x
    own = memory_order(x.sample, x.counters)
    order = _channels_last(len(x.shape)) if has_many_channels else own
    result = loops.new_tensor((*x.shape[:2], *room), x.dtype, order)

    def part(stretches: Sequence[range]) -> Tensor:
        starts = [0, 0, *(each.start for each in stretches)]
        shape = [*x.shape[:2], *map(len, stretches)]
        return result.view(shape, lambda *at: [*map(Index.__add__, at, starts)])

    middle = [range(axis.before, axis.before + axis.size) for axis in axes]
    whole = [range(size) for size in room_for(axes)]
    for i, stretch in enumerate(middle):
        for edge in filter(None, [range(stretch.start), whole[i][stretch.stop :]]):
            loops.write(part([*middle[:i], edge, *whole[i + 1 :]]), scalar(fill))
    loops.write(part(middle), x)
    return result


def _cell(x: Tensor, axes: list[Axis], fill: Expr, lead: Any, spot: Any, taps: Any) -> Expr:
    """One cell of a window, without a padded copy: a cell in the padding is read from the nearest
    one of the image, and then replaced. That pays if each cell is read only a few times."""
    tests, position = [], []
    for axis, i, tap in zip(axes, spot, taps, strict=True):
        wanted = _counter(i) * axis.stride + _counter(tap) * axis.dilation - axis.before
        nearest: Expr = wanted
        if axis.before:
            nearest = index(apply("maximum", nearest, index(0)))
        if axis.reach > axis.before + axis.size:
            nearest = index(apply("minimum", nearest, index(axis.size - 1)))
        if nearest is not wanted:
            tests.append(nearest.equals(wanted))
        position.append(nearest)
    cell = x.at(*lead, *position)
    return where(reduce(Expr.__and__, tests), cell, fill) if tests else cell


def _counter(counter: Var) -> Index:
    return index(0 if counter.extent is ONE else counter)


def _by_channel(loops: Loops, x: Tensor) -> Tensor:
    """Pooling and depthwise filters take a vector of channels at once, so those must adjoin."""
    x, order = _in_memory(loops, x), _channels_last(len(x.shape))
    is_together = x.shape[1] is ONE or x.sample.args[1].stride(x.counters[1]) is ONE
    return x if is_together else loops.stored(x, order)


@rule_for("conv")
def _conv(
    loops: Loops, x: Tensor, weight: Tensor, bias: Any, *, groups: int, **settings: Any
) -> Tensor:
    weight = _in_memory(loops, weight)
    filters, channels, *window = map(loops.fixed, weight.shape)
    loops.same(x.shape[1], index(channels * groups))
    loops.same(index(filters), index(filters // groups * groups))
    axes, zero = _windows(loops, x, window, **settings), constant(0, x.dtype)
    space = [index(axis.steps) for axis in axes]
    if channels == 1 and filters == groups > 1:  # depthwise: each channel has a filter of its own
        x = _by_channel(loops, x)
    else:
        x = _padded(loops, _in_memory(loops, x), axes, zero)
        axes = [axis._replace(before=0, size=max(axis.reach, axis.size)) for axis in axes]

    def update(outer: Sequence[Var], inner: Sequence[Var], total: Expr) -> Expr:
        (n, group, o, *spot), (*taps, c) = outer, inner
        cell = _cell(x, axes, zero, (n, _counter(group) * channels + _counter(c)), spot, taps)
        row = _counter(group) * (filters // groups) + _counter(o)
        return apply("fma", cell, weight.at(row, c, *taps), total)

    shape = (x.shape[0], index(groups), index(filters // groups), *space)
    order = [0, *range(3, len(shape)), 1, 2]
    y = loops.accumulate(shape, x.dtype, [*window, channels], zero, update, order)
    # With channels last, a group and a filter in it make one axis as they lie.
    strides = [product(space[axis + 1 :]) * filters for axis in range(-1, len(space))]
    strides.insert(1, ONE)
    rows = strided(y.sample.args[0], (x.shape[0], index(filters), *space), strides)
    rows.buffer = y.buffer
    if bias is None:
        return rows
    bias = reshaped(loops, bias, [index(filters), *[ONE] * len(space)])
    return loops.map(Expr.__add__, rows, bias)


@rule_for("max_pool")
def _max_pool(loops: Loops, x: Tensor, *, window: Sequence[int], **settings: Any) -> Tensor:
    x, lowest = _by_channel(loops, x), neutral("maximum", x.dtype)
    axes = _windows(loops, x, window, **settings)

    def update(outer: Sequence[Var], taps: Sequence[Var], total: Expr) -> Expr:
        return apply("maximum", _cell(x, axes, lowest, outer[:2], outer[2:], taps), total)

    shape = (*x.shape[:2], *(index(axis.steps) for axis in axes))
    extents = [axis.window for axis in axes]
    return loops.accumulate(shape, x.dtype, extents, lowest, update, _channels_last(len(shape)))
