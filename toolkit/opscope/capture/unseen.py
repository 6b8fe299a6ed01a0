"""Watch what is read by code that capture does not rewrite.

Python and libraries call some of the user's code by themselves: an operator method, a
`__post_init__`, a function given to `np.vectorize`. That code runs as it was written, so its reads
get no guards. But a profile hook sees every Python function start, and the function's code lists
every name that it could read. All that those names lead to is then watched, arrays by their
elements. That may be more than was really read, which at worst costs another capture.
"""

import gc
import hashlib
import inspect
import sys
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from opscope.capture.guards import Guards
from opscope.capture.inputs import Input, as_feed
from opscope.capture.keys import GENERATORS, is_array, key_of
from opscope.capture.lists import LocalList
from opscope.capture.nests import is_nest, items_of
from opscope.capture.slots import load
from opscope.capture.state import capturing, current, is_installed
from opscope.capture.syntax.compiling import runs_as_written
from opscope.capture.values import Captured
from opscope.core.errors import CaptureError
from opscope.core.source import calling_line, is_library
from opscope.eager.tensors import Tensor

GENERATED = "<string>"
"""The file of code that Python wrote, such as a dataclass's `__init__`."""

_CONTAINERS = ("collections", "collections.abc", "os", "configparser")
"""These modules have containers that are written in Python, such as `UserDict` and `os.environ`."""

_READ_ANY_NAME = {"getattr", "vars", "__dict__"}

# No guard can tell whether these would give the same again.
_READ_THE_WORLD = {
    "time": """time time_ns perf_counter perf_counter_ns monotonic monotonic_ns process_time
        process_time_ns localtime gmtime ctime strftime""",
    "datetime": "now utcnow today",
    "numpy": "load loadtxt genfromtxt fromfile memmap",
    "pathlib": "read_text read_bytes exists iterdir glob stat",
    "builtins": "input",
    "_io": "read readline readlines",
    "json": "load",
    "posix": "listdir scandir stat urandom",
    "genericpath": "exists isfile getsize getmtime",
    "uuid": "uuid1 uuid4",
}


def is_own_code(function_globals: dict[str, Any]) -> bool:
    """Is it the user's, and not that of an installed package such as the notebook's kernel?"""
    package = str(function_globals.get("__name__")).partition(".")[0]
    is_others = is_installed(function_globals) and package != current().package
    return not (is_library(package) or is_others)


def warn_if_frozen(module: str, name: str) -> None:
    names = _READ_THE_WORLD.get(module.partition(".")[0], "").split()
    if name in names:
        warn_at_line(
            f"{name}() runs only while the function is captured, and later calls will use what it "
            "gave then. Call it outside, and pass the result in."
        )


def warn_at_line(message: str) -> None:
    if not current().is_repeat:
        warnings.warn(f"{message}\n  at {calling_line()}", stacklevel=2)


def module_of(callee: Any) -> str:
    owner = getattr(callee, "__self__", None)
    if owner is not None and not isinstance(owner, ModuleType):
        return str((owner if isinstance(owner, type) else type(owner)).__module__)
    return str(getattr(callee, "__module__", None) or type(callee).__module__)


class _Watch(NamedTuple):
    name: str
    get: Callable[[], Any]
    was: Hashable
    had_handle: bool
    is_conditional: bool

    def objection(self) -> str:
        return "" if _fingerprint(self.get()) == self.was else f"{self.name} has changed"


class Unseen:
    def __init__(self) -> None:
        self._watches: dict[Hashable, _Watch] = {}
        self._reached: dict[int, Any] = {}
        """The arrays and nests that such code may have read."""

        self._visited: dict[Hashable, Any] = {}
        self._roles: dict[int, str] = {}
        """For each piece of code, by its id: "user", "generated", "container", or else empty."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        previous: Any = sys.getprofile()
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(previous if callable(previous) else None)
            if hasattr(previous, "enable"):  # cProfile's hook is no Python function
                previous.enable()

    def _on_event(self, frame: FrameType, event: str, callee: Any) -> None:
        # A kernel that runs during capture does so in a context of its own, which has no capture.
        if (role := self._roles.get(id(frame.f_code))) == "" or capturing() is None:
            return
        role = role or self._first_sight(frame)
        if role and event == "call":
            self._on_call(frame, role)
        elif role == "user" and event == "c_call":
            warn_if_frozen(module_of(callee), callee.__name__)

    def _first_sight(self, frame: FrameType) -> str:
        code, module, role = frame.f_code, str(frame.f_globals.get("__name__")), ""
        is_users = is_own_code(frame.f_globals) and runs_as_written(code)
        if is_users and code.co_filename == GENERATED:
            role = "generated"
        elif is_users and code.co_name != "<module>":
            role = "user"
            self._watch_names_of(code, frame.f_globals)
        elif module in _CONTAINERS and "self" in code.co_varnames[:1]:
            role = "container"
        self._roles[id(code)], self._visited[id(code)] = role, code  # which keeps the id its own
        return role

    def _on_call(self, frame: FrameType, role: str) -> None:
        code, arguments = frame.f_code, list(frame.f_locals.values())
        if role == "container" and not (isinstance(arguments[0], Collection) and _is_wanted(frame)):
            return
        if code.co_name == "__init__" and code.co_argcount:
            current().note_made(frame.f_locals[code.co_varnames[0]])
        for each in () if role == "generated" else arguments:
            self.follow(each, _names_in(code))

    def _watch_names_of(self, code: CodeType, names: dict[str, Any]) -> None:
        """A frame does not tell which function it runs, but the garbage collector knows."""
        attributes = _names_in(code)
        for name in code.co_names:
            if name in names:
                self._watch(names, name, name, partial(load, names, name, True), attributes)
        for function in [x for x in gc.get_referrers(code) if isinstance(x, FunctionType)]:
            for part in ("__code__", "__defaults__", "__kwdefaults__"):
                get = partial(getattr, function, part)
                self._watch(function, part, function.__name__, get, attributes)
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=False):
                if not name.startswith("__class"):  # Python fills these as it makes a class
                    self._watch(cell, name, name, partial(load, cell, name, True), attributes)

    def follow(self, thing: Any, names: frozenset[str] | None = None) -> None:
        """Watch the attributes with these names, or else all, of what can be reached from here."""
        if isinstance(thing, int | float | str | np.generic | np.ndarray | Captured):
            return
        if (id(thing), names) in self._visited or (type(thing) is LocalList and thing.growing):
            return
        self._visited[id(thing), names] = thing
        capture = current()
        if is_nest(thing) or capture.was_made(thing):
            for item in items_of(thing).values():
                self.follow(item, names)
        if not _has_attributes(thing):
            return
        # What the function made itself can differ between calls only through its class.
        holder = type(thing) if capture.was_made(thing) else thing
        whose = capture.guards.name_of(holder)
        for name in _all_names(holder) if names is None else names:
            if _look_up(holder, name) is not None or name in getattr(holder, "__dict__", ()):
                self._watch(holder, name, f"{whose}.{name}", partial(_look_up, holder, name), names)

    def _watch(self, holder: Any, key: str, name: str, get: Callable[[], Any], names: Any) -> None:
        thing = get()
        if (id(holder), key) not in self._watches:
            inside = {id(each): each for each in _everything_in(thing)}
            has_handle = any(isinstance(each, Captured) for each in inside.values())
            watch = _Watch(name, get, _fingerprint(thing), has_handle, bool(current().frames))
            self._watches[id(holder), key] = watch
            self._reached |= inside
        self.follow(thing, names)

    def check(self, written: Iterable[Input]) -> None:
        """Refuse what such code cannot have got right."""
        arrays = [each for each in self._reached.values() if isinstance(each, np.ndarray)]
        for entry in written:
            is_numpys = isinstance(entry.thing, np.ndarray)
            shares = is_numpys and any(np.may_share_memory(entry.thing, x) for x in arrays)
            if shares or id(entry.thing) in self._reached:
                raise CaptureError(
                    f"The function changes {entry.name}, which code that Python calls by itself, "
                    "such as an operator method, may read too. That code would not see the change. "
                    "Call it as a plain method."
                )
        for location, watch in self._watches.items():
            if location in current().slots or not watch.objection():
                continue
            has_handle = any(isinstance(x, Captured) for x in _everything_in(watch.get()))
            if watch.is_conditional or has_handle > watch.had_handle:
                raise CaptureError(
                    f"{watch.name} is changed by code that Python calls by itself, such as an "
                    "operator method, so a program cannot do that. Change it in a plain method."
                )
            current().has_side_effects = True

    def guard(self, guards: Guards) -> None:
        guards.objections += [each.objection for each in self._watches.values()]


def _is_wanted(frame: FrameType | None) -> bool:
    """Is this library code running for the user, and not for capture's own needs?"""
    while frame is not None and frame.f_globals.get("__name__") in _CONTAINERS:
        frame = frame.f_back
    if frame is None:
        return False
    return is_own_code(frame.f_globals) or frame.f_code.co_name in ("_call_unseen", "for_", "_in")


def _names_in(code: CodeType) -> frozenset[str] | None:
    """Return the attributes that this code may read, or None if it may read any."""
    return None if _READ_ANY_NAME & {*code.co_names} else frozenset([*code.co_names, code.co_name])


def _has_attributes(thing: Any) -> bool:
    """A library's modules and classes are taken to stay as they are."""
    if isinstance(thing, ModuleType):
        return is_own_code(vars(thing))
    kind = thing if isinstance(thing, type) else type(thing)
    if kind is not thing and kind.__module__ in (*_CONTAINERS, "types", "argparse"):
        return True
    module = sys.modules.get(kind.__module__)
    return is_own_code(vars(module) if module else {"__name__": kind.__module__})


def _all_names(thing: Any) -> list[str]:
    classes = (thing if isinstance(thing, type) else type(thing)).__mro__
    names = [*getattr(thing, "__dict__", ()), *(x for each in classes for x in vars(each))]
    return [name for name in names if not name.startswith("__")]


def _look_up(thing: Any, name: str) -> Any:
    """Get an attribute without running any of the user's code."""
    found = inspect.getattr_static(thing, name, None)
    if inspect.ismemberdescriptor(found) and not isinstance(thing, type):
        return getattr(thing, name, None)
    return found


def _everything_in(thing: Any) -> Iterator[Any]:
    todo, seen = [thing], set()
    while todo:
        if id(each := todo.pop()) not in seen:
            seen.add(id(each))
            yield each
            todo += items_of(each).values() if is_nest(each) else ()


def _fingerprint(thing: Any) -> Hashable:
    """Return something that changes if anything inside does, an array's elements too."""
    return (_outline(thing), *filter(None, map(_contents, _everything_in(thing))))


def _outline(thing: Any) -> Any:
    has_contents = is_nest(thing) or is_array(thing) or isinstance(thing, GENERATORS)
    return type(thing) if has_contents else key_of(thing, "", [])


def _contents(thing: Any) -> Hashable:
    if is_nest(thing):
        return tuple((repr(key), _outline(item)) for key, item in items_of(thing).items())
    if not (is_array(thing) or isinstance(thing, GENERATORS)):
        return None
    array = thing.numpy() if isinstance(thing, Tensor) else as_feed(thing)
    return array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).digest()
