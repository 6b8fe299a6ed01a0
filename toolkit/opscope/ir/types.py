"""What is known of a value before the program runs."""

import math
from typing import NamedTuple, TypeAlias

from opscope.core.dtypes import BOOL, DType
from opscope.core.place import Place

Dims: TypeAlias = tuple[int | None, ...]
"""A size for each axis. None is a size that only a run can tell."""


class Type(NamedTuple):
    """The dtype is always known. Sizes and rank may not be, nor the place before lowering."""

    dtype: DType
    shape: Dims | None = None
    place: Place | None = None
    is_array: bool = False
    """True for a tensor array. Its elements have `dtype`, and any shapes."""

    is_stack: bool = False

    @property
    def kind(self) -> str:
        return "stack" if self.is_stack else "tensor array" if self.is_array else "tensor"

    @property
    def size(self) -> int | None:
        if self.shape is None or None in self.shape:
            return None
        return math.prod(size for size in self.shape if size is not None)

    @property
    def nbytes(self) -> int | None:
        return None if self.size is None else self.size * self.dtype.itemsize

    def on(self, place: Place | None) -> "Type":
        return Type(self.dtype, self.shape, place, self.is_array, self.is_stack)

    def __repr__(self) -> str:
        if self.is_stack:
            return "stack"
        text = f"array<{self.dtype}>" if self.is_array else f"{self.dtype}{shape_text(self.shape)}"
        return text if self.place is None else f"{text} @{self.place}"


STACK = Type(BOOL, is_stack=True)
"""A stack holds values of any types and places, so its own dtype means nothing."""


def shape_text(shape: Dims | None) -> str:
    if shape is None:
        return "[*]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def could_match(a: Dims | None, b: Dims | None) -> bool:
    """Could one tensor have both shapes?"""
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(None in (m, n) or m == n for m, n in zip(a, b, strict=True))


def covers(shape: Dims | None, other: Dims | None) -> bool:
    """Is it certain that broadcasting with the other shape leaves this one as it is?"""
    if shape is None or other is None or len(other) > len(shape):
        return other == ()
    pairs = zip(reversed(shape), reversed(other), strict=False)
    return all(theirs == 1 or ours not in (1, None) for ours, theirs in pairs)


def either(a: Dims | None, b: Dims | None) -> Dims | None:
    """Return what is known of a tensor that has one of the two shapes."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(m if m == n else None for m, n in zip(a, b, strict=True))
