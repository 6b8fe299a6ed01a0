"""Find the active values: those that depend on a wanted input and that an output depends on.

Only they need gradients, so only the ops between them cost anything in backward.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from itertools import product

from opscope.core.dtypes import is_inexact
from opscope.dispatch.registry import KernelOp
from opscope.ir.program import Block, Operation, Value
from opscope.ops.gradients import differentiable_slots
from opscope.passes.aliases import reach


class Flows:
    """Between which values of a block a gradient can flow."""

    def __init__(self, block: Block) -> None:
        self._forwards: dict[Value, list[Value]] = defaultdict(list)
        self._backwards: dict[Value, list[Value]] = defaultdict(list)
        for op in block.walk():
            for source, target in gradient_flows(op):
                self._forwards[source].append(target)
                self._backwards[target].append(source)

    def following(self, inputs: Iterable[Value], avoided: Set[Value] = frozenset()) -> set[Value]:
        edges = defaultdict(list, {x: y for x, y in self._forwards.items() if x not in avoided})
        return reach(inputs, edges) - avoided

    def leading_to(self, outputs: Iterable[Value]) -> set[Value]:
        return reach(outputs, self._backwards)


def active_values(block: Block, inputs: Iterable[Value], outputs: Iterable[Value]) -> set[Value]:
    flows = Flows(block)
    return flows.following(inputs) & flows.leading_to(outputs)


def _has_gradient(value: Value) -> bool:
    """A stack may hold floats, and then its gradient is a stack of theirs."""
    return is_inexact(value.type.dtype) or not value.type.is_uniform


def gradient_flows(op: Operation) -> Iterator[tuple[Value, Value]]:
    """Yield the pairs of values between which this op lets a gradient flow."""
    definition = op.definition
    flows: Iterable[tuple[Iterable[Value], Iterable[Value]]]
    if isinstance(definition, KernelOp):
        slots = differentiable_slots(definition)
        flows = [([x.item for x in definition.context(op).operands if x.name in slots], op.results)]
    else:
        flows = op.region.flows(op) if op.blocks else [(op.operands, op.results)]
    for sources, targets in flows:
        yield from product(filter(_has_gradient, sources), filter(_has_gradient, targets))
