"""opscope shows how a deep-learning framework runs a program, by being one."""

from opscope.core.errors import OpscopeError
from opscope.core.events import collect
from opscope.core.version import VERSION
from opscope.eager.tensors import Tensor, tensor
from opscope.executor.executor import Executor
from opscope.formats.examples import example
from opscope.formats.files import load
from opscope.formats.text import parse
from opscope.ir.program import Program
from opscope.recording.trace import Trace
from opscope.scope.scope import Scope

__version__ = VERSION

__all__ = [
    "Executor",
    "OpscopeError",
    "Program",
    "Scope",
    "Tensor",
    "Trace",
    "collect",
    "example",
    "load",
    "parse",
    "tensor",
]
