"""Each tuned kernel against its op's plain one, and both against a definition in float64."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import opscope as ox
from opscope import nn
from opscope.dispatch.registry import KernelOp
from opscope.ir.opdef import OPS
from opscope.kernels import convolution, small, winograd
from opscope.ops.convolution import conv
from opscope.ops.geometry import lay_out
from opscope.ops.linalg import matmul
from opscope.ops.normalization import batch_norm
from tests.helpers import everywhere

TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}

LAYOUTS = {
    "row_major": np.ascontiguousarray,
    "column_major": np.asfortranarray,
    "channels_last": lambda x: np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1),
    "backwards": lambda x: np.flip(np.flip(x).copy()),
    "gaps": lambda x: x.repeat(2, axis=-1)[..., ::2],
}


def normal(*shape, dtype="float32"):
    array = np.random.default_rng(shape).standard_normal(shape).astype(dtype)
    array.flags.writeable = False  # no kernel may write to an input
    return array


def plain_conv(x, weight, bias, strides=(1,), padding=(0,), dilations=(1,), groups=1):
    rank = x.ndim - 2
    strides, dilations = np.broadcast_to(strides, rank), np.broadcast_to(dilations, rank)
    pairs = np.broadcast_to(padding, 2 * rank).reshape(rank, 2)
    x = np.pad(x.astype("float64"), [(0, 0), (0, 0), *pairs])
    steps = (x.shape[2:] - (np.array(weight.shape[2:]) - 1) * dilations - 1) // strides + 1
    y = np.zeros((len(x), len(weight), *steps))
    inputs, outputs = weight.shape[1], len(weight) // groups
    for group, cell in itertools.product(range(groups), np.ndindex(weight.shape[2:])):
        starts = cell * dilations
        key = map(slice, starts, starts + (steps - 1) * strides + 1, strides)
        seen = x[:, group * inputs : (group + 1) * inputs, *key]
        own = slice(group * outputs, (group + 1) * outputs)
        y[:, own] += np.einsum("nc...,oc->no...", seen, weight[own, :, *cell])
    return y + bias.reshape(-1, *[1] * rank)


def check_conv(result, x, weight, bias, **attributes):
    expected = plain_conv(x, weight, bias, **attributes)
    assert (result.shape, result.dtype) == (expected.shape, x.dtype)
    size = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(result, expected, rtol=0, atol=TOLERANCES[x.dtype.name] * size)


@settings(max_examples=400)
@given(st.data(), st.integers(1, 3), st.sampled_from(list(TOLERANCES)))
def test_conv_is_right_for_every_rank_layout_dtype_and_empty_input(data, rank, dtype):
    def numbers(*choices, count=rank):
        return tuple(data.draw(st.sampled_from(choices)) for _ in range(count))

    sizes, window, dilations = numbers(5, 1, 2, 7, 0), numbers(1, 1, 2, 3), numbers(1, 1, 2)
    padding, strides = numbers(0, 0, 0, 1, 3, count=2 * rank), numbers(1, 1, 2, 3)
    batch, inputs, outputs = numbers(1, 1, 1, 2, 3, 0, count=3)
    groups = data.draw(st.integers(1, 3))
    room = np.add(sizes, np.reshape(padding, (rank, 2)).sum(axis=1))
    assume(all(room > (np.array(window) - 1) * dilations))
    x = normal(batch, groups * inputs, *sizes, dtype=dtype)
    weight = normal(groups * outputs, inputs, *window, dtype=dtype)
    bias = normal(groups * outputs, dtype=dtype)
    stored = [
        layout(each)
        for layout, each in zip(numbers(*LAYOUTS.values(), count=2), (x, weight), strict=True)
    ]
    attributes = {"strides": strides, "padding": padding, "dilations": dilations, "groups": groups}
    for kernel in (conv.kernel, convolution.conv):
        result = kernel(np, *stored, bias, auto_pad="", **attributes)
        check_conv(result, x, weight, bias, **attributes)
        assert not any(np.shares_memory(result, each) for each in stored)


WAYS = {
    "pointwise": ((2, 5, 9, 8), (7, 5, 1, 1), {}),
    "pointwise, by rows": ((2, 5, 3, 30), (7, 5, 1, 1), {}),
    "pointwise, few windows": ((1, 5, 3, 4), (70, 5, 1, 1), {}),
    "few windows in groups": ((1, 4, 5, 4), (140, 2, 3, 2), {"groups": 2}),
    "bands of rows": ((2, 40, 61, 50), (6, 20, 3, 3), {"groups": 2, "padding": [1]}),
    "bands of images": ((23, 40, 9, 8), (6, 40, 3, 3), {}),
    "bands of a signal": ((2, 90, 1500), (4, 90, 5), {"dilations": [2]}),
    "depthwise": ((2, 6, 9, 8), (6, 1, 3, 5), {"groups": 6, "padding": [2], "dilations": [2]}),
    "depthwise, strided": ((2, 6, 9, 8), (6, 1, 3, 3), {"groups": 6, "strides": [2]}),
    "whole tiles": ((1, 32, 24, 28), (32, 32, 3, 3), {"padding": [1]}),
    "cut tiles": ((2, 33, 27, 26), (35, 33, 3, 3), {"padding": [0, 2, 3, 0]}),
    "unpadded tiles": ((1, 32, 26, 26), (32, 32, 3, 3), {}),
    "tiles of an empty batch": ((0, 32, 26, 26), (32, 32, 3, 3), {}),
}


@everywhere
@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_convolve(place, way):
    x_shape, weight_shape, attributes = WAYS[way]
    arrays = normal(*x_shape), normal(*weight_shape), normal(weight_shape[0])
    result = conv(*(ox.tensor(each, place=place) for each in arrays), **attributes)
    check_conv(result.numpy(), *arrays, **attributes)


WINDOWS = {"window": [3, 2], "strides": [2, 1], "padding": [1], "ceil_mode": True}
TUNED = {
    "conv": [([x, weight, weight[:1]], attributes) for x, weight, attributes in WAYS.values()],
    "matmul": [([(2, 3, 4), (4, 5)], {}), ([(2, 3, 4), (2, 4, 5)], {})],
    "erf": [([(50, 50)], {})],
    "relu": [([(3, 4)], {})],
    "max_pool": [([(2, 3, 8, 7)], WINDOWS), ([(1, 2, 9)], {"window": [2], "dilations": [3]})],
    "avg_pool": [([(2, 3, 8, 7)], WINDOWS | {"count_padding": flag}) for flag in (False, True)],
}


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", TUNED)
def test_a_tuned_kernel_gives_what_the_plain_one_does(name, dtype):
    op = OPS[name]
    for shapes, attributes in TUNED[name]:
        inputs = [normal(*shape, dtype=dtype) for shape in shapes]
        settings = {key: tuple(x) if isinstance(x, list) else x for key, x in attributes.items()}
        result, expected = op(*inputs, **attributes), op.kernel(np, *inputs, **settings)
        room = TOLERANCES[dtype] * np.abs(expected).max(initial=1)
        np.testing.assert_allclose(result, expected, rtol=0, atol=room, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rows", [[2, 0, 2, -1], [[1, -4], [1, 1]], []])
@pytest.mark.parametrize("order", "CF")
def test_rows_are_scattered_as_numpy_does_it(rows, order, dtype):
    x, rows = normal(4, 3, dtype=dtype).copy(order), np.array(rows, "int32")
    for value in (normal(*rows.shape, 3, dtype=dtype), normal(3, dtype=dtype)):
        np.add.at(expected := x.copy(), rows, value)
        found = small.scatter_add(np, x, value, [rows], key=(small.INDEX_ARRAY,))
        np.testing.assert_array_equal(found, expected, strict=True)
    with pytest.raises(IndexError):
        small.scatter_add(np, x, x[0], [np.array([-5])], key=(small.INDEX_ARRAY,))


def test_every_tuned_kernel_is_in_those_tests():
    ours = (op for op in OPS.values() if op.is_built_in and isinstance(op, KernelOp))
    on_the_host = ((op, x) for op in ours for key, x in op.kernels.items() if key.backend == "cpu")
    tuned = {op.name for op, x in on_the_host if x.__module__.startswith("opscope.kernels.")}
    assert tuned == {*TUNED, "scatter_add"}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_winograd_takes_every_layout(layout):
    x, weight = normal(2, 32, 26, 27), normal(33, 32, 3, 3)
    axes = lay_out(x.shape[2:], [3], [1], [0], [1], "")
    assert winograd.pays_off(weight, axes)
    y = winograd.convolve(layout(x), layout(weight), axes)
    check_conv(np.moveaxis(y, -1, 1), x, weight, np.zeros(33))


@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_a_number_that_is_not_finite_reaches_only_the_windows_that_hold_it(number):
    x, weight, bias = normal(1, 32, 26, 26).copy(), normal(32, 32, 3, 3), normal(32)
    x[0, 0, 10, 10] = number
    result = conv(x, weight, bias)
    assert (~np.isfinite(result)).sum() == 32 * 9
    check_conv(result, x, weight, bias)


@pytest.mark.parametrize("size", [-1e9, 1e5, 1e3, 100, 1e30])
def test_an_outlier_does_not_disturb_the_windows_that_lack_it(size):
    x, weight, bias = normal(2, 32, 26, 26).copy(), normal(32, 32, 3, 3).copy(), normal(32)
    expected = plain_conv(x, weight, bias, padding=[1])
    x[1, 0, 10, 10] = size
    error = conv(x, weight, bias, padding=[1]) - expected
    error[1, :, 9:12, 9:12] = 0
    assert np.abs(error).max() < 3e-4
    weight[0, 0, 0, 0] = size  # in the top row it meets only the padding
    error = conv(x[:1], weight, bias, padding=[1]) - expected[:1]
    assert np.abs(error[:, :, 0]).max() < 3e-3


def test_a_receptive_field_is_surrounded_by_exact_zeros():
    x = np.zeros((1, 32, 26, 26), "float32")
    x[0, 0, 10, 10] = 1
    assert np.count_nonzero(conv(x, normal(32, 32, 3, 3))) == 32 * 9


@pytest.mark.parametrize(("dtype", "units"), [("float16", 1), ("float32", 4), ("float64", 0)])
def test_erf_is_within_a_few_units_in_the_last_place(dtype, units):
    sizes = np.concatenate([np.linspace(0, 6, 50_001), np.logspace(-44, 4, 5_000)])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    expected = np.array([math.erf(each) for each in x.tolist()], dtype)
    result = nn.erf(x)
    assert result.dtype == dtype
    np.testing.assert_array_max_ulp(result, expected, units)
    assert np.abs(result).max() == 1


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_erf_at_the_edges(dtype):
    result = nn.erf(np.array([np.inf, -np.inf, np.nan, -0.0], dtype))
    np.testing.assert_array_equal(result, [1, -1, np.nan, 0])
    assert np.signbit(result[-1])
    assert nn.erf(np.zeros((0, 2), dtype)).shape == (0, 2)
    assert np.shape(nn.erf(np.ones((), dtype))) == ()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", *TOLERANCES])
def test_relu_is_the_maximum_with_zero(dtype):
    if dtype in TOLERANCES:
        x = np.array([-np.inf, -1, 0, 2, np.inf, np.nan], dtype)
    else:
        x = np.array([np.iinfo(dtype).min, 0, 2, np.iinfo(dtype).max], dtype)
    np.testing.assert_array_equal(nn.relu(x), np.maximum(x, 0), strict=True)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("sizes", [(2, 3, 4, 5), (0, 3, 4, 5), (2, 3, 0, 5), (2, 3, 4, 0)])
def test_a_batch_times_one_matrix(layout, sizes):
    x, y = layout(normal(2, *sizes[:3])), normal(*sizes[2:])
    np.testing.assert_allclose(matmul(x, y), x @ y, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("shape", [(2, 3, 4), (0, 3, 4)])
def test_kernels_that_reuse_a_buffer_leave_their_input_alone(shape):
    x, one = normal(*shape), np.ones(3, "float32")
    for result in nn.softmax(x), nn.layer_norm(x), nn.erf(x), batch_norm(x, one, one, one, one):
        assert result.shape == shape and result.flags.writeable


def test_a_convolution_of_bytes_does_not_overflow():
    y = ox.nn.conv2d(np.full((1, 3, 3, 3), 255, "uint8"), np.full((1, 3, 3, 3), 11, "uint8"))
    assert (y.dtype, y.item()) == (np.float32, 27 * 255 * 11)
