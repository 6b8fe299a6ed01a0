"""Labs 10 and 11: other right answers pass, and each known mistake fails whatever the seed."""

import itertools
from random import Random

import pytest

import opscope as ox
from opscope.labs import allocating, broken, check, puzzle, stream_events
from opscope.labs.cases import Wrong
from opscope.labs.limits import limited
from opscope.simulation import choose_block
from opscope.streams import Launch, events_needed
from tests.labs.solutions import SOURCES, code_of, solutions


def conflict(a, b):
    return a.writes & (b.reads | b.writes) or a.reads & b.writes


def by_search(clash=conflict, chains=True, blocks=lambda a, b: a.stops_host, order=reversed):
    """It shares nothing with ours: it walks the graph anew for each question."""

    def policy(launches):
        waits = []

        def edge(i, j):
            a, b = launches[i], launches[j]
            return a.stream == b.stream or blocks(a, b) or [i, j] in waits

        def path(i, j):
            reached = [i]
            for k in range(i + 1, j + 1):
                reached += [k] * any(edge(each, k) for each in reached)
            return j in reached

        for j in range(len(launches)):
            for i in order(range(j)):
                if clash(launches[i], launches[j]) and not (path if chains else edge)(i, j):
                    waits.append([i, j])
        return waits

    return policy


def by_stream_pairs(launches):
    """It remembers what each stream has waited for, but not what that had waited for."""
    waits, seen = [], {}
    for j, b in enumerate(launches):
        for i, a in reversed(list(enumerate(launches[:j]))):
            is_over = (
                a.stops_host or a.stream == b.stream or seen.get((a.stream, b.stream), -1) >= i
            )
            if conflict(a, b) and not is_over:
                waits.append((i, j))
                seen[a.stream, b.stream] = i
    return waits


def pool(ends=max, is_free=lambda until, now: until <= now, order=sorted, among=reversed):
    def share_events(waits):
        events, taken = {}, {}
        for first in dict.fromkeys(first for first, _ in order(waits)):
            free = (x for x in among(list(taken)) if is_free(taken[x], first))
            events[first] = next(free, 10 + len(taken))
            taken[events[first]] = ends([b for a, b in waits if a == first])
        return events

    return share_events


def fit(key, is_safe=lambda block, stream: block.streams <= {stream}, spare=0):
    def policy(blocks, size, stream):
        usable = [x for x in blocks if x.size >= size + spare and is_safe(x, stream)]
        return min(usable, key=key, default=None)

    return policy


def smallest(block):
    return block.size


def exact_or_first(blocks, size, stream):
    return fit(lambda block: block.size != size)(blocks, size, stream)


def windows(cost=lambda run: sum(size for name, size in run if name), longest=99):
    def make_room(chunks, size, needed):
        ends = [(x, *at) for x in chunks for at in itertools.combinations(range(len(x) + 1), 2)]
        runs = [chunk[i:j] for chunk, i, j in reversed(ends) if j - i <= longest]
        runs = [x for x in runs if sum(n for _, n in x) >= size and not needed & dict(x).keys()]
        return {name for name, _ in min(runs, key=cost) if name} if runs else None

    return make_room


def given(change):
    return lambda *arguments: windows()(*change(*arguments))


RIGHT = [
    (10, "practice", events_needed),
    (10, "practice", by_search()),
    (10, "practice", lambda launches: iter(events_needed(launches) * 2)),
    (10, "variant", pool()),
    (11, "practice", choose_block),
    (11, "practice", fit(lambda block: (block.size, -block.address))),
    (11, "practice", fit(lambda block: (block.size, not block.streams))),
    (11, "variant", windows()),
]


@pytest.mark.parametrize(("lab", "part", "function"), RIGHT)
def test_another_right_answer_passes(lab, part, function):
    for seed in 0, 1:
        verdict = check(lab, function, part=part, seed=seed)
        assert verdict, verdict


def test_best_fit_passes_however_it_breaks_ties():
    random = Random(0)
    policy = fit(lambda block: (block.size, random.random()))
    assert all(check(11, policy, seed=seed) for seed in range(5))


RACE, SPARE_WAIT = "Two launches conflict", "Leave out a wait"
WRONG = [
    (10, "practice", broken.only_reads_wait, RACE),
    (10, "practice", by_search(lambda a, b: a.writes & b.reads), RACE),
    (10, "practice", by_search(lambda a, b: a.writes & b.reads or a.reads & b.writes), RACE),
    (10, "practice", by_search(lambda a, b: a.writes & (b.reads | b.writes)), RACE),
    (10, "practice", by_search(blocks=lambda a, b: a.stops_host or b.stops_host), RACE),
    (
        10,
        "practice",
        lambda x: [(a, b) for b, a in {b: a for a, b in events_needed(x)}.items()],
        RACE,
    ),
    (10, "practice", broken.wait_for_everything, SPARE_WAIT),
    (10, "practice", lambda x: itertools.combinations(range(len(x)), 2), SPARE_WAIT),
    (10, "practice", by_search(lambda a, b: conflict(a, b) or a.reads & b.reads), SPARE_WAIT),
    (10, "practice", by_search(chains=False), SPARE_WAIT),
    (10, "practice", by_search(order=iter), SPARE_WAIT),
    (10, "practice", by_search(blocks=lambda a, b: False), SPARE_WAIT),
    (10, "practice", by_stream_pairs, SPARE_WAIT),
    (10, "practice", lambda x: [(b, a) for a, b in events_needed(x)], "smaller comes first"),
    (10, "variant", lambda waits: {first: 0 for first, _ in waits}, "is taken until"),
    (10, "variant", pool(ends=min), "is taken until"),
    (10, "variant", pool(ends=lambda waiters: waiters[-1]), "is taken until"),
    (10, "variant", lambda waits: {first: first for first, _ in waits}, "free again"),
    (10, "variant", pool(is_free=lambda until, now: until < now), "waits first"),
    (10, "variant", pool(order=list), "free again"),
    (10, "variant", pool(among=lambda events: events[:1]), "free again"),
    (10, "variant", pool(among=lambda events: events[-1:]), "free again"),
    (11, "practice", broken.ignore_streams, "is safe"),
    (11, "practice", fit(smallest, lambda x, stream: stream in x.streams or not x.streams), "safe"),
    (11, "practice", fit(smallest, lambda x, stream: x.streams <= {"stream 0"}), "is safe"),
    (11, "practice", fit(smallest, lambda x, stream: not x.streams), "new chunk only"),
    (11, "practice", fit(smallest, spare=1), "new chunk only"),
    (11, "practice", fit(smallest, spare=-9999), "large enough"),
    (11, "practice", lambda *x: getattr(choose_block(*x), "address", None), "blocks itself"),
    (11, "practice", broken.largest_block, "cut up"),
    (11, "practice", fit(lambda block: block.address), "cut up"),
    (11, "practice", fit(lambda block: -block.address), "cut up"),
    (11, "practice", fit(lambda block: (len(block.streams), block.size)), "cut up"),
    (11, "practice", exact_or_first, "cut up"),
    (11, "variant", windows(lambda run: sum(name is not None for name, _ in run)), "Count the"),
    (11, "variant", windows(lambda run: sum(size for _, size in run)), "costs nothing"),
    (11, "variant", windows(lambda run: 0), "Count the"),
    (11, "variant", windows(longest=3), "towards the room"),
    (11, "variant", given(lambda chunks, size, needed: (chunks, size, set())), "must stay"),
    (11, "variant", given(lambda chunks, *x: ([sum(chunks, [])], *x)), "one chunk"),
    (11, "variant", given(lambda chunks, *x: (chunks[:1], *x)), "towards the room"),
    (11, "variant", lambda *x: windows()(*x) or None, "room already"),
    (11, "variant", lambda *x: windows()(*x) or [], "return None"),
]


@pytest.mark.parametrize(("lab", "part", "function", "hint"), WRONG)
def test_a_known_mistake_fails_on_a_case_that_every_seed_has(lab, part, function, hint):
    exercise = getattr({10: stream_events, 11: allocating}[lab].LAB, part)
    one, two = (list(exercise.cases(Random(seed))) for seed in (1, 2))
    hints = []
    for a, b in zip(one, two, strict=True):
        if (a.text, repr(a.picture)) == (b.text, repr(b.picture)):
            try:
                a.test(function)
            except Wrong as wrong:
                hints.append(wrong.hint)
                if hint in wrong.hint:
                    break
    assert hints and hint in hints[-1], hints
    verdict = check(lab, function, part=part)
    assert verdict.status == "failed" and "It raised" not in verdict.message
    assert "Smallest failing case" in verdict._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize(("widths", "kib"), allocating.MODELS)
def test_a_model_fits_only_if_blocks_are_chosen_with_care(widths, kib):
    def run(policy):
        hardware = ox.Hardware(memory=kib * 1024, chunk=kib * 1024)
        allocating.test_run(allocating.model(widths), hardware, 1, limited(policy))

    run(choose_block)
    for careless in broken.largest_block, fit(lambda x: x.address), fit(lambda x: -x.address):
        with pytest.raises(Wrong, match="out of memory"):
            run(careless)


def test_the_examples_in_the_tasks_are_right():
    namespace = {"Launch": Launch}
    exec("".join(code_of(SOURCES[9].read_bytes())[3]["source"]), namespace)
    assert sorted(events_needed(namespace["example"])) == [(0, 1), (1, 2), (2, 3), (2, 4)]
    assert solutions(10)["share_events"]([(0, 2), (1, 3), (4, 5)]) == {0: 0, 1: 1, 4: 0}
    chunks = [[("a", 3), (None, 1), ("b", 1), (None, 2)], [("c", 4)]]
    asked = [(4, set()), (4, {"b"}), (2, set()), (8, set())]
    assert [solutions(11)["make_room"](chunks, *x) for x in asked] == [["b"], ["a"], [], None]


@pytest.mark.parametrize("name", "abcdef")
def test_the_times_can_be_worked_out_from_the_story(name):
    asked = puzzle(10, "predictions", name)
    (rows, first), *weights = (each.shape for each in asked.picture.feeds.values())
    uploaded, start, end = rows * first, 0, 0
    for a, b in weights:
        uploaded += a * b
        start = max(uploaded, end)
        end = start + rows * a * b
    download = rows * weights[-1][1]
    work = sum(rows * a * b for a, b in weights)
    assert asked.measured == [uploaded + work + download, start, end + download]


@pytest.mark.parametrize("name", "abcdefghij")
def test_the_unsafe_block_can_be_found_from_the_table(name):
    asked = puzzle(11, "bug", name)
    clashes = [
        [now, end]
        for now, stream, address, *_ in asked.picture.rows
        for _, other, place, _, end in reversed(asked.picture.rows[:now])
        if place == address and other != stream and end > now
    ]
    assert asked.measured == clashes[0]
