"""Lab 8: which buffers must stay between forward and backward."""

import itertools
from collections.abc import Iterator
from functools import partial
from random import Random
from typing import Any

import numpy as np

from opscope.core.dtypes import is_float
from opscope.executor.executor import Executor
from opscope.ir.program import Program
from opscope.jit.preparing import ProgramPair
from opscope.jit.static import to_static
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
from opscope.labs.names import leaves, results
from opscope.labs.pictures import Puzzle
from opscope.labs.programs import call, feeds_for, program_of, steps_of

NEEDED = (
    "One data read, at any depth, is enough to keep a value, even if other slots want its shape."
)
BRANCH = [
    "%x = data() : float64[?]  %c = data() : bool[]  %e = sin(%x)",
    "%y = if(%c) { %p = multiply(%e, %e) %s = sin(%e) %q = add(%p, %s) yield(%q) }",
    "else { yield(%x) }  fetch(%y)",
]


def chain(random: Random, size: int) -> Program:
    """Sizes are open, so backward must ask for shapes in order to undo broadcasting."""
    lines = ["%v0 = data() : float64[?]"]
    for i in range(size):
        op = random.choice(["add", "multiply", "sin", "tanh"] if i else ["add", "multiply"])
        if op in ("add", "multiply"):
            lines += [f"%w{i} = data() : float64[?]", f"%v{i + 1} = {op}(%v{i}, %w{i})"]
        else:
            lines.append(f"%v{i + 1} = {op}(%v{i})")
    return program_of([*lines, f"fetch(%v{size})"])


def halves(program: Program) -> ProgramPair:
    pair: ProgramPair = to_static(program).halves(**leaves(program))
    return pair


def trainings(random: Random) -> Iterator[Case]:
    always = Random(0)
    constant = [*(chain(always, size) for size in [1, 2, 3, 4] * 3), program_of(BRANCH)]
    for program in [*constant, chain(random, 1)]:
        text = "these two programs. Solid wires must keep data, and dashed ones only a shape"
        yield Case(len(list(program.walk())), text, halves(program), partial(test_keeps, program))


def finite_differences(program: Program, step: float = 1e-6) -> list[Any]:
    exe, feeds = Executor(program), feeds_for(program)

    def slope(name: str, nudge: Any) -> Any:
        up, down = (exe.run(feeds | {name: feeds[name] + x})[0].sum() for x in (nudge, -nudge))
        return (up - down) / (2 * step)

    floats = {name: x for name, x in feeds.items() if is_float(x.dtype)}
    return [[slope(name, row) for row in step * np.eye(x.size)] for name, x in floats.items()]


def bytes_between(program: Program, **policy: Any) -> tuple[int, list[str]]:
    """Run forward, and weigh what it leaves in its scope."""
    function = to_static(program, **policy)
    outputs = function(**leaves(program))
    [scope] = function.pool
    held = {name: x.value for name, x in scope.local_vars().items() if x.has_buffer}
    del outputs  # until here they kept the scope from being swept
    return sum(getattr(each, "nbytes", 0) for each in held.values()), sorted(held)


def test_keeps(program: Program, backward_keeps: Any) -> None:
    def watched(backward: Program) -> list[str]:
        names = items(backward_keeps(backward), str, "the names of some kwargs, as strings")
        if not set(names) <= set(backward.feeds):
            raise wrong_kind(names, f"some of the kwargs, which here are {listed(backward.feeds)}")
        return names

    with running(NEEDED):
        gradients = results(program, backward_keeps=watched)[1:]
        used, held = bytes_between(program, backward_keeps=watched)
    expect_close(gradients, finite_differences(program), "A gradient", NEEDED)
    budget, needed = bytes_between(program)
    if used > budget:
        spare = listed(name for name in held if name not in needed)
        hint = f"Backward reads only the shape of {spare}, and a shape stays without its buffer."
        raise Wrong(f"Forward left {used} bytes for backward, and {budget} is enough.", hint)


# Whatever the seed: a product behind another, one behind each operand, and a long way back.
PRODUCTS = [
    "%x = data() : float32[3, 3]  %a = sin(%x)  %m = matmul(%a, %x)  %n = matmul(%m, %x)",
    "%s = add(%m, %n)  %b = sin(%n)  %c = cos(%b)  %d = sin(%c)  %e = cos(%d)  %f = sin(%e)",
    "%g = multiply(%f, %s)  fetch(%g)",
]


def checkpoints(random: Random) -> Iterator[Case]:
    def case(program: Program, needed: list[str]) -> Case:
        size, text = (
            len(program.block.ops),
            f"this program, of which backward needs {listed(needed)}",
        )
        return Case(size, text, program, partial(test_checkpoints, program, needed))

    always = Random(0)
    for draw, size in [*itertools.product([always], [1, 2, 3, 4, 6, 8] * 8), *[(random, 2)] * 4]:
        lines, visible = ["%x = data() : float32[3, 3]"], ["%x"]
        for i in range(size):
            costly = f"matmul({visible[-1]}, {draw.choice(visible)})"
            lines.append(f"%v{i} = {costly if draw.random() < 0.4 else call(draw, visible[-2:])}")
            visible.append(f"%v{i}")
        program = program_of([*lines, f"fetch({visible[-1]})"])
        needed = sorted(x[1:] for x in draw.sample(visible[1:], draw.randint(1, size)))
        yield case(program, needed)
    for needed in ["a"], ["m"], ["s"], ["f"], ["g"], ["m", "n", "s"]:
        yield case(program_of(PRODUCTS), needed)


def out_of_reach(program: Program, needed: list[str], kept: set[str]) -> list[str]:
    known = kept | set(program.feeds)
    for op in program.block.ops:
        if op.name != "matmul" and all(value.name in known for value in op.operands):
            known |= {value.name for value in op.results}
    return [name for name in needed if name not in known]


def test_checkpoints(program: Program, needed: list[str], choose: Any) -> None:
    kept = set(items(choose(program.copy(), list(needed)), str, "the names of some values"))
    if lost := out_of_reach(program, needed, kept):
        hint = "Walk back from each needed value. A matmul on the way cannot be run again."
        raise Wrong(f"From {listed(sorted(kept))}, {lost[0]} cannot be had without a matmul.", hint)
    for name in sorted(kept):
        if not out_of_reach(program, needed, kept - {name}):
            hint = "Feeds are there for free, and so is all that cheap ops make of what you keep."
            raise Wrong(f"You keep {name}, and could do without it.", hint)


def predictions(random: Random) -> Puzzle:
    program = chain(random, random.randint(4, 7))
    pair = halves(program)
    questions = {
        "kept": "How many kwargs, apart from output_grad_0, need their data kept?",
        "shapes": "How many need only their shape?",
    }
    story = "Here are a program and its backward. The kwarg output_grad_0 comes from the caller."
    hint = "The last slot of an op whose name ends in _like reads only a shape."
    measured = [len(pair.kept), len(pair.no_need_buffers)]
    return Puzzle(story, program, questions, measured, hint, str(pair.backward))


def bug(random: Random) -> Puzzle:
    while True:
        program = chain(random, random.randint(3, 5))
        if error := failure_of(partial(results, program, backward_keeps=broken.shape_read_wins)):
            break
    backward = halves(program).backward
    lost = set(halves(program).kept) - set(broken.shape_read_wins(backward))
    questions = {
        "value": "Which kwarg had lost its buffer when backward failed?",
        "others": "How many other kwargs lost a buffer that backward would have read later?",
    }
    story = "This backward_keeps drops each value that some slot reads for its shape alone."
    measured = [str(error).split()[0].removeprefix("%"), len(lost) - 1]
    listing = f"{backward}\n\n{steps_of(error.trace)}"
    return Puzzle(story, program, questions, measured, NEEDED, listing)


LAB = Lab(
    Exercise(("backward_keeps",), trainings),
    Exercise(("checkpoints",), checkpoints),
    predictions,
    bug,
)
