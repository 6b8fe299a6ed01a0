"""Compiled mode. The corpus and the generated programs run in it too, in their own tests."""

import ast
import json
import re
import sys
from functools import partial

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import opscope as ox
from opscope.scope.snapshot import summarize
from tests.benchmarks.timing import peak_memory
from tests.helpers import MODES, assert_same, everywhere, executor, floats, held

SOURCE = "<opscope>"
"""The file name that compiled source runs under."""

LOOP = """
%x = data() : float32[2]
%n = data() : int64[]
%zero = constant(0)
%one = constant(1)
%go = less(%zero, %n)
%count, %y = while(%go, %zero, %x) as (%i, %v) {
  %total = sum(%v)
  %eight = constant(8.0) : float32[]
  %small = less(%total, %eight)
  %next = if(%small) {
    %grown = add(%v, %x)
    yield(%grown)
  } else {
    %root = sqrt(%v)
    yield(%root)
  }
  %j = add(%i, %one)
  %again = less(%j, %n)
  yield(%again, %j, %next)
}
fetch(%y)
"""


def test_the_source_reads_like_the_loop_that_one_would_write():
    source = executor(LOOP, mode="compiled").source
    lines = [line.strip() for line in source.splitlines()]
    start = lines.index("while condition and next(trips):")
    assert lines[start + 1 : start + 9] == [
        "total = sum(y, None)",
        "small = total < eight",
        "if small:",
        "y = add(y, x, y)",
        "else:",
        "y = sqrt(y, y)",
        "count = count + one",
        "condition = count < n",
    ]
    assert repr(source) == str(source)
    assert source._repr_markdown_().startswith("```python\n")


def test_every_mode_can_show_the_source():
    assert len({executor(LOOP, mode=mode).source for mode in MODES}) == 1


def values_made_by_the_source(exe, feeds):
    """Step through a plain run as a debugger would, and note what each line computes."""
    lines, made, targets = exe.source.splitlines(), [], []

    def after_each_line(frame, event, argument):
        if targets:
            made.append(summarize(frame.f_locals[targets.pop()]))
        match = re.match(r"\s*(\w+) = \w+[ (]", lines[frame.f_lineno - 1])
        if event == "line" and match:
            targets.append(match[1])
        return after_each_line

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: after_each_line if frame.f_code.co_filename == SOURCE else None)
    try:
        exe.run(feeds)
    finally:
        sys.settrace(before)
    return made


@everywhere
def test_a_trace_shows_the_values_that_the_source_makes_and_in_its_order(place):
    """A trace comes from the interpreter, even in compiled mode. It must still be true of both."""
    exe, feeds = executor(LOOP, place=place, mode="compiled"), {"x": floats(1, 2), "n": 5}
    trace = exe.trace(feeds, first_trips=5)
    shown = [
        change.content
        for event in trace.events
        for change in event.changes
        if event.kind in ("feed", "kernel", "transform", "reuse") and change.name in event.outputs
    ]
    made = values_made_by_the_source(exe, feeds)
    assert len(shown) > 5 * 5  # five trips of five kernels
    assert [(str(x), x.sample) for x in made] == [(str(x), x.sample) for x in shown]


def test_a_loop_needs_no_more_memory_than_in_a_serial_run():
    text = """
    %x = data() : float64[?]
    %yes = constant(True)
    %no = constant(False)
    %y = while(%yes, %x) as (%v) {
      %a = cumsum(%v, axis=0)
      %b = cumsum(%a, axis=0)
      %c = cumsum(%b, axis=0)
      %d = cumsum(%c, axis=0)
      yield(%no, %d)
    }
    fetch(%y)
    """
    feeds = {"x": np.ones(100_000)}
    serial, compiled = (
        peak_memory(partial(executor(text, mode=mode).run, feeds))
        for mode in ("serial", "compiled")
    )
    assert compiled < serial + feeds["x"].nbytes / 2


FAILING = """
%x = data() : float32[?]
%at = data() : int64[?]
%c = data() : bool[?]
%doubled = add(%x, %x)
%y = if(%c) {
  %picked = take(%doubled, %at)
  %joined = add(%picked, %x)
  yield(%joined)
} else {
  %yes = constant(True)
  %z = while(%yes, %doubled) as (%v) {
    yield(%yes, %v)
  }
  yield(%z)
}
fetch(%y)
"""


@everywhere
@pytest.mark.parametrize(
    "change", [{"at": [7]}, {"at": [0, 1]}, {"c": [True, True]}, {"c": [False]}], ids=str
)
def test_errors_are_those_of_a_serial_run(place, change):
    feeds, errors = {"x": floats(1, 2, 3), "at": [0], "c": [True]}, []
    for mode in ("serial", "compiled"):
        exe = executor(FAILING, place=place, mode=mode, max_trips=9)
        with pytest.raises(ox.OpscopeError) as caught:
            exe.run(feeds | change)
        errors.append((type(caught.value), str(caught.value)))
        assert held(exe.scope) == []
        assert_same(exe.run(feeds)[0], floats(3, 4, 5))
    assert errors[0] == errors[1]


def test_values_are_freed_after_their_last_use():
    steps = [f"%v{i + 1} = copy(%v{i})" for i in range(20)]
    exe = executor("\n".join(["%v0 = data() : float64[?]", *steps, "fetch(%v20)"]), mode="compiled")
    x = np.ones(100_000)
    assert peak_memory(lambda: exe.run({"v0": x})) < 2.5 * x.nbytes


def test_kept_values_and_replaced_parameters_go_through_the_scope():
    text = "%w = parameter() : float32[2]\n%t = exp(%w)\n%y = log(%t)\nfetch(%y)"
    exe = executor(text, {"w": floats(0, 0)}, mode="compiled", skip_gc_vars=["t"])
    exe.scope.find_var("w").set([1, 2])
    assert_same(exe.run()[0], floats(1, 2))
    assert held(exe.scope) == ["t"]


def test_an_overwritten_value_can_still_give_its_shape():
    text = """
    %x = data() : float32[?]
    %a = exp(%x)
    %b = tanh(%a)
    %c = sum(%b)
    %y = broadcast_like(%c, %a)
    fetch(%y)
    """
    [y] = executor(text, mode="compiled").run({"x": floats(0, 0)})
    assert_same(y, np.full(2, 2 * np.tanh(1), "float32"))


def test_a_result_made_in_place_may_be_needed_only_for_its_shape():
    text = """
    %x = data() : float32[?]
    %a = exp(%x)
    %b = tanh(%a)
    %y = zeros_like(%b)
    fetch(%y)
    """
    assert_same(executor(text, mode="compiled").run({"x": floats(1, 2)})[0], floats(0, 0))


@given(st.lists(st.text(min_size=1), min_size=3, max_size=3, unique=True))
@example(["run", "call", "next"])
@example(["if", "None", "__import__('os')"])
@example(["a\nraise SystemExit", "\r\x0c\x00", "'''\\"])
@example(["tanh", "ｔａｎｈ", "feed_tanh"])
@example(["x.1", "x_1", "x 1"])
def test_no_name_or_string_becomes_code(names):
    a, b, c = (f"%{json.dumps(name)}" for name in names)
    text = f"""
    {a} = data() : float32[2]
    {b} = tanh({a})
    {c} = require({b}, condition=True, message={json.dumps(names[0])})
    fetch({c}, {a})
    """
    exe = executor(text, mode="compiled")
    assert_same(exe.run({names[0]: floats(1, 2)}), [np.tanh(floats(1, 2)), floats(1, 2)])
    tree = ast.parse(exe.source)
    assert not [node for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    assert sum(isinstance(node, ast.Call) for node in ast.walk(tree)) == 5


def nest(kinds):
    """Each level is entered once, and the innermost one indexes `x`."""
    lines = [
        "%x = data() : float32[2]",
        "%at = data() : int64[]",
        "%yes = constant(True)",
        "%no = constant(False)",
    ]
    for level, kind in enumerate(kinds):
        start = f"%v{level - 1}" if level else "%x"
        if kind == "while":
            lines.append(f"%r{level} = while(%yes, {start}) as (%v{level}) {{")
        else:
            lines += [f"%r{level} = if(%yes) {{", f"%v{level} = negative({start})"]
    lines += ["%item = take(%x, %at)", f"%r{len(kinds)} = add(%v{len(kinds) - 1}, %item)"]
    for level, kind in reversed(list(enumerate(kinds))):
        inner = f"%r{level + 1}"
        lines += (
            [f"yield(%no, {inner})", "}"]
            if kind == "while"
            else [f"yield({inner})", "} else {", "yield(%x)", "}"]
        )
    return "\n".join([*lines, "fetch(%r0)"])


@pytest.mark.parametrize("kinds", [["while"] * 100, ["if"] * 100, ["while", "if"] * 50])
def test_blocks_nest_as_deep_as_in_any_mode(kinds):
    exe = executor(nest(kinds), mode="compiled")
    assert_same(exe.run({"x": floats(1, 2), "at": 1})[0], floats(3, 4))
    with pytest.raises(IndexError, match=r"(?s)take failed.*%at is int64\[\] on cpu: 5"):
        exe.run({"x": floats(1, 2), "at": 5})
