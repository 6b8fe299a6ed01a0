"""Common subexpression elimination: an op that repeats an earlier one gives way to it."""

from collections import ChainMap
from collections.abc import Hashable
from typing import Any

import numpy as np

from opscope.core.events import Reason
from opscope.dispatch.registry import OPS
from opscope.ir.program import MOVES, Block, Operation, Program, Value


def cse(program: Program) -> Program:
    program = program.copy()
    _merge(program, program.block, ChainMap(), {})
    return program


def _merge(
    program: Program,
    block: Block,
    seen: ChainMap[Hashable, Operation],
    replacements: dict[Value, Value],
) -> None:
    """A block can reuse the ops of the blocks around it, which have surely run, but no others."""
    kept = []
    for op in block.ops:
        op.replace_operands(replacements)
        for inner in op.blocks:
            _merge(program, inner, seen.new_child(), replacements)
        comparable = op.name in OPS or op.name in ("constant", *MOVES)
        earlier = seen.setdefault(_fingerprint(op), op) if comparable else op
        if earlier is not op and _may_merge(program, op, earlier):
            replacements.update(zip(op.results, earlier.results, strict=True))
        else:
            kept.append(op)
    block.ops = kept


def _may_merge(program: Program, op: Operation, earlier: Operation) -> bool:
    if op.name in OPS and OPS[op.name].random:
        template, done = "Did not merge {new} into {old}: each draws its own numbers.", False
    elif any(result.name in program.skip_gc_vars for result in op.results):
        template, done = "Did not merge {new} into {old}: skip_gc_vars asks for it by name.", False
    else:
        template, done = "Merged {new} into {old}: the same {op} of the same inputs.", True
        if op.name == "constant":
            template = "Merged {new} into {old}: the same constant, bit for bit."
    for new, old in zip(op.results, earlier.results, strict=True):
        program.note(Reason(template, new=new, old=old, op=op.name), new, old, done=done)
    return done


def _fingerprint(op: Operation) -> Hashable:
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
