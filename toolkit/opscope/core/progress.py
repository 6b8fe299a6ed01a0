"""A progress bar for work that turns out to be long. Short work shows nothing and loads nothing."""

import importlib
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any, TypeVar

PATIENCE = 2.0
"""The seconds that pass before a bar appears."""

T = TypeVar("T")

_DRAWING = threading.RLock()
"""The workers of a parallel run share one bar."""


class Progress:
    def __init__(self, label: str, total: int) -> None:
        self.label, self.total = label, total
        self._due = perf_counter() + PATIENCE
        self._bar: Any = None

    def reach(self, done: int | None = None, remark: str = "") -> None:
        if perf_counter() < self._due:
            return
        with _DRAWING:
            if self._bar is None:
                self._bar = _new_bar(self.label, self.total)
            self._bar.set_postfix_str(remark, refresh=False)
            self._bar.update(max((done or 0) - self._bar.n, 0))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _new_bar(label: str, total: int) -> Any:
    """The bar is text in a notebook too: a closed widget would stay behind in the saved file."""
    in_notebook = type(sys.stdout).__module__.startswith("ipykernel.")
    stream = sys.stdout if in_notebook else sys.stderr  # a notebook paints stderr red
    is_watched = in_notebook or (stream is not None and stream.isatty())
    bar = importlib.import_module("tqdm").tqdm
    # Its monitor is a thread, which a browser lacks. A bar with `miniters=0` has no use for it.
    return type("Bar", (bar,), {"monitor_interval": 0})(
        desc=label,
        total=total,
        file=stream,
        bar_format="{desc} |{bar:20}| {n}/{total}{postfix}",
        leave=False,
        disable=not is_watched or bool(os.environ.get("TQDM_DISABLE")),
        miniters=0,
    )


def tracked(items: Sequence[T], label: str) -> Iterator[T]:
    progress = Progress(label, len(items))
    try:
        for done, item in enumerate(items):
            progress.reach(done)
            yield item
    finally:
        progress.close()
