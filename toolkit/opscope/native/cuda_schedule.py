"""Choose the steps for a GPU. They are the steps that `cpu` has, and they mean other things here.

A parallel loop is a *launch*, with a thread for each trip. Threads run in *warps* of 32, which load
at full speed only if they want neighbouring addresses. A vector of 32 lanes is one warp, with a
lane in each thread. So there are two cases:

- A reduction along rows gets a warp for each row, and so do the nests that finish that row.
- Anything else gets a thread for each element of its result, in the order of memory.

A thread cannot wait for those of other warps, so a nest that needs their results is a new launch.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from opscope.loops import steps
from opscope.loops.expressions import Expr, Var, index, load, product, walk
from opscope.loops.nests import Kernel, Nest, Statement, Unsupported
from opscope.loops.schedules import STEPS, Scheduler, Target
from opscope.passes.fusion import ENOUGH_THREADS, MANY_TRIPS, WARP

LITTLE_WORK = 10


def cuda_schedule(kernel: Kernel) -> Kernel:
    """Return the kernel with a parallel loop for each launch, or raise `Unsupported`."""
    nests = [each for each in kernel.body if isinstance(each, Nest)]
    if len(nests) < len(kernel.body):
        raise Unsupported("it has a check, a branch or a loop, which only the host can follow")
    if any(total.update.op == "fma" for nest in nests for total in nest.accumulators):
        raise Unsupported("on a GPU a product is left to CuPy")
    scheduler = _Launches(replace(kernel, guards=[*kernel.guards]), Target(), STEPS)
    launches = scheduler.statements([*_without_small_launches(kernel, nests)])
    return replace(scheduler.kernel, body=launches)


def _without_small_launches(kernel: Kernel, nests: Sequence[Nest]) -> Iterator[Nest]:
    """A single number that takes little work is not worth a launch. Each thread works it out."""
    known: dict[Expr, Expr] = {}
    writers = Counter(buffer for nest in nests for buffer in nest.writes)
    for nest in (each.substituted(known) for each in nests):
        is_small = (
            not (nest.loops or nest.accumulators) and len([*walk(*nest.exprs)]) <= LITTLE_WORK
        )
        stays_true = all(writers[buffer] < 2 for buffer in nest.reads | nest.writes)
        if is_small and stays_true and nest.writes <= set(kernel.scratch):
            known |= {load(each.buffer, each.position): each.value for each in nest.stores}
        else:
            yield nest


class _Launches(Scheduler):
    def alone(self, nest: Nest) -> Iterator[Statement]:
        yield from self.rows(nest.loops, [replace(nest, loops=())])

    def rows(self, rows: Sequence[Var], nests: Sequence[Nest]) -> Sequence[Statement]:
        has_warps = self.is_along_a_row(nests[0])
        nests = [*map(self.in_lanes, nests)] if has_warps else nests
        threads = product(each.extent for each in rows) * (WARP if has_warps else 1)
        for nest in nests:
            trips = product(each.extent for each in (*nest.loops, *nest.inner))
            is_long = self.kernel.is_at_least(trips, MANY_TRIPS)
            if is_long and not self.kernel.is_at_least(threads, ENOUGH_THREADS):
                raise Unsupported("it reduces many numbers to few, so it would have few threads")
        return steps.parallelise(rows, nests)

    def is_along_a_row(self, nest: Nest) -> bool:
        read = [x for total in nest.accumulators for x in walk(total.update) if x.op == "load"]
        is_along = nest.inner and any(x.args[1].stride(nest.inner[-1]) is index(1) for x in read)
        return bool(is_along) and self.kernel.is_at_least(nest.inner[-1].extent, WARP)

    def in_lanes(self, nest: Nest) -> Nest:
        """A loop that is too short for a warp stays as it is, and every lane does all of it."""
        loops = (*nest.loops, *nest.inner)
        if not loops or not self.kernel.is_at_least(loops[-1].extent, WARP):
            return nest
        nest, _, within = steps.tile(nest, loops[-1], WARP)
        return steps.vectorise(nest, within)
