"""The steps that make a nest fast. Each gives a new nest, which stores the same numbers. Only a
sum may round differently, since `vectorise` has it add its terms in another order.

>>> from opscope.core.dtypes import FLOAT32
>>> from opscope.loops.python import body_text
>>> x, y, i = Buffer("x", FLOAT32), Buffer("y", FLOAT32), Var("i", 10)
>>> nest, _, within = tile(Nest((i,), (Store(y, index(i), -load(x, i)),)), i, 4)
>>> print(body_text([vectorise(nest, within)]))
for i in range(3):
    v1 = min(4 * i, 6)
    y[v1 : v1 + 4] = -x[v1 : v1 + 4]

Ten is no multiple of four, so the last tile is moved back until it fits, and does two elements a
second time. That spares every renderer both masks and a second loop for what is left over.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opscope.loops.expressions import (
    Buffer,
    Expr,
    Index,
    Var,
    across,
    apply,
    cast,
    index,
    load,
    product,
    ramp,
    substitute,
    value_of,
    walk,
    where,
)
from opscope.loops.nests import Accumulator, Assign, For, Nest, Prefetch, Statement, Store
from opscope.loops.rendering import first_lane

CACHE_LINE = 64


def reorder(nest: Nest, loops: Sequence[Var]) -> Nest:
    """Take the loops in another order: best is the order in which their elements lie in memory."""
    return replace(nest, loops=tuple(loops))


def collapse(nest: Nest) -> Nest:
    """Make one loop of two, wherever the outer one goes on in memory where the inner one stops."""
    positions = [each for each in walk(*nest.exprs) if isinstance(each, Index)]
    for field in ("loops", "inner"):
        loops: tuple[Var, ...] = getattr(nest, field)
        for at, (outer, inner) in enumerate(zip(loops, loops[1:], strict=False)):
            pairs = ((each.stride(outer), each.stride(inner)) for each in positions)
            if all(a is not None and b is not None and a is b * inner.extent for a, b in pairs):
                both = Var(outer.name, outer.extent * inner.extent)
                changes = {field: (*loops[:at], both, *loops[at + 2 :])}
                return collapse(nest.substituted({outer: 0, inner: both}, **changes))
    return nest


def tile(nest: Nest, loop: Var, size: int) -> tuple[Nest, Var, Var]:
    """Split a loop into one over tiles and one within a tile, which goes innermost.

    Return those two as well. The loop must have at least `size` trips.
    """
    overlaps = loop.extent // size * size is not loop.extent
    tiles = Var(loop.name, (loop.extent + (size - 1) * overlaps) // size)
    start, within = index(tiles) * size, Var(loop.name * 2, size)
    moved = index(apply("minimum", start, loop.extent - size)) if overlaps else start
    # To do an element twice is harmless, unless it is added to a sum or to its own old value.
    is_new = cast(within, np.int32) >= cast(start - moved, np.int32)
    if overlaps and loop in nest.inner:
        sums = (x._replace(update=_unless(is_new, x)) for x in nest.accumulators)
        nest = replace(nest, accumulators=tuple(sums))
    elif overlaps and nest.reads & nest.writes:
        stores = (x._replace(value=where(is_new, x.value, load(*x[:2]))) for x in nest.stores)
        nest = replace(nest, stores=tuple(stores))
    field = "inner" if loop in nest.inner else "loops"
    loops = (*(tiles if each is loop else each for each in getattr(nest, field)), within)
    return nest.substituted({loop: moved + within}, **{field: loops}), tiles, within


def _unless(is_new: Expr, total: Accumulator) -> Expr:
    """An element that has been counted already is replaced by one that changes nothing."""
    *terms, register = total.update.args
    return apply(total.update.op, *(where(is_new, each, total.start) for each in terms), register)


def vectorise(nest: Nest, loop: Var) -> Nest:
    """Do all the trips of a short loop at once, each in a *lane* of the processor's vectors.

    If it is an inner loop, each lane keeps a sum of its own, and they are combined at the end.
    """
    lanes, is_inner = loop.extent.number or 1, loop in nest.inner
    registers = [each.register for each in nest.accumulators]
    wide = {x: Var(x.name, None, x.dtype, lanes) for x in registers}
    ends = {wide[x.register]: across(_combining(x), wide[x.register]) for x in nest.accumulators}
    nest = _without(nest.substituted({loop: ramp(lanes), **wide}), loop)
    return replace(nest, stores=nest.substituted(ends).stores) if is_inner else nest


def _combining(total: Accumulator) -> str:
    return "add" if total.update.op == "fma" else total.update.op


def unroll(nest: Nest, loop: Var) -> Nest:
    """Write a short loop's body out once for each trip.

    If there are inner loops, the copies share them. Then one load serves many sums, and while one
    sum waits for its last addition the others go on. That is what makes a product fast.
    """
    copies, trips = [], range(loop.extent.number or 0)
    if loop in nest.inner:
        sums = []
        for each in nest.accumulators:
            update: Expr = each.register
            for trip in trips:
                update = substitute(each.update, {loop: trip, each.register: update})
            sums.append(each._replace(update=update))
        return _without(replace(nest, accumulators=tuple(sums)), loop)
    for trip in trips:
        own = {x: Var(x.name, None, x.dtype, x.lanes) for x, _, _ in nest.accumulators}
        copies.append(nest.substituted({loop: trip, **own}))
    sums = [each for copy in copies for each in copy.accumulators]
    stores = tuple(each for copy in copies for each in copy.stores)
    return _without(replace(nest, accumulators=tuple(sums), stores=stores), loop)


def _without(nest: Nest, loop: Var) -> Nest:
    loops, inner = (tuple(x for x in each if x is not loop) for each in (nest.loops, nest.inner))
    return replace(nest, loops=loops, inner=inner)


def pack(nest: Nest, element: Expr, order: Sequence[Var], name: str) -> tuple[Nest, Nest]:
    """Copy what a nest reads of one input into a buffer, in the order of these loops.

    Return the nest that makes the copy, and the one that reads it straight through.
    """
    loops = [each for each in order if each in element.free]
    buffer = Buffer(name, element.dtype, trips_of(loops))
    position = flat_position(loops)
    own = {each: Var(each.name, each.extent) for each in loops}
    copying = Nest(tuple(loops), (Store(buffer, position, element),))
    copying = copying.substituted(own, loops=tuple(own.values()))
    return copying, nest.substituted({element: load(buffer, position)})


def prefetch(nest: Nest, buffer: Buffer, repeating: Sequence[Var], least_trips: int) -> Nest:
    """Fetch a packed weight from memory before it is needed, while the arithmetic goes on.

    The `repeating` loops read the same panel of it again and again. Each of their trips fetches its
    share of the next panel.
    """
    position = next(each.args[1] for each in nest.loads if each.args[0] is buffer)
    within = [each for each in nest.loops if each in position.free][-2:]
    width, steps, trips = map(trips_of, (within, nest.inner, repeating))
    next_panel = substitute(position, dict.fromkeys([*within, *nest.inner], 0)) + steps * width
    share = (width + trips - 1) // trips
    done = (flat_position(repeating) * steps + flat_position(nest.inner)) * share
    lines = range(0, -(-value_of(width) // least_trips), CACHE_LINE // buffer.dtype.itemsize)
    hints = (Prefetch(load(buffer, next_panel + done + n)) for n in lines)
    return replace(nest, prefetches=tuple(hints))


def prefetch_ending(nest: Nest) -> Nest:
    """Fetch what the stores will read and write, while long inner loops work out their sums."""
    read = [x for x in walk(*(each.value for each in nest.stores)) if x.op == "load"]
    elements = [*(each.args for each in read), *(each[:2] for each in nest.stores)]
    starts = ((buffer, first_lane(at)) for buffer, at in elements if at.lanes > 1)
    more = (Prefetch(load(buffer, at)) for buffer, at in starts if at is not None)
    return replace(nest, prefetches=(*nest.prefetches, *more))


def trips_of(loops: Sequence[Var]) -> Index:
    return product(each.extent for each in loops)


def flat_position(loops: Sequence[Var]) -> Index:
    """Return how many trips some nested loops have made before the present one."""
    position = index(0)
    for each in loops:
        position = position * each.extent + each
    return position


def share_rows(nests: Sequence[Nest], depth: int) -> tuple[Sequence[Var], list[Statement]] | None:
    """Put several nests inside the same outer loops, so that a row is finished while it is in the
    cache. Of any buffer that they write, each trip must keep to a row of its own."""
    rows, done = nests[0].loops[:depth], list[Nest]()
    for nest in nests:
        if [each.extent for each in nest.loops[:depth]] != [each.extent for each in rows]:
            return None
        nest = nest.substituted(dict(zip(nest.loops, rows, strict=False)), loops=nest.loops[depth:])
        done.append(nest)
    for buffer in set().union(*(nest.writes for nest in done)):
        stores = ((x.position, nest) for nest in done for x in nest.stores if x.buffer is buffer)
        loads = ((x.args[1], nest) for nest in done for x in nest.loads if x.args[0] is buffer)
        first, *others = (_of_row(*each, rows) for each in (*stores, *loads))
        if first is None or any(each != first for each in others):
            return None
    return rows, [*done]


def _of_row(position: Index, nest: Nest, rows: Sequence[Var]) -> Any:
    """Return what a position comes to over a nest's own loops: its start, and their steps."""
    own = [each for each in (*nest.loops, *nest.inner) if each in position.free]
    steps = {(position.stride(each), each.extent) for each in own}
    is_plain = all(x is not None for x, _ in steps) and all(x in position.free for x in rows)
    return (substitute(position, dict.fromkeys(own, 0)), steps) if is_plain else None


def parallelise(loops: Sequence[Var], body: Sequence[Statement]) -> Sequence[Statement]:
    """Deal the trips of some loops out to threads. They become one loop, so as to have enough."""
    if len(loops) == 1:
        return [For(loops[0], body, is_parallel=True)]
    task, counters = Var("task", trips_of(loops)), list[Statement]()
    rest = index(task)
    for at, loop in enumerate(loops):
        size = trips_of(loops[at + 1 :])
        counters.append(Assign(loop, rest // size))
        rest = rest - size * loop
    return [For(task, [*counters, *body], is_parallel=True)]
