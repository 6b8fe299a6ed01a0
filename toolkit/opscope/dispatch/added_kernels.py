"""Hold a user's kernel to its op's rules. Passes trust those, so a slip would spoil results."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opscope.devices import is_array
from opscope.dispatch.opdef import OpDef
from opscope.ir.program import substitute
from opscope.ir.types import could_match, shape_text


def distrusted(definition: OpDef, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Return the kernel with read-only inputs, and with its result checked."""

    def checked(xp: Any, *slots: Any, **attributes: Any) -> Any:
        result = kernel(xp, *substitute(slots, _is_numpy, _read_only), **attributes)
        if definition.signature.returns.kind == "tensor" and all(map(_is_dense, slots)):
            _check(definition, slots, attributes, result)
        return result

    return checked


def _is_numpy(item: Any) -> bool:
    return isinstance(item, np.ndarray)


def _is_dense(slot: Any) -> bool:
    return slot is None or isinstance(slot, list) or hasattr(slot, "shape")


def _read_only(array: Any) -> Any:
    view = array.view()
    view.setflags(write=False)
    return view


def _check(definition: OpDef, slots: Any, attributes: dict[str, Any], result: Any) -> None:
    names = [slot.name for slot in definition.signature.slots if slot.name != "out"]
    inputs = [*slots, *[None] * len(names)][: len(names)]

    def ask(rule: Callable[..., Any], field: str) -> Any:
        facts = substitute(inputs, lambda item: item is not None, lambda x: getattr(x, field))
        return rule(*facts, **attributes)

    dtype, shapes = ask(definition.dtype_rule, "dtype").result, ask(definition.shape_rule, "shape")
    results = result if definition.signature.returns.is_list else [result]
    shapes = (shapes or [None] * len(results)) if results is result else [shapes]
    for array, shape in zip(results, shapes, strict=True):
        if not is_array(array):
            raise TypeError(f"its kernel must return an array, not {type(array).__name__}")
        if array.dtype != dtype or not could_match(array.shape, shape):
            raise TypeError(
                f"its kernel gave {array.dtype}{list(array.shape)}, but its rules promise "
                f"{dtype}{shape_text(shape)}. See the dtype and shape keywords of define"
            )
