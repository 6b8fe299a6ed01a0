"""The in-place pass: let a kernel write its result over an input that nobody can see any more.

It is the only thing that ever writes to an existing buffer. `ownership.py` says when that is safe.
"""

from opscope.core.events import Reason
from opscope.core.layout import Layout
from opscope.core.place import CPU
from opscope.dispatch.prepared import PreparedOp
from opscope.dispatch.registry import KernelOp, kernel_op
from opscope.ir.names import Namer
from opscope.ir.opdef import Kind
from opscope.ir.program import Block, Operation, Program, Value
from opscope.ir.types import covers
from opscope.passes.aliases import lasting_values
from opscope.passes.ownership import Ownership, of_loop
from opscope.passes.phases import Phase, declare_pass
from opscope.passes.rewriting import rewrite


@declare_pass(runs_in=[Phase.LOWERED, Phase.IN_PLACE], leads_to=Phase.IN_PLACE)
def inplace(program: Program) -> Program:
    program = program.copy()
    overwriter = _Overwriter(program)
    overwriter.block(Ownership(program, program.block, overwriter.lasting))
    if overwriter.copies:  # only now, since ownership goes by the positions of ops
        with rewrite(program) as rewriter:
            for copy, loop in overwriter.copies.items():
                rewriter.insert(copy, before=loop)
    return program


class _Overwriter:
    def __init__(self, program: Program) -> None:
        self.program, self.lasting = program, lasting_values(program)
        self.names = Namer(value.name for value in program.values())
        self.copies: dict[Operation, Operation] = {}
        """Each copy of a loop's first value, with the loop that it must go before."""

    def block(self, ownership: Ownership) -> None:
        for position, op in enumerate(ownership.block.ops):
            if not op.blocks:
                self.overwrite(op, position, ownership)
            elif op.region.repeats:
                self.loop(op)
            else:
                for branch in op.blocks:
                    self.block(ownership.branches[branch])

    def overwrite(self, op: Operation, position: int, ownership: Ownership) -> None:
        objections = []
        for value in _candidates(op):
            objection = (
                ownership.why_not_owned(value)
                or _why_no_fit(op, value)
                or ownership.why_still_needed(value, position)
            )
            if not objection:
                op.attributes["out"] = value
                template = "{result} overwrites {value}, whose buffer nothing reads afterwards."
                reason = Reason(template, result=op.results[0], value=value)
                return self.program.note(reason, op.results[0], value)
            objections.append(f"{value} {objection}")
        if objections:
            template = "{result} gets a new buffer: {why}."
            reason = Reason(template, result=op.results[0], why="; ".join(objections))
            self.program.note(reason, op.results[0], *_candidates(op), done=False)

    def loop(self, op: Operation) -> None:
        """If the first loop values are copied before the loop, no trip needs a new buffer."""
        [body] = op.blocks
        fitting, pairs = _fitting(body), zip(body.arguments, op.region.entering(op), strict=True)
        copies = {argument: _copy_of(first) for argument, first in pairs if argument in fitting}
        wanted = {x for x, copy in copies.items() if copy.kernel.place == x.type.place}
        ownership = of_loop(self.program, op, self.lasting, wanted)
        self.block(ownership)
        # What a body overwrites, if it did not allocate it, is a loop value or a result of an `if`.
        handed = {*wanted, *(x for inner in body.walk() if inner.blocks for x in inner.results)}
        if not any(inner.attributes.get("out") in handed for inner in body.walk()):
            return
        for index, argument in enumerate(body.arguments, start=len(op.region.controls)):
            if argument in ownership.given:
                first, copy = op.inputs[index], copies[argument]
                op.inputs[index] = Value(self.names.fresh(f"{first.name}.copy"), first.type)
                copy.results, copy.origin, copy.source = [op.inputs[index]], op.origin, op.source
                copy.reason = Reason("Its loop writes over this copy on every trip.")
                template = "Copied {first} before its loop, so that each trip can overwrite {x}."
                self.program.note(Reason(template, first=first, x=argument), first, *copy.results)
                self.copies[copy] = op


def _copy_of(value: Value) -> Operation:
    op, copy, place = Operation("copy", [value]), kernel_op("copy"), value.type.place or CPU
    op.kernel = PreparedOp.choose(copy, copy.context(op), [value.type], Layout.ANY, place).choice
    return op


def _fitting(body: Block) -> set[Value]:
    """Return the values that some op in the body could overwrite, if it were allowed to."""
    return {x for op in body.walk() for x in _candidates(op) if not _why_no_fit(op, x)}


def _candidates(op: Operation) -> list[Value]:
    definition = op.definition
    if not isinstance(definition, KernelOp) or not definition.overwrites or op.kernel is None:
        return []
    if not definition.is_trusted(op.kernel.key):
        return []  # a user's kernel need not know about `out`
    slots = zip(definition.signature.slots, op.inputs, strict=False)
    return list(dict.fromkeys(value for slot, value in slots if slot.name in definition.overwrites))


def _why_no_fit(op: Operation, value: Value) -> str:
    given, shape = value.type, value.type.shape
    if given.dtype != op.results[0].type.dtype:
        return "has another dtype than the result"
    if not shape:
        return "is a single number" if shape == () else "has a rank that is not known"
    if op.kind is not Kind.ELEMENTWISE and op.operands.count(value) > 1:
        return "is also what is written, or says where"
    others = (other.type.shape for other in op.inputs if other is not value)
    if op.kind is Kind.ELEMENTWISE and not all(covers(shape, x) for x in others):
        return "may be smaller than the result"
    return ""
