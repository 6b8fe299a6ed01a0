"""A *placement* says what the ranks along one axis of a mesh each hold of a tensor.

Two ranks can hold the vector `[1, 2, 3, 4]` in three ways:

    Replicate()    [1, 2, 3, 4]   [1, 2, 3, 4]    each has all of it
    Shard(0)       [1, 2]         [3, 4]          each has a stretch of axis 0
    Partial()      [1, 0, 1, 1]   [0, 2, 2, 3]    each has a term, and the sum is yet to be taken

A size need not divide evenly. The ranks are filled in order, so the last ones may get nothing:

>>> [len(part) for part in split(range(5), 4)]
[2, 2, 1, 0]
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from opscope.core.dtypes import DType, is_bool, is_inexact
from opscope.core.errors import InvalidArgumentError, InvalidTypeError

COMBINE: dict[str, np.ufunc] = {
    "sum": np.add,
    "avg": np.add,  # and the sum is then divided by the number of ranks
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "norm": np.hypot,  # the length of a vector is that of its pieces' lengths
}


class Placement:
    """The base of `Shard`, `Replicate` and `Partial`."""


@dataclass(frozen=True, repr=False)
class Replicate(Placement):
    """Each rank holds all of the tensor."""

    def __repr__(self) -> str:
        return "Replicate()"


@dataclass(frozen=True, repr=False)
class Shard(Placement):
    """Each rank holds a stretch of the tensor's axis `dim`."""

    dim: int

    def __post_init__(self) -> None:
        if isinstance(self.dim, bool) or not isinstance(self.dim, int | np.integer):
            raise InvalidTypeError(f"Shard takes the number of a tensor's axis, not {self.dim!r}.")
        object.__setattr__(self, "dim", int(self.dim))

    def __repr__(self) -> str:
        return f"Shard({self.dim})"


@dataclass(frozen=True, repr=False)
class Partial(Placement):
    """The tensor is the `sum`, `avg`, `prod`, `max`, `min` or `norm` of what the ranks hold."""

    kind: str = "sum"

    def __post_init__(self) -> None:
        if self.kind in ("mean", "average"):
            object.__setattr__(self, "kind", "avg")
        if not isinstance(self.kind, str) or self.kind not in COMBINE:
            raise InvalidArgumentError(f"Partial takes {', '.join(COMBINE)}, not {self.kind!r}.")

    def __repr__(self) -> str:
        return "Partial()" if self.kind == "sum" else f"Partial({self.kind!r})"


class Placements(tuple[Placement, ...]):
    """One for each axis of a mesh. People write them as a list, so it equals that too."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and list(self) == list(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return repr(list(self))

    @property
    def pending(self) -> str | None:
        """The kind of the reduction that is yet to be done, if there is one."""
        return next((each.kind for each in self if isinstance(each, Partial)), None)

    def changed(self, axis: int, to: Placement) -> "Placements":
        return Placements([*self[:axis], to, *self[axis + 1 :]])


def as_placements(given: Any) -> Placements:
    listed = [given] if isinstance(given, Placement) else given
    if not isinstance(listed, list | tuple) or not all(isinstance(x, Placement) for x in listed):
        raise InvalidTypeError(
            f"Placements are a list such as [Shard(0), Replicate()], not {given!r:.80}."
        )
    if len({each.kind for each in listed if isinstance(each, Partial)}) > 1:
        raise InvalidArgumentError(
            f"{list(listed)} has two kinds of Partial, so its value would depend on their order."
        )
    return Placements(listed)


def fitted(placements: Placements, rank: int, dtype: DType) -> Placements:
    """Check that a tensor can be held so, and count a `Shard(-1)` from the front."""
    for each in placements:
        if isinstance(each, Shard) and not -rank <= each.dim < rank:
            raise InvalidArgumentError(f"{each} does not fit a tensor of rank {rank}.")
    if placements.pending == "norm":
        raise InvalidArgumentError(
            "Only np.linalg.norm gives Partial('norm'). It cannot be asked for."
        )
    if placements.pending == "avg" and not is_inexact(dtype):
        raise InvalidTypeError(f"Partial('avg') divides, so it needs floats, and this is {dtype}.")
    return Placements(Shard(x.dim % rank) if isinstance(x, Shard) else x for x in placements)


def split(stretch: range, ranks: int) -> list[range]:
    size = -(-len(stretch) // ranks)
    return [stretch[rank * size : (rank + 1) * size] for rank in range(ranks)]


def neutral(kind: str, dtype: DType) -> Any:
    """Return the number that leaves a reduction as it is. A rank that has no term gives this."""
    if kind not in ("max", "min"):
        return int(kind == "prod")
    if is_bool(dtype):
        return kind == "min"
    if is_inexact(dtype):
        return -np.inf if kind == "max" else np.inf
    return np.iinfo(dtype).min if kind == "max" else np.iinfo(dtype).max
