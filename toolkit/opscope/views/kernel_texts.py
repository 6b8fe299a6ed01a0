"""The kernel of a fused group, in each form that it takes: ops, loops, assembly and CUDA C.

>>> import opscope as ox
>>> program = ox.parse("%x = data() : float32[64]  %a = exp(%x)  %y = tanh(%a)  fetch(%y)")
>>> print(kernel(ox.Executor(program, passes=["fuse"]), target="avx2").loops["vectorise"])
import numpy as np
<BLANKLINE>
def kernel(x1, y1):
    for i in range(8):
        y1[8 * i : 8 * i + 8] = np.tanh(np.exp(x1[8 * i : 8 * i + 8]))
<BLANKLINE>

Of a native run the loops are those that were compiled. Of any other they are built here, the same
way. `kernel_panes.py` draws them.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from opscope.core.display import Displayed
from opscope.core.errors import DeviceError, InvalidArgumentError, did_you_mean
from opscope.core.events import Event
from opscope.executor.executor import Executor
from opscope.executor.options import Options
from opscope.ir.printer import annotated_lines, statement_text
from opscope.ir.program import Block, Operation, Value
from opscope.loops.expressions import Var, value_of
from opscope.loops.nests import Kernel, Unsupported
from opscope.loops.python import python_function, python_text
from opscope.loops.schedules import STEPS, Target, schedule
from opscope.native.cuda_c import cuda_text
from opscope.native.cuda_schedule import cuda_schedule
from opscope.native.llvm import llvm_text
from opscope.recording.trace import Trace
from opscope.views.groups import Group, chosen_group, groups_of

PLAIN = "plain"


class Processor(NamedTuple):
    label: str
    vector_bytes: int
    registers: int
    for_llvm: tuple[str, ...] = ()
    """Its triple, name and features. The host has none."""


PROCESSORS = {
    "sse2": Processor("SSE2", 16, 16, ("x86_64-unknown-linux-gnu", "x86-64", "")),
    "avx2": Processor("AVX2", 32, 16, ("x86_64-unknown-linux-gnu", "haswell", "+avx")),
    "avx512": Processor(
        "AVX-512", 64, 32, ("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f")
    ),
    "aarch64": Processor("AArch64", 16, 32, ("aarch64-unknown-linux-gnu", "generic", "+neon")),
}
_BY_WIDTH = {16: "sse2", 32: "avx2", 64: "avx512"}


def kernel(
    source: Trace | Event | Executor,
    group: int | str | Event = 0,
    *,
    feeds: Mapping[str, Any] | None = None,
    target: str | int | None = None,
) -> "KernelView":
    """Show a fused group's ops, its loops after each step, and its machine code.

    - `source`: a trace, a kernel's event, or an executor. With `feeds`, that is traced first.
    - `group`: its number in `kernels(source)`, the name of a value that it makes, or its event.
    - `target`: `"sse2"`, `"avx2"`, `"avx512"` or `"aarch64"`, or the bytes in a vector. Then the
      view is the same on every machine. By default it is this machine, or without llvmlite AVX2.
    """
    groups = groups_of(source, feeds, "kernel")
    return KernelView(chosen_group(groups, group), groups, _processor(target), target is None)


def _processor(target: Any) -> Processor:
    if target is None:
        try:
            from opscope.native.jit import host
        except DeviceError:
            return PROCESSORS["avx2"]
        return Processor("this machine", host().vector_bytes, host().registers)
    name = _BY_WIDTH.get(target) if isinstance(target, int) else str(target)
    if (name := (name or "").lower().replace("-", "")) not in PROCESSORS:
        raise InvalidArgumentError(
            f"target is one of {', '.join(map(repr, PROCESSORS))}, or a vector of 16, 32 or 64 "
            f"bytes, not {target!r}.{did_you_mean(name, PROCESSORS)}"
        )
    return PROCESSORS[name]


def _ops_text(group: Operation) -> str:
    """In one kernel no op overwrites another's buffer, so `out` is left off, as the types are."""
    lines = []
    for op, line in annotated_lines(Block(ops=[group])):
        if op is not None:
            bare = replace(op, attributes={x: y for x, y in op.attributes.items() if x != "out"})
            indent = line[: len(line) - len(line.lstrip())]
            line = indent + statement_text(bare) + " {" * bool(op.blocks)
        lines.append(line)
    return "\n".join(lines)


class KernelView(Displayed):
    """`ops`, `why`, `loops`, `llvm`, `assembly` and `cuda` are the texts. `run` runs the loops."""

    def __init__(
        self, group: Group, groups: list[Group], processor: Processor, may_be_as_run: bool
    ) -> None:
        self.group, self.groups, self.processor = group, groups, processor
        self.ops = _ops_text(group.op)
        self.why = group.why
        self.kernels: dict[str, Kernel] = {}
        """The loop form before any step, and after each."""

        self.inputs: list[str] = []
        """The names of the values that the kernel takes, as `x1`, `x2` and so on."""

        self.values: list[Value] = []
        self.no_loops = ""
        """Why the group has no kernel, if it has none."""

        self.is_what_ran = False
        try:
            plain, values = group.plain_kernel()
        except Unsupported as why:
            self.no_loops = f"It has no loops to show, since {why}."
            return
        may_be_as_run &= not group.ran_on_a_gpu
        ran = group.compiled.kernel if group.compiled and may_be_as_run else None
        target = Target(processor.vector_bytes, processor.registers, not ran or ran.has_threads)
        self.kernels = {PLAIN: plain} | {step: schedule(plain, target, step) for step in STEPS}
        self.values = list(values)
        self.inputs = [value.name for value in values]
        self.is_what_ran = ran is not None and python_text(ran) == self.loops[STEPS[-1]]

    @cached_property
    def loops(self) -> dict[str, str]:
        """Python that runs, by step. `"plain"` is before the first."""
        return {step: python_text(each) for step, each in self.kernels.items()}

    @cached_property
    def llvm(self) -> str:
        return llvm_text(self._after(STEPS[-1]))

    @cached_property
    def assembly(self) -> str:
        """It needs the extra `native`."""
        try:
            from opscope.native import jit
        except DeviceError:
            raise DeviceError('Assembly needs llvmlite: pip install "opscope[native]"') from None
        return jit.Processor(*self.processor.for_llvm).assembly(self.llvm)

    @cached_property
    def cuda(self) -> str:
        """CUDA C. It has a schedule of its own, which starts from the plain loops."""
        if self.group.op.name != "fused":
            raise InvalidArgumentError(f"On a GPU a whole {self.group.op.name} is not compiled.")
        if self.group.ran_on_a_gpu and self.group.compiled:
            return cuda_text(self.group.compiled.kernel)
        try:
            return cuda_text(cuda_schedule(self._after(PLAIN)))
        except Unsupported as why:
            raise InvalidArgumentError(f"There is no CUDA C for it, since {why}.") from None

    @property
    def standing(self) -> str:
        """What ran, and whether it is what is shown."""
        processor, group = self.processor, self.group
        made_for = f"{processor.label}, with vectors of {processor.vector_bytes} bytes"
        if self.no_loops:
            return f"{group.how_it_ran} {self.no_loops}"
        if self.is_what_ran:
            return f"This is the kernel that ran. It is for {made_for}."
        if group.ran_on_a_gpu:
            return (
                "The plain loops and the CUDA C are those of the kernel that ran. The steps and "
                f"the assembly are for {made_for}."
            )
        if group.compiled:
            return (
                "The plain loops are those of the kernel that ran. The steps after them are for "
                f"{made_for}, whatever it ran on."
            )
        return (
            f"{group.how_it_ran} These loops did not run: they are what native mode makes of it, "
            f"for row-major inputs and for {made_for}."
        )

    def run(self, *arrays: Any, step: str = STEPS[-1]) -> list[Any]:
        """Run the Python of a step, on one array for each of `inputs`. Return the results."""
        kernel = self._after(step)
        if len(arrays) != len(self.inputs):
            names = ", ".join(f"%{name}" for name in self.inputs) or "nothing"
            raise InvalidArgumentError(f"The kernel takes {names}, and was given {len(arrays)}.")
        given = [np.asarray(x, y.dtype) for x, y in zip(arrays, kernel.inputs, strict=True)]
        sizes, inputs = _laid_out(kernel, given)
        memory = dict(zip(kernel.inputs, inputs, strict=True))
        for each in kernel.buffers[len(inputs) :]:
            memory[each] = np.zeros(value_of(each.size, sizes), each.dtype)
        numbers = (
            sizes | {kernel.max_trips: Options.max_trips} | {x.is_due: 1 for x in kernel.packed}
        )
        with np.errstate(all="ignore"):
            failed = python_function(kernel)(
                *memory.values(), *(numbers[x] for x in kernel.numbers)
            )
        if failed:
            raise kernel.failures[failed[0] - 1].error(int(failed[1]), sizes)
        return [
            _strided(
                memory[buffer], *([value_of(x, sizes) for x in each] for each in layout)
            ).copy()
            for buffer, *layout in kernel.results
        ]

    def _after(self, step: str) -> Kernel:
        if self.no_loops:
            raise InvalidArgumentError(self.no_loops)
        if step not in self.kernels:
            steps = ", ".join(map(repr, self.kernels))
            raise InvalidArgumentError(f"step is one of {steps}, not {step!r}.")
        return self.kernels[step]

    def __repr__(self) -> str:
        parts = [self.ops, self.why, self.standing]
        if self.kernels:
            plain, last = self.loops[PLAIN], self.loops[STEPS[-1]]
            parts += ["", "# plain", plain, *["# after every step", last] * (last != plain)]
        return "\n".join(parts).rstrip()


def _laid_out(kernel: Kernel, arrays: list[Any]) -> tuple[dict[Var, int], list[Any]]:
    """Return the open sizes, and a flat copy of each array with the strides that the kernel has."""
    given = [n for x in arrays for n in (*x.shape, *[None] * x.ndim)]
    wrong = InvalidArgumentError(
        f"The kernel does not serve the shapes {', '.join(str(x.shape) for x in arrays)}. "
        "Trace the program on arrays like these, and show that trace's kernel."
    )
    if len(given) != len(kernel.facts):
        raise wrong
    sizes = {size: given[at] or size.hint for size, at in kernel.sizes.items()}
    facts = [value_of(each, sizes) for each in kernel.facts]
    fits = all(theirs in (None, ours) for ours, theirs in zip(facts, given, strict=True))
    if not fits or not all(a <= value_of(x, sizes) <= b for x, a, b in kernel.guards):
        raise wrong
    copies = []
    for x in arrays:
        strides, facts = facts[x.ndim : 2 * x.ndim], facts[2 * x.ndim :]
        copies.append(np.zeros(1 + int(np.dot(np.subtract(x.shape, 1), strides)), x.dtype))
        (view := _strided(copies[-1], x.shape, strides))[...] = x
        if view.tobytes() != x.tobytes():  # it was built for a broadcast, whose elements coincide
            raise wrong
    return sizes, copies


def _strided(flat: Any, shape: Any, strides: Any) -> Any:
    return np.ndarray(shape, flat.dtype, flat, 0, [each * flat.itemsize for each in strides])
