"""Rules for matrix products, normalisation, embedding and dropout."""

from functools import partial
from typing import Any

import numpy as np

from opscope.formats.emitter import Emitter, rank, short
from opscope.formats.paddle.rules.creation import filled
from opscope.formats.paddle.rules.table import rule
from opscope.ir.program import Value
from opscope.ir.types import MAX_RANK
from opscope.nn import composites


@rule()
def matmul(b: Emitter, x: Value, y: Value, *, transpose_x: bool, transpose_y: bool) -> Any:
    return b.matmul(b.flipped(x) if transpose_x else x, b.flipped(y) if transpose_y else y)


@rule()
def batch_norm(
    b: Emitter,
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> Any:
    """The second and third results are the running statistics after this batch."""
    axis = -1 if data_format.endswith("C") else 1
    settings: dict[str, Any] = {"axis": axis, "epsilon": short(epsilon)}
    if use_global_stats or (is_test and not trainable_statistics):
        y = b.batch_norm(x, mean, variance, scale, bias, **settings)
        return b.to(y, x.type.dtype), mean, variance
    inputs = x, (mean, variance), (scale, bias)
    y, running, _ = b.compose(
        composites.training_batch_norm, *inputs, momentum=momentum, **settings
    )
    sizes = x.type.shape or ()
    if any(size not in (1, None) for at, size in enumerate(sizes) if at != axis % len(sizes)):
        return y, *running
    # If each channel turns out to have one number, Paddle passes the input on.
    lone = b.equal(b.count(x), b.shape(mean))
    return b.choose(lone, lambda: x, lambda: y), *running


@rule()
def layer_norm(
    b: Emitter,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float,
    begin_norm_axis: int,
) -> Any:
    def unflattened(weight: Value | None) -> Any:
        """Paddle keeps the scale and the bias flat, however many axes they span."""
        if weight is None or begin_norm_axis in (-1, (rank(x) or 0) - 1):
            return weight
        sizes: Any = list((x.type.shape or [None] * MAX_RANK)[begin_norm_axis:])
        if None in sizes:
            sizes = b.getitem(b.shape(x), key=[slice(begin_norm_axis, None)])
        return b.reshape(weight, shape=sizes)

    def moment(which: int) -> Value:
        return b.moments(x, b.axes_from(x, begin_norm_axis))[which]

    weights = unflattened(scale), unflattened(bias)
    y = b.layer_norm(x, *weights, axis=begin_norm_axis, epsilon=short(epsilon))
    return b.to(y, x.type.dtype), partial(moment, 0), partial(moment, 1)


@rule()
def embedding(b: Emitter, ids: Value, table: Value, *, padding_idx: int) -> Any:
    rows = b.take(table, ids, axis=0)
    if padding_idx == -1:
        return rows
    return b.where(b.expand_dims(b.equal(ids, padding_idx), axis=-1), 0, rows)


@rule()
def dropout(b: Emitter, x: Value, seed: Value | None, p: Value, *, is_test: bool, mode: str) -> Any:
    """The second result is the mask of the elements that were kept."""
    dtype, mask_dtype, upscales = x.type.dtype, np.dtype("uint8"), mode == "upscale_in_train"
    rate = b.single(p)
    known = b.known(rate)
    if is_test or known == 0:
        if not (upscales or known == 0):
            x = b.multiply(
                x, b.to(b.subtract(1, rate) if known is None else b.constant(1 - known), dtype)
            )
        return x, lambda: filled(b, b.sizes(x), 1, mask_dtype)
    y, kept = b.compose(composites.dropout, x, rate, b.uniform(shape=b.sizes(x)), upscales)
    return y, lambda: b.to(kept, mask_dtype)
