"""Start ranks on this machine. They talk through shared memory, and use no network."""

import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
LOCAL = ["-launcher", "fork", "-hosts", "localhost", "-localhost", "127.0.0.1"]
NEEDS_MPI = [
    pytest.mark.mpi,
    pytest.mark.skipif(find_spec("mpi4py") is None, reason="MPI is missing: run make test-mpi"),
]


def finished(command, patience=300, **variables):
    """Run a command. If it hangs, end all that it started, and raise."""
    paths = {
        "PATH": os.pathsep.join([str(BIN), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join([str(ROOT / "toolkit"), str(ROOT)]),
    }
    variables = os.environ | paths | {"UCX_TLS": "self,sm", "OMP_NUM_THREADS": "1"} | variables
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        command, cwd=ROOT, env=variables, text=True, start_new_session=True, **pipes
    ) as job:
        try:
            output, _ = job.communicate(timeout=patience)
        except BaseException:
            os.killpg(job.pid, signal.SIGTERM)  # mpiexec passes it on to the ranks
            raise
    return job.returncode, output


def mpiexec(ranks, *arguments, **settings):
    """Run Python with these arguments on each rank. Return the job's status and its output."""
    launcher = [BIN / "mpiexec", *LOCAL, "-n", str(ranks)]
    return finished([*launcher, sys.executable, *arguments], **settings)
