"""What a captured function reads from outside: globals, closure variables and attributes.

Arrays become hidden inputs, which are fetched again for every call. Everything else is built into
the program, so it gets a guard: if it has changed, the function is captured again.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from opscope.capture.keys import (
    MAX_NESTING,
    NESTS,
    Arrays,
    container_like,
    describe,
    difference,
    everything_in,
    fingerprint,
    is_feed,
    is_users_object,
    items_of,
    key_of,
)
from opscope.capture.state import current
from opscope.capture.syntax.private_names import cell_prefix
from opscope.capture.values import Captured, known
from opscope.core.dtypes import as_dtype
from opscope.core.errors import CaptureError
from opscope.ir.types import Type

# Python calls these by itself, so they run as they were written.
_OPERATORS = "getitem iter len bool contains add radd sub rsub mul rmul truediv matmul rmatmul neg"
_UNWATCHED = [f"__{name}__" for name in _OPERATORS.split()]


def with_handles(
    thing: Any, handles: Iterator[Any], owner: str, scalars: bool, depth: int = 0
) -> Any:
    """Return a copy with the handles in place of the arrays. A change to it would be lost."""
    if is_feed(thing, scalars):
        return next(handles)
    if not isinstance(thing, NESTS) or depth >= MAX_NESTING:
        return thing
    items = [with_handles(each, handles, owner, scalars, depth + 1) for _, each in items_of(thing)]
    copy = container_like(type(thing), thing, items)
    current().seal(copy, owner)
    return copy


def feed_handle(name: str, array: Any, owner: str) -> tuple[str, Captured]:
    """Add a `data` op for an array, and return the feed's name and a handle."""
    if isinstance(array, np.ndarray) and type(array) not in (np.ndarray, np.memmap):
        raise CaptureError(f"{name} is a {type(array).__name__}. Pass a plain array: np.asarray().")
    builder = current().here()
    kind = Type(as_dtype(array.dtype), array.shape)
    handle = Captured(builder.data(builder.names.fresh(name), kind))
    handle._is_scalar = isinstance(array, np.generic) or bool(getattr(array, "_is_scalar", False))
    handle._cell.name, handle._cell.owner = name, owner
    return handle._content.name, handle


def _constant(array: Any, owner: str) -> Captured:
    handle = known(np.asarray(array))
    handle._cell.owner = owner
    return handle


@dataclass
class Guard:
    """One outside value: how to `get` it, its `key` at capture, and the `feeds` of its arrays."""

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
            return f"{self.name} {difference(self.was, now)}"
        feeds.update(zip(self.feeds, (array for _, array in arrays), strict=False))
        return ""


class Guards:
    def __init__(self) -> None:
        self.guards: list[Guard] = []
        self.objections: list[Callable[[], str]] = []
        """Each says why the capture cannot be used again, or returns nothing."""

        self.feeds: dict[str, Any] = {}
        """The hidden inputs, as they were during the capture."""

        self.names: dict[int, str] = {}
        """How the source refers to each outside object, for naming its attributes."""

        self._changed: dict[int, Any] = {}
        self._seen: dict[Hashable, tuple[Any, Any]] = {}
        self._before_writes: dict[Hashable, tuple[Hashable, str]] = {}

    def read(self, location: Hashable, name: str, get: Callable[[], Any]) -> Any:
        """Return what the function should see of an outside value."""
        thing, arrays = get(), Arrays()
        if location in self._seen and self._seen[location][0] is thing:
            return self._seen[location][1]
        guard = Guard(name, get, key_of(thing, name, arrays), describe(thing), [])
        owner = f"{name}, which is from outside the function"
        if location in self._before_writes:
            # The function put it there itself, so it follows from what was there before.
            guard.key, guard.was = self._before_writes[location]
            handles = [_constant(array, owner) for _, array in arrays]
        else:
            handles = [self._hidden_input(guard, *each, owner) for each in arrays]
        self.guards.append(guard)
        if any(id(x) in self._changed for x in everything_in(thing, set(), into_objects=False)):
            self.never_reuse(f"it reads {name}, which it also changes")
        self.label(thing, name)
        shown = with_handles(thing, iter(handles), owner, scalars=False) if arrays else thing
        self._seen[location] = thing, shown
        return shown

    def _hidden_input(self, guard: Guard, name: str, array: Any, owner: str) -> Captured:
        feed, handle = feed_handle(name, array, owner)
        guard.feeds.append(feed)
        self.feeds[feed] = array
        return handle

    def label(self, thing: Any, name: str) -> None:
        self.names.setdefault(id(thing), name)
        for each in everything_in(thing, set(), into_objects=False):
            if is_users_object(each) and any(hasattr(type(each), x) for x in _UNWATCHED):
                self.watch_all_of(each)
        for key, item in items_of(thing) if isinstance(thing, list | tuple | dict) else ():
            self.names.setdefault(id(item), f"{name}.{key}")

    def watch_all_of(self, thing: Any) -> None:
        """Code that is not rewritten will read this object, so any change to it counts."""
        if ("all of", id(thing)) not in self._seen:
            self._seen["all of", id(thing)] = thing, thing
            name, before = self.names.get(id(thing), type(thing).__name__), fingerprint(thing)
            self.objections.append(
                lambda: "" if fingerprint(thing) == before else f"{name} has changed"
            )

    def never_reuse(self, why: str) -> None:
        self.objections.append(lambda: why)

    def note_change(self, container: Any) -> None:
        self._changed[id(container)] = container

    def why_stale(self, feeds: dict[str, Any]) -> str:
        """Say why the capture cannot be used again. If it can, add the hidden inputs to `feeds`."""
        answers = itertools.chain(
            (x.check(feeds) for x in self.guards), (x() for x in self.objections)
        )
        return next(filter(None, answers), "")

    def finish(self) -> dict[str, Any]:
        """Let go of what only the capture needed, and return the hidden inputs as they were."""
        feeds, self.feeds, self._seen, self._changed = self.feeds, {}, {}, {}
        return feeds

    def note_write(self, location: Hashable, get: Callable[[], Any]) -> None:
        try:
            before = get()
        except (NameError, AttributeError):
            before = object()
        self._before_writes.setdefault(location, (key_of(before, "", []), describe(before)))


def location_of_name(get: Any) -> tuple[Hashable, str]:
    """`get` is `lambda: name`. Return where that variable lives, and its name."""
    code = get.__code__
    name = (code.co_freevars or code.co_names)[0]
    location = id(get.__closure__[0] if get.__closure__ else get.__globals__), name
    return location, name.removeprefix(cell_prefix(code))


def outer(get: Callable[[], Any]) -> Any:
    return current().guards.read(*location_of_name(get), get)
