"""Tensors give what NumPy gives, and their gradients agree with finite differences."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import opscope as ox
from opscope.core.dtypes import ALL_DTYPES
from tests.differences import check_gradients, listed
from tests.eager import calls
from tests.helpers import assert_same, everywhere
from tests.sources import function_from


def function(call):
    return function_from(calls.source_of(call), **calls.NAMESPACE)


@everywhere
@pytest.mark.parametrize("call", calls.parse(calls.SMOOTH + calls.DISCRETE))
def test_values_shapes_and_dtypes(call, place):
    for dtype in ("float32", "float64"):
        f, arguments = function(call), calls.arguments_for(call, dtype)
        results = f(*(ox.tensor(each, place=place) for each in arguments))
        for result, expected in zip(listed(results), listed(f(*arguments)), strict=True):
            assert_same(result, expected, 1e-4, 1e-5)
            if isinstance(expected, np.ndarray | np.generic):
                assert result.place == place


@everywhere
@pytest.mark.parametrize("call", calls.parse(calls.SMOOTH))
def test_gradients(call, place):
    check_gradients(function(call), function(call), calls.arguments_for(call), place)


@everywhere
@pytest.mark.parametrize("call", calls.parse(calls.COMPLEX))
def test_complex_gradients(call, place):
    check_gradients(function(call), function(call), calls.arguments_for(call, "complex128"), place)


OPERATORS = "add sub mul truediv floordiv mod and_ or_ xor lt eq ge iadd isub imul itruediv"
shapes = arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=2, min_side=0, max_side=3)


@st.composite
def operands(draw, shape):
    dtype = draw(st.sampled_from(ALL_DTYPES))
    array = (np.arange(np.prod(shape, dtype=int)).reshape(shape) % 3 + 1).astype(dtype)
    return draw(st.sampled_from([array, array[()]]))


@pytest.mark.parametrize("name", OPERATORS.split())
@settings(max_examples=50)
@given(data=st.data(), sizes=shapes, swap=st.booleans())
def test_operators_on_every_dtype_with_numbers_scalars_and_empty_arrays(name, data, sizes, swap):
    x = data.draw(operands(sizes.input_shapes[0]))
    y = data.draw(operands(sizes.input_shapes[1]) | st.sampled_from([True, 2, -1, 300, 2.5, 1j]))
    wrap = data.draw(st.booleans()) and isinstance(y, np.ndarray | np.generic)
    ours = [ox.tensor(x), ox.tensor(y) if wrap else np.copy(y) if type(y) is np.ndarray else y]
    order = slice(None, None, -1 if swap else 1)
    try:
        with np.errstate(all="ignore"):
            expected = getattr(operator, name)(*[x, y][order])
    except (TypeError, ValueError, OverflowError):
        with pytest.raises((ox.OpscopeError, TypeError, ValueError)):
            getattr(operator, name)(*ours[order])
    else:
        assert_same(getattr(operator, name)(*ours[order]), expected)


def basic_indices(shape):
    return arrays.basic_indices(shape, allow_newaxis=True)


@st.composite
def advanced_indices(draw, shape):
    """The arrays of one index must broadcast, so all of them pick the same number of positions.

    No position repeats, since which of two writes lasts is not specified on a GPU.
    """
    count = draw(st.sampled_from(range(max(shape), -1, -1)))

    def picking(size):
        places = st.integers(-size, size - 1)
        rows = st.lists(places, min_size=count, max_size=count, unique_by=lambda i: i % size)
        rows = rows.map(lambda positions: np.array(positions, int))
        masks = rows.map(lambda row: np.isin(np.arange(size), row % size))
        return rows | rows.map(lambda row: row[:, None]) | masks

    def plain(size):
        return st.integers(-size, size - 1) | st.slices(size)

    longest = int(np.argmax(shape))
    key = [draw(picking(size) | plain(size) if size >= count else plain(size)) for size in shape]
    key[longest] = draw(picking(shape[longest]))
    return tuple(key)


@everywhere
@pytest.mark.parametrize("indices", [basic_indices, advanced_indices])
@given(shape=arrays.array_shapes(max_dims=3, max_side=3), data=st.data())
def test_any_index_reads_and_writes_as_in_numpy(place, indices, shape, data):
    key = data.draw(indices(shape))
    x = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)

    def read_then_write(x, value):
        y = x * 1
        picked = y[key] * 2
        y[key] = value
        return picked, y

    value_shape = data.draw(st.sampled_from([x[key].shape, x[key].shape[-1:]]))
    arguments = [x, np.asarray(np.random.default_rng(0).random(value_shape))]
    results = read_then_write(*(ox.tensor(each, place=place) for each in arguments))
    for result, expected in zip(results, read_then_write(*arguments), strict=True):
        assert_same(result, expected)
    check_gradients(read_then_write, read_then_write, arguments, place)


@everywhere
@given(shape=arrays.array_shapes(max_dims=3, max_side=3), data=st.data())
def test_a_position_that_is_read_twice_gets_both_gradients(place, shape, data):
    results = arrays.array_shapes(max_dims=2, min_side=2, max_side=4)
    key = data.draw(arrays.integer_array_indices(shape, result_shape=results))
    x = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    assert_same(ox.tensor(x, place=place)[key], x[key])
    check_gradients(lambda x: x[key], lambda x: x[key], [x], place)
