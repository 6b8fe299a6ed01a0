"""Turn the events of a run into a trace, noting with each how the scope changed."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from opscope.core.events import Change, Event
from opscope.core.summary import Summary, summarize
from opscope.ir.program import Note, Program
from opscope.recording.memory import Memory
from opscope.recording.timeline import Limits, Timeline
from opscope.recording.trace import Trace
from opscope.scope.scope import Scope
from opscope.scope.snapshot import ScopeState
from opscope.scope.variable import Variable


class Recorder:
    def __init__(self, limits: Limits) -> None:
        self.timeline = Timeline(limits)
        self.memory = Memory()
        self.counts: Counter[str] = Counter()
        self.bytes_moved = 0
        self.homes: dict[Variable, tuple[int, str]] = {}
        """For each variable that is followed: the number of its scope, and its name."""

        self._start = ScopeState("root", {})
        self._scopes_followed = 0

    def follow(self, root: Scope, kid: Scope) -> None:
        """Follow the root's own variables and one kid's whole tree, from their present state."""
        self._start = self._state(root, [kid])

    def changed(self, variables: Iterable[Variable], **how: bool) -> tuple[Change, ...]:
        """Look at variables that were just written. `how` is for `Memory.update`."""
        return tuple(Change(*self.homes[each], self._describe(each, **how)) for each in variables)

    def record(self, event: Event, op: Any) -> None:
        event.op = op
        event.live_bytes = self.memory.live
        self.counts[event.kind] += 1
        if event.kind == "transform" and event.facts["step"] == "device":
            self.bytes_moved += event.nbytes
        self.timeline.add(event)

    def finish(self, program: Program, notes: Sequence[tuple[str, Note]], outputs: Any) -> Trace:
        return Trace(
            programs=[program],
            events=self.timeline.close(),
            outputs=outputs,
            start=self._start,
            notes=notes,
            counts=self.counts,
            bytes_moved=self.bytes_moved,
            peak_bytes=self.memory.peak,
            peak_bytes_by_place=self.memory.peak_by_place,
        )

    def _state(self, scope: Scope, kids: Sequence[Scope]) -> ScopeState:
        number, self._scopes_followed = self._scopes_followed, self._scopes_followed + 1
        state = ScopeState(scope.name, {})
        for name, variable in scope.local_vars().items():
            self.homes[variable] = (number, name)
            state.variables[name] = self._describe(variable, resident=True)
        state.kids = [self._state(kid, kid.kids) for kid in kids]
        return state

    def _describe(self, variable: Variable, **how: bool) -> Summary | None:
        self.memory.update(variable, variable.value, **how)
        if variable.value is None:
            return None
        buffer = self.memory.held.get(variable)
        return summarize(variable.value, buffer.number if buffer else None)
