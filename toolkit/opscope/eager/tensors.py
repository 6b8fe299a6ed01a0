"""A Tensor acts like a NumPy array, lives on a place, and can have a gradient.

Its data never changes. `w += 1` makes new data, and the handle then refers to that. So whatever
the tape or a cache holds stays true.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from opscope.core.dtypes import as_dtype, is_inexact, is_integer
from opscope.core.errors import GradientError, InvalidArgumentError, InvalidTypeError, OpscopeError
from opscope.core.payloads import DenseTensor
from opscope.core.place import Place
from opscope.devices import copy_to, device_at, is_array, place_of, to_host
from opscope.dispatch.transforms import Form
from opscope.eager.calls import Computing
from opscope.eager.fallback import run_in_numpy
from opscope.eager.holding import Content
from opscope.eager.running import conform, report, report_wait
from opscope.eager.tape import Edge, Leaf, Node, grad_enabled, run_backward
from opscope.protocol.memory import Cell


class Tensor(Computing):
    """Make one with `tensor`."""

    __slots__ = ()

    @property
    def place(self) -> Place:
        return place_of(self.payload.array)

    # Gradients

    @property
    def requires_grad(self) -> bool:
        return self.edge is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted == self.requires_grad:
            return
        if self.step is not None or (self.requires_grad and self._leaf is None):
            raise GradientError("Only a leaf can change requires_grad. Use .detach() to get one.")
        if wanted and not is_inexact(self.dtype):
            raise InvalidTypeError(f"Only floats can have a gradient, and this is {self.dtype}.")
        self.cell = Cell(Content(self.payload, Edge(Leaf()) if wanted else None))
        self.is_scalar = False

    @property
    def grad(self) -> Any:
        """A leaf's gradient, summed over every backward since it was last set to None."""
        return None if self._leaf is None else self._leaf.grad

    @grad.setter
    def grad(self, gradient: Any) -> None:
        if self._leaf is not None:
            self._leaf.grad = None if gradient is None else self._as_gradient(gradient)
        elif gradient is not None:
            raise GradientError("Only a Tensor that was made with requires_grad=True has a .grad.")

    def backward(self, gradient: Any = None, retain_graph: bool = False) -> None:
        """Add this Tensor's gradient with respect to each leaf to that leaf's `.grad`."""
        if self.edge is None:
            raise GradientError(
                "This Tensor was not computed from any Tensor with requires_grad=True, or it was "
                "computed under no_grad."
            )
        if gradient is None and self.size != 1:
            raise GradientError(
                f"backward needs one number, and this is {self.type}. Call .sum() first, or pass "
                "the gradient of each element."
            )
        seed = self._as_gradient(np.ones(self.shape) if gradient is None else gradient)
        run_backward(self.edge, seed, retain_graph)

    def detach(self) -> "Tensor":
        """Return the same data with no gradient. Later writes to either leave the other alone."""
        result = Tensor(self.payload)
        result.is_scalar = self.is_scalar
        return result

    # Leaving the Tensor

    def to(self, place: str) -> Self:
        """Return the data on another place. A gradient finds its way back."""
        source, target = self.place, device_at(Place(place)).place
        edge = self.edge if grad_enabled() else None
        if edge is not None:
            edge = Edge(Node("copy", [edge], lambda grads, retain: [grads[0].to(source)]))
        payload = conform(self.payload, Form(self.dtype, place=target), "the tensor", "")
        report([payload])
        result = type(self)(payload, edge)
        result.is_scalar = self.is_scalar
        return result

    def numpy(self) -> np.ndarray[Any, Any]:
        """Return a copy on the host."""
        return np.array(to_host(self.payload.array))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        view = np.asarray(to_host(self.payload.array)).view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def item(self, *index: Any) -> Any:
        return np.asarray(self).item(*index)

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def __bool__(self) -> bool:
        return bool(self._one_number("A condition"))

    def __int__(self) -> int:
        return int(self._one_number("int()"))

    def __float__(self) -> float:
        return float(self._one_number("float()"))

    def __complex__(self) -> complex:
        return complex(self._one_number("complex()"))

    def __index__(self) -> int:
        if not is_integer(self.dtype) or self.ndim:
            raise InvalidTypeError(f"An index must be one integer, and this is {self.type}.")
        return int(self)

    def __round__(self, digits: int | None = None) -> Any:
        return round(float(self)) if digits is None else np.round(self, digits)

    def __format__(self, spec: str) -> str:
        if spec:
            return format(self._one_number("A format"), spec)
        return str(self) if self.ndim else format(self.numpy()[()])

    def __repr__(self) -> str:
        numbers = np.array2string(np.asarray(self), separator=", ", prefix="tensor(")
        more = ", requires_grad=True" if self.requires_grad else ""
        return f"tensor({numbers}, dtype={self.dtype}, place={self.place.label}{more})"

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor, (self.numpy(), None, str(self.place), self._leaf is not None)

    def __deepcopy__(self, memo: Any) -> "Tensor":
        return tensor(self, None, self.place, self._leaf is not None)

    def __hash__(self) -> int:
        """A scalar is its number, as in NumPy. An array can be a key too, as an optimiser needs."""
        return hash(self.item()) if self.is_scalar else id(self)

    # What a handle must supply

    def copy(self, order: str = "C") -> Self:
        return self.to(self.place)

    def lift(self, array: Any) -> Any:
        return array if isinstance(array, Tensor) else tensor(array, place=self.place)

    @staticmethod
    def copied(data: Any, place: str = "cpu") -> "Tensor":
        return tensor(data, place=place)

    def store(self, new: Self) -> None:
        old, payload, edge = self.cell.read(), new.payload, new.edge
        if old.edge is not None and not grad_enabled():
            edge = old.edge
        elif old.edge is not None and isinstance(old.edge.node, Leaf):
            raise GradientError(
                "A Tensor that was made with requires_grad=True can be changed in place only "
                "inside `with ox.no_grad():`. To compute with it, write w = w + 1, or copy it."
            )
        if new.place != (place := place_of(old.payload.array)):
            moved = new.to(place)
            payload, edge = moved.payload, moved.edge if edge is new.edge else edge
        self.cell.write(Content(payload, edge))

    def run_in_numpy(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        return run_in_numpy(self, function, arguments, keywords)

    @property
    def _leaf(self) -> Leaf | None:
        edge = self.edge
        return edge.node if edge is not None and isinstance(edge.node, Leaf) else None

    def _as_gradient(self, given: Any) -> "Tensor":
        gradient = tensor(given, self.dtype, self.place)
        if gradient.shape != self.shape:
            raise GradientError(f"A gradient of {gradient.type} does not fit {self.type}.")
        return gradient

    def _one_number(self, purpose: str) -> Any:
        if self.size != 1:
            raise InvalidArgumentError(
                f"{purpose} needs exactly one element, and this Tensor has shape "
                f"{list(self.shape)}. Reduce it first, as with any, all or sum."
            )
        number = self.item()
        report_wait(self.place)
        return number


def tensor(data: Any, dtype: Any = None, place: str = "cpu", requires_grad: bool = False) -> Tensor:
    """Copy data to a place. Without `dtype` it keeps the one that NumPy would give it."""
    device = device_at(Place(place))
    try:
        source = to_host(data) if is_array(data) else data
        array = np.array(source, None if dtype is None else as_dtype(dtype), order="C")
    except OpscopeError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidArgumentError(f"This cannot be made into a tensor: {error}") from None
    result = Tensor(
        DenseTensor(copy_to(array.astype(as_dtype(array.dtype), copy=False), device.place))
    )
    result.requires_grad = requires_grad
    result.is_scalar = isinstance(data, np.generic) and not requires_grad
    return result
