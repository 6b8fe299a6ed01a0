"""Gather what runs in the browser: Pyodide (Python as WebAssembly), Graphviz, and packages.

JupyterLite would fetch these from other sites as a page opens. Here they are all in one folder.
"""

import hashlib
import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path
from typing import Any

from opscope.site.tools import run_tool

HERE = Path(__file__).parent
LOCK = "pyodide-lock.json"

# JupyterLite's kernel is made for one release of Pyodide, and a wheel for that release's platform.
PLATFORM = ("--platform", "pyemscripten_2026_0_wasm32", "--python-version", "3.14")
FROM_NPM = {
    "pyodide@314.0.8": [
        "pyodide.mjs",
        "pyodide.asm.mjs",
        "pyodide.asm.wasm",
        "python_stdlib.zip",
        LOCK,
    ],
    "@viz-js/viz@3.31.0": ["dist/viz.js"],
}


def download(folder: Path) -> None:
    """pip and npm do it, so their settings for mirrors, proxies and caches all hold."""
    for package, members in FROM_NPM.items():
        run_tool("npm", "pack", "--ignore-scripts", package, folder=folder)
        [packed] = folder.glob("*.tgz")
        with tarfile.open(packed) as archive:
            for member in members:
                stream = archive.extractfile(f"package/{member}")
                assert stream is not None
                (folder / Path(member).name).write_bytes(stream.read())
        packed.unlink()
    wheels = ("--no-deps", "--only-binary", ":all:", "--requirement", HERE / "wheels.txt")
    run_tool("pip", "download", *PLATFORM, *wheels, "--dest", folder, folder=folder)
    shutil.copyfile(HERE / "loader.js", folder / "loader.js")


def pack_opscope(folder: Path, course: dict[Path, bytes]) -> Path:
    """Zip the very opscope that is running, with the models that `example` looks for in it."""
    package = HERE.parent
    files = {"notebooks" / path: course[path] for path in course if path.parts[0] == "models"}
    for file in sorted(package.rglob("*")):
        path = file.relative_to(package)
        is_needed = path.parts[0] not in ("notebooks", "docs", "README.md", "site")
        if is_needed and file.is_file() and "__pycache__" not in path.parts:
            files[path] = file.read_bytes()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, data in files.items():  # a ZipInfo has a fixed date, so builds are the same
            entry = zipfile.ZipInfo(f"opscope/{path.as_posix()}")
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    # Other contents get another name, or a browser would take the old ones from its cache.
    target = folder / f"opscope-{_digest(packed.getvalue())[:12]}.zip"
    target.write_bytes(packed.getvalue())
    return target


def write_lock(folder: Path, packages: list[Path]) -> list[str]:
    """Tell Pyodide that these are its only packages, and return their names.

    A kernel loads them all as it starts, so none has to say what it depends on.
    """
    entries: dict[str, Any] = {}
    for file in packages:
        name, version = file.stem.split("-")[:2]
        name = name.lower().replace("_", "-")
        entries[name] = {
            "name": name,
            "version": version,
            "file_name": file.name,
            "sha256": _digest(file.read_bytes()),
            "package_type": "package",
            "install_dir": "site",
            "imports": [],
            "depends": [],
        }
    info = json.loads((folder / LOCK).read_bytes())["info"]
    (folder / LOCK).write_text(json.dumps({"info": info, "packages": entries}, indent=1))
    return list(entries)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
