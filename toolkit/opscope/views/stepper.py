"""The widget that steps through a trace. The browser has all of it, so a step needs no kernel."""

from importlib.resources import files
from typing import Any

import anywidget
import traitlets

from opscope.core.errors import InvalidTypeError
from opscope.recording.trace import Trace
from opscope.views.static_views import trace_forms
from opscope.views.trace_data import trace_data

SCRIPTS = ("dom.js", "state.js", "graph.js", "panes.js", "controls.js", "stepper.js")
"""Joined in this order they are one module that imports nothing."""


def _read(*names: str) -> str:
    folder = files("opscope.views") / "static"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


class Stepper(anywidget.AnyWidget):
    """`step` is a position in `trace.events`. Read it, set it, observe it or link it."""

    _esm = _read(*SCRIPTS)
    _css = _read("stepper.css")
    _data = traitlets.Dict().tag(sync=True)

    step = traitlets.CInt(0).tag(sync=True)

    def __init__(self, trace: Trace, **traits: Any) -> None:
        if not isinstance(trace, Trace):
            raise InvalidTypeError(
                f"A Stepper needs a trace, not a {type(trace).__name__}. "
                "Executor(program).trace(feeds) records one."
            )
        self.trace = trace
        super().__init__(_data=trace_data(trace), **traits)

    @traitlets.validate("step")
    def _within_the_trace(self, proposal: Any) -> int:
        """Stop at the ends, as a slider does, so that any control can be linked to it."""
        return max(0, min(int(proposal["value"]), len(self.trace.events) - 1))

    def _repr_mimebundle_(self, **options: Any) -> Any:
        live, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        forms = live | trace_forms(self.trace)
        return (forms, metadata) if metadata else forms  # Colab finds its widget manager there

    def __repr__(self) -> str:
        return f"Stepper at step {self.step}: {self.trace.totals}"
