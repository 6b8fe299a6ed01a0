"""Compiled mode: write a plan's instructions out as one Python function, and run that.

Each instruction becomes a line that calls the very function that the interpreter would call.
Variables become locals, free lists become `del`, and `if` and `while` become Python's own.

>>> import opscope as ox
>>> program = ox.parse("%x = data() : float32[2]  %y = tanh(%x)  %z = exp(%y)  fetch(%z)")
>>> print(ox.Executor(program, mode="compiled").source, end="")
def run():
    x = feed_x()
    y = tanh(x)
    del x
    y = exp(y, y)
    call.outputs = [hand_over(y)]
    del y
"""

import operator
import traceback
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from opscope.core.payloads import fetched, hollowed
from opscope.core.place import CPU
from opscope.executor.call import Call
from opscope.executor.control_flow import (
    IfInstruction,
    RegionInstruction,
    WhileInstruction,
    read_condition,
)
from opscope.executor.feed_fetch import FetchInstruction
from opscope.executor.garbage_collection import Release
from opscope.executor.instructions import (
    CallInstruction,
    Instruction,
    KernelInstruction,
    ShareInstruction,
    Step,
)
from opscope.executor.interpreter import Interpreter
from opscope.executor.source_names import SourceNames
from opscope.executor.value_info import Binding
from opscope.executor.watch import Watch
from opscope.ir.opdef import Kind
from opscope.ir.printer import setting_text
from opscope.scope.snapshot import summarize
from opscope.scope.variable import Variable

MAX_DEPTH = 16
"""Python refuses more than 20 nested loops, so deeper blocks go into functions of their own."""

MAX_COMMENT = 70

_OPERATORS = {
    **{operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/"},
    **{operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">="},
    **{operator.eq: "==", operator.ne: "!="},
}
_TAKERS: dict[Any, str] = {fetched: "copy_of", np.asarray: "hand_over"}


class Source(str):
    """Python source, which a cell shows as code."""

    __repr__ = str.__str__

    def _repr_markdown_(self) -> str:
        return f"```python\n{self}```"


class Compiled:
    """The function that was written. It has no error handling of its own: a traceback says which
    line failed, and the instruction of that line explains the error as it does in any mode."""

    def __init__(self, interpreter: Interpreter, call: Call, in_scope: Container[Variable]) -> None:
        writer = SourceWriter(interpreter, call, in_scope)
        self.source = Source("".join(f"{line.text}\n" for line in writer.lines))
        self._instructions = [line.instruction for line in writer.lines]
        self._names, self._namespace = writer.names, writer.names.namespace
        exec(compile(self.source, "<opscope>", "exec"), self._namespace)
        self.run: Step = self._namespace["run"]

    def explain(self, error: BaseException) -> BaseException:
        """Return the error that the interpreter would have raised."""
        frames = traceback.walk_tb(error.__traceback__)
        ours = [(frame, line) for frame, line in frames if frame.f_globals is self._namespace]
        explained = error
        if ours and isinstance(error, Exception):
            frame, line = ours[-1]
            if (instruction := self._instructions[line - 1]) is not None:
                for binding in filter(self._names.is_local, instruction.inputs):
                    binding.variable.value = frame.f_locals.get(self._names.of(binding))
                explained = instruction.explain(error)
        for frame, _ in ours:  # or its locals would live as long as the error does
            frame.clear()
            frame.f_locals  # noqa: B018 (Python keeps a copy, which reading it brings up to date)
        return explained


class Line(NamedTuple):
    text: str
    instruction: Instruction | None = None
    """The one to blame if this line fails."""


class SourceWriter:
    def __init__(self, top: Interpreter, call: Call, in_scope: Container[Variable]) -> None:
        self.names = SourceNames(in_scope, call=call, next=next, read_condition=read_condition)
        self.current = call
        self._functions: list[Line] = []
        body = list(self._block(top, 0))
        self.lines = [*self._constants(top), *self._functions, Line("def run():"), *body]

    def _constants(self, top: Interpreter) -> Iterator[Line]:
        """Say what each constant is. Its array is in the namespace already."""
        for binding in top.table.bindings.values():
            if binding.variable.persistable and binding.variable not in self.names.in_scope:
                summary = summarize(binding.variable.value)
                name = self.names.of(binding)
                yield Line(_comment(f"{name} = {summary.preview} ({summary.type})"))
        for child in top.children:
            yield from self._constants(child)

    def _block(self, block: Interpreter, depth: int) -> Iterator[Line]:
        """Yield a block's lines, indented once."""
        self.names.reuse_in(block)
        lines: list[Line] = []
        for position, instruction in enumerate(block.instructions):
            if instruction in self.current.milestones:
                lines.append(Line(f"call.reach({position})"))
            lines += self._instruction(instruction, depth)
            lines += self._frees(instruction, block.releases[position])
        return _indented(lines or [Line("pass")])

    def _instruction(self, instruction: Instruction, depth: int) -> Iterable[Line]:
        if isinstance(instruction, CallInstruction):
            return [self._call(instruction)]
        if isinstance(instruction, ShareInstruction):
            return self._share(instruction)
        if isinstance(instruction, FetchInstruction):
            pairs = zip(instruction.takers, instruction.inputs, strict=True)
            taken = [f"{self.names.of_object(f, _TAKERS[f])}({self.names.of(x)})" for f, x in pairs]
            return [Line(f"call.outputs = [{', '.join(taken)}]", instruction)]
        if depth >= MAX_DEPTH:
            return [self._outlined(instruction)]
        if isinstance(instruction, IfInstruction):
            return self._if(instruction, depth + 1)
        if isinstance(instruction, WhileInstruction):
            return self._while(instruction, depth + 1)
        if isinstance(instruction, RegionInstruction) and instruction.always_runs:
            start = Line(f"if True:  {_comment(instruction.title)}", instruction)
            return [start, *self._block(instruction.blocks[0], depth + 1)]
        return [self._interpreted(instruction)]

    def _call(self, instruction: CallInstruction) -> Line:
        op, function = instruction.op, instruction.function
        arguments = self._all(instruction.inputs)
        hint = f"feed {op.results[0].name}" if op.kind is Kind.FEED else op.name
        if isinstance(instruction, KernelInstruction) and instruction.prepared.bare is not None:
            function, settings = instruction.prepared.bare
            arguments += map(ascii, settings)  # only integers, bools and None
        if function in _OPERATORS:
            call = f" {_OPERATORS[function]} ".join(arguments)
        else:
            call = f"{self.names.of_object(function, hint)}({', '.join(arguments)})"
        results = ", ".join(self._all(instruction.outputs))
        results = f"[{results}]" if instruction.gives_list else results
        bound = [f"{name}={setting_text(x)}" for name, x in op.attributes.items() if name != "out"]
        remark = f"  {_comment(', '.join(bound))}" if bound else ""
        return Line(f"{results} = {call}{remark}", instruction)

    def _share(self, instruction: ShareInstruction) -> list[Line]:
        """One assignment for all the values, so that a loop can swap them."""
        pairs = zip(self._all(instruction.outputs), self._all(instruction.inputs), strict=True)
        moves = {target: source for target, source in pairs if target != source}
        lines = [Line(f"{', '.join(moves)} = {', '.join(moves.values())}")] if moves else []
        emptied = [x for x in self._all(instruction.emptied) if x in moves.values()]
        return lines + [Line(f"{name} = None") for name in emptied]

    def _if(self, instruction: IfInstruction, depth: int) -> Iterator[Line]:
        then, otherwise = instruction.blocks
        yield Line(f"if {self._test(instruction, instruction.condition)}:", instruction)
        yield from self._block(then, depth)
        yield Line("else:")
        yield from self._block(otherwise, depth)

    def _while(self, instruction: WhileInstruction, depth: int) -> Iterator[Line]:
        trips = self.names.fresh("trips")
        yield from self._share(instruction.entry)
        yield Line(f"{trips} = call.trips()")
        test = self._test(instruction, instruction.condition)
        yield Line(f"while {test} and next({trips}):", instruction)
        yield from self._block(instruction.blocks[0], depth)

    def _test(self, instruction: IfInstruction | WhileInstruction, condition: Binding) -> str:
        name = self.names.of(condition)
        return name if instruction.test is bool else f"read_condition({name})"

    def _interpreted(self, instruction: Instruction) -> Line:
        """Python has no statement for this op, so its own step runs, on its own variables."""
        given = list(dict.fromkeys(filter(self.names.is_local, instruction.reads)))
        step, outputs = instruction.bind(Watch(self.current), ()), instruction.outputs

        def interpret(*data: Any) -> list[Any]:
            for binding, each in zip(given, data, strict=True):
                binding.variable.value = each
            step()
            results = [binding.variable.value for binding in outputs]
            for binding in (*given, *outputs):
                binding.variable.value = None
            return results

        function = self.names.of_object(interpret, instruction.op.name)
        call = f"{function}({', '.join(self._all(given))})"
        return Line(f"[{', '.join(self._all(outputs))}] = {call}", instruction)

    def _outlined(self, instruction: Instruction) -> Line:
        given = dict.fromkeys(self._all(filter(self.names.is_local, instruction.reads)))
        results = f"[{', '.join(self._all(instruction.outputs))}]"
        call = f"{self.names.fresh(f'deep {instruction.op.name}')}({', '.join(given)})"
        body = list(_indented([*self._instruction(instruction, 0), Line(f"return {results}")]))
        self._functions += [Line(f"def {call}:"), *body, Line("")]
        return Line(f"{results} = {call}")

    def _frees(self, instruction: Instruction, releases: Sequence[Release]) -> Iterator[Line]:
        holders = {self.names.of(binding): binding.value for binding in instruction.outputs}
        deleted: dict[str, None] = {}
        for release in releases:
            name, value = self.names.of(release.binding), release.binding.value
            if not self.names.is_local(release.binding):
                yield Line(f"{self.names.of_object(release.apply, f'free {value.name}')}()")
            elif holders.get(name, value) is not value:
                continue  # the instruction has just given the local to one of its results
            elif value.type.shape == () and value.type.place == CPU:
                continue  # a single number is not worth a line
            elif release.keeps_shape:
                yield Line(f"{name} = {self.names.of_object(hollowed, 'shape_only')}({name})")
            else:
                deleted[name] = None
        if deleted:
            yield Line(f"del {', '.join(deleted)}")

    def _all(self, bindings: Iterable[Binding]) -> list[str]:
        return [self.names.of(binding) for binding in bindings]


def _indented(lines: Iterable[Line]) -> Iterator[Line]:
    return (Line(f"    {line.text}", line.instruction) for line in lines)


def _comment(text: str) -> str:
    """With only printable characters, nothing can end the comment."""
    text = text if len(text) <= MAX_COMMENT else f"{text[:MAX_COMMENT]} ..."
    return "# " + "".join(each if each.isprintable() else "?" for each in text)
