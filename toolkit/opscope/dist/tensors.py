"""Tensors on a mesh, as a user makes and handles them.

>>> mesh = Mesh(["sim:0", "sim:1"])
>>> x = shard(np.arange(10), mesh, [Shard(0)])
>>> total = x.sum()
>>> total.placements, total.local(0).item(), total.local(1).item()
([Partial()], 10, 35)
>>> (total + 10).item()
55
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opscope.capture.state import capturing
from opscope.capture.values import MEMBERS, Captured, known
from opscope.core.errors import CaptureError, InvalidArgumentError, InvalidTypeError
from opscope.core.events import Reason
from opscope.core.payloads import DenseTensor
from opscope.core.place import Place
from opscope.devices import copy_to
from opscope.dispatch.transforms import Form, Transform
from opscope.dist import ops
from opscope.dist.dist_tensor import DistTensor
from opscope.dist.meshes import Mesh, Sharding
from opscope.dist.placements import Placements, Shard, as_placements, fitted
from opscope.dist.resharding import FOR_GRADIENT, reshard
from opscope.dist.steps import ReshardPolicy, reshard_steps
from opscope.eager.calls import call, host_copy
from opscope.eager.tensors import Tensor, tensor
from opscope.ir.opdef import Kind
from opscope.ops.definition import Op
from opscope.protocol.handle import as_array
from opscope.recording.recorder import eager_watch

_PLAIN = Tensor(np.zeros(()))
_ASKED = Reason("The program asks for it.")
_DEFAULT_STEPS = reshard_steps  # in `reshard`, a keyword hides that name


class ShardedTensor(Tensor):
    """A Tensor whose payload is a DistTensor. It has the whole tensor's shape."""

    __slots__ = ()
    place: Sharding

    @property
    def mesh(self) -> Mesh:
        return self.place.mesh

    @property
    def placements(self) -> Placements:
        return self.place.placements

    def reshard(
        self,
        placements: Any,
        mesh: Mesh | None = None,
        *,
        reshard_steps: ReshardPolicy | None = None,
    ) -> Any:
        """Return the same tensor with other placements, or on another mesh, still on the tape."""
        target = _target(self, self.mesh if mesh is None else mesh, placements)
        return _resharded(self, target, reshard_steps or _DEFAULT_STEPS)

    def local(self, rank: int | None = None) -> Tensor:
        """Return a rank's piece, on its device and with no gradient. By default: this process's."""
        pieces, mesh = self._plain._array.pieces, self.mesh
        rank = mesh.rank if rank is None else rank
        if rank is not None and (isinstance(rank, bool) or rank not in range(mesh.size)):
            raise InvalidArgumentError(
                f"The ranks of {mesh} are 0 to {mesh.size - 1}, not {rank!r}."
            )
        if rank not in pieces:
            raise InvalidArgumentError(
                "Under MPI a process has only its own piece, and that only if it is in the mesh. "
                "Call .numpy() on every rank for the whole."
            )
        return Tensor(DenseTensor(pieces[rank]))

    def _apply(self, op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any] = {}) -> Any:
        return call(_PLAIN, op, inputs, attributes)  # `call` takes its first for a plain Tensor

    _operate = _apply

    def _at(self, place: Place) -> Any:
        """The tape asks this of each gradient, so this is where a pending sum is taken."""
        if self.place == place.settled:
            return self
        return _resharded(self, place.settled, reshard_steps, "the gradient", FOR_GRADIENT)

    def _lift(self, array: Any) -> Any:
        return array if isinstance(array, Tensor) else tensor(array, place=self.mesh.place)

    def _as_gradient(self, given: Any) -> Tensor:
        """A gradient has no reduction pending, and one that is on the mesh stays there."""
        if not isinstance(given, ShardedTensor):
            given = tensor(given.detach() if isinstance(given, Tensor) else given, self.dtype)
        self._check_fit(given)
        gradient: Tensor = given.detach().astype(self.dtype, copy=False)._at(self.place)
        gradient._is_scalar = False
        return gradient

    def __repr__(self) -> str:
        """Under MPI one rank may print by itself, so this must not need the others."""
        data = self._plain._array
        start = "tensor(" if data.is_all_here else "tensor(this rank's piece: "
        numbers = np.array2string(data.inspected(), separator=", ", prefix=start)
        more = ", requires_grad=True" if self.requires_grad else ""
        return f"{start}{numbers}, dtype={self.dtype}, place={self.place.label}{more})"


DistTensor.handle = ShardedTensor


def shard(data: Any, mesh: Mesh, placements: Any, requires_grad: bool = False) -> Any:
    """Spread a whole tensor over a mesh. Under MPI, every rank takes the first rank's numbers.

    A Tensor that is given stays on the tape, unless `requires_grad` makes the result a new leaf.

    The result also has `placements`, `mesh`, `reshard(placements)`, and `local(rank)` for a rank's
    piece. `numpy()` gives the whole.
    """
    _checked(mesh)
    if capturing() is not None:
        if requires_grad:
            raise CaptureError("Make a Tensor that needs a gradient outside the function.")
        handle = as_array(data)
        handle = handle if isinstance(handle, Captured) else known(handle)
        return _captured_reshard(handle, placements, mesh)
    is_on_tape = isinstance(data, Tensor) and data._type.is_dense and not requires_grad
    source = data if is_on_tape else tensor(data, requires_grad=requires_grad).detach()
    result = _resharded(source, _target(source, mesh, placements), reshard_steps)
    result.requires_grad |= requires_grad
    return result


def from_local(pieces: Any, mesh: Mesh, placements: Any, requires_grad: bool = False) -> Any:
    """Make a tensor of pieces that the ranks have already, so that nobody needs the whole.

    `pieces` is a list with an array for each of `mesh.local_ranks`. Replicas are taken on trust.
    """
    if capturing() is not None:
        raise CaptureError("Call from_local outside the function, and pass the result in.")
    ranks = _checked(mesh).local_ranks
    if not isinstance(pieces, list | tuple):
        pieces = [pieces]
    if len(pieces) != len(ranks):
        raise InvalidArgumentError(
            f"from_local takes a list with a piece for each rank in this process, which are "
            f"{list(ranks)}. It was given {len(pieces)}."
        )
    own = {rank: host_copy(piece) for rank, piece in zip(ranks, pieces, strict=True)}
    told = mesh.engine.gather_facts(None, {rank: (x.shape, x.dtype) for rank, x in own.items()})
    by_rank = {rank: fact for each in told for rank, fact in each.items()}
    shapes, dtypes = zip(*(by_rank[rank] for rank in range(mesh.size)), strict=True)
    if len({*dtypes}) > 1 or len({*map(len, shapes)}) > 1:
        given = ", ".join(f"{dtype}{[*shape]}" for shape, dtype in zip(shapes, dtypes, strict=True))
        raise InvalidArgumentError(
            f"The pieces must have one dtype and one rank. They are {given}."
        )
    sharding = mesh.sharding(fitted(as_placements(placements), len(shapes[0]), dtypes[0]))

    def size(dim: int) -> int:
        """Add up one line of pieces: those that are first along all the other mesh axes."""
        others = [i for i, each in enumerate(sharding.placements) if each != Shard(dim)]
        line = (r for r in range(mesh.size) if not any(mesh.coordinates(r)[i] for i in others))
        return sum(shapes[rank][dim] for rank in line)

    whole = tuple(map(size, range(len(shapes[0]))))
    if (due := [sharding.local_shape(whole, rank) for rank in range(mesh.size)]) != list(shapes):
        raise InvalidArgumentError(
            f"As {sharding.placements}, a tensor of shape {list(whole)} has pieces of the shapes "
            f"{[*map(list, due)]}, and these are {[*map(list, shapes)]}."
        )
    moved = {rank: copy_to(piece, mesh.device(rank)) for rank, piece in own.items()}
    result = Tensor(DenseTensor(DistTensor(sharding, whole, dtypes[0], moved)))
    result.requires_grad, result._is_scalar = requires_grad, False
    if (watch := eager_watch()) is not None:
        watch.made(result)
    return result


def _checked(mesh: Any) -> Mesh:
    if not isinstance(mesh, Mesh):
        raise InvalidTypeError(
            f'A mesh is needed, such as Mesh(["sim:0", "sim:1"]), not {mesh!r:.60}.'
        )
    return mesh


def _target(x: Tensor, mesh: Mesh, placements: Any) -> Sharding:
    return _checked(mesh).sharding(fitted(as_placements(placements), x.ndim, x.dtype))


def _resharded(
    x: Tensor,
    target: Place,
    policy: ReshardPolicy,
    subject: str = "the tensor",
    why: Reason = _ASKED,
) -> Any:
    """Unlike `to` it has no cache, so the collectives that are asked for are those that run."""
    watch = eager_watch() if target != x.place else None
    running = watch and watch.begin(
        "reshard", [x], arrange=lambda items: (items, {"place": str(target)}), kind=Kind.OTHER
    )
    transform = Transform(("reshard",), Form(x.dtype, place=target), subject, why)
    array = reshard(x._payload.array, transform, policy)
    result = x._copied_as(x._payload if array is x._payload.array else DenseTensor(array))
    if running:
        running.end([result])
    return result


def _captured_reshard(x: Captured, placements: Any, mesh: Mesh | None = None) -> Any:
    named = {} if mesh is None else {"mesh": str(_checked(mesh))}
    if mesh is not None:
        mesh.sharding(placements)  # so that a mistake shows at the user's line
    result = ops.reshard(x, placements=repr(as_placements(placements)), **named)
    result._is_scalar = x._is_scalar
    return result


def _asked_of_input(name: str) -> property:
    """Capture may answer for an input, since it serves only calls whose inputs are placed alike."""

    def ask(x: Captured) -> Any:
        entry = (capture := capturing()) and capture.guards.inputs.behind(x)
        if not entry:
            raise CaptureError(
                f"Lowering decides where a computed value lies, so capture cannot tell its {name}. "
                "Ask a Tensor that comes from outside the function."
            )
        return getattr(entry.thing, name)

    return property(ask)


MEMBERS["reshard"] = _captured_reshard
MEMBERS["mesh"] = _asked_of_input("mesh")
MEMBERS["placements"] = _asked_of_input("placements")
