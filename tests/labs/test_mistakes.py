"""Natural mistakes, each of which a case must catch whatever the seed."""

import functools
import itertools
from random import Random

import pytest

from opscope.dispatch import choose_kernel, transforms_needed
from opscope.ir import outside_inputs
from opscope.labs.cases import Wrong
from opscope.labs.checking import LABS
from tests.labs.solutions import solutions


def upwards(scope):
    return [scope, *upwards(scope.parent)] if scope else []


def home(hidden_by, among=slice(None)):
    def best_home(readers, name):
        readers = readers[among]
        top = next(x for x in upwards(readers[0]) if all(x in upwards(y) for y in readers))
        between = [[x for x in upwards(y) if x not in upwards(top)] for y in readers]
        return None if any(name in x.local_vars() for x in hidden_by(top, between)) else top

    return best_home


def all_between(top, between):
    return sum(between, [])


def cheapest(cost, fits=lambda expected, key: choose_kernel(expected, [key])):
    def cheapest_kernel(expected, available, inputs):
        def price(key):
            return cost(
                [x for x in inputs if not x.place or x.place.backend != key.backend], inputs
            )

        return min((key for key in available if fits(expected, key)), key=price, default=None)

    return cheapest_kernel


def total(moved, inputs):
    return sum(x.nbytes for x in moved)


def saved(chosen, calls):
    return len(chosen) * sum(all(call[x.name] == x.target for x in chosen) for call in calls)


def often(share):
    return lambda feeds, calls: [x.name for x in feeds if saved([x], calls) >= share * len(calls)]


def greedy(starts_full, rounds=9):
    def worth_guarding(feeds, calls):
        chosen, left = set(feeds if starts_full else ()), list(feeds)
        for _ in range(min(rounds, len(feeds))):
            best = max(left, key=lambda x: saved(chosen ^ {x}, calls))
            if saved(chosen ^ {best}, calls) > saved(chosen, calls):
                chosen ^= {best}
                left.remove(best)
        return [x.name for x in chosen]

    return worth_guarding


def reads(depth=9, below=None, loops=False, skips=(), sides=(0, 1)):
    def always_read(block, depth=depth):
        found = {x for op in block.ops if op.name not in skips for x in op.operands}
        for op in block.ops:
            if op.name == "if" and depth:
                inner = [(below or functools.partial(always_read, depth=depth - 1)), flat]
                found |= set.intersection(
                    *(set(inner[i not in sides](op.blocks[i])) for i in (0, 1))
                )
            if op.name == "while" and loops:
                found |= always_read(op.blocks[0])
        return found & set(outside_inputs(block))

    return always_read


def flat(block):
    return {x for op in block.ops for x in op.operands}


def ordered(which, test=all):
    def can_share(a, b, before):
        return any(test(before(x, q[0]) for x in which(p)) for p, q in [(a, b), (b, a)])

    return can_share


def renames(cycles=9, longest=9):
    def rename_order(wanted):
        steps = solutions(7)["rename_order"](wanted)
        starts = [at for at, step in enumerate(steps) if step[1] == "spare"]
        ends = [at for at, step in enumerate(steps) if step[0] == "spare"]
        is_hard = len(starts) > cycles or any(
            b - a > longest for a, b in zip(starts, ends, strict=True)
        )
        return [step for step in steps if not is_hard or "spare" not in step]

    return rename_order


def walks(depth=9, operands=slice(None), past_matmul=False):
    def checkpoints(forward, needed):
        makers = {value.name: op for op in forward.block.ops for value in op.results}

        def kept(name, left):
            op = makers[name]
            goes_on = left and (past_matmul or op.name != "matmul")
            below = (kept(x.name, left - 1) for x in op.operands[operands] if goes_on)
            return set([name] * (op.name == "matmul")).union(*below)

        return set().union(*(kept(name, depth) for name in needed))

    return checkpoints


def changed(lab, name, change):
    return lambda *arguments: solutions(lab)[name](*change(*arguments))


def first_fit(chunks, size, needed):
    rooms = (solutions(11)["make_room"]([chunk], size, needed) for chunk in chunks)
    return next((each for each in rooms if each is not None), None)


MISTAKES = [
    (1, home(lambda top, between: []), "no other"),
    (1, home(lambda top, between: [x for way in between for x in way[:1]]), "no other"),
    (1, home(lambda top, between: [x for way in between for x in way[1:]]), "no other"),
    (1, home(lambda top, between: [x for way in between for x in way[:2]]), "no other"),
    (1, home(lambda top, between: between[0]), "no other"),
    (1, home(lambda top, between: between[-1]), "no other"),
    (1, home(lambda top, between: [top, *sum(between, [])]), "hides nothing"),
    (1, home(lambda top, between: upwards(top)[1:] + sum(between, [])), "hides nothing"),
    (1, home(all_between, among=slice(2)), "Every reader"),
    (1, home(all_between, among=slice(None, None, 2)), "Every reader"),
    (1, lambda readers, name: home(all_between)(readers, "w"), ""),
    (
        1,
        lambda readers, name: (x := home(all_between)(readers, name)) and x.var(name) and x,
        "look",
    ),
    (2, cheapest(lambda moved, inputs: max([0, *(x.nbytes for x in moved)])), "Add up"),
    (2, cheapest(lambda moved, inputs: len(moved)), "Count bytes"),
    (2, cheapest(lambda moved, inputs: inputs[0] in moved), "Count bytes"),
    (2, cheapest(lambda moved, inputs: total(moved, inputs) / max(len(moved), 1)), "Add up"),
    (2, cheapest(lambda moved, inputs: sum({x.nbytes for x in moved})), "Add up"),
    (2, cheapest(total, lambda expected, key: key.dtype == expected.dtype), ""),
    (2, cheapest(total, lambda x, key: choose_kernel(x._replace(backend="sim"), [key])), "backend"),
    (2, cheapest(total, lambda x, key: key.layout == x.layout and choose_kernel(x, [key])), "any"),
    (3, lambda *x: sorted(transforms_needed(*x), key=lambda step: step != "device"), "smaller"),
    (4, often(1), "fewer calls"),
    (4, often(0.5), "fewer calls"),
    (4, often(0.75), "fewer calls"),
    (4, greedy(starts_full=False), "fewer calls"),
    (4, greedy(starts_full=True), "fewer calls"),
    (4, greedy(starts_full=False, rounds=2), "fewer calls"),
    (
        4,
        changed(4, "worth_guarding", lambda f, c: ([x._replace(target="sim:0") for x in f], c)),
        "",
    ),
    (5, reads(depth=0), "both blocks"),
    (5, reads(depth=1), "any depth"),
    (5, reads(depth=2), "any depth"),
    (5, reads(below=outside_inputs), "any depth"),
    (5, reads(sides=[0]), "any depth"),
    (5, reads(sides=[1]), "any depth"),
    (5, reads(loops=True), "no trips"),
    *((5, reads(skips=[name]), "own operands") for name in ("while", "if", "yield")),
    (6, ordered(lambda users: users[-1:]), "Every user"),
    (6, ordered(lambda users: users[-3:]), "Every user"),
    (6, ordered(lambda users: users[:2] + users[-1:]), "Every user"),
    (6, ordered(lambda users: users, any), "Every user"),
    (6, lambda a, b, before: all(before(x, b[0]) for x in a), "Either"),
    (6, lambda a, b, before: all(before(x, y) or before(y, x) for x in a for y in b), "Every user"),
    (7, renames(cycles=1), "spare"),
    (7, renames(cycles=2), "spare"),
    (7, renames(longest=2), "spare"),
    (7, renames(longest=4), "spare"),
    (
        8,
        lambda forward, _: [x.results[0].name for x in forward.walk() if x.name == "matmul"],
        "free",
    ),
    *((8, walks(depth=depth), "Walk back") for depth in (0, 1, 3)),
    (8, walks(operands=slice(1)), "Walk back"),
    (8, walks(operands=slice(-1, None)), "Walk back"),
    (8, walks(past_matmul=True), "free"),
    (9, changed(9, "decay_step", lambda *x: (*x[:4], 1 - x[4])), "owes"),
    (10, lambda waits: {first: first for first, _ in waits}, "free again"),
    (10, changed(10, "share_events", lambda waits: [dict(waits).items()]), "last launch"),
    (
        10,
        changed(10, "share_events", lambda waits: [[(a, b + 1) for a, b in waits]]),
        "waits first",
    ),
    (11, first_fit, "bytes that move"),
    (11, changed(11, "make_room", lambda chunks, *x: ([sum(chunks, [])], *x)), "one chunk"),
    (11, changed(11, "make_room", lambda chunks, size, _: (chunks, size, ())), "must stay"),
    (12, changed(12, "choose_splits", lambda batch, widths, _: (batch, widths, 2)), "price"),
    (12, lambda _, widths, __: (["columns", "rows"] * 9)[: len(widths) - 1], "price"),
]


@functools.cache
def constant_cases(lab, part):
    """Return those that two seeds share."""
    one, other = (list(getattr(LABS[lab - 1], part).cases(Random(seed))) for seed in (1, 2))
    pairs = zip(one, other, strict=False)
    same = [a for a, b in pairs if (a.text, repr(a.picture)) == (b.text, repr(b.picture))]
    return sorted(same, key=lambda case: case.size)


def hint_for(lab, part, answer):
    with pytest.raises(Wrong) as caught:
        for case in constant_cases(lab, part):
            case.test(answer)
    return caught.value.hint


@pytest.mark.parametrize(("lab", "answer", "hint"), MISTAKES, ids=itertools.count())
def test_a_mistake_in_a_variant_fails_on_a_case_that_no_seed_changes(lab, answer, hint):
    assert hint in hint_for(lab, "variant", answer)


@pytest.mark.parametrize("kept", [3, 10])
def test_the_last_few_users_are_not_enough(kept):
    assert "need not finish last" in hint_for(6, "practice", lambda users, _: users[-kept:])
