"""`np.fft`, `np.convolve` and `np.correlate`."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from opscope.core.errors import InvalidArgumentError
from opscope.ops import shapes, signals
from opscope.ops.creation import arange
from opscope.ops.definition import Op
from opscope.ops.matrices import conjugated
from opscope.protocol.handle import as_array
from opscope.protocol.operands import larger, lifted, smaller
from opscope.protocol.table import implements

Transform = Callable[..., Any]


def _scaling(norm: str | None) -> str:
    if norm is not None and norm not in signals.OPPOSITE:
        raise InvalidArgumentError(f'norm is "backward", "ortho" or "forward", not {norm!r}.')
    return norm or "backward"


def _along_one_axis(op: Op) -> Transform:
    @implements(getattr(np.fft, op.name))
    def transform(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
        a = as_array(a)
        settings = {} if n is None else {"n": n}
        settings |= {} if _scaling(norm) == "backward" else {"norm": norm}
        if normalize_axis_index(axis, a.ndim) == a.ndim - 1:
            return op(a, **settings)
        return shapes.swapaxes(op(shapes.swapaxes(a, first=axis), **settings), first=axis)

    return transform


fft, ifft, rfft, irfft = map(
    _along_one_axis, (signals.fft, signals.ifft, signals.rfft, signals.irfft)
)


@implements(np.fft.hfft)
def _hfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    return irfft(np.conj(as_array(a)), n, axis, signals.OPPOSITE[_scaling(norm)])


@implements(np.fft.ihfft)
def _ihfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    return np.conj(rfft(a, n, axis, signals.OPPOSITE[_scaling(norm)]))


def _along_axes(name: str, last: Transform, others: Transform) -> None:
    """A transform over several axes is one along each. Only the last is cut in half, if any."""

    @implements(getattr(np.fft, f"{name}n"))
    def transform(a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
        a = as_array(a)
        axes = list(range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes)
        if s is not None and len(s) != len(axes):
            raise InvalidArgumentError(f"s has {len(s)} sizes, but there are {len(axes)} axes.")
        if not axes and last is not others:
            return NotImplemented
        steps = []
        for position, axis in enumerate(axes):
            n = None if s is None else s[position]
            # Of an axis that is named twice, `rfft` has left only half by the second time.
            is_halved = s is None and last is rfft and (axis - axes[-1]) % a.ndim == 0
            if (is_halved and position < len(axes) - 1) or (isinstance(n, Integral) and n == -1):
                n = a.shape[axis]
            steps.append((last if position == len(axes) - 1 else others, n, axis))
        # The step from or to real numbers must be the one that meets them.
        for step, n, axis in steps if last is irfft else reversed(steps):
            a = step(a, n, axis, norm)
        return a

    @implements(getattr(np.fft, f"{name}2"))
    def transform2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Any:
        return transform(a, s, axes, norm)


_along_axes("fft", fft, fft)
_along_axes("ifft", ifft, ifft)
_along_axes("rfft", rfft, fft)
_along_axes("irfft", irfft, ifft)


def _shifted(x: Any, axes: Any, direction: int) -> Any:
    result = x = as_array(x).copy("K")
    for axis in range(x.ndim) if axes is None else np.atleast_1d(axes).tolist():
        result = np.roll(result, direction * (x.shape[axis] // 2), axis)
    return result


implements(np.fft.fftshift)(lambda x, axes=None: _shifted(x, axes, 1))
implements(np.fft.ifftshift)(lambda x, axes=None: _shifted(x, axes, -1))


@implements(np.fft.fftfreq)
def _fftfreq(n: Any, d: Any = 1.0) -> Any:
    """Only capture comes here, when a run decides `n` or `d`."""
    return ((arange(stop=n) + n // 2) % n - n // 2) * _resolution(n, d)


implements(np.fft.rfftfreq)(lambda n, d=1.0: arange(stop=n // 2 + 1) * _resolution(n, d))


def _resolution(n: Any, d: Any) -> Any:
    return 1.0 / (as_array(n).item() * d)


def _slid(a: Any, v: Any, mode: Any, leans_right: Any = False) -> Any:
    mode = {0: "valid", 1: "same", 2: "full"}.get(mode, mode)
    if mode not in ("valid", "same", "full"):
        raise InvalidArgumentError(f'mode is "valid", "same" or "full", not {mode!r}.')
    result = signals.convolve(a, v, full=mode != "valid")
    if mode != "same":
        return result
    start = (smaller(a.shape[0], v.shape[0]) - 1 + leans_right) // 2
    return result[start : start + larger(a.shape[0], v.shape[0])]


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = map(np.atleast_1d, lifted(a, v))
    return _slid(a, v, mode)


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = lifted(a, v)
    if a.ndim != 1 or v.ndim != 1:
        return NotImplemented
    return _slid(a, conjugated(v[::-1]), mode, leans_right=v.shape[0] > a.shape[0])
