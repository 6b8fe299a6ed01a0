"""A *slot* is a place for one Python value: an attribute, an entry of a dict, or an outer variable.

    if loss < self.best:
        self.best = loss

Capture really makes this assignment, with a handle, so that all later code sees it. The slot
remembers what was there. A tensor condition takes the assignment back and joins the paths, as it
does for a local variable. And when the capture ends, an outside object gets its own value again.
"""

from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any

from opscope.capture.guards import Purpose, location_of_name
from opscope.capture.joining import NEVER_SET, Unset
from opscope.capture.nests import base_of
from opscope.capture.state import current
from opscope.capture.values import Captured
from opscope.core.errors import CaptureError


class Slot:
    def __init__(self, holder: Any, key: Any, name: str, is_entry: bool) -> None:
        self.holder, self.key, self.name, self.is_entry = holder, key, name, is_entry
        self.born = current().tick()
        self.is_outside = not current().was_made(holder)
        self.real = self.shown = self.state
        """What was there before the capture, and what the function was shown of that."""

        self.is_assigned = False
        self.is_conditional = False

    @property
    def state(self) -> Any:
        return load(self.holder, self.key, self.is_entry)

    @state.setter
    def state(self, value: Any) -> None:
        store(self.holder, self.key, self.is_entry, value)

    def get(self) -> Any:
        return self.state

    def about_to_change(self) -> None:
        capture = current()
        if not capture.is_safe_to_change(self.holder):
            if not self.is_assigned:  # the other path keeps the old value, so now that matters
                self.state = self.shown = self._old_value()
                self.is_assigned = True
            capture.frames[-1].saved.setdefault(self, self.state)
            self.is_conditional = True

    def assign(self, value: Any) -> None:
        self.about_to_change()
        self.state, self.is_assigned = value, True

    def set(self, value: Any) -> None:
        """Take what the paths of a tensor condition were joined to."""
        unsure = value.unsure if isinstance(value, Captured) else None
        may_lack = unsure and unsure.why == NEVER_SET and isinstance(self.holder, dict)
        if isinstance(value, Unset) and value.why:
            raise CaptureError(f"{self.name} {value.why}.")
        if may_lack and not self.is_outside:
            raise CaptureError(
                f"{self.name} is not set on every path. Give the dict that key first."
            )
        self.assign(value)

    def _old_value(self) -> Any:
        holder, key = self.holder, self.key
        get: Callable[[], Any] = partial(load, holder, key, True)
        if not self.is_entry:  # what the class has counts too
            get = partial(getattr, holder, key, Unset())
        if not self.is_outside:
            return get()
        if isinstance(get(), Unset):
            guards, question = current().guards, f"whether {self.name} is unset"
            guards.read((id(holder), "lacks", key), question, lambda: isinstance(get(), Unset))
            return Unset()
        return current().guards.read((id(holder), key), self.name, get)


def load(holder: Any, key: Any, is_entry: bool) -> Any:
    """Return what the holder itself has there. What its class has does not count."""
    if isinstance(holder, CellType):
        return Unset() if _is_empty(holder) else holder.cell_contents
    if is_entry:
        return dict.get(holder, key, Unset())
    if hasattr(getattr(type(holder), key, None), "__set__") or not hasattr(holder, "__dict__"):
        return getattr(holder, key, Unset())
    return vars(holder).get(key, Unset())


def _is_empty(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return True
    return False


def store(holder: Any, key: Any, is_entry: bool, value: Any) -> None:
    """Assign, or delete for `Unset`. The user's own `__setattr__` has had its turn already."""
    if isinstance(holder, CellType):
        key, is_entry = "cell_contents", False
    kind: Any = type(holder)
    if is_entry:
        kind = base_of(kind)
    elif isinstance(kind.__setattr__, FunctionType):
        kind = object
    if not isinstance(value, Unset):
        (kind.__setitem__ if is_entry else kind.__setattr__)(holder, key, value)
    elif not isinstance(load(holder, key, is_entry), Unset):
        (kind.__delitem__ if is_entry else kind.__delattr__)(holder, key)


def slot_at(holder: Any, key: Any, is_entry: bool = False, name: str = "") -> Slot:
    capture = current()
    if not name:
        whose = capture.guards.name_of(holder)
        is_nameless = capture.was_made(holder) and capture.guards.inputs.behind(holder) is None
        name = f"The entry {key!r}" if is_nameless and is_entry else f"{whose}.{key}"
    if isinstance(holder, ModuleType):  # its attributes are its functions' globals
        holder, is_entry = vars(holder), True
    if (id(holder), key) not in capture.slots:
        capture.slots[id(holder), key] = Slot(holder, key, name, is_entry)
    slot: Slot = capture.slots[id(holder), key]
    return slot


def read_outside(
    holder: Any, key: Any, name: str, get: Callable[[], Any], purpose: Purpose = "read"
) -> Any:
    """Read a variable or an attribute of the outside, unless the function has assigned it."""
    capture = current()
    location = id(vars(holder) if isinstance(holder, ModuleType) else holder), key
    slot = capture.slots.get(location)
    if slot is None or not slot.is_assigned:
        return capture.guards.read(location, name, get, purpose)
    if location in capture.guards.seen and purpose == "read":
        capture.guards.seen[location].guard.purpose = purpose
    return get()


def outer(get: Callable[[], Any], purpose: Purpose = "read") -> Any:
    """A global or a closure variable is read. `get` is `lambda: name`."""
    holder, key, name = location_of_name(get)
    return read_outside(holder, key, name, get, purpose)


def own(get: Callable[[], Any]) -> None:
    """A function has a local variable that one of its inner functions calls `nonlocal`."""
    current().note_made(location_of_name(get)[0])


def before_rebinding(get: Callable[[], Any]) -> None:
    _slot_of(get).about_to_change()


def rebound(get: Callable[[], Any]) -> None:
    _slot_of(get).is_assigned = True


def _slot_of(get: Callable[[], Any]) -> Slot:
    holder, key, name = location_of_name(get)
    return slot_at(holder, key, is_entry=True, name=name)
