"""Rules for ops that combine or order elements along axes."""

from functools import partial
from typing import Any

import numpy as np

from opscope.core.dtypes import INT64, DType, is_bool
from opscope.formats.emitter import Emitter, key_on, rank
from opscope.formats.paddle.rules.creation import filled
from opscope.formats.paddle.rules.table import rule
from opscope.ir.program import Value


def _reduced(b: Emitter, name: str, x: Value, axes: Any, keepdim: bool) -> Any:
    """No axes means all of them, and a 0-d tensor may be reduced along axis 0 or -1."""
    return b.op(name, x, axis=None if axes == [] or rank(x) == 0 else axes, keepdims=keepdim)


def _keeping_dtype(name: str, b: Emitter, x: Value, axes: Value, *, keepdim: bool) -> Any:
    return b.to(_reduced(b, name, x, b.integers(axes), keepdim), x.type.dtype)


def _logical(name: str, b: Emitter, x: Value, *, axis: list[int], keepdim: bool) -> Any:
    return _reduced(b, name, x, axis, keepdim)


def _position(
    name: str, b: Emitter, x: Value, axis: Value, *, keepdims: bool, flatten: bool, dtype: DType
) -> Any:
    if rank(x) == 0 and keepdims and not flatten:
        x = b.flatten(x)
    return b.to(_reduced(b, name, x, [] if flatten else b.integer(axis), keepdims), dtype)


for _name in ("mean", "max", "min"):
    rule(_name)(partial(_keeping_dtype, _name))
for _name in ("all", "any"):
    rule(_name)(partial(_logical, _name))
for _name in ("argmax", "argmin"):
    rule(_name)(partial(_position, _name))


@rule()
def sum_(b: Emitter, x: Value, axes: Value, *, dtype: DType | None, keepdim: bool) -> Any:
    if dtype is None:  # of the narrow dtypes, Paddle widens only these two
        dtype = INT64 if x.type.dtype.name in ("bool", "int32") else x.type.dtype
    widens = is_bool(x.type.dtype) or np.issubdtype(x.type.dtype, np.signedinteger)
    if not (dtype == INT64 and widens):  # NumPy sums these in int64 anyway
        x = b.to(x, dtype)
    return b.to(_reduced(b, "sum", b.widened(x), b.integers(axes), keepdim), dtype)


@rule()
def prod(b: Emitter, x: Value, axes: Value, *, keepdim: bool, reduce_all: bool) -> Any:
    named = [] if reduce_all else b.integers(axes)
    return b.to(_reduced(b, "prod", x, named, keepdim), x.type.dtype)


@rule()
def topk(b: Emitter, x: Value, k: Value, *, axis: int, largest: bool) -> Any:
    if rank(x) == 0:
        return x, b.constant(0, INT64)
    order = b.argsort(x, axis=axis, descending=largest)
    indices = b.getitem(order, key=key_on(x, [axis], [slice(None, b.integer(k))]))
    return b.take_along_axis(x, indices, axis=axis), indices


@rule()
def cumsum(
    b: Emitter, x: Value, axis: Value, *, flatten: bool, exclusive: bool, reverse: bool
) -> Any:
    along = b.integer(axis)
    if flatten:
        x, along = b.flatten(x), 0
    if rank(x) == 0:
        return filled(b, [], 0, x.type.dtype) if exclusive else x
    if isinstance(along, Value) and (exclusive or reverse):  # a key needs to know its axis
        sums = _running_sums(b, b.swapaxes(x, first=0, second=along), 0, exclusive, reverse)
        return b.swapaxes(sums, first=0, second=along)
    return _running_sums(b, x, along, exclusive, reverse)


def _running_sums(b: Emitter, x: Value, axis: Any, exclusive: bool, reverse: bool) -> Any:
    def part(tensor: Value, span: slice) -> Any:
        return b.getitem(tensor, key=key_on(x, [axis], [span]))

    backwards = slice(None, None, -1)
    sums = b.to(b.cumsum(part(x, backwards) if reverse else x, axis=axis), x.type.dtype)
    if exclusive:  # a shift: subtracting x instead would turn infinities into NaN
        zeros = filled(b, b.sizes(part(x, slice(None, 1))), 0, x.type.dtype)
        sums = b.concatenate([zeros, part(sums, slice(None, -1))], axis=axis)
    return part(sums, backwards) if reverse else sums
