"""A small description of a payload, which can be kept after the payload has gone."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from opscope.core.dtypes import DType
from opscope.core.place import Place

PREVIEW_LENGTH = 4


@dataclass(frozen=True)
class Stored:
    """What a tensor that is not dense says of itself. The rest of its summary is of its entries."""

    type: str
    preview: str
    nbytes: int
    around: Callable[[Any], Any] = field(compare=False)
    """Makes the payload again, given a copy of its entries."""

    buffers: tuple[tuple[int, int], ...] = field(default=(), compare=False)
    """In a trace: for each of its parts, the number of its buffer and its bytes."""

    pieces: tuple["Piece", ...] = ()
    is_whole: bool = False
    """Its entries are all its elements. Under MPI they may be only this rank's piece."""


class Piece(NamedTuple):
    """What one rank of a mesh has of a tensor."""

    holder: str
    part: str
    summary: "Summary"


class Summary(NamedTuple):
    kind: str
    """`tensor`, `hollow` (a shape without a buffer), or another payload, such as `tensor_array`."""

    shape: tuple[int, ...]
    dtype: DType | None = None
    place: Place | None = None
    sample: tuple[Any, ...] = ()
    """A tensor's first numbers, or all the texts of a payload that holds text."""

    buffer: int | None = None
    """Tensors with the same number are views of one allocation."""

    buffer_bytes: int = 0
    """The size of that allocation. A slice is smaller than it, and a broadcast is larger."""

    was: str = ""
    """The kind that a hollow payload had."""

    resident: bool = False
    """The buffer outlasts the run, as a weight and its cached copies do. No peak counts it."""

    alias: str = ""
    """The name of the value, if its variable has another."""

    stored: Stored | None = None

    # A trace adds these. They take no part in a comparison.
    contents: Any = None
    """Its statistics, and perhaps a copy: see `recording/contents.py`."""

    life: Any = None
    """When its buffer came and went."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Summary) and self[:-2] == other[:-2]

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self[:-2])

    @property
    def type(self) -> str:
        if self.stored:
            return self.stored.type
        if (kind := self.was or self.kind) != "tensor":
            return f"{kind.replace('_', ' ')} of {' by '.join(map(str, self.shape))}"
        return f"{dtype_name(self.dtype)}{list(self.shape)}"

    @property
    def holds_text(self) -> bool:
        return self.place is not None and self.dtype is None

    @property
    def nbytes(self) -> int:
        if self.kind != "tensor" or self.dtype is None:
            return self.stored.nbytes if self.stored else 0
        return math.prod(self.shape) * self.dtype.itemsize

    def bytes_after(self, newest: int) -> int:
        """Count what lies in buffers with a later number than this. A view has no such bytes."""
        parts = self.stored.buffers if self.stored else [(self.buffer or 0, self.nbytes)]
        return sum(nbytes for number, nbytes in parts if number > newest)

    @property
    def preview(self) -> str:
        if self.kind != "tensor" and not self.sample:
            return "no buffer" if self.kind == "hollow" else getattr(self.stored, "preview", "")
        if self.kind != "tensor":
            shown = [
                repr(x if len(x) <= 24 else f"{x[:21]}...") for x in self.sample[:PREVIEW_LENGTH]
            ]
        elif math.prod(self.shape) == 1 and self.dtype is not None:
            shown = [number_text(self.dtype.type(self.sample[0]))]
        else:
            shown = _told_apart(self.sample)
        if math.prod(self.shape) > len(shown):
            shown.append("...")
        return f"[{', '.join(shown)}]" if self.shape else shown[0]

    def __str__(self) -> str:
        if self.place is None:
            return self.type
        return f"{self.type} {'on' if self.place == self.place.whole else 'as'} {self.place.label}"


@cache
def dtype_name(dtype: DType | None) -> str:
    """NumPy works the name out anew each time, and a page of a trace asks for thousands."""
    return str(dtype)


def number_text(number: Any) -> str:
    """Return the fewest digits that mean this very scalar: a condition may hang on the last."""
    return str(number).removesuffix(".0").strip("()")


def _told_apart(numbers: tuple[Any, ...]) -> list[str]:
    """Give three digits, or as many as keep the whole part, and show which numbers differ."""
    if not numbers or not isinstance(numbers[0], float | complex):
        return list(map(str, numbers))
    different = len(set(map(str, numbers)))
    whole = max((len(f"{abs(x):.0f}") for x in numbers if abs(x) < 1e7), default=0)
    tries = ([f"{x:.{digits}g}" for x in numbers] for digits in range(max(3, whole + 1), 18))
    return next(shown for shown in tries if len(set(shown)) == different)


def count(number: int, noun: str, plural: str = "") -> str:
    """Return `1 trip` or `1,000 trips`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    """Return `12.5 µs`, with three digits."""
    units = (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
    unit, size = next((each for each in units if seconds >= each[1] * 0.9995), units[-1])
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"
