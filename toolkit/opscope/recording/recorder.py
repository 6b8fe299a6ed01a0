"""Turn events into a trace, noting with each how the scopes changed."""

import weakref
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any, NoReturn

from opscope.core.errors import OpscopeError
from opscope.core.events import Change, Event, Listener, Reason, listener, unheard
from opscope.core.payloads import OTHER_TENSORS, sample_of
from opscope.core.source import SourceLine, calling_line
from opscope.core.summary import Summary
from opscope.ir.program import Note, Operation, Program
from opscope.recording.contents import Contents, Keeper
from opscope.recording.eager_watch import EagerWatch
from opscope.recording.memory import Buffer, Memory, Origin
from opscope.recording.nonfinite import Finder, Seen
from opscope.recording.timeline import Limits, Timeline
from opscope.recording.timing import Timing
from opscope.recording.trace import Trace
from opscope.recording.watchpoints import Stopped, Watchpoints
from opscope.scope.scope import Scope
from opscope.scope.snapshot import ScopeState, summarize
from opscope.scope.variable import Variable


def active_recorder() -> "Recorder | None":
    current = listener()
    while current is not None and not isinstance(current, Recorder):
        current = current.outer
    return current


def eager_watch() -> EagerWatch | None:
    recorder = active_recorder()
    return None if recorder is None else recorder.eager


def catch_up() -> None:
    """If a trace is recording, give it what has been emitted outside any op."""
    if (recorder := active_recorder()) is not None:
        recorder.catch_up()


class Recorder(Listener):
    """`top` is the frame that calls the traced function."""

    def __init__(self, limits: Limits, watchpoints: Watchpoints, top: FrameType) -> None:
        super().__init__()
        self.timeline, self.memory = Timeline(limits), Memory()
        self.timing = Timing(partial(getattr, self.memory, "now"))
        self.watchpoints, self.eager = watchpoints, EagerWatch(self, top)
        self.homes: dict[Variable, tuple[int, str]] = {}
        """For each variable that is followed: the number of its scope, and its name."""

        self.shown: dict[Variable, Summary | None] = {}
        self.aliases: dict[Variable, str] = {}
        self.freed: dict[Variable, Event] = {}
        self._keeper, self._finder = Keeper(limits.max_bytes), Finder()
        self._borrowed: dict[int, list[weakref.ref[Contents]]] = defaultdict(list)
        self._counts: Counter[str] = Counter()
        self._bytes_moved = 0
        self._is_starting = False
        self._programs: dict[Program, Sequence[tuple[str, Note]]] = {}
        self._states: dict[Scope, ScopeState] = {}
        self._numbers: dict[Scope, int] = {}
        self._failure: tuple[weakref.ref[OpscopeError], Event] | None = None
        self._stop: Event | None = None
        self._keep = watchpoints.keep

    def hear(self, event: Event) -> None:
        self.timing.hear(event)
        super().hear(event)

    def add_program(self, program: Program, notes: Sequence[tuple[str, Note]]) -> None:
        self._programs[program] = notes
        self.timeline.unrolled.add(program.block)

    def start_run(self) -> None:
        self.timeline.unrolled.start_run()
        self._is_starting = True

    def begin(self, op: Operation) -> None:
        """An op is about to run. It may be the first of a trip that capture unrolled."""
        for event in self.timeline.unrolled.starting(op, self.timeline.trips):
            self.record(event, event.op)

    def follow(self, scope: Scope, with_kids: bool = True, derived: Container[str] = ()) -> None:
        """Follow a scope from its present state, and its ancestors' own variables too.

        `derived` names the weights that a pass computed from the user's, which are in the root.
        """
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
                origin = Origin.DERIVED if name in derived else Origin.CONSTANT
                origin = Origin.WEIGHT if scope.parent is None else origin
                [change] = self.changed(
                    [variable], origin if variable.persistable else Origin.CALLER
                )
                self._states[scope].variables[name] = change.content
        for kid in kids if with_kids else ():
            self.follow(kid)

    def is_following(self, scope: Scope) -> bool:
        return scope in self._states

    def changed(
        self, variables: Iterable[Variable], origin: Origin = Origin.RUN, is_new: bool = False
    ) -> tuple[Change, ...]:
        """Look at variables that were just set. With `is_new`, so were their numbers."""
        changes = []
        for variable in variables:
            data, summary = variable.value, None
            buffer = self.memory.update(variable, data, origin)
            if data is not None:
                is_lasting, alias = variable.owner is not None, self.aliases.get(variable, "")
                summary = self.describe(data, buffer, is_new, is_lasting, alias)
            self.shown[variable] = summary
            changes.append(Change(*self.homes[variable], summary))
        return tuple(changes)

    def _describe_stored(self, data: Any) -> Summary:
        """Of a tensor that is not dense, a trace keeps the entries that are stored."""
        parts = [(self.memory.meet(part, Origin.RUN), part.nbytes) for part in data.parts()]
        stored = replace(data.stored(), buffers=tuple((x.number, size) for x, size in parts))
        contents, life = self._keeper.contents(sample_of(data)), parts[0][0].life if parts else None
        summary = summarize(data)._replace(stored=stored, contents=contents, life=life)
        if not stored.pieces:
            return summary
        # The pieces of a tensor on a mesh come and go together, so the first one's buffer stands
        # for them all. Only the sizes are each one's own.
        buffers = [buffer for buffer, _ in parts]
        pieces = tuple(
            piece._replace(summary=piece.summary._replace(life=buffer.life))
            for piece, buffer in zip(stored.pieces, buffers, strict=True)
        )
        return summary._replace(
            stored=replace(stored, pieces=pieces),
            buffer=buffers[0].number,
            buffer_bytes=sum(buffer.nbytes for buffer in buffers),
            resident=life is None and buffers[0].origin is not Origin.RUN,
        )

    def describe(
        self,
        data: Any,
        buffer: Buffer | None,
        is_new: bool = False,
        is_lasting: bool = False,
        alias: str = "",
    ) -> Summary:
        if type(data) in OTHER_TENSORS:
            return self._describe_stored(data)._replace(alias=alias)
        if buffer is None or not buffer.number:
            return summarize(data)._replace(alias=alias)
        # Lasting data never changes, so a reference is as good as a copy. But it keeps the buffer
        # alive, and so it is only for one that no count of live bytes includes.
        buffer.is_lasting |= is_lasting
        is_resident = buffer.life is None and buffer.origin is not Origin.RUN
        is_borrowed = buffer.is_lasting and is_resident
        contents = self._keeper.contents(data, is_new, is_borrowed)
        if is_borrowed:
            self._borrowed[buffer.number].append(weakref.ref(contents))
        summary = summarize(data, buffer.number, buffer.nbytes)
        return summary._replace(
            resident=is_resident, alias=alias, contents=contents, life=buffer.life
        )

    def stop_borrowing(self, array: Any) -> None:
        """The array's buffer is about to be written to."""
        buffer = self.memory.meet(array, Origin.CALLER)
        buffer.is_lasting = False
        for reference in self._borrowed.pop(buffer.number, ()):
            if (contents := reference()) is not None:
                contents.own()

    def take_emitted(self) -> list[Event]:
        """Return what lower layers, such as transforms, have said since the last call."""
        taken = self.events[:]
        self.events.clear()
        return taken

    def record(self, event: Event, op: Any = None) -> None:
        event.op = op
        if op is not None:
            event.starts_run, self._is_starting = self._is_starting, False
        event.source = event.source or getattr(op, "source", None)
        event.serial, event.live_bytes = self.memory.now, self.memory.live
        self.timing.record(event)
        self.memory.now += 1
        self._counts[event.kind] += 1
        if event.kind == "transform" and event.facts["step"] == "device":
            self._bytes_moved += event.nbytes
        elif event.kind == "collective":
            self._bytes_moved += event.nbytes * event.facts["ranks"]
        self.timeline.add(event)

    def catch_up(self, is_thorough: bool = False) -> None:
        """Take note of what the user's own Python has done since the last op."""
        if self._stop is not None:  # a bare `except` has swallowed it
            raise Stopped
        self.timing.catch_up()
        self.eager.look(is_thorough)
        self.memory.sweep()
        self.eager.sweep()
        for event in self.take_emitted():
            event.source = calling_line()
            self.record(event)

    def look_for_flaws(self, event: Event, inputs: Sequence[Seen], results: Sequence[Seen]) -> None:
        if self._finder.inspect(event, inputs, results):
            self.timeline.pin()

    def stop(self, event: Event, op: Any = None) -> NoReturn:
        self._stop = event
        self.timeline.pin()
        self.record(event, op)
        raise Stopped

    def note_program_failure(self, error: OpscopeError) -> None:
        """The run's variables have been emptied by now. The event shows them as they were."""
        event = Event("error", Reason("{message}", message=str(error)))
        self._failure = weakref.ref(error), event
        for each in (*self.take_emitted(), event):
            self.record(each, error.op)
        self.timeline.pin()
        self.timeline.close()

    def note_failure(self, chain: Sequence[BaseException], line: SourceLine | None) -> None:
        """The first error of the chain has ended the run, at this line of the user's."""
        error, (earlier, event) = chain[0], self._failure or (lambda: None, None)
        said = str(error) if isinstance(error, OpscopeError) else f"{type(error).__name__}: {error}"
        reason = Reason("{message}", message=said.removesuffix(": "))
        is_told = event is not None and event.serial == self.memory.now - 1
        self.watchpoints = Watchpoints()
        with suppress(Stopped):
            self.catch_up(is_thorough=True)
        if event is not None and is_told and any(earlier() is each for each in chain):
            event.decision = reason  # a failed `assert` in a program is raised again as itself
            event.source = event.source or line
            return
        event, call = Event("error", reason, source=line), self.eager.running
        if call is not None and (call.is_backward or call.source == line):
            ending = ", in backward for {forward}." if call.forward else "."
            template = "{message}\nThe op was {call}" + ending
            event.decision = Reason(template, **reason.facts, call=call, forward=call.forward)
            self.eager.record(event, call, call.operands, [])
        else:
            self.record(event)

    def finish(self, outputs: Any) -> Trace:
        events, start = self.timeline.close(), self._renumbered_start()
        trace = Trace(
            programs=list(self._programs),
            events=events,
            outputs=outputs,
            start=start,
            notes=[note for notes in self._programs.values() for note in notes],
            counts=self._counts,
            bytes_moved=self._bytes_moved,
            peak_bytes=self.memory.peak,
            peak_bytes_by_place=self.memory.peak_by_place,
            uncounted_bytes=dict(self.memory.uncounted),
            tape=self.eager.close(),
            first_nan=self._finder.first.get("nan"),
            first_inf=self._finder.first.get("inf"),
            stopped=self._stop,
            keep=self._keep,
            **self.timing.finish(events),
        )
        self._keeper.close()
        self.memory.close()
        del self.eager  # they refer to each other, and would hold the trace's copies for a while
        return trace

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
