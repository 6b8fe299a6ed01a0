"""Some subclasses of NumPy's array have an arithmetic of their own, which no kernel knows.

A masked array leaves out its hidden elements, and `*` of an `np.matrix` is a matrix product. Taking
just their numbers would give another answer in silence. An `np.memmap` only lives somewhere else.
"""

import numpy as np

from opscope.core.errors import InvalidTypeError, OpscopeError

_ARITHMETIC = ("__array_ufunc__", "__array_function__", "__add__", "__mul__")


def refuse_subclass(
    thing: object, subject: str = "This", error: type[OpscopeError] = InvalidTypeError
) -> None:
    kind = type(thing)
    if kind is np.ndarray or not isinstance(thing, np.ndarray):
        return
    if any(getattr(kind, name) is not getattr(np.ndarray, name) for name in _ARITHMETIC):
        advice = "Pass np.asarray(x), if its plain numbers are what you mean."
        if isinstance(thing, np.ma.MaskedArray):
            advice = "Pass x.filled(value) or x.compressed(), since opscope has no masks."
        raise error(f"{subject} is a {kind.__name__}, whose arithmetic is not an array's. {advice}")
