"""Count live bytes. A buffer counts once, however many variables hold it or views of it."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opscope.core.payloads import Payload
from opscope.core.place import CPU, Place
from opscope.devices import device_at, is_array, place_of


@dataclass(eq=False, slots=True)
class Buffer:
    identity: Hashable
    keepalive: Any
    """Python may reuse an identity as soon as its object has gone."""

    number: int
    place: Place = CPU
    nbytes: int = 0
    resident: bool = False
    """It is there before and after the run, as a weight is, so it is not counted."""

    lent: bool = False
    """It is the caller's. It counts while the run needs it, though the run cannot release it."""

    holders: dict[Any, None] = field(default_factory=dict)
    parts: list["Buffer"] = field(default_factory=list)
    """For a container, such as a tensor array: the buffers that it holds."""

    parts_seen: int = 0


class Memory:
    def __init__(self) -> None:
        self.live: dict[str, int] = {}
        """Bytes by place. It is replaced and never changed, so events can share it."""

        self.peak = 0
        self.peak_by_place: dict[str, int] = {}
        self.held: dict[Any, Buffer] = {}
        self._buffers: dict[Hashable, Buffer] = {}
        self._numbers = itertools.count(1)

    def update(self, holder: Any, payload: Any, resident: bool = False, lent: bool = False) -> int:
        """Note what a variable holds now. Return the bytes that this really released.

        Data that is `lent` by the caller counts by its own size, even as a view of something huge.
        """
        old, new = self.held.pop(holder, None), self._buffer(payload, resident, lent)
        if new is not None:
            new.holders[holder] = None
            self.held[holder] = new
        return 0 if old is None or old is new else self._let_go(old, holder)

    def _buffer(self, data: Any, resident: bool = False, lent: bool = False) -> Buffer | None:
        if isinstance(data, Payload):
            return self._container(data)
        return self._dense(data, resident, lent) if is_array(data) else None

    def _container(self, payload: Payload) -> Buffer:
        """A container has no bytes of its own, and holds its parts. Only new parts are looked at.

        So a list that grows by one item, or a stack by one link, costs the same on every trip.
        """
        todo = [payload]
        for each in todo:  # it grows as it is read, since a stack is too deep for recursion
            buffer = self._home_of(each)
            for part in each.parts(buffer.parts_seen):
                buffer.parts_seen += 1
                todo += [part] if isinstance(part, Payload) else []
                held = self._home_of(part) if isinstance(part, Payload) else self._buffer(part)
                if held is not None:
                    held.holders[buffer] = None
                    buffer.parts.append(held)
        return self._home_of(payload)

    def _home_of(self, payload: Payload) -> Buffer:
        identity = id(payload)
        if identity not in self._buffers:
            self._buffers[identity] = Buffer(identity, payload, 0)
        return self._buffers[identity]

    def _dense(self, array: Any, resident: bool = False, lent: bool = False) -> Buffer:
        place = place_of(array)
        identity, nbytes = device_at(place).buffer_of(array)
        if isinstance(array, np.bool_):  # NumPy has one True and one False; that is no sharing
            identity = object()
        buffer = self._buffers.get(identity)
        if buffer is None:
            buffer = Buffer(identity, array, next(self._numbers), place, resident=resident)
            self._buffers[identity] = buffer
        elif not lent:
            return buffer
        size = min(nbytes, buffer.nbytes + array.nbytes) if lent else nbytes
        self._count(buffer, size - buffer.nbytes)
        buffer.nbytes, buffer.lent = size, lent
        return buffer

    def _let_go(self, buffer: Buffer, holder: Any) -> int:
        released, todo = 0, [(buffer, holder)]
        while todo:
            buffer, holder = todo.pop()
            del buffer.holders[holder]
            if not buffer.holders:
                del self._buffers[buffer.identity]
                self._count(buffer, -buffer.nbytes)
                released += 0 if buffer.resident else buffer.nbytes
                todo += [(part, buffer) for part in dict.fromkeys(buffer.parts)]
        return released

    def _count(self, buffer: Buffer, change: int) -> None:
        if buffer.resident or not change:
            return
        place = buffer.place
        self.live = {**self.live, place: self.live.get(place, 0) + change}
        if change > 0:
            self.peak = max(self.peak, sum(self.live.values()))
            self.peak_by_place[place] = max(self.peak_by_place.get(place, 0), self.live[place])
