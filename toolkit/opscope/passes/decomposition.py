"""Replace ops by their decompositions: the same results, written in other ops."""

from collections.abc import Callable

from opscope.core.errors import GradientError
from opscope.dispatch.registry import kernel_op
from opscope.ir.program import Block, Operation, Program, Value, find
from opscope.ops.promises import decomposed
from opscope.passes.rewriting import Rewriter, rewrite
from opscope.protocol.symbols import symbolic_call

MAX_DEPTH = 100


def decompose(program: Program, wanted: Callable[[Operation], bool]) -> None:
    """Change the program in place, until no wanted op that has a decomposition is left."""

    def is_due(op: Operation) -> bool:
        return op.definition.decomposition is not None and wanted(op)

    if todo := [(op, 0) for op in program.walk() if is_due(op)]:
        with rewrite(program) as rewriter:
            while todo:
                op, depth = todo.pop()
                if depth == MAX_DEPTH:
                    raise GradientError(f"The decomposition of {op.name} never stops using itself.")
                todo += [(new, depth + 1) for new in _replace(rewriter, op) if is_due(new)]


def ungroup(program: Program) -> None:
    """Put the ops of each fused group back in its place. A kernel could not keep its inner values
    for backward."""
    twins: dict[Value, Value] = {}

    def spliced(block: Block) -> list[Operation]:
        ops = []
        for op in block.ops:
            op.replace_operands(twins)
            for inner in op.blocks:
                inner.ops = spliced(inner)
            if op.blocks and op.region.is_kernel:
                *members, end = op.blocks[0].ops
                twins.update(zip(op.results, end.inputs, strict=True))
                ops += members
            else:
                ops.append(op)
        return ops

    if any(op.blocks and op.region.is_kernel for op in program.walk()):
        program.block.ops = spliced(program.block)


def _replace(rewriter: Rewriter, op: Operation) -> list[Operation]:
    """Return the ops that take its place."""
    with rewriter.building(before=op) as builder:
        results = decomposed(kernel_op(op.name), *symbolic_call(builder, op))
        written = builder.open_block.ops
    values = [symbol._content for symbol in find(results, lambda item: True)]
    for old, new in zip(op.results, values, strict=True):
        rewriter.replace(old, new)
    rewriter.erase(op)
    return written
