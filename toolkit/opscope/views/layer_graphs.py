"""Draw each layer on its own, with one node for each layer inside it.

A page has no layout engine, and the layers can be open in too many ways to lay out each of those.
So every layer is laid out once, closed, and `static/stretch.js` makes room for those that open.

An arrow never crosses the border of a layer. A value that does has a *port* on the inside, in the
first row or the last, which says where it comes from or goes to. Ops have the ids of
`program_graph.py`, the nth layer is `layer{n}`, and the ports of the nth value are `from{n}` and
`to{n}`. The id of an arrow is `tail-head`, after the number of a value that it carries if it does:
`7:op3-layer2`. So the page can lead that arrow to `from7` when the layer is open.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opscope.core.summary import count
from opscope.ir.opdef import Kind
from opscope.ir.program import Operation, Value
from opscope.views import weights, words
from opscope.views.drawing import MAX_NODES, Drawing
from opscope.views.layers import Layer, Layers, Member, blocks_of
from opscope.views.program_graph import model_label, role_of
from opscope.views.svg import render_all
from opscope.views.words import Label, Link

MAX_KINDS = 2
SHORT_NAME = 12
MAX_LAYER_NODES = 4000
"""In all the layers of one program. Each node adds about a kilobyte to the page."""


class Port(NamedTuple):
    way: str
    """`from` or `to`."""

    value: Value


Node = Layer | Operation | Port


def layer_svgs(layers: Layers, linked: bool = False) -> dict[Layer, str]:
    """Draw the outer layers first, for as long as the nodes last. Without modules, draw none."""
    if not layers.has_modules or len(layers.top.members) > MAX_NODES:
        return {}
    painter, drawings, waiting, room = _Painter(layers), {}, [layers.top], MAX_LAYER_NODES
    for layer in waiting:
        nodes = len(layer.members) + len(painter.ports[layer])
        if nodes <= min(room, MAX_NODES) and (drawing := painter.draw(layer)).fits:
            drawings[layer] = drawing
            room -= nodes
            waiting += layer.layers
    return dict(zip(drawings, render_all(list(drawings.values()), linked), strict=True))


def census(layer: Layer, fixed: weights.Fixed) -> list[str]:
    """Return lines such as `12 ops: 4 add, 2 matmul, ...` and `2 weights, 640 bytes`."""
    kinds = Counter(op.name for op in layer.working_ops())
    told = [f"{n:,} {name}" if n > 1 else name for name, n in kinds.most_common(MAX_KINDS)]
    listed = ", ".join(told + ["..."] * (len(kinds) > MAX_KINDS))
    lines = [count(kinds.total(), "op") + (f": {listed}" if kinds else "")]
    read = {fixed[value] for op in layer.ops() for value in weights.read_by(op) if value in fixed}
    if held := [op.results[0].type.nbytes or 0 for op in read if op.kind is Kind.PARAMETER]:
        lines.append(f"{count(len(held), 'weight')}, {count(sum(held), 'byte')}")
    return lines


class _Painter:
    def __init__(self, layers: Layers) -> None:
        self.layers = layers
        self.numbers = {op: number for number, op in enumerate(layers.program.walk())}
        self.values = {value: number for number, value in enumerate(layers.program.values())}
        self.edges: dict[Layer, dict[tuple[Node, Node], Value]] = defaultdict(dict)
        """The arrows in each layer, each with the first value that it carries."""

        self.ports: dict[Layer, dict[Port, dict[Member, None]]] = defaultdict(dict)
        """What is at the far end of each port of each layer."""

        makers: dict[Value, list[Operation]] = {}
        for op in layers.homes:
            makers.update(dict.fromkeys(op.results, [block.end for block in blocks_of(op)] or [op]))
            makers.update((argument, [op]) for block in op.blocks for argument in block.arguments)
            for value in weights.read_by(op):
                for maker in makers.get(value, []):
                    self._route(value, maker, op)

    def _route(self, value: Value, maker: Operation, reader: Operation) -> None:
        """Lead a value out of the layers around its maker, and into those around its reader."""
        out, into = self.layers.path(maker), self.layers.path(reader)
        fork = next(n for n, (a, b) in enumerate(zip(out, into, strict=False)) if a is not b)
        self.edges[self._around(out[fork])].setdefault((out[fork], into[fork]), value)
        for way, near, far in [("to", out, into), ("from", into, out)]:
            for member in near[fork + 1 :]:
                layer, port = self._around(member), Port(way, value)
                self.ports[layer].setdefault(port, {})[far[fork]] = None
                self.edges[layer][(member, port) if way == "to" else (port, member)] = value

    def _around(self, member: Member) -> Layer:
        if isinstance(member, Layer):
            return member.parent or member
        return self.layers.homes[member]

    def draw(self, layer: Layer) -> Drawing:
        drawing = Drawing()
        keys: dict[Node, str] = {}
        ops = [member for member in layer.members if isinstance(member, Operation)]
        names = words.distinct(map(words.subject, ops), words.last_part)
        for member in layer.members:
            if isinstance(member, Layer):
                keys[member] = f"layer{self.layers.all[member]}"
                role = "fold" if member.control else "layer"
                drawing.node(keys[member], role, self._layer_label(member))
            else:
                keys[member] = f"op{self.numbers[member]}"
                drawing.node(keys[member], role_of(member), self._op_label(member, names))
        for port, ends in self.ports[layer].items():
            keys[port] = f"{port.way}{self.values[port.value]}"
            drawing.node(keys[port], "port", self._port_label(port, list(ends)))
            drawing.pin(keys[port], "source" if port.way == "from" else "sink")
        edges = dict.fromkeys(_control_edges(layer)) | self.edges[layer]
        rows = {node: row for row, node in enumerate(_ordered(list(keys), list(edges)))}
        for (tail, head), value in edges.items():
            start, end = keys[tail], keys[head]
            role, key = "control", f"{start}-{end}"
            if value is not None:
                role = "outside" if Port in (type(tail), type(head)) else "read"
                key = f"{self.values[value]}:{key}"
            if rows[tail] < rows[head]:
                drawing.edge(start, end, role, id=key)
            else:
                drawing.edge(end, start, role, id=key, dir="back")
        return drawing

    def _op_label(self, op: Operation, names: dict[str, str]) -> Label:
        label = Label(words.call(op)) if blocks_of(op) else model_label(op, names)
        read = weights.reading_lines(weights.read_by(op), self.layers.fixed)
        within = [f"in {self._called(op)}"] if op in self.layers.own_modules else []
        return Label(label.title, [*within, *label.details, *read])

    def _layer_label(self, layer: Layer) -> Label:
        lines = census(layer, self.layers.fixed)
        given = [port.value for port in self.ports[layer] if port.way == "to"]
        if given:
            what = given[0].type.on(None) if len(given) == 1 else count(len(given), "value")
            lines.append(f"gives {what}")
        return Label(words.short_path(layer.name), lines)

    def _port_label(self, port: Port, ends: Sequence[Member]) -> Label:
        way, value = port
        names = list(dict.fromkeys(map(self._called, ends)))
        title = f"{way} {', '.join(names if len(names) <= 2 else [names[0], '...'])}"
        is_told = len(value.name) > SHORT_NAME or words.name(value) in names
        what = value.type.on(None) if is_told else f"{words.name(value)} {value.type.on(None)}"
        return Label(Link(words.short_path(title), [value]), [Link(str(what), [value])])

    def _called(self, member: Member) -> str:
        if isinstance(member, Layer):
            return member.name
        if member.kind is Kind.FEED:
            return words.names(member.results)
        return words.short_path(".".join(self.layers.own_modules.get(member, [member.name])))


def _control_edges(layer: Layer) -> Iterator[tuple[Node, Node]]:
    """An `if` leads to its branches, and the end of a trip leads back to its `while`."""
    if (op := layer.control) is not None and layer.branch is None:
        if op.region.repeats:
            yield next(each for each in layer.members[::-1] if _holds(each, op.blocks[0].end)), op
        else:
            yield from ((op, branch) for branch in layer.layers)


def _holds(member: Member, op: Operation) -> bool:
    return op in member.ops() if isinstance(member, Layer) else member is op


def _ordered(nodes: list[Node], edges: list[tuple[Node, Node]]) -> Iterator[Node]:
    """Yield each node after its sources, or in the order of the program where that cannot be.

    Two layers whose ops take turns feed each other, so one of their arrows must point upwards.
    """
    sources: dict[Node, set[Node]] = {node: set() for node in nodes}
    for tail, head in edges:
        sources[head].add(tail)
    while sources:
        ready = (node for node, tails in sources.items() if sources.keys().isdisjoint(tails))
        node = next(ready, None) or next(iter(sources))
        del sources[node]
        yield node
