"""A plan is a program made ready for one place, and for feeds from certain places.

It has a scope, the instructions of the lowered program, and one function that runs them all. The
mode decides what that is: an interpreter's loop, a parallel schedule, or compiled source.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from opscope.core.events import Reason, listener
from opscope.core.place import CPU, Place
from opscope.core.progress import Progress
from opscope.devices.quiet import QUIET
from opscope.executor.build import ScopeBuilder
from opscope.executor.call import Call, milestones
from opscope.executor.dependencies import DependencyGraph
from opscope.executor.instructions import Step
from opscope.executor.interpreter import Interpreter
from opscope.executor.options import Options
from opscope.executor.parallel import Schedule
from opscope.executor.source_writer import Compiled
from opscope.executor.value_info import ValueExecutionInfo
from opscope.executor.watch import Watch
from opscope.ir.analysis import is_spread
from opscope.ir.names import name_text
from opscope.passes.shadow_feeds import ask_for_guards, find_shadow_feeds
from opscope.passes.stages import Stages
from opscope.scope.scope import Scope

ACCELERATING: list[Callable[["Plan"], None]] = []
"""Each is shown every new plan for an accelerator, and may wrap its steps, as `streams` does."""


class Plan:
    stream_plan: Any = None

    def __init__(
        self, stages: Stages, options: Options, scope: Scope, meeting: Scope | None
    ) -> None:
        self.options, self.scope, self.call = options, scope, Call(options.max_trips)
        self.stages, self.program = stages, stages[-1].program
        self._builder = builder = ScopeBuilder(self.program, options, self.call, meeting)
        self._table = ValueExecutionInfo(scope)
        self._instructions = builder.instructions(self.program.block, self._table)
        self.kept, self._borrowers = builder.kept, builder.borrowers

        self.call.milestones = milestones(self._instructions)
        self.runner: Interpreter | Schedule
        # With several streams it is the device that overlaps work. The host launches it in order.
        mode = options.mode if options.streams == 1 or options.place == CPU else "serial"
        if mode == "parallel" and not is_spread(self.program):  # or collectives could change order
            graph = self.dependencies
            self.interpreter = builder.interpreter(
                self._table, self._instructions, graph.happens_before
            )
            self.runner = Schedule(self.interpreter, graph, options.schedule_seed)
        else:
            self.runner = self.interpreter = self._serial
        self._is_compiled = mode == "compiled"
        self.around: Callable[[Step], Step] = lambda run: run
        for extend in ACCELERATING if options.place != CPU else ():
            extend(self)
        self._unwatched = self.around(
            self.compiled.run if self._is_compiled else self.runner.bind(Watch(self.call))
        )
        self._quiet = QUIET.copy()
        has_loop = any(op.blocks and op.region.repeats for op in self.program.walk())
        self._may_be_long = has_loop or bool(self.call.milestones)

    @cached_property
    def _serial(self) -> Interpreter:
        return self._builder.interpreter(self._table, self._instructions)

    @cached_property
    def compiled(self) -> Compiled:
        builder = self._builder
        in_scope = {*builder.parameters, *builder.shared, *builder.kept}
        return Compiled(self._serial, self.call, in_scope)

    @property
    def derives_weights(self) -> bool:
        """Did a pass compute something from the parameters, so that they must not change?"""
        return self._builder.derives_weights

    @cached_property
    def dependencies(self) -> DependencyGraph:
        return DependencyGraph(self._instructions, self._builder.aliases)

    def objection(self, places: Mapping[str, Place]) -> Reason | None:
        """Say why this plan will not do for feeds from these places, if it will not."""
        for name, guard in self.program.guards.items():
            if guard not in (None, places[name]):
                template = "{plan} has no shadow_feed for {feed} and needs it on {guard.label}"
                return Reason(template, plan=self.scope.name, feed=name_text(name), guard=guard)
        for stage in self.stages:
            if stage.name == "remove_shadow_feed" and stage.before is not None:
                feeds = list(find_shadow_feeds(stage.before).values())
                for name in ask_for_guards(self.options.policies.removable_feeds, feeds, places):
                    if name not in self.program.guards:
                        template = "{plan} has a shadow_feed for {feed} that can now be removed"
                        return Reason(template, plan=self.scope.name, feed=name_text(name))
        return None

    def run(self, feeds: dict[str, Any], watch: Watch | None = None) -> Any:
        """A watched run takes the instructions one by one, even in compiled mode."""
        call = self.call
        call.feeds = feeds
        if self._may_be_long:
            call.progress = Progress("Running", len(self._instructions))
        try:
            if watch is None and listener() is None:
                self._quiet.run(self._unwatched)
            else:
                with np.errstate(all="ignore"):
                    (self._unwatched if watch is None else self.around(self.runner.bind(watch)))()
            return call.outputs
        except BaseException as error:
            explained = self.compiled.explain(error) if self._is_compiled else error
            for variable in self._builder.temporaries:
                variable.value = None
            raise explained  # noqa: B904
        finally:
            call.feeds = call.outputs = None
            for variable in self._borrowers:
                variable.owner = None
            if call.progress is not None:
                call.progress.close()
