"""What happens when a captured function calls something, or reads an attribute."""

import copy
import functools
import importlib
import operator
import random
from collections.abc import Callable, Iterator
from functools import partial
from inspect import getattr_static
from types import FunctionType, MethodType, MethodWrapperType
from typing import Any

import numpy as np

from opscope.capture import effects, python_calls, strings, texts
from opscope.capture.applying import holds_unknown
from opscope.capture.guards import Purpose
from opscope.capture.inputs import OpenTexts
from opscope.capture.joining import NEVER_SET
from opscope.capture.lists import LocalList
from opscope.capture.nests import is_record, is_users_object
from opscope.capture.numbers import as_python_number
from opscope.capture.numpy_calls import call_numpy, handles_in
from opscope.capture.random_calls import call_random
from opscope.capture.slots import read_outside
from opscope.capture.state import current, unwatched
from opscope.capture.syntax.compiling import is_rewritten, rebuilt
from opscope.capture.unseen import GENERATED, is_own_code, module_of, warn_at_line, warn_if_frozen
from opscope.capture.values import Captured
from opscope.core.errors import CaptureError
from opscope.core.source import is_library
from opscope.eager.tensors import tensor
from opscope.ops.tokenizing import tokenize

# Calling into these modules changes nothing outside the call.
_PURE = {
    "builtins", "math", "cmath", "operator", "_operator", "itertools", "functools", "_functools",
    "copy", "collections", "dataclasses", "typing", "opscope",
}  # fmt: skip
_IMPURE = (input, open, next, breakpoint, operator.setitem, operator.iadd)
_CHANGING = {
    "append", "appendleft", "extend", "extendleft", "insert", "pop", "popleft", "popitem", "remove",
    "discard", "clear", "sort", "reverse", "rotate", "add", "update", "setdefault", "__setitem__",
    "move_to_end", "subtract", "difference_update", "intersection_update", "__delitem__",
}  # fmt: skip
_PLAIN = (str, bytes, int, float, complex, tuple, range, slice, np.generic, np.dtype,
          *effects.CONTAINERS)  # fmt: skip
_LACKING = object()


class Inlined:
    """The base of what `to_static` returns. Inside another capture it becomes part of that."""

    def inline(self, /, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError


def attribute(owner: Any, name: str, purpose: Purpose = "read") -> Any:
    if isinstance(owner, Captured | LocalList) or type(owner) in _PLAIN:
        return getattr(owner, name)
    capture, owner = current(), shadowed(owner)
    kind, whose = type(owner), capture.guards.name_of(owner)
    inherited = getattr(kind, name, None)
    if isinstance(inherited, property) and _is_users(inherited.fget):
        return call(inherited.fget)(owner)
    is_lacking = getattr_static(owner, name, _LACKING) is _LACKING
    if is_lacking and (fallback := own_method(owner, "__getattr__")):
        return fallback(name)
    get = partial(getattr, owner, name)
    if not (capture.was_made(owner) or isinstance(owner, _PLAIN)):
        found = read_outside(owner, name, f"{whose}.{name}", get, purpose)
        if name == "__dict__":
            capture.seal(found, f"the __dict__ of {whose}, which capture cannot follow")
        return found
    # What the function made itself can differ between calls only through its class.
    if is_users_object(owner) and hasattr(kind, name):
        shared = read_outside(kind, name, f"{kind.__name__}.{name}", partial(getattr, kind, name))
        if get() is inherited:
            return shared
    if isinstance(found := get(), np.ndarray):
        return capture.guards.read((id(owner), name), f"{whose}.{name}", get)
    return capture.note_made(found, at=-1) if name == "__dict__" else found


def shadowed(thing: Any) -> Any:
    """A dataclass is used through its shadow, also where it came as a bound method's `self`."""
    capture = current()
    if not is_record(thing) or capture.was_made(thing):
        return thing
    return capture.guards.read(id(thing), capture.guards.name_of(thing), lambda: thing)


def own_method(thing: Any, name: str) -> Callable[..., Any] | None:
    """Return a special method such as `__getitem__`, rewritten, if the user wrote it."""
    method = getattr(type(thing), name, None)
    if not isinstance(method, FunctionType) or method.__code__.co_filename == GENERATED:
        return None
    return partial(call(method), thing) if is_own_code(method.__globals__) else None


def call(callee: Any, method: str | None = None) -> Callable[..., Any]:
    """Return what to call in place of `callee`, or of its method of this name."""
    if method is not None:
        callee = attribute(callee, method)
    if isinstance(callee, Inlined):
        return callee.inline
    if isinstance(callee, MethodType) and _is_followed(callee.__func__):
        return partial(call(callee.__func__), callee.__self__)
    if isinstance(callee, partial):
        arguments, keywords = attribute(callee, "args"), attribute(callee, "keywords")
        return partial(call(callee.func), *arguments, **keywords)
    if _is_users(callee):
        return _converted(callee)
    if isinstance(callee, type):
        return partial(_construct if _is_users(_own_init(callee)) else _call_library, callee)
    if _is_followed(type(callee).__call__):
        return partial(call(type(callee).__call__), callee)
    return partial(_call_library, callee)


def iterated(things: Any) -> Any:
    """Return what a `for` should go through. An `__iter__` of the user's is rewritten too."""
    method = getattr(type(things), "__iter__", None)
    return _noted(call(method)(things)) if _is_users(method) else things


def _is_users(function: Any) -> bool:
    if not isinstance(function, FunctionType):
        return False
    return not is_library(function.__globals__.get("__name__") or "")


def _is_followed(function: Any) -> bool:
    """Does capture go into it? A library's function it only calls."""
    return _is_users(function) or isinstance(function, Inlined)


@unwatched
def _converted(function: FunctionType) -> FunctionType:
    result = function
    if not is_rewritten(function):
        # `runtime` imports this module, so it is fetched late.
        result = rebuilt(function, importlib.import_module("opscope.capture.runtime"))
        guards = current().guards
        guards.names.setdefault(id(function), function.__name__)
        # `%autoreload` leaves a function the same object, and gives it new code.
        code = partial(getattr, function, "__code__")
        guards.read((id(function), "__code__"), f"the code of {function.__name__}", code)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                setattr(result, name, attribute(function, name))
    if hasattr(function, "__wrapped__"):
        current().layers.wrappers[id(result.__code__)] = result.__code__
    return result


def _own_init(cls: type) -> Any:
    """Return the `__init__` that someone wrote, if making an instance comes to just that."""
    init = getattr(cls, "__init__", None)
    is_plain = cls.__new__ is object.__new__ and type(cls).__call__ is type.__call__  # type: ignore[comparison-overlap]
    is_generated = getattr(getattr(init, "__code__", None), "co_filename", "") == GENERATED
    return init if is_plain and not is_generated else None


def _construct(cls: type, /, *arguments: Any, **keywords: Any) -> Any:
    instance = current().note_made(object.__new__(cls))
    call(_own_init(cls))(instance, *arguments, **keywords)
    return instance


def _call_library(callee: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """The callee is not rewritten, so what it does must be known here."""
    owner = getattr(callee, "__self__", None)
    if isinstance(owner, Captured | LocalList):
        return callee(*arguments, **keywords)
    for argument in (*arguments, *keywords.values()):
        if isinstance(argument, OpenTexts) and callee not in (tokenize, len, isinstance, type):
            argument.refuse()
    for argument in arguments:
        effects.check_iterator(argument)
    module, name = module_of(callee), getattr(callee, "__name__", "")
    warn_if_frozen(module, name)
    if callee in (np.errstate, np.seterr) and "raise" in keywords.values():
        warn_at_line("A program gives infinities and NaNs, and never raises FloatingPointError.")
    if callee is len and (length := own_method(arguments[0], "__len__")):
        return length()
    if isinstance(callee, MethodWrapperType) and name == "__setattr__":  # as through super()
        return NEED_CAPTURE[object.__setattr__](owner, *arguments)
    if module.startswith("numpy.random") or module == "random" or isinstance(owner, random.Random):
        return call_random(callee, *arguments, **keywords)
    if callee in (min, max, sorted) and keywords.get("key"):
        keywords["key"] = call(keywords["key"])
    replacement = _replacement(callee, arguments)
    if replacement is not None:
        return _noted(replacement(*arguments, **keywords))
    is_ufunc = isinstance(getattr(callee, "__self__", callee), np.ufunc)
    if is_ufunc or module.startswith(("numpy", "ml_dtypes")):
        return call_numpy(callee, *arguments, **keywords)
    return texts.text(_call_unseen(callee, arguments, keywords))


def _call_unseen(callee: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Call it as it is, once it is sure that what it reads is watched and its effects are safe."""
    owner, name = getattr(callee, "__self__", None), getattr(callee, "__name__", repr(callee))
    if not _only_holds(callee, owner):
        current().unseen.follow([*arguments, *keywords.values()])
    if isinstance(owner, effects.CONTAINERS) and name in _CHANGING:
        with effects.changing(owner) as storable:
            return callee(*storable(arguments), **storable(keywords))
    if not _is_pure(callee, owner):
        effects.side_effect(f"Calling {name}")
    result = callee(*arguments, **keywords)
    for each in arguments:
        if isinstance(each, LocalList):
            each.catch_up()
    if isinstance(callee, type) or callee is sorted or name in ("copy", "deepcopy", "replace"):
        return effects.new(result)
    return _noted(handles_in(result) if callee is next else result)


def _only_holds(callee: Any, owner: Any) -> bool:
    """These pass objects on, and look at none of their attributes."""
    return isinstance(owner, effects.CONTAINERS) or callee in (tuple, dict, iter, callable)


def _is_pure(callee: Any, owner: Any) -> bool:
    if isinstance(callee, type) or isinstance(owner, tuple):
        return True
    return module_of(callee).partition(".")[0] in _PURE and callee not in _IMPURE


def _noted(result: Any) -> Any:
    return current().note_made(result) if isinstance(result, Iterator) else result


def _replacement(callee: Any, arguments: tuple[Any, ...]) -> Callable[..., Any] | None:
    try:
        if holds_unknown(arguments) and callee in python_calls.ON_UNKNOWNS:
            return python_calls.ON_UNKNOWNS[callee]
        if isinstance(callee, MethodType) and callee.__func__ in NEED_CAPTURE:
            return partial(NEED_CAPTURE[callee.__func__], callee.__self__)
        return python_calls.ALWAYS.get(callee) or NEED_CAPTURE.get(callee)
    except TypeError:  # it cannot be hashed, so it is in no table
        return None


def _getattr(owner: Any, name: str, *default: Any) -> Any:
    if default and not _hasattr(owner, name):
        return default[0]
    return attribute(owner, name)


def _hasattr(owner: Any, name: str) -> Any:
    if isinstance(owner, Captured):
        return hasattr(python_calls.ALWAYS[type](owner), name)
    capture, owner = current(), shadowed(owner)
    if slot := capture.slots.get((id(owner), name)):
        unsure = slot.state.unsure if isinstance(slot.state, Captured) else None
        if unsure is not None and unsure.why == NEVER_SET:
            return as_python_number(Captured(unsure.is_set))
    if capture.was_made(owner) or (slot and slot.is_assigned):
        return hasattr(owner, name)
    question = f"whether {capture.guards.name_of(owner)} has {name}"
    return capture.guards.read((id(owner), "has", name), question, partial(hasattr, owner, name))


def _id(thing: Any) -> int:
    """An optimiser may keep its state by `id(weight)`, so a stand-in has its original's."""
    guards = current().guards
    if (entry := guards.inputs.behind(thing)) is None:
        return id(thing)
    return guards.ids.setdefault(entry.number, id(entry.thing))  # type: ignore[no-any-return]


def _refuse_frames(*arguments: Any) -> Any:
    raise CaptureError("eval, exec, locals, globals and vars hide what is read. Use plain names.")


def _tensor(data: Any, dtype: Any = None, place: str = "cpu", requires_grad: bool = False) -> Any:
    if requires_grad:
        raise CaptureError("Make a Tensor that needs a gradient outside the function.")
    return call_numpy(np.array, data, dtype)


def _copy(thing: Any) -> Any:
    if isinstance(thing, LocalList):
        return thing.copy()
    current().unseen.follow(thing)
    return effects.new(copy.copy(thing))


NEED_CAPTURE: dict[Any, Callable[..., Any]] = {
    getattr: _getattr,
    hasattr: _hasattr,
    id: _id,
    print: texts.print_,
    copy.copy: _copy,
    list: lambda things=(): things.copy() if isinstance(things, LocalList) else LocalList(things),
    tensor: _tensor,
    tokenize: strings.tokenize,
    map: lambda function, *things: map(call(function), *things),
    filter: lambda function, things: filter(function and call(function), things),
    functools.reduce: lambda function, *rest: functools.reduce(call(function), *rest),
    **dict.fromkeys([eval, exec, locals, globals, vars], _refuse_frames),
}
