"""The names that the expressions in variants.py may use: inputs, and short calls of raw ops."""

import numpy as np
import paddle

P, C, F = paddle, paddle._C_ops, paddle.nn.functional
inf, nan = np.inf, np.nan
f16, bf16, f32, f64 = P.float16, P.bfloat16, P.float32, P.float64
u8, i8, i16, i32, i64 = P.uint8, P.int8, P.int16, P.int32, P.int64
b8, c64, c128, CPU = P.bool, P.complex64, P.complex128, P.CPUPlace()
cond, while_loop = P.static.nn.cond, P.static.nn.while_loop
rng = np.random.default_rng(0)


def noise(*shape):
    return (rng.integers(-64, 64, shape) / 16).astype("float32")


def floats(values):
    return np.array(values, "float32")


INPUTS = {
    # Ordinary floats. A name that ends in _dyn is declared with unknown sizes.
    "s": floats(2.5),
    "one": floats([1.5]),
    "v": floats([1, -2, 3.5, 4, -5.25, 6]),
    "v3": floats([0.5, -1, 2]),
    "v4": floats([1.5, -0.5, 2, 0.25]),
    "m": noise(3, 4),
    "t": noise(2, 3, 4),
    "t_dyn": noise(2, 3, 4),
    "u": noise(1, 3, 1, 2),
    "q": noise(2, 4, 2, 3),
    "r5": noise(2, 4, 1, 2, 2),
    "empty": noise(0, 3),
    "pos": floats([0.25, 1, 2.5, 9]),
    "d": np.array([0.1, -1 / 3, 1e10 + 0.7, 2.5]),
    "d0": np.array(0.1),
    # Images and filters.
    "img": noise(1, 2, 5, 7),
    "img_dyn": noise(1, 2, 6, 5),
    "nhwc": noise(1, 5, 7, 2),
    "w": noise(2, 2, 3, 2),
    "wg": noise(4, 1, 2, 3),
    "wd": noise(2, 1, 3, 3),
    # Awkward floats.
    "wild": floats([-inf, -1e30, -100, -3, -0.5, -0.0, 0, 0.5, 3, 7, 100, 1e30, inf, nan]),
    "nans": floats([[1, nan, 3, 2], [nan, 0, nan, 5], [4, 2, -inf, nan], [inf, 1, 0, 2]]),
    "ties": floats([[1, 3, 3, 0, 1, 3], [2, 2, 2, 2, 2, 2], [0, -1, 5, -1, 5, 0]]),
    "logits": floats([[0, -50, -70, -200], [1e4, 0, -1e4, 1e4], [0, -inf, 1, -inf], [-inf] * 4]),
    "fa": floats([7.5, -7.5, 7.5, -7.5, 0, 6, -6, 1, 1, -1e-9]),
    "fb": floats([2, 2, -2, -2, -3, -3, 3, 0.1, 0, 1]),
    "na": floats([nan, 1, nan, inf, -inf, 0, inf, 1, 2]),
    "nb": floats([1, nan, nan, inf, inf, -0.0, 1, inf, -inf]),
    "close_a": floats([0, 0, 0, 1, 1e-9, 1e-20, 1e8]),
    "close_b": floats([1e-9, 9e-9, 2e-8, 1.0000001, 2e-9, 0, 1e8 + 8]),
    "frac": floats([0, 0.4, 0.5, 1.5, 2.5, 100.9, -0.9, -1.5, -100.9]),
    "z": np.array([1 + 2j, -0.5j, 0, -3.5], "complex64"),
    # Integers and bools.
    "ia": np.array([7, -7, 7, -7, 0, 6, -1, 1], "int32"),
    "ib": np.array([2, 2, -2, -2, 3, -3, -3, -5], "int32"),
    "la": np.array([7, -7, 7, -7, 0, 6, -1, 1]),
    "lb": np.array([2, 2, -2, -2, 3, -3, -3, -5]),
    "im": rng.integers(-9, 9, (3, 4)).astype("int32"),
    "big": np.array([2**24 + 1, 2**53 + 1, -(2**40) - 3, 300]),
    "itop": np.array([2**31 - 1, 2**31 - 1, 5], "int32"),
    "bm": np.array([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 1, 1]], bool),
    "bv": np.array([1, 0, 0, 1], bool),
    "yes": np.array(True),
    "no1": np.array([False]),
    "ids": np.array([[0, 2], [1, 2]]),
    # Settings known only at run time: k2 is 2, n1 is -1, j2 is an int32 [2].
    **{f"k{k}": np.array(k) for k in range(5)},
    **{f"n{k}": np.array(-k) for k in (1, 2)},
    "j2": np.array([2], "int32"),
    "l01": np.array([0, 1]),
    "l23": np.array([2, 3], "int32"),
    "l4n": np.array([4, -1]),
}
DECLARED = {"img_dyn": [-1, 2, -1, -1]}


def conv(x, w, stride=(1, 1), pad=(0, 0), how="EXPLICIT", dil=(1, 1), groups=1, fmt="NCHW"):
    return C.conv2d(x, w, list(stride), list(pad), how, list(dil), groups, fmt)


def depthwise(x, w, stride=(1, 1), pad=(0, 0), how="EXPLICIT", dil=(1, 1), fmt="NCHW"):
    return C.depthwise_conv2d(x, w, list(stride), list(pad), how, 2, list(dil), fmt)


def pool(x, kind, size, stride=(1, 1), pad=(0, 0), ceil=False, exclusive=True, **options):
    given = {"fmt": "NCHW", "whole": False, "adaptive": False, "how": "EXPLICIT"} | options
    fmt, *rest = given.values()
    return C.pool2d(x, size, list(stride), list(pad), ceil, exclusive, fmt, kind, *rest)


def bn(x, scale, bias, test=True, use_global=False, trainable=False, fmt="NCHW", eps=1e-5):
    """Batch norm over 4 channels. Returns y, then the running mean and variance."""
    mean, variance = P.assign(floats([0.5, -1, 0, 2])), P.assign(floats([1, 0.5, 2, 4]))
    op = C.batch_norm if P.in_dynamic_mode() else C.batch_norm_
    return op(x, mean, variance, scale, bias, test, 0.8, eps, fmt, use_global, trainable)[:3]


def dropout(x, p, test, mode):
    return C.dropout(x, None, p, test, mode, 0, False)


def put(x, value, axes, starts, ends, steps, decrease=(), none=(), shape=(1,)):
    """set_value_ (for a list) or set_value_with_tensor_ on a copy of x."""
    where = starts, ends, steps, axes, list(decrease), list(none)
    if isinstance(value, list):
        return C.set_value_(P.assign(x), *where, list(shape), value)
    return C.set_value_with_tensor_(P.assign(x), value, *where)


def store(x, index, value):
    x = P.assign(x)
    if not P.in_dynamic_mode():
        return P.static.setitem(x, index, value)
    x[index] = value
    return x


at = np.s_


def array(*items, order=None):
    """A tensor array with the items written at the positions `order`."""
    result = P.tensor.create_array(items[0].dtype)
    for k, item in zip(order or range(len(items)), items, strict=True):
        P.tensor.array_write(item, P.full([1], k, "int64"), result)
    return result


def join(items, axis, stack):
    """The first result of array_to_tensor. In eager mode an array is a list."""
    if P.in_dynamic_mode():
        return (P.stack if stack else P.concat)(items, axis)
    return C.array_to_tensor(items, axis, stack)[0]


def sizes(items, axis, stack):
    """The second result of array_to_tensor."""
    if P.in_dynamic_mode():
        return P.to_tensor([item.shape[axis] for item in items], i32)
    return C.array_to_tensor(items, axis, stack)[1]


def length(items):
    return P.to_tensor([len(items)]) if P.in_dynamic_mode() else P.tensor.array_length(items)
