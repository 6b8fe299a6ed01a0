"""Find, in a trace, what a name stood for at a step.

`%y` is the one value of that name. A bare `y` is first of all a variable of the user's source,
which may hold many values in turn: `%y`, then `%y.1`, and a new one on each trip of a loop.
"""

import math
from collections import defaultdict
from typing import TYPE_CHECKING

from opscope.core.errors import NotFoundError, did_you_mean
from opscope.core.events import Event
from opscope.core.summary import Summary
from opscope.ir.names import bare_name, name_text
from opscope.ir.opdef import Kind
from opscope.recording.assignments import LOST, Hidden, Replay, Sighting
from opscope.recording.one_kernel import hidden_values, why_hidden

if TYPE_CHECKING:
    from opscope.recording.trace import Trace

_FIXED = (Kind.PARAMETER, Kind.CONSTANT)


class Values:
    def __init__(self, trace: "Trace") -> None:
        self._trace = trace
        self.by_name: dict[str, list[Sighting]] = defaultdict(list)
        self.by_variable: dict[str, list[Sighting]] = defaultdict(list)
        named = {program: {x.name: x for x in program.values()} for program in trace.programs}
        self.values = {op: named[each] for each in named for op in each.walk()}
        """For each op, the values of its program by name."""

        lasting = {
            name: content
            for scope in trace.start.walk()
            for name, content in scope.variables.items()
            if content is not None and content.kind != "hollow"
        }
        for name, content in lasting.items():
            self.by_name[name].append(Sighting(-1, content))
        for value in (x for each in trace.programs for x in each.values() if x.name in lasting):
            for variable in value.variables:  # a weight or a constant has no step of its own
                self.by_variable[variable].append(Sighting(-1, lasting[value.name]))
        runs: list[list[Event]] = []
        for event in (event for event in trace.events if event.op in self.values):
            if event.starts_run or not runs:
                runs.append([])
            runs[-1].append(event)
            self._add(event)
        for run in runs:
            values = self.values[run[0].op]
            top = next(each.block for each in named if named[each] is values)
            fixed = (op.results[0].name for op in top.ops if op.kind in _FIXED)
            for variable, sighting in Replay(run, values, {x: lasting[x] for x in fixed}).sightings:
                self.by_variable[variable].append(sighting)
        for value in trace.tape.every_value if trace.tape else ():
            self.by_name[value.name].append(Sighting(value.serial, value.summary))
        for name, serial, visit in trace.tape.lapses if trace.tape else ():
            self.by_variable[name].append(Sighting(serial, LOST, visit))
        for name, value, serial, visit in trace.tape.holdings if trace.tape else ():
            self.by_variable[name].append(Sighting(serial, value.summary, visit))

    def _add(self, event: Event) -> None:
        for name, summary in zip(event.outputs, event.results, strict=False):
            if summary.kind != "hollow" and event.kind != "stop":
                self.by_name[name].append(Sighting(event.serial, summary))
        for change in event.changes:
            if change.content and change.content.alias and change.content.kind != "hollow":
                self.by_name[change.name].append(Sighting(event.serial, change.content))

    def why_unknown(self, typed: str) -> str:
        """Return nothing if the name had a value at some step."""
        name = self._bare(typed)
        held = self.by_variable.get(name, [])
        if name in self.by_name or not all(isinstance(x.summary, Hidden) for x in held):
            return ""
        if held:
            return held[-1].summary.alias
        if hidden := self._why_hidden(name):
            return hidden
        for stage, note in self._trace.notes:
            if name in note.names and note.done:
                return f"{name_text(name)} was never computed. The {stage} pass says: {note}"
        if any(name in (x.name, *x.variables) for y in self._trace.programs for x in y.values()):
            return f"No step of this run made {name_text(name)}."
        hint = did_you_mean(name, sorted([*self.by_variable, *self.by_name]), "%")
        return f"The trace has no value {name_text(name)}.{hint}"

    def find(self, typed: str, step: int | None = None) -> Summary:
        """Return the latest value of this name just after the step, or when the run ended."""
        if problem := self.why_unknown(typed):
            raise NotFoundError(problem)
        name = self._bare(typed)
        tables = [self.by_variable, self.by_name][:: 1 if name == typed else -1]
        if name != typed and name not in self.by_name and (hidden := self._why_hidden(name)):
            raise NotFoundError(hidden)
        sightings = tables[0].get(name) or tables[1][name]
        serial = None if step is None else self._trace.events[step].serial
        so_far = [each for each in sightings if serial is None or each.serial <= serial]
        if not so_far:
            first = min(each.serial for each in sightings)
            events = self._trace.events
            when = next((f"step {x.step}" for x in events if x.serial >= first), "the end")
            raise NotFoundError(f"{typed} has no value yet at step {step}. It gets one at {when}.")
        latest: Sighting = max(reversed(so_far), key=lambda each: _precedence(each, serial))
        if isinstance(latest.summary, Hidden):
            raise NotFoundError(latest.summary.alias)
        if latest.summary is LOST:
            raise NotFoundError(
                f"What {typed} held then was not computed by the run. It was a Python number or "
                "the like, and an earlier step has its last array. Or no result of a captured "
                "function needs it: return it too, or trace the function without to_static."
            )
        return latest.summary

    def _why_hidden(self, name: str) -> str:
        """Return nothing unless a value of this name was inside one kernel."""
        hidden = hidden_values(self._trace.events).items()
        return next((why_hidden(x, event) for x, event in hidden if x.name == name), "")

    def _bare(self, typed: str) -> str:
        return bare_name(typed, self.by_name)


def _precedence(sighting: Sighting, serial: int | None) -> tuple[float, ...]:
    """Two functions may each have a `y`. The innermost that is running counts, as in a debugger."""
    if (visit := sighting.visit) is None:
        return False, False, -math.inf, sighting.serial
    is_running = serial is not None and (visit.last is None or serial <= visit.last)
    depth = visit.depth if is_running else -visit.depth
    return is_running, is_running or not sighting.is_recalled, depth, sighting.serial
