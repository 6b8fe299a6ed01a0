"""The record of one run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np

from opscope.core.display import Displayed, save_page, save_timeline
from opscope.core.errors import InvalidArgumentError, NotFoundError, did_you_mean
from opscope.core.events import KINDS, Event
from opscope.core.summary import Summary, count
from opscope.ir.program import Note, Program
from opscope.recording.calls import Tape
from opscope.recording.contents import Statistics
from opscope.recording.values import Values
from opscope.recording.why import Stories, Why
from opscope.scope.snapshot import ScopeState
from opscope.simulation import Hardware, Span, Stay

LINES_IN_REPR = 12


@dataclass(eq=False, repr=False, kw_only=True)
class Trace(Displayed):
    """The record of one run, which a cell shows as the stepper.

    A step is a position in `events`. The totals are exact, however many trips were left out.
    """

    programs: list[Program]
    """The programs as they ran, after the passes. An event's `op` is from one of them, or None."""

    events: list[Event]
    """What happened, in order. Each has a `kind` and a `reason`."""

    outputs: Any
    """What the run returned, or None if it failed or was stopped."""

    start: ScopeState
    """The scopes before the first event."""

    notes: Sequence[tuple[str, Note]]
    """The reasons that the passes left, each with the name of its pass."""

    counts: Counter[str]
    """How many events of each kind happened."""

    bytes_moved: int
    """The bytes that were copied from one place to another, or that all ranks together sent."""

    peak_bytes: int
    """The most bytes that were alive at once, leaving out weights and constants."""

    peak_bytes_by_place: dict[str, int]
    """The same for each place on its own."""

    uncounted_bytes: dict[str, int] = field(default_factory=dict)
    """What the peak leaves out: `weights`, `copies made from weights` and `constants`."""

    tape: Tape | None = None
    """The eager ops, written down as a program. An event's `call` is one of them."""

    first_nan: Event | None = None
    """The step that first made a NaN. Its trip is never left out."""

    first_inf: Event | None = None
    """The step that first made an infinity."""

    stopped: Event | None = None
    """The last step, if `stop_when` ended the run."""

    keep: tuple[str, ...] = ()

    flops: int = 0
    """The operations of all kernels, casts and relayouts, on any place. A multiply-add is two."""

    bytes_read: int = 0
    """The bytes that those read."""

    bytes_written: int = 0
    """The bytes that those wrote."""

    hardware: Hardware | None = None
    """What the simulated devices were like, if any did work."""

    other_hardware: list[Hardware] = field(default_factory=list)
    """What they were like later, if the traced function has `with Hardware` blocks of its own."""

    simulated_seconds: float = 0.0
    """From the start until the host and all simulated devices had finished."""

    spans: list[Span] = field(default_factory=list)
    """The timeline: first the simulated spans and then the measured ones, each by its start."""

    started_at: float = 0.0
    """The time of day, by `time.time`, from which the measured spans count."""

    allocated_bytes_by_place: dict[str, int] = field(default_factory=dict)
    """The most bytes that each device's allocator had handed out. Weights count."""

    reserved_bytes_by_place: dict[str, int] = field(default_factory=dict)
    """The most bytes that it held, handed out or not."""

    stays: list[Stay] = field(default_factory=list)
    """Where each block and chunk of a simulated device lay, and for which steps."""

    stays_left_out: int = 0

    @property
    def program(self) -> Program | None:
        """The first program that ran: for an executor's trace, the only one."""
        return self.programs[0] if self.programs else None

    @property
    def copies(self) -> int:
        """How many casts, relayouts and moves were made."""
        return self.counts["transform"]

    @property
    def waits(self) -> int:
        """How often the host stopped for a device, to read a condition."""
        return self.counts["wait"]

    @property
    def is_on_a_mesh(self) -> bool:
        return any(x.place and x.place.is_spread for each in self.events for x in each.results)

    @property
    def peak_step(self) -> int:
        """The first step with the most bytes live. The true peak may be in an elided trip."""
        live = [sum(event.live_bytes.values()) for event in self.events]
        return live.index(max(live)) if live else 0

    def scope_at(self, step: int) -> ScopeState:
        """Return the scopes as they were just after this step. -1 is the last one."""
        state = self.start.copy()
        scopes = list(state.walk())
        for event in self.events[: checked_step(self, step) + 1]:
            for change in event.changes:
                scopes[change.scope].variables[change.name] = change.content
        return state

    def why(self, name: str) -> Why:
        """Tell who made a value, who copied it, and why it lived as long as it did."""
        return Stories(self).why(str(name))

    def value(self, name: str, step: int | None = None) -> Any:
        """Return a NumPy copy of a value, as it was just after the step, or at the end.

        `"y"` is whatever the variable `y` held then, and `"%y"` is the one value of that name.
        Strings and a Vocab come as a list.
        """
        found = self._find(name, step)
        if found.holds_text:
            return list(found.sample)
        summary = self._tensor(name, step)
        if (array := summary.contents.array) is None:
            raise NotFoundError(
                f"{name} ({count(summary.nbytes, 'byte')}) did not fit in the trace's budget, and "
                f"only its statistics were kept. Trace again with keep=[{str(name)!r}], or with a "
                "larger max_bytes: both ox.tracer and an executor's trace take them."
            )
        return summary.stored.around(np.array(array)) if summary.stored else np.array(array)

    def statistics(self, name: str, step: int | None = None) -> Statistics:
        """Return a value's least, greatest and mean, and count its NaNs and infinities."""
        statistics: Statistics = self._tensor(name, step).contents.statistics
        return statistics

    def _tensor(self, name: str, step: int | None) -> Summary:
        summary = self._find(name, step)
        if summary.contents is None:
            advice = (
                "It has no numbers." if summary.holds_text else "Ask for a tensor that is in it."
            )
            raise InvalidArgumentError(f"{name} is no tensor ({summary.type}). {advice}")
        return summary

    def _find(self, name: str, step: int | None) -> Summary:
        return self._values.find(str(name), None if step is None else checked_step(self, step))

    @cached_property
    def _values(self) -> Values:
        return Values(self)

    def save_html(self, path: str | PathLike[str]) -> None:
        """Write the stepper as one page, which needs no kernel and no network."""
        save_page(self, path)

    def save_perfetto(self, path: str | PathLike[str]) -> None:
        """Write the timeline as JSON in Chrome's Trace Event Format, which Perfetto opens."""
        save_timeline(self, path)

    @property
    def totals(self) -> str:
        """The counts and the peak, in one line."""
        parts = [
            count(len(self.events), "event"),
            count(self.counts["kernel"], "kernel"),
            count(self.copies, "copy", "copies"),
            f"{count(self.bytes_moved, 'byte')} moved",
            *[count(self.counts["collective"], "collective")] * ("collective" in self.counts),
            count(self.waits, "wait"),
            f"peak {count(self.peak_bytes, 'byte')}",
        ]
        return ", ".join(parts)

    def table(self, *kinds: str) -> str:
        """Return one line for each event, or for each event of the given kinds."""
        for kind in kinds:
            if not isinstance(kind, str) or kind not in (*KINDS, *self.counts):
                hint = did_you_mean(kind, KINDS)
                raise InvalidArgumentError(f"{kind!r} is not a kind of event.{hint}")
        return "\n".join(self._line(x) for x in self.events if not kinds or x.kind in kinds)

    def _line(self, event: Event) -> str:
        sentence = event.reason.partition("\n")[0]
        kind = event.kind.ljust(len("collective" if self.counts["collective"] else "transform"))
        return f"{event.step:4}  {kind}  {'  ' * len(event.trips)}{sentence}"

    def __str__(self) -> str:
        return f"Trace: {self.totals}\n{self.table()}"

    def __repr__(self) -> str:
        lines = [f"Trace: {self.totals}", *map(self._line, self.events[:LINES_IN_REPR])]
        if len(self.events) > LINES_IN_REPR:
            lines.append(f"      ... print() shows all {len(self.events):,} events")
        return "\n".join(lines)


def checked_step(trace: Trace, step: object) -> int:
    """A negative step counts from the end, and an event stands for its step."""
    total, step = len(trace.events), step.step if isinstance(step, Event) else step
    if not total:
        raise InvalidArgumentError("This trace has no steps: nothing was recorded.")
    if not isinstance(step, Integral) or not -total <= int(step) < total:
        raise InvalidArgumentError(f"The steps are 0 to {total - 1}, and {step!r} is none.")
    return int(step) % total
