"""The operators, attributes and methods of a NumPy array, for whatever acts like one.

Such a thing is called a *handle*, and a Tensor is the usual one. `ArrayLike` only finds the op that
is meant. It hands that to `_apply`, which each kind of handle supplies.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from opscope.core.dtypes import as_dtype, is_bool, is_complex, is_integer, is_number
from opscope.core.errors import InvalidTypeError
from opscope.ops.definition import Op, leader, op_named
from opscope.protocol import subscripts
from opscope.protocol.handle import Handle, as_operand
from opscope.protocol.table import UFUNC_OPS, call_function
from opscope.protocol.ufuncs import call_ufunc, comparable
from opscope.protocol.writing import Flat, write_flat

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
    "all any argmax argmin argpartition argsort choose clip cumprod cumsum diagonal "
    "dot max mean min nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes "
    "take trace var"
)
# A comparison takes the long way, on which a Python int too large for any dtype is dealt with.
_op_for = {x: op for x, op in UFUNC_OPS.items() if op.name not in COMPARISONS.values()}.get
_OPERANDS = (Handle, int, float, complex, np.ndarray, np.generic, list, tuple, range)


class ArrayLike(Handle):
    __slots__ = ()

    def _operate(self, op: Op, operands: Sequence[Any]) -> Any:
        """Carry out one of Python's operators. Only captured Python numbers differ from NumPy."""
        return self._apply(op, operands, {})

    def _update(self, op: Op, operands: Sequence[Any]) -> Any:
        """Carry out `x += other`. It changes an array, and only rebinds the name of a scalar."""
        result = leader(*operands)._operate(op, operands)
        return result if self._is_scalar else self._assign(result)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        op = None if keywords or method != "__call__" else _op_for(ufunc)
        if op is not None and (len(inputs) == 1 or _is_plain_pair(self, *inputs)):
            return self._apply(op, inputs, keywords)  # the usual call: nothing to convert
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
        return bool(np.any(op_named("equal")(self, as_operand(value))))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._type.shape or ()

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

    @property
    def flat(self) -> Any:
        return Flat(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        write_flat(self, slice(None), values)

    def conjugate(self) -> Any:
        """Unlike the function, the method hands back an array of real numbers itself."""
        return op_named("conjugate")(self) if is_complex(self.dtype) else self

    conj = conjugate

    def compress(self, condition: Any, *arguments: Any, **keywords: Any) -> Any:
        return call_function(np.compress, [condition, self, *arguments], keywords)

    def reshape(self, *shape: Any, **keywords: Any) -> Any:
        return call_function(np.reshape, [self, shape[0] if len(shape) == 1 else shape], keywords)

    def transpose(self, *axes: Any) -> Any:
        return call_function(np.transpose, [self, axes[0] if len(axes) == 1 else axes or None], {})

    def flatten(self, order: str = "C") -> Any:
        return call_function(np.ravel, [self.copy(), order], {})

    def copy(self, order: str = "C") -> Self:
        """Values never change, so a copy needs only a cell of its own."""
        return self._frozen()

    def astype(
        self, dtype: Any, copy: bool = True, *, order: str = "K", casting: Any = "unsafe"
    ) -> Any:
        if casting != "unsafe" and not np.can_cast(self.dtype, dtype, casting):
            raise InvalidTypeError(
                f"{self.dtype} cannot be cast to {np.dtype(dtype)} by the rule {casting!r}."
            )
        if as_dtype(dtype) == self.dtype:
            return self._as_numpy_type().copy(order) if copy else self._as_numpy_type()
        result = op_named("cast")(self._as_numpy_type(), dtype=as_dtype(dtype))
        result._is_scalar = self._is_scalar
        return result

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, **keywords: Any) -> None:
        self._write(call_function(np.sort, [self, axis], keywords))

    def partition(self, kth: Any, axis: int = -1, **keywords: Any) -> None:
        self._write(call_function(np.partition, [self, kth, axis], keywords))


def _is_plain_pair(handle: ArrayLike, first: Any, second: Any) -> bool:
    return first is handle and (type(second) is type(handle) or is_number(second))


def _is_operand(handle: ArrayLike, name: str, other: Any) -> bool:
    if name == "multiply" and isinstance(other, list | tuple):
        return not (handle._is_scalar and is_integer(handle.dtype))  # `[0] * n` repeats the list
    return isinstance(other, _OPERANDS)


def _operator(name: str, reflected: bool = False, in_place: bool = False) -> Callable[..., Any]:
    op = op_named(name)

    def method(self: ArrayLike, other: Any) -> Any:
        first = self
        if type(other) is not type(self) and not is_number(other):
            if not _is_operand(self, name, other):
                return NotImplemented
            other = as_operand(other)
            first = leader(self, other)
        if in_place:
            return self._update(op, (self, other))
        return first._operate(op, (other, self) if reflected else (self, other))

    return method


def _comparison(name: str) -> Callable[..., Any]:
    plain = _operator(name)
    return lambda self, other: plain(self, comparable(other, self) if type(other) is int else other)


def _power() -> Callable[..., Any]:
    """For three exponents NumPy's arrays use another ufunc. So a bool's square is int8, and a
    complex infinity has a reciprocal. Other dtypes get the same result either way.
    """
    plain = _operator("power")
    others = {(int, 2): "square", (int, -1): "reciprocal", (float, 0.5): "sqrt"}

    def method(self: ArrayLike, other: Any) -> Any:
        name = others.get((type(other), other)) if is_number(other) else None
        if name and not self._is_scalar:
            dtype = self.dtype
            if is_complex(dtype) or (is_bool(dtype) and name == "square"):
                return op_named(name)(self)
        return plain(self, other)

    return method


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *arguments, **keywords: call_function(
        function, [self, *arguments], keywords
    )


for _special, _name in BINARY.items():
    setattr(ArrayLike, f"__{_special}__", _power() if _name == "power" else _operator(_name))
    setattr(ArrayLike, f"__r{_special}__", _operator(_name, reflected=True))
    setattr(ArrayLike, f"__i{_special}__", _operator(_name, in_place=True))
for _special, _name in COMPARISONS.items():
    setattr(ArrayLike, f"__{_special}__", _comparison(_name))
for _special, _name in UNARY.items():
    setattr(ArrayLike, f"__{_special}__", lambda self, x=_name: self._operate(op_named(x), [self]))
for _name in METHODS.split():
    setattr(ArrayLike, _name, _method(getattr(np, _name)))
