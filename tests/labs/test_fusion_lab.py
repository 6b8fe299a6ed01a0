"""Lab 13: the method in its text passes, so does a better one, and each known mistake fails."""

import itertools
from functools import partial
from random import Random

import pytest

from opscope.labs import check, fusing
from opscope.labs.cases import Wrong
from opscope.labs.fusing import broken_rule, group_of, has_cycle, kernels_of, nodes_for, traffic
from opscope.passes import Group, fusion_groups
from tests.labs.solutions import solutions


def method(nodes, order=list, closes=True, joins=9, refuses=broken_rule):
    """The lab's text, with the open groups taken in any order."""
    growing, closed = [], []
    for node in nodes:
        own, left = {node.number}, joins
        for source in order([each for each in growing if each & set(node.reads)]):
            if node.role != "other" and left and not refuses(nodes, own | source):
                own, left = own | source, left - 1
                growing.remove(source)
            elif closes:
                closed.append(growing.pop(growing.index(source)))
        growing += [own] * (node.role != "other")
    return [group_of(nodes, each) for each in closed + growing]


def merging(
    nodes, start=lambda nodes: [], is_cycle=has_cycle, siblings=True, rounds=99, order=list
):
    """It shares nothing with the lab's solution: it asks the real pass about cycles."""
    groups = kernels_of(nodes, start(nodes))
    for _ in range(rounds):
        for a, b in order([*itertools.combinations(groups, 2)]):
            ours, theirs = ({x for n in each.members for x in nodes[n].reads} for each in (a, b))
            is_fed = ours & {*b.members} or theirs & {*a.members}
            if not (is_fed or (siblings and ours & theirs)):
                continue
            both = group_of(nodes, [*a.members, *b.members])
            merged = [both, *(each for each in groups if each not in (a, b))]
            if not broken_rule(nodes, both.members) and not is_cycle(nodes, merged):
                groups = merged
                break
        else:
            break
    return groups


better = partial(merging, start=fusion_groups)


@pytest.mark.parametrize("policy", [fusion_groups, partial(method, order=reversed), better])
def test_ours_and_the_text_s_method_and_a_better_one_pass(policy):
    verdict = check(13, policy)
    assert verdict, verdict


def test_the_better_one_really_has_less_traffic():
    nodes = nodes_for("x, sin 0, cumsum 1, cos 1")
    assert traffic(nodes, better(nodes)) < traffic(nodes, fusion_groups(nodes))


def test_no_choice_that_the_text_leaves_open_matters():
    sample = Random(0).sample
    drawn = [fusing.some_pattern(Random(seed), 2) for seed in range(20)]
    for nodes in map(nodes_for, [*fusing.PATTERNS, *fusing.RUNS, *fusing._large(), *drawn]):
        for _ in range(6):
            fusing.as_good_as_ours(nodes, partial(method, order=lambda x: sample(x, len(x))))


@pytest.mark.parametrize("policy", [fusion_groups, better])
def test_the_check_counts_the_bytes_that_a_run_saves(policy):
    for pattern in fusing.RUNS:
        program, nodes = fusing.program_for(pattern), nodes_for(pattern)
        runs = (
            fusing.traced(program, passes=fusing.PASSES, fusion_groups=each)
            for each in (lambda _: [], policy)
        )
        plain, fused = (each.bytes_read + each.bytes_written for each in runs)
        assert plain - fused == traffic(nodes, []) - traffic(nodes, policy(nodes)) > 0


def keeping(kept):
    return lambda nodes: [Group(x.members, kept(nodes, x)) for x in method(nodes)]


def allowing(rule):
    return partial(method, refuses=lambda *x: rule not in broken_rule(*x) and broken_rule(*x))


def read_outside(nodes, group):
    return {x for node in nodes if node.number not in group.members for x in node.reads}


def one_step_away(nodes, groups):
    """It sees a cycle only through a single node."""
    inside = {*groups[0].members}
    needed = {x for n in inside for x in nodes[n].reads} - inside
    return any(inside & {*nodes[x].reads} for x in needed)


WRONG = {
    "never closes a group": (partial(method, closes=False), "cycle"),
    "keeps the last": (keeping(lambda nodes, x: x.members[-1:]), "does not keep"),
    "forgets the caller": (
        keeping(lambda nodes, x: read_outside(nodes, x) & {*x.members} | {x.members[-1]}),
        "rest of the program",
    ),
    "forgets other kernels": (
        keeping(
            lambda nodes, x: {n for n in x.members if nodes[n].is_read_later} | {x.members[-1]}
        ),
        r"\(cumsum\) reads it",
    ),
    "keeps everything": (keeping(lambda nodes, x: x.members), "nothing outside it reads"),
    "fuses nothing": (lambda nodes: [], "will do"),
    "joins only one group": (partial(method, joins=1), "will do"),
    "one group": (
        lambda nodes: [group_of(nodes, (x.number for x in nodes if x.role != "other"))],
        "its own product",
    ),
    "the feeds too": (lambda nodes: [group_of(nodes, range(len(nodes)))], "in a group, but"),
    "two products": (allowing("more than one"), "more than one"),
    "before a product": (allowing("own product"), "own product"),
    "a product and a sum": (allowing("and a reduction"), "and a reduction"),
    "rows and columns": (allowing("different axes"), "different axes"),
    "only one reduction": (
        partial(
            method,
            refuses=lambda nodes, members: (
                broken_rule(nodes, members) or sum(nodes[x].name == "sum" for x in members) > 1
            ),
        ),
        "will do",
    ),
    "no list": (lambda nodes: method(nodes)[0], "It gave Group"),
    "only members": (lambda nodes: [x.members for x in method(nodes)], "list of Group"),
}
WRONG_MERGES = {
    "part 1 again": (fusion_groups, "still be one"),
    "no siblings": (partial(merging, siblings=False), "still be one"),
    "one merge": (partial(merging, rounds=1), "still be one"),
    "any reader is a cycle": (
        partial(merging, is_cycle=lambda nodes, x: read_outside(nodes, x[0]) & {*x[0].members}),
        "still be one",
    ),
    "no cycles": (partial(merging, is_cycle=lambda *_: False), "cycle"),
    "short cycles": (partial(merging, is_cycle=one_step_away), "cycle"),
    "blind to other groups": (partial(merging, is_cycle=lambda n, x: has_cycle(n, x[:1])), "cycle"),
}


@pytest.mark.parametrize(
    ("judge", "policy", "said"),
    [
        *(pytest.param(fusing.as_good_as_ours, *WRONG[x], id=x) for x in WRONG),
        *(pytest.param(fusing.fully_merged, *WRONG_MERGES[x], id=x) for x in WRONG_MERGES),
    ],
)
def test_a_wrong_answer_fails_a_case_that_every_seed_has(judge, policy, said):
    with pytest.raises(Wrong, match=said):
        for nodes in sorted(map(nodes_for, fusing.PATTERNS), key=len):
            judge(nodes, policy)


def test_merges_in_another_order_pass_but_must_keep_no_more_than_they_need():
    verdict = check(13, partial(merging, order=reversed), part="variant")
    assert verdict, verdict
    wasteful = lambda nodes: [Group(x.members, x.members) for x in merging(nodes)]  # noqa: E731
    assert "nothing outside it reads" in check(13, wasteful, part="variant").message


def test_the_variant_s_examples():
    merge = solutions(13)["merge_neighbours"]
    assert merge(nodes_for("x, sin 0, cumsum 1, cos 1")) == [Group([1, 3], [1, 3])]
    assert merge(nodes_for("x, sin 0, cumsum 1, add 1 2")) == []
