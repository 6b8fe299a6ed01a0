"""What a captured function reads from outside: globals, closure variables and attributes.

Each such read gets a *guard*, which reads it again before every later call. The arrays that it
finds are fed to the program. Everything else was built into the program, so if any of that has
changed, the function is captured again.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from opscope.capture.inputs import Inputs
from opscope.capture.keys import Identity, Opening, Parts, describe, difference, key_of, orders_of
from opscope.capture.state import unwatched
from opscope.capture.syntax.private_names import cell_prefix
from opscope.ops.strings import are_texts

Purpose = Literal["read", "update", "append"]
"""Why the function wants a value: `n += 1` and `log.append(1)` do not depend on what it is."""


@dataclass(eq=False)
class Guard:
    name: str
    get: Callable[[], Any]
    key: Any
    was: str
    inputs: range
    """The numbers of the inputs in it."""

    purpose: Purpose
    is_checked: bool = True

    @property
    def is_tally(self) -> bool:
        """Is it a variable, and no attribute, that the function adds to and never looks at?"""
        return self.purpose != "read" and self.name.isidentifier()

    def check(self, parts: Parts, opening: Opening) -> str:
        """Say what has changed. If nothing has, add what it finds to the call's parts."""
        try:
            now = self.get()
        except (NameError, AttributeError):
            return f"{self.name} has gone"
        if type(self.key) is Identity and now is self.key.thing:  # as most are: functions, objects
            return ""
        if not self.is_checked:
            if self.inputs:  # they go unread, but later parts must keep their numbers
                parts += [(self.name, now), *[("", None)] * (len(self.inputs) - 1)]
            return "" if type(now) is self.key else f"{self.name} {difference(self.was, now)}"
        if key_of(now, self.name, parts, opening) != self.key:
            return f"{self.name} {difference(self.was, now)}"
        return ""

    def relax(self, kind: type) -> None:
        """The program does not depend on this value after all, as long as it is of this class."""
        self.is_checked, self.key = False, kind


class Reading(NamedTuple):
    """What was at a location, what the function was shown in its place, and the guard on it."""

    thing: Any
    shown: Any
    guard: Guard


class Guards:
    def __init__(self, opening: Opening) -> None:
        self.opening = opening
        self.inputs = Inputs(opening)
        self.guards: list[Guard] = []
        self.objections: list[Callable[[], str]] = []
        """Each says why the capture cannot be used again, or returns nothing."""

        self.names: dict[int, str] = {}
        """How the source refers to each outside object, for naming its attributes."""

        self.seen: dict[Hashable, Reading] = {}
        """Each location that was read."""

        self.ids: dict[int, int] = {}
        """For each input whose `id` the function has asked for: that `id`."""

        self.orders: dict[int, str] = {}
        """For each input whose order in memory has mattered: the orders it is contiguous in."""

        self._changed: dict[int, Any] = {}

    @unwatched
    def read(
        self, location: Hashable, name: str, get: Callable[[], Any], purpose: Purpose = "read"
    ) -> Any:
        """Return what the function should see of an outside value."""
        thing = get()
        before, shown, guard = self.seen.get(location, (None, None, None))
        if guard is not None and before is thing and (guard.is_checked or purpose == "append"):
            guard.purpose = purpose if purpose == guard.purpose else "read"
            return shown
        if id(thing) in self._changed:
            self.never_reuse(f"it reads {name}, which it also changes")
        start, parts = len(self.inputs.all), Parts()
        if purpose == "append" and type(thing) is list and self.inputs.behind(thing) is None:
            key, shown, is_checked = list, self.inputs.show_tail(thing, name), False
        else:
            key, is_checked = key_of(thing, name, parts, self.opening), True
            shown = self.inputs.show(thing, name, parts)
        numbers = range(start, len(self.inputs.all))
        guard = Guard(name, get, key, describe(thing), numbers, purpose, is_checked)
        self.guards.append(guard)
        self.seen[location] = Reading(thing, shown, guard)
        return shown

    def name_of(self, thing: Any) -> str:
        entry = self.inputs.behind(thing)
        return entry.name if entry else self.names.get(id(thing), _class_name(thing))

    def never_reuse(self, why: str) -> None:
        self.objections.append(lambda: why)

    def note_change(self, container: Any) -> None:
        self._changed[id(container)] = container

    def why_stale(self, parts: Parts) -> str:
        """Say why the capture cannot be used again. If it can, complete the call's parts."""
        for guard in self.guards:
            if why := guard.check(parts, self.opening):
                return why
        for (a, b), were_one in self.identities.items():
            if (parts[a][1] is parts[b][1]) != were_one:
                now = "no longer" if were_one else "now"
                return f"{parts[a][0]} and {parts[b][0]} are {now} one object"
        for number, orders in self.orders.items():
            if orders_of(parts[number][1]) != orders:
                return f"{parts[number][0]} now lies in memory in another order"
        for number, was in self.ids.items():
            if id(parts[number][1]) != was:
                return f"{parts[number][0]} is another object, and the function asks for its id"
        for objection in self.objections:
            if why := objection():
                return why
        return ""

    def finish(self) -> None:
        """Let go of the data of the call that was captured."""
        self.identities, self.numbers = self.inputs.identities, set(self.inputs.numbers)
        self.numbers.update(each.name for each in self.inputs.all if are_texts(each.thing))
        del self.inputs, self.seen, self._changed


def _class_name(thing: Any) -> str:
    return (thing if isinstance(thing, type) else type(thing)).__name__


def location_of_name(get: Any) -> tuple[Any, str, str]:
    """`get` is `lambda: name`. Return the cell or the globals that hold it, its key, its name."""
    code = get.__code__
    key = (code.co_freevars or code.co_names)[0]
    holder = get.__closure__[0] if get.__closure__ else get.__globals__
    return holder, key, key.removeprefix(cell_prefix(code))
