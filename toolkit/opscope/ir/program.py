"""A program is a block of operations, and `if` and `while` operations hold blocks of their own.

It is in *SSA* form (static single assignment): each value is defined once, by an operation or as a
block's argument, and never changes. A block can read every earlier value of the blocks around it.

>>> import opscope as ox
>>> program = ox.parse("%x = data() : float32[2]  %y = tanh(%x)  fetch(%y)")
>>> op = program.block.ops[1]
>>> op.name, op.inputs, op.results
('tanh', [%x : float32[2]], [%y : float32[2]])
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from opscope.core.display import Displayed
from opscope.core.dtypes import FLOAT32
from opscope.core.events import Reason
from opscope.core.source import SourceLine
from opscope.ir.names import name_text
from opscope.ir.opdef import OPS, Kind, OpDef, find_op
from opscope.ir.types import Type

if TYPE_CHECKING:
    from opscope.ir.regions import Region

UNTYPED = Type(FLOAT32, place=None)
"""The type of a value until inference has seen it. It is told from others by identity."""


class Assignment(NamedTuple):
    variable: str
    order: int
    depth: int
    """How many calls lie between the captured function and the one that has the variable."""

    is_lost: bool = False
    """The variable got another value about here, which the program does not compute."""


@dataclass(eq=False, slots=True)
class Value:
    """What an op makes, or a block is given. Two are equal only if they are the same object."""

    name: str
    type: Type = UNTYPED
    variables: tuple[str, ...] = ()
    """The variables of the user's source that held it."""

    assignments: tuple[Assignment, ...] = ()
    """In which order they got it, so that a trace can say what a variable held at a step."""

    def also_call(self, *variables: str) -> None:
        self.variables = tuple(dict.fromkeys([*self.variables, *variables]))

    def __str__(self) -> str:
        return name_text(self.name)

    def __repr__(self) -> str:
        return f"{self} : {self.type}"


class Trip(NamedTuple):
    """One trip of a Python loop. `loop` tells that loop from the others in its program."""

    loop: int
    number: int


class Numbering(NamedTuple):
    """Which trips of the user's loop a `while` makes: those after the first `unrolled`."""

    loop: int | None = None
    unrolled: int = 0
    is_reversed: bool = False
    """It is the gradient of such a `while`, and goes from the last trip down."""


class Provenance(NamedTuple):
    """The fields that say where an op is from. An op made for another takes them together."""

    origin: str = ""
    source: SourceLine | None = None
    module: tuple[str, ...] = ()
    unrolled: tuple[Trip, ...] = ()


@dataclass(eq=False, slots=True)
class Operation:
    """A call such as `%y = sum(%x, axis=0)`.

    An input is a value, a list of values, or None for an optional input that is left out. An
    attribute is a setting. It may hold values too, as in `shape=[%n, 4]`.
    """

    name: str
    inputs: list[Any] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    results: list[Value] = field(default_factory=list)
    blocks: list["Block"] = field(default_factory=list)

    # The rest is about the operation, and is not part of its text.
    origin: str = ""
    """Where it came from, such as `line 7` or `pd_op.scale`."""

    reason: Reason | None = None
    """Why a pass put it here, or what capture made an `if` or a `while` for."""

    kernel: Any = None
    """The `KernelChoice` that lowering made."""

    source: SourceLine | None = None
    """The line of Python that it was captured from."""

    module: tuple[str, ...] = ()
    """The layers of the model that it is in, outermost first: `("encoder", "layer.2")`."""

    unrolled: tuple[Trip, ...] = ()
    """The trips that it belongs to, of loops whose first trips capture wrote out one by one."""

    numbering: Numbering = Numbering()  # noqa: RUF009 (it never changes)

    @property
    def provenance(self) -> Provenance:
        return Provenance(self.origin, self.source, self.module, self.unrolled)

    def credit(self, provenance: Provenance) -> "Operation":
        """Say where the operation is from, and return it."""
        self.origin, self.source, self.module, self.unrolled = provenance
        return self

    @property
    def definition(self) -> OpDef:
        """The record of all ops of this name."""
        return OPS.get(self.name) or find_op(self.name)

    @property
    def kind(self) -> Kind:
        return (OPS.get(self.name) or find_op(self.name)).kind

    @property
    def region(self) -> "Region":
        """Only an op with blocks has one."""
        region = self.definition.region
        assert region is not None
        return region

    @property
    def operands(self) -> list[Value]:
        """Every value that the operation itself reads, leaving out what its blocks read."""
        return find([*self.inputs, *self.attributes.values()], _is_value)

    def replace_operands(self, replacements: Mapping[Value, Value]) -> None:
        """Read other values in place of these. The operation's blocks are left alone."""

        def replace(value: Value) -> Value:
            return replacements.get(value, value)

        self.inputs = substitute(self.inputs, _is_value, replace)
        self.attributes = {
            name: substitute(setting, _is_value, replace)
            for name, setting in self.attributes.items()
        }

    def walk(self) -> Iterator["Operation"]:
        """Yield the operation, and then all those in its blocks."""
        yield self
        for block in self.blocks:
            yield from block.walk()

    def __repr__(self) -> str:
        from opscope.ir.printer import operation_text

        return operation_text(self)


@dataclass(eq=False, slots=True)
class Block:
    """Operations in order. The last one is `yield`, or `fetch` in the outermost block."""

    arguments: list[Value] = field(default_factory=list)
    ops: list[Operation] = field(default_factory=list)

    @property
    def end(self) -> Operation:
        return self.ops[-1]

    def walk(self) -> Iterator[Operation]:
        """Yield every operation at any depth, in the order of the text."""
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()

    def values(self) -> Iterator[Value]:
        """Yield every value that is defined here, at any depth."""
        yield from self.arguments
        for op in self.ops:
            yield from op.results
            for block in op.blocks:
                yield from block.values()

    def __repr__(self) -> str:
        from opscope.ir.printer import block_lines

        return "\n".join(block_lines(self))


class Note(NamedTuple):
    """What a pass did about some values, or declined to do."""

    names: tuple[str, ...]
    reason: Reason
    done: bool = True

    def __repr__(self) -> str:
        return str(self.reason)


@dataclass(eq=False, repr=False)
class Program(Displayed):
    """A block of operations, with its weights. `load`, `parse` and `to_static` make one."""

    block: Block = field(default_factory=Block)
    parameters: dict[str, Any] = field(default_factory=dict)
    """The weights, by name. They are not part of the text."""

    skip_gc_vars: frozenset[str] = frozenset()
    """The names of values that must still be there when a run ends."""

    notes: list[Note] = field(default_factory=list)
    """The reasons of the pass that made this program."""

    guards: dict[str, Any] = field(default_factory=dict)
    """The feeds whose `shadow_feed` was removed, each with the place that it must come from."""

    name: str = "program"
    """A label for pictures, where a trace holds several programs."""

    @property
    def feeds(self) -> dict[str, Type]:
        """The name and type of each input."""
        return {op.results[0].name: op.results[0].type for op in self.ops_of(Kind.FEED)}

    @property
    def fetches(self) -> list[Value]:
        """The values that a run returns."""
        return self.block.end.operands

    def ops_of(self, *kinds: Kind) -> list[Operation]:
        """Return the ops of these kinds in the outermost block."""
        return [op for op in self.block.ops if op.kind in kinds]

    def walk(self) -> Iterator[Operation]:
        """Yield every operation at any depth."""
        return self.block.walk()

    def values(self) -> Iterator[Value]:
        """Yield every value at any depth."""
        return self.block.values()

    def note(self, reason: Reason, *values: Value, done: bool = True) -> None:
        """Record what a pass did about these values, or declined to do."""
        self.notes.append(Note(tuple(value.name for value in values), reason, done))

    def copy(self) -> "Program":
        """Return a program with its own operations and values, the same arrays, and no notes."""
        block = _copy_block(self.block, {})
        parameters, guards = dict(self.parameters), dict(self.guards)
        return Program(block, parameters, self.skip_gc_vars, [], guards, self.name)

    def unchanged(self) -> "Program":
        """What a pass with nothing to do returns: the very same operations, and no notes."""
        return dataclasses.replace(self, notes=[])

    def __repr__(self) -> str:
        from opscope.ir.printer import program_text

        return program_text(self)


_NESTS = (list, tuple, slice)


def find(nest: Any, wanted: Callable[[Any], bool]) -> list[Any]:
    """Return the wanted items of a *nest*: an item, or lists, tuples and slices of nests."""
    if not isinstance(nest, _NESTS):
        return [nest] if wanted(nest) else []
    found = []
    for item in (nest.start, nest.stop, nest.step) if isinstance(nest, slice) else nest:
        if isinstance(item, _NESTS):
            found += find(item, wanted)
        elif wanted(item):
            found.append(item)
    return found


def substitute(nest: Any, wanted: Callable[[Any], bool], replace: Callable[[Any], Any]) -> Any:
    """Return a copy of the nest in which each item that `find` would return is replaced."""
    if not isinstance(nest, _NESTS):
        return replace(nest) if wanted(nest) else nest
    if isinstance(nest, slice):
        return slice(*substitute([nest.start, nest.stop, nest.step], wanted, replace))
    return [substitute(item, wanted, replace) for item in nest]


def _is_value(item: Any) -> bool:
    return isinstance(item, Value)


def _copy_block(block: Block, twins: dict[Value, Value]) -> Block:
    def twin(value: Value) -> Value:
        twins[value] = Value(value.name, value.type, value.variables, value.assignments)
        return twins[value]

    copy = Block([twin(argument) for argument in block.arguments])
    for op in block.ops:
        blocks = [_copy_block(inner, twins) for inner in op.blocks]
        new = Operation(op.name, op.inputs, op.attributes, [], blocks, reason=op.reason)
        new.replace_operands(twins)
        new.results = [twin(result) for result in op.results]
        new.kernel, new.numbering = op.kernel, op.numbering
        copy.ops.append(new.credit(op.provenance))
    return copy
