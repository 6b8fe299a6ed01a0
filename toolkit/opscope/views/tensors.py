"""The tensors of a trace, as the stepper's inspector reads them. It knows each by a number.

A widget starts with only their statistics, and asks for elements as it needs them. A saved page has
nobody to ask, so it gets a piece of each.
"""

import reprlib
from collections.abc import Collection, Hashable
from typing import Any

from opscope.core.summary import Summary, dtype_name
from opscope.recording.contents import Statistics
from opscope.recording.nonfinite import is_piece
from opscope.views import windows
from opscope.views.page_budget import box_around, fair_share
from opscope.views.program_data import Json

PAGE_BYTES = 4_000_000
"""For the elements in one page, besides those that the user asked to keep. Base64 adds a third."""

LEAST_SHARE = 256
LARGEST_WINDOW = 512 * 512 * 3

MOST_TEXTS = 200
_SHORT = reprlib.Repr()
_SHORT.maxstring = 500


class Tensors:
    def __init__(self) -> None:
        self._summaries: list[Summary] = []
        self._numbers: dict[Hashable, int] = {}
        self._surveys: dict[int, Json] = {}

    def number(self, summary: Summary) -> int:
        """Variables that share an array share a number. Other payloads go by type and text."""
        key = summary.contents or (summary.type, summary.sample), summary.stored
        if key not in self._numbers:
            self._numbers[key] = len(self._summaries)
            if summary.contents and is_piece(summary):  # which is all that the trace has of it
                summary = summary._replace(shape=summary.contents.statistics.shape)
            self._summaries.append(summary)
        return self._numbers[key]

    def outlines(self) -> list[Json]:
        return list(map(_outline, self._summaries))

    def answer(self, question: Any) -> Json:
        """The widget asks for a tensor's survey, and perhaps for a box of its elements."""
        number, box = question["number"], question["box"]
        try:
            if box is not None and windows.size_of(box) > LARGEST_WINDOW:
                raise ValueError(f"{box} is more than one window.")
            return {"number": number, "box": box, "tensor": self._filled(number, box)}
        except Exception as error:  # or the widget would wait for ever, and the error go unseen
            failure = f"Its elements could not be read. {type(error).__name__}: {error}"
            return {"number": number, "box": box, "failure": failure}

    def for_a_page(self, whole: Collection[int]) -> list[Json]:
        """Give each tensor a piece. Those in `whole` have all their elements, whatever the cost."""
        kept = {
            number: windows.sent_bytes(summary)
            for number, summary in enumerate(self._summaries)
            if summary.contents and summary.contents.is_kept and 0 not in summary.shape
        }
        sharing = [size for number, size in kept.items() if number not in whole]
        share = max(fair_share(sharing, PAGE_BYTES), LEAST_SHARE)
        # A NaN is explained by the same element of its inputs, so their pieces are put there too.
        spots: dict[tuple[int, ...], list[int]] = {}
        for flaw in ("nan", "inf"):
            for number in kept:
                for spot in self._survey(number)[flaw][:1]:
                    spots.setdefault(self._summaries[number].shape, spot)

        def box(number: int) -> windows.Box:
            shape, survey = self._summaries[number].shape, self._survey(number)
            everything = [(0, length) for length in shape]
            if number in whole or kept[number] <= share:
                return everything
            middle = [*survey["nan"], *survey["inf"], spots.get(shape, [0] * len(shape))][0]
            return box_around(shape, middle, windows.size_of(everything) * share // kept[number])

        return [
            self._filled(number, box(number)) if number in kept else _outline(summary)
            for number, summary in enumerate(self._summaries)
        ]

    def _survey(self, number: int) -> Json:
        if number not in self._surveys:
            contents = self._summaries[number].contents
            self._surveys[number] = windows.survey(contents.array, contents.statistics)
        return self._surveys[number]

    def _filled(self, number: int, box: windows.Box | None) -> Json:
        summary = self._summaries[number]
        more = {"survey": self._survey(number)}  # first, since it measures a weight
        if box is not None:
            more["piece"] = windows.piece(summary.contents.array, box)
        return _outline(summary) | more


def _outline(summary: Summary) -> Json:
    if (contents := summary.contents) is None:
        empty = {"dtype": "", "type": summary.type, "shape": [], "axes": [], "kept": False}
        return empty | ({"texts": _listing(summary.sample)} if summary.holds_text else {})
    outline = {
        "dtype": dtype_name(summary.dtype),
        "type": _type(summary),
        "shape": list(summary.shape),
        "axes": windows.axes_to_show(summary.shape),
        "kept": contents.is_kept,
    }
    if summary.stored and summary.stored.pieces:
        pieces = summary.stored.pieces
        outline["pieces"] = [[*x[:2], x.summary.preview, x.summary.nbytes] for x in pieces]
    if contents.is_measured:
        outline["statistics"] = _statistics(contents.statistics)
    return outline


def _type(summary: Summary) -> str:
    if summary.kind != "dist_tensor":
        return f"{summary.type}: {summary.preview}" if summary.stored else summary.type
    return "this rank's piece of " * is_piece(summary) + str(summary)


def _listing(texts: tuple[str, ...]) -> str:
    lines = [f"{i:>3}  {_SHORT.repr(text)}" for i, text in enumerate(texts[:MOST_TEXTS])]
    if len(texts) > MOST_TEXTS:
        lines.append(f"and {len(texts) - MOST_TEXTS:,} more, which trace.value gives")
    return "\n".join(lines) or "It has no texts."


def _statistics(found: Statistics) -> Json:
    return {
        "text": repr(found).partition(": ")[2],
        "extent": None if found.least is None else [found.least, found.greatest],
        "nan": found.nans,
        "inf": found.infinities,
    }
