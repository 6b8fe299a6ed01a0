"""An allocator: best fit, with splitting and merging. Paddle's is `AutoGrowthBestFitAllocator`.

Asking a GPU's driver for memory is slow, and giving it back stops the device. So a framework
*reserves* chunks and keeps them, and cuts blocks out of them to *allocate*.

>>> allocator = Allocator(chunk=1024)
>>> a, b = allocator.allocate(1), allocator.allocate(300)
>>> a, b, allocator.allocated
(768, 256, 768)
>>> allocator.free(a)
>>> allocator.free(b)
>>> allocator.blocks(), allocator.reserved
([Block(address=0, size=1024, streams=frozenset())], 1024)

The host frees a block as soon as it has *launched* its last reader, which may run much later. Work
on that same stream can have the block at once, since it will run later still. Another stream's
must not, until the reader has finished.
"""

import math
from bisect import insort
from collections.abc import Callable, Iterable, Mapping, Sequence
from heapq import heappop, heappush
from operator import attrgetter
from typing import NamedTuple

from opscope.core.errors import InvalidArgumentError, PolicyError, RaceError
from opscope.simulation.order import spoken
from opscope.simulation.present import MAIN

ALIGNMENT = 256


class Block(NamedTuple):
    """A free block, as a policy sees it."""

    address: int
    size: int
    streams: frozenset[str] = frozenset()
    """Those that have not finished their work on what was in it."""


def choose_block(blocks: Sequence[Block], size: int, stream: str) -> Block | None:
    """The default policy: the smallest safe block that is large enough, and of those the lowest.

    None asks for a new chunk.
    """
    fitting = (each for each in blocks if each.size >= size and each.streams <= {stream})
    return min(fitting, key=lambda each: (each.size, each.address), default=None)


BlockPolicy = Callable[[Sequence[Block], int, str], Block | None]


class Use(NamedTuple):
    """A launch that reads or writes a buffer."""

    who: str
    stream: str
    number: int
    end: float


class _Piece(NamedTuple):
    address: int
    size: int
    chunk: int
    uses: Mapping[str, Use]
    """The last on each stream, while it has not finished."""

    @property
    def block(self) -> Block:
        return Block(self.address, self.size, frozenset(self.uses))


class Allocator:
    """Reserves chunks of a device's memory, and cuts blocks out of them."""

    def __init__(self, memory: int | None = None, chunk: int = 0) -> None:
        self.memory, self.chunk = memory, chunk
        self.allocated = self.reserved = 0
        self.chunks: dict[int, int] = {}
        """The size of each, by its address."""

        self._taken: dict[int, _Piece] = {}
        self._free: dict[int, _Piece] = {}
        # A long loop can leave thousands of free blocks. These three spare each call a look at all.
        self._ending_at: dict[int, _Piece] = {}
        self._alike: dict[tuple[int, frozenset[str]], list[int]] = {}
        self._due: list[tuple[float, int]] = []
        """A heap: when a use of the free block at an address will have finished."""

    def blocks(self) -> list[Block]:
        """Return the free blocks, by address."""
        return sorted(piece.block for piece in self._free.values())

    def allocate(
        self, nbytes: int, stream: str = MAIN, policy: BlockPolicy = choose_block, who: str = ""
    ) -> int | None:
        """Return an address, or None if no block is chosen and no chunk can be had."""
        size = rounded(nbytes)
        piece = self._chosen(size, stream, policy, who) or self._grown(size)
        if piece is None:
            return None
        rest = piece.size - size  # the request takes the high end, and the rest stays free
        if rest:
            self._put(piece._replace(size=rest))
        taken = piece._replace(address=piece.address + rest, size=size)
        self._taken[taken.address] = taken
        self.allocated += size
        return taken.address

    def free(self, address: int, uses: Mapping[str, Use] | None = None, now: float = 0) -> None:
        """Take back the block at this address. Its chunk stays reserved."""
        if address not in self._taken:
            raise InvalidArgumentError(f"No block is allocated at {address!r}.")
        piece = self._taken.pop(address)
        self.allocated -= piece.size
        self._merge(piece._replace(uses={**piece.uses, **(uses or {})}), now)

    def poll(self, now: float) -> None:
        """Forget the uses that have finished."""
        while self._due and self._due[0][0] <= now:
            piece = self._free.get(heappop(self._due)[1])  # it may have been used again since
            if piece is not None and any(use.end <= now for use in piece.uses.values()):
                self._merge(self._remove(piece), now)

    def settle(self) -> None:
        """All streams have finished."""
        self.poll(math.inf)
        self._taken = {at: piece._replace(uses={}) for at, piece in self._taken.items()}

    def release_idle_chunks(self) -> None:
        """Give the driver back each chunk that is wholly free."""
        for piece in list(self._free.values()):
            if piece.size == self.chunks[piece.chunk] and not piece.uses:
                self.reserved -= self.chunks.pop(self._remove(piece).chunk)

    def _chosen(self, size: int, stream: str, policy: BlockPolicy, who: str) -> _Piece | None:
        if policy is choose_block:  # of blocks that are alike, it can only want the lowest
            blocks = [Block(addresses[0], *kind) for kind, addresses in self._alike.items()]
        else:
            blocks = self.blocks()
        if (block := policy(blocks[:], size, stream)) is None:
            return None
        if not isinstance(block, Block) or block not in blocks or block.size < size:
            raise PolicyError(
                f"For {size:,} bytes, choose_block gave {block!r}. It must give one of the free "
                "blocks that is large enough, or None."
            )
        piece = self._free[block.address]
        if use := next((use for other, use in piece.uses.items() if other != stream), None):
            raise RaceError(
                f"A race on the block at {block.address:,}.\n"
                f"  On {spoken(use.stream)}, {use.who} is still using it.\n"
                f"  On {spoken(stream)}, {who} would write to it.\nCheck your choose_block."
            )
        return self._remove(piece)

    def _grown(self, size: int) -> _Piece | None:
        """A driver's addresses are virtual. So only the sum of the chunks has a limit."""
        wanted = max(size, rounded(self.chunk))
        if self.memory is not None:
            wanted = min(wanted, (self.memory - self.reserved) // ALIGNMENT * ALIGNMENT)
        if wanted < size:
            return None
        address = self._first_gap(wanted)
        self.chunks[address] = wanted
        self.reserved += wanted
        return _Piece(address, wanted, address, {})

    def _first_gap(self, size: int) -> int:
        highest = max(self.chunks, default=0)
        if highest + self.chunks.get(highest, 0) == self.reserved:  # there is none below it
            return self.reserved
        address = 0
        for start in sorted(self.chunks):
            if start - address >= size:
                break
            address = start + self.chunks[start]
        return address

    def _merge(self, piece: _Piece, now: float) -> None:
        """Make it free, as one block with its free neighbours. Chunks never merge.

        Nor do blocks that different streams still use, since neither could have the result.
        """
        for other in (
            self._ending_at.get(piece.address),
            self._free.get(piece.address + piece.size),
        ):
            if other is not None and other.chunk == piece.chunk:
                uses = _unfinished([*piece.uses.values(), *other.uses.values()], now)
                if len(uses) <= 1:
                    address, size = min(piece.address, other.address), piece.size + other.size
                    piece = _Piece(address, size, self._remove(other).chunk, uses)
        self._put(piece._replace(uses=_unfinished(piece.uses.values(), now)))

    def _put(self, piece: _Piece) -> None:
        self._free[piece.address] = self._ending_at[piece.address + piece.size] = piece
        insort(self._alike.setdefault(piece.block[1:], []), piece.address)
        for use in piece.uses.values():
            heappush(self._due, (use.end, piece.address))

    def _remove(self, piece: _Piece) -> _Piece:
        del self._free[piece.address], self._ending_at[piece.address + piece.size]
        self._alike[kind := piece.block[1:]].remove(piece.address)
        if not self._alike[kind]:
            del self._alike[kind]
        return piece


def _unfinished(uses: Iterable[Use], now: float) -> dict[str, Use]:
    return {use.stream: use for use in sorted(uses, key=attrgetter("end")) if use.end > now}


def rounded(nbytes: int) -> int:
    return max(-(-nbytes // ALIGNMENT), 1) * ALIGNMENT
