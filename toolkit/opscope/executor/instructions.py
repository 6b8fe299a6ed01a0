"""An instruction is an op made ready to run: a function, and the variables that it works on.

`bind` turns it into a *step*: a function that takes no arguments and decides nothing. That of
`%z = add(%x, %y)`, if nothing reads `%x` later, amounts to

    def step():
        z.value = np.add(x.value, y.value)
        x.value = None

where `x`, `y` and `z` are Variables. The second line frees what is *dead* after the step.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from opscope.core.errors import OpscopeError
from opscope.core.events import Cost, Event, Reason
from opscope.dispatch.checks import kernel_error
from opscope.dispatch.prepared import PreparedOp
from opscope.dispatch.transform_cache import CachePolicy, transform_lasting
from opscope.dispatch.transforms import transform_data
from opscope.executor.value_info import Binding
from opscope.ir.printer import brief_text
from opscope.ir.program import Operation
from opscope.ir.verifier import locate
from opscope.ops.moves import read_move
from opscope.scope.variable import Variable

if TYPE_CHECKING:
    from opscope.executor.interpreter import Interpreter
    from opscope.executor.watch import Watch

Step: TypeAlias = Callable[[], None]
Dead: TypeAlias = tuple[Variable, ...]


class Instruction:
    blocks: Sequence["Interpreter"] = ()

    def __init__(self, op: Operation, inputs: Sequence[Binding], outputs: Sequence[Binding]):
        self.op = op
        self.inputs = inputs
        self.outputs = outputs
        self.reads = list(inputs)
        """All whose buffer must be there. For `if` and `while` that is more than `inputs`."""

        self.peeks: list[Binding] = []
        """What must have been made, but is read only for its shape."""

        self.emptied: Sequence[Binding] = ()
        """Inputs that the instruction takes out of their variables."""

    def bind(self, watch: "Watch", dead: Dead) -> Step:
        raise NotImplementedError

    def events(self, emitted: list[Event]) -> list[Event]:
        """Tell what the step just did. `emitted` is what lower layers said while it ran."""
        return emitted

    def explain(self, error: Exception) -> Exception:
        """Return an error that names this instruction, unless it names one inside it already."""
        if isinstance(error, OpscopeError) and error.op is not None:
            return error
        inputs = [(str(binding.value), binding.variable.value) for binding in self.inputs]
        explained = kernel_error(self.op.name, error, inputs, locate(self.op))
        explained.op, explained.__cause__ = self.op, error
        return explained

    @cached_property
    def text(self) -> str:
        return brief_text(self.op)

    def __repr__(self) -> str:
        return self.text


class CallInstruction(Instruction):
    """An instruction that is one call: `outputs = function(*inputs)`."""

    function: Callable[..., Any]
    gives_list = False

    def bind(self, watch: "Watch", dead: Dead) -> Step:
        inputs = [binding.variable for binding in self.inputs]
        outputs = [binding.variable for binding in self.outputs]
        if self.gives_list:
            return _many_results(self.function, inputs, outputs, dead)
        return _one_result(self.function, inputs, outputs[0], dead)


class KernelInstruction(CallInstruction):
    def __init__(
        self,
        op: Operation,
        prepared: PreparedOp,
        inputs: Sequence[Binding],
        outputs: Sequence[Binding],
    ) -> None:
        super().__init__(op, inputs, outputs)
        self.prepared, self.function = prepared, prepared.function
        self.gives_list = prepared.definition.signature.returns.is_list
        roles = list(zip(inputs, prepared.context.operands, strict=True))
        self.reads = [binding for binding, operand in roles if operand.role != "metadata"]
        self.peeks = [binding for binding, operand in roles if operand.role == "metadata"]

    def events(self, emitted: list[Event]) -> list[Event]:
        return [*emitted, Event("kernel", self.reason, cost=self.cost())]

    def cost(self) -> Cost:
        """Of the step that has just run, and has freed nothing yet."""
        data, results = ([x.variable.value for x in each] for each in (self.inputs, self.outputs))
        return self.prepared.cost(data, results if self.gives_list else results[0])

    @cached_property
    def reason(self) -> Reason:
        choice, out = self.prepared.choice, self.op.attributes.get("out")
        extras = [self.op.reason, out and f"It overwrote the buffer of {out}."]
        return Reason(
            "Ran {op} on {place.label}. {why} {extras}",
            choice.reason.rejected,
            op=self.text,
            place=choice.place,
            key=choice.key,
            why=choice.reason,
            extras=" ".join(str(extra) for extra in extras if extra),
        )


def _three(variables: Sequence[Variable]) -> list[Variable]:
    """Pad with a variable that nobody reads. Writing to it is cheaper than asking whether to."""
    return [*variables, *[Variable()] * 3][:3]


def _one_result(
    function: Callable[..., Any], inputs: list[Variable], out: Variable, dead: Dead
) -> Step:
    """`general` serves every case. The others are faster copies of it, for up to three inputs.

    Even a short Python loop costs as much as a small kernel, so the usual cases have none.
    """
    a, b, c = _three(inputs)
    dead_a, dead_b, dead_c = _three(dead)

    def nullary() -> None:
        out.value = function()

    def unary() -> None:
        out.value = function(a.value)
        dead_a.value = None

    def binary() -> None:
        out.value = function(a.value, b.value)
        dead_a.value = dead_b.value = None

    def ternary() -> None:
        out.value = function(a.value, b.value, c.value)
        dead_a.value = dead_b.value = dead_c.value = None

    def general() -> None:
        out.value = function(*[variable.value for variable in inputs])
        for variable in dead:
            variable.value = None

    spelled_out = {0: nullary, 1: unary, 2: binary, 3: ternary} if len(dead) <= len(inputs) else {}
    return spelled_out.get(len(inputs), general)


def _many_results(
    function: Callable[..., Any], inputs: list[Variable], outputs: list[Variable], dead: Dead
) -> Step:
    def step() -> None:
        results = function(*[variable.value for variable in inputs])
        if len(results) != len(outputs):
            raise ValueError(f"it gave {len(results)} results, and {len(outputs)} were expected")
        for variable, result in zip(outputs, results, strict=True):
            variable.value = result
        for variable in dead:
            variable.value = None

    return step


class TransformInstruction(CallInstruction):
    """Runs a `transform` or a `shadow_feed`, through the cache if its source is lasting data."""

    def __init__(self, op: Operation, source: Binding, result: Binding, cache_key: CachePolicy):
        super().__init__(op, [source], [result])
        self.transform = transform = read_move(op)
        origin, target = source.variable, result.variable

        def function(data: Any) -> Any:
            target.owner = None
            if origin.owner is None:
                return transform_data(data, transform)
            target.owner = transform_lasting(origin.owner, transform, cache_key)
            return target.owner.array

        self.function = function

    def events(self, emitted: list[Event]) -> list[Event]:
        template = "{source} already is {want}, so {result} shares its buffer."
        source, result = self.inputs[0].value, self.outputs[0].value
        reason = Reason(template, source=source, result=result, want=self.transform.want)
        return emitted or [Event("share", reason)]


class ShareInstruction(Instruction):
    """Makes each output refer to its input's buffer. It is how values enter and leave blocks."""

    def __init__(
        self, op: Operation, inputs: Sequence[Binding], outputs: Sequence[Binding], template: str
    ) -> None:
        super().__init__(op, inputs, outputs)
        pairs = [f"{a.value} as {b.value}" for a, b in zip(inputs, outputs, strict=True)]
        self.reason = Reason(template, pairs=", ".join(pairs) or "nothing")

    def bind(self, watch: "Watch", dead: Dead) -> Step:
        sources = [binding.variable for binding in self.inputs]
        targets = [binding.variable for binding in self.outputs]
        dead = (*(binding.variable for binding in self.emptied), *dead)
        (a, b, c), (to_a, to_b, to_c) = _three(sources), _three(targets)
        dead_a, dead_b, dead_c = _three(dead)

        def few() -> None:
            to_a.value, to_b.value, to_c.value = a.value, b.value, c.value
            dead_a.value = dead_b.value = dead_c.value = None

        def general() -> None:
            for source, target in zip(sources, targets, strict=True):
                target.value = source.value
            for variable in dead:
                variable.value = None

        return few if max(len(sources), len(dead)) <= 3 else general

    def events(self, emitted: list[Event]) -> list[Event]:
        return [*emitted, Event("share", self.reason)]
