"""The capture that is in progress: its builder, its open blocks, and what it has seen."""

import functools
import itertools
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CellType, FrameType, MethodType
from typing import Any, NamedTuple, ParamSpec, TypeVar

from opscope.capture.syntax.compiling import function_name
from opscope.capture.syntax.nodes import RESULT
from opscope.core.errors import CaptureError, OpscopeError, TripLimitError
from opscope.core.source import (
    GENERATED_PREFIX,
    SourceLine,
    calling_frame,
    calling_line,
    is_users,
    line_of,
)
from opscope.ir.program import Assignment, Provenance, Trip, Value
from opscope.ops.builder import Builder
from opscope.protocol.handle import Handle
from opscope.recording.layers import Layers
from opscope.simulation.present import PRESENT

MAX_OPS = 100_000

_P = ParamSpec("_P")
_R = TypeVar("_R")
_current: ContextVar["Capture | None"] = ContextVar("opscope_capture", default=None)
capturing = _current.get


def current() -> "Capture":
    capture = _current.get()
    if capture is None:
        raise CaptureError(
            "This value or function belongs to a capture that has ended. Return what you need "
            "from the captured function, rather than keeping it."
        )
    return capture


def unwatched(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """The hook of `unseen.py` slows every call, so it rests while capture does its own work."""

    @functools.wraps(function)
    def without_hook(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
        if not isinstance(hook := sys.getprofile(), MethodType):
            return function(*arguments, **keywords)
        sys.setprofile(None)
        try:
            return function(*arguments, **keywords)
        finally:
            sys.setprofile(hook)

    return without_hook


@dataclass
class Frame:
    """A block under a tensor condition. It is traced whether or not it would run.

    So its writes must be taken back afterwards. `saved` has the earlier state of each cell and slot
    that it wrote and that is older than it.
    """

    opened: int
    saved: dict[Any, Any] = field(default_factory=dict)


class Unbound(NamedTuple):
    """A variable that two paths could not agree on. Reading it is an error that says `why`."""

    cell: CellType
    name: str
    why: str


@dataclass
class Training:
    """What `gradients.py` notes of the function's own calls of `backward`."""

    calls_backward: bool = False
    holders: dict[Any, Any] = field(default_factory=dict)
    constants: set[Value] = field(default_factory=set)
    """The gradients that were made without `create_graph`."""

    released: set[Value] = field(default_factory=set)
    """What a backward has been through without `retain_graph`."""

    cuts: set[Value] = field(default_factory=set)
    """The loop values at which a backward inside their loop had to stop."""


class Capture:
    def __init__(
        self, function: Any, max_trips: int, guards: Any, unseen: Any, is_repeat: bool
    ) -> None:
        self.builder = Builder()
        self.max_trips = max_trips
        self.frames: list[Frame] = []
        self.tick = itertools.count().__next__
        """The clock by which frames are opened and cells and objects are born."""

        self.new_loop = itertools.count(1).__next__
        self.unrolled: tuple[Trip, ...] = ()
        """The present trip of each loop that is running in Python. See `unrolling.py`."""

        self.guards, self.unseen = guards, unseen
        self.layers = Layers(guards.name_of, self._assign_parameters)
        self.views: dict[tuple[str, int], Any] = {}
        """For a variable and the depth of its function: the cell, if it holds a view."""

        self.holders: dict[str, dict[int, Value]] = {}
        """For a variable and the depth of its function: the value that it was last given."""

        self.package = str(getattr(function, "__module__", "")).partition(".")[0]
        self.is_repeat = is_repeat
        """This call was traced before, so whatever it prints has been printed."""

        self.has_side_effects = self.has_visible_ops = self.has_print_ops = False
        self.slots: dict[tuple[int, Any], Any] = {}
        self.generators: dict[int, Any] = {}
        """The state of each random generator that the function made."""

        self.training = Training()
        self.mixes_precisions = False
        """Has autocast had a say? Then a float may have 16 bits on one path and 32 on another."""

        self.texts: set[str] = set()
        """The names of the lists of texts that it tokenized. See `strings.py`."""

        self.placeholders: list[tuple[Any, str]] = []
        """Each value that was put into text, and its format."""

        # For `raising.py`: the latest `raise` and its line, the open `try`s, and the `fail` ops.
        self.raised: tuple[Exception | None, Provenance] = None, Provenance()
        self.handlers: list[Any] = []
        self.errors: dict[Any, Any] = {}

        self.fixed: Provenance | None = None
        """What to credit while no line of the user's is running."""

        self.unset: dict[int, Unbound] = {}
        """The variables that were left unbound at the end of a block, by their cells' ids."""

        self._made: dict[int, tuple[Any, int]] = {}
        self._sealed: dict[int, tuple[Any, str]] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        was_capturing, PRESENT.is_capturing = PRESENT.is_capturing, True
        try:
            yield
        except Exception as error:
            raise self.explained(error)  # noqa: B904
        finally:
            _current.reset(token)
            PRESENT.is_capturing = was_capturing
            self.layers.stop()
            for slot in self.slots.values():
                if slot.is_outside:
                    slot.state = slot.real

    @contextmanager
    def crediting(self, provenance: Provenance) -> Iterator[None]:
        before, self.fixed = self.fixed, provenance
        yield
        self.fixed = before

    @contextmanager
    def frame(self, opened: int) -> Iterator[Frame]:
        self.frames.append(frame := Frame(opened))
        try:
            yield frame
        except Exception as error:
            raise self.explained(error)  # noqa: B904
        finally:
            self.frames.pop()
            for cell, state in frame.saved.items():
                cell.state = state

    def assign(self, variable: str, value: Value, depth: int, is_lost: bool = False) -> None:
        """A block may not run, so its name for an older value counts only by the block's result."""
        first = next((each.order for each in value.assignments if not each.is_lost), None)
        if variable.startswith(GENERATED_PREFIX):
            return
        if first is None or not self.frames or first > self.frames[-1].opened:
            value.assignments += (Assignment(variable, self.tick(), depth, is_lost),)
            self.holders.setdefault(variable, {})[depth] = value

    def lapse(self, variable: str, depth: int) -> None:
        """After `y = 0`, `y` no longer means its last value."""
        if (value := self.holders[variable].get(depth)) is not None:
            self.assign(variable, value, depth, is_lost=True)
            del self.holders[variable][depth]

    def outdate_views(self, cell: Any, written: Value) -> None:
        """A write changes the variables that are views too, but no op says to what."""
        for variable, depth in (key for key, viewed in self.views.items() if viewed is cell):
            written.assignments += (Assignment(variable, self.tick(), depth, is_lost=True),)

    def _assign_parameters(self, frame: FrameType, depth: int) -> None:
        code, variables = frame.f_code, frame.f_locals
        for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
            if isinstance(thing := variables.get(name), Handle):
                content = thing._own if thing._step else thing._cell.state.content
                if isinstance(content, Value):
                    self.assign(name, content, depth)

    def present(self) -> Provenance:
        """Return the line that the user's code is at, and the layers and trips that it is in."""
        if (frame := calling_frame()) is None:
            return Provenance()
        line = line_of(frame, frame.f_lineno)._replace(function=function_name(frame.f_code))
        return Provenance(str(line), line, self.layers.module_at(frame), self.unrolled)

    def here(self) -> Builder:
        """Return the builder, set to credit new ops to the user's present line."""
        builder = self.builder
        builder.provenance = self.fixed or self.present()
        if len(builder.names.taken) > MAX_OPS:
            raise TripLimitError(
                f"The capture passed {MAX_OPS:,} ops. A loop with a Python condition is unrolled, "
                "and this one may never end, or end only after more than max_trips. To keep it a "
                "loop, make its count a NumPy integer that is passed in."
            )
        return builder

    # A change to an object need not be taken back if no tensor condition came in between.

    def note_made(self, thing: Any, at: int | None = None) -> Any:
        self._made.setdefault(id(thing), (thing, self.tick() if at is None else at))
        return thing

    def was_made(self, thing: Any) -> bool:
        return id(thing) in self._made

    def is_safe_to_change(self, thing: Any) -> bool:
        """Is there no open tensor condition, or was the thing made under the innermost one?"""
        made = self._made.get(id(thing), (None, -1))[1]
        return not self.frames or made > self.frames[-1].opened

    def seal(self, thing: Any, why: str) -> None:
        """Forbid any change to this object. `why` says whose it is."""
        self._sealed[id(thing)] = (thing, why)

    def why_sealed(self, thing: Any) -> str:
        return self._sealed.get(id(thing), (None, ""))[1]

    def explained(self, error: Exception) -> Exception:
        """Return the error that the user should see. It quotes their line."""
        if getattr(error, "quotes_source", False):
            return error
        new = self._translated(error)
        if new is None:
            return error  # the function itself would have raised this
        line = (self.fixed and self.fixed.source) or _last_user_line(error)
        if line is not None and str(line) not in str(new):
            new.args = (f"{new}\n  at {line}",)
        new.quotes_source = True  # type: ignore[attr-defined]
        new.__cause__ = error.__cause__ if new is error else error
        return new

    def _translated(self, error: Exception) -> Exception | None:
        if why := self.why_unset(error):
            return CaptureError(why)
        if isinstance(error, RecursionError):
            return CaptureError(
                "The calls nest too deep. Capture follows both ways of a tensor condition, so a "
                "recursion that only a tensor ends never ends. Write it as a loop."
            )
        if isinstance(error, OpscopeError):
            return error
        if isinstance(error, TypeError) and _raised_in_opscope(error):
            return CaptureError(f"This call cannot be captured: {error}")
        if self.frames and error is not self.raised[0]:
            return CaptureError(
                f"{error!r} was raised under a tensor condition. Capture follows every path, even "
                "one that no run takes. Mend it, or make the condition a Python one."
            )
        return None

    def why_unset(self, error: BaseException | None) -> str:
        quoted = re.findall(r"'(\w+)'", str(error)) if isinstance(error, NameError) else []
        reasons = [f"{spoken(x.name)} {x.why}." for x in self.unset.values() if x.name in quoted]
        return reasons[-1] if reasons else ""


def spoken(name: str) -> str:
    return {RESULT: "The return value", "": "This expression"}.get(name, f"The variable {name}")


def _raised_in_opscope(error: Exception) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__")).startswith("opscope.")


def _last_user_line(error: Exception) -> SourceLine | None:
    """A line of an installed package, such as SciPy, will do only if there is no other."""
    steps = reversed(list(traceback.walk_tb(error.__traceback__)))
    users = [each for each in steps if is_users(each[0])]
    users.sort(key=lambda each: is_installed(each[0].f_globals))
    return line_of(*users[0]) if users else calling_line()


def is_installed(module_globals: dict[str, Any]) -> bool:
    return "-packages" in str(module_globals.get("__file__"))
