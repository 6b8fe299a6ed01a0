"""Append to a program the ops that compute its gradients, walking its own ops backwards.

Each op's rule is called on Symbols, so it writes ops down and computes nothing:

>>> import opscope as ox
>>> program = ox.parse("%x = data() : float32[2]  %y = exp(%x)  fetch(%y)")
>>> differentiate(program, wanted=["x"]).backward
[%x.grad = multiply(%output_grad_0, %y) : float32[2]]

The gradient of an `if` is an `if` on the same condition. The gradient of a loop is a `while` that
runs for as long as the forward loop's stack has a tuple left, so no trips are counted.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from opscope.autodiff.activity import active_values
from opscope.autodiff.saving import clone_constants, push_and_pop
from opscope.dispatch.registry import KernelOp
from opscope.ir.analysis import outside_inputs
from opscope.ir.opdef import INPUTS, Kind
from opscope.ir.program import Assignment, Block, Operation, Program, Value, find
from opscope.ir.types import STACK
from opscope.ops.builder import Builder
from opscope.ops.gradients import in_dtype_of, input_gradients
from opscope.ops.promises import decomposed
from opscope.ops.variants import zero_gradients
from opscope.passes.decomposition import decompose, ungroup
from opscope.passes.subscripts import index_directly
from opscope.protocol.symbols import symbolic_call, symbols

Gradients = dict[Value, Value]


class Joint(NamedTuple):
    """One program that holds both halves, and has no `fetch` yet."""

    program: Program
    forward: list[Operation]
    backward: list[Operation]
    outputs: list[Value]
    output_grads: list[Value | None]
    """None for an output that no wanted input affects."""

    input_grads: dict[str, Value | None]
    """By the input's name. None for one that no output depends on."""

    def as_program(self) -> Program:
        """Make it a whole program, which takes the outputs' gradients and gives the inputs'."""
        seeds = [Operation("data", results=[seed]) for seed in self.output_grads if seed]
        end = Operation("fetch", [*filter(None, self.input_grads.values())])
        self.program.block.ops = [*seeds, *self.forward, *self.backward, end]
        return self.program


def differentiate(source: Program, wanted: Collection[str]) -> Joint:
    """`wanted` names the feeds and parameters whose gradients are to be computed."""
    program = source.copy()
    if wanted:
        ungroup(program)
    decompose(program, lambda op: bool(wanted) and op.definition.gradients is None)
    if wanted:
        index_directly(program)
    top, outputs = program.block, program.fetches
    inputs = [op.results[0] for op in program.ops_of(*INPUTS) if op.results[0].name in wanted]
    active = active_values(top, inputs, outputs)
    top.ops.pop()
    writer, backward = _Writer(Builder(program), active, program.values()), Block()
    writer.make_names_unique()
    seeds, grads = writer.seeds(outputs), Gradients()
    with writer.builder.inside(backward):
        for output, seed in zip(outputs, seeds, strict=True):
            writer.accumulate(grads, output, seed)
        writer.block(top, grads)
    results = {value.name: grads.get(value) for value in inputs}
    return Joint(program, top.ops, backward.ops, outputs, seeds, results)


def pull_back(
    builder: Builder,
    forward: Sequence[tuple[Block, list[Operation]]],
    inputs: Sequence[Value],
    seeds: Sequence[tuple[Value, Value]],
) -> list[Value]:
    """Add the gradient of some ops to a program that is still being built.

    `forward` has those ops with their block, from the innermost block out. `seeds` pairs
    each output with its gradient. The inputs' gradients are returned.
    """
    together = Block(ops=[op for _, ops in forward for op in ops])
    active = active_values(together, inputs, (output for output, _ in seeds))
    writer, grads = _Writer(builder, active, named=(seed for _, seed in seeds)), Gradients()
    for output, seed in seeds:
        writer.accumulate(grads, output, seed)
    for block, ops in forward:
        writer.block(block, grads, ops=ops)
    return [writer.or_zeros(grads, value) for value in inputs]


class _Writer:
    def __init__(self, builder: Builder, active: set[Value], named: Iterable[Value]) -> None:
        self.builder, self.active = builder, active
        self.named: set[Value] = set(named)
        self.zeros = zero_gradients(active, *builder.open_blocks)

    def make_names_unique(self) -> None:
        """Sibling blocks may repeat a name, but their values can meet in one backward block."""
        program, seen = self.builder.program, set()
        outermost = [value for op in program.block.ops for value in op.results]
        for value in dict.fromkeys([*outermost, *program.values()]):
            if value.name in seen:
                value.name = self.builder.names.fresh(value.name)
            seen.add(value.name)

    def seeds(self, outputs: Sequence[Value]) -> list[Value | None]:
        """Return a stand-in for the gradient of each output. It becomes a kwarg in the split."""
        seeds: list[Value | None] = []
        for position, output in enumerate(outputs):
            name = self.builder.names.fresh(f"output_grad_{position}")
            seeds.append(Value(name, output.type.made_dense()) if output in self.active else None)
        self.named.update(seed for seed in seeds if seed is not None)
        return seeds

    def block(
        self,
        block: Block,
        grads: Gradients,
        given: Collection[Value | None] = (),
        ops: list[Operation] | None = None,
    ) -> None:
        """The `given` gradients exist even if this branch did not run. They get no names here."""
        around = self.builder.provenance
        for op in reversed(block.ops[:] if ops is None else ops):
            if not any(result in grads for result in op.results):
                continue
            origin = "gradient of " + (op.origin or op.name)
            self.builder.provenance = op.provenance._replace(origin=origin)
            for result in op.results:
                if result in grads and grads[result] not in given:
                    self.name_gradient(result, grads[result])
            if isinstance(definition := op.definition, KernelOp):
                has_only_parts = definition.gradients is None and definition.decomposition
                (self.parts if has_only_parts else self.kernel)(op, definition, grads)
            elif op.blocks and (rule := op.region.gradient):
                for value, gradient in rule(self.builder, op, self.outside(op), grads).items():
                    self.accumulate(grads, value, gradient)
            elif op.blocks and op.region.repeats:
                self.loop(op, block, grads)
            elif op.blocks:
                self.branch(op, grads)
            elif op.kind is Kind.MOVE:
                self.move(op.inputs[0], grads[op.results[0]], grads)
        self.builder.provenance = around  # what follows is the `if` or `while` that holds the block

    def kernel(self, op: Operation, definition: KernelOp, grads: Gradients) -> None:
        inputs, attributes = symbolic_call(self.builder, op)
        results = symbols(self.builder, op.results)
        incoming = symbols(self.builder, [self.or_zeros(grads, result) for result in op.results])
        if not definition.signature.returns.is_list:
            [results], [incoming] = results, incoming
        if definition.adds_gradient and (whole := op.inputs[0]) in grads:
            total, settings = symbols(self.builder, grads[whole]), definition.signature.defaults
            total = definition.adds_gradient(total, incoming, *inputs[1:], **settings | attributes)
            grads[whole] = total._content
            return
        for item, gradient in input_gradients(
            definition, incoming, results, inputs, attributes, lambda x: x._content in self.active
        ):
            self.accumulate(grads, item._content, gradient._content)

    def parts(self, op: Operation, definition: KernelOp, grads: Gradients) -> None:
        """An op that was not decomposed beforehand is now, and so its parts run here again."""
        builder, block = self.builder, self.builder.open_block
        start = len(block.ops)
        results = find(decomposed(definition, *symbolic_call(builder, op)), lambda item: True)
        seeds = [
            (y._content, grads[x]) for x, y in zip(op.results, results, strict=True) if x in grads
        ]
        inputs = [value for value in dict.fromkeys(op.operands) if value in self.active]
        found = pull_back(builder, [(block, block.ops[start:])], inputs, seeds)
        for value, gradient in zip(inputs, found, strict=True):
            self.accumulate(grads, value, gradient)

    def move(self, source: Value, gradient: Value, grads: Gradients) -> None:
        """Of a transform only the cast must be undone. Lowering sees to place and layout."""
        if source.type.is_tensor:
            gradient = in_dtype_of(*symbols(self.builder, [source, gradient]))._content
        elif gradient.type.dtype != source.type.dtype:
            gradient = self.builder.cast_any(gradient, source.type.dtype)
        self.accumulate(grads, source, gradient)

    def branch(self, op: Operation, grads: Gradients) -> None:
        """Backward is the same op, making the same choice. For everything that the forward blocks
        were given, each of its blocks adds to the gradient so far, and yields the sum."""
        builder, region, blocks = self.builder, op.region, []
        entering = region.entering(op)
        outside = self.outside(op, *entering)
        for forward in op.blocks:
            local = {value: grads[value] for value in outside if value in grads}
            with builder.block() as backward:
                for result, yielded in zip(op.results, region.leaving(forward), strict=True):
                    self.accumulate(local, yielded, grads.get(result))
                self.block(forward, local, {grads.get(result) for result in op.results})
                for value, argument in zip(entering, forward.arguments, strict=True):
                    self.accumulate(local, value, local.get(argument))
                builder.yield_([self.or_zeros(local, value) for value in outside])
            clone_constants(forward, backward)
            blocks.append(backward)
        # If backward reads what any block made, the op gives a stack as one more result.
        own = {value for forward in op.blocks for value in forward.values()}
        if any(not own.isdisjoint(outside_inputs(backward)) for backward in blocks):
            op.results.append(self.new_stack())
            for forward, backward in zip(op.blocks, blocks, strict=True):
                empty = self.empty_stack(op, forward, 0)
                push_and_pop(forward, empty, backward, op.results[-1], builder.names)
        again = Operation(
            op.name, op.inputs[: len(region.controls)], dict(op.attributes), [], blocks
        )
        again.reason = op.reason
        grads.update(zip(outside, builder.add_operation(again), strict=True))

    def loop(self, op: Operation, owner: Block, grads: Gradients) -> None:
        """Backward carries the loop values' gradients, and a running sum for each outside input."""
        builder, forward, outside = self.builder, op.blocks[0], self.outside(op)
        values = (_LoopValue(*sources, *targets) for sources, targets in op.region.flows(op))
        carried = [x for x in values if x.argument in self.active or x.result in self.active]
        tracked = [each.result for each in carried] + outside
        initial = [self.or_zeros(grads, value) for value in tracked]
        with builder.block([STACK, *(value.type for value in tracked)]) as backward:
            arriving, *arguments = backward.arguments
            local = dict(zip(outside, arguments[len(carried) :], strict=True))
            for each, argument in zip(carried, arguments, strict=False):
                self.accumulate(local, each.yielded, argument)
            self.block(forward, local)
            for value in (each.argument for each in carried if each.argument in local):
                if local[value] not in arguments:
                    self.name_gradient(value, local[value])
            onward = [each.argument for each in carried] + outside
            builder.yield_([self.or_zeros(local, value) for value in onward])

        # Forward gets a stack as one more loop value. Each trip of backward pops one tuple from it.
        op.inputs.append(self.empty_stack(op, owner, owner.ops.index(op)))
        forward.arguments.append(self.new_stack())
        op.results.append(self.new_stack())
        rest = push_and_pop(forward, forward.arguments[-1], backward, arriving, builder.names)
        end = backward.ops.pop()
        with builder.inside(backward):
            builder.yield_([builder.has_elements(rest), rest, *end.inputs])

        stack = op.results[-1]
        _, *results = builder.while_(builder.has_elements(stack), [stack, *initial], backward)
        builder.latest.numbering = op.numbering._replace(is_reversed=not op.numbering.is_reversed)
        grads.update(zip(outside, results[len(carried) :], strict=True))
        for each, gradient in zip(carried, results, strict=False):
            self.accumulate(grads, each.initial, gradient)

    def outside(self, op: Operation, *others: Value) -> list[Value]:
        values = [*(value for block in op.blocks for value in outside_inputs(block)), *others]
        return list(dict.fromkeys(value for value in values if value in self.active))

    def accumulate(self, grads: Gradients, value: Value, gradient: Value | None) -> None:
        if gradient is not None and value in self.active:
            add = "add" if value.type.is_tensor else "payload_add"
            grads[value] = (
                self.builder.op(add, grads[value], gradient) if value in grads else gradient
            )

    def or_zeros(self, grads: Gradients, value: Value) -> Any:
        if value in grads:
            return grads[value]
        usual = "zeros_like" if value.type.is_tensor else "payload_zeros"
        return self.builder.op(self.zeros.get(value, usual), value)

    def name_gradient(self, value: Value, gradient: Value) -> None:
        gradient.also_call(*(f"{variable}.grad" for variable in value.variables))
        for variable, _, depth, _ in (each for each in value.assignments if not each.is_lost):
            gradient.assignments += (Assignment(f"{variable}.grad", 0, depth),)
        if gradient not in self.named:
            gradient.name = self.builder.names.fresh(f"{value.name}.grad")
            self.named.add(gradient)

    def new_stack(self) -> Value:
        return Value(self.builder.names.fresh("stack"), STACK)

    def empty_stack(self, op: Operation, block: Block, position: int) -> Value:
        create = Operation("stack_create", results=[self.new_stack()])
        block.ops.insert(position, create.credit(op.provenance))
        return create.results[0]


class _LoopValue(NamedTuple):
    initial: Value
    yielded: Value
    argument: Value
    result: Value
