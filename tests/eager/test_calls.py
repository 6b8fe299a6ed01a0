"""An eager op is prepared once for each sort of call, and nobody can tell."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opscope as ox
from opscope.dispatch import register_kernel
from opscope.dispatch.prepared import PreparedOp
from opscope.dispatch.registry import DECISIONS
from opscope.ops import Scalar, define
from opscope.ops.normalization import layer_norm
from opscope.ops.shapes import flatten
from tests.helpers import assert_same, everywhere, floats

CALLS = [
    lambda x: x + 1,
    lambda x: x + 1.0,
    lambda x: x + True,
    lambda x: 2 - x,
    lambda x: x < 1000,
    lambda x: x / 0,
    lambda x: x * x[0],
    lambda x: x[0] * x[1],
    lambda x: x.sum(axis=0, keepdims=True),
    lambda x: x.sum(axis=0),
    lambda x: np.tanh(x),
    lambda x: x + np.arange(2),
    lambda x: np.cumsum(x),
    lambda x: np.concatenate([x, x[::-1] / 2]),
    lambda x: np.split(x, 2)[1],
    lambda x: x[np.argmin(x)],
    lambda x: np.stack([x, x]).T.reshape(-1),
]


@pytest.mark.filterwarnings("error")
@everywhere
def test_every_kind_of_call_gives_numpy_s_answer_again(place):
    DECISIONS.clear()
    for _ in range(2):
        for dtype in ("int8", "float32", "float64"):
            for call in CALLS:
                x = np.array([100, 3], dtype)
                with np.errstate(all="ignore"):
                    expected = call(x)
                assert_same(call(ox.tensor(x, place=place)), expected)
    assert DECISIONS


@everywhere
@pytest.mark.parametrize("call", CALLS)
def test_a_second_call_decides_nothing_even_while_it_is_recorded(call, place, monkeypatch):
    def story():
        return str(ox.trace(call, ox.tensor(floats(100, 3), place=place)))

    DECISIONS.clear()
    first = story()
    monkeypatch.setattr(PreparedOp, "choose", None)
    assert story() == first


@everywhere
def test_a_loop_over_indices_decides_no_more_than_its_first_trips(place):
    def loop(x, trips):
        o = np.zeros_like(x)
        for i in range(trips):
            o[i] = x[i] + x[i : i + 2, 1].sum() + x[[0], i % 2]
        return o

    x = np.arange(80.0).reshape(40, 2)
    t = ox.tensor(x, place=place, requires_grad=True)
    DECISIONS.clear()
    loop(t, 3).sum().backward()
    count = len(DECISIONS)
    result = loop(t, 39)
    assert_same(result.detach(), loop(x, 39))
    result.sum().backward()
    assert len(DECISIONS) == count


def test_settings_that_python_calls_equal_are_told_apart():
    @define(shape=lambda x, value: x)
    def signed(xp, x, *, value: Scalar):
        return xp.full(x.shape, np.copysign(len(repr(value)), value), x.dtype)

    x = ox.tensor([0.0])
    assert [signed(x, value=each).item() for each in (0, 0.0, -0.0, False)] == [1, 3, -4, 5]


def test_tensors_as_attributes_may_come_in_any_order_and_inputs_by_name():
    x, one, two = ox.tensor(np.ones((2, 3, 4))), ox.tensor(1), ox.tensor(2)
    assert flatten(x, stop=two, start=one).shape == flatten(x, start=one, stop=two).shape == (2, 12)
    bias = ox.tensor(np.zeros(4), requires_grad=True)
    layer_norm(x, bias=bias).sum().backward()
    assert bias.grad.tolist() == [6] * 4


def test_errors_are_still_explained():
    x = ox.tensor(np.ones(2, "int8"))
    x + x, x + 1
    with pytest.raises(ox.OpscopeError, match="add failed"):
        x + ox.tensor(np.ones(3, "int8"))
    with pytest.raises(ox.OpscopeError, match="1000 does not fit int8"):
        x + 1000


def test_the_tape_and_a_trace_still_see_the_op():
    for _ in range(2):
        w, scale = ox.tensor(floats(1, 2), requires_grad=True), ox.tensor(floats(3, 4))
        loss = (w * scale * 2).sum()
        scale += 1
        loss.backward()
        assert_same(w.grad, floats(6, 8))
    assert [event.kind for event in ox.trace(lambda: scale * scale).events] == ["kernel"]


def test_a_kernel_that_is_registered_later_is_used():
    @define(shape=lambda x: x)
    def probe(xp, x):
        return x + 1

    x = ox.tensor(floats(1))
    assert [probe(x).item() for _ in range(2)] == [2, 2]
    x + x
    register_kernel("probe", "cpu", "float32")(lambda xp, x: x + 5)
    assert not DECISIONS
    assert probe(x).item() == 6


def test_threads_can_use_one_decision_at_once():
    def work(number):
        x = ox.tensor(np.full((120, 120), float(number)))
        return [(x @ x)[0, 0].item() for _ in range(10)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[120.0 * n * n] * 10 for n in range(4)]


def test_a_kernel_whose_context_is_busy_runs_in_another():
    x = ox.tensor([1.0, 2.0])
    DECISIONS.clear()
    x[0]
    [decision] = DECISIONS.values()
    inside = decision.kernel.func  # the `run` of that context
    assert inside(lambda: x[1]).item() == 2
    with pytest.raises(ox.OpscopeError, match="getitem failed: index 2"):
        inside(lambda: x[2])
