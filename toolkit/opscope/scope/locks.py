"""A lock that many readers can hold together, or one writer alone.

Every lock in opscope is an `RLock`, which a thread can take again while it holds it. In Python
3.14, Ctrl-C can strike just after `with lock:` has taken the lock, and then nothing gives it back.
With a plain lock, the notebook's next run would wait for ever.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from opscope.core.events import Event, Reason, emit, listener


class ReadWriteLock:
    """Guards one table of one scope. It never guards what a variable holds."""

    def __init__(self, scope: str, table: str) -> None:
        self.scope = scope
        self.table = table
        self._readers: set[int] = set()
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            with self._lock:
                self._readers.add(threading.get_ident())
            self._report("read")
            yield
        finally:
            with self._lock:
                self._readers.discard(threading.get_ident())
                self._changed.notify_all()

    @contextmanager
    def writing(self) -> Iterator[None]:
        # The writer keeps `_lock`, which shuts out new readers and writers. It does not wait for
        # its own thread, which can be among the readers only if Ctrl-C left it there.
        with self._lock:
            self._changed.wait_for(lambda: self._readers <= {threading.get_ident()})
            self._report("write")
            yield

    def _report(self, mode: str) -> None:
        if listener() is not None:
            template = "Took the {mode} lock on the {table} of scope {scope}."
            emit(Event("lock", Reason(template, mode=mode, table=self.table, scope=self.scope)))
