"""After `return y, y[:1]` a write to one result must show in the other, as it does in NumPy.

But the outputs of a program share no memory. So if the caller can reach the array that a result is
a view of, the call takes the same steps from that array again, and returns what they give.
"""

from collections.abc import Callable, Container, Iterator
from functools import partial
from typing import Any

import numpy as np

from opscope.capture.cells import CapturedCell
from opscope.capture.values import Captured
from opscope.core.errors import OpscopeError
from opscope.eager.tensors import Tensor
from opscope.ir.program import find, substitute
from opscope.ops.definition import is_handle
from opscope.protocol.cells import Step, path_to

Replay = Callable[[Any, Any], Any]
"""Given a call and an array, returns a view of the array."""


def route_to(
    handle: Captured, reachable: Container[CapturedCell], recipe_of: Callable[[Captured], Any]
) -> tuple[CapturedCell, list[Replay]] | None:
    """Return a cell that the caller can reach, and the steps from it to this handle.

    `recipe_of` says how a call gets a number that only a run knows, such as an index.
    """
    cell, path = handle._cell, path_to(handle._step)
    whole = handle._like(cell.read())
    if whole._type.shape is None or not all(_can_be_replayed(whole, path)):
        return None
    start: tuple[CapturedCell, list[Replay]] | None = None
    if cell.reshaped is not None and not cell.is_written:
        source, order = cell.reshaped
        if start := route_to(source, reachable, recipe_of):
            start[1].append(partial(_reshape, _numbers(list(whole.shape), recipe_of), order))
    if start is None and cell in reachable:
        start = cell, []
    return start and (start[0], [*start[1], *(_replay(step, recipe_of) for step in path)])


def _can_be_replayed(view: Captured, path: list[Step]) -> Iterator[bool]:
    """Try each step on a NumPy array. One that needs a captured size gives a handle instead."""
    for step in path:
        if not find(step.key, is_handle):
            sizes = [2**8 if size is None else size for size in view._type.shape or ()]
            try:
                yield isinstance(step.read(np.broadcast_to(view.dtype.type(0), sizes)), np.ndarray)
            except OpscopeError:
                yield False
        view = step.read(view)


def _numbers(nest: Any, recipe_of: Callable[[Captured], Any]) -> Callable[[Any], Any]:
    """Return how a call gets this nest with integers in place of its handles."""
    recipes = {id(each): recipe_of(each) for each in find(nest, is_handle)}
    return lambda call: substitute(nest, is_handle, lambda x: int(recipes[id(x)](call)))


def _replay(step: Step, recipe_of: Callable[[Captured], Any]) -> Replay:
    if find(step.key, is_handle):
        key = _numbers(list(step.key) if isinstance(step.key, tuple) else [step.key], recipe_of)
        return lambda call, base: base[tuple(key(call))]
    return partial(_take, step._replace(previous=None))


def _take(step: Step, call: Any, base: Any) -> Any:
    return base._as_view(*step[:3]) if isinstance(base, Tensor) else step.read(base)


def _reshape(sizes: Callable[[Any], Any], order: Any, call: Any, base: Any) -> Any:
    """Where the elements are not in order, `ravel` copies and `reshape` may. Both copy here."""
    is_in_order = isinstance(base, Tensor) or base.flags[order]
    return (base if is_in_order else base.copy(order)).reshape(sizes(call), order=order)
