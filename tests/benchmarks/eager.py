"""A repeated eager op takes one path, so neither a device nor a cached cast should cost much."""

from functools import partial
from operator import add, matmul

import numpy as np

import opscope as ox
from tests.benchmarks.timing import ROUNDS, compare

TARGET = 5


def places(rounds=ROUNDS):
    x, w = np.random.default_rng(0).standard_normal((2, 4, 4), "float32")

    def operands(place, first="float64"):
        return ox.tensor(x, first, place), ox.tensor(w, "float64", place)

    contenders = {
        "sim": operands("sim:0"),
        "cpu with a cached cast": operands("cpu", "float32"),
        "sim with a cached cast": operands("sim:0", "float32"),
    }
    for sign, op in {"+": add, "@": matmul}.items():
        plain = partial(op, *operands("cpu"))
        for name, tensors in contenders.items():
            label = f"eager x {sign} w: {name} / cpu"
            compare(label, partial(op, *tensors), plain, rounds, TARGET, calls=100)
