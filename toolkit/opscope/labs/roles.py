"""Which of its operands an op reads, and which it only measures."""

from opscope.dispatch.context import KernelContext
from opscope.dispatch.registry import OPS
from opscope.ir.program import Operation, Value


def operand_roles(op: Operation) -> list[tuple[Value, str]]:
    """Return each operand with `data`, or with `shape` if that slot needs only shape and dtype."""
    if op.name not in OPS:
        return [(value, "data") for value in op.operands]
    operands = KernelContext(OPS[op.name].signature, op.inputs, op.attributes).operands
    return [(each.item, "shape" if each.role == "metadata" else "data") for each in operands]
