import numpy as np
import pytest

import opscope as ox
from opscope.core.errors import TripLimitError
from tests.helpers import events, everywhere, executor, floats, held, in_every_mode

NESTED = """
%x = data() : float32[1000]
%n = data() : int64[]
%zero = constant(0)
%one = constant(1)
%f = constant(1) : float32[]
%t = add(%x, %f)
%go = less(%zero, %n)
%r, %count = while(%go, %x, %zero) as (%v, %i) {
  %first = equal(%i, %zero)
  %next = if(%first) {
    %u = add(%v, %t)
    yield(%u)
  } else {
    yield(%v)
  }
  %j = add(%i, %one)
  %again = less(%j, %n)
  yield(%again, %next, %j)
}
%after = negative(%r)
fetch(%after, %go)
"""

SWAP = """
%n = data() : int64[]
%zero = constant(0)
%one = constant(1)
%two = constant(2)
%go = less(%zero, %n)
%a, %b, %count = while(%go, %one, %two, %zero) as (%p, %q, %i) {
  %j = add(%i, %one)
  %again = less(%j, %n)
  yield(%again, %q, %p, %j)
}
fetch(%a, %b)
"""

CHOICE = """
%c = data() : bool[*]
%x = data() : float32[2]
%y = if(%c) { yield(%x) } else { %minus = negative(%x) yield(%minus) }
fetch(%y)
"""

ENDLESS = """
%go = constant(True)
%x = data() : float32[2]
%r = while(%go, %x) as (%v) { %w = sin(%v) yield(%go, %w) }
fetch(%x)
"""


def test_a_value_read_only_in_a_nested_branch_lives_until_the_loop_ends_and_no_longer():
    trace = executor(NESTED).trace({"x": np.ones(1000, "float32"), "n": 3})
    [freed], [loop_ends] = events(trace, "free", "t"), events(trace, "exit")
    [after] = events(trace, "kernel", "after")
    assert loop_ends.step < freed.step < after.step
    assert "until the while ended" in freed.reason
    assert (trace.outputs[0] == -3).all()


@everywhere
@in_every_mode
def test_a_loop_leaves_its_first_condition_alone(place, mode):
    exe = executor(NESTED, place=place, mode=mode)
    assert exe.run({"x": np.ones(1000, "float32"), "n": 2})[1]


def test_a_yielded_temporary_is_freed_after_its_one_use():
    trace = executor(
        """
        %c = data() : bool[]
        %big = if(%c) { %t = full(shape=[100000], value=1) yield(%t) } else {
          %u = full(shape=[100000], value=2) yield(%u) }
        %s = sum(%big)
        %again = full(shape=[100000], value=%s)
        %total = sum(%again)
        fetch(%total)
        """
    ).trace({"c": True})
    [freed] = events(trace, "free", "big")
    assert freed.nbytes == 400_000
    assert 400_000 <= trace.peak_bytes < 400_100
    branch = trace.scope_at(freed.step).kids[0].kids[0]
    assert branch.variables == {"t": None}


@everywhere
@in_every_mode
@pytest.mark.parametrize("taken", [True, False])
def test_outer_and_repeated_values_can_be_yielded_and_fetched(place, mode, taken):
    outputs = executor(
        """
        %c = data() : bool[]
        %x = data() : float32[2]
        %t = negative(%x)
        %a, %b, %d = if(%c) { yield(%t, %t, %x) } else { %u = square(%x) yield(%u, %u, %t) }
        fetch(%a, %b, %d, %a, %t, %t)
        """,
        place=place,
        mode=mode,
    ).run({"c": taken, "x": floats(2, 3)})
    a, d = ([-2, -3], [2, 3]) if taken else ([4, 9], [-2, -3])
    assert [each.tolist() for each in outputs] == [a, a, d, a, [-2, -3], [-2, -3]]
    assert not any(np.shares_memory(p, q) for i, p in enumerate(outputs) for q in outputs[:i])


@everywhere
@pytest.mark.parametrize(("trips", "expected"), [(3, [2, 1]), (0, [1, 2]), (2, [1, 2])])
def test_loop_values_can_be_swapped(place, trips, expected):
    assert executor(SWAP, place=place).run({"n": trips}) == expected


@everywhere
@pytest.mark.parametrize("condition", [[True, False], np.zeros((0, 3), bool)])
def test_a_condition_must_have_one_element(place, condition):
    exe = executor(CHOICE, place=place)
    with pytest.raises(ox.OpscopeError, match="exactly one element") as caught:
        exe.run({"c": condition, "x": floats(1, 2)})
    assert f"shape {list(np.shape(condition))}" in str(caught.value)
    assert exe.run({"c": [[False]], "x": floats(1, 2)})[0].tolist() == [-1, -2]


def test_a_condition_that_is_known_to_be_too_large_is_refused_at_once():
    with pytest.raises(ox.OpscopeError, match=r"shape \[2\], but must have exactly one"):
        ox.parse(CHOICE.replace("bool[*]", "bool[2]"))


def test_the_branch_not_taken_runs_nothing():
    trace = executor(CHOICE).trace({"c": True, "x": floats(1, 2)})
    [branch] = events(trace, "branch")
    assert (branch.facts["taken"], branch.rejected) == (True, ["the else branch"])
    assert events(trace, "kernel") == []


@in_every_mode
def test_a_loop_that_never_ends_stops_at_max_trips(mode):
    exe = executor(ENDLESS, max_trips=50, mode=mode)
    with pytest.raises(TripLimitError, match="after 50 trips.*max_trips") as caught:
        exe.trace({"x": floats(1, 2)})
    assert caught.value.trace.counts["iteration"] == 50
    assert held(exe.scope) == []


def test_exactly_max_trips_is_allowed():
    assert executor(SWAP, max_trips=3).run({"n": 3}) == [2, 1]
    with pytest.raises(TripLimitError):
        executor(SWAP, max_trips=3).run({"n": 4})


def test_skip_gc_vars_keeps_values_at_any_depth():
    exe = executor(NESTED, skip_gc_vars=["t", "%u", "no such name"])
    exe.run({"x": np.ones(1000, "float32"), "n": 2})
    assert sorted(held(exe.scope)) == ["t", "u"]
    assert (exe.scope.kids[0].find_var("t").get() == 2).all()
    exe.run({"x": np.ones(1000, "float32"), "n": 0})
    assert held(exe.scope) == ["t"]


def test_each_block_has_its_own_scope_table_and_interpreter():
    top = executor(NESTED, passes=[]).interpreter
    [body] = top.children
    then, otherwise = body.children
    assert then.table.scope.parent is body.table.scope
    assert then.table.first_id == otherwise.table.first_id > body.table.first_id > 0
    assert then.table.scope.find_var("t") is top.table.scope.find_local_var("t")
    assert "then free %u" in str(then)


def test_blocks_nest_to_the_limit():
    depth = 100
    opens = "".join(f"%r{i} = while(%go{i - 1}, %v{i - 1}) as (%v{i}) {{ %go{i} = copy(%go0)\n"
                    for i in range(1, depth + 1))  # fmt: skip
    closes = "".join(f"}} yield(%no, %r{i})\n" for i in range(depth, 1, -1))
    exe = executor(
        f"%go0 = data() : bool[]\n%v0 = data() : float32[]\n%no = constant(False)\n{opens}"
        f"%deepest = negative(%v{depth}) yield(%no, %deepest)\n{closes} }} fetch(%r1)"
    )
    assert exe.run({"go0": True, "v0": 2}) == exe.trace({"go0": True, "v0": 2}).outputs == [-2]
