"""Python numbers as inputs. As in NumPy 2, they take their dtype from the tensors beside them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL, INT64, is_integer, is_number
from opscope.core.errors import InvalidTypeError, OutOfRangeError
from opscope.core.payloads import Array
from opscope.devices.quiet import QUIET
from opscope.dispatch.registry import KernelOp
from opscope.ir.program import find, substitute

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def wanted_dtypes(
    definition: KernelOp,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    dtype_of: Callable[[Any], Any],
) -> Sequence[Any]:
    """Return the dtype that the kernel wants in each slot, given that some inputs are numbers."""

    def rule_dtype(item: Any) -> Any:
        if is_number(item):
            return BOOL if isinstance(item, bool) else type(item)
        return item.dtype if isinstance(item, np.ndarray | np.generic) else dtype_of(item)

    signature = definition.signature
    given = substitute(inputs, lambda item: item is not None, rule_dtype)
    given += [None] * (signature.input_count - len(given))
    if definition.name in COMPARISONS and all(is_integer(np.dtype(each)) for each in given):
        # NumPy compares an int8 with 1000 rightly, so the number must not be narrowed.
        given = [INT64 if each is int else each for each in given]
    elif all(each is int or each is BOOL or each is None for each in find(given, lambda _: True)):
        given = substitute(given, lambda each: each is int, lambda _: INT64)  # on every platform
    try:
        return definition.dtype_rule(*given, **(signature.defaults | dict(attributes))).inputs
    except TypeError as error:
        raise InvalidTypeError(f"{definition.name} does not take these inputs: {error}") from None


def number_as(number: Any, dtype: Any) -> Array:
    dtype = INT64 if dtype is None and type(number) is int else dtype
    try:
        return QUIET.copy().run(np.array, number, dtype)  # 1e300 as a float32 is just infinity
    except (OverflowError, TypeError, ValueError):
        raise OutOfRangeError(f"The number {number} does not fit {dtype}.") from None


def numbers_to_arrays(
    definition: KernelOp,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    dtype_of: Callable[[Any], Any] = lambda item: item.dtype,
) -> list[Any]:
    """Replace each Python number by a 0-d array of the dtype that the kernel wants there."""
    if not find(inputs, is_number):
        return list(inputs)

    pairs = zip(inputs, wanted_dtypes(definition, inputs, attributes, dtype_of), strict=False)
    return [substitute(slot, is_number, partial(number_as, dtype=dtype)) for slot, dtype in pairs]
