"""Which ops have a loop form. It goes by types alone, so that a pass can ask before any run."""

from opscope.core.dtypes import DType, is_integer
from opscope.dispatch.registry import KernelOp
from opscope.ir.opdef import Kind
from opscope.ir.program import Operation, Program, Value, find
from opscope.loops.rules import RULES

MAX_OPS_IN_A_LOOP = 2000
_MAY_BE_TENSORS = ("key", "condition", "value", "lr", "step", "beta1", "beta2", "eps")


def why_no_loop_form(op: Operation) -> str:
    """Return nothing if an op can be compiled, with all that is in its blocks."""
    ops = list(op.walk())
    if len(ops) > MAX_OPS_IN_A_LOOP:
        return f"it has more than {MAX_OPS_IN_A_LOOP:,} ops"
    return next(filter(None, map(_why_not, ops)), "")


def why_not_whole(op: Operation, program: Program) -> str:
    """The same for an op with blocks, whose inner values a kernel does not keep."""
    inner = (value for block in op.blocks for value in block.values())
    kept = next((value for value in inner if value.name in program.skip_gc_vars), None)
    return f"{kept} is in skip_gc_vars" if kept else why_no_loop_form(op)


def has_arithmetic(dtype: DType) -> bool:
    return dtype.name in ("bool", "float32", "float64") or is_integer(dtype)


def _why_not(op: Operation) -> str:
    definition = op.definition
    is_known = op.name in (*RULES, "if", "while", "fused")
    if not (is_known or op.kind in (Kind.TERMINATOR, Kind.CONSTANT)):
        return f"{op.name} has no loop form"
    if isinstance(definition, KernelOp) and op.kernel and not definition.is_trusted(op.kernel.key):
        return f"{op.name} has a kernel of the user's"
    for given in (value.type for value in (*op.operands, *op.results)):
        if not given.is_dense or not has_arithmetic(given.dtype):
            return f"there are no loops for {given.dtype if given.is_dense else 'a ' + given.kind}"
    for name, setting in op.attributes.items():
        if name in _MAY_BE_TENSORS:  # but the bounds of a slice may not
            parts = setting if isinstance(setting, list | tuple) else []
            setting = [each for each in parts if isinstance(each, slice)]
        if name != "out" and find(setting, lambda x: isinstance(x, Value)):
            return f"only a run can tell the {name} of {op.name}"
    if op.name == "transform" and "place" in op.attributes:
        return "it copies to another place"
    if op.name == "take" and op.inputs[1].type.shape != ():
        return "take has an array of indices"
    shown = [each.type for each in set(op.operands)] if op.name == "fail" else []
    if shown[1:] or any(each.shape != () or not is_integer(each.dtype) for each in shown):
        return "an error's message shows something other than one integer"
    return ""
