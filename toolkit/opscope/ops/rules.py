"""Dtype rules and shape rules that several ops share.

A dtype rule gets a dtype for each slot. The types `int`, `float` and `complex` stand for Python
numbers, which adapt to the tensors around them as they do in NumPy 2.

A shape rule gets a shape for each slot, with None for an unknown size. It raises ValueError for
shapes that cannot work. If it touches an unknown rank or attribute, the result's rank is unknown.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from opscope.core.dtypes import (
    FLOAT16,
    FLOAT32,
    INT64,
    DType,
    is_bfloat16,
    is_half,
    is_inexact,
    is_integer,
    is_integral,
    is_signed,
)
from opscope.devices import is_array
from opscope.dispatch.attributes import UNKNOWN
from opscope.dispatch.registry import Dtypes
from opscope.ir.program import find, substitute
from opscope.ir.types import Dims, shape_text

DtypeRule = Callable[..., Dtypes]


def as_if_float16(question: Callable[..., Any], *items: Any) -> Any:
    """Ask NumPy for the dtype, or dtypes, that come of these arrays, dtypes and Python numbers.

    Its answers about bfloat16 have gaps: a matrix product would be float32, and a Python float can
    make float64 of it. So float16 stands in, and the two follow the same rules.

    >>> import opscope as ox
    >>> as_if_float16(np.result_type, 0.5, np.dtype(bool), ox.tensor(1, "bfloat16").dtype).name
    'bfloat16'
    """
    dtypes = [getattr(item, "dtype", item) for item in items]
    halves = [each for each in dtypes if isinstance(each, np.dtype) and is_half(each)]
    bfloat16 = next(filter(is_bfloat16, halves), None)
    if bfloat16 is None:
        return question(*items)
    stand_in = FLOAT32 if FLOAT16 in halves else FLOAT16  # neither of the two holds the other

    def swapped(item: Any, dtype: Any) -> Any:
        if dtype is not bfloat16:
            return item
        return np.ones_like(item, stand_in) if is_array(item) else stand_in

    answer = question(*map(swapped, items, dtypes))
    return substitute(answer, lambda x: x == stand_in == FLOAT16, lambda _: bfloat16)


def common_dtype(*slots: Any) -> DType:
    present = find(slots, lambda dtype: dtype is not None)
    if not present:
        raise TypeError("it needs at least one input")
    if all(isinstance(each, type) for each in present):  # alone, a Python int is an int64
        present = [INT64 if each is int else each for each in present]
    given = (each() if isinstance(each, type) else each for each in present)
    common: DType = as_if_float16(np.result_type, *given)
    return common


def promoted(*slots: Any, **attributes: Any) -> Dtypes:
    """Every input is cast to the dtype that NumPy would promote them all to."""
    common = common_dtype(*slots)
    return Dtypes([common] * len(slots), common)


def floating(*slots: Any, **attributes: Any) -> Dtypes:
    """As `promoted`, but integers become floats, as they do in `np.exp`."""
    common = common_dtype(*slots)
    common = common if is_inexact(common) else np.result_type(common, np.float16)
    return Dtypes([common] * len(slots), common)


def like_first(first: Any, *others: Any, **attributes: Any) -> Dtypes:
    """The result has the first input's dtype, and nothing is cast."""
    first = np.dtype(first)
    return Dtypes([first, *(None for _ in others)], first)


def promoted_around_metadata(g: Any, like: Any, other: Any, **attributes: Any) -> Dtypes:
    common = common_dtype(g, other)
    return Dtypes([common, None, common], common)


def like_ufunc(ufunc: np.ufunc) -> DtypeRule:
    """Ask NumPy which of the ufunc's loops it would use."""

    def rule(*slots: Any) -> Dtypes:
        *inputs, result = as_if_float16(lambda *given: ufunc.resolve_dtypes((*given, None)), *slots)
        return Dtypes(inputs, result)

    return rule


def like_function(function: Callable[[Any], Any]) -> DtypeRule:
    """Try a NumPy function of one array on a single element, and see which dtype comes out."""

    def rule(x: Any, **attributes: Any) -> Dtypes:
        return Dtypes([np.dtype(x)], function(np.ones(1, x)).dtype)

    return rule


def totalled(x: Any, **attributes: Any) -> Dtypes:
    """A sum or a product of integers has 64 bits, so that it does not overflow so soon."""
    x = np.dtype(x)
    wide = np.dtype("uint64") if is_integer(x) and not is_signed(x) else INT64
    return Dtypes([x], wide if is_integral(x) else x)


def gives_indices(x: Any, **attributes: Any) -> Dtypes:
    return Dtypes([np.dtype(x)], INT64)


def from_attribute(*slots: Any, dtype: DType, **attributes: Any) -> Dtypes:
    return Dtypes([None] * len(slots), dtype)


def gives_int64(*slots: Any, **attributes: Any) -> Dtypes:
    return Dtypes([None] * len(slots), INT64)


def unknown_shape(*shapes: Any, **attributes: Any) -> None:
    return None


def same_shape(x: Dims, *others: Any, **attributes: Any) -> Dims:
    return x


def along_an_axis(x: Dims, *, axis: int, **attributes: Any) -> Dims:
    """The shape stays, and must have that axis."""
    axis_index(axis, len(x))
    return x


def second_shape(x: Dims, like: Dims, *others: Any, **attributes: Any) -> Dims:
    return like


def broadcast(*shapes: Dims | None, **attributes: Any) -> Dims:
    present = [shape for shape in shapes if shape is not None]
    result = []
    for sizes in itertools.zip_longest(*(shape[::-1] for shape in present), fillvalue=1):
        fixed = {size for size in sizes if size not in (1, None)}
        if len(fixed) > 1:
            raise ValueError(f"{' and '.join(map(shape_text, present))} do not broadcast")
        result.append(fixed.pop() if fixed else None if None in sizes else 1)
    return tuple(reversed(result))


def given_shape(*, shape: Iterable[Any], **attributes: Any) -> Dims:
    sizes = known(shape)
    if any(size is not None and size < 0 for size in sizes):
        raise ValueError(f"the shape {shape_text(sizes)} has a negative size")
    return sizes


def known(sizes: Iterable[Any]) -> Dims:
    """Turn the unknown entries of an attribute into unknown sizes."""
    return tuple(None if size is UNKNOWN else size for size in sizes)


def axis_index(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def axis_indices(axes: Iterable[int], rank: int) -> list[int]:
    indices = [axis_index(axis, rank) for axis in axes]
    if len(set(indices)) < len(indices):
        raise ValueError(f"the axes {indices} name one axis twice")
    return indices


def product(sizes: Iterable[int | None]) -> int | None:
    sizes = list(sizes)
    return None if None in sizes else math.prod(size for size in sizes if size is not None)


def agreed(sizes: Iterable[int | None], what: str) -> int | None:
    """Return the size that several axes must all have."""
    fixed = list(dict.fromkeys(size for size in sizes if size is not None))
    if len(fixed) > 1:
        raise ValueError(f"{what} must be equal, but are {' and '.join(map(str, fixed))}")
    return fixed[0] if fixed else None
