import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import opscope as ox
from opscope.core.errors import AliasError, GradientError
from tests.differences import check_gradients
from tests.helpers import ACCELERATORS, assert_same, events, everywhere, floats
from tests.sources import function_from


def leaf(*numbers, place="cpu", dtype="float32"):
    return ox.tensor(numbers, dtype, place, requires_grad=True)


@everywhere
def test_a_cast_is_shown_reused_and_never_stale(place):
    source = floats(1, 2)
    w, x = ox.tensor(source, place=place), ox.tensor([10.0, 10.0], place=place)

    def work():
        nonlocal w
        results = [w * x, w * x]
        source[:] = 0
        w += 1
        return [*results, w * x]

    trace = ox.trace(work)
    assert [each.tolist() for each in trace.outputs] == [[10, 20], [10, 20], [20, 30]]
    kinds = [event.kind for event in trace.events if event.kind != "kernel"]
    assert kinds == ["transform", "reuse", "transform"]
    assert trace.events[0].source.text == "results = [w * x, w * x]"
    assert trace.peak_bytes >= 48


@pytest.mark.parametrize("place", ACCELERATORS)
def test_an_update_by_a_kernel_that_only_the_cpu_has_arrives_on_the_device(place):
    counter = ox.tensor([1, 1], place=place)
    for _ in range(3):
        np.cumsum(counter, out=counter)
    assert (counter.tolist(), counter.place) == ([1, 4], place)


WRITES = """
y = x * 1; z = y; y += 1; return z
y = x * 1; y[0] += 1; y[1, 1:] *= y[0, 0]; return y
s = x.sum(); t = s; s += 1; return t, s
y = x.astype("float32"); y += x; return y
y = x * 1; row = y[0]; row += 1; return y, row
y = x * 1; row = y[0]; y *= 2; return row
y = x * 1; y[0][1] = 7; y.T[2] -= 1; return y
y = x * 1; row = y[0]; y[0] = y[1]; y[1] = row; return y
y = x * 1; y[0, 0], y[1, 1] = y[1, 1], y[0, 0]; return y
y = x * 1; y[[0, 1]] = y[[1, 0]]; y[y > 4] = 0; y[:, [0, 0]] += 1; return y
y = x * 1; v = y[:, ::-1][1:].T; v[0] = x[0, 0] ** 2; return y, v
y = x * 1; c = y.copy(); f = y.flatten(); y.fill(3); return c, f, y
y = x * 1; e = y[0, 0]; y[0, 0] = 9; return e
y = (x * 1).reshape(3, 2); row = y[0]; y[0, 0] = 5; return y, row
y = -x; y.sort(axis=0); np.multiply(y, 2, out=y); np.add.at(y, ([0, 0], [1, 1]), x[0, :2]); return y
y = x * 1; v = np.expand_dims(np.flip(y, 0), 1); v[0] = 0; return y
y = x * 1; [row.__imul__(2) for row in y]; return y
"""


@everywhere
@pytest.mark.parametrize("body", WRITES.strip().splitlines())
def test_writes_and_views_behave_as_in_numpy(body, place):
    f, x = function_from(f"def f(x): {body}"), np.arange(1.0, 7).reshape(2, 3)
    results, expected = f(ox.tensor(x, place=place)), f(x)
    for result, wanted in zip(
        *(r if isinstance(r, tuple) else [r] for r in (results, expected)), strict=True
    ):
        assert_same(result, wanted)
    if "float32" not in body and "> 4" not in body:
        check_gradients(f, f, [x], place)


def test_after_a_write_to_what_may_be_a_view_the_other_side_raises():
    for write_to_the_view in (True, False):
        base = ox.tensor(np.zeros((2, 2)))
        flat = base.reshape(-1)
        written, other = (flat, base) if write_to_the_view else (base, flat)
        written += 1
        assert written.sum() == 4
        with pytest.raises(AliasError, match="copy"):
            other.sum()


def test_a_broadcast_view_is_read_only_and_an_integer_array_takes_no_floats():
    with pytest.raises(ox.OpscopeError, match="read-only"):
        np.broadcast_to(ox.tensor([1]), (2, 2))[0] = 1
    counts = ox.tensor([1, 2])
    with pytest.raises(TypeError, match="cannot be written"):
        counts += 0.5
    assert counts.tolist() == [1, 2]


@everywhere
def test_python_s_own_questions(place):
    t = ox.tensor([[1.5, 2.5]], place=place)
    assert (len(t), float(t[0, 0]), int(t[0, 1]), bool(t.sum() > 3)) == (1, 1.5, 2, True)
    assert (f"{t.mean():.2f}", [float(x) for x in t[0]], 2.5 in t) == ("2.00", [1.5, 2.5], True)
    assert f"{t[0, 0]}" == "1.5"
    assert "abc"[ox.tensor(1, place=place)] == "b" and place in repr(t)
    assert len(set(ox.tensor([1, 1, 2], place=place))) == 2 and t in {t: "state"}
    with pytest.raises(ValueError, match=r"shape \[1, 2\]"):
        bool(t)
    for twin in (copy.deepcopy(t), copy.copy(t), pickle.loads(pickle.dumps(t))):
        twin += 1
        assert (twin.place, t.tolist()) == (place, [[1.5, 2.5]])


def test_reading_a_device_s_number_is_a_wait():
    assert ox.trace(lambda: bool(ox.tensor(1, place="sim:0") > 0)).waits == 1


@everywhere
def test_gradients_accumulate_have_their_tensor_s_dtype_and_can_be_reset(place):
    w = leaf(1, 2, place=place)
    assert w.grad is None
    (w * ox.tensor([3.0, 4.0])).sum().backward()
    (w * np.array([2 + 3j, 4 + 5j])).sum().backward()
    assert (w.grad.dtype, w.grad.place, w.grad.tolist()) == (np.float32, place, [5, 8])
    with ox.no_grad():
        w -= 0.5 * w.grad
    w.grad = None
    (w * w).sum().backward()
    assert w.requires_grad and w.grad.tolist() == [-3, -4]


def test_a_gradient_goes_back_to_its_tensor_s_place():
    w = leaf(1, 2)
    (w.to("sim:1") * w * ox.tensor(1.0, place="sim:0")).sum().backward()
    assert (w.grad.place, w.grad.tolist()) == ("cpu", [2, 4])


def test_two_leaves_never_share_one_gradient():
    a, b = leaf(1), leaf(1)
    (a + b).backward()
    a.grad *= 5
    assert (a.grad, b.grad) == (5, 1)


def test_a_saved_tensor_that_is_changed_gives_the_gradient_of_its_original_values():
    w, factor = leaf(1), floats(3)
    y = np.exp(w)
    loss = (y * factor * w).sum()
    with ox.no_grad():
        y *= 5
        w += 1
    factor[0] = 0
    loss.backward()
    assert_same(w.grad, floats(6 * np.e))


def test_a_chain_of_100_000_ops():
    w = y = leaf(1)
    for _ in range(100_000):
        y = +y
    y.backward(retain_graph=True)
    del y
    assert w.grad == 1


def test_a_dropped_graph_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        y = np.exp(leaf(1))
        saved, loss = weakref.ref(y._payload), (y * y).sum()
        del y
        assert saved() is not None
        del loss
        assert saved() is None
    finally:
        gc.enable()


def test_a_second_backward_needs_retain_graph():
    w = leaf(3)
    loss = w * w
    loss.backward(retain_graph=True)
    loss.backward()
    with pytest.raises(GradientError, match="retain_graph"):
        (loss + w).backward()
    assert w.grad == 12


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda w: w.__iadd__(1), "no_grad"),
        (lambda w: w[0:1].__iadd__(1), "no_grad"),
        (lambda w: (w * 2).backward(), r"\.sum\(\) first"),
        (lambda w: w.detach().sum().backward(), "requires_grad=True"),
        (lambda w: ox.tensor([1], requires_grad=True), "Only floats"),
        (lambda w: np.i0(w), "would lose a gradient"),
        (lambda w: np.zeros(2).__iadd__(w), "would lose a gradient"),
        (lambda w: w + np.ones(3), r"test_tensors|np\.ones\(3\)"),
        (lambda w: w[1.5], "An index is an integer"),
        (lambda w: w[np.ones(3, bool)], "does not fit"),
    ],
)
def test_a_mistake_is_explained_and_loses_nothing(mistake, message):
    w = leaf(1, 2)
    with pytest.raises(ox.OpscopeError, match=message):
        mistake(w)
    assert w.tolist() == [1, 2] and w.grad is None


@everywhere
def test_a_function_with_no_op_falls_back_to_numpy(place):
    t, w = ox.tensor([[2.0, 1], [1, 3]], place=place), leaf(2, 1, 2)
    assert (np.polyder(t[0]).tolist(), np.polyder(t[0]).place) == ([2], place)
    assert_same(np.linalg.eigh(t).eigenvalues, np.linalg.eigvalsh(t.numpy()))
    assert np.packbits(w > 1).tolist() == [0b10100000]
    with ox.no_grad():
        assert np.polyder(w).tolist() == [4, 1]
    plain = np.ones(2)
    np.put(plain, [1], t[1, 1])
    assert plain.tolist() == [1, 3]


def test_a_trace_of_backward_holds_its_kernels_and_a_failure_keeps_the_trace():
    w = leaf(1, 2)
    trace = ox.trace(lambda: np.sin(w).sum().backward())
    assert [e.facts["op"] for e in events(trace, "kernel")] == [
        "sin",
        "sum",
        "broadcast_like",
        "cos",
        "multiply",
    ]
    with pytest.raises(ox.OpscopeError) as caught:
        ox.trace(lambda: np.exp(w) @ np.ones(3))
    assert [event.kind for event in caught.value.trace.events][::2] == ["kernel", "error"]


@pytest.mark.parametrize("data", [[True, np.int32(2)], [np.int32(2), 1], [[1], [2]], [True]])
def test_a_list_gets_the_dtype_that_numpy_gives_it(data):
    assert ox.tensor(data).dtype == np.array(data).dtype
