"""One tensor on many devices: simulated in one process, or real under MPI.

Read `placements.py` and `meshes.py` for where a tensor lies, `steps.py` for how it moves, and
`spmd.py` for how an op decides what must move.
"""

from opscope.dist import lookups, lowering  # noqa: F401 (they register rules and a lowering)
from opscope.dist.dist_tensor import DistTensor
from opscope.dist.merging import MergedTrace, merge
from opscope.dist.meshes import Mesh
from opscope.dist.placements import Partial, Replicate, Shard
from opscope.dist.spmd import Axes
from opscope.dist.steps import Step, reshard_steps
from opscope.dist.tensors import from_local, shard

__all__ = [
    "Axes",
    "DistTensor",
    "MergedTrace",
    "Mesh",
    "Partial",
    "Replicate",
    "Shard",
    "Step",
    "from_local",
    "merge",
    "reshard_steps",
    "shard",
]
