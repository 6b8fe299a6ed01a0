"""Build the scopes, variables and instructions of a lowered program. This happens once."""

import operator
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from opscope.core.errors import PolicyError
from opscope.core.payloads import PAYLOADS, DenseTensor
from opscope.dispatch.context import KernelContext
from opscope.dispatch.prepared import PreparedOp
from opscope.dispatch.registry import find_op
from opscope.executor.boundary import FeedInstruction, FetchInstruction
from opscope.executor.call import Call
from opscope.executor.collection import Order, plan_releases
from opscope.executor.control_flow import IfInstruction, WhileInstruction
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
from opscope.ir.names import Namer
from opscope.ir.program import FEEDS, MOVES, Block, Operation, Program, Value
from opscope.ir.verifier import fail
from opscope.passes.aliases import Aliases, lasting_values
from opscope.scope.scope import Scope
from opscope.scope.variable import Variable


class ScopeBuilder:
    """With a `meeting` scope, inputs and exported values live there, for another program to see."""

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
        self._loop_conditions: set[Value] = set()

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
        self, table: ValueExecutionInfo, instructions: list[Instruction], order: Order = operator.lt
    ) -> Interpreter:
        """A block frees only its own variables. Its outside inputs are for their owner to free."""
        collectable = [
            binding
            for binding in table.bindings.values()
            if not binding.variable.persistable
            and not self._is_kept(binding.value)
            and binding.value not in self._loop_conditions
        ]
        policy = self.options.policies.last_users
        releases = plan_releases(instructions, collectable, order, policy, self.shared)
        return Interpreter(table, instructions, releases)

    def _add_lasting(self, op: Operation, table: ValueExecutionInfo) -> None:
        """A parameter that a pass made belongs to the plan. The others are in the root scope."""
        [value] = op.results
        if op.name == "constant":
            _store(table.scope.var(value.name), op.attributes["value"])
        elif table.scope.find_var(value.name) is None:
            _store(table.scope.var(value.name), self.program.parameters[value.name])
            self.derives_weights = True
        binding = table.add(value)
        if op.name == "parameter":
            self.parameters.append(binding.variable)

    def _is_kept(self, value: Value) -> bool:
        return not self.program.skip_gc_vars.isdisjoint([value.name, self.public_names.get(value)])

    def _instruction(
        self, op: Operation, table: ValueExecutionInfo, targets: Sequence[Binding]
    ) -> Instruction | None:
        if op.name in ("constant", "parameter"):  # these wait in a scope, so nothing needs to run
            self._add_lasting(op, table)
            return None
        results = self._declare(op.results, table)
        if op.name == "shadow_output" or (op.name == "kwarg" and self.meeting is not None):
            return None  # a name is all that these give
        if op.name in (*FEEDS, *MOVES) and results[0].variable not in self.shared:
            self.borrowers.append(results[0].variable)
        if op.name in FEEDS:
            return FeedInstruction(op, results[0], self.call, self.options)
        inputs = [table[value] for value in op.inputs if isinstance(value, Value)]
        if op.name in MOVES:
            return TransformInstruction(op, inputs[0], results[0], self.options.policies.cache_key)
        if op.name == "yield":
            return ShareInstruction(op, inputs, targets, "Yielded {pairs}. Nothing is copied.")
        if op.name == "fetch":
            return FetchInstruction(op, inputs, self._objections_to_handing_over(op), self.call)
        if op.name == "if":
            return self._if(op, table, inputs, results)
        if op.name == "while":
            return self._while(op, table, inputs, results)
        return self._kernel(op, table, results)

    def _kernel(
        self, op: Operation, table: ValueExecutionInfo, results: list[Binding]
    ) -> Instruction:
        definition = find_op(op.name)
        if op.kernel is None:
            fail(op, "This op has no kernel. Put the pass that added it before lower.")
        context = KernelContext(definition.signature, op.inputs, op.attributes)
        values = [operand.item for operand in context.operands]
        prepared = PreparedOp(definition, context, [value.type for value in values], op.kernel)
        return KernelInstruction(op, prepared, [table[value] for value in values], results)

    def _if(
        self,
        op: Operation,
        table: ValueExecutionInfo,
        inputs: list[Binding],
        results: list[Binding],
    ) -> Instruction:
        branches = []
        for label, block in zip(("then", "else"), op.blocks, strict=True):
            child = table.new_child(table.scope.new_scope(f"if {op.inputs[0]}: {label}"))
            branches.append(self.interpreter(child, self.instructions(block, child, results)))
        return IfInstruction(op, inputs[0], self._outside_inputs(op, table), results, branches)

    def _while(
        self,
        op: Operation,
        table: ValueExecutionInfo,
        inputs: list[Binding],
        results: list[Binding],
    ) -> Instruction:
        block = op.blocks[0]
        child = table.new_child(table.scope.new_scope(f"while {op.inputs[0]}"))
        taken = [*block.arguments, *(value for inner in block.ops for value in inner.results)]
        name = Namer(value.name for value in taken).fresh("condition")
        condition = Value(name, op.inputs[0].type)
        self._loop_conditions.add(condition)
        resting = [*self._declare([condition], child), *results]
        entry = ShareInstruction(op, inputs, resting, "The loop starts with {pairs}.")
        arguments = self._declare(block.arguments, child)
        start = ShareInstruction(op, results, arguments, "The body takes {pairs}.")
        start.emptied = results  # or each value would live for one trip longer than it is needed
        body = self.interpreter(child, [start, *self.instructions(block, child, resting)])
        return WhileInstruction(op, entry, self._outside_inputs(op, table), body, self.call)

    def _declare(self, values: Iterable[Value], table: ValueExecutionInfo) -> list[Binding]:
        bindings = []
        for value in values:
            name = self.public_names.get(value, value.name)
            home = self.meeting if value in self.public_names else None
            variable = (home or table.scope).var(name)
            variable.kind = PAYLOADS.get(value.type.kind, DenseTensor)
            bindings.append(table.add(value, name))
            self.temporaries.append(variable)
            if home is not None:
                self.shared.add(variable)
            elif self._is_kept(value):
                self.kept.append(variable)
        return bindings

    def _outside_inputs(self, op: Operation, table: ValueExecutionInfo) -> list[Binding]:
        bindings = {}
        for block in op.blocks:
            answer = self.options.policies.outside_inputs(block)
            for value in answer if isinstance(answer, Iterable) else [answer]:
                binding = table.find(value) if isinstance(value, Value) else None
                if binding is None or value in op.results:
                    raise PolicyError(
                        f"For a block of {op.name}({op.inputs[0]}), outside_inputs gave {value!r}, "
                        "which is not a value that is defined outside that block."
                    )
                bindings[binding.id] = binding
        return [bindings[number] for number in sorted(bindings)]

    def _objections_to_handing_over(self, op: Operation) -> list[str]:
        objections, seen = [], set()
        for value in op.inputs:
            if value in seen:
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
