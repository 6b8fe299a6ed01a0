"""The assignments of rewritten source: `x.name = y`, `x[key] = y`, `del`, and `+=` with its kin.

`x.name = y` is rewritten to `_ox.target(x).name = y`. So Python still unpacks tuples and evaluates
everything in its own order, and the target sees the assignment itself.
"""

import operator
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from opscope.capture.calls import NEED_CAPTURE, attribute, call, own_method, shadowed
from opscope.capture.effects import changing, refuse_if_sealed
from opscope.capture.index_tricks import index_trick
from opscope.capture.joining import Unset
from opscope.capture.lists import LocalList
from opscope.capture.slots import slot_at
from opscope.capture.values import Captured
from opscope.protocol.writing import Flat

_IN_PLACE = {
    "+=": "iadd", "-=": "isub", "*=": "imul", "/=": "itruediv", "//=": "ifloordiv", "%=": "imod",
    "**=": "ipow", "@=": "imatmul", "&=": "iand", "|=": "ior", "^=": "ixor", "<<=": "ilshift",
    ">>=": "irshift",
}  # fmt: skip


def update(thing: Any, symbol: str, value: Any) -> Any:
    """Return what `thing += value` assigns."""
    name = f"__{_IN_PLACE[symbol]}__"
    if isinstance(thing, Captured | LocalList) or not hasattr(type(thing), name):
        return getattr(operator, name)(thing, value)
    if method := own_method(thing, name):
        return method(value)
    with changing(thing) as storable:
        return getattr(operator, name)(thing, storable(value))


def target(thing: Any) -> Any:
    return thing if isinstance(thing, Captured | LocalList | Flat) else _Target(shadowed(thing))


def indexed(thing: Any) -> Any:
    """Return what `thing[key]` should read. A `__getitem__` of the user's is rewritten too."""
    method = own_method(thing, "__getitem__") or index_trick(thing)
    if method is None and isinstance(thing, defaultdict):
        method = partial(_read_or_add, thing)
    return thing if method is None else _Indexed(method)


def _read_or_add(entries: defaultdict[Any, Any], key: Any) -> Any:
    if key not in entries and entries.default_factory is not None:
        target(entries)[key] = call(entries.default_factory)()
    return entries[key]


class _Indexed:
    def __init__(self, method: Callable[[Any], Any]) -> None:
        self.method = method

    def __getitem__(self, key: Any) -> Any:
        return self.method(key)


def set_attribute(thing: Any, name: str, value: Any) -> None:
    """What `object.__setattr__` does. `Unset` deletes."""
    descriptor = getattr(type(thing), name, None)
    if isinstance(descriptor, property) and not isinstance(value, Unset) and descriptor.fset:
        call(descriptor.fset)(thing, value)
    elif method := own_method(descriptor, "__set__"):
        method(thing, value)
    elif isinstance(thing, dict | list):
        with changing(thing) as storable:
            object.__setattr__(thing, name, storable(value))
    else:
        refuse_if_sealed(thing)
        slot_at(thing, name).assign(value)


class _Target:
    """Only `+=` reads through it, and then assigns what `_Updating` gives."""

    def __init__(self, thing: Any) -> None:
        object.__setattr__(self, "thing", thing)

    def __getattribute__(self, name: str) -> Any:
        return _Updating(attribute(_inside(self), name))

    def __getitem__(self, key: Any) -> Any:
        return _Updating(indexed(_inside(self))[key])

    def __setattr__(self, name: str, value: Any) -> None:
        thing = _inside(self)
        if method := own_method(thing, "__setattr__"):
            method(name, value)
        elif isinstance(thing, dict) or getattr(_settings(thing), "frozen", False):
            with changing(thing) as storable:
                setattr(thing, name, storable(value))
        else:
            set_attribute(thing, name, value)

    def __setitem__(self, key: Any, value: Any) -> None:
        if method := own_method(_inside(self), "__setitem__"):
            return method(key, value)  # type: ignore[no-any-return]
        with changing(_inside(self)) as storable:
            _inside(self)[key] = storable(value)

    def __delattr__(self, name: str) -> None:
        attribute(_inside(self), name)  # it is an error if there is none
        set_attribute(_inside(self), name, Unset())

    def __delitem__(self, key: Any) -> None:
        if method := own_method(_inside(self), "__delitem__"):
            return method(key)  # type: ignore[no-any-return]
        with changing(_inside(self)):
            del _inside(self)[key]


def _inside(proxy: _Target) -> Any:
    return object.__getattribute__(proxy, "thing")


def _settings(thing: Any) -> Any:
    return getattr(type(thing), "__dataclass_params__", None)


class _Updating:
    def __init__(self, thing: Any) -> None:
        self.thing = thing


NEED_CAPTURE[setattr] = lambda thing, name, value: setattr(target(thing), name, value)
NEED_CAPTURE[delattr] = lambda thing, name: delattr(target(thing), name)
NEED_CAPTURE[object.__setattr__] = set_attribute

for _symbol, _name in _IN_PLACE.items():
    setattr(_Updating, f"__{_name}__", lambda self, value, x=_symbol: update(self.thing, x, value))
