"""A watch that records every step, and checks each one's inputs before it runs.

It wraps the very steps that an ordinary run uses, so a trace shows what ran.
"""

import threading
from collections.abc import Collection, Sequence
from contextlib import nullcontext

from opscope.core.errors import PolicyError
from opscope.core.events import WORK, Event
from opscope.core.payloads import bare
from opscope.core.place import CPU
from opscope.devices import is_array, place_of
from opscope.dispatch.transforms import Form
from opscope.executor.call import Call
from opscope.executor.control_flow import LoopInstruction, RegionInstruction
from opscope.executor.feed_fetch import FeedInstruction, FetchInstruction
from opscope.executor.garbage_collection import Release
from opscope.executor.instructions import Instruction, KernelInstruction, Step
from opscope.executor.value_info import Binding
from opscope.executor.watch import Watch
from opscope.recording.recorder import Recorder
from opscope.recording.steps import Ran, free_event, record_step
from opscope.scope.snapshot import summarize


class RecordingWatch(Watch):
    def __init__(self, call: Call, recorder: Recorder, suspects: Collection[str]) -> None:
        super().__init__(call)
        self.recorder = recorder
        recorder.start_run()
        self.suspects = suspects
        """The policies that the user replaced. Only they can make an input wrong."""

        self.failed = False
        # A trace is one sequence, so the workers of a parallel run take turns at recording.
        self.turn = threading.RLock()

    def step(self, instruction: Instruction, releases: Sequence[Release]) -> Step:
        run = instruction.bind(self, ())
        if isinstance(instruction, LoopInstruction):
            run = self._loop(instruction, run)

        # A kernel says nothing while it runs, so others may have their turn meanwhile.
        is_kernel = isinstance(instruction, KernelInstruction) and not self.suspects
        timing, text = self.recorder.timing, instruction.text

        def step() -> None:
            try:
                timed = timing.run(run, text) if is_kernel and not self.failed else None
                with self.turn:
                    if self.failed:
                        return
                    self.recorder.begin(instruction.op)
                    if self.suspects:
                        self._check(instruction)
                    timed = timed or timing.run(run, text)
                    if not instruction.blocks:  # or the instructions inside have told the story
                        self._record_step(instruction, *timed)
                    self.free(instruction, releases)
            except BaseException:
                with self.turn:
                    if is_kernel and not self.failed:
                        self.recorder.begin(instruction.op)
                    self.failed = True
                raise
            if instruction in self.call.milestones:
                self.call.reach(self.call.milestones[instruction])

        return step

    def free(self, instruction: Instruction, releases: Sequence[Release]) -> None:
        with self.turn if releases else nullcontext():
            for release in () if self.failed else releases:
                self._free(instruction, release)

    def block(self, instruction: Instruction, index: int) -> Step:
        assert isinstance(instruction, RegionInstruction)
        run, timeline = super().block(instruction, index), self.recorder.timeline

        def block() -> None:
            number = timeline.next_trip() if isinstance(instruction, LoopInstruction) else index
            self._record_decision(instruction, instruction.entry_event(number))
            run()

        return block

    def _loop(self, instruction: LoopInstruction, run: Step) -> Step:
        def loop() -> None:
            self.recorder.timeline.enter_loop(instruction.op, instruction.trip_numbers())
            run()
            event = instruction.exit_event(self.recorder.timeline.leave_loop())
            event.changes = self.recorder.changed(each.variable for each in instruction.controls)
            self._record_decision(instruction, event)

        return loop

    def _record_decision(self, instruction: Instruction, decision: Event) -> None:
        for event in (*self.recorder.take_emitted(), decision):  # a wait may have come first
            self.recorder.record(event, instruction.op)

    def _record_step(self, instruction: Instruction, start: float, seconds: float) -> None:
        if not (events := instruction.events(self.recorder.take_emitted())):
            return  # a fetch of nothing
        events[-1].seconds = seconds
        events[-1].started = start if events[-1].kind in WORK else 0
        step = Ran(instruction.op, instruction.inputs, instruction.outputs, instruction.emptied)
        if isinstance(instruction, FeedInstruction):
            step = step._replace(fed=bare(self.call.feeds[instruction.outputs[0].value.name]))
        for array in self.call.outputs if isinstance(instruction, FetchInstruction) else ():
            if is_array(array):  # other payloads go as copies that no variable ever held
                self.recorder.memory.hand_over(array)
        record_step(self.recorder, step, events)

    def _free(self, instruction: Instruction, release: Release) -> None:
        binding, why = release.binding, _why_now(instruction, release)
        event = free_event(self.recorder, binding, release.apply, why, release.keeps_shape)
        self.recorder.freed[binding.variable] = event
        self.recorder.record(event, instruction.op)

    def _check(self, instruction: Instruction) -> None:
        """Catch the effects of a wrong policy at the instruction where they first do harm."""
        fault = _find_fault(instruction)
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


def _find_fault(instruction: Instruction) -> tuple[Binding, Form | None] | None:
    """Return an input that has no data, or one that is not in the given form."""
    for binding, want in zip(instruction.inputs, _wanted(instruction), strict=True):
        variable = binding.variable
        if variable.value is None or (not variable.has_buffer and binding in instruction.reads):
            return binding, None
        data = variable.value
        if is_array(data) and (
            data.dtype != want.dtype or want.place not in (None, place_of(data))
        ):
            return binding, want
    return None


def _wanted(instruction: Instruction) -> list[Form]:
    """Layout is not checked: every kernel is right for any layout, only slower."""
    if isinstance(instruction, KernelInstruction):
        return instruction.prepared.wanted
    place = CPU if isinstance(instruction, FetchInstruction) else None
    return [Form(binding.value.type.dtype, place=place) for binding in instruction.inputs]


def _why_now(instruction: Instruction, release: Release) -> str:
    name, others = instruction.op.name, len(release.last_users) - 1
    if others:
        return f"{name} was the last to finish of its {others + 1} last users"
    if release.binding in instruction.outputs:
        return f"{name}, which made it, was its last user"
    if release.binding in instruction.reads and release.binding not in instruction.inputs:
        return f"a block of this {name} reads it, so it had to live until the {name} ended"
    return f"{name} was its last user"
