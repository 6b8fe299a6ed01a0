"""A handle acts like a NumPy array. A subclass says what it holds, and what applying an op does."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from opscope.core.dtypes import DType, is_number
from opscope.core.errors import InvalidArgumentError, InvalidTypeError
from opscope.ir.program import find
from opscope.ir.types import Type, covers
from opscope.ops.definition import HandleBase, op_named
from opscope.ops.elementwise import cast
from opscope.ops.indexing import setitem
from opscope.protocol.memory import Cell, Step, path_to


class Handle(HandleBase):
    __slots__ = ("cell", "step", "is_scalar", "_own", "_seen")

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.step: Step | None = None
        """How a view is reached from the whole allocation. None if it is no view."""

        # A view's content, and the cell's content at the time when that was read.
        self._own = self._seen = None
        shape = self.type.shape
        self.is_scalar: bool | None = None if shape is None else shape == ()
        """NumPy's scalars never change, while its 0-d arrays can. None if the rank is not known."""

    # What a subclass supplies

    @property
    def type(self) -> Type:
        raise NotImplementedError

    def like(self, content: Any) -> Self:
        """Return a handle of the same kind, with a cell of its own."""
        raise NotImplementedError

    def lift(self, array: Any) -> Any:
        """Return a handle of the same kind for a NumPy array. A handle is returned as it is."""
        raise NotImplementedError

    def store(self, new: Self) -> None:
        """Put a new value for the whole allocation in the cell."""
        self.cell.write(new.content)

    def run_in_numpy(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
        """Deal with a NumPy function for which there is no op."""
        raise NotImplementedError

    def as_numpy_type(self) -> Self:
        """Only a captured Python number differs: this gives it a dtype of its own."""
        return self

    # Reading and writing

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def content(self) -> Any:
        whole = self.cell.read()
        if self.step is None:
            return whole
        if whole is self._seen:
            return self._own
        view = self.like(whole)
        for step in path_to(self.step):
            view = step.read(view)
        return view.content

    def frozen(self) -> Self:
        """Return the present value, which later writes leave alone."""
        result = self.like(self.content)
        result.is_scalar = self.is_scalar
        return result

    def as_view(
        self,
        read: Callable[[Any], Any],
        write: Callable[[Any, Any], Any] | None,
        key: Any = None,
        gives_scalars: bool = False,
    ) -> Any:
        """Return `read(self)` as a view. Indexing gives a scalar, and no view, for one element."""
        view = read(self)
        if not gives_scalars and view.is_scalar:
            view.is_scalar = bool(self.is_scalar)
        if view.is_scalar or self.is_scalar or type(view) is not type(self):
            return view
        if gives_scalars and view.is_scalar is None:
            return self.as_possible_view(view)
        view._own, view._seen = view.content, self.cell.read()
        view.cell, view.step = self.cell, Step(read, write, key, self.step)
        return view

    def as_possible_view(self, result: Any) -> Any:
        """Mark a result that NumPy might give as a view of this one, or as a copy."""
        if result.is_scalar:
            result.is_scalar = bool(self.is_scalar)
        if not self.is_scalar:
            result.cell.may_be_view_of(self.cell)
        return result

    def write(self, new: Any) -> None:
        """Replace what this handle shows by a value of the same shape and dtype."""
        if self.is_scalar:
            raise InvalidTypeError("A single number cannot be assigned into.")
        path, bases = path_to(self.step), [self.like(self.cell.read())]
        for step in path[:-1]:
            bases.append(step.read(bases[-1]))
        for step, base in zip(reversed(path), reversed(bases), strict=False):
            if step.write is None:
                raise InvalidArgumentError("This view is read-only, as in NumPy. Copy it first.")
            new = step.write(base, new)
        self.store(new)

    def assign(self, result: Any) -> Self:
        """Do what `out=` does: the result takes this array's dtype, and must fit its shape."""
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise InvalidTypeError(
                f"A {result.dtype} result cannot be written into an array of {self.dtype}. "
                "Write x = x + y rather than x += y, or start from a float array."
            )
        shape = self.type.shape
        if result.dtype != self.dtype:
            result = cast(result, dtype=self.dtype)
        if shape != result.type.shape or not covers(shape, shape):
            if shape is not None and len(result.type.shape or ()) > len(shape):
                raise InvalidArgumentError(f"A result of {result.type} does not fit {self.type}.")
            result = setitem(self, result, key=[...])
        self.write(result)
        return self


def as_operand(thing: Any) -> Any:
    """Return what an op can take: a handle, an array or a Python number. Lists become arrays."""
    return thing if isinstance(thing, Handle) or is_number(thing) else as_array(thing)


def as_array(thing: Any) -> Any:
    """`np.asarray`, for things that may be handles or hold them."""
    if isinstance(thing, Handle):
        return thing.as_numpy_type()
    if isinstance(thing, list | tuple) and holds_handle(thing):
        return op_named("stack")([as_array(item) for item in thing])
    return thing if isinstance(thing, np.generic) else np.asarray(thing)


def holds_handle(nest: Any) -> bool:
    return bool(find(nest, lambda item: isinstance(item, Handle)))
