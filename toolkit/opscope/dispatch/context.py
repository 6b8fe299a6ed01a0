"""The kernel context: how the inputs and attributes of one call fill a kernel's parameters.

A kernel has *slots* for its tensors, and attributes for its settings. An *operand* is any tensor
that the call reads, in a slot or as an attribute.

>>> import numpy as np
>>> from opscope.dispatch import prepare
>>> prepare("concatenate", [np.ones(2), np.ones(3)], axis=np.array(0)).context
kernel context of concatenate([tensors...], axis=0, skip_empty=False)
  slot tensors: inputs[0:2]
  attribute skip_empty = False
  attribute axis: read from tensors
"""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from opscope.core.errors import InvalidArgumentError, NotFoundError, did_you_mean
from opscope.core.payloads import DenseTensor, Payload, hollowed
from opscope.devices import is_array
from opscope.dispatch.signature import REQUIRED, Signature, Slot
from opscope.ir.program import Value, find, substitute


class Operand(NamedTuple):
    """A tensor that the call reads. `item` is a Value before a run, and data in an eager call."""

    item: Any
    name: str
    """The slot or attribute that it fills."""

    role: str
    """`data`; `metadata` if only its shape is read; `held` if it is only passed on; `host` if it
    is an attribute; or `out`."""


_TENSORS = (Value, DenseTensor, Payload)


def is_tensor(item: Any) -> bool:
    return isinstance(item, _TENSORS) or (type(item) is not int and is_array(item))


class KernelContext:
    """The inputs form one flat list, of which each slot owns a range.

    An optional input that is absent takes one None. An attribute comes from the call or else from
    the op's defaults. One that was given as tensors can only be resolved when the kernel runs.
    """

    def __init__(
        self, signature: Signature, inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> None:
        self.signature = signature
        self.inputs: list[Any] = []
        self.ranges: dict[str, range] = {}
        self.attributes: dict[str, Any] = {}
        self.tensor_attributes: dict[str, Any] = {}
        self.operands: list[Operand] = []
        unused = dict(attributes)
        self._fill_slots(inputs, unused)
        self._fill_attributes(unused)
        self._given = list(unused)

    def slots(self, items: Sequence[Any]) -> list[Any]:
        """Given something for each operand (its data, shape or dtype), group it by slot."""
        supply = iter(items)
        flat = [None if item is None else next(supply) for item in self.inputs]
        spans = zip(self.signature.slots, self.ranges.values(), strict=True)
        return [flat[at.start : at.stop] if slot.is_list else flat[at.start] for slot, at in spans]

    def settings(self, items: Sequence[Any]) -> dict[str, Any]:
        """Given the data of each operand, return all the attributes."""
        pairs = zip(items, self.operands, strict=True)
        supply = (item for item, operand in pairs if operand.role == "host")
        settings = dict(self.attributes)
        for name, template in self.tensor_attributes.items():
            filled = substitute(template, is_tensor, lambda _: next(supply))
            settings[name] = self.signature.attributes[name].convert(filled)
        return settings

    def respelled(
        self, inputs: Sequence[Any], attributes: Mapping[str, Any], items: Sequence[Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Return the call that this context was made from, with other items for its operands."""
        queues: dict[str, deque[Any]] = defaultdict(deque)
        for operand, item in zip(self.operands, items, strict=True):
            queues[operand.name].append(item)

        def refill(name: str, nest: Any) -> Any:
            return substitute(nest, is_tensor, lambda _: queues[name].popleft())

        new_inputs = [refill(name, nest) for name, nest in zip(self.ranges, inputs, strict=False)]
        return new_inputs, {name: refill(name, nest) for name, nest in attributes.items()}

    def bind(self, launch: Callable[..., Any], knows_defaults: bool = False) -> Callable[..., Any]:
        """Return the kernel as a function of the operands' data. A keyword changes a setting."""
        if self._operands_are_the_arguments():
            # Keywords make a call slow, so those that would repeat a default are left out.
            names = self._given if knows_defaults else self.attributes
            keywords = {name: self.attributes[name] for name in names}
            return partial(launch, **keywords) if keywords else launch
        hollow = [operand.role == "metadata" for operand in self.operands]

        def call(*data: Any, **changed: Any) -> Any:
            # A kernel that promised to read only a shape is given no more than that.
            items = [hollowed(x) if h else x for x, h in zip(data, hollow, strict=True)]
            return launch(*self.slots(items), **self.settings(items) | changed)

        return call

    def _operands_are_the_arguments(self) -> bool:
        no_gaps = all(item is not None for item in self.inputs[: len(self.operands)])
        plain = not any(slot.is_list or slot.role == "metadata" for slot in self.signature.slots)
        return no_gaps and plain and not self.tensor_attributes

    def _fill_slots(self, inputs: Sequence[Any], by_name: dict[str, Any]) -> None:
        signature = self.signature
        if len(inputs) > signature.input_count:
            raise InvalidArgumentError(f"Too many inputs. The signature is {signature}.")
        for position, slot in enumerate(signature.slots):
            given = inputs[position] if position < len(inputs) else None
            if given is None and slot.is_optional:
                given = by_name.pop(slot.name, None)
            items = self._items(slot, given)
            self.ranges[slot.name] = range(len(self.inputs), len(self.inputs) + len(items))
            self.inputs += items
            self.operands += [Operand(x, slot.name, slot.role) for x in items if x is not None]

    def _items(self, slot: Slot, given: Any) -> list[Any]:
        if given is None:
            if slot.is_optional:
                return [None]
            raise NotFoundError(
                f"The input {slot.name} is missing. The signature is {self.signature}."
            )
        if type(given) is Value and not slot.is_list:
            return [given]
        is_list = isinstance(given, list | tuple)
        items = list(given) if is_list else [given]
        if is_list != slot.is_list or not all(map(is_tensor, items)):
            wanted = "a list of tensors, in brackets" if slot.is_list else "one tensor"
            raise InvalidArgumentError(
                f"The input {slot.name} must be {wanted}. The signature is {self.signature}."
            )
        return items

    def _fill_attributes(self, given: dict[str, Any]) -> None:
        signature = self.signature
        for name in given:
            if name not in signature.attributes:
                raise InvalidArgumentError(
                    f"{signature.name} has no attribute {name}."
                    f"{did_you_mean(name, signature.attributes)} The signature is {signature}."
                )
        for name, attribute in signature.attributes.items():
            setting = given.get(name, attribute.default)
            if setting is REQUIRED:
                raise NotFoundError(
                    f"The attribute {name} is missing. The signature is {signature}."
                )
            tensors = find(setting, is_tensor)
            if tensors:
                self.tensor_attributes[name] = setting
                self.operands += [Operand(tensor, name, "host") for tensor in tensors]
            else:
                self.attributes[name] = attribute.convert(setting)

    def __repr__(self) -> str:
        lines = [f"kernel context of {self.signature}"]
        for name, span in self.ranges.items():
            absent = " (absent)" if span and self.inputs[span.start] is None else ""
            lines.append(f"  slot {name}: inputs[{span.start}:{span.stop}]{absent}")
        lines += [f"  attribute {name} = {value!r}" for name, value in self.attributes.items()]
        lines += [f"  attribute {name}: read from tensors" for name in self.tensor_attributes]
        return "\n".join(lines)
