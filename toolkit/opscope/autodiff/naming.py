"""Name analysis: the names under which a value meets the scope.

Forward and backward are two programs, run at different times. All that joins them is names: forward
leaves a value in the scope with `shadow_output`, and backward picks it up with `kwarg`. Say that
the pass that merges repeated work finds two exported values to be the same, and keeps only one:

>>> import opscope as ox
>>> forward = ox.parse('''
... %x = data() : float32[2]
... %y = exp(%x)
... shadow_output(%y, name="middle_0")
... shadow_output(%y, name="output_0")
... fetch()''')
>>> backward = ox.parse("%middle_0 = kwarg() : float32[2]  fetch()")
>>> names = Names(forward)
>>> names.all_names(names.named_values()[-1])
['output_0', 'middle_0']

One value is one variable, and a variable has one name. As things stand, backward would look for
`middle_0` and might find nothing. So one name is chosen, and both programs are told:

>>> unify_names(forward, backward)
{'middle_0': 'output_0'}
>>> backward.feeds
{'output_0': float32[2]}

A value has at most one *input name*, if a `data`, `kwarg` or `parameter` op defines it, and one
*output name* for each `shadow_output` that uses it. In Paddle this is `name_analysis.cc`.
"""

from collections import defaultdict

from opscope.autodiff.saving import replace_everywhere
from opscope.core.errors import InvalidArgumentError
from opscope.ir.opdef import INPUTS, Kind
from opscope.ir.program import Operation, Program, Value


class Names:
    """The names of one program's values. `rename` changes that program."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._sources: dict[Value, Operation] = {}
        self._exports: dict[Value, list[Operation]] = defaultdict(list)
        for op in program.block.ops:
            if op.kind in INPUTS:
                self._sources[op.results[0]] = op
            elif op.kind is Kind.EXPORT:
                self._exports[op.inputs[0]].insert(0, op)

    def named_values(self) -> list[Value]:
        """Return the values that are inputs or are exported."""
        return list(dict.fromkeys([*self._sources, *self._exports]))

    def input_name(self, value: Value) -> str | None:
        """Return the name that the value comes in under, if it is an input."""
        return value.name if value in self._sources else None

    def output_names(self, value: Value) -> list[str]:
        """Return the names that the value is exported under, the newest first."""
        return [op.attributes["name"] for op in self._exports.get(value, ())]

    def all_names(self, value: Value) -> list[str]:
        """Return its input name, and then its output names."""
        return [value.name] * (value in self._sources) + self.output_names(value)

    def first_name(self, value: Value) -> str:
        """Return the first of `all_names`."""
        if not (names := self.all_names(value)):
            raise InvalidArgumentError(f"{value} is neither an input nor exported: it has no name.")
        return names[0]

    def has_only_one_name(self, value: Value) -> bool:
        """Are all of its names the same?"""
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
