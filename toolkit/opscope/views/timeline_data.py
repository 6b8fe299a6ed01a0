"""The stepper's timelines, as JSON. `static/timeline.js` draws them."""

from opscope.recording.trace import Trace
from opscope.views.lanes import Lanes, clocks_of
from opscope.views.program_data import Json
from opscope.views.words import abbreviations


def timeline_data(trace: Trace) -> list[Json]:
    return list(map(clock_data, clocks_of(trace)))


def clock_data(lanes: Lanes) -> Json:
    number = {name: position for position, name in enumerate(lanes.names)}
    spans, names = [], dict.fromkeys(span.name for span in lanes.spans)
    for x in lanes.spans:
        # A stream may be awaited that was given no work, and so has no lane.
        after = x.after and x.after[0] in number and [number[x.after[0]], _short(x.after[1])]
        times = _short(x.start), _short(x.end - x.start)
        spans.append([number[x.lane], x.kind, x.name, *times, x.step, after or None])
    return {
        "clock": lanes.clock,
        "lanes": lanes.names,
        "spans": spans,
        "abbreviations": [[name, shorter] for name in names if (shorter := abbreviations(name))],
        "seconds": lanes.seconds,
        "notes": lanes.notes,
    }


def _short(seconds: float) -> float:
    """The other digits would only make the page larger."""
    return float(f"{seconds:.9g}")
