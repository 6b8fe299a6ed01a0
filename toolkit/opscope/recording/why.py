"""The life story of a value, told from a trace's events and the passes' notes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opscope.core.display import Displayed
from opscope.core.errors import NotFoundError, did_you_mean
from opscope.core.events import Event
from opscope.core.summary import count
from opscope.ir.names import bare_name, name_text
from opscope.ir.printer import brief_text
from opscope.ir.program import Block, Note, Operation, Program, Value

_ALWAYS_THERE = {
    "parameter": "It is a parameter: it lives in the root scope, and no run frees it.",
    "constant": "It is a constant: it was set when the executor was built, and no run frees it.",
}


@dataclass(repr=False)
class Why(Displayed):
    lines: list[str]
    events: list[Event]
    """Every event that made, read, copied or freed the value."""

    def __repr__(self) -> str:
        return "\n".join(self.lines)


def explain_value(
    typed: str,
    programs: Sequence[Program],
    events: Sequence[Event],
    notes: Sequence[tuple[str, Note]],
) -> Why:
    definitions = [(*each, x) for x in programs for each in _definitions(x.block)]
    known = {value.name for value, *_ in definitions}
    known.update(name for _, note in notes for name in note.names)
    known.update(variable for value, *_ in definitions for variable in value.variables)
    name = bare_name(typed, known)
    if name not in known:
        hint = did_you_mean(name, sorted(known), "%")
        raise NotFoundError(f"The program has no value {name_text(name)}.{hint}")
    why = Why([], [])
    kept = {x for program in programs for x in program.values() if x.name in program.skip_gc_vars}
    # Sibling blocks may each have a value of this name, and a source variable may name many.
    names = {name}
    has_several = len({program.name for program in programs}) > 1
    for value, op, block, program in definitions:
        if name in (value.name, *value.variables):
            names.add(value.name)
            ops = {op, *block.walk()}
            own = [e for e in events if e.op in ops and value.name in (*e.inputs, *e.outputs)]
            why.lines.append(f"{value!r}, in {program.name}" if has_several else repr(value))
            why.lines += _story(op, own, value in kept)
            why.events += own
    why.lines = why.lines or [f"{name_text(name)} is not in the program that ran."]
    why.lines += [f"  {stage} pass: {note}" for stage, note in notes if names & set(note.names)]
    return why


def _definitions(block: Block) -> Iterator[tuple[Value, Operation, Block]]:
    """Yield each value with the op that defines it and the block that it belongs to."""
    for op in block.ops:
        yield from ((result, op, block) for result in op.results)
        for inner in op.blocks:
            yield from ((argument, op, inner) for argument in inner.arguments)
            yield from _definitions(inner)


def _story(op: Operation, events: list[Event], kept: bool) -> list[str]:
    lines = [f"  defined by {brief_text(op)}" + (op.origin and f"  ({op.origin})")]
    repeats = defaultdict(list)
    for event in events:
        repeats[event.op, event.kind, event.inputs].append(event)
    for first, *later in repeats.values():
        again = f" (Again at {count(len(later), 'later step')}.)" if later else ""
        lines.append(f"  step {first.step}: {first.reason.splitlines()[0]}{again}")
    if op.name in _ALWAYS_THERE:
        lines.append(f"  {_ALWAYS_THERE[op.name]}")
    elif not events:
        lines.append("  No recorded step made it: its block did not run, or only in elided trips.")
    elif kept:
        lines.append("  Its program never freed it, because it is named in skip_gc_vars.")
    return lines
