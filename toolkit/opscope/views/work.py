"""The events that did work, which are kernels, copies and collectives. Here each is a *call*.

This says what a table calls one, and which of them share a row. `costs.py` adds those up.
"""

from collections.abc import Callable, Hashable

from opscope.core.errors import InvalidArgumentError, did_you_mean
from opscope.core.events import WORK, Event
from opscope.core.place import Place
from opscope.recording.one_kernel import name_of_kernel
from opscope.recording.timing import COPIES
from opscope.recording.trace import Trace


def calls_of(trace: Trace) -> list[Event]:
    return [event for event in trace.events if event.kind in WORK]


def kind_of(call: Event) -> str:
    if call.kind == "collective":
        return f"collective: {call.facts['name']}"
    if call.kind == "transform":
        return f"copy: {COPIES[call.facts['step']]}"
    return name_of_kernel(call)


def place_of(call: Event) -> str:
    return exact_place(call).whole.label


def exact_place(call: Event) -> Place:
    return Place(call.facts["after"].place if "after" in call.facts else call.facts["place"])


def module_of(call: Event) -> tuple[str, ...]:
    """A copy is in the layer of the op that asked for it."""
    return call.operation.module if call.operation else ()


def subject(event: Event) -> str:
    """Tell one op from the others of its kind: by what it copied or made, or else by its line."""
    names = (*event.inputs, *event.outputs) if event.kind != "kernel" else event.outputs
    if names:
        return f"%{names[0]}"
    return f"line {event.source.number}" if event.source else ""


def result_type(event: Event) -> str:
    """The type that the run gave, whose sizes the program may have left open."""
    return event.results[0].type if event.results else ""


def _site(event: Event) -> Hashable:
    """Eager calls from one line count as one op. Those of backward are apart, by forward op."""
    forward = event.call and event.call.forward
    return event.source and event.source[:2], forward and forward.name


_IN_COMMON: dict[str, Callable[[Event], Hashable]] = {
    "kind": kind_of,
    "op": lambda call: (kind_of(call), call.op or _site(call)),
    "module": module_of,
}
"""What calls must have in common to share a row. An eager call is known by its line."""

ROW_NAMES: dict[str, Callable[[Event], str]] = {
    "kind": kind_of,
    "op": lambda call: f"{kind_of(call)} {subject(call)}".strip(),
    "module": lambda call: "/".join(module_of(call)) or "(in no layer)",
}


def check_grouping(by: object) -> None:
    if not isinstance(by, str) or by not in ROW_NAMES:
        hint = did_you_mean(by, ROW_NAMES) if isinstance(by, str) else ""
        raise InvalidArgumentError(f"by is 'kind', 'op' or 'module', not {by!r}.{hint}")


def grouped(calls: list[Event], by: str, *more: Callable[[Event], Hashable]) -> list[list[Event]]:
    groups: dict[Hashable, list[Event]] = {}
    for call in calls:
        groups.setdefault(tuple(key(call) for key in (_IN_COMMON[by], *more)), []).append(call)
    return list(groups.values())
