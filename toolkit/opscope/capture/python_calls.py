"""Python's built-ins and `math`, where an argument is a captured value."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opscope.capture import counting
from opscope.capture.branches import choose, not_, truth
from opscope.capture.counting import Counted, needs_counting
from opscope.capture.inputs import OpenTexts
from opscope.capture.lists import LocalList, plain_model
from opscope.capture.numbers import as_python_number, is_weak, python_type_of
from opscope.capture.purposes import CALL
from opscope.capture.values import Captured
from opscope.core.dtypes import is_bool, is_float
from opscope.core.errors import CaptureError
from opscope.ops.python_numbers import require
from opscope.ops.strings import strings_length


def _len(thing: Any) -> Any:
    if isinstance(thing, LocalList):
        return thing.length()
    if isinstance(thing, OpenTexts):
        return as_python_number(strings_length(thing.handle))
    if isinstance(thing, Counted):
        return choose(thing.length > 0, lambda: thing.length, lambda: 0, CALL)
    return thing.shape[0] if isinstance(thing, Captured) and thing.ndim else len(thing)


def _type(thing: Any) -> Any:
    """The type that the value would have if the function ran in NumPy."""
    if isinstance(thing, OpenTexts):
        return thing.kind
    if not isinstance(thing, Captured):
        return type(plain_model(thing))
    if thing._is_scalar is None or thing.unsure is not None:
        raise CaptureError("The Python type of this value depends on a tensor condition.")
    if thing.weak:
        return python_type_of(thing.dtype)
    return thing.dtype.type if thing._is_scalar else np.ndarray


def _isinstance(thing: Any, kinds: Any) -> bool:
    if isinstance(thing, Captured | OpenTexts):
        return issubclass(_type(thing), kinds)
    return isinstance(thing, kinds)


def _isscalar(thing: Any) -> Any:
    return thing._is_scalar if isinstance(thing, Captured) else np.isscalar(thing)


def _int(x: Any) -> Any:
    """A cast would turn NaN, or a float beyond int64, into an arbitrary integer."""
    if is_float(x.dtype):
        x = as_python_number(x, float)
        x = require(x, condition=abs(x) < 2.0**63, message="this float does not fit an int64")
    return as_python_number(x, int)


def _rounding(function: Any) -> Callable[[Any], Any]:
    return lambda x: _int(function(x) if is_float(x.dtype) else x)


def _round(x: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _rounding(np.rint)(x)
    return as_python_number(np.round(x, ndigits)) if is_weak(x) else np.round(x, ndigits)


def _whole(things: Any) -> Any:
    """Return the things as one array if only a run knows how many there are, or else None."""
    if isinstance(things, Counted) or not needs_counting(things):
        return None
    return things.joined("stack", 0) if isinstance(things, LocalList) else things


def _like_items(result: Any, things: Any) -> Any:
    growing = getattr(things, "growing", None)
    return as_python_number(result) if growing and growing.item.weak else result


def _sum(things: Any, start: Any = 0) -> Any:
    if (growing := getattr(things, "growing", None)) and growing.item.type.size is not None:
        zeros = np.zeros(growing.item.type.shape, growing.item.type.dtype)
        things = things + [zeros.item() if growing.item.weak else zeros[()]]  # it may be empty
    whole = _whole(things)
    if whole is None:
        return sum(things, start)
    dtype = None if is_bool(whole.dtype) else whole.dtype
    return start + _like_items(whole.sum(0, dtype), things)


def _extreme(builtin: Any, beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """`min` or `max`."""

    def extreme(*things: Any, key: Any = None, **default: Any) -> Any:
        items = things[0] if len(things) == 1 else things
        if default and needs_counting(items):
            otherwise = functools.partial(builtin, (), **default)
            return choose(_len(items) > 0, lambda: extreme(items, key=key), otherwise, CALL)
        if (whole := _whole(items)) is not None and whole.ndim == 1:
            return _like_items(whole[_position_of_extreme(builtin.__name__, whole, key)], items)
        score = key or (lambda thing: thing)

        def better(best: Any, other: Any) -> Any:
            return choose(beats(score(other), score(best)), lambda: other, lambda: best, CALL)

        items = list(items)
        return functools.reduce(better, items) if items else builtin(items, **default)

    return extreme


def _position_of_extreme(name: str, array: Any, key: Any) -> Any:
    if key is not None:
        raise CaptureError(
            f"{name} cannot take a key here, because a tensor decides how many items there are. "
            f"Put the keys in an array, and use np.arg{name}."
        )
    if is_float(array.dtype):  # for Python a NaN wins only if it is first, and for NumPy always
        array = np.where(np.isnan(array), array[0], array)
    return getattr(np, f"arg{name}")(array)


def _any(things: Any) -> Any:
    if (whole := _whole(things)) is not None and whole.ndim == 1:
        return truth(whole.any())
    found = False
    for thing in things:
        found = found | truth(thing)
        if found is True:
            break
    return found


def _all(things: Any) -> Any:
    if (whole := _whole(things)) is not None and whole.ndim == 1:
        return truth(whole.all())
    return not_(_any(map(not_, things)))


def _if_counted(builtin: Any, counted: Any) -> Callable[..., Any]:
    def call(*things: Any, **keywords: Any) -> Any:
        return (counted if any(map(needs_counting, things)) else builtin)(*things, **keywords)

    return call


def _count(start: Any = 0, step: Any = 1) -> Counted:
    return Counted(None, lambda position: start + position * step)


# These are used whatever their arguments are.
ALWAYS: dict[Any, Callable[..., Any]] = {
    len: _len,
    isinstance: _isinstance,
    type: lambda *things: _type(*things) if len(things) == 1 else type(*things),
    bool: lambda thing=False: truth(thing),
    sum: _sum,
    min: _extreme(min, lambda a, b: a < b),
    max: _extreme(max, lambda a, b: a > b),
    any: _any,
    all: _all,
    enumerate: _if_counted(enumerate, counting.counted_enumerate),
    zip: _if_counted(zip, counting.counted_zip),
    reversed: _if_counted(reversed, counting.counted_reversed),
    itertools.count: _count,
    np.isscalar: _isscalar,
}


def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    a, b = as_python_number(a, float), as_python_number(b, float)
    tolerance = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return truth((a == b) | (np.isfinite(a - b) & (abs(a - b) <= tolerance)))


def _hypot(*sides: Any) -> Any:
    return functools.reduce(np.hypot, sides[1:], abs(sides[0]))


_ALWAYS_DEFINED = (np.tanh, np.arctan, np.arctan2, np.fabs, np.cbrt, np.sin, np.cos, _hypot)


def _math(function: Any) -> Callable[..., Any]:
    def call(*numbers: Any) -> Any:
        floats = [as_python_number(each, float) for each in numbers]
        value = function(*floats)
        if is_float(value.dtype) and function not in _ALWAYS_DEFINED:
            # math raises where NumPy makes a NaN or an infinity that was not among its inputs.
            is_fine = np.isfinite(value)
            for each in floats:
                is_fine = is_fine | np.isnan(each) | (np.isinf(each) & np.isinf(value))
            value = require(value, condition=is_fine, message="math domain or range error")
        return as_python_number(value)

    return call


_SAME_NAME = (
    "sqrt cbrt exp expm1 log2 log10 log1p sin cos tan sinh cosh tanh fabs fmod isnan isinf isfinite"
)
_OTHER_NAME = {
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "atan2": "arctan2",
    "pow": "power",
}

# These are used if an argument is known only when the program runs.
ON_UNKNOWNS: dict[Any, Callable[..., Any]] = {
    int: _int,
    float: lambda x: as_python_number(x, float),
    complex: lambda real, imag=0: as_python_number(real, complex) + 1j * as_python_number(imag),
    round: _round,
    math.isclose: _isclose,
    math.hypot: _math(_hypot),
    math.radians: lambda x: as_python_number(x, float) * (math.pi / 180),
    math.degrees: lambda x: as_python_number(x, float) * (180 / math.pi),
    range: counting.counted_range,
    math.log: _math(lambda x, *base: np.log(x) / np.log(*base) if base else np.log(x)),
    **{getattr(math, name): _math(getattr(np, name)) for name in _SAME_NAME.split()},
    **{getattr(math, name): _math(getattr(np, ours)) for name, ours in _OTHER_NAME.items()},
    **{getattr(math, name): _rounding(getattr(np, name)) for name in ("floor", "ceil", "trunc")},
}
