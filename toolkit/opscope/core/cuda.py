"""Finding CuPy and a GPU. CuPy imports happily without a driver, so each need is checked."""

import importlib
from typing import Any

from opscope.core.errors import DeviceError

_INSTEAD = "Without a GPU, use place='sim:0', a simulated accelerator."
_NO_DEVICE = 100  # cudaErrorNoDevice: there is a driver, and it sees no card


def load_cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"cannot be imported ({error})"
        raise DeviceError(
            f"CuPy {problem}, and the place cuda needs it. Install opscope with the extra cuda12 "
            f"or cuda13, whichever matches the CUDA version that nvidia-smi shows. {_INSTEAD}"
        ) from error


def count_gpus(cupy: Any) -> int:
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except RuntimeError as error:
        if getattr(error, "status", None) == _NO_DEVICE:
            return 0
        raise DeviceError(
            f"CuPy is installed, but the NVIDIA driver is missing or too old ({error}). {_INSTEAD}"
        ) from error


def require_gpu(number: int) -> Any:
    """Return CuPy if `cuda:number` can be used, or say which part is missing."""
    cupy = load_cupy()
    count = count_gpus(cupy)
    if number >= count:
        present = ", ".join(f"cuda:{other}" for other in range(count)) or "no GPU"
        raise DeviceError(
            f"There is no device cuda:{number}: the NVIDIA driver sees {present}. {_INSTEAD}"
        )
    return cupy
