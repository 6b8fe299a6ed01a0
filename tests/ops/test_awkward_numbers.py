"""An accelerator gives what the host gives, at the edges of each dtype and of each op too."""

import numpy as np
import pytest

import opscope as ox
from opscope.core.dtypes import ALL_DTYPES, is_complex, is_float, is_integer
from opscope.devices import to_host
from opscope.dispatch import prepare
from tests.helpers import ACCELERATORS, executor
from tests.ops.test_against_numpy import UFUNCS

pytestmark = pytest.mark.parametrize("place", ACCELERATORS)
DTYPES = [each for each in ALL_DTYPES if each.name not in ("int16", "uint16", "uint32")]
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
TOLERANCES = {"float16": 4e-3, "float32": 1e-5, "float64": 1e-12}


def awkward(dtype):
    """Denormals are left out, because a GPU may flush them to zero."""
    if is_integer(dtype):
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        numbers = [0, 1, -1, 2, -3, 7, 8, 31, 32, 64, 100, least + 1, most, 2**24 + 1, -(2**53) - 1]
        return np.array([each for each in numbers if least <= each <= most], dtype)
    if is_float(dtype):
        numbers = [0, 1, 0.1, 0.5, 1.5, 2.5, 5, 7, 100, 1e-3, np.finfo(dtype).max, np.inf]
        return np.array([*numbers, *(-float(each) for each in numbers), np.nan], dtype)
    if is_complex(dtype):
        return np.add.outer([0, 1, -2.5, 0.1], [0, -1j, 0.5j]).ravel().astype(dtype)
    return np.array([False, True])


def agree(place, name, *inputs, **attributes):
    """Both give the same result, or the same kind of error."""
    try:
        expected = np.asarray(prepare(name, *inputs, **attributes).run())
    except ox.OpscopeError as error:
        with pytest.raises(type(error)):
            prepare(name, *inputs, place=place, **attributes).run()
        return None
    result = np.asarray(to_host(prepare(name, *inputs, place=place, **attributes).run()))
    if not np.issubdtype(expected.dtype, np.inexact):
        return np.testing.assert_array_equal(result, expected, strict=True)
    limits = np.finfo(expected.dtype)
    rtol = TOLERANCES[limits.dtype.name]
    # Where a complex result is zero in theory, rounding leaves a little in one part or the other.
    atol = rtol if is_complex(expected.dtype) else limits.tiny
    np.testing.assert_allclose(result, expected, rtol, atol, strict=True)


@pytest.mark.parametrize("name", UFUNCS)
def test_ufuncs(place, name):
    for x in map(awkward, DTYPES):
        if name == "reciprocal" and is_integer(x.dtype):
            x = x[1:]  # NumPy itself gives 1 // 0 differently on each platform
        agree(place, name, *[x[:, None], x][: getattr(np, name).nin])
        if name == "power" and is_integer(x.dtype):
            agree(place, name, x[:, None], x[x >= 0])


@each_dtype
def test_clip_and_activations(place, dtype):
    x = awkward(dtype)
    agree(place, "clip", x[:, None, None], x[:, None], x)
    for name in ("relu", "sigmoid", "erf", "nonzero"):
        agree(place, name, x)


@each_dtype
@pytest.mark.parametrize(
    "name", ["sum", "max", "min", "all", "any", "argmax", "argmin", "cumsum", "argsort"]
)
def test_along_an_axis(place, name, dtype):
    x = awkward(dtype)
    pairs = np.stack(np.broadcast_arrays(x[:, None], x), -1).reshape(-1, 2)
    for given in (pairs, pairs[:0], pairs[:, :0], x[1].reshape(())):
        for axis in (0, -1)[given is pairs :]:
            agree(place, name, given, axis=axis)


@each_dtype
def test_ranges(place, dtype):
    for start, stop, step in [(5, 0, -2), (0, 5, 2), (3, 1, 1), (0.5, 3, 0.25)]:
        agree(place, "arange", start=start, stop=stop, step=step, dtype=dtype)


@each_dtype
def test_the_last_of_many_writes_to_one_element_lasts(place, dtype):
    values, indices = (np.arange(100_000) % 101).astype(dtype), [np.arange(100_000) % 3]
    agree(place, "scatter", np.zeros(4, dtype), values, indices, key=["*"])
    agree(place, "scatter_grad", values[1:5], indices, key=["*"])
    agree(place, "scatter_add", values[:4], values[:9], [indices[0][:9]], key=["*"])
    agree(place, "gather", values[:2], indices, key=["*"])


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_solve(place, dtype):
    a, b = (np.eye(3) * 3 + 1).astype(dtype), np.arange(24).reshape(2, 3, 4).astype(dtype) + 20
    for left in (
        a,
        np.stack([a, a + 1]),
        np.stack([a, a + 1])[:, None],
        a * 0,
        np.stack([a, a * 0]),
    ):
        for right in (b, b[0], b[:, :, :0]):
            agree(place, "solve", left, right)


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_padding_wider_than_its_axis(place, mode):
    for size in range(4):
        x = np.arange(size, dtype="float32")
        agree(place, "pad", x, widths=[7, 5], mode=mode)
        if size:
            padded = to_host(prepare("pad", x, widths=[7, 5], mode=mode, place=place).run())
            assert padded.tolist() == np.pad(x, (7, 5), mode).tolist()


def test_a_mended_kernel_can_write_in_place(place):
    text = "%x = data() : float64[2]  %a = exp(%x)  %b = floor_divide(%a, %x)  fetch(%b)"
    exe, x = executor(text, place=place), np.array([0.1, -2])
    assert "floor_divide(%a, %x" in str(exe.stages[-1].program) and "out=%a" in str(exe.stages[-1])
    assert exe.run({"x": x})[0].tolist() == (np.exp(x) // x).tolist()
