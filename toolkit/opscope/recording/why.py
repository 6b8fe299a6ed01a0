"""The life story of a value, told from a trace's events and the passes' notes."""

from bisect import bisect_left
from collections import ChainMap, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from opscope.core.display import Displayed
from opscope.core.errors import NotFoundError, did_you_mean
from opscope.core.events import Event
from opscope.core.summary import count
from opscope.ir.names import bare_name, name_text
from opscope.ir.opdef import Kind
from opscope.ir.printer import brief_text
from opscope.ir.program import Block, Operation, Program, Value
from opscope.recording.calls import Call, EagerValue
from opscope.recording.one_kernel import hidden_values, why_hidden

if TYPE_CHECKING:
    from opscope.recording.trace import Trace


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

    def __init__(self, trace: "Trace") -> None:
        self.definitions: dict[str, list[_Definition]] = {}
        """Sibling blocks may each have a value of one name, and a source variable may name many."""

        self._trace, self._events = trace, defaultdict[str, list[Event]](list)
        everything = [each for x in trace.programs for each in _definitions(x.block, x)]
        if tape := trace.tape:
            everything += [_Definition(x, x.maker, tape.block, tape) for x in tape.every_value]
        for each in everything:
            for name in dict.fromkeys((each.value.name, *each.value.variables)):
                self.definitions.setdefault(name, []).append(each)
        for event in trace.events:
            for name in {*event.inputs, *event.outputs} if event.kind != "elided" else ():
                self._events[name].append(event)
        self._hidden = hidden_values(trace.events)
        hidden_names = {value.name for value in self._hidden}
        self._note_numbers: dict[str, list[int]] = {}
        for number, (stage, note) in enumerate(trace.notes):
            # Inside one kernel no op has a kernel or a buffer of its own, whatever was planned.
            is_moot = stage in ("fuse", "inplace") and not hidden_names.isdisjoint(note.names)
            for name in () if is_moot else note.names:
                self._note_numbers.setdefault(name, []).append(number)
        has_eager = any(event.call is not None for event in trace.events)
        self._has_several = len({each.name for each in trace.programs}) + has_eager > 1
        self._ops_in: dict[Block, set[Operation]] = {}
        self._serials = [event.serial for event in trace.events]
        roots = trace.start.kids if trace.start.name == "all" else [trace.start]
        plans = (plan for root in roots for plan in root.kids)
        self._plan_scopes = {name: plan.name for plan in plans for name in plan.variables}
        self._exported = {x: _exported(x) for x in trace.programs}

    def why(self, typed: str) -> Why:
        name = self._known_name(typed)
        definitions = self.definitions.get(name, [])
        why, is_in_a_program = Why([], []), any(not isinstance(x.op, Call) for x in definitions)
        for each in definitions:
            events, op = self._events_of(each), each.op
            if isinstance(op, Call) and is_in_a_program and not events:
                continue  # it only went into a static function, or came out of one
            why.lines.append(repr(each.value) + f", in {each.program.name}" * self._has_several)
            lines = [_beginning(op), *_steps(events), self._ending(each, events)]
            why.lines += [f"  {line}" for line in lines if line]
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

    def _events_of(self, definition: _Definition) -> list[Event]:
        """An event has only the name, which means this value only inside the value's block."""
        value, op, block, _ = definition
        named = self._events.get(value.name, [])
        if isinstance(op, Call):
            return [event for event in named if event.call is not None]
        if block not in self._ops_in:
            self._ops_in[block] = set(block.walk())
        return [event for event in named if event.op is op or event.op in self._ops_in[block]]

    def _ending(self, definition: _Definition, events: list[Event]) -> str:
        value, op, _, program = definition
        if isinstance(value, EagerValue):
            return self._eager_ending(value)
        if op.kind is Kind.CONSTANT:
            return "It is a constant: it was set when the executor was built, and no run frees it."
        if op.kind is Kind.PARAMETER:
            if (scope := self._plan_scopes.get(value.name)) is None:
                return "It is a parameter: it lives in the root scope, and no run frees it."
            return f"A pass made it from parameters. It lives in scope {scope}: no run frees it."
        if value in self._hidden and not events:
            return why_hidden(value, self._hidden[value])
        if not events:
            return "No recorded step made it: its block did not run, or only in elided trips."
        if value in self._exported[program] or any(event.kind == "keep" for event in events):
            was_freed = any(event.kind == "free" for event in events)
            return "Its program never freed it: the caller or backward reads it." * (not was_freed)
        is_kept = value.name in program.skip_gc_vars
        return "Its program never freed it, because it is named in skip_gc_vars." * is_kept

    def _eager_ending(self, value: EagerValue) -> str:
        """Eager code frees nothing itself. Python does, when the last reference goes."""
        summary = value.summary
        if summary.life is None:
            return ""
        size = count(summary.buffer_bytes, "byte")
        pieces = len(summary.stored.pieces) if summary.stored else 1
        it = f"Its {pieces} pieces ({size}) were" if pieces > 1 else f"Its buffer ({size}) was"
        if summary.life.died is None or summary.life.died > self._serials[-1]:
            return f"{it} still alive at the last step."
        step = bisect_left(self._serials, summary.life.died)
        them = "them" if pieces > 1 else "it"
        return f"{it} gone by step {step}: nothing referred to {them} any more."

    def _notes_about(self, names: set[str]) -> list[str]:
        """Forward and backward may each have the same note."""
        numbers = {number for name in names for number in self._note_numbers.get(name, [])}
        notes = (self._trace.notes[number] for number in sorted(numbers))
        return list(dict.fromkeys(f"  {stage} pass: {note}" for stage, note in notes))


def _definitions(block: Block, program: Program) -> Iterator[_Definition]:
    for op in block.ops:
        yield from (_Definition(result, op, block, program) for result in op.results)
        for inner in op.blocks:
            yield from (_Definition(argument, op, inner, program) for argument in inner.arguments)
            yield from _definitions(inner, program)


def _exported(program: Program) -> set[Value]:
    return {op.operands[0] for op in program.ops_of(Kind.EXPORT)}


def _beginning(op: Operation) -> str:
    if not isinstance(op, Call):
        return f"defined by {brief_text(op)}" + (op.origin and f"  ({op.origin})")
    line = f"  ({op.source})" if op.source else ""
    if op.kind is Kind.MOVE:
        return "a copy that a kernel needed"
    if op.kind is not Kind.FEED:
        return f"defined by {op}{line}"
    if op.name == "array":
        return f"copied from a NumPy array{line}"
    return f"made as a new Tensor{line}" if line else "a Tensor that no recorded op gave"


def _steps(events: list[Event]) -> Iterator[str]:
    """A step counts as a repeat only if all that it says is the same."""
    repeats = defaultdict(list)
    for event in events:
        repeats[event.operation, event.reason.partition("\n")[0]].append(event)
    for (_, sentence), (first, *later) in repeats.items():
        again = f" (Again at {count(len(later), 'later step')}.)" if later else ""
        yield f"step {first.step}: {sentence}{again}"
