"""Eager code has no program. A trace writes one down as the ops run, and calls it the `tape`.

    def f(x):               %x = tensor() : float64[2]
        y = x * 2           %y = multiply(%x, 2) : float64[2]
        return y.sum()      %sum = sum(%y) : float64[]

It is for reading and drawing, and cannot be run. The ops that backward runs are not in it: each
points to the `forward` op whose gradient it helps to compute.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from opscope.core.summary import Summary
from opscope.ir.opdef import Kind, OpDef, find_op
from opscope.ir.printer import brief_text
from opscope.ir.program import Operation, Program, Value


@dataclass(eq=False, slots=True, repr=False)
class Call(Operation):
    """One eager op, as it ran."""

    own_kind: Kind | None = None
    """For what is no registered op, such as `to` or a call of a static function."""

    forward: "Call | None" = None
    is_backward: bool = False
    needs_gradient: bool = False
    """It left a node for backward to walk."""

    collectives: tuple[tuple[str, int], ...] = ()
    """Those that ran for it, each with the bytes that a rank sent."""

    @property
    def definition(self) -> OpDef:
        return OpDef(name=self.name, kind=self.own_kind) if self.own_kind else find_op(self.name)

    @property
    def kind(self) -> Kind:
        return self.own_kind or find_op(self.name).kind

    def __str__(self) -> str:
        return brief_text(self)


@dataclass(eq=False, slots=True, repr=False, kw_only=True)
class EagerValue(Value):
    """The data of a Tensor. It never changes: after `x += 1`, `x` holds another value."""

    summary: Summary
    maker: Call
    serial: int
    """That of the step that made it, or of the first step after it was met."""

    gone: int | None = None
    """The serial of the first step at which no Tensor had it. A view may still have its buffer."""

    holders: list["Holding"] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Visit:
    """One call of one of the user's functions, from the serial of its first step to its last."""

    depth: int
    first: int
    last: int | None = None
    held: dict[str, EagerValue] = field(default_factory=dict)


class Holding(NamedTuple):
    variable: str
    value: EagerValue
    serial: int
    visit: Visit


@dataclass(eq=False, repr=False)
class Tape(Program):
    name: str = "eager code"
    every_value: list[EagerValue] = field(default_factory=list)
    """With gradients and copies, which no op of the block gives."""

    holdings: list[Holding] = field(default_factory=list)
    lapses: list[tuple[str, int, Visit]] = field(default_factory=list)
    """From which step on a variable held something else than a value, such as a Python number."""
