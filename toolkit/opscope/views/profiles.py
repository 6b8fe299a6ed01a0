"""Where a run's time, FLOPs and bytes went: by kind of op, by op, or by layer of the model."""

from collections.abc import Sequence
from typing import Any

from opscope.recording.trace import Trace
from opscope.views import lanes, words
from opscope.views.caveats import notes_on_costs
from opscope.views.costs import cost_columns, op_totals
from opscope.views.module_profile import ModuleProfile
from opscope.views.reports import Report, bars, check_trace, time_bars
from opscope.views.work import check_grouping, result_type, subject

MAX_OPS = 15


def profile(trace: Trace, times: bool = False, by: str = "kind") -> Report:
    """Total the kernels and copies by `kind` of op, for each `op` on its own, or by `module`.

    Times vary from run to run, so they show, and set the order, only if asked for.
    """
    check_grouping(by)
    check_trace(trace, "profile")
    if by == "module":
        return ModuleProfile(trace, bool(times))
    rows = op_totals(trace, by, bool(times))
    columns: dict[str, Sequence[Any]] = {"op": [row.op for row in rows]}
    if by == "op":
        events = [trace.events[row.step] for row in rows]
        columns["step"] = [str(row.step) for row in rows]
        columns["value"] = [words.short_path(subject(event)) for event in events]
        columns["result"] = list(map(result_type, events))
    columns["place"] = [row.place for row in rows]
    if by == "kind" or any(row.calls > 1 for row in rows):
        columns["calls"] = bars([row.calls for row in rows])
    columns["bytes of results"] = bars([row.nbytes for row in rows])
    if times:
        columns["time"] = time_bars([row.seconds for row in rows])
    columns |= cost_columns(rows)
    notes = [*notes_on_costs(trace), *(lanes.first_calls(trace) if times else ())]
    if not (rows or notes):
        notes = ["No kernel ran, and nothing was copied."]
    cells = list(zip(*columns.values(), strict=True))
    return Report(rows, list(columns), cells, notes, MAX_OPS if by == "op" else None)
