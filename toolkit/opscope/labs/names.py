"""Lab 7: one name for each value, in two programs that meet by name."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from opscope.autodiff.naming import Names, unify_names
from opscope.core.dtypes import is_float
from opscope.core.errors import OpscopeError
from opscope.eager.tensors import tensor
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
    items,
    listed,
    running,
    wrong_kind,
)
from opscope.labs.pictures import Puzzle, Table
from opscope.labs.programs import feeds_for, program_of
from opscope.scope.scope import Scope

FOLLOW = "Backward takes forward's values by name, so each of its kwargs must follow the renames."


def twins(random: Random, size: int) -> Program:
    """Return a product of factors, of which some are equal. CSE merges those."""
    ops = random.choices(["exp", "tanh", "sin"], k=size - 1)
    ops.insert(random.randrange(size), random.choice(ops))
    lines = [f"%f{i} = {op}(%x)" for i, op in enumerate(ops)]
    lines += [f"%p{i} = multiply(%{'p' if i > 1 else 'f'}{i - 1}, %f{i})" for i in range(1, size)]
    also = f", %f{random.randrange(size)}" * (random.random() < 0.5)
    return program_of(["%x = data() : float64[3]", *lines, f"fetch(%p{size - 1}{also})"])


def leaves(program: Program) -> dict[str, Any]:
    feeds = feeds_for(program).items()
    return {name: tensor(x, requires_grad=is_float(x.dtype)) for name, x in feeds}


def results(program: Program, **policy: Any) -> list[Any]:
    """Return the outputs, and then the gradients of their sum."""
    feeds = leaves(program)
    outputs = to_static(program, **policy)(**feeds)
    sum((each.sum() for each in outputs[1:]), outputs[0].sum()).backward()
    return [x.numpy() for x in [*outputs, *(x.grad for x in feeds.values() if x.requires_grad)]]


def before_unifying(program: Program) -> ProgramPair:
    seen: list[Program] = []

    def watched(forward: Program, backward: Program) -> dict[str, str]:
        seen.extend([forward.copy(), backward.copy()])
        return unify_names(forward, backward)

    pair: ProgramPair = to_static(program, unify_names=watched).halves(**leaves(program))
    kept = [name for name in seen[1].feeds if name not in pair.output_grads]
    forward, backward = seen
    return replace(
        pair, forward=forward, backward=backward, renames={}, kept=kept, no_need_buffers=[]
    )


def merged(random: Random) -> Iterator[Case]:
    # Both inputs of an add have one gradient, so here it is backward that has a name too many.
    shared = ["%x = data() : float64[3]  %y = data() : float64[3]  %s = add(%x, %y)"]
    always = Random(0)
    programs = [*(twins(always, size) for size in [2, 3, 4, 5] * 2), twins(random, 2)]
    for program in [*programs, program_of([*shared, "%e = exp(%s)  fetch(%e)"])]:
        pair, text = before_unifying(program), "these two programs, as you were given them"
        yield Case(len(program.block.ops), text, pair, partial(test_names, program, pair))


def test_names(program: Program, pair: ProgramPair, unify: Any) -> None:
    forward, backward = pair.forward.copy(), pair.backward.copy()
    renames = unify(forward, backward)
    if not isinstance(renames, Mapping):
        raise wrong_kind(renames, "a dict from each old name to its new one")
    if fed := [name for name in (*pair.forward.feeds, *pair.output_grads) if name in renames]:
        hint = "The caller feeds it by that name. An input's own name is the first of its names."
        raise Wrong(f"You renamed the input {fed[0]}.", hint)
    exported = set()
    for half in (forward, backward):
        names = Names(half)
        for value in names.named_values():
            if not names.has_only_one_name(value):
                what = f"In {half.name}, {value} is still named {listed(names.all_names(value))}."
                raise Wrong(what, "Leave one name for each value, in forward and in backward too.")
            exported |= set(names.all_names(value) if half is forward else ())
        if half is forward and (lost := set(backward.feeds) - exported - set(pair.output_grads)):
            raise Wrong(f"Backward takes {listed(sorted(lost))}, which forward lacks.", FOLLOW)
    hint = "The caller learns the new names from your dict, so it must hold every change."
    with running(hint):
        got = results(program, unify_names=unify)
    expect_close(got, results(program), "An output or gradient", FOLLOW)


def shuffles(random: Random) -> Iterator[Case]:
    # Each is the new names of a, b, c and so on. Whatever the seed, there is every way for up to
    # four names, and then three cycles, one long cycle, long chains, and a cycle beside a chain.
    small = (x for size in range(1, 5) for x in itertools.permutations("abcd"[:size] + "z", size))
    large = ["badcfe", "bcdefa", "fabcde", "bcdefz", "zabcde", "bcaefz", "bcaefd"]
    for new in [*small, *large, *(random.sample("abcdez", 5) for _ in range(4))]:
        size, renames = len(new), dict(zip("abcdef", new, strict=False))
        picture = Table(["old name", "new name"], list(renames.items()))
        yield Case(size, "these renames", picture, partial(test_steps, renames))


def test_steps(renames: dict[str, str], rename_order: Any) -> None:
    scope, wanted = Scope(), "a list of (old, new) pairs"
    variables = {new: scope.var(old) for old, new in renames.items()}
    for step in items(rename_order(dict(renames)), tuple | list, wanted, ordered=True):
        if len(items(step, str, wanted)) != 2:
            raise wrong_kind(step, wanted)
        if step[1] not in {*renames, *variables, "spare"}:
            raise Wrong(f"You used the name {step[1]}.", "The only extra name allowed is spare.")
        try:
            scope.rename(*step)
        except OpscopeError as error:
            hint = "Move a variable only to a free name. If none is free, a cycle needs the spare."
            raise Wrong(f"At your step {tuple(step)}: {error}", hint) from None
    for new, variable in variables.items():
        if scope.find_var(new) is not variable:
            hint = "Follow each variable through your steps. One in spare must move on from there."
            raise Wrong(f"In the end, {new} does not name the variable that it should.", hint)


def predictions(random: Random) -> Puzzle:
    program = twins(random, random.randint(4, 7))
    pair = to_static(program).halves(**leaves(program))
    questions = {
        "renames": "How many names disappear?",
        "kwargs": "How many kwargs has backward afterwards?",
    }
    hint = "Count the names of each value: all but one go, and their kwargs merge."
    story = "These are the two programs after CSE, just before the built-in unify_names."
    measured = [len(pair.renames), len(pair.backward.feeds)]
    return Puzzle(story, before_unifying(program), questions, measured, hint)


def bug(random: Random) -> Puzzle:
    while True:
        pair = before_unifying(twins(random, random.randint(3, 5)))
        text = f"# forward, before the renaming\n{pair.forward}"
        renames = broken.rename_forward_only(pair.forward, pair.backward)
        if lost := [name for name in pair.backward.feeds if name in renames]:
            break
    questions = {
        "kwarg": "Which is the first kwarg of backward that finds nothing in the scope?",
        "name": "Under which name is its value there?",
    }
    story = "Backward failed before its first step. This is what someone's unify_names had left."
    picture = replace(pair, kept=[name for name in pair.kept if name not in lost])
    return Puzzle(story, picture, questions, [lost[0], renames[lost[0]]], FOLLOW, text)


LAB = Lab(
    Exercise(("unify_names",), merged), Exercise(("rename_order",), shuffles), predictions, bug
)
