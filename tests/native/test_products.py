"""Products, convolutions and pooling against serial mode, and the weights that they pack."""

import random

import numpy as np
import pytest

import opscope as ox
from opscope.loops.schedules import Target
from tests.differences import tape_gradients
from tests.helpers import assert_same, executor
from tests.native.rigs import NEEDS_LLVMLITE, guarded

pytestmark = NEEDS_LLVMLITE
TARGETS = [Target(16, 16), Target(32, 16, True), Target(64, 32)]


def whole(*shape, dtype="float32", seed=0):
    """Sums of small whole numbers are exact in any order, so a comparison needs no tolerance."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def check_op(call, x, weights, seed):
    """Every other time the sizes are open and the weights are fed, and so are not kept packed."""
    feeds, parameters = ({"x": x} | weights, {}) if seed % 2 else ({"x": x}, weights)
    lines = [
        f"%{name} = {'data' if name in feeds else 'parameter'}() : {each.dtype}"
        f"[{', '.join('?' if seed % 4 == 1 else str(n) for n in each.shape)}]"
        for name, each in (feeds | parameters).items()
    ]
    text = "\n".join([*lines, f"%y = {call}", "%z = add(%y, %y)", "fetch(%z)"])
    [expected] = executor(text, parameters).run(feeds)
    with guarded(TARGETS[seed % 3]) as counts:
        native = executor(text, parameters, mode="native")
        for _ in range(2):
            assert_same(native.run(feeds)[0], expected, 0, 0)
    assert counts["launches"] >= 2
    return counts


PRODUCTS = """
7 7; 1 1; 50 50,19; 19,50 50; 1,33 33,1; 33,1 1,35; 13,9 9,17; 6,64 64,48; 29,31 31,70; 3,5 5,3
67,3 3,301; 2,13,9 9,17; 13,9 3,9,17; 2,1,5,9 3,9,18; 9 2,9,17; 2,17,9 9; 5,2100 2100,83
"""


@pytest.mark.parametrize(
    "seed, shapes", list(enumerate(PRODUCTS.strip().replace("\n", ";").split(";") * 2))
)
def test_a_product(seed, shapes):
    dtype = ["float32", "float64", "float32", "int32", "int8", "float32", "uint64"][seed % 7]
    x, w = (whole(*map(int, each.split(",")), dtype=dtype) for each in shapes.split())
    check_op("matmul(%x, %w)", np.asfortranarray(x) if seed % 5 == 0 else x, {"w": w}, seed)


def drawn_windows(draw):
    rank = draw.choice([1, 2, 2, 3])

    def each(*choices, times=1):
        return [draw.choice(choices) for _ in range(rank * times)]

    padding = draw.choice(
        [f"padding={each(0, 1, 2, 3, times=2)}"] * 3
        + ["padding=[0]", 'auto_pad="same_upper"', 'auto_pad="same_lower"']
    )
    settings = f"strides={each(1, 1, 2, 3)}, dilations={each(1, 1, 2)}, {padding}"
    return each(5, 6, 9, 14 if rank < 3 else 7), each(1, 2, 3, 3), settings


def check_a_convolution(seed):
    sizes, window, settings = drawn_windows(draw := random.Random(seed))
    groups, channels, filters = draw.choice(
        [(1, 3, 20), (1, 8, 5), (1, 1, 1), (2, 3, 9), (3, 2, 1), (19, 1, 1), (3, 1, 1), (5, 1, 2)]
    )
    dtype = draw.choice(["float32", "float32", "float64"])
    x = whole(draw.choice([1, 2]), groups * channels, *sizes, dtype=dtype)
    x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if draw.random() < 0.4 else x
    weights = {"w": whole(groups * filters, channels, *window, dtype=dtype)}
    weights |= {"b": whole(groups * filters, dtype=dtype)} if draw.random() < 0.5 else {}
    inputs = ", ".join(f"%{name}" for name in weights)
    return check_op(f"conv(%x, {inputs}, groups={groups}, {settings})", x, weights, seed)


def check_a_pooling(seed):
    sizes, window, settings = drawn_windows(draw := random.Random(seed))
    x = whole(2, draw.choice([1, 3, 19]), *sizes)
    x.flat[::41] = np.nan
    call = f"max_pool(%x, window={window}, ceil_mode={seed % 5 < 2}, {settings})"
    return check_op(call, x, {}, seed)


@pytest.mark.parametrize("seed", range(32))
def test_a_convolution(seed):
    check_a_convolution(seed)


@pytest.mark.parametrize("seed", range(10))
def test_a_pooling(seed):
    check_a_pooling(seed)


@pytest.mark.parametrize(
    "x, w", [((1, 4, 5), (5, 2, 3)), ((1, 3, 5), (4, 2, 3)), ((1, 4, 2), (4, 2, 3))]
)
def test_a_convolution_whose_open_sizes_do_not_fit_is_an_error(x, w):
    text = (
        "%x = data() : float32[?, ?, ?] %w = data() : float32[?, ?, ?] %y = conv(%x, %w, groups=2)"
    )
    with guarded() as counts, pytest.raises(ox.OpscopeError, match="conv failed"):
        executor(f"{text} fetch(%y)", mode="native").run({"x": whole(*x), "w": whole(*w)})
    assert not counts


@pytest.mark.parametrize(
    "x, w",
    [((13, 9), (9, 17)), ((2, 13, 9), (9, 17)), ((9,), (2, 9, 17)), ((2, 1, 5, 9), (3, 9, 18))]
    + [((9,), (9,)), ((2, 17, 9), (9,))],
)
def test_the_gradients_of_a_product(x, w):
    given = [whole(*x), whole(*w)]
    with guarded() as counts:
        found = tape_gradients(ox.to_static(lambda x, w: x @ w, mode="native"), given)
    for position, expected in tape_gradients(np.matmul, given).items():
        assert_same(found[position], expected, atol=1e-4)
    assert counts["launches"] >= 3


@pytest.mark.parametrize("make", [ox.optim.SGD, ox.optim.Adam, ox.optim.AdamW])
def test_training_steps_see_the_weights_of_the_step_before(make):
    def history(convert):
        w, b = (ox.tensor(each / 9, requires_grad=True) for each in (whole(9, 17), whole(17)))
        optimizer = make([w, b], lr=0.05)

        def step(x):
            optimizer.zero_grad()
            loss = ((ox.nn.layer_norm(x @ w + b)[:, :9] - np.tanh(x)) ** 2).mean()
            loss.backward()
            optimizer.step()
            return loss

        step = convert(step)
        return [*(step(ox.tensor(whole(13, 9, seed=i) / 4)) for i in range(4)), w, b]

    with guarded() as counts:
        found = history(lambda step: ox.to_static(step, mode="native"))
    for actual, expected in zip(found, history(lambda step: step), strict=True):
        assert_same(actual, expected, 1e-3, 1e-4)
    assert counts["launches"] > 12


def packings(tensor):
    return [key for key in tensor.cache if "packed" in key]


WEIGHTED = "%x = data() : float32[?, 24]  %w = parameter() : float32[24, 24]"


def test_a_weight_is_packed_once_and_again_when_it_is_set():
    x, w = whole(13, 24), whole(24, 24)
    native = executor(f"{WEIGHTED} %y = matmul(%x, %w) fetch(%y)", {"w": w}, mode="native")
    variable = native.scope.find_var("w")
    for weight in (w, w + 1, w.T):
        variable.set(weight)
        assert_same(native.run({"x": x})[0], x @ weight)
        [key] = packings(variable.owner)
        entry = variable.owner.cache[key]
        assert_same(native.run({"x": -x})[0], -x @ weight)
        assert variable.owner.cache[key] is entry


@pytest.mark.parametrize("kind", [ox.tensor, np.array])
def test_a_write_to_a_weight_is_seen(kind):
    x, w = whole(13, 24), kind(whole(24, 24))
    static = ox.to_static(lambda x: x @ w, mode="native")
    for write in (lambda: w.__iadd__(1), lambda: w.__setitem__(3, 7), lambda: w.T[2:].__imul__(2)):
        static(x)
        write()
        assert_same(static(x), x @ np.asarray(w))


def test_kernels_that_pack_one_weight_differently_keep_apart():
    w = ox.tensor(whole(40, 40))

    def products(x, w):
        parts = [w, w.T, w[::-1], w[:, ::-1], w[:, :20], w[:, 20:], w[:, 1:21], w[:, ::2]]
        return [x @ each for each in parts]

    for target, rows in zip(TARGETS, (13, 2, 13), strict=True):
        with guarded(target):
            static, x = ox.to_static(products, mode="native"), whole(rows, 40)
            for _ in range(2):
                for actual, expected in zip(static(x, w), products(x, w.numpy()), strict=True):
                    assert_same(actual, expected, 0, 0)


def test_a_weight_is_packed_even_if_its_product_is_not_reached_at_first():
    @ox.to_static(mode="native")
    def power(x, w, n):
        for _ in range(n):
            x = x @ w
        return x

    x, w = whole(13, 24), whole(24, 24)
    with guarded():
        weight = ox.tensor(w)
        assert_same(power(x, weight, np.int64(0)), x)
        assert_same(power(x, weight, np.int64(2)), x @ w @ w)
