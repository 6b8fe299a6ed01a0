"""Rules for Fourier transforms and the mel scale.

ONNX keeps complex numbers in a last axis: of size 2, or of size 1 if the imaginary part is zero.
"""

from typing import Any

import numpy as np

from opscope.core.dtypes import FLOAT64, INT64, DType, is_complex
from opscope.formats.emitter import Emitter, rank, size_on
from opscope.formats.onnx.rules.table import rule
from opscope.formats.onnx.tensors import DTYPES
from opscope.ir.program import Value


@rule("DFT")
def fourier_transform(
    b: Emitter,
    x: Value,
    length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Any:
    """Our transforms work on the last axis, so the one in question is swapped there and back."""
    position = _without_last(b, b.integer(axis) if axis else -2)

    def swapped(y: Value) -> Any:
        is_last = position in (-1, (rank(y) or 0) - 1)
        return y if is_last else b.swapaxes(y, first=position, second=-1)

    signal, n = swapped(_numbers(b, x)), length and b.integer(length)
    if inverse:
        y = b.irfft(signal, n=n) if onesided else b.ifft(signal, n=n)
    else:
        y = _spectrum(b, signal, n, onesided)
    return _parts(b, swapped(y), x.type.dtype)


@rule("STFT")
def short_time_transform(
    b: Emitter,
    x: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int,
) -> Any:
    """Exporters also give a real signal as [batch, time], which ONNX Runtime accepts."""
    if rank(x) not in (None, 2, 3):
        raise ValueError(f"the signal has {rank(x)} axes, not 3")
    if rank(x) is None:
        x = b.flatten(b.expand_dims(x, axis=-1), start=2)
    signal = b.widened(x) if rank(x) == 2 else _numbers(b, x)
    total = b.size(signal, 1)
    n = b.integer(length) if length else b.size(window, 0) if window else total
    room = b.on_sizes(lambda total, n: total - n + 1, total, n)
    starts = b.arange(
        stop=_positive(b, room, "the signal is shorter than a frame"),
        step=_positive(b, b.integer(step), "frame_step must be at least 1"),
    )
    frames = b.take(signal, b.add(b.expand_dims(starts, axis=1), b.arange(stop=n)), axis=1)
    if window:
        frames = b.multiply(frames, b.reshape(b.widened(window), shape=[n]))
    return _parts(b, _spectrum(b, frames, None, onesided), x.type.dtype)


@rule("MelWeightMatrix")
def mel_weights(
    b: Emitter, bands: Value, length: Value, *hertz: Value, output_datatype: int
) -> Any:
    count, n = b.integer(bands), b.integer(length)
    rows = b.on_sizes(_first_half, n)
    points = b.arange(stop=b.on_sizes(lambda count: count + 2, count), dtype=FLOAT64)
    bins = b.arange(stop=rows, dtype=FLOAT64)
    settings = [b.single(each, FLOAT64) for each in (bands, length, *hertz)]
    weights = b.compose(_triangles, points, bins, *settings)
    return b.to(weights, DTYPES[output_datatype])


def _triangles(points: Any, bins: Any, bands: Any, n: Any, rate: Any, low: Any, high: Any) -> Any:
    """Points lie evenly on the mel scale. A band rises from one to the next, and falls to a third.

    By ONNX's convention the last point stays one step short of `high`, and each is rounded down.
    """
    low, high = (2595 * np.log10(1 + edge / 700) for edge in (low, high))
    mels = low + points * ((high - low) / (bands + 2))
    corners = np.floor((n + 1) * (700 * (10 ** (mels / 2595) - 1)) / rate)
    left, peak, right, bins = corners[:-2], corners[1:-1], corners[2:], bins[:, None]
    slope_width = np.maximum(np.where(bins < peak, peak - left, right - peak), 1)
    return np.maximum((slope_width - abs(bins - peak)) / slope_width, 0)


def _spectrum(b: Emitter, signal: Value, n: Any, onesided: int) -> Any:
    """The second half of a real signal's spectrum mirrors the first. `onesided` leaves it out."""
    if onesided and not is_complex(signal.type.dtype):
        return b.rfft(signal, n=n)
    y = b.fft(signal, n=n)
    if not onesided:
        return y
    return b.getitem(y, key=[..., slice(b.on_sizes(_first_half, b.size(y, -1)))])


def _first_half(n: Any) -> Any:
    """Return how many of n frequencies do not mirror another."""
    return n // 2 + 1


def _numbers(b: Emitter, x: Value) -> Any:
    """Fold the last axis into real or complex numbers."""
    x, size = b.widened(x), b.size(x, -1)
    message = "the last axis must have the size 1 or 2"
    if size_on(x, -1) is None:
        x = b.require(x, condition=b.less(size, 3), message=message)
    elif size not in (1, 2):
        raise ValueError(message)
    real = b.getitem(x, key=[..., 0])
    if size == 1:
        return real
    # The sum has one term, or none where the size turns out to be 1.
    imaginary = b.sum(b.getitem(x, key=[..., slice(1, None)]), axis=-1)
    return b.add(real, b.multiply(imaginary, 1j))


def _parts(b: Emitter, y: Value, dtype: DType) -> Any:
    parts = [b.real(y), b.imag(y)] if is_complex(y.type.dtype) else [y]
    return b.to(b.stack(parts, axis=-1), dtype)


def _without_last(b: Emitter, axis: Any) -> Any:
    """Once the last axis is folded away, an axis that is counted from the end is one nearer."""
    message = "the last axis holds the parts of a number, and cannot be transformed"
    if isinstance(axis, Value):
        axis = b.single(axis, INT64)
        axis = b.require(axis, condition=b.not_equal(axis, -1), message=message)
        return b.add(axis, b.less(axis, 0))
    if axis == -1:
        raise ValueError(message)
    return axis + (axis < 0)


def _positive(b: Emitter, number: Any, message: str) -> Any:
    if isinstance(number, Value):
        return b.require(number, condition=b.greater(number, 0), message=message)
    if number < 1:
        raise ValueError(message)
    return number
