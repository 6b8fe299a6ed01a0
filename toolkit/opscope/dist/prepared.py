"""A prepared op on a mesh: it asks the op's rule, and then runs the kernel once for each rank.

>>> import numpy as np, opscope as ox
>>> from opscope.dist import Mesh, Shard, shard
>>> x = shard(np.ones((4, 6)), Mesh(["sim:0", "sim:1"]), [Shard(1)])
>>> ox.trace(lambda: ox.nn.softmax(x)).events[0].rejected[-1]
'keeping the input as Shard(1), since the kernel needs all of that axis'
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from opscope.core.errors import InvalidArgumentError
from opscope.core.events import Cost, Reason
from opscope.core.layout import Layout
from opscope.core.payloads import DENSE
from opscope.core.place import CPU, Place
from opscope.dispatch import keys, transforms
from opscope.dispatch.attributes import Pending
from opscope.dispatch.context import KernelContext
from opscope.dispatch.keys import KernelChoice, KernelPolicy
from opscope.dispatch.prepared import PREPARED, PreparedOp
from opscope.dispatch.registry import KernelOp
from opscope.dispatch.transforms import Form, Transform, TransformPolicy
from opscope.dist.dist_tensor import DistTensor
from opscope.dist.launching import Launcher
from opscope.dist.meshes import Sharding
from opscope.dist.planning import input_name, plan_for
from opscope.dist.rules import rule_of
from opscope.dist.spmd import Split
from opscope.ir.types import Type


def runs_on_host(op: KernelOp, context: KernelContext) -> bool:
    """A draw or a print must happen once, and only a dense tensor can be on a mesh."""
    slots = [*op.signature.slots, op.signature.returns]
    is_dense = all(slot.kind == DENSE for slot in slots)
    has_data = any(operand.role == "data" for operand in context.operands)
    return bool(op.effects) or not is_dense or not (has_data or rule_of(op))  # type: ignore[arg-type]


class SpmdOp(PreparedOp):
    place: Sharding

    @classmethod
    def choose(
        cls,
        definition: KernelOp,
        context: KernelContext,
        types: Sequence[Type],
        layout: Layout,
        place: Place,
        policy: KernelPolicy = keys.choose_kernel,
        results: Sequence[Any] | None = None,
        constants: Mapping[Any, Any] = {},
    ) -> PreparedOp:
        assert isinstance(place, Sharding)
        if definition.zero_gradient and isinstance(types[0].place, Sharding):
            raise InvalidArgumentError(
                "A table on a mesh has a dense gradient. Leave out sparse=True."
            )
        if runs_on_host(definition, context):
            return PreparedOp.choose(definition, context, types, layout, CPU, policy)
        mesh, items = place.mesh, zip(context.operands, types, strict=True)
        settings = context.settings([constants.get(x.item, Pending(t)) for x, t in items])
        split = plan_for(definition, context, types, settings, mesh, results).split
        # Each rank has the kernel that a lone device would have.
        own = PreparedOp.choose(definition, context, types, layout, mesh.device(0), policy).choice
        rejected = (*split.reason.rejected, *own.reason.rejected)
        why = Reason("{split} {own}", rejected, split=split.reason, own=own.reason)
        home = split.results[0].whole
        choice = KernelChoice(own.expected, own.key, home, why, split)
        return cls(definition, context, types, choice)

    @property
    def split(self) -> Split:
        split: Split = self.choice.split
        return split

    @cached_property
    def wanted(self) -> list[Form]:
        places = iter(self.split.wanted)
        forms = []
        for operand, form in zip(self.context.operands, self._on_first.wanted, strict=True):
            place = form.place if operand.role == "host" else next(places)
            forms.append(Form(form.dtype, place=None if operand.role == "metadata" else place))
        return forms

    def demand(self, position: int) -> Reason:
        operand, name = self.context.operands[position], self.definition.name
        if operand.role == "host":
            return super().demand(position)
        split, want = self.split, getattr(self.wanted[position].place, "placements", None)
        if not split.is_by_rule:
            return split.reason
        template = "The sharding rule of {op} wants it as {want}"
        template += "." if split.result(0) == self.place else ", and then gives {result}."
        result = split.result(0).placements
        return Reason(template, split.reason.rejected, op=name, want=want, result=result)

    def input_name(self, position: int) -> str:
        """Attributes do not count as inputs."""
        is_input = [operand.role != "host" for operand in self.context.operands]
        if not is_input[position]:
            return f"the attribute {self.context.operands[position].name}"
        return input_name(sum(is_input[:position]), sum(is_input))

    def needed_transforms(
        self, forms: Sequence[Form], policy: TransformPolicy = transforms.transforms_needed
    ) -> list[tuple[int, Transform]]:
        return [
            (i, each._replace(subject=self.input_name(i)))
            for i, transform in super().needed_transforms(forms, policy)
            for each in _in_order(forms[i], transform)
        ]

    @cached_property
    def _on_first(self) -> PreparedOp:
        return self.on_rank(0)

    def on_rank(self, rank: int) -> PreparedOp:
        """Return the op as one rank runs it, on its pieces."""
        place = CPU if self.key.backend == "cpu" else self.place.mesh.device(rank)
        types = [each._replace(shape=None) for each in self.types]
        choice = self.choice._replace(place=place, split=None)
        return PreparedOp(self.definition, self.context, types, choice)

    @cached_property
    def function(self) -> Callable[..., Any]:
        return Launcher(self)

    @cached_property
    def quiet_function(self) -> Callable[..., Any]:
        """The usual one would run out of a trace's hearing, and a launcher has moves to report."""
        return np.errstate(all="ignore")(lambda *data, **late: self.function(*data, **late))

    def cost(self, data: Sequence[Any], result: Any, **settings: Any) -> Cost:
        """Of all the ranks in this process together."""
        total = Cost()
        for rank in self.place.mesh.local_ranks:
            own = [x.pieces.get(rank, x) if type(x) is DistTensor else x for x in data]
            is_list = isinstance(result, list)
            made = [x.pieces[rank] for x in result] if is_list else result.pieces[rank]
            total = total.plus(self._on_first.cost(own, made, **settings))
        return total


def _in_order(have: Form, transform: Transform) -> list[Transform]:
    """A cast comes after the collective, since a pending sum must be taken first.

    A shard that gets narrower, as a weight does under autocast, is cast where it lies. Then less is
    sent, and what the tape keeps of it is not gathered.
    """
    place, size, want = have.place, have.dtype.itemsize, transform.want
    if not isinstance(place, Sharding):
        return [transform]
    is_narrowed = transform.steps == ("dtype", "reshard") and want.dtype.itemsize < size
    if is_narrowed and not place.placements.pending:
        cast = transform._replace(steps=("dtype",), want=want._replace(place=place))
        return [cast, transform._replace(steps=("reshard",))]
    return [transform._replace(steps=transform.steps[::-1])]


PREPARED["mesh"] = SpmdOp
