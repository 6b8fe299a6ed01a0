"""Does the loss depend on this weight? After a tensor condition, only a run can tell.

    y = x @ w if x.sum() > 0 else x

Eagerly, the else branch leaves `w.grad` None, and an optimiser then leaves `w` alone. A backward
program gives zeros, with which momentum or weight decay would move it. So the `if` gets one more
result, a *flag* that says whether `y` came from `w`, and `.grad` is set only where that is true.

A run makes a *choice* wherever a value is one of several: at the end of an `if`, at the top of a
loop, and in `layers[i]` if `i` is a tensor. First we work out which values come from `w` sometimes,
and which whatever is chosen. Only the difference needs flags. A list that grows in a loop has one
flag for all its items.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from opscope.autodiff.activity import gradient_flows
from opscope.core.dtypes import BOOL
from opscope.ir.program import Block, Operation, Value
from opscope.ir.types import Type
from opscope.ops.builder import Builder

Picks = dict[Operation, list[Value]]
"""Each `array_read` from a list whose items are known, with those items."""


class _Link(NamedTuple):
    sources: Sequence[Value]
    target: Value
    is_choice: bool
    """The target is one of the sources. Otherwise it is computed from them all."""


def reached(builder: Builder, leaves: Sequence[Value], loss: Value) -> list[bool | Value]:
    """Return for each leaf True, if every run's loss depends on it, or else its flag."""
    so_far = Block(ops=[op for block in builder.open_blocks for op in block.ops])
    picks = _picks(so_far)
    if not picks and not any(op.blocks for op in so_far.ops):
        return [True] * len(leaves)
    # A set of leaves is a number, with a bit for each. So one sweep serves them all.
    links, bits = list(_links(so_far, picks)), {leaf: 1 << i for i, leaf in enumerate(leaves)}
    sometimes = _settled(links, defaultdict(int, bits), at_choice=or_)
    always = _settled(links, sometimes.copy(), at_choice=and_)

    def flag_of_loss(bit: int) -> bool | Value:
        sure, possible = ({x for x in sets if sets[x] & bit} for sets in (always, sometimes))
        writer = _FlagWriter(builder, picks, sure, possible - sure)
        for block in builder.open_blocks:
            writer.block(block)
        return writer.flags.get(loss, False)

    return [True if always[loss] & bit else flag_of_loss(bit) for bit in bits.values()]


def _picks(block: Block) -> Picks:
    lists: dict[Value, list[Value]] = {}
    picks: Picks = {}
    for op in block.walk():
        if op.name == "array_new":
            lists[op.results[0]] = []
        elif op.name == "array_write" and op.inputs[0] in lists:
            if op.attributes.get("index") is None:  # it appends
                lists[op.results[0]] = [*lists[op.inputs[0]], op.inputs[1]]
        elif op.name == "array_read" and lists.get(op.inputs[0]):
            picks[op] = lists[op.inputs[0]]
    return picks


def _links(block: Block, picks: Picks) -> Iterator[_Link]:
    for op in block.ops:
        if op in picks:
            yield _Link(picks[op], op.results[0], is_choice=True)
        elif op.blocks:
            flows = op.region.flows(op)
            choices = [_Link(sources, x, True) for sources, targets in flows for x in targets]
            yield from choices  # before the blocks for what enters them, and after for what leaves
            for inner in op.blocks:
                yield from _links(inner, picks)
            yield from choices
        else:
            yield from (_Link(sources, x, False) for x, sources in _sources(op).items())


def _sources(op: Operation) -> dict[Value, list[Value]]:
    """For each result of an op, return the inputs that its gradient goes on to."""
    sources = defaultdict(list)
    for source, result in gradient_flows(op):
        sources[result].append(source)
    return sources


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
    """For one leaf: `sure` values come from it in every run, and each `unsure` one gets a flag."""

    def __init__(
        self, builder: Builder, picks: Picks, sure: set[Value], unsure: set[Value]
    ) -> None:
        self.builder, self.picks, self.sure, self.unsure = builder, picks, sure, unsure
        self.flags: dict[Value, Value] = {}

    def block(self, block: Block) -> None:
        for op in block.ops[:]:
            if op.blocks and op.region.repeats:
                self.loop(op, block)
            elif op.blocks:
                self.branch(op)
            elif not self.unsure.isdisjoint(op.results):
                with self.inserting(block, block.ops.index(op) + 1, op):
                    (self.pick if op in self.picks else self.compute)(op)

    def compute(self, op: Operation) -> None:
        """A result comes from the leaf if any of its inputs does."""
        for result, sources in _sources(op).items():
            flags = dict.fromkeys(self.flags[x] for x in sources if x in self.unsure)
            self.flags[result] = reduce(self.builder.logical_or, flags)

    def pick(self, op: Operation) -> None:
        """The index that picks the item also picks its flag."""
        flags = self.builder.stack([self.flag(item) for item in self.picks[op]])
        self.flags[op.results[0]] = self.builder.getitem(flags, key=[op.attributes["index"]])

    def branch(self, op: Operation) -> None:
        """One block runs, once. If it takes arguments, they are only new names."""
        for block in op.blocks:
            for argument, entering in zip(block.arguments, op.region.entering(op), strict=True):
                if entering in self.unsure:
                    self.flags[argument] = self.flags[entering]
        self.leave(op)

    def loop(self, op: Operation, owner: Block) -> None:
        """A loop value's flag is one more loop value."""
        [body] = op.blocks
        for argument, first in list(zip(body.arguments, op.region.entering(op), strict=True)):
            if argument in self.unsure:
                with self.inserting(owner, owner.ops.index(op), op):
                    op.inputs.append(self.flag(first))
                body.arguments.append(self.new_flag(argument))
        self.leave(op)

    def leave(self, op: Operation) -> None:
        """Go through the blocks, and have each yield the flags of the op's unsure results."""
        positions = [i for i, result in enumerate(op.results) if result in self.unsure]
        for block in op.blocks:
            self.block(block)
            end, yielded = block.end, op.region.leaving(block)
            with self.inserting(block, -1, end):
                end.inputs += [self.flag(yielded[i]) for i in positions]
        op.results += [self.new_flag(op.results[i]) for i in positions]

    def flag(self, of: Value) -> Value:
        """Return a value's flag, as a constant if every run would give the same."""
        return self.flags[of] if of in self.unsure else self.builder.constant(of in self.sure)

    def new_flag(self, of: Value) -> Value:
        self.flags[of] = Value(self.builder.names.fresh("reached"), Type(BOOL, ()))
        return self.flags[of]

    @contextmanager
    def inserting(self, block: Block, position: int, beside: Operation) -> Iterator[None]:
        """What the builder adds meanwhile goes to this position, and gets that op's line."""
        with self.builder.block() as new:
            yield
        block.ops[position:position] = [op.credit(beside.provenance) for op in new.ops]
