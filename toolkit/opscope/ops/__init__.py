"""The op set. Each op has NumPy's meaning, and is written once for every device."""

from opscope.core.payloads import Array
from opscope.dispatch.attributes import IntArray, Scalar
from opscope.dispatch.opdef import Dtypes
from opscope.ops import (  # noqa: F401 (importing a family registers its ops)
    convolution,
    creation,
    elementwise,
    indexing,
    linalg,
    normalization,
    pooling,
    reductions,
    shapes,
    tensor_arrays,
)
from opscope.ops.definition import define

__all__ = ["Array", "Dtypes", "IntArray", "Scalar", "define"]
