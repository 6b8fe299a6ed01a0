"""Winograd's way to a 3x3 convolution, with a quarter of the multiplications.

Convolving is multiplying polynomials, and a product of polynomials is known from its values at a
few points. So a 6x6 tile of the image and a 3x3 filter are each transformed to 6x6 values, these
are multiplied one by one, and transforming back gives a 4x4 tile of the result: 36 multiplications
in place of 144. Summing over the channels makes each of the 36 a matrix product.
"""

from typing import Any

import numpy as np

from opscope.core.payloads import Array
from opscope.ops.geometry import Axis, channels_last, padded

WINDOW, STEP, TILE = 3, 4, 6

MAX_CONTRAST = 50
"""How many times as large as the smallest pixel of an image its largest may be."""

# Any five points, with infinity as the sixth, give the same result. These lose little to rounding.
_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)


def _evaluation(terms: int) -> Any:
    """The matrix that takes coefficients to values. At infinity only the highest one counts."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_FROM_TILE = np.linalg.inv(_evaluation(TILE)).T.astype("float32")
_FROM_FILTER = np.kron(_evaluation(WINDOW), _evaluation(WINDOW)).astype("float32")
_TO_RESULT = _evaluation(STEP).T.astype("float32")


def pays_off(weight: Array, axes: list[Axis]) -> bool:
    """The transforms must be shared by many channels, and the filters' by many tiles."""
    plain = all((axis.window, axis.stride, axis.dilation) == (WINDOW, 1, 1) for axis in axes)
    large = min(weight.shape[:2]) >= 32 and all(axis.steps >= 24 for axis in axes)
    return plain and large and len(axes) == 2 and weight.dtype == np.float32


def is_even(images: Array) -> bool:
    """In each image of [N, H, W, C], are all pixels of a similar size?

    The transforms mix the 36 pixels of a tile, so each one's rounding error reaches all 16 results.
    That of a pixel of 1e9 is about 50, which would drown the windows that do not even hold it. In
    the same way a NaN would spread, and a window of zeros would not give exactly zero.
    """
    squares = np.einsum("nhwc,nhwc->nhw", images, images)
    largest, smallest = squares.max((1, 2), initial=0), squares.min((1, 2), initial=np.inf)
    return bool((largest / MAX_CONTRAST**2 < smallest).all())


def convolve(x: Array, weight: Array, axes: list[Axis]) -> Array:
    """Return [N, H, W, O], on the host."""
    down, across = (-(-axis.steps // STEP) for axis in axes)
    whole_tiles = [axes[0]._replace(steps=down * STEP), axes[1]._replace(steps=across * STEP)]
    images = np.ascontiguousarray(channels_last(padded(np, x, whole_tiles, 0)))
    outputs, channels = weight.shape[:2]
    filters = _FROM_FILTER @ weight.transpose(2, 3, 1, 0).reshape(WINDOW**2, -1)
    filters = filters.reshape(TILE**2, channels, outputs)
    y = np.empty((len(x), down, STEP, across, STEP, outputs), x.dtype)
    for image, result in zip(images, y, strict=True):
        tiles = _transformed(image).reshape(down * across, TILE**2, channels)
        products = tiles.transpose(1, 0, 2) @ filters
        half = (_TO_RESULT @ products.reshape(TILE, -1)).reshape(STEP, TILE, down, across, outputs)
        np.matmul(_TO_RESULT, half.transpose(2, 0, 3, 1, 4), out=result)
    y = y.reshape(len(x), down * STEP, across * STEP, outputs)
    return np.ascontiguousarray(y[:, : axes[0].steps, : axes[1].steps])


def _transformed(image: Array) -> Array:
    """From [H, W, C] to [down, across, 6, 6, C]: along the columns, and then along the rows."""
    slide = np.lib.stride_tricks.sliding_window_view
    bands = slide(image.reshape(len(image), -1), TILE, axis=0)[::STEP].swapaxes(1, 2)
    bands = (_FROM_TILE @ bands).reshape(-1, TILE, *image.shape[1:])
    tiles = slide(bands, TILE, axis=2)[:, :, ::STEP].transpose(0, 2, 1, 4, 3)
    return np.matmul(_FROM_TILE, tiles, order="C")
