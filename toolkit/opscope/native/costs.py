"""What a fused kernel costs: the arithmetic of all its ops, and only its own inputs and results."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opscope.core.events import Cost
from opscope.dispatch.prepared import rule_arguments
from opscope.dispatch.registry import KernelOp
from opscope.ir.program import Operation, Value
from opscope.ops.costs import stored_bytes


def traffic_of(inputs: Sequence[Any], results: Sequence[Any]) -> Cost:
    return Cost(0, sum(map(stored_bytes, inputs)), sum(map(stored_bytes, results)))


def flops_of(fused: Operation, given: Mapping[Value, Any]) -> int:
    """The values inside never existed. Arrays that take no memory stand for them."""
    data, flops = dict(given), 0
    for op in fused.blocks[0].ops[:-1]:
        if not isinstance(definition := op.definition, KernelOp):
            data[op.results[0]] = op.attributes["value"] if not op.inputs else data[op.inputs[0]]
            continue
        context = definition.context(op)
        items = [data[each.item] for each in context.operands]
        settings = context.settings(items)
        arguments = rule_arguments(context, [x.shape for x in items])
        shapes = definition.shape_rule(*arguments, **settings)
        is_list = definition.signature.returns.is_list
        for value, shape in zip(op.results, shapes if is_list else [shapes], strict=True):
            data[value] = np.broadcast_to(np.zeros((), value.type.dtype), shape)
        results = [data[each] for each in op.results]
        result = results if is_list else results[0]
        flops += definition.cost(context.slots(items), settings, result).flops
    return flops
