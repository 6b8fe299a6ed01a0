"""The forms of a graph that a saved notebook shows without a kernel."""

from collections import Counter
from math import prod

from opscope.core.summary import count
from opscope.executor.dependencies import DependencyGraph
from opscope.ir.opdef import Kind
from opscope.ir.program import Program
from opscope.recording.trace import Trace
from opscope.views import markup, words
from opscope.views.folds import folded_svg
from opscope.views.layer_graphs import census, layer_svgs
from opscope.views.layers import CARRIERS, Layer, Layers
from opscope.views.pictures import TOO_LARGE, programs_of, svg_if_it_fits
from opscope.views.sizes import as_it_ran
from opscope.views.weights import is_among, tucked_values

MAX_PROGRAMS = 4
MAX_KINDS = 6
WIDEST = 1800
INDENT = f"margin:4px 0 8px 4px;padding-left:12px;border-left:{markup.RULE}"


def graph_forms(obj: Program | DependencyGraph) -> dict[str, str]:
    html, svg = _figure(obj)
    return _forms(obj, [html], svg)


def trace_forms(trace: Trace) -> dict[str, str]:
    """What stands in for the stepper: the totals, any error, and the programs that ran."""
    parts = [markup.tag("div", markup.tag("b", "Trace: ") + markup.text(trace.totals))]
    ends = (event for event in trace.events[-1:] if event.kind in ("error", "stop"))
    parts += [markup.listing(event.reason) for event in ends]
    parts.append(markup.aside(f"{_first_and_last(trace)}Run this cell to step through it."))
    programs = programs_of(trace)
    figures = [_figure(as_it_ran(each, trace.events)) for each in programs[:MAX_PROGRAMS]]
    for program, (html, _) in zip(programs, figures, strict=False):
        title = markup.tag("b", markup.text(program.name)) if len(figures) > 1 else ""
        parts += [title, html]
    if len(programs) > MAX_PROGRAMS:
        parts.append(markup.aside(f"... and {len(programs) - MAX_PROGRAMS} more programs."))
    return _forms(trace, parts, figures[0][1] if figures else None)


def _first_and_last(trace: Trace) -> str:
    """Without some numbers, runs on different inputs would be saved alike, and nbval pass both."""
    results = [x for event in trace.events for x in event.results if x.contents and x.sample]
    results = [x for x in results if x.kind == "tensor"]
    told = []
    for which, value in zip(("first", "last"), results[:1] + results[1:][-1:], strict=False):
        # Further digits, and what is left of a sum that cancels, vary with the processor.
        numbers = ", ".join("0" if abs(x) < 1e-4 else f"{x:.3g}" for x in value.sample[:4])
        numbers += ", ..." * (prod(value.shape) > 4)
        told.append(f"The {which} value recorded is {value.type}, about [{numbers}]. ")
    return "".join(told)


def _figure(obj: Program | DependencyGraph) -> tuple[str, str | None]:
    """Return HTML, and the SVG in it. What is too large to draw is shown as text."""
    svg = svg_if_it_fits(obj)
    if isinstance(obj, Program) and (layered := _layered(obj, svg)):
        return layered
    if svg is None:
        footnote = words.simulated_places([obj] if isinstance(obj, Program) else [])
        notice = markup.aside(f"{TOO_LARGE} {footnote}".strip())
        return _census(obj) + notice + _folded(obj) + markup.listing(repr(obj)), None
    subject = obj.name if isinstance(obj, Program) else "dependencies"
    picture = markup.image(svg, f"Graph of {subject}")
    # A cell cannot scroll itself, so a very wide graph would open on an empty corner.
    if _census(obj) and markup.size_of(svg)[0] > WIDEST and (folded := _folded(obj)):
        picture = folded + markup.fold("Every op", picture)
    return _census(obj) + picture, svg


def _layered(program: Program, whole: str | None) -> tuple[str, str] | None:
    """A cell may run no script. So a layer does not open in place, but below the one around it."""
    layers = Layers(program)
    svgs = layer_svgs(layers) if layers.come_first else {}
    if not svgs:
        return None

    def inside(layer: Layer) -> str:
        if layer not in svgs:
            return markup.aside("This layer is too large to draw. print() shows its ops.")
        picture = markup.image(svgs[layer], f"Graph of {layer.name}")
        return picture + "".join(map(entry, layer.layers))

    def entry(layer: Layer) -> str:
        name = markup.tag("b", markup.text(layer.name))
        facts = markup.aside("; ".join(census(layer, layers.fixed)), "span")
        return markup.fold(f"{name} {facts}", markup.tag("div", inside(layer), INDENT))

    hint = markup.aside("Each folder is a layer, which opens in the list below its picture.")
    flat = (
        markup.image(whole, f"Graph of {program.name}") if whole else markup.listing(repr(program))
    )
    html = _census(program) + hint + inside(layers.top) + markup.fold("Every op", flat)
    return html, svgs[layers.top]


def _folded(obj: Program | DependencyGraph) -> str:
    svg = folded_svg(obj) if isinstance(obj, Program) else None
    return markup.image(svg, "The graph, with what repeats folded") if svg else ""


def _census(obj: Program | DependencyGraph) -> str:
    """What a model is made of, if it is too large to take in from its picture."""
    if not isinstance(obj, Program) or not (tucked := tucked_values(obj)):
        return ""
    ops = (op for op in obj.walk() if not is_among(op, tucked))
    kinds = Counter(op.name for op in ops if op.kind not in CARRIERS)
    commonest = [f"{number:,} {name}" for name, number in kinds.most_common(MAX_KINDS)]
    # Not from `parameters`, which also has the weights that a pass has replaced.
    weights = [op.results[0] for op in obj.block.ops if op.kind is Kind.PARAMETER]
    size = sum(weight.type.nbytes or 0 for weight in weights)
    inputs = count(len(weights), "weight") if weights else count(len(obj.feeds), "feed")
    parts = [
        markup.tag("b", count(kinds.total(), "op")),
        markup.text(f" ({', '.join(commonest)}{', ...' * (len(kinds) > MAX_KINDS)}) and "),
        markup.tag("b", inputs),
        f" of {count(size, 'byte')}" if size else "",
    ]
    return markup.tag("div", "".join(parts), "margin-bottom:4px")


def _forms(obj: object, parts: list[str], svg: str | None) -> dict[str, str]:
    forms = {"text/plain": repr(obj), "text/html": markup.page(*parts)}
    return forms if svg is None else forms | {"image/svg+xml": svg}
