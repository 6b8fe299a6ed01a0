"""The tape node of one eager op. Its backward applies the op's own gradient rules to Tensors."""

from collections.abc import Callable
from typing import Any

from opscope.core.dtypes import is_inexact
from opscope.core.payloads import DenseTensor
from opscope.eager.tape import Node
from opscope.ir.program import find, substitute
from opscope.ops.definition import Op
from opscope.ops.gradients import differentiable_slots, input_gradients
from opscope.ops.like import zeros_like


def record_op(
    op: Op,
    inputs: list[Any],
    attributes: dict[str, Any],
    result: DenseTensor | list[DenseTensor],
    as_tensor: Callable[[DenseTensor], Any],
) -> Node | None:
    """Return the op's node, or None if no gradient can flow through it."""
    payloads = result if isinstance(result, list) else [result]
    if not payloads or not is_inexact(payloads[0].array.dtype):
        return None
    slots = [slot.name for slot in op.signature.slots if slot.name != "out"]
    flowing = differentiable_slots(op)
    candidates = [given for name, given in zip(slots, inputs, strict=False) if name in flowing]
    wanted = find(candidates, lambda item: item is not None and item.requires_grad)
    if not wanted:
        return None
    inputs = inputs + [None] * (len(slots) - len(inputs))

    def backward(grads: list[Any], retain: bool) -> list[Any]:
        saved = substitute(result, lambda item: True, as_tensor)
        if isinstance(saved, list):
            grads = [zeros_like(y) if g is None else g for g, y in zip(grads, saved, strict=True)]
        grad = grads if isinstance(saved, list) else grads[0]
        pairs = input_gradients(op, grad, saved, inputs, attributes, lambda x: x.requires_grad)
        return [each if each.place == x.place else each.to(x.place) for x, each in pairs]

    return Node(op.name, [each.edge for each in wanted], backward, len(payloads))
