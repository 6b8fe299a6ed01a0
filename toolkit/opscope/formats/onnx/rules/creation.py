"""Rules for ops that make a tensor out of a few numbers."""

from typing import Any

import numpy as np

from opscope.core.dtypes import FLOAT64, is_float
from opscope.formats.emitter import Emitter
from opscope.formats.onnx.rules.table import rule
from opscope.ir.program import Value


@rule("ConstantOfShape")
def constant_of_shape(b: Emitter, shape: Value, *, value: Any = None) -> Any:
    value = np.float32(0) if value is None else value
    return b.full(shape=b.integers(shape), value=value.item(), dtype=value.dtype)


@rule("Range")
def range_(b: Emitter, start: Value, stop: Value, step: Value, *, stash_type: int = 1) -> Any:
    """Floats are counted in float64, which is as exact as any `stash_type` asks for."""
    dtype = start.type.dtype
    bounds = {"start": b.scalar(start), "stop": b.scalar(stop), "step": b.scalar(step)}
    return b.to(b.arange(**bounds, dtype=FLOAT64 if is_float(dtype) else dtype), dtype)
