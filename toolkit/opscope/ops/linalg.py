"""Products of vectors and matrices."""

import numpy as np

from opscope.core.payloads import Array
from opscope.ir.types import Dims, shape_text
from opscope.ops.definition import Namespace, define
from opscope.ops.rules import agreed, broadcast, like_ufunc


def _multiplied(x: Dims, y: Dims) -> Dims:
    if not x or not y:
        raise ValueError("a single number is no matrix; use multiply")
    inner = [x[-1], y[-2] if len(y) > 1 else y[0]]
    agreed(inner, f"the inner sizes of {shape_text(x)} and {shape_text(y)}")
    columns = y[-1:] if len(y) > 1 else ()
    return (*broadcast(x[:-2], y[:-2]), *x[-2:-1], *columns)


@define(dtype=like_ufunc(np.matmul), shape=_multiplied, bare={2: np.matmul})
def matmul(xp: Namespace, x: Array, y: Array) -> Array:
    return xp.matmul(x, y)
