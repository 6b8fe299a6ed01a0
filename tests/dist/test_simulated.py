"""What only a simulated mesh shows: policies, time, scopes, text, and bad input."""

import copy
import gc
import itertools
import pickle
import re
import sys

import numpy as np
import pytest
import strategies
import transformer

import opscope as ox
from opscope.core.errors import PolicyError
from opscope.core.place import Place
from opscope.devices import device_at
from opscope.dist import (
    Axes,
    Mesh,
    Partial,
    Replicate,
    Shard,
    Step,
    from_local,
    reshard_steps,
    shard,
)
from opscope.dist.placements import Placements
from opscope.dist.steps import checked_steps
from opscope.ops import define
from tests.dist.meshes import simulated

R, TWO = Replicate(), simulated(2)


def names(trace):
    return [event.facts["name"] for event in trace.events if event.kind == "collective"]


def test_five_over_four_ranks_and_ten():
    for length, expected in [(5, [2, 2, 1, 0]), (10, [3, 3, 3, 1])]:
        x = shard(np.arange(length), simulated(4), [Shard(0)])
        assert [len(x.local(rank)) for rank in range(4)] == expected
        assert x.local(3).place == "sim:3"
    assert from_local([np.ones(n) for n in (3, 3, 3, 1)], simulated(4), [Shard(0)]).shape == (10,)


def test_the_default_policy_gets_everywhere_on_three_axes():
    options = [R, Shard(0), Shard(1)]
    for ours, theirs in [("sum", "sum"), ("sum", "max")]:
        sources, targets = (
            itertools.product([*options, Partial(x)], repeat=3) for x in (ours, theirs)
        )
        for have, want in itertools.product(sources, targets):
            assert len(checked_steps(reshard_steps, Placements(have), Placements(want))) <= 6


def by_way_of_replicas(have, want):
    name = {Shard: "all_gather", Partial: "all_reduce"}
    steps = [Step(name[type(x)], i, R) for i, x in reversed([*enumerate(have)]) if x != R]
    return steps + [Step("slice", i, x) for i, x in enumerate(want) if x != R]


def test_a_users_policy_runs_eagerly_and_in_lowering():
    x = shard(np.arange(16.0).reshape(4, 4), TWO, [Shard(0)])
    static = ox.to_static(lambda x: x.reshard([Shard(1)]), reshard_steps=by_way_of_replicas)
    for way in (static, lambda x: x.reshard([Shard(1)], reshard_steps=by_way_of_replicas)):
        trace = ox.trace(way, x)
        assert names(trace) == ["all_gather"] and trace.outputs.tolist() == x.tolist()


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ([], "A sum is still pending"),
        ([Step("slice", 0, Shard(0))], "it turns Replicate into Shard"),
        ([Step("all_reduce", 1, R)], "no such axis"),
        ([Step("reduce_scatter", 0, Shard(5))], "the tensor has 1 axis"),
        ([Step("reduce_scatter", 0, Shard(-1))], "numbered from 0"),
        (["all_reduce"], "A step is"),
        (None, "must give a list"),
    ],
)
def test_a_wrong_policy_is_told_what_is_wrong(answer, said):
    x = shard(np.ones(4), TWO, [Partial()])
    with pytest.raises(PolicyError, match=said):
        x.reshard([Shard(0)], reshard_steps=lambda have, want: answer)
    with pytest.raises(PolicyError, match=said):
        ox.to_static(lambda x: x.reshard([Shard(0)]), reshard_steps=lambda have, want: answer)(x)


def test_a_collective_takes_its_bytes_over_the_link_on_a_stream_of_its_own():
    x = shard(np.ones(1000, "float32"), simulated(4), [Partial()])
    with ox.Hardware(link_bandwidth=1e3, launch=0):
        trace = ox.trace(lambda: x.reshard([R]))
    spans = [
        (x.lane, x.start, x.end) for x in trace.spans if x.is_simulated and x.kind == "collective"
    ]
    assert spans == [(f"sim:{rank} collectives", 0, 6) for rank in range(4)]
    assert trace.bytes_moved == 4 * 6000


@pytest.mark.parametrize("how", ["eager", "forward captured", "step captured", "no update"])
def test_gradients_are_reduced_once_and_while_backward_goes_on(how):
    weights = [shard(np.eye(32), TWO, [R], requires_grad=True) for _ in range(4)]
    optimizer, batch = ox.optim.SGD(weights), shard(np.ones((64, 32)), TWO, [Shard(0)])

    def forward(h):
        for w in weights:
            h = np.tanh(h @ w)
        return h.sum()

    loss = ox.to_static(forward) if how == "forward captured" else forward

    def step(h):
        optimizer.zero_grad()
        loss(h).backward()
        if how != "no update":
            optimizer.step()

    step = ox.to_static(step) if how in ("step captured", "no update") else step
    with ox.Hardware(flops=1e6, link_bandwidth=2e5):
        trace = ox.trace(step, batch)
    assert names(trace) == ["all_reduce"] * 4
    spans = [x for x in trace.spans if x.lane.startswith("sim:0")]
    products = [x for x in spans if x.name == "matmul"]
    reductions = [x for x in spans if x.kind == "collective"]
    assert sum(any(y.start < x.end and x.start < y.end for y in products) for x in reductions) >= 3


@pytest.mark.parametrize("wrap", [lambda f: f, ox.to_static])
def test_a_stage_receives_and_sends_while_it_computes(wrap):
    weights = [shard(np.eye(10), stage, [R]) for stage in simulated(3)]
    parts = [shard(np.full((5, 10), i), weights[0].mesh, [R]) * 1.0 for i in range(4)]

    def forward():
        results = []
        for h in parts:
            for w in weights:
                h = shard(h, w.mesh, [R]) @ w
            results.append(h)
        return results

    with ox.Hardware(flops=10, link_bandwidth=10, launch=0):
        trace = ox.trace(wrap(forward))
    # A product takes 100 seconds and a send 40. Once the pipeline is full, only products count.
    ends = [x.end for x in trace.spans if x.lane == "sim:2 stream 0" and x.kind == "kernel"]
    assert ends == pytest.approx([380, 480, 580, 680])


def test_a_piece_is_passed_on_only_when_it_has_arrived():
    first, second, third = simulated(3)
    x = shard(np.ones(5), first, [R])
    with ox.Hardware(link_bandwidth=1, launch=0):
        trace = ox.trace(lambda: x.reshard([R], second).reshard([R], third))
    assert [(x.start, x.end) for x in trace.spans if x.lane == "sim:2 receives"] == [(40, 80)]


@pytest.mark.parametrize("wrap", [lambda f: f, ox.to_static])
def test_a_fallback_tells_of_its_copies_in_their_order(wrap):
    trace = ox.trace(wrap(lambda x: np.argsort(x)), shard(np.ones((3, 2)), TWO, [Shard(0)]))
    down, kernel, up = (x for x in trace.events if x.kind in ("transform", "kernel"))
    assert kernel.kind == "kernel" and (trace.copies, trace.bytes_moved) == (2, 2 * 48)
    assert "(48 bytes in all, on 2 ranks) from their devices" in down.reason
    assert "from the host back" in up.reason
    for event in (down, up):
        assert [x.lane[:5] for x in event.spans if x.kind == "copy"][:2] == ["sim:0", "sim:1"]


def test_reasons_name_inputs_results_and_places_plainly():
    y, w = shard(np.ones((2, 2)), TWO, [Shard(0)]), shard(np.ones((2, 2)), TWO, [Shard(0)])
    [gather] = (x for x in ox.trace(lambda: y @ w).events if x.kind == "collective")
    assert "parts of the second input:" in gather.reason and gather.outputs == ("all_gather",)
    assert "matmul wants it as [Replicate()], and then gives [Shard(0)]." in gather.reason
    [plan] = (x for x in ox.trace(ox.to_static(lambda w: -w), w).events if x.kind == "plan")
    assert "%w as [Shard(0)] on mesh" in plan.reason
    assert "(16 bytes in all, on 2 ranks)" in ox.trace(shard, [1.0], TWO, [R]).events[-1].reason


def test_under_autocast_a_sharded_weight_travels_in_16_bits_and_is_not_kept_whole():
    x = shard(np.ones((4, 4), "float32"), TWO, [Shard(0)], requires_grad=True)
    w = shard(np.eye(4, dtype="float32"), TWO, [Shard(0)], requires_grad=True)

    def step():
        with ox.autocast("float16"):
            y = x @ w
        y.sum().backward()

    sent = [(x.facts["name"], x.nbytes) for x in ox.trace(step).events if x.kind == "collective"]
    assert sorted(sent) == [("all_gather", 16), ("all_gather", 16), ("reduce_scatter", 16)]
    assert w.grad.tolist() == [[4] * 4] * 4 and w.grad.dtype == "float32"


def test_two_devices_take_half_the_time():
    def seconds(mesh):
        x, w = shard(np.ones((64, 64)), mesh, [Shard(0)]), shard(np.ones((64, 64)), mesh, [R])
        with ox.Hardware(flops=1e6):
            trace = ox.trace(lambda: x @ w)
        assert trace.flops == 2 * 64**3
        return trace.simulated_seconds

    assert seconds(TWO) == pytest.approx(seconds(simulated(1)) / 2, rel=1e-3)


def test_a_gathered_weight_is_not_kept_and_a_reduced_sum_is():
    x, w = shard(np.ones((4, 4)), TWO, [Shard(0)]), shard(np.ones((4, 4)), TWO, [Shard(0)])
    assert names(ox.trace(lambda: [x @ w, x @ w])) == ["all_gather"] * 2
    total = x.sum()
    assert names(ox.trace(lambda: [np.exp(total), np.sin(total)])) == ["all_reduce"]


def test_a_scope_shows_each_ranks_piece_and_a_trace_the_whole():
    def double(x):
        y = x * 2
        return y + 1

    trace = ox.trace(ox.to_static(double), shard(np.arange(3), TWO, [Shard(0)]))
    step = next(event for event in trace.events if event.kind == "kernel")
    assert "sim:0 has [0:2]: [0, 2]; sim:1 has [2:3]: [4]" in str(trace.scope_at(step))
    assert trace.value("y").tolist() == [0, 2, 4]
    assert trace.peak_bytes_by_place["sim:0"] > trace.peak_bytes_by_place["sim:1"]


def test_a_loops_value_stays_sharded_though_it_starts_on_the_host():
    @ox.to_static
    def recur(x, n):
        h = np.zeros((4, 3))
        for _ in range(n):
            h = np.tanh(h + x)
        return h

    trace = ox.trace(recur, shard(np.ones((4, 3)), TWO, [Shard(0)]), np.int64(5))
    assert names(trace) == [] and trace.outputs.placements == [Shard(0)]


def test_an_executor_takes_a_mesh_and_a_program_may_name_one(tmp_path):
    mesh = simulated(2, 2, names=("data", 'a "<b>"'))
    static = ox.to_static(lambda x: (shard(x, mesh, [Shard(0), Shard(1)]) ** 2).sum())
    array = np.arange(6.0).reshape(2, 3)
    for suffix in ("opir", "npz"):
        ox.save(static.program(array), tmp_path / f"p.{suffix}")
        executor = ox.Executor(ox.load(tmp_path / f"p.{suffix}"))
        assert executor.run({"x": array}) == [55] == [static(array)]
    lowered = executor.stages[-1].program
    assert "all_reduce(" in str(lowered) and str(ox.parse(str(lowered))) == str(lowered)
    plain = ox.parse("%x = data() : float64[2, 3]  %y = sum(%x)  fetch(%y)")
    trace = ox.Executor(plain, mesh).trace({"x": shard(array, mesh, [R, Shard(1)])})
    assert names(trace) == ["all_reduce"] and trace.outputs == [15]


def test_a_sharding_is_read_back_from_its_text():
    mesh = Mesh([["sim:4", "sim:1", "sim:2"], ["sim:9", "sim:10", "sim:0"]], names=["a=1, b", "é"])
    sharding = mesh.sharding([Partial("max"), Shard(2)])
    assert Place(str(sharding)) is sharding and mesh[1].names == ("é",)


def test_a_copy_keeps_its_sharding():
    x = shard(np.arange(5.0), TWO, [Shard(0)], requires_grad=True)
    for y in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert (y.place, y.tolist(), y.requires_grad) == (x.place, x.tolist(), True)


def test_a_users_op_is_sharded_by_its_kind_or_by_its_rule():
    def shape(x):
        return x[:1]

    @define(shape=shape, sharding=lambda result, x: Axes([("row", "column")], ("row",)))
    def dist_test_row_sums(xp, x):
        return x.sum(axis=1)

    @define(kind="elementwise")
    def dist_test_cube(xp, x):
        return x**3

    x = shard(np.arange(6.0).reshape(2, 3), TWO, [Shard(1)])
    y = dist_test_row_sums(dist_test_cube(x))
    assert y.placements == [Partial()] and y.tolist() == [9, 216]


ONES = np.ones((2, 2))


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda: Mesh(["sim:0", "sim:0"]), "twice"),
        (lambda: Mesh([["sim:0"], ["sim:1", "sim:2"]]), "equal length"),
        (lambda: Mesh([]), "list of places"),
        (lambda: Mesh("sim:0"), "list of places"),
        (lambda: Mesh(["cpu", "sim:0"]), "Mesh.world()"),
        (lambda: Mesh(["sim:0"], names=("a", "b")), "a name for each"),
        (lambda: shard(ONES, TWO, [Shard(2)]), "rank 2"),
        (lambda: shard(ONES, TWO, [R, R]), "a placement for each"),
        (lambda: shard(ONES, TWO, [Replicate]), "Placements are a list"),
        (lambda: shard(ONES, ["sim:0"], [R]), "A mesh is needed"),
        (lambda: shard([1], TWO, [Partial("avg")]), "needs floats"),
        (lambda: shard([1], TWO, [R], requires_grad=True), "Only floats"),
        (lambda: shard(ONES, simulated(2, 2), [Partial(), Partial("max")]), "two kinds"),
        (lambda: shard(ONES, TWO, [R]).local(2), "0 to 1"),
        (lambda: TWO[2], "nothing at [2]"),
        (lambda: shard(TWO, ONES, [R]), "A mesh is needed"),
        (lambda: reshard_steps([R], [R, R]), "as long as"),
        (lambda: Partial("median"), "Partial takes"),
        (lambda: from_local([np.ones(1), np.ones(2)], TWO, [Shard(0)]), "[[2], [1]]"),
        (lambda: ox.nn.embedding([0], shard(ONES, TWO, [R]), sparse=True), "sparse=True"),
        (lambda: ox.nn.embedding([2], shard(ONES, TWO, [Shard(0)])), "outside"),
        (lambda: shard(ONES, TWO, [Shard(0)]) @ np.ones((3, 3)), "matmul"),
        (lambda: ox.to_static(lambda x: x.reshard([R]))(ONES), "on no mesh"),
        (lambda: ox.to_static(lambda x: (x + 1).placements)(shard(ONES, TWO, [R])), "Lowering"),
        (lambda: ox.to_static(lambda x: x + 1, streams=2)(shard(ONES, TWO, [R])), "streams"),
    ],
)
def test_a_mistake_is_named(mistake, said):
    with pytest.raises(ox.OpscopeError, match=re.escape(said)):
        mistake()


def test_without_the_extra_a_world_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.delitem(sys.modules, "opscope.dist.mpi", raising=False)
    with pytest.raises(ox.OpscopeError, match=re.escape('pip install "opscope[mpi]"')):
        Mesh.world()


def test_sharded_state_and_weights_take_a_quarter_of_the_bytes_on_four_devices():
    def held(strategy):
        """What the fullest device has after a step: for the optimiser, and in all."""
        gc.collect()
        devices = [device_at(Place(f"sim:{i}")) for i in range(4)]
        before = [each.allocated_bytes for each in devices]
        training = strategy(simulated(4), transformer.initial_weights(layers=1))
        training.step(*next(transformer.batches(1, rows=4)))
        total = max(each.allocated_bytes - old for each, old in zip(devices, before, strict=True))
        weights = sum(w.local(0).nbytes for w in training.weights.values())
        return total - weights, total

    state, total = held(strategies.data_parallel)
    assert 0.2 < held(strategies.sharded_state)[0] / state < 0.35
    assert 0.2 < held(strategies.sharded_weights)[1] / total < 0.35


@pytest.mark.parametrize(("stages", "parts"), [(2, 1), (3, 3)])
def test_a_pipelines_stages_are_idle_for_the_bubble(stages, parts):
    weights = transformer.initial_weights(layers=stages)
    training = strategies.pipeline(simulated(stages), weights, micro_batches=parts)
    batch = next(transformer.batches(1, rows=parts))
    with ox.Hardware(flops=1e6):
        trace = ox.trace(lambda: training.loss(training.weights, *batch).backward())
    busy = sum(x.end - x.start for x in trace.spans if x.is_simulated and x.kind == "kernel")
    idle = 1 - busy / (stages * trace.simulated_seconds)
    assert idle == pytest.approx((stages - 1) / (parts + stages - 1), abs=0.03)
