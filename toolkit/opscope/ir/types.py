"""What is known of a value before the program runs.

>>> Type(BOOL, (None, 3)), Type(BOOL), Type(BOOL, kind="tensor array")
(bool[?, 3], bool[*], array<bool>)
"""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeAlias

from opscope.core.containers import Stack, TensorArray
from opscope.core.dtypes import BOOL, DType
from opscope.core.payloads import DENSE, PAYLOADS
from opscope.core.place import Place

MAX_RANK = 32

Dims: TypeAlias = tuple[int | None, ...]
"""A size for each axis. None is a size that only a run can tell."""


class NamedShape(tuple[int | None, ...]):
    """A shape whose open sizes have names. To all that computes with it, they are still None.

    >>> shape = NamedShape.of(["n", 3])
    >>> shape == (None, 3), shape_text(shape)
    (True, '[n, 3]')
    """

    sizes: tuple[int | str | None, ...]

    @classmethod
    def of(cls, sizes: Sequence[int | str | None]) -> Dims:
        shape = cls(None if isinstance(size, str) else size for size in sizes)
        shape.sizes = tuple(sizes)
        return shape if shape != shape.sizes else tuple(shape)


def sizes_of(shape: Dims | None) -> tuple[int | str | None, ...]:
    return getattr(shape, "sizes", shape or ())


class _Fields(NamedTuple):
    dtype: DType
    shape: Dims | None
    place: Place | None
    kind: str
    """Which payload the value is: `tensor`, or a key of `PAYLOADS`. Only tensors have a shape."""


class Type(_Fields):
    """What is known of a value before a run: its `dtype`, `shape`, `place` and `kind`.

    The dtype is always known. Sizes and rank may not be, nor the place before lowering.
    """

    __slots__ = ()

    def __new__(
        cls,
        dtype: DType,
        shape: Dims | None = None,
        place: Place | None = None,
        is_array: bool = False,
        is_stack: bool = False,
        *,
        kind: str = DENSE,
    ) -> Self:
        """`is_array` and `is_stack` are short for the kinds of those two payloads."""
        kind = Stack.kind if is_stack else TensorArray.kind if is_array else kind
        return tuple.__new__(cls, (dtype, shape, place, kind))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._make, (tuple(self),)

    is_array = property(lambda self: self.kind == TensorArray.kind)
    is_stack = property(lambda self: self.kind == Stack.kind)

    @property
    def is_dense(self) -> bool:
        return self.kind == DENSE

    @property
    def is_tensor(self) -> bool:
        """Is it a tensor, however that is stored?"""
        return self.is_dense or PAYLOADS[self.kind].is_tensor

    def made_dense(self) -> "Type":
        return self._replace(kind=DENSE) if self.is_tensor else self

    @property
    def is_uniform(self) -> bool:
        """Does it have a dtype and a place? A stack holds tensors of many, so it has not."""
        return self.is_dense or PAYLOADS[self.kind].is_uniform

    @property
    def is_external(self) -> bool:
        """Can a caller feed and fetch it?"""
        return self.is_dense or PAYLOADS[self.kind].is_external

    @property
    def size(self) -> int | None:
        """How many elements, or None if only a run can tell."""
        if self.shape is None or None in self.shape:
            return None
        return math.prod(size for size in self.shape if size is not None)

    @property
    def nbytes(self) -> int | None:
        """How many bytes, or None if only a run can tell."""
        return None if self.size is None or not self.is_dense else self.size * self.dtype.itemsize

    def could_be(self, other: "Type") -> bool:
        """Could one value have both types? Places aside, only what is unknown may differ."""
        is_alike = (self.dtype, self.kind) == (other.dtype, other.kind)
        return is_alike and could_match(self.shape, other.shape)

    def on(self, place: Place | None) -> "Type":
        """Return the same type on another place."""
        return tuple.__new__(Type, (self.dtype, self.shape, place, self.kind))

    def __repr__(self) -> str:
        if not self.is_uniform:
            return PAYLOADS[self.kind].spelling
        text = f"{self.dtype}{shape_text(self.shape) if self.is_tensor else ''}"
        text = text if self.is_dense else f"{PAYLOADS[self.kind].spelling}<{text}>"
        if self.place is None:
            return text
        return f"{text} @{json.dumps(self.place) if self.place.is_spread else self.place}"


STACK = Type(BOOL, kind=Stack.kind)


def shape_text(shape: Dims | None) -> str:
    if shape is None:
        return "[*]"
    return f"[{', '.join('?' if size is None else str(size) for size in sizes_of(shape))}]"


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
