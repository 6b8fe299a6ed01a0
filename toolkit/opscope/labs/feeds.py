"""Lab 4: which `shadow_feed` ops can go, and what must then be guarded."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from random import Random
from typing import Any

from opscope.core.place import CPU, Place
from opscope.eager.tensors import tensor
from opscope.executor.executor import Executor
from opscope.ir.program import Program
from opscope.labs import broken
from opscope.labs.cases import (
    IN_EXECUTOR,
    Case,
    Exercise,
    Lab,
    Wrong,
    expect_close,
    failure_of,
    items,
    listed,
    running,
    wrong_kind,
)
from opscope.labs.pictures import Puzzle, Table
from opscope.labs.programs import feeds_for, program_of, steps_of
from opscope.passes.shadow_feeds import ShadowFeed
from opscope.recording.tracing import trace

FEED_OPS = ("data", "kwarg")
PLACES = [CPU, Place("sim:0"), Place("sim:1")]
HOME = PLACES[1]


def situations(random: Random) -> Iterator[Case]:
    kinds = list(itertools.product(FEED_OPS, PLACES, PLACES))
    for chosen in [*([x] for x in kinds), *(random.choices(kinds, k=k) for k in [2, 3] * 12)]:
        rows = [(name, *kind) for name, kind in zip("abc", chosen, strict=False)]
        feeds = [ShadowFeed(*row[:3]) for row in rows]
        picture = Table(["feed", "source", "target", "is now on"], rows)
        places = {row[0]: row[3] for row in rows}
        yield Case(len(rows), "these feeds", picture, partial(test_guards, feeds, places))
    text = "runs on sim:0, with feeds from sim:0, cpu, sim:1 and sim:0"
    yield Case(IN_EXECUTOR, text, adder(random, 2), partial(test_runs, adder(random, 2)))


def test_guards(feeds: list[ShadowFeed], places: dict[str, Place], removable_feeds: Any) -> None:
    guards = removable_feeds(list(feeds), dict(places))
    if not isinstance(guards, Mapping) or not set(guards) <= set(places):
        raise wrong_kind(guards, "a dict from the names of some feeds to their guards")
    for name, source, target in feeds:
        if name not in guards and places[name] == target:
            hint = "Both data and kwarg feeds lose their move if they are already on the target."
            raise Wrong(f"The {source} feed {name} keeps a needless shadow_feed.", hint)
        if name in guards and places[name] != target:
            hint = "Compare whole places: sim:1 is not sim:0."
            raise Wrong(f"{name} is on {places[name]}, and now cannot reach {target}.", hint)
        if name in guards and str(guards[name]) != target:
            hint = "A later call may bring it from elsewhere. The guard is the place you assumed."
            raise Wrong(f"The guard of {name} is {guards[name]!r:.200}.", hint)


def adder(random: Random, size: int) -> Program:
    length, names = random.randint(2, 50), "abcde"[:size]
    lines = [f"%{x} = {FEED_OPS[i % 2]}() : float32[{length}]" for i, x in enumerate(names)]
    lines += [f"%s{i} = add({f'%s{i - 1}' if i else '%a'}, %{x})" for i, x in enumerate(names[1:])]
    return program_of([*lines, f"fetch(%s{size - 2})"])


def placed(program: Program, places: Sequence[Place]) -> dict[str, Any]:
    pairs = zip(feeds_for(program).items(), places, strict=True)
    return {name: tensor(data, place=place) for (name, data), place in pairs}


def test_runs(program: Program, removable_feeds: Any) -> None:
    hint = "Each removal needs a guard, so that the executor makes a new plan when a feed moves."
    right = Executor(program).run(feeds_for(program))
    with running(hint):
        exe = Executor(program, HOME, removable_feeds=removable_feeds)
        for place in (HOME, CPU, PLACES[2], HOME):
            expect_close(exe.run(placed(program, [place] * 2)), right, "The output", hint)


# Whatever the seed. Each word is a call, and names the feeds that come from their targets.
HISTORIES = [
    *["a", "-", "a - -", "a b", "ab a", "ab a a", "ab ab a b", "abc abc ab", "abcd"],
    "ae abc bcd bce ace abe abcd abc",  # it is not enough to add feeds, or to count them apart
    "be ace bcde bd abce acde",  # nor only to drop them
]


def histories(random: Random) -> Iterator[Case]:
    def some_call() -> str:
        return "".join(name for name in "ab" if random.random() < 0.7)

    drawn = [[some_call() for _ in range(length)] for length in [1, 2, 3, 4] * 3]
    for history in [*map(str.split, HISTORIES), *drawn]:
        names = sorted({"a", *"".join(history)} - {"-"})
        feeds = [ShadowFeed(x, "data", PLACES[2] if x == "c" else HOME) for x in names]
        strays = itertools.cycle(PLACES)
        calls = [
            {
                name: target if name in call else next(x for x in strays if x != target)
                for name, _, target in feeds
            }
            for call in history
        ]
        rows = [("target", *(x.target for x in feeds))]
        rows += [(f"call {number}", *call.values()) for number, call in enumerate(calls)]
        size, picture = len(feeds) * len(calls), Table(["", *names], rows)
        yield Case(size, "these feeds and calls", picture, partial(test_bet, feeds, calls))


def test_bet(feeds: list[ShadowFeed], calls: list[dict[str, Place]], worth_guarding: Any) -> None:
    answer = worth_guarding(list(feeds), [dict(call) for call in calls])
    chosen = set(items(answer, str, "the names of some feeds"))
    if not chosen <= set(calls[0]):
        raise wrong_kind(answer, "the names of some feeds")

    def saved(names: set[str]) -> int:
        guards = [feed for feed in feeds if feed.name in names]
        return len(guards) * sum(all(call[x.name] == x.target for x in guards) for call in calls)

    for name in calls[0]:
        if (more := saved(chosen ^ {name})) > saved(chosen):
            change = "Dropping" if name in chosen else "Adding"
            what = f"Guarding {listed(sorted(chosen))} saves {saved(chosen)} ops."
            hint = "One more guard saves an op in each call that passes, but fewer calls may pass."
            raise Wrong(f"{what} {change} {name} would save {more}.", hint)


def predictions(random: Random) -> Puzzle:
    program, places = adder(random, 5), random.choices(PLACES, k=5)
    run = Executor(program, HOME).trace(placed(program, places))
    assert run.program is not None
    where = listed(f"{name} on {place}" for name, place in zip(program.feeds, places, strict=True))
    questions = {
        "shadow_feeds": "How many shadow_feed ops are in the plan that runs?",
        "bytes": "How many bytes change place, the output's included?",
    }
    left = sum(op.name == "shadow_feed" for op in run.program.walk())
    hint = "Only a feed that is on sim:0 itself needs no move. The output goes to the cpu."
    story = f"This runs on sim:0. The feeds are Tensors: {where}."
    return Puzzle(story, program, questions, [left, run.bytes_moved], hint)


def bug(random: Random) -> Puzzle:
    program, strays = adder(random, 4), random.randrange(4)
    exe = Executor(program, HOME, removable_feeds=broken.trust_first_call)
    calls = [[HOME] * 4 for _ in range(random.randint(2, 3))]
    calls[-1][strays] = random.choice([CPU, PLACES[2]])
    feeds = [placed(program, places) for places in calls]
    error = failure_of(lambda: trace(lambda: [exe.run(each) for each in feeds]))
    assert error is not None
    plans = [event.step for event in error.trace.events if event.kind == "plan"]
    questions = {
        "value": "Which feed broke the plan's assumption?",
        "step": "At which step should a guard have led to another plan?",
    }
    story = "These are several calls of one executor, whose removable_feeds leaves no guards."
    hint = (
        "Compare where the feeds of the last call are. Guards are checked before anything is fed."
    )
    measured = [list(program.feeds)[strays], plans[-1]]
    return Puzzle(story, program, questions, measured, hint, steps_of(error.trace))


LAB = Lab(
    Exercise(("removable_feeds",), situations),
    Exercise(("worth_guarding",), histories),
    predictions,
    bug,
)
