"""Tell which value each variable of a captured function held, from step to step.

An assignment is no op, so no step shows it. Most name the value that has just been made. The others
name an older one, and capture notes their order among the rest:

    a = np.tanh(x)      # 1: takes effect at the step of tanh
    a = x               # 2: takes effect then too, and not when x was made
    b = np.exp(a)       # 3
"""

import heapq
import itertools
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opscope.core.events import Event
from opscope.core.summary import Summary
from opscope.ir.opdef import Kind
from opscope.ir.program import Assignment, Operation, Value
from opscope.recording.calls import Visit
from opscope.recording.one_kernel import values_inside, why_hidden

BELOW_EAGER_CODE = 1000
"""A captured function is deeper in the stack than any eager code that calls it."""


class Sighting(NamedTuple):
    serial: int
    summary: Summary
    visit: Visit | None = None
    is_recalled: bool = False
    """Backward took it from what forward had saved. It is not the variable's latest value."""


class _Lost(Summary):
    type = "not computed"


LOST = _Lost("hollow", ())
"""What a variable has after an assignment whose value no result needs, or that is no array."""


class Hidden(Summary):
    """What a variable has after an assignment inside one kernel. Its `alias` says so, in words."""

    type = "inside a kernel"


class _Waiting(NamedTuple):
    order: int
    arrival: int
    assignment: Assignment
    summary: Summary
    trips: int
    """How many loops were running when its value was made."""


class Replay:
    """`run` has the steps of one run. `lasting` are the weights and constants, which have none."""

    def __init__(
        self, run: Sequence[Event], values: Mapping[str, Value], lasting: Mapping[str, Summary]
    ) -> None:
        self.sightings: list[tuple[str, Sighting]] = []
        self._run, self._arrivals = run, itertools.count()
        self._waiting: list[_Waiting] = []
        self._latest = run[0].serial
        self._gradients: dict[tuple[str, int], Summary] = {}
        self._kernels: dict[tuple[int, bool], list[int]] = {}
        for name, summary in lasting.items():
            self._wait(values[name].assignments, summary, 0)
        for event in run:
            if event.kind == "iteration":
                self._end_trip(len(event.trips))
            made = [
                (values[name], summary)
                for name, summary in zip(event.outputs, event.results, strict=False)
                if name in values and summary.kind != "hollow" and event.kind != "stop"
            ]
            if inside := [x for x in values_inside(event) if x.variables]:
                hidden = [(x, Hidden("hollow", (), alias=why_hidden(x, event))) for x in inside]
                made = sorted([*hidden, *made], key=lambda pair: _first_order(pair[0]))
            for value, summary in made:
                self._made(event, value, summary)
        if run[-1].kind not in ("stop", "error"):
            self._end_trip(0)
            # `h.grad` has gone back through all that `h` was. It ends as that of the last `h`.
            for (variable, depth), summary in self._gradients.items():
                self._see(variable, run[-1].serial + 1, summary, depth)

    def _made(self, event: Event, value: Value, summary: Summary) -> None:
        own = sorted((each for each in value.assignments if not each.is_lost), key=_order)
        # A file's other names for a value, and backward's, come with no order.
        own = own or [Assignment(each, 0, 0) for each in value.variables]
        at_once = [each for each in own if each.order == own[0].order]
        while at_once and self._waiting and self._waiting[0].order < at_once[0].order:
            self._take_effect(heapq.heappop(self._waiting))
        for variable, _, depth, _ in at_once:
            self._latest = event.serial
            self._see(variable, event.serial, summary, depth, _recalls(event.op))
            if variable.endswith(".grad"):
                self._gradients.setdefault((variable, depth), summary)
        lost = [each for each in value.assignments if each.is_lost]
        self._wait([*own[len(at_once) :], *lost], summary, len(event.trips))

    def _wait(self, assignments: Sequence[Assignment], summary: Summary, trips: int) -> None:
        for each in assignments:
            waiting = _Waiting(each.order, next(self._arrivals), each, summary, trips)
            heapq.heappush(self._waiting, waiting)

    def _end_trip(self, trips: int) -> None:
        """What the last trip still had to assign, it has by now."""
        ordered = sorted(self._waiting)
        self._waiting = [each for each in ordered if each.trips < trips]
        for each in ordered:
            if each.trips >= trips:
                self._take_effect(each)

    def _take_effect(self, waiting: _Waiting) -> None:
        variable, _, depth, is_lost = waiting.assignment
        summary = LOST if is_lost else waiting.summary
        serial = self._latest + is_lost  # the step that made a value still shows it
        if not depth:
            self._see(variable, serial, summary, depth)
        elif (first := self._next_kernel(serial, depth, is_inside=True)) is not None:
            self._see(variable, first, summary, depth)  # a parameter, from its function's first op

    def _see(
        self, variable: str, serial: int, summary: Summary, depth: int, recalls: bool = False
    ) -> None:
        after = self._next_kernel(serial + 1, depth, is_inside=False)
        last = self._run[-1].serial if after is None else after - 1
        visit = Visit(BELOW_EAGER_CODE + depth, serial, last)
        self.sightings.append((variable, Sighting(serial, summary, visit, recalls)))

    def _next_kernel(self, serial: int, depth: int, is_inside: bool) -> int | None:
        """Return the first from this serial on that is in, or not in, a function of this depth."""
        if (key := (depth, is_inside)) not in self._kernels:
            ran = (event for event in self._run if event.kind == "kernel")
            self._kernels[key] = [x.serial for x in ran if (len(x.op.module) >= depth) == is_inside]
        position = bisect_left(serials := self._kernels[key], serial)
        return serials[position] if position < len(serials) else None


def _order(assignment: Assignment) -> int:
    return assignment.order


def _first_order(value: Value) -> int:
    return min(map(_order, value.assignments), default=0)


def _recalls(op: Operation) -> bool:
    is_picked_up = op.kind is Kind.FEED or any(x.type.kind == "stack" for x in op.operands)
    return is_picked_up and op.definition.made_elsewhere
