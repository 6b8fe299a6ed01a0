"""`@define` turns a kernel into an op, and registers it for every device that can run it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from opscope.core.dtypes import ALL_DTYPES, as_dtype
from opscope.core.layout import Layout
from opscope.core.place import BACKENDS
from opscope.dispatch.opdef import Dtypes, OpDef
from opscope.dispatch.registry import register_kernel, register_op
from opscope.dispatch.signature import read_signature
from opscope.ops.rules import promoted, unknown_shape

Namespace: TypeAlias = Any
"""An array library: NumPy or CuPy."""

HOST_ONLY = ("cpu",)
NOT_ON_SIM = ("cpu", "cuda")
"""Like any young accelerator, `sim` lacks some kernels. That is what shows fallback on a laptop."""


def define(
    *,
    name: str = "",
    dtype: Callable[..., Dtypes] = promoted,
    shape: Callable[..., Any] = unknown_shape,
    dtypes: Sequence[Any] = ALL_DTYPES,
    backends: Sequence[str] = BACKENDS,
    layout: Layout | str = Layout.ANY,
    **traits: Any,
) -> Callable[[Callable[..., Any]], OpDef]:
    """`dtype` and `shape` are the op's type rules, and `traits` are the other fields of OpDef.

    The op is named after the function, less a trailing underscore.
    """

    def register(kernel: Callable[..., Any]) -> OpDef:
        signature = read_signature(name or kernel.__name__.removesuffix("_"), kernel)
        # Until its author says otherwise, a new kernel might hand back its own input.
        traits.setdefault("view", not kernel.__module__.startswith("opscope."))
        definition = OpDef(signature, kernel, dtype, shape, Layout(layout), **traits)
        register_op(definition)
        for backend in backends:
            offered = [d for d in map(as_dtype, dtypes) if backend != "sim" or d.kind != "c"]
            register_kernel(definition.name, backend, offered, layout)(kernel)
        return definition

    return register
