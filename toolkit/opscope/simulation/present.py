"""What the devices must know of the present thread, such as which stream it is launching on.

CUDA keeps its current stream in the same way. A context variable would not do: kernels run in a
context of their own (`devices/quiet.py`).
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from opscope.core.place import Place

if TYPE_CHECKING:
    from opscope.simulation.log import Log
    from opscope.simulation.machine import Machine

HOST, MAIN = "host", "stream 0"
COLLECTIVES, SENDS, RECEIVES = PEER_STREAMS = "collectives", "sends", "receives"
"""The streams on which a device talks to the others of a mesh."""


class Present(threading.local):
    machine: "Machine | None" = None
    """Without one, `sim` only computes: nobody could see its time, and it cannot fill up."""

    log: "Log | None" = None
    """That of the trace that is recording."""

    stream: tuple[Place, str] | None = None
    """Only a plan with several streams sets this. All other work goes to `MAIN`."""

    doing = ""
    """The instruction that is running, if someone is there to say."""

    is_beside = False
    """The work is one more rank's part of an op whose launch has been counted."""

    choose_block: Callable[..., Any] | None = None
    """The running executor's policy for the allocator, if the user has replaced the default."""
    copies = 0
    """How many copies between places have been made. It tells a real upload from a cached one."""
    is_capturing = False
    """A function is being captured. `Hardware` must know, and cannot import `capture` to ask."""
    _outer: tuple[Any, ...] = ()

    def stream_of(self, place: Place) -> str:
        return self.stream[1] if self.stream and self.stream[0] == place else MAIN

    @contextmanager
    def using(self, machine: "Machine", log: "Log | None") -> Iterator[None]:
        self.enter(machine, log)
        try:
            yield
        finally:
            self.leave()

    def enter(self, machine: "Machine", log: "Log | None") -> None:
        self._outer = self.machine, self.log, self._outer
        self._become(machine, log)

    def leave(self) -> None:
        machine, log, self._outer = self._outer
        self._become(machine, log)

    def _become(self, machine: "Machine | None", log: "Log | None") -> None:
        self.machine, self.log = machine, log
        if machine is not None and log is not None:
            machine.introduce(log)


PRESENT = Present()


def carried(function: Callable[..., None]) -> Callable[..., None]:
    """Return the function for a worker thread, where it will use this thread's devices."""
    state = dict(vars(PRESENT))

    def on_worker(*arguments: Any) -> None:
        vars(PRESENT).update(state)
        try:
            function(*arguments)
        finally:
            vars(PRESENT).clear()

    return on_worker
