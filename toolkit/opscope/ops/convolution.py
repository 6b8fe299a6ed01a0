"""Convolution over any number of spatial axes, and its gradients."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from opscope.core.dtypes import FLOATS, is_inexact
from opscope.core.layout import Layout
from opscope.core.payloads import Array
from opscope.dispatch.attributes import IntArray
from opscope.dispatch.registry import Dtypes
from opscope.dispatch.signature import Metadata
from opscope.ir.opdef import Kind
from opscope.ir.types import Dims
from opscope.ops.definition import Namespace, define
from opscope.ops.geometry import (
    Axis,
    channels_last,
    channels_second,
    interior,
    lay_out,
    room_for,
    spatial_shape,
    taps,
    windows,
)
from opscope.ops.normalization import sum_by_channel
from opscope.ops.rules import agreed, common_dtype, product, promoted_around_metadata, second_shape


def _summing(*slots: Any, **settings: Any) -> Dtypes:
    """Integers become float32 at least: a sum of products of bytes would overflow float16."""
    common = common_dtype(*slots)
    common = common if is_inexact(common) else np.promote_types(common, "float32")
    return Dtypes([common] * len(slots), common)


def _convolved(x: Dims, weight: Dims, bias: Dims | None, *, groups: int, **settings: Any) -> Dims:
    agreed([len(x), len(weight)], "the ranks of the input and the weight")
    spatial = spatial_shape(x[2:], weight[2:], **settings)
    if groups < 1 or (weight[0] or 0) % groups:
        raise ValueError(f"{weight[0]} output channels do not make {groups} groups")
    agreed([x[1], product([weight[1], groups])], "the input's channels and the weight's")
    if bias is not None:
        agreed([len(bias), 1], "the bias's rank and 1")
        agreed([bias[0], weight[0]], "the bias's length and the output channels")
    return (x[0], weight[0], *spatial)


@lru_cache(maxsize=1024)  # every run of a model asks the same questions
def checked_axes(x: Any, weight: Any, bias: Any, groups: int, **settings: Any) -> list[Axis]:
    _convolved(x, weight, bias, groups=groups, **settings)
    return lay_out(x[2:], weight[2:], **settings)


def patches_of(xp: Namespace, view: Array, groups: int) -> Array:
    """Copy windows to [group, window, cell]: a row is what one window sees of one group."""
    middle, channels = view.ndim // 2, view.shape[-1] // groups
    count, cells = math.prod(view.shape[:middle]), math.prod(view.shape[middle:-1])
    view = view.reshape(*view.shape[:-1], groups, channels).transpose(-2, *range(view.ndim - 1), -1)
    return xp.ascontiguousarray(view).reshape(groups, count, cells * channels)


def filters_of(weight: Array, groups: int) -> Array:
    """Return [group, cell, output channel]. For a channels-last weight it is only a view."""
    shape = (groups, weight.shape[0] // groups, math.prod(weight.shape[1:]))
    return channels_last(weight).reshape(shape).transpose(0, 2, 1)


@define(
    kind=Kind.CONTRACTION,
    dtype=_summing,
    shape=_convolved,
    dtypes=FLOATS,
    layout=Layout.CHANNELS_LAST,
)
def conv(
    xp: Namespace,
    x: Array,
    weight: Array,
    bias: Array = None,
    *,
    strides: IntArray = (1,),
    padding: IntArray = (0,),
    dilations: IntArray = (1,),
    groups: int = 1,
    auto_pad: str = "",
) -> Array:
    """`x` is [N, C, *spatial] and `weight` is [O, C / groups, *window]. Here and in pooling,
    `padding` is one number, one for each axis, or [top, bottom, left, right]. `auto_pad` may be
    "same_upper" or "same_lower", which put an odd cell of padding at the end or at the start.
    """
    axes = checked_axes(
        x.shape,
        weight.shape,
        None if bias is None else bias.shape,
        groups,
        strides=strides,
        padding=padding,
        dilations=dilations,
        auto_pad=auto_pad,
    )
    # With what each window sees laid out as a row, a convolution is a matrix product.
    y = xp.matmul(patches_of(xp, windows(xp, x, axes, 0), groups), filters_of(weight, groups))
    y = y.transpose(1, 0, 2).reshape(len(x), *(axis.steps for axis in axes), len(weight))
    return channels_second(y if bias is None else y + bias)


def _by_group(g: Array, groups: int) -> Array:
    """Return the result's gradient as [group, window, output channel], as the product gave it."""
    count = g.shape[0] * math.prod(g.shape[2:])
    return channels_last(g).reshape(count, groups, g.shape[1] // groups).transpose(1, 0, 2)


def _spread(xp: Namespace, y: Array, weight: Array, axes: list[Axis], groups: int) -> Array:
    """Run a convolution backwards: each cell of `y` makes a patch, which is added to its window."""
    patches = xp.matmul(_by_group(y, groups), filters_of(weight, groups).transpose(0, 2, 1))
    cells, channels = math.prod(weight.shape[2:]), groups * weight.shape[1]
    patches = patches.reshape(groups, len(y), *y.shape[2:], cells, weight.shape[1])
    total = channels_second(xp.zeros((len(y), *room_for(axes), channels), y.dtype))
    for cell, tap in enumerate(taps(axes)):
        part = xp.moveaxis(patches[..., cell, :], 0, -2)
        total[tap] += channels_second(part.reshape(len(y), *y.shape[2:], channels))
    return total


def _transposed(x: Dims, weight: Dims, bias: Dims | None, *, groups: int, **steps: Any) -> Dims:
    agreed([len(x), len(weight)], "the ranks of the input and the weight")
    # One window of one cell fits any settings, so this only checks them and spells them out.
    ones = [1] * len(x[2:])
    axes = lay_out(ones, ones, padding=[0], auto_pad="", **steps)
    channels = agreed([x[1], weight[0]], "the input's channels and the weight's")
    if groups < 1 or (channels or 0) % groups:
        raise ValueError(f"{channels} input channels do not make {groups} groups")
    if 0 in (*x[2:], *weight[2:]):
        raise ValueError("it needs at least one cell on each spatial axis")
    made = product([weight[1], groups])
    if bias is not None:
        agreed([len(bias), 1], "the bias's rank and 1")
        agreed([bias[0], made], "the bias's length and the output channels")
    rows = zip(axes, x[2:], weight[2:], strict=True)
    spatial = (n and k and axis._replace(steps=n, window=k).reach for axis, n, k in rows)
    return (x[0], made, *spatial)


@define(
    kind=Kind.CONTRACTION,
    dtype=_summing,
    shape=_transposed,
    dtypes=FLOATS,
    layout=Layout.CHANNELS_LAST,
)
def conv_transpose(
    xp: Namespace,
    x: Array,
    weight: Array,
    bias: Array = None,
    *,
    strides: IntArray = (1,),
    dilations: IntArray = (1,),
    groups: int = 1,
) -> Array:
    """Each cell of `x` adds a weighted window to the result, which is just large enough for them
    all. `weight` is [C, O / groups, *window].
    """
    steps = {"strides": strides, "dilations": dilations}
    bias_shape = None if bias is None else bias.shape
    shape: Any = _transposed(x.shape, weight.shape, bias_shape, groups=groups, **steps)
    axes = lay_out(shape[2:], weight.shape[2:], strides, [0], dilations, "")
    y = _spread(xp, x, weight, axes, groups)
    if bias is not None:
        y += bias.reshape(-1, *[1] * len(axes))
    return y


@define(
    kind=Kind.CONTRACTION,
    dtype=promoted_around_metadata,
    shape=second_shape,
    dtypes=FLOATS,
    can_fail=True,
)
def conv_input_grad(
    xp: Namespace,
    g: Array,
    like: Metadata,
    weight: Array,
    *,
    strides: IntArray,
    padding: IntArray,
    dilations: IntArray,
    groups: int,
    auto_pad: str,
) -> Array:
    axes = lay_out(like.shape[2:], weight.shape[2:], strides, padding, dilations, auto_pad)
    return _spread(xp, g, weight, axes, groups)[interior(axes)]


@define(
    kind=Kind.CONTRACTION,
    dtype=promoted_around_metadata,
    shape=second_shape,
    dtypes=FLOATS,
    can_fail=True,
)
def conv_weight_grad(
    xp: Namespace,
    g: Array,
    like: Metadata,
    x: Array,
    *,
    strides: IntArray,
    padding: IntArray,
    dilations: IntArray,
    groups: int,
    auto_pad: str,
) -> Array:
    axes = lay_out(x.shape[2:], like.shape[2:], strides, padding, dilations, auto_pad)
    patches = patches_of(xp, windows(xp, x, axes, 0), groups)
    filters = xp.matmul(_by_group(g, groups).transpose(0, 2, 1), patches)
    return channels_second(filters.reshape(like.shape[0], *like.shape[2:], like.shape[1]))


conv.gradient(
    lambda g, y, x, weight, bias, **settings: conv_input_grad(g, x, weight, **settings),
    lambda g, y, x, weight, bias, **settings: conv_weight_grad(g, weight, x, **settings),
    lambda g, y, x, weight, bias, **settings: sum_by_channel(g, bias, axis=1),
)
conv_transpose.gradient(
    lambda g, y, x, weight, bias, **settings: conv(g, weight, **settings),
    lambda g, y, x, weight, bias, **settings: conv_weight_grad(
        x, weight, g, padding=[0], auto_pad="", **settings
    ),
    lambda g, y, x, weight, bias, **settings: sum_by_channel(g, bias, axis=1),
)
# The three are one product of x, the weight and g, solved for each in turn. So they are each
# other's gradients.
conv_input_grad.gradient(
    lambda gg, y, g, like, weight, **settings: conv(gg, weight, **settings),
    None,
    lambda gg, y, g, like, weight, **settings: conv_weight_grad(g, weight, gg, **settings),
)
conv_weight_grad.gradient(
    lambda gg, y, g, like, x, **settings: conv(x, gg, **settings),
    None,
    lambda gg, y, g, like, x, **settings: conv_input_grad(g, x, gg, **settings),
)
