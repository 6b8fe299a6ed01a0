"""Say where a NaN or an infinity came from.

A NaN spreads: whatever is computed from one is a NaN too, so the op at which it is noticed is
seldom to blame. The one to blame has a NaN in its result, and none in its inputs.

>>> import opscope as ox
>>> program = ox.parse("%x = data() : float32[3]  %y = log(%x)  %z = sum(%y)  fetch(%z)")
>>> print(ox.Executor(program).trace({"x": [1, -2, 3]}).first_nan.facts["finding"])
It made the run's first NaN, in 1 of the 3 elements of %y. At [1], %x is -2.
"""

import math
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from opscope.core.events import Event, Reason, listed
from opscope.core.summary import Summary, number_text
from opscope.ir.opdef import Kind
from opscope.recording.contents import Statistics


class Flaw(NamedTuple):
    name: str
    noun: str
    test: Callable[[Any], Any]
    count: Callable[[Statistics], int]


NAN = Flaw("nan", "NaN", np.isnan, attrgetter("nans"))
INFINITY = Flaw("inf", "infinity", np.isinf, attrgetter("infinities"))


class Seen(NamedTuple):
    """An operand or a result of a step."""

    value: Any
    summary: Summary | None
    array: Any = None
    """Its data, unless the step has written over that."""


def is_flawed(summary: Summary | None) -> bool:
    contents = summary and summary.contents
    if not contents or not contents.is_measured:
        return False
    return bool(contents.statistics.nans or contents.statistics.infinities)


def is_piece(summary: Summary) -> bool:
    """Under MPI, a trace has only this rank's piece of a tensor that is not replicated."""
    return summary.kind == "dist_tensor" and _is_stored(summary)


class Finder:
    def __init__(self) -> None:
        self.first: dict[str, Event] = {}

    def inspect(self, event: Event, inputs: Sequence[Seen], results: Sequence[Seen]) -> bool:
        """Add to the reason of a step that is to blame. Return whether it is a run's first."""
        known = len(self.first)
        for flaw in (NAN, INFINITY):
            result = next((x for x in results if is_flawed(x.summary) and _count(flaw, x)), None)
            is_first = flaw.name not in self.first
            if result is None or not (is_first or _is_to_blame(flaw, event, inputs)):
                continue
            self.first.setdefault(flaw.name, event)
            for each in (*inputs, result) if is_first else ():
                if each.summary and each.summary.contents and each.array is not None:
                    each.summary.contents.keep(each.array)
            finding = _finding(flaw, event, inputs, result, is_first)
            if event.operation.origin.startswith("gradient of"):
                finding = finding.followed_by("This is backward.")
            if flaw is NAN and any(_count(INFINITY, each) for each in inputs):
                finding = self._with_first_infinity(finding)
            earlier = event.facts.get("finding")
            event.decision = event.decision.followed_by(
                finding,
                finding=earlier.followed_by(finding) if earlier else finding,
                flaws=(*event.facts.get("flaws", ()), flaw.name),
            )
        return len(self.first) > known

    def _with_first_infinity(self, finding: Reason) -> Reason:
        """`0 * inf` is a NaN, and then the infinity is the thing to mend."""
        if (first := self.first.get(INFINITY.name)) is None:
            return finding
        template = (
            "The run's first infinity came from {op.name}"
            + ", in line {line.number}" * bool(first.source)
        )
        return finding.followed_by(Reason(template + ".", op=first.operation, line=first.source))


def _count(flaw: Flaw, seen: Seen) -> int:
    contents = seen.summary and seen.summary.contents
    return flaw.count(contents.statistics) if contents else 0


def _is_to_blame(flaw: Flaw, event: Event, inputs: Sequence[Seen]) -> bool:
    """What comes out of a scope or a tensor array was made elsewhere."""
    if event.kind == "share" or event.operation.definition.made_elsewhere:
        return False
    summaries = [each.summary for each in inputs]
    is_known = all(x and (x.stored or x.kind in ("tensor", "hollow")) for x in summaries)
    return is_known and not any(_count(flaw, each) for each in inputs)


def _finding(
    flaw: Flaw, event: Event, inputs: Sequence[Seen], result: Seen, is_first: bool
) -> Reason:
    assert result.summary is not None
    array = result.summary.contents.array
    shape = (
        result.summary.contents.statistics if is_piece(result.summary) else result.summary
    ).shape
    size, number = math.prod(shape), _count(flaw, result)
    index = None if array is None else _first_index(flaw.test(array))
    article = "an" if flaw is INFINITY else "a"
    facts = {
        "it": f"the run's first {flaw.noun}" if is_first else f"{article} {flaw.noun}",
        "where": f"{number:,} of the {size:,} elements of " * (size > 1),
        "result": _named(result, "the value of {x}" if _is_stored(result.summary) else "{x}"),
        "at": f", first at {list(index)}" if index and size > 1 else "",
    }
    if carriers := [each.value for each in inputs if _count(flaw, each)]:
        template = "Here is {it}, in {where}{result}{at}. It was in {carriers} already."
        return Reason(template, (), carriers=listed(carriers), **facts)
    if event.operation.kind is Kind.FEED and event.kind != "transform":
        return Reason("It brought in {it}, in {where}{result}{at}.", (), **facts)
    if event.kind == "collective" and not all(map(_has_all, inputs)):
        template = "It left this rank with {it}, in {where}{result}{at}. See the others' traces."
        return Reason(template, (), **facts)
    inputs = [each for each in inputs if each.summary and each.summary.contents]
    if not inputs:
        return Reason("It made {it}, in {where}{result}{at}.", (), **facts)
    lines_up = all(map(_has_all, (*inputs, result)))
    if event.operation.kind in (Kind.ELEMENTWISE, Kind.MOVE) and index is not None and lines_up:
        causes = listed([_element(each, shape, index) for each in inputs])
        template = "It made {it}, in {where}{result}. " + "At {index}, " * (size > 1) + "{causes}."
        return Reason(template, (), causes=causes, index=list(index), **facts)
    causes = listed(list(map(_extent, inputs)))
    return Reason(
        "It made {it}, in {where}{result}{at}, where {causes}.", (), causes=causes, **facts
    )


def _has_all(seen: Seen) -> bool:
    return not (seen.summary and _is_stored(seen.summary))


def _is_stored(summary: Summary) -> bool:
    return summary.stored is not None and not summary.stored.is_whole


def _named(seen: Seen, template: str = "{x}") -> Any:
    template = "this rank's piece of {x}" if seen.summary and is_piece(seen.summary) else template
    return seen.value if template == "{x}" else Reason(template, x=seen.value)


def _first_index(mask: Any) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask))))


def _element(seen: Seen, shape: tuple[int, ...], index: tuple[int, ...]) -> Reason:
    """Tell what an operand of an elementwise op gave to one element of the result."""
    assert seen.summary is not None
    if (array := seen.summary.contents.array) is None:
        return _extent(seen)
    number = np.broadcast_to(array, shape)[index]
    return Reason("{value} is {number}", value=seen.value, number=number_text(number))


def _extent(seen: Seen) -> Reason:
    assert seen.summary is not None
    found = seen.summary.contents.statistics
    if found.infinities:
        template = "{value} is infinite in {found.infinities:,} of its elements"
    elif found.least is None:
        template = "{value} has no " + ("finite " if found.nans else "") + "elements"
    elif found.least == found.greatest:
        template = "{value} is {found.least:.6g}" + " throughout" * bool(found.shape)
    else:
        template = "{value} goes from {found.least:.6g} to {found.greatest:.6g}"
    return Reason(template, value=_named(seen), found=found)
