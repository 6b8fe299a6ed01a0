"""What a Tensor holds.

Most Tensors are only read by the next op. So a Tensor starts as an array and an edge of the tape.
It gets a payload when something needs a cache, and a cell when it is viewed or written to.
"""

from typing import Any, NamedTuple, Self

from opscope.core.payloads import DenseTensor
from opscope.eager.tape import Edge
from opscope.ir.types import Type
from opscope.protocol.arrays import ArrayLike
from opscope.protocol.memory import Cell


class Content(NamedTuple):
    payload: DenseTensor
    edge: Edge | None = None


class Holding(ArrayLike):
    __slots__ = ("_array", "_wrapped", "_edge", "_cell", "__weakref__")
    priority = 1

    def __init__(self, data: Any, edge: Edge | None = None) -> None:
        """`data` is a payload, or an array that nobody else will write to."""
        self._wrapped: Any = None
        if type(data) is DenseTensor:
            self._wrapped, data = data, data.array
        self._array, self._edge = data, edge
        self._cell: Any = None
        self.step, self.is_scalar = None, not data.ndim

    @property
    def cell(self) -> Any:
        if self._cell is None:
            self.cell = Cell(self.content)
        return self._cell

    @cell.setter
    def cell(self, cell: Cell) -> None:
        self._cell, self._array, self._wrapped, self._edge = cell, None, None, None

    @property
    def content(self) -> Any:
        return Content(self.payload, self._edge) if self._cell is None else super().content

    @property
    def payload(self) -> DenseTensor:
        if self._cell is None and self._wrapped is None:
            self._wrapped = DenseTensor(self._array)
        payload: DenseTensor = self._wrapped if self._cell is None else self.content.payload
        return payload

    _payload = payload

    @property
    def edge(self) -> Edge | None:
        return self._edge if self._cell is None else self.content.edge

    @property
    def type(self) -> Type:
        array = self._array if self._cell is None else self.payload.array
        return Type(array.dtype, array.shape)

    def like(self, content: Content) -> Self:
        return type(self)(*content)
