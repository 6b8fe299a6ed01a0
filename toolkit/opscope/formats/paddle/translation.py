"""Walk a Paddle program, and build the same computation out of our ops."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL, DType, as_dtype
from opscope.core.errors import OpscopeError, ProgramError, UnsupportedError
from opscope.formats.paddle.document import Node, Region
from opscope.formats.paddle.emitter import Emitter
from opscope.formats.paddle.rules import find_rule, written_operands
from opscope.formats.paddle.tensors import Cell, Tensors
from opscope.formats.paddle.tidy import number_values, remove_unused
from opscope.ir.program import Block, Program, Value
from opscope.ir.types import Type, either

_MISFITS = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)
"""What a rule raises when a damaged file gives it operands or attributes of the wrong kind."""


@dataclass
class Loop:
    """What the attempts to translate a loop's body have shown. Both keys and items are ids."""

    written: list[int] = field(default_factory=list)
    """The outer tensors that the body writes to. They become loop values."""

    types: dict[int, Type] = field(default_factory=dict)
    retyped: set[int] = field(default_factory=set)

    def admit(self, number: int, arriving: Type, from_body: bool) -> bool:
        """Widen a loop value's type to cover what arrives. Say whether that changed it."""
        old = self.types.setdefault(number, arriving)
        dtype = old.dtype
        if from_body and arriving.dtype != dtype:
            # The body's dtype wins. If it keeps changing, only promotion is sure to end.
            again = number in self.retyped
            dtype = np.promote_types(dtype, arriving.dtype) if again else arriving.dtype
            self.retyped.add(number)
        elif not from_body and number not in self.retyped:
            dtype = arriving.dtype
        self.types[number] = old._replace(dtype=dtype, shape=either(old.shape, arriving.shape))
        return self.types[number] != old


class Translation:
    def __init__(self, region: Region, weights: dict[str, Any]) -> None:
        self.region, self.weights = region, weights
        self.b = Emitter()
        self.tensors = Tensors(self.b, region)
        self.parameters: dict[str, Value] = {}
        self.fetches: list[tuple[int, Value]] = []
        self.loops: dict[Node, Loop] = {}

    def program(self) -> Program:
        for node in self.region.nodes:
            self.node(node)
        outputs = [value for _, value in sorted(self.fetches, key=lambda fetch: fetch[0])]
        if not outputs:
            raise ProgramError("It has no fetch op, and so no outputs.")
        remove_unused(self.b.program, outputs)
        number_values(self.b.program)
        self.b.origin = "pd_op.fetch"
        return self.b.finish(outputs)

    def node(self, node: Node) -> None:
        self.b.origin = node.full_name
        try:
            cells = [self.tensors[number] if number else None for number in node.inputs]
            if node.name in ("parameter", "data", "fetch"):
                self.boundary(node, cells)
            elif node.name == "if":
                self.if_(node)
            elif node.name == "while":
                self.while_(node)
            else:
                self.apply_rule(node, cells)
        except OpscopeError:
            raise
        except _MISFITS as error:
            raise ProgramError(
                f"The operands or attributes of {node.full_name} do not fit it ({error})."
            ) from error

    def boundary(self, node: Node, cells: list[Any]) -> None:
        if self.tensors.depth:
            raise ProgramError(f"{node.full_name} belongs in the outermost block.")
        name, (element, shape) = node.attributes["name"], node.types[0]
        if node.name == "fetch":
            value = cells[0].value
            if not isinstance(value, Value) or value.type.is_array:
                raise UnsupportedError("an output that is a list of tensors")
            self.fetches.append((int(node.attributes["col"]), value))
        elif not isinstance(name, str) or not name.encode():
            raise ProgramError(f"A {node.full_name} has no name.")
        elif node.name == "data":
            value = self.b.data(name, Type(as_dtype(element), shape))
        elif (value := self.parameters.get(name)) is None:
            value = self.b.parameter(name, self.weights[name], node.attributes["trainable"])
            self.parameters[name] = value
        self.tensors.define(node.results[0], value)

    def apply_rule(self, node: Node, cells: list[Any]) -> None:
        rule = find_rule(node.name)
        if rule is None:
            raise ProgramError(f"{node.full_name} can only end the block of an if or a while.")
        settings = {name: item for name, item in node.attributes.items() if name in rule.attributes}
        made = rule.function(self.b, *(cell and cell.value for cell in cells), **settings)
        results = made if isinstance(made, tuple) else (made,)
        written = written_operands(node.name)
        for position, number in enumerate(node.results):
            if position in written:
                cell = self.tensors.bind(number, cells[written[position]])
                self.tensors.write(cell, results[position], node)
            elif self.tensors.is_read(number):
                if position >= len(results):
                    raise UnsupportedError(f"result {position} of {node.full_name}")
                result = results[position]
                self.tensors.define(number, result() if callable(result) else result)

    def body(self, region: Region) -> list[Cell]:
        """Translate a nested block up to its yield, and return the cells that it yields."""
        nodes, yielded = region.nodes, []
        if nodes and nodes[-1].name == "cf.yield":
            nodes, yielded = nodes[:-1], nodes[-1].inputs
        for node in nodes:
            self.node(node)
        return [self.tensors[number] for number in yielded]

    def if_(self, node: Node) -> None:
        b, tensors = self.b, self.tensors
        condition = b.to(tensors[node.inputs[0]].value, BOOL)
        blocks, frames, yields = [], [], []
        for region in node.regions:
            with b.block() as block, tensors.block() as frame:
                yields.append(self.body(region))
            blocks.append(block)
            frames.append(frame)
        b.origin = node.full_name

        # A result that is one outer tensor on both paths is only another name for it.
        sources: dict[int, tuple[Cell, Cell]] = {}
        for number, first, second in zip(node.results, *yields, strict=True):
            if first is second:
                tensors.bind(number, first)
            else:
                sources[number] = first, second
        written = list(frames[0].after | frames[1].after)
        rows = [*sources.values(), *((cell, cell) for cell in written)]
        pairs = [
            [frame.after.get(cell, cell.value) for frame, cell in zip(frames, row, strict=True)]
            for row in rows
        ]
        dtypes = [self.common_dtype(pair) for pair in pairs]
        for side, block in enumerate(blocks):
            with b.inside(block):
                values = [b.to(pair[side], to) for pair, to in zip(pairs, dtypes, strict=True)]
                b.yield_(values + [tensors.identity(row[side]) for row in sources.values()])
        results = iter(b.if_(condition, *blocks))

        made = [tensors.define(number, next(results)) for number in sources]
        for cell in written:
            tensors.update(cell, next(results))
        for cell in made:
            cell.identity = next(results)
        tensors.link(made, list(sources.values()), node)

    def common_dtype(self, values: list[Value]) -> DType:
        certain = [value for value in values if value not in self.b.unwritten] or values
        return np.result_type(*(value.type.dtype for value in certain))

    def while_(self, node: Node) -> None:
        """Translate the body again and again, until that shows nothing new about the loop."""
        b, tensors = self.b, self.tensors
        (region,) = node.regions
        condition, *given = (tensors[number].value for number in node.inputs)
        # An inner loop resumes from what it knew, or nesting would cost exponential time.
        loop = self.loops.setdefault(node, Loop())
        settled = False
        while not settled:
            outer = [tensors[number] for number in loop.written]
            numbers = region.arguments + loop.written
            initial = dict(zip(numbers, given + [cell.value for cell in outer], strict=True))
            for number, value in initial.items():
                loop.admit(number, value.type, from_body=False)
            body, again, following, written = self.trip(region, loop, initial)
            pairs = zip(numbers, following, strict=True)
            changed = [loop.admit(number, value.type, from_body=True) for number, value in pairs]
            new = [cell.number for cell in written if cell not in outer]
            loop.written += new
            settled = not new and not any(changed)

        def fitted(values: Any) -> list[Value]:
            return [b.to(v, loop.types[n].dtype) for n, v in zip(numbers, values, strict=True)]

        b.origin = node.full_name
        with b.inside(body):
            b.yield_([b.to(again, BOOL), *fitted(following)])
        results = b.while_(b.to(condition, BOOL), fitted(initial.values()), body)
        for number, result in zip(node.results, results[: len(given)], strict=True):
            tensors.define(number, result)
        for cell, result in zip(outer, results[len(given) :], strict=True):
            tensors.update(cell, result)

    def trip(
        self, region: Region, loop: Loop, initial: dict[int, Value]
    ) -> tuple[Block, Value, list[Value], list[Cell]]:
        """Return the body, the next condition, the next values, and the outer cells written."""
        b, tensors = self.b, self.tensors
        with b.block([loop.types[n] for n in initial]) as body, tensors.block() as frame:
            for (number, value), argument in zip(initial.items(), body.arguments, strict=True):
                if value in b.unwritten and number not in loop.retyped:
                    b.unwritten.add(argument)
                if number in region.arguments:
                    tensors.define(number, argument)
                else:
                    tensors.update(tensors[number], argument)
            cells = self.body(region) + [tensors[number] for number in loop.written]
            again, *following = (cell.value for cell in cells)
        return body, again, following, list(frame.after)
