"""What the widgets share: forms that need no kernel, and errors that are seen."""

from typing import Any

import anywidget
import traitlets


class Widget(anywidget.AnyWidget):
    _failure = traitlets.Unicode().tag(sync=True)

    def static_forms(self) -> dict[str, str]:
        raise NotImplementedError

    def set_state(self, sync_data: Any) -> None:
        """The browser changed a trait. Jupyter puts an observer's error only in a hidden log."""
        try:
            super().set_state(sync_data)
        except Exception as error:
            self._failure = f"A callback failed. {type(error).__name__}: {error}"
            raise
        self._failure = ""

    def _repr_mimebundle_(self, **options: Any) -> Any:
        live, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        forms = live | self.static_forms()
        return (forms, metadata) if metadata else forms  # Colab finds its widget manager there
