"""A function may write to what is outside it, and a program never does.

    def step(cache, pos, k):          %cache.1 = setitem(%cache, %k, key=[%pos])
        cache[pos] = k                fetch(%cache.1)

So each write becomes a further result of the program, and the call copies that to where it
belongs. That happens only after the run, and so a call that fails has written nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opscope.capture.applying import value_of
from opscope.capture.guards import Reading
from opscope.capture.inputs import Input
from opscope.capture.joining import Unset
from opscope.capture.keys import GENERATORS, Parts, bits_of, may_be_opened
from opscope.capture.lists import LocalList
from opscope.capture.nests import MAX_NESTING, is_nest, items_of, refill
from opscope.capture.results import Call, Gatherer, Recipe
from opscope.capture.slots import Slot, store
from opscope.capture.state import current
from opscope.capture.texts import has_placeholder
from opscope.capture.values import Captured
from opscope.core.errors import AliasError, CaptureError, GradientError, InvalidArgumentError
from opscope.eager.tape import grad_enabled, grad_mode
from opscope.eager.tensors import Tensor
from opscope.ops.random_draws import set_state
from opscope.protocol.cells import path_to


class _ArrayWrite(NamedTuple):
    number: int
    """Which input is written to."""

    position: int
    """Which output has its new elements."""

    is_tracked: bool
    """Was any write to it made outside `no_grad`?"""


class _Change(NamedTuple):
    """A new value for a slot, or new items for a nest."""

    recipe: Recipe
    apply: Callable[[Call, Any], None]


@dataclass
class Writes:
    arrays: list[_ArrayWrite] = field(default_factory=list)
    changes: list[_Change] = field(default_factory=list)
    tallies: list[_Change] = field(default_factory=list)
    """Changes such as `calls += 1` on a global, which are made only when it is captured."""

    twins: dict[int, list[int]] = field(default_factory=dict)
    """For each input that changes, the numbers of all the inputs that are that same object."""

    numbers: set[str] = field(default_factory=set)
    """The names of the numbers that the function both reads and changes."""

    def why_stale(self, parts: Parts) -> str:
        numbers = _numbers_by_id(parts) if self.twins else {}
        for number, twins in self.twins.items():
            if numbers[id(parts[number][1])] != twins:
                return f"other names than before lead to {parts[number][0]}, which it writes to"
        return ""

    def check(self, parts: Parts) -> None:
        """Refuse now whatever would fail, or be wrong, when the results are written back."""
        if not self.arrays:
            return
        borrowers = [each for each in parts if _may_borrow(each[1])]
        for number, _, is_tracked in self.arrays:
            name, array = parts[number]
            _check_writable(name, array, is_tracked)
            for other_name, other in parts if _may_borrow(array) else borrowers:
                if other is not array and _share_memory(array, other):
                    raise AliasError(
                        f"The function writes to {name}, which shares memory with {other_name}. A "
                        "program would not see the write there. Pass a .copy() of one of them."
                    )

    def apply(self, call: Call) -> None:
        for number, position, is_tracked in self.arrays:
            _write(call.parts[number][1], call.outputs[position], is_tracked)
        if self.changes:
            make(self.changes, call)


def make(changes: list[_Change], call: Call) -> None:
    for change, value in [(each, each.recipe(call)) for each in changes]:
        change.apply(call, value)


def gather_writes(gatherer: Gatherer) -> Writes:
    """Compare all that the function was shown with how it began."""
    capture, writes = current(), Writes()
    inputs = capture.guards.inputs
    numbers = _numbers_by_id([(each.name, each.thing) for each in inputs.all])
    for entry in [each for each in inputs.all if _has_changed(each)]:
        twins = writes.twins[entry.number] = numbers[id(entry.thing)]
        if not entry.feed:
            _note_nest(writes, gatherer, entry, [inputs.all[number] for number in twins])
        elif entry.number == twins[0]:
            position = gatherer.fetch(_last_value(entry))
            writes.arrays.append(_ArrayWrite(entry.number, position, entry.shown._cell.is_tracked))
    for location, slot in capture.slots.items():
        if slot.is_outside and not (slot.is_conditional and slot.state is slot.shown):
            _note_slot(writes, gatherer, slot, capture.guards.seen.get(location))
    return writes


def _has_changed(entry: Input) -> bool:
    shown = entry.shown
    if entry.feed:
        return shown._cell.is_written and not shown._is_scalar
    if shown is None:
        return False
    if isinstance(shown, LocalList) and shown.growing:
        return True
    now, then = items_of(shown), entry.at_first
    return list(now) != list(then) or any(now[key] is not then[key] for key in now)


def _last_value(entry: Input) -> Any:
    if doubt := entry.shown._cell.doubt:
        raise CaptureError(
            f"The function may or may not write to {entry.name}, because {doubt}. Write to "
            f"{entry.name} itself, or to a .copy()."
        )
    return value_of(entry.shown._content, entry.name)


def _note_nest(writes: Writes, gatherer: Gatherer, entry: Input, twins: list[Input]) -> None:
    if other := next((x for x in twins if x is not entry and x.shown is not None), None):
        raise AliasError(
            f"The function changes {entry.name}, which is also {other.name}. Pass it only once."
        )
    guards = [x for x in current().guards.guards if x.inputs and x.inputs[0] == entry.number]
    items, number = gatherer.of_items(entry.shown, is_kept=True), entry.number
    put: Any = _extend if entry.is_tail else refill
    change = _Change(items, lambda call, value: put(call.parts[number][1], value))
    if guards and guards[0].is_tally and len(twins) == 1 and _is_plain(entry.shown):
        guards[0].relax(type(entry.thing))
        del writes.twins[number]
        writes.tallies.append(change)
    else:
        writes.changes.append(change)
        _note_numbers(writes, entry.name, entry.shown)


def _extend(things: list[Any], items: dict[int, Any]) -> None:
    things.extend(items.values())


def _note_slot(writes: Writes, gatherer: Gatherer, slot: Slot, read: Reading | None) -> None:
    value, put = slot.state, partial(store, slot.holder, slot.key, slot.is_entry)
    recipe = (lambda call: value) if isinstance(value, Unset) else gatherer.recipe(value, True)
    change = _Change(recipe, lambda call, value: put(value))
    if read and read.guard.is_tally and not read.guard.inputs and _is_plain(value):
        read.guard.relax(type(slot.real))
        writes.tallies.append(change)
    else:
        writes.changes.append(change)
        _note_numbers(writes, read.guard.name if read else slot.name, value)


def _leaves(name: str, thing: Any, depth: int = 0) -> Parts:
    if not is_nest(thing) or getattr(thing, "growing", None) or depth > MAX_NESTING:
        return [(name, thing)]
    items = items_of(thing).items()
    return [leaf for key, item in items for leaf in _leaves(f"{name}.{key}", item, depth + 1)]


def _is_plain(thing: Any) -> bool:
    """Is there nothing in it that comes from a program, or that differs between calls?"""
    return not any(
        isinstance(leaf, (Captured, LocalList, *GENERATORS)) or has_placeholder(leaf)
        for _, leaf in _leaves("", thing)
    )


def _note_numbers(writes: Writes, name: str, thing: Any) -> None:
    """A flag that Python flips has only two values, and often decides what the code looks like."""
    built_in = current().guards.inputs.numbers
    for path, now in _leaves(name, thing):
        if may_be_opened(was := built_in.get(path)):
            counts = may_be_opened(now) and not isinstance(now, bool) and now != was
            if counts or isinstance(now, Captured):
                writes.numbers.add(path)


def _numbers_by_id(parts: Parts) -> dict[int, list[int]]:
    numbers: dict[int, list[int]] = {}
    for number, (_, part) in enumerate(parts):
        numbers.setdefault(id(part), []).append(number)
    return numbers


def _may_borrow(part: Any) -> bool:
    """Two NumPy arrays that each own their memory cannot overlap."""
    if isinstance(part, Tensor):
        return part._form is None and (part._step is not None or part._cell.root is not part._cell)
    return part.base is not None if isinstance(part, np.ndarray) else isinstance(part, GENERATORS)


def _share_memory(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a._form is None and b._form is None and a._cell.root is b._cell.root
    if isinstance(a, GENERATORS) and isinstance(b, GENERATORS):
        return bits_of(a) is bits_of(b)
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.shares_memory(a, b)


def _check_writable(name: str, array: Any, is_tracked: bool) -> None:
    if not isinstance(array, Tensor):
        is_read_only = isinstance(array, np.ndarray) and not array.flags.writeable
    else:
        is_read_only = any(step.write is None for step in path_to(array._step))
        whole = array if array._step is None else array._cell.read()
        if is_tracked and grad_enabled() and whole._leaf is not None:
            raise GradientError(
                f"The function writes to {name}, which was made with requires_grad=True. That can "
                "be done only inside `with ox.no_grad():`."
            )
    if is_read_only:
        raise InvalidArgumentError(f"The function writes to {name}, which is read-only.")


def _write(array: Any, output: Any, is_tracked: bool) -> None:
    if isinstance(array, GENERATORS):
        set_state(array, np.asarray(output))
    elif isinstance(array, Tensor):
        with grad_mode(is_tracked and grad_enabled()):
            array._write(array._lift(output)._frozen())
    else:
        array[...] = output
