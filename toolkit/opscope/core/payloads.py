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
import operator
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

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Payload:
    """A subclass says what it holds, in `parts`, and overrides the rest where it needs to."""

    __slots__ = ()

    kind: ClassVar[str]
    """Its name in messages, and in a value's `Type`. A DistTensor's is that of a dense tensor."""

    spelling: ClassVar[str]
    """Its name in program text, such as `array` in `array<float32>`."""

    is_uniform: ClassVar[bool] = True
    """Its parts have one dtype and one place. Otherwise its type has neither, and it is never
    transformed."""

    is_external: ClassVar[bool] = False
    """A caller can feed and fetch it, as `fed` and `fetched` say."""

    is_tensor: ClassVar[bool] = False
    """It is a tensor that is stored in another way, with `shape`, `dtype`, `stored`, `of_all` and
    `to_dense`. Every op takes it (`ops/variants.py`). Eagerly it is in `handle`, a Tensor class."""

    handle: ClassVar[Any] = None

    def parts(self, start: int = 0) -> Iterable[Any]:
        """Return the arrays and payloads that it holds, leaving out the first `start`."""
        raise NotImplementedError

    @property
    def nbytes(self) -> int:
        total, todo = 0, list(self.parts())
        for part in todo:  # it grows as it is read, since a stack is too deep for recursion
            if isinstance(part, Payload):
                todo += part.parts()
            elif not isinstance(part, Hollow):
                total += part.nbytes
        return total

    @property
    def texts(self) -> tuple[str, ...] | None:
        """Its items, if they are text. Such a payload is always on the host."""
        return None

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

    @classmethod
    def fed(cls, given: Any, tensor: Callable[[Any], Array]) -> Self:
        """Make one of what a caller gave. `tensor` checks a part, and returns it as an array."""
        raise NotImplementedError

    def fetched(self) -> Any:
        """Return what a caller gets, which shares no buffer with the run."""
        return self


PAYLOADS: dict[str, type[Payload]] = {}
OTHER_TENSORS: set[type] = set()
"""The payloads that are tensors."""

_Class = TypeVar("_Class", bound=type[Payload])


def register_payload(cls: _Class) -> _Class:
    PAYLOADS[cls.kind] = cls
    OTHER_TENSORS.update([cls] * cls.is_tensor)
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


def fetched(data: Any) -> Any:
    return data.fetched() if isinstance(data, Payload) else np.array(data)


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
    if isinstance(data, Payload) and data.kind != DENSE:
        return sample_of(next(iter(data.parts()), None)) if data.is_uniform else None
    return None if isinstance(data, Hollow) else data


_NOT_DENSE = (Payload, list, Hollow, type(None))


class Trie(dict[int, Any], Payload):
    """A table of tensors by position that never changes, and still is cheap to write to.

    It is a tree. The first `WIDTH` positions are in the root, and the rest are dealt out in turn
    to as many kids, which do the same. A write copies only the few nodes on the way to its
    position, and shares all others with the old table. An empty position takes no room.
    """

    WIDTH, kind, spelling = 16, "trie", "trie"
    __slots__ = ()

    def at(self, position: int) -> Array | None:
        if position < self.WIDTH:
            return self.get(position)
        kid = self.get(self.WIDTH + position % self.WIDTH)
        return None if kid is None else kid.at(position // self.WIDTH - 1)

    def put(self, position: int, item: Array | None) -> "Trie":
        key, changed = position, Trie(self)
        if position >= self.WIDTH:
            key = self.WIDTH + position % self.WIDTH
            item = self.get(key, _EMPTY).put(position // self.WIDTH - 1, item) or None
        changed[key] = item
        if item is None:
            del changed[key]
        return changed

    def merged(self, other: "Trie", plus: Callable[[Array, Array], Array]) -> "Trie":
        """Only where both tables have something is there anything to do."""
        both = Trie(self | other)
        for key in self.keys() & other.keys():
            ours, theirs = self[key], other[key]
            both[key] = plus(ours, theirs) if key < self.WIDTH else ours.merged(theirs, plus)
        return both

    def parts(self, start: int = 0) -> Iterable[Any]:
        return itertools.islice(self.values(), start, None)

    def map(self, function: Callable[[Array], Array]) -> Self:
        return type(self)({key: map_dense(function, part) for key, part in self.items()})


_EMPTY = Trie()


@register_payload
class TensorArray(Payload):
    """A list of dense tensors that never changes: writing to it gives a new one.

    As a gradient it may be shorter than the array that it belongs to, and an item may be None,
    which stands for zeros of any shape. So the gradient of reading one item is just as small.
    """

    kind, spelling, is_external = "tensor array", "array", True
    __slots__ = ("items", "length")

    def __init__(self, items: Iterable[Array | None] = ()) -> None:
        self.items, self.length = _EMPTY, 0
        for item in items:
            self.items, self.length = self.items.put(self.length, item), self.length + 1

    @classmethod
    def of(cls, items: Trie, length: int) -> Self:
        array = cls()
        array.items, array.length = items, length
        return array

    @property
    def storage(self) -> list[Array]:
        return list(self)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Array]:
        return map(self.items.at, range(self.length))

    def __getitem__(self, index: int) -> Array:
        return self.items.at(self._position(index))

    def __repr__(self) -> str:
        return f"TensorArray({list(self)!r})"

    def appended(self, item: Array) -> "TensorArray":
        return self.of(self.items.put(self.length, item), self.length + 1)

    def written(self, index: int, item: Array) -> "TensorArray":
        """Return an array with the item at this index. The index just past the end appends."""
        if index == self.length:
            return self.appended(item)
        return self.of(self.items.put(self._position(index), item), self.length)

    def parts(self, start: int = 0) -> Iterable[Any]:
        return self.items.parts(start)

    def describe(self) -> Hollow:
        return Hollow((self.length,), getattr(sample_of(self), "dtype", FLOAT32), self.kind)

    def map(self, function: Callable[[Array], Array]) -> Self:
        return self.of(self.items.map(function), self.length)

    def add(self, other: Self, plus: Callable[[Array, Array], Array] = operator.add) -> Self:
        return self.of(self.items.merged(other.items, plus), max(self.length, other.length))

    @classmethod
    def fed(cls, given: Any, tensor: Callable[[Any], Array]) -> Self:
        if not isinstance(given, list | tuple | TensorArray):
            raise InvalidTypeError(f"A list of arrays is needed, not {type(given).__name__}.")
        return cls(map(tensor, given))

    def fetched(self) -> list[Array]:
        return list(map(fetched, self))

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

    def map(self, function: Callable[[Array], Array]) -> Self:
        """A device gives back an empty one, as the zero of a gradient. It can read no other."""
        return self if self.rest is None else Payload.map(self, function)

    def add(self, other: "Stack", plus: Callable[[Any, Any], Any] = operator.add) -> "Stack":
        """As gradients they line up at the top. What is shorter has left zeros out."""
        ours, theirs, sums = self, other, []
        while ours.rest is not None and theirs.rest is not None:
            both = tuple(map(plus, ours.top, theirs.top))
            sums.append(both + ours.top[len(both) :] + theirs.top[len(both) :])
            ours, theirs = ours.rest, theirs.rest
        total = theirs if ours.rest is None else ours
        for top in reversed(sums):
            total = Stack(top, total, total.depth + 1)
        return total


@register_payload
class VariableRefArray(list[Any], Payload):
    """References to other variables. It holds no buffer, so there is nothing to free."""

    kind, spelling, is_uniform = "ref array", "refs", False

    def parts(self, start: int = 0) -> Iterable[Any]:
        return ()

    def describe(self) -> Hollow:
        return Hollow((len(self),), was=self.kind)
