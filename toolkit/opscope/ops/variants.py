"""The inputs' payloads choose a kernel's name, before its key is looked at.

A tensor need not be stored densely. But a kernel key holds only backend, layout and dtype, so a
kernel for another payload has a name of its own. It is a *variant* of its op: the same slots, rules
and meaning. A program says `multiply`, and lowering or an eager call puts `scale_sr` in its place.

>>> from opscope.core.dtypes import FLOAT32
>>> from opscope.ops.elementwise import multiply
>>> rows, number = Type(FLOAT32, (4, 2), kind="selected rows"), Type(FLOAT32, ())
>>> choose_variant(multiply, [rows, number], {}).name
'scale_sr'

If no variant fits, the op stays as it is, and `to_dense` runs first as a step of its own. Paddle
chooses names in the files `*_sig.cc`, and there a combination without a kernel is an error.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from opscope.core.dtypes import array_of, is_number
from opscope.core.errors import InvalidTypeError, ProgramError
from opscope.core.events import Reason
from opscope.core.payloads import DENSE, PAYLOADS, Array
from opscope.dispatch.registry import KernelOp
from opscope.dispatch.signature import ANY, AnyPayload, Slot
from opscope.ir.program import Block, Operation, Value, find, substitute
from opscope.ir.types import Type
from opscope.ops.definition import HandleBase, Namespace, Op, define
from opscope.ops.like import unchanged
from opscope.ops.rules import like_first, same_shape

_VARIANTS: dict[str, list[tuple[Op, Callable[..., bool]]]] = defaultdict(list)


def variant_of(
    op: Op, because: str, when: Callable[..., bool] = lambda *types, **settings: True, **traits: Any
) -> Callable[[Callable[..., Any]], Op]:
    """Make a kernel a variant of `op`. It is chosen if its annotations fit the inputs' payloads,
    and `when` agrees, which is given the inputs' types and the attributes."""

    def register(kernel: Callable[..., Any]) -> Op:
        name = traits.setdefault("name", kernel.__name__)
        template = "That is the name of {op}'s kernel when {because}."
        reason = Reason(template, op=op.name, because=because, name=name)
        rules: dict[str, Any] = {"dtype": op.dtype_rule, "shape": op.shape_rule, "kind": op.kind}
        variant = define(
            **rules | traits, stands_for=op.name, remark=lambda *_, **settings: reason
        )(kernel)
        variant.gradients = op.gradients
        _VARIANTS[op.name].append((variant, when))
        return variant

    return register


def choose_variant(op: KernelOp, types: Sequence[Any], attributes: Mapping[str, Any]) -> KernelOp:
    """`types` has an entry for each slot that is filled. Return `op` itself if nothing fits."""
    if op.name not in _VARIANTS or not any(map(_is_stand_in, types)):
        return op
    types = [*types, *[None] * op.signature.input_count][: op.signature.input_count]
    for variant, when in _VARIANTS[op.name]:
        pairs = zip(variant.signature.slots, types, strict=False)
        fits = all(given is None or _takes(variant, slot, given) for slot, given in pairs)
        if fits and when(*types, **op.signature.defaults | dict(attributes)):
            return variant
    return op


def variant_for(op: Operation, definition: KernelOp) -> KernelOp:
    """Choose for an op of a program."""
    if op.name not in _VARIANTS or all(value.type.is_dense for value in op.operands):
        return definition
    types = [
        substitute(each, lambda x: isinstance(x, Value), lambda x: x.type) for each in op.inputs
    ]
    return choose_variant(definition, types, op.attributes)


def _is_stand_in(given: Any) -> bool:
    return isinstance(given, Type) and given.is_tensor and not given.is_dense


def _takes(op: KernelOp, slot: Slot, given: Type) -> bool:
    takes_all = slot.role == "metadata" or (slot.kind == ANY and bool(op.stands_for))
    return takes_all or slot.kind == given.kind


def must_be_dense(op: KernelOp, slot: Slot, given: Type) -> bool:
    """Is this a tensor that the op's kernel cannot take as it is stored?"""
    return _is_stand_in(given) and op is not to_dense and not _takes(op, slot, given)


def _why_dense(place: str, *, needed_by: str) -> Reason | None:
    template = "It is made dense for {op}, which cannot take it as it is stored."
    return Reason(template, op=needed_by) if needed_by else None


def _dense_shape(x: Any, *, needed_by: str) -> Any:
    return same_shape(x)


@define(dtype=like_first, shape=_dense_shape, remark=_why_dense)
def to_dense(xp: Namespace, x: AnyPayload, *, needed_by: str = "") -> Array:
    """A new dense tensor with the elements of one that is stored in another way."""
    return x.copy() if isinstance(x, xp.ndarray | np.generic) else x.to_dense()


to_dense.gradient(unchanged)


def _stored_type(op: Operation) -> list[Type]:
    kind = op.attributes["kind"]
    if not (isinstance(kind, str) and kind in PAYLOADS and PAYLOADS[kind].is_tensor):
        raise ProgramError(f"A tensor cannot be stored as {kind!r}.")
    return [op.inputs[0].type._replace(kind=kind)]


@define(dtype=like_first, infer=_stored_type, view=True)
def from_dense(xp: Namespace, x: Array, *, kind: str) -> AnyPayload:
    """The same tensor as a payload of this kind, with all of its elements stored."""
    return PAYLOADS[kind].of_all(x)  # type: ignore[attr-defined]


from_dense.gradient(unchanged)


def common_kind(a: Type, b: Type, in_loop: bool) -> str:
    """A value has one kind. Choose it for a tensor that two paths store in different ways.

    After an `if`, the sparse path must stay cheap, and a lazy optimiser must still see which rows
    it touched. So the other path gives way. A loop that turns it dense does so on every trip.
    """
    has_rows = a.shape and b.shape and len(a.shape) == len(b.shape)
    others = {a.kind, b.kind} - {DENSE}
    return others.pop() if has_rows and not in_loop and len(others) == 1 else DENSE


def rerouted(op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    """For an eager call: return the op to run instead and its inputs, or None for no change."""

    def type_of(item: Any) -> Any:
        if isinstance(item, HandleBase):
            return item._type  # type: ignore[attr-defined]
        array = array_of(item) if is_number(item) else item
        return Type(array.dtype, array.shape)

    def fitted(slot: Slot, given: Any) -> Any:
        def is_unfit(item: Any) -> bool:
            return isinstance(item, HandleBase) and must_be_dense(chosen, slot, type_of(item))

        unfit.extend(find(given, is_unfit))
        return substitute(given, is_unfit, lambda item: to_dense(item, needed_by=op.name))

    unfit: list[Any] = []
    types = [substitute(each, lambda item: item is not None, type_of) for each in inputs]
    chosen = choose_variant(op, types, attributes)
    new = [*map(fitted, chosen.signature.slots, inputs), *inputs[len(chosen.signature.slots) :]]
    return (chosen, new) if unfit or chosen is not op else None


def zero_gradients(active: Container[Value], *blocks: Block) -> dict[Value, str]:
    """Return the values whose gradient may not be dense, each with the op that makes its zero.

    A branch that does not read a value gives that. A dense zero would make the sum dense.
    """
    ops = [op for block in blocks for op in block.walk()]
    readers = (op for op in ops if op.definition.zero_gradient and op.results[0] in active)
    zeros = {op.inputs[0]: op.definition.zero_gradient for op in readers}
    for op in reversed(ops) if zeros else ():
        for sources, targets in op.region.flows(op) if op.blocks else [(op.operands, op.results)]:
            for target in (each for each in targets if each in zeros):
                alike = (x for x in sources if x.type.shape == target.type.shape)
                zeros.update((x, zeros[target]) for x in alike if x.type.kind == DENSE)
    return zeros


_policies: ContextVar[Mapping[str, Any]] = ContextVar("opscope_policies")


@contextmanager
def eager_policies(**policies: Any) -> Iterator[None]:
    """Inside this block, an eager kernel that takes one of these policies is given it."""
    given = {name: each for name, each in policies.items() if each is not None}
    for name in (name for name in given if not callable(given[name])):
        raise InvalidTypeError(f"The policy {name} must be a function, not {given[name]!r}.")
    token = _policies.set({**_policies.get({}), **given})
    try:
        yield
    finally:
        _policies.reset(token)


def policies_for(op: KernelOp, replaced: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return the replaced policies that the op's kernel takes: by default, eager code's."""
    replaced = _policies.get({}) if replaced is None else replaced
    return {name: replaced[name] for name in op.signature.policies if name in replaced}
