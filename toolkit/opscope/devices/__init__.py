"""The devices behind the places, and what can be asked of an array on any of them.

>>> import numpy as np
>>> there = copy_to(np.ones(2), Place("sim:0"))
>>> there, place_of(there)
(<float64[2] on sim:0 (simulated)>, 'sim:0')
>>> to_host(there)
array([1., 1.])
"""

from collections.abc import Callable
from functools import cache
from time import perf_counter
from typing import Any

from numpy import ndarray

from opscope.core.events import Event, Reason, emit, listener
from opscope.core.layout import layout_of
from opscope.core.payloads import Array
from opscope.core.place import CPU, Place
from opscope.core.summary import duration
from opscope.devices.cuda import CudaDevice
from opscope.devices.device import Device
from opscope.devices.device import arrays_in as arrays_in
from opscope.devices.sim import SimDevice
from opscope.simulation.present import PRESENT
from opscope.simulation.present import carried as carried

DEVICES: dict[str, type[Device]] = {"cpu": Device, "sim": SimDevice, "cuda": CudaDevice}


@cache
def device_at(place: Place) -> Device:
    """Return the device for a place, or raise an error that says why it cannot be used."""
    return DEVICES[place.backend](place)


def is_array(thing: object) -> bool:
    return _find_place(thing) is not None


def place_of(array: Array) -> Place:
    place = CPU if type(array) is ndarray else _find_place(array)
    assert place is not None, f"{type(array).__name__} is no array of any device"
    return place


def _find_place(thing: object) -> Place | None:
    for kind in DEVICES.values():
        if (place := kind.place_of(thing)) is not None:
            return place
    return None


def copy_to(array: Array, place: Place) -> Array:
    """Return the array on a place, in the same layout. If it is there already, that is itself."""
    source = place_of(array)
    if source == place:
        return array
    if source.is_spread or place.is_spread:
        return device_at(place if place.is_spread else source).move(array, place)
    if CPU not in (source, place) and source.backend != place.backend:
        return copy_to(to_host(array), place)  # only devices of one kind have a link between them
    result = device_at(place).allocate(array.shape, array.dtype, layout_of(array))
    device_at(source if place == CPU else place).copy(result, array)
    PRESENT.copies += 1
    return result


def to_host(array: Array) -> Array:
    return copy_to(array, CPU)


def on_its_device(array: Array, function: Callable[[Array], Array]) -> Array:
    """Apply a function of one array on the device that holds the array."""
    return device_at(place_of(array)).launch(lambda xp, x: function(x), array)


def wait_for(array: Array, why: str) -> Array:
    """Return the array on the host, which must first wait for all that its stream was given."""
    if (place := place_of(array)) == CPU:
        return array
    clock = PRESENT.machine.clock if PRESENT.machine and place.is_simulated else None
    start = clock.now if clock else perf_counter()
    device_at(place).synchronize()
    result = to_host(array)
    if listener() is not None:
        seconds = (clock.now if clock else perf_counter()) - start
        stream = f"{PRESENT.stream_of(place)} of " if PRESENT.stream else ""
        template = "Waited for {stream}{place.label} to finish: {why}."
        facts: dict[str, Any] = {"stream": stream, "place": place, "why": why}
        if clock is None:
            emit(Event("wait", Reason(template, **facts), seconds=seconds, started=start))
        else:
            template += " With the copy back, that took {length} of simulated time."
            facts |= {"simulated_seconds": seconds, "length": duration(seconds)}
            emit(Event("wait", Reason(template, **facts)))
    return result
