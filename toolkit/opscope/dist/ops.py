"""The ops that a program on a mesh has.

Capture writes down `x.reshard(...)` as `reshard`. It cannot know what `x` is by then, so it is
lowering that chooses the collectives, and inserts one op for each:

    %y.all_reduce = all_reduce(%y, place="mesh(sim:0-1)")

Those are transforms like any other. Their names say what the step from `%y` to that place is.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from opscope.core.errors import InvalidArgumentError
from opscope.core.payloads import Array
from opscope.core.place import Place
from opscope.dispatch.signature import Metadata
from opscope.dist.meshes import Sharding, read_placements
from opscope.dist.placements import fitted
from opscope.dist.steps import CHANGES
from opscope.ir.opdef import Kind
from opscope.ir.types import Type
from opscope.ops.definition import Namespace, define
from opscope.ops.moves import define_move
from opscope.ops.rules import like_first, same_shape

for _name in (*CHANGES, "send"):
    define_move(_name)

_MOVING: dict[str, Any] = {"dtype": like_first, "shape": same_shape, "kind": Kind.VIEW}


@define(computes=False, places_result=True, **_MOVING)
def reshard(xp: Namespace, x: Array, *, placements: str, mesh: str = "") -> Array:
    """The same tensor with these placements: on its own mesh, or on the one that is named."""
    return x


@define(computes=False, places_result=True, **_MOVING)
def reshard_like(xp: Namespace, x: Array, like: Metadata) -> Array:
    """The same tensor, sharded as `like` is, but with no reduction pending."""
    return x


reshard.gradient(lambda g, y, x, placements, mesh: reshard_like(g, x))
reshard_like.gradient(lambda gg, y, g, like: reshard_like(gg, g), None)


def asked_for(op: Any, types: Sequence[Type], settings: Mapping[str, Any]) -> Sharding | None:
    """Return where one of these two ops puts its result. Any other op does not say."""
    if op is reshard_like:
        return next((x.place.settled for x in types[::-1] if isinstance(x.place, Sharding)), None)
    if op is not reshard:
        return None
    given, placements = types[0], read_placements(settings["placements"])
    place = Place(settings["mesh"]) if settings.get("mesh") else given.place
    if not isinstance(place, Sharding) or given.shape is None:
        problem = "its rank is not known" if given.shape is None else "it is on no mesh. Use shard"
        raise InvalidArgumentError(f"A tensor cannot be resharded to {placements} if {problem}.")
    return place.mesh.sharding(fitted(placements, len(given.shape), given.dtype))
