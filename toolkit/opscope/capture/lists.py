"""A list that the function made. If a tensor decides its length, it becomes a tensor array."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn, cast

from opscope.capture.applying import holds_unknown, value_of
from opscope.capture.cells import CapturedCell
from opscope.capture.items import Item, as_value, common_item, element_of, item_of
from opscope.capture.numbers import as_python_number, is_weak
from opscope.capture.state import current
from opscope.capture.values import Captured, OpenShape
from opscope.core.errors import CaptureError
from opscope.ir.program import Value, substitute
from opscope.ops.definition import is_handle, op_named
from opscope.protocol.cells import CellState
from opscope.protocol.handle import as_array


class Growing(NamedTuple):
    """The content of a list whose length depends on a tensor."""

    array: Value
    item: Item


class _Hidden:
    """Stands in the real list for the items of a tensor array, should anything look there."""

    def _refuse(self, *others: Any, **keywords: Any) -> NoReturn:
        _refuse_growing()

    __array__ = __bool__ = __eq__ = __add__ = __radd__ = __iter__ = __float__ = _refuse
    __repr__ = _refuse


def _refuse_growing() -> NoReturn:
    raise CaptureError(
        "The length of this list depends on a tensor. It can take append, pop, len, an index, a "
        "slice and a `for` statement. For anything else, make it an array, as with np.stack."
    )


class LocalList(list[Any]):
    """The cell has the truth: a tuple of the items, or a `Growing`. The list itself mirrors it."""

    def __init__(self, items: Iterable[Any] | Growing = ()) -> None:
        self._cell = ListCell(self)
        self._cell.state = CellState(items if isinstance(items, Growing) else tuple(items))

    @property
    def growing(self) -> Growing | None:
        content = self._cell.read()
        return content if isinstance(content, Growing) else None

    def append(self, thing: Any) -> None:
        if (growing := self.growing) is None:
            return self._cell.change(CellState((*self, thing)))
        self._grow(growing, thing)

    def extend(self, things: Iterable[Any]) -> None:
        for thing in list(things):
            self.append(thing)

    def __iadd__(self, things: Iterable[Any]) -> "LocalList":  # type: ignore[misc]
        self.extend(things)
        return self

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, list):
            return NotImplemented
        result = self.copy()
        result.extend(other)
        return result

    def copy(self) -> "LocalList":
        result = LocalList(self._cell.read())
        for cell in self._cell.aliases:
            if not isinstance(cell, ListCell):  # it has the same items, but is another list
                result._cell.link(cell)
        return result

    def pop(self, index: Any = -1) -> Any:
        if (growing := self.growing) is None:
            return _as_plain_list("pop", changes=True)(self, index)
        if type(index) is not int or index != -1:
            _refuse_growing()
        last, shorter = self[-1], current().here().array_pop(growing.array)
        self._cell.change(CellState(growing._replace(array=shorter)))
        return last

    def __getitem__(self, index: Any) -> Any:
        if self.growing is None and not holds_unknown(index):
            found = super().__getitem__(index)
            return LocalList(found) if isinstance(index, slice) else found
        growing = self.growing or _as_growing(self)
        if isinstance(index, slice) and self.growing:
            return self._slice(growing, index)
        if isinstance(index, slice) or growing.item.packed:
            _refuse_growing()
        return self._read(growing, index)

    def _slice(self, growing: Growing, part: slice) -> "LocalList":
        bounds = substitute(part, is_handle, lambda x: value_of(x._content))
        result = self.copy()
        array = current().here().array_slice(growing.array, key=[bounds])
        result._cell.change(CellState(growing._replace(array=array)))
        return result

    def _read(self, growing: Growing, index: Any) -> Captured:
        """Only a run can tell which item this is, so it may share its memory with any of them."""
        if is_weak(index):
            index = as_python_number(index, int)  # Python also takes a bool
        position = index._content if isinstance(index, Captured) else index
        value = current().here().array_read(growing.array, index=position)
        read = self._shaped(value, growing.item.type.shape)
        read.weak, read._is_scalar = growing.item.weak, growing.item.scalar
        for holder in [self] if self.growing else self:
            if not read._is_scalar and hasattr(holder, "_cell"):
                for cell in holder._cell.reach():
                    read._cell.link(cell)
        return read

    def __setitem__(self, index: Any, thing: Any) -> None:
        if not holds_unknown(index) or isinstance(index, slice) or self.growing:
            return cast(None, _as_plain_list("__setitem__", changes=True)(self, index, thing))
        item = common_item(map(item_of, [*self, thing]))
        if item is None or not item.scalar:
            raise CaptureError("A tensor can pick where to write only in a list of numbers.")
        items = index._lift(as_array([*self]).astype(item.type.dtype))
        items[index] = thing
        self._cell.change(CellState(tuple(items.tolist() if item.weak else items)))

    def catch_up(self) -> None:
        """Code in C, as that of `heapq`, changes the list itself, and passes by the cell."""
        before = self._cell.state.content
        if not isinstance(before, Growing) and [*map(id, before)] != [*map(id, self)]:
            self._cell.change(CellState(tuple(self)))

    def length(self) -> Any:
        if self.growing is None:
            return len(self)
        return as_python_number(Captured(current().here().array_length(self.growing.array)))

    def joined(self, name: str, axis: int) -> Any:
        """Stack or concatenate the items. `name` is the op."""
        growing = self.growing
        assert growing is not None
        shape: Any = growing.item.type.shape
        if shape is not None:
            shape = list(op_named(name).shape_rule([shape, shape], axis=axis))
            shape[axis] = None
        return self._shaped(current().here().op(f"array_{name}", growing.array, axis=axis), shape)

    def _shaped(self, value: Value, shape: Any) -> Captured:
        if shape is not None:
            sizes = [-1 if size is None else size for size in shape]
            value = current().here().ensure_shape(value, shape=sizes)
        return Captured(value)

    def _grow(self, growing: Growing, thing: Any) -> None:
        found = element_of(thing)
        item = found and growing.item.joined(found[0])
        if not found or not item:
            given = found[0].type if found else type(thing).__name__
            raise CaptureError(
                f"This list's length depends on a tensor, so its items must all be of one dtype. "
                f"It holds {growing.item.type}, and this is {given}. Use .astype()."
            )
        array, value = as_value(growing.array, item.type), as_value(found[1], item.type)
        self._cell.change(CellState(Growing(current().here().array_write(array, value), item)))
        if isinstance(thing, Captured) and not thing._is_scalar:
            for cell in thing._cell.reach():  # in NumPy the list would see a later write to it
                self._cell.link(cell)


def plain_model(nest: Any) -> Any:
    """Return a nest of the class that this one would have in NumPy."""
    return [] if isinstance(nest, LocalList) else () if isinstance(nest, OpenShape) else nest


class ListCell(CapturedCell):
    """Every change of its state, even taking one back, is copied into the real list."""

    __slots__ = ("mirror", "_state")

    def __init__(self, mirror: LocalList) -> None:
        self.mirror = mirror
        super().__init__(())

    def change(self, state: CellState) -> None:
        if not state.doubt:  # it may be one of several lists, of which only this one will change
            for other in [cell for cell in self.aliases if isinstance(cell, ListCell)]:
                other.disturb("another list has been changed")
        super().change(state)

    @property
    def state(self) -> CellState:
        return self._state

    @state.setter
    def state(self, state: CellState) -> None:
        self._state = state
        items = [_Hidden()] if isinstance(state.content, Growing) else state.content
        list.__setitem__(self.mirror, slice(None), items)


def _as_growing(things: Iterable[Any]) -> Growing:
    elements = [element_of(thing) for thing in things]
    item = common_item(elements)
    if item is None:
        raise CaptureError(
            "A tensor can index a list only if its items are arrays or numbers of one dtype."
        )
    builder = current().here()
    array = builder.array_new(dtype=item.type.dtype)
    for element in filter(None, elements):
        array = builder.array_write(array, as_value(element[1], item.type))
    return Growing(array, item)


def _as_plain_list(name: str, changes: bool) -> Callable[..., Any]:
    """The other methods work on a copy, so that a change can go through the cell."""

    def method(self: LocalList, *arguments: Any, **keywords: Any) -> Any:
        if any(getattr(each, "growing", None) for each in (self, *arguments)):
            _refuse_growing()
        if name in ("__len__", "__iter__"):  # a loop sees what is appended while it runs
            return getattr(list, name)(self)
        items = list.copy(self)
        result = getattr(items, name)(*arguments, **keywords)
        if changes:
            self._cell.change(CellState(tuple(items)))
        if result is items:
            return self
        return LocalList(result) if name.endswith("mul__") else result

    return method


_CHANGING = "__delitem__ __imul__ insert remove clear sort reverse"
_READING = "__len__ __iter__ __reversed__ __contains__ __eq__ __ne__ __mul__ __rmul__ index count"
for _name in [*_CHANGING.split(), *_READING.split()]:
    setattr(LocalList, _name, _as_plain_list(_name, changes=_name in _CHANGING.split()))

LocalList.__name__ = "list"  # for Python's own errors, as in "'list' object has no attribute 'sum'"
