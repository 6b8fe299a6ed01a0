"""Does the loss depend on this weight? After a tensor condition, only a run can tell.

    y = x @ w if x.sum() > 0 else x

Eagerly, the else branch leaves `w.grad` None, and an optimiser then leaves `w` alone. A backward
program gives zeros, with which momentum or weight decay would move it. So the `if` gets one more
result, a *flag* that says whether `y` came from `w`, and `.grad` is set only where that is true.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

import numpy as np

from opscope.autodiff.activity import gradient_flows
from opscope.core.dtypes import BOOL
from opscope.ir.program import Block, Operation, Value
from opscope.ir.regions import Flow
from opscope.ir.types import Type
from opscope.ops.builder import Builder


class _Link(NamedTuple):
    sources: Sequence[Value]
    target: Value
    is_choice: bool
    """The target is one of the sources. Otherwise it is computed from them all."""


def reached(builder: Builder, leaves: Sequence[Value], loss: Value) -> list[bool | Value]:
    """Return for each leaf True, if every run's loss depends on it, or else its flag."""
    ops = [op for block in builder.open_blocks for op in block.ops]
    if not any(op.blocks for op in ops):
        return [True] * len(leaves)
    # A set of leaves is a number, with a bit for each. So one sweep serves them all.
    links, bits = list(_links(ops)), {leaf: 1 << i for i, leaf in enumerate(leaves)}
    sometimes = _settled(links, defaultdict(int, bits), or_)
    always = _settled(links, sometimes.copy(), and_)
    flags: list[bool | Value] = []
    for bit in bits.values():
        if always[loss] & bit:
            flags.append(True)
            continue
        known = {x: True for x in always if always[x] & bit}
        writer = _FlagWriter(builder, known, {x for x in sometimes if sometimes[x] & bit})
        for block in builder.open_blocks:
            writer.block(block)
        flags.append(writer.flags.get(loss, False))
    return flags


def _links(ops: Sequence[Operation]) -> Iterator[_Link]:
    for op in ops:
        flows = op.region.flows(op) if op.blocks else []
        choices = [_Link(sources, x, True) for sources, targets in flows for x in targets]
        yield from choices  # before the blocks for what enters them, and after for what leaves
        for block in op.blocks:
            yield from _links(block.ops)
        yield from choices
        for result in () if op.blocks else op.results:
            if sources := _sources(op, result):
                yield _Link(sources, result, False)


def _sources(op: Operation, result: Value) -> list[Value]:
    return [source for source, target in gradient_flows(op) if target is result]


def _settled(
    links: list[_Link], sets: dict[Value, int], at_choice: Callable[[int, int], int]
) -> dict[Value, int]:
    """Sweep until nothing changes, since a loop carries values back to its start."""
    before = None
    while sets != before:
        before = dict(sets)
        for sources, target, is_choice in links:
            sets[target] = reduce(at_choice if is_choice else or_, (sets[x] for x in sources))
    return sets


class _FlagWriter:
    """Gives a flag to each value that depends on one leaf in some runs and not in others."""

    def __init__(self, builder: Builder, always: dict[Value, bool], sometimes: set[Value]) -> None:
        self.names, self.open = builder.names, sometimes - always.keys()
        self.flags: dict[Value, bool | Value] = dict(always)

    def block(self, block: Block) -> None:
        for op in block.ops[:]:
            if op.blocks:
                self.region(op, block)
                continue
            for result in (x for x in op.results if x in self.open):
                flag, *others = {
                    self.flags[x]: None for x in _sources(op, result) if x in self.open
                }
                for other in others:
                    flag = self.insert(Operation("logical_or", [flag, other]), block, op)
                self.flags[result] = flag

    def region(self, op: Operation, owner: Block) -> None:
        """Beside each flow of such a value goes a flow of its flag."""
        flows = [flow for flow in op.region.flows(op) if flow.targets[-1] in self.open]
        leaving: list[Flow] = []
        for flow in flows:
            if op.region.repeats:
                [body], (first, yielded), (argument, result) = op.blocks, *flow
                op.inputs.append(self.value(first, owner, op))
                body.arguments.append(self.new_flag(argument))
                leaving.append(Flow((yielded,), (result,)))
            elif flow.targets[0] in op.results:
                leaving.append(flow)
            else:
                self.flags.update(dict.fromkeys(flow.targets, self.flags[flow.sources[0]]))
        for block in op.blocks:
            self.block(block)
        for sources, [result] in leaving:
            for block, source in zip(op.blocks, sources, strict=True):
                block.end.inputs.append(self.value(source, block, block.end))
            op.results.append(self.new_flag(result))

    def value(self, of: Value, block: Block, before: Operation) -> Value:
        """Return a value's flag, as a constant if it is known already."""
        if isinstance(flag := self.flags.get(of, False), Value):
            return flag
        return self.insert(Operation("constant", [], {"value": np.array(flag)}), block, before)

    def insert(self, op: Operation, block: Block, before: Operation) -> Value:
        op.results = [self.fresh()]
        block.ops.insert(block.ops.index(before), op.credit(before.provenance))
        return op.results[0]

    def new_flag(self, of: Value) -> Value:
        self.flags[of] = flag = self.fresh()
        return flag

    def fresh(self) -> Value:
        return Value(self.names.fresh("reached"), Type(BOOL, ()))
