"""The notes under a table of costs, which say what its numbers leave out or only guess."""

from collections.abc import Iterator

from opscope.core.events import WORK
from opscope.core.summary import count, duration
from opscope.ir.opdef import OPS, Kind
from opscope.ops.definition import Op
from opscope.recording.one_kernel import has_unknown_cost, is_one_kernel
from opscope.recording.trace import Trace
from opscope.views.work import calls_of, kind_of

COUNTED_BY_KIND = (Kind.ELEMENTWISE, Kind.REDUCTION)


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
