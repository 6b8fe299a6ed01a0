"""`autocast` switches the rule on, for a block or for a function.

>>> import opscope as ox
>>> w = ox.tensor([[1.0, 2.0]], "float32", requires_grad=True)
>>> with autocast("bfloat16"):
...     y = w @ w.T
...     loss = y.sum()
>>> loss.backward()
>>> print(y.dtype, loss.dtype, w.grad.dtype)
bfloat16 float32 float32

All it does is set a context variable. An eager op finds the rule there when it is prepared, a
capture when it writes an op down, and a static function when it picks the program for a call.
"""

import functools
from contextvars import ContextVar
from types import MethodType
from typing import Any

from opscope.amp.rule import MixedPrecision
from opscope.capture.calls import Inlined, call
from opscope.core.dtypes import as_dtype, is_half
from opscope.core.errors import InvalidArgumentError, InvalidTypeError
from opscope.dispatch.dtype_policy import DTYPE_POLICY
from opscope.ir.program import Program
from opscope.jit.signatures import signature_of

_around: ContextVar[tuple[Any, ...]] = ContextVar("opscope_around_autocast", default=())
"""The rule outside each open block. It is not kept on the block, which threads may share."""


class autocast:
    """Inside this block, contractions run in 16 bits, and ops that need the range in float32.

    `enabled=False` switches it off again. It is also a decorator, and given a `Program` it returns
    a copy with the casts written in.
    """

    def __init__(self, dtype: Any = "bfloat16", enabled: bool = True) -> None:
        self._name = _name_of_half(dtype)
        if enabled not in (True, False):
            raise InvalidTypeError(f"enabled is True or False, not {enabled!r:.40}.")
        self._rule = MixedPrecision(as_dtype(self._name)) if enabled else None

    def __enter__(self) -> None:
        _around.set((*_around.get(), DTYPE_POLICY.get()))
        DTYPE_POLICY.set(self._rule)

    def __exit__(self, *error: object) -> None:
        *outer, rule = _around.get()
        _around.set(tuple(outer))
        DTYPE_POLICY.set(rule)

    def __call__(self, target: Any) -> Any:
        if isinstance(target, Program):
            return self._rule.applied_to(target) if self._rule else target.copy()
        if not callable(target):
            raise InvalidTypeError(f"autocast wraps a function or a Program, not {target!r:.40}.")
        return Autocasting(target, self)

    def __repr__(self) -> str:
        return f'autocast("{self._name}"{"" if self._rule else ", enabled=False"})'


def _name_of_half(dtype: Any) -> str:
    """A name is not looked up, so `autocast(enabled=False)` works where bfloat16 is missing."""
    if isinstance(dtype, str) and dtype in ("bfloat16", "float16"):
        return dtype
    try:
        low = as_dtype(dtype)
    except InvalidTypeError:
        low = None
    if low is None or not is_half(low):
        hint = " Write @ox.autocast(), with brackets." * callable(dtype) * (low is None)
        raise InvalidArgumentError(
            f'autocast takes "bfloat16" or "float16", not {dtype!r:.40}.{hint}'
        )
    return low.name


class Autocasting(Inlined):
    """A function whose every call is inside the block."""

    def __init__(self, function: Any, block: autocast) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.block = function, block
        self.__signature__ = signature_of(function)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        with self.block:
            return self.function(*arguments, **keywords)

    def inline(self, /, *arguments: Any, **keywords: Any) -> Any:
        with self.block:
            return call(self.function)(*arguments, **keywords)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<{self.function!r} under {self.block!r}>"
