"""Lab 12: the collectives that turn one sharding into another."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from random import Random
from typing import Any, NamedTuple

import numpy as np

from opscope.dist import Mesh, Partial, Replicate, Shard, Step, from_local, reshard_steps, shard
from opscope.dist.placements import Placement, Placements
from opscope.dist.steps import checked_steps, route
from opscope.jit.static import to_static
from opscope.labs.cases import (
    IN_EXECUTOR,
    Case,
    Exercise,
    Lab,
    Wrong,
    expect_close,
    items,
    listed,
    running,
    wrong_kind,
)
from opscope.labs.pictures import Puzzle, Table
from opscope.recording.tracing import trace

R, SUM, ROWS, COLUMNS = Replicate(), Partial(), Shard(0), Shard(1)
SHAPE, ITEMSIZE = (6, 6, 6), 4  # no count of bytes needs rounding, so equal plans tie exactly
LEGAL = "Follow your steps on paper. Each must be a row of the table, and the last must reach want."
DIRECT = "Do not give a rank more than it will keep. Is there one step that makes this change?"
ORDER = (
    "A step costs less while the pieces are small. Which steps shrink them, and which grow them?"
)


@cache
def mesh_of(*shape: int) -> Mesh:
    return Mesh(np.reshape([f"sim:{n}" for n in range(math.prod(shape))], shape).tolist())


def changes() -> Iterator[tuple[Mesh, Placements, Placements]]:
    """On two mesh axes, no axis of the tensor is named by both. Then any order of steps is legal,
    and what the lab says of the order is enough to send as few bytes as our policy does."""
    for old, new in itertools.product([R, ROWS, COLUMNS, SUM, Partial("max")], repeat=2):
        yield mesh_of(3), Placements([old]), Placements([new])
    pairs = list(itertools.product([R, ROWS, COLUMNS, SUM], [R, Shard(2), SUM]))
    ends = [*itertools.product(pairs, repeat=2)]
    for have, want in dict.fromkeys([*ends, *((a[::-1], b[::-1]) for a, b in ends)]):
        yield mesh_of(2, 2), Placements(have), Placements(want)


def reshardings(random: Random) -> Iterator[Case]:
    # There are few enough changes to try them all, so the seed picks only the tensors' numbers.
    for mesh, have, want in changes():
        size = 10 * mesh.ndim + len(reshard_steps(have, want))
        text = f"float32{list(SHAPE)}, from {have} to {want}"
        picture = Table(
            ["Mesh axis", "Ranks", "Have", "Want"],
            [*zip(range(mesh.ndim), mesh.shape, have, want, strict=True)],
        )
        if have != want:  # the executor never asks for those
            yield Case(size, text, picture, partial(steps_of, mesh, SHAPE, have, want))
    for mesh, *placements in RUNS:
        picture = Table(["Tensor", "Placements"], [*zip("xwvy", placements, strict=True)])
        text = f"y = tanh(x @ w) @ v on {mesh}, where the program asks for these placements"
        yield Case(
            IN_EXECUTOR, text, picture, partial(test_run, mesh, placements, random.getrandbits(32))
        )


def bytes_sent(mesh: Mesh, shape: Sequence[int], have: Any, want: Any, policy: Any) -> list[int]:
    """By each rank, in each step."""
    hops = route(mesh.sharding(have), mesh.sharding(want), policy)
    return [hop.bytes_sent(shape, ITEMSIZE) for hop in hops]


def legal_steps(rank: int, policy: Any, have: Placements, want: Placements) -> list[Step]:
    answer = policy(list(have), list(want))
    if not isinstance(answer, Iterable) or isinstance(answer, str | Mapping | Step):
        raise wrong_kind(answer, "a list of steps, even if there is only one")
    with running(LEGAL):
        steps = checked_steps(lambda *_: list(answer), have, want)
    for step in steps:
        if isinstance(step.to, Shard) and step.to.dim not in range(rank):
            hint = "Every tensor here has the axes 0 and 1, and any that have or want names."
            raise Wrong(f"It gave {step}, but this tensor's axes are 0 to {rank - 1}.", hint)
    return steps


def steps_of(
    mesh: Mesh, shape: Sequence[int], have: Placements, want: Placements, policy: Any
) -> None:
    steps = legal_steps(len(shape), policy, have, want)
    sent = bytes_sent(mesh, shape, have, want, lambda *_: steps)
    if sum(sent) > (enough := sum(bytes_sent(mesh, shape, have, want, reshard_steps))):
        told = listed(f"{step} ({size} bytes)" for step, size in zip(steps, sent, strict=True))
        is_order = sorted(map(str, steps)) == sorted(map(str, reshard_steps(have, want)))
        raise Wrong(
            f"Your steps are {told}. Each rank sends {sum(sent)} bytes, and {enough} will do.",
            ORDER if is_order else DIRECT,
        )


# A mesh, and the placements of x, w, v and the result.
RUNS: list[tuple[Any, ...]] = [
    (mesh_of(3), [COLUMNS], [ROWS], [COLUMNS], [ROWS]),
    (mesh_of(3), [ROWS], [ROWS], [R], [R]),
    (mesh_of(2, 2), [ROWS, R], [R, COLUMNS], [R, ROWS], [R, COLUMNS]),
]


def two_layers(x: Any, w: Any, v: Any, placements: Any) -> Any:
    return (np.tanh(x @ w) @ v).reshard(placements)


def test_run(mesh: Mesh, placements: Sequence[Any], seed: int, policy: Any) -> None:
    draw = np.random.default_rng(seed).normal
    x, w, v = (draw(size=shape) for shape in [(5, 4), (4, 7), (7, 5)])  # the pieces are uneven
    tensors = map(shard, (x, w, v), itertools.repeat(mesh), placements)
    with running(LEGAL):
        static = to_static(
            lambda x, w, v: two_layers(x, w, v, placements[-1]),
            reshard_steps=partial(legal_steps, 2, policy),
        )
        found = static(*tensors).numpy()
    expect_close([found], [np.tanh(x @ w) @ v], "y", LEGAL)


# How a layer wants its input, and how it gives its result.
SPLITS: dict[str, tuple[Placement, Placement]] = {
    "batch": (ROWS, ROWS),
    "columns": (R, COLUMNS),
    "rows": (COLUMNS, SUM),
}


class Network(NamedTuple):
    batch: int
    widths: list[int]
    ranks: int
    best: int | None = None
    """The fewest bytes that will do, if there are too many plans to try."""


def some_network(random: Random, layers: int) -> Network:
    widths = [random.choice([8, 16, 24, 32, 48, 64, 128]) for _ in range(layers + 1)]
    return Network(random.choice([8, 16, 32, 64]), widths, random.choice([2, 4, 8]))


# Whatever the seed, so that a rare mistake shows in the student's own check and not in grading.
NETWORKS = [
    *map(partial(some_network, Random(0)), [1, 2, 3, 4] * 25),
    Network(64, [16, 48, 16, 128], 4),  # looking one layer ahead is not enough
    Network(64, [16, 48, 24, 96, 32], 2),  # nor are two
    Network(32, [16, 64, 64, 256, 16, 16, 128, 8, 512, 32, 32, 8, 8, 64, 128, 256, 16], 4, 47_040),
    Network(64, [256, 8, 128, 128, 32, 512, 512, 64, 16, 16, 256, 64, 8, 128, 32, 256], 2, 138_752),
]


@cache
def change_cost(ranks: int, shape: tuple[int, int], have: Placement, want: Placement) -> int:
    return sum(bytes_sent(mesh_of(ranks), shape, [have], [want], reshard_steps))


def plan_cost(batch: int, widths: Sequence[int], ranks: int, plan: Sequence[str]) -> int:
    now: Placement = ROWS
    total = 0
    for split, shape in zip(plan, itertools.pairwise(widths), strict=True):
        wanted, result = SPLITS[split]
        total += change_cost(ranks, (batch, shape[0]), now, wanted)
        total += change_cost(ranks, shape, ROWS, R) if split == "batch" else 0
        now = result
    return total + change_cost(ranks, (batch, widths[-1]), now, ROWS)


def networks(random: Random) -> Iterator[Case]:
    for batch, widths, ranks, best in [*NETWORKS, *(some_network(random, 1) for _ in range(6))]:
        rows = [[n, [batch, a], [a, b]] for n, (a, b) in enumerate(itertools.pairwise(widths))]
        text = f"batch={batch}, widths={widths}, ranks={ranks}"
        test = partial(test_plan, batch, widths, ranks, best)
        yield Case(len(widths), text, Table(["Layer", "Input", "Weight"], rows), test)


def test_plan(batch: int, widths: list[int], ranks: int, best: int | None, choose: Any) -> None:
    layers, answer = len(widths) - 1, choose(batch, widths[:], ranks)
    wanted = (
        f"a list with one of {listed(map(repr, SPLITS))} for each layer, and here that is {layers}"
    )
    plan = items(answer, str, wanted, ordered=True)
    if len(plan) != layers or not set(plan) <= set(SPLITS):
        raise wrong_kind(answer, wanted)
    cost = partial(plan_cost, batch, widths, ranks)
    enough = min(map(cost, itertools.product(SPLITS, repeat=layers))) if best is None else best
    if cost(plan) > enough:
        raise Wrong(
            f"With {plan} each rank sends {cost(plan):,} bytes, and {enough:,} will do.",
            "If your own count differs, price the weights and the first and last change again. If "
            "it agrees: the cheapest way through one layer may leave the next a costly start.",
        )


def predictions(random: Random) -> Puzzle:
    ranks = random.randint(2, 4)
    mesh, last = mesh_of(ranks), random.choice([R, ROWS])
    n, m, out = (ranks * random.randint(1, 4) for _ in range(3))
    k = random.choice([size for size in range(7, 20) if size % ranks])
    given = {"x": ((n, k), COLUMNS), "w": ((k, m), ROWS), "v": ((m, out), COLUMNS)}
    x, w, v = (shard(np.ones(shape, "float32"), mesh, [at]) for shape, at in given.values())
    events = trace(two_layers, x, w, v, [last]).events
    story = (
        f"A mesh has one axis of {ranks} ranks. On these float32 tensors it runs "
        f"y = np.tanh(x @ w) @ v, and then y.reshard([{last}]). That takes two collectives."
    )
    rows = [[name, list(shape), [at]] for name, (shape, at) in given.items()]
    questions = {
        "piece": "How many bytes of x does the last rank hold?",
        "first": "How many bytes does each rank send in the first collective?",
        "second": "And in the second?",
    }
    measured = [x.local(ranks - 1).nbytes, *(e.nbytes for e in events if e.kind == "collective")]
    hint = "Write down each value's shape and placement. A float32 has 4 bytes, and N is the whole."
    return Puzzle(story, Table(["Tensor", "Shape", "Placements"], rows), questions, measured, hint)


# `p` is the value before, and `q` another that has a sum pending.
LINEAR: dict[str, Callable[[Any, Any], Any]] = {
    "{p} * 2": lambda p, q: p * 2,
    "-{p}": lambda p, q: -p,
    "{p} + q": lambda p, q: p + q,
    "q - {p}": lambda p, q: q - p,
}
NOT_LINEAR: dict[str, Callable[[Any, Any], Any]] = {
    "{p} + 2": lambda p, q: p + 2,
    "5 - {p}": lambda p, q: 5 - p,
    "{p} * q": lambda p, q: p * q,
    "abs({p})": lambda p, q: abs(p),
    "maximum({p}, 0)": lambda p, q: np.maximum(p, 0),
}


def bug(random: Random) -> Puzzle:
    while True:
        terms, others = (np.array(random.sample(range(-4, 7), 3)) for _ in range(2))
        p, q = (from_local(list(each), mesh_of(3), [SUM]) for each in (terms, others))
        texts = random.sample([*LINEAR], 4) + random.sample([*NOT_LINEAR], 2)
        random.shuffle(texts)
        rows, wrong = [["q", *others], ["a", *terms]], []
        for text, (before, name) in zip(texts, itertools.pairwise("abcdefg"), strict=True):
            op = (LINEAR | NOT_LINEAR)[text]
            p, terms = op(p, q), op(terms, others)
            rows.append([f"{name} = {text.format(p=before)}", *terms])
            wrong += [(name, p.item())] * int(p.item() != terms.sum())
        if wrong and wrong[0][0] != "b":
            break
    story = (
        "The numbers q and a are Partial() on three ranks. A faulty framework never reduced "
        "anything: each rank ran every op on its own terms, and called the result Partial() too."
    )
    questions = {
        "first_wrong": "Which is the first value that stands for a wrong number? Give its letter.",
        "should_be": "Which number should that value stand for?",
    }
    hint = "Add up each row, and do the same ops on those sums, as one device would."
    picture = Table(["Value", "Rank 0", "Rank 1", "Rank 2"], rows)
    return Puzzle(story, picture, questions, wrong[0], hint)


LAB = Lab(
    Exercise(("reshard_steps",), reshardings),
    Exercise(("choose_splits",), networks),
    predictions,
    bug,
)
