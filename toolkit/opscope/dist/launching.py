"""Run a prepared op on a mesh: the same kernel once for each rank in this process.

Lowering decides on types, where a size may be open. So a run asks the rule again, with the real
shapes. Nearly always it gets the same answer. If not, as when an open size turns out to be a 1 that
is broadcast, it reshards on the spot.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from opscope.core.events import Reason, emit, listener
from opscope.core.payloads import Array, Hollow
from opscope.core.place import CPU, Place
from opscope.devices import copy_to, device_at
from opscope.dispatch.prepared import resolve_dtypes
from opscope.dispatch.transforms import Form, Transform
from opscope.dist.dist_tensor import DistTensor
from opscope.dist.engine import side_by_side
from opscope.dist.meshes import Sharding
from opscope.dist.placements import neutral
from opscope.dist.planning import Plan, plan_for
from opscope.dist.resharding import reshard
from opscope.dist.spmd import Site
from opscope.dist.telling import fallback_event
from opscope.ir.opdef import Kind
from opscope.ir.types import Type

if TYPE_CHECKING:
    from opscope.dist.prepared import SpmdOp

_AFTER_ALL = Reason("With the sizes and numbers of this run, its rule needs it so after all.")
_AS_PLANNED = Reason("That is where the rest of the program expects it.")

Settings: TypeAlias = dict[str, Any]
Launch: TypeAlias = Callable[[list[Any], Settings, Settings], list[Array]]
"""One rank's work. It takes the operands, all settings, and those that came with the call."""


class Launcher:
    def __init__(self, prepared: "SpmdOp") -> None:
        self.mesh, self.planned = prepared.place.mesh, prepared.split
        self.op, self.context = prepared.definition, prepared.context
        self.on_rank = {rank: prepared.on_rank(rank) for rank in self.mesh.local_ranks}
        self.dtypes = resolve_dtypes(self.op, self.context, prepared.types)
        roles = [operand.role for operand in self.context.operands]
        self.tensors = [i for i, role in enumerate(roles) if role != "host"]
        self.read = [i for i in self.tensors if roles[i] != "metadata"]
        self.names = {i: prepared.input_name(i) for i in self.read}
        self.falls_back = self.mesh.is_simulated and prepared.key.backend == "cpu"
        self._latest: tuple[Any, tuple[Plan, dict[int, Launch]]] | None = None

    def __call__(self, *given: Any, **late: Any) -> Any:
        data = list(given)
        settings = self.context.settings(data) | late
        if settings:  # an index or an axis is a Python number too
            self.mesh.engine.should_agree(self.mesh.members, settings)
        plan, launches = self._decide(data, settings)
        for i, want in zip(self.tensors, plan.split.wanted, strict=True):
            if i in self.read:
                data[i] = _moved(data[i], want, self.names[i], _AFTER_ALL)
                if self.falls_back:
                    data[i] = self._for_fallback(data[i], self.names[i], is_back=False)

        by_rank = side_by_side(launches, lambda rank: launches[rank](data, settings, late))

        shapes, results = self._whole_shapes(plan, by_rank), []
        for i, dtype in enumerate(self.dtypes.results(len(shapes))):
            pieces = {rank: each[i] for rank, each in by_rank.items()}
            result = DistTensor(plan.split.result(i), tuple(shapes[i]), dtype, pieces)
            if self.falls_back:
                result = self._for_fallback(result, "the result", is_back=True)
            results.append(_moved(result, self.planned.result(i), "the result", _AS_PLANNED))
        return results if self.op.signature.returns.is_list else results[0]

    def _for_fallback(self, x: DistTensor, subject: str, is_back: bool) -> DistTensor:
        """The devices have no kernel, so each piece goes to the host, and each result back."""

        def move(rank: int) -> Array:
            return copy_to(x.pieces[rank], self.mesh.device(rank) if is_back else CPU)

        moved = DistTensor(x.place, x.shape, x.dtype, side_by_side(x.pieces, move))
        if listener() is not None:
            emit(fallback_event(x, subject, self.op.name, is_back))
        return moved

    def _decide(self, data: list[Any], settings: Settings) -> tuple[Plan, dict[int, Launch]]:
        """A call that is like the one before it decides nothing."""
        key = [each.shape for each in data], settings, self._may_scale_terms(data)
        latest = self._latest  # read once, since another thread may replace it
        if latest is None or latest[0] != key:
            places = dict(zip(self.tensors, self.planned.wanted, strict=True))
            types = [Type(x.dtype, x.shape, places.get(i)) for i, x in enumerate(data)]
            plan = plan_for(self.op, self.context, types, settings, self.mesh, None, key[-1])
            launches = {rank: self._launch_for(rank, types, plan) for rank in self.on_rank}
            latest = self._latest = key, (plan, launches)
        return latest[1]

    def _may_scale_terms(self, data: list[Any]) -> bool:
        """Multiplying or dividing each term of a sum by 0 or infinity could make a NaN."""
        if self.op.kind is not Kind.ELEMENTWISE or not self.planned.result(0).placements.pending:
            return True
        factors = (x for x in data if getattr(x, "place", None) == self.mesh.place and not x.ndim)
        numbers = (x.inspected() for x in factors if type(x) is DistTensor and x.pieces)
        return all(np.isfinite(number) and number != 0 for number in numbers)

    def _launch_for(self, rank: int, types: list[Type], plan: Plan) -> Launch:
        """An idle rank only fills in its result. Any other runs the op's kernel, or its rule's."""
        prepared, split = self.on_rank[rank], plan.split
        shapes: list[Any] = [types[i].shape for i in self.tensors]
        regions = [x.region(shape, rank) for x, shape in zip(split.wanted, shapes, strict=True)]
        hollows = {
            i: Hollow(tuple(map(len, region)), types[i].dtype)
            for i, region in zip(self.tensors, regions, strict=True)
            if i not in self.read
        }
        for_pieces = None
        if plan.axes and any(each != self.mesh.place for each in (*split.wanted, *split.results)):
            local = [split.result(i).local_shape(x, rank) for i, x in enumerate(plan.shapes)]
            if _is_idle(plan, regions, local):
                fill = partial(_filled, prepared.place, plan.axes.pending)
                return lambda *_: [*map(fill, local, self.dtypes.results(len(local)))]
            if kernel := plan.axes.kernel:
                site = Site(shapes, regions, local[0])
                for_pieces = device_at(prepared.place).launcher(
                    lambda xp, *inputs, **settings: kernel(xp, site, *inputs, **settings), self.op
                )

        def launch(data: list[Any], settings: Settings, late: Settings) -> list[Array]:
            own = [hollows.get(i, each) for i, each in enumerate(data)]
            for i in self.read:
                own[i] = data[i].pieces[rank]
            if for_pieces:
                result = for_pieces(*self.context.slots(own), **settings)
            else:
                result = prepared.function(*own, **late)
            results = result if isinstance(result, list) else [result]
            arrays = (np.asarray(x) if isinstance(x, np.generic) else x for x in results)
            return [copy_to(each, prepared.place) for each in arrays]

        return launch

    def _whole_shapes(self, plan: Plan, by_rank: dict[int, list[Array]]) -> Sequence[Any]:
        """Only its kernel can tell the shape that `nonzero` gives. Such an op has gathered, so each
        piece is the whole. A process outside the mesh has none, and must be told."""
        if plan.shapes and all(isinstance(x, tuple) and None not in x for x in plan.shapes):
            return plan.shapes
        seen = [[piece.shape for piece in each] for each in by_rank.values()]
        if not self.mesh.engine.spans_all(self.mesh.members):
            seen = sum(self.mesh.engine.gather_facts(None, seen), [])
        return seen[0]


def _is_idle(plan: Plan, regions: list[tuple[range, ...]], shapes: list[tuple[int, ...]]) -> bool:
    """Has this rank an empty piece of the result, or no term to give to a reduction?"""
    assert plan.axes is not None
    extents = (zip(*each, strict=True) for each in zip(plan.labels, regions, strict=True))
    has_no_terms = any(x in plan.split.summed and not part for each in extents for x, part in each)
    return all(0 in shape for shape in shapes) or (has_no_terms and not plan.axes.addends)


def _filled(device: Place, kind: str, shape: tuple[int, ...], dtype: Any) -> Array:
    return device_at(device).launch(lambda xp: xp.full(shape, neutral(kind, dtype), dtype))


def _moved(x: Any, place: Sharding, subject: str, why: Reason) -> Any:
    if type(x) is DistTensor and x.place is place:
        return x
    return reshard(x, Transform(("reshard",), Form(x.dtype, place=place), subject, why))
