"""A payload is what a variable holds: usually a dense tensor, and sometimes a container of them.

A dense tensor is a bare array of its device, so that the run loop allocates no wrapper. Only data
that outlives a run is wrapped, in a `DenseTensor`, which can remember its transforms.

Every other kind is a `Payload`. The rest of opscope knows it only by that class's few methods, so
a new kind needs no change elsewhere. `containers.py` has the first two to read.

When a buffer is freed, its shape may still be wanted. What is left then is *hollow*:

>>> hollowed(np.ones((2, 3)))
Hollow(shape=(2, 3), dtype=dtype('float64'), was='tensor')
"""

import itertools
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np

from opscope.core.dtypes import FLOAT32, DType
from opscope.core.errors import InvalidTypeError

Array: TypeAlias = Any
"""An array of any device: a NumPy array or scalar, a CuPy array or a SimArray."""

DENSE = "tensor"
"""The kind of a dense tensor."""

_versions = itertools.count(1)


class DenseTensor:
    """Lasting data that never changes: a parameter, a constant, or what a Tensor holds."""

    __slots__ = ("array", "cache", "version", "__weakref__")

    def __init__(self, array: Array, cache: dict[Hashable, Any] | None = None) -> None:
        if type(array) is np.ndarray:
            array.setflags(False)  # type: ignore[call-arg]  # read-only; a keyword is slower
        self.array = array
        self.cache = {} if cache is None else cache
        """Casts, relayouts and copies on other places that were made earlier."""

        self.version = next(_versions)
        """Tells this data from all other data, past and future."""

    def __repr__(self) -> str:
        return f"DenseTensor(array={self.array!r}, version={self.version})"

    def updated(self, array: Array) -> "DenseTensor":
        """Return the next version. It inherits the cache, whose keys must tell versions apart."""
        return DenseTensor(array, self.cache)


@dataclass(frozen=True, slots=True)
class Hollow:
    """What is left of a payload without its buffers. It can still say what shape it had."""

    shape: tuple[int, ...] = (0,)
    dtype: DType = FLOAT32
    was: str = DENSE

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Payload:
    """A subclass says what it holds, in `parts`, and overrides the rest where it needs to."""

    __slots__ = ()

    kind: ClassVar[str]
    """Its name in messages, and in a value's `Type`. A DistTensor's is that of a dense tensor."""

    spelling: ClassVar[str]
    """Its name in program text, such as `array` in `array<float32>`."""

    is_uniform: ClassVar[bool] = True
    """Its parts have one dtype and one place. Otherwise its type has neither, and it is never
    transformed."""

    is_external: ClassVar[bool] = False
    """A caller can feed and fetch it, as `fed` and `fetched` say."""

    is_tensor: ClassVar[bool] = False
    """It is a tensor that is stored in another way, with `shape`, `dtype`, `stored`, `of_all` and
    `to_dense`. Every op takes it (`ops/variants.py`). Eagerly it is in `handle`, a Tensor class."""

    handle: ClassVar[Any] = None

    def parts(self, start: int = 0) -> Iterable[Any]:
        """Return the arrays and payloads that it holds, leaving out the first `start`."""
        raise NotImplementedError

    @property
    def nbytes(self) -> int:
        total, todo = 0, list(self.parts())
        for part in todo:  # it grows as it is read, since a stack is too deep for recursion
            if isinstance(part, Payload):
                todo += part.parts()
            elif not isinstance(part, Hollow):
                total += part.nbytes
        return total

    @property
    def texts(self) -> tuple[str, ...] | None:
        """Its items, if they are text. Such a payload is always on the host."""
        return None

    def describe(self) -> Hollow:
        """Return its shape and dtype. The shape of a list is its length."""
        raise NotImplementedError

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Return the same payload with the function applied to each dense part."""
        raise InvalidTypeError(f"A {self.kind} cannot be cast, moved or read by a device.")

    def add(self, other: Self) -> Self:
        """Return the sum of two gradients of this kind. It is called on the parts' device."""
        raise InvalidTypeError(f"A {self.kind} cannot be added to another.")

    @classmethod
    def zero(cls, like: Hollow, xp: Any) -> Self:
        """Return the gradient that adds nothing, with any parts made by the array library `xp`."""
        return cls()

    @classmethod
    def fed(cls, given: Any, tensor: Callable[[Any], Array]) -> Self:
        """Make one of what a caller gave. `tensor` checks a part, and returns it as an array."""
        raise NotImplementedError

    def fetched(self) -> Any:
        """Return what a caller gets, which shares no buffer with the run."""
        return self


PAYLOADS: dict[str, type[Payload]] = {}
OTHER_TENSORS: set[type] = set()
"""The payloads that are tensors."""

_Class = TypeVar("_Class", bound=type[Payload])


def register_payload(cls: _Class) -> _Class:
    PAYLOADS[cls.kind] = cls
    OTHER_TENSORS.update([cls] * cls.is_tensor)
    return cls


def bare(data: Any) -> Any:
    """Return the array of a DenseTensor, and any other data as it is."""
    return data.array if type(data) is DenseTensor else data


def payload_of(thing: Any) -> Any:
    """Return the data of a `Tensor`, which these layers cannot import. Anything else is itself."""
    return thing._payload if hasattr(type(thing), "_payload") else thing


def hollowed(data: Any) -> Hollow:
    if isinstance(data, Payload):
        return data.describe()
    return data if isinstance(data, Hollow) else Hollow(data.shape, data.dtype)


def fetched(data: Any) -> Any:
    return data.fetched() if isinstance(data, Payload) else np.array(data)


def map_dense(function: Callable[[Array], Array], data: Any) -> Any:
    """Apply a function to each array in a kernel's input or result, whatever holds the array."""
    if not isinstance(data, _NOT_DENSE):
        return function(data)
    if isinstance(data, Payload):
        return data.map(function)
    return [map_dense(function, item) for item in data] if isinstance(data, list) else data


def sample_of(data: Any) -> Array | None:
    """Return an array that has the data's dtype and place, or None if there is no such array."""
    data = bare(data)
    if isinstance(data, Payload) and data.kind != DENSE:
        return sample_of(next(iter(data.parts()), None)) if data.is_uniform else None
    return None if isinstance(data, Hollow) else data


_NOT_DENSE = (Payload, list, Hollow, type(None))
