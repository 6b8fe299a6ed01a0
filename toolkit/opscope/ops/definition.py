"""`@define` turns a kernel into an op, and registers it for every device that can run it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, cast

from opscope.core.dtypes import ALL_DTYPES, DType, as_dtype, is_bfloat16, is_complex
from opscope.core.errors import GradientError, InvalidArgumentError, InvalidTypeError, did_you_mean
from opscope.core.events import Cost
from opscope.core.layout import Layout
from opscope.core.place import BACKENDS
from opscope.dispatch.keys import KernelKey
from opscope.dispatch.prepared import prepare
from opscope.dispatch.registry import (
    Dtypes,
    Kernel,
    KernelOp,
    is_built_in,
    kernel_op,
    register_kernel,
)
from opscope.dispatch.signature import read_signature
from opscope.ir.opdef import Effect, Kind, register_op
from opscope.ir.program import find
from opscope.ops.costs import cost_of
from opscope.ops.numbers import numbers_to_arrays
from opscope.ops.rules import broadcast, promoted, unknown_shape
from opscope.ops.widening import borrowed_kernels

Namespace: TypeAlias = Any
"""An array library: NumPy or CuPy."""

HOST_ONLY = ("cpu",)
NOT_ON_SIM = ("cpu", "cuda")
"""Like any young accelerator, `sim` lacks some kernels. That is what shows fallback on a laptop."""

HANDS_ON: dict[str, Any] = {"view": True, "computes": False}
"""For an op that only passes references on. Its results hold its inputs' buffers, as views do."""

_NESTS = (list, tuple, slice)
_COMPUTING = (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.CONTRACTION, Kind.VIEW, Kind.OTHER)


class HandleBase:
    """The base of whatever an op can be called on: a Tensor runs it, and a Symbol appends it."""

    __slots__ = ()
    _priority = 0

    @property
    def _is_constant(self) -> bool:
        """Is it certain that no gradient will be asked of it?"""
        return False

    def _apply(self, op: "Op", inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        raise NotImplementedError


def is_handle(item: Any) -> bool:
    return isinstance(item, HandleBase)


def leader(*nests: Any) -> Any:
    """Return the handle that decides how a call is carried out, or None if there is none."""
    first = None
    for item in nests:
        item = leader(*find(item, is_handle)) if isinstance(item, _NESTS) else item
        if isinstance(item, HandleBase) and (first is None or item._priority > first._priority):
            first = item
    return first


@dataclass(eq=False, repr=False, kw_only=True)
class Op(KernelOp):
    """An op's record, which can also be called."""

    flops: Callable[..., float] | None = None
    """`flops(result, *inputs, **attributes)`. Without it, the op's kind says: see `costs.py`."""

    part: Callable[..., float] | None = None
    """If it touches only some elements of its first input, this counts them, in the same way."""

    sharding: Callable[..., Any] | None = None
    """How it runs on a mesh: see `dist/spmd.py`. Without it, the op's kind says."""

    places_result: bool = False
    """It is there to say where its result must be, so it cannot be worked out before the run."""

    launches: bool = False
    """Though no device is asked to compute it, its kernel launches others."""

    def __call__(self, /, *inputs: Any, **attributes: Any) -> Any:
        """Apply the op to Tensors, to Symbols, or to plain NumPy arrays."""
        if attributes and len(inputs) <= self.signature.input_count:
            inputs = self._with_named_inputs(inputs, attributes)
        first = leader(*inputs, *attributes.values())
        if first is not None:
            return first._apply(self, inputs, attributes)
        return prepare(self.name, *numbers_to_arrays(self, inputs, attributes), **attributes).run()

    def kernels_for(self, dtype: DType) -> Mapping[KernelKey, Kernel]:
        return borrowed_kernels(self, dtype) | self.kernels if is_bfloat16(dtype) else self.kernels

    def cost(self, slots: Sequence[Any], attributes: Mapping[str, Any], result: Any) -> Cost:
        return cost_of(self, slots, attributes, result)

    def gradient(self, *rules: Callable[..., Any] | None) -> "Op":
        """Give the op a rule for each slot: `rule(grad, result, *inputs, **attributes)`."""
        # A rule that was forgotten must not pass for None, which says that no gradient flows.
        slots = self.signature.slots[: self.signature.input_count]
        left = () if self.is_built_in else slots[len(rules) :]
        self.gradients = (*rules, *(partial(_no_rule, self.name, slot.name) for slot in left))
        return self

    def _with_named_inputs(
        self, inputs: Sequence[Any], keywords: dict[str, Any]
    ) -> tuple[Any, ...]:
        """Move an input that was given by name, as in `conv(x, w, bias=b)`, to its position."""
        given = list(inputs)
        for position, slot in enumerate(self.signature.slots[: self.signature.input_count]):
            if slot.name in keywords and slot.is_optional:
                given += [None] * (position + 1 - len(given))
                if given[position] is None:
                    given[position] = keywords.pop(slot.name)
        return tuple(given)


def _no_rule(op: str, slot: str, /, *inputs: Any, **attributes: Any) -> None:
    raise GradientError(f"{op} has no gradient rule for its input {slot}. Give it one, or None.")


def op_named(name: str) -> Op:
    return cast(Op, kernel_op(name))


def define(
    *,
    name: str = "",
    dtype: Callable[..., Dtypes] = promoted,
    shape: Callable[..., Any] = unknown_shape,
    dtypes: Sequence[Any] = ALL_DTYPES,
    backends: Sequence[str] = BACKENDS,
    layout: Layout | str = Layout.ANY,
    kind: Kind | str = Kind.OTHER,
    random: bool = False,
    **traits: Any,
) -> Callable[[Callable[..., Any]], Op]:
    """Return a decorator that makes a function an op, and that op's kernel.

    `dtype` and `shape` are the op's type rules, and `traits` are the other fields of its record.

    The op is named after the function, less a trailing underscore.
    """
    if not (callable(dtype) and callable(shape)) or isinstance(dtype, type):
        raise InvalidTypeError(
            "dtype and shape are rules: functions of the inputs' dtypes and shapes."
        )
    if traits.get("decomposition") and not callable(traits["decomposition"]):
        raise InvalidTypeError("A decomposition is a function of the op's inputs and attributes.")
    for unknown in traits.keys() - Op.__dataclass_fields__:
        hint = did_you_mean(unknown, [*define.__annotations__, *Op.__dataclass_fields__])
        raise InvalidTypeError(f"define has no keyword {unknown}.{hint}")
    if kind not in _COMPUTING:
        raise InvalidArgumentError(f"kind is one of {', '.join(_COMPUTING)}, not {kind!r}.")
    dtypes, backends = ([x] if isinstance(x, str | type) else x for x in (dtypes, backends))
    is_elementwise = kind == Kind.ELEMENTWISE

    def register(kernel: Callable[..., Any]) -> Op:
        signature = read_signature(name or kernel.__name__.removesuffix("_"), kernel)
        is_ours = is_built_in(kernel)
        # Until its author says otherwise, a user's kernel might fail, or hand back its own input.
        defaults: dict[str, Any] = {
            "view": kind == Kind.VIEW or not is_ours,
            "can_fail": kind == Kind.OTHER or not is_ours,
            "effects": (Effect.RANDOM,) if random else (),
        }
        definition = Op(
            name=signature.name,
            kind=Kind(kind),
            is_built_in=is_ours,
            signature=signature,
            kernel=kernel,
            dtype_rule=dtype,
            shape_rule=broadcast if is_elementwise and shape is unknown_shape else shape,
            layout=Layout(layout),
            **defaults | traits,
        )
        register_op(definition)
        for backend in backends:
            offered = [d for d in map(as_dtype, dtypes) if backend != "sim" or not is_complex(d)]
            register_kernel(definition.name, backend, offered, layout)(kernel)
        return definition

    return register
