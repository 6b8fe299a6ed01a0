"""Which collectives turn one sharding into another. Nothing here touches a number.

Along one mesh axis, each change of placement has one step. With N bytes on p ranks:

    from        to           step             each rank sends
    Replicate   Shard        slice            nothing
    Replicate   Partial      to_partial       nothing
    Partial     Shard        reduce_scatter   N (p - 1) / p
    Partial     Replicate    all_reduce       2 N (p - 1) / p
    Shard       Shard        all_to_all       N (p - 1) / p / p
    Shard       Replicate    all_gather       N (p - 1) / p

On a mesh of several axes the order matters, since a step costs less while the pieces are small:

>>> reshard_steps([Partial(), Replicate()], [Replicate(), Shard(0)])
[slice on axis 1 to Shard(0), all_reduce on axis 0 to Replicate()]

In Paddle these are the files `*_reshard_function.cc`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from opscope.core.errors import InvalidArgumentError, PolicyError
from opscope.core.place import Place
from opscope.core.summary import count
from opscope.dist.meshes import Sharding
from opscope.dist.placements import Partial, Placement, Placements, Replicate, Shard, as_placements

# The default policy takes them in this order: what shrinks the pieces before what grows them.
CHANGES: dict[str, tuple[type, type]] = {
    "slice": (Replicate, Shard),
    "reduce_scatter": (Partial, Shard),
    "all_reduce": (Partial, Replicate),
    "all_to_all": (Shard, Shard),
    "all_gather": (Shard, Replicate),
    "to_partial": (Replicate, Partial),
}
_NAMES = {change: name for name, change in CHANGES.items()}
MAX_STEPS = 100


class Step(NamedTuple):
    """One step of a reshard, after which an axis of the mesh has the placement `to`."""

    name: str
    axis: int
    """The axis of the mesh."""

    to: Placement

    def __repr__(self) -> str:
        return f"{self.name} on axis {self.axis} to {self.to}"


ReshardPolicy: TypeAlias = Callable[[Placements, Placements], Sequence[Step]]


def reshard_steps(have: Sequence[Placement], want: Sequence[Placement]) -> list[Step]:
    """The default policy: of the steps that can be taken now, always take the one listed first.

    It is greedy. On a mesh of several axes, other steps may send fewer bytes.
    """
    now, want, steps = as_placements(have), as_placements(want), []
    if len(now) != len(want):
        raise InvalidArgumentError(f"{now} and {want} must be as long as the mesh has axes.")
    while now != want:
        direct = (step_to(now, axis, to) for axis, to in enumerate(want) if now[axis] != to)
        ready = [x for x in direct if x and not obstacle(now, x) and not _too_soon(now, want, x)]
        if ready:
            step = min(ready, key=lambda each: list(CHANGES).index(each.name))
        else:
            step = _clearing(now, want)
        steps.append(step)
        now = now.changed(step.axis, step.to)
    return steps


def step_to(now: Sequence[Placement], axis: int, to: Placement) -> Step | None:
    """Return the one step that makes this change, if there is one."""
    name = _NAMES.get((type(now[axis]), type(to)))
    return Step(name, axis, to) if name else None


def obstacle(now: Placements, step: Step) -> str:
    """Say why a step cannot be taken, or nothing if it can."""
    before = now[step.axis]
    if step_to(now, step.axis, step.to) != step or before == step.to:
        source, target = (each.__name__ for each in CHANGES[step.name])
        other = "another " * (source == target)
        return f"it turns {source} into {other}{target}, and not {before} into {step.to}"
    # Where two mesh axes split one tensor axis, the later one splits the pieces of the earlier.
    for axis in range(step.axis + 1, len(now)):
        if isinstance(now[axis], Shard) and now[axis] in (before, step.to):
            return f"mesh axis {axis} is {now[axis]} too, and must let go of that first"
    if isinstance(step.to, Partial) and now.pending not in (None, step.to.kind):
        return f"the pending {now.pending} must be done first"
    return ""


def _too_soon(now: Placements, want: Sequence[Placement], step: Step) -> bool:
    """Would this shard be in the way of an earlier mesh axis, and have to be gathered again?"""
    earlier = zip(now[: step.axis], want, strict=False)
    return isinstance(step.to, Shard) and any(a != b and step.to in (a, b) for a, b in earlier)


def _clearing(now: Placements, want: Sequence[Placement]) -> Step:
    """No axis can go straight to its goal, so one must go by way of Replicate."""
    moving = [axis for axis in range(len(now)) if now[axis] != want[axis]]
    for axis in reversed(range(len(now))):
        hinders = any(x < axis and now[axis] in (now[x], want[x]) for x in moving)
        is_due = axis in moving or (hinders and isinstance(now[axis], Shard))
        step = step_to(now, axis, Replicate())
        if is_due and step and not obstacle(now, step):
            return step
    raise AssertionError(f"nothing leads from {now} to {want}")


def checked_steps(
    policy: ReshardPolicy, have: Placements, want: Placements, ndim: int | None = None
) -> list[Step]:
    """Ask a policy, and follow its steps on paper. A wrong one could give a wrong tensor.

    `ndim` is the tensor's number of axes, if that is known.
    """
    answer, now, steps = policy(have, want), have, []
    start = f"From {have} to {want}, reshard_steps gave"
    if not isinstance(answer, list | tuple) or len(answer) > MAX_STEPS:
        raise PolicyError(
            f"{start} {answer!r:.200}. It must give a list of at most {MAX_STEPS} steps."
        )
    for given in answer:
        step = Step(*given) if isinstance(given, list | tuple) and len(given) == 3 else None
        if not (step and str(step.name) in CHANGES and isinstance(step.to, Placement)):
            raise PolicyError(
                f"{start} the step {given!r}. A step is Step(name, mesh axis, new placement), and "
                f"its name is one of {', '.join(CHANGES)}."
            )
        if type(step.axis) is not int or step.axis not in range(len(have)):
            raise PolicyError(f"{start} {step}, but the mesh has no such axis.")
        if ndim is not None and isinstance(step.to, Shard) and step.to.dim not in range(ndim):
            axes = count(ndim, "axis", "axes")
            raise PolicyError(f"{start} {step}, but the tensor has {axes}, numbered from 0.")
        if why := obstacle(now, step):
            raise PolicyError(f"{start} {step}. That cannot be done to {now}: {why}.")
        steps.append(step)
        now = now.changed(step.axis, step.to)
    if now != want:
        hint = f" A {now.pending} is still pending." * (now.pending not in (None, want.pending))
        raise PolicyError(f"{start} {list(answer)}, which ends at {now}.{hint}")
    return steps


class Hop(NamedTuple):
    """A step, or a `send` to another mesh, which has no axis."""

    name: str
    axis: int | None
    source: Sharding
    target: Sharding

    def bytes_sent(self, shape: Sequence[int], itemsize: int) -> int:
        """By each rank, when they pass the data round a ring. If pieces differ, it is the mean."""
        source, mesh = self.source, self.source.mesh
        if self.axis is None:
            targets = self.target.mesh.members
            senders = (i for i, j in self.pairs() if mesh.members[i] != targets[j])
            sizes = (math.prod(source.local_shape(shape, sender)) for sender in senders)
            return round(sum(sizes) * itemsize / mesh.size)
        # `n` is what one group has among its ranks, which is less if other mesh axes split it.
        splitting = {i for i, each in enumerate(source.placements) if isinstance(each, Shard)}
        groups = math.prod(mesh.shape[i] for i in splitting - {self.axis})
        n, p = Fraction(math.prod(shape) * itemsize, groups), mesh.shape[self.axis]
        ring = n * (p - 1) / p
        rounds = {"reduce_scatter": 1, "all_reduce": 2, "all_gather": 1}.get(self.name, 0)
        return round(ring / p if self.name == "all_to_all" else ring * rounds)

    def pairs(self) -> list[tuple[int, int]]:
        """Of a send: who sends to whom."""
        return [(rank % self.source.mesh.size, rank) for rank in range(self.target.mesh.size)]


def last_sharding(have: Sharding, want: Place) -> Sharding:
    """Return how far collectives can take a tensor. To anywhere else it goes whole, by the host."""
    if isinstance(want, Sharding) and want.mesh.engine is have.mesh.engine:
        return want
    return have.whole


def route(
    have: Sharding, want: Sharding, policy: ReshardPolicy = reshard_steps, ndim: int | None = None
) -> Iterator[Hop]:
    """To another mesh of the same shape, each rank sends its piece. Any other gets the whole."""
    if have.mesh != want.mesh:
        is_alike = have.mesh.shape == want.mesh.shape
        sent = have if is_alike else have.mesh.place
        yield from route(have, sent, policy, ndim)
        have = want.mesh.sharding(sent.placements) if is_alike else want.mesh.place
        yield Hop("send", None, sent, have)
    if have == want:
        return
    for step in checked_steps(policy, have.placements, want.placements, ndim):
        source, have = have, have.changed(step.axis, step.to)
        yield Hop(step.name, step.axis, source, have)
