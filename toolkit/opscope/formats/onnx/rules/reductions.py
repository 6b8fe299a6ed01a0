"""Rules for ops that combine the elements along axes."""

import math
from functools import partial
from typing import Any

from opscope.core.dtypes import DType, is_bool, is_float
from opscope.formats.emitter import Emitter, limits
from opscope.formats.onnx.rules.table import rule
from opscope.ir.program import Value

# For each: an op to apply to the elements first, if any, and the op that combines them.
_REDUCTIONS = {
    "ReduceSum": ("", "sum"),
    "ReduceMean": ("", "mean"),
    "ReduceProd": ("", "prod"),
    "ReduceMax": ("", "max"),
    "ReduceMin": ("", "min"),
    "ReduceL1": ("abs", "sum"),
    "ReduceL2": ("", "norm"),
    "ReduceSumSquare": ("square", "sum"),
}


def _reduce(
    first: str,
    name: str,
    b: Emitter,
    x: Value,
    axes: Value | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
) -> Any:
    """No axes means all of them, unless `noop_with_empty_axes` says that it means none."""
    dtype, settings = x.type.dtype, dict[str, Any](keepdims=bool(keepdims))
    if name in ("max", "min") and not x.type.size:
        settings["if_empty"] = _extremes(dtype)[name == "min"]
    x = x if name in ("max", "min") else b.widened(x)
    x = b.op(first, x) if first else x

    def along(named: Any) -> Any:
        return b.to(b.op(name, x, axis=named, **settings), dtype)

    named = [] if axes is None else b.integers(axes)
    if noop_with_empty_axes:
        return along(named)
    if isinstance(named, Value) and named.type.size is None:
        is_empty = b.equal(b.count(named), 0)
        return b.choose(is_empty, lambda: along(None), lambda: along(named))
    return along(named or None)


def _extremes(dtype: DType) -> tuple[Any, Any]:
    if is_bool(dtype):
        return False, True
    return (-math.inf, math.inf) if is_float(dtype) else limits(dtype)


def _position(
    name: str, b: Emitter, x: Value, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Any:
    if not select_last_index:
        return b.op(name, x, axis=axis, keepdims=bool(keepdims))
    from_the_end = b.op(name, b.flip(x, axis=axis), axis=axis, keepdims=bool(keepdims))
    return b.subtract(b.subtract(b.size(x, axis), from_the_end), 1)


def _over_space(name: str, b: Emitter, x: Value) -> Any:
    return b.op(name, x, axis=b.axes_from(x, 2), keepdims=True)


for _theirs, _ours in _REDUCTIONS.items():
    rule(_theirs)(partial(_reduce, *_ours))
rule("ArgMax")(partial(_position, "argmax"))
rule("ArgMin")(partial(_position, "argmin"))
rule("GlobalAveragePool")(partial(_over_space, "mean"))
rule("GlobalMaxPool")(partial(_over_space, "max"))
