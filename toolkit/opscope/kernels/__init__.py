"""Kernels that take the place of an op's plain one: to be faster, or to make CuPy act as NumPy.

The plain kernel stands with the op's definition in `ops`, and says what the op means. Each one here
is tested against that.
"""

from opscope.kernels import convolution, cuda, erf, small  # noqa: F401 (importing registers them)

# isort: split
from opscope.kernels import float16, int32  # noqa: F401 (they wrap some of those, so come last)
