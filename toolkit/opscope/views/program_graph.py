"""Draw a program: a node for each op, and the blocks of `if` and `while` in place.

The stepper finds its way by the ids. The nth op of `program.walk()` is `op{n}`. If it has blocks,
`op{n}_all` is the frame around it, and `op{n}_block{k}` is the frame of a branch.
"""

from opscope.ir.program import FEEDS, MOVES, Block, Operation, Program, Value
from opscope.views import words
from opscope.views.drawing import Drawing, cluster_name
from opscope.views.words import Label

CONSTANT_LENGTH = 18


def draw_program(program: Program) -> Drawing:
    painter = _Painter(program)
    painter.block(program.block)
    return painter.drawing


def role_of(op: Operation) -> str:
    if op.name in FEEDS:
        return "feed"
    if op.name in MOVES:
        return "move"
    if op.name in ("parameter", "constant", "fetch"):
        return op.name
    if op.name == "yield":
        return "joint"
    if op.blocks:
        return "control"
    places = (result.type.place for result in op.results)
    return "device" if any(place and place.backend != "cpu" for place in places) else "op"


def label_of(op: Operation) -> Label:
    role = role_of(op)
    # The results of a split often have one type, and there may be very many.
    distinct = dict.fromkeys(tuple(words.type_lines(result)) for result in op.results)
    types = [line for lines in list(distinct)[:3] for line in lines]
    if role == "feed":
        return Label(f"feed {words.names(op.results)}", types)
    if role == "parameter":
        return Label(words.names(op.results), ["parameter", *types])
    if role == "constant":
        return _constant_label(op, types)
    return Label(words.statement(op), [*words.attribute_lines(op), *types])


def _constant_label(op: Operation, types: list[str]) -> Label:
    """A short constant is its own description. A long one is told by its type."""
    value, name = op.attributes.get("value"), words.names(op.results)
    if getattr(value, "size", 1) <= CONSTANT_LENGTH:
        text = words.setting(value)
        if len(text) <= CONSTANT_LENGTH:
            return Label(f"{name} = {text}")
    return Label(f"{name} = constant", types)


class _Painter:
    def __init__(self, program: Program) -> None:
        self.drawing = Drawing()
        self.keys = {op: f"op{number}" for number, op in enumerate(program.walk())}
        self.makers: dict[Value, str] = {}

    def block(self, block: Block) -> None:
        for op in block.ops:
            if op.name == "if":
                self._if(op)
            elif op.name == "while":
                self._while(op)
            else:
                self._node(op, label_of(op))
                self.makers.update(dict.fromkeys(op.results, self.keys[op]))

    def _node(self, op: Operation, label: Label) -> None:
        self.drawing.node(self.keys[op], role_of(op), label)
        for maker in dict.fromkeys(self.makers[x] for x in op.operands if x in self.makers):
            self.drawing.edge(maker, self.keys[op])

    def _joint(self, key: str, value: Value, meaning: str, sources: list[Operation]) -> None:
        """Draw a value that no kernel makes: a block's argument, or the result of a construct."""
        label = Label(f"{words.name(value)} = {meaning}", words.type_lines(value))
        self.drawing.node(key, "joint", label)
        self.makers[value] = key
        for source in sources:
            self.drawing.edge(self.keys[source], key)

    def _if(self, op: Operation) -> None:
        key, yields = self.keys[op], [block.ops[-1] for block in op.blocks]
        with self.drawing.cluster(f"{key}_all", "construct", "if"):
            self._node(op, Label(words.call(op)))
            for number, (title, block) in enumerate(zip(("then", "else"), op.blocks, strict=False)):
                frame = f"{key}_block{number}"
                with self.drawing.cluster(frame, "branch", title):
                    self.block(block)
                first, *others = _starts(block)
                self.drawing.edge(key, self.keys[first], "control", lhead=cluster_name(frame))
                self._keep_below(op, others)
            for number, result in enumerate(op.results):
                meaning = " or ".join(words.name(each.inputs[number]) for each in yields)
                self._joint(f"{key}_result{number}", result, meaning, yields)

    def _while(self, op: Operation) -> None:
        key, body = self.keys[op], op.blocks[0]
        end = body.ops[-1]
        with self.drawing.cluster(f"{key}_all", "construct", "while"):
            condition = f"while {words.name(op.inputs[0])}, then {words.name(end.inputs[0])}"
            self._node(op, Label(condition))
            for number, argument in enumerate(body.arguments):
                first, later = op.inputs[number + 1], end.inputs[number + 1]
                meaning = f"{words.name(first)}, then {words.name(later)}"
                self._joint(f"{key}_argument{number}", argument, meaning, [op])
            self.block(body)
            self._keep_below(op, _starts(body))
            self.drawing.edge(key, self.keys[end], "control", "next trip", dir="back")
            for number, result in enumerate(op.results):
                meaning = f"last {words.name(body.arguments[number])}"
                self._joint(f"{key}_result{number}", result, meaning, [end])

    def _keep_below(self, head: Operation, ops: list[Operation]) -> None:
        """No arrow ties these ops to the head of their construct, so an unseen edge must."""
        for op in ops:
            self.drawing.edge(self.keys[head], self.keys[op], "order")


def _starts(block: Block) -> list[Operation]:
    """Return the ops that read nothing of their own block."""
    local = {*block.arguments, *(result for op in block.ops for result in op.results)}
    return [op for op in block.ops if local.isdisjoint(op.operands)]
