"""Python numbers as inputs. As in NumPy 2, they take their dtype from the tensors beside them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL
from opscope.core.errors import InvalidArgumentError, InvalidTypeError
from opscope.dispatch.opdef import OpDef
from opscope.dispatch.signature import REQUIRED
from opscope.ir.program import find, substitute


def is_number(item: Any) -> bool:
    return type(item) in (bool, int, float, complex)


def numbers_to_arrays(
    definition: OpDef,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any],
    dtype_of: Callable[[Any], Any],
) -> list[Any]:
    """Replace each Python number by a 0-d array of the dtype that the kernel wants there."""
    if not list(find(inputs, is_number)):
        return list(inputs)

    def rule_dtype(item: Any) -> Any:
        if is_number(item):
            return BOOL if isinstance(item, bool) else type(item)
        return item.dtype if isinstance(item, np.ndarray | np.generic) else dtype_of(item)

    signature = definition.signature
    given = substitute(inputs, lambda item: item is not None, rule_dtype)
    given += [None] * (sum(slot.name != "out" for slot in signature.slots) - len(given))
    defaults = {n: a.default for n, a in signature.attributes.items() if a.default is not REQUIRED}
    try:
        wanted = definition.dtype_rule(*given, **(defaults | dict(attributes))).inputs
    except TypeError as error:
        raise InvalidTypeError(f"{definition.name} does not take these inputs: {error}") from None
    pairs = zip(inputs, wanted, strict=False)
    return [substitute(slot, is_number, partial(_array, dtype=dtype)) for slot, dtype in pairs]


def _array(number: Any, dtype: Any) -> Any:
    try:
        with np.errstate(over="ignore"):
            return np.array(number, dtype)
    except (OverflowError, TypeError, ValueError):
        raise InvalidArgumentError(f"The Python number {number} does not fit {dtype}.") from None
