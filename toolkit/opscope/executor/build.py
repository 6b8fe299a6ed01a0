"""Build the scopes, variables and instructions of a lowered program. This happens once.

Each value gets a variable in its block's scope, and each op an instruction that holds the variables
themselves. So a run never looks up a name. A `Binding` is a value together with its variable, and a
block's `table` holds its bindings.
"""

import operator
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

from opscope.core.errors import PolicyError
from opscope.core.payloads import PAYLOADS, DenseTensor
from opscope.dispatch.prepared import PREPARED
from opscope.dispatch.registry import KernelOp
from opscope.executor.call import Call
from opscope.executor.control_flow import INSTRUCTIONS, RegionInstruction
from opscope.executor.feed_fetch import FeedInstruction, FetchInstruction
from opscope.executor.garbage_collection import Order, plan_releases
from opscope.executor.instructions import (
    Instruction,
    KernelInstruction,
    ShareInstruction,
    TransformInstruction,
)
from opscope.executor.interpreter import Interpreter
from opscope.executor.options import Options
from opscope.executor.value_info import Binding, ValueExecutionInfo
from opscope.ir.analysis import public_names
from opscope.ir.opdef import Kind
from opscope.ir.printer import call_text
from opscope.ir.program import Block, Operation, Program, Value
from opscope.ir.verifier import fail
from opscope.ops.variants import policies_for
from opscope.passes.aliases import Aliases, lasting_values
from opscope.scope.scope import Scope
from opscope.scope.variable import Variable

STAND_INS: list[Callable[[RegionInstruction, "ScopeBuilder"], Instruction | None]] = []
"""Each may offer to run an op with blocks in another way, as `native` does with one kernel."""


class ScopeBuilder:
    """Goes through a program's ops, and makes their variables and instructions.

    A backward program must find what its forward program left. So both are given one `meeting`
    scope, and the values that they know by name live there, and not in a scope of their own.
    """

    def __init__(
        self, program: Program, options: Options, call: Call, meeting: Scope | None = None
    ) -> None:
        self.program, self.options, self.call, self.meeting = program, options, call, meeting
        self.public_names = public_names(program)
        self.shared: set[Variable] = set()
        self.temporaries: list[Variable] = []
        """Every variable that a run writes."""

        self.borrowers: list[Variable] = []
        """The variables that may refer to a caller's Tensor, or to its cache."""

        self.kept: list[Variable] = []
        """The variables that `skip_gc_vars` leaves filled after a run."""

        self.parameters: list[Variable] = []
        self.derives_weights = False

    @cached_property
    def aliases(self) -> Aliases:
        return Aliases(self.program.block, lasting_values(self.program))

    def instructions(
        self, block: Block, table: ValueExecutionInfo, targets: Sequence[Binding] = ()
    ) -> list[Instruction]:
        """`targets` are the variables that the block's `yield` shares its values into."""
        built = (self._instruction(op, table, targets) for op in block.ops)
        return [instruction for instruction in built if instruction is not None]

    def interpreter(
        self,
        table: ValueExecutionInfo,
        instructions: list[Instruction],
        order: Order = operator.lt,
        spared: Container[Value] = (),
    ) -> Interpreter:
        """A block frees only its own variables. Its outside inputs are for their owner to free."""
        collectable = [
            binding
            for binding in table.bindings.values()
            if not binding.variable.persistable
            and not self._is_kept(binding.value)
            and binding.value not in spared
        ]
        policy = self.options.policies.last_users
        releases = plan_releases(instructions, collectable, order, policy, self.shared)
        return Interpreter(table, instructions, releases)

    def _add_lasting(self, op: Operation, table: ValueExecutionInfo) -> None:
        """A parameter that a pass made belongs to the plan. The others are in the root scope."""
        [value] = op.results
        if op.kind is Kind.CONSTANT:
            _store(table.scope.var(value.name), op.attributes["value"])
        elif table.scope.find_var(value.name) is None:
            _store(table.scope.var(value.name), self.program.parameters[value.name])
            self.derives_weights = True
        binding = table.add(value)
        if op.kind is Kind.PARAMETER:
            self.parameters.append(binding.variable)

    def _is_kept(self, value: Value) -> bool:
        return not self.program.skip_gc_vars.isdisjoint([value.name, self.public_names.get(value)])

    def _instruction(
        self, op: Operation, table: ValueExecutionInfo, targets: Sequence[Binding]
    ) -> Instruction | None:
        definition, kind = op.definition, op.kind
        if kind in (Kind.CONSTANT, Kind.PARAMETER):
            self._add_lasting(op, table)  # it waits in a scope, so nothing needs to run
            return None
        results = self.declare(op.results, table)
        is_picked_up = kind is Kind.FEED and definition.made_elsewhere and self.meeting
        if kind is Kind.EXPORT or is_picked_up:
            return None  # a name is all that these give
        if isinstance(definition, KernelOp):
            return self._kernel(op, definition, table)
        if op.blocks:
            usual = INSTRUCTIONS[op.name](op, self, table)
            return next(filter(None, (wrap(usual, self) for wrap in STAND_INS)), usual)
        inputs = [table[value] for value in op.inputs]
        if op is self.program.block.end:
            return FetchInstruction(op, inputs, self._objections_to_handing_over(op), self.call)
        if kind is Kind.TERMINATOR:
            return ShareInstruction(op, inputs, targets, "Yielded {pairs}. Nothing is copied.")
        if results[0].variable not in self.shared:
            self.borrowers.append(results[0].variable)
        if kind is Kind.FEED:
            return FeedInstruction(op, results[0], self.call, self.options)
        return TransformInstruction(op, inputs[0], results[0], self.options.policies.cache_key)

    def _kernel(
        self, op: Operation, definition: KernelOp, table: ValueExecutionInfo
    ) -> Instruction:
        if op.kernel is None:
            fail(op, "This op has no kernel. Put the pass that added it before lower.")
        context = definition.context(op)
        values = [operand.item for operand in context.operands]
        types = [value.type for value in values]
        prepared = PREPARED[op.kernel.place.backend](definition, context, types, op.kernel)
        inputs, outputs = ([table[value] for value in each] for each in (values, op.results))
        instruction = KernelInstruction(op, prepared, inputs, outputs)
        if policies := policies_for(prepared.definition, self.options.replaced):
            instruction.function = partial(instruction.function, **policies)
        return instruction

    def declare(self, values: Iterable[Value], table: ValueExecutionInfo) -> list[Binding]:
        """Make a variable for each value."""
        bindings = []
        for value in values:
            name = self.public_names.get(value, value.name)
            meeting = self.meeting if value in self.public_names else None
            variable = (meeting or table.scope).var(name)
            variable.kind = PAYLOADS.get(value.type.kind, DenseTensor)
            bindings.append(table.add(value, name))
            self.temporaries.append(variable)
            if meeting is not None:
                self.shared.add(variable)
            elif self._is_kept(value):
                self.kept.append(variable)
        return bindings

    def outside_inputs(self, op: Operation, table: ValueExecutionInfo) -> list[Binding]:
        bindings = {}
        for block in op.blocks:
            answer = self.options.policies.outside_inputs(block)
            for value in answer if isinstance(answer, Iterable) else [answer]:
                binding = table.find(value) if isinstance(value, Value) else None
                if binding is None or value in op.results:
                    raise PolicyError(
                        f"For a block of {call_text(op)}, outside_inputs gave {value!r}, "
                        "which is not a value that is defined outside that block."
                    )
                bindings[binding.id] = binding
        return [bindings[number] for number in sorted(bindings)]

    def _objections_to_handing_over(self, op: Operation) -> list[str]:
        objections, seen = [], set()
        for value in op.inputs:
            if not value.type.is_dense:
                objections.append(f"is a {value.type.kind}, whose parts others may hold")
            elif value in seen:
                objections.append("is an earlier output too")
            elif self.program.skip_gc_vars and any(map(self._is_kept, self.aliases.sharing(value))):
                objections.append("stays in the scope")
            else:
                objections.append(self.aliases.why_not_fresh(value))
            seen.add(value)
        return objections


def _store(variable: Variable, array: Any) -> None:
    variable.set(DenseTensor(array[()]))
    variable.persistable = True
