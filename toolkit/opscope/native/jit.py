"""From LLVM IR to machine code that can be called, by way of a cache on disk.

A file of the cache is named by a digest of the IR, the processor and LLVM's version, and begins
with a digest of its own contents. It is written under another name and then renamed, so another
process sees all of it or nothing. One that is damaged all the same is compiled again.

The files are code, so the folder is the user's own. `OPSCOPE_CACHE` can name another, or none.
"""

import contextlib
import hashlib
import itertools
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from opscope.core.errors import DeviceError
from opscope.loops.schedules import Target
from opscope.native import NO_LLVMLITE
from opscope.native.llvm import THOROUGH

try:
    import platformdirs
    from llvmlite import binding as llvm
except ImportError:
    raise DeviceError(NO_LLVMLITE) from None

MAX_FILES = 4000
_DIGEST_BYTES = 32
_lock = threading.RLock()  # LLVM's context serves one thread at a time
_loaded: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Processor:
    """By default it is the host's. Code for any other can be compiled and read, but not run."""

    def __init__(self, triple: str = "", name: str = "", features: str = "") -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        if not triple:
            triple, name = llvm.get_process_triple(), llvm.get_host_cpu_name()
            with contextlib.suppress(RuntimeError):  # LLVM cannot list them on every system
                features = llvm.get_host_cpu_features().flatten()
        self.description = f"{triple} {name} {features} LLVM {llvm.llvm_version_info}"
        self.machine = llvm.Target.from_triple(triple).create_target_machine(
            name, features, opt=2, reloc="pic", codemodel="small"
        )
        has = set(features.split(","))
        self.vector_bytes = 64 if "+avx512f" in has else 32 if "+avx" in has else 16
        self.registers = 16 if triple.startswith("x86") and "+avx512f" not in has else 32

    def target(self, threads: int = 1) -> Target:
        return Target(self.vector_bytes, self.registers, threads > 1)

    def assembly(self, text: str) -> str:
        with _lock, self._optimised(text) as module:
            return str(self.machine.emit_assembly(module))

    def object_code(self, text: str) -> bytes:
        with _lock, self._optimised(text) as module:
            return bytes(self.machine.emit_object(module))

    @contextlib.contextmanager
    def _optimised(self, text: str) -> Iterator[Any]:
        """Close the module here. The garbage collector might free its context first, and crash."""
        with llvm.parse_assembly(text, llvm.create_context()) as module:
            module.triple, module.data_layout = self.machine.triple, str(self.machine.target_data)
            module.verify()
            options = llvm.create_pipeline_tuning_options(3 if text.startswith(THOROUGH) else 1)
            options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
            passes = llvm.create_pass_builder(self.machine, options)
            passes.getModulePassManager().run(module, passes)
            yield module


host = cache(Processor)


@cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(host().machine, suppress_errors=True)


def load(text: str, exports: tuple[str, ...], imports: Mapping[str, int]) -> Any:
    """Return the addresses of some functions, by name. The code lives as long as that object."""
    key = hashlib.sha256(f"{host().description}\n{text}".encode()).hexdigest()
    with _lock:
        if (library := _loaded.get(key)) is None:
            builder = llvm.JITLibraryBuilder().add_object_img(_object_code(key, text))
            for name, address in imports.items():
                builder.import_symbol(name, address)
            for name in exports:
                builder.export_symbol(name)
            library = builder.add_current_process().link(_linker(), f"library{next(_numbers)}")
            _loaded[key] = library
    return library


def cache_folder() -> Path | None:
    folder = os.environ.get("OPSCOPE_CACHE", platformdirs.user_cache_dir("opscope"))
    return Path(folder) / "kernels" if folder else None


def _object_code(key: str, text: str) -> bytes:
    """A cache that cannot be read or written only costs time."""
    if (folder := cache_folder()) is None:
        return host().object_code(text)
    with contextlib.suppress(OSError):
        stored = (folder / key).read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(key, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    code = host().object_code(text)
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(_digest(key, code) + code)
        Path(file.name).replace(folder / key)
        if key.startswith("00"):  # now and then
            _drop_the_oldest(folder)
    return code


def _digest(key: str, code: bytes) -> bytes:
    """With the key in it, the file of one kernel cannot pass for that of another."""
    return hashlib.sha256(key.encode() + code).digest()


def _drop_the_oldest(folder: Path) -> None:
    for file in sorted(folder.iterdir(), key=lambda each: each.stat().st_mtime)[:-MAX_FILES]:
        file.unlink()
