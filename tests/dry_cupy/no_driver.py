"""Import the real CuPy with its calls into CUDA replaced, so that it needs no GPU and no driver.

All of CuPy's host code then runs: its signatures, dtype loops, shapes, strides and errors. Device
memory is ordinary memory, and a copy is a memmove. But a launch does nothing, so whatever a kernel
should have computed is left as zeros. Only our generated kernels do run: see `cuda_c.py`.
"""

import ctypes
import importlib
import itertools
import os
import sys
import types

from tests.dry_cupy import cuda_c

OBJECT, INT, POINTER = ctypes.py_object, ctypes.c_int, ctypes.c_ssize_t
HOST_TO_DEVICE, NOT_READY, IDLE = 1, 600, 1
MILLISECONDS = 0.25
"""From any event to any other."""

uploads = []
"""The size of each copy from the host, since the list was last emptied."""

calls = None
"""A test can put a list here, which then gets each call on a stream or an event."""

busy = False
"""While a test sets this, no event is done."""

faults = []
"""What went wrong in a launch. An exception could not get out through CuPy's C."""

GUARD = b"\xff" * 256
"""It lies before and after each allocation. As floats it is NaN, so to read it does harm too."""

_sizes = {}
_handles = itertools.count(16, 16)
_capsules = ctypes.PyDLL(None)
_capsules.PyCapsule_GetName.restype = ctypes.c_void_p
_capsules.PyCapsule_GetName.argtypes = [OBJECT]
_capsules.PyCapsule_New.restype = OBJECT
_capsules.PyCapsule_New.argtypes = [ctypes.c_void_p] * 3
_capsules.Py_IncRef.argtypes = [OBJECT]

_libc = ctypes.CDLL(None)
_libc.calloc.restype, _libc.calloc.argtypes = POINTER, [ctypes.c_size_t] * 2
_libc.free.restype, _libc.free.argtypes = None, [POINTER]


def replace(module, name, function, returns=OBJECT, takes=()):
    """CuPy's compiled modules call each other through C pointers, which they read from a table as
    they are imported. So the table gets a pointer to our function, before they have read it.
    """
    callback = ctypes.PYFUNCTYPE(returns, *takes)(function)
    _capsules.Py_IncRef(callback)  # CuPy still frees memory while Python shuts down
    signature = _capsules.PyCapsule_GetName(module.__pyx_capi__[name])
    address = ctypes.cast(callback, ctypes.c_void_p)
    module.__pyx_capi__[name] = _capsules.PyCapsule_New(address, signature, None)
    if hasattr(module, name):
        setattr(module, name, lambda *arguments: function(*arguments[: len(takes)]))


def answering(answer):
    return lambda *arguments, **keywords: answer


def _allocate(size):
    return _libc.calloc(size or 1, 1)


def _allocate_guarded(size):
    address = _allocate(size + 2 * len(GUARD)) + len(GUARD)
    for zone in (address - len(GUARD), address + size):
        ctypes.memmove(zone, GUARD, len(GUARD))
    _sizes[address] = size
    return address


def _free_guarded(address, forget=_sizes.pop, free=_libc.free, before=len(GUARD)):  # noqa: B008
    """It has all that it needs as arguments, since Python may be shutting down."""
    forget(address)  # a capture may be under way, and would take a `del` here for its own code's
    free(address - before)


def _function_of(module, name):
    return cuda_c.function_of(module, name) if module else IDLE


def _launch(function, *arguments):
    if function == IDLE:
        return
    (blocks, *others), (threads, *more) = arguments[:3], arguments[3:6]
    if problem := cuda_c.launch(function, blocks, threads, arguments[-1]):
        faults.append(problem)
    if {*others, *more} != {1}:
        faults.append("its grid has more than one dimension")
    _noting("launchKernel")(arguments[-2])
    zones = (x for at, size in list(_sizes.items()) for x in (at - len(GUARD), at + size))
    if any(ctypes.string_at(zone, len(GUARD)) != GUARD for zone in zones):
        faults.append("it wrote outside its buffers")


def _copy(target, source, size, direction):
    if direction == HOST_TO_DEVICE:
        uploads.append(size)
    ctypes.memmove(target, source, size)


def _fill(target, byte, size):
    ctypes.memset(target, byte, size)


def _noting(name):
    def note(*handles):
        if calls is not None:
            calls.append((name, *handles))

    return note


def _replace_streams(runtime):
    for name in ("eventRecord", "streamWaitEvent"):
        replace(runtime, name, _noting(name), takes=[POINTER, POINTER])
    for name in ("eventSynchronize", "streamSynchronize"):
        replace(runtime, name, _noting(name), takes=[POINTER])


def _replace_runtime(runtime):
    idle = "setDevice deviceSynchronize _ensure_context freeHost eventDestroy streamDestroy"
    for name in idle.split():
        replace(runtime, name, answering(None))
    for name in ("getDevice", "streamIsCapturing", "pointerGetMemoryType"):
        replace(runtime, name, answering(0), INT)
    for name in ("runtimeGetVersion", "driverGetVersion"):
        replace(runtime, name, answering(12090), INT)
    replace(runtime, "_getCUDAMajorVersion", answering(12), INT)
    replace(runtime, "getDeviceCount", answering(1), INT)
    # By CUDA's numbers: threads in a block, threads in a warp, and the major compute capability.
    attributes = {1: 1024, 10: 32, 75: 9}
    replace(runtime, "deviceGetAttribute", lambda which: attributes.get(which, 0), INT, [INT])
    replace(runtime, "getDeviceProperties", answering({"warpSize": 32, "name": b"no GPU"}))
    replace(runtime, "eventQuery", lambda: NOT_READY if busy else 0)
    replace(runtime, "eventElapsedTime", answering(MILLISECONDS), ctypes.c_float)
    _replace_streams(runtime)
    for name in ("eventCreate", "eventCreateWithFlags", "streamCreateWithPriority"):
        replace(runtime, name, _handles.__next__, POINTER)
    replace(runtime, "hostAlloc", _allocate, POINTER, [POINTER])
    replace(runtime, "malloc", _allocate_guarded, POINTER, [POINTER])
    replace(runtime, "free", _free_guarded, takes=[POINTER])
    for name in ("memcpy", "memcpyAsync"):
        replace(runtime, name, _copy, takes=[POINTER, POINTER, POINTER, INT])
    for name in ("memset", "memsetAsync"):
        replace(runtime, name, _fill, takes=[POINTER, INT, POINTER])


class _IdleLibrary(types.ModuleType):
    """Stands for cuBLAS or cuSOLVER. A constant is 0, and a function gives 1: a handle or size."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if name.endswith("getrsBatched"):  # CuPy reads its status from the host's memory
            return lambda *arguments: ctypes.memset(arguments[-2], 0, ctypes.sizeof(INT))
        return 0 if name.isupper() else answering(1)


def import_cupy():
    assert "cupy" not in sys.modules, "CuPy's calls must be replaced before it is imported"
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB's reductions are compiled in, and would need a GPU
    _replace_runtime(importlib.import_module("cupy_backends.cuda.api.runtime"))
    driver = importlib.import_module("cupy_backends.cuda.api.driver")
    for name in ("moduleUnload", "funcSetAttribute"):
        replace(driver, name, answering(None))
    replace(driver, "launchKernel", _launch, takes=[POINTER, *[INT] * 7, POINTER, POINTER])
    replace(driver, "moduleGetFunction", _function_of, POINTER, [POINTER, OBJECT])
    cupy = importlib.import_module("cupy")

    def compile_only_ours(source, options=(), *, name_expressions=None, **keywords):
        module = cupy.cuda.function.Module()
        if source.startswith(cuda_c.START):
            module.ptr = cuda_c.compiled(source, tuple(options))
        module._set_mapping(dict.fromkeys(name_expressions or (), "kernel"))
        return module

    cupy.cuda.compiler._compile_module_with_cache = compile_only_ours
    libraries = importlib.import_module("cupy_backends.cuda.libs")
    for name in ("cublas", "cusolver"):
        sys.modules[f"{libraries.__name__}.{name}"] = library = _IdleLibrary(name)
        setattr(libraries, name, library)
    thrust = importlib.import_module("cupy.cuda.thrust")
    thrust.argsort = thrust.sort = answering(None)
    cupy.cuda.set_allocator(None)  # with no pool, new memory is always zeros and runs repeat
    return cupy
