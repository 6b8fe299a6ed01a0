"""A Tensor is a handle on data that lives on one place and never changes."""

from typing import Any

import numpy as np

from opscope.core.devices import device_at, is_array, place_of, to_host
from opscope.core.dtypes import DType, as_dtype
from opscope.core.errors import InvalidArgumentError, OpscopeError
from opscope.core.payloads import DenseTensor, TensorHolder
from opscope.core.place import Place


class Tensor(TensorHolder):
    """Make one with `tensor`."""

    __slots__ = ()

    def __init__(self, payload: DenseTensor) -> None:
        self.payload = payload

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.payload.array.shape)

    @property
    def dtype(self) -> DType:
        return as_dtype(self.payload.array.dtype)

    @property
    def place(self) -> Place:
        return place_of(self.payload.array)

    def numpy(self) -> np.ndarray[Any, Any]:
        """Return a copy on the host."""
        return np.array(to_host(self.payload.array))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        view = np.asarray(to_host(self.payload.array)).view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def __repr__(self) -> str:
        numbers = np.array2string(np.asarray(self), separator=", ", prefix="tensor(")
        return f"tensor({numbers}, dtype={self.dtype}, place={self.place.label})"


def tensor(data: Any, dtype: Any = None, place: str = "cpu") -> Tensor:
    """Copy data to a place. Without `dtype` it keeps the one that NumPy would give it."""
    device = device_at(Place(place))
    try:
        source = to_host(data) if is_array(data) else data
        array = np.array(source, None if dtype is None else as_dtype(dtype), order="C")
    except OpscopeError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidArgumentError(f"This cannot be made into a tensor: {error}") from None
    return Tensor(DenseTensor(device.from_host(array.astype(as_dtype(array.dtype), copy=False))))
