"""Small steps that many of NumPy's functions begin with.

Under capture, a size in `a.shape` is a handle if only a run can tell it. The functions of this
folder therefore never call `int`, `len` or `range` on a size. They compute with it, and use
`positions` for `np.arange` and `checked` for `if ...: raise`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from opscope.core.dtypes import as_dtype, is_bool, is_inexact, is_number
from opscope.core.errors import InvalidArgumentError, InvalidTypeError, OutOfRangeError
from opscope.devices.subclasses import refuse_subclass
from opscope.ir.program import substitute
from opscope.ops import creation, shapes
from opscope.ops.definition import leader
from opscope.ops.joining import stack
from opscope.ops.python_numbers import require
from opscope.protocol.handle import Handle, as_array, holds_handle


def lifted(*things: Any) -> list[Any]:
    """Make every thing a handle if one is, since a plain array cannot be indexed by a handle."""
    arrays = [None if each is None else as_array(each) for each in things]
    first = leader(*arrays)
    return [each if each is None or first is None else first._lift(each) for each in arrays]


def is_python_number(thing: Any) -> bool:
    """Does it take its dtype from the arrays that it meets? It may be a captured one."""
    return is_number(thing) or (isinstance(thing, Handle) and getattr(thing, "weak", False))


def in_dtype(thing: Any, dtype: Any) -> Any:
    """`np.asarray(thing, dtype)`: an array is cast, but a Python number must fit, in a list too."""
    if dtype is None:
        return as_array(thing)
    if isinstance(thing, Handle):
        return as_array(thing).astype(dtype, copy=False)
    if holds_handle(thing):
        return stack([in_dtype(each, dtype) for each in thing])
    refuse_subclass(thing)
    try:
        return np.asarray(thing, as_dtype(dtype))
    except (OverflowError, TypeError) as error:
        kind = InvalidTypeError if isinstance(error, TypeError) else OutOfRangeError
        raise kind(f"This cannot be made an array of {dtype}: {error}") from None


def inexact(thing: Any) -> Any:
    array = as_array(thing)
    return array if is_inexact(array.dtype) else array.astype("float64")


def as_mask(where: Any) -> Any:
    """The `where=` of a function. Numbers in a list count as bools, and those in an array don't."""
    if isinstance(where, Handle | np.ndarray) and not is_bool(where.dtype):
        raise InvalidTypeError(f"where= takes an array of bools, and not of {where.dtype}.")
    return in_dtype(where, bool)


def as_result(result: Any, is_scalar: bool = False) -> Any:
    """An op gives a scalar if its result has no axes, where many functions give a 0-d array."""
    if not isinstance(result, Handle):
        return np.array(result)
    result = result._as_numpy_type()._frozen()
    result._is_scalar = is_scalar and result._type.shape == ()
    return result


def as_int(number: Any) -> Any:
    """A size or a shift may come in any integer dtype. In uint8, minus 1 would be 255."""
    return in_dtype(number, "int64") if isinstance(number, Handle) else int(number)


def sizes_in(shape: Any) -> list[Any]:
    is_one = not isinstance(shape, list | tuple) and np.ndim(shape) == 0
    return [shape] if is_one else list(shape)


def positions(stop: Any, beside: Any = None, start: Any = 0) -> Any:
    """`np.arange(start, stop)`, as a handle of the same kind as `beside`."""
    if holds_handle([start, stop]):
        return creation.arange(start=start, stop=stop)
    return lifted(np.arange(start, stop, dtype="int64"), beside)[0]


def larger(a: Any, b: Any) -> Any:
    """`max`, for sizes. Python numbers stay Python numbers, captured or not."""
    return a + (b - a) * (b > a)


def smaller(a: Any, b: Any) -> Any:
    return a + (b - a) * (b < a)


def checked(
    result: Any, condition: Any, message: str, error: type[Exception] = InvalidArgumentError
) -> Any:
    """Return the result if the condition holds. Under capture, it may be the run that fails."""
    if isinstance(condition, Handle):
        return require(result, condition=condition, message=message)
    if not condition:
        raise error(f"{message[0].upper()}{message[1:]}.")
    return result


def along(a: Any, axis: int, part: Any) -> Any:
    """`a[part]`, on any axis."""
    return a[(slice(None),) * normalize_axis_index(axis, a.ndim) + (part,)]


def has_data(thing: Any) -> bool:
    return not isinstance(thing, Handle) or thing._has_data


def known_shape(a: Any) -> Any:
    """`a.shape`, but with None for what only a run can tell."""
    return a._type.shape if isinstance(a, Handle) else a.shape


def is_single(a: Any) -> bool:
    """Is it certain that it has no axes? A Symbol's rank may be unknown."""
    return bool(known_shape(a) == ())


def with_axis(a: Any, axis: Any) -> tuple[Any, Any]:
    """`axis=None` means along all elements in a row. A single number counts as such a row too."""
    a = as_array(a)
    return (np.ravel(a), axis or 0) if axis is None or is_single(a) else (a, axis)


def axes_of(a: Any, axis: Any) -> tuple[int, ...]:
    return normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)


def merged(a: Any, axis: Any) -> Any:
    """Move the axes to the end and make them one, so that a reduction has only that to go along."""
    axes = axes_of(a, axis)
    if not axes:
        return shapes.expand_dims(a, axis=-1)
    order = [each for each in range(a.ndim) if each not in axes] + sorted(axes)
    a = a if order == sorted(order) else shapes.transpose(a, axes=order)
    return a if len(axes) == 1 else shapes.flatten(a, start=-len(axes))


def miniature(x: Any) -> Any:
    """An array of this rank and dtype, with the single element 1."""
    return np.ones((1,) * x.ndim, x.dtype)


def stand_in(thing: Any) -> Any:
    """Replace each handle by a plain one of the same dtype and rank, with the single element 1."""

    def one(handle: Any) -> Any:
        array = np.ones((1,) * len(handle._type.shape or ()), handle.dtype)
        return array.item() if is_python_number(handle) else array[()]

    return substitute(thing, holds_handle, one) if holds_handle(thing) else thing


def result_dtype(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Rehearse a call on stand-ins. NumPy then names the result's dtype, or refuses the inputs'."""
    named = {name: stand_in(each) for name, each in keywords.items()}
    with np.errstate(all="ignore"):
        return np.asarray(function(*map(stand_in, arguments), **named)).dtype
