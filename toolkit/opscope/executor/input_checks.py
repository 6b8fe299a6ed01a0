"""Catch the effects of a wrong policy at the instruction where they first do harm."""

from opscope.core.place import CPU
from opscope.devices import is_array, place_of
from opscope.dispatch.transforms import Form
from opscope.executor.boundary import FetchInstruction
from opscope.executor.instructions import Instruction, KernelInstruction
from opscope.executor.value_info import Binding


def find_fault(instruction: Instruction) -> tuple[Binding, Form | None] | None:
    """Return an input that has no data, or one that is not in the given form."""
    for binding, want in zip(instruction.inputs, _wanted(instruction), strict=True):
        variable = binding.variable
        if variable.value is None or (not variable.has_buffer and binding in instruction.reads):
            return binding, None
        data = variable.value
        if is_array(data) and (
            data.dtype != want.dtype or want.place not in (None, place_of(data))
        ):
            return binding, want
    return None


def _wanted(instruction: Instruction) -> list[Form]:
    """Layout is not checked: every kernel is right for any layout, only slower."""
    if isinstance(instruction, KernelInstruction):
        return instruction.prepared.wanted
    place = CPU if isinstance(instruction, FetchInstruction) else None
    return [Form(binding.value.type.dtype, place=place) for binding in instruction.inputs]
