"""Kernels give NumPy's values for overflow and log(0), without NumPy's warnings.

Entering `np.errstate` costs as much as two small kernels. But NumPy keeps that state in a context
variable, so running in a copy of a ready-made context does the same. No events are collected there.
"""

import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np

QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")


def quietly(function: Callable[..., Any], /, *arguments: Any) -> Any:
    return QUIET.copy().run(function, *arguments)  # only one thread at a time can be in a context


def is_busy(error: Exception) -> bool:
    """Did `run` refuse to start, because another call was still inside its context?"""
    return isinstance(error, RuntimeError) and str(error).startswith("cannot enter context")
