"""A function's results: which of them a program fetches, and how they are put together again."""

from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from opscope.capture.applying import value_of
from opscope.capture.items import item_of
from opscope.capture.keys import container_like, items_of
from opscope.capture.lists import LocalList
from opscope.capture.state import current
from opscope.capture.values import Captured
from opscope.core.errors import CaptureError
from opscope.eager.tensors import Tensor
from opscope.ir.program import Value

Assemble = Callable[[Iterator[Any]], Any]
_NEVER_CONSTANT = (FunctionType, Iterator, Tensor)


def gather_results(thing: Any, fetches: list[Value]) -> Assemble:
    """Add the values to fetch, and return a function that makes the result out of the outputs."""
    if isinstance(thing, LocalList) and thing.growing:
        raise CaptureError(
            "The function returns a list whose length depends on a tensor. Return np.stack of it."
        )
    if isinstance(thing, list | tuple | dict):
        return _container(thing, fetches)
    found = item_of(thing)
    if found is None:
        is_own = current().was_made(thing) or isinstance(thing, _NEVER_CONSTANT)
        if is_own and not isinstance(thing, range | slice | str):
            raise CaptureError(
                f"The function returns a {type(thing).__name__}. Return arrays and numbers, or "
                "tuples, lists and dicts of them."
            )
        return lambda outputs: thing
    item, is_handle = found[0], isinstance(thing, Captured)
    fetches.append(value_of(thing._content, thing._cell.name) if is_handle else value_of(thing))
    return lambda outputs: _as_kind(next(outputs), item.weak, item.scalar)


def _container(thing: Any, fetches: list[Value]) -> Assemble:
    kind = type(thing)
    parts = {key: gather_results(each, fetches) for key, each in items_of(thing)}
    return lambda outputs: container_like(kind, parts, [part(outputs) for part in parts.values()])


def _as_kind(output: Any, weak: bool, scalar: bool | None) -> Any:
    """Give an output the Python type that it would have had in NumPy."""
    if weak:
        return output.item()
    _is_scalar = scalar is not False and output.ndim == 0
    if isinstance(output, Tensor):
        output._is_scalar = _is_scalar
        return output
    return output[()] if _is_scalar else output
