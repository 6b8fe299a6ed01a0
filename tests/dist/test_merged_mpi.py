"""Two real processes merge their traces. This file is also the script that they run."""

import json
import sys
import time
from pathlib import Path

import numpy as np

import opscope as ox
from opscope.dist import Mesh, Shard, merge, shard
from opscope.views import pieces, timeline
from tests.dist.mpiexec import NEEDS_MPI, mpiexec
from tests.views import meshed

pytestmark = NEEDS_MPI


def test_the_first_rank_gets_every_trace_on_one_clock(tmp_path):
    status, output = mpiexec(2, "-m", "tests.dist.test_merged_mpi", tmp_path, patience=120)
    assert status == 0, output
    page = (tmp_path / "ranks.html").read_text(encoding="utf-8")
    assert page.count("<iframe") == 2 and "piece of float32[4, 3]" in page
    events = json.loads((tmp_path / "ranks.json").read_text())["traceEvents"]
    assert sorted(x["pid"] for x in events if x.get("cat") == "collective") == [1, 2]


def on_each_rank(folder):
    mesh, true_time = Mesh.world(), time.time
    x = shard(np.array([1.0, 2.0, -3.0]), mesh, [Shard(0)])
    if mesh.rank == 1:  # by itself, so none of this may need rank 0
        assert "-3" in pieces(x).svg and "its own piece" in str(pieces(x))
        assert "this rank's piece of" in ox.trace(np.log, x).first_nan.reason
        time.time = ox.recording.timing.time = lambda: true_time() + 3600  # another machine's

    merged = merge(meshed.captured_trace(mesh))
    assert (merged is None) == (mesh.rank == 1)
    if merged is not None:
        # Neither rank can leave a collective before the other has come to it.
        first, second = (x for x in timeline(merged).rows if x.kind == "collective")
        assert {first.lane, second.lane} == {"rank 0", "rank 1"}
        assert second.start <= first.end + merged.uncertainty + 1e-3
        merged.save_html(folder / "ranks.html")
        merged.save_perfetto(folder / "ranks.json")


if __name__ == "__main__":
    on_each_rank(Path(sys.argv[1]))
