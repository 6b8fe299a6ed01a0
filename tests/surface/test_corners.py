"""Calls whose right answer is easy to miss, and that a random draw seldom makes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opscope as ox
from tests.autodiff.test_rules import check, check_op, sample
from tests.capture.agreement import leaves
from tests.differences import check_gradients
from tests.helpers import assert_same
from tests.sources import function_from

ARGUMENTS = {
    "x": np.array([3.0, 0.0, -1.5, 2.0]),
    "u": np.array([200, 100, 250, 7], "uint8"),
    "i": np.array([1, 5, -2, 2**63 - 1]),
    "n": np.int64(3),
}

SAME = [
    "o = np.full_like(x, -7); np.divide(1, x, out=o, where=x != 0); return o",
    "o = x * 1; np.power(i, i - 2, out=o[:4], where=(i > 1) & (i < 9)); return o",
    "return np.roll(x, np.uint8(1)), np.roll(x, u[3])",
    "y = i * 1; np.add.at(y, [1, 1], -0.6); return y",
    "y = u * 1; np.add.at(y, [0, 0], 300); np.multiply.at(y, 3, 1.5); return y",
    "return np.mean(u, dtype='u1'), np.mean(u, dtype='i2', where=u > 9)",
    "y = u * 1; y[:2] = [3.9, 255]; y[2] = np.int64(300); return y",
    "y = i * 1; y[:2] = [2**62 + 1, 0.5]; return y",
    "return i < 2**63, i == 2**63, np.less(i, 2**70), -(2**80) < u, np.greater(2**64 - 1, i)",
    "return (x > 0) ** 2, (x > 0)[0] ** 2, (x > 0) ** 3",
    "return np.sum(i, out=np.zeros_like(x[0])), np.cumsum(u, 0, None, x * 0)",
    "y = x * 1; np.add.reduce(np.eye(4), out=y); np.eye(2).sum(0, out=y[:2]); return y * x",
    "return np.sum(a=x, axis=None, dtype=None, out=None), x.std(0, None, None, 1)",
    "y = np.outer(x, x); y.flat[::5] += x; y.flat[1] = n; return y, y.flat[n]",
    "return x, np.lib.stride_tricks.sliding_window_view(x, (2, n - 1), (0, 0))",
    "return x, np.lib.stride_tricks.sliding_window_view(x, np.uint8(3))",
    "b = np.outer(u, u) > 0; return np.linalg.multi_dot([b[0], b, np.outer(x, x)])",
    "b = np.outer(u, u); return np.linalg.multi_dot([np.outer(x, x), b, b, u])",
    "m = np.outer(x, x); return np.cov(m[:0], m), np.corrcoef(m[:0], m), np.cov(m[:0] * 1j)",
    "return np.linalg.pinv(np.outer(i, i)[:0]), np.linalg.pinv(np.outer(u, u)[None, :, :0])",
    "return np.histogramdd(np.outer(x, x)[:0, :2].astype('f4'), 2)",
    "return np.linspace(x, 1, 1, retstep=True), np.linspace(x, 1, n, retstep=True)",
    "return np.histogramdd(np.eye(2), [np.sort(x), 2]), np.linalg.pinv(np.eye(2), x[1])",
    "return np.linalg.multi_dot([np.eye(4)] * 3, out=np.outer(x, x))",
    "return np.percentile(np.ones(3, 'f4'), np.float64(5), out=np.zeros_like(x[0]))",
    "return np.unique(np.sqrt(x - 1), True, True, True)",
    "return np.apply_along_axis(lambda row, k: row[::-1] * k, 0, np.outer(x, u), n)",
]
CAPTURED = [
    "grid = np.mgrid[0:3]; grid[0] = n; return grid",
    "rows, columns = np.ogrid[:n, 0:1:3j]; rows += 1; return rows * columns",
    "return np.r_[x, 0, 1:n], np.c_[x, u], np.r_['0,2', x, x]",
    "return np.linalg.inv(np.eye(n)), np.linspace(0, 1, n, dtype=float)",
    "y = x * 1; np.asarray(y)[0] = 9; np.asanyarray(y, float)[1] = 8; return y",
    "y = x * 1; np.asarray(y, 'f4')[0] = 9; np.array(y)[1] = 8; return y",
    "y = x * 1; np.ascontiguousarray(y)[0] = 9; np.asfortranarray(y)[1] = 8; return y",
    "return np.fromiter((v * v for v in x), 'f4'), np.fromiter(range(9), int, 2) * n",
    "r = [x * k for k in range(n)]; return np.concatenate(r, None), np.stack(r, dtype='f4')",
    "y = np.zeros((2, 3)); np.ascontiguousarray(y)[0] = n; np.asfortranarray(y)[1] = 8; return y",
    "y = np.eye(3); np.asfortranarray(y.T)[0] = n; np.ascontiguousarray(y[:, 1:])[:] = 8; return y",
    "m = np.outer(x, x); return np.apply_along_axis(lambda v: v if v[0] > 0 else -v, 1, m[:n])",
    "return np.piecewise(x, [x > 0], [lambda v: v if v.sum() > n else -v, 7])",
    "return np.asarray(n), np.ascontiguousarray(n), np.asarray([x[0], 2])",
]
ERRORS = [
    "y = u * 1; y[:2] = [300, 2]",
    "y = u * 1; y[[0, 1]] = [x[0], -1]",
    "y = i * 1; y[0] = 1 / x[1]",
    "y = i.astype('i1'); y[0] = u[0]",
    "y = np.sum(x, out=x * 1)",
    "y = np.max(x, where=x > 0)",
    "y = np.bincount(i[:3])",
    "y = np.percentile(x, n * 40)",
    "y = np.nanargmax(x * np.nan)",
    "y = np.insert(x, -n - 2, 1)",
]


def function(body):
    return function_from(f"def f(x, u, i, n):\n    {body}\n")


def eagerly(f):
    return lambda *arrays: f(*map(ox.tensor, arrays))


@pytest.mark.parametrize("body", SAME + CAPTURED)
def test_numpy_s_result(body):
    f = function(body)
    with np.errstate(all="ignore"):
        expected = leaves(f(*ARGUMENTS.values()))
    for way in [ox.to_static] if body in CAPTURED else [ox.to_static, eagerly]:
        for ours, theirs in zip(leaves(way(f)(*ARGUMENTS.values())), expected, strict=True):
            assert_same(ours, theirs)


def test_a_type_that_depends_on_the_data_is_numpy_s_eagerly():
    x, q = np.array([1, np.nan], "f4"), np.float64(12)
    assert_same(np.percentile(ox.tensor(x), q), np.percentile(x, q))
    _, step = np.linspace(ox.tensor(x), 1, ox.tensor(1), retstep=True)
    assert np.shape(step) == ()
    assert np.isnan(step)


def test_a_shape_that_depends_on_the_run_is_refused():
    with pytest.raises(ox.OpscopeError, match="too few samples"):
        ox.to_static(function("return np.linspace(x, 1, n - 2, retstep=True)"))(*ARGUMENTS.values())
    cov = ox.to_static(function("m = np.outer(x, x); return np.cov(m[: n - 3], m)"))
    with pytest.raises(ox.OpscopeError, match="no variables"):
        cov(*ARGUMENTS.values())


@pytest.mark.parametrize("method", ["mean", "var", "std"])
def test_a_sum_that_numpy_would_leave_undivided_is_refused(method):
    with pytest.raises(ox.OpscopeError, match="cannot write into a Tensor"):
        getattr(np.eye(2), method)(axis=0, out=ox.tensor(np.zeros(2)))


@pytest.mark.parametrize("way", [lambda f: f, eagerly, ox.to_static], ids=["numpy", "eager", "jit"])
@pytest.mark.parametrize("body", ERRORS)
def test_numpy_s_error(body, way):
    errors = (OverflowError, ValueError, IndexError)
    with np.errstate(all="ignore"), pytest.raises(errors):
        way(function(f"{body}; return y"))(*ARGUMENTS.values())


@pytest.mark.parametrize(
    "expression",
    [
        "np.divide(a, b, out=a * 3, where=b != 0)",
        "np.log(b, out=a * a, where=b > 0)",
        "np.nansum(a + gaps) + np.nanprod(a + gaps) + np.nan_to_num(a + gaps)",
        "np.nanmean(a + gaps) * np.nanstd(a + gaps, ddof=1) * np.nanmax(a + gaps)",
        "np.nanmedian(a + gaps) * np.nanpercentile(a + gaps, [10, 80])",
        "np.interp([-np.inf, 0.5, 9], [0, 1, 2, 3], a)",
        "np.cumprod(a * b)",
    ],
)
def test_what_is_left_out_puts_no_nan_in_a_gradient(expression):
    names = {"b": np.array([2.0, 0, -1, 0]), "gaps": np.array([0, np.nan, 0, 0])}
    f = function_from(f"def f(a):\n    return {expression}\n", **names)
    for ours in (f, ox.to_static(f)):
        check_gradients(ours, f, [sample(4)])


@pytest.mark.parametrize("ufunc", ["multiply", "divide", "maximum", "logaddexp", "subtract"])
def test_ufunc_methods_have_first_and_second_derivatives(ufunc):
    check_op("accumulate", [sample((2, 3))], ufunc=ufunc, axis=-1)
    scatter = ox.ir.opdef.OPS["scatter_with"]
    inputs = [sample(3), np.array([2, 0, 2, 2]), sample(4, 1)]
    check(lambda x, at, value: scatter(x, [at], value, ufunc=ufunc, key=["*"]), inputs)


@pytest.mark.parametrize("zeros", range(4))
def test_factors_that_are_zero_have_derivatives(zeros):
    factors, scatter = sample(3), ox.ir.opdef.OPS["scatter_with"]
    factors[:zeros] = 0
    check_op("accumulate", [factors], ufunc="multiply")
    inputs = [sample(2, 1), np.array([1, 1, 1]), factors]
    check(lambda x, at, value: scatter(x, [at], value, ufunc="multiply", key=["*"]), inputs)


@settings(max_examples=15)
@given(st.integers(1, 3000), st.sampled_from(["float32", "float64", "int16"]), st.data())
def test_a_partition_leaves_numpy_s_order(size, dtype, data):
    x = (np.random.default_rng(size).standard_normal(size) * 50).astype(dtype)
    kth = data.draw(st.integers(-size, size - 1))
    for function in (np.partition, np.argpartition):
        np.testing.assert_array_equal(function(ox.tensor(x, place="sim:0"), kth), function(x, kth))


def test_the_gradient_of_a_partition():
    check_op("partition", [sample((2, 5))], kth=[1, 3])


def test_whether_an_argument_is_contiguous_is_looked_at_in_every_call():
    def f(x):
        np.ascontiguousarray(x)[0] += 1
        np.ascontiguousarray(x.T)[0] += 10

    static = ox.to_static(f)
    for order in "CFC":
        ours, theirs = (np.zeros((2, 3), order=order) for _ in range(2))
        static(ours), f(theirs)
        assert_same(ours, theirs)


def test_a_list_that_grows_is_not_taken_for_one_block():
    with pytest.raises(ox.OpscopeError, match="length of this list"):
        ox.to_static(function("return np.block([x * k for k in range(n)])"))(*ARGUMENTS.values())


def test_text_is_left_to_numpy():
    x = ox.tensor([1, -1])
    assert np.where(x > 0, "up", "down").tolist() == ["up", "down"]
    assert np.select([x > 0], ["up"], "down").tolist() == ["up", "down"]


def test_the_order_in_memory_can_be_asked_for_with_a_warning():
    with pytest.warns(UserWarning, match="order in memory"):
        assert ox.tensor([[1, 2], [3, 4]]).ravel("K").tolist() == [1, 2, 3, 4]


def test_gradient_on_an_even_grid_does_not_read_the_point_itself():
    x, grid = np.array([0.75, np.inf, 1.25, 2.0]), np.arange(4.0)
    np.testing.assert_array_equal(np.gradient(ox.tensor(x), grid).numpy(), np.gradient(x, grid))
