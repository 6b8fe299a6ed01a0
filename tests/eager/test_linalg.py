"""`np.linalg` on Tensors and under capture, against NumPy and finite differences."""

import numpy as np
import pytest

import opscope as ox
from tests.differences import check_gradients
from tests.eager.oracle import (
    cases,
    check_curvature,
    check_slopes,
    check_values,
    numbers,
    prepared,
    with_open_sizes,
)
from tests.sources import run_cell

SHAPES = {"m": (3, 3), "c": (2, 2, 2), "tall": (3, 2), "wide": (2, 3), "v": (3,), "t": (2, 3, 2)}

NAMES = run_cell("""
    def positive(m):
        return m + 9 * np.eye(m.shape[-1])

    def without_phases(factors):
        return [abs(x) if x.dtype.kind == "c" else x for x in factors]

    def rebuilt(u, s, vh):
        return (u * np.sqrt(s)[..., None, :]) @ vh
""") | {"la": np.linalg}

SMOOTH = """
la.det(m); la.det(c); la.slogdet(c); la.inv(t.mT @ t); la.solve(m, v); la.cholesky(positive(m))
la.cholesky(positive(c), upper=True); la.eigvalsh(m); la.eigvalsh(c, "U")
without_phases(la.eigh(m)); without_phases(la.eigh(c, UPLO="u")); la.svdvals(t)
la.svd(wide, compute_uv=False); without_phases(la.svd(m)); without_phases(la.svd(tall))
without_phases(la.svd(wide)); rebuilt(*la.svd(t, False))
rebuilt(*la.svd(wide, full_matrices=False)); rebuilt(*la.svd(m, hermitian=True)); la.qr(t)
la.qr(wide); la.qr(m, "r"); without_phases(la.qr(tall, "complete")); la.pinv(t)
la.pinv(wide, rtol=None); la.pinv(m, hermitian=True); la.pinv(tall @ wide, 1e-6); la.lstsq(tall, v)
la.lstsq(wide, c[0], rcond=-1); la.matrix_power(m, 5); la.matrix_power(positive(c), -2)
la.matrix_power(m, 0) * m; la.cond(m); la.cond(t.mT @ t, 1); la.norm(t, "nuc", (2, 1), True)
la.norm(tall, 2); la.norm(m, -2); la.norm(t, 1, (0, 1)); la.norm(m, -np.inf); la.norm(v, -1.5)
la.norm(t, "fro", (0, 2)); la.vector_norm(t, axis=(0, 2), ord=3); la.vector_norm(m, keepdims=True)
la.matrix_norm(t, ord=np.inf, keepdims=True)
np.polyfit(v, tall, 1); np.polyfit(v, m[0], 1, w=m[1])
"""
OTHERS = """
la.eigh(m); la.svd(t); la.svd(m, hermitian=True); la.svd(c, compute_uv=False, hermitian=True)
la.qr(t, "complete"); la.matrix_rank(t); la.matrix_rank(m, 1.0)
la.matrix_rank(c, rtol=0.5, hermitian=True); la.norm(m, 0, 1); la.norm(v[:0], np.inf)
la.det(m[:0, :0]); la.slogdet(m * 0); la.pinv(t, [0.9, 0]); la.lstsq(tall[:, [0, 0]] * [1, 0], v)
la.svd(tall[:0]); la.cond(m * 0, 1); la.cond(m * 0); la.norm(v * 0, -1); la.eigh(c[:0])
la.norm(t, "fro"); la.norm(v, "fro"); la.norm(t, 2); la.norm(m, 3); la.eigh(m, "X")
la.matrix_power(m, 0.5); la.matrix_power(tall, 0); la.pinv(m, 0.1, rtol=0.1)
"""


@cases(SMOOTH + OTHERS)
def test_values_shapes_and_dtypes(call):
    check_values(*prepared(call, SHAPES, **NAMES), ["sim:0", "open"])
    for dtype in ("int8", "float16", "complex64"):
        check_values(*prepared(call, SHAPES, dtype, **NAMES), ["cpu"])


@cases(SMOOTH)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gradients(call, dtype):
    check_slopes(*prepared(call, SHAPES, dtype, **NAMES))


@cases("""
la.slogdet(c); la.cholesky(positive(m)); without_phases(la.eigh(c)); la.svdvals(t); la.eigvalsh(m)
without_phases(la.svd(tall)); la.qr(wide); la.lstsq(tall, v)[0]
""")
def test_gradients_with_open_sizes_and_of_the_second_order(call):
    f, arrays = prepared(call, SHAPES, "complex128", **NAMES)
    check_slopes(f, arrays, with_open_sizes(f, arrays))
    check_curvature(f, arrays)


@cases("""
la.inv(m * 0); la.solve(m * 0, v); la.cholesky(-positive(m)); la.matrix_power(m * 0, -1)
la.svd(m * np.nan); la.det(tall); la.eigh(wide); la.qr(v); la.lstsq(wide, v); la.inv(tall)
""")
def test_a_bad_matrix_raises_numpy_s_error(call):
    f, arrays = prepared(call, SHAPES, **NAMES)
    for run in (f, lambda *given: f(*map(ox.tensor, given)), ox.to_static(f)):
        with pytest.raises(np.linalg.LinAlgError) as caught:
            run(*arrays)
        assert run is f or isinstance(caught.value, ox.OpscopeError)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_determinant_has_two_derivatives_at_every_rank(dtype):
    f, [m] = prepared("la.det(m)", SHAPES, dtype, **NAMES)
    batch = np.stack([np.eye(3), *(m[:, :rank] @ m[:rank] for rank in range(4))])
    check_slopes(f, [batch])
    check_curvature(f, [batch])


@cases("""
la.eigh(m)[0].sum(); la.eigh(m)[1][:, -1] ** 2; (la.eigvalsh(m) ** 2).sum(); la.svd(m)[0][:, 0] ** 2
la.norm(m, "nuc"); la.pinv(m); la.svd(m)[1][0]
""")
def test_a_repeated_value_does_no_harm_if_its_vectors_are_not_used(call):
    f, _ = prepared(call, SHAPES, **NAMES)
    check_gradients(f, f, [np.eye(3) + 1])


def test_the_null_vector_of_a_tall_matrix_has_a_gradient():
    f, _ = prepared("la.svd(m)[2][-1] ** 2", SHAPES, **NAMES)
    check_gradients(f, f, [numbers(5, 2) @ numbers(2, 3)])


@pytest.mark.parametrize(
    ("call", "m", "message"),
    [
        ("la.eigh(m)[1]", np.eye(3) + 1, "repeated"),
        ("rebuilt(*la.svd(m))", np.eye(3), "repeated"),
        ("la.svd(m, False)[0]", np.eye(3, 2) * [1, 0], "zero"),
        ("la.eigh(m)[1].imag", numbers(3, 3, dtype="complex128"), "phase"),
        ("la.svd(m)[0]", numbers(4, 2), "fill a basis"),
        ("la.pinv(m, 0.9)", numbers(3, 3), "rcond"),
    ],
)
def test_a_gradient_that_cannot_be_found_is_refused(call, m, message):
    f, _ = prepared(call, SHAPES, **NAMES)
    for run in (f, ox.to_static(f)):
        y = run(ox.tensor(m, requires_grad=True))
        with pytest.raises(ox.OpscopeError, match=message):
            y.backward(numbers(*y.shape))
