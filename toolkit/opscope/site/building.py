"""Build the site: JupyterLab for the browser, with the course, its Python and the docs."""

import importlib.metadata
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from opscope.site import browser_python
from opscope.site.docs import build_docs
from opscope.site.folders import check_folder, move_in
from opscope.site.landing import write_landing_page
from opscope.site.tools import require_tools, run_tool

KERNEL = "@jupyterlite/pyodide-kernel-extension"
AUTOSAVE_SECONDS = 5  # JupyterLab waits two minutes, and a tab is closed sooner than that


def build_site(target: Path, course: dict[Path, bytes], say: Callable[[str], None]) -> None:
    """Build the site for these course files. The folder changes only once all of it is built."""
    check_folder(target)
    require_tools()
    # The files at the top, but for the README, are settings for pytest.
    course = {
        path: data for path, data in course.items() if path.parent.name or path.suffix == ".md"
    }
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        python, site = scratch / "python", scratch / "site"
        python.mkdir()
        say("Downloading Python, Graphviz and packages for the browser.")
        browser_python.download(python)
        say("Building JupyterLite.")
        _build_jupyterlite(site, python, course, scratch / "lite")
        python.rename(site / "python")
        say("Building the docs.")
        build_docs(site / "docs")
        write_landing_page(site, course)
        move_in(site, target)


def _build_jupyterlite(site: Path, python: Path, course: dict[Path, bytes], source: Path) -> None:
    for path, data in course.items():
        (source / "files" / path).parent.mkdir(parents=True, exist_ok=True)
        (source / "files" / path).write_bytes(data)

    kernel = _kernel_extension()
    for name in ("ipykernel", "piplite", "pyodide_kernel"):
        [wheel] = kernel.glob(f"static/pypi/{name}-*.whl")
        shutil.copyfile(wheel, python / wheel.name)
    # Widgets have a half in Python and a half in the page, which must be of the same release.
    [anywidget] = python.glob("anywidget-*.whl")
    [widgets] = python.glob("jupyterlab_widgets-*.whl")
    widgets = widgets.rename(source / widgets.name)  # this one has no half in Python

    packages = [*sorted(python.glob("*.whl")), browser_python.pack_opscope(python, course)]
    settings = _settings(browser_python.write_lock(python, packages))
    (source / "jupyter-lite.json").write_text(json.dumps(settings))
    run_tool(
        "jupyterlite_core",
        "build",
        f"--lite-dir={source}",
        f"--output-dir={site}",
        "--apps=lab",
        "--no-sourcemaps",
        "--no-unused-shared-packages",
        "--ignore-sys-prefix",  # other extensions here, such as nbgrader's, expect a server
        *(f"--LiteBuildConfig.federated_extensions={x}" for x in (kernel, anywidget, widgets)),
        folder=source,
    )
    _add_prelude(site / "lab/index.html")


def _add_prelude(page: Path) -> None:
    shutil.copyfile(browser_python.HERE / "prelude.js", page.with_name("prelude.js"))
    start = b"await import("  # the page's one import, which starts JupyterLite
    before, after = page.read_bytes().split(start)
    page.write_bytes(before + b'await import("./prelude.js"); ' + start + after)


def _kernel_extension() -> Path:
    files = importlib.metadata.files("jupyterlite-pyodide-kernel") or []
    [manifest] = [file for file in files if file.match(f"labextensions/{KERNEL}/package.json")]
    return Path(manifest.locate()).resolve().parent


def _settings(packages: list[str]) -> dict[str, object]:
    """Every address is relative, so that the site works under any path."""
    kernel = {
        "pyodideUrl": "./python/loader.js",
        "loadPyodideOptions": {"packages": packages},
        "disablePyPIFallback": True,
    }
    documents = {
        "autosaveInterval": AUTOSAVE_SECONDS,
        "defaultViewers": {"markdown": "Markdown Preview"},
    }
    return {
        "jupyter-lite-schema-version": 0,
        "jupyter-config-data": {
            "appName": "opscope",
            "exposeAppInBrowser": True,  # for prelude.js
            "litePluginSettings": {f"{KERNEL}:kernel": kernel},
            # Forget which tabs were open, or they would take the place of the one a link names.
            "enableMemoryStorage": True,
            "workspacesStorageDrivers": ["memoryStorageDriver"],
            "settingsOverrides": {
                "@jupyterlab/docmanager-extension:plugin": documents,
                "@jupyterlab/notebook-extension:tracker": {"kernelShutdown": True},  # on closing
            },
        },
    }
