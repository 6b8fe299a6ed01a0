"""Check the groups that a policy gave, and order them among the other ops."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from opscope.core.errors import PolicyError
from opscope.passes.fusion_groups import Group, Node
from opscope.passes.ordering import stable_order


def checked_groups(answer: Any, nodes: Sequence[Node]) -> list[Group]:
    """A wrong group could lose a value, or could never run."""
    groups, home = [], dict[int, list[int]]()
    by_number = dict(enumerate(nodes))
    for given in answer if isinstance(answer, list | tuple) else [answer]:
        try:
            group = Group(*given)
            members, kept = (sorted({by_number[x].number for x in each}) for each in group[:2])
        except (TypeError, KeyError):
            raise PolicyError(
                f"fusion_groups gave {given!r:.200}. It must give a list of Group(members, kept), "
                "each with two lists of the nodes' numbers."
            ) from None
        for node in (nodes[x] for x in members):
            if node.role == "other":
                raise PolicyError(f"fusion_groups put {_named(node)} in a group, but {node.why}.")
            if home.setdefault(node.number, members) is not members:
                raise PolicyError(f"fusion_groups put {_named(node)} in two groups.")
        if stray := set(kept) - set(members):
            raise PolicyError(
                f"The group {members} keeps {_named(nodes[min(stray)])}, which is not in it."
            )
        if rule := broken_rule(nodes, members):
            raise PolicyError(f"The group {members} {rule}, so it cannot be one kernel.")
        groups.append(Group(members, kept, str(group.why)))
    written = {number for group in groups for number in group.kept}
    for node in nodes:
        wanted = [x for x in node.reads if home.get(x) is not home.get(node.number)]
        for source in [*wanted, *[node.number] * node.is_read_later]:
            if source in home and source not in written:
                reader = "the rest of the program" if source == node.number else _named(node)
                raise PolicyError(
                    f"The group {home[source]} does not keep {_named(nodes[source])}, "
                    f"but {reader} reads it."
                )
    in_order(groups := [each for each in groups if each.members], nodes)
    return groups


def broken_rule(nodes: Sequence[Node], members: Sequence[int]) -> str:
    """Say why one kernel cannot hold these ops, or nothing if it can."""
    products = [nodes[x] for x in members if nodes[x].role == "product"]
    axes = {nodes[x].axes for x in members if nodes[x].role == "reduction"}
    if len(products) > 1:
        return "has more than one product"
    before = {x for product in products for x in product.reads}
    for node in (nodes[x] for x in sorted(members, reverse=True) if x in before):
        if node.role != "view":
            return "makes an input of its own product"
        before.update(node.reads)
    if products and axes:
        return "has a product and a reduction"
    return "has reductions along different axes" if len(axes) > 1 else ""


def _named(node: Node) -> str:
    return f"node {node.number} ({node.name})"


def in_order(groups: Sequence[Group], nodes: Sequence[Node]) -> list[int]:
    """Keep as near to the old order as can be. A group goes by the number of its last member."""
    unit = [node.number for node in nodes]
    for group in groups:
        for number in group.members:
            unit[number] = group.members[-1]
    needs: dict[int, set[int]] = {each: set() for each in unit}
    reads = ((x, node.number) for node in nodes for x in node.reads)
    turns = pairwise(node.number for node in nodes if node.has_effects)
    for earlier, later in (*reads, *turns):
        needs[unit[later]] |= {unit[earlier]} - {unit[later]}
    order = stable_order(needs)
    if stuck := needs.keys() - order:
        raise _cycle({each: needs[each] & stuck for each in stuck}, groups, nodes)
    return order


def _cycle(needs: dict[int, set[int]], groups: Sequence[Group], nodes: Sequence[Node]) -> Exception:
    """Whatever still waits needs another that waits. So a walk along them comes round."""
    path = [min(needs)]
    while (earlier := min(needs[path[-1]])) not in path:
        path.append(earlier)
    cycle, members = path[path.index(earlier) :], {x.members[-1]: x.members for x in groups}
    first = next(position for position, each in enumerate(cycle) if each in members)
    own, *others = (
        f"the group {list(members[x])}" if x in members else _named(nodes[x])
        for x in cycle[first:] + cycle[:first]
    )
    chain = ", which needs ".join([*others, own])
    return PolicyError(f"fusion_groups made a cycle: {own} needs {chain}.")
