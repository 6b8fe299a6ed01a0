"""A captured value: a handle with a type, and with data only if that is known during capture."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from opscope.capture.cells import CapturedCell
from opscope.capture.state import current
from opscope.core.dtypes import BOOL, INT64, as_dtype
from opscope.core.errors import CaptureError, OpscopeError
from opscope.core.events import collect
from opscope.core.payloads import TensorHolder
from opscope.dispatch.prepared import prepare
from opscope.eager.fallback import run_in_numpy
from opscope.ir.program import Value, find, substitute
from opscope.ir.types import Type
from opscope.ops.definition import Op, op_named
from opscope.ops.numbers import is_number, numbers_to_arrays, wanted_dtypes
from opscope.ops.python_numbers import python_int
from opscope.protocol.arrays import ArrayLike
from opscope.protocol.handle import Handle

PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_CHECKED = {"add": "+", "subtract": "-", "multiply": "*", "power": "**", "left_shift": "<<",
            "floor_divide": "//", "remainder": "%"}  # fmt: skip


class Unsure(NamedTuple):
    """A variable that only some paths set. Reading it is checked when the program runs."""

    is_set: Value
    subject: str
    why: str


class MissingAttribute(CaptureError, AttributeError):
    """`hasattr` must keep working."""


class Captured(ArrayLike):
    """Its content is a Value, or a NumPy array if it does not depend on the inputs.

    A `weak` one stands for a Python number, which takes its dtype from the tensors that it meets.
    """

    __slots__ = ("weak", "unsure")
    priority = 3
    requires_grad = False
    cell: CapturedCell

    def __init__(self, content: Any, weak: bool = False, unsure: Unsure | None = None) -> None:
        self.weak, self.unsure = weak, unsure
        super().__init__(CapturedCell(content))

    @property
    def unchecked(self) -> Any:
        return super().content

    @property
    def content(self) -> Any:
        if self.unsure is None:
            return self.unchecked
        flag, subject, why = self.unsure
        message = f"{subject} {why}"
        return current().here().require(value_of(self.unchecked), condition=flag, message=message)

    @property
    def type(self) -> Type:
        content = self.unchecked
        return content.type if isinstance(content, Value) else Type(content.dtype, content.shape)

    @property
    def is_known(self) -> bool:
        return self.unsure is None and not isinstance(self.unchecked, Value)

    @property
    def shape(self) -> tuple[Any, ...]:
        """Python ints where the size is known, and captured ones where only a run can tell."""
        sizes = self.type.shape
        if sizes is None:
            raise CaptureError(
                "The rank of this value differs between branches or trips, so its shape is not "
                "known. Start it with the rank that it has later, as with np.zeros(n) for 0."
            )
        if None not in sizes:
            return sizes
        actual = op_named("shape")(self)
        return tuple(as_python_number(actual[i]) if n is None else n for i, n in enumerate(sizes))

    @property
    def ndim(self) -> int:
        return len(self.shape if self.type.shape is None else self.type.shape)

    # What a handle must supply

    def like(self, content: Any) -> Self:
        return type(self)(content)

    def frozen(self) -> Self:
        result = super().frozen()
        result.weak = self.weak
        return result

    def lift(self, array: Any) -> Any:
        return array if isinstance(array, Captured) else known(array)

    def as_numpy_type(self) -> Self:
        return self.like(self.content) if self.weak else self

    def store(self, new: Self) -> None:
        self.cell.write(new.content)
        name_value(self.cell.state.content, self.cell.name)

    def run_in_numpy(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        if holds_unknown([arguments, list(keywords.values())]):
            name = getattr(function, "__name__", "this function")
            raise CaptureError(
                f"opscope has no op for NumPy's {name} with these arguments, so it cannot be part "
                "of a program. Write it with other functions, or call it outside to_static."
            )
        return run_in_numpy(self, function, arguments, keywords)

    def apply(self, op: Op, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        return apply_op(op, inputs, attributes)

    def operate(self, name: str, *operands: Any) -> Any:
        if all(is_number(each) or getattr(each, "weak", False) for each in operands):
            return as_python_number(_python_operation(name, operands))
        return super().operate(name, *operands)

    def update(self, name: str, other: Any) -> Any:
        if self.is_scalar is not None or self.step is not None:
            return super().update(name, other)
        # It is a number on some paths and an array on others. Rebinding is right for both, as long
        # as the dtype stays and nobody looks at the old one.
        result = self.operate(name, self, other)
        if result.dtype != self.dtype:
            return self.assign(result)
        self.cell.disturb_aliases()
        self.cell.root.disturb(f"{self.cell.name or 'it'} was updated, and may be an array")
        return result

    # Questions that need the data

    def data(self, purpose: str, advice: str) -> np.ndarray[Any, Any]:
        if not self.is_known:
            raise CaptureError(
                f"{purpose}, and this {self.type} has none until the program runs. {advice}"
            )
        return np.array(self.content)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        advice = "Use it as it is, or with .astype() or .copy()."
        array = np.asarray(self.data("Making a NumPy array needs data", advice), dtype)
        array.flags.writeable = bool(copy)
        return array

    def numpy(self) -> np.ndarray[Any, Any]:
        return np.array(self)

    def __bool__(self) -> bool:
        advice = "Test it with if or while, outside any comprehension or generator."
        return bool(self.data("Python needs a truth value here", advice))

    def __index__(self) -> int:
        advice = "Index a NumPy array in place of a tuple or an outside list."
        return self.data("Python needs an integer's value here", advice).__index__()

    def __int__(self) -> int:
        return int(
            self.data("Python needs an integer's value here", "Use NumPy's functions on it.")
        )

    def __float__(self) -> float:
        return float(self.data("Python needs a float's value here", "Use NumPy's functions on it."))

    def __hash__(self) -> int:
        return hash(self.data("A key of a dict or a set needs a value", "Index an array.")[()])

    def __format__(self, spec: str) -> str:
        advice = "Return it, and format it outside the function."
        return (
            format(self.data("Formatting needs a value", advice)[()], spec) if spec else str(self)
        )

    def __len__(self) -> int:
        if self.ndim and not isinstance(self.shape[0], int):
            raise CaptureError(
                "The length of this array is known only when the program runs. Loop over it with "
                "a `for` statement, or use NumPy's functions on all of it."
            )
        return super().__len__()

    def item(self) -> Any:
        return self.numpy().item() if self.is_known else as_python_number(self)

    def tolist(self) -> Any:
        return [each.tolist() for each in self] if self.ndim else self.item()

    def __repr__(self) -> str:
        return str(self.numpy()) if self.is_known else f"<captured {self.type}>"

    def __getattr__(self, name: str) -> NoReturn:
        raise MissingAttribute(f"A captured array has no .{name}. Use one of NumPy's functions.")


def known(array: Any) -> Captured:
    """Return a handle for an array that the function made."""
    result = Captured(np.array(array, as_dtype(array.dtype), order="C"))
    result.is_scalar = isinstance(array, np.generic)
    return result


def holds_unknown(nest: Any) -> bool:
    """Is there anything in it that only a run can tell, a list's length included?"""
    if isinstance(nest, slice):
        nest = (nest.start, nest.stop, nest.step)
    if isinstance(nest, list | tuple):
        return bool(getattr(nest, "growing", None)) or any(map(holds_unknown, nest))
    return isinstance(nest, Captured) and not nest.is_known


def name_value(content: Any, name: str) -> None:
    if name and isinstance(content, Value) and name not in content.variables:
        content.variables += (name,)


def as_python_number(x: Any, python_type: type | None = None) -> Any:
    """What `x.item()`, `int(x)` or `float(x)` gives."""
    if not isinstance(x, Captured):
        return x
    if x.type.size not in (None, 1):
        raise CaptureError(f"One number is needed here, and this is {x.type}. Reduce it first.")
    single = x if x.type.shape == () else op_named("reshape")(x, shape=[])
    dtype = as_dtype(python_type or PYTHON_TYPES[x.dtype.kind])
    single = single if single.dtype == dtype else op_named("cast")(single, dtype=dtype)
    return single.numpy().item() if single.is_known else Captured(single.content, weak=True)


def _python_operation(name: str, operands: Sequence[Any]) -> Any:
    """Python's bools add as integers, and its integers never wrap."""
    kinds = [np.dtype(getattr(each, "dtype", type(each))).kind for each in operands]
    stays_bool = name.startswith("bitwise") and set(kinds) == {"b"}
    if "b" in kinds and not stays_bool:
        operands = [x if kind != "b" else int(x) if is_number(x) else as_python_number(x, int)
                    for x, kind in zip(operands, kinds, strict=True)]  # fmt: skip
    if name not in _CHECKED or not set(kinds) <= {"b", "i"}:
        return op_named(name)(*operands)
    first, second = operands
    if name == "power" and is_number(second) and second < 0:
        return op_named(name)(first, float(second))
    is_small_step = name in ("add", "subtract") and any(
        is_number(x) and abs(x) < 2**20 for x in operands
    )
    if is_small_step or (name in ("floor_divide", "remainder") and is_number(second) and second):
        return op_named(name)(first, second)
    return python_int(first, second, operator=_CHECKED[name], dtype=INT64)


def value_of(content: Any, name: str = "") -> Value:
    """Return the value for a content. Known data becomes a constant of the block that is open."""
    if isinstance(content, Value):
        return content
    builder, array = current().here(), np.asarray(content)
    first = array.flat[0].item() if array.size else 0
    if array.size > 16 and array.tobytes() == array.flat[:1].tobytes() * array.size:
        value: Value = builder.full(shape=list(array.shape), value=first, dtype=array.dtype)
    else:
        value = builder.constant(array)
    name_value(value, name)
    return value


def apply_op(op: Op, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
    """Append the op, or run it now if all that it reads is known."""
    if find([inputs, *attributes.values()], _is_tensor):
        raise CaptureError(
            "This Tensor was reached in a way that capture cannot watch. Pass it as an argument, "
            "or keep it in a global, an attribute, a list or a dict."
        )
    inputs = numbers_to_arrays(op, _with_weak_ones_cast(op, inputs, attributes), attributes)
    settings = {name: substitute(each, _is_captured, _setting) for name, each in attributes.items()}
    result = None if op.random else _run_now(op, inputs, settings)
    if result is None:
        values = substitute(inputs, _is_captured, lambda x: value_of(x.content, x.cell.name))
        result = current().here().op(op.name, *values, **settings)
    return substitute(result, lambda item: True, Captured)


def _is_captured(item: Any) -> bool:
    return isinstance(item, Captured)


def _is_tensor(item: Any) -> bool:
    return isinstance(item, TensorHolder)


def _setting(handle: Captured) -> Any:
    return handle.numpy().tolist() if handle.is_known else handle.content


def _with_weak_ones_cast(
    op: Op, inputs: Sequence[Any], attributes: dict[str, Any]
) -> Sequence[Any]:
    def is_weak(item: Any) -> bool:
        return isinstance(item, Captured) and item.weak

    def dtype_of(item: Handle) -> Any:
        adapts = is_weak(item) and item.dtype != BOOL
        return PYTHON_TYPES[item.dtype.kind] if adapts else item.dtype

    if not find(inputs, is_weak):
        return inputs
    wanted = wanted_dtypes(op, inputs, attributes, dtype_of)
    return [
        substitute(slot, is_weak, partial(_strong, dtype=dtype))
        for slot, dtype in zip(inputs, wanted, strict=False)
    ]


def _strong(number: Captured, dtype: Any) -> Any:
    return number.as_numpy_type().astype(number.dtype if dtype is None else dtype, copy=False)


def _run_now(op: Op, inputs: Sequence[Any], settings: dict[str, Any]) -> Any:
    if holds_unknown(inputs) or find([*settings.values()], lambda x: isinstance(x, Value)):
        return None
    try:
        with collect():
            arrays = substitute(inputs, _is_captured, lambda item: item.content)
            return substitute(
                prepare(op.name, *arrays, **settings).run(), lambda x: True, np.asarray
            )
    except OpscopeError:
        return None  # this path may never run, so it is for the program to fail
