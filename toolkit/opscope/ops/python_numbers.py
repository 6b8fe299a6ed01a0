"""Ops that give a captured function Python's own behaviour where NumPy's would differ."""

import operator
from typing import Any

from opscope.core.dtypes import DType
from opscope.core.payloads import Array
from opscope.dispatch.attributes import Scalar
from opscope.ops.definition import HOST_ONLY, Namespace, define
from opscope.ops.like import unchanged
from opscope.ops.rules import from_attribute, same_shape

OPERATORS: dict[str, Any] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "<<": operator.lshift,
}


def _single(x: Any, y: Any, *, operator: str, dtype: DType) -> tuple[()]:
    if operator not in OPERATORS:
        raise ValueError(f"the operator is one of {' '.join(OPERATORS)}, not {operator}")
    return ()


@define(dtype=from_attribute, shape=_single, backends=HOST_ONLY)
def python_int(xp: Namespace, x: Array, y: Array, *, operator: str, dtype: DType) -> Array:
    """Arithmetic on Python's integers, which never wrap. A result that does not fit is an error."""
    a, b = int(x), int(y)
    runs_away = b > 64 and (abs(a) > 1 if operator == "**" else operator == "<<" and a != 0)
    result = None if runs_away else OPERATORS[operator](a, b)
    if not isinstance(result, int) or not xp.iinfo(dtype).min <= result <= xp.iinfo(dtype).max:
        raise ValueError(f"{a} {operator} {b} is no integer that fits {dtype}. Use a float")
    return dtype.type(result)


@define(shape=same_shape, view=True, computes=False)
def require(xp: Namespace, x: Array, *, condition: Scalar, message: str) -> Array:
    """Hand `x` on if the condition holds, and otherwise fail with the message."""
    if not condition:
        raise ValueError(message)
    return x


python_int.gradient()
require.gradient(unchanged)
