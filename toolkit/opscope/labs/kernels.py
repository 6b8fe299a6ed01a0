"""Lab 2: choosing a kernel."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from random import Random
from typing import Any

import numpy as np

from opscope.core.layout import Layout
from opscope.core.place import Place
from opscope.dispatch import KernelKey, choose_kernel, prepare
from opscope.eager.tensors import tensor
from opscope.executor.executor import Executor
from opscope.ir.program import Program
from opscope.ir.types import Type
from opscope.labs.cases import IN_EXECUTOR, Case, Exercise, Lab, Wrong, expect_close, running
from opscope.labs.pictures import Puzzle, Table
from opscope.labs.programs import UNARY, feeds_for, program_of, steps_of
from opscope.recording.tracing import trace

SINGLE, DOUBLE = np.dtype("float32"), np.dtype("float64")
USABLE = [
    KernelKey(backend, layout, SINGLE)
    for backend in ("sim", "cpu")
    for layout in (Layout.ROW_MAJOR, Layout.ANY)
]
TRAPS = [
    KernelKey("sim", Layout.ROW_MAJOR, DOUBLE),
    KernelKey("cpu", Layout.ANY, DOUBLE),
    KernelKey("cuda", Layout.ANY, SINGLE),
    KernelKey("sim", Layout.CHANNELS_LAST, SINGLE),
]
MLP = [
    "%x = data() : float32[2, 4]",
    "%w = parameter() : float32[4, 8]",
    "%v = parameter() : float32[8, 2]",
    "%h = matmul(%x, %w)  %a = erf(%h)  %y = matmul(%a, %v)  fetch(%y)",
]


def registries(random: Random) -> Iterator[Case]:
    for size in range(len(USABLE + TRAPS) + 1):
        for keys in itertools.combinations(USABLE + TRAPS, size):
            available = random.sample(keys, size)
            for expected in USABLE[:3]:
                rows = [("expected", *expected), *(("available", *key) for key in available)]
                picture = Table(["", "backend", "layout", "dtype"], rows)
                yield Case(size, "these keys", picture, partial(test_key, expected, available))
    yield Case(IN_EXECUTOR, "an MLP on sim:0, which has no erf", program_of(MLP), test_mlp)


def usable(key: Any, expected: KernelKey, available: Sequence[KernelKey]) -> KernelKey | None:
    """Return the answer as a key, if it can run at all."""
    if key is None:
        if choose_kernel(expected, available) is None:
            return None
        hint = "A kernel for any layout will do, and so will one on the cpu."
        raise Wrong("You gave None, but one of these kernels would work.", hint)
    found = next((x for x in available if isinstance(key, tuple | list) and x == tuple(key)), None)
    if found is None:
        hint = "Return one of the available keys, or None if none will do."
        raise Wrong(f"You gave {key!r:.200}, which is not available.", hint)
    if found.dtype != expected.dtype:
        hint = "Never fall back to another dtype: it would change the results. None is allowed."
    elif found.backend not in (expected.backend, "cpu"):
        hint = "Only the expected backend and the cpu are sure to exist in this run."
    elif found.layout not in (expected.layout, Layout.ANY):
        hint = "The layout must be the expected one, or any."
    else:
        return found
    raise Wrong(f"You chose {found} for {expected}.", hint)


def test_key(expected: KernelKey, available: list[KernelKey], choose: Any) -> None:
    inputs = [Type(SINGLE, (4,), Place(expected.backend))]
    key = usable(choose(expected, dict.fromkeys(available).keys(), inputs), expected, available)
    if key != (best := choose_kernel(expected, available)):
        hint = "Staying on the device matters most. On one backend, the exact layout beats any."
        raise Wrong(f"You chose {key}, but {best} is better.", hint)


def test_mlp(choose: Any) -> None:
    program, hint = program_of(MLP), "A real op has keys for many dtypes, and erf only for the cpu."
    with running(hint):
        got = Executor(program, "sim:0", choose_kernel=choose).run(feeds_for(program))
    expect_close(got, Executor(program).run(feeds_for(program)), "The output", hint)


# Whatever the seed: the elements of the inputs on one backend, and of those on the other. The side
# with more bytes has in turn more inputs or fewer, and the largest input or not.
SIDES = [
    ([1], []),
    ([2], [1]),
    ([9], [1, 1]),
    ([2, 2], [3]),
    ([3, 4], [1, 5]),
    ([3, 3], [4, 1, 1, 1]),
]


def placements(random: Random) -> Iterator[Case]:
    def case(sizes: list[tuple[int, str]], expected: KernelKey, available: list[KernelKey]) -> Case:
        inputs = [Type(SINGLE, (size,), Place(backend)) for size, backend in sizes]
        rows: list[Any] = [("input", f"{each}, {each.nbytes} bytes") for each in inputs]
        rows += [("expected", expected), *(("available", key) for key in available)]
        test = partial(test_bytes, inputs, expected, available)
        return Case(len(rows), "these inputs and keys", Table(["", ""], rows), test)

    for backends in ("cpu", "sim"), ("sim", "cpu"):
        for sides in SIDES:
            sizes = [(size, at) for side, at in zip(sides, backends, strict=True) for size in side]
            yield case(sizes, USABLE[0], USABLE[::2])
            yield case(sizes[::-1], USABLE[0], USABLE[::-2])
        for keys in itertools.combinations(USABLE + TRAPS, 2):
            yield case([(1, backends[0])], USABLE[0], list(keys))
        yield case([(1, backends[0])], USABLE[2], USABLE[::2])  # a run on the cpu has no sim
    for size in [1, 2, 3] * 4:
        sizes = [(random.choice([1, 2, 50]), random.choice(["cpu", "sim"])) for _ in range(size)]
        yield case(sizes, USABLE[0], random.sample(USABLE + TRAPS, 5))
    yield Case(IN_EXECUTOR, "an MLP on sim:0, which has no erf", program_of(MLP), test_mlp)


def bytes_moved(inputs: list[Type], backend: str) -> int:
    """Run a real op there, and read the trace."""
    data = [tensor(np.zeros(each.size or 0, SINGLE), place=str(each.place)) for each in inputs]
    return trace(prepare("concatenate", data, place=backend).run).bytes_moved


def test_bytes(
    inputs: list[Type], expected: KernelKey, available: list[KernelKey], choose: Any
) -> None:
    answer = choose(expected, dict.fromkeys(available).keys(), list(inputs))
    if (key := usable(answer, expected, available)) is None:
        return
    rivals = (x for x in available if x.backend != key.backend and choose_kernel(expected, [x]))
    for rival in rivals:
        moved, fewer = (bytes_moved(inputs, each.backend) for each in (key, rival))
        if fewer < moved:
            hint = "Count bytes, not inputs. Add up all that are not on the kernel's backend."
            raise Wrong(f"Your {key} moved {moved} bytes, and {rival} only {fewer}.", hint)


def chain(random: Random, host_ops: int) -> Program:
    ops = random.choices(UNARY[:3], k=6 - host_ops) + ["erf"] * host_ops
    random.shuffle(ops)
    lines = [f"%v{i + 1} = {op}(%v{i})" for i, op in enumerate(ops)]
    return program_of([f"%v0 = data() : float32[{random.randint(2, 60)}]", *lines, "fetch(%v6)"])


def predictions(random: Random) -> Puzzle:
    program = chain(random, random.randint(1, 3))
    run = Executor(program, "sim:0", passes=[]).trace(feeds_for(program))
    story = "This runs on sim:0, which has no erf. The feed and the output are NumPy arrays."
    questions = {"copies": "How many copies are made?", "bytes": "How many bytes change place?"}
    hint = "Write each op's place beside it. The feed starts on the cpu, and the output ends there."
    return Puzzle(story, program, questions, [run.copies, run.bytes_moved], hint)


def bug(random: Random) -> Puzzle:
    program = chain(random, 1)
    ops = [op for op in program.block.ops if op.name in (*UNARY, "erf")]
    victim = random.choice([op for op in ops if op.name != "erf"])
    turns = iter(ops)

    def homesick(expected: KernelKey, available: Any, inputs: Any) -> KernelKey | None:
        backend = "cpu" if next(turns) is victim else expected.backend
        return choose_kernel(expected._replace(backend=backend), available)

    run = Executor(program, "sim:0", passes=[], choose_kernel=homesick).trace(feeds_for(program))
    healthy = Executor(program, "sim:0", passes=[]).trace(feeds_for(program))
    step = [event.step for event in run.events if event.kind == "kernel"][ops.index(victim)]
    questions = {
        "step": "At which step did a kernel run on the cpu without need?",
        "bytes": "How many bytes would the whole run have moved without that mistake?",
    }
    hint = "One op had no choice. Then redo the moves with the other one on sim:0."
    story = "Someone's choose_kernel strayed from the usual order, once."
    return Puzzle(story, program, questions, [step, healthy.bytes_moved], hint, steps_of(run))


LAB = Lab(
    Exercise(("choose_kernel",), registries),
    Exercise(("cheapest_kernel",), placements),
    predictions,
    bug,
)
