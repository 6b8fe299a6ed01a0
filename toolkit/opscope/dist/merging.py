"""Under MPI each rank has a trace of its own. `merge` brings them together, on one clock.

Two machines never quite agree on the time. So the first rank asks each other one for its time, and
takes the answer to be from half way between asking and hearing. That is wrong by at most half of
the round trip. (This is Cristian's algorithm.)

A trace travels as a pickle, as any object does in mpi4py, and to load one can run code. It comes
only from another rank of the same job, which runs the same script. No file is ever unpickled.
"""

import pickle
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np

from opscope.core.display import Displayed, save_page, save_timeline
from opscope.core.errors import InvalidTypeError
from opscope.core.summary import count, duration
from opscope.dist.meshes import Mesh
from opscope.recording.trace import Trace

ROUND_TRIPS = 8


@dataclass(eq=False, repr=False)
class MergedTrace(Displayed):
    """The traces of several processes on one clock, as `merge` gives them."""

    traces: list[Trace]
    """By rank. Those that came through MPI have no `outputs`."""

    starts: list[float]
    """When each began, in seconds after the earliest."""

    uncertainty: float | None
    """By how many seconds the clocks may still differ, if that was measured."""

    @property
    def alignment(self) -> str:
        if self.uncertainty is None:
            return "Each trace is placed by its own machine's time of day, which nothing checked."
        return (
            f"Messages to and fro set each rank's clock by that of rank 0, to within "
            f"{duration(self.uncertainty)}. Any drift between the run and the merge is left in."
        )

    def save_html(self, path: str | PathLike[str]) -> None:
        """Write one page with all ranks' lanes and memory, and a stepper for each rank."""
        save_page(self, path)

    def save_perfetto(self, path: str | PathLike[str]) -> None:
        """Write the timeline for Perfetto, with a process for each rank."""
        save_timeline(self, path)

    def __repr__(self) -> str:
        lines = (f"rank {rank}: {each.totals}" for rank, each in enumerate(self.traces))
        return "\n".join([f"Merged trace of {count(len(self.traces), 'rank')}", *lines])

    def __str__(self) -> str:
        return "\n".join(f"rank {rank}: {each}" for rank, each in enumerate(self.traces))


def merge(trace: Trace | Sequence[Trace]) -> MergedTrace | Trace | None:
    """Every process calls this with its trace. The first gets them all, and the others get None.

    A list of traces is merged here, with no MPI. A trace of simulated devices has all its ranks
    already, and is returned as it is.
    """
    if isinstance(trace, Trace):
        return trace if trace.hardware is not None else _gathered(trace, Mesh.world())
    if not (isinstance(trace, list | tuple) and trace and all(isinstance(x, Trace) for x in trace)):
        raise InvalidTypeError(
            f"merge takes this rank's trace, or a list with each rank's, not {trace!r:.60}."
        )
    return _merged(list(trace), [0.0] * len(trace), None)


def _gathered(trace: Trace, world: Mesh) -> MergedTrace | None:
    engine, others = world.engine, range(1, world.size)
    own = pickle.dumps(replace(trace, outputs=None)) if world.rank else b""
    sizes = engine.gather_facts(None, len(own))
    clocks = [(0.0, 0.0), *(_lead_of(rank, engine) for rank in others)]
    packed = np.frombuffer(own, np.uint8)
    received = [engine.send(rank, 0, packed, (sizes[rank],), packed.dtype) for rank in others]
    if world.rank:
        return None
    errors, leads = zip(*clocks, strict=True)
    return _merged([trace, *map(pickle.loads, received)], leads, max(errors))


def _lead_of(rank: int, engine: Any) -> tuple[float, float]:
    """On rank 0, return the least error of a few tries, and how far the rank's clock is ahead."""
    tries = []
    for _ in range(ROUND_TRIPS):
        asked = time.time()
        engine.send(0, rank, np.zeros(()), (), np.dtype(float))
        theirs = engine.send(rank, 0, np.array(time.time()), (), np.dtype(float))
        half = (time.time() - asked) / 2
        tries.append((half, 0.0 if theirs is None else float(theirs) - (asked + half)))
    return min(tries)


def _merged(traces: list[Trace], leads: Sequence[float], uncertainty: float | None) -> MergedTrace:
    starts = [each.started_at - lead for each, lead in zip(traces, leads, strict=True)]
    return MergedTrace(traces, [each - min(starts) for each in starts], uncertainty)
