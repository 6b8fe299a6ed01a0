"""A *nest* is a container that capture looks inside: a list, tuple, deque, dict or dataclass.

>>> from collections import namedtuple
>>> Point = namedtuple("Point", "x y")
>>> items_of(Point(1, 2)), like(Point(1, 2), {0: 10, 1: 20})
({0: 1, 1: 2}, Point(x=10, y=20))

A nest is made again without calling its class, since a `__post_init__` has had its turn already.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any

from opscope.core.source import is_library

MAX_NESTING = 20
_CONTAINERS = (OrderedDict, defaultdict, dict, list, deque, tuple)


def is_users_object(thing: Any) -> bool:
    is_code = isinstance(thing, type | FunctionType | ModuleType | Enum)
    return not is_code and not is_library(type(thing).__module__)


def is_plain_object(thing: Any) -> bool:
    """Is it of a class of the user's, and nothing but its attributes?"""
    kind: Any = type(thing)
    return kind.__new__ is object.__new__ and is_users_object(thing)


def is_record(thing: Any) -> bool:
    """Is it a dataclass that a copy can stand in for? With `eq=False`, a copy is another key."""
    kind: Any = type(thing)
    is_dataclass = hasattr(kind, "__dataclass_fields__") and is_plain_object(thing)
    return is_dataclass and kind.__eq__ is not object.__eq__


def is_nest(thing: Any) -> bool:
    return isinstance(thing, _CONTAINERS) or is_record(thing)


def base_of(kind: type) -> Any:
    """Return the built-in class that stores the items. Its methods are sure to do nothing else."""
    return next((base for base in _CONTAINERS if issubclass(kind, base)), object)


def items_of(nest: Any) -> dict[Any, Any]:
    """Return the items by their keys or positions. Those of an object are its attributes."""
    if isinstance(nest, dict):
        return dict(base_of(type(nest)).items(nest))
    if isinstance(nest, _CONTAINERS):
        return dict(enumerate(nest))
    state: Any = object.__getstate__(nest)  # a pair, if the class has `__slots__`
    in_dict, in_slots = state if isinstance(state, tuple) else (state, {})
    return {**(in_dict or {}), **in_slots}


def like(model: Any, items: Mapping[Any, Any]) -> Any:
    """Return a new nest of the model's class, with these items."""
    kind, base = type(model), base_of(type(model))
    if base is tuple:
        return tuple.__new__(kind, items.values())
    nest = base.__new__(kind)
    if base is deque:
        deque.__init__(nest, (), model.maxlen)
    if base is defaultdict:
        nest.default_factory = model.default_factory
    if base is not object and kind.__dictoffset__:
        # Some dicts are their own `__dict__`, so that `config.rate` is `config["rate"]`.
        attributes = nest if vars(model) is model else dict(vars(model))
        object.__setattr__(nest, "__dict__", attributes)
    refill(nest, items)
    return nest


def refill(nest: Any, items: Mapping[Any, Any]) -> None:
    """Replace all the items of a nest that can change."""
    base = base_of(type(nest))
    if base is object:
        for name in items_of(nest).keys() - items.keys():
            object.__delattr__(nest, name)
        for name, item in items.items():
            object.__setattr__(nest, name, item)
        return
    base.clear(nest)
    for key, item in items.items():
        if isinstance(nest, dict):
            base.__setitem__(nest, key, item)
        else:
            base.append(nest, item)
