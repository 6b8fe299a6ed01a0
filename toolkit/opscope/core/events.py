"""Decisions and their reasons.

Code that decides something leaves a `Reason`. It becomes a sentence only when someone reads it.

>>> with collect() as events:
...     emit(Event("branch", Reason("{x} is True.", rejected=("the else branch",), x="%c")))
>>> events, events[0].rejected
([branch: %c is True.], ['the else branch'])
"""

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opscope.core.source import SourceLine
from opscope.core.summary import Summary

KINDS = (
    "capture", "plan", "scope", "feed", "kernel", "transform", "reuse", "share", "wait", "branch",
    "iteration", "exit", "elided", "free", "fetch", "rename", "keep", "lookup", "lock", "error",
    "numpy", "stop", "event", "collective",
)  # fmt: skip
WORK = ("kernel", "transform", "collective")
"""The kinds of event that make a new value."""


class Reason:
    """A sentence with gaps, the facts that fill them, and the options that were turned down."""

    __slots__ = ("template", "rejected", "facts")

    def __init__(self, template: str, /, rejected: tuple[Any, ...] = (), **facts: Any) -> None:
        self.template = template
        self.rejected = rejected
        self.facts = facts

    def __str__(self) -> str:
        return self.template.format_map(self.facts).strip()

    def __repr__(self) -> str:
        return f"Reason({str(self)!r})"

    def followed_by(self, more: "Reason | str", /, **facts: Any) -> "Reason":
        facts = self.facts | facts | {"said": self, "more": more}
        return Reason("{said} {more}", self.rejected, **facts)


def listed(items: Sequence[Any]) -> Reason:
    """Return `a, b and c`. Like any fact, an item becomes text only when that is read."""
    facts = {f"item{number}": item for number, item in enumerate(items)}
    *others, last = ["{" + name + "}" for name in facts]
    return Reason(", ".join(others) + " and " * bool(others) + last, (), **facts)


class Change(NamedTuple):
    """A variable's new content. `scope` counts scopes in the order that a snapshot walks them."""

    scope: int
    name: str
    content: Summary | None
    overwritten: bool = False
    """The variable was not set. An in-place op wrote its result over the buffer."""


class Cost(NamedTuple):
    """The arithmetic of a kernel, and the bytes that it reads and writes."""

    flops: int = 0
    read: int = 0
    written: int = 0

    def plus(self, other: "Cost") -> "Cost":
        return Cost(*map(operator.add, self, other))


@dataclass(slots=True, eq=False, repr=False)
class Event:
    """One thing that happened. It holds none of the run's own arrays."""

    kind: str
    decision: Reason
    inputs: tuple[str, ...] = ()
    """The names of the values that were read."""

    outputs: tuple[str, ...] = ()
    """The names of the values that were written."""

    nbytes: int = 0
    """The bytes that were copied, or really released."""

    seconds: float = 0.0
    """How long a kernel or a copy really took. It differs from run to run."""

    started: float = 0.0
    """When that was, by `perf_counter`."""

    cost: Cost = Cost()

    # A recorder fills in the rest.
    step: int = 0
    serial: int = 0
    """What `step` would be if no trips were left out."""

    starts_run: bool = False
    """It is the first step of an op in one run of its program."""

    op: Any = None
    call: Any = None
    """An eager op is in no program, so its `op` is None. This is its entry in `trace.tape`."""

    source: SourceLine | None = None
    """The user's line of Python, for a captured op or an eager call."""

    trips: tuple[int, ...] = ()
    """The current trip of each enclosing loop, outermost first, counting from 1."""

    results: tuple[Summary, ...] = ()
    """What the outputs held."""

    written: int = 0
    """The bytes of the results. A view of an input has none."""

    spans: tuple[Any, ...] = ()
    """Its part of the trace's timeline."""

    changes: tuple[Change, ...] = ()
    live_bytes: Mapping[str, int] = field(default_factory=dict)

    @property
    def operation(self) -> Any:
        """The op of a program or the eager call, whichever the event has."""
        return self.op or self.call

    @property
    def reason(self) -> str:
        return str(self.decision)

    @property
    def rejected(self) -> list[str]:
        return [str(option) for option in self.decision.rejected]

    @property
    def facts(self) -> Mapping[str, Any]:
        return self.decision.facts

    def __repr__(self) -> str:
        return f"{self.kind}: {self.reason}"


class Listener:
    """Whoever is watching. Code that decides something calls `emit`, and the event lands here.

    This one only keeps a list. The recorder behind `ox.trace` is a listener that does more.
    """

    def __init__(self, outer: "Listener | None" = None) -> None:
        self.events: list[Event] = []
        self.outer = outer
        """Who was listening before. A trace goes on inside `collect`."""

    def hear(self, event: Event) -> None:
        self.events.append(event)


_listener: ContextVar[Listener | None] = ContextVar("opscope_listener", default=None)

listener = _listener.get
"""Gives None while nobody watches. Callers ask this first, so that they then build no event."""


def emit(event: Event) -> None:
    if (current := listener()) is not None:
        current.hear(event)


@contextmanager
def heard_by(new: Listener | None) -> Iterator[None]:
    token = _listener.set(new)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def collect() -> Iterator[list[Event]]:
    """Gather the events of scopes, transforms and prepared ops used inside the `with` block."""
    new = Listener(listener())
    with heard_by(new):
        yield new.events


def unheard() -> AbstractContextManager[None]:
    """Inside the `with` block no events are made. It is for work that is no part of a run."""
    return nullcontext() if listener() is None else heard_by(None)
