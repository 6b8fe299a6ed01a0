"""What a notebook cell shows for each kind of object."""

from functools import singledispatch
from typing import Any

from opscope.core.errors import InvalidTypeError
from opscope.dispatch.prepared import PreparedOp
from opscope.dist.merging import MergedTrace
from opscope.dist.meshes import Mesh
from opscope.executor.dependencies import DependencyGraph
from opscope.ir.program import Program
from opscope.jit.pool import ScopePool
from opscope.jit.preparing import ProgramPair
from opscope.passes.stages import Stage, Stages
from opscope.recording.trace import Trace
from opscope.recording.why import Why
from opscope.scope.scope import Scope
from opscope.scope.snapshot import ScopeState
from opscope.views import markup
from opscope.views.diffs import stages_html
from opscope.views.halves import halves_svg
from opscope.views.kernel_panes import kernel_html
from opscope.views.kernel_texts import KernelView
from opscope.views.merged_ranks import merged_html
from opscope.views.mesh_pieces import mesh_forms
from opscope.views.prepared_op import prepared_html
from opscope.views.reports import Report
from opscope.views.scopes import pool_html, scope_html
from opscope.views.static_views import graph_forms
from opscope.views.stepper import Stepper
from opscope.views.stories import why_html


@singledispatch
def mimebundle(obj: object) -> Any:
    """Return an object's forms by MIME type, as IPython wants them from `_repr_mimebundle_`."""
    raise InvalidTypeError(f"opscope has no view of a {type(obj).__name__}.")


@mimebundle.register
def _(graph: Program | DependencyGraph) -> Any:
    return graph_forms(graph)


@mimebundle.register
def _(mesh: Mesh) -> Any:
    return mesh_forms(mesh)


@mimebundle.register
def _(merged: MergedTrace) -> Any:
    return {"text/plain": repr(merged), "text/html": merged_html(merged)}


@mimebundle.register
def _(state: ScopeState) -> Any:
    return {"text/plain": repr(state), "text/html": scope_html(state)}


@mimebundle.register
def _(scope: Scope) -> Any:
    return mimebundle(scope.snapshot())


@mimebundle.register
def _(pool: ScopePool) -> Any:
    return {"text/plain": repr(pool), "text/html": pool_html(pool)}


@mimebundle.register
def _(pair: ProgramPair) -> Any:
    picture = markup.image(halves_svg(pair), "Forward and backward, joined at the names they share")
    return {"text/plain": repr(pair), "text/html": markup.page(picture)}


@mimebundle.register
def _(prepared: PreparedOp) -> Any:
    return {"text/plain": repr(prepared), "text/html": prepared_html(prepared)}


@mimebundle.register
def _(view: KernelView) -> Any:
    return {"text/plain": repr(view), "text/html": kernel_html(view)}


@mimebundle.register
def _(why: Why) -> Any:
    return {"text/plain": repr(why), "text/html": why_html(why)}


@mimebundle.register
def _(report: Report) -> Any:
    return {"text/plain": repr(report), "text/html": report.html()}


@mimebundle.register
def _(stage: Stage) -> Any:
    return {"text/plain": repr(stage), "text/html": stages_html([stage])}


@mimebundle.register
def _(stages: Stages) -> Any:
    return {"text/plain": repr(stages), "text/html": stages_html(list(stages))}


@mimebundle.register
def _(trace: Trace) -> Any:
    return Stepper(trace).cell_forms()
