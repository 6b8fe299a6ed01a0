"""What kernels need around them: threads for a parallel loop, and a way to hear Ctrl-C.

A kernel may take only 50 microseconds, which is about as long as waking a thread does. So a worker
does not sleep between two kernels. It *spins*: it reads one word of memory over and over, in
machine code and without Python's lock, until a job appears there. After a millisecond of that it
gives up, and sleeps in Python.

The caller works too, and everyone takes the next few trips until none is left. So a worker that is
asleep, or is lost to a fork, costs only its share of the speed.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any

from opscope.native import jit

SPINS = 3_000_000
CHUNKS_FOR_EACH_THREAD = 8

# The pool is an array of words. Those that are written while a job runs lie far from the others,
# since a write takes the whole cache line away from every other core.
_WORDS = {"lock": 0, "job": 1, "count": 2, "task": 3, "args": 4, "captured": 5, "trips": 6}
_WORDS |= {"chunk": 7, "threads": 8, "next": 24, "busy": 40}
_FIELDS = "\n".join(
    f"  %{name} = getelementptr i64, ptr %pool, i64 {at}" for name, at in _WORDS.items()
)

_RUNTIME = f"""
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare i64 @llvm.smin.i64(i64, i64)

; Call a kernel without Python's lock, so that other threads can go on meanwhile.
define i64 @opscope_run(ptr %kernel, ptr %args) {{
  %slot = getelementptr i64, ptr %args, i64 3
  %state = call ptr @PyEval_SaveThread()
  store ptr %state, ptr %slot
  %status = call i64 %kernel(ptr %args)
  call void @PyEval_RestoreThread(ptr %state)
  ret i64 %status
}}

; Let Python run its signal handlers. If one raises, the exception is there when the kernel returns.
define i1 @opscope_may_go_on(ptr %args) {{
  %slot = getelementptr i64, ptr %args, i64 3
  %state = load ptr, ptr %slot
  call void @PyEval_RestoreThread(ptr %state)
  %raised = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  %fine = icmp eq i32 %raised, 0
  ret i1 %fine
}}

; Take chunks of the present job until it has none left.
define internal void @drain(ptr %pool) {{
{_FIELDS}
  %function = load ptr, ptr %task
  %a = load ptr, ptr %args
  %c = load ptr, ptr %captured
  %n = load i64, ptr %trips
  %size = load i64, ptr %chunk
  br label %take
take:
  %first = atomicrmw add ptr %next, i64 %size seq_cst
  %is_left = icmp slt i64 %first, %n
  br i1 %is_left, label %work, label %end
work:
  %far = add i64 %first, %size
  %stop = call i64 @llvm.smin.i64(i64 %far, i64 %n)
  call i64 %function(ptr %a, ptr %c, i64 %first, i64 %stop)
  br label %take
end:
  ret void
}}

; Run a parallel loop. If another of Python's threads has the pool, this one works alone.
define void @opscope_parallel(ptr %a, ptr %function, ptr %c, i64 %n) {{
  %pool.at = getelementptr i64, ptr %a, i64 1
  %pool = load ptr, ptr %pool.at
{_FIELDS}
  %was_held = atomicrmw xchg ptr %lock, i64 1 seq_cst
  %is_ours = icmp eq i64 %was_held, 0
  br i1 %is_ours, label %share, label %alone
alone:
  call i64 %function(ptr %a, ptr %c, i64 0, i64 %n)
  ret void
share:
  %wanted.at = getelementptr i64, ptr %a, i64 2
  %wanted = load i64, ptr %wanted.at
  %chunks = mul i64 %wanted, {CHUNKS_FOR_EACH_THREAD}
  %below = sub i64 %n, 1
  %less = sdiv i64 %below, %chunks
  %size = add i64 %less, 1
  store ptr %function, ptr %task
  store ptr %a, ptr %args
  store ptr %c, ptr %captured
  store i64 %n, ptr %trips
  store i64 %size, ptr %chunk
  store i64 %wanted, ptr %threads
  store atomic i64 0, ptr %next seq_cst, align 8
  %last = atomicrmw add ptr %count, i64 1 seq_cst
  %number = add i64 %last, 1
  store atomic i64 %number, ptr %job seq_cst, align 8
  call void @drain(ptr %pool)
  store atomic i64 0, ptr %job seq_cst, align 8
  br label %wait
wait:
  %working = load atomic i64, ptr %busy seq_cst, align 8
  %is_done = icmp eq i64 %working, 0
  br i1 %is_done, label %end, label %wait
end:
  store atomic i64 0, ptr %lock seq_cst, align 8
  ret void
}}

; A worker's life. It counts itself as busy before it trusts a job, so none can end behind its back.
define void @opscope_work(ptr %pool, i64 %me) {{
entry:
{_FIELDS}
  br label %spin
spin:
  %spins = phi i64 [0, %entry], [%more, %idle], [0, %leave]
  %done = phi i64 [0, %entry], [%done, %idle], [%number, %leave]
  %number = load atomic i64, ptr %job seq_cst, align 8
  %is_new = icmp sgt i64 %number, %done
  br i1 %is_new, label %join, label %idle
idle:
  %more = add i64 %spins, 1
  %is_patient = icmp slt i64 %more, {SPINS}
  br i1 %is_patient, label %spin, label %end
join:
  atomicrmw add ptr %busy, i64 1 seq_cst
  %still = load atomic i64, ptr %job seq_cst, align 8
  %is_open = icmp eq i64 %still, %number
  br i1 %is_open, label %ask, label %leave
ask:
  %wanted = load i64, ptr %threads
  %is_wanted = icmp slt i64 %me, %wanted
  br i1 %is_wanted, label %work, label %leave
work:
  call void @drain(ptr %pool)
  br label %leave
leave:
  atomicrmw sub ptr %busy, i64 1 seq_cst
  br label %spin
end:
  ret void
}}
"""

_WORD = ctypes.c_int64
_PYTHON = ("PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_CheckSignals")
_addresses = {x: ctypes.cast(ctypes.pythonapi[x], ctypes.c_void_p).value or 0 for x in _PYTHON}
_EXPORTS = ("opscope_run", "opscope_may_go_on", "opscope_parallel", "opscope_work")
_library = jit.load(_RUNTIME, _EXPORTS, _addresses)
IMPORTS = {name: _library[name] for name in ("opscope_may_go_on", "opscope_parallel")}

# A PYFUNCTYPE keeps Python's lock for the function to release, and raises what that has left.
run: Callable[[int, int], int] = ctypes.PYFUNCTYPE(_WORD, _WORD, _WORD)(_library["opscope_run"])
_work = ctypes.CFUNCTYPE(None, _WORD, _WORD)(_library["opscope_work"])


class Pool:
    def __init__(self) -> None:
        self._words = (_WORD * 64)()
        self.address = ctypes.addressof(self._words)
        self._alarms: list[threading.Event] = []
        self._lock = threading.RLock()

    def wake(self, threads: int) -> None:
        if len(self._alarms) < threads - 1:
            self._hire(threads - 1)
        for alarm in self._alarms[: threads - 1]:
            if not alarm.is_set():
                alarm.set()

    def forget_workers(self) -> None:
        """A forked process has none of them, and will never finish a job that was under way."""
        ctypes.memset(self._words, 0, ctypes.sizeof(self._words))
        self._alarms, self._lock = [], threading.RLock()

    def _hire(self, count: int) -> None:
        with self._lock:
            while len(self._alarms) < count:
                self._alarms.append(alarm := threading.Event())
                number = len(self._alarms)
                name = f"opscope kernels {number}"
                threading.Thread(None, self._serve, name, (alarm, number), daemon=True).start()

    def _serve(self, alarm: threading.Event, number: int, code: Any = _library) -> None:
        """It holds the `code`, which must not be unloaded under it when Python exits."""
        while alarm.wait():
            _work(self.address, number)
            alarm.clear()


POOL = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.forget_workers)
