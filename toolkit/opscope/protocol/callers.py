"""What the code that converts or writes to a Tensor is doing, read from its frame.

Compiled code has no frame, and does not say who it is: `"%f" % t` and `math.sqrt(t)` both just call
`t.__float__()`. But the Python that called it is still waiting, at an instruction that can be read.

>>> class Spy:
...     def __float__(self):
...         print(activity(sys._getframe(1)))
...         return 1.0
>>> import math
>>> results = "%f" % Spy(), math.sqrt(Spy())
%
sqrt
"""

import dis
import sys
from functools import lru_cache
from pathlib import PurePath
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any

import numpy as np

from opscope.core.dtypes import FLOAT64, is_float
from opscope.core.errors import InvalidArgumentError, InvalidTypeError
from opscope.core.source import calling_line, is_library


def activity(frame: FrameType) -> str:
    """Return the operator that the frame is applying, or the name of the function that it calls."""
    name, how = _activity(frame.f_code, frame.f_lasti)
    if how in ("", "LOAD_ATTR", "LOAD_METHOD"):
        return name
    # After `draw = rng.choice`, `draw` is still `choice`.
    variables = frame.f_globals if how == "LOAD_GLOBAL" else frame.f_locals
    return str(getattr(variables.get(name), "__name__", name))


@lru_cache(1024)
def _activity(code: CodeType, offset: int) -> tuple[str, str]:
    """Return the name, and which instruction loaded it."""
    *earlier, now = (each for each in dis.get_instructions(code) if each.offset <= offset)
    if now.opname == "BINARY_OP":
        return now.argrepr.removesuffix("="), ""
    if "CALL" in now.opname:
        # The function is the last name loaded whose text begins where the call's text does.
        for each in reversed(earlier):
            is_name = each.opname.startswith("LOAD") and isinstance(each.argval, str)
            if is_name and _start(each) == _start(now):
                return each.argval, each.opname
    return "", ""


def _start(instruction: dis.Instruction) -> object:
    where = instruction.positions
    return where and (where.lineno, where.col_offset)


def users_frame() -> FrameType:
    """Return the innermost frame that belongs to no library, not even an installed one."""
    frame = sys._getframe(1)
    while frame.f_back is not None and (
        is_library(frame.f_globals.get("__name__") or "") or _is_installed(frame.f_code.co_filename)
    ):
        frame = frame.f_back
    return frame


@lru_cache(1024)
def _is_installed(file: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(PurePath(file).parts)


def as_probabilities(p: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """`choice` wants a sum of 1, and forgives the rounding of float32 only in a real NumPy array.

    What it would forgive is divided out here. It draws the same, since it divides by the sum too.
    """
    wide = p.astype(FLOAT64)
    is_close = is_float(p.dtype) and abs(wide.sum() - 1) <= np.sqrt(np.finfo(p.dtype).eps)
    return wide / wide.sum() if is_close else wide


def refuse_shuffle(frame: FrameType) -> None:
    """NumPy's `shuffle` takes a Tensor for a list, and does `x[i], x[j] = x[j], x[i]`.

    Rows are views, so that would repeat one row and lose the other.
    """
    is_calling = "CALL" in dis.opname[frame.f_code.co_code[frame.f_lasti]]
    if is_calling and activity(frame) not in ("setitem", "__setitem__"):
        raise InvalidTypeError(
            "NumPy cannot shuffle the rows of a Tensor in place. Write "
            f"t = t[rng.permutation(len(t))], which gives the same order.\n  from {calling_line()}"
        )


def refuse_undivided_sum() -> None:
    """`array.mean(out=t)` asks the Tensor for a sum, but divides only a real NumPy array in place.

    `np.add.reduce(array, out=t)` asks for just the same, so only the caller tells them apart.
    """
    for frame, _ in walk_stack(sys._getframe(1)):
        module = frame.f_globals.get("__name__") or ""
        if module.startswith("numpy.") and frame.f_code.co_name in ("_mean", "_var"):
            raise InvalidArgumentError(
                "A NumPy array's mean, var and std methods cannot write into a Tensor. Call "
                "np.mean, np.var or np.std."
            )
