"""Lab 13: which ops become one kernel."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial
from random import Random
from typing import Any

import numpy as np

from opscope.executor.executor import Executor
from opscope.ir.program import Program
from opscope.labs.cases import (
    IN_EXECUTOR,
    Case,
    Exercise,
    Lab,
    Wrong,
    expect_close,
    failure_of,
    listed,
    running,
    wrong_kind,
)
from opscope.labs.pictures import Puzzle, Table
from opscope.labs.programs import BINARY, UNARY, feeds_for, program_of
from opscope.passes import DEFAULT_PASSES, Group, Node, fuse, fusion_groups
from opscope.passes.fusion_order import broken_rule, checked_groups, in_order
from opscope.recording.trace import Trace

Nodes = Sequence[Node]
Judge = Callable[[Nodes, Any], list[Group]]
PASSES = (*DEFAULT_PASSES, "fuse")
LEGAL = (
    "A node is in one group at most, or none if its role is other. A group keeps what is read "
    "outside it, and it runs all at once: nothing outside can run between two of its members. "
    "Check the rules for the whole group, and again whenever two groups become one."
)

# One step of a pattern is an op and the numbers of what it reads. "!" says that the caller reads
# it too, as the caller does whatever no op reads.
CALLS = {
    "x": "data() : float32[{side}, {side}]",
    "cumsum": "cumsum({}, axis=1)",
    "rows": "sum({}, axis=1, keepdims=True)",
    "columns": "sum({}, axis=0, keepdims=True)",
}
NAMES = ("sin", "tanh", "add", "add", "multiply", "matmul", "rows", "columns", "cumsum")
PATTERNS = [
    *["x, sin 0", "x, sin 0, cos 1", "x, sin 0, cos 1, tanh 2", "x, sin 0, cos 0, add 1 2"],
    *["x, sin 0!, cos 1", "x, sin 0, cos 1, cumsum 1", "x, sin 0, cos 1, add 1 2"],  # what to keep
    *["x, x, matmul 0 1, sin 2", "x, x, sin 0, matmul 2 1", "x, x, matmul 0 1, matmul 2 1"],
    *["x, x, matmul 0 1, rows 2", "x, x, matmul 0 1, sin 2, rows 3"],
    *["x, x, matmul 0 1, matmul 1 0, add 2 3", "x, x, matmul 0 1, rows 0, add 2 3"],
    *["x, x, sin 0, matmul 0 1, add 2 3", "x, x, sin 0, matmul 2 1, add 2 3"],
    *["x, sin 0, rows 1, add 1 2", "x, rows 0, add 0 1, rows 2", "x, rows 0, add 0 1, columns 2"],
    "x, rows 0, sin 1, columns 0, cos 3, add 2 4",  # each group could take it, but not both
    *["x, sin 0, cumsum 1, add 1 2", "x, sin 0, cumsum 1, cumsum 2, cos 3, add 1 4"],  # cycles
    "x, sin 0, cos 1, cumsum 1, add 2 3",  # the way out starts at another member
    "x, x, sin 0, cos 1, cumsum 2, cumsum 3, add 2 5, add 3 4",  # two groups that need each other
    *["x, sin 0, cos 0, add 1 2, tanh 1", "x, sin 0, cos 0, tanh 1, sin 2, add 3 4, cos 2"],
    *["x, sin 0, cos 0", "x, rows 0, sin 0, columns 0", "x, sin 0, cumsum 1, cos 1"],  # ours misses
]
RUNS = [
    "x, x, x, matmul 0 1, add 3 2, tanh 4, rows 5, subtract 5 6, multiply 7 2, columns 8",
    "x, x, sin 0, cos 2!, matmul 3 1, tanh 4, cumsum 5, cos 6, add 5 7, rows 8, multiply 8 9",
]


@lru_cache(maxsize=256)
def program_for(pattern: str, side: int = 4) -> Program:
    steps = [each.removesuffix("!").split() for each in pattern.split(", ")]
    lines, read = [], {int(x) for _, *sources in steps for x in sources}
    for number, (name, *sources) in enumerate(steps):
        operands = ", ".join(f"%v{x}" for x in sources)
        lines.append(f"%v{number} = " + CALLS.get(name, name + "({})").format(operands, side=side))
    fetched = (n for n, x in enumerate(pattern.split(", ")) if x.endswith("!") or n not in read)
    return program_of([*lines, f"fetch({', '.join(f'%v{n}' for n in fetched)})"])


@lru_cache(maxsize=256)
def nodes_for(pattern: str) -> Nodes:
    """Ask the real pass what it would show to a policy."""
    shown: list[Node] = []

    def look(nodes: Nodes) -> list[Group]:
        shown.extend(nodes)
        return []

    fuse(program_for(pattern), fusion_groups=look)
    return tuple(shown)


def some_pattern(random: Random, size: int, names: Sequence[str] = NAMES) -> str:
    """Return one with two feeds and `size` ops, which leaves the lab's method no choice."""
    while True:
        steps, matrices = ["x", "x"], [0, 1]
        for number in range(2, size + 2):
            name = random.choice(names)
            among = range(number) if name in (*UNARY, *BINARY) else matrices
            sources = random.sample(among[-3:], 2 if name in (*BINARY, "matmul") else 1)
            if name not in ("rows", "columns") and set(sources) & set(matrices):
                matrices.append(number)
            steps.append(f"{name} {' '.join(map(str, sources))}" + "!" * (random.random() < 0.1))
        if not has_a_choice(nodes_for(pattern := ", ".join(steps))):
            return pattern


def has_a_choice(nodes: Nodes) -> bool:
    """Does an op read from two groups that cannot be one? Only luck tells which is better to join,
    so a student who joined the other might have more traffic than we do."""
    for node in (each for each in nodes if each.role == "elementwise" and len(each.reads) > 1):
        before = fusion_groups([x._replace(is_read_later=True) for x in nodes[: node.number]])
        sources = [each.members for each in before if set(each.members) & set(node.reads)]
        if broken_rule(nodes, [*itertools.chain(*sources)]):
            return True
    return False


def table_of(nodes: Nodes) -> Table:
    rows = [
        [x.number, x.name, x.role, listed(x.reads), x.is_read_later, x.nbytes, x.axes or ""]
        for x in nodes
    ]
    return Table(["Node", "Name", "Role", "Reads", "Is read later", "Bytes", "Axes"], rows)


def group_of(nodes: Nodes, members: Iterable[int]) -> Group:
    """Return the group that keeps no more than it must."""
    inside = sorted(members)
    read = {x for node in nodes if node.number not in inside for x in node.reads}
    return Group(inside, [x for x in inside if x in read or nodes[x].is_read_later])


def kernels_of(nodes: Nodes, groups: Sequence[Group]) -> list[Group]:
    """An op that could be in a group, and is in none, is a kernel by itself."""
    taken = {x for group in groups for x in group.members}
    left = (x.number for x in nodes if x.role != "other" and x.number not in taken)
    return [*groups, *(Group([x], [x]) for x in left)]


def traffic(nodes: Nodes, groups: Sequence[Group]) -> int:
    """The `other` ops are left out, since no policy changes what they cost."""
    total = 0
    for members, kept, _ in kernels_of(nodes, groups):
        inputs = {x for member in members for x in nodes[member].reads} - set(members)
        total += sum(nodes[x].nbytes for x in (*inputs, *kept))
    return total


def legal_groups(nodes: Nodes, policy: Any) -> list[Group]:
    answer = policy(list(nodes))
    if not isinstance(answer, Iterable) or isinstance(answer, str | Mapping | Group):
        raise wrong_kind(answer, "a list of Group(members, kept), even if there is only one")
    with running(LEGAL):
        return checked_groups(list(answer), nodes)


def _waste(nodes: Nodes, groups: Sequence[Group]) -> Wrong | None:
    for members, kept, _ in groups:
        if needless := set(kept) - set(group_of(nodes, members).kept):
            return Wrong(
                f"The group {members} keeps node {min(needless)}, which nothing outside it reads.",
                "What is kept is written to memory. Members hand values to each other for free.",
            )
    return None


def as_good_as_ours(nodes: Nodes, policy: Any) -> list[Group]:
    groups = legal_groups(nodes, policy)
    if (moved := traffic(nodes, groups)) > (enough := traffic(nodes, fusion_groups(nodes))):
        raise _waste(nodes, groups) or Wrong(
            f"With the groups {[x.members for x in groups]} the traffic is {moved:,} bytes, and "
            f"{enough:,} will do. Nodes whose role is other are not counted.",
            "Find a value that is written and then read back. Could its reader have joined the "
            "group that made it? A node can join several groups, which then become one.",
        )
    return groups


def fully_merged(nodes: Nodes, policy: Any) -> list[Group]:
    groups = legal_groups(nodes, policy)
    if waste := _waste(nodes, groups):
        raise waste
    kernels = kernels_of(nodes, groups)
    for pair in itertools.combinations(kernels, 2):
        both = group_of(nodes, [*pair[0].members, *pair[1].members])
        merged = [both, *(each for each in kernels if each not in pair)]
        saved = traffic(nodes, groups) - traffic(nodes, merged)
        if saved and not broken_rule(nodes, both.members) and not has_cycle(nodes, merged):
            raise Wrong(
                f"{pair[0].members} and {pair[1].members} could still be one group, which would "
                f"save {saved:,} bytes.",
                "Groups that only read the same value are neighbours too. A reader outside does "
                "not always make a cycle, and one merge can make another possible.",
            )
    return groups


def has_cycle(nodes: Nodes, groups: Sequence[Group]) -> bool:
    return failure_of(partial(in_order, groups, nodes)) is not None


def groupings(judge: Judge, random: Random) -> Iterator[Case]:
    # The large cases are the same under every seed, so that a rare mistake, or an answer that is
    # too slow, shows in the student's own check and not first in grading.
    for pattern in [*PATTERNS, *_large(), *(some_pattern(random, 2) for _ in range(4))]:
        nodes = nodes_for(pattern)
        yield Case(len(nodes), "these nodes", table_of(nodes), partial(judge, nodes))
    for program in map(program_for, RUNS):
        test = partial(test_run, judge, program, random.getrandbits(32))
        yield Case(IN_EXECUTOR, "this program, on sim:0", program, test)


@cache
def _large() -> list[str]:
    return [*map(partial(some_pattern, Random(0)), [3, 4, 5, 6, 7, 8] * 8)]


def test_run(judge: Judge, program: Program, seed: int, policy: Any) -> None:
    draw = np.random.default_rng(seed).normal
    feeds = {name: draw(size=x.shape).astype(x.dtype) for name, x in feeds_for(program).items()}
    with running(LEGAL):
        exe = Executor(program, "sim:0", passes=PASSES, fusion_groups=lambda x: judge(x, policy))
        found = exe.run(feeds)
    expect_close(found, Executor(program).run(feeds), "An output", LEGAL)


def traced(program: Program, **options: Any) -> Trace:
    return Executor(program, "sim:0", **options).trace(feeds_for(program))


def predictions(random: Random) -> Puzzle:
    while True:
        nodes = nodes_for(pattern := some_pattern(random, 6, NAMES[:-1]))
        if len(fusion_groups(nodes)) in (2, 3, 4) and len({x.role for x in nodes}) == 4:
            break
    program = program_for(pattern, random.choice([5, 10, 20]))
    plain, fused = traced(program, passes=[]), traced(program, passes=["lower", "fuse"])
    story = (
        "This program runs on sim:0, once op by op, and once fused by the method of part 1. Count "
        "only what its kernels read and write, and not the uploads and downloads."
    )
    questions = {
        "plain": "How many bytes of traffic are there without fusion?",
        "kernels": "How many kernels run with it, counting an op that is alone?",
        "fused": "And how many bytes of traffic are there then?",
    }
    before, after = (each.bytes_read + each.bytes_written for each in (plain, fused))
    measured = [before, sum(event.kind == "kernel" for event in fused.events), after]
    hint = "A float32 has 4 bytes. A kernel reads each input once, however many members need it."
    return Puzzle(story, program, questions, measured, hint, str(program))


def never_ending(nodes: Nodes) -> list[Group]:
    """A policy in which each elementwise op joins all the groups that it reads from."""
    groups: list[set[int]] = []
    for node in (each for each in nodes if each.role == "elementwise"):
        joined = [each for each in groups if each & set(node.reads)]
        groups = [*(each for each in groups if each not in joined), {node.number}.union(*joined)]
    return [group_of(nodes, each) for each in groups]


def bug(random: Random) -> Puzzle:
    while True:
        nodes = nodes_for(pattern := some_pattern(random, 9, [*NAMES[:5], "cumsum"]))
        stuck = (n for n in range(len(nodes)) if has_cycle(x := nodes[: n + 1], never_ending(x)))
        if 5 < (closer := next(stuck, 0)) < len(nodes) - 1:
            break
    members = never_ending(nodes[: closer + 1])[-1].members
    readers = (x.number for x in nodes if x.number not in members and set(x.reads) & set(members))
    story = (
        "Node 3 makes %v3, and so on. A faulty fusion_groups took them in order. Each elementwise "
        "op joined all the groups that it reads from, or else began one, and no group ever ended. "
        "A cumsum joined none. The pass refused the result, since it has a cycle."
    )
    questions = {
        "closer": "Which is the first node after whose joining there was a cycle?",
        "reader": "Take its group as it was just then. Which is the first node outside to read it?",
    }
    hint = "Draw each group as one box. After each node, look for a way out of its box and back in."
    program = program_for(pattern)
    return Puzzle(story, program, questions, [closer, next(readers)], hint, str(program))


LAB = Lab(
    Exercise(("fusion_groups",), partial(groupings, as_good_as_ours)),
    Exercise(("merge_neighbours",), partial(groupings, fully_merged)),
    predictions,
    bug,
)
