"""The operators, attributes and methods of a NumPy array, on a handle."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from opscope.core.dtypes import as_dtype, is_integer
from opscope.core.errors import InvalidTypeError
from opscope.ops.definition import op_named
from opscope.protocol import subscripts
from opscope.protocol.handle import Handle, as_operand
from opscope.protocol.table import call_function, call_ufunc

BINARY = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
UNARY = {"neg": "negative", "pos": "positive", "abs": "abs", "invert": "invert"}

# `x.sum(0)` is `np.sum(x, 0)`, and so on.
METHODS = (
    "all any argmax argmin argsort clip conj conjugate cumprod cumsum diagonal dot max mean min "
    "nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var"
)
_OPERANDS = (Handle, int, float, complex, np.ndarray, np.generic, list, tuple, range)


class ArrayLike(Handle):
    __slots__ = ()

    def operate(self, name: str, *operands: Any) -> Any:
        """Carry out one of Python's operators."""
        return op_named(name)(*map(as_operand, operands))

    def by_shortcut(self, name: str, inputs: Sequence[Any]) -> Any:
        """A Tensor may know the result of an op faster than `operate` would. None if not."""

    def update(self, name: str, other: Any) -> Any:
        """Carry out `x += other`. It changes an array, and only rebinds the name of a scalar."""
        result = self.operate(name, self, other)
        return result if self.is_scalar else self.assign(result)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return call_ufunc(ufunc, method, inputs, keywords)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        return call_function(function, arguments, keywords)

    def __getitem__(self, key: Any) -> Any:
        return subscripts.read(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        subscripts.write(self, key, value)

    def __len__(self) -> int:
        if not self.ndim:
            raise InvalidTypeError("A single number has no length, and cannot be looped over.")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self.operate("equal", self, value)))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self.operate("floor_divide", self, other), self.operate("remainder", self, other)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.type.shape or ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def T(self) -> Any:
        return call_function(np.transpose, [self], {})

    @property
    def mT(self) -> Any:
        return call_function(np.swapaxes, [self, -1, -2], {})

    @property
    def real(self) -> Any:
        return call_function(np.real, [self], {})

    @property
    def imag(self) -> Any:
        return call_function(np.imag, [self], {})

    def reshape(self, *shape: Any, **keywords: Any) -> Any:
        return call_function(np.reshape, [self, shape[0] if len(shape) == 1 else shape], keywords)

    def transpose(self, *axes: Any) -> Any:
        return call_function(np.transpose, [self, axes[0] if len(axes) == 1 else axes or None], {})

    def flatten(self, order: str = "C") -> Any:
        return call_function(np.ravel, [self.copy(), order], {})

    def copy(self, order: str = "C") -> Self:
        """Values never change, so a copy needs only a cell of its own."""
        return self.frozen()

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        if as_dtype(dtype) == self.dtype:
            return self.as_numpy_type().copy() if copy else self.as_numpy_type()
        result = op_named("cast")(self.as_numpy_type(), dtype=as_dtype(dtype))
        result.is_scalar = self.is_scalar
        return result

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, **keywords: Any) -> None:
        self.write(call_function(np.sort, [self, axis], keywords))


def _is_operand(handle: ArrayLike, name: str, other: Any) -> bool:
    if name == "multiply" and isinstance(other, list | tuple):
        return not (handle.is_scalar and is_integer(handle.dtype))  # `[0] * n` repeats the list
    return isinstance(other, _OPERANDS)


def _operator(name: str, reflected: bool = False, in_place: bool = False) -> Callable[..., Any]:
    def method(self: ArrayLike, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        if not in_place and (result := self.by_shortcut(name, operands)) is not None:
            return result
        if not _is_operand(self, name, other):
            return NotImplemented
        return self.update(name, other) if in_place else self.operate(name, *operands)

    return method


def _method(function: Any) -> Callable[..., Any]:
    if isinstance(function, np.ufunc):
        return lambda self: function(self)
    return lambda self, *arguments, **keywords: call_function(
        function, [self, *arguments], keywords
    )


for _special, _name in BINARY.items():
    setattr(ArrayLike, f"__{_special}__", _operator(_name))
    setattr(ArrayLike, f"__r{_special}__", _operator(_name, reflected=True))
    setattr(ArrayLike, f"__i{_special}__", _operator(_name, in_place=True))
for _special, _name in COMPARISONS.items():
    setattr(ArrayLike, f"__{_special}__", _operator(_name))
for _special, _name in UNARY.items():
    setattr(ArrayLike, f"__{_special}__", lambda self, name=_name: self.operate(name, self))
for _name in METHODS.split():
    setattr(ArrayLike, _name, _method(getattr(np, _name)))
