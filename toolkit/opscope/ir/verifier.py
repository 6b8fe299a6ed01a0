"""Check a program's structure: the rules that hold whatever its ops compute."""

from typing import NoReturn

from opscope.core.errors import ProgramError
from opscope.core.summary import count
from opscope.ir.printer import brief_text
from opscope.ir.program import SOURCES, TERMINATORS, Block, Operation, Program, Value

MAX_DEPTH = 100


def verify(program: Program) -> None:
    """Raise ProgramError unless the program is well formed."""
    if program.block.arguments:
        raise ProgramError("The outermost block has no arguments. Its inputs are data ops.")
    _Verifier().block(program.block, None, 0)


def fail(op: Operation | None, message: str) -> NoReturn:
    error = ProgramError(message if op is None else f"{message}\n{locate(op)}")
    error.op = op
    raise error


def locate(op: Operation) -> str:
    """Return the line of an error message that names the op and where it came from."""
    return f"  in {brief_text(op)}" + (f"  (from {op.origin})" if op.origin else "")


class _Verifier:
    def __init__(self) -> None:
        self.visible: dict[str, Value] = {}
        self.defined: set[Value] = set()

    def block(self, block: Block, owner: Operation | None, depth: int) -> None:
        if depth > MAX_DEPTH:
            fail(owner, f"Blocks nest at most {MAX_DEPTH} deep.")
        terminator = "fetch" if owner is None else "yield"
        if not block.ops or block.ops[-1].name != terminator:
            whose = "A program" if owner is None else f"Each block of {owner.name}"
            culprit = block.ops[-1] if block.ops else owner
            fail(culprit, f"{whose} must end with {terminator}(...).")
        outer_count = len(self.visible)
        self.define(block.arguments, owner)
        for op in block.ops:
            if op.name in TERMINATORS and op is not block.ops[-1]:
                fail(op, f"{op.name} can only be the last operation of a block.")
            if op.name in SOURCES and op.name != "constant" and owner is not None:
                fail(op, f"{op.name} belongs in the outermost block.")
            self.operation(op, depth)
        while len(self.visible) > outer_count:
            self.visible.popitem()

    def operation(self, op: Operation, depth: int) -> None:
        for operand in op.operands:
            if self.visible.get(operand.name) is not operand:
                fail(op, f"{operand} is not defined earlier in this block or one around it.")
        if len(op.blocks) != {"if": 2, "while": 1}.get(op.name, 0):
            fail(op, "An if has two blocks, a while has one, and other operations have none.")
        for block in op.blocks:
            self.block(block, op, depth + 1)
        if op.name in SOURCES and (op.operands or op.inputs or len(op.results) != 1):
            fail(op, f"{op.name} has no inputs and one result.")
        if op.name in TERMINATORS and op.results:
            fail(op, f"{op.name} has no results.")
        if op.name == "shadow_output":
            _verify_shadow_output(op, depth)
        takes_plain_values = op.blocks or op.name in TERMINATORS
        if takes_plain_values and (op.attributes or op.inputs != op.operands):
            fail(op, f"{op.name} takes values only, with no lists or attributes.")
        if op.blocks:
            (_verify_if if op.name == "if" else _verify_while)(op)
        self.define(op.results, op)

    def define(self, values: list[Value], op: Operation | None) -> None:
        for value in values:
            if value in self.defined or value.name in self.visible:
                fail(op, f"{value} is defined twice.")
            self.defined.add(value)
            self.visible[value.name] = value


def _verify_shadow_output(op: Operation, depth: int) -> None:
    is_named = list(op.attributes) == ["name"] and isinstance(op.attributes["name"], str)
    if depth or not is_named or len(op.inputs) != 1 or op.inputs != op.operands:
        fail(op, 'Write shadow_output(%value, name="..."), in the outermost block.')


def _verify_if(op: Operation) -> None:
    if len(op.inputs) != 1 or any(block.arguments for block in op.blocks):
        fail(op, "An if takes one input, its condition, and its blocks have no arguments.")
    for block in op.blocks:
        end = block.ops[-1]
        if len(end.inputs) != len(op.results):
            results, yielded = count(len(op.results), "result"), count(len(end.inputs), "value")
            fail(end, f"The if has {results}, but this branch yields {yielded}.")


def _verify_while(op: Operation) -> None:
    body, loop_values = op.blocks[0], len(op.inputs) - 1
    if not len(body.arguments) == len(op.results) == loop_values:
        fail(
            op,
            "A while takes a condition and then its loop values, and has one argument and one "
            f"result for each loop value. Here there are {count(len(op.inputs), 'input')}, "
            f"{count(len(body.arguments), 'argument')} and {count(len(op.results), 'result')}.",
        )
    if len(body.ops[-1].inputs) != len(op.inputs):
        fail(
            body.ops[-1],
            f"The body must yield the next condition and then {count(loop_values, 'loop value')}, "
            f"but it yields {count(len(body.ops[-1].inputs), 'value')} in all.",
        )
