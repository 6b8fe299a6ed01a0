"""Hold an op's gradient rules and its decomposition to what its record promises.

A student writes these, and a slip would otherwise show far away, as a `.grad` of the wrong shape.
`dispatch/checks.py` does the same for a kernel.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opscope.core.dtypes import is_number
from opscope.core.errors import GradientError, OpscopeError
from opscope.dispatch.dtype_policy import under_policy
from opscope.dispatch.registry import KernelOp
from opscope.ir.opdef import Kind
from opscope.ir.program import Value, substitute
from opscope.ir.types import Type, covers
from opscope.ops.builder import Builder
from opscope.ops.definition import is_handle
from opscope.ops.like import broadcast_like

_NUMPY = (np.ndarray, np.generic)


def decomposed(op: KernelOp, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    """Apply an op's decomposition in its place. It must give the types that the op would."""
    assert op.decomposition is not None

    def values(nest: Any) -> Any:
        return substitute(nest, is_handle, lambda handle: Value("", handle._type))

    named = {name: values(setting) for name, setting in attributes.items()}
    promised = Builder().op(op.name, *values(inputs), **named)
    settings = op.signature.defaults | {**attributes}
    with under_policy(None):  # autocast has had its say about the whole, and leaves the parts alone
        answer = ask(op, "decomposition", op.decomposition, inputs, settings)
    wanted, results = ([*x] if isinstance(x, list | tuple) else [x] for x in (promised, answer))
    given = [each._type if is_handle(each) else type(each).__name__ for each in results]
    if len(given) != len(wanted) or not all(map(_could_be, given, wanted)):
        raise GradientError(
            f"The decomposition of {op.name} gave {', '.join(map(str, given))}, but the op's "
            f"rules promise {', '.join(str(each.type) for each in wanted)}."
        )
    return results if op.signature.returns.is_list else results[0]


def _could_be(given: Type | str, value: Value) -> bool:
    return isinstance(given, Type) and given.could_be(value.type)


def ask(
    op: KernelOp, what: str, function: Callable[..., Any], inputs: Sequence[Any], settings: Any
) -> Any:
    """Call one of the op's functions. If it fails, say whose it was."""
    try:
        return function(*inputs, **settings)
    except OpscopeError:
        raise
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        raise GradientError(f"The {what} of {op.name} raised {problem}") from error


def fitted(op: KernelOp, gradient: Any, item: Any) -> Any:
    """A user's rule may give what only broadcasts to its input, as a single 0 does."""
    if not (is_handle(gradient) or is_number(gradient) or isinstance(gradient, _NUMPY)):
        raise GradientError(
            f"A gradient rule of {op.name} gave {type(gradient).__name__}, and not an array. "
            "Give each input a rule of its own, or None in place of a rule."
        )
    if not item._type.is_tensor:
        return gradient
    gradient = gradient if is_handle(gradient) else item._lift(np.asarray(gradient))
    have, want = gradient._type.shape, item._type.shape
    if op.kind is Kind.ELEMENTWISE and len(have or ()) >= len(want or ()):
        return gradient  # it has the result's shape, and is summed back to the input's
    sizes = zip(reversed(have or ()), reversed(want or ()), strict=False)
    too_many = want is not None and len(have or ()) > len(want)
    if too_many or any(None not in (a, b) and a not in (1, b) for a, b in sizes):
        raise GradientError(
            f"A gradient rule of {op.name} gave {gradient._type} for an input of {item._type}. "
            "If the op's inputs broadcast, define it with kind='elementwise'."
        )
    return gradient if have == want and covers(want, want) else broadcast_like(gradient, item)
