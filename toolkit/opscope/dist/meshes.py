"""A *mesh* is a grid of devices. Each of them is a *rank*, and they are numbered row by row.

A tensor on a mesh has a placement for each axis of the grid. Mesh and placements together are its
*sharding*. That answers the same question as `sim:0` does for another tensor, "where is it?", and
so a sharding is a `Place`. Types, kernel keys, guards and transforms then need nothing new.

>>> from opscope.dist.placements import Replicate, Shard
>>> mesh = Mesh([["sim:0", "sim:1"], ["sim:2", "sim:3"]], names=("data", "model"))
>>> sharding = mesh.sharding([Replicate(), Shard(1)])
>>> print(sharding)
[Replicate(), Shard(1)] on mesh(sim:0-3; data=2, model=2)
>>> sharding.region((4, 6), rank=3)
(range(0, 4), range(3, 6))
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import groupby
from typing import Any

import numpy as np

from opscope.core.display import Displayed
from opscope.core.errors import InvalidArgumentError, InvalidTypeError, OpscopeError
from opscope.core.place import READERS, Place
from opscope.core.summary import count
from opscope.dist.engine import Engine, Member, OneProcess
from opscope.dist.placements import (
    Partial,
    Placement,
    Placements,
    Replicate,
    Shard,
    as_placements,
    split,
)

MAX_RANKS, MAX_AXES = 4096, 8


class Mesh(Displayed):
    """A grid of devices, each of which is a rank.

    `devices` is a list of simulated devices, or nested lists for a mesh of several axes.

    `mesh[1]` is the smaller mesh at that position of the first axis, as for a stage of a pipeline.
    """

    def __init__(self, devices: Any, names: Sequence[str] | str | None = None) -> None:
        grid = np.array(devices, object)
        if not all(isinstance(each, str) for each in grid.flat) or not grid.ndim or not grid.size:
            raise InvalidTypeError(
                'A mesh takes a list of places, as in ["sim:0", "sim:1"], or lists of equal '
                f"length. It cannot be made of {devices!r:.80}."
            )
        places = [*map(Place, grid.flat)]
        if other := next((each for each in places if each.backend != "sim"), None):
            raise InvalidArgumentError(
                f"In one process a mesh is made of simulated devices, and {other} is none. For "
                "real processes, use Mesh.world() under mpiexec."
            )
        self._set_up(places, grid.shape, names)

    @classmethod
    def world(cls, shape: Any = None, names: Sequence[str] | str | None = None) -> "Mesh":
        """The processes that `mpiexec` started, in one row or in this shape. One size may be -1."""
        size = _mpi().size
        try:
            grid = np.arange(size).reshape(size if shape is None else shape)
        except (TypeError, ValueError):
            processes = count(size, "process", "processes")
            raise InvalidArgumentError(f"{processes} cannot be laid out as {shape!r}.") from None
        return cls._of(range(size), grid.shape or (1,), names)

    @classmethod
    def _of(cls, members: Sequence[Member], shape: Sequence[int], names: Any) -> "Mesh":
        mesh = cls.__new__(cls)
        mesh._set_up(members, shape, names)
        return mesh

    def _set_up(self, members: Sequence[Member], shape: Sequence[int], names: Any) -> None:
        if len(members) > MAX_RANKS or len(shape) > MAX_AXES:
            raise InvalidArgumentError(
                f"A mesh has at most {MAX_RANKS:,} ranks and {MAX_AXES} axes."
            )
        if len(set(members)) < len(members):
            twice = next(each for each in members if members.count(each) > 1)
            raise InvalidArgumentError(f"{twice} is in the mesh twice. Each rank needs its own.")
        names = [names] if isinstance(names, str) else names
        is_list = isinstance(names, list | tuple) and all(isinstance(x, str) and x for x in names)
        if names is not None and not (is_list and len(set(names)) == len(names) == len(shape)):
            axes = count(len(shape), "axis", "axes")
            raise InvalidArgumentError(f"A mesh of {axes} needs a name for each, not {names!r}.")
        self.members, self.shape = tuple(members), tuple(shape)
        """By rank: a simulated device, or the number of an MPI process."""

        self.names: tuple[str, ...] | None = None if names is None else tuple(names)

    @property
    def size(self) -> int:
        """How many ranks it has."""
        return len(self.members)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_simulated(self) -> bool:
        return isinstance(self.members[0], Place)

    @property
    def engine(self) -> Engine:
        return _ONE_PROCESS if self.is_simulated else _mpi()

    @cached_property
    def local_ranks(self) -> tuple[int, ...]:
        """The ranks that this process computes for. Under MPI that is one, or none."""
        return tuple(i for i, each in enumerate(self.members) if self.engine.is_here(each))

    @property
    def rank(self) -> int | None:
        """This process's rank, or None if it is not in the mesh. In a simulation it is 0."""
        return next(iter(self.local_ranks), None)

    def device(self, rank: int) -> Place:
        """Where a rank's pieces are, as its own process sees it."""
        return self.engine.place(self.members[rank])

    def label(self, rank: int) -> str:
        return str(member) if isinstance(member := self.members[rank], Place) else f"rank {member}"

    def axis_name(self, axis: int) -> str:
        return f"mesh axis {self.names[axis] if self.names else axis}"

    def coordinates(self, rank: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(rank, self.shape)))

    def groups(self, axis: int) -> list[list[int]]:
        """Return the lines of ranks along an axis. A collective runs within each of them."""
        ranks = np.moveaxis(np.arange(self.size).reshape(self.shape), axis, -1)
        groups: list[list[int]] = ranks.reshape(-1, self.shape[axis]).tolist()
        return groups

    def sharding(self, placements: Any) -> "Sharding":
        placements = as_placements(placements)
        if len(placements) != self.ndim:
            raise InvalidArgumentError(
                f"A mesh of {count(self.ndim, 'axis', 'axes')} needs a placement for each, and "
                f"{placements} has {len(placements)}."
            )
        return _sharding(self, placements)

    @cached_property
    def place(self) -> "Sharding":
        """All replicated. It also stands for the mesh itself, as where an op runs."""
        return self.sharding([Replicate()] * self.ndim)

    def __getitem__(self, key: Any) -> "Mesh":
        key = key if isinstance(key, tuple) else (key,)
        if not all(isinstance(each, int | np.integer | slice) for each in key):
            raise InvalidTypeError(f"A mesh is indexed by integers and slices, not by {key[0]!r}.")
        try:
            ranks = np.arange(self.size).reshape(self.shape)[key]
        except IndexError:
            raise InvalidArgumentError(
                f"A mesh of shape {list(self.shape)} has nothing at {list(key)}."
            ) from None
        if not ranks.size:
            raise InvalidArgumentError("That part of the mesh has no ranks.")
        gone = [axis for axis, each in enumerate(key) if not isinstance(each, slice)]
        names = [name for axis, name in enumerate(self.names or ()) if axis not in gone]
        return Mesh._of([self.members[i] for i in ranks.flat], ranks.shape or (1,), names or None)

    def __iter__(self) -> Iterator["Mesh"]:
        return (self[position] for position in range(self.shape[0]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Mesh._of, (self.members, self.shape, self.names)

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def members_text(self) -> str:
        numbers: list[Any] = [getattr(each, "number", each) for each in self.members]
        # Within a run such as 4, 5, 6, a number and its position differ by the same amount.
        groups = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
        runs = ([number for _, number in group] for _, group in groups)
        listed = ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
        return ("sim:" if self.is_simulated else "ranks ") + listed

    @cached_property
    def _text(self) -> str:
        axes = [*map(str, self.shape)]
        for axis, name in enumerate(self.names or ()):
            axes[axis] = f"{name if re.fullmatch(_WORD, name) else json.dumps(name)}={axes[axis]}"
        grid = f"; {', '.join(axes)}" if self.names or self.ndim > 1 else ""
        return f"mesh({self.members_text}{grid})"


class Sharding(Place):
    """The place of a tensor on a mesh. `Mesh.sharding` makes one."""

    backend, number, is_spread = "mesh", 0, True
    mesh: Mesh
    placements: Placements

    @property
    def is_simulated(self) -> bool:
        return self.mesh.is_simulated

    @property
    def whole(self) -> "Sharding":
        return self.mesh.place

    @cached_property
    def settled(self) -> "Sharding":
        done = (Replicate() if isinstance(each, Partial) else each for each in self.placements)
        return _sharding(self.mesh, Placements(done))

    def changed(self, axis: int, to: Placement) -> "Sharding":
        return _sharding(self.mesh, self.placements.changed(axis, to))

    def region(self, shape: Sequence[int], rank: int) -> tuple[range, ...]:
        """Return a rank's stretch of each axis. Each mesh axis splits what those before it left."""
        region = [*map(range, shape)]
        for each, ranks, at in zip(self.placements, self.mesh.shape, self._at[rank], strict=True):
            if isinstance(each, Shard):
                region[each.dim] = split(region[each.dim], ranks)[at]
        return tuple(region)

    def local_shape(self, shape: Sequence[int], rank: int) -> tuple[int, ...]:
        return tuple(map(len, self.region(shape, rank)))

    @cached_property
    def _at(self) -> list[tuple[int, ...]]:
        return [*map(self.mesh.coordinates, range(self.mesh.size))]

    def __reduce__(self) -> tuple[Any, ...]:
        return _sharding, (self.mesh, self.placements)


def as_key(region: Sequence[range]) -> tuple[Any, ...]:
    """With `...` NumPy gives an array even of a single number."""
    return (*(slice(each.start, each.stop) for each in region), ...)


@cache
def _sharding(mesh: Mesh, placements: Placements) -> Sharding:
    is_plain = all(each == Replicate() for each in placements)
    sharding = str.__new__(Sharding, str(mesh) if is_plain else f"{placements} on {mesh}")
    sharding.mesh, sharding.placements = mesh, placements
    return sharding


_ONE_PROCESS = OneProcess()


def _mpi() -> Any:
    from opscope.dist.mpi import world  # importing mpi4py starts MPI

    return world()


# Program text names places, so a sharding can be read back from its text.

_WORD = r"[A-Za-z_][A-Za-z0-9_]*"
_AXIS = rf'(?:({_WORD}|"(?:[^"\\]|\\.)*+")=)?(\d{{1,4}})'
_TEXT = re.compile(r"(?:\[([^\]]*)\] on )?mesh\((sim:|ranks )([-\d,]+)(?:; (.+))?\)")
_PLACEMENT = re.compile(r"Shard\((-?\d{1,2})\)|Partial\((?:'(\w+)')?\)|(Replicate\(\))")


def read_placements(text: str) -> Placements:
    def placement(dim: str, kind: str, replicate: str) -> Placement:
        return Replicate() if replicate else Shard(int(dim)) if dim else Partial(kind or "sum")

    placements = as_placements([placement(*each) for each in _PLACEMENT.findall(text)])
    if repr(placements) != text:
        raise InvalidArgumentError(f"{text!r:.80} is no list of placements.")
    return placements


def _read(text: str) -> Sharding | None:
    if (match := _TEXT.fullmatch(text)) is None:
        return None
    numbers: list[int] = []
    for first, last in re.findall(r"(\d{1,4})(?:-(\d{1,4}))?", match[3])[:MAX_RANKS]:
        numbers += range(int(first), int(last or first) + 1)[: MAX_RANKS + 1 - len(numbers)]
    axes = re.findall(_AXIS, match[4] or "")[:MAX_AXES]
    shape = [int(size) for _, size in axes] or [len(numbers)]
    members: Any = [Place(f"sim:{n}") for n in numbers] if match[2] == "sim:" else numbers
    try:
        names = [json.loads(name) if name[0] == '"' else name for name, _ in axes if name]
        if not numbers or math.prod(shape) != len(numbers):
            return None
        mesh = Mesh._of(members, shape, names or None)
        sharding = mesh.sharding(read_placements(f"[{match[1]}]")) if match[1] else mesh.place
    except (OpscopeError, ValueError):
        return None
    return sharding if sharding == text else None


READERS.append(_read)
