import threading

import numpy as np
import pytest

import opscope as ox
from opscope.ops import define
from tests import generated
from tests.helpers import events, everywhere, executor, floats, held

DIAMOND = """
%x = data() : float32[4]
%t = exp(%x)
%a = sum(%t)
%b = max(%t)
%c = add(%a, %b)
%d = multiply(%c, %a)
fetch(%d)
"""

MEETING = threading.Barrier(2, timeout=60)


@define()
def meet(xp, x):
    MEETING.wait()
    return x


@define()
def explode(xp, x):
    raise ValueError("boom")


def test_the_reduction_drops_only_edges_that_a_longer_path_implies():
    graph = executor(DIAMOND, mode="parallel").dependencies
    pairs = {(edge.before, edge.after) for edge in graph.edges}
    assert pairs == {(0, 1), (1, 2), (1, 3), (2, 4), (3, 4), (4, 5), (5, 6)}
    assert [(edge.before, edge.after) for edge in graph.dropped] == [(2, 5)]
    assert graph.happens_before(0, 6) and not graph.happens_before(2, 3)


@pytest.mark.parametrize("seed", range(10))
def test_the_reduction_keeps_reachability(seed):
    program = ox.parse(generated.program_text(seed))
    program.parameters.update(generated.inputs(seed)[1])
    graph = ox.Executor(program, mode="parallel").dependencies
    before = [set() for _ in graph.instructions]
    for edge in sorted(graph.edges + graph.dropped, key=lambda edge: edge.after):
        before[edge.after] |= {edge.before} | before[edge.before]
    for after, expected in enumerate(before):
        assert {i for i in range(len(before)) if graph.happens_before(i, after)} == expected


def test_a_buffer_with_two_last_users_is_freed_after_whichever_ends_last():
    lasts = set()
    for seed in range(8):
        trace = executor(DIAMOND, mode="parallel", schedule_seed=seed).trace(
            {"x": floats(*[0] * 4)}
        )
        [freed] = events(trace, "free", "t")
        assert freed.step > max(event.step for event in events(trace, "kernel", "t"))
        assert "2 last users" in freed.reason and trace.outputs == [20]
        lasts.add(freed.op.name)
    assert lasts == {"sum", "max"}


def test_a_seed_repeats_its_order():
    def table():
        exe = executor(DIAMOND, mode="parallel", schedule_seed=5)
        return exe.trace({"x": floats(0, 0, 0, 0)}).table()

    assert table() == table()


def test_independent_instructions_really_overlap():
    text = "%x = data() : int64[] %y = data() : int64[] %a = meet(%x) %b = meet(%y) fetch(%a, %b)"
    assert executor(text, mode="parallel").run({"x": 1, "y": 2}) == [1, 2]


def test_an_overwrite_waits_for_readers_of_every_view():
    text = """
    %x = data() : float32[4]
    %t = negative(%x)
    %view = getitem(%t, key=[1:])
    %s = sum(%view)
    %u = exp(%t)
    fetch(%s, %u)
    """
    for seed in range(8):
        exe = executor(text, mode="parallel", schedule_seed=seed)
        assert exe.run({"x": floats(1, 2, 3, 4)})[0] == -9
    assert [edge.kind for edge in exe.dependencies.edges].count("overwrite") == 1


@everywhere
def test_random_ops_draw_in_program_order_even_inside_branches(place):
    text = """
    %c = data() : bool[]
    %a = uniform(shape=[2], dtype=float64)
    %b = if(%c) { %inner = uniform(shape=[2], dtype=float64) yield(%inner) } else { yield(%a) }
    %unused = normal(shape=[2])
    %d = uniform(shape=[2], dtype=float64)
    fetch(%a, %b, %d)
    """
    np.random.seed(0)
    draws = [np.random.uniform(size=2), np.random.uniform(size=2), np.random.normal(size=2)]
    expected = [*draws[:2], np.random.uniform(size=2)]
    for seed in (None, *range(6)):
        exe = executor(text, place=place, mode="parallel", schedule_seed=seed)
        np.random.seed(0)
        np.testing.assert_array_equal(exe.run({"c": True}), expected)


def test_an_error_on_a_worker_reaches_the_caller_and_stops_a_long_loop():
    exe = executor(
        """
        %x = data() : float32[]
        %go = constant(True)
        %r = while(%go, %x) as (%v) { yield(%go, %v) }
        %y = explode(%x)
        fetch(%r, %y)
        """,
        mode="parallel",
        max_trips=10**15,
    )
    with pytest.raises(ValueError, match="explode failed: boom"):
        exe.run({"x": 1})
    assert held(exe.scope) == []
