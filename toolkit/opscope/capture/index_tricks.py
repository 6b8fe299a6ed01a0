"""`np.r_`, `np.c_`, `np.mgrid` and `np.ogrid` during capture.

These are functions that are called with square brackets, so that an argument can be a slice:
`np.r_[0:3, x]`. NumPy offers no way to take them over, so the rewritten source passes each one
through `assigning.indexed`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opscope.capture.applying import holds_unknown
from opscope.capture.numpy_calls import call_numpy, handles_in
from opscope.capture.values import Captured
from opscope.core.dtypes import is_complex
from opscope.core.errors import CaptureError
from opscope.protocol.arranging import at_least
from opscope.protocol.handle import as_array
from opscope.protocol.operands import in_dtype, is_python_number


def index_trick(thing: Any) -> Callable[[Any], Any] | None:
    """Return what `thing[key]` should call, if it is one of the four."""
    if (build := _BUILDERS.get(id(thing))) is None:
        return None
    return lambda key: handles_in(build(key) if holds_unknown(key) else thing[_plain(key)])


def _plain(key: Any) -> Any:
    if isinstance(key, slice):
        return slice(*_plain((key.start, key.stop, key.step)))
    if isinstance(key, list | tuple):
        return (tuple if isinstance(key, tuple) else list)(map(_plain, key))
    return key.numpy()[()] if isinstance(key, Captured) else key


def _bounds(part: slice) -> tuple[Any, Any, Any]:
    return 0 if part.start is None else part.start, part.stop, 1 if part.step is None else part.step


def _steps(start: Any, stop: Any, step: Any) -> Any:
    """An imaginary step is a number of points: `0:1:5j` has five, and includes its end."""
    if is_complex(as_array(step).dtype):
        count = abs(step).astype("int64") if isinstance(step, Captured) else int(abs(step))
        return call_numpy(np.linspace, start, stop, count)
    return call_numpy(np.arange, start, stop, step)


def _joined(axis: int, rank: int, first_axis: int, key: Any) -> Any:
    """Each part gets at least `rank` axes, of which its own begin at `first_axis`."""
    parts = list(key) if isinstance(key, tuple) else [key]
    if isinstance(parts[0], str):  # as in "0,2,0", which sets those three numbers
        if parts[0] in ("r", "c"):
            raise CaptureError("np.matrix cannot be captured. Leave out the 'r' or 'c'.")
        given = [int(each) for each in parts.pop(0).split(",")]
        axis, rank, first_axis = [*given, *(axis, rank, first_axis)[len(given) :]]
    parts = [_steps(*_bounds(each)) if isinstance(each, slice) else each for each in parts]
    dtype = np.result_type(*(each if is_python_number(each) else as_array(each) for each in parts))

    def shaped(part: Any) -> Any:
        array = in_dtype(part, dtype)
        missing = max(rank - array.ndim, 0)
        before = first_axis + missing + 1 if first_axis < 0 else first_axis
        own = range(missing, missing + array.ndim)
        moved = range(before, before + array.ndim) if missing else own
        return np.moveaxis(at_least(rank, array), own, moved)

    return np.concatenate([shaped(each) for each in parts], axis)


def _grid(is_sparse: bool, key: Any) -> Any:
    if not isinstance(key, tuple):
        return _steps(*_bounds(key))
    slices = [_bounds(each) for each in key]
    numbers = [abs(x) if i == 2 else x for each in slices for i, x in enumerate(each)]
    dtype = np.result_type(0, *numbers)
    vectors = [_steps(*each).astype(dtype) for each in slices]
    grids = np.meshgrid(*vectors, sparse=is_sparse, indexing="ij")
    return grids if is_sparse else np.stack(grids)


_BUILDERS: dict[int, Callable[[Any], Any]] = {
    id(np.r_): partial(_joined, 0, 1, -1),
    id(np.c_): partial(_joined, -1, 2, 0),
    id(np.mgrid): partial(_grid, False),
    id(np.ogrid): partial(_grid, True),
}
