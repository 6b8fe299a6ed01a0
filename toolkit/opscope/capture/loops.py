"""`while` and `for`. A loop runs in Python, unrolled, for as long as its condition is known."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from opscope.capture import joining, locations, packing
from opscope.capture.applying import value_of
from opscope.capture.branches import Thunk, and_, branch, not_, truth
from opscope.capture.calls import iterated
from opscope.capture.counting import Counted, as_counted, needs_counting
from opscope.capture.effects import check_iterator
from opscope.capture.joining import MIXED, Snapshot, Unset
from opscope.capture.lists import LocalList
from opscope.capture.locations import Links, PythonVariable, Snapshots
from opscope.capture.raising import fails
from opscope.capture.state import current
from opscope.capture.syntax.nodes import PREFIX
from opscope.core.errors import CaptureError, TripLimitError
from opscope.ir.program import Block

MAX_TRACES = 30
_END = object()


def while_(test: Thunk, names: str, body: Thunk, broke: Thunk = lambda: False) -> None:
    _while(_unless(broke, test), body, locations.variables_of(names, test, body))


def _unless(broke: Thunk, test: Thunk) -> Thunk:
    return lambda: and_(not_(broke()), lambda: truth(test()))


def _while(test: Thunk, body: Thunk, variables: Sequence[PythonVariable]) -> None:
    for _ in _trips():
        condition = test()
        if not isinstance(condition, bool):
            return loop(condition, test, body, variables)
        if not condition:
            return None
        body()


def _trips() -> Iterator[int]:
    yield from range(current().max_trips + 1)
    raise TripLimitError(
        f"A loop that was unrolled during capture passed max_trips, {current().max_trips:,}."
    )


def for_(things: Any, names: str, body: Callable[[Any], Any], broke: Thunk = lambda: False) -> None:
    variables, things = locations.variables_of(names, body), iterated(things)
    if needs_counting(things):
        return _count(as_counted(things), 0, body, broke, variables)
    check_iterator(things)
    items, may_roll = iter(things), isinstance(things, range)
    for position in _trips():
        going = not_(broke())
        if going is False:
            return None
        if going is not True and may_roll and len(things) > position + 1:
            # From here a tensor decides. The rest can be a real loop, unless the body needs the
            # index as a Python int, as it does to pick a layer from a list.
            try:
                return _count(as_counted(things), position, body, broke, variables)
            except CaptureError:
                may_roll = False
        item = next(items, _END)
        if item is _END:
            return None
        if going is True:
            body(item)
        else:
            branch(going, partial(body, item), lambda: None, variables)


def built(fill: Callable[[Callable[[Any], None]], None]) -> LocalList:
    """A list comprehension. It arrives as the loops and conditions that append its items."""
    items = LocalList()
    fill(items.append)
    return items


def _count(
    counted: Counted,
    start: int,
    body: Callable[[Any], Any],
    broke: Thunk,
    variables: list[PythonVariable],
) -> None:
    """A `for` as a `while` over the position, from `start` on."""
    position = PythonVariable(PREFIX + "position")
    position.set(start)

    def trip() -> None:
        body(counted.item(position.get()))
        position.set(position.get() + 1)

    test = _unless(broke, lambda: counted.length is None or position.get() < counted.length)
    _while(test, trip, [position, *variables])


class _Trip(NamedTuple):
    block: Block
    condition: Any
    ends: Snapshots


def loop(condition: Any, test: Thunk, body: Thunk, variables: Sequence[PythonVariable]) -> None:
    """Trace the body again and again, until one more trip changes nothing about the loop values.

    A constant widens to a Python number, that to a dtype, and a size to an unknown one.
    """
    capture, first = current(), condition._content
    opened, start = capture.tick(), locations.snapshots_of(variables)
    templates, links = locations.join_all(start, start), Links()
    for _ in range(MAX_TRACES):
        trip = _trace(test, body, variables, templates, links, opened)
        newly_written = sorted(set(trip.ends) - set(start), key=lambda cell: cell.born)
        start |= locations.snapshots_of(newly_written)
        wider = _widened(start | templates, trip.ends)
        found = locations.links_in(wider, [start, trip.ends], opened)
        if _signatures(wider) == _signatures(templates) and found <= links:
            break
        templates, links = wider, links | found
    else:
        raise CaptureError("The variables of this loop change their structure on every trip.")
    with capture.here().inside(trip.block):
        next_condition = value_of(getattr(trip.condition, "_content", trip.condition))
        capture.builder.yield_([next_condition, *locations.pack_all(templates, trip.ends)])
    initial = locations.pack_all(templates, start)
    locations.install(templates, capture.here().while_(first, initial, trip.block), links)


def _trace(
    test: Thunk,
    body: Thunk,
    variables: Sequence[PythonVariable],
    templates: Snapshots,
    links: Links,
    opened: int,
) -> _Trip:
    capture = current()
    forms = (form for _, form, _ in locations.all_parts(templates, templates))
    types = [each for form in forms for each in packing.types_of(form)]
    with (
        locations.restoring(variables),
        capture.frame(opened) as frame,
        capture.builder.block(types) as block,
    ):
        locations.install(templates, block.arguments, links)
        outcome = [False]  # which stays if the body raises on every path
        fails(lambda: outcome.append((body(), test())[1]))
        condition = outcome[-1]
        ends = locations.snapshots_of(dict.fromkeys([*templates, *frame.saved]))
        return _Trip(block, condition, ends)


def _widened(templates: Snapshots, ends: Snapshots) -> Snapshots:
    """What could not be joined once stays lost, or the search might go round in circles."""
    joined = locations.join_all(templates, ends)
    return {at: old if _is_lost(old) else joined[at] for at, old in templates.items()}


def _is_lost(template: Snapshot) -> bool:
    form = template.form
    return template.original is MIXED and isinstance(form, Unset) and bool(form.why)


def _signatures(templates: Snapshots) -> list[Any]:
    return [joining.signature(each) for each in templates.values()]
