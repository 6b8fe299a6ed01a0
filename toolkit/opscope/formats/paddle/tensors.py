"""Paddle's tensors can be written to, and values cannot. This keeps track of the difference.

Each id names a `Cell`, which holds the tensor's latest value. A write puts a new value there. When
a block ends, its writes to outer cells are taken back and reported, so that the `if` or `while`
can pass them on as results.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from opscope.core.dtypes import INT64
from opscope.core.errors import ProgramError
from opscope.formats.emitter import Emitter
from opscope.formats.paddle.document import Node, Region
from opscope.ir.program import Value


@dataclass(eq=False)
class Frame:
    """A block that is being translated."""

    is_open: bool = True
    before: dict["Cell", Any] = field(default_factory=dict)
    after: dict["Cell", Any] = field(default_factory=dict)
    """For each outer cell that the block wrote to, its value at the block's end."""


@dataclass(eq=False)
class Cell:
    number: int
    value: Any
    frame: Frame
    last_read: int = -1

    # Paddle's `if` does not copy what it yields, so only a run can tell which tensor a result is.
    twins: list["Cell"] = field(default_factory=list)
    """The cells that may turn out to be the same tensor."""

    identity: Value | None = None
    """For the result of an `if`: the number of the cell that it turns out to be."""


class Tensors:
    def __init__(self, b: Emitter, program: Region) -> None:
        self.b = b
        self.frame = Frame()
        self.depth = 0
        self._cells: dict[int, Cell] = {}
        self._positions = {node: position for position, node in enumerate(program.walk())}
        self._last_reads: dict[int, int] = {}
        self._note_reads(program, None)

    def _note_reads(self, region: Region, loop_end: int | None) -> None:
        """What a loop reads, it may read again on the next trip: it counts as read at the end."""
        for node in region.nodes:
            self._last_reads |= dict.fromkeys(node.inputs, loop_end or self._positions[node])
            end = loop_end
            if node.name == "while" and end is None:
                end = max(self._positions[inner] for inner in node.walk())
            for inner in node.regions:
                self._note_reads(inner, end)

    def __getitem__(self, number: int) -> Cell:
        cell = self._cells.get(number)
        if cell is None or not cell.frame.is_open:
            raise ProgramError(f"Value {number} is used where it is not defined.")
        return cell

    def is_read(self, number: int) -> bool:
        return number in self._last_reads

    def define(self, number: int, value: Any) -> Cell:
        return self.bind(number, Cell(number, value, self.frame))

    def bind(self, number: int, cell: Cell) -> Cell:
        cell.last_read = max(cell.last_read, self._last_reads.get(number, -1))
        self._cells[number] = cell
        return cell

    def update(self, cell: Cell, value: Value) -> None:
        if cell.frame is not self.frame:
            self.frame.before.setdefault(cell, cell.value)
        cell.value = value

    def write(self, cell: Cell, value: Value, node: Node) -> None:
        """Update a cell, and each of its twins that a run finds to be the same tensor."""
        if value is cell.value:
            return
        self.update(cell, value)
        cell.twins = self._still_needed(cell.twins, node)
        for twin in cell.twins:
            if twin.value.type.dtype == value.type.dtype:
                same = self.b.equal(self.identity(cell), self.identity(twin))
                self.update(twin, self._select(same, value, twin.value))

    def _select(self, condition: Value, first: Value, second: Value) -> Value:
        return self.b.choose(condition, lambda: first, lambda: second)

    def identity(self, cell: Cell) -> Value:
        return cell.identity or self.b.constant(cell.number, INT64)

    def link(self, results: list[Cell], sources: list[tuple[Cell, Cell]], node: Node) -> None:
        """Find the twins of an `if`'s results, given what its two branches yield for each."""
        sharing: dict[Cell, list[Cell]] = {}
        for result, (first, second) in zip(results, sources, strict=True):
            reached = dict.fromkeys([first, second, *first.twins, *second.twins])
            siblings = [other for cell in reached for other in sharing.get(cell, [])]
            result.twins = self._still_needed([*reached, *siblings], node)
            for twin in result.twins:
                twin.twins.append(result)
            for cell in reached:
                sharing.setdefault(cell, []).append(result)

    def _still_needed(self, cells: list[Cell], node: Node) -> list[Cell]:
        now = self._positions[node]
        return [c for c in dict.fromkeys(cells) if c.frame.is_open and c.last_read > now]

    @contextmanager
    def block(self) -> Iterator[Frame]:
        outer, inner = self.frame, Frame()
        self.frame = inner
        self.depth += 1
        yield inner
        self.depth -= 1
        for cell, value in inner.before.items():
            inner.after[cell], cell.value = cell.value, value
        inner.is_open, self.frame = False, outer
