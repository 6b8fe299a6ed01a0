"""A write to a part of a Tensor, and backward through many, cost only the part. Nobody can tell."""

import copy
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opscope as ox
from opscope.dispatch.registry import DECISIONS
from tests.differences import check_gradients
from tests.helpers import assert_same, everywhere

ON_THE_HOST = pytest.mark.parametrize(
    "place", ["cpu", "sim:0"]
)  # where tracemalloc sees the memory


def bytes_allocated(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


WRITES = [
    "cache[i] = row",
    "cache[i, 2] = 7",
    "cache[i : i + 2, ::2] = row[::2]",
    "cache[i] += row",
    "cache[i, 1] *= 2",
    "cache[i][3:] = 1",
    "cache[i].fill(3)",
    "cache[[i, 9]] = row",
    "cache[[i, 9]] -= row",
    "cache[row[:1].astype(int)[0] + i] = row",
    "cache[i] = np.tanh(cache[: i + 1].sum(0)) + row",
    "np.add.at(cache, [i, i], row)",
]


@ON_THE_HOST
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("how", ["plain", "taped", "leaf"])
def test_a_write_copies_no_more_than_its_part(write, how, place):
    code, expected, row = compile(write, "write", "exec"), np.ones((10_000, 8)), np.arange(8.0)
    cache = ox.tensor(expected, place=place, requires_grad=how == "leaf")
    ours = {"np": np, "cache": cache, "row": ox.tensor(row, None, place, how == "taped")}

    def step(i):
        if how == "leaf":
            with ox.no_grad():
                return exec(code, ours | {"i": i})
        exec(code, ours | {"i": i})

    step(0), step(1)
    assert bytes_allocated(lambda: step(2)) < expected.nbytes / 10
    for i in range(3):
        exec(code, {"np": np, "cache": expected, "row": row, "i": i})
    assert_same(cache, expected)


def in_a_scope(t):
    variable = ox.Scope().var("x")
    variable.set(t)
    return lambda: ox.tensor(0.0)._like(ox.Tensor(variable.owner))


def on_the_tape(t, function=np.multiply):
    w = ox.tensor(np.ones(t.shape), requires_grad=True)
    loss = function(w, t).sum()
    return lambda: loss.backward() or w.grad


HOLDERS = {
    "a copy": lambda t: t.copy().copy,
    "a deep copy": lambda t: copy.deepcopy(t).copy,
    "a detached one": lambda t: t.detach().copy,
    "a copy of a view": lambda t: t[::-1][::-1].copy().copy,
    "a copy of a reshaped one": lambda t: (lambda x: lambda: x.reshape(2, 2))(t.ravel().copy()),
    "a moved one": lambda t: t.to("sim:0").copy,
    "an array": lambda t: np.asarray(t).copy,
    "a view of an array": lambda t: np.asarray(t)[:].T.T.copy,
    "a memoryview": lambda t: memoryview(np.asarray(t)).tolist,
    "a result": lambda t: ox.to_static(lambda x: x[:].copy())(t).copy,
    "a scope": in_a_scope,
    "the tape": on_the_tape,
    "a view on the tape": lambda t: on_the_tape(t[:]),
    "a program's backward": lambda t: on_the_tape(t, ox.to_static(lambda w, t: w * t)),
}


@everywhere
@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_whatever_holds_the_old_data_keeps_it(holder, place):
    t = ox.tensor([[1.0, 2], [3, 4]], place=place) * 1
    read = holder(t)
    t[0] = 0
    t[[1], 1] = 9
    assert t.tolist() == [[0, 0], [3, 9]]
    assert np.asarray(read()).tolist() == [[1, 2], [3, 4]]


@everywhere
@pytest.mark.parametrize("dtype", ["float32", "complex64", "int8"])
def test_casts_and_moves_of_the_old_data_are_not_served(dtype, place):
    t, far = ox.tensor([1, 2], dtype, place), ox.tensor([0.0, 0.0], place="sim:1")
    for i in range(3):
        assert (far + t).tolist() == [1 + i, 2]
        t[0] = far[0] + 2 + i if i else 2
    assert t.place == place


def test_a_write_that_is_refused_changes_nothing():
    w, t = ox.tensor([1.0, 2.0], requires_grad=True), ox.tensor([[1.0, 2.0]])
    for target, key in ((w, 0), (w[:], [0]), (t, [0, 5]), (np.broadcast_to(t, (1, 2))[0], 0)):
        with pytest.raises(ox.OpscopeError):
            target[key] = 7
    assert [w.tolist()] == t.tolist() == [[1, 2]]


STEPS = [
    "o[i] = x[j] ** 2",
    "o[i] += o[j] * x[i]",
    "o[i] = o[j]",
    "o[i][j] = x[j, i]",
    "o[:, i] *= 0.5",
    "o[::-1] = o",
    "o[1:] = o[:-1]",
    "o[[i, j]] = np.sin(o[[j, j]])",
    "o.T[i] = x[j]",
    "np.add.at(o, [i, j], x[i])",
    "s = s + o[i, j] * x[j, i]",
    "s = s + np.take(x, [i, j], 1).sum() * o[i].sum()",
    "s = s + (o + x)[i].sum()",
    "kept = o.copy()",
    "kept = kept + o",
    "view = o[i]",
    "view += x[j]",
]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 1), st.integers(0, 1)), max_size=8),
    st.sampled_from(["cpu", "sim:0"]),
    st.sampled_from([1, 1 + 0.5j]),
)
def test_any_mixture_of_reads_and_writes_has_numpy_s_values_and_gradient(steps, place, scale):
    def function(x):
        names = {"np": np, "x": x, "o": x * 1, "s": x[0, 0], "kept": x}
        names["view"] = names["o"][0]
        for step, names["i"], names["j"] in steps:
            exec(step, names)
        return [names[name] for name in ("o", "s", "kept", "view")]

    x = np.array([[0.3, 0.8], [0.5, -0.4]]) * scale
    for ours, theirs in zip(function(ox.tensor(x, place=place)), function(x), strict=True):
        assert_same(ours, theirs)
    check_gradients(function, function, [x], place)


@everywhere
def test_backward_leaves_alone_what_it_was_given_and_can_run_twice(place):
    x = ox.tensor([1.0, 2.0, 3.0], place=place, requires_grad=True)
    other = ox.tensor([1.0, 1.0, 1.0], place=place, requires_grad=True)
    o, seed = x * 1, ox.tensor([1.0, 10.0, 100.0], place=place)
    o[0] = x[2]
    result = o + other
    for times in (1, 2):
        result.backward(seed, retain_graph=True)
        assert x.grad.tolist() == [0, 10 * times, 101 * times]
        assert other.grad.tolist() == [times, 10 * times, 100 * times]
    assert seed.tolist() == [1, 10, 100]


LOOPS = [
    "s = s + x[i].sum()",
    "s = s + x[[i, 0]].sum() + np.take(x, [i], 0).sum()",
    "o[i] = x[i] ** 2",
    "o[i] += x[i]",
    "o[i] = np.tanh(o[i - 1] @ x[:4] + x[i])",
    "o[[i]] = x[[i]]",
    "o[i, 0] = o[i - 1, 0] * x[i, 0]",
    "o[i] = x[i]; s = s + o[i, 1]",
]


@ON_THE_HOST
@pytest.mark.parametrize("loop", LOOPS)
def test_the_bytes_that_kernels_make_grow_with_the_trips_and_no_faster(loop, place):
    made = []

    def counted(kernel):
        def run(*data, **settings):
            result = kernel(*data, **settings)
            memory = [getattr(each, "_hidden", each) for each in (result, *data)]
            if not any(np.may_share_memory(memory[0], each) for each in memory[1:]):
                made.append(result.nbytes)
            return result

        return run

    def run(trips):
        made.clear()
        x = ox.tensor(np.ones((trips, 4)), place=place, requires_grad=True)
        names = {"np": np, "x": x, "o": np.zeros_like(x), "s": 0}
        exec(f"for i in range({trips}): {loop}", names)
        (names["s"] + names["o"].sum()).backward()
        return sum(made)

    DECISIONS.clear()
    run(4), run(40)
    for decision in DECISIONS.values():
        decision.kernel = counted(decision.kernel)
    try:
        assert 0 < run(40) < 11 * run(4)
    finally:
        DECISIONS.clear()
