"""What a tree of scopes held at one moment, without the data itself."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opscope.core.display import Displayed
from opscope.core.payloads import Payload, hollowed, sample_of
from opscope.core.place import CPU
from opscope.core.summary import PREVIEW_LENGTH, Summary
from opscope.devices import device_at, is_array, place_of


def summarize(data: Any, buffer: int | None = None, buffer_bytes: int = 0) -> Summary:
    outline, sample = hollowed(data), sample_of(data)
    kind = outline.was.replace(" ", "_")
    if data is outline:
        return Summary("hollow", outline.shape, outline.dtype, was=kind)
    if sample is None:
        place = None if data.texts is None else CPU
        return Summary(kind, outline.shape, None, place, data.texts or ())
    place = place_of(sample)
    if sample is not data or place.is_spread:
        if data.is_tensor:
            kind = "dist_tensor" if place.is_spread else kind
            return Summary(kind, sample.shape, sample.dtype, place, stored=data.stored())
        return Summary(kind, outline.shape, outline.dtype, place)
    first = tuple(device_at(place).peek(data, PREVIEW_LENGTH))
    return Summary(kind, data.shape, data.dtype, place, first, buffer, buffer_bytes)


@dataclass(repr=False)
class ScopeState(Displayed):
    name: str
    variables: dict[str, Summary | None]
    """None stands for a variable that holds nothing."""

    kids: list["ScopeState"] = field(default_factory=list)

    def walk(self) -> Iterator["ScopeState"]:
        """Yield this scope and then its descendants, each before its own kids."""
        yield self
        for kid in self.kids:
            yield from kid.walk()

    def copy(self) -> "ScopeState":
        return ScopeState(self.name, dict(self.variables), [kid.copy() for kid in self.kids])

    def holders(self) -> dict[int, list[str]]:
        """Map each buffer's number to the names of the variables that hold it."""
        names = defaultdict(list)
        for scope in self.walk():
            for name, content in scope.variables.items():
                if content is not None and content.buffer is not None:
                    names[content.buffer].append(name)
        return dict(names)

    def __repr__(self) -> str:
        return "\n".join(self._lines(self.holders(), ""))

    def _lines(self, holders: dict[int, list[str]], indent: str) -> Iterator[str]:
        yield f"{indent}scope {self.name}"
        for name, content in self.variables.items():
            if content is not None:
                alias = content.alias and f" ({content.alias})"
                yield f"{indent}  {name}{alias}: {_describe(name, content, holders)}"
        empty = [name for name, content in self.variables.items() if content is None]
        if empty:
            yield f"{indent}  empty: {', '.join(empty)}"
        for kid in self.kids:
            yield from kid._lines(holders, indent + "  ")


def sharers(name: str, content: Summary, holders: dict[int, list[str]]) -> list[str]:
    """Return the other variables that hold this one's buffer. They may have the same name."""
    if content.buffer is None:
        return []
    others = list(holders[content.buffer])
    others.remove(name)
    return others


def _describe(name: str, content: Summary, holders: dict[int, list[str]]) -> str:
    text, others = f"{content}  {content.preview}".rstrip(), sharers(name, content, holders)
    return f"{text}  (shares a buffer with {', '.join(others)})" if others else text


class BufferNumbers:
    """Numbers buffers in the order that they are met, so that a picture holds no addresses."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def describe(self, payload: Any) -> Summary | None:
        if payload is None:
            return None
        if isinstance(payload, Payload) and (summary := summarize(payload)).kind == "dist_tensor":
            first = self.describe(next(iter(payload.parts()), None))  # the others go with it
            return summary._replace(buffer=first and first.buffer)
        # NumPy has one True and one False. That is no sharing that a program brought about.
        if not is_array(payload) or isinstance(payload, np.bool_ | Payload):
            return summarize(payload)
        identity, _ = device_at(place_of(payload)).buffer_of(payload)
        return summarize(payload, self._numbers.setdefault(identity, len(self._numbers) + 1))
