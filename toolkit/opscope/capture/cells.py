"""The cells of captured arrays. They differ in two ways from those of `protocol/cells.py`.

Capture traces both branches of an `if`, so what the first one wrote must be taken back before the
second starts. A cell therefore saves its state before it changes. And after `y = a if c else b`,
only a run can tell whose memory `y` is. A cell therefore keeps a set of those that it may be.
"""

import weakref
from typing import Any

from opscope.capture.state import current
from opscope.capture.syntax.nodes import RESULT
from opscope.core.errors import CaptureError
from opscope.protocol.cells import Cell, CellState


class CapturedCell(Cell):
    """After a write to one of its `aliases`, reading it is an error and not a guess."""

    __slots__ = ("born", "aliases", "name", "owner", "__weakref__")

    def __init__(self, content: Any) -> None:
        super().__init__(content)
        self.born = current().tick()
        self.aliases: weakref.WeakSet[CapturedCell] = weakref.WeakSet()
        self.name = ""
        self.owner = ""
        """Whose array this is, if it is not the function's own."""

    def write(self, content: Any) -> None:
        self.disturb_aliases()
        super().write(content)

    def disturb_aliases(self) -> None:
        root: Any = self.root
        for other in sorted(root.aliases, key=lambda cell: cell.born):
            other.disturb(f"{self.name or 'another array'} has been written to")

    def disturb(self, why: str) -> None:
        # The statements after an early return are traced, but never run on the path that returned.
        if self.name != RESULT:
            super().disturb(why)

    def change(self, state: CellState) -> None:
        if self.owner:
            raise CaptureError(
                f"This writes, or may write, to {self.owner}. A program cannot change what it is "
                "given. Work on a .copy(), or write x = x + 1 rather than x += 1, and return it."
            )
        frames = current().frames
        if frames and self.born < frames[-1].opened:
            frames[-1].saved.setdefault(self, self.state)
        self.state = state

    def reach(self) -> set["CapturedCell"]:
        """Return every cell that may be this one's memory."""
        root: Any = self.root
        return {root, *root.aliases}

    def link(self, other: "CapturedCell") -> None:
        if other is not self:
            self.aliases.add(other)
            other.aliases.add(self)
