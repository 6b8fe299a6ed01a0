"""Which instructions of a block must wait for which. Any order that respects this is legal."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opscope.core.display import Displayed
from opscope.executor.instructions import Instruction
from opscope.ir.opdef import Effect
from opscope.ir.program import Value
from opscope.passes.aliases import Aliases

# A full table of who comes before whom is quadratic. Looking back this far keeps it linear, and an
# ordering that goes unnoticed only leaves an edge that was not needed.
WINDOW = 1024


class Edge(NamedTuple):
    before: int
    after: int
    kind: str
    """`read` after a write; `overwrite` of a buffer after its readers; `random`; `visible`."""

    value: Value | None = None


class DependencyGraph(Displayed):
    """Nodes are positions in `instructions`. An `if` or a `while` is one node."""

    def __init__(self, instructions: Sequence[Instruction], aliases: Aliases) -> None:
        self.instructions = instructions
        self.edges: list[Edge] = []
        self.dropped: list[Edge] = []
        """Edges that the transitive reduction removed, because a longer path implies them."""

        self.successors: list[list[int]] = [[] for _ in instructions]
        self.predecessor_counts = [0] * len(instructions)
        self._ancestors: list[int] = []  # bit d is set if the instruction d earlier comes before
        for needs in _needs(instructions, aliases):
            self._add_node(needs)

    def happens_before(self, first: int, second: int) -> bool:
        """Is the first instruction sure to finish before the second one starts?"""
        return first < second and bool(self._ancestors[second] >> (second - first) & 1)

    def order(self, seed: int) -> list[int]:
        """Return one legal order. The same seed gives the same one."""
        chooser, waiting, order = random.Random(seed), list(self.predecessor_counts), []
        ready = [position for position, count in enumerate(waiting) if count == 0]
        while ready:
            order.append(ready.pop(int(chooser.random() * len(ready))))
            ready += self.unblocked_by(order[-1], waiting)
        return order

    def unblocked_by(self, finished: int, waiting: list[int]) -> list[int]:
        """Count an instruction as finished, and return those that then wait for nothing."""
        for successor in self.successors[finished]:
            waiting[successor] -= 1
        return [successor for successor in self.successors[finished] if waiting[successor] == 0]

    def __repr__(self) -> str:
        earlier: dict[int, list[str]] = defaultdict(list)
        for edge in self.edges:
            note = "" if edge.kind == "read" else f" ({edge.kind})"
            earlier[edge.after].insert(0, f"{edge.before}{note}")
        lines = []
        for position, instruction in enumerate(self.instructions):
            waits = f"    after {', '.join(earlier[position])}" if earlier[position] else ""
            lines.append(f"{position:3}  {instruction}{waits}")
        return "\n".join(lines)

    def _add_node(self, needs: list[Edge]) -> None:
        """The nearest predecessor goes first, because only a nearer one can imply a farther one."""
        ancestors = 0
        distinct = {edge.before: edge for edge in reversed(needs)}
        for edge in sorted(distinct.values(), key=lambda edge: -edge.before):
            distance = edge.after - edge.before
            if ancestors >> distance & 1:
                self.dropped.append(edge)
                continue
            self.edges.append(edge)
            self.successors[edge.before].append(edge.after)
            self.predecessor_counts[edge.after] += 1
            if distance < WINDOW:
                ancestors |= (self._ancestors[edge.before] | 1) << distance & (1 << WINDOW) - 1
        self._ancestors.append(ancestors)


def _needs(instructions: Sequence[Instruction], aliases: Aliases) -> Iterator[list[Edge]]:
    """Yield the edges into each instruction, from one scan in program order."""
    writers: dict[Value, int] = {}
    readers: dict[Value, list[int]] = defaultdict(list)
    last_random = last_visible = None
    unawaited: set[int] = set()
    for position, instruction in enumerate(instructions):
        inputs = [binding.value for binding in (*instruction.reads, *instruction.peeks)]
        edges = [Edge(writers[x], position, "read", x) for x in inputs if x in writers]
        for target in aliases.taken_by(instruction.op):
            for alias in aliases.sharing(target, among=writers):
                edges += [Edge(reader, position, "overwrite", alias) for reader in readers[alias]]
                writers[alias] = position
        effects = {effect for op in instruction.op.walk() for effect in op.definition.effects}
        # Nothing passes a print or a raise: what follows `assert i < n` may rely on it.
        if last_visible is not None and all(edge.before < last_visible for edge in edges):
            edges.append(Edge(last_visible, position, "visible"))
        unawaited -= {edge.before for edge in edges}
        if Effect.VISIBLE in effects:
            edges += [Edge(before, position, "visible") for before in sorted(unawaited)]
            last_visible, unawaited = position, set()
        unawaited.add(position)
        if Effect.RANDOM in effects:
            edges += [] if last_random is None else [Edge(last_random, position, "random")]
            last_random = position
        for binding in instruction.reads:
            readers[binding.value].append(position)
        writers.update((binding.value, position) for binding in instruction.outputs)
        yield edges
