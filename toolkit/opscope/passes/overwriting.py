"""The in-place pass: let a kernel write its result over an input that nobody can see any more.

It is the only thing that ever writes to an existing buffer. It reasons about buffers and not about
values: an input that is dead may live on in a view, or in the result of an `if`.
"""

import math
from typing import NamedTuple

from opscope.core.events import Reason
from opscope.dispatch.registry import OPS, kernels
from opscope.ir.program import Block, Operation, Program, Value
from opscope.ir.types import covers
from opscope.ops.rules import broadcast
from opscope.passes.aliases import Aliases, lasting_values


class _LastRead(NamedTuple):
    position: float
    through: Value
    """The value by which the buffer is read there."""


def inplace(program: Program) -> Program:
    program = program.copy()
    _rewrite(program, program.block, lasting_values(program))
    return program


def _rewrite(program: Program, block: Block, lasting: set[Value]) -> None:
    aliases = Aliases(block, lasting)
    last_reads = _last_reads(program, block, aliases)
    for position, op in enumerate(block.ops):
        for inner in op.blocks:
            _rewrite(program, inner, lasting)
        objections = []
        for value in _candidates(op):
            objection = (
                aliases.why_not_fresh(value)
                or _why_no_fit(op, value)
                or _why_still_needed(value, last_reads[value], position, block)
            )
            if not objection:
                op.attributes["out"] = value
                template = "{result} overwrites {value}, whose buffer nothing reads afterwards."
                reason = Reason(template, result=op.results[0], value=value)
                program.note(reason, op.results[0], value)
                break
            objections.append(f"{value} {objection}")
        else:
            if objections:
                template = "{result} gets a new buffer: {why}."
                reason = Reason(template, result=op.results[0], why="; ".join(objections))
                program.note(reason, op.results[0], *_candidates(op), done=False)


def _candidates(op: Operation) -> list[Value]:
    definition = OPS.get(op.name)
    if definition is None or not definition.overwrites or op.kernel is None:
        return []
    if kernels(op.name)[op.kernel.key] is not definition.kernel:
        return []  # a kernel that was added later need not know about `out`
    slots = zip(definition.signature.slots, op.inputs, strict=False)
    return list(dict.fromkeys(value for slot, value in slots if slot.name in definition.overwrites))


def _last_reads(program: Program, block: Block, aliases: Aliases) -> dict[Value, _LastRead]:
    """Find the last op that reads each value's buffer, under that name or any other."""
    last: dict[Value, _LastRead] = {}
    for position, values in enumerate(aliases.reads):
        if block.ops[position].name != "shadow_output":  # a name alone keeps no buffer
            last.update((value, _LastRead(position, value)) for value in values)
    for op, values in zip(block.ops, aliases.reads, strict=True):
        if op.name == "shadow_output" and op.attributes["name"] in program.skip_gc_vars:
            last[values[0]] = _LastRead(math.inf, values[0])
        # A value that is kept inside an `if` or `while` may be a view of anything that it reads.
        inner = (value for nested in op.blocks for value in nested.values())
        if kept := next((value for value in inner if value.name in program.skip_gc_vars), None):
            last.update((value, _LastRead(math.inf, kept)) for value in values)
    for op in reversed(block.ops):
        for value in op.results:
            if value.name in program.skip_gc_vars:
                last[value] = _LastRead(math.inf, value)
            others = [last[view] for view in aliases.views.get(value, ()) if view in last]
            if others:
                # On a tie the view wins, because the op would overwrite what it is still reading.
                own = [last[value]] if value in last else []
                last[value] = max(others + own, key=lambda read: read.position)
    return last


def _why_still_needed(value: Value, last: _LastRead, position: int, block: Block) -> str:
    if last == (position, value):
        return ""
    if last.position == math.inf:
        use = "is kept by skip_gc_vars"
    else:
        use = f"is still read by {block.ops[int(last.position)].name}"
    return use if last.through is value else f"may share a buffer with {last.through}, which {use}"


def _why_no_fit(op: Operation, value: Value) -> str:
    given, shape = value.type, value.type.shape
    if given.dtype != op.results[0].type.dtype:
        return "has another dtype than the result"
    if not shape:
        return "is a single number" if shape == () else "has a rank that is not known"
    others = [other.type.shape for other in op.inputs if other is not value]
    if OPS[op.name].shape_rule is broadcast and not all(covers(shape, x) for x in others):
        return "may be smaller than the result"
    return ""
