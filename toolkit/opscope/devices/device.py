"""What every device can do: allocate, free, launch, copy, and wait.

A GPU has memory of its own, which the *host*, the CPU that runs Python, cannot read. And it works
while the host goes on. So that the rest of opscope need not care, each place has a device with the
same few methods.

Work goes to a *stream*, a queue that is done in order. Streams run side by side, unless one waits
for an *event* that another has recorded. `PRESENT` says which stream is being given work.

A kernel is written once, as `kernel(xp, *inputs, **attributes)`. The device that launches it
supplies `xp`, its array library, which is NumPy or CuPy.

>>> host = Device(CPU)
>>> host.launch(lambda xp, x: xp.sqrt(x), np.array([4.0, 9.0]))
array([2., 3.])
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from opscope.core.dtypes import DType
from opscope.core.layout import Layout, empty_in
from opscope.core.payloads import Array, Hollow, Payload, sample_of
from opscope.core.place import CPU, Place

Function = Callable[..., Any]
_NUMPY = (np.ndarray, np.generic)


class Device:
    """The host. An accelerator overrides what differs for it."""

    def __init__(self, place: Place) -> None:
        self.place = place

    @staticmethod
    def place_of(thing: object) -> Place | None:
        """Return the place of an array of this kind of device, and None for anything else."""
        return CPU if isinstance(thing, _NUMPY) else None

    def allocate(self, shape: tuple[int, ...], dtype: DType, layout: Layout) -> Array:
        """Return an array whose elements have not been set."""
        return empty_in(layout, shape, partial(np.empty, dtype=dtype))

    def free(self, buffer: Hashable) -> None:
        """Take back a buffer that no array refers to any more.

        An executor never calls this. It empties a variable, and a view may still hold the buffer.
        NumPy and CuPy notice the last reference going, and have no need of being told.
        """

    def reclaim(self, array: Array) -> bool:
        """Let a kernel write to an array that has only one holder, unless its memory is shared."""
        is_owner = type(array) is np.ndarray and array.flags.owndata
        if is_owner:
            array.flags.writeable = True
        return is_owner

    def launch(self, kernel: Function, /, *inputs: Any, **attributes: Any) -> Any:
        """Start a kernel. On a GPU it returns before the kernel has finished."""
        return kernel(np, *inputs, **attributes)

    def launcher(self, kernel: Function, op: Any = None) -> Function:
        """Return `launch` for the kernel of an op. The host spares itself the call in between."""
        return partial(kernel, np) if self.place == CPU else partial(self.launch, kernel)

    def copy(self, target: Array, source: Array) -> None:
        """Fill an array from `allocate`. Either array may be on the host or on a like device."""
        np.copyto(target, source)

    def move(self, array: Array, place: Place) -> Array:
        """Only a mesh needs this, for all that goes onto it, off it or about in it."""
        raise NotImplementedError

    def adopt(self, array: Array) -> Array:
        """Take a new NumPy array as this device's own, as when it has come from another rank."""
        return array

    def synchronize(self) -> None:
        """Return when all that was launched on the present stream has finished."""

    def record(self) -> Any:
        """Return an event, which happens when all that the present stream has now is done."""

    def wait(self, event: Any) -> None:
        """Hold up the present stream until the event. If that stream is `HOST`, stop the host."""

    def peek(self, array: Array, count: int) -> list[Any]:
        """Return the first elements, as a debugger would. No trace counts this as a copy."""
        return list(array.flat[:count].tolist())

    def inspect(self, array: Array) -> np.ndarray[Any, Any]:
        """Return all the elements, in the same way. The result may share the array's memory."""
        return np.asarray(array)

    def allocation_of(self, array: Array) -> Array:
        """Return the object whose life is that of the memory that the array is a view of."""
        return root_of(array)

    def buffer_of(self, array: Array) -> tuple[Hashable, int]:
        """Return the identity and size of that allocation."""
        root = self.allocation_of(array)
        return id(root), root.nbytes


def root_of(array: Array) -> Array:
    """Return the array that owns the memory. NumPy and CuPy both call it a view's `base`."""
    while isinstance(array.base, type(array) | np.ndarray):
        array = array.base
    return array


def arrays_in(data: Any) -> list[Array]:
    """Return the arrays in a kernel's inputs or results, whatever holds them."""
    if isinstance(data, Payload) and data.is_tensor:  # its entries, without their positions
        return [sample_of(data)]
    if isinstance(data, Payload | list | tuple):
        parts = data.parts() if isinstance(data, Payload) else data
        return [array for part in parts for array in arrays_in(part)]
    return [] if data is None or isinstance(data, Hollow) else [data]
