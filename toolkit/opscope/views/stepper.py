"""The widget that steps through a trace. The browser has every step, and asks only for elements."""

from collections.abc import Iterable
from typing import Any

import traitlets

from opscope.core.errors import InvalidArgumentError, InvalidTypeError, did_you_mean
from opscope.core.events import KINDS
from opscope.recording.trace import Trace
from opscope.views import assets
from opscope.views.reports import check_trace
from opscope.views.static_views import trace_forms
from opscope.views.tensors import Tensors
from opscope.views.trace_data import trace_data
from opscope.views.widget import Widget

PANES = ("source", "program", "scopes", "timeline", "memory", "rejected")


class Stepper(Widget):
    """A widget that steps through a trace.

    `step` is a position in `trace.events`. Read it, set it, observe it or link it.

    It starts at the step where the run failed or was stopped, if there is one. `hide` lists kinds
    of event that the controls pass over, and panes to leave out.
    """

    _esm = assets.module("stepper.js", "slot.js")
    _css = assets.read(*assets.STEPPER_STYLES)
    _data = traitlets.Dict().tag(sync=True)

    step = traitlets.CInt(0).tag(sync=True)
    hide = traitlets.Any(()).tag(sync=True)

    def __init__(self, trace: Trace, hide: Iterable[str] = (), **traits: Any) -> None:
        self.trace = check_trace(trace, "A Stepper")
        hidden = self._checked(hide)
        first = next((n for n, event in enumerate(trace.events) if event.kind not in hidden), 0)
        self._tensors = Tensors()
        data = trace_data(trace, self._tensors)
        opening = first if data["halt"] is None else data["halt"]
        super().__init__(_data=data, hide=hidden, **({"step": opening} | traits))
        self.on_msg(self._answer)

    def _answer(self, _: object, question: Any, buffers: object) -> None:
        """`static/supply.js` asks for the elements that the inspector shows."""
        self.send(self._tensors.answer(question))

    @traitlets.validate("step")
    def _within_the_trace(self, proposal: Any) -> int:
        """Stop at the ends, as a slider does, so that any control can be linked to it."""
        return max(0, min(int(proposal["value"]), len(self.trace.events) - 1))

    @traitlets.validate("hide")
    def _known_names(self, proposal: Any) -> list[str]:
        return self._checked(proposal["value"])

    def _checked(self, hide: Any) -> list[str]:
        if not isinstance(hide, Iterable):
            raise InvalidTypeError(f"hide is a list such as ['free', 'share'], not {hide!r}.")
        names = [hide] if isinstance(hide, str) else list(hide)
        known = [*KINDS, *PANES, *{event.kind for event in self.trace.events}]
        for name in names:
            if name not in known:
                raise InvalidArgumentError(
                    f"{name!r} is neither a kind of event nor one of the panes "
                    f"{', '.join(PANES)}.{did_you_mean(str(name), known)}"
                )
        return names

    def static_forms(self) -> dict[str, str]:
        return trace_forms(self.trace)

    def __repr__(self) -> str:
        return f"Stepper at step {self.step}: {self.trace.totals}"
