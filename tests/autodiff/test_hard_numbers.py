"""Values and gradients where a textbook formula fails: at 0, at infinity, and in float16."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opscope as ox
from opscope import nn
from tests.differences import check_gradients
from tests.helpers import assert_same, everywhere
from tests.sources import function_from

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, ox.to_static], ids=["eager", "static"])


def function(call):
    return function_from(f"def f(x):\n    return {call}", nn=nn)


def gradient(f, x, place="cpu"):
    x = ox.tensor(x, place=place, requires_grad=True)
    y = f(x)
    y.backward(np.ones(y.shape))
    return x.grad.numpy()


@both_ways
@pytest.mark.parametrize(
    "call",
    [
        "(x - x.mean()) / (x.std() + 0.5)",
        "(x + 1).std(0, ddof=1) ** 2",
        "np.linalg.norm(x[0], 3) ** 2",
        "np.linalg.norm(x, 1.5, axis=1) ** 2",
        "np.linalg.norm(x + [0, 1, 2], 0.5, axis=1)",
        "np.linalg.norm(x) * x",
        "np.hypot(x, x[0]) ** 2",
        "np.arctan2(x, x[0]) * x * x",
        "np.logaddexp(np.logaddexp(x[0] - np.inf, x[1] - np.inf), x[0])",
        "np.exp(-np.logaddexp(x[0] + np.inf, x[1])) + x",
    ],
)
def test_a_point_where_the_formula_is_zero_over_zero(call, wrap):
    check_gradients(wrap(function(call)), function(call), [np.zeros((2, 3))])


def test_huge_equal_terms_of_logaddexp_share_its_gradient():
    for size in (1e20, np.inf, -np.inf):
        assert gradient(lambda x: np.logaddexp(x[0], x[1]), [size, size]).tolist() == [0.5, 0.5]


@everywhere
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@settings(max_examples=25)
@given(data=st.data())
def test_a_product_s_gradient_is_right_whatever_its_partial_products(place, dtype, data):
    limits = np.finfo(dtype)
    sizes = st.integers(limits.minexp, limits.maxexp - 2).map(lambda power: 1.5 * 2.0**power)
    factors = data.draw(st.lists(sizes | st.sampled_from([0.0, -1.25]), min_size=1, max_size=5))
    found = gradient(np.prod, np.array(factors, dtype), place)
    for position, slope in enumerate(found.tolist()):
        exact = math.prod(map(Fraction, factors[:position] + factors[position + 1 :]))
        if abs(exact) > float(limits.max):
            assert math.isinf(slope)
        else:
            assert slope == pytest.approx(float(exact), float(limits.eps), float(limits.tiny))


@everywhere
@both_ways
@pytest.mark.parametrize(
    "call",
    [
        "nn.softmax(x, 0)",
        "nn.softmax(x, 0) * 100 + x",
        "nn.log_softmax(x, 0) / 64",
        "x[:1] * np.ones_like(x)",
        "np.tile(x[:1], (5000, 1))",
        "np.cumsum(x * 0 + (x - 1), 0)",
        "np.take(x, np.zeros(5000, int), 0)",
        "np.take_along_axis(x, np.zeros((5000, 2), int), 0)",
        "x[np.zeros(5000, int)] + x",
        "x + x[np.zeros(5000, int)] + x",
        "np.linalg.norm(x / 8192) * x[0]",
        "np.pad(x[0], 3000, 'edge')",
        "np.tile(x, (7, 1)).max() * 1000",
        "np.tile(x, (7, 1)).min() * 1000",
        "nn.avg_pool2d(x.reshape(1, 1, 100, 100), 60, 60)",
        "nn.adaptive_avg_pool2d(np.tile(x, (1, 1, 7, 1)), 1) * 1000",
    ],
)
def test_float16_is_not_added_up_in_float16(call, wrap, place):
    f, x = function(call), np.ones((5000, 2))
    short = x.astype("float16")
    assert_same(wrap(f)(ox.tensor(short, place=place)), f(x).astype("float16"))
    assert_same(gradient(wrap(f), short, place), gradient(f, x).astype("float16"), atol=4e-3)
