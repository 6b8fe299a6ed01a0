"""Count live bytes. A buffer counts once, however many variables hold it or views of it."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opscope.core.devices import device_at, is_array, place_of
from opscope.core.payloads import Stack, TensorArray
from opscope.core.place import CPU, Place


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
    """For a tensor array's list or a stack's link: the buffers that it holds."""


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

    def _buffer(self, payload: Any, resident: bool = False, lent: bool = False) -> Buffer | None:
        if isinstance(payload, TensorArray):
            return self._list(payload)
        if isinstance(payload, Stack):
            return self._stack(payload)
        return self._dense(payload, resident, lent) if is_array(payload) else None

    def _stack(self, stack: Stack) -> Buffer:
        """Each link holds its tuple and the link below. Usually only the newest one is unknown."""
        unknown: list[Stack] = []
        link: Stack | None = stack
        while link is not None and id(link) not in self._buffers:
            unknown.append(link)
            link = link.rest
        for link in reversed(unknown):
            buffer = self._buffers[id(link)] = Buffer(id(link), link, 0)
            buffer.parts = list(filter(None, map(self._buffer, (*link.top, link.rest))))
            for part in buffer.parts:
                part.holders[buffer] = None
        return self._buffers[id(stack)]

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

    def _list(self, array: TensorArray) -> Buffer:
        identity = id(array.storage)
        if identity not in self._buffers:
            self._buffers[identity] = Buffer(identity, array.storage, 0)
        buffer = self._buffers[identity]
        for item in array.storage[len(buffer.parts) : array.length]:
            buffer.parts.append(self._dense(item))
            buffer.parts[-1].holders[buffer] = None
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
