"""Try a student's answer, and say what happened."""

import inspect
import io
import logging
import os
import random
import traceback
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from opscope.core.errors import InvalidArgumentError, InvalidTypeError
from opscope.core.summary import count
from opscope.labs import (
    allocating,
    feeds,
    freeing,
    fusing,
    keeping,
    kernels,
    names,
    nesting,
    resharding,
    scopes,
    sparse_gradients,
    stream_events,
    transforms,
)
from opscope.labs.cases import Case, Lab, Wrong, listed, wrong_kind
from opscope.labs.limits import MAX_LINES, NeverEnds, limited
from opscope.labs.pictures import Progress, Puzzle, Verdict

_MODULES = (
    *(scopes, kernels, transforms, feeds, nesting, freeing, names, keeping),
    *(sparse_gradients, stream_events, allocating, resharding, fusing),
)
LABS = [module.LAB for module in _MODULES]
PUZZLES = ("predictions", "bug")
PARTS = ("practice", "variant", *PUZZLES)
PRINTED_LINES = 10
PLACEHOLDER = "your id"
EXAMPLE = "the example"
"""The solved labs answer the placeholder's puzzles, under this name."""

SET_NAME = "Set NAME, in the first cell, to your student ID, and run all the cells again."


def check(
    lab: int,
    *functions: Callable[..., Any],
    part: str = "practice",
    name: str = "",
    seed: int = 0,
) -> Verdict:
    """Try the functions on one part of a lab. A wrong answer gives a verdict, never an error.

    `seed` picks the generated cases of the practice and the variant, and `name` picks the puzzles.
    """
    wanted, title = functions_of(lab, part), f"Lab {lab}, {part}"
    if len(functions) != len(wanted) or not all(map(callable, functions)):
        raise InvalidTypeError(
            f"This part of lab {lab} takes {' and '.join(wanted)}. Pass each function itself, "
            "without calling it."
        )
    if part not in PUZZLES:
        drawn = _part(lab, part, PARTS).cases(Random(f"{lab} {part} {seed}"))
        cases = sorted(drawn, key=lambda case: case.size)
    elif plain_name(name) == PLACEHOLDER:
        return Verdict(title, "to do", "NAME is not set, so this puzzle is not yours.", SET_NAME)
    else:
        cases = [Case(0, "", None, partial(_test_puzzle, puzzle(lab, part, name)))]
    with _same_luck():
        for case in cases:
            verdict = _try(title, case, functions)
            if verdict is not None:
                return verdict
    done = "Every answer is right." if part in PUZZLES else f"Right in {count(len(cases), 'case')}."
    return Verdict(title, "passed", done)


def puzzle(lab: int, part: str, name: str) -> Puzzle:
    """Return a student's own `predictions` or `bug`. The name's case does not matter."""
    plain = PLACEHOLDER if name == EXAMPLE else plain_name(name)
    made: Puzzle = _part(lab, part, PUZZLES)(Random(f"{lab} {part} {plain}"))
    if is_unset(name):
        return replace(made, story=f"This is only an example. {SET_NAME}\n{made.story}")
    return made


def progress(*verdicts: Verdict) -> Progress:
    """Say which parts are left to do."""
    return Progress(verdicts)


def submitter(name: str) -> str:
    """While nbgrader grades, the folder that the work came in counts, and not the name in it.

    Otherwise it is `name`, or for the solved labs, whose name is not set, that of their example.
    """
    if os.environ.get("NBGRADER_EXECUTION") == "autograde":
        return Path.cwd().parent.name
    return EXAMPLE if plain_name(name) == PLACEHOLDER else name


def plain_name(name: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).casefold().split())


def is_unset(name: object) -> bool:
    return plain_name(name) in ("", PLACEHOLDER)


def functions_of(lab: int, part: str) -> Sequence[str]:
    """Return the names of the functions that a student writes for this part."""
    chosen = _part(lab, part, PARTS)
    return (part,) if part in PUZZLES else chosen.functions


@contextmanager
def overheard() -> Iterator[io.StringIO]:
    """Keep all that an answer prints or logs. To nbgrader, a word on stderr is a failure."""
    printed = io.StringIO()
    try:
        with redirect_stdout(printed), redirect_stderr(printed), np.errstate(all="ignore"):
            yield printed
    finally:  # the first call of `logging.warning` ties the log to the stream of that moment
        for handler in logging.root.handlers[:]:
            if getattr(handler, "stream", None) is printed:
                logging.root.removeHandler(handler)


@contextmanager
def _same_luck() -> Iterator[None]:
    """An answer that draws random numbers draws the same ones in every check."""
    states = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _part(lab: int, part: str, known: Sequence[str]) -> Any:
    if lab not in range(1, len(LABS) + 1):
        raise InvalidArgumentError(f"The labs are numbered 1 to {len(LABS)}, and {lab!r} is none.")
    if part not in known:
        raise InvalidArgumentError(f"The part is one of {listed(known)}, not {part!r}.")
    found: Lab = LABS[int(lab) - 1]
    return getattr(found, part)


def _try(title: str, case: Case, functions: Sequence[Callable[..., Any]]) -> Verdict | None:
    try:
        with overheard() as printed:
            case.test(*map(limited, functions))
        return None
    except NotImplementedError:
        hint = "Replace the line that raises NotImplementedError with your own code."
        return Verdict(title, "to do", "It is not written yet.", hint)
    except Wrong as error:
        wrong = error
    except NeverEnds:
        hint = "Look for a loop that never ends: does each trip get closer to stopping?"
        wrong = Wrong(f"One call was stopped: it ran over {MAX_LINES:,} lines.", hint)
    except (Exception, SystemExit) as error:
        wrong = Wrong(f"It raised {type(error).__name__}: {error}", _where(error, functions))
    shown = "\n".join(line[:200] for line in printed.getvalue().splitlines()[:PRINTED_LINES])
    details = (case.text, case.picture, wrong.trace, shown)
    return Verdict(title, "failed", wrong.what, wrong.hint, *details)


def _where(error: BaseException, functions: Sequence[Callable[..., Any]]) -> str:
    files = {each.__code__.co_filename for each in functions if inspect.isfunction(each)}
    frames = [x for x in traceback.extract_tb(error.__traceback__) if x.filename in files]
    if not frames:
        return "Compare your function's parameters, and what it returns, with the task."
    line = f": {frames[-1].line}" if frames[-1].line else "."
    return f"The error came from line {frames[-1].lineno}, in {frames[-1].name}{line}"


def _test_puzzle(asked: Puzzle, function: Callable[[], Any]) -> None:
    answers = function()
    if not isinstance(answers, Mapping) or set(answers) != set(asked.questions):
        raise wrong_kind(answers, f"a dict with the keys {listed(asked.questions)}")
    pairs = zip(asked.questions, asked.measured, strict=True)
    if wrong := [key for key, right in pairs if not _same(key, answers[key], right)]:
        raise Wrong(f"The run disagrees with you on: {listed(wrong)}.", asked.hint)


def _same(key: str, given: Any, right: Any) -> bool:
    """An answer of the wrong kind may come from the right reasoning, so it gets its own hint."""
    if isinstance(right, str):
        if isinstance(given, str) and len(given.split()) == 1:
            return given.strip().removeprefix("%") == right
        raise Wrong(f"For {key} it gave {given!r:.200}.", "One name is wanted, in quotes.")
    if isinstance(given, str):
        with suppress(ValueError):
            given = float(given)
    if isinstance(given, Real) and not isinstance(given, bool):
        return bool(given == right)
    raise Wrong(f"For {key} it gave {given!r:.200}.", "A number is wanted, with no unit or commas.")
