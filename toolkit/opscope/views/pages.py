"""The stepper as one HTML file, which needs no kernel and no network."""

import json
from os import PathLike
from pathlib import Path
from string import Template

from opscope.core.errors import InvalidArgumentError
from opscope.recording.trace import Trace
from opscope.views import assets, markup
from opscope.views.trace_data import trace_data


def save_html(trace: Trace, path: str | PathLike[str]) -> None:
    file = Path(path).expanduser()
    if file.suffix.lower() not in (".html", ".htm"):
        raise InvalidArgumentError(
            f"The page {file} must end in .html, or no browser will show it."
        )
    if not file.parent.is_dir():
        raise InvalidArgumentError(f"There is no folder {file.parent} to write into.")
    file.write_text(page_of(trace), encoding="utf-8")


def page_of(trace: Trace) -> str:
    # With no "<" in it, no name can end the script element that holds the data.
    data = json.dumps(trace_data(trace), separators=(",", ":")).replace("<", r"\u003c")
    return Template(assets.read("page.html")).substitute(
        style=assets.read(*assets.STEPPER_STYLES),
        script=assets.read(*assets.STEPPER_SCRIPTS, "page.js"),
        totals=markup.text(trace.totals),
        data=data,
    )
