"""What surrounds a kernel: odd inputs, open sizes, threads, the cache on disk, and traces."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import opscope as ox
from opscope.dispatch.registry import DECISIONS, kernel_op, register_kernel
from opscope.loops.python import python_text
from opscope.loops.schedules import schedule
from opscope.native.host import Host
from opscope.native.kernels import MAX_KERNELS
from opscope.native.llvm import llvm_text
from opscope.passes import DEFAULT_PASSES
from tests.capture.agreement import assert_agree, check_call
from tests.cli.test_commands import command
from tests.differences import tape_gradients
from tests.helpers import assert_same, events, executor
from tests.native.rigs import NEEDS_LLVMLITE, guarded
from tests.native.test_reference import KINDS, drawn
from tests.passes.test_fusion import W, X, layer

pytestmark = NEEDS_LLVMLITE
native = partial(ox.to_static, mode="native")
MIXED = """%x = data() : float32[?, ?]
%a = tanh(%x)  %b = multiply(%a, %x)  %s = sum(%b, axis=-1)  %t = transpose(%b)  %c = copy(%b)
fetch(%b, %s, %t, %c, %b, %x)"""


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def in_records(x):
    records = np.zeros(x.shape, [("flag", "u1"), ("number", x.dtype)])
    records["number"] = x
    return records["number"]


ODD = {
    "no rows": lambda x: x[:0],
    "no columns": lambda x: x[:, :0],
    "one element": lambda x: x[:1, :1],
    "strided": lambda x: x[::2, ::3],
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "one number broadcast": lambda x: np.broadcast_to(x[0, 0], x.shape),
    "overlapping": lambda x: np.lib.stride_tricks.sliding_window_view(x[0], 9),
    "unaligned and read-only": unaligned,
    "in records": in_records,
    "big-endian": lambda x: x.astype(">f4"),
}


def test_odd_inputs_are_read_rightly_and_left_alone():
    """One executor takes them all, so none may be served by a kernel that was for another."""
    with guarded() as counts:
        ours, serial = executor(MIXED, mode="native"), executor(MIXED)
        for make in [*ODD.values(), *reversed(ODD.values())]:
            before = (x := make(drawn(9, 37))).copy()
            results = ours.run({"x": x})
            for actual, expected in zip(results, serial.run({"x": x}), strict=True):
                assert_same(actual, expected, atol=1e-5)
            assert (x == before).all() and all(each.flags.writeable for each in results)
            arrays = [x, *results]
            assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    assert counts["launches"] >= 2 * (len(ODD) - 2)


def test_single_numbers_come_back_as_numpy_gives_them():
    def function(x, scale):
        return (x * scale).sum() + scale, np.tanh(x).max() > scale

    with guarded() as counts:
        for scale in (np.float32(2), np.array(2, "float32")):
            check_call(native(function), function, drawn(19), scale, exact_kinds=True)
    assert counts["launches"]


@pytest.mark.parametrize(
    "function, shape, axes",
    [
        (lambda x: np.tanh(x) * x[:, :1], lambda n: (n % 7 + 2, n), [0, 1]),
        (lambda x: ox.nn.softmax(x * 2), lambda n: (n % 5 + 2, n), [0, 1]),
        (lambda x: x @ np.ones((9, 20), "float32") + 1, lambda n: (n, 9), [0]),
        (lambda x: x @ x.T, lambda n: (n // 2 + 1, n), [0, 1]),
        (lambda x: ox.nn.conv2d(x, np.ones((4, 1, 1, 1), "float32")), lambda n: (n, 1, 2, 3), [0]),
    ],
)
def test_hundreds_of_sizes_need_few_kernels(function, shape, axes, compiled):
    static = native(function, dynamic={"x": axes})
    for n in range(2, 300):
        x = drawn(*shape(n))
        assert_same(static(x), function(x), atol=1e-4)
    assert 0 < len(compiled) < MAX_KERNELS  # so that no call has fallen back


@pytest.fixture
def compiled(monkeypatch):
    """Each kernel that has been compiled, as it was before its schedule."""
    kernels, compile_ = [], Host.compile
    monkeypatch.setattr(Host, "compile", lambda host, x: kernels.append(x) or compile_(host, x))
    return kernels


def test_any_stride_of_an_open_size_takes_the_same_kernel(compiled):
    run = executor(
        "%x = data() : float32[?] %a = exp(%x) %y = add(%a, %x) fetch(%y)", mode="native"
    )
    for step in range(1, 200):
        x = drawn(20 * step)[::step]
        assert_same(run.run({"x": x})[0], np.exp(x) + x)
    assert 0 < len(compiled) <= 2


def test_sizes_of_images_are_compiled_for_up_to_a_limit(compiled):
    run = executor(
        "%x = data() : float32[1, 1, ?] %y = max_pool(%x, window=[2]) fetch(%y)", mode="native"
    )
    for n in range(2, 200):
        x = drawn(1, 1, n)
        assert_same(run.run({"x": x})[0], np.maximum(x[..., 1:], x[..., :-1]))
    assert len(compiled) == MAX_KERNELS
    assert "kernels for other shapes" in str(run.trace({"x": x}).table("plan"))


@pytest.mark.parametrize(
    "processor, register",
    [
        (("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), ".4s"),
        (("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"), "zmm"),
        (("x86_64-unknown-linux-gnu", "x86-64", ""), "xmm"),
    ],
)
def test_the_ir_compiles_for_other_processors(processor, register, compiled):
    from opscope.native.jit import Processor

    for function, *arguments in KINDS.values():
        native(function)(*arguments)
    other = Processor(*processor)
    texts = [other.assembly(llvm_text(schedule(each, other.target(2)))) for each in compiled]
    assert len(texts) >= len(KINDS) and sum(register in each for each in texts) >= 5


def test_no_text_of_a_program_reaches_generated_code(compiled):
    text = """%secret_x = data() : int64[9]  %secret_c = data() : bool[]
    %secret_y = if(%secret_c) {
      %secret_a = require(%secret_x, condition=%secret_c, message="secret")
      %secret_b = add(%secret_a, %secret_a)
      yield(%secret_b)
    } else { fail([], error="ValueError", text="secret")  yield(%secret_x) }
    fetch(%secret_y)"""
    with pytest.raises(ValueError, match="secret"):
        executor(text, mode="native").run({"secret_x": np.arange(9), "secret_c": False})
    [kernel] = compiled
    assert "secret" not in python_text(kernel) + llvm_text(kernel)


@pytest.mark.parametrize("position", range(len(DEFAULT_PASSES) + 1))
def test_fuse_can_be_anywhere_in_the_list(position):
    passes = [*DEFAULT_PASSES[:position], "fuse", *DEFAULT_PASSES[position:]]
    with guarded() as counts:
        check_call(native(layer, passes=passes), layer, X, W)
    assert counts["launches"] >= 3


@pytest.mark.parametrize("wrap", [ox.checkpoint, ox.autocast("float16"), ox.autocast("bfloat16")])
def test_under_checkpoint_and_autocast(wrap):
    function, given = wrap(lambda x, w: ox.nn.softmax(x @ w + 1) * 2), [X, np.float32(W)]
    with guarded() as counts:
        assert_agree(tape_gradients(native(function), given), tape_gradients(function, given))
    assert counts["launches"]


# Threads


def heavy(x, w):
    y = ox.nn.softmax(np.tanh(x @ w + 1))
    return y, (y * x[:, :1]).sum(0), np.exp(x).sum()


def test_any_number_of_threads_gives_the_same_bits():
    given = drawn(301, 203), drawn(203, 401)
    first, *others = (native(heavy, threads=n)(*given) for n in (1, 2, 3))
    for results in others:
        assert [x.tobytes() for x in results] == [x.tobytes() for x in first]


def test_threads_of_python_can_share_the_workers_and_a_function():
    w, statics = ox.tensor(drawn(203, 401)), [native(heavy, threads=2), native(heavy, threads=3)]
    inputs = [drawn(301, 203) for _ in range(4)]

    def run(at):
        return [statics[at % 2](inputs[at % 4], w)[0].numpy().tobytes() for _ in range(5)]

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(run, range(8)))
    assert found == [run(at) for at in range(4)] * 2


SCRIPT = """
import os, numpy as np, opscope as ox
from opscope.native import jit
made, object_code = [], jit.Processor.object_code
jit.Processor.object_code = lambda *given: made.append(0) or object_code(*given)
x = np.linspace(0, 1, 300_000)
program = ox.parse("%x = data() : float64[?]  %a = tanh(%x)  %y = multiply(%a, %x)  fetch(%y)")
run = ox.Executor(program, mode="native", threads=2).run
assert np.allclose(run({"x": x})[0], np.tanh(x) * x)
"""


def started(more="", cache=""):
    source = str(Path(ox.__file__).parents[1])
    environment = os.environ | {"OPSCOPE_CACHE": str(cache), "PYTHONPATH": source}
    command = [sys.executable, "-W", "ignore", "-c", f"{SCRIPT}{more}\nprint(len(made))"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)


def compilations(process):
    """The script ends while its worker is still spinning."""
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return int(output)


def test_a_forked_process_has_threads_of_its_own():
    more = """
if not (child := os.fork()):
    os._exit(not np.allclose(run({"x": -x})[0], np.tanh(x) * x))
assert os.waitpid(child, 0)[1] == 0"""
    assert compilations(started(more)) == 2


def test_the_cache_serves_other_processes_and_survives_damage(tmp_path):
    for process in [started(cache=tmp_path), started(cache=tmp_path)]:
        assert compilations(process) <= 2
    files = sorted((tmp_path / "kernels").iterdir())
    first, second = whole = [each.read_bytes() for each in files]
    garbled = second[:99] + bytes([second[99] ^ 1]) + second[100:]
    for contents, expected in (whole, 0), ([first[:-9], garbled], 2), ([second, b""], 2):
        for file, content in zip(files, contents, strict=True):
            file.write_bytes(content)
        assert compilations(started(cache=tmp_path)) == expected
        assert [each.read_bytes() for each in files] == whole


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch):
    """Root can write to a read-only folder, but nobody can make a folder inside a file."""
    (tmp_path / "file").touch()
    (tmp_path / "kernels").mkdir(0o500)
    for number, folder in enumerate([tmp_path / "file", tmp_path]):
        monkeypatch.setenv("OPSCOPE_CACHE", str(folder))
        x = drawn(1234 + number)
        assert_same(native(lambda x: x * x - x)(x), x * x - x)


# Traces


LOGS = """%x = data() : float32[4]
%a = subtract(%x, %x)  %b = divide(%x, %a)  %c = multiply(%b, %a)  %y = tanh(%c)  fetch(%y)"""


def test_a_trace_shows_the_one_kernel_that_ran():
    trace = executor(LOGS, mode="native").trace({"x": drawn(4)})
    [kernel] = events(trace, "kernel")
    assert kernel.facts["ops"] == ["subtract", "divide", "multiply", "tanh"]
    assert (trace.bytes_read, trace.bytes_written) == (16, 16)
    assert trace.flops == executor(LOGS).trace({"x": drawn(4)}).flops
    assert np.isnan(trace.value("y")).all()
    assert "fused" in str(trace.first_nan) and "fused" in str(trace.why("y"))
    with pytest.raises(ox.OpscopeError, match="inside one kernel"):
        trace.value("b")


@pytest.mark.parametrize("kind", KINDS)
def test_a_trace_counts_the_arithmetic_of_serial_mode(kind):
    function, *arguments = KINDS[kind]
    ours, serial = (ox.trace(each(function), *arguments) for each in (native, ox.to_static))
    assert ours.flops == serial.flops or kind == "loop"
    assert len(events(ours, "kernel")) <= len(events(serial, "kernel"))


def test_a_user_s_kernel_is_called_and_the_trace_says_why(monkeypatch):
    calls, tanh = [], kernel_op("tanh")
    monkeypatch.setattr(tanh, "kernels", dict(tanh.kernels))
    register_kernel("tanh", "cpu", ["float32"])(lambda xp, x: calls.append(x) or xp.tanh(x))
    try:
        trace = executor(LOGS, mode="native").trace({"x": drawn(4)})
    finally:
        DECISIONS.clear()
    assert len(calls) == 1 and "tanh has a kernel of the user's" in str(trace.table("kernel"))


def test_an_op_has_a_reason_for_its_usual_kernel_only_if_it_has_that_kernel():
    def halvings(n):
        while n > 1:
            n = n // 2
        return n

    whole = ox.trace(native(halvings), np.int64(40))
    told = [str(note.reason) for _, note in whole.notes if "usual kernel" in str(note.reason)]
    assert len(told) == 1 and "greater" in told[0]  # the test before the first trip
    half = ox.trace(native(lambda x: np.tanh(x) * x), drawn(4).astype("float16"))
    assert all("usual kernel" in str(each.decision) for each in events(half, "kernel"))


def test_the_command_takes_threads_and_its_doctor_knows_the_extra(tmp_path, capsys):
    (file := tmp_path / "logs.opir").write_text(LOGS)
    assert command(capsys, "run", file, "--mode", "native", "--threads", 1)[0] == 0
    assert "threads is for" in command(capsys, "run", file, "--threads", 1)[2]
    assert "ok      native      llvmlite" in command(capsys, "doctor")[1]
