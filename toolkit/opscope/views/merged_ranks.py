"""The traces of several processes: a lane and a memory chart for each, and each one's events."""

from html import escape

from opscope.dist.merging import MergedTrace
from opscope.views import markup
from opscope.views.lanes import lanes_of_ranks, rank_name
from opscope.views.markup import tag, text
from opscope.views.timeline_data import clock_data
from opscope.views.timelines import timeline
from opscope.views.trace_data import trace_data


def merged_html(merged: MergedTrace) -> str:
    events = [markup.listing(each.table()) for each in merged.traces]
    return markup.page(timeline(merged).html(), *_folds(merged, events))


def merged_page(merged: MergedTrace, steppers: list[str]) -> str:
    """Each stepper is a whole page, with keys of its own, so it goes in a frame."""
    style = "width:100%;height:92vh;border:0"
    frames = [
        f'<iframe title="{rank_name(rank)}" style="{style}" srcdoc="{escape(page)}"></iframe>'
        for rank, page in enumerate(steppers)
    ]
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>opscope ranks</title>'
        '<meta name="color-scheme" content="light dark"><link rel="icon" href="data:,">'
        '<body style="font:13px/1.6 system-ui,sans-serif;margin:12px">'
        f"{timeline(merged).html()}{''.join(_folds(merged, frames))}</body></html>"
    )


def stepper_data(merged: MergedTrace, rank: int) -> dict[str, object]:
    """Its timeline has all ranks, but only this one's spans lead to its steps."""
    lanes = lanes_of_ranks(merged)
    spans = [x if x.lane == rank_name(rank) else x._replace(step=None) for x in lanes.spans]
    clock = clock_data(lanes._replace(spans=spans))
    return trace_data(merged.traces[rank], as_page=True) | {"timelines": [clock] * bool(spans)}


def _folds(merged: MergedTrace, insides: list[str]) -> list[str]:
    titles = (
        f"{tag('b', rank_name(rank))}: {text(each.totals)}"
        for rank, each in enumerate(merged.traces)
    )
    return [markup.fold(*each) for each in zip(titles, insides, strict=True)]
