"""What a captured function reads from outside: globals, closure variables and attributes.

Arrays become hidden inputs, which are fetched again for every call. Everything else is built into
the program, so it gets a guard: if it has changed, the function is captured again.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from types import BuiltinMethodType
from typing import Any

import numpy as np

from opscope.capture.state import current
from opscope.capture.values import Captured, known
from opscope.core.dtypes import as_dtype
from opscope.core.errors import CaptureError
from opscope.eager.tensors import Tensor
from opscope.ir.types import Type

MAX_NESTING = 20
_BY_VALUE = (
    type(None),
    int,
    float,
    complex,
    str,
    bytes,
    bytearray,
    range,
    slice,
    np.generic,
    np.dtype,
)

Arrays = list[tuple[str, Any]]


class _Identity:
    """Compares by identity, and keeps its object alive so that the identity is not reused."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.thing is self.thing

    def __hash__(self) -> int:
        return id(self.thing)


def is_feed(thing: Any, scalars: bool) -> bool:
    kinds = (np.ndarray, np.generic) if scalars else np.ndarray
    return isinstance(thing, Tensor) or (isinstance(thing, kinds) and thing.dtype.kind in "biufc")


def key_of(thing: Any, name: str, arrays: Arrays, scalars: bool = False, depth: int = 0) -> Any:
    """Return all that a program may assume of a thing, and add the arrays in it to `arrays`.

    With `scalars`, NumPy's scalars count as arrays.
    """
    if is_feed(thing, scalars):
        arrays.append((name, thing))
        more = (
            (thing.place, thing.requires_grad, thing.is_scalar) if isinstance(thing, Tensor) else ()
        )
        return (type(thing), thing.dtype, thing.shape, *more)
    if isinstance(thing, _BY_VALUE):
        return (type(thing), thing if isinstance(thing, int | str) else repr(thing))
    if isinstance(thing, list | tuple | deque | dict) and depth < MAX_NESTING:
        items = [
            (repr(k), key_of(v, f"{name}.{k}", arrays, scalars, depth + 1))
            for k, v in _items(thing)
        ]
        return (type(thing), *items)
    if isinstance(thing, set | frozenset):
        return (type(thing), frozenset(map(repr, thing)))
    if isinstance(thing, np.ndarray):
        return (thing.dtype, repr(thing.tolist()))
    if isinstance(thing, BuiltinMethodType) or hasattr(
        type(thing), "__func__"
    ):  # made anew each time
        return (
            _Identity(thing.__self__),
            _Identity(getattr(thing, "__func__", None)),
            thing.__name__,
        )
    return _Identity(thing)


def _items(container: Any) -> Any:
    return container.items() if isinstance(container, dict) else enumerate(container)


def with_handles(
    thing: Any, handles: Iterator[Any], owner: str, scalars: bool, depth: int = 0
) -> Any:
    """Return a copy with the handles in place of the arrays. A change to it would be lost."""
    if is_feed(thing, scalars):
        return next(handles)
    if not isinstance(thing, list | tuple | deque | dict) or depth >= MAX_NESTING:
        return thing
    pairs = [(k, with_handles(v, handles, owner, scalars, depth + 1)) for k, v in _items(thing)]
    kind = type(thing) if isinstance(thing, tuple) else list
    copy = (
        dict(pairs)
        if isinstance(thing, dict)
        else getattr(kind, "_make", kind)(v for _, v in pairs)
    )
    current().seal(copy, owner)
    return copy


def feed_handle(name: str, array: Any, owner: str) -> tuple[str, Captured]:
    """Add a `data` op for an array, and return the feed's name and a handle."""
    if isinstance(array, np.ndarray) and type(array) not in (np.ndarray, np.memmap):
        raise CaptureError(f"{name} is a {type(array).__name__}. Pass a plain array: np.asarray().")
    builder = current().here()
    handle = Captured(
        builder.data(builder.names.fresh(name), Type(as_dtype(array.dtype), array.shape))
    )
    handle.is_scalar = isinstance(array, np.generic) or bool(getattr(array, "is_scalar", False))
    handle.cell.name, handle.cell.owner = name, owner
    return handle.content.name, handle


def describe(thing: Any, depth: int = 0) -> str:
    if isinstance(thing, Tensor):
        return (
            f"a Tensor of {thing.type} on {thing.place}"
            + " that needs a gradient" * thing.requires_grad
        )
    if isinstance(thing, np.ndarray):
        return f"{thing.dtype}{list(thing.shape)}"
    if isinstance(thing, _BY_VALUE):
        return repr(thing)[:40]
    if isinstance(thing, list | tuple) and len(thing) < 5 and depth < 2:
        return f"[{', '.join(describe(each, depth + 1) for each in thing)}]"
    return f"a {type(thing).__name__}"


@dataclass
class Guard:
    name: str
    get: Callable[[], Any]
    key: Hashable
    was: str
    feeds: list[str]

    def check(self, feeds: dict[str, Any]) -> str:
        """Say what has changed. If nothing has, add this guard's arrays to the feeds."""
        arrays: Arrays = []
        try:
            now = self.get()
        except (NameError, AttributeError):
            return f"{self.name} has gone"
        if key_of(now, self.name, arrays) != self.key:
            change = f"was {self.was} and is now {describe(now)}"
            return f"{self.name} {change if self.was != describe(now) else 'has changed'}"
        feeds.update(zip(self.feeds, (array for _, array in arrays), strict=False))
        return ""


class Guards:
    def __init__(self) -> None:
        self.guards: list[Guard] = []
        self.feeds: dict[str, Any] = {}
        """The hidden inputs, as they were during the capture."""

        self.names: dict[int, str] = {}
        """How the source refers to each outside object, for naming its attributes."""

        self._seen: dict[Hashable, tuple[Any, Any]] = {}
        self._before_writes: dict[Hashable, tuple[Hashable, str]] = {}

    def read(self, place: Hashable, name: str, get: Callable[[], Any]) -> Any:
        """Return what the function should see of an outside value."""
        thing, arrays = get(), Arrays()
        if place in self._seen and self._seen[place][0] is thing:
            return self._seen[place][1]
        guard = Guard(name, get, key_of(thing, name, arrays), describe(thing), [])
        owner, handles = f"{name}, which is from outside the function", []
        for label, array in arrays:
            if place in self._before_writes:  # the function put it there itself
                handles.append(known(np.asarray(array)))
                handles[-1].cell.owner = owner
            else:
                feed, handle = feed_handle(label, array, owner)
                guard.feeds.append(feed)
                self.feeds[feed] = array
                handles.append(handle)
        # What it reads after its own write follows from what was there before.
        guard.key, guard.was = self._before_writes.get(place, (guard.key, guard.was))
        self.guards.append(guard)
        self.label(thing, name)
        self._seen[place] = (
            thing,
            with_handles(thing, iter(handles), owner, False) if arrays else thing,
        )
        return self._seen[place][1]

    def label(self, thing: Any, name: str) -> None:
        self.names.setdefault(id(thing), name)
        for key, item in _items(thing) if isinstance(thing, list | tuple | dict) else ():
            self.names.setdefault(id(item), f"{name}.{key}")

    def note_write(self, place: Hashable, get: Callable[[], Any]) -> None:
        try:
            before = get()
        except (NameError, AttributeError):
            before = object()
        self._before_writes.setdefault(place, (key_of(before, "", []), describe(before)))


def place_of_name(get: Any) -> tuple[Hashable, str]:
    """`get` is `lambda: name`. Return where that variable lives, and its name."""
    code = get.__code__
    name = (code.co_freevars or code.co_names)[0]
    return (id(get.__closure__[0] if get.__closure__ else get.__globals__), name), name


def outer(get: Callable[[], Any]) -> Any:
    return current().guards.read(*place_of_name(get), get)
