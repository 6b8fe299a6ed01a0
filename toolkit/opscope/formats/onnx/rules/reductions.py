"""Rules for ops that combine the elements along axes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from opscope.core.dtypes import FLOAT64, INT64, DType, is_bool, is_float
from opscope.dispatch.attributes import INDEX_ARRAY
from opscope.formats.emitter import Emitter, all_known, limits, rank
from opscope.formats.onnx.rules.table import rule
from opscope.ir.program import Value
from opscope.ops.rules import axis_index


def _plain(first: str, name: str, b: Emitter, x: Value, **along: Any) -> Any:
    """`first` is an op to apply to the elements, if any, and `name` the op that combines them."""
    x = b.widened(x)
    return b.op(name, b.op(first, x) if first else x, **along)


def _extreme(name: str, b: Emitter, x: Value, **along: Any) -> Any:
    if_empty = None if x.type.size else _extremes(x.type.dtype)[name == "min"]
    return b.op(name, x, **along, if_empty=if_empty)


def _log_sum(b: Emitter, x: Value, **along: Any) -> Any:
    return b.log(b.sum(b.widened(x), **along))


def _log_sum_exp(b: Emitter, x: Value, *, axis: Any, keepdims: bool) -> Any:
    """The largest element is taken out first and added back last, so that no `exp` overflows."""
    x = b.widened(x) if is_float(x.type.dtype) else b.to(x, FLOAT64)
    largest = _extreme("max", b, b.detach(x), axis=axis, keepdims=True)
    shift = b.where(b.isfinite(largest), largest, 0)
    y = _log_sum(b, b.exp(b.subtract(x, shift)), axis=axis, keepdims=keepdims)
    return b.add(y, shift if keepdims else b.reshape_like(shift, y))


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "ReduceSum": partial(_plain, "", "sum"),
    "ReduceMean": partial(_plain, "", "mean"),
    "ReduceProd": partial(_plain, "", "prod"),
    "ReduceL1": partial(_plain, "abs", "sum"),
    "ReduceL2": partial(_plain, "", "norm"),
    "ReduceSumSquare": partial(_plain, "square", "sum"),
    "ReduceMax": partial(_extreme, "max"),
    "ReduceMin": partial(_extreme, "min"),
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduce(
    combine: Callable[..., Any],
    b: Emitter,
    x: Value,
    axes: Value | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
) -> Any:
    """No axes means all of them, unless `noop_with_empty_axes` says that it means none."""

    def along(named: Any) -> Any:
        y = combine(b, x, axis=_each_once(b, x, named), keepdims=bool(keepdims))
        return b.to(y, x.type.dtype)

    named = [] if axes is None else b.integers(axes)
    if noop_with_empty_axes:
        return along(named)
    if isinstance(named, Value) and named.type.size is None:
        is_empty = b.equal(b.count(named), 0)
        return b.choose(is_empty, lambda: along(None), lambda: along(named))
    return along(named or None)


def _each_once(b: Emitter, x: Value, axes: Any) -> Any:
    """ONNX Runtime lets a model name an axis twice, even as 1 and as -1. NumPy does not."""
    if axes is None or (isinstance(axes, list) and len(axes) < 2):
        return axes
    count = rank(x)
    if all_known(axes) and count is not None:
        return list({axis_index(axis, count): axis for axis in axes}.values())
    if all_known(axes) and (min(axes) >= 0 or max(axes) < 0):
        return list(dict.fromkeys(axes))
    if isinstance(axes, list):
        axes = b.stack([b.constant(a, INT64) if isinstance(a, int) else b.single(a) for a in axes])
    is_named = b.scatter(b.zeros_like(b.shape(x)), 1, [axes], key=[INDEX_ARRAY])
    return b.getitem(b.nonzero(is_named), key=[0])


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
    rule(_theirs)(partial(_reduce, _ours))
rule("ArgMax")(partial(_position, "argmax"))
rule("ArgMin")(partial(_position, "argmin"))
rule("GlobalAveragePool")(partial(_over_space, "mean"))
rule("GlobalMaxPool")(partial(_over_space, "max"))
