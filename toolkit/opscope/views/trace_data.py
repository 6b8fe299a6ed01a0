"""Turn a trace into the JSON that the stepper's JavaScript reads. `static/state.js` replays it."""

from collections.abc import Iterator
from typing import Any

from opscope.core.events import Event
from opscope.core.place import Place
from opscope.core.summary import Summary
from opscope.ir.printer import annotated_lines
from opscope.ir.program import Operation, Program
from opscope.recording.trace import Trace
from opscope.scope.snapshot import ScopeState
from opscope.views import words
from opscope.views.pictures import svg_if_it_fits

Json = dict[str, Any]
MAX_LINE = 200


def trace_data(trace: Trace) -> Json:
    addresses = {
        op: [index, number]
        for index, program in enumerate(trace.programs)
        for number, op in enumerate(program.walk())
    }
    return {
        "programs": [_program(program) for program in trace.programs],
        "scopes": list(_scopes(trace.start, None, [])),
        "events": [_event(event, addresses) for event in trace.events],
        "totals": trace.totals,
    }


def _program(program: Program) -> Json:
    """An op's number is its place in `walk`. Its `parent` is the op and the block that hold it."""
    numbers = {op: number for number, op in enumerate(program.walk())}
    parents = {
        inner: [number, index]
        for op, number in numbers.items()
        for index, block in enumerate(op.blocks)
        for inner in block.ops
    }
    return {
        "name": program.name,
        "svg": svg_if_it_fits(program),
        "ops": [{"parent": parents.get(op)} for op in numbers],
        "lines": [
            [None if op is None else numbers[op], words.clipped(line, MAX_LINE)]
            for op, line in annotated_lines(program.block)
        ],
        "footnote": words.simulated_places([program]),
    }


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
    }


def _event(event: Event, addresses: dict[Operation, list[int]]) -> Json:
    data: Json = {
        "kind": event.kind,
        "reason": event.reason,
        "rejected": event.rejected,
        "op": addresses.get(event.op),
        "trips": list(event.trips),
        "changes": [[each.scope, each.name, _content(each.content)] for each in event.changes],
        "live": [[Place(place).label, size] for place, size in event.live_bytes.items()],
    }
    if event.kind == "branch" and "taken" in event.facts:
        data["block"] = 0 if event.facts["taken"] else 1
    return data
