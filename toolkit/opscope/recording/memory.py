"""Count live bytes. There is one rule, for programs and for eager code:

- A buffer that the run made counts until its memory is really gone, whoever holds it: a variable,
  a view, a cache, the tape or a Tensor. It counts once, however many of those there are.
- The caller's data counts for as long as a scope holds it. That is a feed, by its own size, and
  a NumPy array that `run` returns.
- Nothing else that was there before the run counts, nor does the cached copy of a weight.

Emptying a variable may release nothing, so that is not taken on trust. A weak reference to each
allocation tells when Python has let go of it.
"""

import weakref
from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain
from typing import Any

import numpy as np

from opscope.core.payloads import DENSE, Payload
from opscope.core.place import CPU, Place
from opscope.core.summary import Summary
from opscope.devices import device_at, is_array, place_of


class Origin(StrEnum):
    RUN = "made by the run"
    CALLER = "the caller's"
    WEIGHT = "weights"
    DERIVED = "copies made from weights"
    CONSTANT = "constants"


WEIGHTS = (Origin.WEIGHT, Origin.DERIVED, Origin.CONSTANT)


@dataclass(eq=False, slots=True)
class Life:
    """The `serial` of the first event at which something was alive, and of the first without it."""

    born: int
    died: int | None = None
    nbytes: int = 0


@dataclass(eq=False, slots=True)
class Buffer:
    identity: int
    number: int = 0
    place: Place = CPU
    nbytes: int = 0
    origin: Origin = Origin.RUN
    counted: int = 0
    life: Life | None = None
    """Since when it counts. None while it does not."""

    is_lasting: bool = False
    watcher: "_Watcher | None" = None
    keepalive: Any = None
    """Scalars and containers take no weak reference. They are held here, or Python could reuse
    their identity, and are taken to go with their last holder."""

    holders: dict[Any, None] = field(default_factory=dict)
    lent: dict[int, int] = field(default_factory=dict)
    """For the caller's buffer: the size of each feed that is a view of it, by its identity."""

    parts: list["Buffer"] = field(default_factory=list)
    """For a container, such as a tensor array: the buffers that it holds."""

    parts_seen: int = 0
    is_spread: bool = False

    @property
    def pieces(self) -> list["Buffer"]:
        """For a tensor on a mesh: the buffer of each rank."""
        return self.parts if self.is_spread else []


def counted_bytes(summary: Summary) -> int:
    """What a value's buffer counts as, or on a mesh the buffers of all its pieces."""
    pieces = [each.summary for each in summary.stored.pieces] if summary.stored else []
    return sum(each.life.nbytes for each in pieces or [summary] if each.life)


class _Watcher(weakref.ref[Any]):
    """Watches an allocation, or else a holder that is no variable, which then has a `label`."""

    __slots__ = ("buffer", "label")
    __hash__, __eq__ = object.__hash__, object.__eq__
    buffer: Buffer
    label: str


class Memory:
    def __init__(self) -> None:
        self.live: dict[str, int] = {}
        """Bytes by place. It is replaced and never changed, so events can share it."""

        self.now = 0
        """The serial of the next event."""

        self.peak = 0
        self.peak_by_place: dict[str, int] = {}
        self.uncounted: Counter[str] = Counter()
        self.weights: set[int] = set()
        """The numbers of the buffers that `uncounted` adds up."""

        self.newest = 0
        """The number of the buffer that was met last."""

        self.held: dict[Any, Buffer] = {}
        self._buffers: dict[int, Buffer] = {}
        # Python code in a weak reference's callback would swallow a Ctrl-C. `append` is not Python.
        self._gone: list[_Watcher] = []

    def update(self, holder: Any, data: Any, origin: Origin = Origin.RUN) -> Buffer | None:
        """Note what a variable holds now. `origin` matters if the buffer has not been seen yet.

        What the caller lends counts by its own size, even as a view of something huge.
        """
        self.sweep()
        old, new = self.held.pop(holder, None), self._buffer(data, origin)
        if new is not None:
            new.holders[holder] = None
            self.held[holder] = new
            lent = zip(new.pieces, data.parts(), strict=True) if new.pieces else [(new, data)]
            for buffer, array in lent:
                if origin is buffer.origin is Origin.CALLER:
                    buffer.lent[id(array)] = array.nbytes
                    self._count(buffer, min(buffer.nbytes, sum(buffer.lent.values())))
        if old is not None and old is not new:
            self._let_go(old, holder)
            self.sweep()
        return new

    def meet(self, array: Any, origin: Origin, owner: Any = None, label: str = "") -> Buffer:
        """Note an array that is in no variable. It is held by `owner`, as long as that lives."""
        if isinstance(array, Payload):
            parts = [self.meet(part, origin, owner, label) for part in array.parts()]
            return parts[0] if parts else Buffer(0)  # a process outside a mesh has no piece
        self.sweep()
        buffer = self._dense(array, origin)
        if owner is not None and buffer.origin is not Origin.CALLER:
            if not any(type(each) is _Watcher and each() is owner for each in buffer.holders):
                buffer.holders[self._watch(owner, buffer, label)] = None
        elif buffer.keepalive is not None and not buffer.holders:
            self._forget(buffer)
        return buffer

    def hand_over(self, array: Any) -> None:
        """A result is the caller's from now on, so it counts only while a variable has it."""
        for part in array.parts() if isinstance(array, Payload) else [array]:
            self.meet(part, Origin.CALLER).origin = Origin.CALLER

    def sweep(self) -> None:
        """Stop counting whatever Python has released since the last look."""
        while self._gone:
            watcher = self._gone.pop()
            if watcher.label:
                self._let_go(watcher.buffer, watcher)
            else:
                self._forget(watcher.buffer)

    def buffer_of(self, holder: Any) -> Buffer | None:
        """Of a tensor on a mesh, return that of the first piece. The others fare alike."""
        buffer = self.held.get(holder)
        return buffer and next(iter(buffer.pieces), buffer)

    def is_there(self, buffer: Buffer) -> bool:
        return self._buffers.get(buffer.identity) is buffer

    def holder_of(self, buffer: Buffer) -> Any:
        """Return a variable that still holds the buffer, or else words for what does."""
        # Whoever holds a tensor on a mesh holds its pieces.
        around = (x.holders if getattr(x, "is_spread", False) else [x] for x in buffer.holders)
        holders = sorted(chain(*around), key=lambda each: isinstance(each, _Watcher | Buffer))
        if not holders:
            return "something outside the run"
        if isinstance(holders[0], Buffer):
            container = holders[0]
            while container.keepalive.kind == "trie":  # that is only the inside of a tensor array
                container = next(iter(container.holders))
            payload = container.keepalive
            is_stored = payload.is_tensor and payload.kind != DENSE
            return f"a tensor of {payload.kind}" if is_stored else f"a {payload.kind}"
        return holders[0].label if isinstance(holders[0], _Watcher) else holders[0]

    def close(self) -> None:
        """Buffers and watchers refer to each other, and would wait for the cycle collector."""
        for buffer in self._buffers.values():
            buffer.keepalive = buffer.watcher = None
            buffer.holders.clear()

    def _buffer(self, data: Any, origin: Origin = Origin.RUN) -> Buffer | None:
        if isinstance(data, Payload):
            return self._container(data, origin if data.is_tensor else Origin.RUN)
        return self._dense(data, origin) if data is not None and is_array(data) else None

    def _container(self, payload: Payload, origin: Origin) -> Buffer:
        """A container has no bytes of its own, and holds its parts. Only new parts are looked at.

        So a list that grows by one item, or a stack by one link, costs the same on every trip.
        """
        todo = [payload]
        for each in todo:  # it grows as it is read, since a stack is too deep for recursion
            buffer = self._home_of(each)
            for part in each.parts(buffer.parts_seen):
                buffer.parts_seen += 1
                todo += [part] if isinstance(part, Payload) else []
                held = (
                    self._home_of(part) if isinstance(part, Payload) else self._buffer(part, origin)
                )
                if held is not None:
                    held.holders[buffer] = None
                    buffer.parts.append(held)
        return self._home_of(payload)

    def _home_of(self, payload: Payload) -> Buffer:
        if id(payload) not in self._buffers:
            is_spread = payload.is_tensor and payload.kind == DENSE
            self._buffers[id(payload)] = Buffer(id(payload), keepalive=payload, is_spread=is_spread)
        return self._buffers[id(payload)]

    def _dense(self, array: Any, origin: Origin) -> Buffer:
        place = place_of(array)
        root = device_at(place).allocation_of(array)
        if isinstance(root, np.bool_):  # NumPy has one True and one False; that is no sharing
            root = np.asarray(root)
        buffer = self._buffers.get(id(root))
        if buffer is None:
            self.newest += 1
            buffer = Buffer(id(root), self.newest, place, root.nbytes, origin)
            self._buffers[buffer.identity] = buffer
            if isinstance(array, np.generic):
                buffer.keepalive = root
            else:
                buffer.watcher = self._watch(root, buffer)
            if origin is Origin.RUN:
                self._count(buffer, buffer.nbytes)
        elif buffer.origin is Origin.CALLER and origin is Origin.WEIGHT and buffer.life is None:
            buffer.origin = origin
        else:
            return buffer
        if origin in WEIGHTS:
            self.weights.add(buffer.number)
            self.uncounted[origin.value] += min(array.nbytes, buffer.nbytes)
        return buffer

    def _watch(self, thing: Any, buffer: Buffer, label: str = "") -> _Watcher:
        watcher = _Watcher(thing, self._gone.append)
        watcher.buffer, watcher.label = buffer, label
        return watcher

    def _let_go(self, buffer: Buffer, holder: Any) -> None:
        todo = [(buffer, holder)]
        while todo:
            buffer, holder = todo.pop()
            buffer.holders.pop(holder, None)
            if buffer.holders:
                continue
            if buffer.keepalive is not None:
                self._forget(buffer)
                todo += [(part, buffer) for part in dict.fromkeys(buffer.parts)]
            elif buffer.origin is Origin.CALLER:
                self._uncount(buffer)

    def _forget(self, buffer: Buffer) -> None:
        if self.is_there(buffer):
            del self._buffers[buffer.identity]
        buffer.keepalive = buffer.watcher = None
        self._uncount(buffer)

    def _uncount(self, buffer: Buffer) -> None:
        if buffer.life is not None:
            self._count(buffer, 0)
            buffer.life.died, buffer.life, buffer.lent = self.now, None, {}

    def _count(self, buffer: Buffer, nbytes: int) -> None:
        place, change = buffer.place, nbytes - buffer.counted
        buffer.counted, buffer.life = nbytes, buffer.life or Life(self.now)
        buffer.life.nbytes = max(buffer.life.nbytes, nbytes)
        if change:
            self.live = {**self.live, place: self.live.get(place, 0) + change}
        if change > 0:
            self.peak = max(self.peak, sum(self.live.values()))
            self.peak_by_place[place] = max(self.peak_by_place.get(place, 0), self.live[place])
