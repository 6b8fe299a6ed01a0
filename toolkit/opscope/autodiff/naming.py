"""Name analysis: the names under which a value meets the scope.

A value has at most one *input name*, if a `data`, `kwarg` or `parameter` op defines it, and one
*output name* for each `shadow_output` that uses it. CSE can leave a value with several. A variable
has only one, so the names must be unified before anything runs.
"""

from collections import defaultdict

from opscope.autodiff.saving import replace_everywhere
from opscope.core.errors import InvalidArgumentError
from opscope.ir.program import FEEDS, Operation, Program, Value


class Names:
    """The names of one program's values. `rename` changes that program."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._sources: dict[Value, Operation] = {}
        self._exports: dict[Value, list[Operation]] = defaultdict(list)
        for op in program.block.ops:
            if op.name in (*FEEDS, "parameter"):
                self._sources[op.results[0]] = op
            elif op.name == "shadow_output":
                self._exports[op.inputs[0]].insert(0, op)

    def named_values(self) -> list[Value]:
        return list(dict.fromkeys([*self._sources, *self._exports]))

    def input_name(self, value: Value) -> str | None:
        return value.name if value in self._sources else None

    def output_names(self, value: Value) -> list[str]:
        """The newest use comes first."""
        return [op.attributes["name"] for op in self._exports.get(value, ())]

    def all_names(self, value: Value) -> list[str]:
        return [value.name] * (value in self._sources) + self.output_names(value)

    def first_name(self, value: Value) -> str:
        if not (names := self.all_names(value)):
            raise InvalidArgumentError(f"{value} is neither an input nor exported: it has no name.")
        return names[0]

    def has_only_one_name(self, value: Value) -> bool:
        return len(set(self.all_names(value))) <= 1

    def rename(self, value: Value, new: str) -> dict[str, str]:
        """Make `new` the value's every name, and return the changes.

        A kwarg that takes the name of another kwarg is merged into it, and is then dead.
        """
        changes = {old: new for old in self.all_names(value) if old != new}
        for op in self._exports.get(value, ()):
            op.attributes["name"] = new
        if self.input_name(value) not in (None, new):
            twin = next((other for other in self._sources if other.name == new), None)
            if twin is None:
                value.name = new
            else:
                self.program.block.ops.remove(self._sources.pop(value))
                self._exports[twin][:0] = self._exports.pop(value, [])
                replace_everywhere(self.program.block, {value: twin})
        return changes


def unify_names(forward: Program, backward: Program) -> dict[str, str]:
    """The default policy: leave each value only its first name. Returns the changes.

    Backward goes second and is told of forward's changes, so that each kwarg follows the value that
    it stands for. The two programs are copies, which the policy changes.
    """
    renames: dict[str, str] = {}
    for program in (forward, backward):
        names = Names(program)
        for value in names.named_values():
            first = names.first_name(value)
            renames |= names.rename(value, renames.get(first, first))
    return renames
