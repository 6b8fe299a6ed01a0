"""The forms of a graph that a saved notebook shows without a kernel."""

from opscope.executor.dependencies import DependencyGraph
from opscope.ir.program import Program
from opscope.recording.trace import Trace
from opscope.views import markup, words
from opscope.views.pictures import TOO_LARGE, svg_if_it_fits

MAX_PROGRAMS = 4


def graph_forms(obj: Program | DependencyGraph) -> dict[str, str]:
    html, svg = _figure(obj)
    return _forms(obj, [html], svg)


def trace_forms(trace: Trace) -> dict[str, str]:
    """What stands in for the stepper: the totals, any error, and the programs that ran."""
    parts = [markup.tag("div", markup.tag("b", "Trace: ") + markup.text(trace.totals))]
    parts += [markup.listing(event.reason) for event in trace.events[-1:] if event.kind == "error"]
    parts.append(markup.aside("Run this cell to step through it."))
    figures = [_figure(program) for program in trace.programs[:MAX_PROGRAMS]]
    for program, (html, _) in zip(trace.programs, figures, strict=False):
        title = markup.tag("b", markup.text(program.name)) if len(figures) > 1 else ""
        parts += [title, html]
    if len(trace.programs) > MAX_PROGRAMS:
        parts.append(markup.aside(f"... and {len(trace.programs) - MAX_PROGRAMS} more programs."))
    return _forms(trace, parts, figures[0][1] if figures else None)


def _figure(obj: Program | DependencyGraph) -> tuple[str, str | None]:
    """Return HTML, and the SVG in it. What is too large to draw is shown as text."""
    svg = svg_if_it_fits(obj)
    if svg is not None:
        subject = obj.name if isinstance(obj, Program) else "dependencies"
        return markup.image(svg, f"Graph of {subject}"), svg
    footnote = words.simulated_places([obj] if isinstance(obj, Program) else [])
    return markup.aside(f"{TOO_LARGE} {footnote}".strip()) + markup.listing(repr(obj)), None


def _forms(obj: object, parts: list[str], svg: str | None) -> dict[str, str]:
    forms = {"text/plain": repr(obj), "text/html": markup.page(*parts)}
    return forms if svg is None else forms | {"image/svg+xml": svg}
