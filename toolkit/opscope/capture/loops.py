"""`while` and `for`. A loop runs in Python, unrolled, for as long as its condition is known."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from opscope.capture import joining, locations, packing, purposes
from opscope.capture.applying import value_of
from opscope.capture.branches import Thunk, branch, choose, not_, truth
from opscope.capture.calls import iterated
from opscope.capture.counting import Counted, as_counted, needs_counting
from opscope.capture.effects import check_iterator
from opscope.capture.joining import MIXED, Snapshot, Unset
from opscope.capture.lists import LocalList
from opscope.capture.locations import Links, PythonVariable, Snapshots
from opscope.capture.raising import fails
from opscope.capture.state import current
from opscope.capture.syntax.nodes import PREFIX
from opscope.capture.unrolling import Unrolling, unrolling
from opscope.core.errors import CaptureError
from opscope.ir.program import Block, Operation

MAX_TRACES = 30
_END = object()


def while_(test: Thunk, names: str, body: Thunk, broke: Thunk | None = None) -> None:
    with unrolling() as unrolled:
        _while(test, body, broke, locations.variables_of(names, test, body), unrolled)


def _while(
    test: Thunk,
    body: Thunk,
    broke: Thunk | None,
    variables: Sequence[PythonVariable],
    unrolled: Unrolling,
) -> None:
    def goes_on() -> Any:
        if broke is None:
            return truth(test())
        return choose(not_(broke()), lambda: truth(test()), lambda: False, purposes.NEXT_TEST)

    while (condition := goes_on()) is True:
        unrolled.next_trip()
        body()
    if condition is not False:
        numbering = unrolled.stop()
        op = loop(condition, goes_on, body, variables)
        op.numbering, op.reason = numbering, broke and purposes.BREAKING_LOOP


def for_(things: Any, names: str, body: Callable[[Any], Any], broke: Thunk | None = None) -> None:
    variables, things = locations.variables_of(names, body), iterated(things)
    with unrolling() as unrolled:
        if needs_counting(things):
            return _count(as_counted(things), body, broke, variables, unrolled)
        check_iterator(things)
        items, may_roll = iter(things), isinstance(things, range)
        while (going := broke is None or not_(broke())) is not False:
            if going is not True and may_roll and len(things) > unrolled.trips + 1:
                # From here a tensor decides. The rest can be a real loop, unless the body needs
                # the index as a Python int, as it does to pick a layer from a list.
                try:
                    return _count(as_counted(things), body, broke, variables, unrolled)
                except CaptureError:
                    may_roll = False
            item = next(items, _END)
            if item is _END:
                break
            unrolled.next_trip()
            if going is True:
                body(item)
            else:
                branch(going, partial(body, item), lambda: None, variables, purposes.NEXT_TRIP)


def built(fill: Callable[[Callable[[Any], None]], None]) -> LocalList:
    """A list comprehension. It arrives as the loops and conditions that append its items."""
    items = LocalList()
    fill(items.append)
    return items


def _count(
    counted: Counted,
    body: Callable[[Any], Any],
    broke: Thunk | None,
    variables: list[PythonVariable],
    unrolled: Unrolling,
) -> None:
    """The trips that a `for` has left, as a `while` over the position."""
    position = PythonVariable(PREFIX + "position")
    position.set(unrolled.trips)

    def trip() -> None:
        body(counted.item(position.get()))
        position.set(position.get() + 1)

    def test() -> Any:
        return counted.length is None or position.get() < counted.length

    _while(test, trip, broke, [position, *variables], unrolled)


class _Trip(NamedTuple):
    block: Block
    condition: Any
    ends: Snapshots


def loop(
    condition: Any, test: Thunk, body: Thunk, variables: Sequence[PythonVariable]
) -> Operation:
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
    results = capture.here().while_(first, initial, trip.block)
    op = capture.builder.latest
    locations.install(templates, results, links)
    return op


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
    condition = False  # which stays if the body raises on every path

    def body_and_test() -> None:
        nonlocal condition
        body()
        condition = test()

    with (
        locations.restoring(variables),
        capture.frame(opened) as frame,
        capture.builder.block(types) as block,
    ):
        locations.install(templates, block.arguments, links)
        fails(body_and_test)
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
