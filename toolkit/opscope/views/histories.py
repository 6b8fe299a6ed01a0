"""Which tensor each name stood for, from step to step. `static/history.js` reads this.

It is what `trace.value` goes by, for all names at once. As there, `%y` is the value of that name,
and a bare `y` is a variable of the user's, which may hold many values in turn.
"""

from bisect import bisect_left
from collections import defaultdict

from opscope.recording.assignments import Hidden, Sighting
from opscope.recording.one_kernel import hidden_values
from opscope.recording.trace import Trace
from opscope.views.program_data import Json
from opscope.views.tensors import Tensors

BEFORE_THE_RUN = -1


def histories(trace: Trace, tensors: Tensors) -> dict[str, Json]:
    values, serials = trace._values, [event.serial for event in trace.events]

    def step_of(serial: int) -> int:
        if serial < 0:
            return BEFORE_THE_RUN
        return min(bisect_left(serials, serial), len(serials) - 1)

    def making(sighting: Sighting) -> list[int]:
        made = [step_of(sighting.serial), tensors.number(sighting.summary)]
        if (visit := sighting.visit) is None:
            return made
        return [*made, visit.depth, len(serials) if visit.last is None else step_of(visit.last)]

    sightings = {f"%{name}": each for name, each in (_in_scopes(trace) | values.by_name).items()}
    for value, event in hidden_values(trace.events).items():
        sightings.setdefault(f"%{value.name}", [Sighting(event.serial, Hidden("hollow", ()))])
    found: dict[str, Json] = {
        name: {"made": [making(x) for x in sorted(each, key=lambda x: x.serial)]}
        for name, each in (sightings | values.by_variable).items()
    }
    # In eager code each trip makes a value of its own, so its chart is that of its variable.
    for value in trace.tape.every_value if trace.tape else ():
        if named_after := [x for x in value.variables if x in found and value.name.startswith(x)]:
            found[f"%{value.name}"]["variable"] = max(named_after, key=len)
    for step, event in enumerate(trace.events):
        for name, sizes in event.facts["sizes"].items() if event.kind == "elided" else ():
            points = [[step, serial, float(size)] for serial, size in sizes]
            variables = getattr(values.values[event.op].get(name), "variables", ())
            for each in found.keys() & {f"%{name}", *variables}:
                found[each].setdefault("leftOut", []).extend(points)
    return found


def _in_scopes(trace: Trace) -> dict[str, list[Sighting]]:
    """Some variables are no op's result, as when a gradient is handed to backward."""
    found = defaultdict(list)
    for event in trace.events:
        for change in event.changes:
            if change.content is not None and change.content.kind != "hollow":
                found[change.name].append(Sighting(event.serial, change.content))
    return found
