"""Programs written as text: parse, verify, infer types, and point at whatever is wrong."""

from opscope.core.errors import InvalidTypeError, OpscopeError, ParseError
from opscope.ir.parser import Parser
from opscope.ir.program import UNTYPED, Operation, Program, Value
from opscope.ir.types import Type, could_match
from opscope.ir.verifier import fail, locate, verify
from opscope.ops.inference import infer_types


def parse(text: str) -> Program:
    """Read a program from its text form. Weights are not text: add them to `.parameters`."""
    if not isinstance(text, str):
        raise InvalidTypeError(
            f"parse takes program text, not {type(text).__name__}. To read a file, use load."
        )
    parser = Parser(text)
    program = parser.program()
    declared = {value: value.type for value in program.values() if value.type is not UNTYPED}
    try:
        verify(program)
        infer_types(program)
        for op in program.walk():
            _compare_types(op, declared)
    except OpscopeError as error:
        if isinstance(error, ParseError) or error.op is None:
            raise
        message = str(error).removesuffix("\n" + locate(error.op))
        parser.tokens.fail(message, parser.positions[error.op])
    return program


def _compare_types(op: Operation, declared: dict[Value, Type]) -> None:
    """A type in the text is a claim that is checked. The program keeps the one that is inferred."""
    for result in op.results:
        claimed, actual = declared.get(result, result.type), result.type
        same_kind = (claimed.dtype, claimed.kind) == (actual.dtype, actual.kind)
        if not same_kind or not could_match(claimed.shape, actual.shape):
            fail(op, f"{result} is declared as {claimed}, but {op.name} gives {actual} here.")
