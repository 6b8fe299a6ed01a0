"""Kernels on `cuda`: CuPy compiles one with NVRTC, allocates its buffers, and launches it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opscope.core.payloads import Hollow
from opscope.core.place import Place
from opscope.devices import device_at, on_its_device
from opscope.devices.cuda import load_cupy
from opscope.loops.expressions import Buffer, Var, load, value_of
from opscope.loops.nests import Kernel, Nest, Unsupported
from opscope.native.cuda_c import OPTIONS, cuda_functions, cuda_text
from opscope.native.cuda_schedule import cuda_schedule
from opscope.native.kernels import Compiled

THREADS_IN_A_BLOCK = 256
MOST_BLOCKS = 2**31 - 1
MOST_ARGUMENTS = 512
"""A launch has room for 4,096 bytes of them."""


class Gpu:
    """The backend for `cuda`."""

    def __init__(self, place: Place) -> None:
        self.device, self.cupy = device_at(place), load_cupy()
        self.is_on_host: Sequence[bool] = ()
        """For each input. So is an attribute that comes from a tensor, as a learning rate may."""

    def usable(self, data: Any) -> Any:
        if isinstance(data, Hollow):  # no element is read, so it is never an argument
            return np.broadcast_to(np.zeros((), data.dtype), data.shape)
        is_backwards = min(data.strides, default=0) < 0
        return on_its_device(data, lambda x: x.copy()) if is_backwards else data

    def compile(self, plain: Kernel) -> Compiled:
        pairs = zip(plain.inputs, self.is_on_host, strict=True)
        on_host = {x: Var(x.name, dtype=x.dtype) for x, is_on_host in pairs if is_on_host}
        kernel = cuda_schedule(_by_value(plain, on_host))
        for function in cuda_functions(kernel):
            if len(function.buffers) + len(function.numbers) > MOST_ARGUMENTS:
                raise Unsupported(f"a launch takes at most {MOST_ARGUMENTS} arguments")
            if any(each in on_host for each in function.buffers):
                raise Unsupported("it reads an array that is on the host")
        # CuPy compiles this when a function of it is first wanted, and has its own cache on disk.
        module = self.cupy.RawModule(code=cuda_text(kernel), options=OPTIONS)
        return Compiled(plain, kernel, lambda sizes: Launch(self, kernel, module, on_host, sizes))


def _by_value(kernel: Kernel, on_host: Mapping[Buffer, Var]) -> Kernel:
    """A single number on the host needs no copy of its own. It goes along with the launch."""
    new = {load(buffer, 0): number for buffer, number in on_host.items()}
    body = [each.substituted(new) if isinstance(each, Nest) else each for each in kernel.body]
    return replace(kernel, body=body)


class Launch:
    def __init__(
        self,
        gpu: Gpu,
        kernel: Kernel,
        module: Any,
        on_host: Mapping[Buffer, Var],
        sizes: Mapping[Var, int],
    ) -> None:
        self.device, self.inputs, self.module = gpu.device, kernel.inputs, module
        self.sizes = {size: np.int64(number) for size, number in sizes.items()}
        self.results = [
            (
                buffer,
                tuple(value_of(each, sizes) for each in shape),
                tuple(value_of(each, sizes) * buffer.dtype.itemsize for each in strides),
            )
            for buffer, shape, strides in kernel.results
        ]
        self.launches = []
        for name, loop, lanes, buffers, numbers in cuda_functions(kernel):
            threads = value_of(loop.counter.extent, sizes) * lanes
            blocks = min(-(-threads // THREADS_IN_A_BLOCK), MOST_BLOCKS)
            self.launches.append((name, blocks, [*buffers, *numbers]))
        used = {x for *_, arguments in self.launches for x in arguments}
        self.on_host = {buffer: number for buffer, number in on_host.items() if number in used}
        made = (each for each in (*kernel.outputs, *kernel.scratch) if each in used)
        self.nbytes = {each: each.nbytes(sizes) for each in made}
        self.functions: dict[str, Any] = {}

    def __call__(self, data: Sequence[Any], owners: Sequence[Any]) -> list[Any]:
        results: list[Any] = self.device.launch(self.run, *data)
        return results

    def run(self, cupy: Any, *data: Any) -> list[Any]:
        """The device has made itself and the present stream CuPy's current ones.

        Scratch goes back to that stream's pool while the GPU is still at work. That is safe, since
        whatever gets it next comes later on the same stream.
        """
        given: dict[Any, Any] = dict(zip(self.inputs, data, strict=True)) | self.sizes
        given |= {number: given[buffer].ravel()[0] for buffer, number in self.on_host.items()}
        given |= {buffer: cupy.cuda.alloc(nbytes) for buffer, nbytes in self.nbytes.items()}
        for name, blocks, arguments in self.launches:
            if name not in self.functions:
                self.functions[name] = self.module.get_function(name)
            self.functions[name]((blocks,), (THREADS_IN_A_BLOCK,), tuple(map(given.get, arguments)))
        return [
            cupy.ndarray(shape, buffer.dtype, given[buffer], strides)
            for buffer, shape, strides in self.results
        ]
