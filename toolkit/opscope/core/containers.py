"""The payloads that hold tensors: a list of them, and the stack that a loop saves for backward.

Neither ever changes, since a value of a program does not. A write gives a new one, which shares
nearly everything with the old. And casting one, or moving it, is casting or moving its parts:

>>> import numpy as np
>>> items = TensorArray([np.ones(2), np.ones(3)])
>>> narrow = map_dense(lambda x: x.astype("float32"), items)
>>> items.nbytes, narrow.nbytes, len(items.appended(np.ones(4))), len(items)
(40, 20, 3, 2)
>>> narrow.describe()
Hollow(shape=(2,), dtype=dtype('float32'), was='tensor array')
"""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from opscope.core.dtypes import FLOAT32
from opscope.core.errors import InvalidTypeError
from opscope.core.payloads import (
    Array,
    Hollow,
    Payload,
    fetched,
    map_dense,
    register_payload,
    sample_of,
)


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
