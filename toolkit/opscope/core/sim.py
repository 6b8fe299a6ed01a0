"""The arrays of the simulated accelerator.

Their data is in ordinary memory, but nothing on the host may read it without a copy. So a missing
copy is an error on any laptop, as it would be on a GPU.
"""

from typing import Any, NoReturn

import numpy as np

from opscope.core.errors import DeviceError
from opscope.core.place import Place


class SimArray:
    """An opaque array on `sim:N`. Its metadata can be read, and its elements cannot."""

    __slots__ = ("_hidden", "place", "shape", "dtype", "strides", "ndim", "size", "nbytes")

    def __init__(self, data: Any, place: Place) -> None:
        self._hidden = hidden = np.asarray(data)
        self.place = place
        self.shape, self.dtype, self.strides = hidden.shape, hidden.dtype, hidden.strides
        self.ndim, self.size, self.nbytes = hidden.ndim, hidden.size, hidden.nbytes

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on {self.place.label}>"

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise DeviceError(
            f"The host cannot read an array on {self.place.label}. Copy it to cpu first."
        )

    __array__ = __array_ufunc__ = __array_function__ = _refuse
    __bool__ = __float__ = __index__ = __getitem__ = __eq__ = __ne__ = _refuse
