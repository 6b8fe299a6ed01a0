"""Find the plan for the places that a call's feeds are on, or build one."""

from collections.abc import Mapping
from typing import Any

from opscope.core.devices import place_of
from opscope.core.events import Reason, collect
from opscope.core.payloads import DenseTensor
from opscope.core.place import CPU, Place
from opscope.executor.options import Options
from opscope.executor.plan import Plan
from opscope.ir.names import name_text
from opscope.ir.program import Program
from opscope.scope.scope import Scope


class PlanCache:
    """Each plan has a scope of its own, as a kid of `root`."""

    def __init__(self, program: Program, options: Options, root: Scope) -> None:
        self.program, self.options, self.root = program, options, root
        self.plans: list[Plan] = []
        self._decided: dict[tuple[object, ...], Plan] = {}
        self.latest = self._build(dict.fromkeys(program.feeds, CPU))

    def select(self, feeds: Mapping[str, Any]) -> Plan:
        # On the host there is no shadow_feed to remove, so one plan serves every call.
        if self.options.place != CPU or self.latest.scope.parent is None:
            self.latest = self._find(places_of(feeds))
        return self.latest

    def explain(self, previous: Plan, feeds: Mapping[str, Any]) -> Reason:
        """Say why `select` went from the previous plan to the latest."""
        places = places_of(feeds)
        where = ", ".join(f"{name_text(name)} on {place.label}" for name, place in places.items())
        facts = {"plan": self.latest.scope.name, "where": where or "none"}
        objection = None if previous is self.latest else previous.objection(places)
        if objection is None:
            return Reason("Using {plan}, whose guards hold. Feeds: {where}.", (), **facts)
        template = "Changed to {plan}, because {why}. Feeds: {where}."
        return Reason(template, (objection,), why=objection, **facts)

    def _find(self, places: Mapping[str, Place]) -> Plan:
        """Stay with the latest plan while its guards hold, and else try the others in turn."""
        key = (self.latest, *places.values())
        plan = self._decided.get(key)
        if plan is None or plan.scope.parent is None:  # a user may have dropped its scope
            self.plans = [each for each in self.plans if each.scope.parent is not None]
            candidates = sorted(self.plans, key=lambda each: each is not self.latest)
            fitting = (each for each in candidates if each.objection(places) is None)
            plan = self._decided[key] = next(fitting, None) or self._build(places)
        return plan

    def _build(self, places: Mapping[str, Place]) -> Plan:
        with collect():  # building takes locks and looks names up, which is no part of a run
            scope = self.root.new_scope(f"plan {len(self.plans) + 1}")
            try:
                self.plans.append(Plan(self.program, self.options, places, scope))
            except BaseException:
                self.root.delete_scope(scope)
                raise
        return self.plans[-1]


def places_of(feeds: Mapping[str, Any]) -> dict[str, Place]:
    return {
        name: place_of(data.array if isinstance(data, DenseTensor) else data)
        for name, data in feeds.items()
    }
