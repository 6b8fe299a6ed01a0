"""Try each part of an installation, and say what is missing."""

import importlib
import importlib.metadata
import platform
from argparse import Namespace
from collections.abc import Callable

from opscope.core.errors import OpscopeError
from opscope.core.version import VERSION
from opscope.devices.cuda import count_gpus, require_gpu
from opscope.executor.executor import Executor
from opscope.formats.files import INSTALL_ONNX
from opscope.formats.text import parse

_PROGRAM = "%x = data() : float32[2]\n%y = add(%x, %x)\nfetch(%y)"


def doctor(arguments: Namespace) -> int:
    """Check the installation.

    The status is 1 only if something is broken that opscope always needs.
    """
    print(f"opscope {VERSION} on Python {platform.python_version()}, {platform.system()}")
    checks: list[tuple[str, bool, Callable[[], str]]] = [
        ("NumPy", True, lambda: importlib.metadata.version("numpy")),
        ("cpu", True, lambda: _run_on("cpu")),
        ("sim:0", True, lambda: f"{_run_on('sim:0')} (simulated)"),
        ("pictures", True, _draw),
        ("widgets", True, _widgets),
        ("JupyterLab", False, _jupyterlab),
        ("ONNX", False, _onnx),
        ("native", False, _native),
        ("cuda", False, _cuda),
    ]
    healthy = True
    for name, required, check in checks:
        try:
            verdict, detail = "ok", check()
        except Exception as error:
            verdict = "BROKEN" if required else "missing"
            detail = str(error) if isinstance(error, OpscopeError) else repr(error)
            healthy = healthy and not required
        print(f"  {verdict:<8}{name:<12}{detail}")
    return 0 if healthy else 1


def _run_on(place: str) -> str:
    [result] = Executor(parse(_PROGRAM), place).run({"x": [1, 2]})
    if result.tolist() != [2, 4]:
        raise OpscopeError(f"[1, 2] added to itself gave {result}.")
    return "ran a program"


def _draw() -> str:
    from opscope.views import engine, to_svg  # here, since this import may be what is broken

    to_svg(parse(_PROGRAM))
    return {
        "dot": "drawn by the system's dot",
        "wasi": "drawn by the built-in Graphviz (wasi). With Graphviz installed, they start "
        "faster.",
        "viz": "drawn by the site's Graphviz (viz)",
    }[engine.layout_engine()]


def _widgets() -> str:
    names = ("anywidget", "ipywidgets")
    return ", ".join(f"{name} {importlib.import_module(name).__version__}" for name in names)


def _jupyterlab() -> str:
    try:
        return importlib.metadata.version("jupyterlab")
    except importlib.metadata.PackageNotFoundError:
        raise OpscopeError("For `opscope lab`, run: python -m pip install jupyterlab") from None


def _onnx() -> str:
    try:
        return f"onnx {importlib.import_module('onnx').__version__}"
    except ModuleNotFoundError:
        raise OpscopeError(f"To read .onnx files, run: {INSTALL_ONNX}") from None


def _native() -> str:
    from opscope.native import jit, runtime  # noqa: F401 (it compiles and links machine code)

    version = importlib.metadata.version("llvmlite")
    return f"llvmlite {version}, with vectors of {jit.host().vector_bytes} bytes"


def _cuda() -> str:
    cupy = require_gpu(0)
    places = [f"cuda:{number}" for number in range(count_gpus(cupy))]
    return f"CuPy {cupy.__version__}; " + ", ".join(f"{each} {_run_on(each)}" for each in places)
