"""Lowering: give each op a kernel and each value a place, and insert the transforms between them.

Afterwards every operand is in the form that its kernel wants, so a run decides nothing. `kernel` is
the heart of it: it prepares one op, and asks `need` for each input in the form that is wanted.
"""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from opscope.core.dtypes import is_integral
from opscope.core.events import Reason
from opscope.core.layout import Layout, layout_of
from opscope.core.payloads import DENSE
from opscope.core.place import CPU, Place
from opscope.dispatch import keys, transforms
from opscope.dispatch.context import KernelContext
from opscope.dispatch.keys import KernelKey, KernelPolicy
from opscope.dispatch.prepared import PreparedOp
from opscope.dispatch.registry import KernelOp, kernel_op
from opscope.dispatch.transforms import Form, Transform, TransformPolicy, ask_for_steps
from opscope.ir.names import Namer
from opscope.ir.opdef import SOURCES, Kind
from opscope.ir.printer import brief_text
from opscope.ir.program import Block, Operation, Program, Value, find, substitute
from opscope.ops.moves import move_attributes, read_move
from opscope.ops.variants import must_be_dense, variant_for
from opscope.passes.forms import after, result_layout, seen_as, stored
from opscope.passes.phases import Phase, declare_pass

_TO_CALLER = Reason("The caller gets NumPy arrays.")
_IN_BLOCKS = Reason("The results of if and while live where the program runs.")
_ONE_KIND = Reason("Another path gives this payload, and a value has only one.")
_IN_KERNEL = Reason("A fused kernel reads it.")
_INDEXED = Reason("A loop reads a part of it on each trip.")


LOWERINGS: list[Callable[..., Program | None]] = []
"""Each is asked first, and lowers the programs that it is for. `dist` adds one, for meshes."""


@declare_pass(
    leads_to=Phase.LOWERED,
    takes=["place", "choose_kernel", "transforms_needed", "places", "reshard_steps"],
)
def lower(
    program: Program,
    place: str = "cpu",
    choose_kernel: KernelPolicy = keys.choose_kernel,
    transforms_needed: TransformPolicy = transforms.transforms_needed,
    places: Mapping[str, str] | None = None,
    reshard_steps: Callable[..., Any] | None = None,
) -> Program:
    """Choose a kernel for each op, and insert the transforms that its inputs need.

    Only on a mesh does it need `places`, which says where each feed is.
    """
    program, policies = program.copy(), (choose_kernel, transforms_needed)
    program.guards.clear()
    for other in LOWERINGS:
        if lowered := other(program, Place(place), places or {}, reshard_steps, *policies):
            return lowered
    Lowering(program, Place(place), *policies).block(program.block, None)
    return program


class Lowering:
    def __init__(
        self, program: Program, place: Place, choose: KernelPolicy, needed: TransformPolicy
    ) -> None:
        self.program, self.place, self.choose, self.needed = program, place, choose, needed
        # On an accelerator, what was made outside this program can arrive from any place.
        self.anywhere = CPU if place == CPU else None
        self.names = Namer(value.name for value in program.values())
        self.forms: dict[Value, Form] = {}
        self.copies: ChainMap[tuple[Value, object], Value] = ChainMap()  # a map for each open block
        self.shadow_feeds: dict[Value, Operation] = {}
        self.constants: set[Value] = set()
        self.from_shapes: set[Value] = set()
        self.left_on_host: set[Value] = set()  # the results of kernels that fell back
        self.ops: list[Operation] = []  # the lowered ops of the block that is open
        self.reader = program.block.end  # the op being lowered, for whose sake moves are inserted

    def block(self, block: Block, owner: Operation | None) -> None:
        outer_ops, self.ops, self.copies = self.ops, [], self.copies.new_child()
        for argument in block.arguments:
            self.define(argument, stored(argument.type, Layout.ANY, self.home(argument)))
        for op in block.ops:
            self.reader = op
            self.operation(op, owner)
            self.ops.append(op)
        block.ops = []
        for op in self.ops:
            block.ops += [op, *(self.shadow_feeds[x] for x in op.results if x in self.shadow_feeds)]
        self.ops, self.copies = outer_ops, self.copies.parents

    def operation(self, op: Operation, owner: Operation | None) -> None:
        definition, kind = op.definition, op.kind
        if isinstance(definition, KernelOp):
            self.kernel(op, definition)
        elif kind in SOURCES:
            self.source(op)
        elif kind is Kind.EXPORT:
            self.export(op)
        elif kind is Kind.MOVE:
            self.move(op)
        elif op.blocks:  # a control, such as a condition, is read wherever it is
            self.join_payloads(op, op)
            self.join_places(op, op)
            if op.region.repeats:
                self.bring_what_is_indexed(op)
            if op.region.is_kernel:
                self.bring_inputs_of(op)
            for block in op.blocks:
                self.block(block, op)
            for result in op.results:
                self.define(result, stored(result.type, Layout.ANY, self.home(result)))
        elif owner is not None:  # what is left is the end of a block, or that of the program
            self.join_payloads(op, owner)
            self.join_places(op, owner)
        else:
            op.inputs = [self.need(x, Form(x.type.dtype, place=CPU), _TO_CALLER) for x in op.inputs]

    def bring_what_is_indexed(self, loop: Operation) -> None:
        """To read `x[i]` a device needs all of `x`. Move that before the loop, not in each trip."""
        for op in loop.walk():
            if op.definition.adds_gradient and (whole := op.inputs[0]) in self.left_on_host:
                kernels = kernel_op(op.name).kernels_for(whole.type.dtype)
                if KernelKey(self.place.backend, Layout.ANY, whole.type.dtype) in kernels:
                    self.need(whole, Form(whole.type.dtype, place=self.place), _INDEXED)

    def bring_inputs_of(self, fused: Operation) -> None:
        """A kernel cannot stop half way for a copy from another place."""
        inner = [op for op in fused.walk() if op is not fused]
        outside = (x for op in inner for x in op.definition.buffers_read(op) if x in self.forms)
        moved = {x: self.need(x, Form(x.type.dtype, place=self.place), _IN_KERNEL) for x in outside}
        for op in inner:
            op.replace_operands(moved)

    def source(self, op: Operation) -> None:
        [value], layout = op.results, Layout.ROW_MAJOR
        weight = self.program.parameters.get(value.name)
        if op.kind is Kind.PARAMETER and isinstance(weight, np.ndarray):
            layout = layout_of(weight)  # a pass may have stored it as its kernel wants it
        elif op.definition.made_elsewhere:
            layout = Layout.ANY
        self.define(
            value, stored(value.type, layout, self.anywhere if op.kind is Kind.FEED else CPU)
        )
        self.constants.update(op.results if op.kind is Kind.CONSTANT else [])

    def kernel(self, op: Operation, definition: KernelOp) -> None:
        op.attributes.pop("out", None)  # a later pass adds `out=` where overwriting is safe
        definition = self.choose_name(op, definition)
        context = definition.context(op)
        values = [operand.item for operand in context.operands]
        place = CPU if self.stays_on_host(op, context) else self.place
        if op.name == "cast":
            return self.cast(op, place)
        layout = self.forms[values[0]].layout if values else Layout.ANY
        types = [value.type for value in values]
        prepared = PreparedOp.choose(definition, context, types, layout, place, self.choose)
        op.kernel = prepared.choice
        if prepared.place != place:
            reason = Reason("{op}: {why}", op=brief_text(op), why=op.kernel.reason)
            self.program.note(reason, *op.results)
            self.left_on_host.update(op.results)
        wishes = enumerate(zip(values, prepared.wanted, strict=True))
        supplied = [self.need(value, want, prepared.demand(i)) for i, (value, want) in wishes]
        op.inputs, op.attributes = context.respelled(op.inputs, op.attributes, supplied)
        pairs = zip(supplied, context.operands, strict=True)
        data = [(value, self.forms[value]) for value, operand in pairs if operand.role == "data"]
        made_on = self.anywhere if definition.made_elsewhere else prepared.place
        for result in op.results:
            layout = result_layout(definition, result, data)
            self.define(result, stored(result.type, layout, made_on))

    def choose_name(self, op: Operation, definition: KernelOp) -> KernelOp:
        """The inputs' payloads choose the kernel's name. What that cannot take is made dense."""
        if all(value.type.is_dense for value in op.operands):
            return definition
        chosen = variant_for(op, definition)
        for position, slot in enumerate(chosen.signature.slots[: len(op.inputs)]):
            given = find(op.inputs[position], lambda item: item is not None)
            unfit = (x for x in given if must_be_dense(chosen, slot, x.type))
            dense = {x: self.stored_as(DENSE, x, op) for x in unfit}
            op.inputs[position] = substitute(op.inputs[position], dense.__contains__, dense.get)
        if chosen is not definition:
            template = "{op} becomes {name}, the kernel for its inputs' payloads."
            self.program.note(Reason(template, op=brief_text(op), name=chosen.name), *op.results)
            op.name = chosen.name
        return chosen

    def stored_as(self, kind: str, value: Value, reader: Operation) -> Value:
        """Return a tensor as another payload. Later readers share that, as they share a copy."""
        if (key := (value, kind)) not in self.copies:
            name = self.names.fresh(f"{value.name}.{'dense' if kind == DENSE else 'stored'}")
            result = self.copies[key] = Value(name, value.type._replace(kind=kind))
            op = Operation("to_dense", [value], {"needed_by": reader.name}, [result])
            if kind != DENSE:
                op.name, op.attributes, op.reason = "from_dense", {"kind": kind}, _ONE_KIND
            self.kernel(op.credit(self.reader.provenance), kernel_op(op.name))
            self.ops.append(op)
            self.program.note(Reason("Inserted {op}.", op=brief_text(op)), value, result)
        return self.copies[key]

    def join_payloads(self, op: Operation, owner: Operation) -> None:
        """What flows into a value of an `if` or a `while` must be one payload on every path."""
        for position, target in _flowing(op, owner):
            if op.inputs[position].type.kind != target.type.kind:
                op.inputs[position] = self.stored_as(target.type.kind, op.inputs[position], owner)

    def join_places(self, op: Operation, owner: Operation) -> None:
        """And it must be in one place."""
        for position, target in _flowing(op, owner):
            value = op.inputs[position]
            want = Form(value.type.dtype, place=self.home(target, value))
            op.inputs[position] = self.need(value, want, _IN_BLOCKS)

    def home(self, target: Value, source: Value | None = None) -> Place:
        return self.place

    def stays_on_host(self, op: Operation, context: KernelContext) -> bool:
        """Integer work on shapes is done on the host, where shapes are known and needed."""
        data = [operand.item for operand in context.operands if operand.role == "data"]
        reads_shapes = any(operand.role == "metadata" for operand in context.operands)
        stays = (
            (reads_shapes or not self.from_shapes.isdisjoint(data))
            and all(value in self.from_shapes or value in self.constants for value in data)
            and all(is_integral(x.type.dtype) and x.type.is_dense for x in op.results)
        )
        if stays and self.place != CPU:
            self.from_shapes.update(op.results)
            op.reason = Reason("It only works on shapes, so it stays on the host.")
            self.program.note(Reason("{op}: {why}", op=brief_text(op), why=op.reason), *op.results)
        return stays

    def cast(self, op: Operation, place: Place) -> None:
        """A cast that the program asks for is a transform like those that lowering inserts."""
        source = self.placed(op.inputs[0], place)
        want = Form(op.results[0].type.dtype, place=place)
        steps = ask_for_steps(self.needed, self.forms[source], want)
        op.name, op.inputs, op.attributes = "transform", [source], move_attributes(steps, want)
        op.reason = op.reason or Reason("The program asks for a cast.")
        self.define(op.results[0], self.forms[source]._replace(dtype=want.dtype, place=place))

    def export(self, op: Operation) -> None:
        """An exported variable is emptied after each call, so it cannot be one that lasts."""
        if (value := op.inputs[0]) in self.constants or value.name in self.program.parameters:
            why = Reason("It is exported through a variable that a run may empty.")
            op.inputs = [self.copy_of(value, {}, self.forms[value], why)]

    def move(self, op: Operation) -> None:
        if "place" not in op.attributes:
            op.inputs = [self.placed(op.inputs[0], self.place)]
        self.define(op.results[0], after(self.forms[op.inputs[0]], read_move(op)))

    def need(self, value: Value, want: Form, why: Reason) -> Value:
        """Return the value in the wanted form, through a new transform if none gives it yet."""
        if want.place is None or not value.type.is_uniform:
            return value
        value = self.placed(value, want.place)
        have = seen_as(self.forms[value], value, want.layout)
        steps = ask_for_steps(self.needed, have, want)
        if not steps:
            return value
        form = after(have, Transform(steps, want, str(value)))
        return self.copy_of(value, move_attributes(steps, want), form, why)

    def copy_of(self, value: Value, steps: dict[str, object], form: Form, why: Reason) -> Value:
        if (value, form) not in self.copies:
            op = self.new_move("transform", value, steps, form, why)
            self.ops.append(op)
            self.copies[value, form] = op.results[0]
        return self.copies[value, form]

    def placed(self, value: Value, place: Place) -> Value:
        """A feed gets its place from one `shadow_feed`, which aims at where it is first needed."""
        if self.forms[value].place is not None:
            return value
        if value not in self.shadow_feeds:
            why = Reason("It can come from any place, and is needed on {to.label}.", to=place)
            form = self.forms[value]._replace(place=place)
            op = self.new_move("shadow_feed", value, {"place": place}, form, why)
            op.unrolled = ()  # it will stand beside the feed, before its reader's trip has started
            self.shadow_feeds[value] = op
        return self.shadow_feeds[value].results[0]

    def new_move(
        self, name: str, source: Value, attributes: dict[str, object], form: Form, why: Reason
    ) -> Operation:
        last = str([*attributes.values()][-1] if attributes else "copy")
        suffix = "contiguous" if last == "True" else last.partition(":")[0]
        if form.place and form.place.is_spread and "place" in attributes:
            suffix = "mesh" if name in ("transform", "shadow_feed") else name
        result = Value(self.names.fresh(f"{source.name}.{suffix}"), source.type)
        self.define(result, form)
        op = Operation(name, [source], attributes, [result], reason=why).credit(
            self.reader.provenance
        )
        reason = Reason("Inserted {op}. {why}", op=brief_text(op), why=why)
        self.program.note(reason, source, result)
        return op

    def define(self, value: Value, form: Form) -> None:
        self.forms[value] = form
        if value.type.is_uniform:
            value.type = value.type._replace(dtype=form.dtype, place=form.place)


def _flowing(op: Operation, owner: Operation) -> Iterable[tuple[int, Value]]:
    """Of an op with blocks, or a `yield` in it: the position of each input, and what it becomes."""
    first = len(owner.region.controls if op is owner else owner.region.next_controls)
    return enumerate(owner.blocks[0].arguments if op is owner else owner.results, start=first)
