"""Lab 12: other right answers pass, and each known mistake fails whatever the seed."""

import functools
import itertools

import numpy as np
import pytest

import opscope as ox
from opscope.dist import Partial, Replicate, Shard, Step, reshard_steps, shard
from opscope.dist.steps import CHANGES, step_to
from opscope.labs import check, resharding
from opscope.labs.cases import Wrong
from opscope.labs.resharding import ROWS, SPLITS, mesh_of
from tests.labs.solutions import solutions

R = Replicate()


def axis_by_axis(have, want, detours=()):
    steps = []
    for axis, (old, new) in enumerate(zip(have, want, strict=True)):
        if old != new and (step := step_to(have, axis, new)) and type(old) not in detours:
            steps.append(step)
        elif old != new:
            steps += filter(None, [step_to(have, axis, R), step_to([R, R], axis, new)])
    return steps


def by_way_of_replicas(*kinds):
    """From these kinds of placement it goes to Replicate first, whatever is wanted."""
    return functools.partial(axis_by_axis, detours=kinds)


def detour(dim):
    """It beats ours: the second of two all-reduces is done on half of the tensor."""

    def policy(have, want):
        if (have, want) != ([Partial()] * 2, [R, R]):
            return reshard_steps(have, want)
        return [("reduce_scatter", 0, Shard(dim)), ("all_reduce", 1, R), ("all_gather", 0, R)]

    return policy


def changed(change):
    return lambda have, want: [*filter(None, map(change, reshard_steps(have, want)))]


def first(*names):
    order = [*names, *CHANGES]
    return lambda have, want: sorted(axis_by_axis(have, want), key=lambda x: order.index(x.name))


@pytest.mark.parametrize(
    "policy", [reshard_steps, detour(0), first("slice", "reduce_scatter", "all_to_all")]
)
def test_another_plan_passes(policy):
    verdict = check(12, policy)
    assert verdict, verdict


def test_the_detour_really_sends_less():
    x = shard(np.ones((4, 4)), mesh_of(2, 2), [Partial()] * 2)
    ours, theirs = (
        ox.trace(lambda policy=policy: x.reshard([R, R], reshard_steps=policy)).bytes_moved
        for policy in (reshard_steps, detour(0))
    )
    assert theirs < ours


WRONG_STEPS = {
    "always gathers": (by_way_of_replicas(Shard, Partial), "one step"),
    "no all_to_all": (by_way_of_replicas(Shard), "one step"),
    "no scatter": (by_way_of_replicas(Partial), "one step"),
    "forgets a sum": (changed(lambda x: "reduce" not in x.name and x), "still pending"),
    "gathers a sum": (
        changed(lambda x: x._replace(name=x.name.replace("all_reduce", "all_gather"))),
        "turns Shard",
    ),
    "slices a sum": (
        changed(lambda x: x._replace(name=x.name.replace("reduce_scatter", "slice"))),
        "turns Replicate",
    ),
    "a maximum is a sum": (
        lambda a, b: reshard_steps(a, b) * ({*map(type, a + b)} != {Partial}),
        "still pending",
    ),
    "only direct steps": (
        lambda a, b: [x for x in reshard_steps(a, b) if x.to == b[x.axis]],
        "turns Replicate",
    ),
    "the tensor's axis": (
        changed(lambda x: x._replace(axis=getattr(x.to, "dim", 0))),
        "no such axis",
    ),
    "one mesh axis": (lambda have, want: reshard_steps(have[:1], want[:1]), "ends at"),
    "no order": (axis_by_axis, "shrink"),
    "gathers first": (first("all_gather"), "shrink"),
    "slices late": (first("reduce_scatter"), "shrink"),
    "scatters late": (first("slice", "all_reduce"), "shrink"),
    "an axis that is not there": (detour(3), "axes are 0 to 2"),
    "no list": (lambda have, want: Step("slice", 0, Shard(0)), "only one"),
}


@pytest.mark.parametrize("mistake", WRONG_STEPS)
def test_a_wrong_plan_fails_alike_under_any_seed(mistake):
    policy, said = WRONG_STEPS[mistake]
    [told] = {repr(check(12, policy, seed=seed)) for seed in (0, 1)}
    assert "failed" in told and said in told, told


def planner(reduce=2, trade=True, weights=1, start=ROWS, end=ROWS, ahead=99):
    """It shares nothing with the lab's solution: it works back from the last layer."""

    def choose_splits(batch, widths, ranks):
        def sent(at, old, new):
            factor = {"all_reduce": reduce, "all_to_all": 1 / ranks if trade else 1}
            is_free = old in (R, None) or new in (old, None)
            return 0 if is_free else batch * widths[at] * factor.get(step_to([old], 0, new).name, 1)

        @functools.cache
        def rest(at, now, stop):
            if at == len(widths) - 1 or at == stop:
                return sent(at, now, end) * (at != stop), []
            options = []
            for split, (wanted, result) in SPLITS.items():
                gather = weights * widths[at] * widths[at + 1] * (split == "batch")
                total, plan = rest(at + 1, result, stop)
                options.append((sent(at, now, wanted) + gather + total, [split, *plan]))
            return min(options)

        plan = []
        for at in range(len(widths) - 1):
            now = SPLITS[plan[-1]][1] if plan else start
            plan.append(rest(at, now, at + ahead if at + ahead < len(widths) - 1 else None)[1][0])
        return plan

    return choose_splits


def test_another_planner_passes_and_none_beats_the_deep_cases():
    verdict = check(12, planner(), part="variant")
    assert verdict, verdict
    for *network, best in resharding.NETWORKS[-2:]:
        assert resharding.plan_cost(*network, planner()(*network)) == best


WRONG_PLANNERS = {
    "greedy": planner(ahead=1),
    "looks one layer ahead": planner(ahead=2),
    "looks two layers ahead": planner(ahead=3),
    "an all_reduce at half price": planner(reduce=1),
    "an all_to_all at a gather's price": planner(trade=False),
    "free weights": planner(weights=0),
    "a free start": planner(start=None),
    "a free end": planner(end=None),
    "always two ranks": lambda batch, widths, ranks: planner()(batch, widths, 2),
    "by turns": lambda batch, widths, ranks: (["columns", "rows"] * 8)[: len(widths) - 1],
}


@pytest.mark.parametrize("mistake", WRONG_PLANNERS)
def test_a_wrong_planner_fails_a_case_that_every_seed_has(mistake):
    with pytest.raises(Wrong, match="will do"):
        for network in resharding.NETWORKS:
            resharding.test_plan(*network, WRONG_PLANNERS[mistake])


def test_a_plan_costs_what_a_real_run_sends():
    batch, widths, mesh = 8, [16, 24, 8, 32, 16, 8], mesh_of(4)
    plan = ["rows", "columns", "rows", "batch", "columns"]

    def network(h):
        for split, shape in zip(plan, itertools.pairwise(widths), strict=True):
            w = shard(np.ones(shape, "float32"), mesh, [Shard(int(split == "columns"))])
            h = np.tanh(h.reshard([SPLITS[split][0]])) @ w
        return h.reshard([Shard(0)])

    trace = ox.trace(network, shard(np.ones((batch, 16), "float32"), mesh, [Shard(0)]))
    sent = sum(event.nbytes for event in trace.events if event.kind == "collective")
    assert sent == resharding.plan_cost(batch, widths, 4, plan)
    assert solutions(12)["choose_splits"](8, [16, 64, 16], 2) == ["columns", "rows"]
