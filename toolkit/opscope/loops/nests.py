"""Statements, loop nests and kernels: what is built of expressions.

Nearly all work is a `Nest`, which has one shape. A matrix product with a bias is

    for i, j:                                   loops
        total = 0                               an accumulator
        for k:                                  inner loops
            total = total + a[i, k] * b[k, j]
        y[i, j] = total + bias[j]               stores

An elementwise op has no accumulators. The trips of `loops` are independent of each other, which is
why the steps in `steps.py` may take them in any order.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from opscope.loops.expressions import Buffer, Expr, Index, Var, substitute, value_of, walk


class Unsupported(Exception):
    """There is no kernel for this, and the usual ones must run. The message says why."""


class Assign(NamedTuple):
    register: Var
    value: Expr


class Store(NamedTuple):
    buffer: Buffer
    position: Index
    value: Expr


class Check(NamedTuple):
    """Unless the condition holds, the kernel ends. It reports which check it was, and a number."""

    condition: Expr
    number: int
    report: Expr


class Poll(NamedTuple):
    """Count some work as done. Every few milliseconds of it, see whether Ctrl-C was pressed."""

    work: Index


class Prefetch(NamedTuple):
    """A hint to start fetching an element. It reads nothing, so it may be out of bounds."""

    element: Expr


class For(NamedTuple):
    """Its counter goes from 0 up to its extent."""

    counter: Var
    body: Sequence["Statement"]
    is_parallel: bool = False


class If(NamedTuple):
    condition: Expr
    body: Sequence["Statement"]
    otherwise: Sequence["Statement"] = ()


class While(NamedTuple):
    condition: Expr
    body: Sequence["Statement"]


class Accumulator(NamedTuple):
    register: Var
    start: Expr
    update: Expr
    """Its next value. The last argument of this is the register."""


@dataclass(frozen=True)
class Nest:
    loops: tuple[Var, ...]
    stores: tuple[Store, ...]
    inner: tuple[Var, ...] = ()
    accumulators: tuple[Accumulator, ...] = ()
    prefetches: tuple[Prefetch, ...] = ()

    @property
    def exprs(self) -> list[Expr]:
        updates = [each.update for each in self.accumulators]
        return updates + [x for store in self.stores for x in (store.position, store.value)]

    @property
    def loads(self) -> list[Expr]:
        return [each for each in walk(*self.exprs) if each.op == "load"]

    @property
    def reads(self) -> set[Buffer]:
        return {x for each in self.exprs for x in each.free if isinstance(x, Buffer)}

    @property
    def writes(self) -> set[Buffer]:
        return {each.buffer for each in self.stores}

    def substituted(self, new: Mapping[Any, Any], **changes: Any) -> "Nest":
        done: dict[Expr, Any] = {}

        def visit(parts: Any) -> Any:
            fields = (substitute(x, new, done) if isinstance(x, Expr) else x for x in parts)
            return type(parts)(*fields)

        parts = ("stores", "accumulators", "prefetches")
        return replace(self, **{x: tuple(map(visit, getattr(self, x))) for x in parts} | changes)

    def spelled_out(self) -> Sequence["Statement"]:
        starts = [Assign(each.register, each.start) for each in self.accumulators]
        updates = [Assign(each.register, each.update) for each in self.accumulators]
        early = [x for x in self.prefetches if x.element.free.isdisjoint(self.inner)]
        step: list[Statement] = [*(x for x in self.prefetches if x not in early), *updates]
        return inside(self.loops, [*early, *starts, *inside(self.inner, step), *self.stores])


Statement: TypeAlias = Assign | Store | Check | Poll | Prefetch | For | If | While | Nest


def inside(counters: Sequence[Var], body: Sequence[Statement]) -> Sequence[Statement]:
    for counter in reversed(counters):
        body = [For(counter, body)]
    return body


def statements(body: Sequence[Statement]) -> Iterator[Statement]:
    """Yield every statement at any depth, with the nests spelled out."""
    for each in body:
        if isinstance(each, Nest):
            yield from statements(each.spelled_out())
        else:
            yield each
            yield from statements([*getattr(each, "body", ()), *getattr(each, "otherwise", ())])


def expressions_in(body: Sequence[Statement]) -> list[Expr]:
    """Return the expressions of every statement at any depth, but not their parts."""
    plain = (each for each in statements(body) if not isinstance(each, Nest))
    return [field for each in plain for field in each if isinstance(field, Expr)]


def with_bodies(
    body: Sequence[Statement], change: Callable[[Sequence[Statement]], Sequence[Statement]]
) -> Sequence[Statement]:
    """Apply a function to a list of statements, and first to those of its `if`s and `while`s."""

    def visit(each: Statement) -> Statement:
        if isinstance(each, If | While):
            each = each._replace(body=with_bodies(each.body, change))
        if isinstance(each, If):
            each = each._replace(otherwise=with_bodies(each.otherwise, change))
        return each

    return change([*map(visit, body)])


class Result(NamedTuple):
    buffer: Buffer
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]


class Packed(NamedTuple):
    """A weight in the order that a product reads it. The kernel fills it if `is_due` is 1."""

    buffer: Buffer
    source: Buffer
    is_due: Var
    layout: Any


class Failure(NamedTuple):
    op: Any
    error: Callable[[int, Mapping[Var, int]], Exception]
    """Given the number that the check reported, and the open sizes."""


@dataclass
class Kernel:
    """It serves every call for which its `guards` hold, and takes the open sizes as arguments."""

    body: Sequence[Statement] = ()
    inputs: list[Buffer] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    scratch: list[Buffer] = field(default_factory=list)
    packed: list[Packed] = field(default_factory=list)
    lasting: set[Buffer] = field(default_factory=set)
    """The inputs that will be the same next time, as a weight is."""

    facts: list[Index] = field(default_factory=list)
    """The sizes and then the strides of each input in turn. An open size is one of these."""

    sizes: dict[Var, int] = field(default_factory=dict)
    """The open sizes, each with its position in `facts`."""

    guards: list[tuple[Index, float, float]] = field(default_factory=list)
    """Each is a size, with the least and the most that it may be."""

    failures: list[Failure] = field(default_factory=list)
    max_trips: Var = field(default_factory=lambda: Var("max_trips"))

    def is_at_least(self, size: Index, least: int) -> bool:
        """Of an open size, the answer for this call becomes a guard."""
        answer = value_of(size) >= least
        if size.number is None:
            self.guards.append((size, least, math.inf) if answer else (size, 0, least - 1))
        return answer

    @property
    def outputs(self) -> list[Buffer]:
        buffers = dict.fromkeys(each.buffer for each in self.results)
        return [each for each in buffers if each not in self.inputs]

    @property
    def buffers(self) -> list[Buffer]:
        """The kernel's first arguments, in order."""
        return [*self.inputs, *self.outputs, *self.scratch, *(each.buffer for each in self.packed)]

    @property
    def numbers(self) -> list[Var]:
        """And its other ones."""
        return [*self.sizes, *[self.max_trips] * self.has_while, *(x.is_due for x in self.packed)]

    @property
    def has_while(self) -> bool:
        return any(isinstance(each, While) for each in statements(self.body))

    @property
    def has_threads(self) -> bool:
        return any(isinstance(each, For) and each.is_parallel for each in statements(self.body))
