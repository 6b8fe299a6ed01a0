"""The engine for real processes. Each is one rank, and the collectives are MPI's own.

The hard part is failure. A rank that has died never comes to the next collective, and the others
would wait there for ever. So a rank that raises ends the whole job. A rank that only stops, as with
`sys.exit` or an error in a notebook's cell, says *goodbye*: it tells the others how many
collectives it took part in. Whoever waits for it in a later one then raises.

MPI's collectives cannot be given up half way, and trust that all ranks call the same one. So before
each, the ranks *meet*. That is a wait which can be given up, and in which they compare checksums of
what they are about to do, and of the Python numbers that they have used since they last met.
"""

import atexit
import math
import os
import sys
import time
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np

from opscope.core.dtypes import DType
from opscope.core.errors import DeviceError
from opscope.core.payloads import Array
from opscope.core.place import CPU, Place
from opscope.dist.engine import Blocks, Each, Group, Member, Shape

try:
    from mpi4py import MPI
except (ImportError, RuntimeError) as error:
    raise DeviceError(f'Mesh.world() needs MPI: pip install "opscope[mpi]". ({error})') from None

_DATA, _GOODBYE = 1, 2
"""The tags of our messages."""

_DEEDS, _NUMBERS = 0, 1
"""The two checksums that ranks compare: of their collectives, and of their Python numbers."""

# With more ranks than cores, the one that is waited for may need this very core.
_give_way = getattr(os, "sched_yield", lambda: None)
_NATIVE = {np.add: MPI.SUM, np.multiply: MPI.PROD}


class World:
    def __init__(self) -> None:
        self._all = MPI.COMM_WORLD.Dup()  # or a user's own messages could be taken for ours
        self.rank, self.size = self._all.rank, self._all.size
        self._everyone = tuple(range(self.size))
        self._communicators: dict[tuple[Member, ...], Any] = {self._everyone: self._all}
        self._done: Counter[tuple[Member, ...]] = Counter()
        """How many collectives this rank has begun, in each group."""

        self._checksums = np.zeros((self.size, 2), "int64")
        """For each other rank: of what the two should have had alike since they last met."""

        self._cell, self._runs = ("", 0), Counter[str]()
        """In a notebook: the cell's text, and how often it has run. A cell may be for one rank."""

        self._goodbyes: dict[int, tuple[Any, str, Counter[tuple[Member, ...]]]] = {}
        """For each rank that has said one: its cell, why it stopped, and its `_done`."""

        self._saying: list[Any] = []
        """This rank's goodbyes that are still on their way."""

        self._trouble = ""
        """Set once a wait has been given up. After that no message can be trusted."""

        self._abandoned: Any = None

    def is_here(self, member: Member) -> bool:
        if int(member) >= self.size:
            raise DeviceError(f"This mesh has rank {member}, but there are only {self.size}.")
        return bool(member == self.rank)

    def place(self, member: Member) -> Place:
        return CPU

    def spans_all(self, group: Group) -> bool:
        return bool(len(group) == self.size)

    def all_reduce(self, group: Group, given: Each, combine: np.ufunc) -> Each:
        mine = np.asarray(given[self.rank], order="C")
        total, (kind, op) = np.empty_like(mine), _reduction(combine, mine.dtype)
        communicator = self._meet(group, f"all_reduce of {mine.dtype}{[*mine.shape]}")
        communicator.Allreduce([_raw(mine), kind], [_raw(total), kind], op)
        return {self.rank: total}

    def reduce_scatter(self, group: Group, given: Blocks, combine: np.ufunc) -> Each:
        blocks = given[self.rank]
        own = blocks[list(group).index(self.rank)]
        total, (kind, op) = np.empty(own.shape, own.dtype), _reduction(combine, own.dtype)
        sizes = [each.size for each in blocks]
        communicator = self._meet(group, f"reduce_scatter of {own.dtype}{[sum(sizes)]}")
        communicator.Reduce_scatter([_packed(blocks), kind], [_raw(total), kind], sizes, op)
        return {self.rank: total}

    def all_gather(self, group: Group, given: Each, shapes: Sequence[Shape]) -> Blocks:
        mine = given[self.rank]
        room, blocks = _room_for(shapes, mine.dtype)
        communicator = self._meet(group, f"all_gather of {mine.dtype}{[sum(room[1])]}")
        communicator.Allgatherv([_raw(mine), _element(mine.dtype)], room)
        return {self.rank: blocks}

    def all_to_all(
        self, group: Group, given: Blocks, shapes: Mapping[Member, list[Shape]]
    ) -> Blocks:
        mine = given[self.rank]
        room, blocks = _room_for(shapes[self.rank], mine[0].dtype)
        sent = [_packed(mine), [each.size for each in mine], _element(mine[0].dtype)]
        self._meet(group, f"all_to_all of {mine[0].dtype}").Alltoallv(sent, room)
        return {self.rank: blocks}

    def send(self, source: Member, target: Member, array: Any, shape: Shape, dtype: DType) -> Any:
        if self.rank not in (source, target):
            return None
        if source == target:
            return np.array(array)
        is_source, kind = self.rank == source, _element(dtype)
        array = array if is_source else np.empty(shape, dtype)
        start, other = (self._all.Isend, target) if is_source else (self._all.Irecv, source)
        pair = (source, target, -1)  # which no group can be mistaken for
        self._wait(pair, lambda: start([_raw(array), kind], int(other), _DATA))
        return None if is_source else array

    def broadcast(self, group: Group | None, root: Member, array: Array) -> Array:
        group = group or self._everyone
        if len(group) == 1:
            return array
        is_root = root == self.rank
        own = np.asarray(array, order="C") if is_root else np.empty(array.shape, array.dtype)
        communicator = self._meet(group, f"broadcast of {own.dtype}{[*own.shape]}")
        communicator.Bcast([_raw(own), _element(own.dtype)], list(group).index(root))
        return own

    def gather_facts(self, group: Group | None, fact: Any) -> list[Any]:
        return list(self._meet(group or self._everyone, "exchange of facts").allgather(fact))

    def should_agree(self, group: Group, number: Any) -> None:
        self._note(group, _NUMBERS, number)

    def check_agreement(self, group: Group) -> None:
        self._meet(group, "copy to the host")

    def _note(self, group: Group, checksum: int, fact: Any) -> None:
        text = str(fact).encode()
        for rank in map(int, group if self.rank in group else ()):
            self._checksums[rank, checksum] = zlib.crc32(text, self._checksums[rank, checksum])

    def _meet(self, group: Group, purpose: str) -> Any:
        """Wait until all of the group are here for one purpose, and return its communicator."""
        communicator, members = self._communicator(tuple(group)), [*map(int, group)]
        self._note(group, _DEEDS, (purpose, self._cell[0]))
        ours = self._checksums[members]
        theirs, self._checksums[members] = np.empty_like(ours), 0
        self._wait(tuple(group), lambda: communicator.Ialltoall(ours, theirs))
        if (differ := ours[:, _DEEDS] != theirs[:, _DEEDS]).any():
            raise DeviceError(
                f"Rank {self.rank} has come to this {purpose}, and rank {group[differ.argmax()]} "
                "has done something else. All ranks must run the same ops. Look for an "
                "`if mesh.rank == 0`, or an error on one rank."
            )
        if (differ := ours[:, _NUMBERS] != theirs[:, _NUMBERS]).any():
            raise DeviceError(
                f"Before this {purpose}, ranks {self.rank} and {group[differ.argmax()]} gave their "
                "ops different Python numbers, as in `x * np.random.rand()` or `x[i]`, or only "
                "one ran such an op. Give all ranks one seed, or take the first rank's number with "
                "shard(number, mesh, [Replicate()] * mesh.ndim)."
            )
        return communicator

    def _communicator(self, group: tuple[Member, ...]) -> Any:
        if group not in self._communicators:
            # Making one cannot be given up half way, so first they all hear from one another.
            for other in sorted(set(group) - {self.rank}):
                for source, target in sorted([(self.rank, other), (other, self.rank)]):
                    self.send(source, target, np.zeros(1), (1,), np.dtype(float))
            members = self._all.group.Incl([*map(int, group)])
            self._communicators[group] = self._all.Create_group(members)
        return self._communicators[group]

    def _wait(self, key: tuple[Member, ...], start: Any) -> None:
        """Start a request of MPI's, and wait for it, unless a rank that it needs has left."""
        if self._trouble:
            raise DeviceError(f"The ranks are out of step, and must be restarted. {self._trouble}")
        self._done[key] += 1
        request, status = start(), MPI.Status()
        while not request.Test():
            if message := self._all.improbe(tag=_GOODBYE, status=status):
                self._goodbyes[status.source] = message.recv()
            for rank, (cell, why, done) in self._goodbyes.items():
                if rank in key and cell == self._cell and done[key] < self._done[key]:
                    self._abandoned = request, start  # MPI may yet write to their buffers
                    self._trouble = f"Rank {self.rank} was waiting for rank {rank}, which {why}."
                    raise DeviceError(self._trouble)
            _give_way()

    def say_goodbye(self, why: str) -> None:
        others = (rank for rank in self._everyone if rank != self.rank)
        self._saying = [request for request in self._saying if not request.Test()]
        goodbye = self._cell, why, self._done
        self._saying += [self._all.isend(goodbye, rank, _GOODBYE) for rank in others]

    def start_of_cell(self, info: Any) -> None:
        self._runs[info.raw_cell] += 1
        self._cell = info.raw_cell, self._runs[info.raw_cell]

    def end_of_cell(self, result: Any) -> None:
        """In a notebook a process outlives its error. A goodbye then holds only for that cell."""
        error = result.error_before_exec or result.error_in_exec
        self.say_goodbye(f"raised {error!r}" if error else "had come to the end of the cell")
        self._cell = "", 1
        if error:  # or this rank's next meeting could pass for one that another has given up
            self._note(self._everyone, _DEEDS, "an error")

    def end_of_job(self) -> None:
        """MPI must not be shut down with a message on its way, so each rank hears all goodbyes."""
        if MPI.Is_finalized():
            return
        self.say_goodbye("has ended")
        status = MPI.Status()
        ended = {rank for rank, (_, why, _) in self._goodbyes.items() if why == "has ended"}
        while len(ended) < self.size - 1:
            if (message := self._all.improbe(tag=_GOODBYE, status=status)) is None:
                time.sleep(0.001)
            elif message.recv()[1] == "has ended":
                ended.add(status.source)
        MPI.Request.waitall(self._saying)


@cache
def world() -> World:
    engine, show_error = World(), sys.excepthook

    def end_the_job(*error: Any) -> None:
        print(f"Rank {engine.rank} of {engine.size} failed, which ends the job.", file=sys.stderr)
        show_error(*error)
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(0.2)  # or mpiexec may kill the job before it has passed the message on
        MPI.COMM_WORLD.Abort(1)

    if engine.size > 1:
        if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
            shell.events.register("pre_run_cell", engine.start_of_cell)
            shell.events.register("post_run_cell", engine.end_of_cell)
        else:
            sys.excepthook = end_the_job
            atexit.register(engine.end_of_job)
    return engine


def _raw(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _packed(blocks: Sequence[Array]) -> Array:
    return np.concatenate([_raw(each) for each in blocks])


def _room_for(shapes: Sequence[Shape], dtype: DType) -> tuple[list[Any], list[Array]]:
    """Return one buffer as MPI wants it described, and the blocks that it will then hold."""
    sizes = [*map(math.prod, shapes)]
    room = np.empty(sum(sizes), dtype)
    parts = np.split(room, [*accumulate(sizes)][:-1])
    return [_raw(room), sizes, _element(dtype)], [*map(np.reshape, parts, shapes)]


@cache
def _element(dtype: DType) -> Any:
    return MPI.BYTE.Create_contiguous(dtype.itemsize).Commit()


@cache
def _reduction(combine: np.ufunc, dtype: DType) -> tuple[Any, Any]:
    """MPI has no 16-bit floats, and its maximum may drop a NaN. For those it calls NumPy."""
    if combine in _NATIVE and dtype in ("float32", "float64", "int32", "int64"):
        return MPI.Datatype.fromcode(dtype.char), _NATIVE[combine]

    def combine_into(given: Any, total: Any, kind: Any) -> None:
        with np.errstate(all="ignore"):
            combine(np.frombuffer(given, dtype), own := np.frombuffer(total, dtype), out=own)

    return _element(dtype), MPI.Op.Create(combine_into, commute=True)
