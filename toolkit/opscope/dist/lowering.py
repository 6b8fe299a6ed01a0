"""Lowering for a program on a mesh: each value gets a sharding, and each change a collective.

An op runs on the mesh of its first input that is on one, as in eager code, and otherwise where it
would without any mesh. Its rule is asked about types, and `reshard_steps` about what that wants.

>>> import numpy as np, opscope as ox
>>> from opscope.dist import Mesh, Shard, shard
>>> x = shard(np.arange(10.0), Mesh(["sim:0", "sim:1"]), [Shard(0)])
>>> trace = ox.trace(ox.to_static(lambda x: np.sqrt(x.sum())), x)
>>> [op.name for op in trace.program.walk() if op.name != "shadow_output"]
['data', 'sum', 'all_reduce', 'sqrt', 'fetch']
"""

from collections.abc import Mapping
from typing import Any

from opscope.core.errors import InvalidArgumentError
from opscope.core.events import Reason
from opscope.core.layout import Layout
from opscope.core.place import CPU, Place
from opscope.dispatch.registry import KernelOp
from opscope.dispatch.transforms import Form
from opscope.dist.meshes import Sharding
from opscope.dist.ops import reshard
from opscope.dist.prepared import SpmdOp, runs_on_host
from opscope.dist.resharding import FOR_GRADIENT
from opscope.dist.steps import ReshardPolicy, last_sharding, reshard_steps, route
from opscope.ir.names import EXPORTED
from opscope.ir.opdef import Kind
from opscope.ir.program import Operation, Program, Value
from opscope.passes.forms import stored
from opscope.passes.lowering import LOWERINGS, Lowering

MAX_SWEEPS = 4
_AGREED = Reason("All ranks must take the same branch.")


def lower_on_mesh(
    program: Program,
    place: Place,
    places: Mapping[str, str],
    policy: ReshardPolicy | None,
    *policies: Any,
) -> Program | None:
    """A loop's value has one sharding, but which is best shows only at the end of the body. So the
    program is lowered again with what was learnt. Any choice is right, and so a few sweeps do."""
    named = [op.attributes.get("mesh") for op in program.walk() if op.definition is reshard]
    meshes = [x for x in (place, *map(Place, filter(None, named))) if isinstance(x, Sharding)]
    if named and not meshes:
        raise InvalidArgumentError("This program reshards a tensor that is on no mesh. Use shard.")
    if not meshes:
        return None
    homes: dict[str, Place] = {}
    for _ in range(MAX_SWEEPS):
        lowering = _OnMesh(program.copy(), place, *policies)
        lowering.start(meshes[0].whole, places, dict(homes), policy or reshard_steps)
        lowering.block(lowering.program.block, None)
        if lowering.better.items() <= homes.items():
            break
        homes |= lowering.better
    return lowering.program


LOWERINGS.append(lower_on_mesh)


class _OnMesh(Lowering):
    def start(
        self,
        mesh: Sharding,
        places: Mapping[str, str],
        homes: dict[str, Place],
        policy: ReshardPolicy,
    ) -> None:
        self.mesh, self.homes, self.policy = mesh, homes, policy
        self.places = {name: Place(place) for name, place in places.items()}
        self.feeds_are_moved = self.place == CPU
        self.place, self.anywhere = CPU if self.place.is_spread else self.place, None
        self.better: dict[str, Place] = {}
        """For the values of an `if` or a `while`: a better home than this sweep gave them."""

        self.known: dict[Value, Any] = {}
        """The constants, which a sharding rule may need as attributes."""

    def operation(self, op: Operation, owner: Operation | None) -> None:
        region = op if op.blocks else owner if op.kind is Kind.TERMINATOR else None
        if region is not None:
            controls = region.region.controls if op.blocks else region.region.next_controls
            op.inputs[: len(controls)] = map(self.agreed, op.inputs[: len(controls)])
        super().operation(op, owner)

    def agreed(self, condition: Value) -> Value:
        """Under MPI each rank has a host of its own, so even a condition from there goes through
        the mesh, which has the first rank's."""
        place = self.forms[condition].place
        if place is not None and not place.is_spread and self.mesh.is_simulated:
            return condition
        place = place.whole if place and place.is_spread else self.mesh
        return self.need(condition, Form(condition.type.dtype, place=place), _AGREED)

    def home(self, target: Value, source: Value | None = None) -> Place:
        if source is None or not target.type.is_dense:
            return self.homes.get(target.name, self.place)
        place = self.forms[source].place or self.mesh
        place = place.settled if target.type.shape is not None else place.whole
        place = place if place.is_spread else self.place
        if _spread(place) > _spread(self.homes.setdefault(target.name, place)):
            self.better.setdefault(target.name, place)
        return self.homes[target.name]

    def join_places(self, op: Operation, owner: Operation) -> None:
        """A loop's result is its argument after the last trip, so the two have one home."""
        pairs = list(zip(owner.blocks[0].arguments, owner.results, strict=False))
        for argument, result in pairs if owner.region.repeats and op is not owner else ():
            self.homes[result.name] = self.home(argument)
        super().join_places(op, owner)
        for argument, result in pairs if owner.region.repeats else ():
            if result.name in self.better:
                self.better[argument.name] = self.better.pop(result.name)

    def source(self, op: Operation) -> None:
        super().source(op)
        [value] = op.results
        if op.kind is Kind.CONSTANT:
            self.known[value] = op.attributes["value"]
        elif op.kind is Kind.FEED and self.feeds_are_moved:
            self.define(value, self.forms[value]._replace(place=CPU))
        elif op.kind is Kind.FEED and value.type.is_dense and value.name in self.places:
            self.program.guards[value.name] = place = self.places[value.name]
            self.define(value, self.forms[value]._replace(place=place))

    def kernel(self, op: Operation, definition: KernelOp) -> None:
        context = definition.context(op)
        operands = sorted(context.operands, key=lambda each: each.role != "data")
        places = [self.forms[x.item].place for x in operands if x.role in ("data", "metadata")]
        mesh = next((each.whole for each in places if each and each.is_spread), None)
        if mesh is None and (None in places or op.attributes.get("mesh")):
            mesh = self.mesh  # what comes off a stack could be anywhere
        is_dense = all(x.type.is_dense for x in (*op.operands, *op.results))
        if mesh is None and definition is not reshard:
            return super().kernel(op, definition)
        if not is_dense or runs_on_host(definition, context):
            usual, self.place = self.place, CPU
            super().kernel(op, definition)
            self.place = usual
            return None

        op.attributes.pop("out", None)
        context = definition.context(op)
        values = [operand.item for operand in context.operands]
        # What has been reduced for an earlier reader need not be reduced again.
        values = [self.copies.get((x, "reduced"), x) for x in values]
        is_unplaced = definition is reshard and None in places
        types = [x.type.on(self.mesh) if is_unplaced else x.type for x in values]
        shapes, mesh = [each.type.shape for each in op.results], mesh or self.mesh
        prepared: Any = SpmdOp.choose(
            definition, context, types, Layout.ANY, mesh, self.choose, shapes, self.known
        )
        op.kernel = prepared.choice
        wishes = enumerate(zip(values, prepared.wanted, strict=True))
        supplied = [self.need(value, want, prepared.demand(i)) for i, (value, want) in wishes]
        op.inputs, op.attributes = context.respelled(op.inputs, op.attributes, supplied)
        for i, result in enumerate(op.results):
            self.define(result, stored(result.type, Layout.ROW_MAJOR, prepared.split.result(i)))
        return None

    def export(self, op: Operation) -> None:
        """What is exported has no reduction pending if it has been done for anyone else."""
        value, name = op.inputs[0], op.attributes["name"]
        if value.type.is_dense and value.name not in self.program.guards:  # a feed keeps its name
            op.inputs = [self.copies.get((value, "reduced"), value)]
            if home := self.places.get(EXPORTED + name):
                op.inputs = [self.need(value, Form(value.type.dtype, place=home), FOR_GRADIENT)]
            if op.inputs[0] is not value and value.name == name:
                value.name = self.names.fresh(f"{name}.partial")
        super().export(op)

    def need(self, value: Value, want: Form, why: Reason) -> Value:
        if want.place is None or not value.type.is_uniform:
            return value
        if self.forms[value].place is None and value in self.shadow_feeds:
            value = self.placed(value, want.place)
        have = self.forms[value].place
        if have is None and want.place.is_spread:
            value = self.placed(value, want.place.settled)
            have = self.forms[value].place
        if isinstance(have, Sharding):
            value = self.resharded(value, last_sharding(have, want.place), why)
        return super().need(value, want, why)

    def resharded(self, value: Value, want: Sharding, why: Reason) -> Value:
        first = value
        if not want.placements.pending:
            value = self.copies.get((value, "reduced"), value)
        have, shape = self.forms[value].place, value.type.shape
        assert isinstance(have, Sharding)
        for hop in route(have, want, self.policy, None if shape is None else len(shape)):
            form = self.forms[value]._replace(place=hop.target)
            if (value, form) not in self.copies:
                op = self.new_move(hop.name, value, {"place": hop.target}, form, why)
                self.ops.insert(self.position_for(op, bool(hop.source.placements.pending)), op)
                self.copies[value, form] = op.results[0]
            value = self.copies[value, form]
            if hop.source.placements.pending and not hop.target.placements.pending:
                self.copies.setdefault((first, "reduced"), value)
        return value

    def position_for(self, op: Operation, is_reduction: bool) -> int:
        """A reduction starts as soon as its input is there, so that it runs beside later kernels.
        That is how gradients are reduced while backward goes on. A gather waits: it takes room."""
        if is_reduction:
            for position in reversed(range(len(self.ops))):
                if op.inputs[0] in self.ops[position].results:
                    op.credit(self.ops[position].provenance)
                    return position + 1
        return len(self.ops)


def _spread(place: Place) -> int:
    """A mesh is a better home than one device, and a shard is better than a replica."""
    return place.is_spread + (place != place.whole)
