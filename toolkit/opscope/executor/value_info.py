"""The table that ties a block's values to a scope's variables.

It is used while instructions are built. They then hold the Variables themselves, so a run looks up
no names.
"""

from typing import NamedTuple

from opscope.core.errors import NotFoundError
from opscope.ir.program import Value
from opscope.scope.scope import Scope
from opscope.scope.variable import Variable


class Binding(NamedTuple):
    id: int
    value: Value
    variable: Variable


class ValueExecutionInfo:
    """Ids count from 0 in the order of `add`. Values that share a name share an id.

    A child's ids go on from its parent's count, so sibling blocks reuse the same numbers. Paddle
    gives the child a copy of the parent's tables. Here it looks in the parent for ids below its
    own first one, which shows it the same entries without a copy for every block.
    """

    def __init__(self, scope: Scope, parent: "ValueExecutionInfo | None" = None) -> None:
        self.scope = scope
        self.parent = parent
        self.first_id: int = 0 if parent is None else parent.first_id + len(parent.names)
        self.names: list[str] = []
        """The name of each id that was added here."""

        self.bindings: dict[Value, Binding] = {}
        self._ids: dict[Variable, int] = {}

    def new_child(self, scope: Scope) -> "ValueExecutionInfo":
        return ValueExecutionInfo(scope, self)

    def add(self, value: Value, name: str | None = None) -> Binding:
        """Tie a value to the variable that the scope finds under the name, or under its own."""
        if (known := self.find(value)) is not None:
            return known
        name = value.name if name is None else name
        variable = self.scope.get_var(name)
        if variable not in self._ids:
            self._ids[variable] = self.first_id + len(self.names)
            self.names.append(name)
        self.bindings[value] = Binding(self._ids[variable], value, variable)
        return self.bindings[value]

    def find(self, value: Value) -> Binding | None:
        if value in self.bindings:
            return self.bindings[value]
        inherited = None if self.parent is None else self.parent.find(value)
        return inherited if inherited is not None and inherited.id < self.first_id else None

    def id_of(self, value: Value) -> int:
        """Return the value's id, or -1."""
        binding = self.find(value)
        return -1 if binding is None else binding.id

    def name_of(self, number: int) -> str:
        """Return the name that has this id, or an empty one."""
        if number < self.first_id:
            return "" if self.parent is None else self.parent.name_of(number)
        return "".join(self.names[number - self.first_id :][:1])

    def rename(self, old: str, new: str) -> None:
        """Rename a variable of this table's own scope. It keeps its id."""
        if old not in self.names:
            raise NotFoundError(f"The table of scope {self.scope.name} has no name {old!r}.")
        self.scope.rename(old, new)
        self.names[self.names.index(old)] = new

    def __getitem__(self, value: Value) -> Binding:
        binding = self.find(value)
        if binding is None:
            raise NotFoundError(f"{value} is not in the table of scope {self.scope.name}.")
        return binding

    def __repr__(self) -> str:
        inherited = f", which inherits ids 0 to {self.first_id - 1}" if self.first_id else ""
        rows = [f"  {number}: {name}" for number, name in enumerate(self.names, self.first_id)]
        return "\n".join([f"table of scope {self.scope.name}{inherited}", *rows])
