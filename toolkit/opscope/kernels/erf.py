"""The error function as the `tanh` of a polynomial, in place of a Python call for each element."""

import numpy as np

from opscope.core.payloads import Array
from opscope.dispatch.registry import register_kernel
from opscope.ops.definition import Namespace

# erf(x) = tanh(x * P(x * x)) for a smooth P. These are its coefficients, highest first, fitted for
# the least relative error up to 4. From there on, erf rounds to 1 in float32.
ERF_COEFFICIENTS = np.array(
    [
        5.42163295e-09,
        2.75753912e-08,
        -4.79459955e-06,
        8.45965637e-05,
        -6.14838210e-04,
        -1.95288185e-04,
        1.02769864e-01,
        1.12837925e00,
    ],
    "float32",
)


@register_kernel("erf", "cpu", ["float16", "float32"])
def erf(xp: Namespace, x: Array) -> Array:
    clipped = np.atleast_1d(x).astype("float32", copy=False).clip(-4, 4)
    squared = np.square(clipped)
    y = squared * ERF_COEFFICIENTS[0]
    for coefficient in ERF_COEFFICIENTS[1:-1]:  # Horner's rule, in one buffer
        y += coefficient
        y *= squared
    y += ERF_COEFFICIENTS[-1]
    y *= clipped
    return np.tanh(y, out=y).astype(x.dtype, copy=False).reshape(x.shape)
