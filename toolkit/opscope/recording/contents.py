"""The numbers in a value: their statistics, and a copy of them while the budget lasts.

A run frees a value as soon as it can, or writes the next one over it. So a trace must look at each
value when it is made.

>>> Statistics.of(np.array([[1.0, np.nan], [4.0, -np.inf]]))
float64[2, 2]: least 1, greatest 4, mean 2.5, of its finite elements; 1 NaN, 1 infinity
"""

import math
import weakref
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opscope.core.dtypes import DType, is_complex, is_inexact
from opscope.core.payloads import Array, sample_of
from opscope.core.summary import count
from opscope.devices import device_at, place_of
from opscope.devices.quiet import quietly

HostArray = np.ndarray[Any, Any]
TINY_BYTES = 256
"""A copy this small costs less than its event does, so it is kept whatever the budget."""

BLOCK_BYTES = 2**24


class Statistics(NamedTuple):
    """`least`, `greatest` and `mean` are of the finite elements, and None if there are none.

    Of complex numbers, they are those of the magnitudes.
    """

    shape: tuple[int, ...]
    dtype: DType
    least: float | None = None
    greatest: float | None = None
    mean: float | None = None
    nans: int = 0
    infinities: int = 0

    @classmethod
    def of(cls, array: HostArray) -> "Statistics":
        if array.size == 1 and not is_complex(array.dtype):  # most values of a long loop are so
            number = array.item()
            if math.isfinite(number):
                return cls(array.shape, array.dtype, number + 0, number + 0, float(number))
        if not array.size:
            return cls(array.shape, array.dtype)
        once = without_repeats(array)
        (least, greatest, mean), nans, infinities = quietly(_measure, once)
        times = array.size // once.size
        return cls(
            array.shape, array.dtype, least, greatest, mean, nans * times, infinities * times
        )

    @property
    def magnitude(self) -> float:
        """How far from zero its finite elements get."""
        return max(abs(self.least or 0), abs(self.greatest or 0))

    def __repr__(self) -> str:
        odd = [count(self.nans, "NaN")] * bool(self.nans)
        odd += [count(self.infinities, "infinity", "infinities")] * bool(self.infinities)
        parts = [", ".join(odd)] * bool(odd)
        if self.mean is not None:
            extent = f"least {self.least:.6g}, greatest {self.greatest:.6g}, mean {self.mean:.6g}"
            parts.insert(0, extent + ", of its finite elements" * bool(odd))
        return f"{self.dtype}{list(self.shape)}: {'; '.join(parts) or 'no elements'}"


def _measure(array: HostArray) -> tuple[tuple[Any, Any, Any], int, int]:
    reals = np.abs(array) if is_complex(array.dtype) else array
    least, greatest, nans, infinities = reals.min(), reals.max(), 0, 0
    # One NaN makes both of these NaN, so a clean array is known without a pass of its own.
    if not (math.isfinite(least) and math.isfinite(greatest)):
        is_nan, is_finite = np.isnan(array), np.isfinite(reals)
        nans = int(np.count_nonzero(is_nan))
        infinities = int(np.count_nonzero(np.isinf(array) & ~is_nan))
        if not (reals := reals[is_finite]).size:
            return (None, None, None), nans, infinities
        least, greatest = reals.min(), reals.max()
    is_wide = is_inexact(reals.dtype) and reals.itemsize >= 4
    mean = float(reals.sum(dtype=None if is_wide else np.float64)) / reals.size
    if not math.isfinite(mean):  # only the sum has overflowed
        mean = float(np.divide(reals, reals.size, dtype=np.float64).sum())
    least, greatest = least.item() + 0, greatest.item() + 0  # `+ 0` makes a bool a number
    return (least, greatest, float(min(max(mean, least), greatest))), nans, infinities


def without_repeats(array: HostArray) -> HostArray:
    """A broadcast can show a few bytes as gigabytes. Return each of its elements once."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def on_host(array: Array) -> HostArray:
    """Of a tensor that is not dense, a trace looks at the entries that are stored."""
    array = sample_of(array)
    return device_at(place_of(array)).inspect(array)


class Contents:
    """What a trace knows of one array's numbers. Variables that share the array share this."""

    __slots__ = ("_kept", "_statistics", "__weakref__")

    def __init__(self, kept: Array | None, statistics: Statistics | None) -> None:
        self._kept, self._statistics = kept, statistics

    @property
    def is_kept(self) -> bool:
        return self._kept is not None

    @property
    def array(self) -> HostArray | None:
        """The numbers, if they were kept. Nobody may write to them."""
        return None if self._kept is None else on_host(self._kept)

    @property
    def is_measured(self) -> bool:
        """A weight is measured only when someone asks, since it may be far larger than the run."""
        return self._statistics is not None

    @property
    def statistics(self) -> Statistics:
        if self._statistics is None:
            self._statistics = Statistics.of(on_host(self._kept))
        return self._statistics

    def keep(self, array: Array) -> None:
        """Copy the array that this tells of, which must not have changed since."""
        if self._kept is None:
            self._kept = _copy(on_host(array))

    def own(self) -> None:
        """Swap a reference to a weight for a copy."""
        self._kept = _copy(on_host(self._kept))

    def __repr__(self) -> str:
        return f"<contents, {'kept' if self.is_kept else 'not kept'}>"


def _copy(array: HostArray) -> HostArray:
    once = without_repeats(array)
    return array.copy("K") if once is array else np.broadcast_to(once.copy(), array.shape)


class Keeper:
    """Makes the `Contents` of one run, first come first served."""

    def __init__(self, max_bytes: int) -> None:
        self.spare_bytes, self._taken = max_bytes, 0
        self._rest = np.empty(0, np.uint8)
        self._known: dict[int, tuple[weakref.ref[Any], Contents]] = {}
        """By the identity of the array, for as long as that lives."""

    def contents(self, array: Array, is_new: bool = False, is_weight: bool = False) -> Contents:
        """`is_new` says that the array has just been written, so what was known of it is stale."""
        if isinstance(array, np.generic):  # a scalar never changes, so it is its own copy
            return Contents(array, Statistics.of(np.asarray(array)))
        if not is_new and (known := self._known.get(id(array))):
            return known[1]
        contents = Contents(array, None) if is_weight else self._measured(on_host(array))
        self._known[id(array)] = weakref.ref(array, partial(self._known.pop, id(array))), contents
        return contents

    def _measured(self, array: HostArray) -> Contents:
        once = without_repeats(array)
        if once.nbytes <= TINY_BYTES:
            copy = once.copy()
        elif (room := self._room(once.nbytes)) is not None:
            copy = room.view(once.dtype).reshape(once.shape)
            copy[...] = once
        else:
            return Contents(None, Statistics.of(array))
        copy = copy if once is array else np.broadcast_to(copy, array.shape)
        return Contents(copy, Statistics.of(copy))

    def _room(self, nbytes: int) -> HostArray | None:
        """Cut a piece from a large block, which the system can fill with huge pages.

        With an allocation for each copy, page faults would take as long as a model's kernels do.
        """
        if nbytes > len(self._rest):
            if nbytes > self.spare_bytes:
                return None
            size = max(nbytes, min(self._taken, BLOCK_BYTES, self.spare_bytes // 4))
            self._rest = np.empty(size, np.uint8)
            self.spare_bytes, self._taken = self.spare_bytes - size, self._taken + size
            # When trips are left out of the trace their copies go, and later values get the room.
            weakref.finalize(self._rest, self._refund, size).atexit = False
        piece, self._rest = self._rest[:nbytes], self._rest[nbytes + -nbytes % 64 :]
        return piece

    def _refund(self, nbytes: int) -> None:
        self.spare_bytes += nbytes

    def close(self) -> None:
        """An array that outlives the run must not keep its copy alive."""
        self._known.clear()
        self._rest = np.empty(0, np.uint8)
