"""Native mode on `cuda`, against NumPy. With no GPU, `tests/dry_cupy` gives each generated text to
NVRTC, and runs it on the host between guard zones."""

import itertools
import random
import re
import sys

import numpy as np
import pytest

import opscope as ox
from opscope.core.dtypes import ALL_DTYPES
from opscope.core.place import Place
from opscope.devices import device_at
from opscope.loops.rules import RULES
from opscope.loops.support import has_arithmetic
from opscope.native import cuda
from opscope.passes.fusion_groups import Group

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
DTYPES = [each for each in ALL_DTYPES if has_arithmetic(each)]
UFUNCS = [getattr(np, x) for x in RULES if isinstance(getattr(np, x, None), np.ufunc)]
REDUCTIONS = [np.sum, np.prod, np.max, np.min, np.all, np.any, np.argmax]
ON_THE_HOST = {"copysign", "fmax", "fmin", "signbit"}
"""They have no usual kernel on `cuda`, so lowering has sent them to the host."""


def native(function, **options):
    return ox.to_static(function, mode="native", place="cuda:0", **options)


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def told(trace):
    return "\n".join(str(event.reason) for event in trace.events)


def launches(trace):
    """Return how many launches each generated kernel took."""
    found = re.findall(r"generated CUDA C, in (\w+) launch", told(trace))
    return [1 if each == "one" else int(each) for each in found]


def usual_kernels(trace):
    kernels = (x for x in trace.events if x.kind == "kernel")
    return [x.op.name for x in kernels if x.op.name != "fused"]


def check(function, *arrays, rtol=1e-5, atol=1e-5, static=None, **options):
    static = static or native(function, **options)
    trace = ox.trace(static, *arrays)
    for found, expected in zip(trace.outputs, function(*arrays), strict=True):
        np.testing.assert_allclose(found, expected, rtol=rtol, atol=atol, strict=True)
    return trace


def all_in_one(nodes):
    members = [x.number for x in nodes if x.role != "other"]
    outside = {y for x in nodes if x.role == "other" for y in x.reads}
    return [Group(members, [x for x in members if nodes[x].is_read_later or x in outside])]


def odd_numbers(dtype):
    """There is no denormal among them, since CuPy has those of float32 flushed to zero."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        sizes = [0, 1e-9, 0.1, 0.5, 1, 1.5, 2.5, 3, 20, 300, 1e18, np.inf]
        return np.array([np.nan, *sizes, *(-float(x) for x in sizes)], dtype)
    info = np.iinfo(dtype)
    numbers = [info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 7, info.bits - 1, info.bits, info.max]
    return np.array([x for x in numbers if x >= info.min], dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_ufunc_and_cast_of_a_dtype(dtype):
    numbers = odd_numbers(dtype)
    x, y = map(np.array, zip(*itertools.product(numbers, repeat=2), strict=True))
    calls = {
        f.__name__: lambda x, y, f=f: f(*(x, y)[: f.nin])
        for f in UFUNCS
        if f.signature is None
        and any(each.startswith(dtype.char * f.nin + "-") for each in f.types)
        and (f is not np.power or dtype.kind == "f")
    }
    # What a float that does not fit becomes is up to the processor, even in NumPy.
    fitting = (lambda x: np.where(abs(x) < 100, abs(x), 0)) if dtype.kind == "f" else np.copy
    calls |= {f"to {to}": lambda x, y, to=to: fitting(x).astype(to) for to in DTYPES}
    calls |= {f"with {n}": lambda x, y, n=n: np.where(x < y, x, n) for n in numbers}
    calls["clip"] = lambda x, y: np.clip(x, y, numbers[-1])

    static = native(lambda x, y: [f(x, y) for f in calls.values()], fusion_groups=all_in_one)
    trace = ox.trace(static, x, y)
    assert launches(trace) == [1] and set(usual_kernels(trace)) <= ON_THE_HOST
    for (name, call), found in zip(calls.items(), trace.outputs, strict=True):
        expected = call(x, y)
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(found, expected, name, strict=True)
            continue
        info = np.finfo(expected.dtype)
        np.testing.assert_allclose(
            found, expected, 6 * info.eps, info.tiny, True, name, strict=True
        )
        # Which of two zeros is the greater differs between NumPy's own loops.
        if name not in ("maximum", "minimum", "fmax", "fmin", "clip"):
            zeros = expected == 0
            assert (np.signbit(found[zeros]) == np.signbit(expected[zeros])).all(), name


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float32", "float64"])
def test_a_warp_reduces_a_row_that_is_no_multiple_of_it(dtype):
    def reductions(x):
        return [f(x, axis=-1) for f in REDUCTIONS]

    x = (normal(9, 45) * 2 + 1).astype("int64").astype(dtype)
    x[1], x[2] = 1, 0
    x[3, 40] = np.nan if x.dtype.kind == "f" else 1
    trace = check(reductions, x, fusion_groups=all_in_one)
    assert launches(trace) == [1] and not usual_kernels(trace)


STEPS = [
    lambda a, b, axis: a + b,
    lambda a, b, axis: a * b - 0.5,
    lambda a, b, axis: np.tanh(a),
    lambda a, b, axis: np.exp(-abs(a)),
    lambda a, b, axis: np.where(a > 0.1, a, b),
    lambda a, b, axis: a - a.mean(axis=axis, keepdims=True),
    lambda a, b, axis: b * a.max(axis=axis, keepdims=True),
    lambda a, b, axis: ox.nn.softmax(a, axis=axis),
    lambda a, b, axis: ox.nn.layer_norm(a + b),
    lambda a, b, axis: np.flip(a, axis) + b,
    lambda a, b, axis: (a.T * 2).T,
]


@pytest.mark.parametrize("seed", range(8))
def test_generated_groups_and_their_gradients(seed):
    draw = random.Random(seed)
    shape = [draw.choice([1, 3, 5]), *draw.sample([2, 7, 32, 33, 70], 2)]
    steps = [(draw.choice(STEPS), draw.randrange(3 + n), draw.choice([-1, 1])) for n in range(5)]

    def loss(x, y, bias):
        values = [bias, y, x + bias]
        for step, other, axis in steps:
            values.append(step(values[-1], values[other], axis))
        return (values[-1] * y).sum()

    def both(*arrays):
        value, gradients = ox.value_and_grad(loss, argnums=(0, 1, 2))(*arrays)
        return [value, *gradients]

    x, y = normal(*shape, dtype="float64"), normal(*shape[::-1], dtype="float64").T
    trace = check(both, x, y, normal(shape[-1], dtype="float64"), rtol=1e-8, atol=1e-8)
    assert launches(trace)


def test_the_trace_counts_the_launches_of_nests_that_need_other_threads(request, monkeypatch):
    def centred(x):
        return [np.tanh(x - x.mean(axis=0))]

    if is_dry := request.config.getoption("dry_cupy"):
        monkeypatch.setattr("tests.dry_cupy.no_driver.calls", calls := [])
    assert launches(check(centred, normal(6, 40))) == [2]
    assert not is_dry or [x[0] for x in calls].count("launchKernel") == 2


def test_open_sizes_share_a_kernel_and_an_empty_tensor_has_none(monkeypatch):
    def rows(x):
        return [x * 2 - x.sum(axis=-1, keepdims=True)]

    texts, render = [], cuda.cuda_text
    monkeypatch.setattr(cuda, "cuda_text", lambda x: texts.append(render(x)) or texts[-1])
    monkeypatch.setattr(cuda, "MOST_BLOCKS", 2)  # so that each warp has several rows
    static = native(rows, dynamic={"x": [0, 1]})
    for shape in [(3, 32), (41, 33), (17, 100), (300, 5), (9, 31)]:
        assert launches(check(rows, normal(*shape), static=static)) == [1]
    assert len(texts) == 2
    assert "a tensor is empty" in told(check(rows, normal(0, 40), static=static))
    long = check(rows, normal(2, 20_000), static=static, atol=1e-3)
    assert "few threads" in told(long) and not launches(long)


def test_inputs_that_are_strided_backwards_or_single_numbers():
    def affine(x, scale):
        return [x * scale + 1, scale * scale + 1]

    static, whole = native(affine), ox.tensor(normal(8, 12), place="cuda:0")
    for part in (whole[1::2, 2::3], whole[::-2, :4], whole[:4, 4:8].T):
        trace = ox.trace(static, part, ox.tensor(np.float32(3), place="cuda:0"))
        assert launches(trace) == [1, 1]
        for found, expected in zip(trace.outputs, affine(part.numpy(), np.float32(3)), strict=True):
            np.testing.assert_array_equal(found.numpy(), expected, strict=True)


def test_a_position_may_need_more_than_32_bits():
    cupy = device_at(Place("cuda:0")).cupy
    far_apart = cupy.empty(2**31 + 2**24 + 1, "uint8")[:: 2**24]
    numbers = np.arange(far_apart.size, dtype="uint8")
    for position in range(len(numbers)):
        far_apart[position : position + 1].set(numbers[position : position + 1])
    program = ox.parse("%x = data() : uint8[?]  %a = add(%x, %x)  %y = invert(%a)  fetch(%y)")
    trace = ox.Executor(program, "cuda:0", mode="native").trace({"x": far_apart})
    assert launches(trace) == [1]
    np.testing.assert_array_equal(trace.outputs[0], ~(numbers + numbers))


def test_an_attribute_on_the_host_goes_with_the_launch():
    program = ox.parse(
        "%w = data() : float32[50]  %g = data() : float32[50]  %lr = data() : float64[]"
        "%h = tanh(%g)  %y = sgd(%w, %h, lr=%lr)  fetch(%y)"
    )
    executor, w, g = ox.Executor(program, "cuda:0", mode="native"), normal(50), normal(51)[1:]
    for lr in (0.5, 0.125):
        trace = executor.trace({"w": w, "g": g, "lr": np.array(lr)})
        assert launches(trace) == [1]
        np.testing.assert_allclose(trace.outputs[0], w - lr * np.tanh(g), atol=1e-6)


def test_what_keeps_its_usual_kernel_says_why_and_needs_no_llvmlite(monkeypatch):
    def mixed(x, w):
        h = np.tanh(x @ w + 1)
        while h.max() > 0.5:
            h = h * 0.5 - 0.01
        return [(h * h + 1).sum(axis=0)]

    monkeypatch.setitem(sys.modules, "llvmlite", None)
    trace = check(mixed, normal(600, 4), normal(4, 3), rtol=1e-4)
    assert {"matmul", "sum"} <= set(usual_kernels(trace))
    assert not {"tanh", "multiply"} & set(usual_kernels(trace))
    assert "matmul is left to CuPy" in told(trace) and "few threads" in told(trace)
    assert any("only the host can choose" in str(note.reason) for _, note in trace.notes)


def test_a_group_waits_for_the_stream_that_uploads_its_input():
    program = ox.parse("%x = data() : float32[50]  %a = exp(%x)  %y = tanh(%a)  fetch(%y)")
    executor, x = ox.Executor(program, "cuda:0", mode="native", streams=2), normal(50)
    np.testing.assert_allclose(executor.run({"x": x})[0], np.tanh(np.exp(x)), rtol=1e-5)
    plan = executor.stream_plan
    waiting = [(plan.launches[a].stream, plan.launches[b].name) for a, b, _ in plan.waits]
    assert any(stream == "upload" and "fused" in name for stream, name in waiting)
