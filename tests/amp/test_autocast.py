"""Autocast eagerly, captured and on loaded programs, against NumPy with the casts written out."""

import asyncio
import gc
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opscope as ox
from opscope.core.dtypes import as_dtype
from opscope.core.errors import CaptureError, InvalidArgumentError, InvalidTypeError
from opscope.ir.opdef import OPS
from opscope.ops.definition import define

PLACES = ["cpu", "sim:0"]
LOWS = ["bfloat16", "float16"]
X, W = np.random.default_rng(0).normal(0, 0.5, (2, 4, 4)).astype("float32")


def pair(place="cpu"):
    return ox.tensor(X, place=place), ox.tensor(W, place=place, requires_grad=True)


def model(x, w):
    hidden = np.tanh(x @ w) * 0.5
    return hidden, (np.exp(hidden @ w) ** 0.3).mean()


def by_hand(x, w, low):
    hidden = np.tanh(x.astype(low) @ w.astype(low)) * 0.5
    return hidden, (np.exp((hidden @ w.astype(low)).astype("float32")) ** 0.3).mean()


def outcome(function, place, *more):
    x, w = pair(place)
    *results, loss = function(x, w, *more)
    loss.backward()
    return [*results, loss, w.grad]


def assert_same(found, expected, tolerance=0.0):
    assert [x.dtype for x in found] == [x.dtype for x in expected]
    assert_close(found, expected, tolerance)


def assert_close(found, expected, tolerance):
    for one, other in zip(found, expected, strict=True):
        one, other = (np.asarray(ox.tensor(x).numpy(), "complex128") for x in (one, other))
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance * np.abs(other).max())


def inside(low):
    def function(x, w):
        with ox.autocast(low):
            return model(x, w)

    return function


def loaded(function):
    return ox.to_static(ox.parse(str(ox.to_static(function).program(X, W))))


WAYS = {
    "eager": inside,
    "decorator": lambda low: ox.autocast(low)(model),
    "inside a capture": lambda low: ox.to_static(inside(low)),
    "compiled": lambda low: ox.to_static(inside(low), mode="compiled"),
    "captured decorator": lambda low: ox.to_static(ox.autocast(low)(model)),
    "around a capture": lambda low: ox.autocast(low)(ox.to_static(model)),
    "around a program": lambda low: ox.autocast(low)(loaded(model)),
    "around an inlined program": lambda low: ox.to_static(ox.autocast(low)(loaded(model))),
    "through text": lambda low: loaded(inside(low)),
}


@pytest.mark.parametrize(("place", "low"), [("cpu", "bfloat16"), ("sim:0", "float16")])
@pytest.mark.parametrize("way", WAYS)
def test_it_gives_what_casts_written_by_hand_give(way, place, low):
    found = outcome(WAYS[way](low), place)
    assert [str(x.dtype) for x in found] == [low, "float32", "float32"]
    assert {x.place for x in found} == {place}
    assert_same(found, outcome(by_hand, place, low), 1e-6)


@pytest.mark.parametrize("low", LOWS)
def test_each_sort_of_op_gets_its_dtype(low):
    x, image = ox.tensor(X), ox.tensor(np.ones((1, 4, 4, 4), "float32"))
    with ox.autocast(low):
        y = x @ x
        narrow = [y, np.dot(x, x), np.einsum("ij,jk", x, x), ox.nn.conv2d(image, image, x[0, :1])]
        narrow += [X @ x, y * 2, y + y, ox.nn.relu(y), y.max(), y.T, np.concatenate([y, y])]
        wide = [np.exp(y), np.log(abs(y)), y**2, 2**y, y.sum(), y.mean(), y.var(), y.std(), y + x]
        wide += [y.cumsum(0), ox.nn.softmax(y), ox.nn.layer_norm(y), np.linalg.norm(y)]
        wide += [ox.nn.cross_entropy(y, [0, 1, 2, 3]), np.linalg.inv(y)]
    assert [str(each.dtype) for each in narrow] == [low] * len(narrow)
    assert [str(each.dtype) for each in wide] == ["float32"] * len(wide)
    assert (x @ x).dtype == "float32"


@pytest.mark.parametrize("dtype", ["float64", "int32", "complex64"])
def test_other_dtypes_are_left_alone(dtype):
    x, other = ox.tensor(X), ox.tensor(X * 9, dtype)
    with ox.autocast():
        found = [other @ other, x @ other, other.sum()]
    assert_same(found, [other @ other, x @ other, other.sum()])


def test_an_exponent_is_not_rounded_to_16_bits():
    y = ox.tensor([1000.0], "bfloat16")
    with ox.autocast():
        found = [y**0.3, ox.to_static(lambda y: y**0.3)(y)]
    assert_same(found, [np.float32([1000]) ** 0.3] * 2)


def test_blocks_nest_and_end_with_an_error():
    def function(x):
        with ox.autocast("bfloat16"):
            with ox.autocast(enabled=False):
                off = x @ x
            with ox.autocast("float16"):
                other = (x @ x) @ x.astype("bfloat16")
            return off, other, x @ x

    x = ox.tensor(X)
    for each in (function, ox.to_static(function)):
        assert [str(y.dtype) for y in each(x)] == ["float32", "float16", "bfloat16"]
    with pytest.raises(ZeroDivisionError), ox.autocast():
        _ = 1 / 0
    assert (x @ x).dtype == "float32"


def test_each_thread_and_task_has_its_own_state():
    x, block = ox.tensor(X), ox.autocast()
    with block, ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: x @ x).result().dtype == "float32"

    async def task(block):
        with block:
            await asyncio.sleep(0)
            return str((x @ x).dtype)

    async def all_three():
        return await asyncio.gather(task(block), task(ox.autocast("float16")), task(block))

    assert asyncio.run(all_three()) == ["bfloat16", "float16", "bfloat16"]


def test_a_method_can_be_decorated():
    class Layer:
        def __init__(self):
            self.w = ox.tensor(W)

        @ox.autocast("float16")
        def __call__(self, x):
            return x @ self.w if x.sum() > 0 else -x @ self.w

    layer, x = Layer(), ox.tensor(X)
    assert layer(x).dtype == "float16"
    assert_same([ox.to_static(lambda x: layer(x))(x), ox.to_static(layer)(x)], [layer(x)] * 2)


@pytest.mark.parametrize("low", LOWS)
@pytest.mark.parametrize("convert", [lambda f: f, ox.to_static])
def test_backward_follows_forward_wherever_it_is_called(convert, low):
    def function(x, w):
        with ox.autocast(enabled=False):
            return ((x @ w @ w).sum(),)

    with ox.autocast(low):
        assert_same(outcome(convert(function), "cpu"), outcome(function, "cpu"))
        within = outcome(convert(model), "cpu")
        found = outcome(convert(function), "cpu")
    assert_same(found, outcome(function, "cpu"))
    assert_same(within, outcome(by_hand, "cpu", low), 1e-6)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("convert", [lambda f: f, ox.to_static])
def test_a_forward_without_gradients_does_not_spoil_the_next(convert, place):
    (x, w), function = pair(place), convert(model)
    with ox.autocast():
        with ox.no_grad():
            function(x, w)
        function(x, w)[1].backward()
    assert_same([w.grad], outcome(by_hand, place, "bfloat16")[-1:], 1e-6)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("convert", [lambda f: f, ox.to_static, loaded])
def test_a_weight_is_cast_once_until_it_is_updated(convert, place):
    function, (_, w) = convert(lambda x, w: [x @ w]), pair(place)

    def call():
        x = ox.tensor(X, "bfloat16" if convert is not loaded else None, place)
        trace = ox.trace(function, x, w)
        [y] = trace.outputs
        events = [each for each in trace.events if "autocast" in each.reason.lower()]
        events = [each for each in events if each.kind != "capture"]
        assert events[-1].rejected == ["matmul in float32: it takes twice the bytes"]
        assert_same([y], [x.astype("bfloat16") @ w.detach().astype("bfloat16")])
        return events[-1].kind

    with ox.autocast():
        assert [call(), call()] == ["transform", "reuse"]
        with ox.no_grad():
            w -= 1
        assert [call(), call()] == ["transform", "reuse"]
    assert w.dtype == "float32"


def test_the_tape_keeps_the_narrow_copy_and_not_the_original():
    x, w = pair()
    hidden = x + 1
    original = weakref.ref(hidden._array)
    with ox.autocast():
        y = hidden @ w
    del hidden
    gc.collect()
    assert original() is None and y.requires_grad


def test_the_state_selects_the_program():
    function, (x, w) = ox.to_static(lambda x, w: x @ w), pair()
    blocks = [ox.autocast(enabled=False), ox.autocast(), ox.autocast("float16")]
    with ox.collect() as events:
        found = [str(block(function)(x, w).dtype) for block in blocks * 2]
    assert found == ["float32", "bfloat16", "float16"] * 2
    captures = [each.reason for each in events if each.kind == "capture"]
    assert len(captures) == 3
    assert "was under no autocast and is now under autocast to bfloat16" in captures[1]


def flow(x, w):
    steps, states = 0, []
    while steps < x.shape[0] - (x.sum() > 100):
        x = np.tanh(x @ w)
        states.append(x)
        steps += 1
    if x.sum() < 100:
        x = x @ w
    return (x.sum() + np.stack(states).mean(),)


@pytest.mark.parametrize("place", PLACES)
def test_where_paths_meet_a_narrow_float_is_widened(place):
    with ox.autocast("float16"):
        expected = outcome(flow, place)
        assert_same(outcome(ox.to_static(flow), place), expected, 4e-3)
    program = loaded(flow)
    with ox.autocast("float16"):
        found = outcome(program, place)
    assert_same(found, expected, 4e-3)
    assert float(found[0].detach()) != float(outcome(program, place)[0].detach())


def test_without_autocast_paths_must_still_agree():
    with pytest.raises(CaptureError, match="one dtype"):
        ox.to_static(lambda x: x.astype("float16") if x.sum() > 0 else x)(X)


@pytest.mark.parametrize("convert", [lambda f: f, ox.to_static])
def test_gradients_of_gradients(convert):
    def curvature(function):
        slope = ox.grad(lambda w, x: function(x, w)[1])
        return convert(ox.grad(lambda w, x: (slope(w, x) * x).sum()))(*pair()[::-1])

    def taped(function):
        x, w = pair()
        convert(function)(x, w)[1].backward(create_graph=True)
        slope, w.grad = w.grad, None
        (slope * x).sum().backward()
        return w.grad

    expected = curvature(lambda x, w: by_hand(x, w, "float16"))
    with ox.autocast("float16"):
        found = [curvature(model), taped(model)]
    assert_same(found, [expected] * 2, 2e-3)
    assert_same(found, [curvature(model)] * 2, 1e-2)


def test_a_saved_program_keeps_its_casts_and_their_reasons(tmp_path):
    ox.save(ox.to_static(inside("bfloat16")).program(X, W), path := tmp_path / "model.npz")
    executor = ox.Executor(ox.load(path))
    assert_same(executor.run({"x": X, "w": W}), by_hand(*pair(), "bfloat16"))
    reasons = [each.reason for each in executor.trace({"x": X, "w": W}).events]
    assert sum("Under autocast" in each for each in reasons) == 3


def test_a_static_program_can_be_pickled_after_a_call():
    program = ox.autocast()(loaded(model))
    expected = outcome(program, "cpu")
    assert_same(outcome(pickle.loads(pickle.dumps(program)), "cpu"), expected)


def test_a_program_keeps_what_16_bits_would_spoil():
    program = ox.parse("""
        %x = data() : float32[4, 4]
        %y = matmul(%x, %x)
        %bits = bit_cast(%y, dtype=int32)
        %tiny = constant(value=1e-12) : float32[]
        %z = multiply(%y, %tiny)
        fetch(%y, %bits, %z)""")
    y, bits, z = ox.Executor(ox.autocast("float16")(program)).run({"x": X})
    assert y.dtype == "float16"
    assert_same([bits, z], [y.astype("float32").view("int32"), y * np.float32(1e-12)])


@pytest.mark.parametrize("convert", [lambda f: f, ox.to_static])
@pytest.mark.parametrize(
    ("traits", "dtype"), [({"kind": "contraction"}, "float16"), ({}, "float32")]
)
def test_a_users_op_is_cast_by_its_record_and_its_parts_are_not(convert, traits, dtype):
    @define(shape=lambda x, w: x, decomposition=lambda x, w: np.exp(x @ w), **traits)
    def exp_product(xp, x, w):
        return xp.exp(x @ w)

    def loss(w, x):
        return exp_product(x, w).sum()

    x, w = pair()
    try:
        with ox.autocast("float16"):
            assert convert(lambda x, w: exp_product(x, w))(x, w).dtype == dtype
            found = convert(ox.grad(loss))(w, x)
    finally:
        del OPS["exp_product"]
    cast = as_dtype(dtype)
    expected = ox.grad(lambda w: np.exp(x.astype(cast) @ w.astype(cast)).sum())(w)
    assert_same([found], [expected], 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "int8", "cpu", None, model])
def test_only_16_bit_floats_are_taken(dtype):
    with pytest.raises(InvalidArgumentError, match='takes "bfloat16" or "float16"'):
        ox.autocast(dtype)


def test_other_mistakes_are_named():
    with pytest.raises(InvalidTypeError, match="enabled is True or False"):
        ox.autocast("float16", "yes")
    with pytest.raises(InvalidTypeError, match="wraps a function or a Program"):
        ox.autocast()(3)


@pytest.mark.parametrize("convert", [lambda f: f, ox.to_static])
def test_layers_with_state_and_randomness(convert):
    def trained(block):
        mean, variance = ox.tensor(np.zeros(4, "float32")), ox.tensor(np.ones(4, "float32"))

        def function(x, w):
            y = ox.nn.batch_norm(x @ w, mean, variance, w[0], w[1], training=True)
            return ((ox.nn.dropout(ox.nn.gelu(y), 0.25) @ w).sum(),)

        np.random.seed(0)
        return [*outcome(block(convert(function)), "cpu"), mean, variance]

    assert_same(trained(ox.autocast("float16")), trained(ox.autocast(enabled=False)), 1e-2)


@pytest.mark.parametrize("convert", [lambda f: f, ox.to_static])
def test_a_checkpoint_runs_again_in_the_dtypes_of_its_forward(convert):
    found = outcome(convert(ox.autocast("float16")(ox.checkpoint(model))), "sim:0")
    assert_same(found, outcome(by_hand, "sim:0", "float16"), 1e-6)

    plain = convert(ox.autocast(enabled=False)(ox.checkpoint(model)))
    with ox.autocast():
        found = outcome(plain, "cpu")
    assert_same(found, outcome(model, "cpu"), 1e-6)


def test_without_bfloat16_it_says_so_and_can_still_be_switched_off(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(ox.OpscopeError, match="bfloat16 needs the package ml_dtypes"):
        ox.autocast()
    with ox.autocast("float16"), ox.autocast(enabled=False):
        assert (ox.tensor(X) @ W).dtype == "float32"
