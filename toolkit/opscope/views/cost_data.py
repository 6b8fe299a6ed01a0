"""The stepper's tables of time and copies, as JSON. `static/costs.js` draws them."""

from opscope.recording.trace import Trace
from opscope.views import lanes, words
from opscope.views.caveats import calls_left_out
from opscope.views.costs import OpTotals, op_totals
from opscope.views.program_data import Json
from opscope.views.work import calls_of, result_type, subject

_SHOWN = ("op", "place", "calls", "nbytes", "seconds", "step")


def cost_data(trace: Trace) -> Json:
    names = words.distinct(map(subject, calls_of(trace)))

    def table(times: bool, prefix: str) -> Json:
        kinds, ops = (
            [row for row in op_totals(trace, by, times) if row.op.startswith(prefix)]
            for by in ("kind", "op")
        )
        return {"kinds": list(map(_fields, kinds)), "ops": list(map(described, ops))}

    def described(row: OpTotals) -> Json:
        event = trace.events[row.step]
        name = names[subject(event)]
        return _fields(row) | {"subject": name, "type": result_type(event)}

    notes = [*calls_left_out(trace), *lanes.first_calls(trace)]
    return {"time": table(True, ""), "copies": table(False, "copy: "), "notes": notes}


def _fields(row: OpTotals) -> Json:
    return {name: getattr(row, name) for name in _SHOWN}
