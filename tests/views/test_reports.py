"""Comparisons, profiles, lifetimes, prepared ops and stories."""

from collections import Counter

import numpy as np
import pytest

import opscope as ox
from opscope.dispatch.prepared import prepare
from opscope.views import compare, lifetimes, profile
from opscope.views.stories import all_stories
from tests.views import samples
from tests.views.samples import NAMES, shown_text


def test_compare_puts_the_totals_side_by_side():
    host, device = samples.loop_trace(), samples.loop_trace("sim:0")
    report = compare(host, device, names=("host", "<device>"))
    assert report.rows["copies"] == (0, device.copies)
    assert report.rows["bytes moved"] == (0, device.bytes_moved)
    assert report.rows["waits"] == (0, device.waits)
    assert report.rows["peak bytes"] == (host.peak_bytes, device.peak_bytes)
    assert f"copies 0 {device.copies} +{device.copies}" in shown_text(report)
    assert shown_text(report) == " ".join(repr(report).split())
    with pytest.raises(ox.OpscopeError, match="one name for each"):
        compare(host, device, names="ab")


def test_a_profile_counts_calls_and_bytes_and_shows_no_times_unless_asked():
    trace = ox.Executor(samples.small(), "sim:0").trace(samples.SMALL_FEEDS)
    rows = {(row.op, row.place): (row.calls, row.nbytes) for row in profile(trace).rows}
    assert rows["matmul", "sim:0 (simulated)"] == (1, 3 * 2 * 4)
    assert sum(size for (op, _), (_, size) in rows.items() if "copy" in op) == trace.bytes_moved
    assert "ms" not in shown_text(profile(trace)) and "ms" in shown_text(profile(trace, times=True))
    assert all(row.seconds > 0 for row in profile(trace).rows if "copy" not in row.op)


def test_a_profile_counts_a_result_made_in_place_once():
    program = ox.parse("%x = data() : float64[2] %a = sin(%x) %b = exp(%a) fetch(%b)")
    trace = ox.Executor(program).trace({"x": np.zeros(2)})
    assert any("overwrote" in event.reason for event in trace.events)
    assert {row.op: row.nbytes for row in profile(trace).rows} == {"sin": 16, "exp": 16}


def test_a_profile_accounts_for_eager_ops_and_trips_left_out():
    training = samples.training_trace()
    assert sum(row.calls for row in profile(training).rows) == training.counts["kernel"]
    long = samples.loop_trace(trips=50)
    missing = long.counts["kernel"] - sum(row.calls for row in profile(long).rows)
    assert missing > 0 and f"{missing} more calls ran in trips" in repr(profile(long))


def test_the_bars_add_up_to_the_live_bytes_at_every_step():
    trace = samples.nested_trace()
    live = Counter()
    for row in lifetimes(trace).rows:
        live.update({step: row.nbytes for span in row.spans for step in range(*span)})
    assert [live[e.step] for e in trace.events] == [
        sum(e.live_bytes.values()) for e in trace.events
    ]


def test_a_buffer_on_a_stack_has_a_gap_in_its_bar():
    report = lifetimes(samples.training_trace())
    assert any(len(row.spans) > 1 for row in report.rows)
    assert "only a stack" in shown_text(report)
    assert "No variable" in shown_text(lifetimes(ox.trace(lambda: None)))


@pytest.mark.parametrize("view", [profile, lifetimes, lambda x: compare(x, x)])
def test_only_a_trace_has_reports(view):
    with pytest.raises(ox.OpscopeError, match="needs a trace, not a Program"):
        view(samples.small())


def test_a_prepared_op_shows_the_kernels_considered_and_each_transform():
    shown = shown_text(prepare("add", np.ones(2, np.float32), np.ones(2), place="sim:0"))
    assert "sim row_major float64 none registered sim any float64 chosen" in shown
    assert "cpu any float64 not tried" in shown
    assert "x float32[2] row_major on cpu float64 on sim:0 (simulated) cast , then move" in shown
    assert shown.endswith("y float64[2] row_major on cpu float64 on sim:0 (simulated) move")


@pytest.mark.parametrize(
    "record",
    [
        samples.training_trace,
        samples.nested_trace,
        samples.captured_trace,
        samples.failed_trace,
        lambda: samples.loop_trace("sim:0", trips=30),
    ],
)
def test_the_stories_in_a_page_are_those_that_why_tells(record):
    trace = record()
    stories = all_stories(trace)
    values = [value for program in trace.programs for value in program.values()]
    for name in {name for value in values for name in (value.name, *value.variables)}:
        assert stories[name] == trace.why(name).lines


def test_awkward_names_stay_text():
    executor, feeds = samples.awkward()
    trace = executor.trace(feeds)
    for name in NAMES:
        assert shown_text(trace.why(name)) == " ".join(repr(trace.why(name)).split())
        assert f"%{name} " in shown_text(lifetimes(trace))


def test_a_broadcast_has_the_bytes_of_its_buffer():
    text = """
    %x = data() : float32[2]
    %s = sum(%x)
    %wide = broadcast_to(%s, shape=[1000])
    %t = max(%wide)
    fetch(%t)
    """
    rows = lifetimes(ox.Executor(ox.parse(text)).trace({"x": [1, 2]})).rows
    assert [row.nbytes for row in rows if "wide" in row.names] == [4]
