"""Things that a `for` can go through although only a run knows their length."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from opscope.capture.lists import LocalList
from opscope.capture.numbers import as_python_number
from opscope.capture.values import Captured
from opscope.core.dtypes import is_integral
from opscope.core.errors import CaptureError
from opscope.ops.python_numbers import require


class Counted:
    """`item(position)` for each position below `length`. A length of None has no end."""

    def __init__(self, length: Any, item: Callable[[Any], Any]) -> None:
        self.length, self.item = length, item

    def __iter__(self) -> NoReturn:
        raise CaptureError(
            "How many items this has depends on a tensor, so only a `for` statement can go through "
            "it. In place of a comprehension, append to a list in such a loop."
        )


def _plain(function: Any, *numbers: Any) -> Any:
    """Arithmetic on positions, which are far too small to overflow."""
    result = function(*numbers)
    return as_python_number(result) if isinstance(result, Captured) else int(result)


def _integer(bound: Any) -> Any:
    if not isinstance(bound, Captured):
        return range(bound).stop
    if not is_integral(bound.dtype) or bound._type.shape:
        raise CaptureError(f"range needs single integers, and this is {bound._type}. Use int().")
    return as_python_number(bound, int)


def counted_range(*bounds: Any) -> Counted:
    start, stop, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]
    start, stop, step = map(_integer, (start, stop, step))
    from_zero, by_one = type(start) is int and start == 0, type(step) is int and step == 1

    def item(position: Any) -> Any:
        offset = position if by_one else _plain(np.multiply, position, step)
        return offset if from_zero else _plain(np.add, start, offset)

    if by_one:
        return Counted(stop if from_zero else _plain(np.subtract, stop, start), item)
    return Counted(-(_plain(np.subtract, start, stop) // step), item)


def needs_counting(things: Any) -> bool:
    """Can only a run tell how many there are? Python itself can go through anything else."""
    if isinstance(things, LocalList):
        return things.growing is not None
    if isinstance(things, Captured) and things.ndim:
        return things._type.shape is not None and things._type.shape[0] is None
    return isinstance(things, Counted)


def as_counted(things: Any) -> Counted:
    if isinstance(things, Counted):
        return things
    if isinstance(things, range):
        return counted_range(things.start, things.stop, things.step)
    if isinstance(things, Captured) and things.ndim:
        return Counted(things.shape[0], things.__getitem__)
    items = LocalList(things._cell.read() if isinstance(things, LocalList) else things)
    return Counted(items.length(), items.__getitem__)


def counted_enumerate(things: Any, start: Any = 0) -> Counted:
    inner, numbers = as_counted(things), counted_range(start, start)
    return Counted(inner.length, lambda position: (numbers.item(position), inner.item(position)))


def counted_zip(*things: Any, strict: bool = False) -> Counted:
    parts = [as_counted(each) for each in things]
    length, *others = [each.length for each in parts if each.length is not None]
    for other in others:
        length = _plain(_common_length if strict else np.minimum, length, other)
    return Counted(length, lambda position: tuple(each.item(position) for each in parts))


def _common_length(a: Any, b: Any) -> Any:
    a, b = np.maximum(a, 0), np.maximum(b, 0)  # an empty range may have a length below 0
    message = "the arguments of a strict zip differ in length"
    return require(np.minimum(a, b), condition=a == b, message=message)


def counted_reversed(things: Any) -> Counted:
    inner = as_counted(things)
    last = _plain(np.subtract, inner.length, 1)
    return Counted(inner.length, lambda position: inner.item(_plain(np.subtract, last, position)))
