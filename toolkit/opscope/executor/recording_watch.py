"""A watch that records every step, and checks each one's inputs before it runs.

It wraps the very steps that an ordinary run uses, so a trace shows what ran.
"""

import threading
from collections.abc import Sequence
from time import perf_counter

from opscope.core.errors import PolicyError
from opscope.core.events import Change, Event, Reason
from opscope.core.summary import count
from opscope.executor.boundary import FeedInstruction
from opscope.executor.collection import Release
from opscope.executor.control_flow import IfInstruction, WhileInstruction
from opscope.executor.input_checks import find_fault
from opscope.executor.instructions import Instruction, Step
from opscope.executor.value_info import Binding
from opscope.executor.watch import Watch
from opscope.ir.names import name_text
from opscope.recording.recorder import Recorder
from opscope.scope.snapshot import summarize


class RecordingWatch(Watch):
    def __init__(self, recorder: Recorder, suspects: Sequence[str]) -> None:
        self.recorder = recorder
        self.suspects = suspects
        """The policies that the user replaced. Only they can make an input wrong."""

        self.failed = False
        # A trace is one sequence, so the workers of a parallel run take turns.
        self.turn = threading.RLock()

    def step(self, instruction: Instruction, releases: Sequence[Release]) -> Step:
        run = instruction.bind(self, ())
        inputs, outputs = _names(instruction.inputs), _names(instruction.outputs)
        # The results of `if` and `while` are written by the instructions inside them.
        nested = isinstance(instruction, IfInstruction | WhileInstruction)

        def step() -> None:
            with self.turn:
                if self.failed:
                    return
                try:
                    if self.suspects:
                        self._check(instruction)
                    start = perf_counter()
                    run()
                except BaseException:
                    self.failed = True
                    raise
                if not nested:
                    self._record_step(instruction, inputs, outputs, perf_counter() - start)
                self.free(instruction, releases)

        return step

    def free(self, instruction: Instruction, releases: Sequence[Release]) -> None:
        with self.turn:
            for release in () if self.failed else releases:
                self._free(instruction, release)

    def branch(self, instruction: IfInstruction, taken: bool, run: Step) -> Step:
        def branch() -> None:
            self._record_decision(instruction, instruction.branch_event(taken))
            run()

        return branch

    def loop(self, instruction: WhileInstruction, run: Step) -> Step:
        def loop() -> None:
            self.recorder.timeline.enter_loop(instruction.op)
            run()
            event = instruction.exit_event(self.recorder.timeline.leave_loop())
            event.changes = self.recorder.changed([instruction.condition.variable])
            self._record_decision(instruction, event)

        return loop

    def trip(self, instruction: WhileInstruction, run: Step) -> Step:
        def trip() -> None:
            event = instruction.trip_event(self.recorder.timeline.next_trip())
            self._record_decision(instruction, event)
            run()

        return trip

    def _record_decision(self, instruction: Instruction, decision: Event) -> None:
        for event in (*self.recorder.take_emitted(), decision):  # a wait may have come first
            self.recorder.record(event, instruction.op)

    def _record_step(
        self,
        instruction: Instruction,
        inputs: tuple[str, ...],
        outputs: tuple[str, ...],
        seconds: float,
    ) -> None:
        events = instruction.events(self.recorder.take_emitted())
        for event in events:
            event.inputs, event.outputs = event.inputs or inputs, outputs
            if event is events[-1]:
                event.seconds = seconds
                event.changes = self._changes(instruction, copied=len(events) > 1)
            self.recorder.record(event, instruction.op)

    def _changes(self, instruction: Instruction, copied: bool) -> tuple[Change, ...]:
        written = [binding.variable for binding in (*instruction.outputs, *instruction.emptied)]
        if isinstance(instruction, FeedInstruction):
            return self.recorder.changed(written, lent=not copied)
        if out := instruction.op.attributes.get("out"):
            # The operand whose buffer was overwritten now holds the result too.
            operands = dict.fromkeys(x.variable for x in instruction.inputs if x.value is out)
            results, others = self.recorder.changed(written), self.recorder.changed(operands)
            return (*results, *(change._replace(overwritten=True) for change in others))
        # The cached copy of a weight stays after the run, as the weight does.
        cached = len(written) == 1 and written[0].owner is not None
        source = self.recorder.memory.held.get(instruction.inputs[0].variable) if cached else None
        return self.recorder.changed(written, resident=source is not None and source.resident)

    def _free(self, instruction: Instruction, release: Release) -> None:
        recorder, (_, value, variable) = self.recorder, release.binding
        buffer, live = recorder.memory.held.get(variable), sum(recorder.memory.live.values())
        if variable.value is not None:
            release.apply()
        changes = recorder.changed([variable])
        nbytes = live - sum(recorder.memory.live.values())
        if buffer is not None and buffer.holders:
            home = recorder.homes.get(next(iter(buffer.holders)))
            other = name_text(home[1]) if home else "a tensor array, a stack or a Tensor"
            outcome = f"Its buffer lives on in {other}."
        elif buffer is not None and buffer.resident:
            outcome = "Its buffer lives on in the cache."
        elif buffer is not None and buffer.lent:
            outcome = f"The run no longer needs the caller's {count(nbytes, 'byte')}."
        else:
            outcome = f"That releases {count(nbytes, 'byte')}."
        reason = Reason(
            "Freed {value}: {why}. {outcome}" + " Its shape is kept." * release.keeps_shape,
            value=value,
            why=_why_now(instruction, release),
            outcome=outcome,
        )
        self.recorder.freed[variable] = Event(
            "free", reason, (value.name,), (), nbytes, changes=changes
        )
        recorder.record(self.recorder.freed[variable], instruction.op)

    def _check(self, instruction: Instruction) -> None:
        fault = find_fault(instruction)
        if fault is None:
            return
        binding, want = fault
        events = self.recorder.timeline.close()
        freed, now = self.recorder.freed.get(binding.variable), len(events)
        if want is not None:
            have = summarize(binding.variable.value)
            story = f"{binding.value} is {have} at step {now}, where {want} is needed"
        elif freed is None and binding.variable.value is not None:
            story = f"{binding.value} was freed before this program began, read at step {now}"
        elif freed is None:
            story = f"{binding.value} was read at step {now}, before anything had written it"
        else:
            when = f"at step {freed.step}" if events[freed.step] is freed else "in an elided trip"
            story = f"{binding.value} was freed {when}, read at step {now}"
        raise PolicyError(f"{story}. Check your {' and '.join(self.suspects)}.")


def _names(bindings: Sequence[Binding]) -> tuple[str, ...]:
    return tuple(binding.value.name for binding in bindings)


def _why_now(instruction: Instruction, release: Release) -> str:
    name, others = instruction.op.name, len(release.last_users) - 1
    if others:
        return f"{name} was the last to finish of its {others + 1} last users"
    if release.binding in instruction.outputs:
        return f"{name}, which made it, was its last user"
    if release.binding in instruction.reads and release.binding not in instruction.inputs:
        return f"a block of this {name} reads it, so it had to live until the {name} ended"
    return f"{name} was its last user"
