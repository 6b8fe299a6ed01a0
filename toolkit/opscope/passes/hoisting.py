"""Hoisting: an op that gives the same result on every trip is run once, before its loop.

It then runs even if the loop makes no trip. So only ops that cannot fail are moved.
"""

from collections import Counter

from opscope.core.dtypes import is_integer
from opscope.core.events import Reason
from opscope.dispatch.registry import OPS, is_built_in
from opscope.ir.names import Namer
from opscope.ir.printer import brief_text
from opscope.ir.program import Block, Operation, Program, Value
from opscope.ops.rules import broadcast

# Once their shapes are known to fit, these work for all data. So do the ops that broadcast.
_SAFE = (
    *("matmul", "conv", "transpose", "swapaxes", "reshape", "flatten", "squeeze", "expand_dims"),
    *("concatenate", "stack", "broadcast_to", "getitem", "full", "cast", "sum", "mean", "norm"),
    *("relu", "sigmoid", "erf", "softmax", "log_softmax"),
)


def hoist(program: Program) -> Program:
    if not any(op.name == "while" for op in program.walk()):
        return program.unchanged()
    program = program.copy()
    _Hoister(program).block(program.block)
    return program


class _Hoister:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.namesakes = Counter(value.name for value in program.values())
        self.names = Namer(self.namesakes)

    def block(self, block: Block) -> None:
        """Inner loops go first, so that an op can leave several loops, one after the other."""
        ops = []
        for op in block.ops:
            for inner in op.blocks:
                self.block(inner)
            ops += self.taken_from(op.blocks[0]) if op.name == "while" else []
            ops.append(op)
        block.ops = ops

    def taken_from(self, body: Block) -> list[Operation]:
        changing: set[Value] = set(body.arguments)
        moved: list[Operation] = []
        for op in body.ops:
            is_fixed = op.name in OPS and changing.isdisjoint(op.operands)
            if is_fixed and self.may_move(op):
                moved.append(op)
            elif op.name != "constant":
                changing.update(op.results)
        read = {value for op in moved for value in op.operands}
        moved[:0] = (op for op in body.ops if op.name == "constant" and op.results[0] in read)
        for value in (value for op in moved for value in op.results):
            if self.namesakes[value.name] > 1:  # names need only differ where both are visible
                value.name = self.names.fresh(value.name)
        leaving = set(moved)
        body.ops = [op for op in body.ops if op not in leaving]
        return moved

    def may_move(self, op: Operation) -> bool:
        why = ""
        if OPS[op.name].random:
            why = "each trip draws its own numbers"
        elif any(result.name in self.program.skip_gc_vars for result in op.results):
            why = "skip_gc_vars asks for it in the loop's scope"
        elif not _cannot_fail(op):
            why = "it might fail, and the loop might make no trip"
        template = "Hoisted {op} out of its loop: no trip changes what it reads."
        template = "Did not hoist {op}: {why}." if why else template
        self.program.note(Reason(template, op=brief_text(op), why=why), *op.results, done=not why)
        return not why


def _cannot_fail(op: Operation) -> bool:
    """Inference gives a rank to the result only if the shapes that it knows can work."""
    result, shapes = op.results[0].type, [value.type.shape for value in op.operands]
    all_known = result.size is not None and all(x.type.size is not None for x in op.operands)
    if OPS[op.name].shape_rule is not broadcast:
        takes_values_as_settings = op.operands != Operation(op.name, op.inputs).operands
        return op.name in _SAFE and all_known and not takes_values_as_settings
    if op.name == "power" and is_integer(result.dtype):  # NumPy refuses a negative exponent
        return False
    fits = all_known or (result.shape is not None and all(x == () for x in shapes[1:]))
    return is_built_in(OPS[op.name].kernel) and fits
