"""bfloat16: every op against its float32 result, and the dtype on its way through the rest."""

import subprocess
import sys

import numpy as np
import pytest

import opscope as ox
from opscope.cli import main
from opscope.core.dtypes import FLOAT32, as_dtype
from opscope.core.payloads import DENSE
from opscope.dispatch.registry import Dtypes, KernelOp
from opscope.dispatch.signature import REQUIRED
from opscope.ir import Type
from opscope.ir.opdef import OPS
from opscope.ops import define
from opscope.ops.builder import Builder
from opscope.ops.rules import same_shape
from opscope.protocol.symbols import Symbol
from opscope.recording.contents import Statistics
from opscope.views import windows
from tests.differences import listed
from tests.helpers import ACCELERATORS, assert_same, everywhere, in_every_mode

BFLOAT16 = as_dtype("bfloat16")


def sample(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.2, 0.9, shape).astype(BFLOAT16)


def widened(array):
    return array.astype(FLOAT32) if array.dtype == BFLOAT16 else array


A = (np.array([[8, 1, 2], [1, 5, -1], [2, -1, 3.3]]) / 10).astype(BFLOAT16)
B, V, X, W = sample(3, 3), sample(3), sample(1, 2, 4), sample(2, 2, 2)
AT, SMALL = np.array([2, 0, 2]), np.array(0.001)
POOL = {"window": [2]}

# An op that is not here takes A, B and B again for its inputs, and needs no attributes.
CALLS = {
    "accumulate": ([A], {"ufunc": "multiply"}),
    "adaptive_avg_pool": ([X], {"size": [3]}),
    "adaptive_max_pool": ([X], {"size": [3]}),
    "additem": ([A, V], {"key": [1]}),
    "arange": ([], {"start": 0.5, "stop": 600, "step": 1.7, "dtype": BFLOAT16}),
    "arccosh": ([B + 1], {}),
    "argpartition": ([V], {"kth": [1]}),
    "avg_pool": ([X], POOL),
    "batch_norm": ([A, V, V, V, V], {}),
    "broadcast_to": ([V], {"shape": [2, 3]}),
    "cast": ([A], {"dtype": "float64"}),
    "clip": ([A, B[0] - 0.5, B], {}),
    "concatenate": ([[A, B]], {}),
    "conv": ([X, W, V[:2]], {}),
    "conv_transpose": ([X, W, V[:2]], {}),
    "convolve": ([V, A[0]], {"full": True}),
    "cumsum": ([A], {"axis": 0}),
    "embedding": ([A, AT], {"padding_idx": 0}),
    "ensure_shape": ([A], {"shape": [3, 3]}),
    "expand_dims": ([A], {"axis": 0}),
    "full": ([], {"shape": [2], "value": 0.1, "dtype": BFLOAT16}),
    "gather": ([A, [AT]], {"key": ["*"]}),
    "getitem": ([A], {"key": [1]}),
    "ldexp": ([A, AT], {}),
    "lstsq": ([A, B, SMALL], {}),
    "max_pool": ([X], POOL),
    "max_pool_indices": ([X], POOL),
    "non_max_suppression": ([sample(1, 4, 4), X], {"limit": 3, "max_overlap": 0.1}),
    "normal": ([], {"shape": [4], "dtype": BFLOAT16}),
    "pad": ([A], {"widths": [1, 2, 0, 1], "mode": "edge"}),
    "partition": ([V], {"kth": [1]}),
    "pinv": ([A, SMALL], {}),
    "recurrence": ([A, B], {"axis": [0], "start": 1, "backwards": False}),
    "require": ([A], {"condition": True, "message": ""}),
    "reshape": ([A], {"shape": [9]}),
    "resize": ([A], {"sizes": [4, 5], "mode": "linear"}),
    "sample": ([X, sample(1, 3, 1) * 3], {}),
    "scatter": ([A, B, [AT]], {"key": ["*"]}),
    "scatter_add": ([A, B, [AT]], {"key": ["*"]}),
    "scatter_with": ([A, [AT], B], {"key": ["*"], "ufunc": "multiply"}),
    "searchsorted": ([np.sort(V), A], {}),
    "setitem": ([A, V], {"key": [1]}),
    "sgd": ([A, B], {"lr": 0.5}),
    "adam": ([A, B, A, B * B], {"step": 2, "lr": 0.5}),
    "sparse_embedding": ([A, AT], {}),
    "split": ([A], {"sizes": [1, 2]}),
    "split_like": ([A, [B[:1], B[1:]]], {}),
    "stack": ([[A, B]], {}),
    "sum_like": ([A, V], {}),
    "take": ([A, AT], {}),
    "take_along_axis": ([V, AT], {}),
    "tile": ([A], {"reps": [2, 1]}),
    "uniform": ([], {"shape": [4], "dtype": BFLOAT16}),
    "where": ([A > 0.15, A, B], {}),
}
ALWAYS_WIDE = ["sample"]  # its dtype rule asks for float32 at least
NO_FLOATS = """
    bitwise_and bitwise_or bitwise_xor bitwise_count invert left_shift right_shift gcd lcm
    python_int draw draw_global default_rng seed_global global_state set_global_state
    print fail attempt bit_cast
"""
NEEDS_A_MESH = "reshard"  # tests/dist has it move bfloat16


def computes_on_floats(name, op):
    """The ops that only gradient rules use are reached through those."""
    if not (isinstance(op, KernelOp) and op.is_built_in) or name in [
        *NO_FLOATS.split(),
        NEEDS_A_MESH,
    ]:
        return False
    is_dense = all(slot.kind == DENSE for slot in (*op.signature.slots, op.signature.returns))
    has_floats = any(key.dtype == FLOAT32 for key in op.kernels)
    return is_dense and has_floats and not name.endswith(("_grad", "_by"))


def call_of(name):
    signature = OPS[name].signature
    if name in CALLS:
        return CALLS[name]
    needed = [key for key, each in signature.attributes.items() if each.default is REQUIRED]
    assert not needed, f"{name} needs a row in CALLS"
    return [A, B, B][: signature.input_count], {}


def run(name, inputs, attributes, place, static):
    """Return the op's results, and the gradients of their weighted sum."""
    flat = [x for slot in inputs for x in listed(slot)]

    def function(*given):
        supply = iter(given)
        slots = [[next(supply) for _ in x] if isinstance(x, list) else next(supply) for x in inputs]
        return listed(OPS[name](*slots, **attributes))

    np.random.seed(0)
    tensors = [ox.tensor(x, None, place, x.dtype in (BFLOAT16, FLOAT32)) for x in flat]
    if static:
        builder = Builder()
        types = {f"x{i}": Type(x.dtype, x.shape) for i, x in enumerate(flat)}
        feeds = [Symbol(builder, builder.data(*each)) for each in types.items()]
        made = (
            function(*feeds) if feeds else [Symbol(builder, getattr(builder, name)(**attributes))]
        )
        program = builder.finish([each._content for each in made])
        results = listed(ox.to_static(program, place=place)(*tensors))
        assert [y.dtype for y in results] == [value.type.dtype for value in program.fetches]
    else:
        results = function(*tensors)
    terms = [y for y in results if getattr(y, "requires_grad", False)]
    if terms:
        sum((y.real * sample(*y.shape, seed=1)).sum() for y in terms).backward()
    with ox.no_grad():
        return list(map(np.asarray, results)), [x.grad for x in tensors]


@pytest.mark.parametrize("accelerator", ACCELERATORS)
@pytest.mark.parametrize("name", [name for name, op in OPS.items() if computes_on_floats(name, op)])
def test_every_op_gives_its_float32_result_rounded_once(name, accelerator):
    inputs, attributes = call_of(name)
    wide = [list(map(widened, x)) if isinstance(x, list) else widened(x) for x in inputs]
    settings = {key: FLOAT32 if x is BFLOAT16 else x for key, x in attributes.items()}
    expected, slopes = run(name, wide, settings, "cpu", static=False)
    for place, static in [("cpu", False), (accelerator, True)]:
        results, gradients = run(name, inputs, attributes, place, static)
        for result, wanted in zip(results, expected, strict=True):
            if wanted.dtype == FLOAT32 and name not in ALWAYS_WIDE:
                wanted = wanted.astype(BFLOAT16)
            assert result.dtype == wanted.dtype
            np.testing.assert_allclose(widened(result), widened(wanted), rtol=1e-6)
        for gradient, slope in zip(gradients, slopes, strict=True):
            if slope is None:
                assert gradient is None or not gradient.any()
            else:  # a rule is several ops, and each of them rounds
                assert gradient.dtype == BFLOAT16
                ours, slope = widened(gradient.numpy()), slope.numpy()
                room = 0.03 * abs(slope).max(initial=0, where=np.isfinite(slope))
                np.testing.assert_allclose(ours, slope, atol=room)


def long_sums(x):
    hits = np.zeros_like(x[:1])
    np.add.at(hits, np.zeros(len(x), int), x)
    shares = ox.nn.softmax(x[:, None] * np.ones_like(x[:2]), axis=0)
    products = x @ x, np.einsum("i,i", x, x), np.linalg.norm(x) ** 2
    return x.sum(), x.mean() * 4096, x.cumsum()[-1], hits[0], 1 / shares[0, 0], *products


@everywhere
@in_every_mode
def test_a_long_sum_does_not_stop_at_256(place, mode):
    x = ox.tensor(np.ones(4096), "bfloat16", place)
    for function in (long_sums, ox.to_static(long_sums, place=place, mode=mode)):
        assert {(y.dtype, y.item()) for y in function(x)} == {(BFLOAT16, 4096)}


@everywhere
def test_nor_does_a_gradient_that_many_uses_share(place):
    for spread in (lambda w: w + np.zeros(4096, BFLOAT16), lambda w: w[np.zeros(4096, int)]):
        for function in (spread, ox.to_static(spread, place=place)):
            w = ox.tensor([1.0], "bfloat16", place, requires_grad=True)
            function(w).sum().backward()
            assert_same(w.grad, np.array([4096], BFLOAT16))


def with_numbers(x):
    chosen = np.where(x > 0.5, 0.5, x), np.select([x > 0.5, x > 0.3], [2.0, x], x[0])
    angles = np.arctan2(x, 0.5), np.degrees(x), np.fft.irfft(x)
    return x * 0.5, 2 - x, x**2, np.clip(x, 0.0, 0.5), x.var(), ox.nn.sigmoid(x), *chosen, *angles


def test_python_numbers_do_not_widen_it():
    for function in (with_numbers, ox.to_static(with_numbers)):
        for result, wanted in zip(function(ox.tensor(V)), with_numbers(widened(V)), strict=True):
            assert_same(result, wanted.astype(BFLOAT16), atol=2e-3)


@pytest.mark.parametrize(
    "pair",
    ["bool bfloat16", "int8 bfloat16", "int16 float32", "int64 float64", "float16 float32"],
)
def test_what_it_promotes_to(pair):
    other, common = pair.split()
    x, y = ox.tensor(A), ox.tensor(np.ones((3, 3)), other)
    results = x + y, x @ y, np.clip(y, 0.5, x), np.einsum("ij,jk", x, y), np.stack([y, x])
    assert {each.dtype.name for each in results} == {common}


@everywhere
@in_every_mode
def test_a_loop_with_a_list_and_its_gradient(place, mode):
    def steps(x, trips):
        seen = []
        for _ in range(trips):
            x = np.tanh(x * 0.5 + 0.25)
            seen.append(x)
        return np.stack(seen).sum()

    narrow, wide = (ox.tensor(x, None, place, requires_grad=True) for x in (V, widened(V)))
    ox.to_static(steps, place=place, mode=mode)(narrow, np.array(3)).backward()
    steps(wide, 3).backward()
    assert_same(narrow.grad, wide.grad.numpy().astype(BFLOAT16))


def test_its_scalars_and_its_type_under_capture():
    def function(x, limit):
        return BFLOAT16.type(x[0]) * limit if x.sum() > limit else x[1].astype("bfloat16")

    captured = ox.to_static(function)
    for limit in np.array([0.3, 0.301, 9], BFLOAT16):
        assert_same(captured(widened(V), limit), function(widened(V), limit), 0, 0)


def test_a_large_matrix_keeps_its_rank():
    assert np.linalg.matrix_rank(ox.tensor(np.eye(130), "bfloat16")) == 130


def test_a_user_s_op_gets_float32_and_its_result_the_dtype_of_its_rule(monkeypatch):
    seen = []
    monkeypatch.setitem(OPS, "halved", None)
    monkeypatch.delitem(OPS, "halved")

    @define(dtype=lambda x: Dtypes([x], [x, FLOAT32]), shape=lambda x: [same_shape(x)] * 2)
    def halved(xp, x: ox.ops.Array) -> list[ox.ops.Array]:
        seen.append(x.dtype)
        return [x / 2, x / 3]

    half, third = halved(ox.tensor(V))
    assert seen == [FLOAT32]
    assert_same(half, V / 2)
    assert_same(third, widened(V) / 3)


def test_every_number_survives_the_text_form():
    numbers = np.arange(2**16, dtype="uint16")[::16].view(BFLOAT16)
    numbers = np.append(numbers[~np.isnan(numbers)], np.array([0.1, 3.3895e38], BFLOAT16))
    builder = Builder()
    program = builder.finish([builder.constant(numbers)])
    [again] = ox.Executor(ox.parse(str(program))).run({})
    assert (again.dtype, again.tobytes()) == (BFLOAT16, numbers.tobytes())
    with pytest.raises(ox.OpscopeError, match="do not all fit bfloat16"):
        ox.parse("%x = constant([1.0, 1e39]) : bfloat16[2]\nfetch(%x)")


def scaled():
    program = ox.parse("""
        %x = data() : bfloat16[3]
        %w = parameter() : bfloat16[3, 3]
        %y = matmul(%x, %w)
        %z = log(%y)
        fetch(%z)""")
    program.parameters["w"] = A
    return program


def test_files_and_the_command(tmp_path, capsys):
    model, feeds, outputs = (str(tmp_path / f"{name}.npz") for name in ("model", "in", "out"))
    ox.save(scaled(), model)
    assert_same(ox.load(model).parameters["w"], A, 0, 0)
    np.savez(feeds, x=V)
    assert not main(["run", model, "--feed", feeds, "-o", outputs])
    assert "bfloat16[3]" in capsys.readouterr().out
    with np.load(outputs) as written:
        assert_same(written["out:0"].view(BFLOAT16), np.log(V @ A).astype(BFLOAT16), atol=0.01)
    assert not main(["trace", model, "-o", str(tmp_path / "page.html")])


def test_a_trace_knows_its_numbers():
    x = np.array([1, 1, -8], "float32")
    trace = ox.Executor(scaled(), "sim:0").trace({"x": x})
    assert_same(trace.value("y"), (x @ A).astype(BFLOAT16))
    assert "%z = log(" in str(trace.first_nan) and "(sim, any, bfloat16)" in str(trace.first_nan)
    array = np.array([np.nan, -np.inf, *[3] * 1000], BFLOAT16)
    assert Statistics.of(array)[2:] == (3, 3, 3, 1, 1)
    assert windows.piece(array, [(1, 3)]) == windows.piece(widened(array), [(1, 3)])
    assert windows.survey(A, Statistics.of(A)) == windows.survey(widened(A), Statistics.of(A))


def test_ml_dtypes_is_imported_when_bfloat16_is_first_named():
    code = """if True:
        import sys, opscope as ox
        x = ox.tensor([1.0], "float16") * 2
        assert "ml_dtypes" not in sys.modules
        assert x.astype("bfloat16").sum().dtype.name == "bfloat16"
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@everywhere
def test_its_bits_are_read_as_they_are(place):
    bits = OPS["bit_cast"](ox.tensor(A, place=place), dtype=np.dtype("int16"))
    assert_same(bits.numpy(), A.view("int16"))
    assert OPS["bit_cast"](bits, dtype=BFLOAT16).numpy().tobytes() == A.tobytes()
