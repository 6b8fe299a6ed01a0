"""A lock that many readers can hold together, or one writer alone."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from opscope.core.events import Event, Reason, emit, listening


class ReadWriteLock:
    """Guards one table of one scope. It never guards what a variable holds."""

    def __init__(self, scope: str, table: str) -> None:
        self.scope = scope
        self.table = table
        self._readers = 0
        self._changed = threading.Condition()

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._changed:
            self._readers += 1
        try:
            self._report("read")
            yield
        finally:
            with self._changed:
                self._readers -= 1
                self._changed.notify_all()

    @contextmanager
    def writing(self) -> Iterator[None]:
        # The writer keeps the condition's own lock, which shuts out new readers and writers.
        with self._changed:
            self._changed.wait_for(lambda: self._readers == 0)
            self._report("write")
            yield

    def _report(self, mode: str) -> None:
        if listening():
            template = "Took the {mode} lock on the {table} of scope {scope}."
            emit(Event("lock", Reason(template, mode=mode, table=self.table, scope=self.scope)))
