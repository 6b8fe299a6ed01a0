"""A captured function: it finds or makes the program for each call, and runs it."""

import copy
import functools
import inspect
import operator
import sys
import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from opscope.capture.calls import Inlined, call
from opscope.capture.inputs import as_feed
from opscope.capture.keys import Opening, Parts, describe, difference, is_array, key_of
from opscope.capture.raising import own_error
from opscope.capture.results import Call
from opscope.capture.state import capturing
from opscope.capture.syntax.compiling import rewritten
from opscope.capture.tracing import Traced, capture_call
from opscope.core.errors import GradientError, InvalidTypeError, KernelError
from opscope.core.events import Event, Reason, emit
from opscope.dispatch.dtype_policy import DtypePolicy, dtype_policy
from opscope.eager.tape import grad_enabled, no_grad
from opscope.eager.tensors import Tensor
from opscope.executor.executor import Executor
from opscope.executor.options import Options
from opscope.ir.opdef import Kind
from opscope.ir.program import Program, Value
from opscope.jit.dynamic import checked_axes, suggestion
from opscope.jit.loaded import latest_pool
from opscope.jit.pool import ScopePool
from opscope.jit.preparing import ProgramPair
from opscope.jit.row_updates import RowUpdate, leave_row_updates, update_rows
from opscope.jit.runner import Runner
from opscope.jit.signatures import signature_of
from opscope.passes.dead_code import dce
from opscope.passes.rewriting import rewrite
from opscope.recording.recorder import catch_up

MAX_CAPTURES = 32


@dataclass
class _Entry:
    traced: Traced
    runner: Runner
    arguments: dict[str, tuple[Hashable, str]]
    """The key and a description of each argument, to say how a later call differs."""

    shapes: dict[str, tuple[int, ...]]
    policy: DtypePolicy | None
    """That of the autocast block around the call. Its casts are in the program."""

    row_updates: list[RowUpdate]

    def plain_program(self) -> Program:
        """Return a copy without the outputs that only serve to make results into views."""
        program = self.traced.program.copy()
        del program.block.end.inputs[self.traced.output_count :]
        program = dce(program)
        program.notes.clear()
        return program

    def run(self, parts: Parts) -> list[Any]:
        if self.traced.calls_backward and not grad_enabled():
            raise GradientError(
                f"{self.traced.program.name} calls backward, and under no_grad nothing is on the "
                "tape. Call it outside `with ox.no_grad():`."
            )
        if self.traced.needs_tape:
            outputs = self.runner(self.feeds(parts), self.traced.result_count)
        else:
            with no_grad():
                outputs = self.runner(self.feeds(parts))
        if self.row_updates:
            update_rows(self.row_updates, parts, outputs)
        return outputs

    def feeds(self, parts: Parts) -> dict[str, Any]:
        return {name: as_feed(parts[number][1]) for name, number in self.traced.feeds.items()}


class StaticFunction(Inlined):
    """What `to_static` makes of a function. Call it as you would the function."""

    function: Any

    def __init__(
        self, function: Any, options: Options, follows_tensors: bool, dynamic: Any = None
    ) -> None:
        function = function.function if type(function) is StaticFunction else function
        functools.update_wrapper(self, function, updated=())
        self.function, self._settings = function, (options, follows_tensors, dynamic)
        self.name = getattr(function, "__name__", type(function).__name__)
        self._read_signature()
        self._opening = Opening(checked_axes(dynamic, self._signature))
        """What a new capture leaves open: the `dynamic` axes, and each number opened so far."""

        self._openings = {frozenset[str](): self._opening}
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock = threading.RLock()

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if capturing() is not None:
            return self.inline(*arguments, **keywords)
        entry, parts = self._prepare(arguments, keywords)
        traced = entry.traced
        traced.writes.check(parts)
        try:
            call = Call(parts, entry.run(parts))
        except KernelError as error:
            if (own := own_error(error, traced.errors, parts)) is None:
                raise
            raise own from None
        for position in traced.numpy_outputs:
            call.outputs[position] = call.outputs[position].numpy()
        traced.writes.apply(call)
        return traced.result(call)

    def inline(self, /, *arguments: Any, **keywords: Any) -> Any:
        return call(self.function)(*arguments, **keywords)

    def program(self, /, *arguments: Any, **keywords: Any) -> Program:
        """Return the program for these arguments. Arrays from outside are its parameters."""
        entry, parts = self._prepare(arguments, keywords)
        program, feeds = entry.plain_program(), entry.feeds(parts)
        _tie(program, {name: x for name, x in feeds.items() if name not in entry.traced.arguments})
        for op in program.block.ops:
            if op.kind is Kind.FEED and (name := op.results[0].name) not in entry.traced.arguments:
                op.name, data, is_dense = "parameter", feeds[name], op.results[0].type.is_dense
                with no_grad():
                    program.parameters[name] = np.array(data) if is_dense else data
                trainable = getattr(feeds[name], "requires_grad", False)
                op.attributes = {} if trainable else {"trainable": False}
        return program

    def executor(self, /, *arguments: Any, **keywords: Any) -> Executor:
        """Return the executor that a call with these arguments, as NumPy arrays, would use."""
        entry = self._prepare(arguments, keywords)[0]
        if len(entry.traced.program.fetches) == entry.traced.output_count and not entry.row_updates:
            return entry.runner.executor()
        return Executor._with_options(entry.plain_program(), self._settings[0])

    def halves(self, /, *arguments: Any, **keywords: Any) -> ProgramPair:
        """Return the forward and backward programs that a call on these Tensors would run."""
        entry, parts = self._prepare(arguments, keywords)
        pair: ProgramPair = entry.runner.variant(entry.feeds(parts)).pair
        return pair

    @property
    def pool(self) -> ScopePool:
        """The scopes of the latest kind of call on Tensors."""
        return latest_pool(next((each.runner for each in reversed(self._entries.values())), None))

    @property
    def source(self) -> str:
        """The rewritten source, which is what runs during capture."""
        function: Any = self.function
        while isinstance(function, Inlined) and hasattr(function, "function"):  # such as a `grad`
            function = function.function
        function = function if inspect.isroutine(function) else type(function).__call__
        return rewritten(getattr(function, "__func__", function)).text

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _BoundFunction(self, instance)

    def __reduce__(self) -> tuple[Any, ...] | str:
        """A copy has the function and the options, and captures afresh.

        Pickle stores a function by its name. After `@to_static`, that name leads to a static
        function, which must then stand in for the plain one.
        """
        named = named_like(self.function)
        if named is self:
            return str(self.function.__qualname__)
        is_wrapper = isinstance(named, StaticFunction) and named.function is self.function
        return StaticFunction, (named if is_wrapper else self.function, *self._settings)

    def __copy__(self) -> "StaticFunction":
        return StaticFunction(self.function, *self._settings)

    def __deepcopy__(self, memo: dict[int, Any]) -> "StaticFunction":
        return StaticFunction(copy.deepcopy(self.function, memo), *self._settings)

    def __repr__(self) -> str:
        return f"<static function {self.name}{self._signature}>"

    def _prepare(self, arguments: Any, keywords: Any) -> tuple[_Entry, Parts]:
        """Return the capture that serves this call, and the call's parts."""
        bound = self._bound(arguments, keywords)
        with self._lock:
            for opening in reversed(self._openings.values()):  # nearly always there is one
                keys, parts = _keys(bound, opening)
                if entry := self._entries.get(key := (dtype_policy(), *keys.values())):
                    break
            if entry is None:
                why = self._why_new(bound)
            else:
                why = entry.traced.guards.why_stale(parts) or entry.traced.writes.why_stale(parts)
            if why or entry is None:
                entry, parts = self._capture(bound, why)
                key = (entry.policy, *(each for each, _ in entry.arguments.values()))
            self._entries[key] = entry
            self._entries.move_to_end(key)
            if len(self._entries) > MAX_CAPTURES:
                self._entries.popitem(last=False)
        return entry, parts

    def _read_signature(self) -> None:
        self._signature = signature_of(self.function)
        self._definition = _definition_of(self.function)
        kinds = [each.kind for each in self._signature.parameters.values()]
        self._positional_count = kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)

    def _bound(self, arguments: Any, keywords: Any) -> inspect.BoundArguments:
        if not all(map(operator.is_, _definition_of(self.function), self._definition)):
            self._read_signature()
        parameters = self._signature.parameters
        if not keywords and len(arguments) == len(parameters) == self._positional_count:
            # `bind` would take longer than a small program does.
            given: Any = dict(zip(parameters, arguments, strict=True))
            return inspect.BoundArguments(self._signature, given)
        try:
            bound = self._signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise InvalidTypeError(f"{self.name}{self._signature}: {error}.") from None
        bound.apply_defaults()
        return bound

    def _capture(self, bound: inspect.BoundArguments, why: str) -> tuple[_Entry, Parts]:
        again = " again" if self._entries else ""
        reason = Reason("Captured {name}{again}: {why}.", name=self.name, again=again, why=why)
        emit(Event("capture", reason))
        catch_up()
        options, follows_tensors, _ = self._settings
        opening = self._opening
        traced, parts = capture_call(self.function, bound, self.name, options.max_trips, opening)
        used = self._openings[traced.guards.opening.numbers] = traced.guards.opening
        self._opening = opening._replace(numbers=opening.numbers | used.numbers)
        keys, own = _keys(bound, used)
        described = {name: (key, describe(bound.arguments[name])) for name, key in keys.items()}
        weights = [name for name in traced.feeds if name not in traced.arguments]
        program, updates = leave_row_updates(traced)
        gradients = _gradients_on_a_mesh(program, traced, parts)
        runner = Runner(program, options, follows_tensors, weights, gradients)
        return _Entry(traced, runner, described, _shapes(own), dtype_policy(), updates), parts

    def _why_new(self, bound: inspect.BoundArguments) -> str:
        if not self._entries:
            return "this is its first call"
        latest = next(reversed(self._entries.values()))
        keys, parts = _keys(bound, latest.traced.guards.opening)
        changes = [
            f"the argument {name} {difference(was, bound.arguments[name])}"
            for name, (key, was) in latest.arguments.items()
            if keys.get(name) != key
        ]
        if latest.policy != dtype_policy():
            was, now = (policy or "no autocast" for policy in (latest.policy, dtype_policy()))
            changes.append(f"the call was under {was} and is now under {now}")
        earlier = [each.shapes for each in self._entries.values()]
        return "; ".join(changes) + suggestion([*earlier, _shapes(parts)], self._opening)


def _gradients_on_a_mesh(program: Program, traced: Traced, parts: Parts) -> dict[int, str]:
    """Find the outputs that become a `w.grad`. If lowering knows, it can reduce them early."""
    feeds = {}
    for feed, number in traced.feeds.items():
        name, part = parts[number]
        if isinstance(part, Tensor) and part.place.is_spread:
            feeds[f"{name}.grad"] = feed
    outputs = enumerate(program.fetches)
    return {i: feeds[name] for i, value in outputs for name in value.variables if name in feeds}


def _tie(program: Program, weights: dict[str, Any]) -> None:
    """After `self.head = self.embedding` both are one parameter, which has the first name."""
    first: dict[int, Value] = {}
    with rewrite(program) as rewriter:
        for op in program.ops_of(Kind.FEED):
            [value] = op.results
            earlier = first.setdefault(id(weights.get(value.name, value)), value)
            if earlier is not value:
                rewriter.replace(value, earlier)
                rewriter.erase(op)


def _keys(bound: inspect.BoundArguments, opening: Opening) -> tuple[dict[str, Hashable], Parts]:
    parts, given = Parts(), bound.arguments.items()
    return {name: key_of(x, name, parts, opening, scalars=True) for name, x in given}, parts


def _shapes(parts: Parts) -> dict[str, tuple[int, ...]]:
    return {name: part.shape for name, part in parts if is_array(part)}


class _BoundFunction(Inlined):
    """A captured method of one object. The object is an argument like any other."""

    __slots__ = ("__func__", "__self__")

    def __init__(self, function: StaticFunction, instance: Any) -> None:
        self.__func__, self.__self__, self.__name__ = function, instance, function.name

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.__func__(self.__self__, *arguments, **keywords)

    def inline(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.__func__.inline(self.__self__, *arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return _BoundFunction, (self.__func__, self.__self__)

    def __getattr__(self, name: str) -> Any:
        if name == "__deepcopy__":  # the function's own would leave the object behind
            raise AttributeError(name)
        found = getattr(self.__func__, name)
        takes_arguments = name in ("program", "executor", "halves")
        return functools.partial(found, self.__self__) if takes_arguments else found


def _definition_of(function: Any) -> tuple[Any, ...]:
    """Return what a signature is read from. `%autoreload` replaces it in place."""
    plain = getattr(function, "__func__", function)
    if not isinstance(plain, FunctionType):
        return ()
    return plain.__code__, plain.__defaults__, plain.__kwdefaults__


def named_like(function: Any) -> Any:
    """Return what the function's own name stands for in its module, if anything."""
    named = sys.modules.get(getattr(function, "__module__", ""))
    for name in getattr(function, "__qualname__", "").split("."):
        named = getattr(named, name, None)
    return named
