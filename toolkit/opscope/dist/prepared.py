"""A prepared op on a mesh: it asks the op's rule, and then runs the kernel once for each rank.

>>> import numpy as np, opscope as ox
>>> from opscope.dist import Mesh, Shard, shard
>>> x = shard(np.ones((4, 6)), Mesh(["sim:0", "sim:1"]), [Shard(1)])
>>> ox.trace(lambda: ox.nn.softmax(x)).events[0].rejected[-1]
'keeping x as Shard(1), since the kernel needs all of that axis'
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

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
from opscope.dist.planning import plan_for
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
        constants: Any = {},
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
        return cls(
            definition, context, types, KernelChoice(own.expected, own.key, home, why, split)
        )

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
        want: Any = self.wanted[position].place
        template = "{op} wants {slot} as {want}. {why}"
        facts = {"op": name, "slot": operand.name, "why": self.split.reason}
        return Reason(template, self.split.reason.rejected, want=want and want.placements, **facts)

    def needed_transforms(
        self, forms: Sequence[Form], policy: TransformPolicy = transforms.transforms_needed
    ) -> list[tuple[int, Transform]]:
        """A pending sum must be taken before a cast."""
        needed = super().needed_transforms(forms, policy)
        return [
            (i, x._replace(steps=x.steps[::-1]) if isinstance(forms[i].place, Sharding) else x)
            for i, x in needed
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

    def cost(self, data: Sequence[Any], result: Any, **settings: Any) -> Cost:
        """Of all the ranks in this process together."""
        total, pairs = Cost(), list(zip(self.context.operands, data, strict=True))
        for rank in self.place.mesh.local_ranks:
            own = [x.pieces.get(rank, x) if type(x) is DistTensor else x for _, x in pairs]
            made = (
                [x.pieces[rank] for x in result]
                if isinstance(result, list)
                else result.pieces[rank]
            )
            total = total.plus(self._on_first.cost(own, made, **settings))
        return total


PREPARED["mesh"] = SpmdOp
