"""Which ops become one kernel. This is the policy, and `fusion.py` is the pass that carries it out.

A kernel reads its inputs from memory and writes its results there. For most ops that takes longer
than the arithmetic does. In a *group* a value goes from op to op in a register, so only what
crosses the group's edge is traffic:

>>> nodes = [
...     Node(0, "matmul", "product", ()),
...     Node(1, "add", "elementwise", (0,)),
...     Node(2, "tanh", "elementwise", (1,)),
...     Node(3, "sum", "reduction", (2,), is_read_later=True),
... ]
>>> for group in fusion_groups(nodes):
...     print(group.members, group.kept, group.why)
[0, 1, 2] [2] sum reads it, and a product's sums are finished a tile at a time, not a row at a time
[3] [3] nothing that could join it reads it
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

MAX_OPS = 100
"""The time to compile a kernel grows faster than its length."""


class Node(NamedTuple):
    """One op of a block."""

    number: int
    name: str
    role: str
    """`elementwise`, `view`, `reduction`, `product`, or `other` if it cannot be in a group.

    A convolution and a pooling count as products."""

    reads: tuple[int, ...]
    """The nodes whose results it reads. Each of them comes before it."""

    is_read_later: bool = False
    """Something after the block reads its result, as the caller does."""

    nbytes: int = 0
    """Of its results, or 0 if only a run can tell."""

    axes: Hashable = None
    """Of a reduction: which axes it reduces, of how many."""

    why: str = ""
    """Why its role is `other`."""

    has_effects: bool = False
    """It prints, raises or draws, or has a block that may. So it must keep its turn."""


class Group(NamedTuple):
    """The ops that become one kernel, by their numbers as nodes."""

    members: Sequence[int]
    kept: Sequence[int]
    """The members whose results the kernel writes to memory."""

    why: str = ""
    """Why it ends where it does."""


FusionPolicy: TypeAlias = Callable[[Sequence[Node]], Sequence[Group]]


@dataclass(eq=False)
class _Growing:
    members: list[Node] = field(default_factory=list)
    ended: str = ""


def fusion_groups(nodes: Sequence[Node]) -> list[Group]:
    """The default policy. Each op joins the groups that it reads from, if they are still open.

    A group ends as soon as an op outside reads from it. Nothing that depends on that op can then
    get in, so no group ever has to run both before and after another op.
    """
    readers: list[list[int]] = [[] for _ in nodes]
    for node in nodes:
        for source in dict.fromkeys(node.reads):
            readers[source].append(node.number)
    group_of: dict[int, _Growing] = {}
    still_open: list[_Growing] = []
    for node in nodes:
        if node.has_effects:  # what follows `assert i < n` may rely on it, so no op moves past one
            for group in still_open:
                group.ended = group.ended or f"{node.name} comes next, and no op may move past it"
            still_open.clear()
        sources = dict.fromkeys(
            group_of[x] for x in sorted(node.reads, reverse=True) if x in group_of
        )
        own = _Growing([node])
        for earlier in (each for each in sources if not each.ended):
            if why := _obstacle(earlier.members, own.members, node):
                earlier.ended = f"{node.name} reads it, and {why}"
            else:
                own.members = sorted(earlier.members + own.members)
        # A view is free by itself. In a group it would be copied for each reader outside.
        is_shared_view = (
            node.role == "view" and len(own.members) == 1 and len(readers[node.number]) != 1
        )
        if node.role != "other" and not is_shared_view:
            still_open.append(own)
            group_of.update((member.number, own) for member in own.members)

    groups = []
    for group in dict.fromkeys(group_of.values()):
        members = {each.number for each in group.members}
        for node in reversed(group.members):  # a view at the end can as well be taken afterwards
            if node.role == "view" and members.isdisjoint(readers[node.number]):
                members.remove(node.number)
        kept = [
            x
            for x in sorted(members)
            if nodes[x].is_read_later or not members.issuperset(readers[x])
        ]
        why = group.ended or "nothing that could join it reads it"
        groups += [Group(sorted(members), kept, why)] * bool(kept)
    return groups


def _obstacle(earlier: list[Node], joining: list[Node], reader: Node) -> str:
    """Say why two sets of ops cannot be one kernel, or nothing if they can."""
    if reader.role == "other":
        return reader.why
    if len(earlier) + len(joining) > MAX_OPS:
        return f"a group has at most {MAX_OPS} ops"
    if all(0 < each.nbytes <= 8 for each in earlier) and not 0 < reader.nbytes <= 8:
        return "a single number is worked out once, and then serves every element"
    roles = [each.role for each in (*earlier, *joining)]
    if reader.role == "product" and any(each.role != "view" for each in earlier):
        return "a product reads each number many times, so its inputs must be in memory"
    if roles.count("product") > 1:
        return "a kernel has registers for the sums of only one product"
    if "product" in roles and "reduction" in roles:
        return "a product's sums are finished a tile at a time, not a row at a time"
    if len({each.axes for each in (*earlier, *joining) if each.role == "reduction"}) > 1:
        return "reductions along other axes go through the numbers in another order"
    return ""
