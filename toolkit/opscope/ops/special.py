"""NumPy's less common ufuncs, and `erfc`. On a GPU they fall back to the host."""

import math
from functools import partial
from typing import Any

import numpy as np

from opscope.core.dtypes import FLOATS
from opscope.core.payloads import Array
from opscope.dispatch.registry import Dtypes
from opscope.ir.opdef import Kind
from opscope.ops import elementwise
from opscope.ops.definition import HOST_ONLY, Namespace, Op, define, op_named
from opscope.ops.elementwise import flat, lead_of, share
from opscope.ops.rules import floating
from opscope.ops.selection import sigmoid, where

ufunc = partial(elementwise.ufunc, backends=("cpu", "sim"))


def _beats(x: Any, y: Any, is_ahead: Any) -> Any:
    """To `fmax` and `fmin`, any number is better than NaN."""
    return is_ahead | (np.isnan(y) & ~np.isnan(x))


for _name, _ahead in (("fmax", np.greater), ("fmin", np.less)):
    ufunc(
        _name,
        lambda g, z, x, y, ahead=_ahead: share(g, _beats(x, y, ahead(x, y)), x == y),
        lambda g, z, x, y, ahead=_ahead: share(g, _beats(y, x, ahead(y, x)), x == y),
    )
for _name in ("deg2rad", "radians"):
    ufunc(_name, lambda g, z, x: g * (math.pi / 180))
for _name in ("rad2deg", "degrees"):
    ufunc(_name, lambda g, z, x: g * (180 / math.pi))
for _name in ("signbit", "gcd", "lcm", "bitwise_count"):
    ufunc(_name)

ufunc("float_power", *filter(None, op_named("power").gradients or ()))
ufunc(
    "logaddexp2",
    lambda g, z, x, y: g * sigmoid(lead_of(x, y, z) * math.log(2)),
    lambda g, z, x, y: g * sigmoid(lead_of(y, x, z) * math.log(2)),
)
ufunc("copysign", lambda g, z, x, y: g * np.sign(x) * np.sign(z), flat)
ufunc("heaviside", flat, lambda g, z, x, y: where(x == 0, g, 0))
ufunc("nextafter", lambda g, z, x, y: g, flat)
ufunc("spacing", flat)
ldexp: Op = ufunc("ldexp", lambda g, z, x, y: ldexp(g, y))


@define(
    kind=Kind.ELEMENTWISE,
    dtype=lambda x: Dtypes(floating(x).inputs, np.dtype("int32")),
    dtypes=FLOATS,
    backends=HOST_ONLY,
)
def exponent(xp: Namespace, x: Array) -> Array:
    """The second result of `np.frexp`."""
    return xp.frexp(x)[1]


@define(kind=Kind.ELEMENTWISE, dtype=floating, dtypes=FLOATS, backends=HOST_ONLY)
def erfc(xp: Namespace, x: Array) -> Array:
    """`1 - erf(x)`, with all its digits even where it is tiny."""
    return np.fromiter(map(math.erfc, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


exponent.gradient()
erfc.gradient(lambda g, z, x: g * np.exp(-x * x) * (-2 / math.sqrt(math.pi)))
