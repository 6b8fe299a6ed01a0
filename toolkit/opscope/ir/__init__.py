"""Programs as data: values, operations and blocks, and their text form."""

from opscope.ir.analysis import outside_inputs
from opscope.ir.program import Block, Note, Operation, Program, Value
from opscope.ir.types import Type
from opscope.ir.verifier import verify

__all__ = ["Block", "Note", "Operation", "Program", "Type", "Value", "outside_inputs", "verify"]
