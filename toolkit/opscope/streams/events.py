"""Place the events: which launch must wait for which, on another stream.

>>> upload = Launch("x = upload", "upload", writes={"x"})
>>> first = Launch("a = exp(x)", "stream 0", reads={"x"}, writes={"a"})
>>> second = Launch("b = a + x", "stream 0", reads={"a", "x"}, writes={"b"})
>>> events_needed([upload, first, second])
[(0, 1)]

The third launch needs the upload too, but gets no event: it follows the second on its stream, and
that has waited already. In Paddle this is `stream_analyzer.cc`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from opscope.core.errors import PolicyError
from opscope.simulation.order import Order, Seen
from opscope.simulation.present import HOST
from opscope.streams.launches import Launch, conflicts


def events_needed(launches: Sequence[Launch]) -> list[tuple[int, int]]:
    """The default policy. For each pair, the second launch waits until the first has finished.

    Launches are numbered in the order in which the host makes them.
    """
    return [(race.first, race.second) for race in races(launches, ())]


class Race(NamedTuple):
    first: int
    second: int
    buffer: str


def races(launches: Sequence[Launch], waits: Iterable[tuple[int, int]]) -> Iterator[Race]:
    """Yield each conflict that nothing orders, and go on as if it had been given an event.

    The latest comes first, because waiting for that may settle earlier ones as well.
    """
    awaited = defaultdict(list)
    for first, second in waits:
        awaited[second].append(first)
    order, events = Order(), list[Seen]()
    for second, (launch, needs) in enumerate(zip(launches, conflicts(launches), strict=True)):
        for first in awaited[second]:
            order.wait(launch.stream, events[first])
        for first in sorted(needs, reverse=True):
            if not order.follows(launch.stream, launches[first].stream, first):
                yield Race(first, second, needs[first])
                order.wait(launch.stream, events[first])
        order.launch(launch.stream)
        events.append(order.record(launch.stream))
        if launch.stops_host:
            order.wait(HOST, events[-1])


def checked_waits(answer: Any, launches: Sequence[Launch]) -> set[tuple[int, int]]:
    def is_pair(pair: Any) -> bool:
        is_two = isinstance(pair, tuple | list) and len(pair) == 2
        is_whole = is_two and all(isinstance(each, Integral) for each in pair)
        return is_whole and bool(0 <= pair[0] < pair[1] < len(launches))

    pairs = list(answer) if isinstance(answer, Iterable) else [answer]
    if wrong := [pair for pair in pairs if not is_pair(pair)]:
        raise PolicyError(
            f"events_needed gave {wrong[0]!r}. It must give a list of pairs (earlier, later), of "
            f"positions from 0 to {len(launches) - 1}."
        )
    return {(int(first), int(second)) for first, second in pairs}
