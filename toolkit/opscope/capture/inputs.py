"""What comes into a captured function from outside, and what the function is shown in its place.

For an array it is shown a handle on a feed. For a nest it is shown a *shadow*: a copy that has
those handles in it. So whatever the function changes, it changes only stand-ins, and `writes.py`
later compares them with how they began.

Inputs are numbered in the order in which they are met, the arguments first. A later call lists its
own parts in that same order, and so a number leads to the array or the nest of that call.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from opscope.capture.keys import GENERATORS, Lasting, Opening, Parts, is_payload
from opscope.capture.lists import LocalList
from opscope.capture.nests import is_nest, is_record, items_of, like
from opscope.capture.state import current
from opscope.capture.values import Captured
from opscope.core.dtypes import BOOL, array_of, as_dtype, is_number
from opscope.core.errors import CaptureError
from opscope.core.payloads import DENSE
from opscope.eager.tensors import Tensor
from opscope.ir.types import NamedShape, Type
from opscope.ops.random_draws import state_of
from opscope.ops.size_names import letters
from opscope.ops.strings import Strings
from opscope.protocol.cells import CellState


@dataclass(eq=False)
class Input:
    number: int
    name: str
    thing: Any
    """What it is in the call that is being captured."""

    is_argument: bool
    shown: Any = None
    """Its handle or its shadow. For a random generator, the handle on its state."""

    feed: str = ""
    at_first: Any = None
    """The handle's first value, or the shadow's first items."""

    is_tail: bool = False
    """The function only appends to this list, so its shadow has only the new items."""

    @property
    def is_mutable(self) -> bool:
        is_rebuilt = isinstance(self.thing, tuple) and not self.feed
        return not (is_rebuilt or isinstance(self.thing, np.generic) or is_number(self.thing))


@Sequence.register  # or `case [first]:` would be passed over without a look
class OpenTexts:
    """What a function is shown for a feed of texts. It can only be counted and tokenized."""

    def __init__(self, handle: Captured, kind: type) -> None:
        self.handle, self.kind = handle, kind

    def refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise CaptureError("Python needs these texts, which are known only when the program runs.")

    # Any other use of a plain object is an error already.
    __eq__ = __ne__ = __hash__ = __bool__ = __repr__ = __array__ = __getattr__ = refuse


@dataclass
class Inputs:
    opening: Opening
    all: list[Input] = field(default_factory=list)
    identities: dict[tuple[int, int], bool] = field(default_factory=dict)
    """Pairs of inputs that the capture took to be one object, or to be two."""

    numbers: dict[str, Any] = field(default_factory=dict)
    """The numbers that were built into the program, by name."""

    def __post_init__(self) -> None:
        self._by_id: dict[int, list[Input]] = {}
        chosen = {size for axes in self.opening.axes.values() for size in axes.values()}
        self._size_names = (name for name in letters() if name not in chosen)

    def behind(self, thing: Any) -> Input | None:
        """Return the input that this stands in for, or that it is."""
        return next(iter(self._by_id.get(id(thing), ())), None)

    def are_one(self, a: Input, b: Input) -> bool:
        return self.identities.setdefault((a.number, b.number), a.thing is b.thing)

    def show(self, thing: Any, name: str, parts: Parts, is_argument: bool = False) -> Any:
        """`parts` are those that `key_of` found in the thing."""
        return self._shown(thing, name, parts[::-1], is_argument)

    def show_tail(self, things: list[Any], name: str) -> LocalList:
        entry = self._add(name, things, is_argument=False)
        entry.is_tail, entry.at_first = True, {}
        return self._stands_for(entry, LocalList())  # type: ignore[no-any-return]

    def _shown(self, thing: Any, name: str, left: Parts, is_argument: bool) -> Any:
        if not left or left[-1][0] != name or left[-1][1] is not thing:
            current().guards.names.setdefault(id(thing), name)
            self.numbers[name] = thing
            return thing
        left.pop()
        earlier = list(self._by_id.get(id(thing), ()))
        # A dataclass's arrays and a generator's state count as parameters, wherever they are.
        is_argument = is_argument and not (is_record(thing) or isinstance(thing, GENERATORS))
        entry = self._add(name, thing, is_argument)
        if is_payload(thing, name, self.opening):
            return self._feed_payload(entry)
        if not is_nest(thing):
            handle = self._feed(entry, earlier)
            return thing if isinstance(thing, GENERATORS) else handle
        items = {
            key: self._shown(item, f"{name}.{key}", left, is_argument)
            for key, item in items_of(thing).items()
        }
        return self._shadow(entry, items, earlier)

    def _add(self, name: str, thing: Any, is_argument: bool) -> Input:
        self.all.append(entry := Input(len(self.all), name, thing, is_argument))
        self._by_id.setdefault(id(thing), []).append(entry)
        return entry

    def _stands_for(self, entry: Input, shown: Any) -> Any:
        """A stand-in is older than any tensor condition, even if it is first needed under one."""
        entry.shown = shown
        self._by_id[id(shown)] = [entry]
        current().note_made(shown, at=-1)
        if isinstance(shown, Captured | LocalList):
            shown._cell.born, shown._cell.name = -1 - entry.number, entry.name
        return shown

    def _shadow(self, entry: Input, items: dict[Any, Any], earlier: list[Input]) -> Any:
        nest = entry.thing
        if isinstance(nest, tuple):
            is_as_it_was = all(a is b for a, b in zip(nest, items.values(), strict=True))
            return nest if is_as_it_was else like(nest, items)
        # Two arguments that are one list stay two, or `f.program(a, a)` would lack a feed.
        first = next((x for x in earlier if not (x.is_argument and entry.is_argument)), None)
        if first is not None and self.are_one(first, entry):
            if first.is_tail:
                _complete(first, items)
            return first.shown
        entry.at_first = items
        shadow = LocalList(items.values()) if type(nest) is list else like(nest, items)
        return self._stands_for(entry, shadow)

    def _feed(self, entry: Input, earlier: list[Input]) -> Captured:
        thing, builder = entry.thing, current().here()
        if isinstance(thing, np.ndarray) and type(thing) not in (np.ndarray, np.memmap):
            kind = type(thing).__name__
            raise CaptureError(f"{entry.name} is a {kind}. Pass a plain array: np.asarray().")
        entry.feed = builder.names.fresh(entry.name)
        entry.at_first = builder.data(entry.feed, self._type_of(entry.name, as_feed(thing)))
        handle = Captured(entry.at_first, weak=is_number(thing))
        is_scalar = handle.weak or isinstance(thing, np.generic)
        handle._is_scalar = is_scalar or bool(getattr(thing, "_is_scalar", False))
        handle._cell.had_gradient = getattr(thing, "requires_grad", False)
        self._stands_for(entry, handle)
        if earlier and not handle._is_scalar:
            handle._cell.become_twin_of(earlier[0].shown._cell)
        return handle

    def _feed_payload(self, entry: Input) -> Any:
        thing, builder = entry.thing, current().here()
        is_lasting = type(thing) is Lasting
        entry.feed = builder.names.fresh(entry.name)
        kind = thing.payload.kind if is_lasting else Strings.kind
        value = entry.at_first = builder.data(entry.feed, Type(BOOL, kind=kind))
        handle = self._stands_for(entry, Captured(value))
        if is_lasting:
            return handle
        texts = OpenTexts(handle, type(thing))
        self._by_id[id(texts)] = [entry]
        return current().note_made(texts, at=-1)

    def _type_of(self, name: str, array: Any) -> Type:
        axes = self.opening.axes_of(name, array.ndim)
        names = {axis: size or next(self._size_names) for axis, size in sorted(axes.items())}
        sizes = [names.get(axis, size) for axis, size in enumerate(array.shape)]
        kind = array._type.kind if isinstance(array, Tensor) else getattr(array, "kind", DENSE)
        return Type(as_dtype(array.dtype), NamedShape.of(sizes), kind=kind)

    def feeds(self) -> Iterator[Input]:
        return (each for each in self.all if each.feed)


def _complete(tail: Input, items: dict[Any, Any]) -> None:
    """The function now reads a list that it has only appended to so far."""
    cell = tail.shown._cell
    if tail.shown.growing or any(cell in frame.saved for frame in current().frames):
        raise CaptureError(
            f"This reads {tail.name} after appending to it under a tensor condition. Append to a "
            "list that the function makes, and extend the other with that at the end."
        )
    tail.is_tail, tail.at_first = False, items
    cell.state = CellState(tuple(itertools.chain(items.values(), tail.shown)))


def as_feed(part: Any) -> Any:
    if type(part) is np.ndarray:
        return part
    if type(part) is Lasting:
        return part.payload
    if isinstance(part, GENERATORS):
        return state_of(part)
    return array_of(part) if is_number(part) else part
