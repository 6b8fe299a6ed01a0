"""A model's peak memory, from loading it to the end of its second run, against a bound.

The bound is its weights (twice, where they are rearranged), 1.5 times `peak_bytes`, and the largest
scratch of any kernel. Memory is what Python and NumPy allocate, as tracemalloc counts it.
"""

import sys
import tempfile
import tracemalloc
from pathlib import Path

import opscope as ox
from opscope.dispatch.registry import KernelOp
from opscope.ir.opdef import OPS
from tests.benchmarks.timing import megabytes, peak_memory, report
from tests.models import zoo


def largest_scratch(run):
    """The most that any kernel allocates and has given back by the time its result is all that is
    left. A profile hook tells when a kernel starts and ends.
    """
    with_kernels = [op for op in OPS.values() if isinstance(op, KernelOp)]
    kernels = {kernel.__code__ for op in with_kernels for kernel in op.kernels.values()}
    sizes, before = [0], []

    def watch(frame, event, result):
        if frame.f_code in kernels and event == "call":
            tracemalloc.reset_peak()
            before.append(tracemalloc.get_traced_memory()[0])
        elif frame.f_code in kernels and event == "return":
            peak = tracemalloc.get_traced_memory()[1]
            sizes.append(peak - before.pop() - getattr(result, "nbytes", 0))

    tracemalloc.start()
    sys.setprofile(watch)
    run()
    sys.setprofile(None)
    tracemalloc.stop()
    return max(sizes)


def bound(file, feeds):
    program = ox.load(file)
    executor, weights = ox.Executor(program), program.parameters.values()
    executor.run(feeds)
    return {
        "weights": sum(weight.nbytes for weight in weights),
        "rearranged": sum(weight.nbytes for weight in weights if weight.ndim > 2),  # by conv
        "1.5 x peak_bytes": 1.5 * executor.trace(feeds).peak_bytes,
        "scratch": largest_scratch(lambda: executor.run(feeds)),
    }


def measure(name, file, feeds):
    def use():
        program = ox.load(file)
        executor = ox.Executor(program)
        executor.run(feeds)
        executor.run(feeds)

    parts = bound(file, feeds)  # first, so that nothing is imported while the peak is measured
    peak, limit = peak_memory(use), sum(parts.values())
    report(f"{name}: peak memory / its bound", megabytes(peak), megabytes(limit), peak / limit, 1)
    print("    bound:", " + ".join(f"{part} {megabytes(size)}" for part, size in parts.items()))


def memory(rounds=None):
    """Memory is counted, not timed, so there are no rounds."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("resnet18", "mobilenet_v2"):
            zoo.save_vision_model(zoo.vision_model(name), Path(folder) / name, batch=1)
            measure(name, Path(folder) / name, {"x": zoo.images(1)})
    measure("minilm", zoo.minilm_file(), zoo.sentences(1, 128))
