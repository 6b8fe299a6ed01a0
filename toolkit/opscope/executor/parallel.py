"""Parallel mode: run each instruction of the top block as soon as all before it have finished.

The calling thread does all the counting and freeing, so none of that needs a lock. Workers only
run steps. The blocks of an `if` or `while` run serially, on the worker that has the instruction.

The threads talk only through `SimpleQueue`, which is written in C. Ctrl-C can strike between any
two lines of Python, and inside a pool that is written in Python it can leave a lock held for ever.
"""

import contextvars
import os
import sys
import threading
from collections import Counter
from functools import cache, partial
from queue import SimpleQueue

from opscope.devices import carried
from opscope.executor.dependencies import DependencyGraph
from opscope.executor.instructions import Step
from opscope.executor.interpreter import Interpreter
from opscope.executor.watch import Watch

WORKERS = 4
HAS_THREADS = sys.platform != "emscripten"
"""Python in a browser has none. There the calling thread runs whatever is ready, in turn."""


@cache
def _workers(process: int) -> SimpleQueue[Step]:
    """Return the queue of jobs. A fork copies no threads, so each process starts its own."""
    jobs = SimpleQueue[Step]()

    def work() -> None:
        while True:
            jobs.get()()

    for number in range(WORKERS):
        threading.Thread(target=work, name=f"opscope worker {number + 1}", daemon=True).start()
    return jobs


class Schedule:
    """With a seed, one legal order is run on the calling thread, so that it can be repeated."""

    def __init__(self, interpreter: Interpreter, graph: DependencyGraph, seed: int | None) -> None:
        self.interpreter, self.graph = interpreter, graph
        self.order = None if seed is None else graph.order(seed)
        self._unfinished: _Run | None = None

    def bind(self, watch: Watch) -> Step:
        steps = [watch.step(instruction, ()) for instruction in self.interpreter.instructions]

        def run() -> None:
            self._stop()  # a second Ctrl-C may have cut the last run's stopping short
            self._unfinished = _Run(self, watch, steps)
            try:
                self._unfinished.run()
            finally:
                self._stop()

        return run

    def _stop(self) -> None:
        if self._unfinished is not None:
            self._unfinished.stop()
            self._unfinished = None


class _Run:
    def __init__(self, schedule: Schedule, watch: Watch, steps: list[Step]) -> None:
        self.schedule, self.watch, self.steps = schedule, watch, steps
        self.instructions = schedule.interpreter.instructions
        self.waiting = list(schedule.graph.predecessor_counts)
        self.finished_users: Counter[int] = Counter()
        self.stopped = watch.call.stopping = False
        self.busy: set[int] = set()
        self.outcomes = SimpleQueue[int | BaseException]()

    def run(self) -> None:
        for position in self.schedule.order or ():
            self.finish(self.execute(position))
        counts = enumerate(() if self.schedule.order else self.waiting)
        ready, running = [position for position, count in counts if count == 0], 0
        while ready or running:
            if (len(ready) == 1 and not running) or not HAS_THREADS:  # nothing could overlap
                ready = ready[1:] + self.finish(self.execute(ready[0]))
                continue
            for position in ready:
                # The context carries NumPy's error state, and the listener.
                job = partial(contextvars.copy_context().run, carried(self.work), position)
                _workers(os.getpid()).put(job)
            running += len(ready) - 1
            if isinstance(outcome := self.outcomes.get(), BaseException):
                raise outcome
            ready = self.finish(outcome)

    def work(self, position: int) -> None:
        """A worker says that it is busy before it looks at `stopped`, so `stop` cannot miss it."""
        self.busy.add(position)
        try:
            outcome: int | BaseException = position if self.stopped else self.execute(position)
        except BaseException as error:
            outcome = error
        self.busy.remove(position)
        self.outcomes.put(outcome)

    def stop(self) -> None:
        """After an error or an interrupt, no worker may still be writing to the scope."""
        self.stopped = self.watch.call.stopping = True
        while self.busy:
            self.outcomes.get()

    def execute(self, position: int) -> int:
        try:
            self.steps[position]()
        except Exception as error:
            raise self.instructions[position].explain(error)  # noqa: B904
        return position

    def finish(self, position: int) -> list[int]:
        """Free what this instruction was the final user of, and return what it unblocks."""
        releases = self.schedule.interpreter.releases[position]
        self.finished_users.update(release.binding.id for release in releases)
        due = [r for r in releases if self.finished_users[r.binding.id] == len(r.last_users)]
        self.watch.free(self.instructions[position], due)
        return self.schedule.graph.unblocked_by(position, self.waiting)
