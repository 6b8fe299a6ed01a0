"""Dead-code elimination: keep what the outputs depend on, and what matters without them.

Liveness is followed value by value through `if` and `while`, so a result or a loop value that
nobody needs goes too, with the ops that made it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from opscope.core.events import Reason
from opscope.ir.opdef import Kind
from opscope.ir.printer import brief_text
from opscope.ir.program import Block, Operation, Program, Value
from opscope.passes.phases import declare_pass

Node = Value | Operation


@declare_pass()
def dce(program: Program) -> Program:
    """Remove the ops that no output needs and that have no effect."""
    program = program.copy()
    liveness = Liveness(program.block)
    kept_by_name = [value for value in program.values() if value.name in program.skip_gc_vars]
    liveness.need([*program.fetches, *kept_by_name, *program.ops_of(Kind.EXPORT)])
    unwanted = [op for op in program.walk() if op not in liveness.live and op.definition.effects]
    for op in unwanted:
        template = "Kept {op}, though no output needs it: {why}."
        reason = Reason(template, op=brief_text(op), why=op.definition.effects[0].value)
        program.note(reason, *op.results, done=False)
    liveness.need(unwanted)
    liveness.sweep(program.block, program.note)
    return program


class Liveness:
    """A value or an op is *live* if something that is needed depends on it."""

    def __init__(self, block: Block) -> None:
        self.live: set[Node] = set()
        self._needs: dict[Node, list[Node]] = defaultdict(list)
        self._link(block, [])

    def need(self, nodes: Iterable[Node]) -> None:
        todo = list(nodes)
        while todo:
            node = todo.pop()
            if node not in self.live:
                self.live.add(node)
                todo += self._needs[node]

    def sweep(self, block: Block, note: Callable[..., None]) -> None:
        """Remove all that is not live. `note` takes a reason, and the values that it is about."""
        kept = []
        for op in block.ops:
            if op in self.live or op.kind is Kind.TERMINATOR:
                kept.append(op)
                if op.blocks:
                    self._sweep_region(op, note)
            else:
                reason = Reason("Removed {op}: no output needs it.", op=brief_text(op))
                note(reason, *(value for inner in op.walk() for value in inner.results))
        block.ops = kept

    def _sweep_region(self, op: Operation, note: Callable[..., None]) -> None:
        for _, targets in op.region.flows(op):
            if targets[-1] not in self.live:
                role = "result" if targets[-1] in op.results else "argument"
                template = "Removed the {role} {value} of the {op}: no output needs it."
                note(Reason(template, role=role, value=targets[-1], op=op.name), *targets[::-1])
        op.region.keep_flows(op, self.live)
        for inner in op.blocks:
            self.sweep(inner, note)

    def _link(self, block: Block, owner: list[Node]) -> None:
        """Record what each value and op needs. An op needs the op whose block it is in."""
        for op in block.ops:
            self._needs[op] += owner + (op.region.control_values(op) if op.blocks else op.operands)
            for result in op.results:
                self._needs[result].append(op)
            for sources, targets in op.region.flows(op) if op.blocks else ():
                for target in targets:  # a flow stays or goes as a whole
                    self._needs[target] += [*sources, *targets]
            for inner in op.blocks:
                self._link(inner, [op])
