"""Buffer lifetimes: one bar for each buffer, from the step that made it until it is gone."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from opscope.core.summary import Summary, count
from opscope.native.host import ALIGNMENT
from opscope.recording.memory import Life, counted_bytes
from opscope.recording.trace import Trace, checked_step
from opscope.views import markup, theme, words
from opscope.views.canvas import Canvas, width_of
from opscope.views.reports import Report, check_trace

MAX_BARS = 50
CHART_WIDTH = 420
NAMES_LENGTH = 30


@dataclass
class Lifetime:
    place: str
    nbytes: int = 0
    names: list[str] = field(default_factory=list)
    spans: list[list[int]] = field(default_factory=list)
    """Each is the first step with a named holder, and the first with none."""

    steps: range = range(0)
    """All at which it is alive. Outside the spans, a container, a cache or a Tensor has it."""

    former_name: str = ""

    @property
    def label(self) -> str:
        if not self.names:
            return f"no name now ({words.short_path(f'%{self.former_name}')})"
        first, *others = (f"%{name}" for name in self.names)
        if len(first) > NAMES_LENGTH - 3:
            return words.short_path(first) + ", ..." * bool(others)
        return words.clipped(", ".join([first, *others]), NAMES_LENGTH)


class _Holding(NamedTuple):
    """A variable, or a value of eager code, has a buffer for these steps."""

    name: str
    content: Summary
    steps: range
    is_named: bool = True
    """A value that is only called after its op adds nothing to a bar that has a name."""


def lifetimes(trace: Trace, at: int | None = None) -> Report:
    """Show when each buffer is made and let go. Weights, their copies and constants are left out.

    With a step in `at`, show only the buffers that are alive just after it, largest first, each
    with the names that it has then.
    """
    check_trace(trace, "lifetimes")
    step = None if at is None else checked_step(trace, at)
    serials = [event.serial for event in trace.events]
    rows: dict[Life, Lifetime] = {}
    holdings = [*_in_scopes(trace), *in_eager_code(trace, serials)]
    for name, content, steps, is_named in sorted(holdings, key=lambda each: each.steps.start):
        if (life := content.life) is None or content.place is None:
            continue
        if life not in rows:
            alive = _steps(serials, life.born, life.died)
            rows[life] = Lifetime(
                content.place.whole.label, counted_bytes(content), steps=alive, former_name=name
            )
        row = rows[life]
        is_worth_telling = name not in row.names and (is_named or not row.names)
        if is_worth_telling and (step is None or step in steps):
            row.names.append(name)
        if row.spans and steps.start <= row.spans[-1][1]:
            row.spans[-1][1] = max(row.spans[-1][1], steps.stop)
        elif steps:
            row.spans.append([steps.start, steps.stop])
    if step is None:
        return _Lifetimes(trace, [row for row in rows.values() if row.steps])
    now = [row for row in rows.values() if step in row.steps]
    return _Lifetimes(trace, sorted(now, key=lambda row: -row.nbytes), step)


def _in_scopes(trace: Trace) -> Iterator[_Holding]:
    scopes = enumerate(trace.start.walk())
    held = {(n, name): (each, 0) for n, x in scopes for name, each in x.variables.items()}
    for step, event in enumerate(trace.events):
        for scope, name, content, _ in event.changes:
            old, since = held.get((scope, name), (None, 0))
            held[scope, name] = content, step
            if old is not None:
                yield _Holding(old.alias or name, old, range(since, step))
    for (_, name), (last, since) in held.items():
        if last is not None:
            yield _Holding(last.alias or name, last, range(since, len(trace.events)))


def in_eager_code(trace: Trace, serials: list[int]) -> Iterator[_Holding]:
    for value in trace.tape.every_value if trace.tape else ():
        steps = _steps(serials, value.serial, value.gone)
        yield _Holding(value.name, value.summary, steps, bool(value.variables))


def _steps(serials: list[int], first: int, end: int | None) -> range:
    stop = len(serials) if end is None else bisect_left(serials, end)
    return range(bisect_left(serials, first), stop)


def _of_generated_code(trace: Trace) -> Iterator[str]:
    calls = [event for event in trace.events if "scratch" in event.facts]
    spare = (x.buffer_bytes - x.nbytes for call in calls for x in call.results)
    if ALIGNMENT in spare:
        yield f"A generated kernel's larger results have {ALIGNMENT} bytes to spare, to align them."
    if scratch := max((call.facts["scratch"] for call in calls), default=0):
        yield f"Not counted: up to {count(scratch, 'byte')} of scratch while such a kernel runs."


class _Lifetimes(Report):
    def __init__(self, trace: Trace, rows: list[Lifetime], step: int | None = None) -> None:
        self._step = trace.peak_step if step is None else step
        largest = {id(row) for row in sorted(rows, key=lambda row: -row.nbytes)[:MAX_BARS]}
        self._shown, self._trace = [row for row in rows if id(row) in largest], trace
        notes = []
        if len(rows) > MAX_BARS:
            notes.append(f"These are the {MAX_BARS} largest of {len(rows):,}: .rows has them all.")
        live = sum(trace.events[self._step].live_bytes.values()) if trace.events else 0
        if unseen := live - sum(row.nbytes for row in rows if self._step in row.steps):
            has_packed = any(event.facts.get("packed") for event in trace.events)
            trip = "a trip that was left out saves a value for backward"
            example = "a kernel packs a Tensor" if has_packed else trip
            notes.append(
                f"Of what is alive at step {self._step}, {count(unseen, 'byte')} had no name at "
                f"any recorded step, as when {example}."
            )
        notes += _of_generated_code(trace)
        cells = [
            [x.label, f"{x.nbytes:,}", x.place, f"{x.steps.start} to {x.steps.stop}"]
            for x in self._shown
        ]
        super().__init__(rows, ["held by", "bytes", "place", "steps"], cells, notes)

    def html(self) -> str:
        notes = map(markup.aside, self._notes)
        if not self._shown:
            return markup.page(markup.aside("No variable holds a buffer."), *notes)
        return markup.page(markup.image(self._svg(), "A bar for the life of each buffer"), *notes)

    def _svg(self) -> str:
        canvas, events, end = Canvas(), self._trace.events, len(self._shown) + 1
        left = max(map(width_of, ["held by", *(row.label for row in self._shown)])) + 12
        scale, right = CHART_WIDTH / len(events), left + CHART_WIDTH
        canvas.text(0, 0, "held by", bold=True)
        canvas.text(left, 0, "step 0", bold=True)
        last = f"step {len(events) - 1}"
        canvas.text(right - width_of(last), 0, last, bold=True)
        for number, row in enumerate(self._shown, 1):
            hue = theme.BLUE if row.place == "cpu" else theme.TEAL
            canvas.text(0, number, row.label)
            for start, stop in row.spans:
                canvas.box(
                    left + start * scale, number, max(2, (stop - start) * scale), hue, "solid"
                )
            for stop, start in _gaps(row):
                canvas.wire((left + stop * scale, number), (left + start * scale, number), "dashed")
            canvas.text(right + 12, number, f"{count(row.nbytes, 'byte')} on {row.place}")
        step, live = self._step, sum(events[self._step].live_bytes.values())
        x = left + (step + 0.5) * scale
        what = "most live" if step == self._trace.peak_step else "live"
        label = f"{what}: {count(live, 'byte')}, at step {step}"
        canvas.rule(x, 1, end + 0.2, theme.RED)
        canvas.text(max(0, x - width_of(label) / 2), end + 0.2, label, bold=True)
        if any(map(_gaps, self._shown)):
            meaning = "dashes: only a stack, a tensor array, a cache or a Tensor holds it"
            canvas.text(0, end + 1.4, meaning, theme.MUTED)
        return canvas.svg


def _gaps(row: Lifetime) -> list[tuple[int, int]]:
    ends = [row.steps.start, *(step for span in row.spans for step in span), row.steps.stop]
    return [(a, b) for a, b in zip(ends[::2], ends[1::2], strict=True) if a < b]
