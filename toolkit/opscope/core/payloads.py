"""A payload is what a variable holds: usually a dense tensor, and sometimes a container of them.

A dense tensor is a bare array of its device, so that the run loop allocates no wrapper. Only data
that outlives a run is wrapped, in a `DenseTensor`, which can remember its transforms.

Every other kind is a `Payload`. The rest of opscope knows it only by that class's few methods, so
a new kind needs no change elsewhere. Casting a list of tensors, for one, is casting its parts:

>>> items = TensorArray([np.ones(2), np.ones(3)])
>>> narrow = map_dense(lambda x: x.astype("float32"), items)
>>> items.nbytes, narrow.nbytes
(40, 20)
>>> hollowed(narrow)
Hollow(shape=(2,), dtype=dtype('float32'), was='tensor array')
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np

from opscope.core.dtypes import FLOAT32, DType
from opscope.core.errors import InvalidTypeError

Array: TypeAlias = Any
"""An array of any device: a NumPy array or scalar, a CuPy array or a SimArray."""

DENSE = "tensor"
"""The kind of a dense tensor."""

_versions = itertools.count(1)


class DenseTensor:
    """Lasting data that never changes: a parameter, a constant, or what a Tensor holds."""

    __slots__ = ("array", "cache", "version", "__weakref__")

    def __init__(self, array: Array, cache: dict[Hashable, Any] | None = None) -> None:
        if type(array) is np.ndarray:
            array.setflags(False)  # type: ignore[call-arg]  # read-only; a keyword is slower
        self.array = array
        self.cache = {} if cache is None else cache
        """Casts, relayouts and copies on other places that were made earlier."""

        self.version = next(_versions)
        """Tells this data from all other data, past and future."""

    def __repr__(self) -> str:
        return f"DenseTensor(array={self.array!r}, version={self.version})"

    def updated(self, array: Array) -> "DenseTensor":
        """Return the next version. It inherits the cache, whose keys must tell versions apart."""
        return DenseTensor(array, self.cache)


@dataclass(frozen=True, slots=True)
class Hollow:
    """What is left of a payload without its buffers. It can still say what shape it had."""

    shape: tuple[int, ...] = (0,)
    dtype: DType = FLOAT32
    was: str = DENSE


class Payload:
    """A subclass says what it holds, in `parts`, and overrides the rest where it needs to."""

    __slots__ = ()

    kind: ClassVar[str]
    """Its name in messages, and in a value's `Type`."""

    spelling: ClassVar[str]
    """Its name in program text, such as `array` in `array<float32>`."""

    is_uniform: ClassVar[bool] = True
    """Its parts have one dtype and one place. Otherwise its type has neither, and it is never
    transformed."""

    def parts(self, start: int = 0) -> Iterable[Any]:
        """Return the arrays and payloads that it holds, leaving out the first `start`."""
        raise NotImplementedError

    @property
    def home(self) -> object:
        """The object that holds the parts. Payloads that share one also share their first parts."""
        return self

    @property
    def nbytes(self) -> int:
        total, todo = 0, list(self.parts())
        for part in todo:  # it grows as it is read, since a stack is too deep for recursion
            if isinstance(part, Payload):
                todo += part.parts()
            elif not isinstance(part, Hollow):
                total += part.nbytes
        return total

    def describe(self) -> Hollow:
        """Return its shape and dtype. The shape of a list is its length."""
        raise NotImplementedError

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Return the same payload with the function applied to each dense part."""
        raise InvalidTypeError(f"A {self.kind} cannot be cast, moved or read by a device.")

    def add(self, other: Self) -> Self:
        """Return the sum of two gradients of this kind. It is called on the parts' device."""
        raise InvalidTypeError(f"A {self.kind} cannot be added to another.")

    @classmethod
    def zero(cls, like: Hollow, xp: Any) -> Self:
        """Return the gradient that adds nothing, with any parts made by the array library `xp`."""
        return cls()


PAYLOADS: dict[str, type[Payload]] = {}
_Class = TypeVar("_Class", bound=type[Payload])


def register_payload(cls: _Class) -> _Class:
    PAYLOADS[cls.kind] = cls
    return cls


def bare(data: Any) -> Any:
    """Return the array of a DenseTensor, and any other data as it is."""
    return data.array if type(data) is DenseTensor else data


def payload_of(thing: Any) -> Any:
    """Return the data of a `Tensor`, which these layers cannot import. Anything else is itself."""
    return thing._payload if hasattr(type(thing), "_payload") else thing


def hollowed(data: Any) -> Hollow:
    if isinstance(data, Payload):
        return data.describe()
    return data if isinstance(data, Hollow) else Hollow(data.shape, data.dtype)


def map_dense(function: Callable[[Array], Array], data: Any) -> Any:
    """Apply a function to each array in a kernel's input or result, whatever holds the array."""
    if not isinstance(data, _NOT_DENSE):
        return function(data)
    if isinstance(data, Payload):
        return data.map(function)
    return [map_dense(function, item) for item in data] if isinstance(data, list) else data


def sample_of(data: Any) -> Array | None:
    """Return an array that has the data's dtype and place, or None if there is no such array."""
    data = bare(data)
    if isinstance(data, Payload):
        return next(iter(data.parts()), None) if data.is_uniform else None
    return None if isinstance(data, Hollow) else data


_NOT_DENSE = (Payload, list, Hollow, type(None))


@register_payload
class TensorArray(Payload):
    """A list of dense tensors that never changes: writing to it gives a new one.

    An array and the arrays appended from it share one Python list, each seeing its own length.
    That makes appending in a loop cost the same on every trip.

    As a gradient it may be shorter than the array that it belongs to, and a single 0 may stand for
    an item of any shape. So a zero costs nothing.
    """

    kind, spelling = "tensor array", "array"
    __slots__ = ("storage", "length")

    def __init__(self, items: Iterable[Array] = ()) -> None:
        self.storage = list(items)
        self.length = len(self.storage)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Array]:
        return itertools.islice(self.storage, self.length)

    def __getitem__(self, index: int) -> Array:
        return self.storage[self._position(index)]

    def __repr__(self) -> str:
        return f"TensorArray({list(self)!r})"

    def appended(self, item: Array) -> "TensorArray":
        if len(self.storage) == self.length:
            self.storage.append(item)
        # Another array, perhaps on another thread, may have claimed the next position first.
        if self.storage[self.length] is not item:
            return TensorArray([*self, item])
        longer = TensorArray()
        longer.storage, longer.length = self.storage, self.length + 1
        return longer

    def written(self, index: int, item: Array) -> "TensorArray":
        """Return an array with the item at this index. The index just past the end appends."""
        if index == self.length:
            return self.appended(item)
        changed = TensorArray(self)
        changed.storage[self._position(index)] = item
        return changed

    def parts(self, start: int = 0) -> Iterable[Array]:
        return map(self.storage.__getitem__, range(start, self.length))

    @property
    def home(self) -> object:
        return self.storage

    def describe(self) -> Hollow:
        return Hollow((self.length,), self[0].dtype if self else FLOAT32, self.kind)

    def map(self, function: Callable[[Array], Array]) -> Self:
        return type(self)(map(function, self))

    def add(self, other: Self) -> Self:
        pairs = itertools.zip_longest(self, other)
        return type(self)(b if a is None else a if b is None else a + b for a, b in pairs)

    def _position(self, index: int) -> int:
        if not -self.length <= index < self.length:
            raise IndexError(f"index {index} is outside a tensor array of length {self.length}")
        return index % self.length


@register_payload
@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Stack(Payload):
    """What a forward block saved for backward: a linked list of tuples, the newest first.

    Pushing gives a new stack, so two runs or two backward passes can never disturb each other.
    """

    kind = spelling = "stack"
    is_uniform = False

    top: tuple[Any, ...] = ()
    rest: "Stack | None" = None
    depth: int = 0

    def parts(self, start: int = 0) -> Iterable[Any]:
        return () if self.rest is None else (*self.top, self.rest)[start:]

    def describe(self) -> Hollow:
        return Hollow((self.depth,), was=self.kind)


@register_payload
class VariableRefArray(list[Any], Payload):
    """References to other variables. It holds no buffer, so there is nothing to free."""

    kind, spelling, is_uniform = "ref array", "refs", False

    def parts(self, start: int = 0) -> Iterable[Any]:
        return ()

    def describe(self) -> Hollow:
        return Hollow((len(self),), was=self.kind)
