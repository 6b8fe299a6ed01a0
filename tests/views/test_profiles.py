"""Profiles by layer, and comparisons by op."""

import re
from collections import Counter

import numpy as np
import pytest

import opscope as ox
from opscope.views import compare, profile
from tests.helpers import everywhere
from tests.views import samples
from tests.views.samples import NAMES, shown_text

FALLS_BACK = "%x = data() : float32[4] %a = tanh(%x) %b = erf(%a) %c = sin(%b) fetch(%c)"


def calls_of(trace):
    return [event for event in trace.events if event.kind in ("kernel", "transform")]


def timed(trace, **seconds):
    """Give each kind of op a time of its own, and all else none."""
    for event in calls_of(trace):
        event.seconds = seconds.get(event.op.name, 0.0)
    return trace


def in_layers(modules):
    """Return a trace of a row of ops, of which each is in one of these modules."""
    program = samples.chain(len(modules))
    for op, module in zip(program.block.ops[1:], modules, strict=False):
        op.module = module
    return ox.Executor(program, passes=[]).trace({"v0": np.zeros(2, np.float32)})


def lines_of(text):
    return [line.split() for line in text.splitlines()]


def activate(x):
    return np.tanh(x)


def block(x):
    return activate(np.sin(x))


def model(x):
    return np.exp(activate(block(x)))


@pytest.fixture
def network():
    return ox.trace(ox.to_static(model), np.ones(4))


def test_a_layer_includes_the_layers_inside_it(network):
    report = profile(network, by="module")
    assert [(row.module, row.calls, row.nbytes) for row in report.rows] == [
        ((), 4, 128),
        (("block",), 2, 64),
        (("block", "activate"), 1, 32),
        (("activate",), 1, 32),
    ]
    assert [re.split(r"(?<=\S)  +", line)[:2] for line in repr(report).splitlines()[1:]] == [
        ["whole run", "4"],
        ["  block", "2"],
        ["    activate", "1"],
        ["    (its own ops)", "1"],
        ["  activate", "1"],
        ["  (in no layer)", "1"],
    ]
    assert shown_text(report) == " ".join(repr(report).split())


def test_eager_code_has_layers_too(network):
    eager = ox.trace(model, ox.tensor(np.ones(4)))
    assert repr(profile(eager, by="module")) == repr(profile(network, by="module"))


@pytest.mark.parametrize("wrap", [lambda function: function, ox.to_static], ids=["eager", "static"])
def test_a_view_is_charged_no_bytes(wrap):
    trace = ox.trace(wrap(lambda w: np.exp(w.T)), ox.tensor(np.ones((3, 5))))
    assert {row.op: row.nbytes for row in profile(trace).rows} == {"exp": 120, "transpose": 0}
    assert "float64[5, 3]" in repr(profile(trace, by="op"))


def test_a_line_s_forward_and_backward_calls_are_rows_of_their_own():
    def train(x, w):
        (x @ w).sum().backward()

    x, w = (ox.tensor(np.ones((2, 2)), requires_grad=True) for _ in range(2))
    rows = profile(ox.trace(train, x, w), by="op").rows
    assert sorted(row.calls for row in rows if row.op == "matmul") == [1, 2]


def test_with_times_the_slowest_layer_comes_first_and_leads_to_its_slowest_call():
    trace = in_layers([("a",), ("b", "c"), ("b", "d")])
    for event, seconds in zip(calls_of(trace), [0.003, 0.002, 0.005], strict=True):
        event.seconds = seconds
    report = profile(trace, times=True, by="module")
    assert ["/".join(row.module) for row in report.rows] == ["", "b", "b/d", "b/c", "a"]
    assert report.rows[1].step == calls_of(trace)[2].step
    assert ["b", "2", "16", "7.000", "ms", "70.0%", "4", "32", "B"] in lines_of(repr(report))


def test_the_layers_of_a_model_hold_all_its_kernels_and_copies():
    trace = samples.model_trace()
    modules = [event.op.module for event in calls_of(trace)]
    expected = Counter(path[:depth] for path in modules for depth in range(len(path) + 1))
    rows = profile(trace, by="module").rows
    assert {row.module: row.calls for row in rows} == expected and len(rows) > 20
    assert rows[0].nbytes == sum(row.nbytes for row in profile(trace).rows)


def test_a_run_without_layers_says_so():
    assert "No op of this run is in a layer" in shown_text(profile(in_layers([()]), by="module"))
    assert profile(ox.trace(lambda: None), times=True, by="module").rows[0].calls == 0


def test_deep_layers_that_are_not_shown_are_counted():
    trace = in_layers([(f"outer{n // 30}", f"inner{n}") for n in range(240)])
    report = profile(trace, by="module")
    for shown in (repr(report), shown_text(report)):
        assert "outer7" in shown and "inner" not in shown and "include 240 more rows" in shown
    assert str(report).count("inner") == 240 and "more rows" not in str(report)


def test_a_very_long_first_level_is_cut_and_says_so():
    report = profile(in_layers([(f"step.{n}",) for n in range(250)]), by="module")
    for shown, rows in [(repr(report), 40), (shown_text(report), 200)]:
        assert shown.count("step.") == rows and f"include {250 - rows} more rows" in shown
    assert str(report).count("step.") == 250


def test_the_names_of_layers_stay_text():
    trace = in_layers([(name, "inner") for name in NAMES])
    for report in (profile(trace, by="module"), compare(trace, in_layers([()]), by="module")):
        assert all(name in shown_text(report) for name in NAMES)


@pytest.mark.parametrize(
    "view",
    [
        lambda trace: profile(trace, by="op"),
        lambda trace: compare(trace, samples.chain_trace(0), by="op"),
    ],
)
def test_a_long_table_says_that_it_is_cut_and_prints_whole(view):
    report = view(samples.chain_trace(40))
    for shown in (repr(report), shown_text(report)):
        assert shown.count("%v") == 15 and "first 15 of 40 rows: print() shows them all" in shown
    assert str(report).count("%v") == 40 and "first 15" not in str(report)


@pytest.fixture
def host_and_device():
    feeds = {"x": np.ones(4, np.float32)}
    return [ox.Executor(ox.parse(FALLS_BACK), place).trace(feeds) for place in ("cpu", "sim:0")]


def test_a_comparison_lists_the_kinds_that_differ_and_counts_the_rest(host_and_device):
    report = compare(*host_and_device)
    before, after = report.ops["copy: move"]
    assert (before.calls, after.calls, after.nbytes) == (0, 4, host_and_device[1].bytes_moved)
    shown = shown_text(report)
    assert "tanh cpu -> sim:0 (simulated) 1 16" in shown and "0 -> 4 0 -> 64" in shown
    assert "erf" not in shown and "the same for 1 other kind." in shown
    assert " ms" not in shown and "seconds" not in report.rows


def test_a_comparison_by_op_matches_ops_by_their_values(host_and_device):
    ops = compare(*host_and_device, by="op").ops
    assert {name: (a.calls, b.calls) for name, (a, b) in ops.items()} == {
        **{f"copy: move %{name}": (0, 1) for name in "xabc"},
        **dict.fromkeys(["tanh %a", "erf %b", "sin %c"], (1, 1)),
    }


def test_with_times_the_greatest_change_comes_first(host_and_device):
    host, device = host_and_device
    timed(host, tanh=0.009, erf=0.001, sin=0.006), timed(device, tanh=0.008, erf=0.001, sin=0.003)
    report = compare(host, device, times=True)
    assert report.rows["seconds"] == pytest.approx((0.016, 0.012))
    assert list(report.ops)[:2] == ["sin", "tanh"]
    assert "time 16.000 ms 12.000 ms -4.000 ms (-25%)" in shown_text(report)
    assert "6.000 ms 3.000 ms -3.000 ms (-50%)" in shown_text(report)


def test_a_comparison_says_which_trace_left_out_trips():
    report = compare(samples.loop_trace(), samples.long_trace(), names=("short", "long"))
    assert "long: " in repr(report) and "short: " not in repr(report)


@everywhere
@pytest.mark.parametrize("wrap", [lambda function: function, ox.to_static], ids=["eager", "static"])
@pytest.mark.parametrize("by", ["kind", "op", "module"])
def test_rows_total_the_costs_on_every_place(by, wrap, place):
    x = ox.tensor(np.ones(1000), place=place)
    with ox.Hardware(memory_bandwidth=16e3, launch=0.25):
        trace = ox.trace(wrap(model), x)
    report = profile(trace, by=by)
    rows = report.rows[:1] if by == "module" else report.rows
    fields = ("flops", "bytes_read", "bytes_written", "simulated_seconds")
    is_simulated = place == "sim:0"
    totals = [sum(getattr(row, name) for row in rows) for name in fields]
    assert totals == [4000, 32_000, 32_000, 4 * 1.25 * is_simulated]
    assert "1 k 16 kB" + " 1.25 s" * is_simulated in shown_text(report)
    assert ("the run took 4.25 s" in repr(report)) == ("simulated" in repr(report)) == is_simulated


def test_a_comparison_has_flops_simulated_time_and_reserved_bytes_if_there_are_any(host_and_device):
    host, device = host_and_device
    rows = compare(host, device).rows
    assert rows["FLOPs"] == (12, 12) and rows["reserved bytes"] == (0, 2**16)
    assert rows["simulated seconds"] == (0, device.simulated_seconds)
    assert "simulated" not in repr(compare(host, host)) and "reserved" not in repr(
        compare(host, host)
    )
    assert "FLOPs" not in compare(*[ox.trace(lambda: None)] * 2).rows


def test_a_comparison_shows_an_op_of_which_only_the_flops_differ():
    def product(inner):
        return ox.trace(np.matmul, ox.tensor(np.ones((2, inner))), ox.tensor(np.ones((inner, 2))))

    assert "matmul cpu 1 32 24 -> 40" in shown_text(compare(product(3), product(5)))


def test_a_wrong_grouping_is_named(network):
    with pytest.raises(ox.OpscopeError, match="not 'modules'.*Did you mean"):
        compare(network, network, by="modules")
