"""Choose the steps for each nest. It goes by the nest's strides and extents, never by its ops.

There are three cases:

- With no inner loops, the loop along which the result lies in memory is vectorised.
- If the inputs lie along that loop too, or can be packed so, it is vectorised as well, and a tile
  of sums is kept in registers. Products, convolutions, pooling and sums of columns are like that.
- Otherwise the inner loop is vectorised, as for the sum of a row.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from opscope.loops import steps
from opscope.loops.expressions import Expr, Index, Var, index, substitute, value_of, walk
from opscope.loops.nests import (
    If,
    Kernel,
    Nest,
    Packed,
    Statement,
    Store,
    inside,
    statements,
    with_bodies,
)
from opscope.loops.steps import trips_of

STEPS = ("reorder", "tile", "vectorise", "unroll", "parallelise")
CLASSES = (2, 4, 16, 64, math.inf)
"""Of an open size we ask only between which two of these it lies. So a few kernels serve all."""

PANEL_BYTES = 640 * 1024
"""What a product's inner loops may read over and over, and still find in the core's own cache."""

NEAR_BYTES = 48 * 1024
"""And what they find in the nearest cache."""

WORK_FOR_THREADS = 100_000
"""With fewer operations than this, waking threads costs more than they save."""

MOST_TAPS = 25
"""A window of up to 5 by 5 cells, or *taps*, is written out and needs no inner loops."""

MOST_IN_A_ROW = 12
"""Nests that share their outer loops. Finding a longer run takes far more time than it saves."""


@dataclass(frozen=True)
class Target:
    vector_bytes: int = 32
    registers: int = 16
    has_threads: bool = False


class Tiled(NamedTuple):
    """A nest, and the steps that are yet to be done to it."""

    nest: Nest
    lanes: Sequence[Var] = ()
    unrolled: Sequence[Var] = ()
    is_early: bool = False
    """It packs what the kernel never changes, so it goes before any `while`."""

    only_if: Var | None = None
    """It packs a weight, and runs only in a call that sets this."""


def schedule(kernel: Kernel, target: Target, until: str = STEPS[-1]) -> Kernel:
    """Return the kernel as it is after the steps up to this one."""
    lists: dict[str, Any] = {x: [*getattr(kernel, x)] for x in ("scratch", "packed", "guards")}
    scheduler = Scheduler(replace(kernel, **lists), target, STEPS[: STEPS.index(until) + 1])
    body = with_bodies(kernel.body, scheduler.statements)
    scheduler.kernel.body = [*scheduler.packing, *body]
    return scheduler.kernel


class Scheduler:
    def __init__(self, kernel: Kernel, target: Target, chosen: Sequence[str]) -> None:
        self.kernel, self.target, self.chosen = kernel, target, chosen
        self.packing: list[Statement] = []
        """It goes first, since a packed weight is kept even if its branch was not taken."""

        stores = (each for each in statements(kernel.body) if isinstance(each, Store))
        self.unchanged = set(kernel.inputs) - {each.buffer for each in stores}
        self.has_while = kernel.has_while

    def statements(self, body: Sequence[Statement]) -> list[Statement]:
        result: list[Statement] = []
        for is_nest, run in itertools.groupby(body, lambda each: isinstance(each, Nest)):
            if not is_nest:
                result += run
                continue
            nests = [in_memory_order(each) for each in run if isinstance(each, Nest)]
            while nests:
                count, rows, inner = _longest_with_shared_rows(nests)
                result += self.rows(rows, inner) if count > 1 else self.alone(nests[0])
                nests = nests[count:]
        return result

    def rows(self, rows: Sequence[Var], nests: Sequence[Nest]) -> Sequence[Statement]:
        body = [self.finished(each) for nest in nests for each in self.tiled(nest)]
        return self.threaded(rows, body, sum(map(_work, nests), index(0)) * trips_of(rows))

    def alone(self, nest: Nest) -> Iterator[Statement]:
        for tiled in self.tiled(nest):
            done = self.finished(tiled)
            # Tiles may overlap, which threads must not do if a nest reads what it writes.
            outer = () if done.reads & done.writes else _enough_for_threads(done.loops)
            rest = replace(done, loops=done.loops[len(outer) :])
            body = self.threaded(outer, [rest], _work(tiled.nest))
            if tiled.only_if is not None:
                self.packing.append(If(tiled.only_if.differs(0), body))
            elif tiled.is_early:
                self.packing += body
            else:
                yield from body

    def threaded(
        self, loops: Sequence[Var], body: Sequence[Statement], work: Index
    ) -> Sequence[Statement]:
        is_wanted = "parallelise" in self.chosen and self.target.has_threads and loops
        if is_wanted and self.kernel.is_at_least(work, WORK_FOR_THREADS):
            return steps.parallelise(loops, body)
        return inside(loops, body)

    def finished(self, tiled: Tiled) -> Nest:
        nest = tiled.nest
        for loop in tiled.lanes if "vectorise" in self.chosen else ():
            nest = steps.vectorise(nest, loop)
        ones = [each for each in (*nest.loops, *nest.inner) if each.extent.number == 1]
        for loop in dict.fromkeys([*ones, *tiled.unrolled]) if "unroll" in self.chosen else ():
            nest = steps.unroll(nest, loop)
        is_long = len(nest.accumulators) > 1 and self.least(trips_of(nest.inner)) >= 64
        return steps.prefetch_ending(nest) if is_long else nest

    # What is known of open sizes

    def least(self, size: Index) -> int:
        """Return a size, or if it is open the least of its class."""
        if size.number is not None:
            return size.number
        low = max((each for each in CLASSES if each <= value_of(size)), default=1)
        self.kernel.guards.append((size, low, min(x for x in CLASSES if x > low) - 1))
        return int(low)

    # Tiling

    def tiled(self, nest: Nest) -> list[Tiled]:
        if "tile" not in self.chosen or not (nest.loops or nest.inner):
            return [Tiled(nest)]
        widest = max(4, *(x.dtype.itemsize for x in _numbers(nest)))
        lanes = self.target.vector_bytes // widest
        if not nest.inner:
            return [self.along(nest, nest.loops[-1], lanes)]
        if nest.loops:
            column, packed = nest.loops[-1], self.worth_packing(nest)
            read = [x for x in walk(nest.accumulators[0].update) if x.op == "load"]
            strides = (x.args[1].stride(column) for x in read if x is not packed)
            lies_along = all(each in (index(0), index(1)) for each in strides)
            least = self.least
            if lies_along and least(column.extent) >= min(4, least(nest.inner[-1].extent)):
                return self.in_registers(nest, lanes, packed)
        # Four vectors of sums, since each addition must wait for the one before it.
        is_short = sum(1 for _ in walk(nest.accumulators[0].update)) < 16
        return [self.along(nest, nest.inner[-1], lanes * (4 if is_short else 1))]

    def along(self, nest: Nest, loop: Var, lanes: int) -> Tiled:
        nest, _, within = steps.tile(nest, loop, self.width(loop, lanes))
        return Tiled(nest, [within] * (within.extent.number != 1))

    def width(self, loop: Var, most: int) -> int:
        """Return the widest vector, of a power of two, that a loop can fill."""
        return min(most, 1 << self.least(loop.extent).bit_length() - 1)

    def worth_packing(self, nest: Nest) -> Expr | None:
        """Return the factor of a product that differs along the vector, if a copy would pay."""
        update, column = nest.accumulators[0].update, nest.loops[-1]
        factors: list[Expr] = [each for each in update.args[:2] if column in each.free]
        if update.op != "fma" or not factors or factors[-1].op != "load":
            return None
        if self.is_weight(factors[-1], nest) or self.is_invariant(factors[-1], nest):
            return factors[-1]
        position = factors[-1].args[1]
        uses = trips_of([each for each in nest.loops if each not in position.free])
        is_near = position.stride(column) is index(1) and self.least(column.extent) < 256
        return factors[-1] if self.least(uses) >= 4 and not is_near else None

    def is_weight(self, element: Expr, nest: Nest) -> bool:
        """Will these very elements be read in the next call, too?"""
        counters = [each for each in (*nest.loops, *nest.inner) if each in element.free]
        is_fixed = element.args[1].free <= {*counters} and trips_of(counters).number is not None
        return is_fixed and element.args[0] in self.kernel.lasting

    def is_invariant(self, element: Expr, nest: Nest) -> bool:
        """Will these very elements be read in the next trip of a `while`, too?"""
        is_fixed = element.args[1].free <= {*nest.loops, *nest.inner, *self.kernel.sizes}
        return self.has_while and is_fixed and element.args[0] in self.unchanged

    def in_registers(self, nest: Nest, lanes: int, packed: Expr | None) -> list[Tiled]:
        """Tile the result into a few rows by a few vectors, whose sums all stay in registers."""
        terms, column = nest.accumulators[0].update.args[:-1], nest.loops[-1]
        lanes, taps = self.width(column, lanes), trips_of(nest.inner).number or math.inf
        # Rows pay if they share a factor. Windows share cells, once their taps are written out.
        is_window = all(column in each.free for each in terms) and taps <= MOST_TAPS
        sharing = [x for x in nest.loops[:-1] if is_window or any(x not in y.free for y in terms)]
        height = self.least(sharing[-1].extent) if sharing else 1
        if is_window:
            rows, vectors = min(range(1, 1 + min(height, 4)), key=lambda n: (-height % n, -n)), 1
        else:
            panel = self.least(trips_of(nest.inner)) * self.target.vector_bytes
            width = self.least(column.extent) / lanes
            rows, vectors = tile_shape(height, width, panel, self.target)
        which = terms.index(packed) if packed in terms else len(terms) - 1
        panels_first = not is_window and self.are_panels_first(nest, terms[which])

        outer, in_row = list(nest.loops[:-1]), list[Var]()
        if sharing:
            nest, outer[outer.index(sharing[-1])], *in_row = steps.tile(nest, sharing[-1], rows)
        nest, panels, across = steps.tile(nest, column, lanes * vectors)
        nest, vector, lane = steps.tile(nest, across, lanes)
        terms = nest.accumulators[0].update.args[:-1]
        repeating = [each for each in outer if each not in terms[which].free]
        later = repeating if panels_first else []
        outer = [*(each for each in outer if each not in later), panels, *later]
        nest, copies = steps.reorder(nest, [*outer, *in_row, vector, lane]), []

        if packed is not None:
            # What is read only once comes from memory sooner as several streams than as one.
            times = self.least(trips_of(repeating))
            order = [*nest.inner, vector] if times > 1 else [vector, *nest.inner]
            nest, copy = self.packed(nest, terms[which], [*outer, *in_row, *order, lane])
            copies.append(copy)
            if copy.only_if and panels_first and times > 1:
                nest = steps.prefetch(nest, copy.nest.stores[0].buffer, repeating, times)
        # The other factor may be a transposed matrix, of which each step would miss the cache.
        if in_row and (other := terms[which - 1]).op == "load" and other is not terms[which]:
            step, rows_apart = (other.args[1].stride(x) for x in (nest.inner[-1], *in_row))
            is_transposed = rows_apart is index(1) and step and self.least(step) >= 256
            if is_transposed and self.least(panels.extent) > 1:
                nest, copy = self.packed(nest, other, [*outer, *nest.inner, *in_row, vector, lane])
                copies.append(copy)
        unrolled = [*(nest.inner[::-1] if is_window else ()), vector, *in_row]
        return [*copies, Tiled(nest, [lane] * (lanes > 1), unrolled)]

    def are_panels_first(self, nest: Nest, factor: Expr) -> bool:
        """The outer loops go through one factor once, and the other must then stay in the cache."""
        rows = [each for each in nest.loops if each not in factor.free]
        ours = trips_of([nest.loops[-1], *nest.inner]) * factor.dtype.itemsize
        theirs = trips_of([*rows, nest.inner[-1]]) * factor.dtype.itemsize
        is_large = self.kernel.is_at_least
        if is_large(ours, PANEL_BYTES):
            return True
        return is_large(ours, NEAR_BYTES) and not is_large(theirs, PANEL_BYTES)

    def packed(self, nest: Nest, factor: Expr, order: Sequence[Var]) -> tuple[Nest, Tiled]:
        is_weight, is_early = self.is_weight(factor, nest), self.is_invariant(factor, nest)
        copying, nest = steps.pack(nest, factor, order, f"p{len(self.kernel.buffers)}")
        due = self.keep(copying) if is_weight else None
        self.kernel.scratch += [] if is_weight else copying.writes
        *loops, lane = copying.loops
        # The copy takes the source in its own order, so that the hardware can see what comes next.
        source = copying.stores[0].value.args[1]

        def step_of(loop: Var) -> int:
            return abs(value_of(substitute(source, {loop: 1}) - substitute(source, {loop: 0})))

        copying = steps.reorder(copying, [*sorted(loops, key=step_of, reverse=True), lane])
        return nest, Tiled(copying, [lane] * (lane.extent.number != 1), (), is_early, due)

    def keep(self, copying: Nest) -> Var:
        """A weight is packed once, and kept with it. Return what tells the kernel to pack it."""
        [store] = copying.stores
        source = store.value.args[0]
        # Two kernels can share a copy if their loops step through the weight alike.
        corners: list[Any] = [
            dict.fromkeys(copying.loops, 0) | {x: n}
            for x in copying.loops
            for n in (1, x.extent - 1)
        ]
        layout = tuple(substitute(store.value.args[1], each).number for each in corners)
        due = Var(f"pack{len(self.kernel.packed) + 1}")
        size = store.buffer.size.number
        self.kernel.packed.append(Packed(store.buffer, source, due, (layout, size)))
        return due


def tile_shape(rows: int, vectors: float, panel: int, target: Target) -> tuple[int, int]:
    """Choose how many rows and vectors of sums a product keeps in registers.

    A step loads one number for each row and one vector for each column, and then does a
    multiply-add for each sum. A core does two of either in a cycle, and one multiply-add takes four
    to finish.
    """

    def cycles(shape: tuple[int, int]) -> float:
        height, width = shape
        step = max(height * width / 2, (height + width) / 2, 4) + (height + 2 * width) / 16 + 0.5
        step *= 1.15 if width < 3 and target.registers > 16 else 1  # as measured, with AVX-512
        step *= 1.3 if width * panel > PANEL_BYTES and width > 1 else 1
        return math.ceil(rows / height) * math.ceil(vectors / width) * step

    shapes = itertools.product(range(1, min(rows, 14) + 1), range(1, min(int(vectors), 8) + 1))
    return min((x for x in shapes if (x[0] + 1) * x[1] + 1 <= target.registers), key=cycles)


def in_memory_order(nest: Nest) -> Nest:
    position = nest.stores[0].position
    loops = sorted(nest.loops, key=lambda each: -abs(value_of(position.stride(each) or index(0))))
    return steps.collapse(steps.reorder(nest, loops))


def _longest_with_shared_rows(nests: Sequence[Nest]) -> tuple[int, Any, Any]:
    """A run starts with a reduction along rows, as a softmax or a layer norm does."""
    first = nests[0]
    best: tuple[int, Any, Any] = 1, None, None
    read = [x for total in first.accumulators for x in walk(total.update) if x.op == "load"]
    is_along = first.inner and any(x.args[1].stride(first.inner[-1]) is index(1) for x in read)
    if first.loops and is_along:
        products = (i for i, x in enumerate(nests) if _is_product(x))
        for count in range(2, min(next(products, len(nests)), MOST_IN_A_ROW) + 1):
            if (shared := steps.share_rows(nests[:count], len(first.loops))) is None:
                break
            best = (count, *shared)
    return best


def _is_product(nest: Nest) -> bool:
    return bool(nest.inner) and nest.accumulators[0].update.op == "fma"


def _enough_for_threads(loops: Sequence[Var]) -> Sequence[Var]:
    """Return the first few loops. The innermost is left out if it can be: its trips are short."""
    for count in range(1, len(loops)):
        if (trips_of(loops[:count]).number or 0) >= 32 or count == len(loops) - 1 > 1:
            return loops[:count]
    return loops


def _work(nest: Nest) -> Index:
    return trips_of([*nest.loops, *nest.inner]) * min(len(_numbers(nest)), 4)


def _numbers(nest: Nest) -> list[Expr]:
    """The expressions that become vectors, which those in a position seldom do."""
    found: dict[Expr, None] = {}
    todo = [*(x.update for x in nest.accumulators), *(x.value for x in nest.stores)]
    for expr in todo:  # it grows as it is read
        if expr not in found and not isinstance(expr, Index):
            found[expr] = None
            todo += [] if expr.op == "load" else expr.parts
    return [*found] or [index(0)]
