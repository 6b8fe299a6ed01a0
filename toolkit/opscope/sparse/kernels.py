"""The kernels that take a SelectedRows as it is. Each is a variant of an ordinary op.

What is linear works on the entries as they are. Anything else must merge them first: if row 3 is
listed twice with a 1, its square is 4, and not 1 + 1. As in Paddle, these names end in `_sr`.
"""

from typing import Any

import numpy as np

from opscope.core.dtypes import DType, is_complex
from opscope.core.errors import GradientError
from opscope.core.payloads import Array
from opscope.dispatch.attributes import IntArray, Scalar
from opscope.dispatch.signature import AnyPayload, Metadata, Policy
from opscope.ir.types import Type, could_match
from opscope.ops.definition import HANDS_ON, Namespace, define, op_named
from opscope.ops.like import unchanged
from opscope.ops.python_numbers import require
from opscope.ops.rules import gives_int64, like_first, same_shape
from opscope.ops.variants import variant_of
from opscope.sparse import accumulation
from opscope.sparse.accumulation import ask_to_accumulate
from opscope.sparse.selected_rows import SelectedRows, wide

_SPARSE = "its input is a SelectedRows"
_BOTH = "both inputs are SelectedRows"


def _are_alike(x: Type, y: Type) -> bool:
    return could_match(x.shape, y.shape)


def _is_number(x: Type) -> bool:
    return x.is_dense and x.shape == ()


def _merging(y: SelectedRows, *parts: SelectedRows, **policy: Any) -> int:
    """Merging takes an addition for each element that it does away with."""
    return int(max(sum(part.value.size for part in parts) - y.value.size, 0))


def _entries(y: Array, *inputs: Any, **policy: Any) -> int:
    return sum(each.value.size for each in inputs if isinstance(each, SelectedRows))


# Sums of gradients


@variant_of(op_named("add"), _BOTH, _are_alike, flops=_merging)
def add_sr(
    xp: Namespace, x: SelectedRows, y: SelectedRows, *, accumulate: Policy = accumulation.accumulate
) -> SelectedRows:
    """The sum, merged. The policy `accumulate` computes it."""
    if x.shape != y.shape:  # an open size has turned out to be 1, and is repeated
        return SelectedRows.of_all(x.to_dense() + y.to_dense())
    total: SelectedRows = ask_to_accumulate(accumulate, x, y)
    return total


@variant_of(
    op_named("add"), "one input is dense and the other a SelectedRows", _are_alike, flops=_entries
)
def add_dense_sr(
    xp: Namespace, x: AnyPayload, y: AnyPayload, *, accumulate: Policy = accumulation.accumulate
) -> Array:
    """The sum of a dense tensor and a SelectedRows, in either order. `accumulate` computes it."""
    if x.shape != y.shape:
        return x.to_dense() + y if isinstance(x, SelectedRows) else x + y.to_dense()
    return ask_to_accumulate(accumulate, x, y)


# Linear: each entry by itself


@variant_of(
    op_named("multiply"),
    "one input is a SelectedRows and the other a single number",
    lambda x, y: _is_number(x) or _is_number(y),
)
def scale_sr(xp: Namespace, x: AnyPayload, y: AnyPayload) -> SelectedRows:
    """A row that is not stored stays zero, even if the number is not finite."""
    rows, number = (x, y) if isinstance(x, SelectedRows) else (y, x)
    scaled: SelectedRows = rows.with_value(rows.value * number)
    return scaled


@variant_of(op_named("divide"), "it divides a SelectedRows by a number", lambda x, y: _is_number(y))
def divide_sr(xp: Namespace, x: SelectedRows, y: Array) -> SelectedRows:
    return x.with_value(x.value / y)


@variant_of(op_named("negative"), _SPARSE)
def negative_sr(xp: Namespace, x: SelectedRows) -> SelectedRows:
    return x.with_value(-x.value)


@variant_of(op_named("cast"), _SPARSE, **HANDS_ON)
def cast_sr(xp: Namespace, x: SelectedRows, *, dtype: DType) -> SelectedRows:
    """A transform casts `value`. The rows and the height stay."""
    return x


@variant_of(op_named("detach"), _SPARSE, **HANDS_ON)
def detach_sr(xp: Namespace, x: SelectedRows) -> SelectedRows:
    return x


@variant_of(op_named("keep_gradient"), _SPARSE, **HANDS_ON)
def keep_gradient_sr(xp: Namespace, x: SelectedRows, old: Metadata) -> SelectedRows:
    return x


@variant_of(require, _SPARSE, **HANDS_ON)
def require_sr(xp: Namespace, x: SelectedRows, *, condition: Scalar, message: str) -> SelectedRows:
    require.kernel(xp, x, condition=condition, message=message)
    return x


@variant_of(op_named("sum"), "it adds up all of a SelectedRows", lambda x, axis, **_: axis is None)
def sum_sr(
    xp: Namespace, x: SelectedRows, *, axis: IntArray | None = None, keepdims: bool = False
) -> Array:
    return x.value.sum(dtype=wide(x.dtype), keepdims=keepdims).astype(x.dtype)


# Not linear: merged first. A norm is made of these, so clipping by it counts a repeated row once.


def _keeps_zeros(name: str) -> None:
    def kernel(xp: Namespace, x: SelectedRows) -> SelectedRows:
        return x.merged().map(getattr(xp, name))

    variant_of(op_named(name), _SPARSE, name=f"{name}_sr")(kernel)


for _name in ("square", "abs", "sqrt"):
    _keeps_zeros(_name)


@variant_of(op_named("multiply"), _BOTH, _are_alike)
def multiply_sr(xp: Namespace, x: SelectedRows, y: SelectedRows) -> SelectedRows:
    """Only the rows that both have."""
    if x.shape != y.shape:
        return SelectedRows.of_all(x.to_dense() * y.to_dense())
    x, y = x.merged(), y.merged()
    rows, ours, theirs = np.intersect1d(x.rows, y.rows, assume_unique=True, return_indices=True)
    return SelectedRows(rows, x.value[xp.asarray(ours)] * y.value[xp.asarray(theirs)], x.height)


@variant_of(
    op_named("clip"),
    "it clips a SelectedRows between two numbers",
    lambda x, low, high: (
        _is_number(low)
        and _is_number(high)
        and not any(is_complex(each.dtype) for each in (x, low, high))
    ),
    flops=lambda y, x, low, high: 2 * y.value.size,
)
def clip_sr(xp: Namespace, x: SelectedRows, low: Array, high: Array) -> SelectedRows:
    """If the bounds leave zero out, the result lists every row."""
    whole = x.merged() if float(low) <= 0 <= float(high) else SelectedRows.of_all(x.to_dense())
    return whole.with_value(whole.value.clip(low, high).astype(x.dtype, copy=False))


# For its members


@define(dtype=like_first, shape=same_shape, view=True, flops=_merging)
def merge_selected_rows(xp: Namespace, x: SelectedRows) -> SelectedRows:
    return x.merged()


@define(dtype=gives_int64, shape=lambda x: (None,))
def rows_of(xp: Namespace, x: SelectedRows) -> Array:
    return xp.array(x.rows)


@define(dtype=like_first, shape=lambda x: (None, *x[1:]), **HANDS_ON)
def value_of(xp: Namespace, x: SelectedRows) -> Array:
    return x.value


def _no_gradient(g: Any, y: Any, x: Any) -> None:
    raise GradientError(
        "No gradient flows through the .value of a SelectedRows, which depends on how its rows are "
        "listed. Compute with the SelectedRows itself, or with .to_dense()."
    )


merge_selected_rows.gradient(unchanged)
rows_of.gradient(None)
value_of.gradient(_no_gradient)
