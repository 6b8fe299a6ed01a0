"""Draw which instructions wait for which."""

from opscope.executor.dependencies import DependencyGraph, Edge
from opscope.views import words
from opscope.views.drawing import Drawing
from opscope.views.program_graph import label_of, role_of
from opscope.views.words import Label


def draw_dependencies(graph: DependencyGraph) -> Drawing:
    drawing = Drawing()
    for position, instruction in enumerate(graph.instructions):
        op = instruction.op
        title, details = label_of(op, typed=False)
        drawing.node(f"op{position}", role_of(op), Label(f"{position}: {title}", details))
    for edge in graph.edges:
        drawing.edge(f"op{edge.before}", f"op{edge.after}", edge.kind, _text(edge))
    for edge in graph.dropped:
        drawing.edge(f"op{edge.before}", f"op{edge.after}", "dropped", _text(edge))
    dropped = ["dashed: implied by a longer path"] if graph.dropped else []
    has_visible = any(edge.kind == "visible" for edge in graph.edges)
    visible = ["visible: nothing passes what may print or raise"] if has_visible else []
    drawing.caption("solid: a read waits for the write", *visible, *dropped)
    return drawing


def _text(edge: Edge) -> str:
    if edge.kind == "read":
        return ""
    return edge.kind if edge.value is None else f"{edge.kind} {words.name(edge.value)}"
