"""What a lab shows: a verdict on an answer, a puzzle, and a summary of what is left."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opscope.recording.trace import Trace
from opscope.scope.scope import Scope
from opscope.views import markup, mimebundle, theme, to_svg
from opscope.views.markup import aside, badge, tag, text

HUES = {"passed": theme.GREEN, "failed": theme.RED, "to do": theme.AMBER}
LAST_EVENTS = 8


class Table(NamedTuple):
    """The picture of a case that has no graph."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def __repr__(self) -> str:
        return "\n".join(" | ".join(map(str, row)) for row in [self.headings, *self.rows])


class Shown:
    def html(self) -> str:
        raise NotImplementedError

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": markup.page(self.html())}


@dataclass(repr=False)
class Verdict(Shown):
    """It is true if the answer passed. After a failed run, `trace` is that run's."""

    title: str
    status: str
    message: str
    hint: str = ""
    case: str = ""
    picture: Any = None
    trace: Trace | None = None
    printed: str = ""

    def __bool__(self) -> bool:
        return self.status == "passed"

    def __repr__(self) -> str:
        lines = [f"{self.title}: {self.status}. {self.message}"]
        lines += [f"Hint: {self.hint}"] if self.hint else []
        if self.case:
            lines += [f"Smallest failing case: {self.case}", _as_text(self.picture)]
        lines += [f"{label}:\n{body}" for label, body in self._listings()]
        return "\n".join(lines)

    def html(self) -> str:
        parts = [_line(f"{badge(self.status, HUES[self.status])} {tag('b', text(self.title))}")]
        parts += [_line(text(line)) for line in self.message.splitlines()]
        if self.hint:
            parts.append(_line(tag("b", "Hint: ") + text(self.hint)))
        if self.case:
            parts.append(_line(tag("b", "Smallest failing case: ") + text(self.case)))
            parts.append(picture_html(self.picture))
        parts += [aside(label) + markup.listing(body) for label, body in self._listings()]
        return tag("div", "".join(parts), markup.BOX)

    @property
    def in_one_line(self) -> str:
        return " ".join(f"{self.title}: {self.status}. {self.message} {self.hint}".split())

    def as_data(self) -> dict[str, dict[str, str]]:
        """Return an output from which another process can make the verdict again, all in text."""
        words = {name: x for name, x in vars(self).items() if isinstance(x, str)}
        return {"application/json": words | {"picture": repr(self.picture)}}

    def _listings(self) -> list[tuple[str, str]]:
        events = self.trace.table().splitlines()[-LAST_EVENTS:] if self.trace else []
        found = [
            ("The run's last steps (this verdict's .trace has them all)", "\n".join(events)),
            ("Your function printed", self.printed),
        ]
        return [(label, body) for label, body in found if body]


@dataclass(repr=False)
class Puzzle(Shown):
    """Questions about one run. `measured` holds what the run did, and is never shown."""

    story: str
    picture: Any
    questions: Mapping[str, str]
    measured: Sequence[Any]
    hint: str
    listing: str = ""

    def __repr__(self) -> str:
        asked = [f"{key}: {question}" for key, question in self.questions.items()]
        picture = repr(self.picture)  # of a program, that is how its listing starts
        parts = [self.story, "" if picture in self.listing else picture, self.listing, *asked]
        return "\n".join(filter(None, parts))

    def html(self) -> str:
        asked = Table(["Key", "Question"], list(self.questions.items()))
        parts = [*map(_line, map(text, self.story.splitlines())), picture_html(self.picture)]
        return "".join([*parts, _line(markup.listing(self.listing)), picture_html(asked)])


@dataclass(repr=False)
class Progress(Shown):
    verdicts: Sequence[Verdict] = field(default_factory=list)

    def __repr__(self) -> str:
        left = [verdict.title for verdict in self.verdicts if not verdict]
        return f"Left to do: {'; '.join(left)}." if left else "Nothing is left to do."

    def html(self) -> str:
        rows = [[badge(x.status, HUES[x.status]), text(x.title)] for x in self.verdicts]
        return markup.table((), rows) + _line(text(repr(self)))


@dataclass(repr=False)
class Marks(Shown):
    """What a saved file earns: for each part a verdict, and the points that it is worth."""

    title: str
    verdicts: Sequence[Verdict] = ()
    points: Sequence[float] = ()
    notes: list[str] = field(default_factory=list)

    @property
    def score(self) -> float:
        return sum(x for x, verdict in zip(self.points, self.verdicts, strict=True) if verdict)

    @property
    def heading(self) -> str:
        earns = f" earns {self.score:g} of {sum(self.points):g} points" if self.verdicts else ""
        return f"{self.title}{earns}."

    def _remarks(self) -> list[str]:
        is_done = self.verdicts and all(self.verdicts) and not self.notes
        return ["Nothing is left to do."] if is_done else self.notes

    def __repr__(self) -> str:
        left = [verdict.in_one_line for verdict in self.verdicts if not verdict]
        return "\n".join([self.heading, *self._remarks(), *left])

    def html(self) -> str:
        rows = []
        for x, points in zip(self.verdicts, self.points, strict=True):
            short = [
                badge(x.status, HUES[x.status]),
                text(x.title),
                f"{points * bool(x):g} of {points:g}",
            ]
            why = "" if x else "<br>".join(map(text, f"{x.message}\n{x.hint}".splitlines()))
            rows.append([*(tag("span", each, "white-space:nowrap") for each in short), why])
        lines = [tag("b", text(self.heading)), *map(text, self._remarks())]
        return tag("div", "".join(map(_line, lines)) + markup.table((), rows), markup.BOX)


def _as_text(picture: Any) -> str:
    return picture if isinstance(picture, str) else repr(picture)


def picture_html(picture: Any) -> str:
    if isinstance(picture, str):
        return markup.listing(picture)
    if isinstance(picture, Table):
        rows = [[text(str(cell)) for cell in row] for row in picture.rows]
        return markup.table(picture.headings, rows)
    if isinstance(picture, Scope):
        return markup.image(to_svg(picture), "A tree of scopes")
    return str(mimebundle(picture)["text/html"])


def _line(inner: str) -> str:
    return tag("div", inner, "margin:4px 0")
