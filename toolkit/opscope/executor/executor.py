"""The executor: build once, run many times.

>>> import opscope as ox
>>> executor = Executor(ox.parse("%x = data() : float32[2]  %y = negative(%x)  fetch(%y)"))
>>> executor.run({"x": [1, 2]})
[array([-1., -2.], dtype=float32)]

It checks the feeds and hands them to a *plan*, which is where the work is: see `plan.py`.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import numpy as np
from numpy import ndarray

from opscope.core.errors import InvalidTypeError, PreconditionError
from opscope.core.events import unheard
from opscope.core.gc_pause import cycle_collector_paused
from opscope.core.payloads import Payload
from opscope.core.place import Place
from opscope.executor.dependencies import DependencyGraph
from opscope.executor.feeds import (
    check_feeds,
    check_parameters,
    feedable_parameters,
    note_escape,
    own_weight,
)
from opscope.executor.interpreter import Interpreter
from opscope.executor.options import Options, takes_options
from opscope.executor.plan import Plan
from opscope.executor.plan_cache import Lowerings, PlanCache
from opscope.ir.names import bare_name, name_text
from opscope.ir.program import Program
from opscope.ir.verifier import verify
from opscope.ops.inference import infer_types
from opscope.passes.stages import Stages
from opscope.recording.trace import Trace
from opscope.recording.tracing import takes_tracer_options, tracer
from opscope.scope.scope import Scope


class Executor:
    """Runs its own copy of a program. Threads may share one: their runs take turns.

    - `place`: `"cpu"`, `"cuda:N"`, or `"sim:N"` for a simulated accelerator.
    - `mode`: `"serial"`; `"parallel"` for a dependency graph on a thread pool; `"compiled"` for
      the same instructions as Python source; or `"native"` for fused kernels in machine code.
    - `threads`: how many a native kernel may use. By default there is one for each core.
    - `passes`: names or functions. None is `DEFAULT_PASSES`, and `[]` is only lowering.
    - `max_trips`: a loop that wants more trips than this is an error.
    - `skip_gc_vars`: the names of values to leave in the scope when a run ends.
    - `schedule_seed`: in parallel mode, run the one legal order that this seed picks.
    - `streams`: on an accelerator, 1 runs all in order. N gives N streams for kernels, one for
      uploads and one for downloads.
    - `policies`: `choose_kernel`, `transforms_needed`, `cache_key`, `removable_feeds`,
      `outside_inputs`, `last_users`, `events_needed`, `choose_block`, `reshard_steps` and
      `fusion_groups` each take a function that replaces the built-in one.
    """

    @takes_options
    def __init__(
        self, program: Program, place: str = "cpu", mode: str = "serial", **options: Any
    ) -> None:
        self.__setstate__((program, Options.of(place=place, mode=mode, **options)))

    @classmethod
    def _with_options(cls, program: Program, options: Options) -> Self:
        executor = cls.__new__(cls)
        executor.__setstate__((program, options))
        return executor

    def __getstate__(self) -> tuple[Program, Options]:
        """A copy or a pickle is built afresh from these. The program has the present weights."""
        with self._lock:
            return self.program.copy(), self._options

    def __setstate__(self, state: tuple[Program, Options]) -> None:
        program, self._options = state
        self.program = own_copy(program, self._options.skip_gc_vars)
        self.scope = Scope()
        """The root holds the parameters. Each plan, and each block of it, has a scope below."""

        with unheard():
            self._weights = _ScopeWeights(self.scope, check_parameters(program))
        self.program.parameters = self._weights  # type: ignore[assignment]
        self._feed_types = self.program.feeds
        self._exact_feeds = [(name, x.dtype, x.shape) for name, x in self._feed_types.items()]
        self._feedable = feedable_parameters(program)
        self._lock = threading.RLock()
        self._plans = PlanCache(Lowerings(self.program, self._options), self.scope)
        self._run: Callable[[Any], Any] = self._plans.run
        if self._options.replaced:
            self._run = partial(self._options.explained, self._plans.run)
        # The first plan is built now, for feeds from the host, so that a mistake shows at once.
        on_host = dict.fromkeys(self._feed_types, np.zeros(()))
        self._options.explained(self._plans.select, on_host)

    @property
    def place(self) -> Place:
        return self._options.place

    @property
    def stages(self) -> Stages:
        """The program after each pass, for the latest plan."""
        return self._plan.stages

    @property
    def interpreter(self) -> Interpreter:
        """The latest plan's instructions, value tables and free lists."""
        return self._plan.interpreter

    @property
    def source(self) -> str:
        """The latest plan as Python source, which is what compiled mode runs."""
        return self._plan.compiled.source

    @property
    def dependencies(self) -> DependencyGraph:
        """Which instructions of the top block must wait for which."""
        return self._plan.dependencies

    @property
    def stream_plan(self) -> Any:
        """The latest plan's streams and events, with their reasons. With one stream it is None."""
        return self._plan.stream_plan

    def run(self, feeds: Mapping[str, Any] | None = None) -> list[np.ndarray[Any, Any]]:
        """Return the fetched values, as NumPy arrays that the caller owns."""
        # Feeds that are just as declared skip the checks, which can cost more than a small program.
        is_exact = type(feeds) is dict and len(feeds) == len(self._exact_feeds)
        for name, dtype, shape in self._exact_feeds if is_exact else ():
            given = feeds.get(name)  # type: ignore[union-attr]
            if type(given) is not ndarray or given.dtype is not dtype or given.shape != shape:
                is_exact = False
        if not is_exact:
            given_feeds = {} if feeds is None else feeds
            if isinstance(feeds, Mapping) and self._feedable.keys() & feeds.keys():
                return self._run_with_fed_parameters(feeds)
            feeds = check_feeds(self._feed_types, given_feeds)
            for each in given_feeds.values():
                note_escape(each)
        with self._lock:
            outputs: list[Any] = self._run(feeds)
        return outputs

    @takes_tracer_options
    def trace(self, feeds: Mapping[str, Any] | None = None, **options: Any) -> Trace:
        """Run, and record what happens. The options are those of `tracer`, such as `keep`."""
        return tracer(**options)(self.run, feeds)

    def _run_with_fed_parameters(self, feeds: Mapping[str, Any]) -> list[Any]:
        """Each takes the place of the stored one, for this run."""
        names = self._feedable.keys() & feeds.keys()
        fed = {name: own_weight(feeds[name], self._feedable[name], name) for name in names}
        with self._lock, self._weights.replaced(fed):
            return self.run({name: x for name, x in feeds.items() if name not in names})

    @property
    def _plan(self) -> Plan:
        assert self._plans.latest is not None
        return self._plans.latest

    def __repr__(self) -> str:
        feeds = ", ".join(f"{name}: {each}" for name, each in self._feed_types.items())
        return f"<Executor on {self.place.label}, {self._options.mode}; feeds {feeds or 'none'}>"


@cycle_collector_paused()
def own_copy(program: Program, skip_gc_vars: Iterable[str]) -> Program:
    if not isinstance(program, Program):
        raise InvalidTypeError(
            f"An executor takes a Program, not {type(program).__name__}. Use load or parse first."
        )
    verify(program)
    copy = program.copy()
    for value in copy.values():
        value.type = value.type if value.type.place is None else value.type.on(None)
    infer_types(copy)
    names = {value.name for value in copy.values()}
    copy.skip_gc_vars |= {bare_name(name, names) for name in skip_gc_vars}
    return copy


class _ScopeWeights(Mapping[str, Any]):
    """The parameters live in the root scope. This shows a pass or `save` what a run would use."""

    def __init__(self, scope: Scope, weights: Mapping[str, Any]) -> None:
        self._variables = {name: scope.var(name) for name in weights}
        for name, variable in self._variables.items():
            variable.set(weights[name])
            variable.persistable = True

    def __getitem__(self, name: str) -> Any:
        variable = self._variables[name]
        if isinstance(variable.value, Payload):
            return variable.value
        if (owner := variable.owner) is None:
            raise PreconditionError(
                f"The parameter {name_text(name)} has lost its data: its variable was released, "
                "cleared or shared. Make a new executor, and use `set` to replace a parameter."
            )
        return owner.array

    @contextmanager
    def replaced(self, weights: Mapping[str, Any]) -> Iterator[None]:
        before = {x: (x.value, x.owner) for x in map(self._variables.__getitem__, weights)}
        try:
            for variable, weight in zip(before, weights.values(), strict=True):
                variable.owner = None  # or `set` would insist on the stored one's shape
                variable.set(weight)
            yield
        finally:
            for variable, state in before.items():
                variable.value, variable.owner = state

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
