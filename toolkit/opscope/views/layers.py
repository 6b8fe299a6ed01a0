"""Sort a program's ops into nested layers, by the modules that they are in.

An `if` or a `while` is a layer too, and so is each branch. Then one tree holds everything, whether
the control flow is inside a module or around it. A module of one op is no layer, since there would
be nothing to open.

>>> import opscope as ox
>>> program = ox.parse("%x = data() : float32[2]  %y = tanh(%x)  %z = exp(%y)  fetch(%z)")
>>> _, tanh, exp, _ = program.block.ops
>>> tanh.module, exp.module = ("encoder", "gate"), ("encoder",)
>>> layers = Layers(program)
>>> [[member.name for member in layer.members] for layer in layers.all]
[['data', 'encoder', 'fetch'], ['tanh', 'exp']]
>>> layers.own_modules[tanh]
('gate',)
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from opscope.ir.opdef import SOURCES, Kind
from opscope.ir.program import Block, Operation, Program
from opscope.views.program_graph import is_drawn
from opscope.views.weights import fixed_values, is_among

FEW_OPS = 24
"""A graph of no more ops than this is easier to read whole than in layers."""

CARRIERS = (*SOURCES, Kind.TERMINATOR, Kind.EXPORT)


@dataclass(eq=False)
class Layer:
    name: str
    parent: "Layer | None"

    control: Operation | None = None
    """The `if` or `while` that it is, or is a branch of. A module has none."""

    branch: int | None = None
    members: list["Layer | Operation"] = field(default_factory=list)
    """What its picture has a node for. A module is one member, however its ops are scattered."""

    def add(
        self, name: str, control: Operation | None = None, branch: int | None = None
    ) -> "Layer":
        inner = Layer(name, self, control, branch)
        self.members.append(inner)
        return inner

    def walk(self) -> Iterator["Layer"]:
        yield self
        for inner in self.layers:
            yield from inner.walk()

    def ops(self) -> Iterator[Operation]:
        """Yield the ops that have nodes, at any depth."""
        for member in self.members:
            yield from member.ops() if isinstance(member, Layer) else [member]

    def working_ops(self) -> list[Operation]:
        """Return those that do more than bring a value in or hand it on."""
        ops = (x for op in self.ops() for x in (op.blocks[0].ops if op.name == "fused" else [op]))
        return [op for op in ops if op.kind not in CARRIERS]

    @property
    def layers(self) -> list["Layer"]:
        return [member for member in self.members if isinstance(member, Layer)]

    @property
    def starts_open(self) -> bool:
        """A closed layer that wraps most of its program would show nothing."""
        around = self.parent
        if around is None or self.control is not None:
            return True
        is_alone = around.starts_open and around.layers == [self]
        return is_alone and 2 * len(self.working_ops()) > len(around.working_ops())


Member = Layer | Operation


def blocks_of(op: Operation) -> list[Block]:
    """A fused group is one node, with the names of its ops: they may be of several modules."""
    return [] if op.name == "fused" else op.blocks


class Layers:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.top = Layer(program.name, None)
        self.fixed = fixed_values(program.block)
        """Weights and constants are written in the ops that read them, and are in no layer."""

        self.homes: dict[Operation, Layer] = {}
        self.own_modules: dict[Operation, tuple[str, ...]] = {}
        """The modules that hold nothing but this op."""

        self._modules: dict[tuple[Layer, str], Layer] = {}
        self._place(program.block, self.top, ())
        self._unwrap(self.top)
        self.all = {layer: number for number, layer in enumerate(self.top.walk())}
        """The number of each layer. One comes before those inside it, so the top is 0."""

    @property
    def has_modules(self) -> bool:
        return any(layer.parent and not layer.control for layer in self.all)

    @property
    def come_first(self) -> bool:
        """Should a view open with the layers, and not with every op?"""
        return self.has_modules and len(self.top.working_ops()) > FEW_OPS

    def path(self, op: Operation) -> list[Member]:
        """Return the layers around an op, outermost first, and then the op."""
        path: list[Member] = [op]
        layer: Layer | None = self.homes[op]
        while layer is not None:
            path.append(layer)
            layer = layer.parent
        return path[::-1]

    def _place(self, block: Block, around: Layer, module: tuple[str, ...]) -> None:
        """`around` is the layer of the block, whose holder is in `module`."""
        for op in block.ops:
            if is_among(op, self.fixed) or not is_drawn(op):
                continue
            pairs = zip(op.module, module, strict=False)
            shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
            layer = around
            for name in op.module[shared:]:
                if (layer, name) not in self._modules:
                    self._modules[layer, name] = layer.add(name)
                layer = self._modules[layer, name]
            if blocks := blocks_of(op):
                layer = layer.add(op.name, op)
            layer.members.append(op)
            self.homes[op] = layer
            for number, inner in enumerate(blocks):
                title = op.region.blocks[number]
                branch = layer if op.region.repeats else layer.add(title, op, number)
                self._place(inner, branch, op.module)

    def _unwrap(self, layer: Layer) -> None:
        """Put each op that is alone in its module in that module's place."""
        for position, inner in enumerate(layer.members):
            if isinstance(inner, Layer):
                self._unwrap(inner)
                only, *others = inner.members
                if isinstance(only, Operation) and not others and inner.control is None:
                    layer.members[position], self.homes[only] = only, layer
                    self.own_modules[only] = (inner.name, *self.own_modules.get(only, ()))
