"""A value that leaves the tape unasked gives the true gradient or a warning. A log gives none."""

import copy
import gc
import importlib.util
import linecache
import logging
import math
import pickle
import threading
import tracemalloc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opscope as ox
from opscope.protocol import escapes
from tests.differences import loss_of, numeric_gradient, weights_for
from tests.eager import idioms
from tests.helpers import everywhere, in_every_mode

pytestmark = pytest.mark.filterwarnings("error::opscope.GradientWarning")
X = np.array([0.31, 0.83, 0.57])


def leaf(place="cpu"):
    return ox.tensor(X, place=place, requires_grad=True)


def warnings_of(loss, **keywords):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loss.backward(**keywords)
    return [each for each in caught if each.category is ox.GradientWarning]


def source_of(idiom):
    return linecache.getline(idioms.__file__, idiom.__code__.co_firstlineno).strip()[10:-1]


def outcome(idiom, place):
    """Return whether the gradient is that of finite differences, and the warnings."""

    def function(x):
        return [idiom(x), x * x]

    x = leaf(place)
    caught = warnings_of(loss_of(function(x), weights_for(function(X))))
    return np.allclose(x.grad, numeric_gradient(function, [X], 0), 1e-5, 1e-5), caught


@everywhere
@pytest.mark.parametrize("idiom", idioms.RIGHT, ids=source_of)
def test_an_idiom_that_loses_nothing_is_right_and_quiet(idiom, place):
    assert outcome(idiom, place) == (True, [])


@everywhere
@pytest.mark.parametrize("idiom", idioms.ESCAPING, ids=source_of)
def test_an_idiom_warns_at_its_own_line_just_if_it_is_wrong(idiom, place):
    is_right, caught = outcome(idiom, place)
    assert is_right != bool(caught)
    for each in caught:
        assert each.filename == idioms.__file__
        text = linecache.getline(each.filename, each.lineno).strip()
        assert f"line {each.lineno}: {text}" in str(each.message)


def test_each_line_is_named_once_with_what_to_write():
    w, out = leaf(), np.zeros(3)
    h = w * w
    for i in range(3):
        out[i] = h[i]
    scale = math.sqrt(h.sum())
    first, second = (str(each.message) for each in warnings_of((w * out * scale).sum()))
    assert "out[i] = h[i]" in first
    assert "math.sqrt(h.sum())" in second
    assert all(advice in first for advice in ("np.zeros_like(t)", "np.stack", "t.item()"))


def test_an_installed_library_is_blamed_on_the_line_that_called_it(tmp_path):
    path = tmp_path / "site-packages" / "special.py"
    path.parent.mkdir()
    path.write_text("import numpy\ndef softmax(x):\n    return numpy.exp(numpy.asarray(x))\n")
    spec = importlib.util.spec_from_file_location("special", path)
    spec.loader.exec_module(special := importlib.util.module_from_spec(spec))
    w = leaf()
    with pytest.warns(ox.GradientWarning, match=r"special\.softmax\(w\)"):
        (special.softmax(w) * w).sum().backward()


def test_as_an_error_it_leaves_the_gradient_alone():
    w = leaf()
    with pytest.raises(ox.GradientWarning):
        (w * float(w[0])).sum().backward()
    assert w.grad is None


def test_a_result_from_numpy_that_is_no_array_is_an_escape():
    w = leaf()
    line = np.polyadd(np.poly1d([1.0]), w)
    assert warnings_of((w * line(2.0)).sum())


def test_what_is_asked_for_or_shares_no_leaf_is_quiet():
    w, other = leaf(), leaf()
    h = (w * w).sum()
    constants = [h.item(), h.numpy(), float(h.detach()), float(other.sum()), np.sum(other.tolist())]
    with ox.no_grad():
        constants += [float(h), np.asarray(w)[0], copy.deepcopy(w).sum()]
    logging.LogRecord("", 0, "", 0, "%.3f", (h,), None).getMessage()
    w.grad = 0.1 * w
    assert not warnings_of(h * sum(constants))


LOGS = {
    "the loss": lambda w, error, loss: float(loss),
    "its root": lambda w, error, loss: math.sqrt(loss),
    "a measure": lambda w, error, loss: float(abs(error).mean()),
    "the errors": lambda w, error, loss: np.asarray(error),
    "the weights": lambda w, error, loss: (w.tolist(), float(np.linalg.norm(w))),
}


@pytest.mark.parametrize("log", LOGS.values(), ids=LOGS)
@pytest.mark.parametrize("retain", [False, True])
@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("static", [False, True])
def test_a_log_never_warns_in_any_step(log, retain, is_late, static):
    def forward(w):
        return w - 1, np.sum((w - 1) ** 2)

    w, forward = leaf(), ox.to_static(forward) if static else forward
    for _ in range(3):
        error, loss = forward(w)
        is_late or log(w, error, loss)
        assert not warnings_of(loss, retain_graph=retain)
        is_late and log(w, error, loss)
        with ox.no_grad():
            w -= 0.1 * w.grad
        float(loss)


@pytest.mark.parametrize("retain", [False, True])
def test_logs_are_quiet_while_gradients_pile_up(retain):
    w, waiting, log = leaf(), [], []
    for k in range(3):
        part = (w * k).sum()
        loss = part + 1
        log += [float(part), float(loss)]
        assert not warnings_of(loss, retain_graph=retain)
        log.append(float(loss))
    for k in range(3):
        waiting.append((w * k).sum())
        log.append(float(waiting[-1]))
    assert not any(map(warnings_of, waiting))


def test_a_checkpoint_or_a_copy_that_trains_alone_is_quiet():
    w = leaf()
    for _ in range(2):
        copies = [copy.deepcopy(w), pickle.loads(pickle.dumps(w)), ox.tensor(w, requires_grad=True)]
        assert not any(warnings_of((each * each).sum()) for each in [*copies, w])
    assert all(np.allclose(each.grad, 2 * X) for each in copies)


def test_every_step_that_loses_a_gradient_warns_and_no_later_one():
    w = leaf()
    for loses in (True, True, False, True, False):
        scale = math.exp(w[0]) if loses else np.exp(w[0])
        assert len(warnings_of((w * scale).sum())) == loses


def test_the_backward_of_an_earlier_loss_does_not_hide_it():
    w = leaf()
    first = w.sum()
    second = w.sum() * float(w[0])
    assert not warnings_of(first)
    assert warnings_of(second)


@everywhere
@in_every_mode
def test_the_loss_or_the_value_may_come_from_a_static_function(place, mode):
    w = leaf(place)
    f = ox.to_static(lambda w, scale: (w * scale).sum(), mode=mode)
    assert warnings_of(f(w, np.array([w[0], w[1], 1.0])))
    assert warnings_of(w.sum() * float(f(w, X)))
    g = ox.to_static(lambda: (w * w).sum(), mode=mode)
    g.program()
    loss = g()
    float(loss)
    assert not warnings_of(loss)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99), st.booleans()), max_size=8))
def test_a_random_computation_is_right_or_warned_of(steps):
    def function(x):
        values = [x[0], x[1], x[2]]
        for a, b, escaping in steps:
            sine = math.sin if escaping else np.sin
            values.append(sine(values[a % len(values)]) * values[b % len(values)])
        return values[-1]

    is_right, caught = outcome(function, "cpu")
    assert is_right or caught
    assert bool(caught) == any(escaping for *_, escaping in steps)


def test_a_note_keeps_no_graph_or_leaf_and_notes_do_not_pile_up():
    w = leaf()

    def run(trips):
        for trip in range(trips):
            float((w * w).sum() + leaf().sum())
            if trip == 20:
                warnings_of(w.sum())

    gc.disable()
    tracemalloc.start()
    try:
        run(50)
        before = tracemalloc.get_traced_memory()[0]
        run(600)
        assert tracemalloc.get_traced_memory()[0] - before < 30_000
    finally:
        tracemalloc.stop()
        gc.enable()
    node = weakref.ref(w._edge.node)
    w = None
    assert node() is None


def test_a_loop_that_converts_in_each_trip_walks_each_node_once(monkeypatch):
    class Counted(weakref.WeakSet):
        def add(self, node):
            visits.append(node.name)
            super().add(node)

    visits, h = [], leaf()
    monkeypatch.setattr(escapes, "WeakSet", Counted)
    for _ in range(100):
        h = np.tanh(h)
        float(h.sum())
    assert len(visits) == 201


def test_threads_that_log_their_own_losses_are_quiet():
    w, barrier = leaf(), threading.Barrier(4, timeout=30)

    def train(number):
        for _ in range(20):
            for turn in range(4):  # so that each loss is made after another thread's log
                if turn == number:
                    loss = w.sum() * 1
                    float(loss)
                barrier.wait()
            loss.backward()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(train, range(4)))
    assert w.grad.tolist() == [80] * 3


def test_an_escape_in_a_worker_thread_is_seen():
    w = leaf()
    with ThreadPoolExecutor(2) as pool:
        parts = list(pool.map(lambda i: math.exp(w[i]), range(3)))
    assert warnings_of((w * parts).sum())
