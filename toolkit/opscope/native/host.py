"""Kernels on `cpu`: compile one, allocate its buffers, and call it."""

import ctypes
import os
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from opscope.core.payloads import DenseTensor, Hollow
from opscope.dispatch.transform_cache import Entry, forget_other_versions
from opscope.dispatch.transforms import Form
from opscope.loops.expressions import Buffer, Var, value_of
from opscope.loops.nests import Failure, Kernel
from opscope.loops.schedules import schedule
from opscope.native.kernels import Compiled, Failed
from opscope.native.llvm import HEADER, llvm_text

ALIGNMENT = 64
"""A vector that lies across two cache lines takes twice as long to load."""

_SMALL = 4096
"""Fewer bytes than this are not worth aligning."""

_NOTHING = np.zeros(1)
_word_at = ctypes.c_int64.from_address
_DATA = object.__basicsize__
"""In NumPy's C interface, an array's address comes just after its header. It is ten times faster to
read it there than to ask for `array.ctypes.data`."""


class Host:
    """The backend for `cpu`."""

    def __init__(self, threads: int | None, max_trips: int) -> None:
        from opscope.native import jit, runtime  # this is where a missing extra is told of

        self.jit, self.runtime = jit, runtime
        self.threads, self.max_trips = threads or _cores(), max_trips

    def usable(self, data: Any) -> Any:
        """Of a hollow tensor no element is read, so any address will do."""
        if isinstance(data, Hollow):
            return np.broadcast_to(_NOTHING.view(data.dtype)[0], data.shape)
        return np.asarray(data)

    def compile(self, plain: Kernel) -> Compiled:
        kernel = schedule(plain, self.jit.host().target(self.threads))
        kernel.guards = list(dict.fromkeys(kernel.guards))
        library = self.jit.load(llvm_text(kernel), ("kernel",), self.runtime.IMPORTS)
        is_parallel = kernel.has_threads
        buffers, numbers = kernel.buffers, kernel.numbers
        return Compiled(
            plain,
            kernel,
            lambda sizes: Launch(self, kernel, buffers, numbers, library, is_parallel, sizes),
        )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Launch:
    """A call for exact sizes. Its array of arguments is filled in, but for the addresses."""

    def __init__(
        self,
        host: Host,
        kernel: Kernel,
        buffers: list[Buffer],
        numbers: list[Var],
        library: Any,
        is_parallel: bool,
        sizes: Mapping[Var, int],
    ) -> None:
        self.kernel, self.library, self.sizes = kernel, library, sizes
        self.run, self.address = host.runtime.run, library["kernel"]
        self.pool, self.threads = host.runtime.POOL, host.threads if is_parallel else 1
        given = {**sizes, kernel.max_trips: min(host.max_trips, 2**62)}
        self.args = array("q", [0, self.pool.address, self.threads, 0, *[0] * len(buffers)])
        self.args.extend(given.get(each, 0) for each in numbers)

        def slot(buffer: Buffer) -> int:
            return len(HEADER) + buffers.index(buffer)

        self.results: list[Any] = []
        for result in kernel.results:
            buffer, dtype = result.buffer, result.buffer.dtype
            shape = [value_of(each, sizes) for each in result.shape]
            strides = tuple(value_of(each, sizes) * dtype.itemsize for each in result.strides)
            is_input, nbytes = buffer in kernel.inputs, buffer.nbytes(sizes)
            self.results.append((slot(buffer), is_input, nbytes, shape, dtype, strides))
        self.scratch, self.scratch_bytes = [], 0  # these buffers share one allocation
        for buffer in kernel.scratch:
            self.scratch.append((slot(buffer), self.scratch_bytes))
            self.scratch_bytes += buffer.nbytes(sizes)
            self.scratch_bytes += -self.scratch_bytes % ALIGNMENT
        self.packed = []
        for buffer, source, is_due, layout in kernel.packed:
            flag = len(HEADER) + len(buffers) + numbers.index(is_due)
            position = kernel.inputs.index(source)
            self.packed.append((slot(buffer), flag, position, buffer.nbytes(sizes), layout))

    def __call__(self, data: Sequence[Any], owners: Sequence[Any]) -> list[Any]:
        args, results, new = self.args[:], [], []  # a copy, since another thread may call too
        for slot, x in enumerate(data, len(HEADER)):
            args[slot] = _word_at(id(x) + _DATA).value
        for slot, is_input, nbytes, shape, dtype, strides in self.results:
            if is_input:
                results.append(data[slot - len(HEADER)])
            else:
                memory, offset, args[slot] = allocate(nbytes)
                results.append(ndarray(shape, dtype, memory, offset, strides))
        if self.scratch:
            scratch, _, start = allocate(self.scratch_bytes)
            for slot, offset in self.scratch:
                args[slot] = start + offset
        for slot, flag, position, nbytes, layout in self.packed:
            owner = owners[position]
            entry = owner.cache.get(key := (owner.version, "packed", layout))
            if is_due := entry is None:
                memory, offset, _ = allocate(nbytes)
                entry = Entry(owner.version, _PACKED, DenseTensor(memory[offset : offset + nbytes]))
                new.append((owner, key, entry))
            args[slot], args[flag] = _word_at(id(entry.result.array) + _DATA).value, is_due
        if self.threads > 1:
            self.pool.wake(self.threads)

        if status := self.run(self.address, args.buffer_info()[0]):
            failure: Failure = self.kernel.failures[status - 1]
            raise Failed(failure.op, failure.error(args[0], self.sizes))
        for owner, key, entry in new:
            forget_other_versions(owner)
            owner.cache[key] = entry
        return [x if x.ndim else x[()] for x in results]


_PACKED = Form(np.dtype("uint8"))


def allocate(nbytes: int) -> tuple[Any, int, int]:
    """Return some memory, the offset in it at which to start, and the address of that."""
    memory = np.empty(nbytes + ALIGNMENT * (nbytes >= _SMALL), np.uint8)
    address = _word_at(id(memory) + _DATA).value
    offset = -address % ALIGNMENT if nbytes >= _SMALL else 0
    return memory, offset, address + offset
