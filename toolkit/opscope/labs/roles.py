"""Which of its operands an op reads, and which it only measures."""

from opscope.dispatch.registry import KernelOp
from opscope.ir.program import Operation, Value


def operand_roles(op: Operation) -> list[tuple[Value, str]]:
    """Return each operand with `data`, or with `shape` if that slot needs only shape and dtype."""
    definition = op.definition
    if not isinstance(definition, KernelOp):
        return [(value, "data") for value in op.operands]
    operands = definition.context(op).operands
    return [(each.item, "shape" if each.role == "metadata" else "data") for each in operands]
