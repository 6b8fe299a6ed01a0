"""A Tensor acts like a NumPy array, lives on a place, and can have a gradient.

Its data never changes. `w += 1` makes new data, and the handle then refers to that. So whatever
the tape or a cache holds stays true. Only a buffer that nothing holds is used again: see
`protocol/inplace.py`.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from opscope.core.dtypes import is_inexact, is_integer, is_integral
from opscope.core.errors import GradientError, InvalidArgumentError, InvalidTypeError
from opscope.core.payloads import DENSE, OTHER_TENSORS, DenseTensor, bare, hollowed, payload_of
from opscope.core.place import Place
from opscope.devices import copy_to, device_at, to_host, wait_for
from opscope.dispatch.transform_cache import conform
from opscope.dispatch.transforms import Form, form_of
from opscope.eager.calls import call, host_copy
from opscope.eager.fallback import run_in_numpy
from opscope.eager.keeping import KEEPER
from opscope.eager.tape import UNTAPED, Edge, Leaf, Node, grad_enabled, run_backward
from opscope.ir.opdef import Kind
from opscope.ir.program import substitute
from opscope.ir.types import Type
from opscope.ops.variants import eager_policies, to_dense
from opscope.protocol.arrays import ArrayLike
from opscope.protocol.callers import activity, as_probabilities, refuse_shuffle
from opscope.protocol.cells import Cell
from opscope.protocol.escapes import end_notes, note_escape
from opscope.protocol.inplace import overwriting
from opscope.recording.recorder import catch_up, eager_watch


class Tensor(ArrayLike):
    """An array with NumPy's interface, a place and a gradient. Make one with `tensor`."""

    # Most Tensors are only read by the next op, so a Tensor starts out *plain*: an array, its form,
    # and its source on the tape. Once it is viewed or written to, a cell holds those instead, in a
    # plain Tensor that nobody else has.
    __slots__ = ("_array", "_form", "_source", "_lasting", "_own_cell", "__weakref__")
    _array: Any
    _form: Any
    _lasting: Any
    _source: Edge | None
    _priority = 1
    _apply = _operate = call  # type: ignore[assignment]  # as methods, with no call in between

    def __init__(self, data: Any, edge: Edge | None = None, form: Form | None = None) -> None:
        """`data` is a DenseTensor, or an array that nobody else will write to."""
        lasting = data if type(data) is DenseTensor else None
        array = data if lasting is None else data.array
        self._array, self._form, self._is_scalar = array, form or form_of(array), not array.ndim
        self._lasting, self._source, self._step = lasting, edge, None
        if type(array) in OTHER_TENSORS or type(self) is not Tensor:
            self._follow(array)

    def _follow(self, data: Any) -> None:
        """A Tensor's class goes by its payload, so that it has that payload's members."""
        self.__class__ = data.handle if type(data) in OTHER_TENSORS else Tensor

    @property
    def place(self) -> Place:
        """Where its data is, such as `cpu` or `sim:0`."""
        place: Place = self._plain._form.place
        return place

    # Gradients

    @property
    def requires_grad(self) -> bool:
        """Can a gradient reach it? Only a leaf's can be set."""
        return self._edge is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted == self.requires_grad:
            return
        if self._step is not None or (self.requires_grad and self._leaf is None):
            raise GradientError("Only a leaf can change requires_grad. Use .detach() to get one.")
        if wanted and not is_inexact(self.dtype):
            raise InvalidTypeError(f"Only floats can have a gradient, and this is {self.dtype}.")
        self._cell = Cell(Tensor(self._payload, Edge(Leaf()) if wanted else None))
        self._is_scalar = False

    @property
    def grad(self) -> Any:
        """A leaf's gradient, summed over every backward since it was last set to None."""
        return None if self._holder is None else self._holder.grad

    @grad.setter
    def grad(self, gradient: Any) -> None:
        if self._holder is not None:
            self._holder.grad = None if gradient is None else self._as_gradient(gradient)
        elif gradient is not None:
            raise GradientError("Only a Tensor that was made with requires_grad=True has a .grad.")

    def retain_grad(self) -> None:
        """Give this Tensor a `.grad` too, though it was computed and is no leaf."""
        edge = self._tracked_edge()
        if self._holder is None:
            edge.node.retained = (edge.node.retained or {}) | {edge.position: Leaf()}

    def backward(
        self,
        gradient: Any = None,
        retain_graph: bool = False,
        create_graph: bool = False,
        *,
        accumulate: Any = None,
    ) -> None:
        """Add this Tensor's gradient with respect to each leaf to that leaf's `.grad`.

        With `create_graph` those are on the tape, and can be differentiated. It retains the graph.
        `accumulate` replaces the policy that adds a sparse gradient to another.
        """
        edge = self._tracked_edge()
        if gradient is None and self.size != 1:
            raise GradientError(
                f"backward needs one number, and this is {self._type}. Call .sum() first, or pass "
                "the gradient of each element."
            )
        seed = self._as_gradient(np.ones(self.shape) if gradient is None else gradient)
        if create_graph and isinstance(gradient, Tensor):
            seed = gradient.astype(self.dtype)._at(self.place)
        with eager_policies(accumulate=accumulate):
            run_backward(edge, seed, retain_graph or create_graph, create_graph)

    def _tracked_edge(self) -> Edge:
        if self._plain._source is UNTAPED:
            raise GradientError(
                "This Tensor was computed from a .grad, which is not on the tape. To differentiate "
                "a gradient, make it with backward(create_graph=True)."
            )
        if self._edge is None:
            raise GradientError(
                "This Tensor was not computed from any Tensor with requires_grad=True, or it was "
                "computed under no_grad."
            )
        return self._edge

    def detach(self) -> "Tensor":
        """Return the same data with no gradient. Later writes to either leave the other alone."""
        result = Tensor(self._payload)
        result._is_scalar = self._is_scalar
        return result

    # Leaving the Tensor

    def to(self, place: str) -> Self:
        """Return the data on another place. A gradient finds its way back."""
        source, target = self.place, device_at(Place(place)).place
        watch = eager_watch() if target != source else None
        running = watch and watch.begin(
            "to", [self], arrange=lambda items: (items, {"place": str(target)}), kind=Kind.OTHER
        )
        payload = conform(self._payload, Form(self.dtype, place=target), "the tensor", "")
        result = self._copied_as(payload)
        if running:
            running.end([result])
        return result

    def _copied_as(self, payload: DenseTensor) -> Self:
        """The payload is this Tensor's data in another form. A gradient comes back in this one."""
        edge = self._plain._source if grad_enabled() else None
        if edge is not None and edge is not UNTAPED:
            edge = Edge(Node("copy", [edge], partial(_back_to, self.dtype, self.place)))
        result = type(self)(payload, edge)
        result._is_scalar = self._is_scalar
        if edge and (keeper := KEEPER.get()):
            dtype, place = result.dtype, result.place
            keeper.note(lambda x: x.to(place).astype(dtype, copy=False), [self], [result], True)
        return result

    def copy(self, order: str = "C") -> Self:
        return self.to(self.place)

    def numpy(self) -> np.ndarray[Any, Any]:
        """Return a copy on the host."""
        return np.array(self._on_host)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        caller = activity(sys._getframe(1))
        if caller == "choice" and dtype is not None:  # only `p` is asked for with a dtype
            return as_probabilities(self._on_host)
        if dtype is None or not is_integral(np.dtype(dtype)):
            self._escape()
        # `permutation` shuffles what it is given, unless it sees that this is shared.
        return np.array(self._on_host, dtype, copy=caller == "permutation" or copy)

    def item(self, *index: Any) -> Any:
        return self._on_host.item(*index)

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def __bool__(self) -> bool:
        return bool(self._one_number("A condition"))

    def __int__(self) -> int:
        return int(self._one_number("int()"))

    def __float__(self) -> float:
        if self.requires_grad and activity(sys._getframe(1)) != "%":  # as in "%.3f" % loss
            self._escape()
        return float(self._one_number("float()"))

    def __complex__(self) -> complex:
        self._escape()
        return complex(self._one_number("complex()"))

    def __index__(self) -> int:
        if not is_integer(self.dtype) or self.ndim:
            raise InvalidTypeError(f"An index must be one integer, and this is {self._type}.")
        return int(self)

    def __round__(self, digits: int | None = None) -> Any:
        return round(float(self.detach())) if digits is None else np.round(self, digits)

    def __floor__(self) -> int:
        return int(np.floor(self.detach()))

    def __ceil__(self) -> int:
        return int(np.ceil(self.detach()))

    __trunc__ = __int__

    def __format__(self, spec: str) -> str:
        if spec:
            return format(self._one_number("A format"), spec)
        return str(self) if self.ndim else format(self.numpy()[()])

    def __repr__(self) -> str:
        numbers = np.array2string(self._on_host, separator=", ", prefix="tensor(")
        more = ", requires_grad=True" if self.requires_grad else ""
        return f"tensor({numbers}, dtype={self.dtype}, place={self.place.label}{more})"

    def __reduce__(self) -> tuple[Any, ...]:
        self._escape(is_copy=self._leaf is not None)
        return tensor, (self.numpy(), None, str(self.place), self._leaf is not None)

    def __deepcopy__(self, memo: Any) -> "Tensor":
        """The copy of a leaf is a new leaf, so that the copy of a model trains by itself."""
        return self.copy() if self._leaf is None else tensor(self, None, self.place, True)

    def __hash__(self) -> int:
        """A scalar is its number, as in NumPy. An array can be a key too, as an optimiser needs."""
        return hash(self.item()) if self._is_scalar else id(self)

    def __setitem__(self, key: Any, value: Any) -> None:
        is_own_view = isinstance(value, Tensor) and value._step and value._cell is self._cell
        if is_own_view and type(key) is int:  # as in the swaps of `random.shuffle`
            refuse_shuffle(sys._getframe(1))
        super().__setitem__(key, value)

    @property
    def _on_host(self) -> np.ndarray[Any, Any]:
        catch_up()  # after `loss = loss.item()`, a trace could no longer learn the Tensor's name
        array, why = self._payload.array, "Python needs the number to go on"
        view = np.asarray(wait_for(array, why) if array.size == 1 else to_host(array)).view()
        view.flags.writeable = False
        return view

    def _escape(self, is_copy: bool = False) -> None:
        """The value is leaving the tape, and the user may not know. See `protocol/escapes.py`."""
        if (edge := self._edge) is not None and grad_enabled():
            note_escape(edge.node, is_copy)

    # What a handle must supply

    _has_data = True

    @property
    def _cell(self) -> Any:
        if self._form is not None:
            self._cell = Cell(self._content)
        return self._own_cell

    @_cell.setter
    def _cell(self, cell: Cell) -> None:
        self._own_cell, self._form, self._array, self._source, self._lasting = cell, *[None] * 4

    @property
    def _content(self) -> Any:
        return super()._content if self._form is None else self._like(self)

    @property
    def _plain(self) -> "Tensor":
        if self._form is not None:
            return self
        return self._content if self._step else self._own_cell.read()  # type: ignore[no-any-return]

    @property
    def _payload(self) -> DenseTensor:
        """The array with a cache of its transforms. It is made when first needed."""
        plain = self._plain
        plain._lasting = payload = plain._lasting or DenseTensor(plain._array)
        return payload

    @property
    def _at_hand(self) -> "Tensor | None":
        """`_plain` for a trace, which must run nothing: None for a view that must be read again."""
        if self._form is not None:
            return self
        whole: Tensor = self._own_cell.state.content
        return whole if self._step is None else self._own if whole is self._seen else None

    @property
    def _edge(self) -> Edge | None:
        source = self._plain._source
        return None if source is UNTAPED else source

    @property
    def _type(self) -> Type:
        array = self._plain._array
        return Type(array.dtype, array.shape, kind=getattr(array, "kind", DENSE))

    @property
    def _is_constant(self) -> bool:
        return self._edge is None

    def _like(self, content: "Tensor") -> Self:
        return type(self)(content._payload, content._source, content._form)

    def _frozen(self) -> Self:
        result = self._like(self._plain)
        result._is_scalar = self._is_scalar
        return result

    def _at(self, place: Place) -> Self:
        return self if self.place == place.settled else self.to(place.settled)

    def _hollowed(self) -> Self:
        return type(self)(hollowed(self._array), self._source, self._form)

    def _whole(self) -> Self:
        whole = self._like(self._cell.read())
        whole._cell = self._cell
        # What a view remembers holds the buffer, and is about to lapse.
        self._own = self._seen = None
        return whole

    def _overwritten(self, op: Callable[..., Any], /, *others: Any, **attributes: Any) -> Any:
        plain = self._plain
        if self._step or self._is_scalar or (plain._source and plain._leaf and grad_enabled()):
            return op(plain, *others, **attributes)  # it is a view, or the write will be refused
        # They may be views of this very Tensor. Frozen, they hold its buffer, and are counted.
        frozen = substitute(others, lambda item: isinstance(item, Tensor), Tensor._frozen)
        return overwriting(plain, op, *frozen, **attributes)

    def _lift(self, array: Any) -> Any:
        return array if isinstance(array, Tensor) else tensor(array, place=self.place)

    def _store(self, new: Self) -> None:
        old = self._cell.read()
        # A write leaves a dense Tensor dense.
        if type(new) is not Tensor and old._type.is_dense and not new._type.is_dense:
            new = to_dense(new, needed_by="setitem")
        payload, edge = new._payload, new._plain._source
        if old._edge is not None and not grad_enabled():
            edge = old._edge
            end_notes(edge.node)
        elif old._edge is not None and isinstance(old._edge.node, Leaf):
            raise GradientError(
                "A Tensor that was made with requires_grad=True can be changed in place only "
                "inside `with ox.no_grad():`. To compute with it, write w = w + 1, or copy it."
            )
        if new.place != (place := old.place.settled):
            moved = new.to(place)
            payload, edge = moved._payload, moved._source if edge is new._plain._source else edge
        self._cell.write(Tensor(payload, edge))
        if type(self) is not Tensor:
            self._follow(payload.array)

    def _run_in_numpy(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        return run_in_numpy(self, function, arguments, keywords)

    @property
    def _leaf(self) -> Leaf | None:
        edge = self._edge
        return edge.node if edge is not None and isinstance(edge.node, Leaf) else None

    @property
    def _holder(self) -> Leaf | None:
        """What has its `.grad`: its own node if it is a leaf, or one that `retain_grad` made."""
        if (edge := self._edge) is None:
            return None
        return self._leaf or (edge.node.retained or {}).get(edge.position)

    def _as_gradient(self, given: Any) -> "Tensor":
        if getattr(data := bare(payload_of(given)), "kind", DENSE) != DENSE:
            own = given.detach() if isinstance(given, Tensor) else Tensor(data.map(host_copy))
            gradient: Tensor = own.astype(self.dtype, copy=False)._at(self.place)
        else:
            gradient = tensor(_detached(given), self.dtype, self.place)
        self._check_fit(gradient)
        gradient._is_scalar = False
        return gradient

    def _check_fit(self, gradient: "Tensor") -> None:
        if gradient.shape != self.shape:
            raise GradientError(f"A gradient of {gradient._type} does not fit {self._type}.")

    def _one_number(self, purpose: str) -> Any:
        if self.size != 1:
            raise InvalidArgumentError(
                f"{purpose} needs exactly one element, and this Tensor has shape "
                f"{list(self.shape)}. Reduce it first, as with any, all or sum."
            )
        return self.item()


def _back_to(dtype: Any, place: Place, grads: list[Tensor], retain: bool) -> list[Tensor]:
    return [grads[0].astype(dtype, copy=False).to(place.settled)]


def _detached(thing: Any) -> Any:
    return thing.detach() if isinstance(thing, Tensor) else thing


def tensor(data: Any, dtype: Any = None, place: str = "cpu", requires_grad: bool = False) -> Tensor:
    """Copy data to a place. Without `dtype` it keeps the one that NumPy would give it."""
    place = device_at(Place(place)).place
    if requires_grad and isinstance(data, Tensor):
        data._escape(is_copy=True)
        data = data.detach()
    result = Tensor(DenseTensor(copy_to(host_copy(data, dtype), place)))
    result.requires_grad = requires_grad
    result._is_scalar = isinstance(data, np.generic) and not requires_grad
    if (watch := eager_watch()) is not None:
        watch.made(result)
    return result
