"""Constant folding: an op whose inputs are all known is run now, and not on every run."""

from typing import Any

import numpy as np

from opscope.core.errors import OpscopeError
from opscope.core.events import Reason, unheard
from opscope.core.place import CPU
from opscope.dispatch.context import Operand, is_tensor
from opscope.dispatch.prepared import prepare
from opscope.dispatch.registry import KernelOp
from opscope.ir.opdef import Kind
from opscope.ir.printer import brief_text
from opscope.ir.program import Block, Operation, Program, substitute
from opscope.ops.inference import Inference, infer_types
from opscope.passes.phases import Phase, declare_pass
from opscope.passes.rewriting import rewrite
from opscope.passes.subscripts import join_writes

MAX_ELEMENTS = 1024


@declare_pass(runs_in=[Phase.GRAPH, Phase.LOWERED])  # it assumes that nothing is overwritten
def fold(program: Program) -> Program:
    """Run the ops whose inputs are all constants. Parameters may change, and are not folded."""
    program = program.copy()
    folder = _Folder(program)
    with rewrite(program) as rewriter:
        for op in rewriter.walk():
            if constants := folder.constants_for(op):
                for constant in constants:
                    rewriter.insert(constant, before=op)
                rewriter.erase(op)
            else:
                join_writes(rewriter, op)
    if folder.changed:
        infer_types(program)  # a new constant may settle a shape
    return program


class _Folder:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.inference = Inference()
        self.changed = False

    def constants_for(self, op: Operation) -> list[Operation] | None:
        definition = op.definition
        if op.kind is Kind.CONSTANT or (self.changed and isinstance(definition, KernelOp)):
            self.inference.block(Block(ops=[op]), certain=False)
        if not isinstance(definition, KernelOp):
            return None
        reads_shapes = definition.signature.reads_metadata
        if not reads_shapes and not all(x in self.inference.constants for x in op.operands):
            return None
        operands = definition.context(op).operands
        data = {operand.item: self.known(operand) for operand in operands}
        if any(self.known(operand) is None for operand in operands):
            return None
        objection = _objection(op)
        try:
            arrays = [] if objection else evaluate(op, data)
        except OpscopeError:
            objection = "its kernel fails, and that is for the run to report if it gets there"
        text = brief_text(op)
        if objection:
            reason = Reason("Did not fold {op}: {objection}.", op=text, objection=objection)
            self.program.note(reason, *op.results, done=False)
            return None
        reason = Reason("Folded {op}: all that it reads is known before the run.", op=text)
        self.program.note(reason, *op.results)
        self.changed = True
        self.inference.constants.update(zip(op.results, arrays, strict=True))
        provenance = op.provenance
        return [
            Operation("constant", [], {"value": array}, [result], reason=reason).credit(provenance)
            for result, array in zip(op.results, arrays, strict=True)
        ]

    def known(self, operand: Operand) -> Any:
        """Return the operand's data, or a stand-in if only a shape is read and that is known."""
        value = operand.item
        if value in self.inference.constants:
            return self.inference.constants[value]
        if operand.role == "metadata" and value.type.size is not None:
            return np.broadcast_to(np.zeros((), value.type.dtype), value.type.shape)
        return None


def _objection(op: Operation) -> str:
    if op.definition.effects:
        return op.definition.effects[0].value
    if getattr(op.definition, "places_result", False):
        return "it says where its result must be, and constants live on the host"
    for result in op.results:
        if result.type.place not in (None, CPU):
            return "it was lowered to a device, and constants live on the host"
        if result.type.is_tensor and not result.type.is_dense:
            return "a constant is always dense"
        if result.type.size is None or result.type.size > MAX_ELEMENTS:
            return f"only a tensor of at most {MAX_ELEMENTS:,} elements is worth storing"
    return ""


def evaluate(op: Operation, data: dict[Any, Any]) -> list[Any]:
    """Run one op now, given an array for each of its operands."""
    inputs = substitute(op.inputs, is_tensor, data.get)
    attributes = {name: substitute(a, is_tensor, data.get) for name, a in op.attributes.items()}
    with unheard():  # this is no part of any run, so its events are thrown away
        result = prepare(op.name, *inputs, **attributes).run()
    arrays = [np.array(x, order="C") for x in (result if isinstance(result, list) else [result])]
    for array in arrays:
        array.flags.writeable = False
    return arrays
