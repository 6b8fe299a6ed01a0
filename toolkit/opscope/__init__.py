"""opscope shows how a deep-learning framework runs a program, by being one."""

from opscope.core.errors import OpscopeError
from opscope.formats.files import load
from opscope.formats.text import parse
from opscope.ir.program import Program
from opscope.scope.scope import Scope

__version__ = "0.1.0"

__all__ = ["OpscopeError", "Program", "Scope", "load", "parse"]
