"""Forks, Ctrl-C, threads and copies: what a notebook does to an executor besides running it."""

import copy
import functools
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import opscope as ox
from opscope.executor import last_users
from opscope.passes import lower
from tests.helpers import assert_same, everywhere, in_every_mode

X = np.linspace(-1, 1, 8)


def wide(x):
    return sum(np.tanh(np.sin(x + branch) * x) for branch in range(6))


FORKING = """
import multiprocessing, warnings
import opscope as ox
from tests.executor.test_processes import X, wide

warnings.simplefilter("ignore")  # Python warns of any fork in a process with threads
static = ox.to_static(wide, mode="parallel")

def check(generations):
    for function in (static, ox.to_static(wide, mode="parallel")):
        assert (function(X) == wide(X)).all()
    if generations:
        child = multiprocessing.get_context("fork").Process(target=check, args=[generations - 1])
        child.start()
        child.join(30 * generations)
        child.kill()
        assert child.exitcode == 0

check(2)
"""


def run_script(text):
    """In a process of its own, a hang ends in a failure."""
    root = Path(__file__).parents[2]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [root / "toolkit", root]))}
    subprocess.run([sys.executable, "-c", text], env=environment, check=True, timeout=100)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_parallel_run_works_after_a_fork():
    run_script(FORKING)


INTERRUPTING = """
import random, signal, time
import numpy as np
import opscope as ox
from tests.executor.test_processes import X, wide

program = ox.to_static(wide).program(X)
exe, static = ox.Executor(program, "{place}", "{mode}"), ox.to_static(program, mode="{mode}")
x, other = ox.tensor(X, requires_grad=True), ox.tensor(X + 1)
works = [lambda: exe.run({{"x": other}}), lambda: static(x)[0].sum().backward()]
is_armed, chooser = False, random.Random(0)

def interrupt(*arguments):
    if is_armed:
        raise KeyboardInterrupt

signal.signal(signal.SIGALRM, interrupt)
for work in works:
    work()
for number in range(300):
    try:
        try:
            is_armed = True
            # Every third time, Ctrl-C is held down: more of them strike during the clean-up.
            again = 0.5 if number % 3 else 4e-5
            signal.setitimer(signal.ITIMER_REAL, chooser.uniform(1e-5, 3e-3), again)
            while True:
                works[number % 2]()
        finally:
            is_armed = False
    except KeyboardInterrupt:
        is_armed = False
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert np.allclose(exe.run({{"x": X}})[0], wide(X)), number
    assert np.allclose(static(x)[0].numpy(), wide(X)), number
"""


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="this system has no interval timer")
@pytest.mark.parametrize(
    ("place", "mode"), [("cpu", "parallel"), ("sim:0", "parallel"), ("sim:0", "serial")]
)
def test_the_run_after_a_ctrl_c_at_any_moment_is_right(place, mode):
    run_script(INTERRUPTING.format(place=place, mode=mode))


@pytest.fixture
def busy_threads():
    """Threads take turns as often as they can, which brings a race out at once."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as pool:
        yield lambda work: list(pool.map(lambda _: [work() for _ in range(200)], range(4)))
    sys.setswitchinterval(before)


def total(w):
    return w.sum()


@pytest.mark.parametrize("function", [total, ox.to_static(total)], ids=["eager", "static"])
@pytest.mark.parametrize("shared", [False, True], ids=["own graphs", "one retained graph"])
def test_threads_add_up_their_gradients(busy_threads, function, shared):
    w = ox.tensor(np.ones(3), requires_grad=True)
    loss = function(w)
    busy_threads(lambda: (loss if shared else function(w)).backward(retain_graph=shared))
    assert w.grad.tolist() == [800] * 3


def repickled(thing):
    return pickle.loads(pickle.dumps(thing))


each_way = pytest.mark.parametrize("twin_of", [copy.deepcopy, repickled])


@each_way
@everywhere
@in_every_mode
def test_a_copy_of_an_executor_has_its_options_and_weights_of_its_own(twin_of, place, mode):
    program, feeds = ox.load(ox.example("while_with_if")), {"x": np.ones((2, 4)), "n": 3}
    passes = ["cse", functools.partial(lower)]
    exe = ox.Executor(program, place, mode, passes=passes, max_trips=5, last_users=last_users)
    name, weight = next(iter(program.parameters.items()))
    exe.scope.find_var(name).set(weight * 2)
    [expected], twin = exe.run(feeds), twin_of(exe)
    exe.scope.find_var(name).set(weight * 0)
    assert_same(twin.run(feeds)[0], expected)
    assert (repr(twin), twin.stages.names) == (repr(exe), exe.stages.names)
    with pytest.raises(ox.OpscopeError, match="max_trips"):
        twin.run(feeds | {"n": 6})
    assert str(twin_of(exe.program)) == str(exe.program)


@each_way
def test_a_copy_of_a_static_program_trains_apart(twin_of):
    model, x = (
        ox.to_static(ox.load(ox.example("mlp")), place="sim:0"),
        ox.tensor(np.ones((2, 8), "f4")),
    )
    [waiting], twin = model(x), twin_of(model)
    [y] = twin(x)
    y.sum().backward()
    assert_same(y, waiting)
    trained = [name for name, each in model.parameters.items() if each.requires_grad]
    assert trained and all(model.parameters[name].grad is None for name in trained)
    waiting.sum().backward()
    for name in trained:
        assert_same(twin.parameters[name].grad, model.parameters[name].grad)
        assert twin.parameters[name].place == "sim:0"


@ox.to_static
def decorated(x):
    return wide(x)


@each_way
@pytest.mark.parametrize(
    "static",
    [decorated, ox.to_static(wide, place="sim:0"), ox.to_static(decorated, mode="compiled")],
)
def test_a_copy_of_a_static_function_works(twin_of, static):
    static(X), static(ox.tensor(X, requires_grad=True))
    twin = twin_of(static)
    assert_same(twin(X), wide(X))
    assert repr(twin.executor(X)) == repr(static.executor(X))


class Model:
    def __init__(self):
        self.w = np.full(8, 2.0)
        self.kept = ox.to_static(self.plain)

    def plain(self, x):
        return x * self.w

    @ox.to_static
    def forward(self, x):
        return x * self.w


@each_way
def test_a_copy_of_a_model_with_static_methods_reads_its_own_weights(twin_of):
    model = Model()
    model.forward(X), model.kept(X)
    twin, method, kept = twin_of(model), twin_of(model.forward), twin_of(model.kept)
    model.w[:] = 0
    for function in (twin.forward, twin.kept, method, kept):
        assert_same(function(X), X * 2)
