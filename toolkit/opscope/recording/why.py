"""The life story of a value, told from a trace's events and the passes' notes."""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opscope.core.display import Displayed
from opscope.core.errors import NotFoundError, did_you_mean
from opscope.core.events import Event
from opscope.core.summary import count
from opscope.ir.names import bare_name, name_text
from opscope.ir.opdef import Kind
from opscope.ir.printer import brief_text
from opscope.ir.program import Block, Note, Operation, Program, Value

_ALWAYS_THERE = {
    Kind.PARAMETER: "It is a parameter: it lives in the root scope, and no run frees it.",
    Kind.CONSTANT: "It is a constant: it was set when the executor was built, and no run frees it.",
}


@dataclass(repr=False)
class Why(Displayed):
    lines: list[str]
    events: list[Event]
    """Every event that made, read, copied or freed the value."""

    def __repr__(self) -> str:
        return "\n".join(self.lines)


class _Definition(NamedTuple):
    value: Value
    op: Operation
    """The op that makes the value, or the `while` whose body takes it as an argument."""

    block: Block
    program: Program


class Stories:
    """Everything is first sorted by name, since a saved page asks for the story of every value."""

    def __init__(
        self,
        programs: Sequence[Program],
        events: Sequence[Event],
        notes: Sequence[tuple[str, Note]],
    ) -> None:
        self.definitions: dict[str, list[_Definition]] = {}
        """Sibling blocks may each have a value of one name, and a source variable may name many."""

        for program in programs:
            for each in _definitions(program.block, program):
                for name in dict.fromkeys((each.value.name, *each.value.variables)):
                    self.definitions.setdefault(name, []).append(each)
        self._events: dict[str, list[Event]] = {}
        for event in events:
            for name in {*event.inputs, *event.outputs}:
                self._events.setdefault(name, []).append(event)
        self._notes = notes
        self._note_numbers: dict[str, list[int]] = {}
        for number, (_, note) in enumerate(notes):
            for name in note.names:
                self._note_numbers.setdefault(name, []).append(number)
        self._has_several = len({program.name for program in programs}) > 1
        self._ops_in: dict[Block, set[Operation]] = {}

    def why(self, typed: str) -> Why:
        name = self._known_name(typed)
        definitions = self.definitions.get(name, [])
        why = Why([], [])
        for value, op, block, program in definitions:
            events = self._events_of(value, op, block)
            why.lines.append(f"{value!r}, in {program.name}" if self._has_several else repr(value))
            why.lines += _story(op, events, kept=value.name in program.skip_gc_vars)
            why.events += events
        if not definitions:
            why.lines.append(f"{name_text(name)} is not in the program that ran.")
        why.lines += self._notes_about({name, *(each.value.name for each in definitions)})
        return why

    def _known_name(self, typed: str) -> str:
        """A value that a pass removed is still known, from that pass's note."""
        known = ChainMap[str, Any](self.definitions, self._note_numbers)
        name = bare_name(typed, known)
        if name not in known:
            hint = did_you_mean(name, sorted(known), "%")
            raise NotFoundError(f"The program has no value {name_text(name)}.{hint}")
        return name

    def _events_of(self, value: Value, op: Operation, block: Block) -> list[Event]:
        """An event has only the name, which means this value only inside the value's block."""
        if block not in self._ops_in:
            self._ops_in[block] = set(block.walk())
        named = self._events.get(value.name, [])
        return [event for event in named if event.op is op or event.op in self._ops_in[block]]

    def _notes_about(self, names: set[str]) -> list[str]:
        numbers = {number for name in names for number in self._note_numbers.get(name, [])}
        notes = (self._notes[number] for number in sorted(numbers))
        return [f"  {stage} pass: {note}" for stage, note in notes]


def _definitions(block: Block, program: Program) -> Iterator[_Definition]:
    for op in block.ops:
        yield from (_Definition(result, op, block, program) for result in op.results)
        for inner in op.blocks:
            yield from (_Definition(argument, op, inner, program) for argument in inner.arguments)
            yield from _definitions(inner, program)


def _story(op: Operation, events: list[Event], kept: bool) -> list[str]:
    lines = [f"  defined by {brief_text(op)}" + (op.origin and f"  ({op.origin})")]
    repeats = defaultdict(list)
    for event in events:
        repeats[event.op, event.kind, event.inputs].append(event)
    for first, *later in repeats.values():
        again = f" (Again at {count(len(later), 'later step')}.)" if later else ""
        lines.append(f"  step {first.step}: {first.reason.splitlines()[0]}{again}")
    if op.kind in _ALWAYS_THERE:
        lines.append(f"  {_ALWAYS_THERE[op.kind]}")
    elif not events:
        lines.append("  No recorded step made it: its block did not run, or only in elided trips.")
    elif kept:
        lines.append("  Its program never freed it, because it is named in skip_gc_vars.")
    return lines
