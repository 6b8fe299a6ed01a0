"""Commands that set up the course."""

import importlib
import os
from argparse import ArgumentTypeError, Namespace
from pathlib import Path

from opscope.cli.handouts import course_files
from opscope.core.errors import InvalidArgumentError, PreconditionError
from opscope.core.summary import count
from opscope.formats.examples import notebooks_folder
from opscope.formats.writing import as_path, replacing


def as_folder(text: str) -> Path:
    """To pathlib an empty name is the current folder, but it is what an unset variable gives."""
    if not text.strip():
        raise ArgumentTypeError("the folder's name is empty. For the current folder, give a dot.")
    return as_path(text)


def init(arguments: Namespace) -> None:
    """Copy the lessons, the labs without their solutions, and the models to a folder.

    A file that is already there is never overwritten. Delete it to get a fresh copy.
    """
    target, files = arguments.folder, course_files(arguments.instructor)
    for folder in sorted({each for file in files for each in (target / file).parents}):
        if os.path.lexists(folder) and not folder.is_dir():
            raise InvalidArgumentError(f"{folder} is a file, and the course needs a folder there.")
    missing = [file for file in files if not (target / file).exists()]
    for file in missing:
        (target / file).parent.mkdir(parents=True, exist_ok=True)
        with replacing(target / file) as stream:
            stream.write(files[file])
    if arguments.instructor:
        (target / "submitted").mkdir(exist_ok=True)
    kept = len(files) - len(missing)
    already = f", and left {kept} that were already there" if kept else ""
    print(f"Copied {count(len(missing), 'file')} to {target}{already}.", flush=True)


def lab(arguments: Namespace) -> None:
    """Copy the notebooks to a folder and open JupyterLab there.

    It listens on this machine only, and needs the token in the address that it prints. Any other
    flags are passed on to JupyterLab.
    """
    try:
        application = importlib.import_module("jupyterlab.labapp").LabApp
    except ImportError:
        raise PreconditionError(
            "JupyterLab is not installed. Install it with: python -m pip install jupyterlab"
        ) from None
    init(arguments)
    folder: Path = arguments.folder.resolve()
    first_lesson = min((notebooks_folder() / "lessons").glob("*.ipynb")).name
    flags = [
        f"--ServerApp.root_dir={folder}",
        f"--LabApp.default_url=/lab/tree/lessons/{first_lesson}",
        f"--ServerApp.port={arguments.port}",
        "--allow-root",  # containers run as root, and the token still protects the server
        *(["--no-browser"] if arguments.no_browser else []),
    ]
    if not any(flag.startswith(("--ip", "--ServerApp.ip")) for flag in arguments.extra):
        flags.append("--ip=127.0.0.1")
    application.launch_instance(argv=[*flags, *arguments.extra])
