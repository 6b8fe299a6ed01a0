"""Each kernel gives NumPy's values, and each type rule tells the truth about its kernel."""

import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import opscope as ox
from opscope.core.dtypes import ALL_DTYPES, as_dtype
from opscope.ir import Type
from opscope.ir.opdef import OPS
from opscope.ops.builder import Builder
from tests.helpers import assert_same, everywhere

UFUNCS = sorted(name for name in OPS if isinstance(getattr(np, name, None), np.ufunc))
UFUNCS.remove("matmul")
dtypes = st.sampled_from(ALL_DTYPES)
shapes = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)


def sample(shape, dtype="float32", seed=0):
    """Small positive numbers, which every dtype holds and every device casts alike."""
    numbers = np.random.default_rng(seed).integers(1, 9, shape)
    return np.asarray(numbers / 4 if np.dtype(dtype).kind in "fc" else numbers % 4).astype(dtype)


def run(name, inputs, place="cpu", **attributes):
    """Run one op three times, with its inputs' shapes known, half known and unknown."""
    results = []
    for blur in (tuple, lambda shape: (None,) * len(shape), lambda shape: None):
        builder, feeds = Builder(), {}

        def feed(x, builder=builder, feeds=feeds, blur=blur):
            if isinstance(x, list):
                return [feed(each) for each in x]
            feeds[f"x{len(feeds)}"] = x
            return builder.data(list(feeds)[-1], Type(as_dtype(x.dtype), blur(x.shape)))

        value = builder.op(name, *map(feed, inputs), **attributes)
        [result] = ox.Executor(builder.finish([value]), place).run(feeds)
        assert value.type.dtype == result.dtype
        assert ox.ir.types.could_match(value.type.shape, result.shape)
        assert results or value.type.shape == result.shape
        results.append(result)
    for other in results[1:]:
        assert_same(other, results[0])
    return results[0]


def check(name, inputs, oracle, place, **attributes):
    """Where NumPy refuses, so must we."""
    try:
        with np.errstate(all="ignore"):
            expected = oracle(*inputs, **attributes)
    except (TypeError, ValueError, IndexError):
        with pytest.raises(ox.OpscopeError):
            run(name, inputs, place, **attributes)
    else:
        assert_same(run(name, inputs, place, **attributes), expected)


@everywhere
@pytest.mark.parametrize("name", UFUNCS)
@settings(max_examples=8)
@given(data=st.data())
def test_ufuncs(name, place, data):
    ufunc = getattr(np, name)
    sizes = data.draw(arrays.mutually_broadcastable_shapes(num_shapes=ufunc.nin, min_side=0))
    inputs = [sample(s, data.draw(dtypes), i) for i, s in enumerate(sizes.input_shapes)]
    check(name, inputs, ufunc, place)


@everywhere
@pytest.mark.filterwarnings("ignore:Mean of empty")
@pytest.mark.parametrize(
    "name", ["sum", "prod", "mean", "max", "min", "all", "any", "argmax", "argmin"]
)
@settings(max_examples=15)
@given(shape=shapes, dtype=dtypes, keepdims=st.booleans(), data=st.data())
def test_reductions(name, place, shape, dtype, keepdims, data):
    axes = arrays.valid_tuple_axes(len(shape))
    if name.startswith("arg"):
        axes = st.integers(-len(shape), len(shape) - 1) if shape else st.none()
    axis = data.draw(st.none() | axes)
    check(name, [sample(shape, dtype)], getattr(np, name), place, axis=axis, keepdims=keepdims)


@everywhere
@given(shape=shapes, data=st.data())
def test_getitem_and_setitem(place, shape, data):
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    x = sample(shape)
    check("getitem", [x], lambda x, key: x[key], place, key=key)
    expected, value = x.copy(), sample(x[key].shape[-1:], "int8")
    expected[key] = value
    assert_same(run("setitem", [x, value], place, key=key), expected)


@everywhere
@given(shapes, shapes, dtypes, dtypes)
def test_matmul(place, first, second, one, other):
    check("matmul", [sample(first, one), sample(second, other, 1)], np.matmul, place)


A, B, CUBE = sample((2, 3)), sample((2, 3), "float64", 1), sample((2, 1, 3), "int16")
INDICES = np.array([[2, -1, 0], [0, 0, 1]], "int32")


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def layer_norm(x, scale, bias, axis):
    axes = tuple(range(axis, x.ndim))
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(
        x.var(axes, keepdims=True) + 1e-5
    ) * scale + bias


CALLS = [
    ("where", [A > 1, A, CUBE], np.where, {}),
    ("clip", [A, B[0], np.array(1.5, "float32")], np.clip, {}),
    ("relu", [A - 1], lambda x: np.maximum(x, 0), {}),
    ("sigmoid", [A * 500 - 500], lambda x: (1 + np.tanh(x / 2)) / 2, {}),
    ("erf", [B], np.vectorize(math.erf), {}),
    ("real", [A + 1j], np.real, {}),
    ("imag", [A + 1j], np.imag, {}),
    ("imag", [A], np.imag, {}),
    ("copy", [A], np.copy, {}),
    ("cast", [A + 1j], lambda x, dtype: x.real.astype(dtype), {"dtype": "int8"}),
    ("shape", [CUBE], lambda x: np.array(x.shape), {}),
    ("reshape", [CUBE], lambda x, shape: x.reshape(shape), {"shape": [3, -1]}),
    ("reshape", [CUBE], lambda x, shape: x.reshape(shape), {"shape": [4, -1]}),
    ("reshape_like", [CUBE, A], lambda x, like: x.reshape(like.shape), {}),
    ("flatten", [CUBE], lambda x, start: x.reshape(2, 3), {"start": 1}),
    ("transpose", [CUBE], np.transpose, {"axes": [-1, 0, 1]}),
    ("transpose", [CUBE], np.transpose, {"axes": [0, 0, 1]}),
    ("swapaxes", [CUBE], lambda x: x.swapaxes(-1, -2), {}),
    ("squeeze", [CUBE], np.squeeze, {}),
    ("squeeze", [CUBE], np.squeeze, {"axis": 0}),
    ("expand_dims", [A], np.expand_dims, {"axis": (-1, 1)}),
    ("broadcast_to", [CUBE], np.broadcast_to, {"shape": (2, 2, 4, 3)}),
    ("broadcast_to", [A], np.broadcast_to, {"shape": (1, 3)}),
    ("tile", [A], np.tile, {"reps": (2, 1, 2)}),
    ("concatenate", [[A, B, A]], np.concatenate, {"axis": -1}),
    ("concatenate", [[A, CUBE]], np.concatenate, {}),
    ("stack", [[A, B]], np.stack, {"axis": 2}),
    ("take", [A, INDICES], np.take, {"axis": 1}),
    ("take", [A, INDICES], np.take, {"axis": 0}),
    ("take", [A, np.array(1, "uint8")], np.take, {"axis": 0}),
    ("take_along_axis", [A, INDICES], np.take_along_axis, {"axis": 1}),
    ("take_along_axis", [A, INDICES], np.take_along_axis, {"axis": 0}),
    ("tril", [CUBE], np.tril, {"k": 1}),
    ("triu", [A[0]], np.triu, {"k": -1}),
    ("cumsum", [CUBE], np.cumsum, {"axis": -1}),
    ("argsort", [INDICES], lambda x: np.argsort(x, kind="stable"), {}),
    (
        "argsort",
        [INDICES],
        lambda x, descending: np.argsort(-x, kind="stable"),
        {"descending": True},
    ),
    ("softmax", [A], softmax, {"axis": 0}),
    ("log_softmax", [B], lambda x, axis: np.log(softmax(x, axis)), {"axis": -1}),
    (
        "layer_norm",
        [A, A[0], B[0]],
        lambda x, *rest, axis: layer_norm(x.astype("f8"), *rest, axis),
        {"axis": 0},
    ),
    ("batch_norm", [A, A[0], A[1]], lambda x, m, v: (x - m) / np.sqrt(v + 1e-5), {}),
    (
        "full",
        [],
        lambda shape, value, dtype: np.full(shape, value, dtype),
        {"shape": [2, 0], "value": 7, "dtype": "uint8"},
    ),
    (
        "arange",
        [],
        lambda start, stop, step: np.arange(start, stop, step),
        {"start": 5, "stop": 0, "step": -2},
    ),
]


@everywhere
@pytest.mark.parametrize(
    ("name", "inputs", "oracle", "attributes"), CALLS, ids=[c[0] for c in CALLS]
)
def test_other_ops(name, inputs, oracle, attributes, place):
    check(name, inputs, oracle, place, **attributes)


@st.composite
def windows(draw):
    rank = draw(st.integers(1, 3))

    def numbers(low, high, count=rank):
        return draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    settings = {
        "strides": numbers(1, 2),
        "dilations": numbers(1, 2),
        "padding": numbers(0, 1, 2 * rank),
    }
    return numbers(3, 5), numbers(1, 2), settings


def by_hand(x, window, fill, reduce, strides, dilations, padding):
    """Apply `reduce` to each window of [N, C, *window] in turn."""
    pads = [(0, 0), (0, 0), *zip(padding[::2], padding[1::2], strict=True)]
    x = np.pad(x, pads, constant_values=fill)
    spans = [(k - 1) * d + 1 for k, d in zip(window, dilations, strict=True)]
    sizes = [(n - span) // s + 1 for n, span, s in zip(x.shape[2:], spans, strides, strict=True)]
    cells = []
    for position in np.ndindex(*sizes):
        parts = zip(position, strides, spans, dilations, strict=True)
        cells.append(reduce(x[(..., *(slice(i * s, i * s + span, d) for i, s, span, d in parts))]))
    return np.stack(cells, -1).reshape(*cells[0].shape, *sizes)


@everywhere
@settings(max_examples=30)
@given(windows(), st.integers(1, 3), st.integers(1, 2))
def test_conv(place, geometry, groups, per_group):
    sizes, window, settings = geometry
    x, bias = sample((2, groups * per_group, *sizes)), sample((2 * groups,))
    weight = sample((2 * groups, per_group, *window), seed=1)

    def correlate(cells):
        cells, filters = cells.reshape(2, groups, -1), weight.reshape(groups, 2, -1)
        return np.einsum("ngk,gok->ngo", cells, filters).reshape(2, -1) + bias

    result = run("conv", [x, weight, bias], place, groups=groups, **settings)
    assert_same(result, by_hand(x, window, 0, correlate, **settings))


@everywhere
@settings(max_examples=30)
@given(windows())
def test_pooling(place, geometry):
    sizes, window, settings = geometry
    assume(min(window) > 1 or not any(settings["padding"]))
    x, axes = -sample((1, 2, *sizes)), tuple(range(2, 2 + len(sizes)))
    for name, options, fill, reduce in [
        ("max_pool", {}, -np.inf, np.max),
        ("avg_pool", {"count_padding": True}, 0, np.mean),
        ("avg_pool", {}, np.nan, np.nanmean),
    ]:
        expected = by_hand(x, window, fill, lambda cells, f=reduce: f(cells, axes), **settings)
        assert_same(run(name, [x], place, window=window, **options, **settings), expected)
