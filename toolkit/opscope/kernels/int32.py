"""Where NumPy's default integer is int32, as in a browser, its totals and indices have 32 bits.

The ops promise 64, so that a program gives the same results everywhere. On such a platform these
kernels keep that promise. On any other, this file registers nothing.
"""

import functools
from typing import Any

import numpy as np

from opscope.core.payloads import Array
from opscope.dispatch.registry import Kernel, KernelOp, kernel_op
from opscope.ops.definition import Namespace

TOTALS = ("sum", "prod", "cumsum")
INDICES = ("argmax", "argmin", "argsort", "argpartition")


def in_64_bits(op: KernelOp, kernel: Kernel) -> Kernel:
    @functools.wraps(kernel)
    def widened(xp: Namespace, x: Array, **attributes: Any) -> Array:
        promised = op.dtype_rule(x.dtype).result
        if op.name in TOTALS:  # afterwards would be too late: it may have overflowed
            x = x.astype(promised, copy=False)
        return kernel(xp, x, **attributes).astype(promised, copy=False)

    return widened


for _op in map(kernel_op, TOTALS + INDICES if np.dtype(int) != np.int64 else ()):
    _op.kernels.update({key: in_64_bits(_op, kernel) for key, kernel in _op.kernels.items()})
