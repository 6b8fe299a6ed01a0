"""An op with blocks as one kernel: a fused group, or in native mode a whole `if` or `while`.

`OneKernel` stands in front of the op's usual instruction. If a call turns out to have no kernel, as
with an empty tensor, that instruction runs after all, and a trace says why.
"""

from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from opscope.core.errors import DeviceError
from opscope.core.events import Cost, Event, Reason, emit, listener
from opscope.core.payloads import DenseTensor
from opscope.core.place import CPU, Place
from opscope.core.summary import count
from opscope.devices import on_its_device
from opscope.dispatch.checks import kernel_error
from opscope.executor.build import STAND_INS, ScopeBuilder
from opscope.executor.control_flow import INSTRUCTIONS, BranchInstruction, RegionInstruction
from opscope.executor.instructions import Dead, Instruction, Step
from opscope.executor.options import OPTION_CHECKS, Options
from opscope.executor.value_info import Binding
from opscope.executor.watch import Watch
from opscope.ir.opdef import Kind
from opscope.ir.program import Block, Operation, Program, Value
from opscope.ir.verifier import locate
from opscope.loops.nests import Unsupported
from opscope.loops.support import why_not_whole
from opscope.native import NO_LLVMLITE
from opscope.native.costs import flops_of, traffic_of
from opscope.native.cuda import Gpu
from opscope.native.host import Host
from opscope.native.kernels import Compiled, Failed, Kernels
from opscope.native.simulated import run_as_one_launch
from opscope.passes.aliases import Aliases, with_sources
from opscope.recording.one_kernel import packed_copies

MOST_NAMES = 8
_SHARED: WeakKeyDictionary[ScopeBuilder, dict[Any, Any]] = WeakKeyDictionary()
"""The kernels of each plan."""


class OpByOp(BranchInstruction):
    """The usual instruction of a `fused`. Like a kernel, it must give new buffers."""

    def __init__(self, op: Operation, builder: ScopeBuilder, table: Any) -> None:
        super().__init__(op, builder, table)
        [block], aliases = op.blocks, Aliases(op.blocks[0], builder.aliases.lasting)
        pairs = enumerate(zip(block.end.inputs, self.outputs, strict=True))
        self.may_be_shared = [
            result.variable
            for i, (x, result) in pairs
            if aliases.why_not_fresh(x) or x in block.end.inputs[:i]
        ]

    def bind(self, watch: Watch, dead: Dead) -> Step:
        block = watch.block(self, 0)

        def step() -> None:
            block()
            for variable in self.may_be_shared:
                variable.value = on_its_device(variable.value, lambda x: x.copy(order="K"))
            for variable in dead:
                variable.value = None

        return step

    def entry_event(self, number: int) -> Event:
        why = Reason("The ops of this group run one by one, each with its usual kernel.")
        return Event("branch", why)


INSTRUCTIONS["fused"] = OpByOp


class OneKernel(Instruction):
    def __init__(self, usual: RegionInstruction, place: Place) -> None:
        super().__init__(usual.op, list(dict.fromkeys(usual.reads)), usual.outputs)
        self.usual, self.place = usual, place
        self.has_run = False
        """The last step was one kernel, and did not fall back."""

    def launch(self) -> None:
        """Set the results, or raise `Unsupported` with nothing done."""
        raise NotImplementedError

    def how(self) -> tuple[Reason, Cost]:
        raise NotImplementedError

    def bind(self, watch: Watch, dead: Dead) -> Step:
        usual: list[Step] = []  # it is bound only if it is ever needed

        def step() -> None:
            try:
                self.launch()
                self.has_run = True
            except Unsupported as why:
                if listener() is not None:
                    template = "{op} is not run as one kernel, because {why}."
                    reason = Reason(template, ("one kernel",), op=self.text, why=str(why))
                    emit(Event("plan", reason))
                usual[:] = usual or [watch.step(self.usual, ())]
                usual[0]()
                self.has_run = False
            for variable in dead:
                variable.value = None

        return step

    def events(self, emitted: list[Event]) -> list[Event]:
        if not self.has_run:
            return []
        how, cost = self.how()
        names = [op.name for op in computing(self.op)]
        more = len(names[MOST_NAMES:])
        listed = ", ".join(names[:MOST_NAMES]) + f" and {more} more" * bool(more)
        template = "Ran {op} on {place.label}, as one kernel for {number}: {names}. {how}"
        facts = {"op": self.text, "place": self.place, "ops": names, "names": listed, "how": how}
        apart = "a kernel for each op, with every value in between going through memory"
        rejected = (apart if names[1:] or self.op.name != "fused" else "the op's usual kernel",)
        reason = Reason(template, rejected, number=count(len(names), "op"), **facts)
        return [Event("kernel", reason, cost=cost)]

    def traffic(self) -> Cost:
        inputs, outputs = ([x.variable.value for x in each] for each in (self.data, self.outputs))
        return traffic_of(inputs, outputs)

    @cached_property
    def data(self) -> list[Binding]:
        """The inputs of which more than the shape is read."""
        read = {x for op in self.op.walk() for x in op.definition.buffers_read(op)}
        return [each for each in self.inputs if each.value in read]


def computing(op: Operation) -> list[Operation]:
    """Return the ops in an op's blocks that do arithmetic."""
    inner = (x for x in op.walk() if x is not op and not x.blocks)
    return [x for x in inner if x.kind not in (Kind.TERMINATOR, Kind.CONSTANT)]


class Simulated(OneKernel):
    """NumPy still computes op by op. The device is told of one launch."""

    def launch(self) -> None:
        self.flops = run_as_one_launch(self)

    def how(self) -> tuple[Reason, Cost]:
        how = Reason("It reads only its inputs from memory, and writes only its results.")
        return how, self.traffic()._replace(flops=self.flops)


class _Shown(Compiled):
    def __reduce__(self) -> Any:
        """A trace can be pickled, and code cannot: it becomes None."""
        return type(None), ()


class Generated(OneKernel):
    def __init__(
        self, usual: RegionInstruction, place: Place, builder: ScopeBuilder, backend: Any
    ) -> None:
        super().__init__(usual, place)
        known = constants_of(builder.program)
        inner = [x for op in self.op.walk() if op.kind is Kind.CONSTANT for x in op.results]
        given = [each.value for each in self.inputs]
        numbers = {x: known[x] for x in (*given, *inner) if x in known and not x.type.shape}
        self.variables = [each.variable for each in self.inputs if each.value not in numbers]
        self.tables = [DenseTensor(np.array(known[x])) for x in inner if x not in numbers]
        values = [x for x in (*given, *inner) if x not in numbers]
        shared = _SHARED.setdefault(builder, {})
        self.kernels = Kernels(self.op, values, numbers, _taken(self.op, given), backend, shared)
        self.results = [each.variable for each in self.outputs]
        self.before = 0, 0
        """As a recorded step began: how many kernels there were, and how many packed bytes."""

    def bind(self, watch: Watch, dead: Dead) -> Step:
        step = super().bind(watch, dead)

        def recorded() -> None:
            self.before = self.kernels.compilations, self.packed_bytes()
            step()

        return step if listener() is None else recorded

    def packed_bytes(self) -> int:
        owners = dict.fromkeys([*(x.owner for x in self.variables), *self.tables])
        return sum(each.array.nbytes for each in packed_copies(owners))

    def events(self, emitted: list[Event]) -> list[Event]:
        """Add what a first call does besides, and the memory that no variable shows."""
        events = super().events(emitted)
        if events and (compiled := self.kernels.latest):
            built = self.kernels.compilations > self.before[0]
            packed = self.packed_bytes() - self.before[1]
            data = [*(x.value for x in self.variables), *(x.array for x in self.tables)]
            # `facts` has each shape and then its strides. No buffer's size depends on a stride.
            shapes = [n for x in data for n in x.shape * 2]
            sizes = {size: shapes[at] for size, at in compiled.kernel.sizes.items()}
            scratch = sum(x.nbytes(sizes) for x in compiled.kernel.scratch)
            more = [
                *["This call built the kernel first, and its time includes that."] * built,
                *["It packed its weights, and keeps that copy for later calls."] * (packed > 0),
            ]
            facts = {"built": built, "packed": packed, "scratch": scratch}
            events[0].decision = events[0].decision.followed_by(" ".join(more), **facts)
        return events

    def launch(self) -> None:
        data, owners = [x.value for x in self.variables], [x.owner for x in self.variables]
        if self.tables:
            data, owners = data + [x.array for x in self.tables], owners + self.tables
        try:
            results = self.kernels(data, owners)
        except Failed as failed:
            error = kernel_error(failed.op.name, failed.error, [], locate(failed.op))
            error.op = failed.op
            raise error from failed.error
        for variable, result in zip(self.results, results, strict=True):
            variable.value = result

    def how(self) -> tuple[Reason, Cost]:
        template = f"It is generated {self.code()}."
        latest: Any = self.kernels.latest
        facts: dict[str, Any] = {"compiled": _Shown(*latest), "inputs": self.kernels.values}
        if any(op.blocks and op.name != "fused" for op in self.op.walk()):
            template += " No trip or branch in it is recorded, nor their cost."
            return Reason(template, **facts), Cost()
        flops = flops_of(self.op, {x.value: x.variable.value for x in self.inputs})
        return Reason(template, **facts), self.traffic()._replace(flops=flops)

    def code(self) -> str:
        return "machine code"


class GeneratedCuda(Generated):
    def __init__(self, usual: RegionInstruction, place: Place, builder: ScopeBuilder) -> None:
        super().__init__(usual, place, builder, gpu := Gpu(place))
        gpu.is_on_host = [each.type.place != place for each in self.kernels.values]

    def code(self) -> str:
        assert self.kernels.latest is not None
        if (launches := len(self.kernels.latest.kernel.body)) == 1:
            return "CUDA C, in one launch"
        return f"CUDA C, in {launches} launches, each of which waits for the one before"


_CONSTANTS: WeakKeyDictionary[Program, dict[Value, Any]] = WeakKeyDictionary()


def constants_of(program: Program) -> dict[Value, Any]:
    """What a constant becomes when lowering casts it, or moves it, is known too."""
    if program not in _CONSTANTS:
        known = _CONSTANTS[program] = {}
        for op in program.walk():
            if op.kind is Kind.CONSTANT:
                known[op.results[0]] = op.attributes["value"]
            elif op.kind is Kind.MOVE and op.inputs[0] in known and op.inputs[0].type.shape == ():
                with np.errstate(all="ignore"):
                    known[op.results[0]] = known[op.inputs[0]].real.astype(op.results[0].type.dtype)
    return _CONSTANTS[program]


def _taken(op: Operation, given: Sequence[Value]) -> list[Value]:
    """Return the inputs that the in-place pass has let a loop or a branch write over."""
    if op.name == "fused":
        return []
    outs = [each.attributes["out"] for each in op.walk() if "out" in each.attributes]
    overwritten = with_sources(Block(ops=[op]), outs)
    return [value for value in given if value in overwritten]


def one_kernel(usual: RegionInstruction, builder: ScopeBuilder) -> Instruction | None:
    op, options = usual.op, builder.options
    if op.name != "fused" and options.mode != "native":
        return None
    ops = computing(op)
    places = {x.type.place for each in ops for x in each.results}
    if len(places) != 1 or not (place := places.pop()) or any("place" in x.attributes for x in ops):
        return None
    if op.name == "fused" and place.backend == "sim":
        return Simulated(usual, place)
    if options.mode != "native" or why_not_whole(op, builder.program):
        return None
    if op.name == "fused" and place.backend == "cuda":
        return GeneratedCuda(usual, place, builder)
    if place != CPU or options.place.backend == "cuda":  # which must work without llvmlite
        return None
    return Generated(usual, place, builder, Host(options.threads, options.max_trips))


def _check_extra(options: Options) -> None:
    """Say so at once, and not only when a call first comes to a kernel."""
    if options.mode == "native" and options.place == CPU and not find_spec("llvmlite"):
        raise DeviceError(NO_LLVMLITE)


STAND_INS.append(one_kernel)
OPTION_CHECKS.append(_check_extra)
