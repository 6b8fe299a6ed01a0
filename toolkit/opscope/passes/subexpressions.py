"""Common subexpression elimination: an op that repeats an earlier one gives way to it."""

from collections import ChainMap
from collections.abc import Hashable
from typing import Any

import numpy as np

from opscope.core.events import Reason
from opscope.ir.opdef import INPUTS, Kind
from opscope.ir.program import Block, Operation, Program, Value
from opscope.passes.phases import Phase, declare_pass
from opscope.passes.rewriting import Rewriter, rewrite


@declare_pass(runs_in=[Phase.GRAPH, Phase.LOWERED])  # it assumes that nothing is overwritten
def cse(program: Program) -> Program:
    """Merge each op that repeats an earlier one into it."""
    program = program.copy()
    with rewrite(program) as rewriter:
        _merge(rewriter, program.block, ChainMap())
    return program


def _merge(rewriter: Rewriter, block: Block, seen: ChainMap[Hashable, Operation]) -> None:
    """A block can reuse the ops of the blocks around it, which have surely run, but no others."""
    for op in rewriter.ops(block):
        for inner in op.blocks:
            _merge(rewriter, inner, seen.new_child())
        is_comparable = op.results and not op.blocks and op.kind not in INPUTS
        earlier = seen.setdefault(fingerprint(op), op) if is_comparable else op
        if earlier is not op and _may_merge(rewriter.program, op, earlier):
            for new, old in zip(op.results, earlier.results, strict=True):
                rewriter.replace(new, old)
            rewriter.erase(op)


def _may_merge(program: Program, op: Operation, earlier: Operation) -> bool:
    if effects := op.definition.effects:
        template, done = "Did not merge {new} into {old}: " + effects[0].value + ".", False
    elif any(result.name in program.skip_gc_vars for result in op.results):
        template, done = "Did not merge {new} into {old}: it must outlast the run, by name.", False
    else:
        template, done = "Merged {new} into {old}: the same {op} of the same inputs.", True
        if op.kind is Kind.CONSTANT:
            template = "Merged {new} into {old}: the same constant, bit for bit."
    for new, old in zip(op.results, earlier.results, strict=True):
        program.note(Reason(template, new=new, old=old, op=op.name), new, old, done=done)
    return done


def fingerprint(op: Operation) -> Hashable:
    attributes = sorted((name, _frozen(setting)) for name, setting in op.attributes.items())
    places = tuple(result.type.place for result in op.results)
    return (op.name, _frozen(op.inputs), tuple(attributes), places)


def _frozen(setting: Any) -> Hashable:
    """Python calls 0.0 and -0.0 equal, and 1, 1.0 and True. Their text and bits tell them apart."""
    if isinstance(setting, Value):
        return setting
    if isinstance(setting, np.ndarray):
        return (setting.dtype, setting.shape, setting.tobytes())
    if isinstance(setting, slice):
        return ("slice", _frozen([setting.start, setting.stop, setting.step]))
    if isinstance(setting, list | tuple):
        return tuple(map(_frozen, setting))
    return repr(setting)
