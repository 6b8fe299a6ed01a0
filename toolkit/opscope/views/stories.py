"""The answer to `why`, for a cell, and for every value at once, since a saved page cannot ask."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from opscope.core.events import Event
from opscope.ir.program import Block, Operation, Program, Value
from opscope.recording.trace import Trace
from opscope.recording.why import Why
from opscope.views import markup, theme
from opscope.views.markup import tag, text


def why_html(why: Why) -> str:
    bar = f"border-left:3px solid {theme.BLUE};padding-left:2em;text-indent:-1em"
    rows = [
        tag("div", text(line.strip()), bar)
        if line.startswith(" ")
        else tag("div", tag("b", text(line)))
        for line in why.lines
    ]
    return markup.page(markup.lines(rows))


def all_stories(trace: Trace) -> dict[str, list[str]]:
    """Return `trace.why(name).lines` for each value and each source variable.

    One `why` reads the whole trace. Each is asked of only the part that concerns it, or a program
    of thousands of ops would take many seconds.
    """
    index = _Index(trace)
    stories = {name: index.part_about(name).why(name).lines for name in index.definitions}
    exports = (op for each in trace.programs for op in each.block.ops if op.name == "shadow_output")
    return {op.attributes["name"]: stories[op.inputs[0].name] for op in exports} | stories


class _Index:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.definitions: dict[str, list[tuple[Value, Operation, Program]]] = defaultdict(list)
        self.blocks: dict[Operation, Block] = {}
        self.holders: dict[Operation, Operation] = {}
        self.positions = {op: n for each in trace.programs for n, op in enumerate(each.walk())}
        for program in trace.programs:
            for value, op in self._walk(program.block):
                for name in dict.fromkeys((value.name, *value.variables)):
                    self.definitions[name].append((value, op, program))
        self.events: dict[str, list[Event]] = defaultdict(list)
        for event in trace.events:
            for name in {*event.inputs, *event.outputs}:
                self.events[name].append(event)
        self.notes: dict[str, list[int]] = defaultdict(list)
        for number, (_, note) in enumerate(trace.notes):
            for name in note.names:
                self.notes[name].append(number)

    def part_about(self, name: str) -> Trace:
        """Return a trace with only the events, notes and ops that mention what the name means."""
        definitions = self.definitions[name]
        names = {name, *(value.name for value, _, _ in definitions)}
        events = sorted({e for each in names for e in self.events[each]}, key=lambda e: e.step)
        notes = sorted({number for each in names for number in self.notes[each]})
        # A program that has no such value may still name it in skip_gc_vars.
        programs = [replace(program, block=Block()) for program in self.trace.programs]
        covered: set[Operation] = set()
        for _, op, program in definitions:
            if covered.isdisjoint(self._outwards(op)):
                block = self.blocks[op]
                makers = [maker for _, maker, _ in definitions]
                users = {*makers, *(event.op for event in events if event.op in self.blocks)}
                ops = {x for user in users for x in self._outwards(user) if self.blocks[x] is block}
                covered |= ops
                part = Block(ops=sorted(ops, key=self.positions.__getitem__))
                programs.append(replace(program, block=part))
        kept = [self.trace.notes[number] for number in notes]
        return replace(self.trace, programs=programs, events=events, notes=kept)

    def _outwards(self, op: Operation) -> Iterator[Operation]:
        yield op
        if op in self.holders:
            yield from self._outwards(self.holders[op])

    def _walk(self, block: Block) -> Iterator[tuple[Value, Operation]]:
        for op in block.ops:
            self.blocks[op] = block
            yield from ((result, op) for result in op.results)
            for inner in op.blocks:
                self.holders.update(dict.fromkeys(inner.ops, op))
                yield from ((argument, op) for argument in inner.arguments)
                yield from self._walk(inner)
