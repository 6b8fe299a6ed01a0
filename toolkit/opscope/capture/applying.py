"""What an op does during capture: it adds a line to the program that is being built.

Its inputs are handles, and a handle's *content* is what it stands for: a value of the program, or
an array if its numbers are known already. If all of them are, as in `np.ones(3) * 2`, the op is
computed at once, and the program gets only the result.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from opscope.capture.numbers import is_weak, with_numbers_typed
from opscope.capture.state import current, unwatched
from opscope.core.dtypes import array_of
from opscope.core.errors import CaptureError, OpscopeError
from opscope.core.events import unheard
from opscope.dispatch.dtype_policy import dtype_policy
from opscope.dispatch.prepared import prepare
from opscope.eager.tape import grad_enabled
from opscope.eager.tensors import Tensor
from opscope.ir.opdef import Kind
from opscope.ir.program import Value, find, substitute
from opscope.ops.definition import Op, is_handle


@unwatched
def apply_op(op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    """Return the content for the result's handle, or a list of them."""
    if find([inputs, *attributes.values()], lambda item: isinstance(item, Tensor)):
        raise CaptureError(
            "This Tensor was reached in a way that capture cannot watch. Pass it as an argument, "
            "or keep it in a global, an attribute, a list or a dict."
        )
    inputs = with_numbers_typed(op, inputs, attributes)
    settings = {name: substitute(each, is_handle, _setting) for name, each in attributes.items()}
    if not (op.effects or op.places_result or holds_unknown([inputs, *attributes.values()])):
        try:
            with unheard():
                arrays = substitute(inputs, is_handle, lambda item: item._content)
                result = prepare(op.name, *arrays, **settings).run()
            return substitute(result, lambda item: True, np.asarray)
        except OpscopeError:
            pass  # this path may never run, so it is for the program to fail
    builder = current().here()
    values = substitute(inputs, is_handle, lambda item: value_of(item._content, item._cell.name))
    result = builder.op(op.name, *values, **settings)
    if current().handlers and op.can_fail and op.kind is Kind.OTHER:
        # In `try: np.linalg.cholesky(a)` all that matters is whether it fails, so it must stay.
        builder.attempt(find(result, lambda value: value.type.is_dense))
    return result if grad_enabled() else substitute(result, lambda item: True, builder.detach)


@unwatched
def with_casts(
    op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any], handle: Callable[[Value], Any]
) -> Sequence[Any]:
    """Write down the casts that a dtype policy asks for. Work on constants is NumPy's own."""
    if (policy := dtype_policy()) is None or not holds_unknown([inputs, *attributes.values()]):
        return inputs
    current().mixes_precisions = True
    casts, positions = policy.casts(op, substitute(inputs, is_weak, lambda _: 0.0)), count()

    def cast(item: Any) -> Any:
        if (position := next(positions)) not in casts or isinstance(item, Tensor):
            return item
        source = value_of(item._content, item._cell.name) if is_handle(item) else value_of(item)
        builder, (dtype, why) = current().here(), casts[position]
        result = builder.cast(source, dtype=dtype)
        builder.latest.reason = why
        return handle(result)

    return substitute(inputs, lambda item: item is not None, cast) if casts else inputs


def _setting(handle: Any) -> Any:
    return handle.numpy().tolist() if handle.is_known else handle._content


def holds_unknown(nest: Any) -> bool:
    """Is there anything in it that only a run can tell, a list's length included?"""
    if isinstance(nest, slice):
        nest = (nest.start, nest.stop, nest.step)
    if isinstance(nest, list | tuple):
        return bool(getattr(nest, "growing", None)) or any(map(holds_unknown, nest))
    return is_handle(nest) and not getattr(nest, "is_known", False)


def value_of(content: Any, name: str = "") -> Value:
    """Return the value for a content. Known data becomes a constant of the block that is open."""
    if isinstance(content, Value):
        return content
    builder, array = current().here(), array_of(content)
    if array.size > 16 and array.tobytes() == array.flat[:1].tobytes() * array.size:
        settings = {"shape": list(array.shape), "value": array.flat[0].item(), "dtype": array.dtype}
        value: Value = builder.full(**settings)
    else:
        value = builder.constant(array)
    name_value(value, name)
    return value


def name_value(content: Any, name: str, depth: int | None = None) -> None:
    """Without `depth`, the variable is one of the function that is running."""
    if name and isinstance(content, Value):
        content.also_call(name)
        capture = current()
        capture.assign(name, content, len(capture.present().module) if depth is None else depth)
