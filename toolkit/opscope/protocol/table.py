"""Which of NumPy's functions are built from ops."""

import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from opscope.core.errors import GradientError, InvalidArgumentError
from opscope.ir.opdef import OPS
from opscope.ops.definition import leader, op_named
from opscope.protocol.handle import Handle, as_operand

Function = TypeVar("Function", bound=Callable[..., Any])

FUNCTIONS: dict[Any, tuple[Callable[..., Any], inspect.Signature]] = {}
UFUNC_OPS = {getattr(np, x): op_named(x) for x in OPS if isinstance(getattr(np, x, None), np.ufunc)}
_REDUCTIONS = {
    "add": np.sum,
    "multiply": np.prod,
    "maximum": np.max,
    "minimum": np.min,
    "logical_and": np.all,
    "logical_or": np.any,
}


SCIPY = "scipy.special"


def scipy_ufunc(name: str) -> Any:
    """Whoever calls one of SciPy's ufuncs has imported it already."""
    return getattr(sys.modules.get(SCIPY), name, None)


def implements(*functions: Any) -> Callable[[Function], Function]:
    """An implementation takes the arguments that it supports, and may return NotImplemented."""

    def register(implementation: Function) -> Function:
        entry = (implementation, inspect.signature(implementation))
        FUNCTIONS.update(dict.fromkeys(functions, entry))
        return implementation

    return register


def call_function(function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    """Carry out a NumPy function on arguments that hold at least one handle."""
    keywords = dict(keywords)
    out = keywords.pop("out", None)
    # Only in einsum does `out` have a say in the dtype that is computed in.
    result = _by_ops(
        function, arguments, keywords | ({"out": out} if function is np.einsum else {})
    )
    if result is NotImplemented:
        first = leader(arguments, list(keywords.values()), out)
        result = first._run_in_numpy(function, arguments, keywords)
    return result if out is None else _into(out, result)


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Any, keywords: dict[str, Any]) -> Any:
    keywords = dict(keywords)
    [out, *_] = keywords.pop("out", [None])
    if leader(inputs) is None:  # only `out` is a handle
        return _into(out, out._lift(np.asarray(getattr(ufunc, method)(*inputs, **keywords))))
    if method == "__call__" and ufunc in UFUNC_OPS and not keywords:
        result = UFUNC_OPS[ufunc](*map(as_operand, inputs))
    elif method == "reduce" and ufunc.__name__ in _REDUCTIONS:
        result = call_function(_REDUCTIONS[ufunc.__name__], inputs, {"axis": 0, **keywords})
    else:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        result = call_function(function, inputs, keywords)
    return result if out is None else _into(out, result)


def _by_ops(function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    if isinstance(function, np.ufunc) and function is scipy_ufunc(function.__name__):
        function = f"{SCIPY}.{function.__name__}"
    if function not in FUNCTIONS:
        return NotImplemented
    implementation, signature = FUNCTIONS[function]
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        return NotImplemented
    return implementation(*arguments, **keywords)


def _into(out: Any, result: Any) -> Any:
    if isinstance(out, Handle):
        return out._assign(result)
    if result.ndim > out.ndim:
        raise InvalidArgumentError(f"A result of {result._type} does not fit {list(out.shape)}.")
    if getattr(result, "requires_grad", False):
        raise GradientError(
            "Writing a Tensor into a NumPy array would lose a gradient. Make that array a Tensor "
            "first, as with np.zeros_like(tensor), or write x = x + y rather than x += y."
        )
    # `array += tensor` comes here. It works as long as nothing is lost by it.
    result._run_in_numpy(np.copyto, (out, result), {})
    return out
