"""The Python of a kernel gives NumPy's numbers after every step. This needs no llvmlite."""

import itertools
import sys

import numpy as np
import pytest

import opscope as ox
from opscope.loops.schedules import STEPS, Target
from tests.capture.agreement import check_call, leaves
from tests.native import algorithms
from tests.native.rigs import as_python

_numbers = np.random.default_rng(0)


def drawn(*shape):
    return _numbers.uniform(-1, 1, shape).astype("float32")


def plain(function):
    return lambda *arguments: [np.asarray(each) for each in leaves(function(*arguments))]


WEIGHT = ox.tensor(drawn(3, 19))
KINDS = {
    "elementwise": (
        lambda x, y: np.where(x.T > 0, np.exp(x.T), y // 0.25),
        drawn(19, 3),
        drawn(19),
    ),
    "integers": (lambda x: (x % 3 << 2) - x // -2, np.arange(-9, 12, dtype="int8")),
    "counts": (lambda x: ((x > 0).sum(0) + x.sum(0)).astype("int64"), np.int8([[99] * 5] * 3)),
    "rows": (lambda x: ox.nn.softmax(ox.nn.layer_norm(x)), drawn(3, 21)),
    "columns": (lambda x: (x * x).sum(0) + x.argmax(0), drawn(5, 19)),
    "product": (lambda x, w: np.tanh(x @ w + 1), drawn(7, 3), drawn(19, 3).T),
    "weight": (lambda x: x @ WEIGHT, drawn(7, 3)),
    "convolution": (lambda *x: ox.nn.conv2d(*x, padding=1), drawn(1, 2, 2, 3), drawn(5, 2, 2, 2)),
    "depthwise": (
        lambda *x: ox.nn.conv2d(*x, padding=1, groups=5),
        drawn(1, 5, 3, 3),
        drawn(5, 1, 2, 3),
    ),
    "pooling": (lambda x: ox.nn.max_pool2d(x, 3, 2, 1), drawn(1, 5, 4, 4)),
    "loop": (algorithms.shortest_paths, drawn(5, 5), np.int64(2)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_step_gives_the_same_numbers(kind):
    function, *arguments = KINDS[kind]
    targets = [Target(16, 16, True), Target(32, 16, True), Target(64, 32, True)]
    # The first step does not depend on the target.
    ways = [(targets[0], None), (targets[0], STEPS[0]), *itertools.product(targets, STEPS[1:])]
    for target, until in ways:
        with as_python(target, until) as counts:
            static = ox.to_static(function, mode="native")
            check_call(plain(static), plain(function), *arguments)
        assert counts["launches"]


@pytest.mark.parametrize("call", algorithms.CALLS, ids=lambda call: call[0].__name__)
def test_whole_loops(call):
    with as_python(Target()) as counts:
        check_call(ox.to_static(call[0], mode="native"), *call)
    assert counts["launches"]


def test_without_llvmlite_the_error_comes_at_once_and_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    program = ox.parse("%x = data() : float32[2]  fetch(%x)")
    for make in (ox.Executor, ox.to_static):
        with pytest.raises(ox.OpscopeError, match=r"pip install .opscope\[native\]"):
            make(program, mode="native")
