"""Ops with blocks. A *region* is the blocks of one op, and its record says how values pass through.

Values *flow* in through the op's inputs and the blocks' arguments, and out through each `yield` and
the op's results. Type inference, dead code, in-place writes and gradients all follow these flows,
so none of them has to know an `if` from a `while`.

>>> import opscope as ox
>>> loop = ox.parse('''
... %go = data() : bool[]
... %first = data() : float32[]
... %last = while(%go, %first) as (%now) {
...   %next = exp(%now)
...   yield(%go, %next)
... }
... fetch(%last)''').block.ops[2]
>>> [(sources, targets)] = loop.region.flows(loop)
>>> print(*sources, "->", *targets)
%first %next -> %now %last
"""

from collections.abc import Callable, Container
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

from opscope.core.summary import count
from opscope.ir.program import Block, Operation, Value


class Flow(NamedTuple):
    """In a run, each target is one of the sources under a new name. Nothing is copied."""

    sources: tuple[Value, ...]
    targets: tuple[Value, ...]


@dataclass(frozen=True, kw_only=True)
class Region:
    blocks: tuple[str, ...]
    """A name for each block. In the text, each block but the first comes after its name."""

    repeats: bool = False
    """False: one of the blocks runs, once. True: the only block runs any number of times, and
    what one trip yields is what the next one takes."""

    takes_arguments: bool = True

    is_kernel: bool = False
    """The block runs as one kernel. So its inputs must be in place first, and its results are
    new."""

    controls: tuple[str, ...] = ()
    """What the op's first inputs are, such as "a condition". Only the inputs after them flow."""

    attributes: tuple[str, ...] = ()
    """The names of the attributes that the op may have."""

    next_controls: tuple[str, ...] = ()
    """Of a loop: what each `yield` starts with. These replace as many of the last controls."""

    check_control: Callable[[Value, bool], None] = lambda value, certain: None
    """Refuses a control of the wrong type. `certain` says that the op is sure to run."""

    gradient: Callable[..., dict[Value, Value]] | None = None
    """`gradient(builder, op, inputs, grads)` replaces the usual rule, which saves inner values."""

    def entering(self, op: Operation) -> list[Value]:
        return op.inputs[len(self.controls) :]

    def leaving(self, block: Block) -> list[Value]:
        return block.end.inputs[len(self.next_controls) :]

    def control_values(self, op: Operation) -> list[Value]:
        """Return all that decides which block runs, or how often."""
        later = (block.end.inputs[: len(self.next_controls)] for block in op.blocks)
        return sum(later, op.operands[: len(self.controls)] + op.operands[len(op.inputs) :])

    def flows(self, op: Operation) -> list[Flow]:
        entering, arguments = [self.entering(op)], [block.arguments for block in op.blocks]
        leaving, results = [self.leaving(block) for block in op.blocks], [op.results]
        if self.repeats:
            return _lined_up(entering + leaving, arguments + results)
        return _lined_up(entering, arguments) + _lined_up(leaving, results)

    def keep_flows(self, op: Operation, wanted: Container[object]) -> None:
        """Take every flow out of the op, but those whose targets are wanted."""
        coming = [argument in wanted for argument in op.blocks[0].arguments]
        going = [result in wanted for result in op.results]
        op.inputs[len(self.controls) :] = compress(self.entering(op), coming)
        op.results = list(compress(op.results, going))
        for block in op.blocks:
            block.arguments = list(compress(block.arguments, coming))
            block.end.inputs[len(self.next_controls) :] = compress(self.leaving(block), going)

    def find_mistake(self, op: Operation) -> tuple[Operation, str] | None:
        """If the flows do not line up, return the op to blame and what is wrong."""
        if unknown := [name for name in op.attributes if name not in self.attributes]:
            return op, f"{op.name} has no attribute {unknown[0]}."
        entering, results = len(op.inputs) - len(self.controls), len(op.results)
        for block in op.blocks:
            arguments, yielded = len(block.arguments), len(block.end.inputs)
            fits = arguments == entering and (self.takes_arguments or not entering)
            if not fits or (self.repeats and results != entering):
                each = "an argument and a result" if self.repeats else "an argument"
                rest = [f"any values, with {each} for each"] * self.takes_arguments
                return op, (
                    f"{op.name} takes {' and then '.join([*self.controls, *rest]) or 'nothing'}. "
                    f"Here there are {count(len(op.inputs), 'input')}, "
                    f"{count(arguments, 'argument')} and {count(results, 'result')}."
                )
            if yielded != len(self.next_controls) + results:
                wanted = " and then ".join([*self.next_controls, count(results, "value")])
                return block.end, (
                    f"The {op.name} has {count(results, 'result')}, so this block must yield "
                    f"{wanted}. It yields {count(yielded, 'value')} in all."
                )
        return None


def _lined_up(sources: list[list[Value]], targets: list[list[Value]]) -> list[Flow]:
    return list(map(Flow, zip(*sources, strict=True), zip(*targets, strict=True)))
