"""What the devices tell a trace: who was busy when, and what lay where in memory."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from opscope.core.place import Place

if TYPE_CHECKING:
    from opscope.simulation.hardware import Hardware

MAX_STAYS = 20_000


class Span(NamedTuple):
    """A stretch of one lane of a timeline, in seconds from the start of the trace."""

    lane: str
    """`host`, `worker 2`, or a stream such as `sim:0 upload`."""

    kind: str
    """`kernel`, `copy` or `collective`; the host's `launch` of one; its `wait` for a stream; a
    stream's wait for an `event`; or all that a lane did in `elided` trips."""

    name: str
    start: Any
    end: Any
    """Until the trace is finished, a real device gives functions that will tell them."""

    is_simulated: bool = True
    """Otherwise it was measured. The two clocks have nothing to do with each other."""

    after: tuple[str, float] | None = None
    """What a wait was for: a lane, and a time on it."""

    step: int | None = None
    """None for what no event tells of, such as the download for `.numpy()`."""

    shared: float = 0.0
    """For how much of its time other streams had the part of the device that it needed."""


@dataclass(eq=False, slots=True)
class Stay:
    """A block or a chunk of a device's memory, from the step that took it to the one without it."""

    place: Place
    address: int
    size: int
    is_chunk: bool
    holds: str
    """A block's tensor, and what made that."""

    stream: str
    start: int
    end: int | None = None


class Log:
    """`serial` counts the trace's events."""

    def __init__(self, serial: Callable[[], int]) -> None:
        self.serial = serial
        self.hardwares: dict[Hardware, None] = {}
        """What the simulated devices that did work were like."""

        self.stays: list[Stay] = []
        self.stays_left_out = 0
        self.allocated: dict[str, int] = {}
        self.reserved: dict[str, int] = {}
        self.origins: dict[Place, tuple[Any, float]] = {}
        """For a real device: an event from which its times count, and the host's time then."""

        self._open: dict[tuple[Place, int, bool], Stay] = {}
        self._spans: dict[int, list[Span]] = defaultdict(list)

    @property
    def is_used(self) -> bool:
        return bool(self.hardwares or self.reserved)

    def add(self, span: Span) -> None:
        self._spans[threading.get_ident()].append(span)

    def take(self) -> tuple[Span, ...]:
        """Return what this thread has added since it last asked."""
        return tuple(self._spans.pop(threading.get_ident(), ()))

    def note_sizes(self, place: Place, allocated: int, reserved: int) -> None:
        self.allocated[place] = max(self.allocated.get(place, 0), allocated)
        self.reserved[place] = max(self.reserved.get(place, 0), reserved)

    def took(
        self, place: Place, address: int, size: int, holds: str = "", stream: str = ""
    ) -> None:
        """Note a new block, or with nothing in `holds` a new chunk."""
        if len(self.stays) < MAX_STAYS:
            self.stays.append(Stay(place, address, size, not holds, holds, stream, self.serial()))
            self._open[place, address, not holds] = self.stays[-1]
        else:
            self.stays_left_out += 1

    def gave_back(self, place: Place, address: int, is_chunk: bool = False) -> None:
        if (stay := self._open.pop((place, address, is_chunk), None)) is not None:
            stay.end = self.serial()

    def give_all_back(self) -> None:
        for key in list(self._open):
            self.gave_back(*key)
