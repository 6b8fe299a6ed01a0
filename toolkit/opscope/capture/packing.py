"""Between a template and an op: the values that each path yields, and the variables they become."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opscope.capture.applying import value_of
from opscope.capture.cells import CapturedCell
from opscope.capture.items import as_value, element_of, fits
from opscope.capture.joining import MIXED, Group, GrowingList, Leaf, Snapshot, Unset
from opscope.capture.lists import Growing, LocalList
from opscope.capture.nests import base_of, refill
from opscope.capture.state import current
from opscope.capture.values import Captured, Unsure
from opscope.core.dtypes import BOOL
from opscope.ir.program import Value
from opscope.ir.types import Type
from opscope.sparse import SelectedRows

Path = tuple[Any, ...]
"""A location, and then the positions that lead into its tuples, lists and dicts."""


def differing(
    template: Snapshot, snapshot: Snapshot, path: Path
) -> Iterator[tuple[Path, Any, Snapshot]]:
    """Yield the form of all that differs between the paths, with what one path has there."""
    form = template.form
    if template.original is not MIXED or isinstance(form, Unset):
        return
    yield path, form, snapshot
    if isinstance(form, Group):
        # A path that never set the group has the same gap for each of its items.
        own = snapshot.form
        given = own.items if isinstance(own, Group) else [snapshot] * len(form.items)
        for position, (inner, part) in enumerate(zip(form.items, given, strict=True)):
            yield from differing(inner, part, (*path, position))


def types_of(form: Leaf | GrowingList) -> list[Type]:
    """A leaf that may be unset takes a second value, which says whether it is set."""
    if isinstance(form, GrowingList):
        return [Type(form.item.type.dtype, is_array=True)]
    return [form.item.type, Type(BOOL, ())] if form.doubt else [form.item.type]


def pack(form: Leaf | GrowingList, snapshot: Snapshot) -> list[Value]:
    """Return the values that one path yields for this part. What it lacks is filled with zeros."""
    wanted, given = form.item.type, snapshot.form
    if isinstance(form, GrowingList):
        if isinstance(given, GrowingList):
            return [as_value(given.array, wanted)]
        builder = current().here()
        array = builder.array_new(dtype=wanted.dtype)
        for each in given.items if isinstance(given, Group) else ():
            array = builder.array_write(array, as_value(_as_one_array(each), wanted))
        return [array]
    if not isinstance(given, Leaf) or (form.doubt and not fits(snapshot.original, wanted)):
        given = Leaf(form.item, _zeros(wanted), is_set=False)
    value = as_value(given.content, wanted)
    return [value, value_of(given.is_set)] if form.doubt else [value]


def _zeros(wanted: Type) -> Any:
    shape, builder = [size or 0 for size in wanted.shape or ()], current().here()
    if wanted.kind != SelectedRows.kind:
        return np.zeros(shape, wanted.dtype)
    return builder.no_rows(builder.broadcast_to(np.zeros((), wanted.dtype), shape=shape))


def _as_one_array(snapshot: Snapshot) -> Any:
    if isinstance(snapshot.form, Group):
        found = element_of([Captured(_as_one_array(each)) for each in snapshot.form.items])
        return found and found[1]
    return snapshot.form.content if isinstance(snapshot.form, Leaf) else None


def cells_in(form: Any, snapshot: Snapshot) -> list[CapturedCell]:
    """Return the memory that a part stands for. A tensor array stands for its items too."""
    own = snapshot.form
    inner = own.items if isinstance(own, Group) and not isinstance(form, Group) else ()
    return [*snapshot.cells, *(cell for each in inner for cell in cells_in(form, each))]


def unpack(form: Leaf | GrowingList, values: list[Value], subject: str) -> Any:
    if isinstance(form, GrowingList):
        return LocalList(Growing(values[0], form.item))
    unsure = Unsure(values[1], subject, form.doubt) if form.doubt else None
    handle = Captured(values[0], form.item.weak, unsure)
    handle._is_scalar = form.item.scalar
    return handle


def rebuild(template: Snapshot, made: dict[Path, Any], path: Path = ()) -> Any:
    """Return the Python value, given what was made for each of its parts."""
    form = template.form
    if template.original is not MIXED:
        return template.original
    if not isinstance(form, Group):
        return form if isinstance(form, Unset) else made[path]
    items = [rebuild(each, made, (*path, position)) for position, each in enumerate(form.items)]
    if form.kind is list:
        made[path] = LocalList(items)
        made[path]._cell.name = path[0].name
        return made[path]
    if issubclass(form.kind, list | tuple):
        return getattr(form.kind, "_make", form.kind)(items)
    nest = base_of(form.kind).__new__(form.kind)
    refill(nest, dict(zip(form.keys, items, strict=True)))
    return sealed(current().note_made(nest))


def sealed(chosen: Any) -> Any:
    """A dict or a dataclass that was joined may be an older one, so neither can change any more."""
    current().seal(chosen, f"a {type(chosen).__name__} that a tensor condition chose")
    return chosen
