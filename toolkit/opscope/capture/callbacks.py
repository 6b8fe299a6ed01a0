"""NumPy's functions that call one of the user's. That one is rewritten too."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from opscope.capture.calls import NEED_CAPTURE, call
from opscope.capture.loops import built, for_
from opscope.capture.numpy_calls import call_numpy
from opscope.protocol.arranging import with_results_at


def _apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    """If only a run knows how many vectors there are, they become the trips of a loop."""
    function, arr = call(func1d), call_numpy(np.asarray, arr)
    axis = normalize_axis_index(axis, arr.ndim)
    outer = [*arr.shape[:axis], *arr.shape[axis + 1 :]]
    if all(isinstance(size, int) for size in outer):
        return np.apply_along_axis(function, axis, arr, *args, **kwargs)

    def on_each(vectors: Any) -> Any:
        if vectors.ndim == 1:
            return call_numpy(np.asarray, function(vectors, *args, **kwargs))
        results = built(lambda append: for_(vectors, "", lambda each: append(on_each(each))))
        return call_numpy(np.stack, results)

    return with_results_at(on_each(np.moveaxis(arr, axis, -1)), len(outer), axis)


def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    pieces = [call(each) if callable(each) else each for each in funclist]
    return call_numpy(np.piecewise, call_numpy(np.asarray, x), condlist, pieces, *args, **kw)


NEED_CAPTURE[np.apply_along_axis] = _apply_along_axis
NEED_CAPTURE[np.apply_over_axes] = lambda func, a, axes: call_numpy(
    np.apply_over_axes, call(func), call_numpy(np.asarray, a), axes
)
NEED_CAPTURE[np.piecewise] = _piecewise
