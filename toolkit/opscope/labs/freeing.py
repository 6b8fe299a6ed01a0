"""Lab 6: when a variable may be freed, if instructions can run in any legal order."""

import itertools
from collections.abc import Iterator
from functools import partial
from numbers import Integral
from random import Random
from typing import Any

import numpy as np

from opscope.executor.dependencies import DependencyGraph
from opscope.executor.executor import Executor
from opscope.executor.garbage_collection import Order
from opscope.ir.program import Program
from opscope.labs import broken
from opscope.labs.cases import (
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
from opscope.labs.pictures import Puzzle
from opscope.labs.programs import branching, early_free, feeds_for, program_of

TOO_SOON = "The last user in the text need not finish last. Keep each that no later user waits for."

SKIP = [
    "%x = data() : float32[4]  %t = exp(%x)  %a = sin(%t)  %b = sin(%a)  %c = sin(%b)",
    "%y = add(%c, %t)  fetch(%y)",  # there is only one order, and %t is alive all around %b
]


def parallel(program: Program, seed: int = 0, **policy: Any) -> Executor:
    return Executor(program, mode="parallel", passes=[], schedule_seed=seed, **policy)


def fan(width: int, free: int) -> Program:
    """Return a program in which `%t` has many readers, and `%u` waits for all of them but one."""
    lines = ["%x = data() : float32[4]", "%t = exp(%x)"]
    lines += [f"%v{number} = sin(%t)" for number in range(width)]
    joined = listed(f"%v{number}" for number in range(width) if number != free)
    return program_of([*lines, f"%u = concatenate([{joined}])", f"fetch(%v{free}, %u)"])


def programs_for(random: Random, sizes: list[int], fans: list[tuple[int, int]]) -> list[Program]:
    always = Random(0)
    constant = [*(branching(always, size) for size in sizes), *itertools.starmap(fan, fans)]
    return [*constant, program_of(SKIP), *(branching(random, size) for size in [1, 2, 2])]


def schedules(random: Random) -> Iterator[Case]:
    for program in programs_for(random, [2, 3, 4, 6, 8] * 2, [(2, 0), (4, 0), (16, 0)]):
        size, text = len(program.block.ops), "this program, in parallel mode"
        yield Case(size, text, parallel(program).dependencies, partial(test_orders, program))


def test_orders(program: Program, last_users: Any) -> None:
    unsafe = []

    def watched(users: list[int], before: Order) -> list[int]:
        last = items(last_users(list(users), before), Integral, "a list of positions out of users")
        if not set(last) <= set(users):
            raise wrong_kind(last, f"some of the users, which here are {users}")
        if last and not all(any(x == y or before(x, y) for y in last) for x in users):
            unsafe.append(f"Of the users {users}, some may still be running after {listed(last)}.")
        return last

    feeds = feeds_for(program)
    with running(TOO_SOON):
        parallel(program, last_users=watched)
        # An unsafe answer fails anyway. More orders are tried only to catch it in the act.
        for seed in range(40 if unsafe else 2):
            run = parallel(program, seed, last_users=watched).trace(feeds)
            ours = parallel(program, seed).trace(feeds)
            expect_close(run.outputs, ours.outputs, "An output", TOO_SOON)
            if run.peak_bytes > ours.peak_bytes:
                what = f"The peak was {run.peak_bytes} bytes, and {ours.peak_bytes} is enough."
                raise Wrong(what, "A variable with no last user is never freed.", run)
    if unsafe:
        raise Wrong(unsafe[0], TOO_SOON)


def legal_orders(graph: DependencyGraph, done: tuple[int, ...] = ()) -> Iterator[tuple[int, ...]]:
    left = [x for x in range(len(graph.instructions)) if x not in done]
    if not left:
        yield done
    for position in left:
        if not any(edge.after == position and edge.before in left for edge in graph.edges):
            yield from legal_orders(graph, (*done, position))


def pairs(random: Random) -> Iterator[Case]:
    for program in programs_for(random, [2, 3, 4, 5] * 2, [(2, 0), (3, 1), (4, 0)]):
        size, graph = len(program.block.ops), parallel(program).dependencies
        orders, users = list(legal_orders(graph)), dict[str, list[int]]()
        for position, instruction in enumerate(graph.instructions):
            for name in dict.fromkeys(
                str(x.value) for x in (*instruction.reads, *instruction.outputs)
            ):
                users.setdefault(name, []).append(position)
        for a, b in itertools.permutations(users, 2):
            text = f"{a}, with the users {users[a]}, and {b}, with {users[b]}"
            yield Case(size, text, graph, partial(test_pair, graph, orders, users[a], users[b]))


def test_pair(graph: DependencyGraph, orders: Any, a: list[int], b: list[int], share: Any) -> None:
    answer = share(list(a), list(b), graph.happens_before)
    if not isinstance(answer, bool | np.bool_):
        raise wrong_kind(answer, "one True or False")

    def alive(users: list[int], order: tuple[int, ...]) -> set[int]:
        times = [order.index(user) for user in users]
        return set(range(min(times), max(times) + 1))

    clash = next((order for order in orders if alive(a, order) & alive(b, order)), None)
    if answer and clash:
        hint = (
            "Every user of the one must finish before the other's first user starts. Positions in "
            "the text promise nothing, not even which user is last. Only happens_before does."
        )
        raise Wrong(f"You said True, but both are alive at once in the order {clash}.", hint)
    if not answer and not clash:
        hint = (
            "Either may come first. It is enough that all its users are before the other's first."
        )
        raise Wrong("You said False, but they never meet in any legal order.", hint)


def predictions(random: Random) -> Puzzle:
    program = branching(random, 6)
    run = Executor(program, passes=[]).trace(feeds_for(program))
    freed = next(x.step for x in run.events if x.kind == "free" and "t" in x.inputs + x.outputs)
    questions = {
        "kernels": "How many kernels have run when %t is freed?",
        "peak": "What is the peak in bytes? The feed counts until it is freed.",
    }
    kernels = sum(event.kind == "kernel" for event in run.events[:freed])
    hint = "Go down the text and keep a tally. An op's result exists before its inputs are freed."
    story = "This runs serially on the cpu, with no passes, so nothing is written in place."
    return Puzzle(story, program, questions, [kernels, run.peak_bytes], hint, str(program))


def bug(random: Random) -> Puzzle:
    while True:
        program = branching(random, 6)
        exe = parallel(program, random.randrange(1000), last_users=broken.one_reverse_scan)
        if error := failure_of(partial(exe.run, feeds_for(program))):
            story = "This ran in parallel mode, and someone's last_users freed a value too soon."
            return early_free(story, program, error)


LAB = Lab(Exercise(("last_users",), schedules), Exercise(("can_share",), pairs), predictions, bug)
