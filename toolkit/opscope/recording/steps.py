"""What one step of a program did to its variables, and to the bytes that are alive."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from opscope.core.events import WORK, Change, Event, Reason
from opscope.core.summary import count
from opscope.ir.names import name_text
from opscope.ir.program import Operation, Value
from opscope.recording.memory import WEIGHTS, Buffer, Origin
from opscope.recording.nonfinite import Seen, is_flawed
from opscope.recording.one_kernel import packed_copies
from opscope.recording.recorder import Recorder
from opscope.scope.variable import Variable

_WHILE_FED = object()
"""Holds a feed while it is being cast. No variable does, and yet its bytes count."""


class Bound(Protocol):
    """A value, and the variable in which a run keeps it."""

    @property
    def value(self) -> Value: ...
    @property
    def variable(self) -> Variable: ...


class Ran(NamedTuple):
    op: Operation
    inputs: Sequence[Bound]
    outputs: Sequence[Bound]
    emptied: Sequence[Bound]
    fed: Any = None
    """For a feed: the caller's data."""


def record_step(recorder: Recorder, step: Ran, events: Sequence[Event]) -> None:
    """The step has just run, and has freed nothing yet. Its last event gets its results."""
    later = [event for event in events if "follows_kernel" in event.facts]
    *earlier, last = (event for event in events if "follows_kernel" not in event.facts)
    memory, out = recorder.memory, step.op.attributes.get("out")
    before = [recorder.shown.get(each.variable) for each in step.inputs]
    given = memory.update(_WHILE_FED, step.fed, Origin.CALLER)
    for event in events:
        event.inputs = event.inputs or tuple(each.value.name for each in step.inputs)
        event.outputs = tuple(each.value.name for each in step.outputs)
    for event in earlier:
        recorder.record(event, step.op)

    _meet_packed(recorder, step, last)
    newest, last.changes = memory.newest, _changes(recorder, step, last)
    pairs = zip(step.outputs, last.changes, strict=False)
    results = [Seen(each.value, change.content, each.variable.value) for each, change in pairs]
    last.results = tuple(each.summary for each in results if each.summary)
    if last.kind in WORK:
        last.written = sum(x.nbytes if out else x.bytes_after(newest) for x in last.results)
    for event in (last, *later):
        recorder.record(event, step.op)

    if any(map(is_flawed, last.results)):
        inputs = {
            x.value: Seen(_told(recorder, x), summary, None if out else x.variable.value)
            for x, summary in zip(step.inputs, before, strict=True)
        }
        causes = list(inputs.values())
        if step.fed is not None and earlier:  # its cast may overflow, or only keep an infinity
            summary = recorder.describe(step.fed, given, is_new=True)
            causes.append(Seen("the caller's data", summary, step.fed))
        recorder.look_for_flaws(last, causes, results)
    memory.update(_WHILE_FED, None)
    for seen in results if recorder.watchpoints else ():
        names = tuple(dict.fromkeys((*seen.value.variables, seen.value.name)))
        if stop := recorder.watchpoints.meet(seen, names, is_new=last.kind != "share"):
            recorder.stop(stop, step.op)


def _meet_packed(recorder: Recorder, step: Ran, event: Event) -> None:
    """A packed copy counts as any cached one does: not at all, if it is of a weight."""
    for each in step.inputs if "packed" in event.facts else ():
        source = recorder.memory.buffer_of(each.variable)
        origin = _origin_of_copy(source, Origin.RUN if event.facts["packed"] else Origin.CALLER)
        for copy in packed_copies([each.variable.owner]):
            recorder.memory.meet(copy.array, origin, copy, "the cache")


def _origin_of_copy(source: Buffer | None, otherwise: Origin) -> Origin:
    """A cached copy stays after the run. That of a weight counts no more than the weight does."""
    if source is None or source.origin not in WEIGHTS:
        return otherwise
    return Origin.CONSTANT if source.origin is Origin.CONSTANT else Origin.DERIVED


def _told(recorder: Recorder, bound: Bound) -> object:
    buffer = recorder.memory.buffer_of(bound.variable)
    is_constant = buffer is not None and buffer.origin is Origin.CONSTANT
    return f"the constant {bound.value}" if is_constant else bound.value


def _changes(recorder: Recorder, step: Ran, event: Event) -> tuple[Change, ...]:
    for each in step.outputs:
        if each.value.name != recorder.homes[each.variable][1]:
            recorder.aliases[each.variable] = each.value.name
    written = [each.variable for each in step.outputs]
    origin = Origin.CALLER if event.kind in ("feed", "reuse") else Origin.RUN
    if (
        event.kind in ("transform", "collective", "reuse")
        and (cached := written[0].owner) is not None
    ):
        source = recorder.memory.buffer_of(step.inputs[0].variable if step.inputs else _WHILE_FED)
        origin = _origin_of_copy(source, origin)
        recorder.memory.meet(cached.array, origin, cached, "the cache")
    changes = recorder.changed(written, origin, is_new=event.kind not in ("share", "reuse"))
    changes += recorder.changed(each.variable for each in step.emptied)
    # The operand whose buffer was overwritten now holds the result too.
    out = step.op.attributes.get("out")
    for variable in dict.fromkeys(each.variable for each in step.inputs if each.value is out):
        [change] = recorder.changed([variable], is_new=variable.value is not written[0].value)
        changes += (change._replace(overwritten=True),)
    return changes


def free_event(
    recorder: Recorder, bound: Bound, release: Callable[[], None], why: str, keeps_shape: bool
) -> Event:
    """Empty the variable, and see what that really releases."""
    memory, variable = recorder.memory, bound.variable
    memory.sweep()
    buffer, live = memory.buffer_of(variable), sum(memory.live.values())
    pieces = memory.held[variable].pieces if buffer else []
    is_feed = buffer is not None and bool(buffer.lent)
    is_text = getattr(variable.value, "texts", None) is not None
    if variable.value is not None:
        release()
    changes = recorder.changed([variable])
    size = count(nbytes := live - sum(memory.live.values()), "byte")
    size += f" on {len(pieces)} ranks" * (len(pieces) > 1)
    if buffer is not None and buffer.origin is Origin.CALLER and not buffer.holders:
        outcome = f"The run no longer needs the caller's {size}."
        it = f"Its pieces ({size}) are" if pieces[1:] else f"Its buffer ({size}) is"
        outcome = outcome if is_feed else f"{it} the caller's now."
    elif buffer is not None and memory.is_there(buffer):
        holder = memory.holder_of(buffer)
        where = holder if isinstance(holder, str) else name_text(recorder.homes[holder][1])
        outcome = f"Its {'pieces live' if pieces[1:] else 'buffer lives'} on in {where}."
    elif is_text:
        outcome = "It is text, which no count of bytes includes."
    else:
        outcome = f"That releases {size}."
    template = "Freed {value}: {why}. {outcome}" + " Its shape is kept." * keeps_shape
    reason = Reason(template, value=bound.value, why=why, outcome=outcome)
    return Event("free", reason, (bound.value.name,), (), nbytes, changes=changes)
