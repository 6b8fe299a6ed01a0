"""What leaves a captured function: which values a program fetches, and how they are put together.

`return {"y": y, "rate": 0.5}` becomes one fetch, and a *recipe* that makes such a dict out of any
call's outputs. What the function assigns to the outside, or raises, gets a recipe in the same way.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np

from opscope.capture import texts
from opscope.capture.applying import value_of
from opscope.capture.cells import CapturedCell
from opscope.capture.items import item_of
from opscope.capture.joining import IS_NONE, Unset
from opscope.capture.keys import GENERATORS, Parts
from opscope.capture.lists import LocalList, plain_model
from opscope.capture.nests import is_nest, is_users_object, items_of, like
from opscope.capture.state import current
from opscope.capture.values import Captured
from opscope.core.errors import CaptureError, OpscopeError
from opscope.eager.tensors import Tensor
from opscope.ir.program import Value
from opscope.ops.visible import filled_in
from opscope.protocol.cells import Step, path_to

_NEVER_CONSTANT = (FunctionType, Iterator, Tensor)


@dataclass
class Call:
    """One call: what came in, and what the program gave."""

    parts: Parts
    outputs: list[Any]
    made: dict[Any, Any] = field(default_factory=dict)


Recipe = Callable[[Call], Any]


class Gatherer:
    def __init__(self) -> None:
        self.fetches: list[Value] = []
        self._inputs = current().guards.inputs
        self._nests: dict[int, Recipe | None] = {}
        self._wholes: dict[CapturedCell, Recipe] = {}
        """The arrays that the caller can reach, apart from the views of them."""

        self._links: list[Callable[[], None]] = []
        for each in self._inputs.feeds():
            self._wholes[each.shown._cell] = _part(each.number)

    def fetch(self, value: Value) -> int:
        self.fetches.append(value)
        return len(self.fetches) - 1

    def recipe(self, thing: Any, is_kept: bool = False) -> Recipe:
        """`is_kept` says that it is assigned to something outside, and not returned."""
        if isinstance(thing, Captured):
            return self._of_handle(thing, is_kept)
        entry = self._inputs.behind(thing)
        if entry is not None and entry.is_mutable:
            return _part(entry.number)
        if isinstance(thing, str) and texts.has_placeholder(thing):
            template, handles = texts.template_of(thing)
            positions = [self.fetch(value_of(each._content)) for each in handles]
            return lambda call: filled_in(template, [call.outputs[i] for i in positions])
        if is_nest(thing) or (current().was_made(thing) and _is_plain_object(thing)):
            return self._of_nest(thing, is_kept)
        if (found := item_of(thing)) and not (is_kept and found[0].scalar):
            item, position = found[0], self.fetch(value_of(thing))
            return lambda call: _as_kind(call.outputs[position], item.weak, item.scalar)
        if isinstance(thing, set) and current().was_made(thing):
            return lambda call: thing.copy()
        is_own = current().was_made(thing) and not isinstance(thing, range | slice | str)
        may_be_own = isinstance(thing, GENERATORS) or not is_kept
        if may_be_own and (is_own or isinstance(thing, _NEVER_CONSTANT)):
            raise CaptureError(
                f"A {type(thing).__name__} cannot leave a captured function. Arrays and numbers "
                "can, and tuples, lists, dicts and your own objects that hold them."
            )
        return lambda call: thing

    def of_items(self, nest: Any, is_kept: bool) -> Callable[[Call], dict[Any, Any]]:
        if isinstance(nest, LocalList) and nest.growing:
            return self._of_growing(nest)
        recipes = {key: self.recipe(item, is_kept) for key, item in items_of(nest).items()}

        def items(call: Call) -> dict[Any, Any]:
            made = {key: recipe(call) for key, recipe in recipes.items()}
            return {key: item for key, item in made.items() if not isinstance(item, Unset)}

        return items

    def finish(self) -> None:
        """Only now is it known which arrays the caller can reach."""
        for link in self._links:
            link()

    def _of_nest(self, nest: Any, is_kept: bool) -> Recipe:
        if id(nest) not in self._nests or isinstance(nest, tuple):
            self._nests[id(nest)] = None
            items = self.of_items(nest, is_kept)
            model = like(plain_model(nest), {})
            self._nests[id(nest)] = _once(lambda call: like(model, items(call)))
        elif self._nests[id(nest)] is None:
            raise CaptureError(
                f"This {type(nest).__name__} holds itself, and so cannot be rebuilt."
            )
        elif not is_kept:
            self.of_items(nest, is_kept)  # a program has an output for every result
        return self._nests[id(nest)]  # type: ignore[return-value]

    def _of_growing(self, things: LocalList) -> Callable[[Call], dict[Any, Any]]:
        """Only tensors can be fetched, so the items are stacked, and then taken apart again."""
        assert things.growing is not None
        (array, item), builder = things.growing, current().here()
        if item.packed:
            raise CaptureError(
                "A list of tuples whose length depends on a tensor cannot leave the function. Keep "
                "a list for each part, or use np.array."
            )
        with builder.block() as some:
            builder.yield_([builder.array_stack(array, axis=0)])
        with builder.block() as none:
            builder.yield_([builder.constant([], item.type.dtype)])
        position = self.fetch(*builder.if_(value_of((things.length() > 0)._content), some, none))
        return lambda call: {
            number: _as_kind(call.outputs[position][number, ...].copy(), item.weak, item.scalar)
            for number in range(len(call.outputs[position]))
        }

    def _of_handle(self, handle: Captured, is_kept: bool) -> Recipe:
        cell, weak, scalar = handle._cell, handle.weak, handle._is_scalar
        if is_kept and handle._step is None and cell in self._wholes and not scalar:
            return self._wholes[cell]
        if is_kept and not scalar:
            _refuse_if_it_may_be_written(cell)
        if is_kept and handle.unsure is not None:
            return self._of_unsure(handle)
        position = self.fetch(value_of(handle._content, cell.name))
        fetched = _once(lambda call: _as_kind(call.outputs[position], weak, scalar))
        if scalar is not False:
            return fetched
        if handle._step is None:
            self._wholes.setdefault(cell, fetched)
        steps, base = path_to(handle._step), list[Recipe]()
        if _can_be_replayed(steps, cell):
            self._links.append(lambda: base.extend(filter(None, [self._wholes.get(cell)])))
        return lambda call: _as_view(fetched(call), base[0](call), steps) if base else fetched(call)

    def _of_unsure(self, handle: Captured) -> Recipe:
        assert handle.unsure is not None
        weak, scalar = handle.weak, handle._is_scalar
        otherwise = None if handle.unsure.why == IS_NONE else Unset()
        position, is_set = self.fetch(value_of(handle.unchecked)), self.fetch(handle.unsure.is_set)
        return lambda call: (
            _as_kind(call.outputs[position], weak, scalar) if call.outputs[is_set] else otherwise
        )


def _part(number: int) -> Recipe:
    return lambda call: call.parts[number][1]


def _once(recipe: Recipe) -> Recipe:
    """What is one object in the function must be one object for the caller."""

    def remembered(call: Call) -> Any:
        if recipe not in call.made:
            call.made[recipe] = recipe(call)
        return call.made[recipe]

    return remembered


def _is_plain_object(thing: Any) -> bool:
    kind: Any = type(thing)
    return is_users_object(thing) and kind.__new__ is object.__new__


def _refuse_if_it_may_be_written(cell: CapturedCell) -> None:
    """After `if better: self.best = self.w`, NumPy's next `self.w -= step` may change both."""
    for other in cell.reach() - {cell}:
        if other.is_from_outside and other.is_written:
            raise CaptureError(
                f"{cell.name or 'An array'} outlives the call, and may share its memory with "
                f"{other.name}, which the function writes to. Store a .copy()."
            )


def _can_be_replayed(steps: list[Step], cell: CapturedCell) -> bool:
    """Do these steps lead from any array to a view, with no need for another value?"""
    whole = Captured(cell.state.content)._type
    if not steps or whole.shape is None:
        return not steps
    view = np.broadcast_to(np.zeros((), whole.dtype), [8 if n is None else n for n in whole.shape])
    try:
        for step in steps:
            view = step.read(view)
    except OpscopeError:
        return False
    return isinstance(view, np.ndarray)


def _as_view(fetched: Any, base: Any, steps: list[Step]) -> Any:
    """In `return y, y[:1]` a write to one must show in the other, and two outputs share nothing."""
    if type(base) is not type(fetched) or getattr(base, "place", 0) != getattr(fetched, "place", 0):
        return fetched
    for step in steps:
        base = base._as_view(*step[:3]) if isinstance(base, Tensor) else step.read(base)
    return base


def _as_kind(output: Any, weak: bool, scalar: bool | None) -> Any:
    """Give an output the Python type that it would have had in NumPy."""
    if weak:
        return output.item()
    is_scalar = scalar is not False and output.ndim == 0
    if isinstance(output, Tensor):
        output = output._frozen() if is_scalar and output._step else output
        output._is_scalar = is_scalar
        return output
    return output[()] if is_scalar else output
