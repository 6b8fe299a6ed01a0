"""A ufunc's keywords and methods: `out=`, `where=` and `dtype=`; `outer`, `reduce`, `at` and so on.

They mean the same for every ufunc, so each is written once, and is given the ufunc.
"""

from typing import Any

import numpy as np

from opscope.core.dtypes import is_inexact, is_integer
from opscope.core.errors import InvalidArgumentError
from opscope.dispatch.dtype_policy import dtype_policy, under_policy
from opscope.ops import selection, shapes
from opscope.ops.definition import is_handle, leader
from opscope.ops.gathering import scatter_add
from opscope.ops.joining import concatenate
from opscope.ops.like import broadcast_like
from opscope.ops.rules import as_if_float16
from opscope.ops.ufunc_methods import accumulate, scatter_with
from opscope.protocol.callers import refuse_undivided_sum
from opscope.protocol.handle import Handle, as_array, as_operand
from opscope.protocol.operands import (
    as_mask,
    axes_of,
    in_dtype,
    is_python_number,
    lifted,
    merged,
    positions,
    result_dtype,
    stand_in,
)
from opscope.protocol.statistics import total_dtype
from opscope.protocol.subscripts import normalized
from opscope.protocol.table import (
    UFUNC_OPS,
    call_function,
    implements,
    is_built_from_ops,
    write_into,
)

COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_REDUCTIONS: dict[np.ufunc, Any] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_and: np.all,
    np.logical_or: np.any,
    np.fmax: np.nanmax,
    np.fmin: np.nanmin,
}


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Any, keywords: dict[str, Any]) -> Any:
    if method == "__call__" and not keywords and ufunc in UFUNC_OPS and ufunc not in COMPARISONS:
        return UFUNC_OPS[ufunc](*map(as_operand, inputs))  # the usual call
    if method == "__call__":
        return _call(ufunc, *inputs, **keywords)
    if method == "outer":
        a, b = map(as_array, inputs)
        return _call(ufunc, a[(..., *[None] * b.ndim)], b, **keywords)
    if "out" in keywords:
        keywords = keywords | {"out": keywords["out"][0]}
    if getattr(np, ufunc.__name__, None) is not ufunc:  # an op can name only NumPy's own
        return call_function(getattr(ufunc, method), inputs, keywords)
    if method == "at":
        return _at(ufunc, *inputs)
    # Those functions have no `initial=None`, and `all` and `any` no `initial` at all.
    is_logical = ufunc in (np.logical_and, np.logical_or)
    fits = "initial" not in keywords or not (is_logical or keywords["initial"] is None)
    if method == "reduce" and ufunc in _REDUCTIONS and fits:
        return _reduce_by_function(ufunc, *inputs, **keywords)
    return call_function(getattr(np.ufunc, method), (ufunc, *inputs), keywords)


def _call(ufunc: np.ufunc, *inputs: Any, out: Any = None, where: Any = True, **options: Any) -> Any:
    operands, outs = list(map(as_operand, inputs)), out or [None] * ufunc.nout
    if ufunc.signature and out and leader(out) is None and not is_built_from_ops(ufunc):
        # NumPy's transforms are such ufuncs, and read the length that they should have from `out`.
        return leader(inputs)._run_in_numpy(ufunc, operands, {"out": out, **options})
    if ufunc in COMPARISONS:
        operands = [comparable(*operands), comparable(*operands[::-1])]
    # An order in memory changes no result, and there is no subclass to keep.
    options = {name: each for name, each in options.items() if name not in ("order", "subok")}
    dtype, casting = options.pop("dtype", None), options.pop("casting", "same_kind")
    if dtype is not None or casting != "same_kind":
        operands = _cast_for_loop(ufunc, operands, outs, dtype, casting)
    if where is not True:
        # What is masked out is computed on ones. A division by zero there would not show in the
        # result, but its gradient would be 0 times infinity.
        where = as_mask(where)
        operands = [x if is_python_number(x) else selection.where(where, x, True) for x in operands]

    with under_policy(dtype_policy() if dtype is None else None):  # `dtype=` overrules autocast
        if leader(operands) is None:  # only `out` is a handle
            results = ufunc(*operands, **options)
        elif ufunc in UFUNC_OPS and not options:
            results = UFUNC_OPS[ufunc](*operands)
        else:
            results = call_function(ufunc, operands, options)
    pairs = zip(results if ufunc.nout > 1 else [results], outs, strict=True)
    results = tuple(_delivered(*pair, where, casting) for pair in pairs)
    return results if ufunc.nout > 1 else results[0]


def _cast_for_loop(ufunc: np.ufunc, operands: Any, outs: Any, dtype: Any, casting: Any) -> Any:
    """Ask NumPy which of the ufunc's loops gives that dtype, and cast the inputs as it would."""
    given = [type(stand_in(x)) if is_python_number(x) else x.dtype for x in operands]
    given = [np.dtype(bool) if each is bool else each for each in given]
    given += [getattr(each, "dtype", None) for each in outs]

    def resolve(result: Any, *wanted: Any) -> Any:
        signature = (None,) * ufunc.nin + (result,) * ufunc.nout
        return ufunc.resolve_dtypes(wanted, signature=signature, casting=casting)

    loop = as_if_float16(resolve, None if dtype is None else np.dtype(dtype), *given)
    return list(map(in_dtype, operands, loop))


def _delivered(result: Any, out: Any, where: Any, casting: str) -> Any:
    rule: Any = "unsafe" if casting == "unsafe" else "same_kind"
    if out is not None and np.can_cast(result.dtype, out.dtype, rule):
        result = result.astype(out.dtype, copy=False)
    if where is not True:  # without `out`, NumPy promises nothing about the other elements
        result = selection.where(where, result, False if out is None else out)
    return result if out is None else write_into(out, result)


def comparable(number: Any, other: Any) -> Any:
    """An array of integers can be compared with any Python int, even one that no dtype holds."""
    if type(number) is not int or -(2**63) <= number < 2**63 or not is_integer(other.dtype):
        return number
    if 0 < number < 2**64:
        return np.uint64(number)
    return np.float64(np.inf if number > 0 else -np.inf)


@implements(np.ufunc.accumulate)
def _accumulate(
    ufunc: Any, array: Any, axis: Any = 0, dtype: Any = None, *, out: Any = None
) -> Any:
    array = as_array(array)
    dtype = result_dtype(ufunc.accumulate, array, axis, total_dtype(array, dtype, out))
    array, axis = array.astype(dtype, copy=False), axis or 0
    if ufunc is np.add:
        return np.cumsum(array, axis, dtype)
    return accumulate(array, ufunc=ufunc.__name__, axis=axis)


def _reduce_by_function(ufunc: np.ufunc, array: Any, **keywords: Any) -> Any:
    """`np.maximum.reduce` is `np.max`, but that it goes along axis 0, and takes a `dtype`."""
    if isinstance(array, np.ndarray) and isinstance(keywords.get("out"), Handle):
        refuse_undivided_sum()
    if ufunc not in (np.add, np.multiply) and (dtype := keywords.pop("dtype", None)) is not None:
        array = in_dtype(array, result_dtype(ufunc.reduce, array, None, dtype))
    return call_function(_REDUCTIONS[ufunc], [array], {"axis": 0, **keywords})


@implements(np.ufunc.reduce)
def _reduce(
    ufunc: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    where: Any = True,
    **start: Any,
) -> Any:
    """A reduction that has no op of its own is the last step of an accumulation."""
    array, initial = as_array(array), start.get("initial", ufunc.identity)
    dtype = result_dtype(ufunc.reduce, array, axis, dtype, **start)
    array, axis = array.astype(dtype, copy=False), axis if array.ndim else None
    if where is not True:
        if ufunc.identity is None or ufunc in (np.hypot, np.gcd) or initial is None:
            return NotImplemented
        identity = np.asarray(ufunc.identity).astype(dtype)
        array = selection.where(broadcast_like(as_mask(where), array), array, identity)
    rows = merged(array, axis)
    if initial is not None:
        first = in_dtype(initial if "initial" in start else np.asarray(initial), dtype)
        first = shapes.broadcast_to(first, shape=[*rows.shape[:-1], 1])
        rows = concatenate([first, rows], axis=-1)
    result = accumulate(rows, ufunc=ufunc.__name__, axis=-1)
    result = shapes.squeeze(result[..., -1:], axis=-1)
    return shapes.expand_dims(result, axis=axes_of(array, axis)) if keepdims else result


@implements(np.ufunc.reduceat)
def _reduceat(ufunc: Any, array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    """Each segment starts as its first element, and `at` applies all the others to that."""
    array, starts = lifted(array, indices)
    dtype = result_dtype(ufunc.reduceat, array, [0], axis, dtype)
    array = np.moveaxis(array.astype(dtype), axis, 0)
    starts = starts.astype("int64", casting="safe")
    others = np.maximum(np.diff(starts, append=array.shape[0]) - 1, 0)
    segment = np.repeat(positions(starts.shape[0], array), others)
    shift = starts + 1 - (np.cumsum(others) - others)
    result = array[np.where(starts < 0, array.shape[0], starts)]  # a negative start is an error
    _at(ufunc, result, segment, array[positions(segment.shape[0], array) + shift[segment]])
    return np.copy(np.moveaxis(result, 0, axis))


def _at(ufunc: Any, x: Any, key: Any, *values: Any) -> Any:
    if len(values) != ufunc.nin - 1:
        raise InvalidArgumentError(f"{ufunc.__name__}.at takes {ufunc.nin + 1} arguments.")
    if not is_handle(x):
        return leader(x, key, values)._run_in_numpy(ufunc.at, (x, key, *values), {})
    operands, (parts, arrays) = list(map(as_array, values)), normalized(x, key)
    if not arrays:  # no element can be named twice
        region = x[tuple(parts)]
        result = ufunc(region, *operands).astype(x.dtype)
        x[tuple(parts)] = broadcast_like(result, region)
    elif ufunc in (np.add, np.subtract) and _sums_alike(x.dtype, operands[0].dtype):
        step = operands[0] if ufunc is np.add else -operands[0].astype(x.dtype)
        x._write(x._overwritten(scatter_add, step, arrays, key=parts))
    else:
        x._write(scatter_with(x, arrays, *operands, ufunc=ufunc.__name__, key=parts))
    return None


def _sums_alike(total: Any, step: Any) -> bool:
    """May a step be cast before it is added? 1 + -0.6 is 0 as an integer, and 1 + 0 is not."""
    common = np.result_type(total, step)
    is_exact = is_integer(total) and is_integer(common)
    return is_exact or (is_inexact(total) and np.can_cast(common, total, "same_kind"))
