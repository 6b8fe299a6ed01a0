"""NumPy's interface on top of the op set, shared by eager Tensors and by captured values."""

from opscope.protocol import algebra, arranging, statistics  # noqa: F401 (they fill the table)
