"""A tensor of which only some rows are stored. All the others are zeros.

A batch looks up a few rows of an embedding table, so nearly all of the table's gradient is zero.
This is the gradient of a table of four rows, after rows 3, 1 and 3 again were looked up:

>>> gradient = SelectedRows([3, 1, 3], np.ones((3, 2)), height=4)
>>> gradient.to_dense()[:, 0]
array([0., 1., 0., 2.])

A row may be listed twice, and its entries then add up. So whatever is not linear, such as a square
or a norm, must *merge* them first:

>>> gradient.merged()
SelectedRows(rows=[1, 3], value=[[1., 1.], [2., 2.]], height=4)

Only `value` is ever cast or moved. `rows` stays on the host, which plans with it, as in Paddle's
`selected_rows_impl.h`.
"""

from abc import ABC
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from opscope.core.dtypes import FLOAT32, DType, array_of, is_inexact, is_integer, is_numeric
from opscope.core.errors import InvalidArgumentError, InvalidTypeError, whole_number
from opscope.core.payloads import Array, Hollow, Payload, register_payload
from opscope.core.summary import Stored, count
from opscope.devices import device_at, is_array, place_of, to_host

SHOWN_ROWS = 8


@register_payload
class SelectedRows(Payload, NDArrayOperatorsMixin, ABC):
    """A tensor of which only some rows are stored, such as a sparse gradient.

    `value[i]` belongs to row `rows[i]` of a tensor that has `height` rows. A row may be listed more
    than once, and its entries then add up.
    """

    kind, spelling, is_external, is_tensor = "selected rows", "selected_rows", True, True
    __slots__ = ("rows", "value", "height")
    __hash__ = object.__hash__

    def __init__(self, rows: Any, value: Any, height: int) -> None:
        rows, self.height = array_of(rows), whole_number("height", height)
        self.value = value if is_array(value) else array_of(value)
        if rows.ndim != 1 or (rows.size and not is_integer(rows.dtype)):
            raise InvalidTypeError(f"rows is a list of integers, not {rows.dtype}{[*rows.shape]}.")
        if not is_numeric(self.value.dtype) or self.value.shape[:1] != rows.shape:
            raise InvalidArgumentError(
                f"value needs numbers, with an entry for each of the {count(len(rows), 'row')}. "
                f"It is {self.value.dtype}{list(self.value.shape)}."
            )
        if (outside := rows[(rows < 0) | (rows >= self.height)]).size:
            raise InvalidArgumentError(f"There is no row {outside[0]} in a height of {height}.")
        self.rows = rows.astype("int64")
        self.rows.flags.writeable = False

    @classmethod
    def of_all(cls, dense: Array) -> Self:
        return cls(np.arange(dense.shape[0]), dense, dense.shape[0])

    def with_value(self, value: Array) -> Self:
        """Return the same rows with other entries."""
        other = object.__new__(type(self))
        other.rows, other.value, other.height = self.rows, value, self.height
        return other

    def merged(self) -> "SelectedRows":
        """Return the same tensor with its rows in order, and each listed once."""
        if (self.rows[1:] > self.rows[:-1]).all():
            return self
        rows, targets = np.unique(self.rows, return_inverse=True)

        def add_up(xp: Any, given: SelectedRows) -> Array:
            value = given.value
            total = xp.zeros((len(rows), *value.shape[1:]), wide(value.dtype))
            xp.add.at(total, xp.asarray(targets), value.astype(total.dtype, copy=False))
            return total.astype(value.dtype, copy=False)

        return SelectedRows(rows, self._launch(add_up), self.height)

    def to_dense(self) -> Array:
        """Return the whole tensor, with zeros in the rows that are not listed."""

        def spread(xp: Any, given: SelectedRows) -> Array:
            dense = xp.zeros(given.shape, given.dtype)
            dense[xp.asarray(given.rows)] = given.value
            return dense

        return self.merged()._launch(spread)

    def _launch(self, kernel: Callable[[Any, Any], Array]) -> Array:
        return device_at(place_of(self.value)).launch(kernel, self)

    # To NumPy, it is the tensor that it stands for.

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.height, *self.value.shape[1:])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        dtype: DType = self.value.dtype
        return dtype

    def numpy(self) -> np.ndarray[Any, Any]:
        """Return the whole tensor as a NumPy array."""
        return np.asarray(self.map(to_host).to_dense())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise InvalidArgumentError("A SelectedRows has no dense array to share.")
        return np.asarray(self.numpy(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        if any(isinstance(each, Payload) for each in keywords.get("out", ())):
            raise InvalidTypeError("A SelectedRows never changes. Write g = g * 2, not g *= 2.")
        dense = (each.numpy() if type(each) is SelectedRows else each for each in inputs)
        return getattr(ufunc, method)(*dense, **keywords)

    def __repr__(self) -> str:
        texts = (np.array2string(to_host(x), separator=", ") for x in (self.rows, self.value))
        rows, value = (" ".join(text.split()) for text in texts)
        return f"SelectedRows(rows={rows}, value={value}, height={self.height})"

    # What every payload says of itself

    def parts(self, start: int = 0) -> Iterable[Any]:
        return (self.value, self.rows)[start:]

    def describe(self) -> Hollow:
        return Hollow(self.shape, self.dtype, self.kind)

    def stored(self) -> Stored:
        first = [*map(str, self.rows[:SHOWN_ROWS]), *["..."] * (len(self.rows) > SHOWN_ROWS)]
        return Stored(
            f"selected rows of {self.dtype}{list(self.shape)}",
            f"rows [{', '.join(first)}], value {self.dtype}{list(self.value.shape)}",
            self.nbytes,
            partial(SelectedRows, self.rows.copy(), height=self.height),
        )

    def map(self, function: Callable[[Array], Array]) -> Self:
        return self.with_value(function(self.value))

    @classmethod
    def zero(cls, like: Hollow, xp: Any) -> Self:
        return cls([], xp.zeros((0, *like.shape[1:]), like.dtype), like.shape[0])

    def fetched(self) -> Self:
        return self.map(np.array)


def wide(dtype: DType) -> DType:
    """The dtype to add up in. A row may be listed thousands of times, too many for 16 bits."""
    return FLOAT32 if is_inexact(dtype) and dtype.itemsize == 2 else dtype
