"""The events of a `run_program` call. Without a recorder, every method does nothing."""

from collections.abc import Iterable, Mapping
from typing import Any

from opscope.core.events import Event, Reason
from opscope.core.payloads import DenseTensor, bare, payload_of
from opscope.core.place import CPU
from opscope.core.source import calling_line
from opscope.core.summary import count
from opscope.devices import is_array
from opscope.executor.plan_cache import PlanCache
from opscope.ir.names import name_text
from opscope.ir.opdef import Kind
from opscope.jit.pool import CallScope
from opscope.jit.preparing import ProgramPair
from opscope.recording.memory import Origin
from opscope.recording.recorder import active_recorder
from opscope.scope.sharing import FAKE_NAME
from opscope.scope.variable import Variable


def note_weights(feeds: Iterable[Any]) -> None:
    if (recorder := active_recorder()) is not None:
        recorder.catch_up()
        for array in filter(is_array, (bare(payload_of(each)) for each in feeds)):
            recorder.memory.meet(array, Origin.WEIGHT)


def note_copy(name: str, copy: DenseTensor, is_weight: bool) -> None:
    if (recorder := active_recorder()) is not None:
        origin = Origin.DERIVED if is_weight else Origin.RUN
        recorder.memory.meet(copy.array, origin, copy, "a Tensor")
        reason = Reason(
            "Copied {subject} ({size}) into a Tensor. It is a NumPy array, which could be written "
            "to while a scope or a cache still holds it.",
            step="copy",
            subject=name_text(name),
            size=count(nbytes := copy.array.nbytes, "byte"),
            place=CPU,
        )
        line = calling_line()
        event = Event("transform", reason, (name,), (), nbytes, source=line, written=nbytes)
        recorder.record(event)


class Narrator:
    def __init__(self, call: CallScope) -> None:
        self.call, self.recorder = call, active_recorder()
        if self.recorder is not None:
            self.recorder.catch_up()
            for half in (call.forward, call.backward):
                for name in half.lowerings.program.feeds:
                    call.scope.var_lock_free(name)  # so that the trace sees them empty first
            self.recorder.follow(call.scope, with_kids=False)

    def took_scope(self, pool_size: int, renames: Mapping[str, str]) -> None:
        template = "Took scope {scope}, the first that is free of the {size} in the pool."
        self._tell("scope", template, self.call.variables().values(), size=pool_size)
        for old, new in renames.items():
            template = "{old} is now called {new}: they are one value, and a variable has one name."
            self._tell("rename", template, names=(old, new), old=old, new=new)

    def shared_in(self, variables: Mapping[str, Variable]) -> None:
        for name, variable in variables.items():
            template = "Shared {name} into scope {scope}, with no copy and no lock."
            self._tell("share", template, [variable], (name,), origin=Origin.CALLER, name=name)

    def shared_out(self, names: Iterable[str], payloads: Iterable[Any], plans: PlanCache) -> None:
        if self.recorder is None or plans.latest is None:
            return
        self.recorder.take_emitted()  # the lookups, which these events tell of
        for payload in filter(None, payloads):
            self.recorder.memory.meet(payload.array, Origin.RUN, payload, "a Tensor")
        exports = _exports(plans)
        for name in (name for name in names if name != FAKE_NAME):
            template = "Shared {name} out of scope {scope} to the caller, with no copy and no lock."
            self._tell("share", template, names=(name,), op=exports.get(name), name=name)

    def kept(self, pair: ProgramPair) -> None:
        if self.recorder is None:
            return
        variables, exports = self.call.variables(), _exports(self.call.forward)
        stories = [
            (pair.kept, "Scope {scope} keeps {name}, because backward reads its data."),
            (pair.no_need_buffers, "Scope {scope} keeps only the shape of {name} for backward."),
        ]
        for names, template in stories:
            for name in names:
                facts: dict[str, Any] = {"name": name, "has_buffer": names is pair.kept}
                op = exports.get(name)
                self._tell("keep", template, [variables[name]], (name,), op, **facts)
        template = "Scope {scope} is this call's until its backward has run, or can no longer run."
        self._tell("scope", template, variables.values())

    def swept(self, why: str, retained: bool = False) -> None:
        template = "Emptied scope {scope} and gave it back to the pool: {why}."
        if retained:
            template = "Put scope {scope} back as forward left it, because of retain_graph."
        self._tell("scope", template, self.call.variables().values(), why=why)

    def _tell(
        self,
        kind: str,
        template: str,
        changed: Iterable[Variable] = (),
        names: tuple[str, ...] = (),
        op: Any = None,
        origin: Origin = Origin.RUN,
        **facts: Any,
    ) -> None:
        if self.recorder is None:
            return
        self.recorder.catch_up()
        reason = Reason(template, (), scope=self.call.scope.name, **facts)
        values = tuple(value.name for value in op.operands) if op is not None else ()
        event = Event(kind, reason, names + values, source=calling_line())
        followed = [variable for variable in changed if variable in self.recorder.homes]
        event.changes = self.recorder.changed(followed, origin)
        self.recorder.record(event, op)


def _exports(plans: PlanCache) -> dict[str, Any]:
    """Return the op that gives each name to the scope."""
    ops = plans.latest.program.block.ops if plans.latest else []
    exports = {op.attributes["name"]: op for op in ops if op.kind is Kind.EXPORT}
    return {op.results[0].name: op for op in ops if op.kind is Kind.FEED} | exports
