"""Check a program's structure: the rules that hold whatever its ops compute."""

from typing import NoReturn

from opscope.core.errors import OpscopeError, ProgramError
from opscope.core.summary import count
from opscope.ir.opdef import INPUTS, SOURCES, Kind
from opscope.ir.printer import brief_text
from opscope.ir.program import Block, Operation, Program, Value

MAX_DEPTH = 100
_PLAIN = (Kind.TERMINATOR, Kind.EXPORT)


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


def located(error: OpscopeError, op: Operation) -> OpscopeError:
    """Add the op to the message, unless an op inside it is already named there."""
    if error.op is None:
        error.args, error.op = (f"{error}\n{locate(op)}",), op
    return error


class _Verifier:
    def __init__(self) -> None:
        self.visible: dict[str, Value] = {}
        self.defined: set[Value] = set()

    def block(self, block: Block, owner: Operation | None, depth: int) -> None:
        if depth > MAX_DEPTH:
            fail(owner, f"Blocks nest at most {MAX_DEPTH} deep.")
        terminator = "fetch" if owner is None else "yield"
        if not block.ops or block.end.name != terminator:
            whose = "A program" if owner is None else f"Each block of {owner.name}"
            fail(block.end if block.ops else owner, f"{whose} must end with {terminator}(...).")
        outer_count = len(self.visible)
        self.define(block.arguments, owner)
        for op in block.ops:
            self.operation(op, op is block.end, depth)
        while len(self.visible) > outer_count:
            self.visible.popitem()

    def operation(self, op: Operation, is_last: bool, depth: int) -> None:
        try:
            kind, region, operands = op.kind, op.definition.region, op.operands
        except OpscopeError as error:
            raise located(error, op) from None
        if kind is Kind.TERMINATOR and (op.results or op.attributes or not is_last):
            fail(op, f"{op.name} can only be last in a block, and has no results or attributes.")
        if depth and kind in (*INPUTS, Kind.EXPORT):
            fail(op, f"{op.name} belongs in the outermost block.")
        if kind in SOURCES and (operands or op.inputs or len(op.results) != 1):
            fail(op, f"{op.name} has no inputs and one result.")
        if (region or kind in _PLAIN) and op.inputs != operands[: len(op.inputs)]:
            fail(op, f"{op.name} takes values only, with no lists.")
        for operand in operands:
            if self.visible.get(operand.name) is not operand:
                fail(op, f"{operand} is not defined earlier in this block or one around it.")
        if len(op.blocks) != (wanted := len(region.blocks) if region else 0):
            fail(op, f"{op.name} has {count(wanted, 'block')}, not {len(op.blocks)}.")
        for block in op.blocks:
            self.block(block, op, depth + 1)
        if region and (mistake := region.find_mistake(op)):
            fail(*mistake)
        self.define(op.results, op)

    def define(self, values: list[Value], op: Operation | None) -> None:
        for value in values:
            if value in self.defined or value.name in self.visible:
                fail(op, f"{value} is defined twice.")
            self.defined.add(value)
            self.visible[value.name] = value
