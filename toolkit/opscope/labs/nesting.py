"""Lab 5: the values that a block takes from around it."""

import itertools
from collections.abc import Iterator
from functools import partial
from random import Random
from typing import Any

from opscope.core.dtypes import is_bool
from opscope.executor.executor import Executor
from opscope.ir.analysis import outside_inputs
from opscope.ir.program import Block, Program, Value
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
)
from opscope.labs.pictures import Puzzle
from opscope.labs.programs import early_free, feeds_for, nested, program_of

VALUES = "a list of Values, not of their names"
IN_AN_ATTRIBUTE = [
    "%a = data() : float32[3]  %i = data() : int64[]  %c0 = data() : bool[]",
    "%y = if(%c0) { %v = getitem(%a, key=[%i:]) yield(%v) } else { yield(%a) }  fetch(%y)",
]


# Whatever the seed, the then blocks of some programs. A letter reads that feed. "?" is an `if` of
# the two items after it, and "*" a `while` that starts from the first and has the second for body.
SHAPES: list[Any] = [
    *["a", ("?", "a", "a"), ("?", "a", "b"), ("*", "a", "b")],
    *[("?", ("?", "a", "a"), "a"), ("?", "a", ("?", "a", "a"))],  # on every path, but deeper
    *[("?", ("?", "a", "b"), "a"), ("?", "a", ("?", "b", "a"))],  # in both blocks, but not always
    *[("?", ("*", "a", "b"), "b"), ("?", "a", ("*", "a", "b")), ("*", "a", ("?", "b", "b"))],
    ("?", ("?", "a", ("?", "a", "a")), "a"),
]


def shaped(shape: Any) -> Program:
    conditions: list[str] = []

    def block(shape: Any) -> tuple[str, str]:
        """Return its ops, and the value that it yields."""
        if isinstance(shape, str):
            return "", f"%{shape}"
        name, condition = f"%v{len(conditions)}" if conditions else "%y", f"%c{len(conditions)}"
        conditions.append(condition)
        (first, one), (second, other) = map(block, shape[1:])
        if shape[0] == "?":
            blocks = f"{{ {first} yield({one}) }} else {{ {second} yield({other}) }}"
            return f"{name} = if({condition}) {blocks}", name
        body = f"{second} {name}_go = constant(False) yield({name}_go, {other})"
        return f"{name} = while({condition}, {one}) as ({name}_in) {{ {body} }}", name

    text, _ = block(("?", shape, "d"))
    feeds = [f"%{name} = data() : float32[3]" for name in "abd"]
    return program_of([*feeds, *(f"{x} = data() : bool[]" for x in conditions), text, "fetch(%y)"])


def programs_for(random: Random) -> list[Program]:
    always = Random(0)
    large = [nested(always, size) for size in [1, 2, 2, 3]]
    return [*large, *map(shaped, SHAPES), *(nested(random, size) for size in [0, 1] * 2)]


def paths(program: Program) -> Iterator[dict[str, Any]]:
    """Yield feeds for every way through the program."""
    conditions = [name for name, kind in program.feeds.items() if is_bool(kind.dtype)]
    for choices in itertools.product([True, False], repeat=len(conditions)):
        yield feeds_for(program) | dict(zip(conditions, choices, strict=True))


def blocks(random: Random) -> Iterator[Case]:
    programs = programs_for(random)
    for program in [*programs, program_of(IN_AN_ATTRIBUTE)]:
        size = len(list(program.walk()))
        for op in program.walk():
            labels = ["body"] if len(op.blocks) == 1 else ["then block", "else block"]
            for label, block in zip(labels, op.blocks, strict=False):
                text = f"the {label} of the {op.name} that makes {op.results[0]}"
                yield Case(size, text, program, partial(test_block, block))
    for program in programs[:4]:
        yield Case(IN_EXECUTOR, "a run down each path", program, partial(test_runs, program))


def test_block(block: Block, function: Any) -> None:
    right = outside_inputs(block)
    arguments = {x for op in block.walk() for inner in op.blocks for x in inner.arguments}
    given = items(function(block), Value, VALUES)
    for value in (each for each in given if each not in right):
        hint = "Give only values that the block reads, and that no op inside it makes."
        if value in arguments or value in block.arguments:
            hint = "A block's arguments are defined by that block, at any depth."
        raise Wrong(f"You gave {value}, which the block does not take from outside.", hint)
    for value in (each for each in right if each not in given):
        hint = "Look inside nested blocks too: what they read, this block needs."
        if any(value in op.operands for op in block.ops):
            hint = "Every op counts, yield too. op.operands includes the values in attributes."
        raise Wrong(f"You left out {value}, so it could be freed before the block reads it.", hint)


def test_runs(program: Program, function: Any) -> None:
    hint, ours = "The executor frees whatever it is not told a block reads.", Executor(program)
    with running(hint):
        exe = Executor(program, outside_inputs=function)
        for feeds in paths(program):
            expect_close(exe.run(feeds), ours.run(feeds), "The output", hint)


def certainties(random: Random) -> Iterator[Case]:
    for program in programs_for(random):
        text = "the then block of the if that makes %y"
        yield Case(len(list(program.walk())), text, program, partial(test_certain, program))


def test_certain(program: Program, always_read: Any) -> None:
    block = program.block.ops[-2].blocks[0]
    given = {value.name for value in items(always_read(block), Value, VALUES)}
    exe, outside = Executor(program, passes=[]), {value.name for value in outside_inputs(block)}
    doubtful = set()
    for feeds in (each for each in paths(program) if each["c0"]):
        run = exe.trace(feeds)
        ops = [event.op for event in run.events if event.op and event.kind != "free"]
        read = outside & {value.name for op in ops for value in op.operands}
        doubtful |= outside - read
        if unread := sorted(given - read):
            path = listed(f"{name}={x}" for name, x in feeds.items() if isinstance(x, bool))
            hint = (
                "Only outside values count. At any depth, an if runs only one of its blocks, and "
                "a loop may make no trips."
            )
            raise Wrong(f"With {path}, the block never took %{unread[0]} from outside.", hint)
    if missed := sorted(outside - doubtful - given):
        hint = (
            "An op's own operands are always read, those of if, while and yield too. So is what "
            "both blocks of an if are sure to read, at any depth."
        )
        raise Wrong(f"You left out %{missed[0]}, which was read on every path.", hint)


def predictions(random: Random) -> Puzzle:
    program = nested(random, random.randint(2, 4))
    feeds = random.choice([each for each in paths(program) if each["c0"]])
    run = Executor(program, "sim:0", passes=[]).trace(feeds)
    path = listed(f"{name}={x}" for name, x in feeds.items() if isinstance(x, bool))
    questions = {
        "outside": "How many outside inputs has the then block of the if that makes %y?",
        "kernels": "How many kernels run? if, while, yield and constant are not kernels.",
    }
    measured = [len(outside_inputs(program.block.ops[-2].blocks[0])), run.counts["kernel"]]
    hint = "Outside inputs do not depend on the path, and include conditions. Kernels do."
    story = f"This runs with no optimising passes, and with {path}."
    return Puzzle(story, program, questions, measured, hint, str(program))


def bug(random: Random) -> Puzzle:
    while True:
        program = nested(random, random.randint(2, 3))
        exe = Executor(program, passes=[], outside_inputs=broken.top_level_only)
        if error := failure_of(partial(exe.run, feeds_for(program))):
            story = "Every condition is true, and someone's outside_inputs overlooked a value."
            return early_free(story, program, error)


LAB = Lab(
    Exercise(("outside_inputs",), blocks), Exercise(("always_read",), certainties), predictions, bug
)
