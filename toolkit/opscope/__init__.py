"""opscope shows how a deep-learning framework runs a program, by being one."""

from opscope import dist, kernels, nn, optim, streams  # noqa: F401 (kernels and streams register)
from opscope.amp.blocks import autocast
from opscope.core.errors import GradientWarning, OpscopeError
from opscope.core.events import collect
from opscope.core.version import VERSION
from opscope.eager.tape import no_grad
from opscope.eager.tensors import Tensor, tensor
from opscope.executor.executor import Executor
from opscope.formats.examples import example
from opscope.formats.files import load, save
from opscope.formats.pytorch import from_torch
from opscope.formats.text import parse
from opscope.functional.transformations import grad, jvp, value_and_grad, vjp
from opscope.ir.program import Program
from opscope.jit.static import to_static
from opscope.native import instructions  # noqa: F401 (it registers)
from opscope.ops.strings import Vocab
from opscope.recompute.wrapper import checkpoint
from opscope.recording.trace import Trace
from opscope.recording.tracing import trace, tracer
from opscope.scope.scope import Scope
from opscope.simulation import Hardware
from opscope.sparse import SelectedRows

__version__ = VERSION

__all__ = [
    "Executor",
    "GradientWarning",
    "Hardware",
    "OpscopeError",
    "Program",
    "Scope",
    "SelectedRows",
    "Tensor",
    "Trace",
    "Vocab",
    "autocast",
    "checkpoint",
    "collect",
    "dist",
    "example",
    "from_torch",
    "grad",
    "jvp",
    "load",
    "nn",
    "no_grad",
    "optim",
    "parse",
    "save",
    "tensor",
    "to_static",
    "trace",
    "tracer",
    "value_and_grad",
    "vjp",
]
