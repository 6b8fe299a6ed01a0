"""Where CuPy differs from NumPy, which is the specification.

Each difference is mended here, or the op loses its `cuda` kernel for those dtypes and falls back to
the host, with copies that a trace shows. docs/places.md lists the few that remain.
"""

import functools
import importlib
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from opscope.core.dtypes import ALL_DTYPES, COMPLEX, FLOATS, INTEGERS, DType
from opscope.core.layout import Layout
from opscope.core.payloads import Array
from opscope.dispatch.attributes import Key
from opscope.dispatch.keys import KernelKey
from opscope.dispatch.registry import Kernel, kernel_op, register_kernel
from opscope.ir.opdef import Kind
from opscope.ops.definition import Namespace
from opscope.ops.gathering import filled_key, last_writes
from opscope.ops.linalg import SOLVABLE

_SIGNED = [each for each in INTEGERS if np.issubdtype(each, np.signedinteger)]
_UNSIGNED = [each for each in INTEGERS if each not in _SIGNED]
_NOT_FLOATS = [each for each in ALL_DTYPES if each not in FLOATS]

LACKING: list[tuple[str, Iterable[DType]]] = [
    ("clip logical_and logical_or logical_xor logical_not", COMPLEX),
    ("arange", _UNSIGNED),  # it refuses a step that is negative
    ("scatter_add take_grad take_along_axis_grad pad_grad", _NOT_FLOATS),  # for want of `add.at`
]

for _names, _dtypes in LACKING:
    for _name, _dtype in itertools.product(_names.split(), _dtypes):
        del kernel_op(_name).kernels[KernelKey("cuda", Layout.ANY, _dtype)]


def _elementwise(name: str, dtypes: Iterable[DType]) -> Callable[[Kernel], Kernel]:
    """Register a function of the inputs alone, with the `out` that the in-place pass may add."""
    count = kernel_op(name).signature.input_count

    def register(function: Kernel) -> Kernel:
        @register_kernel(name, "cuda", dtypes)
        @functools.wraps(function)
        def kernel(xp: Namespace, *slots: Array) -> Array:
            result, out = function(xp, *slots[:count]), (*slots, None)[count]
            if out is None:
                return result
            out[...] = result
            return out

        return kernel

    return register


def _divmod(xp: Namespace, x: Array, y: Array) -> tuple[Array, Array]:
    """CuPy floors the rounded quotient, so for it `1.0 // 0.1` is 10, and `5 % inf` is NaN.

    `fmod` is exact, so both results are best worked out from that.
    """
    dtype, wide = x.dtype, np.promote_types(x.dtype, "float32")
    x, y = x.astype(wide, copy=False), y.astype(wide, copy=False)
    rest, rounded, zero = xp.fmod(x, y), x / y, xp.zeros((), wide)
    is_short = (rest != 0) & ((rest < 0) != (y < 0))  # the remainder must have the sign of y
    whole = (x - rest) / y - is_short
    quotient = xp.floor(whole) + (whole - xp.floor(whole) > 0.5)
    quotient = xp.where(y == 0, rounded, xp.where(whole == 0, xp.copysign(zero, rounded), quotient))
    rest = xp.where(rest == 0, xp.copysign(zero, y), xp.where(is_short, rest + y, rest))
    return quotient.astype(dtype, copy=False), rest.astype(dtype, copy=False)


@_elementwise("floor_divide", FLOATS)
def floor_divide(xp: Namespace, x: Array, y: Array) -> Array:
    return _divmod(xp, x, y)[0]


@_elementwise("remainder", FLOATS)
def remainder(xp: Namespace, x: Array, y: Array) -> Array:
    return _divmod(xp, x, y)[1]


@_elementwise("fmod", INTEGERS)
def fmod(xp: Namespace, x: Array, y: Array) -> Array:
    """CuPy's goes through float64, which rounds an integer above 2**53."""
    rest = xp.remainder(x, y)
    return xp.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


@_elementwise("power", _SIGNED)
def power(xp: Namespace, x: Array, y: Array) -> Array:
    """CuPy would give 0 for `2 ** -1`. Like a check of indices, this one waits for the device."""
    if x.size and (y < 0).any():
        raise ValueError("Integers to negative integer powers are not allowed.")
    return xp.power(x, y)


@_elementwise("left_shift", INTEGERS)
def left_shift(xp: Namespace, x: Array, y: Array) -> Array:
    """C leaves open what a shift by the whole width or more gives. In NumPy every bit is lost."""
    return xp.where((y < 0) | (y >= 8 * x.itemsize), xp.zeros((), x.dtype), x << y)


@_elementwise("right_shift", INTEGERS)
def right_shift(xp: Namespace, x: Array, y: Array) -> Array:
    return xp.where((y < 0) | (y >= 8 * x.itemsize), -(x < 0).astype(x.dtype), x >> y)


@_elementwise("clip", FLOATS)
def clip(xp: Namespace, x: Array, low: Array, high: Array) -> Array:
    """CuPy's own ignores a bound that is NaN."""
    return xp.minimum(xp.maximum(x, low), high)


@register_kernel("scatter", "cuda", ALL_DTYPES)
def scatter(
    xp: Namespace, x: Array, value: Array, indices: list[Array], out: Array = None, *, key: Key
) -> Array:
    """On a GPU, any of several writes to one element may win. So all of them write the last one."""
    where, result = filled_key(xp, x.shape, indices, key), xp.array(x) if out is None else out
    writes, lasting = last_writes(xp, x.shape, where)
    values = xp.empty(writes.shape, x.dtype)
    values[...] = value
    result[where] = values.ravel()[lasting]
    return result


@register_kernel("solve", "cuda", SOLVABLE)
def solve(xp: Namespace, a: Array, b: Array) -> Array:
    """CuPy broadcasts no batches, and unless it is asked to, notices no singular matrix."""
    batch = kernel_op("solve").shape_rule(a.shape, b.shape)[:-2]
    a, b = (xp.broadcast_to(each, batch + each.shape[-2:]) for each in (a, b))
    if not a.size:
        return xp.empty(b.shape, b.dtype)
    if not b.size:  # there is nothing to solve for, but NumPy still objects to a singular matrix
        return solve(xp, a, a)[..., :0]
    try:
        with importlib.import_module("cupyx").errstate(linalg="raise"):
            return xp.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError("Singular matrix") from None


@register_kernel("erf", "cuda", FLOATS)
def erf(xp: Namespace, x: Array) -> Array:
    return importlib.import_module("cupyx.scipy.special").erf(x).astype(x.dtype, copy=False)


def _allow_single_numbers(name: str) -> None:
    """NumPy lets these ops work along axis 0 or -1 of a 0-d array, as if it were a vector."""
    definition = kernel_op(name)

    @register_kernel(name, "cuda", {key.dtype for key in definition.kernels})
    @functools.wraps(definition.kernel)
    def kernel(xp: Namespace, x: Array, **attributes: Any) -> Array:
        if x.ndim or attributes["axis"] not in (0, -1, (0,), (-1,)):
            return definition.kernel(xp, x, **attributes)
        result = definition.kernel(xp, x.reshape(1), **attributes)
        return result.reshape(()) if definition.kind is Kind.REDUCTION else result


for _name in ("sum", "argmax", "argmin", "cumsum", "argsort"):
    _allow_single_numbers(_name)
