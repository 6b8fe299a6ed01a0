"""Lab 1: where a name is found, and which locks the search takes."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from random import Random
from typing import Any

from opscope.core.events import collect
from opscope.labs.cases import Case, Exercise, Lab, Wrong, items, listed, wrong_kind
from opscope.labs.pictures import Puzzle
from opscope.scope.scope import Scope


def tree(random: Random, size: int, crowding: float = 0.4) -> list[Scope]:
    scopes = [Scope()]
    for number in range(1, size):
        scopes.append(random.choice(scopes[-2:]).new_scope(f"s{number}"))
    for scope in scopes:
        for name in "wx":
            if random.random() < crowding:
                scope.var(name).set([1.0])
    return scopes


def forks() -> Iterator[list[Scope]]:
    """Whatever the seed: one tree with a long branch, and a w in each of its scopes in turn."""
    for holders in [[], *([number] for number in range(7)), [0, 2], [1, 3]]:
        scopes = [Scope()]
        for number, parent in enumerate([0, 1, 2, 3, 1, 0], start=1):
            scopes.append(scopes[parent].new_scope(f"s{number}"))
        for number in holders:
            scopes[number].var("w").set([1.0])
        yield scopes


def observe(scope: Scope, name: str, lock_free: bool) -> tuple[str | None, list[str]]:
    """Return what the real Scope says it did."""
    with collect() as events:
        (scope.find_var_lock_free if lock_free else scope.find_var)(name)
    found = [x.facts["scope"] for x in events if x.kind == "lookup" and x.facts["found"]]
    return next(iter(found), None), [x.facts["scope"] for x in events if x.kind == "lock"]


def lookups(random: Random) -> Iterator[Case]:
    for scopes in [*forks(), *(tree(random, size) for size in [1, 2, 3, 4] * 3)]:
        for scope, name, lock_free in itertools.product(scopes, "wx", (False, True)):
            text = f"find_var({scope.name}, {name!r}, lock_free={lock_free})"
            yield Case(len(scopes), text, scopes[0], partial(test_lookup, scope, name, lock_free))


def test_lookup(scope: Scope, name: str, lock_free: bool, find_var: Any) -> None:
    home, locks = observe(scope, name, lock_free)
    answer = find_var(scope, name, lock_free)
    wanted = "a pair: the Scope that holds the name or None, and a list of the Scopes locked"
    pair = items(answer, object, wanted, ordered=True)
    if len(pair) != 2 or not isinstance(pair[0], Scope | None):
        raise wrong_kind(answer, wanted)
    said = pair[0] and pair[0].name
    locked = [each.name for each in items(pair[1], Scope, wanted, ordered=True)]
    if said != home:
        hint = "Start at the scope itself and climb: the nearest wins, and kids are never searched."
        raise Wrong(f"You found it in {said or 'no scope'}; it is in {home or 'no scope'}.", hint)
    if locked != locks:
        hint = "Each scope that is searched is locked, child first, and none beyond the hit."
        if lock_free:
            hint = "Lock-free skips only the first scope's lock: the ancestors are still shared."
        raise Wrong(f"You locked {listed(locked)}; the real Scope locked {listed(locks)}.", hint)


def homes(random: Random) -> Iterator[Case]:
    def case(scopes: list[Scope], readers: Sequence[Scope], name: str) -> Case:
        text = f"best_home([{listed(each.name for each in readers)}], {name!r})"
        return Case(len(scopes), text, scopes[0], partial(test_home, scopes, readers, name))

    for scopes in forks():
        for readers in [*itertools.permutations(scopes, 2), *itertools.permutations(scopes[3:], 3)]:
            yield case(scopes, readers, "w")
        yield case(scopes, scopes[4:], "x")
        yield case(scopes, scopes[4:5], "w")
    for size in [1, 2, 3, 4, 5] * 10:
        scopes = tree(random, size, crowding=0.25)
        yield case(scopes, random.sample(scopes, random.randint(1, size)), random.choice("wx"))


def serves(home: Scope, readers: Sequence[Scope], name: str) -> bool:
    """Try it: make the variable, and let each reader look for it."""
    was_there = home.find_local_var(name) is not None
    variable = home.var(name)
    works = all(reader.find_var(name) is variable for reader in readers)
    home.erase_vars([] if was_there else [name])
    return works


def test_home(scopes: list[Scope], readers: Sequence[Scope], name: str, best_home: Any) -> None:
    before = [list(scope.local_vars()) for scope in scopes]
    home = best_home(list(readers), name)
    if [list(scope.local_vars()) for scope in scopes] != before:
        raise Wrong("It changed the tree.", "var makes a variable. To only look, use local_vars.")
    if not isinstance(home, Scope | None):
        raise wrong_kind(home, "a Scope, or None")
    if home is not None and not serves(home, readers, name):
        hint = f"Every reader must reach it by climbing, and meet no other {name} on the whole way."
        raise Wrong(f"Not every reader finds a {name} that is made in {home.name}.", hint)
    later = scopes[scopes.index(home) + 1 :] if home else scopes  # kids come after their parents
    if any(serves(other, readers, name) for other in later):
        if home is None:
            hint = f"A {name} in the home itself, above it or off the readers' ways hides nothing."
            raise Wrong("You gave None, but there is a scope that serves them all.", hint)
        hint = "Go only as far up as the readers force you to. A reader can be the home itself."
        raise Wrong(f"You gave {home.name}, but a deeper scope serves them all.", hint)


def predictions(random: Random) -> Puzzle:
    scopes = tree(random, 8, crowding=0.2)
    for name in "wx":
        scopes[0].var(name).set([1.0])
    first, second = random.sample(scopes[3:], 2)
    home, locks = observe(first, "w", lock_free=False)
    questions = {
        "scope": f"In which scope does {first.name}.find_var('w') find it?",
        "locks": "How many locks does that call take?",
        "lock_free": f"How many does {second.name}.find_var_lock_free('x') take?",
    }
    measured = [home, len(locks), len(observe(second, "x", lock_free=True)[1])]
    hint = "Follow the parents with a finger, and stop at the first hit."
    return Puzzle("Here is a tree of scopes.", scopes[0], questions, measured, hint)


def bug(random: Random) -> Puzzle:
    scopes = tree(random, 6, crowding=0)
    scopes[0].var("w").set([1.0])
    culprit = random.choice(scopes[1:])
    with collect() as events:
        for scope in random.choices(scopes, k=random.randint(1, 4)):
            scope.find_var("w")
        step = len(events)
        culprit.var("w")
        for scope in random.sample([culprit, *random.choices(scopes, k=2)], 3):
            scope.find_var("w")
    culprit.erase_vars("w")
    story = "Every scope should read the root's w, but some read an empty one. This is the start."
    questions = {
        "step": "At which step did someone call var where find_var was meant?",
        "scope": "In which scope?",
    }
    listing = "\n".join(f"{number:4}  {event.reason}" for number, event in enumerate(events))
    hint = "A lookup only reads. Which kind of lock does making a variable take?"
    return Puzzle(story, scopes[0], questions, [step, culprit.name], hint, listing)


LAB = Lab(Exercise(("find_var",), lookups), Exercise(("best_home",), homes), predictions, bug)
