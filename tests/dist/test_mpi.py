"""Real processes. `make test-mpi` runs these."""

import re
import sys

import pytest

from tests.dist.mpiexec import NEEDS_MPI, ROOT, finished, mpiexec

pytestmark = NEEDS_MPI
CHECKS = ["resharding", "generated", "strategies"]


@pytest.mark.parametrize("ranks", [2, 3])
def test_the_checks_of_simulated_meshes_hold(ranks):
    files = [f"tests/dist/test_{name}.py" for name in CHECKS]
    flags = ["-q", "-x", "--require-mpi", "-p", "no:cacheprovider"]
    status, output = mpiexec(ranks, "-m", "pytest", *files, *flags, OPSCOPE_TEST_MPI="1")
    assert status == 0, output
    assert len(re.findall(r"\d+ passed", output)) == ranks


def test_the_script_gives_the_same_losses_on_two_by_two_processes_as_simulated():
    script = ["notebooks/parallel/train.py", "data_and_tensor_parallel", "--steps", "3"]
    real, simulated = mpiexec(4, *script), finished([sys.executable, *script, "--simulate", "4"])
    assert real == simulated and real[0] == 0 and real[1].count("loss") == 3


def job(ranks, mishap, shape=None):
    """Rank 1 has the mishap, and then all go on to a sum."""
    source = f"""
import os, signal, sys
import numpy as np
from opscope.dist import Mesh, Shard, shard
mesh, factor = Mesh.world({shape}), 2
x = shard(np.arange(6.0), mesh, [Shard(0)] * mesh.ndim)
if mesh.rank == 1:
    {mishap}
print("total", (x * factor).sum().item(), flush=True)
"""
    return mpiexec(ranks, "-c", source, patience=60)


@pytest.mark.parametrize(
    ("ranks", "mishap", "said"),
    [
        (3, "raise ValueError('no data')", r"(?s)Rank 1 of 3 failed.*ValueError: no data"),
        (3, "os.kill(os.getpid(), signal.SIGKILL)", r"(?i)killed|signal 9"),
        (3, "sys.exit()", "was waiting for rank 1, which has ended"),
        (2, "sys.exit(3)", "Rank 0 was waiting for rank 1, which has ended"),
        (2, "x.numpy()", "this all_(gather|reduce) .* has done something else"),
        (2, "factor = 3", "gave their ops different Python numbers"),
    ],
    ids=["raises", "is killed", "exits", "exits with 3", "gathers alone", "has another number"],
)
def test_a_rank_that_goes_wrong_ends_the_job_and_hangs_nobody(ranks, mishap, said):
    status, output = job(ranks, mishap)
    assert status != 0 and re.search(said, output) and "total 3" not in output, output


def test_numbers_that_differ_are_noticed_without_a_collective_and_can_be_shared():
    source = """
import opscope as ox
from opscope.dist import Mesh, Replicate, shard
mesh = Mesh.world()
x, own = shard([1.0, 2.0], mesh, [Replicate()]), mesh.rank
for mistake in lambda: x * own, lambda: x[own]:
    try:
        mistake().tolist()
    except ox.OpscopeError as error:
        print("noticed;" * ("different Python numbers" in str(error)), end="", flush=True)
assert (x + shard(own, mesh, [Replicate()])).tolist() == [1, 2]
"""
    assert mpiexec(2, "-c", source, patience=60) == (0, "noticed;" * 4)


def test_a_rank_that_leaves_before_its_row_has_ever_met_hangs_nobody():
    status, output = job(4, "sys.exit()", (2, 2))
    assert status != 0 and "waiting for rank 1, which has ended" in output, output


def test_a_rank_may_leave_once_nobody_needs_it():
    source = """
import sys
from opscope.dist import Mesh, Replicate, Shard, shard
mesh = Mesh.world()[:2]
if mesh.rank is None:
    sys.exit()
total = shard([1, 2, 3], mesh, [Shard(0)]).sum().reshard([Replicate()]).local()
sys.stdout.write(f"{total.item()};")
"""
    assert mpiexec(3, "-c", source, patience=60) == (0, "6;6;")


def test_the_notebook_runs_on_two_engines_and_outlives_an_error(tmp_path):
    notebook = ROOT / "notebooks/parallel/on_processes.ipynb"
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", notebook]
    status, output = finished([*command, "-p", "no:cacheprovider"], IPYTHONDIR=str(tmp_path))
    assert status == 0 and " passed" in output, output
