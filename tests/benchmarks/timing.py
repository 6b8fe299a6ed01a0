"""How every benchmark measures: contenders take turns, and a figure is a median of ratios."""

import gc
import importlib
import os
import platform
import re
import statistics
import time
import tracemalloc
from importlib import metadata
from pathlib import Path

import numpy as np

ROUNDS, SLOW_ROUNDS = 100, 21


def run(module, name, rounds):
    benchmark = getattr(importlib.import_module(f"tests.benchmarks.{module}"), name)
    benchmark() if rounds is None else benchmark(rounds)


def seconds(function, calls=1):
    """The time of one call. Work that is too short for the clock is called several times."""
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - start) / calls


def compare(label, ours, theirs, rounds, target=None, calls=1, rtol=1e-5, atol=1e-6):
    """Check that two functions agree, and then race them. The check warms both up as well."""
    for _ in range(2):
        np.testing.assert_allclose(ours(), theirs(), rtol=rtol, atol=atol)
    race(label, ours, theirs, rounds, target, calls)


def race(label, ours, theirs, rounds, target=None, calls=1):
    """Print the median of the per-round ratios, which varies far less than the best of several."""
    pairs = [(seconds(ours, calls), seconds(theirs, calls)) for _ in range(rounds)]
    medians = [duration(statistics.median(times)) for times in zip(*pairs, strict=True)]
    report(label, *medians, statistics.median(a / b for a, b in pairs), target)


def report(label, ours, theirs, ratio, target=None):
    verdict = (
        "" if target is None else f"target {target:<5}{'met' if ratio <= target else 'MISSED'}"
    )
    print(f"{label:<52}{ours:>9} /{theirs:>9} = {ratio:<7.3f}{verdict}".rstrip(), flush=True)


def duration(time):
    return f"{time * 1e6:.1f} us" if time < 1e-3 else f"{time * 1e3:.1f} ms"


def megabytes(size):
    return f"{size / 1e6:.1f} MB"


def peak_memory(function):
    """The most that Python and NumPy have allocated at one time during the call."""
    gc.collect()
    tracemalloc.start()
    function()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def machine():
    details = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", details.read_text()) if details.exists() else []
    processor = names[0] if names else platform.processor()
    installed = {each.name: each.version for each in metadata.distributions()}
    packages = ("opscope", "numpy", "paddlepaddle", "onnxruntime")
    versions = ", ".join(f"{name} {installed[name]}" for name in packages if name in installed)
    return (
        f"{processor}, {os.cpu_count()} cores, {platform.system()} {platform.machine()}\n"
        f"Python {platform.python_version()}, {versions}\n"
        "One thread each. A ratio is the median of the rounds' ratios, so lower is better.\n"
    )
