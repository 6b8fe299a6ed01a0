"""What a graph says of the ops that pass data between the ranks of a mesh."""

from opscope.dist.meshes import Sharding
from opscope.dist.steps import Hop
from opscope.ir.opdef import Kind
from opscope.ir.program import Operation
from opscope.recording.calls import Call
from opscope.views.words import scaled

COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send")


def is_collective(op: Operation) -> bool:
    """Eager code has no op for one. It happens within the op that needs it, or a `reshard`."""
    if isinstance(op, Call):
        return bool(op.collectives) and op.kind is Kind.OTHER
    return op.kind is Kind.MOVE and op.name in COLLECTIVES


def sending_lines(op: Operation) -> list[str]:
    if isinstance(op, Call):
        return [f"{name}: {_by_each(nbytes)}" for name, nbytes in op.collectives]
    if not is_collective(op):
        return []
    given, target = op.operands[0].type, op.results[0].type.place
    source = given.place
    if not (isinstance(source, Sharding) and isinstance(target, Sharding)):
        return []  # it has not been lowered
    pairs = enumerate(zip(source.placements, target.placements, strict=False))
    axis = None if op.name == "send" else next((i for i, (a, b) in pairs if a != b), 0)
    along = (
        [f"along {source.mesh.axis_name(axis)}"]
        if axis is not None and source.mesh.ndim > 1
        else []
    )
    shape = [size for size in given.shape or () if size is not None]
    if given.nbytes is None:
        return along
    hop = Hop(op.name, axis, source, target)
    return [*along, _by_each(hop.bytes_sent(shape, given.dtype.itemsize))]


def _by_each(nbytes: int) -> str:
    return f"each rank sends {scaled(nbytes, 'B')}"
