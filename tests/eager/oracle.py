"""Hold a line of NumPy code to what NumPy gives: on Tensors, captured, and with open sizes."""

import re
import warnings
from itertools import compress

import numpy as np
import pytest

import opscope as ox
from tests.autodiff.test_rules import gradient_program
from tests.differences import listed, loss_of, tape_gradients, weights_for
from tests.helpers import assert_same
from tests.sources import function_from


def cases(text):
    calls = [call.strip() for call in re.split("[;\n]", text) if call.strip()]
    return pytest.mark.parametrize("call", calls)


def numbers(*shape, dtype="float64", seed=0):
    real, imaginary = np.random.default_rng([seed, *shape]).uniform(-2, 2, (2, *shape))
    kind = np.dtype(dtype).kind
    chosen = {"c": real + 1j * imaginary, "b": real > 0, "u": abs(real) * 2, "i": real * 2}
    return np.asarray(chosen.get(kind, real)).astype(dtype)


def prepared(call, shapes, dtype="float64", **names):
    """Return the call as a function, and an array for each name in `shapes` that it uses."""
    used = [name for name in shapes if re.search(rf"(?<![\w.\"']){name}(?![\w\"'=])", call)]
    f = function_from(f"def f({', '.join(used)}):\n    return {call}\n", **names)
    return f, [numbers(*shapes[name], dtype=dtype, seed=i) for i, name in enumerate(used)]


def with_open_sizes(f, arrays):
    """Capture `f` for arrays whose every size is decided by a run."""
    names = [f"x{i}" for i in range(len(arrays))]
    cut = [f"{x}[{'zero:,' * a.ndim}]" if a.ndim else x for x, a in zip(names, arrays, strict=True)]
    opened = function_from(f"def f(zero, {', '.join(names)}): return g({', '.join(cut)})", g=f)
    static = ox.to_static(opened)
    return lambda *given: static(np.int64(0), *given)


def check_values(f, arrays, ways=("sim:0", "static", "open")):
    """Where NumPy refuses, so must we."""

    def run(way):
        if way in ("static", "open"):
            return (ox.to_static(f) if way == "static" else with_open_sizes(f, arrays))(*arrays)
        return f(*(ox.tensor(x, place=way) for x in arrays))

    with warnings.catch_warnings(action="ignore"):
        try:
            expected = f(*(x.copy() for x in arrays))
        except (TypeError, ValueError, IndexError, RuntimeError, ZeroDivisionError) as error:
            for way in ways:
                with pytest.raises((type(error), ox.OpscopeError)):
                    run(way)
            return
        for way in ways:
            results = run(way)
            assert type(results) is type(expected) or not isinstance(expected, tuple)
            for result, wanted in zip(listed(results), listed(expected), strict=True):
                assert_close(result, np.asarray(wanted))


def assert_close(result, expected):
    room = float(np.finfo(expected.dtype).eps) ** 0.6 if expected.dtype.kind in "fc" else 0
    size = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    assert_same(result, expected, room, room * size)


def check_slopes(f, arrays, ours=None):
    """Finite differences along one random direction. Any wrong element would show in that."""
    weights = weights_for(listed(f(*arrays)))
    gradients = tape_gradients(ours or f, arrays)
    steps = [1e-6 * numbers(*x.shape, dtype=x.dtype, seed=50 + i) for i, x in enumerate(arrays)]
    ahead, behind = (
        loss_of(listed(f(*(x + sign * dx for x, dx in zip(arrays, steps, strict=True)))), weights)
        for sign in (1, -1)
    )
    change = sum(np.vdot(gradients[i], step).real for i, step in enumerate(steps))
    assert change == pytest.approx((ahead - behind) / 2, rel=1e-5, abs=1e-12)


def check_curvature(f, arrays):
    """The gradient of the backward program."""
    program, is_seeded = gradient_program(ox.to_static(f).program(*arrays))
    outputs = compress(listed(f(*arrays)), is_seeded)
    seeds = [numbers(*y.shape, dtype=y.dtype, seed=9) for y in outputs]
    backward = ox.to_static(program)
    check_slopes(backward, [*arrays, *seeds])
