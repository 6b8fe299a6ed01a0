"""What a trace says of a move: what it did, what it cost, and what could have been done instead."""

from time import perf_counter
from typing import Any

from opscope.core.events import Cost, Event, Reason
from opscope.core.place import CPU
from opscope.core.summary import count
from opscope.dispatch.transforms import Form, Transform, form_of
from opscope.dist.dist_tensor import DistTensor
from opscope.dist.steps import Hop

_DID = {
    "all_reduce": "took the pending {kind} of {subject}, and gave every rank the result",
    "reduce_scatter": "took the pending {kind} of {subject}, and gave each rank a part",
    "all_gather": "gave every rank the others' parts of {subject}",
    "all_to_all": "had the ranks trade parts of {subject}",
    "slice": "Each rank kept its own part of {subject}",
    "to_partial": "The ranks made {subject} into shares of a {kind}",
}


def hop_event(
    hop: Hop, x: DistTensor, result: DistTensor, transform: Transform, start: float
) -> Event:
    mesh, nbytes = hop.source.mesh, hop.bytes_sent(x.shape, x.dtype.itemsize)
    facts: dict[str, Any] = {"name": hop.name, "before": form_of(x), "after": form_of(result)}
    facts |= {"subject": transform.subject or "a tensor", "why": transform.because}
    facts |= {"axis": hop.axis, "bytes": nbytes, "ranks": mesh.size, "size": count(nbytes, "byte")}
    rejected = (*_alternatives(hop, x), *transform.rejected)
    is_even = len({hop.source.local_shape(x.shape, rank) for rank in range(mesh.size)}) == 1
    cost = "Each rank sent {size}" + ("." if is_even else ", on average.")
    if hop.axis is None:
        template = "send carried {subject} from {source} to {target}. " + cost
        facts |= {"source": mesh, "target": hop.target.mesh}
    else:
        before, after = (each.placements[hop.axis] for each in (hop.source, hop.target))
        facts |= {"was": before, "now": after, "along": mesh.axis_name(hop.axis)}
        facts |= {"kind": hop.source.placements.pending or hop.target.placements.pending}
        change = ": {was} to {now} along {along}. "
        if hop.name in ("slice", "to_partial") or mesh.shape[hop.axis] == 1:
            did = _DID[hop.name] if mesh.shape[hop.axis] > 1 else "A lone rank copied {subject}"
            step = hop.name if hop.name == "to_partial" else "slice"
            reason = Reason(did + change + "Nothing was sent. {why}", rejected, step=step, **facts)
            size = result.nbytes
            return Event("transform", reason, nbytes=size, cost=Cost(0, size, size))
        template = "{name} " + _DID[hop.name] + change + cost
    reason = Reason(template + " {why}", rejected, **facts)
    event = Event("collective", reason, nbytes=nbytes, written=result.nbytes)
    event.started, event.seconds = start, perf_counter() - start
    return event


def size_text(x: Any) -> str:
    ranks = len(x.pieces) if isinstance(x, DistTensor) else 1
    return count(x.nbytes, "byte") + f" in all, on {ranks} ranks" * (ranks > 1)


def fallback_event(x: DistTensor, subject: str, op: str, is_back: bool) -> Event:
    """The pieces have gone to the host for a kernel that the devices lack, or have come back."""
    on_mesh, on_host = Form(x.dtype, place=x.place), Form(x.dtype, place=CPU)
    before, after = (on_host, on_mesh) if is_back else (on_mesh, on_host)
    facts: dict[str, Any] = {"before": before, "after": after}
    facts |= {"step": "device", "subject": subject, "size": size_text(x)}
    facts["why"] = Reason("{op} falls back to a cpu kernel.", op=op)
    if is_back:  # a kernel's event is made when all of its step is over, and so after this one
        facts["follows_kernel"] = True
    way = "from the host back to their devices" if is_back else "from their devices to the host"
    reason = Reason("Moved the pieces of {subject} ({size}) " + way + ". {why}", **facts)
    return Event("transform", reason, nbytes=x.nbytes)


def _alternatives(hop: Hop, x: DistTensor) -> list[Reason]:
    """The other ways to the same placement along this axis."""
    if hop.axis is None:
        return [Reason("going through the host, which would copy every byte twice")]

    def cost(name: str) -> str:
        return count(hop._replace(name=name).bytes_sent(x.shape, x.dtype.itemsize), "byte")

    template = "{name} and then a slice, for which each rank would send {size}"
    if hop.name in ("reduce_scatter", "all_to_all"):
        name = "all_reduce" if hop.name == "reduce_scatter" else "all_gather"
        return [Reason(template, name=name, size=cost(name))]
    if hop.name == "all_reduce":
        template = "reduce_scatter, which sends {size} but leaves each rank only a part"
        scattering = [Reason(template, size=cost("reduce_scatter"))] if x.ndim else []
        template = "using a rank's own share, which is not the {kind}"
        return [*scattering, Reason(template, kind=x.place.placements.pending)]
    if hop.name == "all_gather":
        return [Reason("leaving it as {was}", was=hop.source.placements[hop.axis])]
    return []
