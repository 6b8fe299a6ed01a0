"""Find the active values: those that depend on a wanted input and that an output depends on.

Only they need gradients, so only the ops between them cost anything in backward.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from opscope.core.dtypes import is_inexact
from opscope.dispatch.context import KernelContext
from opscope.dispatch.registry import OPS
from opscope.ir.program import MOVES, Operation, Program, Value
from opscope.ops.gradients import differentiable_slots


def active_values(program: Program, inputs: Iterable[Value]) -> set[Value]:
    forwards: dict[Value, list[Value]] = defaultdict(list)
    backwards: dict[Value, list[Value]] = defaultdict(list)
    for op in program.walk():
        for source, target in _flows(op):
            if is_inexact(source.type.dtype) and is_inexact(target.type.dtype):
                forwards[source].append(target)
                backwards[target].append(source)
    return _reach(inputs, forwards) & _reach(program.fetches, backwards)


def _flows(op: Operation) -> Iterator[tuple[Value, Value]]:
    """Yield the pairs of values between which this op lets a gradient flow."""
    if op.name == "if":
        for block in op.blocks:
            yield from zip(block.ops[-1].inputs, op.results, strict=True)
    elif op.name == "while":
        body = op.blocks[0]
        for sources in (op.inputs[1:], body.ops[-1].inputs[1:]):
            yield from zip(sources, body.arguments, strict=True)
            yield from zip(sources, op.results, strict=True)
    elif op.name in MOVES:
        yield op.inputs[0], op.results[0]
    elif op.name in OPS:
        slots = differentiable_slots(OPS[op.name])
        for operand in KernelContext(OPS[op.name].signature, op.inputs, op.attributes).operands:
            if operand.name in slots:
                yield from ((operand.item, result) for result in op.results)


def _reach(start: Iterable[Value], edges: dict[Value, list[Value]]) -> set[Value]:
    todo = list(start)
    seen = set(todo)
    while todo:
        new = [value for value in edges[todo.pop()] if value not in seen]
        seen.update(new)
        todo += new
    return seen
