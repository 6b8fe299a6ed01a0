"""`x[key]` and `x[key] = value`, with NumPy's basic and advanced indexing."""

import operator
from typing import Any

import numpy as np

from opscope.core.dtypes import DType, is_bool, is_complex, is_integer, is_integral, is_number
from opscope.core.errors import IndexingError
from opscope.dispatch.attributes import INDEX_ARRAY
from opscope.ir.types import could_match, shape_text
from opscope.ops.gathering import gather, nonzero, scatter
from opscope.ops.indexing import getitem, setitem
from opscope.protocol.handle import Handle, as_array
from opscope.protocol.operands import checked, in_dtype, is_python_number, known_shape


def read(x: Handle, key: Any) -> Any:
    parts, arrays = normalized(x, key)
    if arrays:
        return gather(x, arrays, key=parts)
    if any(isinstance(part, Handle) and part._is_scalar is False for part in parts):
        return getitem(x, key=parts)  # NumPy copies if the index is a 0-d array, and no scalar
    return x._as_view(
        lambda base: getitem(base, key=parts),
        lambda base, new: base._overwritten(setitem, new, key=parts),
        key,
        gives_scalars=not any(part is Ellipsis for part in parts),
    )


def write(x: Handle, key: Any, value: Any) -> None:
    step = value._step if isinstance(value, Handle) and value._cell is x._cell else None
    if step is not None and key is not None and step.key is key and step.previous is x._step:
        return  # the second half of `x[key] += 1`: the first half wrote through the view
    parts, arrays = normalized(x, key)
    value = _assignable(value, x.dtype, bool(arrays))
    op, others = (scatter, [value, arrays]) if arrays else (setitem, [value])
    x._write(x._overwritten(op, *others, key=parts))


def _assignable(value: Any, dtype: DType, by_arrays: bool) -> Any:
    """An array that is assigned is cast, come what may. A number must fit: 300 is no int8."""
    if is_number(value):
        return value  # the op makes it an array of the dtype, and objects if it cannot
    if not isinstance(value, Handle | np.generic):
        return in_dtype(value, dtype)
    if not is_integer(dtype) or np.can_cast(value.dtype, dtype):
        return value
    # NumPy treats one of its own scalars as an array, unless it goes straight into a signed one.
    is_scalar = not isinstance(value, Handle) or value._is_scalar
    is_strict = is_scalar and not by_arrays and np.issubdtype(dtype, np.signedinteger)
    if not (is_strict or is_python_number(value)) or is_complex(value.dtype):
        return value
    cast = in_dtype(value, dtype)
    fits = cast == (value if is_integer(value.dtype) else np.trunc(as_array(value)))
    return checked(cast, fits, f"the number that is assigned does not fit {dtype}")


def normalized(x: Handle, key: Any) -> tuple[list[Any], list[Any]]:
    """Return the key for an op, and its index arrays. A mask becomes one array for each axis."""
    given = [_part(part) for part in (key if isinstance(key, tuple) else (key,))]
    parts, arrays = [], []
    for position, part in enumerate(given):
        if not _is_array(part):
            parts.append(part)
            continue
        indices = [part]
        if is_bool(part.dtype):
            _check_mask(x, given, position)
            rows = nonzero(part)
            indices = [getitem(rows, key=[axis]) for axis in range(part.ndim)]
        parts += [INDEX_ARRAY] * len(indices)
        arrays += indices
    return parts, arrays


def _is_array(part: Any) -> bool:
    return isinstance(part, Handle | np.ndarray) and known_shape(part) != ()


def _part(part: Any) -> Any:
    if part is None or part is Ellipsis or type(part) is int:
        return part
    if isinstance(part, slice):
        return slice(*map(_bound, (part.start, part.stop, part.step)))
    array = as_array(part)
    if not isinstance(array, Handle) and array.size == 0 and not isinstance(part, np.ndarray):
        array = array.astype("int64")
    if not (is_integral if known_shape(array) != () else is_integer)(array.dtype):
        raise IndexingError(
            "An index is an integer, a slice, None, ..., or an array of integers or bools. "
            f"This one is {array.dtype}{shape_text(known_shape(array))}."
        )
    return _bound(array) if known_shape(array) == () else array


def _bound(bound: Any) -> Any:
    if isinstance(bound, Handle):
        return bound._frozen()
    return None if bound is None else operator.index(bound)


def _check_mask(x: Handle, given: list[Any], position: int) -> None:
    def axes(part: Any) -> int:
        is_mask = _is_array(part) and is_bool(part.dtype)
        return part.ndim if is_mask else int(part is not None and part is not Ellipsis)

    shape, mask = x._type.shape, given[position]
    if shape is None:
        return
    start = sum(map(axes, given[:position]))
    if any(part is Ellipsis for part in given[:position]):
        start = len(shape) - sum(map(axes, given[position:]))
    if not could_match(sizes := known_shape(mask), shape[start : start + mask.ndim]):
        raise IndexingError(f"A mask of shape {shape_text(sizes)} does not fit {x._type}.")
