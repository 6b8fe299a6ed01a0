"""Replace ops by their decompositions: the same results, written in other ops."""

from collections.abc import Callable

from opscope.dispatch.registry import KernelOp
from opscope.ir.program import Operation, Program, find
from opscope.passes.rewriting import rewrite
from opscope.protocol.symbols import symbolic_call


def decompose(program: Program, wanted: Callable[[Operation], bool]) -> None:
    """Change the program in place, until no wanted op that has a decomposition is left."""
    while ops := [op for op in program.walk() if op.definition.decomposition and wanted(op)]:
        with rewrite(program) as rewriter:
            for op in ops:
                definition = op.definition
                assert isinstance(definition, KernelOp) and definition.decomposition
                with rewriter.building(before=op) as builder:
                    inputs, attributes = symbolic_call(builder, op)
                    results = definition.decomposition(
                        *inputs, **definition.signature.defaults | attributes
                    )
                for old, new in zip(op.results, find(results, lambda x: True), strict=True):
                    rewriter.replace(old, new._content)
                rewriter.erase(op)
