"""The places whose contents a block may change: variables, and the cells that it writes."""

import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CellType
from typing import Any

from opscope.capture import packing
from opscope.capture.applying import name_value
from opscope.capture.cells import CapturedCell
from opscope.capture.joining import MIXED, Group, Shot, Unset, join, shoot
from opscope.capture.lists import ListCell, LocalList
from opscope.capture.packing import Path
from opscope.capture.state import current, spoken
from opscope.capture.syntax.nodes import RESULT
from opscope.capture.values import Captured
from opscope.ir.program import Value
from opscope.protocol.memory import CellState

Shots = dict[Any, Shot]
Links = set[tuple[Any, Any]]


class Variable:
    """A Python variable, reached through its closure cell."""

    def __init__(self, name: str, cell: CellType | None = None) -> None:
        self.name, self.cell = name, cell or CellType()

    def get(self) -> Any:
        try:
            return self.cell.cell_contents
        except ValueError:
            return Unset(current().unset.get(id(self.cell), ("", "", ""))[2])

    def set(self, value: Any) -> None:
        if not isinstance(value, Unset):
            self.cell.cell_contents = value
            return
        self.cell.cell_contents = None
        del self.cell.cell_contents  # so Python itself objects if it is read
        current().unset.pop(id(self.cell), None)
        if value.why:
            current().unset[id(self.cell)] = (self.cell, self.name, value.why)


def variables_of(names: str, *functions: Callable[..., Any] | None) -> list[Variable]:
    cells: dict[str, CellType] = {}
    for function in filter(None, functions if names else ()):
        cells.update(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return [Variable(name, cells[name]) for name in names.split()]


@contextmanager
def restoring(variables: Sequence[Variable]) -> Iterator[None]:
    before = [each.get() for each in variables]
    try:
        yield
    finally:
        for variable, value in zip(variables, before, strict=True):
            variable.set(value)


def shoot_all(places: Iterable[Any]) -> Shots:
    return {place: _shoot_place(place) for place in places}


def _shoot_place(place: Variable | CapturedCell) -> Shot:
    if isinstance(place, Variable):
        return shoot(place.get())
    content = place.state.content
    if place.doubt:
        return Shot(MIXED, Unset(place.doubt))
    stand_in = LocalList(content) if isinstance(place, ListCell) else Captured(content)
    return Shot(content, shoot(stand_in).form)


def join_all(first: Shots, second: Shots) -> Shots:
    return {place: _join_place(place, first[place], second[place]) for place in first}


def _join_place(place: Variable | CapturedCell, a: Shot, b: Shot) -> Shot:
    lost = [each.form for each in (a, b) if isinstance(each.form, Unset)]
    if lost and not isinstance(place, Variable):  # unlike a variable, a cell has no run-time check
        return Shot(MIXED, lost[0])
    joined = join(a, b, lenient=place.name == RESULT)
    if isinstance(joined.form, Unset) and not isinstance(place, Variable):
        return Shot(MIXED, Unset(f"{place.name or 'it'} {joined.form.why}"))
    return joined


def _differing(templates: Shots, shots: Shots) -> Iterator[tuple[Path, Any, Shot]]:
    for place, template in templates.items():
        yield from packing.differing(template, shots[place], (place,))


def all_parts(templates: Shots, shots: Shots) -> list[tuple[Path, Any, Shot]]:
    """Return each leaf or sequence that needs values of the op."""
    return [each for each in _differing(templates, shots) if not isinstance(each[1], Group)]


def pack_all(templates: Shots, shots: Shots, without: Container[Path] = ()) -> list[Value]:
    parts = [each for each in all_parts(templates, shots) if each[0] not in without]
    return [value for _, form, shot in parts for value in packing.pack(form, shot)]


def links_in(templates: Shots, shots: Shots, opened: int) -> Links:
    """On this path, which parts share memory with each other, or with a cell from before?"""
    cells = {}
    for path, form, shot in _differing(templates, shots):
        cells[path] = packing.cells_in(form, shot)
        if isinstance(shot.original, dict):
            packing.sealed(shot.original)
    reach = {path: {x for cell in own for x in cell.reach()} for path, own in cells.items() if own}
    links: Links = {(path, x) for path, near in reach.items() for x in near if x.born < opened}
    for a, b in itertools.combinations(reach, 2):
        if any(cell.root in reach[b] for cell in cells[a]):
            links.add((a, b))
    return links


def install(
    templates: Shots, values: Sequence[Value], links: Links, ready: Mapping[Path, Any] = {}
) -> None:
    """Give each place its joined content. `ready` has the parts that needed no value."""
    supply, made = iter(values), dict(ready)
    for path, form, _ in all_parts(templates, templates):
        if path not in made:
            name, own = path[0].name, [next(supply) for _ in packing.types_of(form)]
            made[path] = packing.unpack(form, own, spoken(name))
            made[path].cell.name = name
            name_value(own[0], name)
    contents = {place: packing.rebuild(each, made, (place,)) for place, each in templates.items()}
    cells = {path: each.cell for path, each in made.items()}
    for place, content in contents.items():
        if isinstance(place, Variable):
            place.set(content)
        elif isinstance(content, Unset):
            place.disturb(content.why)
        elif templates[place].original is MIXED:
            place.change(CellState(content.cell.state.content))
            cells[place,] = place
    for a, b in links:
        if a in cells and (b in cells or isinstance(b, CapturedCell)):
            cells[a].link(cells.get(b, b))
