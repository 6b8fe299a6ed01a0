"""Fill a program's open sizes with those that ran.

>>> import opscope as ox
>>> program = ox.parse("%x = data() : float32[?, 2]  %y = tanh(%x)  fetch(%y)")
>>> trace = ox.Executor(program).trace({"x": [[1, 2], [3, 4], [5, 6]]})
>>> as_it_ran(trace.program, trace.events).fetches
[%y : float32[3, 2] @cpu]
"""

from collections import defaultdict
from collections.abc import Sequence

from opscope.core.events import Event
from opscope.ir.opdef import SOURCES
from opscope.ir.program import Program, Value
from opscope.ir.types import Dims
from opscope.recording.one_kernel import is_one_kernel

NOTE = "Open sizes are shown as they ran. One that is still ? varied, or was not recorded."

Shapes = dict[Value, set[Dims | None]]


def as_it_ran(program: Program, events: Sequence[Event]) -> Program:
    """Return a copy, or the program itself if nothing can be filled in."""
    open_values = list(filter(_is_open, program.values()))
    if not open_values:
        return program
    shapes = _recorded(program, events)
    _follow_flows(program, shapes)
    found = {value: _agreed(value.type.shape, shapes[value]) for value in open_values}
    filled = {value: shape for value, shape in found.items() if shape != value.type.shape}
    if not filled:
        return program
    copy = program.copy()
    for value, twin in zip(program.values(), copy.values(), strict=True):
        if value in filled:
            twin.type = value.type._replace(shape=filled[value])
    return copy


def _is_open(value: Value) -> bool:
    return value.type.shape is None or None in value.type.shape


def _recorded(program: Program, events: Sequence[Event]) -> Shapes:
    """Return the shapes that each op made. One that never ran made none.

    Where a shape was not recorded, as in the trips that a trace leaves out, only its type is known.
    """
    seen: dict[tuple[object, str], set[Dims | None]] = defaultdict(set)
    for event in events:
        if len(event.outputs) == len(event.results):
            for name, result in zip(event.outputs, event.results, strict=True):
                if result.kind in ("tensor", "dist_tensor"):
                    seen[event.op, name].add(result.shape)
    ran = {event.op for event in events}
    loops = {event.op for event in events if event.kind == "elided"}
    unsure = {op for loop in loops for op in loop.walk()}
    shapes: Shapes = defaultdict(set)
    whole = {event.op for event in events if is_one_kernel(event)}
    for op in (op for op in program.walk() if not op.blocks or op in whole):
        for value in op.results:
            if op not in unsure and (op, value.name) in seen:
                shapes[value] = seen[op, value.name]
            elif op in ran or op in unsure or op.kind in SOURCES:
                shapes[value] = {value.type.shape}
    return shapes


def _follow_flows(program: Program, shapes: Shapes) -> None:
    """No kernel makes a block's argument or the result of an `if`. Each is one of its sources."""
    flows = [flow for op in program.walk() if op.blocks for flow in op.region.flows(op)]
    has_grown = True
    while has_grown:
        has_grown = False
        for sources, targets in flows:
            arriving = {shape for source in sources for shape in shapes[source]}
            for target in targets:
                has_grown |= not arriving <= shapes[target]
                shapes[target] |= arriving


def _agreed(declared: Dims | None, shapes: set[Dims | None]) -> Dims | None:
    """A size that differs between trips, or between calls, stays open."""
    ranked = [shape for shape in shapes if shape is not None]
    if len(ranked) < len(shapes) or len(set(map(len, ranked))) != 1:
        return declared
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*ranked, strict=True))
