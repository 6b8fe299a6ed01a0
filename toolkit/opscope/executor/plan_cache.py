"""Run a program with the plan that fits the places of its feeds, building one if none does."""

from collections.abc import Mapping, Sequence
from typing import Any

from opscope.core.errors import OpscopeError
from opscope.core.events import Event, Reason, unheard
from opscope.core.gc_pause import cycle_collector_paused
from opscope.core.payloads import sample_of
from opscope.core.place import CPU, Place
from opscope.devices import place_of
from opscope.executor.options import Options
from opscope.executor.plan import Plan
from opscope.executor.recording_watch import RecordingWatch
from opscope.ir.names import EXPORTED, name_text
from opscope.ir.opdef import Kind
from opscope.ir.program import Note, Program
from opscope.passes.pipeline import run_passes
from opscope.passes.stages import Stages
from opscope.recording.recorder import Recorder, active_recorder
from opscope.scope.scope import Scope
from opscope.scope.variable import Variable

Notes = Sequence[tuple[str, Note]]


class Lowerings:
    """The passes' work for each set of feed places. It ties up no scope, so scopes can share it."""

    def __init__(self, program: Program, options: Options, earlier: Notes = ()) -> None:
        self.program, self.options = program, options
        self.earlier_notes = earlier
        """What was noted about the program before it came here."""

        self._stages: dict[tuple[Place, ...], Stages] = {}

    def known(self, places: Mapping[str, Place]) -> Stages | None:
        return self._stages.get(tuple(places.values()))

    def stages(self, places: Mapping[str, Place]) -> Stages:
        key, options = tuple(places.values()), self.options
        if key not in self._stages:
            offered = dict(options.replaced, place=options.place, places=places, mode=options.mode)
            self._stages[key] = run_passes(self.program, options.passes, **offered)
        return self._stages[key]


class PlanCache:
    """Each plan has a kid of `root` as its scope.

    With `meets`, its feeds and exported values live in `root` itself, where the other half of a
    split program can find them.
    """

    def __init__(self, lowerings: Lowerings, root: Scope, meets: bool = False) -> None:
        self.lowerings, self.options = lowerings, lowerings.options
        self.root, self.meets = root, meets
        self.plans: list[Plan] = []
        self.latest: Plan | None = None
        self._decided: dict[tuple[object, ...], Plan] = {}
        self._assumed: dict[str, tuple[Variable, object]] = {}
        """The parameters and their data, if a plan holds weights that were computed from them."""

        # On the host there is no shadow_feed to remove, so one plan can serve every call.
        self._must_choose = self.options.place != CPU

    def run(self, feeds: dict[str, Any]) -> Any:
        previous = plan = self.latest
        if plan is None or self._must_choose or plan.scope.parent is None:
            plan = self.select(feeds)
        for variable in plan.kept:  # that was the last run's. A branch not taken must not show it.
            variable.value = None
        if (recorder := active_recorder()) is None:
            return plan.run(feeds)
        self._introduce(recorder, plan)
        if self.options.place != CPU:
            recorder.record(Event("plan", self._explain(previous, plan, feeds)))
        try:
            with cycle_collector_paused():
                return plan.run(feeds, RecordingWatch(plan.call, recorder, self.options.replaced))
        except OpscopeError as error:
            recorder.note_program_failure(error)
            raise

    def select(self, feeds: Mapping[str, Any]) -> Plan:
        if any(variable.owner is not owner for variable, owner in self._assumed.values()):
            self._start_afresh()
        self.latest = self._find(self.places(feeds))
        return self.latest

    def _start_afresh(self) -> None:
        """A parameter has been replaced, so what the passes computed from it is stale."""
        old = self.lowerings
        self.lowerings = Lowerings(old.program, self.options, old.earlier_notes)
        with unheard():
            for plan in (each for each in self.plans if each.scope.parent is not None):
                self.root.delete_scope(plan.scope)
        self.plans, self._decided, self._assumed = [], {}, {}

    def _find(self, places: Mapping[str, Place]) -> Plan:
        """Stay with the latest plan while its guards hold, and else try the others in turn."""
        key = (self.latest, *places.values())
        plan = self._decided.get(key)
        if plan is None or plan.scope.parent is None:  # a user may have dropped its scope
            self.plans = [each for each in self.plans if each.scope.parent is not None]
            candidates = sorted(self.plans, key=lambda each: each is not self.latest)
            stages = self.lowerings.known(places)
            fitting = (x for x in candidates if x.stages is stages or not x.objection(places))
            plan = self._decided[key] = next(fitting, None) or self._build(places)
        return plan

    @cycle_collector_paused()
    def _build(self, places: Mapping[str, Place]) -> Plan:
        label = f"{self.lowerings.program.name} " * self.meets + f"plan {len(self.plans) + 1}"
        with unheard():  # building takes locks and looks names up, which is no part of a run
            stages, scope = self.lowerings.stages(places), self.root.new_scope(label)
            try:
                meeting = self.root if self.meets else None
                self.plans.append(Plan(stages, self.options, scope, meeting))
            except BaseException:
                self.root.delete_scope(scope)
                raise
            if self.plans[-1].derives_weights:
                weights = self.root.local_vars().items()
                self._assumed = {name: (x, x.owner) for name, x in weights if x.persistable}
                self._must_choose = True
        return self.plans[-1]

    def places(self, feeds: Mapping[str, Any]) -> dict[str, Place]:
        """What has no buffer counts as being where the program runs.

        A place may stand in for a `kwarg`, which the program finds in the scope by itself.
        """

        def place(data: Any) -> Place:
            if isinstance(data, Place):
                return data
            if self.options.place == CPU or getattr(data, "texts", None) is not None:
                return CPU  # the feed instruction moves a tensor, and text is nowhere else
            if (sample := sample_of(data)) is not None:
                return place_of(sample)
            return getattr(data, "place", self.options.place)

        return {name: place(data) for name, data in feeds.items()}

    def _introduce(self, recorder: Recorder, plan: Plan) -> None:
        recorder.catch_up()
        if not recorder.is_following(plan.scope):
            recorder.follow(self.root, with_kids=False)
            weights = {op.results[0].name for op in plan.program.ops_of(Kind.PARAMETER)}
            recorder.follow(plan.scope, derived=weights)
            recorder.add_program(plan.program, [*self.lowerings.earlier_notes, *plan.stages.notes])

    def _explain(self, previous: Plan | None, plan: Plan, feeds: Mapping[str, Any]) -> Reason:
        places = self.places(feeds)
        where = ", ".join(
            f"{name_text(name)} {'on' if place == place.whole else 'as'} {place.label}"
            for name, place in places.items()
            if not name.startswith(EXPORTED)
        )
        facts = {"plan": plan.scope.name, "where": where or "none"}
        objection = None if previous is None or previous is plan else previous.objection(places)
        if objection is None:
            return Reason("Using {plan}, whose guards hold. Feeds: {where}.", (), **facts)
        template = "Changed to {plan}, because {why}. Feeds: {where}."
        return Reason(template, (objection,), why=objection, **facts)
