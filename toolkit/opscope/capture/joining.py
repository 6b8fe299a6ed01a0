"""What a Python value becomes where two paths meet: after an `if`, or at the top of a loop.

A `Snapshot` describes a value at the end of one path. Joining two gives a template: what is the
same on both paths stays a Python object, and each tensor or number that differs needs a result of
the op.
"""

from typing import Any, NamedTuple

import numpy as np

from opscope.capture.cells import CapturedCell
from opscope.capture.items import Item, covering, fits, item_of
from opscope.capture.lists import LocalList
from opscope.capture.nests import is_record, items_of
from opscope.capture.numbers import python_type_of
from opscope.capture.values import Captured
from opscope.ir.types import Type

MIXED: Any = object()
"""Stands for the original in a template, where the paths had different objects."""


class Unset(NamedTuple):
    why: str = ""
    """Empty if the variable was simply never assigned."""


class Leaf(NamedTuple):
    """One tensor or number."""

    item: Item
    content: Any = None
    is_set: Any = True
    doubt: str = ""
    """If it may be unset, the reason. `IS_NONE` means that it is then None."""


class Group(NamedTuple):
    """A tuple, a dict, a dataclass, or a list of known length."""

    kind: Any
    keys: tuple[Any, ...]
    items: tuple["Snapshot", ...]


class GrowingList(NamedTuple):
    """A list whose length depends on a tensor."""

    item: Item
    array: Any = None


class Snapshot(NamedTuple):
    original: Any
    form: Unset | Leaf | Group | GrowingList | None = None
    """None for an object that a program cannot hold, such as a string."""

    cells: tuple[CapturedCell, ...] = ()
    """The memory that it stands for, which other variables may share."""


IS_NONE = "is None on this path, and a program cannot compute with None or return it"
NEVER_SET = "is not set on this path"


def snapshot_of(thing: Any, around: tuple[int, ...] = ()) -> Snapshot:
    """`around` has the nests that hold the thing, in case it holds one of them in turn."""
    if isinstance(thing, Unset):
        return Snapshot(MIXED, thing)
    if isinstance(thing, Captured | LocalList) and thing._cell.doubt:
        return Snapshot(thing, Unset(f"cannot be read, because {thing._cell.doubt}: copy it first"))
    if isinstance(thing, LocalList) and (growing := thing.growing):
        return Snapshot(thing, GrowingList(growing.item, growing.array), (thing._cell,))
    if (isinstance(thing, list | tuple | dict) or is_record(thing)) and id(thing) not in around:
        kind, items = list if isinstance(thing, LocalList) else type(thing), items_of(thing)
        inner = tuple(snapshot_of(each, (*around, id(thing))) for each in items.values())
        cells = (thing._cell,) if isinstance(thing, LocalList) else ()
        return Snapshot(thing, Group(kind, tuple(items), inner), cells)
    found = item_of(thing)
    if found is None or not isinstance(thing, Captured):
        return Snapshot(thing, found and Leaf(*found))
    leaf = Leaf(*found)
    if thing.unsure is not None:
        leaf = leaf._replace(is_set=thing.unsure.is_set, doubt=thing.unsure.why)
    return Snapshot(thing, leaf, () if thing._is_scalar else (thing._cell,))


def join(a: Snapshot, b: Snapshot, lenient: bool = False) -> Snapshot:
    """With `lenient`, a path that never set the value is known not to read it."""
    if a.original is not MIXED and _same(a.original, b.original):
        return Snapshot(a.original, _blank(a.form))
    gaps = [_gap(each) for each in (a, b)]
    if all(gaps):
        return Snapshot(MIXED, Unset(next((gap for gap in gaps if gap != NEVER_SET), "")))
    if any(gaps):
        gap = gaps[0] or gaps[1]
        return _maybe(b if gaps[0] else a, "" if lenient and gap == NEVER_SET else gap)
    return Snapshot(MIXED, _joined_forms(a, b, lenient) or Unset(_conflict(a, b)))


def _same(a: Any, b: Any) -> bool:
    is_plain = isinstance(a, int | float | complex | str | range | np.generic)
    return a is b or (is_plain and type(a) is type(b) and repr(a) == repr(b))


def _blank(form: Any) -> Any:
    """A template holds no contents, so that two templates can be compared."""
    if isinstance(form, Group):
        return form._replace(items=tuple(Snapshot(x.original, _blank(x.form)) for x in form.items))
    if isinstance(form, Leaf):
        return Leaf(form.item, doubt=form.doubt)
    return GrowingList(form.item) if isinstance(form, GrowingList) else form


def _gap(snapshot: Snapshot) -> str:
    """Say why this path has nothing to give, if it has not."""
    if isinstance(snapshot.form, Unset):
        return snapshot.form.why or NEVER_SET
    return IS_NONE if snapshot.original is None else ""


def _worse(a: str, b: str) -> str:
    return max((a, b), key=lambda why: {"": 0, NEVER_SET: 1, IS_NONE: 2}.get(why, 3))


def _maybe(snapshot: Snapshot, why: str) -> Snapshot:
    """Join with a path that has a gap. A tensor gets a check at run time, and the rest is lost."""
    form = snapshot.form
    if isinstance(form, Leaf):
        return Snapshot(MIXED, Leaf(form.item, doubt=_worse(form.doubt, why)))
    if isinstance(form, Group) and why != IS_NONE and (not why or issubclass(form.kind, tuple)):
        items = tuple(_maybe(each, why) for each in form.items)
        lost = [each for each in items if isinstance(each.form, Unset)]
        return lost[0] if lost else Snapshot(MIXED, form._replace(items=items))
    if isinstance(form, Unset):
        return Snapshot(MIXED, form)
    if not why:
        return Snapshot(MIXED if form else snapshot.original, _blank(form))
    if why == IS_NONE:
        why = f"is None on one path and {_told(snapshot)} on another. Start it as one of those"
    elif why == NEVER_SET:
        why = "is not set on every path. Set it first"
    return Snapshot(MIXED, Unset(why))


def _joined_forms(a: Snapshot, b: Snapshot, lenient: bool) -> Any:
    one, other = a.form, b.form
    if isinstance(one, Leaf) and isinstance(other, Leaf):
        item = one.item.joined(other.item)
        doubt = _worse(one.doubt, other.doubt)
        if item and not (fits(a.original, item.type) and fits(b.original, item.type)):
            doubt = f"is a Python int on this path, which does not fit the {item.type} of another"
        return item and Leaf(item, doubt=doubt)
    if isinstance(one, Group) and isinstance(other, Group) and one[:2] == other[:2]:
        items = tuple(join(x, y, lenient) for x, y in zip(one.items, other.items, strict=True))
        lost = [each.form for each in items if isinstance(each.form, Unset)]
        return lost[0] if lost else one._replace(items=items)
    if not (_is_list(one) and _is_list(other)):
        return None
    item = covering([*_items_in(one), *_items_in(other)])
    return item and GrowingList(item)


def _is_list(form: Any) -> bool:
    return isinstance(form, GrowingList) or (isinstance(form, Group) and form.kind is list)


def _items_in(form: Any) -> list[Item | None]:
    return [form.item] if isinstance(form, GrowingList) else [_element(x) for x in form.items]


def _element(snapshot: Snapshot) -> Item | None:
    """Describe a list's item as it will be in a tensor array. A tuple of numbers is one array."""
    form = snapshot.form
    if not isinstance(form, Group) or not issubclass(form.kind, list | tuple):
        return form.item if isinstance(form, Leaf) and not form.doubt else None
    parts = [_element(each) for each in form.items]
    if not parts or None in parts:
        return None
    types = [part.type for part in parts if part]
    shapes = {each.shape for each in types}
    common = shapes.pop() if len(shapes) == 1 else None
    shape = None if common is None else (len(parts), *common)
    return Item(Type(np.result_type(*(each.dtype for each in types)), shape), packed=True)


def _conflict(a: Snapshot, b: Snapshot) -> str:
    return (
        f"is {_told(a)} on one path and {_told(b)} on another. Where a tensor condition or loop "
        "ends, it can differ only in its numbers and shapes. Give it one dtype from the start"
    )


def _told(snapshot: Snapshot) -> str:
    form = snapshot.form
    if isinstance(form, Group):
        return f"a {form.kind.__name__} ({', '.join(map(_told, form.items[:4]))})"
    if isinstance(form, Leaf) and form.item.weak:
        return f"a Python {python_type_of(form.item.type.dtype).__name__}"
    if isinstance(form, Leaf):
        return str(form.item.type)
    if isinstance(form, GrowingList):
        return f"a list of {form.item.type}"
    return repr(snapshot.original)[:40]


def signature(template: Snapshot) -> Any:
    """Two templates with the same signature need the same loop values."""
    if template.original is not MIXED:
        return id(template.original)
    if isinstance(template.form, Group):
        return [signature(each) for each in template.form.items]
    return template.form
