"""From an op's sharding rule to the placements that its kernel wants and gives.

Every rank runs the same kernel on its own pieces, which is called *SPMD*: single program, multiple
data. A rule says when that is right, by labelling axes as `einsum` does. For `x @ y`:

    x: i k    y: k j    result: i j

If a mesh axis splits one label, it must split every axis that has that label. Split `i`, and each
rank has some rows of `x`, all of `y`, and makes those rows of the result. Split `k`, which the
result does not have, and each rank makes one term of a sum: the result is Partial.

>>> from opscope.dist import Mesh
>>> mesh = Mesh(["sim:0", "sim:1"])
>>> x = Given("x", ("i", "k"), [Shard(1)]); y = Given("y", ("k", "j"), [Replicate()])
>>> plan = split_by(Axes([], ()), [x, y], [("i", "j")], mesh)
>>> [each.placements for each in plan.wanted], plan.results[0].placements
([[Shard(1)], [Shard(0)]], [Partial()])

In Paddle the rules are in `phi/infermeta/spmd_rules`.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from opscope.core.events import Reason
from opscope.dist.meshes import Mesh, Sharding
from opscope.dist.placements import Partial, Placement, Replicate, Shard

Labels: TypeAlias = tuple[Hashable, ...]
"""One for each axis of a tensor. None says that a kernel needs all of that axis."""


@dataclass
class Axes:
    """What a sharding rule gives: a label for each axis of an op's inputs and result.

    A rule is called as `rule(result, *inputs, **attributes)`, with shapes.
    """

    inputs: Sequence[Any]
    """The labels of each input. A slot that takes a list has a list of them."""

    result: Any
    pending: str = "sum"
    """What is left to do if a label that the result lacks is split."""

    linear: Sequence[Sequence[int]] = ()
    """Groups of inputs in which the op is linear. If all of a group have a sum pending, it can
    stay so: `(a0 + a1) + (b0 + b1)` is `(a0 + b0) + (a1 + b1)`."""

    addends: Sequence[int] = ()
    """Inputs that the op adds to its sum. They must count once, and not once for each rank."""

    even: Mapping[Hashable, int] = field(default_factory=dict)
    """Labels that can be split only into a number of parts that divides this."""

    kernel: Callable[..., Any] | None = None
    """If the op's own kernel is wrong for a piece: `kernel(xp, site, *inputs, **attributes)`."""


class Site(NamedTuple):
    """Where one rank's pieces lie in the whole tensors."""

    shapes: list[tuple[int, ...]]
    regions: list[tuple[range, ...]]
    result: tuple[int, ...]
    """The shape of this rank's piece of the first result."""


class Given(NamedTuple):
    name: str
    labels: Labels
    placements: Sequence[Placement]
    is_read: bool = True
    """Otherwise only its shape is, and its placements are no more than a wish."""

    is_addend: bool = False
    group: int | None = None
    """Which of the rule's linear groups it is in."""


class Split(NamedTuple):
    wanted: list[Sharding]
    results: list[Sharding]
    reason: Reason
    summed: list[Hashable]
    """The labels that are split, and that the result lacks."""

    is_by_rule: bool = False

    def result(self, position: int) -> Sharding:
        """An op that has no rule does not know how many results it has, and lists only one."""
        return self.results[position % len(self.results)]


def split_by(axes: Axes, given: Sequence[Given], results: Sequence[Labels], mesh: Mesh) -> Split:
    """Each mesh axis goes to one label, of those that it splits already. So an op moves its inputs
    only if they disagree, or if its kernel needs all of an axis."""
    kept = {label for labels in results for label in labels}
    chosen: list[Any] = []  # for each mesh axis: a label, a Partial that stays pending, or None
    rejected: list[Reason] = []

    def priority(operand: Given, dim: int) -> tuple[bool, bool, int]:
        """The first claim that can be met wins. An input that is read goes before one that is
        not, then a label that needs no reduction, and then the input with more axes."""
        return not operand.is_read, operand.labels[dim] not in kept, -len(operand.labels)

    for axis in range(mesh.ndim):
        claims = [(x, at.dim) for x in given if isinstance(at := x.placements[axis], Shard)]
        claims.sort(key=lambda claim: priority(*claim))
        chosen.append(None)
        for operand, dim in claims:
            label = operand.labels[dim]
            if why := _why_not(axes, label, chosen, mesh):
                template = "keeping {name} as Shard({dim}), since {why}"
                if operand.is_read:
                    rejected.append(Reason(template, name=operand.name, dim=dim, why=why))
            else:
                chosen[axis] = label
    summed = [label for label in chosen if label is not None and label not in kept]
    group = _let_sums_through(given, chosen, axes.pending if summed else None)

    def placed(labels: Labels, passes_sums: bool, takes_terms: bool) -> Sharding:
        def placement(label: Any) -> Placement:
            if isinstance(label, Partial):
                return label if passes_sums else Replicate()
            if label is not None and label in labels:
                return Shard(labels.index(label))
            return Partial(axes.pending) if takes_terms and label in summed else Replicate()

        return mesh.sharding([*map(placement, chosen)])

    wanted = [placed(x.labels, group is not None and x.group == group, x.is_addend) for x in given]
    made = [placed(labels, True, True) for labels in results]
    if summed:
        template = "Each rank has a part of what it reduces over, so its result is {result}."
    elif group is not None:
        template = "It is linear, so the reduction can wait, and its result is {result}."
    elif any(label is not None for label in chosen):
        template = "Each rank works on its own part, and its result is {result}."
    else:
        template = "Each rank computes all of it."
    reason = Reason(template, tuple(rejected), result=made[0].placements)
    return Split(wanted, made, reason, summed, is_by_rule=True)


def _why_not(axes: Axes, label: Hashable, chosen: list[Any], mesh: Mesh) -> str:
    if label is None:
        return "the kernel needs all of that axis"
    if chosen[-1] not in (None, label):
        return f"{mesh.axis_name(len(chosen) - 1)} splits another axis of this op already"
    parts = mesh.shape[len(chosen) - 1]
    for earlier, ranks in zip(chosen[:-1], mesh.shape, strict=False):
        parts *= ranks if earlier == label else 1
    if axes.even.get(label, 0) % parts:
        return f"the new shape does not divide into the same {parts} parts"
    return ""


def _let_sums_through(given: Sequence[Given], chosen: list[Any], own: str | None) -> int | None:
    """Mark the mesh axes along which a sum stays pending, and return the group that has it."""
    for group in dict.fromkeys(x.group for x in given if x.group is not None):
        members, passes = [x for x in given if x.group == group], False
        for axis, label in enumerate(chosen):
            first, *others = {x.placements[axis] for x in members}
            kind = first.kind if isinstance(first, Partial) else None
            if label is None and not others and kind in ("sum", "avg") and own in (None, kind):
                chosen[axis], passes = first, True
        if passes:
            return group
    return None
