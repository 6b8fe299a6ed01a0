"""The same plan on CuPy's streams. Without a GPU, the calls into CUDA are there to be read."""

import weakref

import numpy as np
import pytest

import opscope as ox
from opscope.devices import device_at
from opscope.simulation.present import PRESENT
from tests.helpers import executor
from tests.simulation.test_streams import DIAMOND, X

pytestmark = pytest.mark.gpu


def test_kernels_are_timed_by_events():
    trace = executor(DIAMOND, place="cuda:0", streams=2).trace({"x": X})
    lanes = {span.name: span.lane for span in trace.spans if span.lane.startswith("cuda")}
    assert (lanes["exp"], lanes["sin"]) == ("cuda:0 stream 0", "cuda:0 stream 1")
    assert (lanes["upload"], lanes["download"]) == ("cuda:0 upload", "cuda:0 download")
    for event in (each for each in trace.events if each.kind == "kernel"):
        [span] = [x for x in event.spans if x.lane.startswith("cuda")]
        assert event.seconds == span.end - span.start >= 0 and not span.is_simulated
    assert trace.simulated_seconds == 0 and "cuda:0" in trace.reserved_bytes_by_place


def test_each_event_of_the_plan_is_recorded_on_one_stream_and_awaited_on_another(
    request, monkeypatch
):
    exe = executor(DIAMOND, place="cuda:0", streams=2)
    calls, device = [], device_at(exe.place)
    record, wait = device.record, device.wait

    def recorded():
        calls.append((event := record(), device._streams.present().ptr))
        return event

    def awaited(event):
        assert dict(calls)[event] != device._streams.present().ptr
        waits.append((device._streams.present().ptr, event.ptr))
        wait(event)

    waits = []
    monkeypatch.setattr(device, "record", recorded)
    monkeypatch.setattr(device, "wait", awaited)
    if is_dry := request.config.getoption("dry_cupy"):
        monkeypatch.setattr("tests.dry_cupy.no_driver.calls", reached := [])
    np.testing.assert_allclose(exe.run({"x": X}), executor(DIAMOND).run({"x": X}), rtol=1e-5)
    assert len(waits) == len(exe.stream_plan.waits)
    assert not is_dry or waits == [x[1:] for x in reached if x[0] == "streamWaitEvent"]


def test_an_array_that_another_stream_reads_stays_out_of_the_pool_until_it_has(
    request, monkeypatch
):
    device = device_at(ox.tensor(0, place="cuda:0").place)
    ones = device.launch(lambda xp: xp.ones(100, "float32"))
    is_dry, watcher = request.config.getoption("dry_cupy"), weakref.ref(ones)
    device.synchronize()
    with monkeypatch.context() as patch:
        patch.setattr(PRESENT, "stream", (device.place, "stream 1"))
        if is_dry:
            patch.setattr("tests.dry_cupy.no_driver.busy", True)
        copy = device.launch(lambda xp, x: x.copy(), ones)
        del ones
        assert watcher() is not None or not is_dry
    device.launch(lambda xp: xp.zeros(100, "float32"))
    assert device.inspect(copy).sum() == 100
    device.synchronize()
    assert watcher() is None


def uneven_branches(x, y):
    """Fast branches free their buffers while slow ones may still be reading them."""
    for _ in range(3):
        shared = np.tanh(x + y)
        slow = np.tanh(shared @ y @ y) * shared
        fast = [np.sin(shared * k) + k for k in range(1, 4)]
        x, y = slow + fast[0], (fast[1] * fast[2] - shared.T) / len(y)
    return x, y


@pytest.mark.parametrize("mode", ["serial", "native"])
def test_streams_give_the_same_bits_when_kernels_are_long_enough_to_overlap(request, mode):
    size = 4 if request.config.getoption("dry_cupy") else 2048
    one, four = (
        ox.to_static(uneven_branches, place="cuda:0", mode=mode, streams=n) for n in (1, 4)
    )
    for seed in range(5):
        x, y = np.random.default_rng(seed).random((2, size, size), "float32") / size
        np.testing.assert_array_equal(four(x, y), one(x, y))
