"""Ops whose work is seen outside the program: they print, or they end the run with an error.

Their `text` is a template with a field for each value, written as for `str.format`:

>>> filled_in("step {item}: loss {:.2f}", [np.int64(3), np.float32(0.125)])
'step 3: loss 0.12'

`{item}` shows its value as a Python number. A format such as `%.2f` works as with Python's `%`.
"""

import builtins
import string
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL
from opscope.core.payloads import Array
from opscope.dispatch.registry import Dtypes
from opscope.dispatch.signature import Metadata
from opscope.ir.opdef import Effect
from opscope.ops.definition import HOST_ONLY, Namespace, define


def filled_in(template: str, values: Sequence[Any]) -> str:
    """`str.format` itself would let a file's template reach into objects, as by `{0.__class__}`."""
    formatter, left, pieces = string.Formatter(), list(values), []
    for words, field, spec, conversion in formatter.parse(template):
        pieces.append(words)
        if field is not None:
            if not left:
                raise ValueError("its text has more fields than it has values")
            value = left.pop(0)
            array = value.numpy() if hasattr(value, "numpy") else np.asarray(value)
            shown = formatter.convert_field(array.item() if field else array[()], conversion)
            spec = spec or ""
            is_printf = spec.startswith("%") and spec != "%"  # alone, it asks for a percentage
            pieces.append(spec % (shown,) if is_printf else format(shown, spec))
    return "".join(pieces)


def _as_they_are(values: Any, **attributes: Any) -> Dtypes:
    return Dtypes([None], BOOL)  # there are no results, but a kernel's key needs a dtype


_NO_RESULTS: dict[str, Any] = {
    "dtype": _as_they_are,
    "shape": lambda values, **attributes: [],
    "backends": HOST_ONLY,
}


@define(effects=(Effect.VISIBLE,), **_NO_RESULTS)
def print_(xp: Namespace, values: list[Array], *, text: str, stream: str = "stdout") -> list[Array]:
    (sys.stderr if stream == "stderr" else sys.stdout).write(filled_in(text, values))
    return []


@define(effects=(Effect.VISIBLE,), **_NO_RESULTS)
def fail(
    xp: Namespace, values: list[Array], *, error: str, text: str, number: int = 0
) -> list[Array]:
    """Raise the built-in exception of this name. `number` tells a program's `fail` ops apart."""
    raise failure_named(values, error, text)


def failure_named(values: list[Array], error: str, text: str, number: int = 0) -> Exception:
    kind = getattr(builtins, error, None)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        raise ValueError(f"{error} is none of Python's exceptions")
    failure = kind.__new__(kind)
    failure.args = (f"{error}: {filled_in(text, values)}".removesuffix(": "),)
    failure.values = [np.array(each) for each in values]  # type: ignore[attr-defined]
    return failure


@define(effects=(Effect.ATTEMPT,), **_NO_RESULTS)
def attempt(xp: Namespace, values: list[Metadata]) -> list[Array]:
    """Do nothing, but keep the ops that make the values, so that the run fails if they do."""
    return []


attempt.gradient(None)
print_.gradient(None)
fail.gradient(None)
