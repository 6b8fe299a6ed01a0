"""The transform step `reshard`: carry out the hops from one place to another, and tell of each.

>>> import opscope as ox
>>> from opscope.dist import Mesh, shard
>>> x = shard(np.ones((4, 8), "float32"), Mesh(["sim:0", "sim:1"]), [Shard(0)])
>>> with ox.collect() as events:
...     y = x.reshard([Shard(1)])
>>> [(event.facts["name"], event.nbytes) for event in events]
[('all_to_all', 32)]

The same step takes a tensor from a single device onto a mesh, and back. Under MPI every process has
a host of its own, and their arrays might differ, as random draws do. So what enters a mesh is
always the array of the mesh's first rank. To do that for the 2 in an eager `x * 2` would make the
ranks wait for each other at almost every op. So each rank takes its own Python numbers. If they
differed, the next collective or copy to the host raises.
"""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL
from opscope.core.events import Event, Reason, emit, listener
from opscope.core.payloads import Array
from opscope.core.place import CPU, Place
from opscope.devices import DEVICES, copy_to, device_at, place_of, to_host
from opscope.devices.device import Device, Function
from opscope.devices.quiet import quietly
from opscope.dispatch.transforms import ADDED_STEPS, Form, Transform, form_of
from opscope.dist.dist_tensor import DistTensor
from opscope.dist.engine import Member, side_by_side
from opscope.dist.meshes import Sharding, as_key
from opscope.dist.placements import COMBINE, Partial, Shard, neutral, split
from opscope.dist.steps import Hop, ReshardPolicy, last_sharding, reshard_steps, route
from opscope.dist.telling import hop_event, size_text
from opscope.simulation.memory import Data
from opscope.simulation.present import PRESENT

FOR_GRADIENT = Reason("A gradient is sharded as its tensor is.")


def reshard(array: Array, transform: Transform, policy: ReshardPolicy = reshard_steps) -> Array:
    have, want = place_of(array), transform.want.place
    if want is None or have == want:
        return array
    if isinstance(have, Sharding):
        last = last_sharding(have, want)
        for hop in route(have, last, policy, array.ndim):
            array = _take(hop, array, transform)
        if last == want:
            return array
    before, host = array, _leave(array) if isinstance(array, DistTensor) else to_host(array)
    array = _enter(host, want) if isinstance(want, Sharding) else copy_to(host, want)
    if listener() is not None and transform.subject:
        emit(_moved(before, array, transform))
    return array


ADDED_STEPS["reshard"] = reshard


def _take(hop: Hop, x: DistTensor, transform: Transform) -> DistTensor:
    start, mesh = perf_counter(), hop.target.mesh
    if hop.name in ("slice", "to_partial"):
        pieces = side_by_side(x.pieces, lambda rank: _on_its_own(hop, x, rank))
    else:
        made = _send(hop, x) if hop.axis is None else quietly(_in_groups, hop, x)
        pieces = {rank: device_at(mesh.device(rank)).adopt(each) for rank, each in made.items()}
        if mesh.is_simulated and PRESENT.machine:
            _report(hop, x, pieces)
    result = DistTensor(hop.target, x.shape, x.dtype, pieces)
    if listener() is not None:
        emit(hop_event(hop, x, result, transform, start))
    return result


def _on_its_own(hop: Hop, x: DistTensor, rank: int) -> Array:
    """A rank that has all of a tensor can make any other placement without a word to the others."""
    mesh = hop.source.mesh
    assert hop.axis is not None
    to, at = hop.target.placements[hop.axis], mesh.coordinates(rank)[hop.axis]

    def kernel(xp: Any, piece: Array) -> Array:
        if isinstance(to, Shard):  # a view would keep all of the old piece alive
            return _blocks(piece, to.dim, mesh.shape[hop.axis or 0])[at].copy()
        assert isinstance(to, Partial)
        # The maximum of equal numbers is that number. In a sum it must count only once.
        is_kept = at == 0 or to.kind in ("avg", "max", "min")
        return piece.copy() if is_kept else xp.full_like(piece, neutral(to.kind, x.dtype))

    return device_at(mesh.device(rank)).launch(kernel, x.pieces[rank])


def _in_groups(hop: Hop, x: DistTensor) -> dict[int, Array]:
    mesh, made = hop.source.mesh, dict[int, Array]()
    assert hop.axis is not None
    for ranks in mesh.groups(hop.axis):  # under MPI, this process is in only one of them
        if given := {mesh.members[rank]: x.numbers(rank) for rank in ranks if rank in x.pieces}:
            results = _collective(hop, x.shape, ranks, given)
            made |= {rank: results[mesh.members[rank]] for rank in ranks if rank in x.pieces}
    return dict(sorted(made.items()))


def _collective(
    hop: Hop, shape: tuple[int, ...], ranks: Sequence[int], given: Mapping[Member, Array]
) -> Mapping[Member, Array]:
    mesh, axis = hop.source.mesh, hop.axis or 0
    engine, group = mesh.engine, [mesh.members[rank] for rank in ranks]
    before, to = hop.source.placements[axis], hop.target.placements[axis]
    if isinstance(to, Shard):  # each rank cuts what it has into a block for every other
        given = {member: _blocks(piece, to.dim, len(ranks)) for member, piece in given.items()}
    if isinstance(before, Partial):
        reduction = engine.reduce_scatter if isinstance(to, Shard) else engine.all_reduce
        totals = reduction(group, given, COMBINE[before.kind])
        if before.kind == "avg":
            for total in totals.values():
                total /= len(ranks)
        return totals

    assert isinstance(before, Shard)
    lengths = [hop.source.local_shape(shape, rank)[before.dim] for rank in ranks]
    coming = {}  # for each member, the shapes of the blocks that it will get
    for member, rank in zip(group, ranks, strict=True):
        joined = hop.target.local_shape(shape, rank)
        coming[member] = [(*joined[: before.dim], n, *joined[before.dim + 1 :]) for n in lengths]
    if isinstance(to, Shard):
        blocks = engine.all_to_all(group, given, coming)
    else:
        blocks = engine.all_gather(group, given, coming[group[0]])
    return {member: np.concatenate(each, before.dim) for member, each in blocks.items()}


def _blocks(piece: Array, dim: int, ranks: int) -> list[Array]:
    stretches = split(range(piece.shape[dim]), ranks)
    return [piece[(slice(None),) * dim + as_key([each])] for each in stretches]


def _send(hop: Hop, x: DistTensor) -> dict[int, Array]:
    source, target, made = hop.source.mesh, hop.target.mesh, dict[int, Array]()
    for sender, receiver in hop.pairs():
        piece = x.numbers(sender) if sender in x.pieces else None
        ends = source.members[sender], target.members[receiver]
        got = source.engine.send(*ends, piece, hop.source.local_shape(x.shape, sender), x.dtype)
        if got is not None:
            made[receiver] = got
    return made


def _report(hop: Hop, x: DistTensor, pieces: Mapping[int, Array]) -> None:
    """NumPy has done the work. The machine says when the devices would have."""

    def data(arrays: Sequence[Array]) -> list[tuple[Place, Data]]:
        return [(y.place, Data(y, device_at(y.place).allocation_of(y))) for y in arrays]

    def report(number: int) -> None:
        senders, receivers = teams[number]
        reads, writes = [x.pieces[i] for i in senders], [pieces[i] for i in receivers]
        assert PRESENT.machine is not None
        PRESENT.machine.collective(hop.name, nbytes, data(reads), data(writes))

    nbytes = hop.bytes_sent(x.shape, x.dtype.itemsize)
    if hop.axis is None:  # a team is some senders and their receivers
        pairs = hop.pairs()
        teams = [([i], [j for sender, j in pairs if sender == i]) for i in dict(pairs)]
        nbytes = nbytes * hop.source.mesh.size // len(teams)
    else:
        teams = [(ranks, ranks) for ranks in hop.source.mesh.groups(hop.axis)]
    side_by_side(range(len(teams)), report)


def _enter(host: Array, want: Sharding) -> DistTensor:
    mesh, host = want.mesh, np.asarray(host)
    if mesh.local_ranks:
        host = mesh.engine.broadcast(mesh.members, mesh.members[0], host)
    return _cut_up(host, want)


def _cut_up(host: Array, want: Sharding) -> DistTensor:
    mesh, kind = want.mesh, want.placements.pending

    def piece(rank: int) -> Array:
        part = host[as_key(want.region(host.shape, rank))]
        pairs = zip(want.placements, mesh.coordinates(rank), strict=True)
        is_first_term = not any(at for each, at in pairs if isinstance(each, Partial))
        if kind in ("sum", "prod", "norm") and not is_first_term:  # it must count only once
            part = np.full_like(part, neutral(kind, host.dtype))
        return copy_to(np.array(part, order="C"), mesh.device(rank))

    return DistTensor(want, host.shape, host.dtype, side_by_side(mesh.local_ranks, piece))


def _leave(x: DistTensor) -> Array:
    """`x` is replicated. A process outside its mesh is told, and so is everyone of a condition:
    two machines may round differently, and must not take different branches."""
    mesh = x.place.mesh
    own = np.empty(x.shape, x.dtype) if mesh.rank is None else to_host(x.pieces[mesh.rank])
    if not mesh.engine.spans_all(mesh.members) or (x.dtype == BOOL and x.size == 1):
        own = mesh.engine.broadcast(None, mesh.members[0], own)
    else:
        mesh.engine.check_agreement(mesh.members)
    return np.array(own)


def _moved(before: Array, after: Array, transform: Transform) -> Event:
    facts: dict[str, Any] = {"step": "device", "before": form_of(before), "after": form_of(after)}
    template = "Moved {subject} ({size}) from {before.place.label} to {after.place.label}. {why}"
    if isinstance(after, DistTensor) and not after.place.is_simulated:
        template += " Every rank took the first rank's numbers."
    facts |= {"subject": transform.subject, "why": transform.because}
    reason = Reason(template, size=size_text(after), **facts)
    return Event("transform", reason, nbytes=after.nbytes)


class MeshDevice(Device):
    """Makes a mesh look like one device, to code that only moves, casts or looks at tensors."""

    place: Sharding

    @staticmethod
    def place_of(thing: object) -> Place | None:
        return thing.place if type(thing) is DistTensor else None

    def move(self, array: Array, place: Place) -> Array:
        if isinstance(place, Sharding) and isinstance(array, np.ndarray) and not array.ndim:
            place.mesh.engine.should_agree(place.mesh.members, array)
            return _cut_up(array, place)
        why = "It is wanted on the host." if place == CPU else f"It is wanted as {place}."
        return reshard(array, Transform(("reshard",), Form(array.dtype, place=place), "", why))

    def launch(self, kernel: Function, /, *inputs: Any, **attributes: Any) -> Any:
        """The kernel must work element by element, as a cast does."""
        place, mesh = self.place.settled, self.place.mesh
        given = [copy_to(each, place) for each in inputs]

        def piece(rank: int) -> Array:
            own = (each.pieces[rank] for each in given)
            return device_at(mesh.device(rank)).launch(kernel, *own, **attributes)

        pieces = side_by_side(mesh.local_ranks, piece)
        dtype = kernel(np, *(np.empty(0, each.dtype) for each in given), **attributes).dtype
        return DistTensor(place, given[0].shape, dtype, pieces)

    def reclaim(self, array: Array) -> bool:
        return False

    def synchronize(self) -> None:
        for rank in self.place.mesh.local_ranks:
            device_at(self.place.mesh.device(rank)).synchronize()

    def peek(self, array: Array, count: int) -> list[Any]:
        return super().peek(array.inspected(), count)

    def inspect(self, array: Array) -> np.ndarray[Any, Any]:
        return np.asarray(array.inspected())

    def allocation_of(self, array: Array) -> Array:
        return array


DEVICES["mesh"] = MeshDevice
