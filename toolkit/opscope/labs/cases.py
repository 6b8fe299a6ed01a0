"""What a lab is made of: exercises, which are tried on cases, and puzzles."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from random import Random
from typing import Any, NamedTuple

import numpy as np

from opscope.core.errors import OpscopeError
from opscope.labs.pictures import Puzzle


class Wrong(Exception):
    """What an answer did, and what to think about."""

    def __init__(self, what: str, hint: str, trace: Any = None) -> None:
        super().__init__(what)
        self.what, self.hint, self.trace = what, hint, trace


class Case(NamedTuple):
    size: int
    """Cases are tried from the smallest up, so the first to fail is the smallest that does."""

    text: str
    picture: Any
    test: Callable[..., object]
    """It is given the student's functions, and raises `Wrong`."""


IN_EXECUTOR = 1000
"""Added to the size of a whole run, since a direct call is easier to understand."""


class Exercise(NamedTuple):
    functions: tuple[str, ...]
    cases: Callable[[Random], Iterable[Case]]
    """A few small ones are drawn. Those that catch a known mistake are the same for every seed."""


class Lab(NamedTuple):
    practice: Exercise
    variant: Exercise
    predictions: Callable[[Random], Puzzle]
    bug: Callable[[Random], Puzzle]


def items(answer: Any, kind: Any, wanted: str, ordered: bool = False) -> list[Any]:
    """Return an answer as a list. Any flat collection will do, but nothing is broadcast."""
    if isinstance(answer, np.ndarray):
        answer = answer.tolist()
    refused = (str, set, frozenset) if ordered else (str,)
    if isinstance(answer, Iterable) and not isinstance(answer, refused):
        found = list(answer)
        if all(isinstance(each, kind) for each in found):
            return found
    raise wrong_kind(answer, wanted)


def wrong_kind(answer: Any, wanted: str) -> Wrong:
    missing = " Is a return missing?" if answer is None else ""
    return Wrong(f"It gave {answer!r:.200}.", f"Return {wanted}.{missing}")


def listed(things: Iterable[Any]) -> str:
    return ", ".join(map(str, things)) or "nothing"


@contextmanager
def running(hint: str) -> Iterator[None]:
    """Tell a failure of the real executor as the answer's, with the trace so far."""
    try:
        yield
    except OpscopeError as error:
        cause = error.__cause__
        while isinstance(cause, OpscopeError) and cause.__cause__ is not None:
            cause = cause.__cause__
        if cause is not None and not isinstance(cause, OpscopeError):
            raise cause from None  # the answer itself raised
        raise Wrong(str(error), hint, error.trace) from None


def expect_close(got: Sequence[Any], right: Sequence[Any], what: str, hint: str) -> None:
    for ours, theirs in zip(right, got, strict=True):
        if np.shape(ours) != np.shape(theirs) or not np.allclose(theirs, ours, 1e-4, 1e-5):
            raise Wrong(f"{what} is {theirs}, and should be {ours}.", hint)


def failure_of(work: Callable[[], Any]) -> OpscopeError | None:
    try:
        work()
    except OpscopeError as error:
        return error
    return None
