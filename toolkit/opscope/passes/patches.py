"""Small copies that spare large ones. The in-place pass makes them before it does anything else.

A *patch* is an op that changes a part of an array, as `setitem` does. In place it costs as much as
the part. Otherwise it copies the whole array, so a loop that fills n rows takes n * n steps. One
row that is still looked at is enough to cause that, since a row is a view of the whole buffer:

>>> import opscope as ox
>>> program = ox.parse('''
... %x = data() : float32[100, 2]
... %o = exp(%x)
... %row = getitem(%o, key=[0])
... %new = setitem(%o, %row, key=[1])
... fetch(%new)''')
>>> print(*ox.Executor(program).stages["inplace"].program.block.ops[2:5], sep="\\n")
%row.view = getitem(%o, key=[0]) : float32[2] @cpu
%row = copy(%row.view) : float32[2] @cpu
%new = setitem(%o, %row, key=[1], out=%o) : float32[100, 2] @cpu

Backward meets this all the time, because forward saves such rows for it.
"""

import math
from collections import defaultdict

from opscope.core.events import Reason
from opscope.core.layout import Layout
from opscope.core.place import CPU
from opscope.dispatch.prepared import PreparedOp
from opscope.dispatch.registry import KernelOp, kernel_op
from opscope.ir.opdef import Kind
from opscope.ir.program import Block, Operation, Program, Value
from opscope.passes.aliases import allocates, with_sources
from opscope.passes.rewriting import Rewriter, rewrite


def is_patch(op: Operation) -> bool:
    definition = op.definition
    may_overwrite = isinstance(definition, KernelOp) and bool(definition.overwrites)
    return may_overwrite and definition.is_built_in and op.kind is Kind.OTHER


def patched_values(program: Program) -> set[Value]:
    """Return the values whose buffers a patch would like to write into, under whatever name."""
    return with_sources(program.block, [op.inputs[0] for op in program.walk() if is_patch(op)])


def copy_of(value: Value) -> Operation | None:
    """Return a lowered `copy` that has no result yet, if the value's place has a kernel for it."""
    op, copy, place = Operation("copy", [value]), kernel_op("copy"), value.type.place or CPU
    op.kernel = PreparedOp.choose(copy, copy.context(op), [value.type], Layout.ANY, place).choice
    return op if op.kernel.place == value.type.place else None


def clear_the_way(program: Program, lasting: set[Value]) -> None:
    """Remove what would keep patches from writing in place. `lasting` values never can be."""
    if patched := patched_values(program):
        with rewrite(program) as rewriter:
            _read_before_writing(rewriter, patched - lasting)
            _copy_parts(rewriter, patched - lasting, lasting)
            _copy_in_branches(rewriter, patched, lasting)


def _read_before_writing(rewriter: Rewriter, patched: set[Value]) -> None:
    """An op that reads the old array, and needs nothing that the patch does not, goes first."""
    patches: dict[tuple[Value, Block], Operation] = {}
    for op in rewriter.walk():
        whole = next(iter(op.operands), None)
        if whole is None or whole not in patched or not isinstance(op.definition, KernelOp):
            continue
        patch = patches.get((whole, rewriter.block_of(op)))
        if is_patch(op):
            patches[whole, rewriter.block_of(op)] = op
        elif patch and set(op.operands) <= set(patch.operands) and not op.definition.effects:
            rewriter.insert(op, before=patch)
            template = "Moved {read} up, so that it is read before {whole} is written to."
            reason = Reason(template, read=op.results[0], whole=whole)
            rewriter.program.note(reason, op.results[0], whole)


def _copy_parts(rewriter: Rewriter, patched: set[Value], lasting: set[Value]) -> None:
    """A part of an array is copied if it would still be needed when the array is patched."""
    ops = list(rewriter.walk())
    positions = {op: position for position, op in enumerate(ops)}
    wholes: dict[Value, Value] = {}
    writes: dict[Value, list[int]] = defaultdict(list)
    for op in ops:
        if op.kind is Kind.VIEW:
            wholes[op.results[0]] = wholes.get(op.inputs[0], op.inputs[0])
        elif is_patch(op) or op.blocks:
            for value in op.inputs if op.blocks else op.inputs[:1]:
                writes[value].append(positions[op])
    parts = []
    for op in filter(_takes_a_part, ops):
        whole, size = wholes[op.results[0]], op.results[0].type.size
        if whole in patched and 2 * (size or 0) <= (whole.type.size or math.inf):
            last = _last_read(rewriter, op, positions, lasting)
            if last == math.inf or any(positions[op] < at <= last for at in writes[whole]):
                parts.append((op, ops[positions[op] + 1], whole))
    for op, following, whole in parts:
        [part] = op.results
        view = Value(rewriter.builder.names.fresh(f"{part.name}.view"), part.type)
        if copy := copy_of(view):
            op.results, copy.results, copy.origin, copy.source = (
                [view],
                [part],
                op.origin,
                op.source,
            )
            copy.reason = Reason(
                "As a view it would keep {whole} from being written to.", whole=whole
            )
            rewriter.insert(copy, before=following)
            template = "Copied the part {part}, so that all of {whole} need not be."
            rewriter.program.note(Reason(template, part=part, whole=whole), part, whole)


def _takes_a_part(op: Operation) -> bool:
    return op.kind is Kind.VIEW and op.definition.adds_gradient is not None


def _last_read(
    rewriter: Rewriter, op: Operation, positions: dict[Operation, int], lasting: set[Value]
) -> float:
    """Return where a part or a view of it is last read. Infinity if it leaves its block."""
    last, kept, views = positions[op], rewriter.program.skip_gc_vars, list(op.results)
    for view in views:  # it grows as it is read
        if view.name in kept:
            return math.inf
        for user in rewriter.users(view):
            if user.kind is Kind.EXPORT and user.attributes["name"] not in kept:
                continue
            if view not in user.definition.buffers_read(user):
                continue
            leaves = user.blocks or not user.results or not user.results[0].type.is_dense
            if leaves or rewriter.block_of(user) is not rewriter.block_of(op):
                return math.inf
            last = max(last, positions[user])
            if not allocates(user, lasting) and not _takes_a_part(user):  # that sees to itself
                views += user.results
    return last


def _copy_in_branches(rewriter: Rewriter, patched: set[Value], lasting: set[Value]) -> None:
    """After `if c: o[0] = 1`, `o` may still be the caller's array, so `o[1] = 2` must copy it.

    In a row of such `if`s, each would. So the branch that hands on the first array copies it, once.
    """
    for op in rewriter.walk():
        for branch in op.blocks if op.blocks and not op.region.repeats else ():
            end = branch.end
            for index, (value, result) in enumerate(zip(end.inputs, op.results, strict=True)):
                maker = rewriter.producer(value)
                if result not in patched or maker is None or maker.blocks or is_patch(maker):
                    continue
                is_own = rewriter.block_of(maker) is branch and allocates(maker, lasting)
                if not is_own and (copy := copy_of(value)):
                    name = rewriter.builder.names.fresh(f"{value.name}.copy")
                    end.inputs[index] = Value(name, value.type)
                    copy.results, copy.origin, copy.source = (
                        [end.inputs[index]],
                        op.origin,
                        op.source,
                    )
                    copy.reason = Reason("A part of it is written to later.")
                    rewriter.insert(copy, before=end)
                    template = "Copied {value} in its branch, so that {result} can be written to."
                    rewriter.program.note(
                        Reason(template, value=value, result=result), value, result
                    )
