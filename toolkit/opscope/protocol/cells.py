"""NumPy's mutable arrays and views, built from values that never change.

A *cell* stands for one allocation, and holds its present value. A write makes a new value and puts
it in the cell. A view shares its base's cell, and remembers the steps that lead from it:

    y = ox.tensor(np.zeros((2, 2)))
    row = y[0]    # y's cell, and one step: read with getitem, write with setitem
    row += 1      # the cell now holds setitem(old y, row + 1, key=[0])
    y             # reads the cell, and so shows the write
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from opscope.core.errors import AliasError


class CellState(NamedTuple):
    content: Any
    doubt: str = ""
    """Why the content can no longer be trusted, if it cannot."""

    source: "tuple[Cell, Any] | None" = None
    """A cell that this one may or may not be a view of, and what that cell held at the time.

    NumPy's reshape gives a view or a copy, depending on the order in memory. Both are the same
    until one side is written. After that, reading the other side is an error and not a guess.
    """


class Cell:
    __slots__ = ("state", "was_written")

    def __init__(self, content: Any) -> None:
        self.state, self.was_written = CellState(content), False

    @property
    def root(self) -> "Cell":
        return self if self.state.source is None else self.state.source[0]

    @property
    def doubt(self) -> str:
        _, doubt, source = self.state
        if source is not None and source[0].state.content is not source[1]:
            return doubt or "the array that it was reshaped from has been written to"
        return doubt or (source[0].state.doubt if source else "")

    def read(self) -> Any:
        if doubt := self.doubt:
            raise AliasError(
                f"This cannot be read, because {doubt}. If two arrays might share memory in NumPy, "
                "call .copy() on one of them before writing to the other."
            )
        return self.state.content

    def write(self, content: Any) -> None:
        if self.root is not self:
            self.root.disturb("an array that was reshaped from it has been written to")
        self.was_written = True
        self.change(CellState(content))

    def disturb(self, why: str) -> None:
        """Note a write that may or may not have reached this cell."""
        self.change(self.state._replace(doubt=why))

    def change(self, state: CellState) -> None:
        self.state = state

    def may_be_view_of(self, other: "Cell") -> None:
        self.state = self.state._replace(source=(other.root, other.root.state.content))


class Step(NamedTuple):
    """One step from an array to a view of it."""

    read: Callable[[Any], Any]
    write: Callable[[Any, Any], Any] | None
    """Given the base and the view's new value, returns the base's. None for a read-only view."""

    key: Any = None
    previous: "Step | None" = None


def path_to(step: Step | None) -> list[Step]:
    def backwards(step: Step | None) -> Iterator[Step]:
        while step is not None:
            yield step
            step = step.previous

    return list(backwards(step))[::-1]
