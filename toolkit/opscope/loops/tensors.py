"""Lazy tensors. One has no numbers, only a function from an index to the expression for them.

That is the whole trick of fusion. `tanh(x + y)` is a tensor whose function calls that of `x + y`,
so the sum is never in memory. Only a tensor that is *stored* gets a loop nest and a buffer: the
kernel's results, the result of a reduction, and what a broadcast would compute again and again.

>>> from opscope.core.dtypes import FLOAT32
>>> from opscope.loops.python import body_text
>>> loops = Loops()
>>> x = loops.new_tensor([index(8)], FLOAT32)
>>> y = loops.stored(loops.map(lambda x: apply("tanh", x + 1), x))
>>> print(body_text(loops.body))
for i in range(8):
    t2[i] = np.tanh(t1[i] + 1.0)
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL, FLOAT32, FLOAT64, DType, is_float
from opscope.loops.expressions import (
    Buffer,
    Expr,
    Index,
    Var,
    apply,
    cast,
    constant,
    index,
    load,
    product,
    value_of,
    walk,
)
from opscope.loops.nests import (
    Accumulator,
    Assign,
    Check,
    Failure,
    Kernel,
    Nest,
    Statement,
    Store,
    Unsupported,
)

Shape = tuple[Index, ...]
ONE = index(1)
MAX_RECOMPUTED = 40
"""A reduction stores an input of more expressions than this, since others will want it too."""

LONG_SUM, LONG_PRODUCT = 2048, 8192
"""With so many terms, a float32 sum is kept in float64, and a product is left to NumPy."""


@dataclass(eq=False)
class Tensor:
    shape: Shape
    dtype: DType
    function: Callable[[Shape], Expr]
    buffer: Buffer | None = None
    """Set if the tensor is all of this buffer, and no view of it."""

    order: Sequence[int] | None = None
    """The order in memory that it should get if it is stored, with the slowest axis first."""

    def __post_init__(self) -> None:
        self.function = cache(self.function)  # or `x = x * x`, ten times over, would be 1,024 calls

    def at(self, *position: Any) -> Expr:
        pairs = zip(position, self.shape, strict=True)
        return self.function(tuple(index(0 if size is ONE else i) for i, size in pairs))

    @cached_property
    def counters(self) -> list[Var]:
        return [Var("i", size) for size in self.shape]

    @property
    def sample(self) -> Expr:
        """Any one element. It shows what the tensor is made of."""
        return self.at(*self.counters)

    @property
    def is_computed(self) -> bool:
        return self.sample.op not in ("load", "var", "constant")

    def view(self, shape: Sequence[Any], source: Callable[..., Sequence[Any]]) -> "Tensor":
        """`source` takes an index of the view, and gives the one of this tensor that it shows."""
        return Tensor(tuple(map(index, shape)), self.dtype, lambda i: self.at(*source(*i)))


def scalar(value: Expr) -> Tensor:
    return Tensor((), value.dtype, lambda i: value)


def strided(
    buffer: Buffer, shape: Sequence[Index], strides: Sequence[Index], start: Any = 0
) -> Tensor:
    def function(position: Shape) -> Expr:
        return load(buffer, sum(map(Index.__mul__, position, strides), index(start)))

    return Tensor(tuple(shape), buffer.dtype, function)


def memory_order(value: Expr, counters: Sequence[Var]) -> list[int]:
    """Return the axes from the slowest to the fastest, as in the input that has them all."""
    moving = [axis for axis, each in enumerate(counters) if each.extent is not ONE]
    loads = [x for x in walk(value) if x.op == "load"]
    loads.sort(key=lambda x: not x.args[0].name.startswith("t"))  # the kernel's own buffers first
    for position in (each.args[1] for each in loads):
        strides = {axis: position.stride(counters[axis]) for axis in moving}
        if all(each is not None and value_of(each) for each in strides.values()):
            ordered = sorted(moving, key=lambda axis: -abs(value_of(strides[axis])))
            return [axis for axis in range(len(counters)) if axis not in moving] + ordered
    return list(range(len(counters)))


class Loops:
    """Writes the statements of one kernel, as its tensors are stored."""

    def __init__(self) -> None:
        self.kernel, self.body = Kernel(), list[Statement]()
        self.op: Any = None
        self.depth = 0
        """Inside an `if` or a `while`, a single number is kept in a register and not in memory."""

        self.owned: set[Buffer] = set()
        """The buffers that this block may write to, if it has no more use for what is in them."""

        self.positions: dict[tuple[Expr, Index], Var] = {}
        """The indices that have been checked against a size, and counted from its start."""

        self.invariants: set[Expr] = set()
        """The registers that a `while` reads and does not change."""

        self._counts: Counter[str] = Counter()

    def name(self, prefix: str) -> str:
        """No name of the user's is ever used, so none can end up in generated code."""
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix]}"

    @contextmanager
    def block(self, owned: set[Buffer]) -> Iterator[list[Statement]]:
        outer, self.positions = (self.body, self.owned, self.positions), dict(self.positions)
        self.body, self.owned, self.depth = [], set(owned), self.depth + 1
        yield self.body
        (self.body, self.owned, self.positions), self.depth = outer, self.depth - 1

    def check(self, condition: Expr, error: Callable[..., Exception], report: Expr = ONE) -> None:
        self.kernel.failures.append(Failure(self.op, error))
        self.body.append(Check(condition, len(self.kernel.failures), report))

    def overwriting(self) -> tuple["Tensor", "Tensor"]:
        """Return the present op's first input in a buffer that it may write to, and its second."""
        raise NotImplementedError

    # Sizes

    def same(self, a: Index, b: Index) -> Index:
        """Two sizes must be equal. If they are open, the kernel serves only such calls."""
        if value_of(a) != value_of(b):
            raise Unsupported("its sizes do not fit, or change from trip to trip")
        if a is not b:
            self.kernel.guards.append((a - b, 0, 0))
        return b if b.number is not None else a

    def fixed(self, size: Index) -> int:
        """Return a size as a number. If it is open, the kernel is only for calls with this one."""
        return value_of(self.same(size, index(value_of(size))))

    def common_shape(self, *shapes: Shape) -> Shape:
        """An open size that is 1 in this call counts as the number 1, so any other one is not."""
        result = []
        for sizes in itertools.zip_longest(*(each[::-1] for each in shapes), fillvalue=ONE):
            size, *others = [each for each in sizes if each is not ONE] or [ONE]
            for other in others:
                size = self.same(size, other)
            result.append(size)
        return tuple(result[::-1])

    def size(self, size: Index) -> Index:
        """Refuse an empty size. Of an open one, a guard notes whether it is 1, as in this call."""
        if (number := value_of(size)) < 1:
            raise Unsupported("a tensor is empty")
        if size.number is None:
            self.kernel.guards.append((size, 1, 1) if number == 1 else (size, 2, np.inf))
        return ONE if number == 1 else size

    # Computing

    def broadcast(self, x: Tensor, shape: Shape) -> Tensor:
        if len(self.common_shape(x.shape, shape)) != len(shape):
            raise Unsupported("its sizes do not fit")
        pairs = list(zip(((ONE,) * len(shape) + x.shape)[len(x.shape) :], shape, strict=True))
        if any(old is not ONE and new is ONE for old, new in pairs):
            raise Unsupported("its sizes do not fit")
        if x.is_computed and any(old is ONE and new is not ONE for old, new in pairs):
            x = self.stored(x)
        return x.view(shape, lambda *i: i[len(shape) - len(x.shape) :])

    def map(self, function: Callable[..., Expr], *inputs: Tensor) -> Tensor:
        shape = self.common_shape(*(each.shape for each in inputs))
        full = [x if x.shape == shape else self.broadcast(x, shape) for x in inputs]
        dtype = function(*(constant(2, x.dtype) if x.shape else x.at() for x in inputs)).dtype
        return Tensor(shape, dtype, lambda i: function(*(each.at(*i) for each in full)))

    def reduce(self, op: str, x: Tensor, axes: Sequence[int]) -> Tensor:
        """Combine along some axes with a ufunc. The axes stay, with size 1."""
        if sum(1 for _ in walk(x.sample)) > MAX_RECOMPUTED:
            x = self.stored(x)
        # NumPy sums in pairs, which loses few digits. A long running sum needs more digits instead.
        count, is_narrow = product(x.shape[axis] for axis in axes), x.dtype == FLOAT32
        is_long = op == "add" and is_narrow and self.kernel.is_at_least(count, LONG_SUM)
        dtype, order = FLOAT64 if is_long else x.dtype, memory_order(x.sample, x.counters)

        def update(kept: Sequence[Var], gone: Sequence[Var], total: Expr) -> Expr:
            inner = dict(zip(sorted(axes, key=order.index), gone, strict=True))
            element = x.at(*(inner.get(axis, counter) for axis, counter in enumerate(kept)))
            return apply(op, cast(element, dtype), total)

        shape = tuple(ONE if axis in axes else size for axis, size in enumerate(x.shape))
        extents = [x.shape[axis] for axis in order if axis in axes]
        return self.accumulate(shape, x.dtype, extents, neutral(op, dtype), update, order)

    def accumulate(
        self,
        shape: Shape,
        dtype: DType,
        extents: Sequence[Any],
        start: Expr,
        update: Callable[[Sequence[Var], Sequence[Var], Expr], Expr],
        order: Sequence[int] | None = None,
    ) -> Tensor:
        """Store a tensor whose elements are each worked out by inner loops of these extents."""
        result, total = self.new_tensor(shape, dtype, order), Var("total", dtype=start.dtype)
        outer, inner = _counters(shape, "ijlm"), _counters([*map(index, extents)], "k")
        sums = (Accumulator(total, start, update(outer, inner, total)),)
        is_product = sums[0].update.op == "fma" and is_float(dtype)
        terms = product(each.extent for each in inner)
        if is_product and self.kernel.is_at_least(terms, LONG_PRODUCT + 1):
            raise Unsupported(
                f"each sum of a product has over {LONG_PRODUCT:,} terms, and a running sum of so "
                "many would lose digits that NumPy's blocks keep"
            )
        store = _store(result.at(*outer), cast(total, dtype))
        self.body.append(Nest(_moving(outer), (store,), _moving(inner), sums))
        return result

    # Storing

    def new_tensor(
        self, shape: Sequence[Index], dtype: DType, order: Sequence[int] | None = None
    ) -> Tensor:
        buffer = Buffer(self.name("t"), dtype, product(shape))
        self.kernel.scratch.append(buffer)
        self.owned.add(buffer)
        order = list(order or range(len(shape)))
        faster = (order[order.index(axis) + 1 :] for axis in range(len(shape)))
        result = strided(buffer, shape, [product(shape[x] for x in axes) for axes in faster])
        result.buffer = buffer
        return result

    def stored(self, x: Tensor, order: Sequence[int] | None = None) -> Tensor:
        """Return a copy that is in a buffer of its own, or in a register."""
        if self.depth and not x.shape:
            return scalar(self.register(x.at()))
        order = order or x.order or memory_order(x.sample, x.counters)
        result = self.new_tensor(x.shape, x.dtype, order)
        self.write(result, x)
        return result

    def register(self, value: Expr) -> Var:
        register = Var(self.name("r"), dtype=value.dtype)
        self.body.append(Assign(register, value))
        return register

    def write(self, target: Tensor, x: Tensor) -> None:
        """`target[...] = x`, where the target is a stored tensor or a view of one."""
        x, counters = self.broadcast(x, target.shape), _counters(target.shape, "ijlm")
        self.body.append(Nest(_moving(counters), (_store(target.at(*counters), x.at(*counters)),)))


def neutral(op: str, dtype: DType) -> Expr:
    """Return the number that a reduction starts from."""
    if op not in ("maximum", "minimum"):
        return constant(op in ("multiply", "bitwise_and"), dtype)
    limits: Any = (False, True) if dtype == BOOL else (-np.inf, np.inf)
    if dtype != BOOL and not is_float(dtype):
        limits = np.iinfo(dtype).min, np.iinfo(dtype).max
    return constant(limits[op == "minimum"], dtype)


def _counters(shape: Sequence[Index], letters: str) -> list[Var]:
    names = itertools.cycle(letters)
    return [Var("i" if size is ONE else next(names), size) for size in shape]


def _moving(counters: Sequence[Var]) -> tuple[Var, ...]:
    return tuple(each for each in counters if each.extent is not ONE)


def _store(element: Expr, value: Expr) -> Store:
    return Store(element.args[0], element.args[1], value)
