"""It is still NumPy's answer: each ufunc and cast on the numbers at which formulas go wrong."""

import itertools
import math
from contextlib import nullcontext

import numpy as np
import pytest

import opscope as ox
from opscope.loops.formulas import FROM_LIBRARY
from opscope.loops.rules import RULES
from tests.native.rigs import NEEDS_LLVMLITE, guarded, whatever_it_costs

pytestmark = [*NEEDS_LLVMLITE, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
FLOATS = ["float32", "float64"]
DTYPES = ["bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)), *FLOATS]
UFUNCS = [x for x in RULES if isinstance(getattr(np, x, None), np.ufunc) and x != "matmul"]
ROUNDED = {*FROM_LIBRARY, "exp", "expm1", "log", "log1p", "tanh", "logaddexp"} - {"fmod"}
EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin"}
"""Which of 0.0 and -0.0 they give depends on NumPy's version, the processor and the position."""


def special(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype not in FLOATS:
        info = np.iinfo(dtype)
        near = [0, 1, 2, 3, 7, -1, -2, -7, info.bits - 1, info.bits, info.bits + 1, 100]
        ends = np.array([info.min, info.min + 1, info.max - 1, info.max], dtype)
        return np.concatenate([np.array(near).astype(dtype), ends])
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 1e-9, 0.5, 1, 1.5, 2, 2.5, 3, 88.5, 100, 709.5]
    sizes = np.array([*sizes, 740, 2.0**31, 2.0**40, 2.0**63, info.max, np.inf], dtype)
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


def pairs(dtype):
    return [
        np.array(each) for each in zip(*itertools.product(special(dtype), repeat=2), strict=True)
    ]


def as_one_kernel(function, *arguments, in_vectors=True):
    """`function` gives a list. One by one, it runs in a loop that writes single elements."""
    likes = function(*arguments)

    def one_by_one(n, *arguments):
        results = [np.zeros_like(each) for each in likes]
        for i in range(n):
            for result, number in zip(results, function(*(x[i] for x in arguments)), strict=True):
                result[i] = number
        return results

    given = arguments if in_vectors else (np.int64(len(arguments[0])), *arguments)
    static = ox.to_static(one_by_one, mode="native")
    if in_vectors:
        static = ox.to_static(function, mode="native", fusion_groups=all_)
    with guarded() as counts, whatever_it_costs() if in_vectors else nullcontext():
        results = static(*given)
    assert counts["launches"] == 1
    return zip(results, likes if in_vectors else one_by_one(*given), strict=True)


def all_(nodes):
    members = [each.number for each in nodes if each.role != "other"]
    return [
        (members, [each.number for each in nodes if each.is_read_later and each.role != "other"])
    ]


def assert_identical(actual, expected, label, ulps=0, signs=True):
    assert actual.dtype == expected.dtype, label
    is_same = (actual == expected) | ((actual != actual) & (expected != expected))
    if expected.dtype.kind == "f":
        is_same |= abs(actual - expected) <= ulps * np.spacing(abs(expected))
        is_same &= (np.signbit(actual) == np.signbit(expected)) | np.isnan(expected) | (not signs)
    assert is_same.all(), (label, np.flatnonzero(~is_same), actual[~is_same], expected[~is_same])


def takes(name, dtype):
    """Small integers may be cast to float16, for which there are no loops."""
    ufunc = getattr(np, name)
    try:
        return np.float16 not in ufunc.resolve_dtypes((np.dtype(dtype),) * ufunc.nin + (None,))
    except TypeError:
        return False


in_both_positions = pytest.mark.parametrize("in_vectors", [True, False], ids=["vector", "scalar"])


@in_both_positions
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_ufunc(dtype, in_vectors):
    names = [x for x in UFUNCS if takes(x, dtype) and (dtype in FLOATS or x not in ROUNDED)]
    ufuncs = [getattr(np, name) for name in names]
    found = as_one_kernel(
        lambda *x: [each(*x[: each.nin]) for each in ufuncs], *pairs(dtype), in_vectors=in_vectors
    )
    for name, (actual, expected) in zip(names, found, strict=True):
        assert_identical(actual, expected, name, 4 * (name in ROUNDED), name not in EITHER_ZERO)


@in_both_positions
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_cast(dtype, in_vectors):
    """C leaves open what a float that does not fit becomes, and NumPy's loops differ in it."""
    x, others = np.tile(special(dtype), 5), [each for each in DTYPES if each != dtype]
    found = as_one_kernel(lambda x: [x.astype(each) for each in others], x, in_vectors=in_vectors)
    for other, (actual, expected) in zip(others, found, strict=True):
        fits = slice(None)
        if dtype in FLOATS and other.startswith("u"):
            fits = (x > -1) & (x < 2.0 ** np.iinfo(other).bits)
        assert_identical(actual[fits], expected[fits], other)


@in_both_positions
@pytest.mark.parametrize("dtype", [*FLOATS, "int8", "uint64"])
def test_clip_where_and_constant_powers(dtype, in_vectors):
    exponents = [1, 2, 3, 4, 5, 13] + [0, 0.5, -1, -0.5] * (dtype in FLOATS)

    def function(x, y):
        clips = [np.clip(x, 1, 2), np.clip(x, y, 3), np.clip(x, 3, y), np.where(x, y, x)]
        return clips + [np.power(x, each) for each in exponents]

    for i, found in enumerate(as_one_kernel(function, *pairs(dtype), in_vectors=in_vectors)):
        assert_identical(*found, i, ulps=2 * (i > 3), signs=i != 1)


@pytest.mark.parametrize("dtype", FLOATS)
def test_signed_zeros_and_nan_come_out_as_in_serial_mode(dtype):
    def function(x):
        layers = [ox.nn.relu(x), ox.nn.sigmoid(x), ox.nn.erf(x), np.maximum(x, 0), np.minimum(0, x)]
        return [
            *layers,
            np.clip(x, 0, 6),
            np.clip(x, -6, 0),
            (x[:, None] * np.ones(9, dtype)).sum(1),
        ]

    x = special(dtype)
    found = as_one_kernel(function, x)
    for i, ((actual, _), serial) in enumerate(zip(found, ox.to_static(function)(x), strict=True)):
        assert_identical(actual, serial, i, ulps=4)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", *FLOATS])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_reductions(dtype, axis):
    """Each row has one special number among ordinary ones, at a place of its own."""
    numbers = special(dtype)
    x = np.ones((len(numbers), 37), dtype)
    x[np.arange(len(x)), np.arange(len(x)) * 5 % 37] = numbers
    reductions = [np.sum, np.prod, np.max, np.min, np.any, np.all, np.argmax, np.argmin]
    found = as_one_kernel(lambda x: [each(x, axis) for each in reductions], x.T if axis == 0 else x)
    for each, (actual, expected) in zip(reductions, found, strict=True):
        assert_identical(actual[None], expected[None], each.__name__, 2 * (each is np.sum))


@pytest.mark.parametrize("shape, axis", [((2**22,), 0), ((2**19, 8), 0), ((2, 2**20), 1)])
def test_a_long_sum_loses_no_digits(shape, axis):
    x = np.full(shape, 0.1, "float32")
    [(actual, _)] = as_one_kernel(lambda x: [x.sum(axis)], x)
    np.testing.assert_allclose(actual, x.sum(axis, "float64"), rtol=2e-7)


def wide(function):
    return lambda *given: function(*(each.astype(np.longdouble) for each in given))


MOST_ULPS = {
    "exp": (np.exp, wide(np.exp), 1.5),
    "expm1": (np.expm1, wide(np.expm1), 2.5),
    "log": (np.log, wide(np.log), 1.5),
    "log1p": (np.log1p, wide(np.log1p), 2),
    "tanh": (np.tanh, wide(np.tanh), 3),
    "erf": (ox.nn.erf, np.vectorize(math.erf), 5),
    "sigmoid": (ox.nn.sigmoid, wide(lambda x: 1 / (1 + np.exp(-x))), 3),
    "power": (np.power, wide(np.power), 1),
}


def worst_ulps(name, dtype, count=20_000):
    """Over numbers of every size, and more of them near 0 and near 1."""
    ours, exact, _ = MOST_ULPS[name]
    generator, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = 2 ** generator.uniform(info.minexp - info.nmant, info.maxexp - 0.01, count)
    spreads = (generator.uniform(-1, 1, count) * each for each in (1, 5, np.log(info.max)))
    x = np.concatenate([sizes, -sizes, *spreads, generator.normal(1, 0.2, count)]).astype(dtype)
    given = [x, generator.uniform(-9, 9, len(x)).astype(dtype)] if name == "power" else [x]
    [(actual, _)] = as_one_kernel(lambda *x: [ours(*x)], *given)
    expected = exact(*given)
    # A sigmoid that would be subnormal is 0, as it is in serial mode.
    counts = (abs(expected) < info.max) & ((name != "sigmoid") | (expected > info.tiny))
    return float((abs(actual - expected) / np.spacing(abs(expected).astype(dtype)))[counts].max())


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", MOST_ULPS)
def test_the_error_in_units_of_the_last_place(name, dtype):
    if dtype == "float64" and np.finfo(np.longdouble).nmant == 52:
        pytest.skip("there is no wider float here")
    assert worst_ulps(name, dtype) <= MOST_ULPS[name][2]


def test_a_long_product_keeps_numpy_s_digits():
    x = np.full((100_000, 16), 0.1, "float32")
    gram = ox.to_static(lambda x: x.T @ x + 1, mode="native")(x)
    np.testing.assert_allclose(gram, x.T.astype("float64") @ x + 1, rtol=2e-5)


def test_a_sum_over_a_broadcast_axis_of_one_gives_numpy_s_zero():
    def gradient(x, b):
        return ox.grad(lambda b: ((x + b) * x).sum())(b)

    given = np.full((1, 5), -0.0), np.ones(5)
    assert not np.signbit(np.asarray(ox.to_static(gradient, mode="native")(*given))).any()
