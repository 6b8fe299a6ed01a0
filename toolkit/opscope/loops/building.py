"""Build the kernel for an op with blocks: a fused group, or a whole `if` or `while`.

A kernel is built when a call first needs it, so the strides of its inputs are known. Sizes that the
program's types fix become numbers in it. Open ones become arguments, and *guards* note what was
assumed of them. So one kernel serves nearly every size.

A program's values never change, but a loop that did `d[i] = v` by copying all of `d` would be no
faster for being compiled. So this file keeps track of which buffers nobody will read again.
"""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from opscope.core.dtypes import BOOL, INT64, DType
from opscope.core.errors import TripLimitError
from opscope.dispatch.registry import KernelOp
from opscope.ir.analysis import outside_inputs, reads
from opscope.ir.opdef import Kind
from opscope.ir.program import Block, Operation, Value, substitute
from opscope.loops.expressions import (
    Buffer,
    Index,
    Var,
    constant,
    index,
    number_of,
    product,
    walk,
)
from opscope.loops.formulas import FASTER_IN_NUMPY, FEW_ELEMENTS, expanded
from opscope.loops.indexing import single
from opscope.loops.merging import merge_nests
from opscope.loops.nests import (
    Assign,
    If,
    Kernel,
    Nest,
    Poll,
    Result,
    Statement,
    Unsupported,
    While,
)
from opscope.loops.rules import RULES
from opscope.loops.tensors import ONE, Loops, Tensor, scalar, strided

LONGEST_CHAIN = 40
"""A lazy tensor calls the one before it. After this many, one is stored to spare Python's stack."""

LARGE_COPY = 16_384
"""To copy this many elements takes about as long as the interpreter does for a trip."""


class Input(NamedTuple):
    """What a call gives for a value from outside the op."""

    value: Value
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""

    is_lasting: bool = False
    is_writable: bool = False


def build_kernel(op: Operation, inputs: Sequence[Input], constants: Mapping[Value, Any]) -> Kernel:
    """`constants` are single numbers that can go into the code."""
    builder = _Builder()
    kernel = builder.kernel
    builder.values.update((x, scalar(constant(n, x.type.dtype))) for x, n in constants.items())
    builder.values.update((each.value, builder.input(each)) for each in inputs)
    builder.run([op], op.results)
    for x in (builder.values[value] for value in op.results):
        is_taken = any(x.buffer is each.buffer for each in kernel.results)
        x = x if x.buffer in builder.owned and not is_taken else builder.stored(x)
        strides = (x.sample.args[1].stride(each) or index(0) for each in x.counters)
        kernel.results.append(Result(x.sample.args[0], x.shape, tuple(strides)))
    for number, buffer in enumerate(kernel.outputs, start=1):
        kernel.scratch.remove(buffer)
        buffer.name = f"y{number}"
    kernel.body = builder.body
    merge_nests(kernel)
    return kernel


class _Builder(Loops):
    def __init__(self) -> None:
        super().__init__()
        self.values: ChainMap[Value, Tensor] = ChainMap()  # a map for each open block
        self._chains: dict[Value, int] = {}
        """For each value, how many lazy tensors lie between it and memory."""

        self._later: Callable[[], Iterable[Value]] = tuple
        """Gives the values that are read after the present op."""

    def input(self, given: Input) -> Tensor:
        buffer, facts = Buffer(self.name("x"), given.dtype), self.kernel.facts
        first, declared = len(facts), given.value.type.shape or [None] * len(given.shape)

        def open_size(number: int, position: int) -> Index:
            self.kernel.sizes[size := Var(self.name("n"), hint=number)] = first + position
            return index(size)

        shape = [
            self.size(index(n) if fixed is not None or n < 2 else open_size(n, axis))
            for axis, (n, fixed) in enumerate(zip(given.shape, declared, strict=True))
        ]
        # A stride is often the size of a faster axis times its stride. Then it needs no argument.
        strides, known = [index(0)] * len(shape), {0: index(0), 1: ONE}
        for axis in sorted(range(len(shape)), key=given.strides.__getitem__):
            if (step := given.strides[axis]) not in known:
                is_open = None in declared
                known[step] = open_size(step, len(shape) + axis) if is_open else index(step)
            strides[axis] = known[step]
            known.setdefault(step * given.shape[axis], known[step] * shape[axis])
        facts += [*shape, *strides]
        self.kernel.inputs.append(buffer)
        if given.is_lasting:
            self.kernel.lasting.add(buffer)
        x = strided(buffer, shape, strides)
        if given.is_writable:
            x.buffer = buffer
            self.owned.add(buffer)
        return x

    def run(self, ops: Sequence[Operation], wanted: Sequence[Value]) -> None:
        last = {value: position for position, op in enumerate(ops) for value in reads(op)}
        last |= dict.fromkeys(wanted, len(ops))

        def read_after(position: int) -> list[Value]:
            return [x for x in last if last[x] > position and x in self.values]

        for position, op in enumerate(ops):
            self.op, self._later = op, partial(read_after, position)
            results = self.operation(op)
            results = results if isinstance(results, list) else [results]
            sources = op.blocks[0].end.inputs if op.name == "fused" else op.operands
            chain = 1 + max((self._chains.get(x, 0) for x in sources), default=0)
            for value, x in zip(op.results, results, strict=True):
                if x.dtype != value.type.dtype:
                    raise Unsupported(f"{op.name} has no loop form for these dtypes")
                if self.depth and op.name in FASTER_IN_NUMPY:
                    self.refuse_many_calls(x)
                # A number in a loop is worked out on the spot, since its memory may change later.
                is_due = self.depth and not x.shape and x.at().op not in ("var", "constant")
                is_due = is_due or (chain > LONGEST_CHAIN and not x.buffer)
                self.values[value] = self.stored(x) if is_due else x
                self._chains[value] = 0 if is_due or x.buffer else chain

    def operation(self, op: Operation) -> Any:
        if op.kind is Kind.CONSTANT:
            return self.values[op.results[0]]
        if op.name == "fused":
            outer, later = self._later, list(self._later())
            *ops, end = op.blocks[0].ops
            self.run(ops, [*end.inputs, *later])
            self._later = outer
            return [self.values[value] for value in end.inputs]
        if op.blocks:
            return self.loop(op) if op.region.repeats else self.branches(op)

        def tensors(nest: Any) -> Any:
            return substitute(nest, lambda item: isinstance(item, Value), self.values.__getitem__)

        attributes = {name: each for name, each in op.attributes.items() if name != "out"}
        inputs = tensors(op.inputs)
        if isinstance(definition := op.definition, KernelOp):
            inputs += [None] * (definition.signature.input_count - len(inputs))
            context = definition.context(op)
            computed = {name: tensors(x) for name, x in context.tensor_attributes.items()}
            attributes = context.attributes | computed
        try:
            return RULES[op.name](self, *inputs, **attributes)
        except (ValueError, IndexError) as error:  # the usual kernel will say it better
            raise Unsupported(f"{op.name} cannot work here: {error}") from None

    def refuse_many_calls(self, x: Tensor) -> None:
        is_call = x.sample.op in FASTER_IN_NUMPY and expanded(x.sample) is None
        if is_call and self.kernel.is_at_least(product(x.shape), FEW_ELEMENTS + 1):
            raise Unsupported(f"NumPy's {x.sample.op} is faster on so many numbers")

    # Who may write where

    def readers(self, buffer: Buffer | None, among: Iterable[Value]) -> list[Value]:
        return [value for value in among if buffer in self.values[value].sample.free]

    def writable(self, value: Value, others: Sequence[Value] = ()) -> Tensor:
        """Return the value in a buffer that may be overwritten: its own, if it will not be missed.

        `others` are read while it is being written. What else is read from there is copied first.
        """
        x, later = self.values[value], [*self._later(), *others]
        if x.buffer not in self.owned or value in later:
            return self.stored(x) if x.shape else self.in_buffer(x)
        for reader in dict.fromkeys(self.readers(x.buffer, later)):
            self.values[reader] = self.stored(self.values[reader])
        return x

    def overwriting(self) -> tuple[Tensor, Tensor]:
        first, second = self.op.inputs[:2]
        return self.writable(first, [second]), self.values[second]

    def in_buffer(self, x: Tensor) -> Tensor:
        self.write(result := self.new_tensor(x.shape, x.dtype), x)
        return result

    def home_for(self, x: Tensor) -> Tensor:
        if x.shape:
            return self.new_tensor(x.shape, x.dtype)
        return scalar(Var(self.name("r"), dtype=x.dtype))

    def move(self, homes: Sequence[Tensor], values: Sequence[Tensor], older: set[Buffer]) -> None:
        """Put each value in its home, as if all at once: a loop may swap two of its values.

        `older` are the buffers that were there before the block.
        """
        moves = [(home, x) for home, x in zip(homes, values, strict=True) if not _is_there(x, home)]
        # A home is a buffer, of which its sample is a load, or else a register.
        written = {x.args[0] if x.op == "load" else x for x in (home.sample for home, _ in moves)}
        safe = []
        for home, x in moves:
            if len(x.shape) != len(home.shape):
                raise Unsupported("a value's rank differs between branches or trips")
            for old, new in zip(home.shape, x.shape, strict=True):
                self.same(old, new)
            is_handed_on = x.sample.op == "load" and x.sample.args[0] in older
            if is_handed_on and self.kernel.is_at_least(product(x.shape), LARGE_COPY):
                raise Unsupported("it hands a large array on, which a kernel would have to copy")
            # Only the element that is about to be replaced can still be read as it is written.
            sources = (y for y in walk(x.at(*home.counters)) if y.op in ("load", "var"))
            is_safe = all(y is home.sample or (y.args or [y])[0] not in written for y in sources)
            safe.append((home, x if is_safe else self.stored(x)))
        for home, x in safe:
            if home.shape:
                self.write(home, x)
            else:
                self.body.append(Assign(home.at(), x.at()))  # type: ignore[arg-type]

    # Control flow

    def block_values(self, block: Block, arguments: Sequence[Tensor] = ()) -> list[Tensor]:
        self.values = self.values.new_child(dict(zip(block.arguments, arguments, strict=True)))
        self.run(block.ops[:-1], block.end.inputs)
        results = [self.values[value] for value in block.end.inputs]
        self.values = self.values.parents
        return results

    def branches(self, op: Operation) -> list[Tensor]:
        """A result lives where the first branch leaves it, so `if c: d[i] = v` copies nothing."""
        condition, later = single(self.values[op.inputs[0]], BOOL), list(self._later())
        inner = (self.values[value].buffer for value in reads(op))
        lent = {x for x in inner if x and x in self.owned and not self.readers(x, later)}
        homes: list[Tensor] = []
        bodies, older = [], set(self.kernel.buffers)
        for block in op.blocks:
            with self.block(lent) as body:
                values = self.block_values(block)
                for x in values[len(homes) :]:
                    is_free = x.buffer in self.owned and x.buffer not in (y.buffer for y in homes)
                    homes.append(x if is_free and x.shape else self.home_for(x))
                self.move(homes, values, older)
            bodies.append(body)
        self.body.append(If(condition, *bodies))
        self.owned.update(each.buffer for each in homes if each.buffer)
        return homes

    def loop(self, op: Operation) -> list[Tensor]:
        [block], firsts = op.blocks, op.inputs[1:]
        invariant = [x for x in outside_inputs(block) if x in self.values]
        go = scalar(self.register(single(self.values[op.inputs[0]], BOOL)))
        homes = []
        for position, first in enumerate(firsts):
            x, others = self.values[first], [*invariant, *firsts[position + 1 :]]
            homes.append(self.writable(first, others) if x.shape else scalar(self.register(x.at())))
        for value in invariant:  # or each trip would compute it again
            x = self.values[value]
            if x.is_computed or (not x.shape and number_of(x.at()) is None):
                self.values[value] = self.stored(x) if x.shape else scalar(self.register(x.at()))
        self.invariants.update(self.values[value].sample for value in invariant)
        trips, older = self.register(constant(0, INT64)), set(self.kernel.buffers)

        with self.block({each.buffer for each in homes if each.buffer}) as body:
            may_go_on = trips < self.kernel.max_trips
            self.check(may_go_on, lambda n, sizes: TripLimitError.after(n), trips)
            self.body.append(Assign(trips, trips + 1))
            again, *values = self.block_values(block, homes)
            self.op = op
            self.move([go, *homes], [scalar(single(again, BOOL)), *values], older)
            self.body.append(Poll(_work(body)))
        self.body.append(While(go.at(), body))
        return homes


def _work(body: Sequence[Statement]) -> Index:
    """The most that one pass through it does. An inner `while` counts its own trips."""
    work = index(len(body))
    for each in body:
        if isinstance(each, Nest):
            work += product(loop.extent for loop in (*each.loops, *each.inner))
        elif isinstance(each, If):
            work += _work([*each.body, *each.otherwise])
    return work


def _is_there(x: Tensor, home: Tensor) -> bool:
    return x is home or (len(x.shape) == len(home.shape) and x.buffer is home.buffer is not None)
