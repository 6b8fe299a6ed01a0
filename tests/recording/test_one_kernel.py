import pickle

import numpy as np
import pytest

import opscope as ox
from opscope import views
from opscope.core.errors import NotFoundError
from opscope.passes import DEFAULT_PASSES

X = np.linspace(1, -1, 8)


def chain(x):
    y = np.sort(x)
    y = np.tanh(y)
    return y * 2


def on_sim(**options):
    passes = [*DEFAULT_PASSES, "fuse"]
    return ox.trace(ox.to_static(chain, place="sim:0", passes=passes, **options), X)


def test_a_variable_set_inside_a_kernel_is_not_taken_for_its_earlier_value():
    trace = on_sim()
    step = next(event.step for event in trace.events if "ops" in event.facts)
    np.testing.assert_array_equal(trace.value("y", step - 1), np.sort(X))
    for name in ("y", "%y.1"):
        with pytest.raises(NotFoundError, match=rf"step {step}.*skip_gc_vars=\['y.1'\]"):
            trace.value(name)
    assert "inside one kernel" in trace.why("%y.1").lines[-1]
    np.testing.assert_array_equal(on_sim(skip_gc_vars=["y.1"]).value("y"), np.tanh(np.sort(X)))


def test_a_fused_kernel_is_named_by_its_ops():
    trace = on_sim()
    assert "fused(tanh, multiply)" in [row.op for row in views.profile(trace).rows]
    assert "fused(tanh, multiply)" in [span.name for span in trace.spans]


@pytest.mark.native
def test_a_first_call_says_that_it_built_and_a_packed_weight_is_counted():
    pytest.importorskip("llvmlite")
    program = ox.parse(
        "%x = data() : float32[2, 64]  %w = parameter() : float32[64, 64]"
        "%a = matmul(%x, %w)  %y = tanh(%a)  fetch(%y)"
    )
    program.parameters["w"] = np.ones((64, 64), np.float32)
    executor = ox.Executor(program, mode="native")
    first, second = (executor.trace({"x": np.ones((2, 64), np.float32)}) for _ in range(2))
    assert "include building 1 kernel" in str(views.profile(first, times=True))
    assert "building" not in str(views.profile(second, times=True))
    for trace in (first, second):
        assert trace.uncounted_bytes["copies made from weights"] == 64 * 64 * 4
        assert trace.peak_bytes == 2 * (2 * 64 * 4)
    assert pickle.loads(pickle.dumps(first)).totals == first.totals
