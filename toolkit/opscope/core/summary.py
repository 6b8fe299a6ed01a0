"""A small description of a payload, which can be kept after the payload has gone."""

import math
from typing import Any, NamedTuple

from opscope.core.dtypes import DType
from opscope.core.place import Place


class Summary(NamedTuple):
    kind: str
    """`tensor`, `hollow` (a shape without a buffer), or another payload, such as `tensor_array`."""

    shape: tuple[int, ...]
    dtype: DType | None = None
    place: Place | None = None
    sample: tuple[Any, ...] = ()
    buffer: int | None = None
    """Tensors with the same number are views of one allocation."""

    buffer_bytes: int = 0
    """The size of that allocation. A slice is smaller than it, and a broadcast is larger."""

    was: str = ""
    """The kind that a hollow payload had."""

    resident: bool = False
    """The buffer outlasts the run, as a weight and its cached copies do. No peak counts it."""

    @property
    def type(self) -> str:
        if (kind := self.was or self.kind) != "tensor":
            return f"{kind.replace('_', ' ')} of {' by '.join(map(str, self.shape))}"
        return f"{self.dtype}{list(self.shape)}"

    @property
    def nbytes(self) -> int:
        if self.kind != "tensor" or self.dtype is None:
            return 0
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def preview(self) -> str:
        if self.kind != "tensor":
            return "no buffer" if self.kind == "hollow" else ""
        shown = [f"{x:.3g}" if isinstance(x, float | complex) else str(x) for x in self.sample]
        if math.prod(self.shape) > len(shown):
            shown.append("...")
        return f"[{', '.join(shown)}]" if self.shape else shown[0]

    def __str__(self) -> str:
        return self.type if self.place is None else f"{self.type} on {self.place.label}"


def count(number: int, noun: str, plural: str = "") -> str:
    """Return `1 trip` or `1,000 trips`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
