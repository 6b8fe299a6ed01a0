"""The cost rules of the ops whose kind does not say it all. See `costs.py`.

A rule takes the result, the inputs and the attributes. A multiply-add is two FLOPs, and any other
operation on one element is one, be it a comparison or `exp`. Moving, sorting or searching data
takes none, and nor does drawing random numbers.
"""

import math
from collections.abc import Callable
from typing import Any

from opscope.ops.definition import op_named
from opscope.ops.gathering import gather
from opscope.ops.indexing import getitem

Rule = Callable[..., float]
_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
"""How many cells along one axis an interpolation reads for each result."""


def _give(field: str, rules: dict[str, Rule]) -> None:
    for names, rule in rules.items():
        for name in names.split():
            setattr(op_named(name), field, rule)


def _each(flops: int) -> Rule:
    """So many for each element of the first input."""
    return lambda y, x, *others, **settings: flops * x.size


def _filter_size(weight: Any) -> int:
    return math.prod(weight.shape[1:])


def _matrices(flops: Callable[[int, int], float]) -> Rule:
    """The textbook's count for one matrix of m by n, where m is the longer side."""
    return lambda y, a, *others, **settings: (
        math.prod(a.shape[:-2]) * flops(max(a.shape[-2:]), min(a.shape[-2:]))
    )


def _fourier(flops: float) -> Rule:
    def rule(y: Any, x: Any, *, n: int | None = None, **settings: Any) -> float:
        length = n or max(x.shape[-1], y.shape[-1])
        return flops * math.prod(y.shape[:-1]) * length * math.log2(length)

    return rule


def _sliced(y: Any, x: Any, value: Any, *, key: Any) -> int:
    return math.prod(getitem.shape_rule(x.shape, key=key))


def _scattered(y: Any, x: Any, value: Any, indices: Any, *, key: Any) -> int:
    return math.prod(gather.shape_rule(x.shape, [each.shape for each in indices], key=key))


def _window(x: Any, window: Any) -> int:
    """One number stands for each spatial axis."""
    return int(math.prod(window) ** (len(x.shape) - 2 if len(window) == 1 else 1))


def _convolved(a: int, v: int, result: int) -> int:
    return 2 * min(a, v) * min(result, max(a, v))


def _resized(x: Any, y: Any, mode: str, antialias: bool) -> float:
    """One axis after another, and first those that shrink. Antialiasing widens their filter."""
    flops, size = 0.0, float(math.prod(x.shape))
    sizes = zip(x.shape, y.shape, strict=True)
    for ratio in sorted(new / old for old, new in sizes if old and old != new):
        before, size = size, size * ratio
        flops += 2 * _TAPS[mode] * (max(before, size) if antialias else size)
    return round(flops)


def _corners(positions: Any, mode: str) -> int:
    return int(_TAPS[mode] ** positions.shape[-1])


def _summed(g: Any, like: Any, inner: int) -> int:
    """Of a product's gradient: as many as the product itself had."""
    return int(2 * g.size * like.shape[inner if len(like.shape) > 1 else 0])


# As in PyTorch's counter, these leave a bias out.
_PRODUCTS: dict[str, Rule] = {
    "matmul": lambda z, x, y: 2 * z.size * x.shape[-1],
    "matmul_x_grad": lambda z, g, like, y: _summed(g, like, -1),
    "matmul_y_grad": lambda z, g, like, x: _summed(g, like, -2),
    "conv": lambda y, x, w, bias, **_: 2 * y.size * _filter_size(w),
    "conv_transpose": lambda y, x, w, bias, **_: 2 * x.size * _filter_size(w),
    "conv_input_grad": lambda y, g, like, w, **_: 2 * g.size * _filter_size(w),
    "conv_weight_grad": lambda y, g, like, x, **_: 2 * g.size * _filter_size(like),
    "convolve": lambda y, a, v, full: _convolved(a.size, v.size, y.size),
    "convolve_grad": lambda y, g, like, other, full: _convolved(y.size, other.size, g.size),
}
_LAYERS: dict[str, Rule] = {
    "copy positive real imag": _each(0),
    "cumsum accumulate python_int": _each(1),
    "take_grad take_along_axis_grad channel_grad tile_grad mean_grad": _each(1),
    "adaptive_avg_pool adaptive_max_pool adaptive_max_pool_by": _each(1),
    "adaptive_avg_pool_grad": lambda y, g, like: max(y.size, g.size),
    "sgd recurrence norm": _each(2),
    "clip": lambda y, *inputs: 2 * y.size,
    "softmax_grad log_softmax_grad batch_norm": _each(4),
    "softmax log_softmax": _each(5),  # the greatest, subtract, exp, sum, divide
    "layer_norm": _each(7),  # the mean, subtract, square, their mean, divide, scale, shift
    "layer_norm_grad adam": _each(12),
    "prod_grad adaptive_max_pool_grad": lambda y, *inputs, **_: 3 * y.size,
    "max_pool avg_pool max_pool_indices max_pool_by": lambda y, *inputs, window, **_: (
        y.size * _window(y, window)
    ),
    "max_pool_grad avg_pool_grad": lambda y, g, *inputs, window, **_: g.size * _window(g, window),
    "additem": _sliced,
    "scatter_add": _scattered,
    "scatter_with": lambda y, x, indices, value, key, ufunc: _scattered(
        y, x, value, indices, key=key
    ),
    "pad_grad": lambda y, g, like, mode, **_: 0 if mode == "constant" else g.size,
    "array_sum_grad": lambda y, first, second: sum(
        a.size for a, b in zip(first, second, strict=False) if a is not None and b is not None
    ),
}
# Each tap is a multiply-add. The nearest cell is only copied, but its gradient is added up.
_INTERPOLATIONS: dict[str, Rule] = {
    "resize": lambda y, x, mode, antialias, **_: (
        0 if mode == "nearest" else _resized(x, y, mode, antialias)
    ),
    "resize_grad": lambda y, g, like, mode, antialias, **_: (
        g.size if mode == "nearest" else _resized(y, g, mode, antialias)
    ),
    "sample": lambda y, x, positions, mode, **_: (
        0 if mode == "nearest" else 2 * y.size * _corners(positions, mode)
    ),
    "sample_grad": lambda y, g, like, positions, mode, **_: (
        g.size if mode == "nearest" else 2 * g.size * _corners(positions, mode)
    ),
}
_ALGEBRA: dict[str, Rule] = {
    "cholesky": _matrices(lambda m, n: n**3 / 3),
    "det slogdet": _matrices(lambda m, n: 2 * n**3 / 3),
    "solve": lambda x, a, b: 2 * a.size * a.shape[-1] / 3 + 2 * x.size * a.shape[-1],
    "qr": _matrices(lambda m, n: 4 * m * n**2 - 4 * n**3 / 3),
    "eigvalsh": _matrices(lambda m, n: 4 * n**3 / 3),
    "eigh": _matrices(lambda m, n: 9 * n**3),
    "svdvals": _matrices(lambda m, n: 4 * m * n**2 - 4 * n**3 / 3),
    "svd pinv lstsq cofactors": _matrices(lambda m, n: 14 * m * n**2 + 8 * n**3),
    "fft ifft": _fourier(5),
    "rfft irfft": _fourier(2.5),
}
_give("flops", _PRODUCTS | _LAYERS | _INTERPOLATIONS | _ALGEBRA)
_give(
    "part",
    {
        "take take_along_axis gather scatter_grad": lambda y, *inputs, **_: y.size,
        "sample": lambda y, x, positions, mode, **_: y.size * _corners(positions, mode),
        "setitem additem": _sliced,
        "scatter scatter_add": _scattered,
    },
)
