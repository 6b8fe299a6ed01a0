"""`np.cov` and `np.corrcoef`. Inside this file a row is a variable, and a column an observation."""

from typing import Any

import numpy as np

from opscope.core.dtypes import is_complex
from opscope.ops import shapes
from opscope.ops.matrices import adjoint, diagonal_of
from opscope.protocol.operands import checked, known_shape, lifted
from opscope.protocol.table import implements


def _variables(m: Any, y: Any, rowvar: bool, dtype: Any) -> Any:
    given = [m] if y is None else [m, y]
    m = checked(m, all(x.ndim < 3 for x in given), "a covariance is of vectors or matrices")
    dtype = np.result_type(np.float64, *(x.dtype for x in given)) if dtype is None else dtype
    rows = [np.atleast_2d(x if rowvar else x.T).astype(dtype, copy=False) for x in given]
    if known_shape(rows[0])[0] == 0:  # NumPy then looks at neither `y` nor `dtype`
        return rows[0].real.astype("float64")
    if y is not None:
        rows[0] = checked(rows[0], rows[0].shape[0] > 0, "the first array has no variables")
    if y is not None and not rowvar and y.ndim == 2:
        # NumPy takes a `y` of one row for one variable, whatever `rowvar` says.
        is_row = y.shape[0] == 1
        size = y.shape[1] + (1 - y.shape[1]) * is_row
        rows[1] = rows[1].reshape(size, y.shape[0] + (y.shape[1] - 1) * is_row)
    return rows[0] if y is None else np.concatenate(rows)


def _weights(weights: Any, x: Any) -> Any:
    message = "there must be one weight for each observation"
    weights = checked(weights, weights.ndim == 1, message).astype("float64", copy=False)
    weights = checked(weights, weights.shape[0] == x.shape[1], message)
    return checked(weights, ~np.any(weights < 0), "a weight cannot be negative")


def _covariances(x: Any, ddof: Any, counts: Any = None, trust: Any = None) -> Any:
    """`counts` say how often each observation was made, and `trust` how much it is worth."""
    if counts is None and trust is None:
        centered = x - np.mean(x, 1, keepdims=True)
        products, freedom = centered @ adjoint(centered), x.shape[1] - ddof
    else:
        weights = trust if counts is None else counts if trust is None else counts * trust
        total = np.sum(weights)
        total = checked(total, total != 0, "the weights add up to zero")
        centered = (x - np.sum(x * weights, 1, keepdims=True) / total).astype(x.dtype, copy=False)
        products = centered @ adjoint(centered * weights)
        freedom = total - ddof * (1 if trust is None else np.sum(weights * trust) / total)
    scale = 1 / np.maximum(freedom, 0.0) if not isinstance(freedom, int) or freedom > 0 else np.inf
    return (products * scale).astype(products.dtype, copy=False)


def _squeezed(matrix: Any) -> Any:
    """For one variable, NumPy gives a number and no matrix."""
    return shapes.squeeze(matrix) if known_shape(matrix)[0] in (1, None) else matrix


@implements(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    m, y, counts, trust = lifted(m, y, fweights, aweights)
    x = _variables(m, y, rowvar, dtype)
    ddof = int(not bias) if ddof is None else ddof
    x = checked(x, ddof % 1 == 0, "the ddof of a covariance must be a whole number")
    counts, trust = (None if each is None else _weights(each, x) for each in (counts, trust))
    if counts is not None:
        counts = checked(counts, np.all(counts % 1 == 0), "the fweights must be whole numbers")
    return np.copy(_squeezed(_covariances(x, ddof, counts, trust)))


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    x, y = lifted(x, y)
    matrix = _covariances(_variables(x, y, rowvar, dtype), 1)
    deviations = np.sqrt(diagonal_of(matrix).real)
    matrix = matrix / deviations[:, None] / deviations
    # Rounding can take a coefficient just past 1.
    clipped = np.clip(matrix.real, -1, 1)
    if is_complex(matrix.dtype):
        clipped = clipped + 1j * np.clip(matrix.imag, -1, 1)
    return _squeezed(clipped)
