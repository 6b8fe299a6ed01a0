"""What belongs to the current run. Steps take no arguments, so they find it here."""

import itertools
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any

from opscope.core.errors import TripLimitError
from opscope.core.progress import Progress
from opscope.executor.instructions import Instruction

STRETCH_SECONDS = 0.01
MAX_MILESTONES = 20
ELEMENTS_PER_MILESTONE = 2**22
UNKNOWN_SIZE = 2**17
"""What a result counts as, if only a run can tell its size."""


class Call:
    def __init__(self, max_trips: int) -> None:
        self.max_trips = max_trips
        self.feeds: Any = None
        self.outputs: Any = None
        self.progress: Progress | None = None
        self.milestones: dict[Instruction, int] = {}
        self.stopping = False
        """Set after an error in a parallel run, so that loops on other workers end too."""

    def reach(self, position: int) -> None:
        """Say that the run has come to this instruction of the top block."""
        if self.progress is not None:
            self.progress.reach(position)

    def trips(self) -> Iterator[bool]:
        """Give True for each trip that a loop may make, and then fail.

        Within a stretch of trips the counting is done in C. Python runs only between stretches.
        """
        return itertools.chain.from_iterable(self._stretches())

    def _stretches(self) -> Iterator[Iterator[bool]]:
        done, length = 0, 4
        while done < self.max_trips and not self.stopping:
            length, start = min(length, self.max_trips - done), perf_counter()
            yield itertools.repeat(True, length)
            done += length
            if perf_counter() - start < STRETCH_SECONDS:
                length *= 4
            elif self.progress is not None:
                self.progress.reach(remark=f"trip {done:,}")
        raise TripLimitError.after(done)


def milestones(instructions: Sequence[Instruction]) -> dict[Instruction, int]:
    """Pick a few instructions, evenly spread over the work, at which a run reports its position."""
    sizes = ([x.value.type.size for x in each.outputs] for each in instructions)
    guesses = (UNKNOWN_SIZE if None in each else sum(filter(None, each)) for each in sizes)
    work = list(itertools.accumulate(guesses))
    stride = max(work[-1] // MAX_MILESTONES, ELEMENTS_PER_MILESTONE)
    marks = (at for at in range(1, len(work)) if work[at] // stride > work[at - 1] // stride)
    return {instructions[at]: at for at in marks}
