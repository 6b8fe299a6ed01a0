"""Where max pooling found each of its maxima."""

import math

from opscope.core.dtypes import FLOATS, INT64, INTEGERS
from opscope.core.payloads import Array
from opscope.dispatch.attributes import IntArray
from opscope.dispatch.registry import Dtypes
from opscope.ops.definition import Namespace, define
from opscope.ops.geometry import lay_out, padded, taps
from opscope.ops.pooling import max_pool


@define(
    dtype=lambda x, **settings: Dtypes([x], INT64),
    shape=max_pool.shape_rule,
    dtypes=(*INTEGERS, *FLOATS),
)
def max_pool_indices(
    xp: Namespace,
    x: Array,
    *,
    window: IntArray,
    strides: IntArray = (1,),
    padding: IntArray = (0,),
    dilations: IntArray = (1,),
    auto_pad: str = "",
    column_major: bool = False,
) -> Array:
    """The position in the flattened input of each window's first maximum. With `column_major`,
    the first spatial axis counts fastest.
    """
    axes = lay_out(x.shape[2:], window, strides, padding, dilations, auto_pad)
    positions = xp.arange(math.prod(x.shape)).reshape(x.shape)
    if column_major:
        backwards = (0, 1, *range(x.ndim - 1, 1, -1))
        positions = positions.reshape(positions.transpose(backwards).shape).transpose(backwards)
    source, where = padded(xp, x, axes, 0), padded(xp, positions, axes, -1)
    first, *others = taps(axes)
    largest, found = source[first], where[first].copy()
    for tap in others:
        wins = (where[tap] >= 0) & ((found < 0) | (source[tap] > largest))
        largest, found = xp.where(wins, source[tap], largest), xp.where(wins, where[tap], found)
    return found
