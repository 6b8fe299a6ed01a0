"""Sort things so that each comes after those that it needs, and otherwise keeps its place.

>>> stable_order({0: {2}, 1: set(), 2: set(), 3: set()})
[1, 2, 0, 3]
"""

import heapq
from collections.abc import Iterable, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter


def stable_order(needs: Mapping[int, Iterable[int]]) -> list[int]:
    """Of those that are ready, the lowest goes next. What waits on a cycle is left out."""
    sorter, ready, order = TopologicalSorter(needs), list[int](), list[int]()
    with suppress(CycleError):  # the sorter still gives all that the cycle does not hold up
        sorter.prepare()
    while True:
        for each in sorter.get_ready():
            heapq.heappush(ready, each)
        if not ready:
            return order
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
