"""Turn a trace into the JSON that the stepper's JavaScript reads. `static/state.js` replays it."""

from collections.abc import Iterator
from typing import NamedTuple

from opscope.core.events import WORK, Event, Reason
from opscope.core.gc_pause import cycle_collector_paused
from opscope.core.place import Place
from opscope.core.summary import Summary
from opscope.ir.program import Operation
from opscope.recording.memory import counted_bytes
from opscope.recording.nonfinite import INFINITY, NAN
from opscope.recording.one_kernel import lines_inside
from opscope.recording.trace import Trace
from opscope.scope.snapshot import ScopeState
from opscope.views.buffers import in_eager_code
from opscope.views.cost_data import cost_data
from opscope.views.excerpts import Excerpts
from opscope.views.histories import histories
from opscope.views.lanes import amounts
from opscope.views.pictures import programs_of
from opscope.views.program_data import Json, nesting, program_data
from opscope.views.stories import all_stories
from opscope.views.tensors import Tensors
from opscope.views.timeline_data import timeline_data
from opscope.views.words import place_lines

_PREPARING = ("capture", "plan", "scope", "share")


class _Position(NamedTuple):
    program: int
    op: int
    blocks: int
    loops: int


@cycle_collector_paused()
def trace_data(trace: Trace, tensors: Tensors | None = None, as_page: bool = False) -> Json:
    """A widget passes its own `tensors`, which will answer its questions about elements."""
    tensors = tensors or Tensors()
    # A program that Python called is one level down, so that it can be stepped over.
    called, programs = int(trace.counts["scope"] > 0), programs_of(trace)
    positions = {
        op: _Position(index, number, blocks, loops)
        for index, program in enumerate(programs)
        for number, (op, blocks, loops) in enumerate(
            nesting(program.block, called * (program is not trace.tape))
        )
    }
    ran: list[list[Event]] = [[] for _ in programs]
    for event in trace.events:
        if event.operation in positions:
            ran[positions[event.operation].program].append(event)
    excerpts = Excerpts(line for x in trace.events for line in (x.source, *lines_inside(x)))
    scopes = list(_scopes(trace.start, None, [], tensors))
    events = [_event(event, positions, excerpts, tensors) for event in trace.events]
    for step, op in _starts_of_runs(trace.events):
        events[step]["starts"] = positions[op].program
    eager = [
        [name, _content(content, tensors), steps.start, steps.stop]
        for name, content, steps, _ in in_eager_code(
            trace, [event.serial for event in trace.events]
        )
        if content.life and steps
    ]
    named = histories(trace, tensors)
    asked = named.keys() & {*trace.keep, *(f"%{name}" for name in trace.keep)}
    kept = {making[1] for name in asked for making in named[name]["made"]}
    # An error in the middle is one that the user's code caught.
    is_halted = any(event.kind in ("error", "stop") for event in trace.events[-1:])
    return {
        "programs": list(map(program_data, programs, ran)),
        "tape": len(trace.programs) if len(programs) > len(trace.programs) else None,
        "scopes": scopes,
        "events": events,
        "eagerValues": eager,
        "tensors": tensors.for_a_page(kept) if as_page else tensors.outlines(),
        "histories": list(named.items()),
        "isPage": as_page,
        "halt": len(events) - 1 if is_halted else None,
        "excerpts": excerpts.shown,
        "stories": list(all_stories(trace).items()),
        "peaks": [[Place(place).label, size] for place, size in trace.peak_bytes_by_place.items()],
        "peakStep": trace.peak_step,
        "uncounted": [[what, size] for what, size in trace.uncounted_bytes.items() if size],
        "costs": cost_data(trace),
        "timelines": timeline_data(trace),
        "totals": ", ".join([trace.totals, *amounts(trace)]),
    }


def _starts_of_runs(events: list[Event]) -> Iterator[tuple[int, Operation]]:
    """Yield the first step of each run of a program, with its first op.

    A run begins a little before that op, when its plan is chosen and its scope is filled.
    """
    for step, event in enumerate(events):
        if event.starts_run:
            while step and not events[step - 1].operation and events[step - 1].kind in _PREPARING:
                step -= 1
            yield step, event.op


def _scopes(
    scope: ScopeState, parent: int | None, seen: list[ScopeState], tensors: Tensors
) -> Iterator[Json]:
    """Flatten the tree in the order by which a change names its scope."""
    number = len(seen)
    seen.append(scope)
    # Pairs, because JavaScript would sort the keys that look like numbers.
    variables = [[name, _content(content, tensors)] for name, content in scope.variables.items()]
    yield {"name": scope.name, "parent": parent, "variables": variables}
    for kid in scope.kids:
        yield from _scopes(kid, number, seen, tensors)


def _content(content: Summary | None, tensors: Tensors) -> Json | None:
    if content is None:
        return None
    return {
        "type": content.type,
        "place": " ".join(place_lines(content.place)) if content.place else "",
        "preview": content.preview,
        "buffer": content.buffer,
        "bytes": counted_bytes(content),
        "hollow": content.kind == "hollow",
        "alias": content.alias,
        "tensor": tensors.number(content),
    }


def _event(
    event: Event, positions: dict[Operation, _Position], excerpts: Excerpts, tensors: Tensors
) -> Json:
    # Backward runs ops of its own, and is shown at the op of the tape that it has come to.
    position = positions.get(event.op or (event.call and (event.call.forward or event.call)))
    data: Json = {
        "kind": event.kind,
        "reason": event.reason,
        "rejected": event.rejected,
        "op": position and position[:2],
        "depth": _depth(event, position),
        "source": excerpts.address(event.source),
        "value": next(iter((*event.outputs, *event.inputs)), None),
        "trips": list(event.trips),
        "changes": [
            [x.scope, x.name, _content(x.content, tensors), x.overwritten] for x in event.changes
        ],
        "live": [[Place(place).label, size] for place, size in event.live_bytes.items()],
    }
    if inside := [at for at in map(excerpts.address, lines_inside(event)) if at]:
        data["inside"] = [list(at) for at in dict.fromkeys(map(tuple, inside))]
    if event.call is not None and event.call.is_backward:
        data["backward"] = True
    if event.results:
        data["result"] = tensors.number(event.results[0])
    if flaws := event.facts.get("flaws"):
        data["flaws"] = [[flaw, _flawed_name(event, flaw)] for flaw in flaws]
    if event.serial != event.step:
        data["serial"] = event.serial
    if isinstance(why := event.facts.get("why"), Reason) and why.facts.get("routine"):
        data["routine"] = True
    if event.kind in WORK:
        data["seconds"] = round(event.seconds, 7)
    if event.kind == "branch" and "block" in event.facts:
        data["block"] = event.facts["block"]
    if event.kind == "elided":
        data["elided"] = [event.facts["first"], event.facts["last"]]
    return data


def _flawed_name(event: Event, flaw: str) -> str:
    """An op may have several results, of which only one has the NaN."""
    count = (NAN if flaw == NAN.name else INFINITY).count
    results = zip(event.outputs, event.results, strict=False)
    found = (name for name, x in results if x.contents and count(x.contents.statistics))
    return next(found, event.outputs[0])


def _depth(event: Event, position: _Position | None) -> int:
    """What a `while` does for each trip counts as inside it, and so does an unrolled trip."""
    if position is None:
        return 0
    return position.blocks + max(len(event.trips) - position.loops, 0) + (event.kind == "elided")
