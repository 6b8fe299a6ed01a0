import gc
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import opscope as ox
from opscope.core.errors import DeviceError
from opscope.core.layout import Layout, layout_of
from opscope.core.place import Place
from opscope.devices import copy_to, device_at, on_its_device, place_of, to_host
from opscope.devices.cuda import require_gpu
from tests.helpers import PLACES, assert_same, everywhere, in_every_mode


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("CPU", "cpu"), ("cpu:0", "cpu"), (" sim ", "sim:0"), ("CUDA:01", "cuda:1")],
)
def test_places_as_people_type_them(typed, meant):
    assert Place(typed) == meant


@pytest.mark.parametrize("typed", ["gpu:0", "sim:-1", "cpu:1", "", None, 0])
def test_what_is_not_a_place(typed):
    with pytest.raises(ox.OpscopeError, match="not a place"):
        Place(typed)


@pytest.mark.parametrize(
    "peek", [np.asarray, np.exp, np.sum, bool, float, lambda x: x[0], lambda x: x == 1,
             lambda x: np.ones(1) + x]
)  # fmt: skip
def test_the_host_cannot_read_a_sim_array(peek):
    with pytest.raises(DeviceError, match="simulated"):
        peek(copy_to(np.ones(1), Place("sim:0")))


@pytest.mark.parametrize("place", ["cpu", "sim:1"])
def test_a_sim_kernel_reads_only_its_own_device(place):
    launch = device_at(Place("sim:0")).launcher(lambda xp, x: xp.exp(x))
    with pytest.raises(DeviceError, match=f"cannot read an array on {place}"):
        launch(copy_to(np.ones(1), Place(place)))


def cupy_that_counts(count):
    def get_device_count():
        if isinstance(count, Exception):
            raise count
        return count

    runtime = types.SimpleNamespace(getDeviceCount=get_device_count)
    return types.SimpleNamespace(cuda=types.SimpleNamespace(runtime=runtime))


@pytest.mark.parametrize(
    ("cupy", "message"),
    [
        (None, "CuPy is not installed"),
        (cupy_that_counts(RuntimeError("cudaErrorInsufficientDriver")), "driver is missing"),
        (cupy_that_counts(0), "no device cuda:1: the NVIDIA driver sees no GPU"),
        (cupy_that_counts(1), "no device cuda:1: the NVIDIA driver sees cuda:0"),
    ],
)
def test_asking_for_cuda_says_which_part_is_missing(monkeypatch, cupy, message):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with pytest.raises(DeviceError, match=message):
        require_gpu(1)


@everywhere
def test_a_tensor_copies_its_data_and_hands_out_no_way_to_change_it(place):
    source = np.arange(3, dtype="int16")
    tensor = ox.tensor(source, place=place)
    source[0] = tensor.numpy()[1] = 9
    assert (tensor.dtype, tensor.shape, tensor.place) == (np.int16, (3,), place)
    assert np.asarray(tensor).tolist() == [0, 1, 2] and not np.asarray(tensor).flags.writeable
    assert ox.tensor(tensor, "float32").numpy().dtype == np.float32


@pytest.mark.parametrize("arguments", [(["a"],), ([[1], [2, 3]],), (1, "float8_e5m2"), (None,)])
def test_what_cannot_be_a_tensor(arguments):
    with pytest.raises(ox.OpscopeError):
        ox.tensor(*arguments)


def test_the_core_imports_with_numpy_alone():
    script = (
        "import sys, opscope as ox; ox.Executor(ox.parse('%k = constant(1) fetch(%k)')).trace();"
        "optional = {'graphviz', 'anywidget', 'ipywidgets', 'cupy', 'onnx', 'llvmlite'}\n"
        "print(sorted((optional | {'platformdirs'}) & set(sys.modules)))"
    )
    toolkit = Path(ox.__file__).parents[1]
    result = subprocess.run([sys.executable, "-c", script], cwd=toolkit, capture_output=True)
    assert result.stdout.strip() == b"[]", result.stderr


@pytest.mark.parametrize("target", [*PLACES, "sim:1"])
@pytest.mark.parametrize("source", PLACES)
def test_a_copy_keeps_the_numbers_and_the_layout(source, target):
    image = np.arange(120.0).reshape(2, 4, 5, 3).transpose(0, 3, 1, 2)
    views = [
        lambda x: x,
        lambda x: x[0, 0, 0, :1].reshape(()),
        lambda x: x[:0],
        lambda x: x[..., ::2],
    ]
    for view in views:
        there = on_its_device(copy_to(image, Place(source)), view)
        moved = copy_to(there, Place(target))
        assert place_of(moved) == target and layout_of(there) in (Layout.ANY, layout_of(moved))
        assert_same(to_host(moved), view(image))


def test_two_devices_of_one_kind_copy_without_the_host(monkeypatch):
    x = ox.tensor([1.0, 2.0], place="sim:0")
    with monkeypatch.context() as patch:
        patch.setattr(device_at(Place("cpu")), "allocate", None)
        moved = x.to("sim:1")
    assert moved.tolist() == [1, 2]


@in_every_mode
def test_a_run_leaves_only_weights_on_the_device(mode):
    sim, program = device_at(Place("sim:7")), ox.load(ox.example("while_with_if"))
    gc.collect()
    assert sim.allocated_bytes == 0
    exe = ox.Executor(program, "sim:7", mode)
    exe.run({"x": np.ones((1, 4)), "n": 3})
    weights = sim.allocated_bytes
    for _ in range(3):
        exe.run({"x": np.ones((500, 4)), "n": 30})
        assert 0 < sim.allocated_bytes == weights < 500
    assert len(sim._buffers) < 100, "buffers are not being freed"


def test_reading_a_condition_waits_for_the_device(monkeypatch):
    waits = []
    monkeypatch.setattr(device_at(Place("sim:0")), "synchronize", lambda: waits.append(True))
    exe = ox.Executor(ox.load(ox.example("while_with_if")), "sim:0")
    assert exe.trace({"x": np.ones((1, 4)), "n": 3}).waits == len(waits) > 0
