"""Ask an op's sharding rule about one call, given only its operands' types."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from opscope.core.errors import InvalidArgumentError
from opscope.core.events import Reason
from opscope.core.place import Place
from opscope.dispatch.attributes import UNKNOWN, Undecided
from opscope.dispatch.context import KernelContext
from opscope.dispatch.prepared import resolve_dtypes, rule_arguments
from opscope.dist.meshes import Mesh, Sharding
from opscope.dist.ops import asked_for
from opscope.dist.rules import rule_of
from opscope.dist.spmd import Axes, Given, Split, split_by
from opscope.ir.types import Type

_NO_RULE = "{op} has no sharding rule{when}, so it gathers, and each rank computes all of it."
_ORDINALS = ("first", "second", "third", "fourth", "fifth")


class Plan(NamedTuple):
    """`split.wanted` has an entry for each operand that is no attribute."""

    split: Split
    axes: Axes | None = None
    shapes: Sequence[Any] = ()
    """Of the results, if a shape rule could tell."""

    labels: Sequence[Any] = ()


def plan_for(
    op: Any,
    context: KernelContext,
    types: Sequence[Type],
    settings: dict[str, Any],
    mesh: Mesh,
    results: Sequence[Any] | None = None,
    is_linear: bool = True,
) -> Plan:
    """`results` are the results' shapes, if inference knows more of them than a shape rule does."""
    tensors = [t for x, t in zip(context.operands, types, strict=True) if x.role != "host"]
    shapes = [UNKNOWN if each.shape is None else each.shape for each in types]
    inputs, rule = rule_arguments(context, shapes), rule_of(op)
    is_list, axes = op.signature.returns.is_list, None
    try:
        if results is None:
            results = op.shape_rule(*inputs, **settings)
            results = results if is_list else [results]
        # An empty tensor is no work, and its kernel may have to raise as it would on one device.
        known = [*(each.shape for each in tensors), *(results or [None])]
        if rule and all(x is not None and x is not UNKNOWN and 0 not in x for x in known):
            axes = rule([*results] if is_list else results[0], *inputs, **settings)
    except (Undecided, ValueError, OverflowError):
        pass  # if the shapes do not fit, the kernel will say so
    if (target := asked_for(op, types, settings)) is not None:
        why = Reason("The program asks for {target}.", target=target)
        return Plan(Split([target] * len(tensors), [target], why, []), None, results or ())
    if axes is None:
        why = Reason(_NO_RULE, op=op.name, when=" for these shapes and attributes" * bool(rule))
        return Plan(Split([mesh.place] * len(tensors), [mesh.place], why, []), None, results or ())

    given = _labelled(op, context, types, axes, mesh, is_linear)
    made = [*map(tuple, axes.result if is_list else [axes.result])]
    return Plan(split_by(axes, given, made, mesh), axes, results or (), [x.labels for x in given])


def _labelled(
    op: Any, context: KernelContext, types: Sequence[Type], axes: Axes, mesh: Mesh, is_linear: bool
) -> list[Given]:
    """Put together, for each tensor, the labels that the rule gave it and the placements it has."""
    tensors = [(x, t) for x, t in zip(context.operands, types, strict=True) if x.role != "host"]
    dtypes = resolve_dtypes(op, context, types).inputs
    wanted_dtypes = dict(zip(context.ranges, dtypes, strict=False))
    given, taken = [], dict.fromkeys(context.ranges, 0)
    for position, (operand, typed) in enumerate(tensors):
        slot = op.signature.positions[operand.name]
        labels = axes.inputs[slot]
        labels = labels[taken[operand.name]] if op.signature.slots[slot].is_list else labels
        taken[operand.name] += 1
        if len(labels) != len(typed.shape or ()):
            raise InvalidArgumentError(f"The sharding rule of {op.name} gave {labels} for {typed}.")
        sharding = _as_seen_from(mesh, typed.place)
        if (dtype := wanted_dtypes.get(operand.name)) is not None and dtype != typed.dtype:
            sharding = sharding.settled  # a cast is not linear
        groups = (i for i, slots in enumerate(axes.linear) if slot in slots)
        group = next(groups, None) if is_linear else None
        is_read, is_addend = operand.role != "metadata", slot in axes.addends
        name = input_name(position, len(tensors))
        given.append(Given(name, tuple(labels), sharding.placements, is_read, is_addend, group))
    return given


def input_name(position: int, inputs: int) -> str:
    """A slot's own name, such as `x`, would read as one of the user's variables."""
    if inputs == 1:
        return "the input"
    return f"the {_ORDINALS[position]} input" if _ORDINALS[position:] else f"input {position + 1}"


def _as_seen_from(mesh: Mesh, place: Place | None) -> Sharding:
    """A piece can go to the same rank of a mesh of the same shape. Anything else arrives whole."""
    return place if isinstance(place, Sharding) and place.mesh.shape == mesh.shape else mesh.place
