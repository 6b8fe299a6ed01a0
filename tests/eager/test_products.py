"""einsum and the other products, Fourier transforms, covariances and the rarer ufuncs."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opscope as ox
from opscope.core.dtypes import ALL_DTYPES
from tests.benchmarks.timing import peak_memory
from tests.eager.oracle import (
    cases,
    check_curvature,
    check_slopes,
    check_values,
    numbers,
    prepared,
    with_open_sizes,
)
from tests.helpers import op_names
from tests.sources import function_from

SHAPES = {"a": (2, 3), "b": (2, 3), "c": (2, 2, 3), "m": (3, 3), "v": (3,), "w": (4,), "s": ()}

PRODUCTS = """
np.einsum("...i,...i", c, a); np.einsum("ii", m); np.einsum("iij->ji", c); np.einsum(",i", s, v)
np.einsum("i,ij,j", v, m, v); np.einsum(a, [0, ...], c, [1, 0, ...], [..., 1])
np.einsum("ij,jk", a[:, :1], m)
np.einsum("ij,jk,kl", a, m, m, optimize=["einsum_path", (0, 2), (0, 1)])
np.einsum("bij,kj,j->kb", c, a, v, optimize="optimal"); np.einsum("i,j", v, [1, 2]); np.inner(c, a)
np.inner(v, v); np.vdot(a, b); np.dot(a, c.mT); np.tensordot(c, a); np.tensordot(v, w, 0)
np.tensordot(c, c, ([2, 0], [-1, 1])); np.tensordot(a, m, (1, 0)); np.vecdot(c, v)
np.vecdot(a, b, axis=0, keepdims=True); np.linalg.outer(v, w); np.linalg.matmul(a, m)
np.linalg.multi_dot([a, m, b.T]); np.linalg.multi_dot([v, m, m, v]); np.linalg.multi_dot((a, m, v))
np.kron(a, v); np.kron(w, c); np.kron(s, a); np.cross(a.T, c, axisa=0, axisc=1)
np.linalg.cross(v, a); np.polyval(v, a); np.polyval([1, 2], a); np.polyval(w, 2.0); np.polyval(a, v)
np.convolve(v, w); np.convolve(w, v, "valid"); np.convolve(v, w, "valid")
np.convolve(v[:2], w, "same"); np.convolve(s, v); np.correlate(v, v); np.correlate(v[:2], w, "same")
np.correlate(w, v[:2], "same"); np.correlate(v, w, "full")
np.trace(c, 1, 2, 0); np.linalg.trace(c, offset=-1); np.diagonal(a, 5); c.diagonal(-1, 1, 2)
np.diag(v, -2); np.diag(a, 1); np.linalg.diagonal(c)
"""
FOURIER = """
np.fft.fft(a); np.fft.fft(a, 5, 0, "ortho"); np.fft.ifft(w, 3); np.fft.ifft(a, norm="forward")
np.fft.rfft(w.real); np.fft.rfft(a.real, 2); np.fft.rfft(a.real, n=5, axis=0, norm="forward")
np.fft.irfft(w); np.fft.irfft(a, 3); np.fft.irfft(v, 8, norm="ortho"); np.fft.irfft(w, 2)
np.fft.hfft(v, 5); np.fft.ihfft(w.real, norm="ortho"); np.fft.fft2(c); np.fft.ifft2(a, (3, -1))
np.fft.fftn(c, axes=(0, 2)); np.fft.ifftn(a); np.fft.rfft2(a.real); np.fft.irfft2(c, (2, 5))
np.fft.rfftn(c.real, (3, 4), (2, 0)); np.fft.irfftn(c, norm="forward"); np.fft.fftshift(a)
np.fft.ifftshift(c, -1); np.fft.fftfreq(v.shape[0], 0.5) * v; np.fft.rfftfreq(w.shape[0]) * v
abs(np.fft.fft(w)) ** 2; np.angle(a, deg=True)
"""
STATISTICS = """
np.cov(a); np.cov(v); np.cov(a, v, ddof=0); np.cov(m, a.T, False, True)
np.cov(v[:, None], a[:1], False); np.cov(a, fweights=[1, 3, 2])
np.cov(a, None, True, False, 1, [1, 3, 2], abs(v)); np.corrcoef(a); np.corrcoef(m, v, rowvar=False)
np.corrcoef(v)
"""
ELEMENTWISE = """
np.divmod(a, v); np.modf(a); np.frexp(a); np.ldexp(a, [1, -2, 3]); np.sinc(a); np.sinc(a / 1e4)
np.angle(a); np.heaviside(a * 0, v); np.fmax(a, [np.nan, 0, 1]); np.fmin(np.nan, a)
"""
REFUSED = """
np.einsum("ij,jk", a, b); np.einsum("ii", a); np.einsum("ii", a[:1]); np.einsum("i", a)
np.einsum("i->ii", v); np.einsum("...->", a); np.einsum("i,i", v, w); np.einsum("i,i->i", v, w)
np.einsum("i,i", v, v, dtype="i4"); np.einsum("i", v, nonsense=1); np.tensordot(a[:, :1], m, 1)
np.inner(a, w); np.linalg.multi_dot([a]); np.linalg.multi_dot([a[:, :1], m, m]); np.cross(w, w)
np.linalg.cross(v[:2], v); np.convolve(a, v); np.convolve(v[:0], v); np.convolve(v, v, "half")
np.correlate(s, v); np.fft.fft(v, 0); np.fft.fft(s); np.fft.rfft(v * 1j); np.fft.irfft(v[:1])
np.fft.fft(v, norm="none"); np.fft.fft2(v); np.cov(c); np.cov(a, fweights=v)
np.cov(a, aweights=[1, -1, 1]); np.cov(a, aweights=w); np.cov(a, ddof=0.5)
np.trace(v); np.diagonal(m, 0, 1, 1); np.diag(c)
"""
ODD = """
np.einsum("ij,jk", a, m, optimize=np.einsum_path("ij,jk", np.eye(2, 3), np.eye(3))[0])
np.cross(w[:2].reshape(2), v); np.cross(a.T.reshape(3, 2), v[:2].reshape(2)); np.cov(a, dtype="f4")
np.einsum(a, np.array([0, 1]), [1]); np.fft.rfftn(a, axes=(1, -1)); np.fft.rfftfreq(5, d=s)
np.cov(a[:, :1]); np.cov(a, ddof=5)
np.einsum("ij,kj", a, b, dtype="c8", casting="unsafe", order="F")
np.einsum("ij,kj", a[:, :0], b[:, :1]); np.einsum("ij->i", a, dtype="c16"); np.fft.fft(v[:0], 2)
np.einsum("i,i", v, v, out=np.zeros_like(s, "c16"))
np.fft.fft(v, out=np.zeros_like(v, "c16")).astype("c8")
"""


@cases(PRODUCTS + FOURIER + STATISTICS + ELEMENTWISE + ODD)
def test_values_shapes_and_dtypes(call):
    check_values(*prepared(call, SHAPES), ["sim:0", "open"])
    for dtype in ("bool", "int8", "complex64"):
        check_values(*prepared(call, SHAPES, dtype), ["cpu"])


@cases(REFUSED)
def test_what_numpy_refuses(call):
    f, arrays = prepared(call, SHAPES)
    with pytest.raises((TypeError, ValueError, IndexError, RuntimeError)):
        f(*arrays)
    check_values(f, arrays)


@cases(PRODUCTS + FOURIER + STATISTICS)
def test_gradients(call):
    for dtype in ("float64", "complex128"):
        check_slopes(*prepared(call, SHAPES, dtype))


@cases("""
np.fft.fft(a, 5); np.fft.ifft(w, 3); np.fft.rfft(a.real); np.fft.irfft(w); np.fft.irfft(a, 3)
np.convolve(v, w); np.convolve(v, w, "valid"); np.einsum("iij,kj", c, m); np.corrcoef(a)
""")
def test_gradients_with_open_sizes_and_of_the_second_order(call):
    f, arrays = prepared(f"abs({call}) ** 2", SHAPES, "complex128")
    check_slopes(f, arrays, with_open_sizes(f, arrays))
    check_curvature(f, arrays)


@cases(ELEMENTWISE)
def test_gradients_of_elementwise_functions(call):
    check_slopes(*prepared(call, SHAPES))
    check_curvature(*prepared(call, SHAPES))


@st.composite
def einsum_calls(draw):
    sizes = {letter: draw(st.sampled_from([2, 3, 2, 1, 0])) for letter in "ijkA"}
    terms, arrays = [], []
    for seed in range(draw(st.integers(1, 4))):
        letters = draw(st.lists(st.sampled_from("ijkA"), max_size=3))
        own = {x: draw(st.sampled_from([sizes[x]] * 5 + [1])) for x in sorted(set(letters))}
        shape, at = [own[letter] for letter in letters], draw(st.integers(0, len(letters)))
        if draw(st.booleans()):
            letters.insert(at, "...")
            shape[at:at] = draw(st.sampled_from([[], [2], [3, 1], [3, 2]]))
        terms.append("".join(letters))
        arrays.append(numbers(*shape, dtype=draw(st.sampled_from(ALL_DTYPES)), seed=seed))
    text = ",".join(terms)
    if draw(st.booleans()):
        kept = [x for x in sizes if x in text and draw(st.booleans())]
        text += "->" + "".join(draw(st.permutations([*kept, "..."])))
    names = ", ".join(f"x{i}" for i in range(len(arrays)))
    return function_from(f"def f({names}): return np.einsum({text!r}, {names})"), arrays


@settings(max_examples=60)
@given(einsum_calls())
def test_any_einsum(call):
    check_values(*call, ways=["cpu", "open"])


def test_einsum_of_two_matrices_is_one_matmul():
    f, arrays = prepared('np.einsum("ij,jk->ik", a, m)', SHAPES)
    assert op_names(ox.to_static(f).program(*arrays)) == ["data", "data", "matmul", "fetch"]


@cases('np.einsum("ij,jk,kl,l", a, b, a, v); np.linalg.multi_dot([a, b, a, v]); v @ b @ a')
def test_a_chain_of_products_goes_through_its_small_results(call):
    f, arrays = prepared(call, {"a": (2000, 4), "b": (4, 2000), "v": (4,)})
    tensors = list(map(ox.tensor, arrays))
    assert peak_memory(lambda: f(*tensors)) < 1e6  # a @ b alone takes 32 MB


@cases("""
np.einsum("ij->ji", y); np.einsum("ii->i", y); np.einsum("...", y); np.einsum(y, [1, 0]); y.conj()
np.einsum("ii->i", y[::-1])[1:]; np.einsum("iji->ji", y[:, None]); y.T.conjugate(); np.conj(y)
np.einsum("ij->j", y); np.einsum("ij,->ij", y, 1.0); np.tensordot(y, 1.0, 0)
np.fft.fftshift(y[0], ()); np.linalg.matrix_power(y, 1)
""")
def test_a_write_shows_wherever_numpy_gives_a_view(call):
    f = function_from(f"""
        def f(m):
            y = m * 1
            view = {call}
            view[0] *= 3
            before = y.copy()
            y += m
            return before, view""")
    check_values(f, [numbers(3, 3)])
    check_slopes(f, [numbers(3, 3)])


@cases("""
erf(a); erfc(a * 4); ndtr(a * 4); expit(a * 9); log_expit(a * 9); logit(a / 5 + 0.5); expm1(a)
log1p(abs(a)); xlogy(a, abs(v)); xlogy(0, a); xlog1py(a * 0, abs(v)); entr(abs(a))
""")
def test_scipy_s_functions(call):
    special = pytest.importorskip("scipy.special")
    f, arrays = prepared(f"special.{call}", SHAPES, special=special)
    check_slopes(f, arrays)
    check_values(f, arrays)
    for dtype in ("int8", "float16", "float32"):
        check_values(f, [(x * 2).astype(dtype) for x in arrays], ["cpu"])
    edges = np.array([[0, 1, -1], [np.inf, -np.inf, np.nan]])
    check_values(f, [edges, np.array([0, -1, np.inf])][: len(arrays)], ["sim:0"])


def test_scipy_is_not_imported():
    code = "import sys, opscope; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ox.__path__[0] + "/..").returncode == 0
