"""An *engine* carries numbers between ranks. All else in this folder is the same for every engine.

A *collective* is something that a group of ranks does together. Each method takes and gives a dict
with an entry for each member of the group that is in this process. Here that is all of them, so a
collective is a line of NumPy. In `mpi.py` it is one of them, and the same line is a call of MPI.

>>> group = [Place("sim:0"), Place("sim:1")]
>>> OneProcess().all_reduce(group, {"sim:0": np.array([1, 2]), "sim:1": np.array([10, 20])}, np.add)
{'sim:0': array([11, 22]), 'sim:1': array([11, 22])}
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, Protocol, TypeAlias

import numpy as np

from opscope.core.dtypes import DType
from opscope.core.payloads import Array
from opscope.core.place import Place
from opscope.simulation.present import PRESENT

Member: TypeAlias = Place | int
Group: TypeAlias = Sequence[Member]
Shape: TypeAlias = tuple[int, ...]
Each: TypeAlias = Mapping[Member, Array]
Blocks: TypeAlias = Mapping[Member, Sequence[Array]]
"""For each member, an array that is for, or from, each member in turn."""


class Engine(Protocol):
    """What a reduction or a send gives is new. Blocks may not be: they are about to be joined."""

    def is_here(self, member: Member) -> bool: ...

    def place(self, member: Member) -> Place: ...

    def all_reduce(self, group: Group, given: Each, combine: np.ufunc) -> Each:
        """Everyone gets the combination of everyone's array."""

    def reduce_scatter(self, group: Group, given: Blocks, combine: np.ufunc) -> Each:
        """Member i gets the combination of everyone's block i."""

    def all_gather(self, group: Group, given: Each, shapes: Sequence[Shape]) -> Blocks:
        """Everyone gets everyone's array. `shapes` are theirs."""

    def all_to_all(
        self, group: Group, given: Blocks, shapes: Mapping[Member, list[Shape]]
    ) -> Blocks:
        """Member i gets everyone's block i. `shapes` are those of what each will get."""

    def send(self, source: Member, target: Member, array: Any, shape: Shape, dtype: DType) -> Any:
        """The source gives the array, and the target gets it. Anyone else gets None."""

    def broadcast(self, group: Group | None, root: Member, array: Array) -> Array:
        """Return the root's array, which may be the very one. No group means every process."""

    def should_agree(self, group: Group, number: Any) -> None:
        """Note a Python number that all of the group should have alike. Nothing is sent yet."""

    def check_agreement(self, group: Group) -> None:
        """Raise if such numbers have differed. Every collective does this too."""

    def gather_facts(self, group: Group | None, fact: Any) -> list[Any]:
        """Return a small fact from each process that has a member of the group."""

    def spans_all(self, group: Group) -> bool:
        """Has every process a member of the group?"""


class OneProcess:
    def is_here(self, member: Member) -> bool:
        return True

    def place(self, member: Member) -> Place:
        return Place(member)

    def all_reduce(self, group: Group, given: Each, combine: np.ufunc) -> Each:
        total = reduce(combine, (given[each] for each in group))
        return {each: np.array(total) for each in group}

    def reduce_scatter(self, group: Group, given: Blocks, combine: np.ufunc) -> Each:
        totals = (reduce(combine, (given[x][i] for x in group)) for i in range(len(group)))
        return dict(zip(group, map(np.array, totals), strict=True))

    def all_gather(self, group: Group, given: Each, shapes: Sequence[Shape]) -> Blocks:
        return {each: [given[other] for other in group] for each in group}

    def all_to_all(
        self, group: Group, given: Blocks, shapes: Mapping[Member, list[Shape]]
    ) -> Blocks:
        return {each: [given[other][i] for other in group] for i, each in enumerate(group)}

    def send(self, source: Member, target: Member, array: Any, shape: Shape, dtype: DType) -> Any:
        return np.array(array)

    def broadcast(self, group: Group | None, root: Member, array: Array) -> Array:
        return array

    def should_agree(self, group: Group, number: Any) -> None:
        pass

    def check_agreement(self, group: Group) -> None:
        pass

    def gather_facts(self, group: Group | None, fact: Any) -> list[Any]:
        return [fact]

    def spans_all(self, group: Group) -> bool:
        return True


def side_by_side(ranks: Iterable[int], work: Callable[[int], Any]) -> dict[int, Any]:
    """Do the work for each rank. Each would have a host of its own, so the launches count once."""
    results = {}
    try:
        for rank in ranks:
            results[rank] = work(rank)
            PRESENT.is_beside = True
    finally:
        PRESENT.is_beside = False
    return results
