"""A *handle* acts like a NumPy array, and stands for something else.

A `Tensor` is a handle on data, and an op on it runs at once. A `Symbol` or a `Captured` is a handle
on a value of a program, and an op on it is appended to that. NumPy's interface is written once, for
all three, on top of the few methods that a subclass supplies.

Every member that NumPy's arrays lack starts with an underscore, so that completion on a Tensor
shows only what is meant for its user. The other files of opscope use those members freely.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from opscope.core.dtypes import DType, array_of, is_number
from opscope.core.errors import InvalidArgumentError, InvalidTypeError
from opscope.devices.subclasses import refuse_subclass
from opscope.ir.program import find
from opscope.ir.types import Type, covers
from opscope.ops.definition import HandleBase, is_handle, op_named
from opscope.ops.elementwise import cast
from opscope.ops.indexing import setitem
from opscope.protocol.cells import Cell, Step, path_to


class Handle(HandleBase):
    __slots__ = ("_cell", "_step", "_is_scalar", "_own", "_seen")

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._step: Step | None = None
        """How a view is reached from the whole allocation. None if it is no view."""

        # A view's content, and the cell's content at the time when that was read.
        self._own = self._seen = None
        shape = self._type.shape
        self._is_scalar: bool | None = None if shape is None else shape == ()
        """NumPy's scalars never change, while its 0-d arrays can. None if the rank is not known."""

    # What a subclass supplies

    @property
    def _type(self) -> Type:
        raise NotImplementedError

    @property
    def _has_data(self) -> bool:
        """Can Python look at the elements now, or only when a program runs?"""
        return False

    def _like(self, content: Any) -> Self:
        """Return a handle of the same kind, with a cell of its own."""
        raise NotImplementedError

    def _lift(self, array: Any) -> Any:
        """Return a handle of the same kind for a NumPy array. A handle is returned as it is."""
        raise NotImplementedError

    def _store(self, new: Self) -> None:
        """Put a new value for the whole allocation in the cell."""
        self._cell.write(new._content)

    def _whole(self) -> Self:
        """Return the whole allocation, for a write that is about to replace it."""
        return self._like(self._cell.read())

    def _overwritten(self, op: Callable[..., Any], /, *others: Any, **attributes: Any) -> Any:
        """Return `op(self, ...)`, which will replace this value. A Tensor may reuse its buffer."""
        return op(self, *others, **attributes)

    def _run_in_numpy(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        """Deal with a NumPy function for which there is no op."""
        raise NotImplementedError

    def _as_numpy_type(self) -> Self:
        """Only a captured Python number differs: this gives it a dtype of its own."""
        return self

    # Reading and writing

    @property
    def dtype(self) -> DType:
        return self._type.dtype

    @property
    def _content(self) -> Any:
        whole = self._cell.read()
        if self._step is None:
            return whole
        if whole is self._seen:
            return self._own
        view = self._like(whole)
        for step in path_to(self._step):
            view = step.read(view)
        return view._content

    def _frozen(self) -> Self:
        """Return the present value, which later writes leave alone."""
        result = self._like(self._content)
        result._is_scalar = self._is_scalar
        return result

    def _as_view(
        self,
        read: Callable[[Any], Any],
        write: Callable[[Any, Any], Any] | None,
        key: Any = None,
        gives_scalars: bool = False,
    ) -> Any:
        """Return `read(self)` as a view. Indexing gives a scalar, and no view, for one element."""
        view = read(self)
        if not gives_scalars and view._is_scalar:
            view._is_scalar = bool(self._is_scalar)
        if view._is_scalar or self._is_scalar or getattr(view, "_priority", None) != self._priority:
            return view
        if gives_scalars and view._is_scalar is None:
            return self._as_possible_view(view)
        view._own, view._seen = view._content, self._cell.read()
        view._cell, view._step = self._cell, Step(read, write, key, self._step)
        return view

    def _as_possible_view(self, result: Any, order: str = "") -> Any:
        """Mark a result that NumPy might give as a view, or as a copy. A reshape has an `order`."""
        if result._is_scalar:
            result._is_scalar = bool(self._is_scalar)
        if not self._is_scalar:
            result._cell.may_be_view_of(self._cell)
        return result

    def _write(self, new: Any) -> None:
        """Replace what this handle shows by a value of the same shape and dtype."""
        if self._is_scalar:
            raise InvalidTypeError("A single number cannot be assigned into.")
        if self._step is None:
            return self._store(new)
        path, bases = path_to(self._step), [self._whole()]
        for step in path[:-1]:
            bases.append(step.read(bases[-1]))
        for step in reversed(path):
            if step.write is None:
                raise InvalidArgumentError("This view is read-only, as in NumPy. Copy it first.")
            new = step.write(bases.pop(), new)
        return self._store(new)

    def _assign(self, result: Any) -> Self:
        """Do what `out=` does: the result takes this array's dtype, and must fit its shape."""
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise InvalidTypeError(
                f"A {result.dtype} result cannot be written into an array of {self.dtype}. "
                "Write x = x + y rather than x += y, or start from a float array."
            )
        shape = self._type.shape
        if result.dtype != self.dtype:
            result = cast(result, dtype=self.dtype)
        if shape != result._type.shape or not covers(shape, shape):
            if shape is not None and len(result._type.shape or ()) > len(shape):
                raise InvalidArgumentError(f"A result of {result._type} does not fit {self._type}.")
            result = setitem(self, result, key=[...])
        self._write(result)
        return self


def as_operand(thing: Any) -> Any:
    """Return what an op can take: a handle, an array or a Python number. Lists become arrays."""
    return thing if isinstance(thing, Handle) or is_number(thing) else as_array(thing)


def as_array(thing: Any) -> Any:
    """`np.asarray`, for things that may be handles or hold them."""
    if isinstance(thing, Handle):
        return thing._as_numpy_type()
    if isinstance(thing, list | tuple) and holds_handle(thing):
        return op_named("stack")([as_array(item) for item in thing])
    refuse_subclass(thing)
    return thing if isinstance(thing, np.generic) else array_of(thing)


def holds_handle(nest: Any) -> bool:
    return bool(find(nest, is_handle))
