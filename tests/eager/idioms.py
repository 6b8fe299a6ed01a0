"""Awkward ways to compute with `x`, three numbers between 0.2 and 0.9. NumPy can run each one."""

import array
import cmath
import copy
import functools
import math
import operator
import pickle
import statistics
import struct
from collections import deque

import numpy as np

import opscope as ox

A = np.arange(1.0, 10).reshape(3, 3) / 7
DOUBLE = ox.Executor(ox.to_static(lambda x: x * 2).program(np.ones(3)))


def written(target, key, value):
    target[key] = value
    return target


def filled(target, value):
    target.fill(value)
    return target


def element_by_element(x, out):
    for i in range(3):
        out[i] = x[i] ** 2
    return out


def added_up(x, out):
    for i in range(3):
        out[i % 2] += x[i] ** 2
    return out


def running_float(x):
    total = 0.0
    for each in x:
        total += float(each) ** 2
    return total


def with_real_part(x):
    out = np.zeros(3, complex)
    out.real = x
    return out.real


def put(x):
    out = np.zeros(3)
    out.put([2, 0, 1], x)
    return out


def as_tensor(x, *settings):
    return ox.tensor(x, *settings) if isinstance(x, ox.Tensor) else np.array(x)


# These keep their gradient, or have none to lose.
RIGHT = [
    lambda x: copy.deepcopy(x * 2),
    lambda x: copy.deepcopy({"h": [np.tanh(x)]})["h"][0],
    lambda x: copy.deepcopy(x[1:]),
    lambda x: copy.copy(x),
    lambda x: x * int(x[0] * 10 + 0.5),
    lambda x: x * round(x[0] * 10),
    lambda x: x * math.floor(x[0] * 10 + 0.5),
    lambda x: x * math.ceil(x[0] * 10 + 0.5),
    lambda x: x * math.trunc(x[0] * 10 + 0.5),
    lambda x: x * np.asarray(x * 10 + 0.5, dtype=int),
    lambda x: x * bool(x[0]),
    lambda x: x * np.array(x > 0.5),
    lambda x: x * float(x.argmax()),
    lambda x: x * np.array((x > 0.5).tolist()),
    lambda x: x * len(f"{x[0]:.2f} {x.sum():.1e}"),
    lambda x: x * len("%.2f %.1e" % (x[0], x.sum())),  # noqa: UP031
    lambda x: x * bool(repr(x) + str(x[0]) + np.array2string(x)),
    lambda x: x * np.random.default_rng(0).choice(3, 3, p=x / x.sum()),
    lambda x: element_by_element(x, np.zeros_like(x)),
    lambda x: added_up(x, np.zeros_like(x)),
    lambda x: sum(x),
    lambda x: max(x) * min(x),
    lambda x: sorted(x)[1],
    lambda x: math.prod(x),
    lambda x: functools.reduce(operator.mul, x),
    lambda x: abs(x[0]) ** x[1],
    lambda x: divmod(x * 7, 2)[1],
    lambda x: A @ x,
    lambda x: np.dot(A, x),
    lambda x: np.float64(2) * x[0],
    lambda x: np.stack([x[0], x[1] ** 2]),
    lambda x: x * [x[0], 1, x[2]],
    lambda x: np.concatenate([A[0], x]),
    lambda x: np.where(A > 0.5, A, x),
]

# These lose a part of it, unless opscope has found a way to keep it.
ESCAPING = [
    lambda x: float(x[0]) * x,
    lambda x: float(x.sum()) ** 2,
    lambda x: running_float(x),
    lambda x: list(map(float, x))[1],
    lambda x: complex(x[0]).real,
    lambda x: complex(x[0], x[1]).imag,
    lambda x: cmath.exp(x[0] * 1j).imag,
    lambda x: math.sqrt(x[0]),
    lambda x: math.exp(x.mean()),
    lambda x: math.log(x[0], 2),
    lambda x: math.pow(2, x[1]),
    lambda x: math.hypot(*x),
    lambda x: math.fsum(x),
    lambda x: math.dist(x, A[0]),
    lambda x: math.erf(x[2]),
    lambda x: math.fmod(x[2] * 5, 1.1),
    lambda x: statistics.fmean(x),
    lambda x: statistics.NormalDist().cdf(x[0]),
    lambda x: struct.unpack("d", struct.pack("d", x[0]))[0],
    lambda x: array.array("d", x)[1],
    lambda x: x.tolist()[0],
    lambda x: (x * x).sum().tolist(),
    lambda x: np.asarray(x),
    lambda x: np.asarray(x, dtype=complex).real,
    lambda x: np.asarray(x, dtype=object)[1],
    lambda x: np.array(x * 2),
    lambda x: np.asanyarray(x),
    lambda x: np.ascontiguousarray(x[::-1]),
    lambda x: np.asfortranarray(x),
    lambda x: np.asarray_chkfinite(x),
    lambda x: np.require(x, float),
    lambda x: np.float64(x[0]),
    lambda x: np.array([x[0], x[1]]),
    lambda x: np.array([x, x * x]),
    lambda x: np.array([[x[0], 1], [0, x[1]]]),
    lambda x: np.array(list(x)),
    lambda x: np.array(deque([x, x])),
    lambda x: np.fromiter(x, float),
    lambda x: np.mean([x[0], x[1]]),
    lambda x: np.sum([x, x], axis=0),
    lambda x: np.exp([x[0], x[2]]),
    lambda x: np.linalg.norm([x[0], x[2]]),
    lambda x: np.diag([x[0], x[2]]),
    lambda x: A[0] * [x[0], x[1], 1],
    lambda x: A[2] % [x[0], x[1], 1],
    lambda x: np.c_[x, x * x],
    lambda x: np.r_[x, 1.0],
    lambda x: np.r_[x[0], x[1]],
    lambda x: np.arange(x[0], 3.0),
    lambda x: A.dot(x),
    lambda x: A[0].dot(x * x),
    lambda x: np.array([0, 1, 0]).choose([x, A[0]]),
    lambda x: element_by_element(x, np.zeros(3)),
    lambda x: added_up(x, np.zeros(3)),
    lambda x: written(np.zeros(3), slice(None), x),
    lambda x: written(np.zeros((2, 3)), 1, x * x),
    lambda x: written(np.zeros(3), [2, 0], x[:2]),
    lambda x: written(np.zeros(3), A[0] > 0.2, x[0]),
    lambda x: written(np.zeros(3), ..., [x[0], x[1], 0]),
    lambda x: written(np.zeros(3).flat, 1, x[0]).base,
    lambda x: written(np.zeros(3, [("a", float)]), "a", x)["a"],
    lambda x: filled(np.zeros(2), x[1]),
    lambda x: with_real_part(x),
    lambda x: put(x),
    lambda x: np.vectorize(math.sin)(x),
    lambda x: np.poly1d([1, 2, 3])(x.tolist()),
    lambda x: np.polynomial.Polynomial(x)(0.5),
    lambda x: np.ma.masked_array(x, [0, 1, 0]).sum(),
    lambda x: np.random.default_rng(0).normal(x, x[0]),
    lambda x: np.random.default_rng(0).permutation(x),
    lambda x: np.random.default_rng(0).choice(x, 2),
    lambda x: np.random.RandomState(0).uniform(0, x[0]),
    lambda x: copy.deepcopy(x),
    lambda x: pickle.loads(pickle.dumps(x)),
    lambda x: pickle.loads(pickle.dumps([x * 2]))[0],
    lambda x: as_tensor(x * 2),
    lambda x: as_tensor(x, "float64", "sim:0"),
    lambda x: as_tensor(x * 2, None, "cpu", True),
    lambda x: DOUBLE.run({"x": x})[0],
]
