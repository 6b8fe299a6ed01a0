"""Would NumPy's array be contiguous? `np.ascontiguousarray` copies only one that is not.

A program has no strides, but the answer decides whether a later write shows in both arrays. It can
be worked out for what comes from outside, from `np.zeros` and the like, or from `.copy()`, and for
views of those. For other arrays it is open, and reading one side after a write is then an error.
"""

from typing import Any

import numpy as np

from opscope.capture.applying import holds_unknown
from opscope.capture.keys import orders_of
from opscope.capture.state import current
from opscope.capture.values import Captured
from opscope.protocol.cells import path_to


def is_contiguous(array: Captured, order: str) -> bool | None:
    """`order` is "C" or "F". None means that only NumPy could tell."""
    orders, path = _orders_of_whole(array), path_to(array._step)
    if orders is None or not path:
        return None if orders is None else order in orders
    shape: Any = array._like(array._cell.read())._type.shape
    is_plain = all(step.write is not None and not holds_unknown(step.key) for step in path)
    if not (orders and is_plain) or None in shape:
        return None
    # Take the same steps on an array whose memory is never touched, and ask that.
    view = whole = np.empty(shape, bool, "C" if "C" in orders else "F")
    for step in path:
        view = step.read(view)
        if not (isinstance(view, np.ndarray) and np.may_share_memory(view, whole)):
            return None
    return order in orders_of(view)


def _orders_of_whole(array: Captured) -> str | None:
    """In which orders is the allocation contiguous that this is, or is a view of?"""
    cell, guards = array._cell, current().guards
    shape: Any = array._like(cell.read())._type.shape
    if cell.root is not cell or cell.aliases or shape is None:
        return None
    if cell.is_from_outside:
        entry = guards.inputs.all[-1 - cell.born]
        if not isinstance(entry.thing, np.ndarray):
            return None
        guards.orders[entry.number] = orders = orders_of(entry.thing)
        return orders
    if len(shape) < 2:
        return "CF"
    if cell.order not in ("C", "F") or None in shape:
        return None
    return orders_of(np.empty(shape, bool, "C" if cell.order == "C" else "F"))
