"""What a trace knows of a fused group, or a whole loop, that ran as one kernel.

Such an op has one step, and the ops inside it have none. So no variable ever held their values.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from opscope.core.events import Event
from opscope.core.source import SourceLine
from opscope.ir.opdef import OPS, Kind
from opscope.ir.program import Value

MOST_NAMES = 3


def is_one_kernel(event: Event) -> bool:
    return event.kind == "kernel" and bool(event.op and event.op.blocks)


def has_unknown_cost(event: Event) -> bool:
    """A compiled loop or branch does not tell which of its ops ran, nor how often."""
    return is_one_kernel(event) and event.op.name != "fused"


def kernel_name(op: str, inside: Sequence[str] = ()) -> str:
    """An op with blocks is named by the ops in it. Of many, by the first few that compute.

    >>> kernel_name("fused", ["matmul", "add", "tanh"]), kernel_name("while", [*"abcdef"])
    ('fused(matmul, add, tanh)', 'while(a, b, c, +3)')
    """
    if len(inside) > MOST_NAMES + 1:
        working = [x for x in inside if x not in OPS or OPS[x].kind not in (Kind.VIEW, Kind.MOVE)]
        shown = (working or inside)[:MOST_NAMES]
        inside = [*shown, f"+{len(inside) - len(shown)}"]
    return f"{op}({', '.join(inside)})" if inside else op


def name_of_kernel(event: Event) -> str:
    op = event.operation.name if event.operation else event.facts["op"]
    return kernel_name(str(op), event.facts.get("ops", ()))


def values_inside(event: Event) -> Iterator[Value]:
    for block in event.op.blocks if is_one_kernel(event) else ():
        yield from block.values()


def lines_inside(event: Event) -> list[SourceLine]:
    """Return the user's lines that the kernel's ops come from. The event has only one of them."""
    ops = (op for block in event.op.blocks for op in block.walk()) if is_one_kernel(event) else ()
    return [op.source for op in ops if op.source and op.kind is not Kind.TERMINATOR]


def hidden_values(events: Iterable[Event]) -> dict[Value, Event]:
    """Map each value that was inside a kernel to the first step of that kernel."""
    firsts: dict[Any, Event] = {}
    for event in filter(is_one_kernel, events):
        firsts.setdefault(event.op, event)
    return {value: event for event in firsts.values() for value in values_inside(event)}


def why_hidden(value: Value, event: Event) -> str:
    """Say why a trace does not have a value, and how to get it."""
    op, said = event.op, f"{value} is inside one kernel, that of step {event.step}"
    if op.name == "fused" and value in (given := op.blocks[0].end.inputs):
        return f"{said}, which gives it as {op.results[given.index(value)]}."
    remedy = (
        "makes it a result of its group" if op.name == "fused" else f"runs the {op.name} op by op"
    )
    return (
        f"{said}, so no variable ever held it. To see it, give the executor or to_static "
        f"skip_gc_vars=[{value.name!r}], which {remedy}."
    )


def packed_copies(owners: Iterable[Any]) -> list[Any]:
    """A product keeps its weight, in the order that it reads it, in that weight's cache."""
    entries = (pair for owner in owners if owner is not None for pair in owner.cache.items())
    return [x.result for key, x in entries if isinstance(key, tuple) and key[1:2] == ("packed",)]
