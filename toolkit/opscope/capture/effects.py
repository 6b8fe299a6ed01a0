"""Changes to Python objects. They happen once, during capture, so most of them must be refused.

Under a tensor condition both branches would make theirs. And a captured value that is stored
outside the function would be a handle with no data.
"""

import operator
import sys
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from opscope.capture.applying import name_value
from opscope.capture.guards import location_of_name
from opscope.capture.keys import is_feed
from opscope.capture.lists import LocalList
from opscope.capture.state import current
from opscope.capture.syntax.nodes import PREFIX, RESULT
from opscope.capture.values import Captured
from opscope.core.errors import CaptureError, OpscopeError

CONTAINERS = (list, dict, set, deque, bytearray)
_IN_PLACE: dict[str, Any] = {
    "+=": operator.iadd, "-=": operator.isub, "*=": operator.imul, "/=": operator.itruediv,
    "//=": operator.ifloordiv, "%=": operator.imod, "**=": operator.ipow, "@=": operator.imatmul,
    "&=": operator.iand, "|=": operator.ior, "^=": operator.ixor, "<<=": operator.ilshift,
    ">>=": operator.irshift,
}  # fmt: skip


def new(thing: Any) -> Any:
    """Note a container that the function has just made."""
    return LocalList(thing) if type(thing) is list else current().note_made(thing)


def named(**variables: Any) -> None:
    """After an assignment: let programs and messages call these values by their variables."""
    for name, thing in variables.items():
        if isinstance(thing, Captured | LocalList) and not thing._cell.doubt:
            if getattr(thing, "_step", None) is None:
                is_unnamed = not thing._cell.name or thing._cell.name.startswith(PREFIX)
                thing._cell.name = name if is_unnamed else thing._cell.name
            if isinstance(thing, Captured):
                name_value(thing.unchecked, name)


def returning(result: Any) -> Any:
    """From here on the result is the caller's, and is an array like any other."""
    if isinstance(result, Captured | LocalList) and result._cell.name == RESULT:
        result._cell.name = ""
    if isinstance(result, list | tuple | dict) and not getattr(result, "growing", None):
        for item in result.values() if isinstance(result, dict) else result:
            returning(item)
    return result


def refuse_under_condition(what: str) -> None:
    if current().frames:
        raise CaptureError(
            f"{what} under a tensor condition or loop would happen once, during capture, whichever "
            "way the condition goes. Keep what changes in plain variables, arrays or a list that "
            "the function makes, and return it."
        )


def before_change(thing: Any, *stored: Any) -> list[Any]:
    """Check that an object may be changed, and return what should be stored in it."""
    capture, kind = current(), type(thing).__name__
    if is_feed(thing, scalars=False):
        raise CaptureError(
            "This writes to an array from outside the function, and a program cannot change "
            "what it is given. Work on a .copy(), and return it."
        )
    if why := capture.why_sealed(thing):
        raise CaptureError(f"This changes {why}. Make a copy inside the function, and return it.")
    if not capture.is_safe_to_change(thing):
        refuse_under_condition(f"Changing this {kind}")
    if capture.was_made(thing):
        return list(stored)
    if isinstance(thing, CONTAINERS):
        capture.guards.note_change(thing)
    return [for_outside(each, f"this {kind}") for each in stored]


def for_outside(thing: Any, where: str) -> Any:
    """Return a plain Python value that can outlive the capture."""
    if isinstance(thing, Captured):
        if not thing.is_known:
            raise CaptureError(
                f"This stores a captured value in {where}, outside the function, where later calls "
                "could not update it. Return the value, and store it in the caller."
            )
        return thing.numpy()[()] if thing._is_scalar else thing.numpy()
    if type(thing) in (tuple, list, LocalList):
        return (tuple if type(thing) is tuple else list)(for_outside(x, where) for x in thing)
    if type(thing) is dict:
        return {key: for_outside(each, where) for key, each in thing.items()}
    return thing


def before_rebinding(get: Callable[[], Any]) -> None:
    location, name = location_of_name(get)
    refuse_under_condition(f"Assigning to the outer variable {name}")
    current().guards.note_write(location, get)


def update(thing: Any, symbol: str, value: Any) -> Any:
    """`x += value`, for a variable."""
    is_own = isinstance(thing, Captured | LocalList)
    if not is_own and hasattr(type(thing), f"__{_IN_PLACE[symbol].__name__}__"):
        [value] = before_change(thing, value)
    return _IN_PLACE[symbol](thing, value)


def target(thing: Any) -> Any:
    """Return what an assignment to `thing[key]` or `thing.name` should go through."""
    return thing if isinstance(thing, Captured | LocalList) else _Target(thing)


class _Target:
    """`+=` reads through it too. What that reads is changed in place, so it is checked as well."""

    def __init__(self, thing: Any) -> None:
        object.__setattr__(self, "thing", thing)

    def __getattribute__(self, name: str) -> Any:
        return _about_to_update(getattr(_inside(self), name))

    def __getitem__(self, key: Any) -> Any:
        if is_feed(_inside(self), scalars=False):
            before_change(_inside(self))
        return _about_to_update(_inside(self)[key])

    def __setattr__(self, name: str, value: Any) -> None:
        thing = _inside(self)
        if not (isinstance(value, Captured | LocalList) and getattr(thing, name, None) is value):
            [value] = before_change(thing, value)
            current().guards.note_write((id(thing), name), lambda: getattr(thing, name))
            setattr(thing, name, value)

    def __setitem__(self, key: Any, value: Any) -> None:
        thing = _inside(self)
        is_there = isinstance(thing, dict) and thing.get(key) is value
        if not (is_there and isinstance(value, Captured)):  # as after `thing[key] += 1`
            [thing[key]] = before_change(thing, value)

    def __delattr__(self, name: str) -> None:
        before_change(_inside(self))
        delattr(_inside(self), name)

    def __delitem__(self, key: Any) -> None:
        before_change(_inside(self))
        del _inside(self)[key]


def _inside(proxy: _Target) -> Any:
    return object.__getattribute__(proxy, "thing")


def _about_to_update(thing: Any) -> Any:
    if is_feed(thing, scalars=False) or (
        isinstance(thing, CONTAINERS) and not isinstance(thing, LocalList)
    ):
        before_change(thing)
        if isinstance(thing, list) and not current().was_made(thing):
            raise CaptureError("Use .extend() or .append() on a list from outside the function.")
    return thing


def check_iterator(thing: Any) -> None:
    if not isinstance(thing, Iterator):
        return
    if not current().is_safe_to_change(thing):
        refuse_under_condition("Taking items from an iterator that was made earlier")
    if id(thing) in current().guards.names:
        current().guards.never_reuse("it takes items from an iterator outside it")


def caught() -> None:
    """An `except` clause must not swallow the news that capture has failed."""
    error = sys.exception()
    if error is not None and (isinstance(error, OpscopeError) or current().why_unset(error)):
        raise error
