"""The memory of one simulated device: which block each array has, and what to do when it is full.

The numbers are in NumPy's own memory. The allocator only keeps the books, and a weak reference
tells it when the last view of an array has gone.
"""

import gc
import weakref
from collections.abc import Callable
from typing import NamedTuple

from opscope.core.errors import KernelMemoryError
from opscope.core.payloads import Array
from opscope.core.place import Place
from opscope.core.summary import count, dtype_name
from opscope.simulation.allocator import Allocator, Use, choose_block, rounded
from opscope.simulation.log import Log
from opscope.simulation.present import PRESENT

LARGEST_SHOWN = 5


class Data(NamedTuple):
    array: Array
    root: Array
    """The array that owns its memory."""


class Buffer(weakref.ref[Array]):
    __slots__ = ("identity", "address", "size", "holds", "stream", "writer", "uses")
    identity: int
    address: int
    size: int
    holds: str
    stream: str
    writer: Use | None
    uses: dict[str, Use]
    """The last on each stream."""

    def wrote(self, use: Use) -> None:
        """An op may overwrite its input. What is in the buffer then comes from that op."""
        self.writer, self.holds = use, f"{self.holds.partition(' from ')[0]} from {use.who}"


class DeviceMemory:
    """`now` gives the host's time. `drain` has the host wait for all of this device's streams."""

    def __init__(
        self,
        place: Place,
        allocator: Allocator,
        now: Callable[[], float],
        drain: Callable[[], None],
    ) -> None:
        self.place, self.allocator, self._now, self._drain = place, allocator, now, drain
        self.buffers: dict[int, Buffer] = {}
        # Python code in a weak reference's callback would swallow a Ctrl-C. `append` is not Python.
        self._gone: list[Buffer] = []

    def buffer_of(self, data: Data, maker: str = "earlier work") -> Buffer:
        """If it has no block yet it gets one, even if it is not new."""
        self.sweep()
        array, root = data
        if (buffer := self.buffers.get(id(root))) is None:
            holds = f"{dtype_name(array.dtype)}{list(array.shape)} from {maker}"
            stream, address = PRESENT.stream_of(self.place), self._allocate(root, maker, holds)
            buffer = self.buffers[id(root)] = Buffer(root, self._gone.append)
            buffer.identity, buffer.address, buffer.size = id(root), address, rounded(root.nbytes)
            buffer.holds, buffer.stream, buffer.writer, buffer.uses = holds, stream, None, {}
            if log := PRESENT.log:
                log.took(self.place, address, buffer.size, holds, stream)
                log.note_sizes(self.place, self.allocator.allocated, self.allocator.reserved)
        return buffer

    def has(self, data: Data) -> bool:
        self.sweep()
        return id(data.root) in self.buffers

    def sweep(self) -> None:
        while self._gone:
            buffer = self.buffers.pop(self._gone.pop().identity)
            self.allocator.free(buffer.address, buffer.uses, self._now())
            if log := PRESENT.log:
                log.gave_back(self.place, buffer.address)

    def introduce(self, log: Log) -> None:
        """Tell a trace what is there already."""
        self.sweep()
        for address, size in self.allocator.chunks.items():
            log.took(self.place, address, size)
        for each in self.buffers.values():
            log.took(self.place, each.address, each.size, each.holds, each.stream)
        log.note_sizes(self.place, self.allocator.allocated, self.allocator.reserved)

    def _allocate(self, root: Array, maker: str, holds: str) -> int:
        """Each remedy costs more than the last, so it is tried only if that has not helped."""
        allocator, stream = self.allocator, PRESENT.stream_of(self.place)
        for remedy in (self.sweep, self._drain, self._release, self._collect):
            remedy()
            allocator.poll(self._now())
            reserved, policy = allocator.reserved, PRESENT.choose_block or choose_block
            if (address := allocator.allocate(root.nbytes, stream, policy, maker)) is not None:
                if PRESENT.log and allocator.reserved > reserved:
                    PRESENT.log.took(self.place, *next(reversed(allocator.chunks.items())))
                return address
        raise KernelMemoryError(self._why_full(rounded(root.nbytes), holds))

    def _release(self) -> None:
        before = set(self.allocator.chunks)
        self.allocator.release_idle_chunks()
        if log := PRESENT.log:
            for address in before - self.allocator.chunks.keys():
                log.gave_back(self.place, address, is_chunk=True)

    def _collect(self) -> None:
        """Whether it is full must not depend on when Python last looked for cycles."""
        gc.collect()
        self.sweep()
        self._release()

    def _why_full(self, size: int, holds: str) -> str:
        allocator, memory = self.allocator, self.allocator.memory or 0
        alive = sorted(self.buffers.values(), key=lambda each: -each.size)
        gaps = [each.size for each in allocator.blocks()]
        lines = [
            f"{self.place.label} is out of memory. It has {count(memory, 'byte')}, and needs "
            f"{size:,} more for {holds}.",
            f"Alive: {count(allocator.allocated, 'byte')} in {count(len(alive), 'buffer')}.",
            *(f"  {count(each.size, 'byte')}: {each.holds}" for each in alive[:LARGEST_SHOWN]),
            *[f"  and {len(alive) - LARGEST_SHOWN:,} more"] * (len(alive) > LARGEST_SHOWN),
            f"Free: {count(memory - allocator.reserved, 'byte')} not reserved, and {sum(gaps):,} "
            f"reserved in {count(len(gaps), 'block')}"
            + (f", of which the largest has {max(gaps):,}." if gaps else "."),
        ]
        if size <= max(gaps, default=0):
            lines.append("That block is large enough, but choose_block did not take it.")
        elif size <= memory - allocator.allocated:
            lines.append("In one piece that would be enough, but it is fragmented.")
            if list(allocator.chunks.values()) != [memory]:
                least = rounded(allocator.chunk)
                lines.append(f"No block can span two chunks, which are of {least:,} bytes or more.")
        lines.append("Cached copies of host Tensors hold memory too, and so do stored exceptions.")
        return "\n".join(lines)
