"""The `if` and `while` instructions. Each of their blocks has a scope and an interpreter."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from opscope.core.events import Event, Reason
from opscope.core.place import CPU
from opscope.devices import place_of, to_host, wait_for
from opscope.executor.call import Call
from opscope.executor.instructions import Dead, Instruction, ShareInstruction, Step
from opscope.executor.value_info import Binding
from opscope.ir.program import Operation, Value

if TYPE_CHECKING:
    from opscope.executor.interpreter import Interpreter
    from opscope.executor.watch import Watch


def read_condition(condition: Any) -> bool:
    """Only the host can choose what runs next, so it must wait for a device's answer."""
    if condition.size != 1:
        raise ValueError(
            f"its condition has shape {list(condition.shape)}, but must have exactly one element. "
            "Reduce it with any or all."
        )
    wait_for(place_of(condition), "the host needs the condition to go on")
    return bool(to_host(condition))


def condition_reader(*conditions: Value) -> Callable[[Any], bool]:
    """A condition that is known to be one element on the host needs no check and no wait."""
    plain = all(each.type.size == 1 and each.type.place == CPU for each in conditions)
    return bool if plain else read_condition


class IfInstruction(Instruction):
    """Runs one branch. The branch's `yield` shares its values into the results."""

    def __init__(
        self,
        op: Operation,
        condition: Binding,
        outside: Sequence[Binding],
        results: Sequence[Binding],
        branches: Sequence["Interpreter"],
    ) -> None:
        super().__init__(op, [condition], results)
        self.reads += outside  # of both branches: which one runs is not known until it does
        self.branches, self.test = branches, condition_reader(condition.value)

    def bind(self, watch: "Watch", dead: Dead) -> Step:
        condition, test = self.inputs[0].variable, self.test
        then = watch.branch(self, True, self.branches[0].bind(watch))
        otherwise = watch.branch(self, False, self.branches[1].bind(watch))

        def step() -> None:
            if test(condition.value):
                then()
            else:
                otherwise()
            for variable in dead:
                variable.value = None

        return step

    def branch_event(self, taken: bool) -> Event:
        chosen, skipped = ("then", "else") if taken else ("else", "then")
        condition = self.inputs[0].value
        reason = Reason(
            "{condition} is {taken}, so the {chosen} branch runs.",
            (f"the {skipped} branch",),
            condition=condition,
            taken=taken,
            chosen=chosen,
        )
        return Event("branch", reason, inputs=(condition.name,))


class WhileInstruction(Instruction):
    """Between trips the loop values rest in the results.

    `entry` puts the initial values there. The body moves them into its arguments, and its `yield`
    puts the next ones back. Arguments and results are different variables, so a body can swap its
    values. The condition rests in a variable of the loop's own, and the caller's is never written.
    """

    def __init__(
        self,
        op: Operation,
        entry: ShareInstruction,
        outside: Sequence[Binding],
        body: "Interpreter",
        call: Call,
    ) -> None:
        super().__init__(op, entry.inputs, entry.outputs[1:])
        self.reads += outside
        self.entry, self.body, self.call = entry, body, call
        self.condition = entry.outputs[0]
        self.test = condition_reader(op.inputs[0], op.blocks[0].ops[-1].inputs[0])

    def bind(self, watch: "Watch", dead: Dead) -> Step:
        enter, trip = watch.step(self.entry, ()), watch.trip(self, self.body.bind(watch))
        condition, test, call = self.condition.variable, self.test, self.call

        def loop() -> None:
            trips = call.trips()
            while test(condition.value) and next(trips):
                trip()
            condition.value = None

        run = watch.loop(self, loop)

        def step() -> None:
            enter()
            run()
            for variable in dead:
                variable.value = None

        return step

    def trip_event(self, trip: int) -> Event:
        reason = Reason("The condition is True, so trip {trip:,} starts.", trip=trip)
        return Event("iteration", reason)

    def exit_event(self, trips: int) -> Event:
        template = "The condition is False, so the loop ends. Trips made: {trips:,}."
        return Event("exit", Reason(template, trips=trips))
