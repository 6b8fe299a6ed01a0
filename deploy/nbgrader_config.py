"""nbgrader for every account of the hub: where the exchange is, and how far a hand-in is trusted.

The instructor's course folder has a file of the same name, which says how the labs are graded.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from glob import glob
from pathlib import Path
from typing import Any

from jupyter_client.manager import AsyncKernelManager
from nbgrader.exchange.default import ExchangeCollect, ExchangeReleaseFeedback
from nbgrader.utils import parse_utc

SYSTEM = ["/usr", "/bin", "/lib", "/lib64", "/etc", sys.base_prefix, sys.prefix]
VARIABLES = ("PATH", "LANG", "JPY_SESSION", "NBGRADER_", "OPSCOPE_")  # and not the hub's token


class SandboxedKernel(AsyncKernelManager):
    """A kernel under bubblewrap, with no network, no home and no sight of other processes.

    It can read the system's programs, and has a throwaway copy of the notebook's folder.
    """

    def __init__(self, **options: Any) -> None:
        self.scratch = tempfile.TemporaryDirectory(prefix="kernel-")
        self.sockets = Path(self.scratch.name, "sockets")
        self.sockets.mkdir()
        connection = str(self.sockets / "kernel.json")
        super().__init__(transport="ipc", connection_file=connection, **options)
        self.kernel_spec.interrupt_mode = "message"  # a signal would end bubblewrap itself

    async def _async_launch_kernel(self, kernel_cmd: list[str], **options: Any) -> None:
        folder, copy = Path(options.get("cwd") or ".").resolve(), Path(self.scratch.name, "copy")
        hidden = shutil.ignore_patterns(".*")
        shutil.copytree(folder, copy, ignore=hidden, ignore_dangling_symlinks=True)
        sandbox = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session"]
        sandbox += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        for path in SYSTEM:
            sandbox += ["--ro-bind-try", path, path]
        # The copy keeps the folder's path, from which a lab reads the student's ID.
        sandbox += ["--bind", copy, folder, "--bind", self.sockets, self.sockets, "--chdir", folder]
        kept = {name: value for name, value in options["env"].items() if name.startswith(VARIABLES)}
        options["env"] = kept | {"HOME": "/tmp"}
        options["independent"] = True  # or the kernel quits, since it cannot see its parent
        options["stdout"] = options["stderr"] = subprocess.DEVNULL  # not the instructor's terminal
        await super()._async_launch_kernel([*map(str, sandbox), *kernel_cmd], **options)


class CollectOwnWork(ExchangeCollect):
    """Collect only what a student's own account wrote.

    nbgrader believes the name that a hand-in bears, and follows links with the instructor's rights.
    """

    def init_src(self) -> None:
        inbound = Path(self.root, self.coursedir.course_id, "inbound")
        for hand_in in list(inbound.glob("*+*")):
            if problem := problem_of(hand_in):
                # Without plus signs, nbgrader no longer takes it for a hand-in.
                kept = hand_in.rename(inbound / hand_in.name.replace("+", " "))
                self.log.warning("Not collected, since %s: %s", problem, kept)
        super().init_src()


def problem_of(hand_in: Path) -> str | None:
    try:
        student, _, time, _ = hand_in.name.split("+")
        parse_utc(time)
        for path in [hand_in, *hand_in.rglob("*")]:
            if path.is_symlink() or not (path.is_file() or path.is_dir()):
                return f"{path.name} is not an ordinary file"
            if path.owner() != student:
                return f"{path.owner()} handed it in as {student}"
            if not os.access(path, os.R_OK):
                return f"{path.name} cannot be read"
    except (ValueError, KeyError, OSError):
        return "nbgrader did not write it so, or its account is gone"
    return None


class FeedbackByAnyName(ExchangeReleaseFeedback):
    """A student asks for feedback by the name of their file, so a renamed lab needs a copy."""

    def copy_files(self) -> None:
        course = self.coursedir
        for page in map(Path, glob(f"{self.src_path}/{course.assignment_id}.html")):  # noqa: PTH207
            student = page.parents[1].name
            folder = Path(course.format_path(course.submitted_directory, student, page.stem))
            if not (folder / f"{page.stem}.ipynb").exists():
                for notebook in folder.glob("*.ipynb"):
                    if not page.with_stem(notebook.stem).exists():
                        shutil.copy(page, page.with_stem(notebook.stem))
        super().copy_files()


c = get_config()  # noqa: F821

c.CourseDirectory.course_id = "opscope"
c.Exchange.root = str(Path(__file__).resolve().with_name("exchange"))
c.ExchangeFactory.collect = CollectOwnWork
c.ExchangeFactory.release_feedback = FeedbackByAnyName
c.Execute.kernel_manager_class = SandboxedKernel

# As in the course folder's file, which students do not have.
c.Execute.timeout = 120
c.Validator.validate_all = True
