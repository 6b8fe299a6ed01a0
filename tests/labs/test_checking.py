"""Whatever an answer does, the check ends with a verdict, and always with the same one."""

import itertools
import sys

import numpy as np
import pytest

import opscope as ox
from opscope.labs import broken, check, progress
from opscope.labs.checking import LABS


def spins(*arguments):
    while True:
        pass


def swallows(*arguments):
    while True:
        try:
            for _ in range(50):
                print("trying")
        except BaseException:
            continue


def yields(*arguments):
    while True:
        yield 0


def raises(*arguments):
    print("<b>so far so good</b>")
    return {}["missing"]


def recurses(*arguments):
    return recurses(*arguments)


def on_one_line(loop):
    exec(f"def answer(*arguments):\n    {loop}", namespace := {})
    return namespace["answer"]


def in_each_slot(lab, function):
    return check(lab, *[function] * len(LABS[lab - 1].practice.functions))


@pytest.mark.parametrize("lab", [*range(1, 12), 13])
def test_every_lab_survives_an_endless_loop_and_an_error(lab):
    assert "never ends" in in_each_slot(lab, spins).hint
    verdict = in_each_slot(lab, raises)
    assert "KeyError" in verdict.message and '{}["missing"]' in verdict.hint
    assert "&lt;b&gt;so far" in verdict._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (swallows, "stopped"),
        (yields, "stopped"),
        (on_one_line("while True: pass"), "stopped"),
        (on_one_line("while 1: continue"), "stopped"),
        (on_one_line("for _ in iter(int, 1): pass"), "stopped"),
        (eval("lambda *_: [x for x in iter(int, 1) if x]"), "stopped"),
        (lambda *_: itertools.count(), "stopped"),
        (recurses, "RecursionError"),
        (lambda *_: sys.exit(1), "SystemExit"),
        (lambda: None, "TypeError"),
    ],
)
def test_other_ways_to_go_wrong(function, message, capsys):
    tracer = sys.gettrace()
    assert message in check(6, function).message
    assert sys.gettrace() is tracer and capsys.readouterr().out == ""


def test_the_verdict_depends_on_no_order_and_no_seed():
    answers = [(6, broken.one_reverse_scan), (5, broken.top_level_only), (8, lambda _: [])]
    first = [repr(check(*each)) for each in answers]
    np.random.seed(7)
    assert [repr(check(*each)) for each in reversed(answers)] == first[::-1]
    assert np.random.random() == np.random.RandomState(7).random()


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((14, print), {}, "1 to 13"),
        ((1, print), {"part": "graded"}, "variant"),
        ((3, print), {}, "transforms_needed and cache_key"),
        ((1, [None, []]), {}, "without calling it"),
    ],
)
def test_a_wrong_call_is_explained(arguments, keywords, message):
    with pytest.raises(ox.OpscopeError, match=message):
        check(*arguments, **keywords)


def test_progress_names_what_is_left():
    done = check(4, ox.passes.removable_feeds)
    assert repr(progress(done)) == "Nothing is left to do."
    assert repr(progress(done, check(6, spins))) == "Left to do: Lab 6, practice."
