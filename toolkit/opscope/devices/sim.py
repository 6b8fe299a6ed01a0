"""The simulated accelerator.

Its data is in ordinary memory, but nothing on the host may read it without a copy. So a missing
copy is an error on any laptop, as it would be on a GPU. It also keeps count of its memory. While a
trace is recording, or inside `with Hardware():`, it tells a `Machine` of all that it does.

>>> sim = SimDevice(Place("sim:0"))
>>> x = sim.allocate((4,), np.dtype("float32"), Layout.ROW_MAJOR)
>>> half = sim.launch(lambda xp, x: x[:2], x)
>>> del x
>>> sim.allocated_bytes  # the view still holds the whole buffer
16
>>> del half
>>> sim.allocated_bytes
0
"""

import sys
import weakref
from collections.abc import Hashable
from functools import partial
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np

from opscope.core.dtypes import DType
from opscope.core.errors import DeviceError
from opscope.core.events import Cost
from opscope.core.layout import Layout
from opscope.core.payloads import Array, map_dense
from opscope.core.place import CPU, Place
from opscope.devices.device import Device, Function, arrays_in, root_of
from opscope.simulation.machine import Machine
from opscope.simulation.memory import Data
from opscope.simulation.present import HOST, PRESENT


class SimArray:
    """An opaque array on `sim:N`. Its metadata can be read, and its elements cannot."""

    __slots__ = ("_hidden", "place", "__weakref__")

    shape, dtype, strides, flags, ndim, size, nbytes = (
        property(attrgetter(f"_hidden.{name}"))
        for name in ("shape", "dtype", "strides", "flags", "ndim", "size", "nbytes")
    )

    def __init__(self, hidden: Array, place: Place) -> None:
        self._hidden, self.place = hidden, place

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on {self.place.label}>"

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise DeviceError(
            f"The host cannot read an array on {self.place.label}. Copy it to cpu first."
        )

    __array__ = __array_ufunc__ = __array_function__ = _refuse
    __bool__ = __float__ = __index__ = __getitem__ = __eq__ = __ne__ = _refuse


class _Buffer(weakref.ref[Any]):
    """One allocation. It watches the NumPy array behind it, without keeping that alive."""

    __slots__ = ("nbytes",)
    __hash__, __eq__ = object.__hash__, object.__eq__
    nbytes: int


class SimDevice(Device):
    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self._buffers: dict[Hashable, _Buffer] = {}  # a set's own size would vary with addresses
        # A buffer waits here from losing its last array until the next allocation frees it. Python
        # code that ran at that very moment would swallow a Ctrl-C, and `list.append` is not Python.
        self._unused: list[_Buffer] = []

    @staticmethod
    def place_of(thing: object) -> Place | None:
        return thing.place if type(thing) is SimArray else None

    @property
    def allocated_bytes(self) -> int:
        return sum(buffer.nbytes for buffer in [*self._buffers.values()] if buffer() is not None)

    def allocate(self, shape: tuple[int, ...], dtype: DType, layout: Layout) -> Array:
        array = self.adopt(super().allocate(shape, dtype, layout))
        if machine := PRESENT.machine:
            machine.allocate(self.place, self._data(array), "a copy")
        return array

    def free(self, buffer: Hashable) -> None:
        self._buffers.pop(buffer, None)

    def reclaim(self, array: Array) -> bool:
        return sys.getrefcount(array._hidden) == 2 and super().reclaim(array._hidden)

    def launch(self, kernel: Function, /, *inputs: Any, **attributes: Any) -> Any:
        return self._launch(None, kernel, *inputs, **attributes)

    def launcher(self, kernel: Function, op: Any = None) -> Function:
        return partial(self._launch, op, kernel)

    def copy(self, target: Array, source: Array) -> None:
        hidden = [each._hidden if type(each) is SimArray else each for each in (target, source)]
        super().copy(*hidden)
        if machine := PRESENT.machine:
            to, of = (self.place_of(each) or CPU for each in (target, source))
            machine.copy(of, to, *(Data(each, root_of(each)) for each in reversed(hidden)))

    def synchronize(self) -> None:
        if machine := PRESENT.machine:
            machine.wait(HOST, machine.record(self.place))

    def record(self) -> Any:
        return PRESENT.machine and PRESENT.machine.record(self.place)

    def wait(self, event: Any) -> None:
        if machine := PRESENT.machine:
            is_host = PRESENT.stream_of(self.place) == HOST
            machine.wait(HOST if is_host else machine.lane(self.place), event)

    def peek(self, array: Array, count: int) -> list[Any]:
        return super().peek(array._hidden, count)

    def inspect(self, array: Array) -> np.ndarray[Any, Any]:
        return super().inspect(array._hidden)

    def allocation_of(self, array: Array) -> Array:
        return super().allocation_of(array._hidden)

    def _launch(self, op: Any, kernel: Function, /, *inputs: Any, **attributes: Any) -> Any:
        opened = [map_dense(self._open, each) for each in inputs]
        result = map_dense(self.adopt, kernel(np, *opened, **attributes))
        if machine := PRESENT.machine:
            self._report(machine, op, inputs, attributes, result)
        return result

    def _report(self, machine: Machine, op: Any, inputs: Any, attributes: Any, result: Any) -> None:
        """A launch for no op is a cast or the like, which reads all its input once."""
        reads, results = self._data(inputs), self._data(result)
        given = {id(each.root) for each in reads}
        new = [each for each in results if id(each.root) not in given]
        if op is not None:
            name, cost = op.name, op.cost(inputs, attributes, result)
        else:
            sizes = (sum(each.nbytes for each in arrays_in(data)) for data in (inputs, result))
            name, cost = "a transform", Cost(0, *sizes) if new else Cost()
        if any(cost):
            machine.kernel(self.place, name, cost, reads, new or results)
        else:  # a view launches nothing
            machine.allocate(self.place, new, name)

    def _data(self, things: Any) -> list[Data]:
        return [Data(x, self.allocation_of(x)) for x in arrays_in(things) if type(x) is SimArray]

    def _open(self, array: Array) -> Array:
        if type(array) is SimArray and array.place == self.place:
            return array._hidden
        place = getattr(array, "place", CPU)
        raise DeviceError(f"A kernel on {self.place.label} cannot read an array on {place.label}.")

    def adopt(self, array: Array) -> SimArray:
        """Count what NumPy allocated as this device's memory, unless it is a view of that."""
        array = np.asarray(array)
        root = array if array.base is None else root_of(array)
        if not weakref.getweakrefcount(root):  # a `_Buffer` is the first to watch an array
            try:
                while self._unused:
                    self.free(self._unused.pop())
            except IndexError:
                pass  # another thread took the last one
            buffer = _Buffer(root, self._unused.append)
            buffer.nbytes = root.nbytes
            self._buffers[buffer] = buffer
        return SimArray(array, self.place)
