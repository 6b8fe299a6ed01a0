"""Programs as data: values, operations and blocks, and how they print."""

from opscope.ir import structural  # noqa: F401 (importing it registers its ops)
from opscope.ir.analysis import outside_inputs
from opscope.ir.program import Block, Operation, Program, Value
from opscope.ir.types import Type

__all__ = ["Block", "Operation", "Program", "Type", "Value", "outside_inputs"]
