import numpy as np
import pytest

import opscope as ox
from opscope.core.containers import Stack, TensorArray
from opscope.core.payloads import hollowed
from opscope.scope.snapshot import summarize
from tests.helpers import events, everywhere, executor, floats

COUNT = """
%n = data() : int64[]
%zero = constant(0)
%one = constant(1)
%go = less(%zero, %n)
%empty = array_new(dtype=int64)
%total, %items = while(%go, %zero, %empty) as (%i, %list) {
  %j = add(%i, %one)
  %longer = array_write(%list, %j)
  %again = less(%j, %n)
  yield(%again, %j, %longer)
}
%length = array_length(%items)
fetch(%total, %length)
"""


def nested_loops(depth):
    def loop(level):
        inner = loop(level + 1) if level < depth else ""
        return f"""%r{level} = while(%go, %zero) as (%i{level}) {{ {inner}
          %j{level} = add(%i{level}, %one) %on{level} = less(%j{level}, %n)
          yield(%on{level}, %j{level}) }}"""

    start = "%n = data() : int64[] %zero = constant(0) %one = constant(1) %go = constant(True)"
    return f"{start} {loop(1)} fetch(%r1)"


@everywhere
def test_a_long_loop_keeps_its_first_and_last_trips_and_exact_totals(place):
    short = executor(COUNT, place=place).trace({"n": 300})
    whole = executor(COUNT, place=place).trace({"n": 300}, first_trips=300)
    assert [event.trips for event in events(short, "iteration")] == [
        (trip,) for trip in [*range(1, 21), 299, 300]
    ]
    [gap] = events(short, "elided")
    assert (gap.facts["trips"], gap.facts["counts"]["iteration"]) == (278, 278)
    assert len(short.events) - 1 + gap.facts["events"] == len(whole.events)
    assert short.counts == whole.counts and not events(whole, "elided")
    assert (short.peak_bytes, short.bytes_moved) == (whole.peak_bytes, whole.bytes_moved)
    same_moment = events(whole, "iteration")[298].step - 1
    assert str(short.scope_at(gap.step)) == str(whole.scope_at(same_moment))
    assert short.outputs == [300, 300]


def test_nested_loops_stay_under_the_overall_cap():
    trace = executor(nested_loops(3)).trace({"n": 12}, max_events=500)
    assert len(trace.events) < 600
    assert trace.counts["iteration"] == 12 + 12**2 + 12**3
    left_out = sum(event.facts["counts"]["iteration"] for event in events(trace, "elided"))
    assert left_out + len(events(trace, "iteration")) == trace.counts["iteration"]
    assert [event.step for event in trace.events] == list(range(len(trace.events)))


def test_the_peak_counts_each_buffer_once_and_leaves_out_weights():
    text = """
    %x = data() : float32[1000]
    %w = parameter() : float32[1000]
    %a = add(%x, %w)
    %view = getitem(%a, key=[::2])
    %twice = concatenate([%view, %view])
    fetch(%twice, %a)
    """
    huge = np.zeros(1_000_000, "float32")
    trace = executor(text, {"w": huge[:1000]}).trace({"x": huge[:1000]})
    assert trace.peak_bytes == 8000 and trace.peak_bytes_by_place == {"cpu": 8000}
    made = events(trace, "kernel", "view")[0]
    assert "view: float32[500] on cpu  [0, 0, 0, 0, ...]  (shares a buffer with a)" in str(
        trace.scope_at(made.step)
    )


def test_a_tensor_array_keeps_its_elements_alive():
    exe = executor(COUNT)
    assert exe.trace({"n": 200}).peak_bytes - exe.trace({"n": 100}).peak_bytes == 800


WHY = """
%x = data() : float32[2]
%k = constant([1, 2]) : float64[2]
%y = exp(%x)
%same = exp(%x)
%dead = sin(%x)
%"a b" = add(%same, %k)
fetch(%"a b")
"""


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("y", ["%y = exp(%x)", "line 4", "Cast %y from float32 to float64", "Freed %y"]),
        ("%y", ["Merged %same into %y"]),
        ("same", ["not in the program that ran", "cse pass"]),
        ("dead", ["no output needs it"]),
        ("k", ["It is a constant"]),
        ('%"a b"', ["Output 0"]),
        ("a b", ["overwrites"]),
    ],
)
def test_why_tells_a_value_s_story(name, parts):
    story = str(executor(WHY).trace({"x": floats(0, 0)}).why(name))
    assert all(part in story for part in parts), story


def test_why_tells_of_each_value_that_has_the_name():
    story = executor(
        """
        %c = data() : bool[]
        %r = if(%c) { %t = logical_not(%c) yield(%t) } else { %t = copy(%c) yield(%t) }
        fetch(%r)
        """
    ).trace({"c": True}).why("t")  # fmt: skip
    assert str(story).count("defined by") == 2 and "did not run" in str(story)


def test_why_tells_of_a_value_that_forward_keeps_and_backward_frees():
    square, x = ox.to_static(lambda x: x * x), ox.tensor(3.0, requires_grad=True)
    forward, backward = str(ox.trace(lambda: square(x).backward()).why("x")).split("kwarg()")
    assert "never freed" in forward and "Freed %x" in backward and "never" not in backward
    assert ", in forward" in forward and ", in backward" in forward.splitlines()[-2]


def test_an_overwritten_operand_shows_what_its_buffer_now_holds():
    program = ox.parse("%x = data() : float64[2] %a = sin(%x) %b = exp(%a) fetch(%b)")
    trace = ox.Executor(program).trace({"x": np.zeros(2)})
    [event] = [each for each in trace.events if "overwrote" in each.reason]
    assert {x.name: x.content.sample for x in event.changes} == {"a": (1, 1), "b": (1, 1)}


def test_a_stack_without_its_buffers_is_still_shown_as_a_stack():
    assert summarize(hollowed(hollowed(Stack(depth=3)))).type == "stack of 3"
    assert summarize(hollowed(TensorArray([np.ones(2)]))).type == "tensor array of 1"


def test_questions_that_have_no_answer():
    trace = executor(WHY).trace({"x": floats(0, 0)})
    with pytest.raises(ox.OpscopeError, match="no value %deed. Did you mean %dead"):
        trace.why("deed")
    with pytest.raises(ox.OpscopeError, match="The steps are 0 to"):
        trace.scope_at(1000)
