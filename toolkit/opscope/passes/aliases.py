"""Which values of a block may share a buffer.

Values never change, so sharing is invisible until someone wants to write: the in-place pass, or a
caller who is handed an output. Views share with their inputs. So do the results of `if` and
`while`, because a branch may yield an outer value and a loop may make no trips.
"""

from collections import defaultdict
from collections.abc import Iterator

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
        self.lasting = lasting
        self.views: dict[Value, list[Value]] = defaultdict(list)
        """For each value, the results that may share its buffer."""

        for op, values in zip(block.ops, self.reads, strict=True):
            if op.blocks:  # whatever a block can read, it can yield
                values = [*op.region.entering(op), *values[len(op.operands) :]]
            if not self._allocates(op):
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
        if op.blocks:
            return f"is a result of the {op.name}, so it may be another value under a new name"
        return "" if self._allocates(op) else f"may be a view of what {op.name} was given"

    def sharing(self, value: Value) -> Iterator[Value]:
        """Yield the value and every later one that may share its buffer."""
        seen, todo = {value}, [value]
        while todo:
            yield todo[-1]
            new = [view for view in self.views.get(todo.pop(), ()) if view not in seen]
            seen.update(new)
            todo += new

    def _allocates(self, op: Operation) -> bool:
        if op.kind is Kind.MOVE:
            before, now = op.inputs[0].type, op.results[0].type
            copies = before.dtype != now.dtype or before.place not in (None, now.place)
            return copies and now.is_dense and op.results[0] not in self.lasting
        definition = op.definition
        if not isinstance(definition, KernelOp) or definition.view:
            return False
        return op.kernel is None or definition.is_trusted(op.kernel.key)
