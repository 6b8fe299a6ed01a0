"""The stepper as one HTML file, which needs no kernel and no network."""

import json
from os import PathLike
from string import Template

from opscope.core.errors import InvalidArgumentError
from opscope.dist.merging import MergedTrace
from opscope.formats.writing import as_path, write_text
from opscope.recording.trace import Trace
from opscope.views import assets, markup
from opscope.views.merged_ranks import merged_page, stepper_data
from opscope.views.program_data import Json
from opscope.views.trace_data import trace_data


def save_html(trace: Trace | MergedTrace, path: str | PathLike[str]) -> None:
    file = as_path(path)
    if file.suffix.lower() not in (".html", ".htm"):
        raise InvalidArgumentError(
            f"The page {file} must end in .html, or no browser will show it."
        )
    write_text(file, page_of(trace))


def page_of(trace: Trace | MergedTrace) -> str:
    if isinstance(trace, Trace):
        return _stepper_page(trace, trace_data(trace, as_page=True))
    steppers = [_stepper_page(x, stepper_data(trace, rank)) for rank, x in enumerate(trace.traces)]
    return merged_page(trace, steppers)


def _stepper_page(trace: Trace, recorded: Json) -> str:
    # With no "<" in it, no name can end the script element that holds the data.
    data = json.dumps(recorded, separators=(",", ":")).replace("<", r"\u003c")
    return Template(assets.read("page.html")).substitute(
        style=assets.read(*assets.STEPPER_STYLES),
        script=assets.module("page.js"),
        totals=markup.text(trace.totals),
        data=data,
    )
