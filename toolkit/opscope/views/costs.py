"""Total a trace's kernels and copies, for `profile`, `compare`, `roofline` and the stepper."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from opscope.core.events import Cost, Event
from opscope.dist.meshes import Sharding
from opscope.recording.trace import Trace
from opscope.simulation.present import HOST
from opscope.views import lanes
from opscope.views.reports import Bar, duration_bars
from opscope.views.words import scaled
from opscope.views.work import calls_of, exact_place, grouped, kind_of, place_of


@dataclass
class OpTotals:
    op: str
    place: str
    calls: int = 0
    nbytes: int = 0
    seconds: float = 0.0
    step: int = 0
    """The step of the costliest call."""

    flops: int = 0
    bytes_read: int = 0
    bytes_written: int = 0
    simulated_seconds: float = 0.0
    """The launches, and the kernels and copies on a `sim` device. In a run those overlap."""


@dataclass
class ModuleTotals:
    module: tuple[str, ...]
    """The layer, as in `op.module`. The whole run is `()`. The rest is as in `OpTotals`."""

    calls: int
    nbytes: int
    seconds: float
    step: int
    flops: int
    bytes_read: int
    bytes_written: int
    simulated_seconds: float


def op_totals(trace: Trace, by: str, times: bool) -> list[OpTotals]:
    """Return the costliest rows first. Cost is time if `times` is set, and otherwise bytes."""
    groups = grouped(calls_of(trace), by, place_of)
    rows = [OpTotals(kind_of(x[0]), place_of(x[0]), *totals(x, times)) for x in groups]
    return sorted(rows, key=lambda x: (-x.seconds * times, -x.nbytes, -x.calls, x.op))


def totals(calls: list[Event], times: bool) -> tuple[int, int, float, int, int, int, int, float]:
    """Return the numbers of an `OpTotals`, from `calls` on."""
    step = max(calls, key=lambda x: x.seconds if times else _bytes_of(x)).step if calls else 0
    nbytes, seconds = sum(map(_bytes_of, calls)), sum(call.seconds for call in calls)
    cost = reduce(Cost.plus, (call.cost for call in calls), Cost())
    return len(calls), nbytes, seconds, step, *cost, sum(map(_simulated, calls))


def _simulated(call: Event) -> float:
    """The devices of a mesh work side by side, so there only the slowest counts."""
    spent = defaultdict[str, float](float)
    for x in call.spans:
        if x.is_simulated and x.kind in lanes.WORK:
            spent[x.lane.split()[0]] += x.end - x.start - x.shared
    launches = spent.pop(HOST, 0.0)
    return launches + (max if exact_place(call).is_spread else sum)([0.0, *spent.values()])


def cost_on_one_device(call: Event) -> Cost:
    """An event on a simulated mesh has the cost of all ranks. Return their mean."""
    place = exact_place(call)
    ranks = place.mesh.size if isinstance(place, Sharding) and place.is_simulated else 1
    return Cost(*(round(each / ranks) for each in call.cost))


def cost_columns(
    rows: Sequence[OpTotals] | Sequence[ModuleTotals],
) -> dict[str, Sequence[Bar] | Sequence[str]]:
    """Three digits keep a table narrow. The rows have the exact numbers."""
    columns: dict[str, Sequence[Bar] | Sequence[str]] = {
        "FLOPs": [scaled(row.flops) for row in rows],
        "read+written": [scaled(row.bytes_read + row.bytes_written, "B") for row in rows],
    }
    if any(seconds := [row.simulated_seconds for row in rows]):
        columns["simulated time"] = duration_bars(seconds)
    return columns


def _bytes_of(call: Event) -> int:
    return call.nbytes if call.kind == "transform" else call.written
