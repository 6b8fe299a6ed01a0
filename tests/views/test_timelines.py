"""The timeline as a picture and as text."""

import re
from statistics import median
from xml.etree import ElementTree

import pytest

import opscope as ox
from opscope.views import theme, timeline
from opscope.views.lanes import _position
from opscope.views.timelines import CHART_WIDTH
from tests.views import samples, timed


def paths(view):
    [svg] = samples.images(view.html())
    return [each.attrib for each in ElementTree.fromstring(svg).findall(".//{*}path")]


def bars(view, hue):
    """Return the left edge and the width of each."""
    found = (each["d"] for each in paths(view) if each.get("fill") == hue)
    return [tuple(map(float, re.match(r"M(\S+) \S+h(\S+?)v", each).groups())) for each in found]


def test_the_bars_are_where_the_times_say():
    """By hand: the products run from 11 to 31 and from 31 to 51 ms. The second starts at 21."""
    view = timeline(timed.streams_trace(), end=0.068)
    origin, _ = bars(view, theme.BLUE)[0]
    per_ms = CHART_WIDTH / 68
    kernels = [((x - origin) / per_ms, width / per_ms) for x, width in bars(view, theme.TEAL)]
    assert kernels[:2] == [pytest.approx((11, 20), abs=0.02), pytest.approx((21, 30), abs=0.02)]


def test_the_picture_names_its_lanes_its_clock_and_its_hardware():
    trace = timed.streams_trace()
    text = samples.shown_text(timeline(trace))
    lanes = "host .* sim:0 upload .* sim:0 stream 0 .* sim:0 stream 1 .* sim:0 download"
    assert re.search(lanes, text) and "matmul %a" in text and "measured" not in text.lower()
    assert "61 ms of simulated time" in text and "100 MFLOP/s" in text
    assert "1 ms to launch" in text and "on cpu" not in text
    arrows = [each for each in paths(timeline(trace)) if "C" in each["d"]]
    assert len(arrows) == sum(span.after is not None for span in trace.spans) > 0


def test_the_simulated_forms_are_the_same_in_every_run():
    first, second = (timeline(timed.elided_trace())._repr_mimebundle_() for _ in range(2))
    assert first == second and "trips left out" in samples.images(first["text/html"])[0]


def test_the_clocks_are_never_mixed():
    trace = timed.streams_trace()
    simulated, measured = timeline(trace), timeline(trace, measured=True)
    assert simulated.rows + measured.rows == trace.spans
    assert all(x.is_simulated for x in simulated.rows) and measured.rows
    assert "recording of this trace" in str(measured) and "how long NumPy took" in str(measured)
    assert "holds the recorder" in str(timeline(timed.parallel_trace(), measured=True))


def test_the_text_has_a_line_for_each_span():
    view = timeline(timed.streams_trace())
    assert re.search(r"sim:0 stream 0 +kernel +matmul %a +11 ms +20 ms +8", str(view))
    assert "until sim:0 upload is at 11 ms" in str(view)
    assert f"first 15 of {len(view.rows)} rows" in repr(view)


def test_a_fused_group_has_the_longest_name_that_fits_its_bar():
    trace = samples.fused_trace()
    views = [timeline(trace, end=trace.simulated_seconds * times) for times in (1, 3, 10)]
    whole, shorter, shortest = map(samples.shown_text, views)
    assert "fused(matmul, add, maximum, multiply) %h" in whole
    assert "fused(matmul, add, +2)" in shorter and " fused " in shortest


def test_kernels_on_cpu_are_counted():
    assert "Python, and 2 kernels that ran on cpu." in str(timeline(timed.eager_trace()))


def test_a_window_has_only_the_spans_that_reach_into_it():
    view = timeline(timed.streams_trace(), start=0.055, end=0.06)
    assert [(x.lane, x.kind) for x in view.rows] == [("host", "wait"), ("sim:0 download", "copy")]
    assert [width for _, width in bars(view, theme.AMBER)][0] == CHART_WIDTH


@pytest.mark.parametrize("window", [(1, 1), (-1, 1), (0, float("nan")), ("0", 1), (9, None)])
def test_a_bad_window_is_refused(window):
    with pytest.raises(ox.OpscopeError, match="start and end are seconds"):
        timeline(timed.streams_trace(), start=window[0], end=window[1])


def test_with_nothing_to_draw_it_says_why():
    assert "measured=True shows" in samples.shown_text(timeline(timed.serial_trace()))
    assert "No kernel" in samples.shown_text(timeline(ox.trace(lambda: None), measured=True))
    with pytest.raises(ox.OpscopeError, match="timeline needs a trace"):
        timeline([])


def test_tiny_spans_are_added_up_so_that_an_idle_stream_looks_idle():
    view = timeline(timed.many_trace())
    [svg] = samples.images(view.html())
    columns = ElementTree.fromstring(svg).findall(".//{*}g/{*}rect")
    assert len(view.rows) > 4000 and len(paths(view)) < 50 and len(columns) < CHART_WIDTH + 10
    launches, kernels = (
        median(int(x.get("height")) for x in columns if x.get("fill") == hue)
        for hue in (theme.BLUE, theme.TEAL)
    )
    assert launches > 16 and kernels == 4 and " 3% busy" in samples.shown_text(view)


def test_names_stay_text():
    executor, feeds = samples.awkward()
    view = timeline(ox.Executor(executor.program, "sim:0").trace(feeds), end=1e-5)
    assert paths(view) and "<script" not in view.html()


def test_lanes_are_in_the_order_of_their_numbers():
    lanes = ["host", "worker 2", "worker 10", "sim:0 upload", "sim:0 stream 2", "sim:0 stream 10"]
    lanes += ["sim:0 download", "sim:1 stream 0"]
    assert sorted(set(lanes), key=_position) == lanes
