"""An op's signature, read from its kernel's annotations so that it is written only once.

    def concatenate(xp, tensors: list[Array], *, axis: int = 0) -> Array: ...

Positional parameters after `xp` are input slots. Keyword-only parameters are attributes.
"""

import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from opscope.core.containers import TensorArray
from opscope.core.errors import InvalidTypeError
from opscope.core.payloads import DENSE, PAYLOADS
from opscope.dispatch.attributes import CONVERTERS
from opscope.ir.printer import setting_text

Metadata = Annotated[Any, "metadata"]
"""A tensor of which the kernel reads only shape and dtype. It need not be moved or kept."""

ArrayMetadata = Annotated[Any, "metadata of a tensor array"]
"""A tensor array of which the kernel reads only the length, as `shape[0]`."""

Anything = Annotated[Any, "anything"]
"""Any payload, which the kernel only holds on to, wherever it is."""

AnyPayload = Annotated[Any, "any payload"]
"""Any payload, whose data the kernel reads."""

AnyMetadata = Annotated[Any, "metadata of anything"]

Policy = Annotated[Any, "policy"]
"""A keyword of a kernel that is no attribute: the function that a user may replace by that name."""

ANY = "any"
"""The kind of a slot that takes every payload. Of a result: the kind of the first input."""

# What each annotation accepts, and the role of the operand. A `Payload` class accepts its own kind,
# and any other annotation a dense tensor.
_SLOT_KINDS: dict[Any, tuple[str, str]] = {
    Metadata: (DENSE, "metadata"),
    ArrayMetadata: (TensorArray.kind, "metadata"),
    Anything: (ANY, "held"),
    AnyPayload: (ANY, "data"),
    AnyMetadata: (ANY, "metadata"),
}

REQUIRED: Any = inspect.Parameter.empty


@dataclass(frozen=True)
class Slot:
    name: str
    is_optional: bool = False
    is_list: bool = False
    kind: str = DENSE
    role: str = "data"

    def __str__(self) -> str:
        text = f"[{self.name}...]" if self.is_list else self.name
        return f"{text}=None" if self.is_optional else text


@dataclass(frozen=True)
class Attribute:
    name: str
    converter: Callable[[Any], Any]
    default: Any = REQUIRED
    accepts_none: bool = False

    def convert(self, setting: Any) -> Any:
        if setting is None and self.accepts_none:
            return None
        try:
            return self.converter(setting)
        except (TypeError, ValueError) as error:
            raise InvalidTypeError(f"The attribute {self.name} {error}.") from None

    def __str__(self) -> str:
        return f"{self.name}={'...' if self.default is REQUIRED else setting_text(self.default)}"


@dataclass(frozen=True)
class Signature:
    name: str
    slots: tuple[Slot, ...]
    attributes: dict[str, Attribute]
    returns: Slot
    policies: tuple[str, ...] = ()

    @cached_property
    def input_count(self) -> int:
        """How many inputs a call may give. `out` is not one of them."""
        return sum(slot.name != "out" for slot in self.slots)

    @cached_property
    def reads_metadata(self) -> bool:
        return any(slot.role == "metadata" for slot in self.slots)

    @cached_property
    def positions(self) -> dict[str, int]:
        """The position of each slot and then each attribute, which is the order of the operands."""
        names = [*(slot.name for slot in self.slots), *self.attributes]
        return {name: position for position, name in enumerate(names)}

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {name: a.default for name, a in self.attributes.items() if a.default is not REQUIRED}

    def __str__(self) -> str:
        slots = [slot for slot in self.slots if slot.name != "out"]
        return f"{self.name}({', '.join(map(str, [*slots, *self.attributes.values()]))})"


def read_signature(name: str, kernel: Callable[..., Any]) -> Signature:
    hints = typing.get_type_hints(kernel, include_extras=True)
    slots, attributes, policies = [], {}, []
    for parameter in list(inspect.signature(kernel).parameters.values())[1:]:
        hint = hints.get(parameter.name, Any)
        if hint is Policy:
            policies.append(parameter.name)
        elif parameter.kind is parameter.KEYWORD_ONLY:
            attributes[parameter.name] = _attribute(parameter, hint)
        else:
            slots.append(_slot(parameter.name, hint, parameter.default is None))
    returns = _slot("result", hints.get("return"), False)
    return Signature(name, tuple(slots), attributes, returns, tuple(policies))


def _slot(name: str, hint: Any, is_optional: bool) -> Slot:
    is_list = typing.get_origin(hint) in (list, tuple)
    item = typing.get_args(hint)[0] if is_list else hint
    kind, role = _SLOT_KINDS.get(item, (DENSE, "data"))
    if item in PAYLOADS.values():
        kind, role = item.kind, "data" if item.is_uniform else "held"
    return Slot(name, is_optional, is_list, kind, "out" if name == "out" else role)


def _attribute(parameter: inspect.Parameter, hint: Any) -> Attribute:
    accepts_none = type(None) in typing.get_args(hint)
    kind = typing.get_args(hint)[0] if accepts_none else hint
    if kind not in CONVERTERS:
        raise InvalidTypeError(
            f"Annotate the attribute {parameter.name} with its kind: int, float, bool, str, "
            "np.dtype, Scalar, IntArray or Key, with `| None` if it may be None."
        )
    return Attribute(parameter.name, CONVERTERS[kind], parameter.default, accepts_none)
