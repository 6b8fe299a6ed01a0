"""Apply an op's gradient rules. The tape does this with Tensors, and `autodiff` with Symbols.

A rule is `rule(grad, result, *inputs, **attributes)`, written with operators and other ops, so it
runs at once on Tensors and appends ops on Symbols. It leaves three things to this file: undoing
broadcasting, conjugating for complex numbers, and giving the gradient its tensor's dtype.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from opscope.core.dtypes import is_complex
from opscope.core.errors import GradientError
from opscope.dispatch.opdef import OpDef
from opscope.ir.program import find
from opscope.ir.types import covers
from opscope.ops.elementwise import cast, conjugate, real
from opscope.ops.like import sum_like, unchanged
from opscope.ops.rules import broadcast


def differentiable_slots(op: OpDef) -> list[str]:
    """Return the slots through which a gradient can flow. Without rules, that may be any."""
    slots = [slot for slot in op.signature.slots if slot.role == "data"]
    if op.gradients is None:
        return [slot.name for slot in slots]
    rules = dict(zip((slot.name for slot in op.signature.slots), op.gradients, strict=False))
    return [slot.name for slot in slots if rules.get(slot.name) is not None]


def input_gradients(
    op: OpDef,
    grad: Any,
    result: Any,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    is_wanted: Callable[[Any], bool],
) -> Iterator[tuple[Any, Any]]:
    """Yield each wanted input with its gradient. `inputs` has an entry for every slot."""
    if op.gradients is None:
        raise GradientError(f"The op {op.name} has no gradient rule. Give it one with .gradient().")
    settings = op.signature.defaults | dict(attributes)
    # Ops on tensor arrays only move elements about, so for them conjugating changes nothing.
    on_arrays = any(slot.kind == "tensor array" for slot in op.signature.slots)
    conjugated: Callable[[Any], Any] = unchanged if on_arrays else _conjugated
    grad = [*map(conjugated, grad)] if isinstance(grad, list) else conjugated(grad)
    for rule, given in zip(op.gradients, inputs, strict=False):
        items = find(given, lambda item: item is not None)
        if rule is None or not any(map(is_wanted, items)):
            continue
        answer = rule(grad, result, *inputs, **settings)
        gradients = answer if isinstance(given, list) else [answer]
        for item, gradient in zip(items, gradients, strict=True):
            if is_wanted(item):
                if op.shape_rule is broadcast and _may_be_repeated(item, inputs):
                    gradient = sum_like(gradient, item)
                yield item, in_dtype_of(item, conjugated(gradient))


def _conjugated(grad: Any) -> Any:
    """Rules multiply by the derivative, and a complex gradient needs its conjugate instead."""
    return conjugate(grad) if is_complex(grad.dtype) else grad


def _may_be_repeated(item: Any, inputs: Sequence[Any]) -> bool:
    others = (other for other in inputs if other is not None and other is not item)
    return not all(covers(item.type.shape, other.type.shape) for other in others)


def in_dtype_of(tensor: Any, gradient: Any) -> Any:
    """A gradient has the dtype of its tensor. A real input to a complex op gets the real part."""
    if is_complex(gradient.dtype) and not is_complex(tensor.dtype):
        gradient = real(gradient)
    return gradient if gradient.dtype == tensor.dtype else cast(gradient, dtype=tensor.dtype)
