"""At ten times the size, a job may take at most 15 times the time and the memory.

A job is a function of the size that prepares the work, and returns a function that does it. Time is
this process's CPU time, which other work on the machine disturbs less than it does the clock.
"""

import gc
import statistics
import time
from functools import partial
from itertools import cycle, product

import numpy as np

import opscope as ox
from tests.autodiff import loops
from tests.benchmarks.timing import duration, peak_memory
from tests.differences import listed

TARGET, ROUNDS, WIDTH = 15, 5, 128
PLACES = ["cpu", "sim:0"]
SETTINGS = list(product(PLACES, ["serial", "compiled"]))
BASIC = [loops.append_to_a_list, loops.sum_rows, loops.write_rows, loops.recur]
LOOPS = [
    *product(BASIC, SETTINGS),
    *zip([loop for loop in loops.LOOPS if loop not in BASIC], cycle(SETTINGS)),
]
"""The basic loops run in every setting, and the others take the settings in turn."""


def numbers(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape)


def cpu_seconds(function, calls):
    gc.collect()
    start = time.process_time()
    for _ in range(calls):
        function()
    return (time.process_time() - start) / calls


def factors(job, size, rounds):
    """Return the time at ten times the size, and the factors by which time and memory grew."""
    small, large = job(size), job(10 * size)
    small(), large()  # the first call captures, and builds the plans
    pairs = [(cpu_seconds(large, 1), cpu_seconds(small, 10)) for _ in range(rounds)]
    slower = statistics.median(a / b for a, b in pairs)
    return statistics.median(a for a, _ in pairs), slower, peak_memory(large) / peak_memory(small)


def measure(label, job, size, rounds, in_numpy=None):
    """Where NumPy's own work grows by more than ten, the target is 1.5 times its growth."""
    seconds, *ours = factors(job, size, rounds)
    theirs = factors(in_numpy, size, rounds)[1:] if in_numpy else (0, 0)
    is_met = all(a <= max(TARGET, TARGET / 10 * b) for a, b in zip(ours, theirs, strict=True))
    beside = "NumPy x{:<6.1f}x{:<6.1f}".format(*theirs) if in_numpy else ""
    growth = "time x{:<6.1f}memory x{:<6.1f}".format(*ours)
    verdict = "met" if is_met else "MISSED"
    print(f"{label:<56}{duration(seconds):>10}  {growth}{beside:<21}{verdict}", flush=True)


def training(function, trips, place, size, width=WIDTH):
    x, n = ox.tensor(numbers(size, width), place=place, requires_grad=True), trips(size)

    def step():
        x.grad = None
        sum(y.sum() for y in listed(function(x, n))).backward()

    return step


def running(function, trips, size):
    return partial(function, numbers(size, WIDTH), trips(size))


def while_loops(rounds=ROUNDS):
    for loop, (place, mode) in LOOPS:
        job = partial(training, ox.to_static(loop, mode=mode), np.array, place)
        measure(f"{loop.__name__}, backward: {place}, {mode}", job, 200, rounds)


def forward_loops(rounds=ROUNDS):
    for loop, (place, mode) in LOOPS:
        job = partial(running, ox.to_static(loop, place=place, mode=mode), np.array)
        in_numpy = partial(running, loop, int)
        measure(f"{loop.__name__}, forward: {place}, {mode}", job, 200, rounds, in_numpy)


def unrolled_loops(rounds=ROUNDS):
    """Ops for each trip take long to build. So there are few trips, and long rows."""
    for loop, (place, mode) in product([loops.sum_rows, loops.recur], SETTINGS):
        job = partial(training, ox.to_static(loop, mode=mode), int, place, width=1024)
        measure(f"{loop.__name__}, unrolled: {place}, {mode}", job, 30, rounds)


def waiting(place, mode, size):
    w = ox.tensor(numbers(4), place=place, requires_grad=True)
    static = ox.to_static(lambda x: np.tanh(x).sum(), mode=mode)

    def step():
        sum(static(w) for _ in range(size)).backward()

    return step


def waiting_calls(rounds=ROUNDS):
    for place, mode in SETTINGS:
        measure(f"calls that wait: {place}, {mode}", partial(waiting, place, mode), 200, rounds)


def filling(make, size):
    rows = make(numbers(size, WIDTH))

    def step():
        cache = np.zeros_like(rows)
        for i in range(size):
            cache[i] = rows[i]

    return step


def eager_loops(rounds=ROUNDS):
    for place in PLACES:
        for loop in (loops.sum_rows, loops.write_rows):
            job = partial(training, loop, int, place)
            measure(f"{loop.__name__}, backward: {place}, eager", job, 200, rounds)
        job, in_numpy = (
            partial(filling, partial(ox.tensor, place=place)),
            partial(filling, np.array),
        )
        measure(f"cache[i] = row: {place}, eager", job, 200, rounds, in_numpy)


def searching(wrap, make, size):
    ordered, wanted = make(np.sort(numbers(size))), make(numbers(size))
    return partial(wrap(lambda a, v: np.searchsorted(a, v)), ordered, wanted)


def multiplying(wrap, make, size):
    a, b = make(numbers(size, size)), make(numbers(size, size))
    return partial(wrap(lambda a, b: np.einsum("ij,jk->ik", a, b)), a, b)


def functions(rounds=ROUNDS):
    def as_it_is(function):
        return function

    for name, job, size in [("searchsorted", searching, 10_000), ("einsum", multiplying, 100)]:
        in_numpy = partial(job, as_it_is, np.array)
        for place, mode in product(PLACES, ["eager", "serial", "compiled"]):
            wrap = as_it_is if mode == "eager" else partial(ox.to_static, mode=mode)
            ours = partial(job, wrap, partial(ox.tensor, place=place))
            measure(f"{name}: {place}, {mode}", ours, size, rounds, in_numpy)
