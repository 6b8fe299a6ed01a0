"""Draw a program: a node for each op, and the blocks of `if` and `while` in place.

The stepper finds its way by the ids. The nth op of `program.walk()` is `op{n}`. If it has blocks,
`op{n}_all` is the frame around it, and `op{n}_block{k}` is the frame of a branch.
"""

from collections.abc import Mapping

from opscope.ir.opdef import Kind
from opscope.ir.program import Block, Operation, Program, Value
from opscope.views import weights, words
from opscope.views.collectives import is_collective, sending_lines
from opscope.views.drawing import Drawing, cluster_name
from opscope.views.words import Label, Link

MAX_STACK = 4
STACK_OPS = ("stack_create", "tuple_push", "tuple_pop", "has_elements")


def draw_program(program: Program) -> Drawing:
    painter = _Painter(program)
    painter.block(program.block)
    if painter.tucked:
        painter.drawing.caption(weights.caption(program.block))
    return painter.drawing


def is_drawn(op: Operation) -> bool:
    """A half of a split program ends in a `fetch` of nothing."""
    return op.name != "fetch" or bool(op.inputs)


def role_of(op: Operation) -> str:
    if op.kind is Kind.FEED:
        return "feed"
    if is_collective(op):
        return "collective"
    if op.kind is Kind.MOVE:
        return "move"
    if op.name in ("parameter", "constant", "fetch"):
        return op.name
    if op.kind is Kind.EXPORT:
        return "fetch"
    if op.name in STACK_OPS:
        return "stack"
    if op.name == "yield":
        return "joint"
    if op.blocks:
        return "group" if op.name == "fused" else "control"
    places = (result.type.place for result in op.results)
    return "device" if any(place and place.backend != "cpu" for place in places) else "op"


def label_of(op: Operation, typed: bool = True) -> Label:
    role = role_of(op)
    # The results of a split often have one type, and there may be very many.
    distinct = dict.fromkeys(tuple(words.type_lines(result)) for result in op.results)
    types = [line for lines in list(distinct)[:3] for line in lines] if typed else []
    if role == "feed":
        verb = "feed" if op.name == "data" else op.name
        # On a mesh the type takes more lines. A blank one lifts them out of the shape's point.
        is_tall = any(x.type.place and x.type.place.is_spread for x in op.results)
        return Label(f"{verb} {words.names(op.results)}", types + [" "] * is_tall)
    if op.kind is Kind.EXPORT:
        return Label(f"{op.name} {op.attributes['name']}", [f"is {words.names(op.operands)}"])
    if role == "parameter":
        return Label(words.names(op.results), ["parameter", *types])
    if role == "constant":
        return _constant_label(op, types)
    title, *rest = words.statement(op)
    rest += member_lines(op)
    return Label(title, [*rest, *words.attribute_lines(op), *sending_lines(op), *types])


def model_label(op: Operation, names: Mapping[str, str]) -> Label:
    """An imported model may name each value by a long path. Then the op's own name comes first.

    `names` has what to write for each op's subject.
    """
    if op.kind is Kind.FEED or not any(map(words.is_path, (*op.results, *op.operands))):
        return label_of(op)
    lines = words.path_lines(names[words.subject(op)])
    named = [Link(line, op.results or op.operands) for line in lines]
    types = [line for result in op.results[:1] for line in words.type_lines(result)]
    settings = words.attribute_lines(op, with_values=False)
    return Label(op.name, [*member_lines(op), *named, *settings, *sending_lines(op), *types])


def member_lines(op: Operation) -> list[str]:
    return words.wrapped(", ".join(words.members(op)), 3)


def _constant_label(op: Operation, types: list[str]) -> Label:
    """A short constant is its own description. A long one is told by its type."""
    name, text = words.names(op.results), weights.short_constant(op)
    return Label(f"{name} = {text}") if text else Label(f"{name} = constant", types)


class _Painter:
    def __init__(self, program: Program) -> None:
        self.drawing = Drawing()
        self.keys = {op: f"op{number}" for number, op in enumerate(program.walk())}
        self.makers: dict[Value, str] = {}
        self.tucked = weights.tucked_values(program)
        self.names = words.distinct(map(words.subject, program.walk()))
        self.weights: set[Value] = set()
        """The parameters, and their copies."""

        self.outside: set[Value] = set()
        """The values of the blocks around the one that is being drawn."""

    def inner(self, block: Block) -> None:
        around, self.outside = self.outside, self.makers.keys() - set(block.arguments)
        self.block(block)
        self.outside = around

    def block(self, block: Block) -> None:
        for op in block.ops:
            if op.name == "fused":
                self._group(op)
            elif op.blocks:
                (self._loop if op.region.repeats else self._branches)(op)
            elif is_drawn(op) and not weights.is_among(op, self.tucked):
                self._node(op, model_label(op, self.names) if self.tucked else label_of(op))
                self.makers.update(dict.fromkeys(op.results, self.keys[op]))

    def _node(self, op: Operation, label: Label) -> None:
        details = [*label.details, *weights.reading_lines(op.operands, self.tucked)]
        self.drawing.node(self.keys[op], role_of(op), Label(label.title, details))
        drawn = (value for value in op.operands if value not in self.tucked)
        inputs = list({self.makers[value]: value for value in drawn}.values())
        stack = [value for value in inputs if value in self.weights]
        # An op's weights go one above another: side by side they would make a network very wide.
        rows = {value: {"minlen": str(row)} for row, value in enumerate(stack[1:MAX_STACK], 2)}
        for value in inputs:
            role = self._edge_role(value)
            self.drawing.edge(self.makers[value], self.keys[op], role, **rows.get(value, {}))
        if op.kind is Kind.PARAMETER or (op.kind is Kind.MOVE and stack):
            self.weights.update(op.results)

    def _edge_role(self, value: Value) -> str:
        """A read from outside a block is long, and is drawn lighter so as not to hide the block."""
        if value in self.outside:
            return "outside"
        return "weight" if value in self.weights else "read"

    def _joint(self, key: str, value: Value, label: Label, sources: list[Operation]) -> None:
        """Draw a value that no kernel makes: a block's argument, or the result of a construct."""
        details = [*label.details, *words.type_lines(value)]
        self.drawing.node(key, "joint", Label(label.title, details))
        self.makers[value] = key
        for source in sources:
            self.drawing.edge(self.keys[source], key, "joint")

    def _group(self, op: Operation) -> None:
        """A group decides nothing. So it is only a frame around its ops, and its results."""
        key, (*ops, end) = self.keys[op], op.blocks[0].ops
        with self.drawing.cluster(f"{key}_all", "group", op.name):
            self.block(Block(ops=ops))
            label = model_label(op, self.names) if self.tucked else label_of(op)
            listed = member_lines(op)
            details = [line for line in label.details if line not in listed]
            self.drawing.node(key, "group", Label(label.title, details))
        for maker in dict.fromkeys(self.makers[x] for x in end.inputs if x not in self.tucked):
            self.drawing.edge(maker, key)
        self.makers.update(dict.fromkeys(op.results, key))

    def _branches(self, op: Operation) -> None:
        key, yields = self.keys[op], [block.end for block in op.blocks]
        entering = list(map(words.name, op.region.entering(op)))
        with self.drawing.cluster(f"{key}_all", "construct", op.name):
            self._node(op, Label(words.call(op)))
            for number, (title, block) in enumerate(zip(op.region.blocks, op.blocks, strict=True)):
                frame = f"{key}_block{number}"
                with self.drawing.cluster(frame, "branch", title):
                    self._arguments(op, block, frame, [f"is {x}" for x in entering])
                    self.inner(block)
                starts = _starts(block)
                for first in starts[:1]:
                    self.drawing.edge(key, self.keys[first], "control", lhead=cluster_name(frame))
                self._keep_below(op, starts[1:])
            for number, result in enumerate(op.results):
                choices = " or ".join(words.name(each.inputs[number]) for each in yields)
                label = Label(f"{words.name(result)} = {choices}")
                self._joint(f"{key}_result{number}", result, label, yields)

    def _loop(self, op: Operation) -> None:
        key, [body], region = self.keys[op], op.blocks, op.region
        end, controls, next_controls = body.end, len(region.controls), len(region.next_controls)
        with self.drawing.cluster(f"{key}_all", "construct", op.name):
            first, later = ([words.name(value) for value in each.inputs] for each in (op, end))
            title = " ".join([op.name, *first[:controls]])
            self._node(op, Label(title, [f"later {name}" for name in later[:next_controls]]))
            first, later = first[controls:], later[next_controls:]
            sources = [f"first {a}, later {b}" for a, b in zip(first, later, strict=True)]
            self._arguments(op, body, key, sources)
            self.inner(body)
            self._keep_below(op, _starts(body))
            self.drawing.edge(key, self.keys[end], "control", "next trip", dir="back")
            for number, result in enumerate(op.results):
                label = Label(
                    f"{words.name(result)} = last {later[number]}",
                    [f"or {first[number]} if no trips"],
                )
                self._joint(f"{key}_result{number}", result, label, [end])

    def _arguments(self, op: Operation, block: Block, key: str, sources: list[str]) -> None:
        for number, (argument, source) in enumerate(zip(block.arguments, sources, strict=True)):
            label = Label(f"argument {words.name(argument)}", [source])
            self._joint(f"{key}_argument{number}", argument, label, [op])

    def _keep_below(self, head: Operation, ops: list[Operation]) -> None:
        """No arrow ties these ops to the head of their construct, so an unseen edge must."""
        for op in ops:
            self.drawing.edge(self.keys[head], self.keys[op], "order")


def _starts(block: Block) -> list[Operation]:
    """Return the ops that read nothing of their own block."""
    local = {*block.arguments, *(result for op in block.ops for result in op.results)}
    return [op for op in block.ops if local.isdisjoint(op.operands)]
