"""Leave the update of a few rows to the write-back, so that a step never copies a whole table.

A program may not write to a feed, because a call that fails must have changed nothing. So the op
that updates a table by a sparse gradient would copy all of it, at every step:

    %new = sgd(%table, %table.grad, lr=%lr)
    fetch(%new)                                     fetch(%table.grad, %lr)

What runs is the program on the right. Once it has succeeded, the call applies `sgd` as an eager op,
which writes into the table's own buffer if nothing else holds that.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from opscope.capture.keys import Parts
from opscope.capture.tracing import Traced
from opscope.dispatch.registry import kernel_op
from opscope.eager.tape import no_grad
from opscope.ir.names import Namer
from opscope.ir.opdef import Kind
from opscope.ir.program import Operation, Program, Value
from opscope.ops.definition import op_named
from opscope.ops.inference import infer_types
from opscope.ops.variants import variant_for
from opscope.passes.dead_code import dce
from opscope.sparse import SelectedRows

_STOPS = ("detach", "keep_gradient")


class RowUpdate(NamedTuple):
    number: int
    """Which input is the table."""

    position: int
    """Which output has the rows, in the place of the new table."""

    op: str
    settings: dict[str, Any]
    computed: dict[str, int]
    """The attributes that only a run can tell, each with its position among the outputs."""


def leave_row_updates(traced: Traced) -> tuple[Program, list[RowUpdate]]:
    """Return the program to run, and the updates that it leaves to `update_rows`."""
    program = traced.program
    if not any(value.type.kind == SelectedRows.kind for value in program.values()):
        return program, []
    editor, updates = _Editor(program.copy()), []
    outputs = editor.program.block.end.inputs
    feeds = {traced.feeds[x.name]: x for op in editor.program.ops_of(Kind.FEED) for x in op.results}
    for number, position, is_tracked in traced.writes.arrays:
        if is_tracked or position in traced.numpy_outputs:
            continue
        table = [feeds[twin] for twin in traced.writes.twins[number] if twin in feeds]
        found = editor.updates_behind(outputs[position], table)
        if found is None or len(found) != 1:
            continue
        given = {key: editor.behind_stops(x) for key, x in found[0].attributes.items()}
        computed = {key: x for key, x in given.items() if isinstance(x, Value)}
        if any(editor.makers.get(x) not in editor.program.block.ops for x in computed.values()):
            continue  # it was made in a branch, and cannot be fetched
        outputs[position] = editor.rows_behind(outputs[position], table)
        places = {key: len(outputs) + i for i, key in enumerate(computed)}
        outputs += computed.values()
        settings = {key: x for key, x in given.items() if key not in computed}
        updates.append(RowUpdate(number, position, found[0].name, settings, places))
    if not updates:
        return program, []
    infer_types(editor.program)
    shorter = dce(editor.program)
    shorter.notes.clear()
    return shorter, updates


def update_rows(updates: Sequence[RowUpdate], parts: Parts, outputs: list[Any]) -> None:
    """Put each new table where its rows are among the outputs."""
    for number, position, op, settings, computed in updates:
        table, rows = parts[number][1], outputs[position]
        settings = settings | {key: outputs[at].item() for key, at in computed.items()}
        with no_grad():
            table = rows._lift(table)
            outputs[position] = table._overwritten(op_named(op), rows._at(table.place), **settings)


class _Editor:
    def __init__(self, program: Program) -> None:
        self.program, self.names = program, Namer(value.name for value in program.values())
        self.makers = {value: op for op in program.walk() for value in op.results}

    def behind_stops(self, value: Any) -> Any:
        """Under no_grad, ops that only stop a gradient stand between the others."""
        while isinstance(value, Value) and (op := self.makers.get(value)) and op.name in _STOPS:
            value = op.inputs[0]
        return value

    def updates_behind(self, value: Value, table: list[Value]) -> list[Operation] | None:
        """Return the updates, if on every path the value is the table after at most one.

        `table` has a feed for each name under which the function reaches it.
        """
        if (value := self.behind_stops(value)) in table:
            return []
        op = self.makers[value]
        if op.name == "if":
            ends = (block.end.inputs[op.results.index(value)] for block in op.blocks)
            first, second = (self.updates_behind(end, table) for end in ends)
            return None if first is None or second is None else first + second
        if [x.type.kind for x in op.operands[1:2]] != [SelectedRows.kind] or op.blocks:
            return None
        is_update = variant_for(op, kernel_op(op.name)).writes_part
        return [op] if is_update and self.behind_stops(op.inputs[0]) in table else None

    def rows_behind(self, value: Value, table: list[Value]) -> Value:
        """Return the update's sparse input. A branch without the update gives one with no rows."""
        op = self.makers[value := self.behind_stops(value)]
        if op.name != "if":
            rows: Value = op.inputs[1]
            return rows
        for block in op.blocks:
            end = block.end.inputs[op.results.index(value)]
            if self.updates_behind(end, table):
                rows = self.rows_behind(end, table)
            else:
                rows = Value(self.names.fresh())
                empty = Operation("no_rows", table[:1], {}, [rows])
                block.ops.insert(-1, empty.credit(op.provenance))
            block.end.inputs.append(rows)
        op.results.append(Value(self.names.fresh(f"{table[0].name}.rows")))
        return op.results[-1]
