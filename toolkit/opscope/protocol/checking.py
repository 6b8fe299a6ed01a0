"""Check a call's arguments as NumPy does, though their sizes may be known only in a run."""

from typing import Any

import numpy as np

from opscope.core.errors import InvalidArgumentError, OpscopeError
from opscope.ops.definition import leader
from opscope.ops.python_numbers import require
from opscope.protocol.handle import Handle, as_array


def as_handles(*things: Any) -> list[Any]:
    """Return all as handles of one kind. None stays None."""
    arrays = [None if thing is None else as_array(thing) for thing in things]
    first = leader(arrays)
    if first is None:
        return arrays
    return [x if x is None or isinstance(x, Handle) else first._lift(np.asarray(x)) for x in arrays]


def expect(
    x: Any, condition: Any, message: str, error: type[OpscopeError] = InvalidArgumentError
) -> Any:
    """Return `x` if the condition holds. One that only a run can tell is checked by that run."""
    if isinstance(condition, Handle):
        return require(x, condition=condition, message=message)
    if not condition:
        raise error(message)
    return x


def miniature(x: Any) -> Any:
    """One element, with this rank and dtype. On such, NumPy shows its errors and result dtypes."""
    return np.ones((1,) * x.ndim, x.dtype)


def smaller(first: Any, second: Any) -> Any:
    """`min` of two sizes. Python's own would need their values."""
    return first + (second - first) * (second < first)


def larger(first: Any, second: Any) -> Any:
    return first + second - smaller(first, second)
