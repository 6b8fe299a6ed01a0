import numpy as np
import pytest

from tests.helpers import everywhere, executor, floats, in_every_mode

START = """
%c = data() : bool[]
%x = data() : float32[2]
%w = parameter() : float32[2]
%two = constant(2) : float32[]
%a = multiply(%x, %two)
"""


def build(body, **options):
    return executor(START + body, {"w": floats(-1, 2)}, **options)


def overwritten(exe):
    return [
        op.attributes["out"].name for op in exe.stages[-1].program.walk() if "out" in op.attributes
    ]


def test_a_chain_reuses_one_buffer_and_never_the_caller_s():
    exe = build("%b = add(%a, %w)\n%d = subtract(%w, %b)\n%e = relu(%d)\nfetch(%e)")
    assert overwritten(exe) == ["a", "b", "d"]
    assert "%x is the caller's" in str(exe.stages["inplace"].notes[0])
    assert exe.run({"c": True, "x": floats(-1, 2)})[0].tolist() == [2, 0]


HAZARDS = {
    "a parameter through a branch": (
        "%y = if(%c) { yield(%w) } else { yield(%a) }\n%z = relu(%y)\nfetch(%z, %w)",
        [[0, 2], [-1, 2]],
    ),
    "a value that a branch passed on": (
        "%y = if(%c) { yield(%a) } else { yield(%w) }\n%z = relu(%a)\nfetch(%z, %y)",
        [[0, 4], [-2, 4]],
    ),
    "a loop with no trips": (
        "%no = logical_not(%c)\n%y = while(%no, %a) as (%v) { yield(%no, %v) }\n"
        "%z = relu(%y)\n%z2 = negative(%a)\nfetch(%z, %z2, %y)",
        [[0, 4], [2, -4], [-2, 4]],
    ),
    "a view of a live value": (
        "%y = getitem(%a, key=[::-1])\n%z = relu(%y)\nfetch(%z, %a)",
        [[4, 0], [-2, 4]],
    ),
    "a value with a live view of a view": (
        "%v = transpose(%a)\n%y = getitem(%v, key=[::-1])\n%z = relu(%a)\nfetch(%z, %y)",
        [[0, 4], [4, -2]],
    ),
    "a view that the same op reads": (
        "%y = getitem(%a, key=[::-1])\n%z = add(%a, %y)\nfetch(%z)",
        [[2, 2]],
    ),
    "a value in a tensor array": (
        "%e = array_new()\n%l = array_write(%e, %a)\n%z = relu(%a)\n"
        "%y = array_read(%l, index=0)\nfetch(%z, %y)",
        [[0, 4], [-2, 4]],
    ),
    "an outer value inside a branch": (
        "%y = if(%c) { %r = relu(%a) yield(%r) } else { yield(%w) }\nfetch(%y, %a)",
        [[0, 4], [-2, 4]],
    ),
    "a cast that changes nothing": (
        "%y = cast(%a, dtype=float32)\n%z = relu(%y)\nfetch(%z, %a)",
        [[0, 4], [-2, 4]],
    ),
    "the cached cast of a parameter": (
        "%y = cast(%w, dtype=float64)\n%z = negative(%y)\nfetch(%z)",
        [[1, -2]],
    ),
    "an input that is smaller than the result": (
        "%k = constant([[0], [1]]) : float32[2, 1]\n%z = add(%a, %k)\nfetch(%z)",
        [[[-2, 4], [-1, 5]]],
    ),
}


@everywhere
@in_every_mode
@pytest.mark.parametrize("hazard", HAZARDS)
def test_no_other_holder_sees_a_change(hazard, place, mode):
    body, expected = HAZARDS[hazard]
    exe, x = build(body, place=place, mode=mode), floats(-1, 2)
    for _ in range(2):
        assert [each.tolist() for each in exe.run({"c": True, "x": x})] == expected
    assert x.tolist() == [-1, 2] and overwritten(exe) == []
    assert any(not note.done for note in exe.stages["inplace"].notes)


def test_an_open_size_may_broadcast_so_it_is_not_overwritten():
    text = """
    %x = data() : float32[?]
    %y = data() : float32[?]
    %a = exp(%x)
    %b = add(%a, %y)
    fetch(%b)
    """
    assert executor(text).run({"x": [0], "y": [1, 2]})[0].tolist() == [2, 3]


def test_a_value_kept_inside_a_branch_protects_what_it_is_a_view_of():
    body = """
    %s = if(%c) { %kept = transpose(%a) %t = sum(%kept) yield(%t) } else { yield(%two) }
    %z = relu(%a)
    fetch(%z, %s)
    """
    exe = build(body, skip_gc_vars=["kept"])
    exe.run({"c": True, "x": floats(-1, 2)})
    assert exe.scope.kids[0].kids[0].find_var("kept").get().tolist() == [-2, 4]


def test_it_lowers_the_peak():
    text = "%x = data() : float32[1000]\n%a = exp(%x)\n%b = tanh(%a)\n%y = add(%b, %x)\nfetch(%y)"
    feeds = {"x": np.zeros(1000, "float32")}
    peaks = [executor(text, passes=each).trace(feeds).peak_bytes for each in (None, [])]
    assert peaks == [8000, 12000]
