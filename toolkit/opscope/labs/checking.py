"""Try a student's answer, and say what happened."""

import inspect
import io
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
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


def check(
    lab: int, *functions: Callable[..., Any], part: str = "practice", name: str = "", seed: int = 0
) -> Verdict:
    """Try the functions on one part of a lab. A wrong answer gives a verdict, never an error.

    `seed` picks the generated cases of the practice and the variant, and `name` picks the puzzles.
    """
    chosen = _part(lab, part, PARTS)
    if part in PUZZLES:
        wanted: Sequence[str] = (part,)
        cases = [Case(0, "", None, partial(_test_puzzle, puzzle(lab, part, name)))]
    else:
        wanted = chosen.functions
        cases = sorted(chosen.cases(Random(f"{lab} {part} {seed}")), key=lambda case: case.size)
    if len(functions) != len(wanted) or not all(map(callable, functions)):
        raise InvalidTypeError(
            f"This part of lab {lab} takes {' and '.join(wanted)}. Pass each function itself, "
            "without calling it."
        )
    title = f"Lab {lab}, {part}"
    for case in cases:
        verdict = _try(title, case, functions)
        if verdict is not None:
            return verdict
    done = "Every answer is right." if part in PUZZLES else f"Right in {count(len(cases), 'case')}."
    return Verdict(title, "passed", done)


def puzzle(lab: int, part: str, name: str) -> Puzzle:
    """Return a student's own `predictions` or `bug`. The name's case and spacing are ignored."""
    plain = " ".join(str(name).casefold().split())
    made: Puzzle = _part(lab, part, PUZZLES)(Random(f"{lab} {part} {plain}"))
    return made


def progress(*verdicts: Verdict) -> Progress:
    """Say which parts are left to do."""
    return Progress(verdicts)


def submitter(name: str) -> str:
    """While nbgrader grades, the folder that the work came in counts, and not the name in it."""
    grading = os.environ.get("NBGRADER_EXECUTION") == "autograde"
    return Path.cwd().parent.name if grading else name


def _part(lab: int, part: str, known: Sequence[str]) -> Any:
    if lab not in range(1, len(LABS) + 1):
        raise InvalidArgumentError(f"The labs are numbered 1 to {len(LABS)}, and {lab!r} is none.")
    if part not in known:
        raise InvalidArgumentError(f"The part is one of {listed(known)}, not {part!r}.")
    found: Lab = LABS[int(lab) - 1]
    return getattr(found, part)


def _try(title: str, case: Case, functions: Sequence[Callable[..., Any]]) -> Verdict | None:
    printed = io.StringIO()
    try:
        with redirect_stdout(printed), np.errstate(all="ignore"):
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
    if wrong := [key for key, right in pairs if not _same(answers[key], right)]:
        raise Wrong(f"The run disagrees with you on: {listed(wrong)}.", asked.hint)


def _same(given: Any, right: Any) -> bool:
    if isinstance(given, str):
        return given.strip().removeprefix("%") == str(right)
    return isinstance(given, Real) and bool(given == right)
