"""Whole loops and branches as one kernel."""

import _thread
import inspect
import os
import signal
import threading
from functools import partial

import numpy as np
import pytest

import opscope as ox
from opscope.core.errors import TripLimitError
from opscope.core.gc_pause import cycle_collector_paused
from tests.capture.agreement import assert_agree, check_call
from tests.helpers import assert_same, events, executor
from tests.native.algorithms import CALLS, collatz, knapsack, sliding, triangular
from tests.native.rigs import NEEDS_LLVMLITE, guarded
from tests.sources import function_from

pytestmark = NEEDS_LLVMLITE
N = np.int64
native = partial(ox.to_static, mode="native")


def trace_of(function, *arguments, **options):
    program = ox.to_static(function).program(*arguments)
    feeds = dict(zip(program.feeds, arguments, strict=True))
    return ox.Executor(program, mode="native", **options).trace(feeds)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0].__name__)
def test_an_algorithm_is_compiled_whole(call, is_open):
    function, *arguments = call
    named = zip(inspect.signature(function).parameters, arguments, strict=True)
    dynamic = {name: list(range(x.ndim)) for name, x in named if x.ndim and is_open}
    with guarded():
        check_call(static := native(function, dynamic=dynamic), function, *arguments)
    trace = ox.trace(static, *arguments)
    assert bool(events(trace, "iteration")) == (function in (sliding, triangular))


BODIES = [
    "for i in range(n): x, y = y, x",
    "for i in range(n): x, y = x + y, x",
    "for i in range(n): y = x; x = x * 2",
    "for i in range(n): x = x[::-1] - x.T",
    "for i in range(n): x[1:] = x[:-1]",
    "for i in range(n): x[:-1] += x[1:]",
    "for i in range(n): x[...] = x.T",
    "for i in range(n): x[i] = x[:, i]",
    "for i in range(n): x += x @ y / 64",
    "for i in range(n): old = x + 1; x[i] = 0; y = y + old",
    "for i in range(n): old = x[i, 0]; x[i, 0] = 9; y[0, i] = old",
    "for i in range(n): y = x.copy(); x[i] = y.sum(0)",
    "for i in range(n):\n  for j in range(i): x[i, j], x[j, i] = x[j, i], x[i, j]",
    "for i in range(n):\n  y = x.copy()\n  for j in range(i): y[j] += x[j + 1]\n  x = x + y",
    "for i in range(n):\n  if i % 2: x[i] = y[i]\n  else: y[i] = x[0]",
    "for i in range(n):\n  if i % 2: x, y = y + 1, x + 0",
    "for i in range(n):\n  old = x * 1\n  if i > 1: x[0] = 5\n  y = y - old",
    "if n > 1: x[n] = 1\n else: y = x * 2",
    "view = x.T\n if n > 1: y = view * 2; x[n] = 1",
    "view = x[::2]\n if n > 1: old = view + 1; x[0] = 7; y[::2] = old",
    "view = x.T\n if n > 1: x = x + view",
    "view = x.T\n for i in range(n): x = x + view",
    "y = x\n for i in range(n): x = x + 1",
]


@pytest.mark.parametrize("body", BODIES)
def test_values_that_swap_or_share_memory(body):
    function = function_from(f"def f(a, n):\n x, y = a + 1, a * a\n {body}\n return x, y")
    static, a = native(function), np.arange(121.0).reshape(11, 11) % 7
    with guarded() as counts:
        for n in (0, 3, 1, 4):
            check_call(static, function, a, N(n))
    assert counts["launches"] and not events(ox.trace(static, a, N(4)), "iteration")
    check_call(native(function), function, a, N(4))  # where two arguments may be one buffer


def test_a_buffer_is_not_handed_over_while_a_view_of_it_is_read():
    text = """%x = data() : float64[9, 9]  %c = data() : bool[]  %k = data() : float64[]
    %a = add(%x, %x)  %view = transpose(%a)
    %y, %z = if(%c) { %b = add(%view, %view)  %d = setitem(%a, %k, key=[1])  yield(%b, %d) }
    else { %e = add(%view, %view)  yield(%e, %a) }  fetch(%y, %z)"""
    feeds = {"x": np.arange(81.0).reshape(9, 9), "c": True, "k": 0.5}
    assert_agree(executor(text, mode="native").run(feeds), executor(text).run(feeds))


def test_a_value_that_grows_falls_back_and_says_why():
    def shrink(x, n):
        for _ in range(n):
            x = x[1:] + x[:-1]
        return x

    trace = trace_of(shrink, np.arange(9.0), N(3))
    assert_same(trace.outputs[0], shrink(np.arange(9.0), 3))
    assert "change from trip to trip" in str(trace.table("plan"))
    assert len(events(trace, "iteration")) == 3


def errors_of(function, *arguments, **options):
    for mode in ("serial", "native"):
        with guarded() as counts, pytest.raises(Exception) as caught:
            ox.to_static(function, mode=mode, **options)(*arguments)
        assert bool(counts["launches"]) == (mode == "native")
        yield caught.value


@pytest.mark.parametrize("far", [5, -6, -(2**63), 2**63 - 1])
@pytest.mark.parametrize(
    "line", ["t += x[0, k]", "x[i, k] = t", "x[k] += 1", "t += np.take(x, k, 1)[0]"]
)
def test_an_index_out_of_range_is_the_error_of_serial_mode(line, far):
    function = function_from(
        f"def f(x, at, n):\n t = 0.0\n for i in range(n):\n  k = at[i]\n  {line}\n return t, x"
    )
    x = np.ones((5, 5))
    serial, ours = errors_of(function, x, np.array([4, -5, far]), N(3))
    assert type(ours) is type(serial) and isinstance(ours, IndexError)
    assert str(ours).splitlines()[:2] == str(serial).splitlines()[:2]
    assert f"line 5: {line}" in str(ours) and "shapes above" not in str(ours)
    assert (x == 1).all()


def test_an_assert_raises_what_python_would():
    serial, ours = errors_of(knapsack, np.array([1, 0]), np.ones(2), N(5), N(2))
    assert type(ours) is type(serial) and isinstance(ours, AssertionError)
    assert str(ours).splitlines()[0] == str(serial).splitlines()[0]


def test_an_error_can_show_an_integer():
    def positive(x, n):
        for i in range(n):
            if x[i] < 0:
                raise ValueError(f"number {i} is negative")
        return x

    serial, ours = errors_of(positive, np.array([1, 2, -1]), N(3))
    assert type(ours) is type(serial) and "number 2 is negative" in str(ours)


@pytest.mark.parametrize("operator", ["+", "-", "*", "//", "%", "**", "<<"])
def test_python_s_integers_never_wrap(operator):
    text = f"""%c = data() : bool[]  %a = data() : int64[]  %b = data() : int64[]
    %y = if(%c) {{ %r = python_int(%a, %b, operator="{operator}", dtype=int64) yield(%r) }}
    else {{ yield(%a) }}  fetch(%y)"""

    def outcome(run, a, b):
        try:
            return run({"c": True, "a": a, "b": b})[0]
        except ox.OpscopeError as error:
            return type(error)

    serial, ours = executor(text).run, executor(text, mode="native").run
    numbers = [0, 1, -1, 2, -2, 3, 39, 40, 62, 63, 64, 2000, 2**32, 2**53 + 1, 2**63 - 1, -(2**63)]
    with guarded() as counts:
        for a, b in ((a, b) for a in numbers for b in numbers):
            assert outcome(ours, a, b) == outcome(serial, a, b), (a, b)
    assert counts["launches"]


def test_max_trips_has_the_same_boundary_as_in_serial_mode():
    assert native(collatz, max_trips=111)(N(27)) == ox.to_static(collatz, max_trips=111)(N(27))
    serial, ours = errors_of(collatz, N(27), max_trips=110)
    assert type(ours) is TripLimitError
    assert str(ours).splitlines()[:2] == str(serial).splitlines()[:2]


def spin(x, n):
    while n:
        x = np.tanh(x)
    return x


def spin_in_short_loops(x, n):
    while n:
        for i in range(n):
            for j in range(n):
                x[i, j] += 1
    return x


def spin_in_a_branch(x, n):
    """If the product did not count as work, the next look for Ctrl-C would be an hour away."""
    while n:
        if n > 1:
            x = np.tanh(x @ x)
    return x


@pytest.fixture
def ctrl_c_is_heard():
    """A shell starts a job in the background with SIGINT ignored, and the loop would never end.

    And Python drops an exception in a callback of its collector, such as Hypothesis installs.
    """
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with cycle_collector_paused():
        yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c_is_heard")
@pytest.mark.parametrize(
    "press", [_thread.interrupt_main, lambda: os.kill(os.getpid(), signal.SIGINT)]
)
@pytest.mark.parametrize("function", [spin, spin_in_short_loops, spin_in_a_branch])
def test_ctrl_c_stops_a_loop_while_another_thread_goes_on(function, press):
    static, x = native(function, max_trips=2**62), np.zeros((300, 300))
    static(x, N(0))
    lost = []  # so that a lost press fails the test, and does not hang it
    (again := threading.Timer(60, lambda: (lost.append(True), press()))).start()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, press).start()
        static(x, N(2))
    again.cancel()
    assert not lost and not x.any()
    assert_agree(static(x, N(0)), x)


def test_a_value_that_is_to_be_kept_is_there_after_the_run():
    text = """%x = data() : float32[3]  %c = data() : bool[]
    %a = exp(%x)  %b = tanh(%a)
    %y = if(%c) { %d = add(%b, %b)  %e = tanh(%d)  %f = exp(%e)  yield(%f) } else { yield(%b) }
    fetch(%y)"""
    feeds, kept = {"x": np.arange(3, dtype="float32"), "c": True}, []
    for mode in ("serial", "native"):
        run = executor(text, mode=mode, skip_gc_vars=["a", "d"])
        run.run(feeds)
        kept.append(values_in(run.scope))
    assert {"a", "d"} <= kept[0].keys()
    assert_agree(kept[1], kept[0])


def values_in(scope):
    found = {name: x.value for name, x in scope.local_vars().items() if x.has_buffer}
    return found | {name: x for kid in scope.kids for name, x in values_in(kid).items()}


@pytest.mark.parametrize(
    "line, size, why",
    [
        ("x[i] = y[i] + 1; x, y = y, x", 16_384, "hands a large array on"),
        ("y = x * 2 if i % 2 else y", 16_384, "hands a large array on"),
        ("x = x + np.sin(y) * np.cos(x)", 257, "is faster on so many numbers"),
    ],
)
def test_a_loop_that_a_kernel_would_slow_down_falls_back_and_says_why(line, size, why):
    body = f"x = x.copy()\n    y = y.copy()\n    for i in range(n): {line}"
    function = function_from(f"def f(x, y, n):\n    {body}\n    return x, y")
    for length in (size - 1, size):
        trace = trace_of(function, *(given := (np.arange(length) / 9, np.ones(length), N(3))))
        assert_agree(trace.outputs, list(function(*given)))
        assert (why in str(trace.table("plan"))) == (length == size)


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("line", ["", "w[i % 20] += 1", "w = w + 1"])
def test_a_factor_is_packed_before_a_loop_only_if_no_trip_changes_it(line, rows):
    body = f"w = w.copy()\n    for i in range(n): h = h @ w.T % 7; {line}"
    function = function_from(f"def f(h, w, n):\n    {body}\n    return h")
    h, w = (np.random.default_rng(n).integers(5, size=(n, 20)).astype("f4") for n in (rows, 20))
    with guarded():
        for dynamic in (None, {"h": [0, 1], "w": [0, 1]}):
            assert_same(native(function, dynamic=dynamic)(h, w, N(4)), function(h, w, 4))
