"""Ops on optional values: a tensor or a tensor array that may be missing, as ONNX has them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from opscope.core.containers import TensorArray
from opscope.core.dtypes import FLOAT32, DType
from opscope.core.errors import ProgramError
from opscope.core.payloads import (
    DENSE,
    Array,
    Hollow,
    Payload,
    fetched,
    map_dense,
    register_payload,
    sample_of,
)
from opscope.dispatch.signature import AnyMetadata, AnyPayload
from opscope.ir.program import Operation
from opscope.ir.types import Type
from opscope.ops.definition import HANDS_ON, HOST_ONLY, Namespace, define
from opscope.ops.like import zero_of
from opscope.ops.rules import from_attribute, gives_int64, like_first


@register_payload
@dataclass(frozen=True, slots=True, eq=False)
class OptionalTensor(Payload):
    """A caller feeds and fetches the item itself, or None. As a gradient, None stands for zeros."""

    kind, spelling, is_external = "optional tensor", "optional", True
    holds: ClassVar[str] = DENSE

    item: Any = None

    def parts(self, start: int = 0) -> Iterable[Any]:
        return () if self.item is None else (self.item,)[start:]

    def describe(self) -> Hollow:
        dtype = getattr(sample_of(self), "dtype", FLOAT32)
        return Hollow((int(self.item is not None),), dtype, self.kind)

    def map(self, function: Callable[[Array], Array]) -> Self:
        return type(self)(map_dense(function, self.item))

    def add(self, other: Self) -> Self:
        if self.item is None or other.item is None:
            return other if self.item is None else self
        is_dense = self.holds == DENSE
        return type(self)(self.item + other.item if is_dense else self.item.add(other.item))

    @classmethod
    def fed(cls, given: Any, tensor: Callable[[Any], Array]) -> Self:
        if given is None:
            return cls()
        return cls(tensor(given) if cls.holds == DENSE else TensorArray.fed(given, tensor))

    def fetched(self) -> Any:
        return None if self.item is None else fetched(self.item)


@register_payload
class OptionalArray(OptionalTensor):
    kind, spelling, holds = "optional tensor array", "optional_array", TensorArray.kind
    __slots__ = ()


_AROUND = {each.holds: each for each in (OptionalTensor, OptionalArray)}
HELD = {each.kind: each.holds for each in _AROUND.values()}
"""For each kind of optional, the kind of its item."""


def _retyped(kinds: dict[str, str]) -> Callable[[Operation], list[Type]]:
    def infer(op: Operation) -> list[Type]:
        given = op.inputs[0].type
        if given.kind not in kinds:
            raise ProgramError(f"{op.name} takes a {' or a '.join(kinds)}, and not {given}.")
        return [Type(given.dtype, kind=kinds[given.kind])]

    return infer


@define(dtype=from_attribute, **HANDS_ON)
def optional_new(xp: Namespace, *, dtype: DType = FLOAT32) -> OptionalTensor:
    return OptionalTensor()


@define(dtype=from_attribute, **HANDS_ON)
def optional_array_new(xp: Namespace, *, dtype: DType = FLOAT32) -> OptionalArray:
    return OptionalArray()


@define(dtype=like_first, infer=_retyped({held: kind for kind, held in HELD.items()}), **HANDS_ON)
def optional_of(xp: Namespace, item: AnyPayload) -> AnyPayload:
    return _AROUND[item.kind if isinstance(item, Payload) else DENSE](item)


@define(dtype=like_first, infer=_retyped(HELD), **HANDS_ON)
def optional_get(xp: Namespace, optional: AnyPayload, default: AnyPayload = None) -> AnyPayload:
    """Without a default, an empty optional is an error."""
    if optional.item is None and default is None:
        raise ValueError("the optional is empty")
    return default if optional.item is None else optional.item


@define(dtype=gives_int64, shape=lambda optional: (), backends=HOST_ONLY)
def optional_length(xp: Namespace, optional: AnyMetadata) -> Array:
    """1 if it holds an item, and else 0."""
    return xp.int64(optional.shape[0])


optional_of.gradient(lambda g, y, item: optional_get(g, zero_of(item)))
optional_get.gradient(lambda g, y, optional, default=None: optional_of(g), None)
