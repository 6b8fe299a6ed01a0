"""Attention, in which a query that may see no key gets zeros. Padding on the left makes those."""

import math
from typing import Any

import numpy as np

from opscope.core.dtypes import FLOAT64, is_bool
from opscope.formats.pytorch.rules.indexing import positions
from opscope.formats.pytorch.rules.table import rule
from opscope.ops.creation import uniform
from opscope.ops.normalization import softmax
from opscope.ops.reductions import widened
from opscope.ops.selection import where
from opscope.ops.shapes import swapaxes


@rule("aten.scaled_dot_product_attention.default")
def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    q, k, v = widened(q), widened(k), widened(v)
    if enable_gqa:  # several heads of queries share one of keys and values
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], axis=-3) for x in (k, v))
    if scale is None:
        scale = q.shape[-1] ** -0.5
    factor = scale if isinstance(scale, int | float) else scale.astype(q.dtype)
    scores = (q * factor) @ swapaxes(k)
    is_past = positions(q, -2) >= positions(swapaxes(k), -1) if is_causal else None
    if mask is None:
        scores = where(is_past, scores, -math.inf) if is_causal else scores
        return _dropped(softmax(scores), dropout) @ v
    if is_causal:
        mask = where(is_past, mask, False if is_bool(mask.dtype) else -math.inf)

    # The softmax of a row of -inf is NaN, and so is its gradient. Such a row is left unmasked.
    if is_bool(mask.dtype):
        is_blind = ~mask.any(-1, keepdims=True)
        scores = where(mask | is_blind, scores, -math.inf)
    else:
        is_blind = (mask == -math.inf).all(-1, keepdims=True)
        scores = scores + where(is_blind, 0, mask)
    return where(is_blind, 0, _dropped(softmax(scores), dropout) @ v)


def _dropped(weights: Any, rate: float) -> Any:
    if not rate:
        return weights
    noise = weights._apply(uniform, [], {"shape": list(weights.shape), "dtype": FLOAT64})
    return where(noise >= rate, weights / (1 - rate) if rate < 1 else weights, 0)
