"""The record of an op that runs a kernel, with its table of kernels.

One op has many kernels: `add` needs one for each backend and dtype, even if they are all the same
function. A kernel's key says which calls it serves.

>>> [key for key in kernels("cumsum") if key.dtype == "float32"]
[(cpu, any, float32), (cuda, any, float32)]
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from opscope.core.dtypes import DType, as_dtype
from opscope.core.errors import InvalidArgumentError, NotFoundError
from opscope.core.events import Cost, Reason
from opscope.core.layout import Layout
from opscope.core.place import Place
from opscope.dispatch.context import KernelContext
from opscope.dispatch.keys import KernelKey
from opscope.dispatch.signature import Signature
from opscope.ir.opdef import OpDef, find_op
from opscope.ir.program import Operation, Value

Kernel = Callable[..., Any]
AnyKernel = TypeVar("AnyKernel", bound=Kernel)

DECISIONS: dict[Hashable, Any] = {}
"""The ops that `eager/calls.py` has prepared. It is emptied when an op gets a new kernel."""


class Dtypes(NamedTuple):
    """The answer of a dtype rule."""

    inputs: Sequence[DType | None]
    """For each slot, the dtype that the kernel wants there. None takes the input as it is."""

    result: Any
    """The result's dtype. An op with several results may give a list, with one for each."""

    @property
    def kernel(self) -> DType:
        """The dtype in the kernel's key: the one that it computes in."""
        return next(dtype for dtype in (*self.inputs, *self.results(1)) if dtype is not None)

    def results(self, count: int) -> list[DType]:
        given = self.result if isinstance(self.result, list | tuple) else [self.result] * count
        return list(map(np.dtype, given))


@dataclass(eq=False, repr=False, kw_only=True)
class KernelOp(OpDef):
    signature: Signature
    kernel: Kernel
    """The kernel that the op was defined with: the plain one, written once for every device."""

    kernels: dict[KernelKey, Kernel] = field(default_factory=dict)

    dtype_rule: Callable[..., Dtypes]
    """Takes a dtype for each slot, and the attributes."""

    shape_rule: Callable[..., Any]
    """Takes a shape for each slot, and the attributes. Gives a shape, or a list of them."""

    layout: Layout = Layout.ANY
    """The order in memory that the kernel wants, and gives."""

    computes: bool = True
    """False for an op that only hands tensors on. No device is asked to launch anything."""

    overwrites: tuple[str, ...] = ()
    """The slots whose buffer the kernel can take as `out`, and write its result into."""

    bare: Mapping[int, Kernel] = field(default_factory=dict)
    """NumPy callables that do the kernel's work with no Python in between, by number of inputs."""

    on_numbers: Kernel | None = None
    """Python's operator for the op. On NumPy's scalars it is ten times faster than the ufunc."""

    bare_settings: Callable[..., tuple[Any, ...]] | None = None
    """Turns the attributes into the bare callable's further arguments: integers, bools or None."""

    stands_for: str = ""
    """The op of which this is the kernel for other payloads. See `ops/variants.py`."""

    remark: Callable[..., Reason | None] | None = None
    """Given the place and the attributes, says more in a trace, such as why this op was chosen."""

    def context(self, op: Operation) -> KernelContext:
        return KernelContext(self.signature, op.inputs, op.attributes)

    def buffers_read(self, op: Operation) -> list[Value]:
        if not self.signature.reads_metadata:
            return op.operands
        return [each.item for each in self.context(op).operands if each.role != "metadata"]

    def kernels_for(self, dtype: DType) -> Mapping[KernelKey, Kernel]:
        """The table to choose from. For bfloat16, `ops/widening.py` adds to it."""
        return self.kernels

    def cost(self, slots: Sequence[Any], attributes: Mapping[str, Any], result: Any) -> Cost:
        """Of one call that has run. `ops/costs.py` works it out."""
        raise NotImplementedError

    def is_trusted(self, key: KernelKey) -> bool:
        """The record's promises were made for the op's own kernel and for ours, not a user's."""
        kernel = self.kernels_for(key.dtype)[key]
        return kernel is self.kernel or is_built_in(kernel)

    def __repr__(self) -> str:
        return f"<op {self.signature}>"


def is_built_in(function: Callable[..., Any]) -> bool:
    return str(getattr(function, "__module__", "")).startswith("opscope.")


def kernel_op(name: str) -> KernelOp:
    definition = find_op(name)
    if not isinstance(definition, KernelOp):
        raise NotFoundError(f"{name} has no kernels: it is part of a program's structure.")
    return definition


def kernels(name: str) -> Mapping[KernelKey, Kernel]:
    """Return an op's kernels by key. Lookup is by equality: ANY is a key like the others."""
    return MappingProxyType(kernel_op(name).kernels)


def register_kernel(
    name: str, backend: str, dtypes: Iterable[Any], layout: Layout | str = Layout.ANY
) -> Callable[[AnyKernel], AnyKernel]:
    """Return a decorator that makes a function the op's kernel under these keys."""
    table, backend = kernel_op(name).kernels, Place(backend).backend
    if layout not in tuple(Layout):
        raise InvalidArgumentError(
            f"layout is one of {', '.join(Layout)}, not {layout!r}. The kernel itself goes under "
            "the decorator."
        )
    listed = [dtypes] if isinstance(dtypes, str | type) else dtypes
    keys = [KernelKey(backend, Layout(layout), as_dtype(dtype)) for dtype in listed]

    def register(kernel: AnyKernel) -> AnyKernel:
        table.update(dict.fromkeys(keys, kernel))
        DECISIONS.clear()
        return kernel

    return register
