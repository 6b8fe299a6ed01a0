"""When a function is captured again, and what it says of its source."""

import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opscope as ox
from tests.helpers import events, floats
from tests.sources import run_cell


def captures(call):
    return [event.reason for event in events(ox.trace(call), "capture")]


def test_constants_are_keyed_by_type_and_value():
    static, x = ox.to_static(lambda x, k: x * k), np.array([True, False])
    for k in (1, True, 1.0, 0.0, -0.0):
        assert (static(x, k).dtype, static(x, k).tobytes()) == ((x * k).dtype, (x * k).tobytes())
    assert captures(lambda: [static(x, k) for k in (1, True, 1.0)]) == []


def test_a_frozen_and_then_a_trainable_tensor():
    static = ox.to_static(lambda w: (w * w).sum())
    frozen, trainable = (ox.tensor([3.0], requires_grad=each) for each in (False, True))
    assert not static(frozen).requires_grad
    static(trainable).backward()
    assert trainable.grad == 6 and type(static(np.ones(1))) is np.float64


def test_a_trace_says_why_a_function_was_captured_again():
    cells = run_cell("k = 2\ndef f(x, p=1): return x * k")
    static, x = ox.to_static(cells["f"]), floats(1)
    assert captures(lambda: static(x)) == ["Captured f: this is its first call."]
    assert captures(lambda: static(x + 1, p=1)) == []
    cells["k"] = 3
    assert captures(lambda: static(x)) == ["Captured f again: k was 2 and is now 3."]
    [reason] = captures(lambda: static(floats(1, 2)))
    assert "the argument x was float32[1] and is now float32[2]" in reason


def test_globals_closures_and_attributes_are_watched():
    cells = run_cell(
        """
        k, table, sizes = 1, np.ones(2), {"a": [1]}
        class Model:
            shared = 1
            def __init__(self):
                self.k, self.layers = 1, [{"w": np.ones(2)}]
            def __call__(self, x, extra=np.zeros(2)):
                return x * self.k * self.shared * self.layers[0]["w"] + extra
        def make():
            c = 1
            def f(x, model):
                return model(x) * k * table * sizes["a"][0] * c * getattr(config, "k", 1)
            def change(): nonlocal c; c = 2
            return f, change
        """
    )
    cells["config"] = types.SimpleNamespace()
    (plain, change_closure), model = cells["make"](), cells["Model"]()
    static = ox.to_static(plain)
    changes = [
        (change_closure, 1),
        (lambda: cells.update(k=3), 1),
        (lambda: cells["sizes"]["a"].insert(0, 5), 1),
        (lambda: setattr(model, "k", 7), 1),
        (lambda: setattr(cells["Model"], "shared", 2), 1),
        (lambda: setattr(cells["config"], "k", 2), 1),
        (lambda: cells["table"].fill(4), 0),
        (lambda: cells.update(table=np.full(2, 6.0)), 0),
        (lambda: model.layers[0].update(w=np.full(2, 0.5)), 0),
        (lambda: cells["Model"].__call__.__defaults__[0].fill(1), 0),
        (lambda: cells.update(table=np.ones((2, 2))), 1),
    ]
    static(np.ones(2), model)
    for change, recaptures in changes:
        change()
        trace = ox.trace(static, np.ones(2), model)
        np.testing.assert_array_equal(trace.outputs, plain(np.ones(2), model))
        assert trace.counts["capture"] == recaptures


def test_a_global_tensor_is_trained_without_a_new_capture():
    w = ox.tensor(1.0, requires_grad=True)
    static = ox.to_static(lambda x: w * x)

    def step():
        (3 * static(np.float64(2)) + static(np.float64(5))).backward()
        with ox.no_grad():
            w.__isub__(w.grad)
        w.grad = None

    assert len(captures(lambda: [step(), step()])) == 1 and w == -21
    program = static.program(np.float64(2))
    assert list(program.feeds) == ["x"] and ox.Executor(program).run({"x": 2}) == [-42]


def test_python_side_effects_happen_at_capture_unless_the_function_reads_them():
    cells = run_cell(
        """
        calls, count, counts, step = [], 0, {"n": 0}, 0
        def quiet(x):
            global count
            calls.append(1); count += 1; counts["n"] += 1
            return x
        def stepping(x):
            global step
            step += 1
            return x * step
        """
    )
    quiet, stepping = ox.to_static(cells["quiet"]), ox.to_static(cells["stepping"])
    assert [stepping(quiet(np.float64(1))) for _ in range(3)] == [1, 2, 3]
    assert (cells["calls"], cells["count"], cells["counts"]) == ([1], 1, {"n": 1})


def test_the_cache_is_bounded():
    static = ox.to_static(lambda x, k: x + k)
    assert [static(np.int64(0), k) for k in range(40)] == list(range(40))
    assert len(captures(lambda: [static(np.int64(0), k) for k in (39, 0)])) == 1


def test_four_threads_call_one_function():
    @ox.to_static
    def power(x, n):
        y = x
        for _ in range(n):
            y = y * x
        return y

    def work(number):
        for n in range(20):
            x = ox.tensor(float(number), requires_grad=True)
            power(x, np.int64(n % 3)).backward()
            assert x.grad == (n % 3 + 1) * number ** (n % 3)
            assert power(np.full(number, 2.0), np.int64(1)).tolist() == [4] * number

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))


@ox.to_static
def doubled(x, i):
    y = np.tanh(x)
    if y.sum() > 0:
        y = y * 2
    z = y
    return z[i]


def test_values_carry_the_user_s_names_and_ops_their_lines():
    trace = ox.trace(doubled, floats(1, 1), np.int64(0))
    assert "%y = tanh(%x)" in str(trace.program) and "%y.1 = multiply(%y" in str(trace.program)
    assert events(trace, "branch")[0].source.text == "if y.sum() > 0:"
    assert str(trace.why("y")).count("defined by") == 3 and "%y.2" in str(trace.why("z"))
    with pytest.raises(IndexError, match=r"line \d+: return z\[i\]"):
        doubled(floats(1, 1), np.int64(5))
    assert "_ox.if_(" in doubled.source and "nonlocal y" in doubled.source


def test_keywords_and_wrong_calls():
    static = ox.to_static(place="sim:0", mode="parallel", passes=[])(doubled)
    assert ox.trace(static, floats(1, 1), i=np.int64(0)).waits == 1
    assert static.executor(floats(1, 1), np.int64(0)).stages.names == ["input", "lower"]
    with pytest.raises(TypeError, match="missing a required argument: 'i'"):
        static(floats(1))
    for mistake in (lambda: ox.to_static(3), lambda: ox.to_static(plac="cpu"), lambda: static.pool):
        with pytest.raises(ox.OpscopeError):
            mistake()


@pytest.mark.parametrize(
    "body",
    [
        "counts['t'] += 1; return x * counts['t']",
        "log.append(1); return x * len(log)",
        "return x * next(batches)[0]",
    ],
)
def test_a_function_that_reads_what_it_changes_is_never_frozen(body):
    cells = run_cell(f"counts, log, batches = {{'t': 0}}, [], iter(np.c_[1:9])\ndef f(x): {body}")
    static = ox.to_static(cells["f"])
    assert [static(np.int64(1)) for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize(
    "expression", ["[x * w for w in net][0]", "x * net[0]", "x * copy.deepcopy(plain).layers[0]"]
)
def test_what_code_that_is_not_rewritten_reads_is_watched_too(expression):
    cells = run_cell(
        f"""
        import copy
        class Plain:
            def __init__(self): self.layers = [np.ones(1)]
        class Net(Plain):
            def __iter__(self): return iter(self.layers)
            def __getitem__(self, i): return self.layers[i]
        net, plain = Net(), Plain()
        def f(x): return {expression}
        """
    )
    static = ox.to_static(cells["f"])
    assert static(np.ones(1)) == 1 and captures(lambda: static(np.ones(1))) == []
    for name in ("net", "plain"):
        cells[name].layers[0].fill(3)
    assert static(np.ones(1)) == 3
