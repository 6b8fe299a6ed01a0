"""NumPy's interface on top of the op set, shared by eager Tensors and by captured values."""

from opscope.protocol import (  # noqa: F401 (they fill the table)
    algebra,
    arranging,
    binning,
    choosing,
    comparing,
    covariance,
    differences,
    einsum,
    joining,
    linalg,
    making,
    nans,
    padding,
    quantiles,
    signals,
    sorting,
    special,
    statistics,
    ufuncs,
    writing,
)
