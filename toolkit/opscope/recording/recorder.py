"""Turn events into a trace, noting with each how the scopes changed."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from opscope.core.errors import InvalidTypeError, OpscopeError
from opscope.core.events import (
    Change,
    Event,
    Listener,
    Reason,
    heard_by,
    listener,
    unheard,
)
from opscope.core.payloads import DenseTensor
from opscope.core.source import calling_line
from opscope.core.summary import Summary
from opscope.ir.program import Note, Program
from opscope.recording.memory import Memory
from opscope.recording.timeline import Limits, Timeline
from opscope.recording.trace import Trace
from opscope.scope.scope import Scope
from opscope.scope.snapshot import ScopeState, summarize
from opscope.scope.variable import Variable


def active_recorder() -> "Recorder | None":
    current = listener()
    while current is not None and not isinstance(current, Recorder):
        current = current.outer
    return current


def trace(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Trace:
    """Call the function, and record all that it does: eager ops, programs, and backward."""
    if not callable(function):
        raise InvalidTypeError(
            f"trace takes a function and its arguments, not {type(function).__name__}. "
            "To trace a program, use Executor(program).trace(feeds)."
        )
    return record(lambda: function(*arguments, **keywords), Limits())


def record(function: Callable[[], Any], limits: Limits) -> Trace:
    recorder = Recorder(limits)
    with heard_by(recorder):
        try:
            return recorder.finish(function())
        except OpscopeError as error:
            recorder.note_failure(error)
            error.trace = recorder.finish(None)
            raise


class Recorder(Listener):
    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self.timeline = Timeline(limits)
        self.memory = Memory()
        self.homes: dict[Variable, tuple[int, str]] = {}
        """For each variable that is followed: the number of its scope, and its name."""

        self.freed: dict[Variable, Event] = {}
        self._counts: Counter[str] = Counter()
        self._bytes_moved = 0
        self._programs: dict[Program, Sequence[tuple[str, Note]]] = {}
        self._states: dict[Scope, ScopeState] = {}
        self._numbers: dict[Scope, int] = {}
        self._dead_tensors: list[weakref.ref[DenseTensor]] = []
        self._last_failure: OpscopeError | None = None

    def add_program(self, program: Program, notes: Sequence[tuple[str, Note]]) -> None:
        self._programs[program] = notes

    def follow(self, scope: Scope, with_kids: bool = True) -> None:
        """Follow a scope from its present state, and its ancestors' own variables too."""
        if scope.parent is not None and scope not in self._states:
            self.follow(scope.parent, with_kids=False)
        if scope not in self._states:
            self._numbers[scope] = len(self._states)
            self._states[scope] = ScopeState(scope.name, {})
            if scope.parent is not None:
                self._states[scope.parent].kids.append(self._states[scope])
        with unheard():  # looking takes locks, which are no part of what is recorded
            variables, kids = scope.local_vars(), scope.kids
        for name, variable in variables.items():
            if variable not in self.homes:
                self.homes[variable] = (self._numbers[scope], name)
                content = self._describe(variable, resident=variable.persistable)
                self._states[scope].variables[name] = content
        for kid in kids if with_kids else ():
            self.follow(kid)

    def is_following(self, scope: Scope) -> bool:
        return scope in self._states

    def changed(self, variables: Iterable[Variable], **how: bool) -> tuple[Change, ...]:
        """Look at variables that were just written. `how` is for `Memory.update`."""
        return tuple(Change(*self.homes[each], self._describe(each, **how)) for each in variables)

    def take_emitted(self) -> list[Event]:
        """Return what lower layers, such as transforms, have said since the last call."""
        taken = self.events[:]
        self.events.clear()
        return taken

    def record(self, event: Event, op: Any = None) -> None:
        event.op = op
        event.source = event.source or getattr(op, "source", None)
        event.live_bytes = self.memory.live
        self._counts[event.kind] += 1
        if event.kind == "transform" and event.facts["step"] == "device":
            self._bytes_moved += event.nbytes
        self.timeline.add(event)

    def made(self, results: Sequence[DenseTensor] = ()) -> None:
        """Record what happened outside any program. The results count as live until they go."""
        while self._dead_tensors:
            self.memory.update(self._dead_tensors.pop(), None)
        for payload in results:
            if weakref.ref(payload) not in self.memory.held:
                self.memory.update(weakref.ref(payload, self._dead_tensors.append), payload.array)
        for event in self.take_emitted():
            event.source = calling_line()
            self.record(event)

    def note_failure(self, error: OpscopeError) -> None:
        if error is not self._last_failure:
            self._last_failure = error
            self.timeline.close()
            self.made()
            self.record(Event("error", Reason("{message}", message=str(error))), error.op)

    def finish(self, outputs: Any) -> Trace:
        self.made()
        events, start = self.timeline.close(), self._renumbered_start()
        return Trace(
            programs=list(self._programs),
            events=events,
            outputs=outputs,
            start=start,
            notes=[note for notes in self._programs.values() for note in notes],
            counts=self._counts,
            bytes_moved=self._bytes_moved,
            peak_bytes=self.memory.peak,
            peak_bytes_by_place=self.memory.peak_by_place,
        )

    def _renumbered_start(self) -> ScopeState:
        """Scopes were numbered as they turned up. A trace numbers them as a walk meets them."""
        inner = {id(kid) for state in self._states.values() for kid in state.kids}
        roots = [state for state in self._states.values() if id(state) not in inner]
        start = roots[0] if len(roots) == 1 else ScopeState("all", {}, roots)
        walked = {id(state): number for number, state in enumerate(start.walk())}
        new = [walked[id(state)] for state in self._states.values()]
        if new != list(range(len(new))):
            for event in self.timeline.close():
                event.changes = tuple(x._replace(scope=new[x.scope]) for x in event.changes)
        return start

    def _describe(self, variable: Variable, **how: bool) -> Summary | None:
        self.memory.update(variable, variable.value, **how)
        if variable.value is None:
            return None
        buffer = self.memory.held.get(variable)
        if buffer is None:
            return summarize(variable.value)
        summary = summarize(variable.value, buffer.number, buffer.nbytes)
        return summary._replace(resident=True) if buffer.resident else summary
