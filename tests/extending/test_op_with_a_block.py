"""Two ops with blocks, added from this file alone: a counted loop, and a choice among three."""

import numpy as np
import pytest

import opscope as ox
from opscope.core.errors import ProgramError
from opscope.devices import to_host
from opscope.executor.control_flow import INSTRUCTIONS, BranchInstruction, LoopInstruction
from opscope.ir.opdef import Kind, OpDef, register_op
from opscope.ir.regions import Region
from opscope.passes import dce
from tests.differences import check_gradients
from tests.helpers import assert_same, events, everywhere, held, in_every_mode, op_names


class Repeat(LoopInstruction):
    def bind(self, watch, dead):
        enter, trip, count = (
            watch.step(self.entry, ()),
            watch.block(self, 0),
            self.inputs[0].variable,
        )

        def step():
            enter()
            for _ in range(int(to_host(count.value))):
                trip()
            for variable in dead:
                variable.value = None

        return step


class Switch(BranchInstruction):
    def bind(self, watch, dead):
        cases, which = [watch.block(self, i) for i in range(3)], self.inputs[0].variable

        def step():
            cases[int(to_host(which.value))]()
            for variable in dead:
                variable.value = None

        return step


def check_integer(value, certain):
    if value.type.dtype != "int64":
        raise ProgramError(f"{value} must be int64.")


@pytest.fixture(autouse=True, scope="module")
def added(tables):
    common = {"controls": ("an integer",), "check_control": check_integer}
    loop = Region(blocks=("body",), repeats=True, **common)
    register_op(OpDef(name="repeat", kind=Kind.CONTROL, region=loop))
    cases = Region(blocks=("zero", "one", "two"), **common)
    register_op(OpDef(name="switch", kind=Kind.CONTROL, region=cases))
    INSTRUCTIONS.update(repeat=Repeat, switch=Switch)


TEXT = """
    %n = data() : int64[]
    %which = data() : int64[]
    %x = data() : float64[3]
    %w = data() : float64[3]
    %y, %unread = repeat(%n, %x, %w) as (%v, %idle) {
      %fixed = cos(%w)
      %chosen = switch(%which, %v, %idle) as (%a, %spare) {
        %product = multiply(%a, %fixed)
        yield(%product)
      } one as (%a, %spare) {
        yield(%a)
      } two as (%a, %spare) {
        %bent = tanh(%v)
        %both = add(%bent, %a)
        yield(%both)
      }
      %next = sin(%chosen)
      %wasted = exp(%idle)
      yield(%next, %wasted)
    }
    %z = add(%y, %x)
    fetch(%z)
"""
X, W = np.array([[0.5, -1.0, 2.0], [0.3, 0.9, -0.4]])


def by_hand(n, which, x, w):
    v = x
    for _ in range(n):
        v = np.sin([v * np.cos(w), v, np.tanh(v) + v][which])
    return v + x


def test_its_text_reads_back_and_its_types_are_inferred():
    program = ox.parse(TEXT)
    assert str(ox.parse(str(program))) == str(program)
    assert "} two as (%a, %spare) {" in str(program) and program.fetches[0].type.shape == (3,)
    grows = TEXT.replace("exp(%idle)", "concatenate([%idle, %idle])")
    assert ox.parse(grows).block.ops[4].results[1].type.shape == (None,)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("yield(%next, %wasted)", "yield(%next)", "must yield 2 values"),
        ("repeat(%n, %x, %w)", "repeat(%n, %x)", "repeat takes an integer and then"),
        ("repeat(%n,", "repeat(%x,", "must be int64"),
        ("repeat(%n, %x, %w)", "repeat(%n, %x, %w, fast=True)", "no attribute fast"),
        ("yield(%a)", "yield(%n)", "add a cast"),
        ("} one as", "} two as", "Expected 'one'"),
    ],
)
def test_a_mistake_in_it_is_explained(old, new, message):
    with pytest.raises(ox.OpscopeError, match=message):
        ox.parse(TEXT.replace(old, new))


def test_passes_see_through_it():
    assert "exp" not in op_names(dce(ox.parse(TEXT))) and "%spare" not in str(dce(ox.parse(TEXT)))
    final = ox.Executor(ox.parse(TEXT)).stages[-1].program
    assert "cos" in [op.name for op in final.block.ops], "it was not hoisted"


@everywhere
@in_every_mode
@pytest.mark.parametrize("passes", [None, []], ids=["all passes", "only lowering"])
def test_it_runs_and_leaves_nothing_behind(place, mode, passes):
    executor = ox.Executor(ox.parse(TEXT), place, mode, passes=passes)
    for n, which in [(0, 0), (3, 0), (2, 1), (3, 2)]:
        x = X.copy()
        assert_same(
            executor.run({"n": n, "which": which, "x": x, "w": W})[0], by_hand(n, which, X, W)
        )
        assert held(executor.scope) == [] and (x == X).all()


@everywhere
@pytest.mark.parametrize("which", range(3))
def test_it_has_gradients(place, which):
    static = ox.to_static(ox.parse(TEXT))
    check_gradients(static, by_hand, [3, which, X, W], place)


def test_it_is_traced_and_drawn():
    trace = ox.Executor(ox.parse(TEXT)).trace({"n": 2, "which": 1, "x": X, "w": W})
    assert [event.reason for event in events(trace, "branch")] == ["The one block runs."] * 2
    assert [event.trips for event in events(trace, "iteration")] == [(1,), (2,)]
    views = pytest.importorskip("opscope.views", reason="drawing needs graphviz")
    assert all(word in views.to_dot(trace) for word in ("repeat %n", "two", "argument %a"))
    assert views.Stepper(trace).step == 0
