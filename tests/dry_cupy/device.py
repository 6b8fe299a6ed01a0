"""`cuda:0` for `pytest --dry-cupy`: CuPy goes through every kernel, and NumPy fills in the numbers.

Each kernel runs twice. On CuPy's arrays it meets all of CuPy's checks, and gives a result of the
right type that holds zeros. On NumPy's it gives the numbers, which are then written into that.
"""

import inspect
import threading
import types

import numpy as np

from opscope.core.layout import Layout, layout_of
from opscope.core.payloads import map_dense
from opscope.devices import DEVICES, arrays_in
from opscope.devices.cuda import CudaDevice
from opscope.kernels import cuda
from opscope.native.cuda import Launch
from opscope.ops import gathering, selection
from opscope.sparse import SelectedRows
from tests.dry_cupy import no_driver

IN_NUMPY = {cuda.erf: selection.erf.kernel}
"""What to run on NumPy's arrays, in place of a kernel that is written for CuPy alone."""

_one_at_a_time = threading.RLock()  # so that an upload is put down to the right kernel


class KernelFault(BaseException):
    """It is no Exception, so a test that expects opscope to refuse cannot take it for that."""


def memory_of(array):
    """Return a NumPy view of a CuPy array. That can be, since its memory is really the host's."""
    if not array.size:
        return np.empty(array.shape, array.dtype)
    interface = {"shape": array.shape, "strides": array.strides, "typestr": array.dtype.str}
    interface |= {"data": (array.data.ptr, False), "version": 3}
    memory = np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=array))
    return memory.view(array.dtype)  # the interface has no name for bfloat16


def is_table_of(inputs, size):
    """To join more than eight arrays, CuPy sends their addresses and strides as arrays too.

    Those are the launch's arguments, and no tensor's data.
    """
    count = len(arrays_in(list(inputs)))
    return count > 8 and size % (8 * count) == 0


def is_row_numbers(things, size):
    """The rows of a SelectedRows are the host's. A trace says that they go with the launch."""
    counts = [len(each.rows) for each in things if isinstance(each, SelectedRows)]
    return bool(counts) and size % 8 == 0 and size <= 8 * sum(counts)


class DryDevice(CudaDevice):
    def launch(self, kernel, /, *inputs, **attributes):
        if isinstance(getattr(kernel, "__self__", None), Launch):
            return self.launch_generated(kernel, *inputs)
        on_host = [map_dense(lambda x: memory_of(x).copy(order="K"), each) for each in inputs]
        # If NumPy refuses, its error stands. CuPy has only zeros to go by, so it cannot be asked.
        expected = IN_NUMPY.get(inspect.unwrap(kernel), kernel)(np, *on_host, **attributes)
        with _one_at_a_time:
            no_driver.uploads.clear()
            try:
                result = super().launch(kernel, *inputs, **attributes)
            except Exception as error:
                raise KernelFault(f"{kernel.__name__} fails only with CuPy") from error
            others = [x for x in no_driver.uploads if not is_row_numbers([*inputs, expected], x)]
            if not all(is_table_of(inputs, size) for size in others):
                raise KernelFault(f"{kernel.__name__} uploads data, and no trace would show it")
        if kernel is gathering.nonzero.kernel:  # its shape depends on the numbers
            result = self.cupy.empty(expected.shape, result.dtype)
        for got, wanted in zip(arrays_in(result), arrays_in(expected), strict=True):
            types_of = [(each.dtype, each.shape) for each in (got, wanted)]
            if not isinstance(got, self.cupy.ndarray) or types_of[0] != types_of[1]:
                raise KernelFault(f"{kernel.__name__} gives {type(got)} {types_of}: CuPy, NumPy")
            memory_of(got)[...] = wanted
        return result

    def launch_generated(self, kernel, *inputs):
        """These need no help from NumPy."""
        with _one_at_a_time:
            no_driver.uploads.clear()
            no_driver.faults.clear()
            results = super().launch(kernel, *inputs)
            if no_driver.faults or no_driver.uploads:
                raise KernelFault(f"a generated kernel: {no_driver.faults or 'it uploads data'}")
        return results

    def copy(self, target, source):
        with _one_at_a_time:
            super().copy(target, source)
        if self.place_of(source) and layout_of(source) is Layout.ANY:
            target[...] = memory_of(source)  # CuPy gathers such data with a kernel, which is idle

    def peek(self, array, count):
        shown = super().peek(array, count)
        return memory_of(array).flat[: len(shown)].tolist()


def install():
    no_driver.import_cupy()
    DEVICES["cuda"] = DryDevice
