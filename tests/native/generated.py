"""Run generated functions in native mode between guard pages, against NumPy and the tape.

Most are of `arrays.py`. One in five is a call from `tests/surface`. One in twenty is a convolution
or a pooling, and one in forty a function with control flow from `tests/capture/writer.py`.

Usage: python -m tests.native.generated FIRST_SEED COUNT
"""

import copy
import os
import sys
import traceback
import warnings
from collections import Counter
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np

import opscope as ox
from opscope.loops.schedules import Target
from tests.capture import writer
from tests.capture.agreement import assert_agree, check_call
from tests.differences import is_inexact, tape_gradients
from tests.native.arrays import Arrays
from tests.native.rigs import guarded, whatever_it_costs
from tests.native.test_products import check_a_convolution, check_a_pooling
from tests.sources import function_from
from tests.surface import caller

TARGETS = [None, None, Target(16, 16, True), Target(32, 16, True), Target(64, 32, True), None, None]


def assert_close(actual, expected, tolerance):
    for ours, theirs in zip(map(np.asarray, actual), map(np.asarray, expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, 0, tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs)


def check_arrays(seed, gradients=True):
    drawn = Arrays(seed, {"np": np, "ox": ox})
    function, is_open = function_from(drawn.source, ox=ox), drawn.random.random() < 0.25
    axes = {x: [i for i, n in enumerate(axes) if n != "1"] for x, (axes, _) in drawn.inputs.items()}
    static = ox.to_static(function, mode="native", dynamic=axes if is_open else None)
    calls = [drawn.arguments, *[drawn.new_arguments()] * is_open]
    try:
        for named in calls:
            _check_a_call(static, function, named, drawn)
        given = [np.array(x) for x in drawn.arguments.values()]
        if gradients and drawn.random.random() < 0.18 and any(map(is_inexact, given)):
            tape = tape_gradients(function, given).values()
            scale = max(float(abs(x).max(initial=1)) for x in tape)
            tolerance = drawn.tolerance(drawn.arguments) * scale
            assert_close(tape_gradients(static, given).values(), tape, tolerance)
    except Exception as error:
        if isinstance(error, ox.OpscopeError) and _serial_refuses(
            function, named, is_open and axes
        ):
            return "refused"
        shapes = {name: (x.dtype.name, x.shape, x.strides) for name, x in named.items()}
        error.add_note(f"{drawn.source}{shapes}, n = {named['n']}, open: {is_open}")
        raise
    return "agreed"


def _serial_refuses(function, named, axes):
    """As it does a loop whose values change their rank."""
    try:
        ox.to_static(function, dynamic=axes or None)(*named.values())
    except ox.OpscopeError:
        return True
    return False


def _check_a_call(static, function, named, drawn):
    given = list(named.values())
    before = copy.deepcopy(given)
    try:
        expected = function(*given)
    except (ValueError, IndexError) as error:  # these sizes do not suit it
        try:
            found = static(*given)
        except ox.OpscopeError:
            return
        # Every mode takes `x[0] = y` for a `y` of shape [1], which only older NumPys do.
        if "with a sequence" not in str(error):
            raise AssertionError("NumPy raises, and native mode does not") from None
        serial = ox.to_static(function)(*given)
        assert_close(found, serial, 1e-5 * max(np.abs(x).max(initial=1) for x in serial))
        return
    # A Tensor lasts, so a product keeps it packed.
    fed = [ox.tensor(x) if drawn.random.random() < 0.25 else x for x in given]
    assert_close(static(*fed), expected, drawn.tolerance(named))
    assert_close(given, before, 0)


def check_control_flow(seed):
    written = writer.Writer(seed)
    while written.has_aliases:  # capture may refuse those
        written = writer.Writer(seed := seed + 10**6)
    source = writer.START + "\n".join([*written.block(0, [], False), f"    {writer.RETURN}\n"])
    function = function_from(source)
    if written.has_state:
        other = function_from(source)
        static = ox.to_static(other, mode="native")
        expected = writer.history(function, function.__globals__, seed, False, None)
        assert_agree(writer.history(static, other.__globals__, seed, False, None), expected)
        return "agreed"
    static, generator = ox.to_static(function, mode="native"), np.random.default_rng(seed)
    for n in generator.permutation(4)[:3]:
        given = [*generator.standard_normal((2, 3)), np.int64(n)]
        check_call(static, function, *given)
    if seed % 4 == 0:
        assert_agree(tape_gradients(static, given), tape_gradients(function, given))
    return "agreed"


def check_surface(seed):
    to_static = ox.to_static
    with patch("opscope.to_static", lambda f, **given: to_static(f, **given | {"mode": "native"})):
        return caller.check(seed, "cpu")["captured"]


def check(seed):
    """Return the counts of verdicts, of kernels and of launches."""
    if seed % 20 == 2:
        counts = (check_a_convolution if seed % 3 else check_a_pooling)(seed // 20)
        return counts + Counter({"agreed": 1, "functions with a kernel": 1})
    is_call = seed % 5 == 1
    with (
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        patch("opscope.loops.schedules.WORK_FOR_THREADS", 500),
        guarded(TARGETS[seed % len(TARGETS)]) as counts,
        whatever_it_costs() if is_call or seed % 3 == 0 else nullcontext(),
    ):
        if is_call:
            verdict = check_surface(seed // 5)
        else:
            verdict = check_control_flow(seed // 40) if seed % 40 == 0 else check_arrays(seed)
    return counts + Counter({verdict: 1, "functions with a kernel": counts["launches"] > 0})


def _reported(seed):
    try:
        return check(seed)
    except Exception:
        print(f"seed {seed}: {traceback.format_exc(-4)}", flush=True)
        return Counter(FAILED=1)


def main(first, count):
    """A guard page ends the process that touches it, so the functions run in another."""
    os.environ["OPSCOPE_CACHE"] = ""
    counts, pool = Counter(), ProcessPoolExecutor(1)
    for seed in range(int(first), int(first) + int(count)):
        try:
            counts += pool.submit(_reported, seed).result()
        except BrokenExecutor:
            print(f"seed {seed}: the process died", flush=True)
            counts, pool = counts + Counter(FAILED=1), ProcessPoolExecutor(1)
    print(dict(sorted(counts.items())))
    return counts["FAILED"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
