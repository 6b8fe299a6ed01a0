"""The in-place pass: let a kernel write its result over an input that nobody can see any more.

It is the only thing that makes a program write to an existing buffer. `ownership.py` says when that
is safe, and `patches.py` first makes it so for the ops that need it most.
"""

from opscope.core.events import Reason
from opscope.dispatch.registry import KernelOp
from opscope.ir.analysis import is_spread
from opscope.ir.names import Namer
from opscope.ir.opdef import Kind
from opscope.ir.program import Block, Note, Operation, Program, Value, find
from opscope.ir.types import covers
from opscope.passes.aliases import lasting_values
from opscope.passes.ownership import Facts, Ownership, of_loop
from opscope.passes.patches import can_copy, clear_the_way, copy_into, patched_values
from opscope.passes.phases import Phase, declare_pass
from opscope.passes.rewriting import rewrite


@declare_pass(runs_in=[Phase.LOWERED, Phase.IN_PLACE], leads_to=Phase.IN_PLACE)
def inplace(program: Program) -> Program:
    """Let kernels write their results over inputs that nobody can see any more."""
    if is_spread(program):  # a sharding rule says nothing of `out`
        return program.unchanged()
    program = program.copy()
    lasting = lasting_values(program)
    clear_the_way(program, lasting)
    facts = Facts(program.skip_gc_vars, lasting, patched_values(program), set())
    overwriter, ops = _Overwriter(program, facts), list(program.walk())
    for op in reversed(ops):  # a block must know which results its inner loops own
        if op.blocks and op.region.repeats:
            overwriter.loop(op)
    overwriter.block(Ownership(facts, program.block))
    program.notes += [note for op in ops for note in overwriter.notes.get(op, ())]
    if overwriter.copies:  # only now, since ownership goes by the positions of ops
        with rewrite(program) as rewriter:
            for copy, loop in overwriter.copies.items():
                rewriter.insert(copy, before=loop)
    return program


class _Overwriter:
    def __init__(self, program: Program, facts: Facts) -> None:
        self.facts, self.names = facts, Namer(value.name for value in program.values())
        self.notes: dict[Operation, list[Note]] = {}
        self.taken: set[Value] = set()
        """The values whose buffers an op has been told to write over, or a loop has been handed."""

        self.copies: dict[Operation, Operation] = {}
        """Each copy of a loop's first value, with the loop that it must go before."""

    def block(self, ownership: Ownership) -> None:
        for position, op in enumerate(ownership.block.ops):
            if not op.blocks:
                self.overwrite(op, position, ownership)
            elif op.region.repeats:
                self.supply(op, position, ownership)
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
                self.taken.add(value)
                template = "{result} overwrites {value}, whose buffer nothing reads afterwards."
                reason = Reason(template, result=op.results[0], value=value)
                return self.note(op, reason, op.results[0], value)
            objections.append(f"{value} {objection}")
        if objections:
            template = "{result} gets a new buffer: {why}."
            reason = Reason(template, result=op.results[0], why="; ".join(objections))
            self.note(op, reason, op.results[0], *_candidates(op), done=False)

    def loop(self, op: Operation) -> None:
        """If the body owns the buffers of its loop values, no trip needs a new one."""
        [body], facts = op.blocks, self.facts
        fitting = _fitting(body)
        wanted = {x for x in body.arguments if (x in fitting or x in facts.patched) and can_copy(x)}
        ownership = of_loop(facts, op, wanted)
        self.block(ownership)
        # What a body overwrites, if it did not allocate it, is a loop value or comes from a block.
        handed = {*wanted, *(x for inner in body.walk() if inner.blocks for x in inner.results)}
        if not self.taken.isdisjoint(handed):
            pairs = zip(body.arguments, op.results, strict=True)
            facts.from_loops.update(result for x, result in pairs if x in ownership.given)

    def supply(self, op: Operation, position: int, ownership: Ownership) -> None:
        """Give a loop the first buffers that it is to own: as they are, or else as copies."""
        pairs = zip(op.blocks[0].arguments, op.results, strict=True)
        for index, (argument, result) in enumerate(pairs, start=len(op.region.controls)):
            first = op.inputs[index]
            if result not in self.facts.from_loops:
                continue
            if ownership.can_hand_over(first, position):
                self.taken.add(first)
            else:
                op.inputs[index] = copy = Value(self.names.fresh(f"{first.name}.copy"), first.type)
                why = Reason("Its loop writes over this copy on every trip.")
                self.copies[copy_into(copy, first, op, why)] = op
                template = "Copied {first} before its loop, so that each trip can overwrite {x}."
                self.note(op, Reason(template, first=first, x=argument), first, copy)

    def note(self, op: Operation, reason: Reason, *values: Value, done: bool = True) -> None:
        """Notes wait here, to be told in the order of the program's text."""
        self.notes.setdefault(op, []).append(Note(tuple(x.name for x in values), reason, done))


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
    if op.kind is not Kind.ELEMENTWISE and find(op.inputs, lambda x: x is value)[1:]:
        return "is also what is written, or says where"
    others = (other.type.shape for other in op.inputs if other is not value)
    if op.kind is Kind.ELEMENTWISE and not all(covers(shape, x) for x in others):
        return "may be smaller than the result"
    return ""
