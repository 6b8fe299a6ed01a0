"""A DistTensor is one tensor whose numbers lie on the devices of a mesh.

It has the whole tensor's shape, a sharding, and a *piece* for each rank in this process. To a
program it is a dense tensor like any other, so types, gradients and passes never hear of it.

>>> from opscope.dist import Mesh, Shard, shard
>>> x = shard(np.arange(5), Mesh(["sim:0", "sim:1"]), [Shard(0)])
>>> x._payload.array.pieces
{0: <int64[3] on sim:0 (simulated)>, 1: <int64[2] on sim:1 (simulated)>}

In Paddle this is `dist_tensor.h`.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from types import SimpleNamespace
from typing import Any

import numpy as np

from opscope.core.dtypes import DType
from opscope.core.errors import DeviceError
from opscope.core.payloads import DENSE, OTHER_TENSORS, Array, Hollow, Payload
from opscope.core.summary import Piece, Stored
from opscope.devices import device_at, place_of
from opscope.dist.meshes import Sharding, as_key
from opscope.dist.placements import COMBINE, Partial, Shard
from opscope.scope.snapshot import summarize

SHOWN_PIECES = 8


@dataclass(frozen=True, slots=True)
class DistHollow(Hollow):
    """It remembers its sharding, so that `zeros_like` of it is sharded alike."""

    place: Any = None


class DistTensor(Payload):
    """The payload of a Tensor on a mesh: the whole one's shape, and a piece for each rank."""

    kind, is_tensor = DENSE, True
    flags = SimpleNamespace(c_contiguous=True)
    """Each piece has an order in memory, and its kernel sees to that. The whole has none."""

    __slots__ = ("place", "shape", "dtype", "pieces", "__weakref__")

    def __init__(
        self, place: Sharding, shape: tuple[int, ...], dtype: DType, pieces: Mapping[int, Array]
    ) -> None:
        self.place, self.shape, self.dtype, self.pieces = place, shape, dtype, pieces

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_all_here(self) -> bool:
        """Can this process tell the whole by itself? Under MPI it can only if it has a replica."""
        mesh = self.place.mesh
        return len(self.pieces) == mesh.size or (bool(self.pieces) and self.place == mesh.place)

    def numbers(self, rank: int) -> Array:
        """A rank's piece as NumPy sees it. This is how an engine reads a device's memory."""
        return device_at(place_of(piece := self.pieces[rank])).inspect(piece)

    def inspected(self) -> Array:
        """The whole, as a debugger would piece it together. Under MPI that cannot be done without
        the other ranks, so there it is this rank's piece."""
        mesh = self.place.mesh
        if len(self.pieces) < mesh.size:
            return self.numbers(*self.pieces) if self.pieces else np.empty(0, self.dtype)

        def joined(parts: list[Array], placement: Any) -> Array:
            if isinstance(placement, Shard):
                return np.concatenate(parts, placement.dim)
            if isinstance(placement, Partial):
                with np.errstate(all="ignore"):
                    total = reduce(COMBINE[placement.kind], parts)
                    return total / len(parts) if placement.kind == "avg" else total
            return parts[0]

        parts = [*map(self.numbers, range(mesh.size))]
        for ranks, placement in zip(mesh.shape[::-1], self.place.placements[::-1], strict=True):
            parts = [joined(parts[i : i + ranks], placement) for i in range(0, len(parts), ranks)]
        return np.asarray(parts[0])

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} as {self.place.label}>"

    # What every payload says of itself

    def parts(self, start: int = 0) -> Iterable[Any]:
        return [*self.pieces.values()][start:]

    def describe(self) -> Hollow:
        return DistHollow(self.shape, self.dtype, place=self.place)

    def map(self, function: Callable[[Array], Array]) -> Any:
        """It is its own dense part. No function can be trusted with the terms of a pending sum."""
        return function(self)

    def stored(self) -> Stored:
        mesh = self.place.mesh
        pieces = tuple(
            Piece(mesh.label(rank), key_text(self.place, self.shape, rank), summarize(piece))
            for rank, piece in self.pieces.items()
        )
        shown = [f"{x.holder} has {x.part}: {x.summary.preview}" for x in pieces[:SHOWN_PIECES]]
        preview = "; ".join(shown + ["..."] * (len(pieces) > SHOWN_PIECES)) or "no piece is here"
        around = np.asarray if self.is_all_here else _only_a_piece
        typed = f"{self.dtype}{list(self.shape)}"
        return Stored(typed, preview, self.nbytes, around, (), pieces, self.is_all_here)


OTHER_TENSORS.add(DistTensor)


def key_text(sharding: Sharding, shape: tuple[int, ...], rank: int) -> str:
    """Say which part of a tensor a rank has, as in `[0:2, :]`."""
    pairs = zip(as_key(sharding.region(shape, rank)), shape, strict=False)
    parts = [":" if x.stop - x.start == size else f"{x.start}:{x.stop}" for x, size in pairs]
    part = "all" if set(parts) <= {":"} else f"[{', '.join(parts)}]"
    kind = sharding.placements.pending
    return part if kind is None else f"a share of the {kind}" + f" for {part}" * (part != "all")


def _only_a_piece(array: Array) -> Array:
    raise DeviceError(
        "Under MPI a trace holds only this rank's piece of a value that is not replicated. Return "
        "the value, and call .numpy() on every rank."
    )
