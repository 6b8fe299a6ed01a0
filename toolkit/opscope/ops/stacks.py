"""Stacks carry values from a forward block to its backward block, one tuple for each trip."""

from typing import Any

from opscope.core.containers import Stack
from opscope.core.dtypes import BOOL
from opscope.core.errors import ProgramError
from opscope.core.payloads import Array
from opscope.dispatch.registry import Dtypes
from opscope.dispatch.signature import AnyMetadata, Anything
from opscope.ir.program import UNTYPED, Operation
from opscope.ir.types import STACK, Type
from opscope.ops.definition import HANDS_ON, HOST_ONLY, Namespace, define
from opscope.ops.like import zero_of


def _any_dtypes(*slots: Any) -> Dtypes:
    return Dtypes([None] * len(slots), BOOL)


_HANDS_ON: dict[str, Any] = HANDS_ON | {"dtype": _any_dtypes}


@define(**_HANDS_ON)
def stack_create(xp: Namespace) -> Stack:
    return Stack()


@define(**_HANDS_ON)
def tuple_push(
    xp: Namespace, stack: Stack, values: list[Anything], shapes: list[AnyMetadata]
) -> Stack:
    """Nothing is copied. Of `shapes` only shape and dtype are kept."""
    return Stack((*values, *shapes), stack, stack.depth + 1)


def _as_written(op: Operation) -> list[Type]:
    """A stack's type does not say what is in it, so the op that takes it out must."""
    types = [result.type for result in op.results]
    if not types or types[0] != STACK or any(each is UNTYPED for each in types):
        raise ProgramError("tuple_pop needs its types: stack, and then one for each value.")
    return types


@define(infer=_as_written, made_elsewhere=True, **_HANDS_ON)
def tuple_pop(xp: Namespace, stack: Stack) -> list[Anything]:
    """Gives the rest of the stack, and then the newest tuple. Its types must be written out."""
    if stack.rest is None:
        raise IndexError("the stack is empty")
    return [stack.rest, *stack.top]


def _like_zeros(op: Operation) -> list[Type]:
    return [STACK, *(value.type for value in op.inputs[1])]


@define(infer=_like_zeros, made_elsewhere=True, **_HANDS_ON)
def tuple_pop_grad(xp: Namespace, g: Stack, zeros: list[Anything]) -> list[Anything]:
    """Pop the gradient of a stack, which may leave out zeros: at its bottom, or a tuple's end."""
    return [g.rest or g, *g.top[: len(zeros)], *zeros[len(g.top) :]]


@define(dtype=_any_dtypes, shape=lambda stack: (), backends=HOST_ONLY)
def has_elements(xp: Namespace, stack: AnyMetadata) -> Array:
    return xp.bool_(stack.shape[0] > 0)


# For a second derivative, the gradient of a saved value must find its way from the backward block
# to the forward one. So the gradient of a stack is a stack of gradients, and a pop becomes a push.


def _popped(g: Any, values: list[Any]) -> list[Any]:
    popped: list[Any] = tuple_pop_grad(g, [zero_of(each) for each in values])
    return popped


def _pushed(grads: list[Any], *others: Any) -> Any:
    return tuple_push(grads[0], grads[1:], [])


tuple_push.gradient(
    lambda g, y, stack, values, shapes: _popped(g, [])[0],
    lambda g, y, stack, values, shapes: _popped(g, values)[1:],
    None,
)
tuple_pop.gradient(_pushed)
tuple_pop_grad.gradient(_pushed, None)
