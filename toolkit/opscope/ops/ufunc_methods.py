"""The methods `accumulate` and `at`, which every ufunc has. Each is one op that names the ufunc.

`np.cumprod(x)` is `accumulate(%x, ufunc="multiply", axis=0)`. Sums are so common that they have ops
of their own, `cumsum` and `scatter_add`, with simpler gradients and kernels on more devices.
"""

from typing import Any

import numpy as np

from opscope.core.dtypes import is_integer
from opscope.core.errors import GradientError
from opscope.core.payloads import Array
from opscope.dispatch.attributes import Key
from opscope.dispatch.registry import Dtypes
from opscope.ir.opdef import OPS
from opscope.ops.definition import HOST_ONLY, Namespace, define
from opscope.ops.gathering import filled_key, gather, scatter_add
from opscope.ops.indexing import setitem
from opscope.ops.like import broadcast_like, sum_like, zeros_like
from opscope.ops.reductions import recurrence
from opscope.ops.rules import along_an_axis, same_shape
from opscope.ops.selection import where
from opscope.ops.shapes import swapaxes


def _ufunc_named(name: str) -> np.ufunc:
    ufunc = getattr(np, name, None)
    if not isinstance(ufunc, np.ufunc) or ufunc.nout != 1 or ufunc.signature:
        raise TypeError(f"{name} is no elementwise ufunc with one result")
    return ufunc


def _accumulate_dtypes(x: Any, *, ufunc: str, **attributes: Any) -> Dtypes:
    _ufunc_named(ufunc)
    return Dtypes([np.dtype(x)], np.dtype(x))


@define(dtype=_accumulate_dtypes, shape=along_an_axis, backends=HOST_ONLY)
def accumulate(xp: Namespace, x: Array, *, ufunc: str, axis: int = 0) -> Array:
    """`y[0] = x[0]`, and `y[i] = ufunc(y[i - 1], x[i])`, along the axis and in the dtype of `x`."""
    return _ufunc_named(ufunc).accumulate(x, axis, x.dtype)


def _accumulate_gradient(g: Any, y: Any, x: Any, *, ufunc: str, axis: Any) -> Any:
    """The chain rule through every step, with the ufunc's own two rules. Nothing is divided.

    `y[i]` gets its own gradient, and what comes back from `y[i + 1]` times that step's slope.
    """
    rules = OPS[ufunc].gradients if ufunc in OPS else None
    if not rules or rules[0] is None or rules[1] is None:
        raise GradientError(f"opscope has no gradient for np.{ufunc}.accumulate or .reduce.")
    g, y, x = (swapaxes(each, first=0, second=axis) for each in (g, y, x))
    steps, later = (y[1:], y[:-1], x[1:]), [slice(1, None)]
    slopes = setitem(zeros_like(y), rules[0](zeros_like(y[1:]) + 1, *steps), key=later)
    g = g + recurrence(slopes, slopes * g, axis=0, start=0, backwards=True)
    return swapaxes(setitem(g, rules[1](g[1:], *steps), key=later), first=0, second=axis)


accumulate.gradient(_accumulate_gradient)


def _at_dtypes(x: Any, indices: Any, value: Any, *, ufunc: str, key: Key) -> Dtypes:
    """Nothing is cast. Each step is computed in the ufunc's own dtype, and then cast back."""
    if not all(is_integer(np.dtype(each)) for each in indices):
        raise TypeError("its indices must be integers")
    _ufunc_named(ufunc).resolve_dtypes((x, None) if value is None else (x, value, None))
    return Dtypes([x, None, None], x)


@define(dtype=_at_dtypes, shape=same_shape, backends=HOST_ONLY)
def scatter_with(
    xp: Namespace, x: Array, indices: list[Array], value: Array = None, *, ufunc: str, key: Key
) -> Array:
    """A copy of `x` after `ufunc.at(x, key, value)`, which applies a repeated index each time."""
    result, values = xp.array(x), () if value is None else (value,)
    _ufunc_named(ufunc).at(result, filled_key(xp, x.shape, indices, key), *values)
    return result


def _at_gradients(g: Any, y: Any, x: Any, at: Any, value: Any, ufunc: str, key: Any) -> Any:
    """Return the gradient of `x`, and that of each update."""

    def picked(array: Any) -> Any:
        return gather(array, at, key=key)

    def summed(updates: Any) -> Any:
        return scatter_add(zeros_like(x), updates, at, key=key)

    def applied_to_ones(values: Any) -> Any:
        return scatter_with(zeros_like(x) + 1, at, values, ufunc=ufunc, key=key)

    if ufunc in ("add", "subtract"):
        return g, picked(g if ufunc == "add" else -g)
    if ufunc in ("maximum", "minimum", "fmax", "fmin"):  # all that equal the extreme share
        winners = value.astype(y.dtype) == picked(y)
        share = g / np.maximum(summed(winners) + (x == y), 1)
        return where(x == y, share, 0), where(winners, picked(share), 0)
    if ufunc == "logaddexp":
        return g * np.exp(x - y), picked(g) * np.exp(value - picked(y))
    if ufunc == "divide":
        return g * applied_to_ones(value), -picked(g * y) / value
    if ufunc == "multiply":  # the product of the other factors, with no division by a zero
        is_zero = broadcast_like(value == 0, picked(y))
        factors = where(is_zero, 1, value)
        others = picked(g * x * applied_to_ones(factors)) / factors
        # Another factor that is zero is multiplied in as it is, since it has a slope of its own.
        zeros, count = where(is_zero, value, 0), picked(summed(is_zero)) - is_zero
        zero = where(count == 1, picked(summed(zeros)) - zeros, count == 0)
        return g * applied_to_ones(value), others * zero
    raise GradientError(f"opscope has no gradient for np.{ufunc}.at.")


scatter_with.gradient(
    lambda *given, **settings: _at_gradients(*given, **settings)[0],
    None,
    lambda *given, **settings: sum_like(_at_gradients(*given, **settings)[1], given[-1]),
)
