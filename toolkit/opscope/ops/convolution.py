"""Convolution over any number of spatial axes, as one matrix product."""

import math
from typing import Any

from opscope.core.dtypes import FLOATS
from opscope.core.layout import Layout
from opscope.core.payloads import Array
from opscope.dispatch.attributes import IntArray
from opscope.dispatch.signature import Metadata
from opscope.ir.types import Dims
from opscope.ops.definition import Namespace, define
from opscope.ops.geometry import Axis, interior, lay_out, padded, room_for, spatial_shape, taps
from opscope.ops.normalization import channel_grad
from opscope.ops.rules import agreed, floating, product, promoted_around_metadata, second_shape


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


def _patches(xp: Namespace, x: Array, axes: list[Axis], groups: int) -> Array:
    """Return [group, window, cell]: each row is what one window sees of one group's channels."""
    source = padded(xp, x, axes, 0)
    cells = [xp.moveaxis(source[tap], 1, -1) for tap in taps(axes)]
    windows, channels = math.prod(cells[0].shape[:-1]), x.shape[1] // groups
    patches = xp.stack(cells, axis=-2).reshape(windows, len(cells), groups, channels)
    return patches.transpose(2, 0, 1, 3).reshape(groups, windows, len(cells) * channels)


def _filters(xp: Namespace, weight: Array, groups: int) -> Array:
    """Return [group, cell, output channel]. For a channels-last weight it is only a view."""
    shape = (groups, weight.shape[0] // groups, math.prod(weight.shape[1:]))
    return xp.moveaxis(weight, 1, -1).reshape(shape).transpose(0, 2, 1)


# In channels-last order the channels of a pixel lie together, so a patch is copied in long runs.
@define(dtype=floating, shape=_convolved, dtypes=FLOATS, layout=Layout.CHANNELS_LAST)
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
    settings: dict[str, Any] = {
        "strides": strides,
        "padding": padding,
        "dilations": dilations,
        "auto_pad": auto_pad,
    }
    bias_shape = None if bias is None else bias.shape
    batch, channels, *spatial = _convolved(
        x.shape, weight.shape, bias_shape, groups=groups, **settings
    )
    axes = lay_out(x.shape[2:], weight.shape[2:], **settings)
    y = xp.matmul(_patches(xp, x, axes, groups), _filters(xp, weight, groups))
    y = y.transpose(1, 0, 2).reshape(batch, *spatial, channels)
    return xp.moveaxis(y if bias is None else y + bias, -1, 1)


def _by_group(xp: Namespace, g: Array, groups: int) -> Array:
    """Return the result's gradient as [group, window, output channel], as the product gave it."""
    windows = g.shape[0] * math.prod(g.shape[2:])
    return xp.moveaxis(g, 1, -1).reshape(windows, groups, g.shape[1] // groups).transpose(1, 0, 2)


@define(dtype=promoted_around_metadata, shape=second_shape, dtypes=FLOATS)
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
    patches = xp.matmul(_by_group(xp, g, groups), _filters(xp, weight, groups).transpose(0, 2, 1))
    cells = math.prod(weight.shape[2:])
    patches = patches.reshape(groups, g.shape[0], *g.shape[2:], cells, weight.shape[1])
    total = xp.zeros(like.shape[:2] + room_for(axes), g.dtype)
    for cell, tap in enumerate(taps(axes)):  # each patch is added back where it was read from
        part = xp.moveaxis(patches[..., cell, :], (0, -1), (1, 2))
        total[tap] += part.reshape(like.shape[:2] + g.shape[2:])
    return total[interior(axes)]


@define(dtype=promoted_around_metadata, shape=second_shape, dtypes=FLOATS)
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
    filters = xp.matmul(_by_group(xp, g, groups).transpose(0, 2, 1), _patches(xp, x, axes, groups))
    return xp.moveaxis(filters.reshape(like.shape[0], *like.shape[2:], like.shape[1]), -1, 1)


conv.gradient(
    lambda g, y, x, weight, bias, **settings: conv_input_grad(g, x, weight, **settings),
    lambda g, y, x, weight, bias, **settings: conv_weight_grad(g, weight, x, **settings),
    lambda g, y, x, weight, bias, **settings: channel_grad(g),
)
