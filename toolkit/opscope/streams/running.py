"""Run a plan on several streams. Each step that launches something is wrapped like this:

    make its stream the present one
    have that stream wait for each event that the step needs
    run the step
    record an event, if a later step will wait for it

The device does the rest, so the same steps drive `sim` and CuPy's streams.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

from opscope.core.errors import InvalidArgumentError, RaceError
from opscope.core.events import Event
from opscope.core.payloads import sample_of
from opscope.devices import device_at
from opscope.dispatch.transforms import form_of, transforms_needed
from opscope.executor.feed_fetch import FeedInstruction
from opscope.executor.garbage_collection import Release
from opscope.executor.instructions import Instruction, Step
from opscope.executor.plan import Plan
from opscope.executor.watch import Watch
from opscope.ir.analysis import is_spread
from opscope.passes.aliases import lasting_values
from opscope.recording.recorder import active_recorder
from opscope.simulation.hardware import Hardware
from opscope.simulation.machine import Machine
from opscope.simulation.present import HOST, MAIN, PRESENT
from opscope.streams.launches import UPLOAD
from opscope.streams.plans import StreamPlan, Wait


def take_over(plan: Plan) -> None:
    """Wrap the steps of a new plan for an accelerator."""
    if plan.options.streams > 1 and is_spread(plan.program):
        raise InvalidArgumentError(
            "On a mesh each device has one stream for kernels and one for collectives. Leave out "
            "`streams`."
        )
    if plan.options.streams > 1:
        lasting = lasting_values(plan.program)
        plan.stream_plan = StreamPlan(plan.program.block, plan.interpreter, lasting, plan.options)
        uploads = _Uploads()
        for each in plan.stream_plan.walk():
            each.interpreter.around = _Launcher(each, uploads, each is plan.stream_plan).wrap
    named = cache(lambda: plan.runner.bind(_NamingWatch(plan.call)))
    plan.around = lambda run: partial(_run, plan, run, named)


class _NamingWatch(Watch):
    """A full device says what is in it, and so must be told who is allocating. A trace does too."""

    def step(self, instruction: Instruction, releases: Sequence[Release]) -> Step:
        run = super().step(instruction, releases)

        def step() -> None:
            PRESENT.doing = instruction.text
            run()

        return step


def _run(plan: Plan, run: Step, named: Callable[[], Step]) -> None:
    """On `sim` there is always a machine to watch several streams, so that no race goes unseen."""
    place, is_simulated = plan.options.place, plan.options.place.is_simulated
    if not (plan.stream_plan or (is_simulated and PRESENT.machine)):
        return run()
    run = named() if is_simulated and PRESENT.log is None else run
    outer = PRESENT.stream, PRESENT.choose_block, PRESENT.doing
    needs_machine = is_simulated and not PRESENT.machine
    with PRESENT.using(Machine(Hardware()), None) if needs_machine else nullcontext():
        try:
            PRESENT.stream = plan.stream_plan and (place, MAIN)
            PRESENT.choose_block = plan.options.policies.choose_block
            return run()
        except BaseException:  # the other streams have not come back to the first
            plans = plan.stream_plan.walk() if plan.stream_plan else ()
            for stream in sorted({x.stream for each in plans for x in each.launches} - {HOST}):
                PRESENT.stream = place, stream
                device_at(place).synchronize()
            raise
        finally:
            PRESENT.stream, PRESENT.choose_block, PRESENT.doing = outer


class _Event(NamedTuple):
    handle: Any
    """The device's own."""

    uploads: int
    """How many of this run's uploads are sure to be finished when it happens."""


@dataclass
class _Uploads:
    """Which uploads of this run really copied something.

    The plan must assume that all do, but a weight's is served by its cache from the second run on.
    Such a one has no event, and a wait for it is skipped. That wait also stood for the uploads
    before it, so each launch makes sure of those that it needs itself.
    """

    count: int = 0
    cached: dict[int, _Event] = field(default_factory=dict)
    """For those that left their copy in a cache, by that copy's version."""

    awaited: Counter[str] = field(default_factory=Counter)

    def clear(self) -> None:
        self.count, self.cached, self.awaited = 0, {}, Counter()

    def known_to(self, stream: str) -> int:
        return max(self.awaited[stream], self.awaited[HOST])


class _Launcher:
    def __init__(self, plan: StreamPlan, uploads: _Uploads, is_outermost: bool) -> None:
        self.plan, self.device = plan, device_at(plan.place)
        self.uploads, self.is_outermost = uploads, is_outermost
        self.waits, self.recorded = plan.waits_by_launch(), {wait.first for wait in plan.waits}
        # A policy that leaves a race, or makes an upload wait, is obeyed to the letter.
        self.may_skip = not plan.race and all(plan.launches[x].stream != UPLOAD for x in self.waits)
        for wait in plan.implied_by_uploads() if self.may_skip else ():
            self.waits.setdefault(wait.second, []).append(wait)
        self.events: dict[int, _Event | None] = {}
        """By the number of the launch that each follows."""

    def wrap(self, steps: Iterable[Step]) -> list[Step]:
        wrapped = list(steps)
        for position, instruction in enumerate(self.plan.interpreter.instructions):
            if isinstance(instruction, FeedInstruction):
                wrapped[position] = partial(self._feed, instruction, wrapped[position])
        for number, site in reversed(list(enumerate(self.plan.sites))):
            make = self._mark if site.is_marker else self._launch
            wrapped[site.position] = partial(make, number, wrapped[site.position])
        return wrapped

    def _mark(self, number: int, following: Step) -> None:
        if number == 0 and self.is_outermost:
            self.uploads.clear()
        self._launch(number, lambda: None)
        following()

    def _launch(self, number: int, step: Step) -> None:
        plan, (launch, position, _, is_marker) = self.plan, self.plan.sites[number]
        instruction, copies = plan.interpreter.instructions[position], PRESENT.copies
        op, uploads = instruction.op, self.uploads
        PRESENT.stream, PRESENT.doing = (plan.place, launch.stream), launch.name
        try:
            for wait in self.waits.get(number, ()):
                self._wait(wait, launch.stream, op)
            step()
            if plan.race is not None and plan.race.second == number:
                raise RaceError(plan.tell_race())  # though this time no buffer was really shared
        except RaceError as error:
            error.op = error.op or op
            raise
        if launch.stops_host and not is_marker and launch.stream != HOST:
            self.device.synchronize()  # the plan counts on it, even if there was nothing to copy
        if launch.stops_host:
            uploads.awaited[HOST] = uploads.known_to(launch.stream)
        if launch.stream == UPLOAD:
            self.events[number] = self._after_upload(instruction, PRESENT.copies > copies)
        elif number in self.recorded and launch.stream != HOST:
            self.events[number] = _Event(self.device.record(), uploads.known_to(launch.stream))
        PRESENT.stream, PRESENT.doing = (plan.place, MAIN), ""

    def _after_upload(self, instruction: Instruction, has_copied: bool) -> _Event | None:
        uploads, copy = self.uploads, instruction.outputs[0].variable.owner
        if self.may_skip and not has_copied:  # this very run may have filled the cache
            return uploads.cached.get(copy.version) if copy else None
        uploads.count += 1
        event = _Event(self.device.record(), uploads.count)
        uploads.cached.update({copy.version: event} if copy else {})
        return event

    def _wait(self, wait: Wait, stream: str, op: Any) -> None:
        event, known = self.events.get(wait.first), self.uploads.known_to(stream)
        is_upload = self.plan.launches[wait.first].stream == UPLOAD
        if event is None or (is_upload and self.may_skip and event.uploads <= known):
            return
        self.uploads.awaited[stream] = max(known, event.uploads)
        if recorder := active_recorder():
            recorder.begin(op)
        self.device.wait(event.handle)
        if recorder:
            recorder.record(Event("event", wait.reason), op)

    def _feed(self, instruction: FeedInstruction, step: Step) -> None:
        """A feed that is on the device may need a cast there, which no plan can foresee."""
        step()
        given = sample_of(instruction.call.feeds[instruction.outputs[0].value.name])
        have = None if given is None else form_of(given)
        if have and have.place == self.plan.place and transforms_needed(have, instruction.want):
            self.device.synchronize()
