"""The roofline, against numbers worked out by hand and against the simulator's clock."""

import math
import re
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest

import opscope as ox
from opscope.ops import Array, define
from opscope.views import roofline
from opscope.views.plots import TEXT_HEIGHT, Box
from opscope.views.rooflines import FRAME
from opscope.views.theme import CHARACTER_WIDTH
from tests.helpers import everywhere
from tests.views import samples
from tests.views.samples import NAMES, shown_text

SLOW = ox.Hardware(flops=1e6, memory_bandwidth=1e6, launch=1e-3, name="snail")
X = np.ones((30, 30), "float32")


def layer(x):
    return np.tanh(x @ x)


def model(x):
    return layer(x)[0].sum().astype("float64")


def elements(report, name):
    return ElementTree.fromstring(report.svg).findall(f".//{{*}}{name}")


def points(report):
    found = {}
    for shape in (each for each in elements(report, "rect") if len(each)):
        x, y, width, height = (float(shape.get(key)) for key in ("x", "y", "width", "height"))
        found[shape[0].text.partition(": ")[0]] = Box(x, y, x + width, y + height)
    return found


@everywhere
@pytest.mark.parametrize("wrap", [lambda f: f, ox.to_static], ids=["eager", "static"])
def test_rows_by_hand(wrap, place):
    report = roofline(ox.trace(wrap(model), ox.tensor(X, place=place)), "kind", SLOW)
    assert [(x.name, x.flops, x.nbytes, x.bound) for x in report.rows] == [
        ("matmul", 54_000, 10_800, "arithmetic"),
        ("tanh", 900, 7_200, "memory"),
        ("sum", 30, 124, "launch"),
        ("copy: cast", 0, 12, "launch"),
    ]
    seconds = [0.055, 0.0082, 0.001124, 0.001012]
    assert [row.seconds for row in report.rows] == pytest.approx(seconds)
    assert f"1 kind, with {seconds[-1] / sum(seconds):.1%} of the simulated time" in repr(report)
    assert list(points(report)) == ["matmul", "tanh", "sum"]


@pytest.mark.parametrize("function", [np.tanh, np.sum, lambda x: x @ x])
def test_an_op_takes_as_long_as_on_the_simulator_whose_hardware_is_the_default(function):
    with SLOW:
        trace = ox.trace(function, ox.tensor(X, place="sim:0"))
    report = roofline(trace)
    assert [row.seconds for row in report.rows] == pytest.approx([trace.simulated_seconds])
    assert report.ridge == 1 and "a simulated snail" in shown_text(report)


def test_a_point_lies_where_its_numbers_say_and_its_area_is_its_share():
    report = roofline(ox.trace(model, ox.tensor(X)), "kind", SLOW)
    roof = next(x for x in elements(report, "polyline") if x.get("stroke-width") == "2")
    _, ridge, _ = (tuple(map(float, each.split(","))) for each in roof.get("points").split())
    drawn, rows = points(report), report.rows[:3]
    across = [(drawn[x.name].middle[0] - ridge[0]) / math.log10(x.intensity) for x in rows]
    down = [
        (drawn[x.name].middle[1] - ridge[1]) / -math.log10(x.flops_per_second / 1e6) for x in rows
    ]
    assert across == pytest.approx([across[0]] * 3, rel=0.01) and across[0] > 0
    assert down == pytest.approx([down[1]] * 3, rel=0.2) and down[1] > 0
    assert (drawn["matmul"].width / drawn["tanh"].width) ** 2 == pytest.approx(55 / 8.2, rel=0.02)


@pytest.mark.parametrize("by", ["op", "kind", "module"])
def test_a_model_s_rows_add_up_and_its_labels_cover_nothing(by):
    trace = samples.model_trace()
    report = roofline(trace, by, SLOW)
    assert sum(row.flops for row in report.rows) == trace.flops
    assert sum(row.nbytes for row in report.rows) == trace.bytes_read + trace.bytes_written
    assert report.svg == roofline(samples.model_trace(), by, SLOW).svg
    labels = []
    for text in elements(report, "text"):
        x, y = float(text.get("x")), float(text.get("y"))
        labels.append(Box(x, y - TEXT_HEIGHT + 4, x + len(text.text) * CHARACTER_WIDTH, y + 2))
    inside = list(filter(FRAME.holds, labels))
    assert len(inside) > 3 and not any(a.overlaps(b) for a, b in combinations(labels, 2))
    assert all(FRAME.holds(x) and not any(map(x.overlaps, inside)) for x in points(report).values())


def test_a_module_has_the_ops_that_are_directly_in_it():
    rows = roofline(ox.trace(model, ox.tensor(X)), "module").rows
    assert {row.name: row.flops for row in rows} == {"layer": 54_900, "(in no layer)": 30}


def test_measured_times_are_called_so_and_the_roof_is_not():
    trace = ox.trace(np.tanh, ox.tensor(X))
    trace.events[0].seconds = 0.5
    report = roofline(trace, times=True)
    assert report.rows[0].flops_per_second == 1800
    assert "FLOP/s (measured)" in shown_text(report) and "this machine's only if" in repr(report)
    assert "measured" not in shown_text(roofline(trace))


def test_what_is_not_counted_is_told():
    @define(shape=lambda x: x, view=False)
    def mystery(xp, x: Array) -> Array:
        return x @ x

    assert "mystery has no flops rule" in repr(roofline(ox.trace(mystery, ox.tensor(X))))
    assert "more calls ran in trips" in repr(roofline(samples.loop_trace(trips=50)))
    assert "Not counted: 1 call" in repr(roofline(ox.trace(lambda x: -x.T, ox.tensor(X))))
    assert "nothing to draw" in shown_text(roofline(ox.trace(lambda: None)))


@pytest.mark.parametrize("rates", [{"flops": math.inf}, {"memory_bandwidth": math.inf}])
def test_a_roof_must_be_finite(rates):
    with pytest.raises(ox.OpscopeError, match="no roof"):
        roofline(samples.loop_trace(), hardware=ox.Hardware(**rates))


def test_awkward_names_stay_text():
    titles = "\n".join(x.text for x in elements(roofline(samples.awkward_trace()), "title"))
    assert sum(f"%{name}" in titles for name in NAMES) >= len(NAMES) - 1


def test_wrong_arguments_are_named():
    with pytest.raises(ox.OpscopeError, match="needs a trace"):
        roofline(samples.small())
    with pytest.raises(ox.OpscopeError, match="not 'ops'"):
        roofline(samples.loop_trace(), "ops")
    with pytest.raises(ox.OpscopeError, match="Hardware.named"):
        roofline(samples.loop_trace(), hardware="A100")


def test_the_name_of_a_fused_group_is_not_cut():
    picture = samples.visible_text(
        re.sub("<title>.*?</title>", "", roofline(samples.fused_trace()).svg)
    )
    assert "fused(matmul, add, maximum, multiply)" in picture and "..." not in picture
