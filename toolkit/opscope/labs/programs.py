"""Small seeded programs for cases and puzzles. Nothing here uses a global random generator."""

import itertools
import re
from random import Random
from typing import Any

import numpy as np

from opscope.core.errors import OpscopeError
from opscope.formats.text import parse
from opscope.ir.opdef import Kind
from opscope.ir.printer import brief_text
from opscope.ir.program import Program
from opscope.labs.pictures import Puzzle
from opscope.recording.trace import Trace

UNARY = ("tanh", "sin", "cos", "exp")
BINARY = ("add", "multiply", "subtract")


def program_of(lines: list[str]) -> Program:
    program = parse("\n".join(lines))
    for op in program.block.ops:
        if op.kind is Kind.PARAMETER:
            program.parameters[op.results[0].name] = sample(op.results[0].type)
    return program


def sample(kind: Any) -> Any:
    """Return an array of this type, with 3 for each open size. A condition is true."""
    shape = [3 if size is None else size for size in kind.shape]
    return np.linspace(0.1, 0.9, int(np.prod(shape))).reshape(shape).astype(kind.dtype)


def feeds_for(program: Program) -> dict[str, Any]:
    return {name: sample(kind) for name, kind in program.feeds.items()}


def call(random: Random, visible: list[str]) -> str:
    if random.random() < 0.5:
        return f"{random.choice(UNARY[:3])}({random.choice(visible)})"
    return f"{random.choice(BINARY)}({random.choice(visible)}, {random.choice(visible)})"


def branching(random: Random, size: int) -> Program:
    """Return a flat program in which values have several readers that need not wait in line."""
    lines, visible = [f"%x = data() : float32[{random.randint(2, 40)}]", "%t = exp(%x)"], ["%t"]
    for number in range(size):
        lines.append(f"%v{number} = {call(random, visible)}")
        visible.append(f"%v{number}")
    unread = [name for name in visible if len(re.findall(rf"{name}\b", " ".join(lines))) == 1]
    return program_of([*lines, f"fetch({', '.join(unread)})"])


def nested(random: Random, constructs: int) -> Program:
    """Return one `if` with that many `if` and `while` inside. Each condition is a new feed."""
    numbers, conditions = itertools.count(), ["%c0"]

    def block(visible: list[str], left: int) -> tuple[list[str], str]:
        lines, visible = [], list(visible)
        while left:
            inside = random.randint(0, left - 1)
            left -= inside + 1
            conditions.append(f"%c{len(conditions)}")
            name = f"%v{next(numbers)}"
            lines += random.choice([branch, loop])(name, conditions[-1], visible, inside)
            visible.append(name)
        name = f"%v{next(numbers)}"
        return [*lines, f"{name} = {call(random, visible)}"], name

    def branch(name: str, condition: str, visible: list[str], left: int) -> list[str]:
        lines, result = block(visible, left)
        other, passed = block(visible, 0) if random.random() < 0.6 else ([], random.choice(visible))
        then = [f"{name} = if({condition}) {{", *lines, f"yield({result})"]
        return [*then, "} else {", *other, f"yield({passed})", "}"]

    def loop(name: str, condition: str, visible: list[str], left: int) -> list[str]:
        head = f"{name} = while({condition}, {random.choice(visible)}) as ({name}_in) {{"
        lines, result = block([*visible, *[f"{name}_in"] * 3], left)
        return [head, *lines, f"{name}_go = constant(False)", f"yield({name}_go, {result})", "}"]

    body = branch("%y", "%c0", ["%a", "%b", "%d"], constructs)
    feeds = [f"%{name} = data() : float32[3]" for name in "abd"]
    feeds += [f"{name} = data() : bool[]" for name in conditions]
    random.shuffle(feeds)
    return program_of([*feeds, *body, "fetch(%y)"])


def steps_of(trace: Trace) -> str:
    """Return a trace as text, without the error's own explanation."""
    lines = trace.table().splitlines()
    last = trace.events[-1]
    if last.kind == "error":
        lines[-1] = f"{last.step:4}  error      The run failed here."
    return "\n".join(lines)


def early_free(story: str, program: Program, error: OpscopeError) -> Puzzle:
    found = re.search(r"%(\S+) was freed at step (\d+)", str(error))
    assert found is not None
    questions = {
        "value": "Which value did the failing instruction find empty? Give its first such input.",
        "step": "At which step was that value freed?",
    }
    hint = "Find the instructions that have not run yet, and look for their inputs among the frees."
    running = brief_text(error.trace.events[-1].op)
    listing = f"{program}\n\n{steps_of(error.trace)} It was running {running}."
    return Puzzle(story, program, questions, [found[1], int(found[2])], hint, listing)
