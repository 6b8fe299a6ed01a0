"""A plan is a program made ready for one place and for feeds from certain places."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from opscope.core.events import Reason
from opscope.core.place import Place
from opscope.executor.boundary import Call
from opscope.executor.build import ScopeBuilder
from opscope.executor.dependencies import DependencyGraph
from opscope.executor.interpreter import Interpreter
from opscope.executor.options import Options
from opscope.executor.schedule import Schedule
from opscope.executor.value_info import ValueExecutionInfo
from opscope.executor.watch import Watch
from opscope.ir.names import name_text
from opscope.passes.shadow_feeds import ask_for_guards, find_shadow_feeds
from opscope.passes.stages import Stages
from opscope.scope.scope import Scope


class Plan:
    def __init__(
        self, stages: Stages, options: Options, scope: Scope, meeting: Scope | None
    ) -> None:
        self.options, self.scope, self.call = options, scope, Call()
        self.stages, self.program = stages, stages[-1].program
        self._builder = ScopeBuilder(self.program, options, self.call, meeting)
        table = ValueExecutionInfo(scope)
        self._instructions = self._builder.instructions(self.program.block, table)
        self.interpreter: Interpreter
        self._runner: Interpreter | Schedule
        if options.mode == "serial":
            self._runner = self.interpreter = self._builder.interpreter(table, self._instructions)
        else:
            graph = self.dependencies
            self.interpreter = self._builder.interpreter(
                table, self._instructions, graph.happens_before
            )
            self._runner = Schedule(self.interpreter, graph, self.call, options.schedule_seed)
        self._unwatched = self._runner.bind(Watch())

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

    def clear_kept(self) -> None:
        """What skip_gc_vars kept belongs to the last run. A branch not taken must not show it."""
        for variable in self._builder.kept:
            variable.value = None

    def run(self, feeds: dict[str, Any], watch: Watch | None = None) -> list[Any]:
        call = self.call
        call.feeds, call.max_trips = feeds, self.options.max_trips
        try:
            # Overflow and log(0) give NumPy's values, without its warnings.
            with np.errstate(all="ignore"):
                (self._unwatched if watch is None else self._runner.bind(watch))()
            return call.outputs
        except BaseException:
            for variable in self._builder.temporaries:
                variable.value = None
            raise
        finally:
            call.feeds, call.outputs = {}, []
            for variable in self._builder.borrowers:
                variable.owner = None
