"""Turn a trace into the JSON that the stepper's JavaScript reads. `static/state.js` replays it."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

from opscope.core.events import Event
from opscope.core.place import Place
from opscope.core.summary import Summary
from opscope.ir.program import Operation
from opscope.recording.trace import Trace
from opscope.scope.snapshot import ScopeState
from opscope.views import words
from opscope.views.costs import OpTotals, calls_left_out, op_totals, result_type, subject
from opscope.views.excerpts import Excerpts
from opscope.views.program_data import Json, nesting, program_data
from opscope.views.scopes import held_bytes
from opscope.views.stories import all_stories

MAX_OPS = 30


class _Position(NamedTuple):
    program: int
    op: int
    blocks: int
    loops: int


def trace_data(trace: Trace) -> Json:
    # A program that Python called is one level down, so that it can be stepped over.
    called = int(trace.counts["scope"] > 0)
    positions = {
        op: _Position(index, number, blocks, loops)
        for index, program in enumerate(trace.programs)
        for number, (op, blocks, loops) in enumerate(nesting(program.block, called))
    }
    excerpts = Excerpts(event.source for event in trace.events)
    return {
        "programs": [program_data(program) for program in trace.programs],
        "scopes": list(_scopes(trace.start, None, [])),
        "events": [_event(event, positions, excerpts) for event in trace.events],
        "excerpts": excerpts.shown,
        "stories": list(all_stories(trace).items()),
        "peaks": [[Place(place).label, size] for place, size in trace.peak_bytes_by_place.items()],
        "peakStep": trace.peak_step,
        "weightBytes": held_bytes(each for each in _contents(trace.start) if each.resident),
        "costs": _costs(trace),
        "totals": trace.totals,
    }


def _contents(root: ScopeState) -> Iterator[Summary]:
    return (each for scope in root.walk() for each in scope.variables.values() if each)


def _costs(trace: Trace) -> Json:
    def table(times: bool, prefix: str) -> Json:
        kinds, ops = (
            [row for row in op_totals(trace, by, times) if row.op.startswith(prefix)]
            for by in ("kind", "op")
        )
        return {"kinds": list(map(asdict, kinds)), "ops": list(map(described, ops[:MAX_OPS]))}

    def described(row: OpTotals) -> Json:
        event = trace.events[row.step]
        name = words.short_path(subject(event))
        return asdict(row) | {"subject": name, "type": result_type(event)}

    notes = list(calls_left_out(trace, op_totals(trace, "kind", times=False)))
    return {"time": table(True, ""), "copies": table(False, "copy: "), "notes": notes}


def _scopes(scope: ScopeState, parent: int | None, seen: list[ScopeState]) -> Iterator[Json]:
    """Flatten the tree in the order by which a change names its scope."""
    number = len(seen)
    seen.append(scope)
    # Pairs, because JavaScript would sort the keys that look like numbers.
    variables = [[name, _content(content)] for name, content in scope.variables.items()]
    yield {"name": scope.name, "parent": parent, "variables": variables}
    for kid in scope.kids:
        yield from _scopes(kid, number, seen)


def _content(content: Summary | None) -> Json | None:
    if content is None:
        return None
    return {
        "type": content.type,
        "place": content.place.label if content.place else "",
        "preview": content.preview,
        "buffer": content.buffer,
        "bytes": 0 if content.resident else content.buffer_bytes,
        "hollow": content.kind == "hollow",
    }


def _event(event: Event, positions: dict[Operation, _Position], excerpts: Excerpts) -> Json:
    position = positions.get(event.op)
    data: Json = {
        "kind": event.kind,
        "reason": event.reason,
        "rejected": event.rejected,
        "op": position and position[:2],
        "depth": _depth(event, position),
        "source": excerpts.address(event.source),
        "value": next(iter((*event.outputs, *event.inputs)), None),
        "trips": list(event.trips),
        "changes": [[x.scope, x.name, _content(x.content), x.overwritten] for x in event.changes],
        "live": [[Place(place).label, size] for place, size in event.live_bytes.items()],
    }
    if event.kind in ("kernel", "transform"):
        data["seconds"] = round(event.seconds, 7)
    if event.kind == "branch" and "block" in event.facts:
        data["block"] = event.facts["block"]
    if event.kind == "elided":
        data["elided"] = [event.facts["first"], event.facts["last"]]
    return data


def _depth(event: Event, position: _Position | None) -> int:
    """What a `while` does for each trip counts as inside it."""
    if position is None:
        return 0
    return position.blocks + (len(event.trips) > position.loops or event.kind == "elided")
