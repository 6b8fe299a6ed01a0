"""A loaded program as a trainable function."""

from typing import Any

from opscope.capture.calls import Inlined, attribute
from opscope.capture.inlining import inline_program
from opscope.capture.lists import LocalList
from opscope.core.dtypes import is_inexact
from opscope.core.errors import FeedError, PreconditionError
from opscope.core.payloads import bare
from opscope.dispatch.dtype_policy import DtypePolicy, dtype_policy
from opscope.eager.tensors import tensor
from opscope.executor.feeds import check_feed_names, check_parameters, feedable_parameters
from opscope.executor.options import Options
from opscope.ir.opdef import Kind
from opscope.ir.program import Program
from opscope.jit.pool import ScopePool
from opscope.jit.preparing import ProgramPair
from opscope.jit.runner import Runner


class StaticProgram(Inlined):
    """Call it with the feeds, by keyword or in order. It returns a list of results.

    `parameters` maps each weight's name to a Tensor. Update those in place under `no_grad`, or put
    other Tensors in the dict.
    """

    def __init__(self, program: Program, options: Options, follows_tensors: bool) -> None:
        self.feeds, weights = program.feeds, check_parameters(program)
        self.parameters, self._feedable = {}, feedable_parameters(program)
        self._fixed: dict[str, Any] = {}
        """The parameters that are no tensors, such as a Vocab. An optimiser never sees them."""

        self.body = program.copy()
        """The program with each parameter as one more feed."""

        self.body.parameters = {}
        self._without_weights = self.body.copy()
        for op in self.body.block.ops:
            if op.kind is Kind.PARAMETER:
                [value] = op.results
                trainable = op.attributes.get("trainable", True) and is_inexact(value.type.dtype)
                data = bare(weights[value.name])
                if value.type.is_dense:
                    self.parameters[value.name] = tensor(data, None, options.place, trainable)
                else:
                    self._fixed[value.name] = data
                op.name, op.attributes = "data", {}
        self._latest = Runner(self.body, options, follows_tensors, list(self.parameters))
        self._runners: dict[DtypePolicy | None, Runner] = {None: self._latest}

    def __call__(self, /, *ordered: Any, **named: Any) -> list[Any]:
        return self._runner()(self._fixed | self.parameters | self.bind(ordered, named))

    def inline(self, /, *ordered: Any, **named: Any) -> Any:
        feeds = self._fixed | attribute(self, "parameters") | self.bind(ordered, named)
        return LocalList(inline_program(self.body, feeds))

    def halves(self, /, *ordered: Any, **named: Any) -> ProgramPair:
        """Return the forward and backward programs that a call with these feeds would run."""
        pair: ProgramPair = self._runner().variant(self.parameters | self.bind(ordered, named)).pair
        return pair

    def to_program(self) -> Program:
        """Return the program, with a copy of the parameters as they are now. `save` writes this."""
        program = self._without_weights.copy()
        program.parameters = self._fixed | self.parameters
        program.parameters = {name: bare(w) for name, w in check_parameters(program).items()}
        return program

    @property
    def pool(self) -> ScopePool:
        """The scopes of the latest kind of call on Tensors."""
        return latest_pool(self._latest)

    def bind(self, ordered: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        if any(isinstance(each, dict) for each in ordered):
            raise FeedError("Give the feeds by keyword, and not in a dict: write g(**feeds).")
        feeds = dict(zip(self.feeds, ordered, strict=False))
        if len(ordered) > len(feeds) or feeds.keys() & named.keys():
            raise FeedError(f"Give each of these feeds once: {', '.join(self.feeds)}.")
        others = {name: x for name, x in named.items() if name not in self._feedable}
        check_feed_names(self.feeds, feeds | others)
        return feeds | named

    def _runner(self) -> Runner:
        """A call under autocast runs a program of its own, which has the casts."""
        if (policy := dtype_policy()) and policy not in self._runners:
            plain, body = self._runners[None], policy.applied_to(self.body)
            settings = plain.options, plain.follows_tensors, plain.weights
            self._runners[policy] = Runner(body, *settings)
        self._latest = runner = self._runners[policy]
        return runner

    def __repr__(self) -> str:
        return f"<static program of {', '.join(self.feeds)}; {len(self.parameters)} parameters>"


def latest_pool(runner: Runner | None) -> ScopePool:
    if runner is None or runner.latest is None:
        raise PreconditionError("There is no scope pool yet. Call the function on a Tensor first.")
    return runner.latest.pool
