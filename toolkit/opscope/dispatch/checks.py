"""When a kernel goes wrong: explain what it raised, and catch a user's that breaks a promise."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from opscope.core import errors
from opscope.core.payloads import DENSE
from opscope.devices import is_array
from opscope.dispatch.registry import KernelOp
from opscope.ir.program import substitute
from opscope.ir.types import could_match, shape_text
from opscope.scope.snapshot import summarize

# The first row that fits gives the class of the new error, and what to try.
_KINDS: list[tuple[type[Exception], type[errors.OpscopeError], str]] = [
    (errors.PolicyError, errors.PolicyError, ""),
    (errors.TripLimitError, errors.TripLimitError, ""),
    (errors.DeviceError, errors.DeviceError, "A copy between places is missing before this op."),
    (errors.KernelMemoryError, errors.KernelMemoryError, ""),
    (MemoryError, errors.KernelMemoryError, "Try smaller inputs."),
    (IndexError, errors.KernelIndexError, "Check the indices against the shapes above."),
    (np.linalg.LinAlgError, errors.LinAlgError, ""),
    (ValueError, errors.KernelValueError, "Check the shapes above against what the op needs."),
    (Exception, errors.KernelError, ""),
]


def kernel_error(
    name: str, error: Exception, inputs: Iterable[tuple[str, Any]], where: str = ""
) -> errors.OpscopeError:
    kind, advice = next((new, advice) for old, new, advice in _KINDS if isinstance(error, old))
    if kind is errors.KernelValueError and not re.search("shape|dim|axis", str(error)):
        advice = ""
    if not (shown := dict(inputs)) and "above" in advice:  # a compiled loop has none to show
        advice = ""
    blame = "" if kind is errors.PolicyError else f"{name} failed: "
    lines = [blame + (str(error).strip() or type(error).__name__), where]
    lines += [f"  {label} is {_describe(data)}" for label, data in shown.items()]
    return kind("\n".join(line for line in [*lines, advice] if line))


def _describe(data: Any) -> str:
    if data is None:
        return "empty"
    summary = summarize(data)
    return f"{summary}: {summary.preview}" if summary.preview else str(summary)


def distrusted(definition: KernelOp, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Return a user's kernel with read-only inputs, and with its result held to the op's rules.

    Passes trust those rules, so a slip would otherwise spoil results far from its cause.
    """

    def checked(xp: Any, *slots: Any, **attributes: Any) -> Any:
        result = kernel(xp, *substitute(slots, _is_numpy, read_only), **attributes)
        if isinstance(result, tuple | list):
            if not definition.signature.returns.is_list:
                raise TypeError("its kernel gave several results. Annotate it with -> list[Array]")
            result = list(result)
        if definition.signature.returns.kind == DENSE and all(map(_is_dense, slots)):
            _check(definition, slots, attributes, result)
        return result

    return checked


def _is_numpy(item: Any) -> bool:
    return isinstance(item, np.ndarray)


def _is_dense(slot: Any) -> bool:
    return slot is None or isinstance(slot, list) or hasattr(slot, "shape")


def read_only(array: Any) -> Any:
    view = array.view()
    view.setflags(write=False)
    return view


def _check(definition: KernelOp, slots: Any, attributes: dict[str, Any], result: Any) -> None:
    names = [slot.name for slot in definition.signature.slots if slot.name != "out"]
    inputs = [*slots, *[None] * len(names)][: len(names)]

    def ask(rule: Callable[..., Any], field: str) -> Any:
        facts = substitute(inputs, lambda item: item is not None, lambda x: getattr(x, field))
        return rule(*facts, **attributes)

    dtypes, shapes = ask(definition.dtype_rule, "dtype"), ask(definition.shape_rule, "shape")
    results = result if definition.signature.returns.is_list else [result]
    shapes = (shapes or [None] * len(results)) if results is result else [shapes]
    for array, dtype, shape in zip(results, dtypes.results(len(results)), shapes, strict=True):
        if not is_array(array):
            raise TypeError(f"its kernel must return an array, not {type(array).__name__}")
        if array.dtype != dtype or not could_match(array.shape, shape):
            raise TypeError(
                f"its kernel gave {array.dtype}{list(array.shape)}, but its rules promise "
                f"{dtype}{shape_text(shape)}. See the dtype and shape keywords of define"
            )
