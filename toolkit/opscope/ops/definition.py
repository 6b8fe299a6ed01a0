"""`@define` turns a kernel into an op, and registers it for every device that can run it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

from opscope.core.dtypes import ALL_DTYPES, as_dtype, is_complex
from opscope.core.errors import InvalidTypeError
from opscope.core.layout import Layout
from opscope.core.place import BACKENDS
from opscope.dispatch.opdef import Dtypes, OpDef
from opscope.dispatch.prepared import prepare
from opscope.dispatch.registry import find_op, is_built_in, register_kernel, register_op
from opscope.dispatch.signature import read_signature
from opscope.ir.program import find
from opscope.ops.numbers import numbers_to_arrays
from opscope.ops.rules import promoted, unknown_shape

Namespace: TypeAlias = Any
"""An array library: NumPy or CuPy."""

HOST_ONLY = ("cpu",)
NOT_ON_SIM = ("cpu", "cuda")
"""Like any young accelerator, `sim` lacks some kernels. That is what shows fallback on a laptop."""


class HandleBase:
    """The base of whatever an op can be called on: a Tensor runs it, and a Symbol appends it."""

    __slots__ = ()
    priority = 0

    def apply(self, op: "Op", inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        raise NotImplementedError


def leader(*nests: Any) -> Any:
    """Return the operand that decides how a call is carried out, or None if there is none."""
    operands = find(nests, lambda item: isinstance(item, HandleBase))
    return max(operands, key=lambda operand: operand.priority, default=None)


class Op(OpDef):
    def __call__(self, *inputs: Any, **attributes: Any) -> Any:
        """Apply the op to Tensors, to Symbols, or to plain NumPy arrays."""
        first = leader(inputs, list(attributes.values()))
        if first is not None:
            return first.apply(self, inputs, attributes)
        return prepare(self.name, *numbers_to_arrays(self, inputs, attributes), **attributes).run()

    def gradient(self, *rules: Callable[..., Any] | None) -> "Op":
        """Give the op a rule for each slot: `rule(grad, result, *inputs, **attributes)`."""
        self.gradients = rules
        return self


def op_named(name: str) -> Op:
    return cast(Op, find_op(name))


def define(
    *,
    name: str = "",
    dtype: Callable[..., Dtypes] = promoted,
    shape: Callable[..., Any] = unknown_shape,
    dtypes: Sequence[Any] = ALL_DTYPES,
    backends: Sequence[str] = BACKENDS,
    layout: Layout | str = Layout.ANY,
    **traits: Any,
) -> Callable[[Callable[..., Any]], Op]:
    """`dtype` and `shape` are the op's type rules, and `traits` are the other fields of OpDef.

    The op is named after the function, less a trailing underscore.
    """

    if not (callable(dtype) and callable(shape)) or isinstance(dtype, type):
        raise InvalidTypeError(
            "dtype and shape are rules: functions of the inputs' dtypes and shapes."
        )
    dtypes, backends = ([x] if isinstance(x, str | type) else x for x in (dtypes, backends))

    def register(kernel: Callable[..., Any]) -> Op:
        signature = read_signature(name or kernel.__name__.removesuffix("_"), kernel)
        # Until its author says otherwise, a new kernel might hand back its own input.
        traits.setdefault("view", not is_built_in(kernel))
        definition = Op(signature, kernel, dtype, shape, Layout(layout), **traits)
        register_op(definition)
        for backend in backends:
            offered = [d for d in map(as_dtype, dtypes) if backend != "sim" or not is_complex(d)]
            register_kernel(definition.name, backend, offered, layout)(kernel)
        return definition

    return register
