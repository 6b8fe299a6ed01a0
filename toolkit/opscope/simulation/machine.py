"""The host and its simulated devices, as a whole. `devices/sim.py` tells it of all that they do.

NumPy has computed a kernel's result by the time that it is reported here. What is simulated is all
the rest: where the result lies (`memory.py`), when the kernel would run (`clock.py`), and whether
its inputs would surely be ready by then (`order.py`). That last question is never answered by the
clock, since a race that the right side happens to win is still a race.
"""

import threading
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from opscope.core.errors import RaceError
from opscope.core.events import Cost
from opscope.core.place import CPU, Place
from opscope.simulation.allocator import Allocator, Use
from opscope.simulation.clock import Clock
from opscope.simulation.log import Log, Span
from opscope.simulation.memory import Buffer, Data, DeviceMemory
from opscope.simulation.order import Order, Seen, race
from opscope.simulation.present import COLLECTIVES, HOST, PEER_STREAMS, PRESENT, RECEIVES, SENDS

if TYPE_CHECKING:
    from opscope.simulation.hardware import Hardware

_WAYS = {COLLECTIVES: ("out", "in"), SENDS: ("out",), RECEIVES: ("in",)}
"""A device's link to the others has two ways. These are the ones that each stream takes."""


class Mark(NamedTuple):
    """An event: the point in a stream that comes after all that it has been given so far."""

    lane: str
    time: float
    seen: Seen


class Machine:
    """It has memory of its own. Time goes on from the `outer` one, since a trace has one clock."""

    def __init__(self, hardware: "Hardware", outer: "Machine | None" = None) -> None:
        self.hardware = hardware
        self.clock: Clock = outer.clock if outer else Clock()
        self.order: Order = outer.order if outer else Order()
        self._memories: dict[Place, DeviceMemory] = {}
        self._lanes: dict[str, Place] = {}
        self._lock = threading.RLock()  # the workers of a parallel run all launch

    def allocate(self, place: Place, made: Sequence[Data], maker: str) -> None:
        with self._lock:
            for data in made:
                self._memory(place).buffer_of(data, PRESENT.doing or maker)

    def kernel(
        self, place: Place, name: str, cost: Cost, reads: Sequence[Data], writes: Sequence[Data]
    ) -> None:
        """It takes the longer of its FLOPs and its bytes. That is the *roofline* model."""
        parts = self.hardware.needs(cost).items()
        needs: dict[Hashable, float] = {(place, part): seconds for part, seconds in parts}
        self._launch(place, "kernel", name, needs, reads, writes)

    def copy(self, source: Place, target: Place, old: Data, new: Data) -> None:
        seconds = new.array.nbytes / self.hardware.link_bandwidth
        if target == CPU:
            reads = [old] * self._memory(source).has(old)  # a look at older data takes no room
            self._launch(source, "copy", "download", {(source, "down"): seconds}, reads, [])
            self.wait(HOST, self.record(source))  # NumPy may read the array at once
        elif source != CPU:
            self.wait(self.lane(target), self.record(source))
            needs: dict[Hashable, float] = {(source, "down"): seconds, (target, "up"): seconds}
            self._launch(target, "copy", f"copy from {source}", needs, [], [new])
            if not new.array.ndim:  # as from the host, it is there at once
                self.wait(HOST, self.record(target))
            self.wait(self.lane(source), self.record(target))  # or it could reuse `old` too soon
        elif new.array.ndim:  # a single number goes with the launch that reads it
            self._launch(target, "copy", "upload", {(target, "up"): seconds}, [], [new])

    def collective(
        self,
        name: str,
        nbytes: int,
        reads: Sequence[tuple[Place, Data]],
        writes: Sequence[tuple[Place, Data]],
    ) -> None:
        """It has a stream of its own on each device, and starts when the last of them is ready.

        Kernels go on meanwhile. The first that needs its result waits for it: see `_check`.
        On one stream, a pipeline's stage could not receive until it had sent. So a send has two.
        """
        giving, taking = (SENDS, RECEIVES) if name == "send" else (COLLECTIVES, COLLECTIVES)
        work: dict[tuple[Place, str], tuple[list[Data], list[Data]]] = defaultdict(lambda: ([], []))
        for place, data in reads:
            work[place, giving][0].append(data)
        for place, data in writes:
            work[place, taking][1].append(data)

        seconds = nbytes / self.hardware.link_bandwidth
        outer = PRESENT.stream, PRESENT.is_beside
        with self._lock:
            ready = [self.record(place) for place, _ in reads]
            ready += [event for place, data in reads for event in self._written(place, data)]
            ready += [self._mark(f"{place} {stream}") for place, stream in work]
            try:
                for (place, stream), (read, written) in work.items():
                    PRESENT.stream = place, stream
                    for event in ready:
                        self.order.wait(self.lane(place), event.seen)
                        self.clock.wait(self.lane(place), event.time)
                    link: dict[Hashable, float] = {(place, way): seconds for way in _WAYS[stream]}
                    self._launch(place, "collective", name, link, read, written)
                    PRESENT.is_beside = True
            finally:
                PRESENT.stream, PRESENT.is_beside = outer

    def lane(self, place: Place) -> str:
        self._lanes[lane := f"{place} {PRESENT.stream_of(place)}"] = place
        return lane

    def record(self, place: Place) -> Mark:
        return self._mark(self.lane(place))

    def wait(self, lane: str, event: Mark) -> None:
        with self._lock:
            self.order.wait(lane, event.seen)
            start, end = self.clock.wait(lane, event.time)
            if lane != HOST:
                self._tell(Span(lane, "event", "event", start, end, after=event[:2]))
            elif end > start:
                self._tell(Span(lane, "wait", "wait", start, end, after=event[:2]))

    def drain(self, place: Place) -> None:
        """Have the host wait for every stream of one device."""
        for lane in [lane for lane, owner in self._lanes.items() if owner == place]:
            self.wait(HOST, self._mark(lane))

    def restart(self) -> None:
        """Let all finish, and set the clock to 0."""
        for memory in self._memories.values():
            memory.sweep()
            memory.allocator.settle()
            for buffer in memory.buffers.values():
                buffer.writer, buffer.uses = None, {}
        self.clock = Clock()

    def sweep(self) -> None:
        for memory in list(self._memories.values()):
            with self._lock:
                memory.sweep()

    def introduce(self, log: Log) -> None:
        log.give_all_back()
        for memory in self._memories.values():
            memory.introduce(log)

    def _memory(self, place: Place) -> DeviceMemory:
        if place not in self._memories:
            allocator = Allocator(self.hardware.memory, self.hardware.chunk)
            self._memories[place] = DeviceMemory(
                place, allocator, lambda: self.clock.now, lambda: self.drain(place)
            )
        return self._memories[place]

    def _mark(self, lane: str) -> Mark:
        return Mark(lane, self.clock.ready(lane), self.order.record(lane))

    def _written(self, place: Place, data: Data) -> list[Mark]:
        """Return the end of the work that wrote the data, if the machine has seen any."""
        writer = self._memory(place).buffer_of(data).writer
        return [_end_of(place, writer)] if writer else []

    def _launch(
        self,
        place: Place,
        kind: str,
        name: str,
        needs: Mapping[Hashable, float],
        reads: Sequence[Data],
        writes: Sequence[Data],
    ) -> None:
        with self._lock:
            who, lane, memory = PRESENT.doing or name, self.lane(place), self._memory(place)
            read = [memory.buffer_of(data) for data in reads]
            written = [memory.buffer_of(data, who) for data in writes]
            for buffer in written:
                self._check(place, buffer, [*buffer.uses.values()], f"{who} overwrites")
            for buffer in read:
                self._check(place, buffer, [*filter(None, [buffer.writer])], f"{who} reads")

            before = self.clock.now
            start, end = self.clock.launch(
                lane, self.hardware.launch * (not PRESENT.is_beside), needs
            )
            use = Use(who, PRESENT.stream_of(place), self.order.launch(lane), end)
            for buffer in (*read, *written):
                buffer.uses[use.stream] = use
            for buffer in written:
                buffer.wrote(use)
            if not PRESENT.is_beside:
                self._tell(Span(HOST, "launch", name, before, self.clock.now))
            alone = max(needs.values())
            shared = end - start - alone if end > start + alone else 0.0
            self._tell(Span(lane, kind, name, start, end, shared=shared))

    def _check(self, place: Place, buffer: Buffer, earlier: list[Use], now: str) -> None:
        for use in earlier:
            lane, other = self.lane(place), f"{place} {use.stream}"
            if self.order.follows(lane, other, use.number):
                continue
            if use.stream in PEER_STREAMS:
                self.wait(lane, _end_of(place, use))
            else:
                first = f"{use.who} {'writes' if use is buffer.writer else 'reads'}"
                what = f"the buffer at {buffer.address:,} of {place.label}, {buffer.holds}"
                raise RaceError(race(first, use.stream, now, PRESENT.stream_of(place), what))

    def _tell(self, span: Span) -> None:
        if log := PRESENT.log:
            log.hardwares[self.hardware] = None
            log.add(span)


def _end_of(place: Place, use: Use) -> Mark:
    lane = f"{place} {use.stream}"
    return Mark(lane, use.end, {lane: use.number})
