"""Reduce a Python value to what a program may assume of it, so that two calls can be compared."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from types import BuiltinMethodType, FunctionType, ModuleType
from typing import Any

import numpy as np

from opscope.core.dtypes import is_numeric
from opscope.core.source import is_library
from opscope.eager.tensors import Tensor

MAX_NESTING = 20
NESTS = (list, tuple, deque, dict)
_BY_VALUE = (
    type(None), int, float, complex, str, bytes, bytearray, range, slice, np.generic, np.dtype,
)  # fmt: skip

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
    return isinstance(thing, Tensor) or (isinstance(thing, kinds) and is_numeric(thing.dtype))


def key_of(thing: Any, name: str, arrays: Arrays, scalars: bool = False, depth: int = 0) -> Any:
    """Return all that a program may assume of a thing, and add the arrays in it to `arrays`.

    With `scalars`, NumPy's scalars count as arrays.
    """
    if is_feed(thing, scalars):
        arrays.append((name, thing))
        key = (type(thing), thing.dtype, thing.shape)
        if isinstance(thing, Tensor):
            return (*key, thing.place, thing.requires_grad, thing._is_scalar)
        return key
    if isinstance(thing, _BY_VALUE):
        return (type(thing), thing if isinstance(thing, int | str) else repr(thing))
    if isinstance(thing, NESTS) and depth < MAX_NESTING:
        items = [
            (repr(k), key_of(v, f"{name}.{k}", arrays, scalars, depth + 1))
            for k, v in items_of(thing)
        ]
        return (type(thing), *items)
    if isinstance(thing, set | frozenset):
        return (type(thing), frozenset(map(repr, thing)))
    if isinstance(thing, np.ndarray):
        return (thing.dtype, repr(thing.tolist()))
    if isinstance(thing, BuiltinMethodType) or hasattr(type(thing), "__func__"):
        # A bound method is a new object each time that it is looked up.
        function = getattr(thing, "__func__", None)
        return (_Identity(thing.__self__), _Identity(function), thing.__name__)
    return _Identity(thing)


def items_of(container: Any) -> Any:
    return container.items() if isinstance(container, dict) else enumerate(container)


def container_like(kind: type, keys: Iterable[Any], items: Iterable[Any]) -> Any:
    """Return the items in a plain dict, in a tuple of this very kind, or else in a list."""
    if issubclass(kind, dict):
        return dict(zip(keys, items, strict=True))
    return getattr(kind, "_make", kind)(items) if issubclass(kind, tuple) else list(items)


def describe(thing: Any, depth: int = 0) -> str:
    if isinstance(thing, Tensor):
        needs = " that needs a gradient" if thing.requires_grad else ""
        return f"a Tensor of {thing._type} on {thing.place}{needs}"
    if isinstance(thing, np.ndarray):
        return f"{thing.dtype}{list(thing.shape)}"
    if isinstance(thing, _BY_VALUE):
        return repr(thing)[:40]
    if isinstance(thing, list | tuple) and len(thing) < 5 and depth < 2:
        return f"[{', '.join(describe(each, depth + 1) for each in thing)}]"
    return f"a {type(thing).__name__}"


def difference(was: str, now: Any) -> str:
    """Say how a thing has changed, given its earlier description."""
    return "has changed" if was == describe(now) else f"was {was} and is now {describe(now)}"


def is_users_object(thing: Any) -> bool:
    is_code = isinstance(thing, type | FunctionType | ModuleType)
    return not is_code and hasattr(thing, "__dict__") and not is_library(type(thing).__module__)


def everything_in(thing: Any, seen: set[int], into_objects: bool) -> Iterator[Any]:
    """Yield a thing and all that it holds, at any depth. A container comes only once."""
    holder = vars(thing) if into_objects and is_users_object(thing) else thing
    if id(thing) not in seen:
        yield thing
        if isinstance(holder, NESTS):
            seen.add(id(thing))
            for _, item in items_of(holder):
                yield from everything_in(item, seen, into_objects)


def fingerprint(thing: Any) -> list[Any]:
    """Return something that changes if anything inside the object does, arrays' elements too."""

    def part(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            return item.dtype.str, item.shape, hashlib.sha256(item.tobytes()).digest()
        if isinstance(item, NESTS):
            return [repr(key) for key, _ in items_of(item)]
        return id(item) if isinstance(item, Tensor) else key_of(item, "", [])

    return [part(item) for item in everything_in(thing, set(), into_objects=True)]
