"""Ten times as many trips take ten times the work, forward and backward, and not a hundred.

Work is counted on `sim`, as the bytes that it allocates and the arrays that its kernels are handed.
"""

import weakref
from collections import Counter
from itertools import cycle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opscope as ox
from opscope.core.containers import TensorArray
from opscope.devices.device import root_of
from opscope.devices.sim import SimDevice
from opscope.scope import Scope
from tests.autodiff import loops
from tests.autodiff.test_rules import gradient_program, sample
from tests.differences import check_gradients, listed
from tests.helpers import MODES

LIMIT = 15


@pytest.fixture
def work(monkeypatch):
    counts, adopt, open_ = Counter(), SimDevice.adopt, SimDevice._open

    def counting_adopt(device, result):
        root = root_of(np.asarray(result))
        counts["bytes"] += 0 if weakref.getweakrefcount(root) else root.nbytes  # as `sim` tells
        return adopt(device, result)

    def counting_open(device, array):
        counts["arrays"] += 1
        return open_(device, array)

    monkeypatch.setattr(SimDevice, "adopt", counting_adopt)
    monkeypatch.setattr(SimDevice, "_open", counting_open)
    return counts


def assert_linear(work, loop, trips, small):
    counts = []
    for size in (small, 10 * small):
        x = ox.tensor(np.resize(sample((5, 300)), (size, 300)), place="sim:0", requires_grad=True)
        work.clear()
        sum(y.sum() for y in listed(ox.to_static(loop)(x, trips(size)))).backward()
        counts.append(work.copy())
    for what in ("bytes", "arrays"):
        assert counts[1][what] <= LIMIT * counts[0][what], what


@pytest.mark.parametrize("loop", loops.LOOPS)
def test_a_while_and_its_backward_grow_in_step_with_the_trips(loop, work):
    assert_linear(work, loop, np.array, 10)


@pytest.mark.parametrize(
    "loop", [loops.sum_through_views, loops.shift_rows, loops.write_under_an_if]
)
def test_so_does_a_loop_that_is_unrolled(loop, work):
    assert_linear(work, loop, int, 4)


@pytest.mark.parametrize("loop", [loops.sum_through_views, loops.update_rows])
def test_so_does_one_whose_sizes_only_a_run_knows(loop, work):
    assert_linear(work, lambda x, n: loop(x[:n, : n + 300] * 1, n), np.array, 10)


@pytest.mark.parametrize(("loop", "mode"), list(zip(loops.LOOPS, cycle(MODES))))
def test_the_gradients_are_those_of_numpy_s_loop(loop, mode):
    static = ox.to_static(loop, mode=mode)
    check_gradients(static, lambda x, n: loop(x, int(n)), [sample((5, 2)), np.array(5)])


@pytest.mark.parametrize("loop", [loops.sum_through_views, loops.update_rows, loops.write_windows])
def test_gradients_of_gradients(loop):
    x = sample((3, 2))
    program, _ = gradient_program(ox.to_static(lambda x: loop(x, 3) ** 2).program(x))
    static = ox.to_static(program)
    check_gradients(static, static, [x, sample(loop(x, 3).shape, 1)])


def test_rows_of_rows_are_read_and_written_with_one_key():
    def chained(x, i):
        o = x * x
        o[i][1][0] = x[1][i][::-1].sum()
        o[0][i] *= o[i][1]
        return o

    x, i = sample((2, 2, 2)), np.array(1)
    static = ox.to_static(lambda x, i: chained(x, int(i)))
    np.testing.assert_allclose(static(x, i), chained(x, 1))
    check_gradients(static, static, [x, i])
    writes = [op for op in static.executor(x, i).stages[-1].program.walk() if op.name == "setitem"]
    assert [len(op.attributes["key"]) for op in writes] == [3, 2]
    assert all("out" in op.attributes for op in writes)


def test_a_view_that_might_fail_stays_in_its_loop():
    program = ox.parse("""
        %x = data() : float64[?]
        %go = data() : bool[]
        %zero = constant(0.0)
        %y = while(%go, %zero) as (%s) {
          %square = reshape(%x, shape=[2, 2])
          %corner = getitem(%square, key=[0, 0])
          yield(%go, %corner)
        }
        fetch(%y)""")
    x = ox.tensor(np.ones(3), requires_grad=True)
    ox.to_static(program)(x, False)[0].backward()
    assert x.grad.tolist() == [0, 0, 0]


@settings(max_examples=20)
@given(st.integers(0, 400), st.lists(st.tuples(st.integers(0, 10**6), st.booleans()), max_size=30))
def test_a_long_tensor_array_is_a_list_whose_old_versions_stay(length, steps):
    versions = [(TensorArray(range(length)), list(range(length)))]
    for number, appends in steps:
        array, plain = versions[number % len(versions)]
        index = len(plain) if appends else number % (len(plain) + 1)
        versions.append(
            (array.written(index, -number), [*plain[:index], -number, *plain[index + 1 :]])
        )
    assert all(list(array) == plain for array, plain in versions)
    (first, a), (last, b) = versions[0], versions[-1]
    assert list(first.add(last)) == [x + y for x, y in zip(a, b, strict=False)] + b[len(a) :]


def test_a_lease_looks_at_no_scope_that_is_waiting(monkeypatch):
    static, x = ox.to_static(lambda x: np.tanh(x)), ox.tensor(0.5, requires_grad=True)
    waiting, looks = [static(x) for _ in range(20)], []
    del waiting[7], waiting[3]

    def look(scope, name):
        looks.append(name)
        return object.__getattribute__(scope, name)

    monkeypatch.setattr(Scope, "__getattribute__", look)
    waiting.append(static(x))
    monkeypatch.undo()
    assert looks and looks.count("can_reuse") <= 1
    assert [i for i, scope in enumerate(static.pool) if scope.can_reuse] == [7]
