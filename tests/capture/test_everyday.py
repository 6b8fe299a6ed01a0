import numpy as np
import pytest

import opscope as ox
from tests.capture.agreement import assert_agree, check_call, leaves
from tests.capture.everyday import FUNCTIONS
from tests.differences import check_gradients, is_inexact
from tests.eager import calls
from tests.helpers import everywhere
from tests.sources import function_from


def draws(name, count=6):
    return [FUNCTIONS[name][1](np.random.default_rng(seed)) for seed in range(count)]


@everywhere
@pytest.mark.parametrize("name", FUNCTIONS)
def test_numpy_s_results_from_one_capture(name, place):
    function = FUNCTIONS[name][0]
    static = ox.to_static(function, place=place)
    with ox.collect() as seen:
        for arguments in draws(name):
            check_call(static, function, *arguments)
    assert [event.kind for event in seen].count("capture") == 1


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_program_reads_back_and_runs_on_other_inputs(name):
    function, (first, *others) = FUNCTIONS[name][0], draws(name)
    program = ox.to_static(function).program(*first)
    again = ox.parse(str(program))
    assert str(again) == str(program)
    executor = ox.Executor(again, mode="parallel")
    for arguments in others:
        outputs = executor.run(dict(zip(program.feeds, leaves(arguments), strict=True)))
        assert_agree(outputs, leaves(function(*arguments)))


SMOOTH = [
    name
    for name, (_, _, smooth) in FUNCTIONS.items()
    if smooth and any(map(is_inexact, draws(name, 1)[0]))
]


@everywhere
@pytest.mark.parametrize("name", SMOOTH)
def test_gradients_match_finite_differences(name, place):
    function = FUNCTIONS[name][0]
    static = ox.to_static(function)
    for arguments in draws(name, 2):
        check_gradients(
            lambda *x: leaves(static(*x)), lambda *x: leaves(function(*x)), arguments, place, 1e-4
        )


@pytest.mark.parametrize("call", calls.parse(calls.SMOOTH + calls.DISCRETE))
def test_every_numpy_call_that_tensors_have(call):
    function = function_from(calls.source_of(call), **calls.NAMESPACE)
    static = ox.to_static(function)
    exact = not call.startswith(("nn.", "np.allclose", "np.array_equal"))
    check_call(static, function, *calls.arguments_for(call, "float32"), exact_kinds=exact)
    if call in calls.parse(calls.SMOOTH):
        check_gradients(static, function, calls.arguments_for(call))
