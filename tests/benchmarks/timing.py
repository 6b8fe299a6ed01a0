"""How every benchmark measures: contenders take turns, and a figure is a median of ratios."""

import os

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"  # before NumPy is imported

import platform  # noqa: E402
import statistics  # noqa: E402
import time  # noqa: E402

import numpy as np  # noqa: E402


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def compare(ours, theirs, rounds=100):
    """Return our median time, theirs, and the median of the per-round ratios.

    The best of several runs varies far more from one try to the next than this does.
    """
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-5)
    pairs = [(seconds(ours), seconds(theirs)) for _ in range(rounds)]
    medians = [statistics.median(times) for times in zip(*pairs, strict=True)]
    return *medians, statistics.median(a / b for a, b in pairs)


def machine():
    return f"Python {platform.python_version()}, NumPy {np.__version__}, {platform.machine()}"
