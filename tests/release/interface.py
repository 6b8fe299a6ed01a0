"""List the public interface. To pin a release: python -m tests.release.interface FOLDER"""

import enum
import importlib
import inspect
import json
import sys
from pathlib import Path

import numpy as np

import opscope as ox
from opscope.dispatch import prepare
from opscope.dist import Mesh, Shard, shard
from opscope.site.reference import INTERNAL, NOT_CALLED, PACKAGES

# The lessons reach for these, although no `__all__` has them.
FROM_LESSONS = [
    "opscope.dispatch.keys:fallbacks",
    "opscope.dispatch.registry:DECISIONS",
    "opscope.executor.source_writer:SourceWriter._share",
    "opscope.executor.source_writer:SourceWriter._while",
    "opscope.loops.python:body_text",
    "opscope.loops.steps:tile",
    "opscope.loops.steps:unroll",
    "opscope.loops.steps:vectorise",
    "opscope.loops.tensors:Loops.map",
    "opscope.ops.tokenizing:pieces_of",
    "opscope.views.costs:op_totals",
]

# The lessons only print the source of these. They must exist, and may take other parameters.
PRINTED = [
    "opscope.dist.engine:OneProcess.all_gather",
    "opscope.dist.engine:OneProcess.all_reduce",
    "opscope.dist.engine:OneProcess.all_to_all",
    "opscope.dist.engine:OneProcess.reduce_scatter",
    "opscope.ops.stacks:_popped",
    "opscope.ops.stacks:_pushed",
    "opscope.ops.stacks:tuple_pop_grad.kernel",
    "opscope.ops.variants:choose_variant",
    "opscope.recompute.regions:_gradient",
    "opscope.recording.nonfinite:_is_to_blame",
    "opscope.simulation.clock:Clock.launch",
    "opscope.simulation.clock:Clock.wait",
    "opscope.simulation.machine:Machine.collective",
    "opscope.sparse.kernels:scale_sr.kernel",
]

# Only the parameters that these took in the first release are promised.
UNPINNED = [*NOT_CALLED, "Operation", "Value"]

# Beside NumPy's members, a Tensor has these.
OF_A_TENSOR = ["backward", "detach", "grad", "numpy", "place", "requires_grad", "retain_grad", "to"]


def doubled(x):
    return x * 2


def samples():
    """Return one of each documented kind of object that only a call can give."""
    program = ox.parse("%x = data() : float64[2]  %y = tanh(%x)  fetch(%y)")
    executor, x = ox.Executor(program), ox.tensor([1.0, 2.0], requires_grad=True)
    function, model, trace = ox.to_static(doubled), ox.to_static(program), executor.trace({"x": x})
    function(x), model(x)
    sharded = shard(np.ones(2), Mesh(["sim:0", "sim:1"]), [Shard(0)])
    streamed = ox.Executor(program, "sim:0", streams=2)
    timed = streamed.trace({"x": x})
    return {
        "executor": (executor, "program scope"),
        "program": (program, "block parameters guards notes skip_gc_vars name"),
        "scope": (executor.scope, "name parent can_reuse"),
        "trace": (
            trace,
            "outputs events counts programs peak_bytes peak_bytes_by_place uncounted_bytes tape "
            "first_nan first_inf stopped flops bytes_read bytes_written hardware spans stays "
            "simulated_seconds allocated_bytes_by_place reserved_bytes_by_place stays_left_out",
        ),
        "statistics": (trace.statistics("y"), "shape dtype least greatest mean nans infinities"),
        "span": (timed.spans[0], "lane kind name start end is_simulated after shared step"),
        "stay": (timed.stays[0], "place address size is_chunk holds stream start end"),
        "stream_plan": (streamed.stream_plan, "launches waits table walk"),
        "sharded": (sharded, "mesh placements reshard local"),
        "sparse": (ox.SelectedRows([0], [[1.0]], 2), "rows value height shape"),
        "vocab": (ox.Vocab(["a"]), "ids"),
        "optimizer": (ox.optim.SGD([x]), "lr state parameters"),
        "event": (
            trace.events[0],
            "kind reason rejected facts step op inputs outputs nbytes seconds trips live_bytes "
            "source changes results written cost spans call",
        ),
        "function": (function, "program executor halves pool source __wrapped__"),
        "model": (model, "parameters halves pool to_program"),
        "halves": (
            function.halves(x),
            "forward backward kept no_need_buffers renames inputs outputs input_grads output_grads",
        ),
        "stage": (executor.stages[1], "name program notes diff"),
        "interpreter": (executor.interpreter, "table children"),
        "dependencies": (executor.dependencies, "happens_before order"),
        "prepared": (prepare("tanh", x), "context run key place"),
    }


def look_up(path):
    module, _, attributes = path.partition(":")
    thing = importlib.import_module(module)
    for name in attributes.split("."):
        thing = getattr(thing, name)
    return thing


def parameters_of(thing):
    """Return [name, kind, default] for each parameter, or None for what cannot be called."""
    if not (inspect.isfunction(thing) or inspect.ismethod(thing) or inspect.isclass(thing)):
        return None
    if isinstance(thing, enum.EnumType):  # its signature is Python's, and differs by version
        return None
    try:
        parameters = inspect.signature(thing).parameters.values()
    except ValueError:  # a subclass of list or Exception that adds nothing
        return None
    return [[each.name, each.kind.name, _default(each.default)] for each in parameters]


def _default(default):
    if default is inspect.Parameter.empty:
        return None
    return default.__name__ if callable(default) else repr(default)


def _members(cls):
    """Return the methods and properties that the reference shows, and those of an array."""
    if cls is ox.Tensor:
        return sorted({x for x in dir(cls) if x[0] != "_"} & {*dir(np.ndarray), *OF_A_TENSOR})
    members = {name: getattr(cls, name) for name in vars(cls) if not name.startswith("_")}
    return sorted(
        name
        for name, each in members.items()
        if inspect.isroutine(each) or isinstance(each, property)
        if each.__doc__ and name not in INTERNAL.get(cls.__name__, ())
    )


def _paths():
    yield from FROM_LESSONS
    for module in PACKAGES:
        for name in importlib.import_module(module).__all__:
            yield f"{module}:{name}"
            thing = look_up(f"{module}:{name}")
            if inspect.isclass(thing):
                yield from (f"{module}:{name}.{member}" for member in _members(thing))


def interface():
    names = {path: parameters_of(look_up(path)) for path in _paths()}
    names |= {path: None for path in names if path.partition(":")[2] in UNPINNED}
    names |= dict.fromkeys(PRINTED)
    for label, (sample, members) in samples().items():
        names |= {f"{label}.{x}": parameters_of(getattr(sample, x)) for x in members.split()}
    return names


def write_interface(folder):
    rows = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in interface().items())
    (folder / "interface.json").write_text("{\n" + ",\n".join(rows) + "\n}\n", "utf-8")


if __name__ == "__main__":
    write_interface(Path(sys.argv[1]))
