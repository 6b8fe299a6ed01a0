"""A pass declares when it may run, so that a list of passes can be checked before any does.

>>> @declare_pass(runs_in=[Phase.GRAPH])
... def mine(program):
...     return program
>>> from functools import partial
>>> declaration_of(partial(mine)).runs_in
(<Phase.GRAPH: 0>,)
"""

from collections.abc import Callable, Iterable
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from opscope.core.errors import InvalidTypeError
from opscope.ir.program import Program

Pass: TypeAlias = Callable[..., Program]
_AnyPass = TypeVar("_AnyPass", bound=Pass)


class Phase(IntEnum):
    """How far a program has come."""

    GRAPH = 0
    """No op has a kernel yet, so a pass may add and move ops freely."""

    LOWERED = 1
    """Each op has a kernel and each value a place."""

    IN_PLACE = 2
    """Ops write over their inputs, so two equal ops need no longer give equal results."""


class Declaration(NamedTuple):
    runs_in: tuple[Phase, ...] = tuple(Phase)
    leads_to: Phase | None = None
    takes: tuple[str, ...] = ()


def declare_pass(
    *,
    runs_in: Iterable[Phase] | Phase = Phase,
    leads_to: Phase | None = None,
    takes: Iterable[str] | str = (),
) -> Callable[[_AnyPass], _AnyPass]:
    """Return a decorator that says in which phases a pass can run, and to which it leads.

    `takes` names the keywords that the pass wants from its executor.

    They can be `place`, `mode`, `places` (where each feed is), and policies that the user has
    replaced.
    """
    phases = (runs_in,) if isinstance(runs_in, Phase) else tuple(runs_in)
    if not phases or not all(isinstance(x, Phase) for x in (*phases, leads_to or Phase.GRAPH)):
        raise InvalidTypeError("runs_in and leads_to take phases, such as Phase.GRAPH.")
    declaration = Declaration(phases, leads_to, (takes,) if isinstance(takes, str) else (*takes,))

    def declare(function: _AnyPass) -> _AnyPass:
        vars(function)["declaration"] = declaration  # where `functools.wraps` copies it from
        return function

    return declare


def unwrapped(each: Any) -> Any:
    """`partial(lower, choose_kernel=...)` is still `lower`."""
    return unwrapped(each.func) if isinstance(each, partial) else each


def declaration_of(each: Pass) -> Declaration:
    """A pass that declares nothing may run at any time."""
    return getattr(each, "declaration", getattr(unwrapped(each), "declaration", Declaration()))


def name_of(each: Pass) -> str:
    return str(getattr(unwrapped(each), "__name__", type(each).__name__))
