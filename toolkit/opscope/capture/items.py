"""What a program can hold of a Python value: one tensor, and how to read it back."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from opscope.capture.applying import value_of
from opscope.capture.numbers import python_type_of
from opscope.capture.state import current
from opscope.capture.values import Captured
from opscope.core.dtypes import FLOAT32, array_of, is_half, is_integer, is_number, is_numeric
from opscope.core.payloads import DENSE
from opscope.ir.program import Value
from opscope.ir.types import Type, either
from opscope.ops.rules import common_dtype
from opscope.protocol.handle import as_array


class Item(NamedTuple):
    """What is known of a tensor, or of every item of a list."""

    type: Type
    weak: bool = False
    """It is a Python number."""

    scalar: bool | None = False
    """It is a number and no array. None if that depends on the path."""

    packed: bool = False
    """It was a tuple or a list of numbers, and is stored as one array."""

    def joined(self, other: "Item") -> "Item | None":
        """Return what covers both, or None.

        Only a Python number may change its dtype, or a float that autocast may have narrowed.
        """
        kinds = [python_type_of(x.type.dtype) if x.weak else x.type.dtype for x in (self, other)]
        dtype = common_dtype(*kinds)
        changed = [x.type.dtype for x in (self, other) if not x.weak and x.type.dtype != dtype]
        only_widens = dtype == FLOAT32 and all(map(is_half, changed))
        if changed and not (only_widens and current().mixes_precisions):
            return None
        scalar = self.scalar if self.scalar == other.scalar else None
        shape = either(self.type.shape, other.type.shape)
        are_stored_alike = self.type.kind == other.type.kind and self.type.is_tensor
        both = Type(dtype, shape, kind=self.type.kind if are_stored_alike else DENSE)
        return Item(both, self.weak and other.weak, scalar, self.packed or other.packed)


def item_of(thing: Any) -> tuple[Item, Any] | None:
    """Describe something that a program can hold, and give its content too."""
    if isinstance(thing, Captured):
        return Item(thing._type.on(None), thing.weak, thing._is_scalar), thing.unchecked
    if is_number(thing) or isinstance(thing, np.generic | np.ndarray):
        array = array_of(thing)
        if is_numeric(array.dtype):
            scalar = not isinstance(thing, np.ndarray)
            return Item(Type(array.dtype, array.shape), is_number(thing), scalar), array
    return None


def element_of(thing: Any) -> tuple[Item, Any] | None:
    """As `item_of`, for what goes into a tensor array."""
    if not isinstance(thing, list | tuple):
        return item_of(thing._frozen() if isinstance(thing, Captured) else thing)
    found = item_of(as_array(thing))
    return found and (found[0]._replace(packed=True), found[1])


def fits(number: Any, wanted: Type) -> bool:
    """After `found = -1` on one path and a uint8 on another, -1 must not turn into 255."""
    if type(number) is not int or not is_integer(wanted.dtype):
        return True
    return bool(np.iinfo(wanted.dtype).min <= number <= np.iinfo(wanted.dtype).max)


def as_value(content: Any, wanted: Type) -> Value:
    """Cast as `joined` allows. If a Python int would wrap, the run fails."""
    builder, dtype = current().here(), wanted.dtype
    if not isinstance(content, Value):
        array = array_of(content)
        if array.ndim or fits(array.item(), wanted):
            return value_of(array.astype(dtype))
        content = value_of(array)
    if content.type.dtype == dtype:
        return content  # type: ignore[no-any-return]
    cast = builder.cast_any(content, dtype)
    if not (is_integer(content.type.dtype) and is_integer(dtype) and cast.type.is_dense):
        return cast
    is_whole, message = builder.equal(cast, content), f"this Python int does not fit {dtype}"
    return builder.require(cast, condition=is_whole, message=message)  # type: ignore[no-any-return]


def covering(items: Iterable[Item | None]) -> Item | None:
    """Return what covers them all, or None if nothing does."""
    result, *rest = list(items) or [None]
    for item in rest:
        result = result and item and result.joined(item)
    return result


def common_item(elements: Iterable[tuple[Item, Any] | None]) -> Item | None:
    return covering(element and element[0] for element in elements)
