"""Hoisting: an op that gives the same result on every trip is run once, before its loop.

It then runs even if the loop makes no trip. So only ops that cannot fail are moved.
"""

from collections import Counter

from opscope.core.events import Reason
from opscope.dispatch.registry import KernelOp
from opscope.ir.opdef import Kind
from opscope.ir.printer import brief_text
from opscope.ir.program import Block, Operation, Program, Value
from opscope.passes.phases import Phase, declare_pass
from opscope.passes.rewriting import Rewriter, rewrite


@declare_pass(runs_in=[Phase.GRAPH])
def hoist(program: Program) -> Program:
    """Move an op out of its loop, if it gives the same on every trip and cannot fail."""
    if not any(op.blocks and op.region.repeats for op in program.walk()):
        return program.unchanged()
    program = program.copy()
    with rewrite(program) as rewriter:
        _Hoister(rewriter).block(program.block)
    return program


class _Hoister:
    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter, self.program = rewriter, rewriter.program
        self.namesakes = Counter(value.name for value in self.program.values())

    def block(self, block: Block) -> None:
        """Inner loops go first, so that an op can leave several loops, one after the other."""
        for op in self.rewriter.ops(block):
            for inner in op.blocks:
                self.block(inner)
                for unchanging in self.unchanging_in(inner) if op.region.repeats else ():
                    self.move(unchanging, before=op)

    def unchanging_in(self, body: Block) -> list[Operation]:
        changing: set[Value] = set(body.arguments)
        ops, found = self.rewriter.ops(body), []
        for op in ops:
            is_fixed = isinstance(op.definition, KernelOp) and changing.isdisjoint(op.operands)
            if is_fixed and self.may_move(op):
                found.append(op)
            elif op.kind is not Kind.CONSTANT:
                changing.update(op.results)
        read = {value for op in found for value in op.operands}
        return [op for op in ops if op.kind is Kind.CONSTANT and op.results[0] in read] + found

    def move(self, op: Operation, before: Operation) -> None:
        self.rewriter.insert(op, before)
        for value in op.results:
            if self.namesakes[value.name] > 1:  # names need only differ where both are visible
                value.name = self.rewriter.builder.names.fresh(value.name)

    def may_move(self, op: Operation) -> bool:
        why = ""
        if op.definition.effects:
            why = op.definition.effects[0].value
        elif any(result.name in self.program.skip_gc_vars for result in op.results):
            why = "it must outlast the run, in the loop's scope"
        elif not cannot_fail(op):
            why = "it might fail, and the loop might make no trip"
        template = "Hoisted {op} out of its loop: no trip changes what it reads."
        template = "Did not hoist {op}: {why}." if why else template
        self.program.note(Reason(template, op=brief_text(op), why=why), *op.results, done=not why)
        return not why


def cannot_fail(op: Operation) -> bool:
    """Inference gives a rank to the result only if the shapes that it knows can work."""
    can_fail, shapes = op.definition.can_fail, [value.type.shape for value in op.operands]
    takes_values_as_settings = op.operands != Operation(op.name, op.inputs).operands
    if (can_fail(op) if callable(can_fail) else can_fail) or takes_values_as_settings:
        return False
    if all(value.type.size is not None for value in (*op.results, *op.operands)):
        return True
    # Single numbers broadcast against anything.
    fit_anything = op.kind is Kind.ELEMENTWISE and all(shape == () for shape in shapes[1:])
    return fit_anything and op.results[0].type.shape is not None
