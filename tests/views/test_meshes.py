"""The views of tensors and traces on a mesh."""

import json
import pickle
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import opscope as ox
from opscope.dist import Partial, Replicate, Shard, merge, shard
from opscope.views import lifetimes, pieces, profile, roofline, timeline, to_dot
from opscope.views.lanes import lanes_of, levels_of
from tests.dist.meshes import simulated, spread
from tests.views import meshed


@pytest.fixture(scope="module")
def captured():
    return meshed.captured_trace()


def texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).findall(".//{*}text")]


@pytest.mark.parametrize(
    "shape", [(), (5,), (3, 4), (2, 0), (3, 2, 2), (2, 1, 2, 1, 3), (40, 3, 20)]
)
def test_a_picture_of_pieces_has_what_each_rank_really_holds(shape):
    generator = np.random.default_rng(len(shape))
    array = generator.permutation(np.arange(100, 100 + np.prod(shape, dtype=int))).reshape(shape)
    for mesh in (simulated(4), simulated(2, 3), simulated(2, 1, 2)):
        x = spread(array, mesh, generator)
        view, own = pieces(x), [x.local(rank).numpy() for rank in range(mesh.size)]
        assert [row.nbytes for row in view.rows] == [each.nbytes for each in own]
        shown = texts(view.svg)
        for rank, each in enumerate(own):  # once in the mesh, and again in each of its regions
            assert (shown.count(f"sim:{rank}") > 1) == bool(each.size)
        if array.size < 100:
            assert {str(number) for each in own for number in each.flat} <= set(shown)


def test_replicas_are_drawn_once_and_terms_one_below_another():
    mesh, array = simulated(2, 2, names=("<a>", "b")), np.array([11, 22, 33])
    shown = texts(pieces(shard(array, mesh, [Replicate(), Shard(0)])).svg)
    assert shown[-9:] == ["0:2", "sim:0", "sim:2", "11", "22", "2:3", "sim:1", "sim:3", "33"]
    shown = texts(pieces(shard(array, mesh, [Partial(), Replicate()])).svg)
    assert shown[-9:] == ["11", "22", "33", "+", "sim:2", "sim:3", "0", "0", "0"]
    assert "<a>" not in mesh._repr_mimebundle_()["text/html"]
    with pytest.raises(ox.OpscopeError, match="Tensor on a mesh, not one on cpu"):
        pieces(ox.tensor(array))


def test_graphs_give_a_collective_the_bytes_that_it_then_sends(captured):
    [event] = (each for each in captured.events if each.kind == "collective")
    assert event.nbytes == 48
    [node] = (line for line in to_dot(captured).splitlines() if "component" in line)
    assert "all_reduce(%y)" in node and "each rank sends 48 B" in node
    assert "all_reduce: each rank sends 48 B" in to_dot(meshed.eager_trace())


def test_a_free_and_a_lifetime_count_every_piece(captured):
    frees = {event.inputs[0]: event.reason for event in captured.events if event.kind == "free"}
    assert frees["y"].endswith("That releases 96 bytes on 2 ranks.")
    assert "The run no longer needs the caller's 120 bytes on 2 ranks." in frees["up"]
    for trace in (captured, meshed.eager_trace()):
        rows = lifetimes(trace).rows
        for event in trace.events:
            alive = sum(row.nbytes for row in rows if event.step in row.steps)
            assert alive == sum(event.live_bytes.values())


def test_pieces_that_a_view_still_has_are_not_said_to_be_released():
    trace = ox.trace(
        ox.to_static(lambda x: np.tanh(np.exp(x).T)), meshed.arguments(simulated(2))[1]
    )
    assert "Its pieces live on in %" in trace.table("free")


def test_costs_are_those_of_devices_that_work_side_by_side():
    array = np.ones((64, 64), np.float32)
    whole = ox.trace(np.tanh, shard(array, simulated(2), [Shard(0)]))
    half = ox.trace(np.tanh, ox.tensor(array[:32], place="sim:0"))
    [on_two], [on_one] = (profile(each).rows for each in (whole, half))
    assert on_two.flops == 2 * on_one.flops
    assert on_two.simulated_seconds == pytest.approx(on_one.simulated_seconds)
    assert roofline(whole).rows[0].seconds == roofline(half).rows[0].seconds


def test_each_device_has_its_lanes_and_its_memory(captured, tmp_path):
    assert {"sim:1 collectives", "sim:1 memory", "collective"} <= set(texts(timeline(captured).svg))
    assert "collective: all_reduce" in [row.op for row in profile(captured).rows]
    for place in ("sim:0", "sim:1"):
        spans = [x for x in lanes_of(captured, True).spans if x.lane.startswith(place)]
        moments, sizes = zip(*levels_of(captured, place, spans), strict=True)
        assert list(moments) == sorted(moments)
        assert max(sizes) == captured.peak_bytes_by_place[place]
    captured.save_perfetto(tmp_path / "run.json")
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    sent = [x["args"] for x in events if x.get("cat") == "collective" and x["pid"] == 1]
    assert [each["bytes_sent_by_each_rank"] for each in sent] == [48, 48]


def test_a_nan_is_explained_as_on_one_device():
    array = np.array([1.0, 2.0, -3.0])
    tensors = (ox.tensor(array), shard(array, simulated(2), [Shard(0)]))
    plain, sharded = (str(ox.trace(np.log, x).first_nan.facts["finding"]) for x in tensors)
    assert sharded == plain and "At [2]" in plain


def test_a_list_of_traces_is_merged_by_the_time_of_day(captured):
    first = ox.trace(np.tanh, ox.tensor([1.0]))
    merged = merge([replace(first, started_at=first.started_at + 2), first])
    early, late = timeline(merged).rows
    assert (early.lane, late.lane) == ("rank 1", "rank 0")
    assert late.start - early.start == pytest.approx(2)
    assert "which nothing checked" in merged._repr_mimebundle_()["text/html"]
    assert merge(captured) is captured
    for bad in ([], [first, None], "run.html"):
        with pytest.raises(ox.OpscopeError, match="merge takes this rank's trace"):
            merge(bad)


def test_a_long_eager_trace_can_travel_to_another_rank():
    def chain(x):
        for _ in range(250):
            x = x + 1
        return x

    trace = ox.trace(chain, ox.tensor(0))
    assert pickle.loads(pickle.dumps(replace(trace, outputs=None))).value("x") == 250


@pytest.mark.browser
def test_the_stepper_shows_a_collective_and_each_rank_s_piece(
    captured, open_page, expect, tmp_path
):
    page = open_page(captured, tmp_path / "run.html").page
    [step] = (each.step for each in captured.events if each.kind == "collective")
    page.get_by_role("slider").fill(str(step))
    expect(page.locator(".ox-streams")).to_contain_text("sim:0 collectives and 1 other lane")
    expect(page.locator(".ox-made .ox-pieces b")).to_have_text(["sim:0", "sim:1"])
    page.locator(".ox-name", has_text="%y").first.locator(".ox-value").click()
    expect(page.locator(".ox-inspector .ox-pieces")).to_contain_text("a share of the sum")


def test_a_longer_axis_does_not_make_a_device_look_less_busy():
    trace = meshed.eager_trace()
    own, longer = (timeline(trace, end=trace.simulated_seconds * n).svg for n in (1, 2))
    assert re.findall(r"\d+% busy", own) == re.findall(r"\d+% busy", longer) != []
    assert "leave out weights" in own
