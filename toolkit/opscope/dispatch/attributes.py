"""The kinds of attribute, and how a setting becomes what a kernel is promised.

A number, or a list of integers, can be given as a literal, as a tensor, or as a list that mixes
the two. The kernel sees plain Python values either way.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, NoReturn

import numpy as np

from opscope.core.dtypes import DType, as_dtype, is_float, is_integer, is_number, is_numeric
from opscope.devices import is_array
from opscope.ir.types import Type

MAX_INT_ARRAY = 10_000
INDEX_ARRAY = "*"
"""In the key of `gather` or `scatter`, this stands for the next of the index arrays."""


class Undecided(Exception):
    """A shape rule touched something that only a run can tell."""


@dataclass(frozen=True, eq=False)
class Pending:
    """A tensor given as an attribute, before the run: only its type is known."""

    type: Type


class _Unknown:
    """Stands for an unknown number or list. Using it ends a shape rule with "not known"."""

    def _give_up(self, *others: Any) -> NoReturn:
        raise Undecided

    __bool__ = __index__ = __len__ = __iter__ = __getitem__ = __neg__ = _give_up
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _give_up
    __add__ = __sub__ = __mul__ = __floordiv__ = __truediv__ = __mod__ = _give_up
    __radd__ = __rsub__ = __rmul__ = __rfloordiv__ = __rtruediv__ = __rmod__ = _give_up


UNKNOWN: Any = _Unknown()


def _number(setting: Any, fits: Callable[[DType], bool], description: str) -> Any:
    if isinstance(setting, Pending):
        dtype, size = setting.type.dtype, setting.type.size
        if fits(dtype) and size in (None, 1) and setting.type.is_dense:
            return UNKNOWN
        raise TypeError(f"must be {description}, not a tensor of type {setting.type}")
    if is_array(setting):
        if setting.size != 1:
            raise ValueError(f"must be {description}, not a tensor of shape {list(setting.shape)}")
        setting = setting.item()
    if not is_number(setting) or not fits(np.dtype(type(setting))):
        raise TypeError(f"must be {description}, not {setting!r}")
    return setting


def to_int(setting: Any) -> Any:
    is_usual = type(setting) is int or type(setting) is np.int64
    return int(setting) if is_usual else _number(setting, is_integer, "one integer")


def to_float(setting: Any) -> Any:
    return _number(setting, lambda dtype: is_integer(dtype) or is_float(dtype), "one real number")


def to_scalar(setting: Any) -> Any:
    return _number(setting, is_numeric, "one number")


def to_int_array(setting: Any) -> Any:
    if isinstance(setting, Pending):
        to_int(Pending(setting.type._replace(shape=())))
        size = setting.type.size
        return UNKNOWN if size is None or size > MAX_INT_ARRAY else (UNKNOWN,) * size
    if isinstance(setting, np.ndarray):
        numbers = setting.ravel().tolist()
        return tuple(numbers if is_integer(setting.dtype) else map(to_int, numbers))
    return tuple(map(to_int, setting if isinstance(setting, list | tuple) else [setting]))


def to_key(setting: Any) -> Any:
    """Make what stands between the brackets of `x[...]`: integers, slices, None and `...`."""

    def part(item: Any) -> Any:
        if isinstance(item, slice):
            bounds = (item.start, item.stop, item.step)
            return slice(*(None if bound is None else to_int(bound) for bound in bounds))
        is_marker = isinstance(item, str) and item == INDEX_ARRAY
        return item if item is None or item is Ellipsis or is_marker else to_int(item)

    return tuple(map(part, setting if isinstance(setting, list | tuple) else [setting]))


def _exactly(kind: type, description: str) -> Callable[[Any], Any]:
    def convert(setting: Any) -> Any:
        if not isinstance(setting, kind):
            shown = "a tensor" if isinstance(setting, Pending) else repr(setting)
            raise TypeError(f"must be {description}, not {shown}")
        return setting

    return convert


def to_dtype(setting: Any) -> DType:
    if not isinstance(setting, str | type | np.dtype):
        raise TypeError("must be a dtype such as float32")
    return as_dtype(setting)


Scalar = Annotated[Any, to_scalar]
"""Annotates an attribute that is one number, which may be a value of the program."""

IntArray = Annotated[tuple[int, ...], to_int_array]
"""Annotates an attribute that is a list of integers, any of which may be a value of the program."""

Key = Annotated[tuple[Any, ...], to_key]

CONVERTERS: dict[Any, Callable[[Any], Any]] = {
    int: to_int,
    float: to_float,
    bool: _exactly(bool, "True or False"),
    str: _exactly(str, "a quoted string"),
    DType: to_dtype,
    np.dtype: to_dtype,
    Scalar: to_scalar,
    IntArray: to_int_array,
    Key: to_key,
}
