"""The `if` and `while` instructions. Each of their blocks has a scope and an interpreter.

To the block around it, an `if` is one instruction like any other. Inside, it holds two interpreters
and runs one of them:

>>> import opscope as ox
>>> executor = ox.Executor(ox.parse('''
... %c = data() : bool[]
... %x = data() : float32[]
... %y = if(%c) {
...   %doubled = add(%x, %x)
...   yield(%doubled)
... } else {
...   yield(%x)
... }
... fetch(%y)'''))
>>> executor.interpreter
interpreter of scope plan 1
  0  %c = data()
  1  %x = data()
  2  %y = if(%c)    then free %c, %x
       interpreter of scope if %c: then
         0  %doubled = add(%x, %x)
         1  yield(%doubled)    then free %doubled
       interpreter of scope if %c: else
         0  yield(%x)
  3  fetch(%y)    then free %y

Two things need care. `%x` is no input of the `if`, but a branch reads it. So it counts as one, an
*outside input*, and is freed only after the `if`. And `%y` has no kernel to make it. The `yield`
of whichever branch ran points the variable of `%y` at its own value's buffer, with no copy.

>>> print(executor.trace({"c": True, "x": 1.5}).table("branch", "share"))
   3  branch     %c is True, so the then branch runs.
   5  share      Yielded %doubled as %y. Nothing is copied.

In Paddle these are `if_instruction.cc` and `while_instruction.cc`.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from opscope.core.containers import Stack
from opscope.core.events import Event, Reason
from opscope.core.payloads import Array
from opscope.core.place import CPU
from opscope.core.summary import count
from opscope.devices import wait_for
from opscope.executor.instructions import Dead, Instruction, ShareInstruction, Step
from opscope.executor.value_info import ValueExecutionInfo
from opscope.executor.watch import Watch
from opscope.ir.names import Namer
from opscope.ir.program import Operation, Value

if TYPE_CHECKING:
    from opscope.executor.build import ScopeBuilder


class RegionInstruction(Instruction):
    """The instruction of an op with blocks. A subclass builds them, and `bind` says which run."""

    always_runs = False
    """Its only block runs once, whatever happens. So compiled source can write that in line."""

    def __init__(self, op: Operation, builder: "ScopeBuilder", table: ValueExecutionInfo) -> None:
        super().__init__(op, [table[x] for x in op.operands], [table[x] for x in op.results])
        # Those of every block: which one runs is not known until it does.
        self.reads += builder.outside_inputs(op, table)
        self.call = builder.call
        self.title = " ".join(map(str, [op.name, *op.inputs[: len(op.region.controls)]]))

    def entry_event(self, number: int) -> Event:
        """Tell that a block starts. `number` is its position, or in a loop that of the trip."""
        raise NotImplementedError


class BranchInstruction(RegionInstruction):
    """Runs one of its blocks, whose `yield` shares its values into the results."""

    def __init__(self, op: Operation, builder: "ScopeBuilder", table: ValueExecutionInfo) -> None:
        super().__init__(op, builder, table)
        entering = [table[value] for value in op.region.entering(op)]
        self.blocks = []
        for label, block in zip(op.region.blocks, op.blocks, strict=True):
            child = table.new_child(table.scope.new_scope(f"{self.title}: {label}"))
            arguments = builder.declare(block.arguments, child)
            start = [ShareInstruction(op, entering, arguments, "The block takes {pairs}.")]
            instructions = builder.instructions(block, child, self.outputs)
            self.blocks += [builder.interpreter(child, start * bool(entering) + instructions)]

    def entry_event(self, number: int) -> Event:
        label = self.op.region.blocks[number]
        return Event("branch", Reason("The {label} block runs.", label=label, block=number))


class IfInstruction(BranchInstruction):
    def __init__(self, op: Operation, builder: "ScopeBuilder", table: ValueExecutionInfo) -> None:
        super().__init__(op, builder, table)
        self.condition, self.test = self.inputs[0], _condition_reader(op)

    def bind(self, watch: Watch, dead: Dead) -> Step:
        condition, test = self.condition.variable, self.test
        then, otherwise = watch.block(self, 0), watch.block(self, 1)

        def step() -> None:
            if test(condition.value):
                then()
            else:
                otherwise()
            for variable in dead:
                variable.value = None

        return step

    def entry_event(self, number: int) -> Event:
        labels, condition = self.op.region.blocks, self.condition.value
        reason = Reason(
            "{condition} is {taken}, so the {chosen} branch runs. {why}",
            (f"the {labels[1 - number]} branch",),
            condition=condition,
            taken=number == 0,
            chosen=labels[number],
            block=number,
            why=self.op.reason or "",
        )
        return Event("branch", reason, inputs=(condition.name,))


class LoopInstruction(RegionInstruction):
    """Between trips the loop values rest in the results.

    `entry` puts the first values there. The body moves them into its arguments, and its `yield`
    puts the next ones back. Arguments and results are different variables, so a body can swap its
    values. A condition rests in a variable of the loop's own, and the caller's is never written.
    """

    def __init__(self, op: Operation, builder: "ScopeBuilder", table: ValueExecutionInfo) -> None:
        super().__init__(op, builder, table)
        [block], region = op.blocks, op.region
        child = table.new_child(table.scope.new_scope(self.title))
        firsts = self.inputs[len(region.controls) - len(region.next_controls) : len(op.inputs)]
        own = [*block.arguments, *(value for inner in block.ops for value in inner.results)]
        names, types = Namer(x.name for x in own), [first.value.type for first in firsts]
        controls = [Value(names.fresh("condition"), x) for x in types[: len(region.next_controls)]]
        self.controls = builder.declare(controls, child)
        resting = [*self.controls, *self.outputs]
        verb = "goes on" if op.numbering.unrolled and not op.numbering.is_reversed else "starts"
        self.entry = ShareInstruction(op, firsts, resting, f"The loop {verb} with {{pairs}}.")
        arguments = builder.declare(block.arguments, child)
        start = ShareInstruction(op, self.outputs, arguments, "The body takes {pairs}.")
        start.emptied = self.outputs  # or each value would live one trip longer than it is needed
        instructions = [start, *builder.instructions(block, child, resting)]
        self.blocks = [builder.interpreter(child, instructions, spared=controls)]

    def trip_numbers(self) -> Iterator[int]:
        """Python's numbers for the trips to come. Backward's stack has a tuple for each of its."""
        _, unrolled, is_reversed = self.op.numbering
        stacks = (x.variable.value for x in self.inputs if isinstance(x.variable.value, Stack))
        if is_reversed and (stack := next(stacks, None)) is not None:
            return itertools.count(unrolled + stack.depth, -1)
        return itertools.count(unrolled + 1)

    def entry_event(self, number: int) -> Event:
        return Event("iteration", Reason("Trip {trip:,} starts.", trip=number))

    def exit_event(self, trips: int) -> Event:
        return Event("exit", Reason("The loop ends. Trips made: {trips:,}.", trips=trips))


class WhileInstruction(LoopInstruction):
    def __init__(self, op: Operation, builder: "ScopeBuilder", table: ValueExecutionInfo) -> None:
        super().__init__(op, builder, table)
        self.condition, self.test = self.controls[0], _condition_reader(op)

    def bind(self, watch: Watch, dead: Dead) -> Step:
        enter, trip = watch.step(self.entry, ()), watch.block(self, 0)
        condition, test, call = self.condition.variable, self.test, self.call

        def step() -> None:
            enter()
            allowed = call.trips()
            while test(condition.value) and next(allowed):
                trip()
            for variable in (condition, *dead):
                variable.value = None

        return step

    def entry_event(self, number: int) -> Event:
        template = "The condition is True, so trip {trip:,} starts."
        template += " Backward takes the trips in reverse." * self.op.numbering.is_reversed
        return Event("iteration", Reason(template, trip=number))

    def exit_event(self, trips: int) -> Event:
        _, unrolled, is_reversed = self.op.numbering
        template = "The condition is False, so the loop ends. Trips made: {trips:,}. {why}"
        why = self.op.reason or ""
        if is_reversed and unrolled:
            why = f"That counts {count(unrolled, 'unrolled trip')}, written out after the while."
        return Event("exit", Reason(template, trips=unrolled + trips, why=why))


INSTRUCTIONS: dict[str, type[RegionInstruction]] = {"if": IfInstruction, "while": WhileInstruction}
"""The instruction of each op with blocks."""


def read_condition(condition: Array) -> bool:
    """Only the host can choose what runs next, so it must wait for a device's answer."""
    if condition.size != 1:
        raise ValueError(
            f"its condition has shape {list(condition.shape)}, but must have exactly one element. "
            "Reduce it with any or all."
        )
    return bool(wait_for(condition, "the host needs the condition to go on"))


def _condition_reader(op: Operation) -> Callable[[Array], bool]:
    """A condition that is known to be one element on the host needs no check and no wait."""
    types = [each.type for each in op.region.control_values(op)]
    return bool if all(each.size == 1 and each.place == CPU for each in types) else read_condition
