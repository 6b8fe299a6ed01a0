"""Which of NumPy's functions are built from ops."""

import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from opscope.core.dtypes import is_numeric
from opscope.core.errors import GradientError, InvalidArgumentError, InvalidTypeError
from opscope.devices.subclasses import refuse_subclass
from opscope.ir.opdef import OPS
from opscope.ir.program import find
from opscope.ir.types import could_match, shape_text
from opscope.ops.definition import leader, op_named
from opscope.protocol.handle import Handle, as_array
from opscope.protocol.operands import known_shape

Function = TypeVar("Function", bound=Callable[..., Any])

FUNCTIONS: dict[Any, tuple[Callable[..., Any], inspect.Signature]] = {}
UFUNC_OPS = {getattr(np, x): op_named(x) for x in OPS if isinstance(getattr(np, x, None), np.ufunc)}


_LEFT_OUT = inspect.signature(np.sum).parameters["keepdims"].default
"""What NumPy's functions pass on to each other for a keyword that was not given."""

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
    for each in (*arguments, *keywords.values()):
        refuse_subclass(each)
    given, named = arguments, {name: x for name, x in keywords.items() if x is not _LEFT_OUT}
    out = named.pop("out", None)
    fits = _fits(function, given, named)
    if not fits:
        given, named = _respelled(function, arguments, keywords)
        out = named.pop("out", None)
        fits = _fits(function, given, named)
    result = NotImplemented
    if fits:
        implementation, signature = FUNCTIONS[_key_of(function)]
        # Some look at `out`, as for its dtype. None has to write to it.
        seen = {"out": out} if "out" in signature.parameters else {}
        try:
            result = implementation(*given, **named, **seen)
        except TypeError:
            if not find(given, _holds_text):  # as in np.where(t, "yes", "no")
                raise
    if result is NotImplemented:
        first = leader(given, list(named.values()), out)
        if first is None:  # the handle was only a `like=`
            return function(*arguments, **keywords)
        result = first._run_in_numpy(function, given, named)
    return result if out is None else write_into(out, result, may_broadcast=function is np.clip)


def _holds_text(thing: Any) -> bool:
    """No op takes text, but NumPy may be able to carry the call out."""
    return isinstance(thing, str) or (isinstance(thing, np.ndarray) and not is_numeric(thing.dtype))


def _key_of(function: Any) -> Any:
    is_scipys = isinstance(function, np.ufunc) and function is scipy_ufunc(function.__name__)
    return f"{SCIPY}.{function.__name__}" if is_scipys else function


def is_built_from_ops(function: Any) -> bool:
    return function in UFUNC_OPS or _key_of(function) in FUNCTIONS


def _fits(function: Any, arguments: Any, keywords: dict[str, Any]) -> bool:
    try:
        FUNCTIONS[_key_of(function)][1].bind(*arguments, **keywords)
    except (KeyError, TypeError):
        return False
    return True


def _respelled(function: Any, arguments: Any, keywords: dict[str, Any]) -> tuple[Any, Any]:
    """Write a call in the plainest way, by NumPy's own signature.

    `np.sum(a=x, out=None)` becomes `np.sum(x)`, and `np.cumsum(x, 0, None, y)` becomes
    `np.cumsum(x, axis=0, out=y)`. So an implementation need not list what it leaves at its default.
    """
    try:
        bound = inspect.signature(function).bind(*arguments, **keywords)
    except (TypeError, ValueError):  # the call is wrong, or NumPy does not tell the signature
        return arguments, dict(keywords)
    given, named = [], dict[str, Any]()
    for name, value in bound.arguments.items():
        parameter = bound.signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            return arguments, dict(keywords)
        if parameter.kind is parameter.VAR_KEYWORD:
            named |= value
        elif parameter.default is parameter.empty or parameter.kind is parameter.POSITIONAL_ONLY:
            given.append(value)
        elif type(value) is not type(parameter.default) or value != parameter.default:
            named[name] = value
    return given, named


def write_into(out: Any, result: Any, may_broadcast: bool = True) -> Any:
    """Do what `out=` does. Only a ufunc repeats its result to fill it."""
    out, result = out[0] if isinstance(out, tuple) else out, as_array(result)
    have, want = known_shape(result), known_shape(out)
    if not (may_broadcast or could_match(have, want)):
        raise InvalidArgumentError(
            f"A result of shape {shape_text(have)} does not fit out=, of {shape_text(want)}."
        )
    if isinstance(out, Handle):
        return out._assign(out._lift(result))
    if result.ndim > out.ndim:
        raise InvalidArgumentError(f"A result of {result._type} does not fit {list(out.shape)}.")
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise InvalidTypeError(f"A {result.dtype} result does not fit an array of {out.dtype}.")
    if getattr(result, "requires_grad", False):
        raise GradientError(
            "Writing a Tensor into a NumPy array would lose a gradient. Make that array a Tensor "
            "first, as with np.zeros_like(tensor), or write x = x + y rather than x += y."
        )
    # `array += tensor` comes here. It works as long as nothing is lost by it.
    result._run_in_numpy(np.copyto, (out, result), {})
    return out
