"""The kernels of one op: find the one for a call, or build it, and then call it.

There are two caches. A `Launch` is for exact shapes and strides, and has worked out all that can be
known of a call but its addresses. It points to a kernel, which serves every size that its guards
allow. So a new size costs a few microseconds, and only a new *kind* of call is compiled.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy import ndarray

from opscope.core.payloads import DenseTensor
from opscope.ir.program import Block, Operation, Program, Value
from opscope.loops.building import Input, build_kernel
from opscope.loops.expressions import Var, value_of
from opscope.loops.nests import Kernel, Unsupported

MAX_KERNELS = 32
MAX_LAUNCHES = 256


class Failed(Exception):
    """A check in a kernel has failed."""

    def __init__(self, op: Operation, error: Exception) -> None:
        self.op, self.error = op, error


class Compiled(NamedTuple):
    plain: Kernel
    """Before its schedule."""

    kernel: Kernel
    launcher: Callable[[Mapping[Var, int]], Callable[[Sequence[Any], Sequence[Any]], list[Any]]]
    """Given the open sizes, returns a function of the inputs and their owners."""


class Backend(Protocol):
    def compile(self, plain: Kernel) -> Compiled: ...

    def usable(self, data: Any) -> Any:
        """Return an input as an array that a kernel can read."""


class Kernels:
    def __init__(
        self,
        op: Operation,
        values: Sequence[Value],
        constants: Mapping[Value, Any],
        writable: Sequence[Value],
        backend: Backend,
        shared: dict[Any, list[Any]],
    ) -> None:
        self.op, self.values, self.constants, self.backend = op, values, constants, backend
        self.writable = writable
        self.built: list[tuple[tuple[int, ...], Compiled]] = []
        self._alike = shared.setdefault(_signature(op, values, constants, writable), [])
        """What was built for any op that does the same, as each layer of a model has one."""

        self._launches: dict[Any, Any] = {}
        self.latest: Compiled | None = None
        self.compilations = 0

    def __call__(self, data: list[Any], owners: Sequence[DenseTensor | None]) -> list[Any]:
        """It raises `Unsupported` if no kernel can serve the call, and has then done nothing."""
        data = [x if type(x) is ndarray else self.backend.usable(x) for x in data]
        key = (*[(x.shape, x.strides) for x in data], *[x is None for x in owners])
        found: Any = self._launches.get(key)
        if found is None:
            if any(map(_is_awkward, data)):
                pairs = zip(data, owners, strict=True)
                owners = [None if _is_awkward(x) else owner for x, owner in pairs]
                return self([x.copy() if _is_awkward(x) else x for x in data], owners)
            if len(self._launches) >= MAX_LAUNCHES:
                self._launches.clear()
            try:
                found = self._launches[key] = self._prepare(data, owners)
            except Unsupported as why:
                found = self._launches[key] = str(why)
        if isinstance(found, str):
            raise Unsupported(found)
        self.latest, launch = found
        results: list[Any] = launch(data, owners)
        return results

    def _prepare(self, data: list[Any], owners: Sequence[Any]) -> tuple[Compiled, Any]:
        inputs = [
            Input(value, x.dtype, x.shape, _steps(x), owner is not None, value in self.writable)
            for value, x, owner in zip(self.values, data, owners, strict=True)
        ]
        facts = [number for each in inputs for number in (*each.shape, *each.strides)]
        kind = (*(len(x.shape) for x in inputs), *(x.is_lasting for x in inputs))
        for known, compiled in (*self.built, *self._alike):
            if known == kind and (sizes := _sizes_if_it_fits(compiled.kernel, facts)) is not None:
                return compiled, compiled.launcher(sizes)
        if len(self.built) + len(self._alike) >= MAX_KERNELS:
            raise Unsupported(f"it has {MAX_KERNELS} kernels for other shapes already")
        compiled = self.backend.compile(build_kernel(self.op, inputs, self.constants))
        self.compilations += 1
        # A check knows which op to blame, so a kernel that has one serves only that op.
        (self.built if compiled.kernel.failures else self._alike).append((kind, compiled))
        return compiled, compiled.launcher({size: size.hint for size in compiled.kernel.sizes})


def _signature(
    op: Operation,
    values: Sequence[Value],
    constants: Mapping[Value, Any],
    writable: Sequence[Value],
) -> str:
    """Return an op's text, with its values numbered and not named."""
    twins = {x: Value(str(number), x.type) for number, x in enumerate((*values, *constants))}
    given = [(x.type, x in writable, np.asarray(constants.get(x, 0)).tobytes()) for x in twins]
    copy = Program(Block(ops=[op])).copy()
    for number, value in enumerate(copy.values(), start=len(twins)):
        value.name = str(number)
    for each in copy.walk():
        each.replace_operands(twins)
    return f"{given} {copy}"


def _is_awkward(x: Any) -> bool:
    """Does it run backwards in memory, or step by parts of an element? A kernel reads a copy."""
    pairs = zip(x.shape, x.strides, strict=True)
    return any(n > 1 and (step < 0 or step % x.itemsize) for n, step in pairs) and x.size > 0


def _steps(x: Any) -> tuple[int, ...]:
    """The stride of an axis of size 1 means nothing, and NumPy gives it any value."""
    return tuple(step // x.itemsize * (n > 1) for n, step in zip(x.shape, x.strides, strict=True))


def _sizes_if_it_fits(kernel: Kernel, facts: list[int]) -> dict[Var, int] | None:
    sizes = {size: facts[position] for size, position in kernel.sizes.items()}
    pairs = zip(kernel.facts, facts, strict=True)
    if any(value_of(ours, sizes) != theirs for ours, theirs in pairs):
        return None
    holds = all(least <= value_of(size, sizes) <= most for size, least, most in kernel.guards)
    return sizes if holds else None
