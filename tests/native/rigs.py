"""Ways to run native mode that show its mistakes: between guard pages, or as Python."""

import ctypes
import mmap
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from unittest.mock import patch

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from opscope.core.payloads import Hollow
from opscope.loops.expressions import value_of
from opscope.loops.nests import Store, statements
from opscope.loops.python import python_function
from opscope.loops.schedules import STEPS, schedule
from opscope.native.host import Host
from opscope.native.kernels import Compiled, Failed
from opscope.native.llvm import HEADER

NEEDS_LLVMLITE = [
    pytest.mark.native,
    pytest.mark.skipif(not find_spec("llvmlite"), reason="it needs the extra native"),
]
FENCE = 16 * mmap.PAGESIZE
POISON = 0xFF
"""As a float it is NaN, so what is read before it was written shows in the results."""


class Fenced:
    """Memory that touches a page which cannot be read or written, at its start or at its end."""

    def __init__(self, nbytes, at_end):
        room = nbytes + -nbytes % mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, room + 2 * FENCE), np.uint8)
        for start in (0, FENCE + room):
            assert _libc().mprotect(ctypes.c_void_p(whole.ctypes.data + start), FENCE, 0) == 0
        inside, cut = whole[FENCE : FENCE + room], room - nbytes if at_end else nbytes
        inside[:] = POISON
        self.bytes, self.slack = (inside[cut:], inside[:cut])[:: 1 if at_end else -1]


@cache
def _libc():
    return ctypes.CDLL(None)


def _memory(address, nbytes):
    return np.frombuffer((ctypes.c_char * nbytes).from_address(address), np.uint8)


def _span(x):
    return sum((n - 1) * step for n, step in zip(x.shape, x.strides, strict=True)) + x.itemsize


def _fenced(launch, kernel, sizes, counts):
    """Run the machine code on copies of its buffers, twice: once with each of their ends fenced."""
    run, spans = launch.run, []
    new = {*kernel.outputs, *kernel.scratch}
    written = {each.buffer for each in statements(kernel.body) if isinstance(each, Store)}

    def run_fenced(code, address):
        words = _memory(address, 8 * (len(HEADER) + len(kernel.buffers))).view(np.int64)
        lengths = [value_of(x.size, sizes) * x.dtype.itemsize for x in kernel.buffers[len(spans) :]]
        addresses = words[len(HEADER) :].tolist()
        real = [*map(_memory, addresses, [*spans, *lengths])]
        for at_end in (True, False):
            copies = [Fenced(len(each), at_end) for each in real]
            for buffer, copy, memory in zip(kernel.buffers, copies, real, strict=True):
                copy.bytes[:] = POISON if buffer in new else memory
            words[len(HEADER) :] = [each.bytes.ctypes.data for each in copies]
            status = run(code, address)
            assert all((each.slack == POISON).all() for each in copies), "a stray write"
        for buffer, copy, memory in zip(kernel.buffers, copies, real, strict=True):
            if buffer in written:
                memory[:] = copy.bytes
        return status

    def call(data, owners):
        spans[:], launch.run = map(_span, data), run_fenced
        counts["launches"] += 1
        return launch(data, owners)

    return call


@contextmanager
def guarded(target=None):
    """A stray read or write ends the process. Gives the counts of `kernels` and `launches`."""
    counts, compile_ = Counter(), Host.compile

    def compile_fenced(host, plain):
        counts["kernels"] += 1
        made = compile_(host, plain)
        return made._replace(
            launcher=lambda sizes: _fenced(made.launcher(sizes), made.kernel, sizes, counts)
        )

    with ExitStack() as patches:
        patches.enter_context(patch.object(Host, "compile", compile_fenced))
        if target is not None:
            patches.enter_context(patch("opscope.native.jit.Processor.target", lambda *_: target))
        yield counts


class _AsPython:
    """A backend that runs the Python of a kernel, as it is after one of the steps."""

    def __init__(self, target, until, max_trips, counts):
        self.target, self.until, self.max_trips, self.counts = target, until, max_trips, counts

    def usable(self, data):
        return np.zeros(data.shape, data.dtype) if isinstance(data, Hollow) else np.asarray(data)

    def compile(self, plain):
        kernel = plain if self.until is None else schedule(plain, self.target, self.until)
        function = python_function(kernel)
        return Compiled(
            plain, kernel, lambda n: lambda data, _: self.run(kernel, function, n, data)
        )

    def run(self, kernel, function, sizes, data):
        self.counts["launches"] += 1
        buffers = [as_strided(x, [_span(x) // x.itemsize], [x.itemsize]) for x in data]
        for each in kernel.buffers[len(data) :]:
            nbytes = value_of(each.size, sizes) * each.dtype.itemsize
            buffers.append(np.full(nbytes, POISON, np.uint8).view(each.dtype))
        given = {**sizes, kernel.max_trips: self.max_trips}
        with np.errstate(all="ignore"):
            failed = function(*buffers, *(given.get(each, 1) for each in kernel.numbers))
        if failed:
            op, error = kernel.failures[failed[0] - 1]
            raise Failed(op, error(failed[1], sizes))
        return [
            as_strided(
                buffers[kernel.buffers.index(buffer)],
                [value_of(each, sizes) for each in shape],
                [value_of(each, sizes) * buffer.dtype.itemsize for each in strides],
            )[()]
            for buffer, shape, strides in kernel.results
        ]


@contextmanager
def as_python(target, until=STEPS[-1]):
    """It needs no llvmlite. With `until=None` no step is taken."""
    counts = Counter()

    def backend(threads, max_trips):
        return _AsPython(target, until, max_trips, counts)

    with (
        patch("opscope.native.instructions.Host", backend),
        patch("opscope.native.instructions.find_spec", bool),
    ):
        yield counts


@contextmanager
def whatever_it_costs():
    """Compile even the groups for which `fuse` expects NumPy to be faster."""
    with patch.multiple(
        "opscope.passes.fusion._Fuser", pays=lambda *_: True, calls_library=lambda *_: False
    ):
        yield
