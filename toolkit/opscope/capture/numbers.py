"""Python numbers whose value only a run can tell, such as a loop's counter.

They are *weak* captured values. They are stored as bool, int64, float64 or complex128, take their
dtype from the tensors that they meet, and among themselves follow Python's rules.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL, INT64, DType, as_dtype, is_number
from opscope.core.errors import CaptureError
from opscope.ir.program import find, substitute
from opscope.ops.definition import Op, op_named
from opscope.ops.numbers import numbers_to_arrays, wanted_dtypes
from opscope.ops.python_numbers import python_int, require
from opscope.protocol.handle import Handle

# With these, a Python integer can outgrow int64, or be divided by zero.
_CHECKED = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "power": "**",
    "left_shift": "<<",
    "floor_divide": "//",
    "remainder": "%",
}


def python_type_of(dtype: DType) -> type:
    return type(dtype.type(0).item())


def is_weak(item: Any) -> bool:
    return isinstance(item, Handle) and getattr(item, "weak", False)


def as_python_number(x: Any, python_type: type | None = None) -> Any:
    """What `x.item()`, `int(x)` or `float(x)` gives."""
    if not isinstance(x, Handle):
        return x
    if x._type.size not in (None, 1):
        raise CaptureError(f"One number is needed here, and this is {x._type}. Reduce it first.")
    single: Any = x if x._type.shape == () else op_named("reshape")(x, shape=[])
    dtype = as_dtype(python_type or python_type_of(x.dtype))
    single = single if single.dtype == dtype else op_named("cast")(single, dtype=dtype)
    return single.numpy().item() if single.is_known else type(single)(single._content, weak=True)


def python_operation(name: str, operands: Sequence[Any]) -> Any:
    """Python's bools add as integers, and its integers never wrap."""
    kinds = {_kind(each) for each in operands}
    if not (name.startswith("bitwise") and kinds == {"b"}):
        operands = [_as_int(each) if _kind(each) == "b" else each for each in operands]
    divides = name in ("divide", "floor_divide", "remainder") and not is_number(operands[1])
    if divides and (name == "divide" or "f" in kinds):
        return require(op_named(name)(*operands), condition=operands[1], message="division by zero")
    if name not in _CHECKED or not kinds <= {"b", "i"} or _is_safe(name, *operands):
        return op_named(name)(*operands)
    first, second = operands
    if name == "power" and is_number(second) and second < 0:
        return op_named(name)(first, float(second))
    return python_int(first, second, operator=_CHECKED[name], dtype=INT64)


def _kind(number: Any) -> str:
    return str(np.dtype(getattr(number, "dtype", type(number))).kind)


def _as_int(flag: Any) -> Any:
    return int(flag) if is_number(flag) else as_python_number(flag, int)


def _is_safe(name: str, first: Any, second: Any) -> bool:
    """`i + 1` and `i % 2` are common, and read better as plain ops."""
    if name in ("add", "subtract"):
        return any(is_number(each) and abs(each) < 2**20 for each in (first, second))
    return name in ("floor_divide", "remainder") and is_number(second) and second != 0


def with_numbers_typed(op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Any]:
    """Give every Python number, known or not, the dtype that the kernel wants in its slot."""
    if find(inputs, is_weak):
        wanted = wanted_dtypes(op, inputs, attributes, _rule_dtype)
        pairs = zip(inputs, wanted, strict=False)
        inputs = [substitute(slot, is_weak, partial(_typed, dtype=dtype)) for slot, dtype in pairs]
    return numbers_to_arrays(op, inputs, attributes)


def _rule_dtype(item: Handle) -> Any:
    return python_type_of(item.dtype) if is_weak(item) and item.dtype != BOOL else item.dtype


def _typed(number: Any, dtype: Any) -> Any:
    return number.astype(number.dtype if dtype is None else dtype, copy=False)
