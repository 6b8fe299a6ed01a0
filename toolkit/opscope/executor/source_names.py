"""How compiled source refers to values and functions.

Nothing from a program is ever written as code. A name is cut down to letters, digits and
underscores, and everything else is put in the source's namespace as the object that it is.
"""

import keyword
import re
from collections.abc import Container, Hashable, Sequence
from typing import Any

from opscope.executor.control_flow import LoopInstruction
from opscope.executor.instructions import Instruction, ShareInstruction
from opscope.executor.interpreter import Interpreter
from opscope.executor.value_info import Binding
from opscope.ir.names import Namer
from opscope.ir.program import Value
from opscope.scope.variable import Variable

MAX_LENGTH = 32


class SourceNames:
    def __init__(self, in_scope: Container[Variable], **given: Any) -> None:
        """`in_scope` has the variables that someone outside the run may read or set."""
        self.in_scope = in_scope
        self.namespace: dict[str, Any] = {"__builtins__": {}, **given}
        self._locals: dict[Value, str] = {}
        self._first: dict[Value, Value] = {}
        """For the result of an in-place op: the value that its buffer was made for."""

        self._taken = Namer([*keyword.kwlist, "run", *given], separator="_")
        self._globals: dict[Hashable, str] = {}

    def fresh(self, hint: str) -> str:
        """Of a long name, the end is kept: that is where the names of a model's layers differ."""
        name = re.sub(r"[^A-Za-z0-9]+", "_", hint).strip("_")
        if len(name) > MAX_LENGTH:
            name = name[-MAX_LENGTH:].split("_", 1)[-1]
        return self._taken.fresh(name if name[:1].isalpha() else f"t{name}")

    def of_object(self, thing: Any, hint: str, key: Hashable = None) -> str:
        """Put an object in the namespace. Objects with one `key` are alike, and share a name."""
        key = id(thing) if key is None else key
        if key not in self._globals:
            self._globals[key] = self.fresh(hint)
            self.namespace[self._globals[key]] = thing
        return self._globals[key]

    def is_local(self, binding: Binding) -> bool:
        return not binding.variable.persistable and binding.variable not in self.in_scope

    def of(self, binding: Binding) -> str:
        """Return the expression for a value: a local, a constant, or a variable of the scope."""
        _, value, variable = binding
        if variable in self.in_scope:
            return f"{self.of_object(variable, value.name)}.value"
        if variable.persistable:
            return self.of_object(variable.value, value.name, key=variable)
        value = self._first_of(value)
        if value not in self._locals:
            self._locals[value] = self.fresh(value.name)
        return self._locals[value]

    def local_of(self, value: Value) -> str | None:
        return self._locals.get(self._first_of(value))

    def reuse_in(self, block: Interpreter) -> None:
        """Give a value the local of another one, where that spares a move or a `del`."""
        start = block.instructions[0]
        for result, argument in zip(start.emptied, start.outputs, strict=False):
            self._hand_on(result, argument)
        for instruction, releases in zip(block.instructions, block.releases, strict=True):
            for old, _, keeps_shape in releases:
                is_overwritten = old.value is instruction.op.attributes.get("out")
                if is_overwritten and not keeps_shape and self.is_local(old):
                    self._first[instruction.outputs[0].value] = self._first_of(old.value)
        if isinstance(block.instructions[-1], ShareInstruction):
            self._assign_in_place_of_yield(block.instructions)

    def _assign_in_place_of_yield(self, instructions: Sequence[Instruction]) -> None:
        """`t = x + y` and then `x = t` is `x = x + y`, if nothing reads the old `x` in between."""
        made_at: dict[Value, int] = {}
        last_read: dict[str | None, int] = {}
        for position, instruction in enumerate(instructions):
            if not isinstance(instruction, LoopInstruction):  # it writes results before it ends
                made_at.update((binding.value, position) for binding in instruction.outputs)
            for binding in (*instruction.reads, *instruction.peeks):
                last_read[self.local_of(binding.value)] = position
        for source, target in zip(instructions[-1].inputs, instructions[-1].outputs, strict=True):
            first = self._first_of(source.value)
            if last_read.get(self.of(target), 0) <= made_at.get(first, -1):
                self._hand_on(target, source)

    def _first_of(self, value: Value) -> Value:
        return self._first.get(value, value)

    def _hand_on(self, old: Binding, new: Binding) -> None:
        if self.is_local(old) and self.is_local(new):
            self._locals.setdefault(self._first_of(new.value), self.of(old))
