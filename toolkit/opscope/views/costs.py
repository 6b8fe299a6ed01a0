"""Total a trace's kernels and copies, for `profile`, `compare`, `roofline` and the stepper."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from opscope.core.errors import InvalidArgumentError, did_you_mean
from opscope.core.events import WORK, Cost, Event
from opscope.core.place import Place
from opscope.core.summary import count, duration
from opscope.dist.meshes import Sharding
from opscope.ir.opdef import OPS, Kind
from opscope.ops.definition import Op
from opscope.recording.one_kernel import has_unknown_cost, is_one_kernel, name_of_kernel
from opscope.recording.timing import COPIES
from opscope.recording.trace import Trace
from opscope.simulation.present import HOST
from opscope.views import lanes
from opscope.views.reports import Bar, duration_bars
from opscope.views.words import scaled

GROUPINGS = ("kind", "op", "module")
COUNTED_BY_KIND = (Kind.ELEMENTWISE, Kind.REDUCTION)

_IN_COMMON: dict[str, Callable[[Event], Hashable]] = {
    "kind": lambda call: kind_of(call),
    "op": lambda call: (kind_of(call), call.op or _site(call)),
    "module": lambda call: module_of(call),
}
"""What calls must have in common to share a row. An eager call is known by its line."""

ROW_NAMES: dict[str, Callable[[Event], str]] = {
    "kind": lambda call: kind_of(call),
    "op": lambda call: f"{kind_of(call)} {subject(call)}".strip(),
    "module": lambda call: "/".join(module_of(call)) or "(in no layer)",
}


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


def check_grouping(by: object) -> None:
    if not isinstance(by, str) or by not in GROUPINGS:
        hint = did_you_mean(by, GROUPINGS) if isinstance(by, str) else ""
        raise InvalidArgumentError(f"by is 'kind', 'op' or 'module', not {by!r}.{hint}")


def op_totals(trace: Trace, by: str, times: bool) -> list[OpTotals]:
    """Return the costliest rows first. Cost is time if `times` is set, and otherwise bytes."""
    groups = grouped(calls_of(trace), by, place_of)
    rows = [OpTotals(kind_of(x[0]), place_of(x[0]), *totals(x, times)) for x in groups]
    return sorted(rows, key=lambda x: (-x.seconds * times, -x.nbytes, -x.calls, x.op))


def grouped(calls: list[Event], by: str, *more: Callable[[Event], Hashable]) -> list[list[Event]]:
    groups: dict[Hashable, list[Event]] = {}
    for call in calls:
        groups.setdefault(tuple(key(call) for key in (_IN_COMMON[by], *more)), []).append(call)
    return list(groups.values())


def cost_of_all(calls: list[Event]) -> Cost:
    return reduce(Cost.plus, (call.cost for call in calls), Cost())


def totals(calls: list[Event], times: bool) -> tuple[int, int, float, int, int, int, int, float]:
    """Return the numbers of an `OpTotals`, from `calls` on."""
    step = max(calls, key=lambda x: x.seconds if times else _bytes_of(x)).step if calls else 0
    nbytes, seconds = sum(map(_bytes_of, calls)), sum(call.seconds for call in calls)
    return len(calls), nbytes, seconds, step, *cost_of_all(calls), sum(map(_simulated, calls))


def _simulated(call: Event) -> float:
    """The devices of a mesh work side by side, so there only the slowest counts."""
    spent = defaultdict[str, float](float)
    for x in call.spans:
        if x.is_simulated and x.kind in lanes.WORK:
            spent[x.lane.split()[0]] += x.end - x.start - x.shared
    launches = spent.pop(HOST, 0.0)
    return launches + (max if _place(call).is_spread else sum)([0.0, *spent.values()])


def cost_on_one_device(call: Event) -> Cost:
    """An event on a simulated mesh has the cost of all ranks. Return their mean."""
    place = _place(call)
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


def notes_on_costs(trace: Trace) -> Iterator[str]:
    if trace.simulated_seconds:
        yield (
            "Simulated time is each call's launch and then its work on the device. Calls overlap: "
            f"the run took {duration(trace.simulated_seconds)}."
        )
    if trace.hardware is not None and trace.is_on_a_mesh:
        yield "On a mesh, bytes and FLOPs are of all ranks together, and time is of the slowest."
    if untold := sum(x.kind == "copy" and x.step is None for x in trace.spans):
        copies = count(untold, "copy", "copies")
        yield f"Only on the timeline: {copies} for ox.tensor, .numpy() or the like."
    yield from calls_left_out(trace)
    yield from ops_without_rules(trace)


def calls_of(trace: Trace) -> list[Event]:
    return [event for event in trace.events if event.kind in WORK]


def calls_left_out(trace: Trace) -> Iterator[str]:
    missing = sum(trace.counts[kind] for kind in WORK) - len(calls_of(trace))
    if missing:
        yield (
            f"{count(missing, 'more call')} ran in trips that the trace left out. "
            "Raise first_trips and max_events to count them by op."
        )


def groups_across_layers(trace: Trace) -> Iterator[str]:
    groups = (call.op for call in calls_of(trace) if is_one_kernel(call))
    if any(len({op.module for op in each.walk() if op.results}) > 1 for each in groups):
        yield "A fused kernel counts whole in one layer: that of its product, or else its last op."


def unknown_costs(trace: Trace) -> Iterator[str]:
    if compiled := sum(map(has_unknown_cost, trace.events)):
        yield (
            f"FLOPs and bytes read and written leave out {count(compiled, 'call')} of a compiled "
            "while or if, which does not tell what it did."
        )


def ops_without_rules(trace: Trace) -> Iterator[str]:
    yield from unknown_costs(trace)
    records = [OPS.get(name) for name in dict.fromkeys(map(kind_of, calls_of(trace)))]
    for op in (x for x in records if isinstance(x, Op) and not (x.is_built_in or x.flops)):
        if op.kind is not Kind.VIEW:
            guess = "one FLOP for each element" if op.kind in COUNTED_BY_KIND else "no FLOPs"
            yield f"{op.name} has no flops rule, so it counts as {guess}. define takes one."


def kind_of(call: Event) -> str:
    if call.kind == "collective":
        return f"collective: {call.facts['name']}"
    if call.kind == "transform":
        return f"copy: {COPIES[call.facts['step']]}"
    return name_of_kernel(call)


def place_of(call: Event) -> str:
    return _place(call).whole.label


def _place(call: Event) -> Place:
    return Place(call.facts["after"].place if "after" in call.facts else call.facts["place"])


def module_of(call: Event) -> tuple[str, ...]:
    """A copy is in the layer of the op that asked for it."""
    return call.operation.module if call.operation else ()


def subject(event: Event) -> str:
    """Tell one op from the others of its kind: by what it copied or made, or else by its line."""
    names = (*event.inputs, *event.outputs) if event.kind != "kernel" else event.outputs
    if names:
        return f"%{names[0]}"
    return f"line {event.source.number}" if event.source else ""


def result_type(event: Event) -> str:
    """The type that the run gave, whose sizes the program may have left open."""
    return event.results[0].type if event.results else ""


def _site(event: Event) -> Hashable:
    """Eager calls from one line count as one op. Those of backward are apart, by forward op."""
    forward = event.call and event.call.forward
    return event.source and event.source[:2], forward and forward.name


def _bytes_of(call: Event) -> int:
    return call.nbytes if call.kind == "transform" else call.written
