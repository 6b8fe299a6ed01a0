"""Which values of a block may share a buffer.

Values never change, so sharing is invisible until someone wants to write: the in-place pass, or a
caller who is handed an output. Views share with their inputs. So do the results of `if` and
`while`, because a branch may yield an outer value and a loop may make no trips.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cached_property

from opscope.dispatch.registry import KernelOp
from opscope.ir.analysis import reads
from opscope.ir.opdef import SOURCES, Kind
from opscope.ir.program import Block, Operation, Program, Value


def lasting_values(program: Program) -> set[Value]:
    """Return the values that outlive a run, and those that a transform cache may hold."""
    lasting: set[Value] = set()
    for op in program.walk():
        if op.kind in SOURCES or (op.kind is Kind.MOVE and op.inputs[0] in lasting):
            lasting.update(op.results)
    return lasting


class Aliases:
    """The sharing among the values of one block."""

    def __init__(self, block: Block, lasting: set[Value]) -> None:
        self.reads = [
            reads(op) if op.blocks else op.definition.buffers_read(op) for op in block.ops
        ]
        self.producers = {result: op for op in block.ops for result in op.results}
        self.block, self.lasting = block, lasting
        self.views: dict[Value, list[Value]] = defaultdict(list)
        """For each value, the results that may share its buffer."""

        for op, values in zip(block.ops, self.reads, strict=True):
            if op.blocks and not op.region.is_kernel:
                for result, shared in _shared_through(op, lasting):
                    for value in shared.intersection(values):
                        self.views[value].append(result)
            elif not allocates(op, lasting):
                for value in dict.fromkeys(values):
                    self.views[value] += op.results

    def why_not_fresh(self, value: Value) -> str:
        """Return nothing if the value's buffer was made for it, in this block and in this run."""
        op = self.producers.get(value)
        if op is None:
            return "belongs to a loop or to a block around this one"
        if op.kind in SOURCES:
            return "is the caller's" if op.kind is Kind.FEED else f"is a {op.kind}"
        if value in self.lasting:
            return "may be the caller's, or be kept in a cache"
        if op.blocks and not op.region.is_kernel:
            return f"is a result of the {op.name}, so it may be another value under a new name"
        is_new = allocates(op, self.lasting)
        return "" if is_new else f"may be a view of what {op.name} was given"

    def sharing(self, value: Value, among: Container[Value] | None = None) -> Iterator[Value]:
        """Yield the value and every later one that may share its buffer."""
        seen, todo = {value}, [value]
        while todo:
            yield todo[-1]
            views = (x for x in self.views.get(todo.pop(), ()) if among is None or x in among)
            new = [view for view in views if view not in seen]
            seen.update(new)
            todo += new

    def taken_by(self, op: Operation) -> list[Value]:
        """Return the values whose buffers an op writes over, or has been lent for that."""
        if op.blocks:
            return [value for value in reads(op) if self._takers.get(value) is op]
        return [op.attributes["out"]] if "out" in op.attributes else []

    @cached_property
    def _takers(self) -> dict[Value, Operation]:
        """The last reader of each value that is written over, under whatever name."""
        outs = [op.attributes["out"] for op in self.block.walk() if "out" in op.attributes]
        overwritten = with_sources(self.block, outs)
        rows = zip(self.block.ops, self.reads, strict=True)
        readers = ((x, op) for op, values in rows if op.kind is not Kind.EXPORT for x in values)
        return {value: op for value, op in readers if value in overwritten}


def allocates(op: Operation, lasting: set[Value]) -> bool:
    """Is it certain that the op's results have new buffers?"""
    if op.blocks:
        return op.region.is_kernel
    if op.kind is Kind.MOVE:
        before, now = op.inputs[0].type, op.results[0].type
        copies = before.dtype != now.dtype or before.place not in (None, now.place)
        return copies and now.is_dense and op.results[0] not in lasting
    definition = op.definition
    if not isinstance(definition, KernelOp) or definition.view:
        return False
    return op.kernel is None or definition.is_trusted(op.kernel.key)


def with_sources(block: Block, values: Iterable[Value]) -> set[Value]:
    """Return the values, and all that become them by flowing into or out of blocks."""
    return reach(values, _flows(block.walk()))


def _flows(ops: Iterable[Operation]) -> dict[Value, list[Value]]:
    sources: dict[Value, list[Value]] = defaultdict(list)
    for flow in (flow for op in ops if op.blocks for flow in op.region.flows(op)):
        sources.update((target, list(flow.sources)) for target in flow.targets)
    return sources


def _shared_through(op: Operation, lasting: set[Value]) -> Iterator[tuple[Value, set[Value]]]:
    """For each result of an op with blocks, yield all whose buffers it may share."""
    sources = _flows(op.walk())
    for inner in op.walk():
        if not inner.blocks and not allocates(inner, lasting):
            sources.update(dict.fromkeys(inner.results, inner.definition.buffers_read(inner)))
    return ((result, reach([result], sources)) for result in op.results)


def computed_from(program: Program, start: Iterable[Value]) -> set[Value]:
    """Return these values, and all that they flow into at any depth."""
    edges: dict[Value, list[Value]] = defaultdict(list)
    for op in program.walk():
        for sources, targets in op.region.flows(op) if op.blocks else [(op.operands, op.results)]:
            for source in sources:
                edges[source] += targets
    return reach(start, edges)


def reach(start: Iterable[Value], edges: Mapping[Value, list[Value]]) -> set[Value]:
    """Return the values from which one starts, and all that the edges lead to."""
    todo = list(start)
    seen = set(todo)
    while todo:
        new = [value for value in edges.get(todo.pop(), ()) if value not in seen]
        seen.update(new)
        todo += new
    return seen
