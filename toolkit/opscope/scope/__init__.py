"""Scopes and variables: where values live while a program runs."""

from opscope.core.containers import TensorArray, VariableRefArray
from opscope.core.payloads import DenseTensor
from opscope.scope.scope import Scope
from opscope.scope.variable import Variable

__all__ = ["DenseTensor", "Scope", "TensorArray", "Variable", "VariableRefArray"]
