"""Generated CUDA C with no GPU. NVRTC must accept it, and g++ compiles it again to be run here.

That shows what the text means, by C's rules and with the host's `exp`. It says nothing of a GPU's
own arithmetic, or of its speed.
"""

import ctypes
import importlib
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

START = 'extern "C" __global__ void kernel1('
_SHIM = Path(__file__).with_name("threads.h")
_FLAGS = "-shared -fPIC -nostdinc++ -ffp-contract=off -fsanitize=undefined,float-cast-overflow"
_libraries = []


@cache
def compiled(source, options):
    """Return a number for the module."""
    check_with_nvrtc(source, options)
    names = re.findall(r"__global__ void (\w+)", source)
    text = "\n".join([source, *(f"LAUNCHER({name})" for name in names)])
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / f"module{len(_libraries)}.so"
        command = ["g++", *_FLAGS.split(), "-include", _SHIM, "-xc++", "-", "-o", file]
        subprocess.run(command, input=text, text=True, check=True)
        _libraries.append(ctypes.PyDLL(str(file)))
    return len(_libraries)


def check_with_nvrtc(source, options):
    nvrtc = importlib.import_module("cupy_backends.cuda.libs.nvrtc")
    program = nvrtc.createProgram(source, "generated.cu", [], [])
    try:
        nvrtc.compileProgram(program, ["-arch=sm_90", *options])
        assert nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        raise AssertionError(f"{nvrtc.getProgramLog(program)}\n{source}") from None
    finally:
        nvrtc.destroyProgram(program)


def function_of(module, name):
    return ctypes.cast(getattr(_libraries[module - 1], f"launch_{name}"), ctypes.c_void_p).value


def launch(function, blocks, threads, arguments):
    """Return what went wrong, if anything did."""
    kind = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.c_uint, ctypes.c_uint, ctypes.c_void_p)
    return kind(function)(blocks, threads, arguments)
