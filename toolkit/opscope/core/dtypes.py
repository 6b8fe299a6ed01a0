"""The element types. They are NumPy's own and bfloat16, which the library ml_dtypes adds to NumPy.

That library can take longer to import than all of opscope. So it waits until someone asks for
bfloat16, which is therefore in none of the lists of dtypes here.

NumPy's default integer is int64, but int32 in a browser. Ours is int64 everywhere, so that a
program has the same types and results wherever it runs.

Ask what sort of number a dtype holds with the predicates here, and not by NumPy's `dtype.kind`
letter. bfloat16 has the letter of raw bytes.

>>> is_float(FLOAT32), is_inexact(INT64), is_integral(BOOL)
(True, False, True)
"""

import importlib
from typing import Any, TypeAlias

import numpy as np

from opscope.core.errors import InvalidTypeError, UnsupportedError, did_you_mean

DType: TypeAlias = np.dtype[Any]


def _named(names: str) -> tuple[DType, ...]:
    return tuple(np.dtype(name) for name in names.split())


BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

INTEGERS = _named("int8 int16 int32 int64 uint8 uint16 uint32 uint64")
FLOATS = _named("float16 float32 float64")
COMPLEX = _named("complex64 complex128")
REALS = (BOOL, *INTEGERS, *FLOATS)
ALL_DTYPES = (*REALS, *COMPLEX)

DTYPE_NAMES = (*(dtype.name for dtype in ALL_DTYPES), "bfloat16")
_SUPPORTED: dict[object, DType] = {dtype: dtype for dtype in ALL_DTYPES}


def as_dtype(wanted: Any) -> DType:
    """Return the supported dtype that a name, a NumPy type or a Python type stands for."""
    if isinstance(wanted, str) and wanted == "bfloat16":
        wanted = _bfloat16()
    wanted = INT64 if wanted is int else wanted
    try:
        # np.dtype(None) is float64, which would hide a setting that was left out.
        dtype = np.dtype("no dtype" if wanted is None else wanted).newbyteorder("=")
        return np.dtype(dtype.type) if is_bfloat16(dtype) else _SUPPORTED[dtype]
    except (TypeError, ValueError, SyntaxError, KeyError):
        raise InvalidTypeError(
            f"{wanted} is not a dtype that opscope computes with."
            f"{did_you_mean(wanted, DTYPE_NAMES)} The dtypes are {', '.join(DTYPE_NAMES)}."
        ) from None


def _bfloat16() -> Any:
    try:
        return importlib.import_module("ml_dtypes").bfloat16
    except ModuleNotFoundError:
        raise UnsupportedError(
            "bfloat16 needs the package ml_dtypes, which a browser lacks. Try float16."
        ) from None


def array_of(data: Any) -> np.ndarray[Any, Any]:
    """`np.asarray`, but Python's integers are int64 even where NumPy would make them int32."""
    array, first = np.asarray(data), data
    if array.dtype != np.int32:
        return array
    while isinstance(first, list | tuple | range) and len(first):
        first = first[0]
    return array.astype(INT64) if type(first) is int else array


def is_bool(dtype: DType) -> bool:
    return dtype.kind == "b"


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_signed(dtype: DType) -> bool:
    """Of the integers, only those that can be negative."""
    return dtype.kind == "i"


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def is_bfloat16(dtype: DType) -> bool:
    return dtype.kind == "V" and dtype.type.__name__ == "bfloat16"


def is_half(dtype: DType) -> bool:
    """A float of 16 bits, which are too few for a long sum."""
    return is_float(dtype) and dtype.itemsize == 2


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_integral(dtype: DType) -> bool:
    """A bool or an integer: arithmetic on it is exact."""
    return is_bool(dtype) or is_integer(dtype)


def is_inexact(dtype: DType) -> bool:
    """A float or a complex number: only these can have a gradient."""
    return is_float(dtype) or is_complex(dtype)


def is_numeric(dtype: DType) -> bool:
    return dtype.kind in "biufc" or is_float(dtype)


def is_number(item: object) -> bool:
    """One of Python's own numbers, which has no dtype until it meets a tensor."""
    return type(item) in (bool, int, float, complex)
