"""A captured value: a handle with a type, and with data only if that is known during capture."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import and_
from typing import Any, NamedTuple, Self

import numpy as np

from opscope.capture.applying import apply_op, holds_unknown, name_value, value_of, with_casts
from opscope.capture.cells import CapturedCell
from opscope.capture.numbers import as_python_number, is_weak, python_operation
from opscope.capture.state import capturing, current
from opscope.core.dtypes import as_dtype, is_inexact, is_number
from opscope.core.errors import CaptureError
from opscope.core.payloads import PAYLOADS
from opscope.eager.fallback import run_in_numpy
from opscope.eager.tape import grad_enabled
from opscope.ir.program import Value, substitute
from opscope.ir.types import Type
from opscope.ops.definition import Op, op_named
from opscope.protocol.arrays import ArrayLike

MEMBERS: dict[str, Any] = {}
"""Methods and properties that other folders give to captured values, as `dist` gives `reshard`."""


class Unsure(NamedTuple):
    """A variable that only some paths set. Reading it is checked when the program runs."""

    is_set: Value
    subject: str
    why: str


class MissingAttribute(CaptureError, AttributeError):
    """`hasattr` must keep working."""


class OpenShape(tuple[Any, ...]):
    """A shape with captured sizes. A plain tuple's `==` would need their values at once."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, tuple) or len(other) != len(self):
            return False
        agree = [a == b for a, b in zip(self, other, strict=True) if a is not b]
        return False if any(each is False for each in agree) else reduce(and_, agree, True)

    def __ne__(self, other: object) -> Any:
        return (self == other) ^ True

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return OpenShape(found) if isinstance(key, slice) else found

    def __add__(self, other: Any) -> Any:
        return OpenShape(tuple(self) + other)


class Captured(ArrayLike):
    """Its content is a Value, or a NumPy array if it does not depend on the inputs.

    A `weak` one stands for a Python number, which takes its dtype from the tensors that it meets.
    """

    __slots__ = ("weak", "unsure")
    _priority = 3
    _cell: CapturedCell

    def __init__(self, content: Any, weak: bool = False, unsure: Unsure | None = None) -> None:
        self.weak, self.unsure = weak, unsure
        super().__init__(CapturedCell(content))

    @property
    def unchecked(self) -> Any:
        """The content, without the op that checks whether an `unsure` variable is set."""
        return super()._content

    @property
    def _content(self) -> Any:
        if self.unsure is None:
            return self.unchecked
        flag, subject, why = self.unsure
        message = f"{subject} {why}"
        return current().here().require(value_of(self.unchecked), condition=flag, message=message)

    @property
    def _type(self) -> Type:
        content = self.unchecked
        return content.type if isinstance(content, Value) else Type(content.dtype, content.shape)

    @property
    def is_known(self) -> bool:
        return self.unsure is None and not isinstance(self.unchecked, Value)

    @property
    def shape(self) -> tuple[Any, ...]:
        """Python ints where the size is known, and captured ones where only a run can tell."""
        sizes = self._type.shape
        if sizes is None:
            raise CaptureError(
                "The rank of this value differs between branches or trips, so its shape is not "
                "known. Start it with the rank that it has later, as with np.zeros(n) for 0."
            )
        if None not in sizes:
            return sizes
        actual = op_named("shape")(self)
        return OpenShape(
            as_python_number(actual[i]) if n is None else n for i, n in enumerate(sizes)
        )

    @property
    def ndim(self) -> int:
        return len(self.shape if self._type.shape is None else self._type.shape)

    # What a handle must supply

    @property
    def _is_constant(self) -> bool:
        return self.is_known

    def _like(self, content: Any) -> Self:
        return type(self)(content)

    def _frozen(self) -> Self:
        result = super()._frozen()
        result.weak = self.weak
        return result

    def _lift(self, array: Any) -> Any:
        return array if isinstance(array, Captured) else known(array)

    def _as_numpy_type(self) -> Self:
        return self._like(self._content) if self.weak else self

    def _as_possible_view(self, result: Any, order: str = "") -> Any:
        if order and not self._is_scalar:
            result._cell.reshaped = self, order
        return super()._as_possible_view(result)

    def _store(self, new: Self) -> None:
        cell, content = self._cell, new._content
        if not grad_enabled() and is_inexact(self.dtype) and (cell.had_gradient or cell.is_tracked):
            content = current().here().keep_gradient(*map(value_of, (content, cell.state.content)))
        # A function may write to its caller's array, and then the variable is the caller's too.
        earlier = getattr(cell.state.content, "assignments", ())
        depth = min((each.depth for each in earlier if each.variable == cell.name), default=None)
        cell.write(content)
        name_value(cell.state.content, cell.name, depth)
        if isinstance(content, Value):
            current().outdate_views(cell, content)

    @property
    def _has_data(self) -> bool:
        return self.is_known

    def _run_in_numpy(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        if holds_unknown([arguments, list(keywords.values())]):
            name = getattr(function, "__name__", "this function")
            raise CaptureError(
                f"opscope has no op for NumPy's {name} with these arguments, so it cannot be part "
                "of a program. Write it with other functions, or call it outside to_static."
            )
        return run_in_numpy(self, function, arguments, keywords)

    def _apply(self, op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        inputs = with_casts(op, inputs, attributes, Captured)
        return substitute(apply_op(op, inputs, attributes), lambda item: True, Captured)

    def _operate(self, op: Op, operands: Sequence[Any]) -> Any:
        if all(is_number(each) or is_weak(each) for each in operands):
            return as_python_number(python_operation(op.name, operands))
        return super()._operate(op, operands)

    def _update(self, op: Op, operands: Sequence[Any]) -> Any:
        if self._is_scalar is not None or self._step is not None:
            return super()._update(op, operands)
        # It is a number on some paths and an array on others. Rebinding is right for both, as long
        # as the dtype stays and nobody looks at the old one.
        result = self._operate(op, operands)
        if result.dtype != self.dtype:
            return self._assign(result)
        self._cell.disturb_aliases()
        self._cell.root.disturb(f"{self._cell.name or 'it'} was updated, and may be an array")
        return result

    def detach(self) -> Any:
        result = op_named("detach")(self)
        result._is_scalar = self._is_scalar
        return result

    def copy(self, order: str = "C") -> Self:
        result: Self = self._frozen() if grad_enabled() else self.detach()
        result._cell.order = order
        return result

    # Questions that need the data

    def data(self, purpose: str, advice: str) -> np.ndarray[Any, Any]:
        if not self.is_known:
            raise CaptureError(
                f"{purpose}, and this {self._type} has none until the program runs. {advice}"
            )
        return np.array(self._content)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        advice = "Use it as it is, or with .astype() or .copy()."
        array = np.asarray(self.data("Making a NumPy array needs data", advice), dtype)
        array.flags.writeable = bool(copy)
        return array

    @property
    def _on_host(self) -> np.ndarray[Any, Any]:
        """What a NumPy function that has no op is given, if the data is known."""
        return np.asarray(self)

    def numpy(self) -> np.ndarray[Any, Any]:
        return np.array(self)

    def __bool__(self) -> bool:
        advice = "Test it with if or while, outside any comprehension or generator."
        return bool(self.data("Python needs a truth value here", advice))

    def __index__(self) -> int:
        advice = "Use NumPy arrays and NumPy's functions in place of Python's own."
        return self.data("Python needs an integer's value here", advice).__index__()

    def __int__(self) -> int:
        advice = "Use NumPy's functions on it."
        return int(self.data("Python needs an integer's value here", advice))

    def __float__(self) -> float:
        return float(self.data("Python needs a float's value here", "Use NumPy's functions on it."))

    def __eq__(self, other: object) -> Any:
        self._refuse_none(other)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        self._refuse_none(other)
        return super().__ne__(other)

    def _refuse_none(self, other: object) -> None:
        if other is None and self.unsure is not None:
            raise CaptureError("This may be None, depending on a tensor. Test it with `is None`.")

    def __hash__(self) -> int:
        return hash(self.data("A key of a dict or a set needs a value", "Index an array.")[()])

    def __format__(self, spec: str) -> str:
        return format(self.numpy()[()], spec) if self.is_known else self._placeholder(f":{spec}")

    def _placeholder(self, form: str) -> str:
        """Return what stands for this value in text. See `texts.py`."""
        if (capture := capturing()) is None:
            return f"<captured {self._type}>"
        capture.placeholders.append((self._frozen(), form.removesuffix(":")))
        return f"<captured {self._type} #{len(capture.placeholders) - 1}>"

    def __len__(self) -> int:
        if self.ndim and not isinstance(self.shape[0], int):
            raise CaptureError(
                "The length of this array is known only when the program runs. Loop over it with "
                "a `for` statement, or use NumPy's functions on all of it."
            )
        return super().__len__()

    def item(self) -> Any:
        """As on a Tensor, this says that a constant is meant."""
        is_float = not self.is_known and is_inexact(self.dtype)
        return as_python_number(self.detach() if is_float else self)

    def tolist(self) -> Any:
        return [each.tolist() for each in self] if self.ndim else as_python_number(self)

    def __repr__(self) -> str:
        if not self.is_known:
            return self._placeholder("!r")
        return repr(self.numpy()[()] if self._is_scalar else self.numpy())

    def __str__(self) -> str:
        return str(self.numpy()) if self.is_known else self._placeholder("!s")

    def __getattr__(self, name: str) -> Any:
        if name in MEMBERS:
            return MEMBERS[name].__get__(self)
        if not name.startswith("_") and self._type.is_tensor and not self._type.is_dense:
            eager = PAYLOADS[self._type.kind].handle
            if name in eager._members:
                return vars(eager)[name].__get__(self)
        advice = "Use one of NumPy's functions."
        if name == "requires_grad":
            advice = "Only a Tensor that comes from outside the function can be asked."
        elif name == "retain_grad":
            advice = "Use it outside the function, or take that gradient with ox.grad."
        raise MissingAttribute(f"A captured array has no .{name}. {advice}")


def known(array: Any) -> Captured:
    """Return a handle for an array that the function made."""
    result = Captured(np.array(array, as_dtype(array.dtype), order="C"))
    result._is_scalar = isinstance(array, np.generic)
    return result
