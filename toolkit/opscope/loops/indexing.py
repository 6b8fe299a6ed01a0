"""The loop forms of the ops that can fail on their inputs' numbers, as `x[i]` can.

Each writes a `Check` before it uses the number, so a kernel never reads or writes out of bounds.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opscope.core.dtypes import BOOL, INT64, DType
from opscope.loops.expressions import (
    Expr,
    Index,
    Var,
    apply,
    cast,
    constant,
    index,
    number_of,
    value_of,
    where,
)
from opscope.loops.nests import Assign, If, Unsupported
from opscope.loops.rules import by_squaring, rule_for
from opscope.loops.shapes import reshaped
from opscope.loops.tensors import ONE, Loops, Tensor, scalar
from opscope.ops.visible import failure_named

_UFUNCS = {"+": "add", "-": "subtract", "*": "multiply", "//": "floor_divide"}


def single(x: Any, dtype: DType) -> Expr:
    """Return the one number of a tensor or of an attribute."""
    if not isinstance(x, Tensor):
        return constant(x, dtype)
    if any(size is not ONE for size in x.shape) or x.dtype == np.uint64:
        raise Unsupported("a condition or an index is not a single number")
    return cast(x.at(*[0] * len(x.shape)), dtype)


def _part(loops: Loops, x: Tensor, key: Sequence[Any]) -> Tensor:
    """`x[key]`, as a view. An index that only a run can tell is checked before it is used."""
    parts = [*key] if any(each is ... for each in key) else [*key, ...]
    spare = len(x.shape) - sum(each is not None and each is not ... for each in parts)
    at = [each is ... for each in parts].index(True)
    shape: list[Index] = []
    sources: list[tuple[Index, int, int]] = []  # of each old axis: start, step, and new axis
    for each in [*parts[:at], *[slice(None)] * spare, *parts[at + 1 :]]:
        if each is None:
            shape.append(ONE)
        elif isinstance(each, slice):
            start, step, count = _stretch(loops, each, x.shape[len(sources)])
            sources.append((start, step, len(shape)))
            shape.append(count)
        else:
            sources.append((_position(loops, each, x.shape[len(sources)], len(sources)), 0, 0))
    return x.view(shape, lambda *at: [a + at[axis] * b if b else a for a, b, axis in sources])


def _stretch(loops: Loops, part: slice, size: Index) -> tuple[Index, int, Index]:
    """Return the start, the step and the length of a slice of an axis."""
    if part == slice(None):
        return index(0), 1, size
    if size.number is not None or part.step not in (None, 1):
        chosen = range(loops.fixed(size))[part]
        return index(chosen.start), chosen.step, loops.size(index(len(chosen)))

    def bound(given: int | None, default: Any) -> Index:
        if given is None:
            return index(default)
        if abs(given) > value_of(size):  # a slice stops at the end of the axis
            loops.kernel.guards.append((size, 0, abs(given)))
            return index(0) if given < 0 else size
        loops.kernel.guards.append((size, abs(given), np.inf))
        return size + given if given < 0 else index(given)

    start = bound(part.start, 0)
    return start, 1, loops.size(bound(part.stop, size) - start)


def _position(loops: Loops, given: Any, size: Index, axis: int) -> Index:
    wanted = single(given, INT64)
    if (number := number_of(wanted)) is not None and -value_of(size) <= number < value_of(size):
        if size.number is None:
            loops.kernel.guards.append((size, max(-number, number + 1), np.inf))
        return size + number if number < 0 else index(number)

    def error(number: int, sizes: Mapping[Var, int]) -> Exception:
        return IndexError(
            f"index {number} is out of bounds for axis {axis} with size {value_of(size, sizes)}"
        )

    wanted = wanted if isinstance(wanted, Var) else loops.register(wanted)
    if (wanted, size) not in loops.positions:
        counted = loops.positions[wanted, size] = loops.register(wanted)
        # As an unsigned number a negative one is huge, so the usual case is one comparison.
        fits = cast(counted, np.uint64) < cast(size, np.uint64)
        if wanted in loops.invariants:  # with no branch in it, LLVM can lift this out of the loop
            loops.body.append(Assign(counted, where(wanted < 0, wanted + size, wanted)))
            loops.check(fits, error, wanted)
        else:
            with loops.block(set()) as from_the_end:
                loops.body.append(Assign(counted, counted + size))
                loops.check(fits, error, wanted)
            loops.body.append(If(~fits, from_the_end))
    return index(loops.positions[wanted, size])


@rule_for("getitem")
def getitem(loops: Loops, x: Tensor, *, key: Any) -> Tensor:
    return _part(loops, x, key if isinstance(key, list | tuple) else [key])


@rule_for("take")
def take(loops: Loops, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return _part(loops, x, [*[slice(None)] * range(len(x.shape))[axis], indices])


@rule_for("setitem")
def setitem(loops: Loops, x: Tensor, value: Tensor, *, key: Any, adds: bool = False) -> Tensor:
    whole, value = loops.overwriting()
    target = getitem(loops, whole, key=key)
    if len(value.shape) > len(target.shape):
        value = reshaped(loops, value, value.shape[len(value.shape) - len(target.shape) :])
    loops.write(target, loops.map(Expr.__add__, target, value) if adds else value)
    return whole


@rule_for("require")
def require(loops: Loops, x: Tensor, *, condition: Any, message: str) -> Tensor:
    loops.check(single(condition, BOOL), lambda number, sizes: ValueError(message))
    return x


@rule_for("python_int")
def python_int(loops: Loops, x: Tensor, y: Tensor, *, operator: str, dtype: DType) -> Tensor:
    """Python's integers never wrap, so a result that does not fit is an error."""
    a, b = single(x, INT64), single(y, INT64)
    rough = cast(a, np.float64), cast(b, np.float64)
    if operator == "**":
        loops.check(a.differs(0) | (b >= 0), lambda *_: ZeroDivisionError("0 to a negative power"))
        result, exact = by_squaring(loops, a, b), where(b < 0, np.nan, apply("power", *rough))
    elif operator == "<<":
        loops.check(b >= 0, lambda *_: ValueError("negative shift count"))
        scale = apply("exp2", apply("minimum", rough[1], 64))
        result, exact = apply("left_shift", a, b), rough[0] * scale
    elif operator == "%":
        exact = cast(result := apply("remainder", a, b), np.float64)
    else:
        result, exact = apply(_UFUNCS[operator], a, b), apply(_UFUNCS[operator], *rough)
    # A result that has wrapped is off by 2 ** 64 or more, which even a float can tell.
    fits = abs(cast(result, np.float64) - exact) < 2.0**62
    problem = f"the result of {operator} is no integer that fits {dtype}. Use a float"
    if operator in ("//", "%"):
        by_zero = "integer division or modulo by zero"
        loops.check(b.differs(0), lambda *_: ZeroDivisionError(by_zero))
    fits &= cast(cast(result, dtype), INT64).equals(result)
    loops.check(fits, lambda *_: ValueError(problem))
    return scalar(cast(result, dtype))


@rule_for("fail")
def fail(loops: Loops, values: Sequence[Tensor], **attributes: Any) -> list[Tensor]:
    """This is `raise` and `assert`. A check reports one integer, so a message can show one."""

    def error(number: int, sizes: Mapping[Var, int]) -> Exception:
        shown = [np.array(number).astype(each.dtype) for each in values]
        return failure_named(shown, **attributes)

    loops.check(constant(False, BOOL), error, *(cast(each.at(), INT64) for each in values[:1]))
    return []


rule_for("attempt")(lambda loops, values: [])
rule_for("additem")(lambda loops, *inputs, key: setitem(loops, *inputs, key=key, adds=True))
