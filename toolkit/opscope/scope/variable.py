"""A variable is a slot that is empty, or holds one payload of one kind.

A *value* is a name in a program, and never changes. A variable is where a run keeps that value's
data, for as long as it is needed.

>>> variable = Variable()
>>> variable.set([1.0, 2.0])
>>> variable
Variable(float64[2] on cpu: [1, 2])
>>> variable.release()
>>> variable
Variable(float64[2]: no buffer)
"""

from typing import Any

import numpy as np

from opscope.core.containers import VariableRefArray
from opscope.core.dtypes import array_of, is_numeric
from opscope.core.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    NotFoundError,
    PreconditionError,
)
from opscope.core.payloads import (
    DENSE,
    PAYLOADS,
    DenseTensor,
    Hollow,
    Payload,
    bare,
    hollowed,
    payload_of,
)
from opscope.core.place import Place
from opscope.devices import is_array, on_its_device, place_of, to_host
from opscope.devices.subclasses import refuse_subclass
from opscope.scope.snapshot import summarize


class Variable:
    """A box for one payload. Instructions read and write `value` directly, and others use these."""

    __slots__ = ("kind", "value", "owner", "persistable")

    def __init__(self) -> None:
        self.kind: type | None = None
        self.value: Any = None  # None: the buffer was released, or never set
        self.owner: DenseTensor | None = None  # set if the value is lasting data, with a cache
        self.persistable = False  # a parameter or a constant, which no run frees

    @property
    def is_initialized(self) -> bool:
        """Does it have a payload? The payload may still lack a buffer."""
        return self.kind is not None

    @property
    def has_buffer(self) -> bool:
        """Does it hold data now?"""
        return self.value is not None and not isinstance(self.value, Hollow | VariableRefArray)

    @property
    def place(self) -> Place:
        """The place belongs to the buffer, so a tensor without one has none."""
        return place_of(self._dense_buffer("place"))

    def is_type(self, kind: type) -> bool:
        """Is its payload of this kind, such as `DenseTensor`?"""
        return self.kind is kind

    def get(self, kind: type | None = None) -> Any:
        """Return the payload, which must be of the given kind. A dense tensor is its array."""
        if self.kind is None:
            raise NotFoundError("The variable is empty. Call set or get_mutable first.")
        self._claim(kind or self.kind)
        return _unset(self.kind) if self.value is None else self.value

    def get_mutable(self, kind: type) -> Any:
        """Return the payload, creating one of this kind if the variable is empty."""
        self._claim(kind)
        if self.value is None:
            self.value = _unset(kind)
        return self.value

    def set(self, payload: Any) -> None:
        """Hold this payload without copying it, unless the variable is persistable."""
        payload = payload_of(payload)
        if _kind_of(payload) is not DenseTensor:
            self._claim(type(payload))
            self.value = payload
            return
        if self.persistable and self.owner is not None:
            payload = _next_version(self.owner, payload)
        elif not isinstance(payload, DenseTensor):
            payload = _as_array(payload)
        self._claim(_kind_of(bare(payload)))
        self.owner = payload if isinstance(payload, DenseTensor) else None
        self.value = payload if self.owner is None else self.owner.array

    def share_data_with(self, source: "Variable") -> None:
        """Refer to the source's buffer, with metadata of our own. Nothing is copied."""
        if not isinstance(source, Variable):
            raise InvalidTypeError(f"Data is shared with a Variable, not {type(source).__name__}.")
        array = source._dense_buffer("data to share")
        self._claim(DenseTensor)
        self.value, self.owner = on_its_device(array, lambda x: x.view()), source.owner

    def release(self) -> None:
        """Give up the buffer. The kind and a tensor's shape and dtype remain."""
        self.owner = None
        if self.has_buffer:
            self.value = hollowed(self.value) if self.kind is DenseTensor else None

    def clear(self) -> None:
        """Become empty. Only this lets a variable hold another kind of payload."""
        self.kind = self.value = self.owner = None
        self.persistable = False

    def __repr__(self) -> str:
        if self.kind is None:
            return "Variable(empty)"
        if self.value is None:
            return f"Variable({self.kind.__name__}, no buffer)"
        summary = summarize(self.value)
        return f"Variable({summary}{summary.preview and ': '}{summary.preview})"

    def _claim(self, kind: type) -> None:
        if kind is not DenseTensor and kind not in PAYLOADS.values():
            kinds = ", ".join(["DenseTensor", *(known.__name__ for known in PAYLOADS.values())])
            raise InvalidTypeError(f"{kind!r} is not a kind of payload. The kinds are {kinds}.")
        if self.kind not in (None, kind):
            raise InvalidArgumentError(
                f"The variable holds a {self.kind.__name__}, not a {kind.__name__}. "
                "Call clear() first to change its kind."
            )
        self.kind = kind

    def _dense_buffer(self, wanted: str) -> Any:
        if not is_array(self.value):
            raise PreconditionError(f"{self!r} has no {wanted}: it has no dense buffer.")
        return self.value


def _kind_of(data: Any) -> type:
    return type(data) if isinstance(data, Payload) and data.kind != DENSE else DenseTensor


def _unset(kind: Any) -> Any:
    return Hollow() if kind is DenseTensor else kind.zero(Hollow(), np)


def _next_version(old: DenseTensor, data: Any) -> DenseTensor:
    """Instructions were built for the old shape and dtype, and trust that the data is theirs."""
    new = to_host(data.array if isinstance(data, DenseTensor) else _as_array(data))
    shape, dtype = old.array.shape, old.array.dtype
    if new.shape != shape or not np.can_cast(new.dtype, dtype, "same_kind"):
        raise InvalidArgumentError(
            f"This variable is a parameter of type {summarize(old.array).type}, so it cannot take "
            f"{summarize(new).type}."
        )
    return old.updated(np.array(new, dtype, order="C")[()])


def _as_array(data: Any) -> Any:
    if is_array(data) and not isinstance(data, np.generic | np.ndarray):
        return data
    refuse_subclass(data)
    try:
        array = array_of(data)
    except ValueError as error:
        raise InvalidArgumentError(f"A variable cannot hold this: {error}") from error
    if not is_numeric(array.dtype):
        raise InvalidTypeError(f"A variable holds numbers, not {type(data).__name__} data.")
    return array
