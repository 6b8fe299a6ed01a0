"""The places whose contents a block may change: variables, and the cells that it writes."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CellType
from typing import Any

from opscope.capture import joining
from opscope.capture.cells import CapturedCell
from opscope.capture.joining import MIXED, Group, Path, Shot, Unset, shoot
from opscope.capture.lists import ListCell, LocalList
from opscope.capture.state import current, spoken
from opscope.capture.syntax.nodes import RESULT
from opscope.capture.values import Captured, name_value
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
    for function in filter(None, functions):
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
    templates = {}
    for place in first:
        a, b = first[place], second[place]
        lost = [
            x.form for x in (a, b) if isinstance(x.form, Unset) and not isinstance(place, Variable)
        ]
        templates[place] = (
            Shot(MIXED, lost[0]) if lost else joining.join(a, b, place.name == RESULT)
        )
    return templates


def all_parts(templates: Shots, shots: Shots) -> Iterator[tuple[Path, Any, Shot]]:
    for place, template in templates.items():
        yield from joining.parts(template, shots[place], (place,))


def pack_all(templates: Shots, shots: Shots) -> list[Value]:
    return [
        value for _, form, shot in all_parts(templates, shots) for value in joining.pack(form, shot)
    ]


def links_in(templates: Shots, shots: Shots, opened: int) -> Links:
    """On this path, which parts share memory with each other, or with a cell from before?"""
    cells = {path: joining.cells_in(shot) for path, _, shot in all_parts(templates, shots)}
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
            own = list(itertools.islice(supply, len(joining.types_of(form))))
            name = path[0].name
            made[path] = joining.unpack(form, own, spoken(path[0].name))
            made[path].cell.name = name
            name_value(own[0], name)
    cells = {path: each.cell for path, each in made.items()}
    for place, template in templates.items():
        value = joining.rebuild(template, made, (place,))
        if isinstance(place, Variable):
            place.set(value)
        elif isinstance(value, Unset):
            place.disturb(
                value.why if not isinstance(place, ListCell) else f"this list {value.why}"
            )
        elif template.original is MIXED:
            place.change(CellState(value.cell.state.content))
            cells[place,] = place
    for a, b in links:
        if a in cells and (b in cells or isinstance(b, CapturedCell)):
            cells[a].link(cells.get(b, b))


def link_containers(templates: Shots, paths: Iterable[Shots], opened: int) -> None:
    """A list or dict that was joined may be an older one, so a change to either needs care."""
    capture, paths = current(), list(paths)
    for place, template in templates.items():
        if (
            isinstance(place, Variable)
            and template.original is MIXED
            and not isinstance(template.form, Unset)
        ):
            merged = place.get()
            older = [shots[place].original for shots in paths]
            if isinstance(merged, LocalList):
                for each in older:
                    if isinstance(each, LocalList) and each.cell.born < opened:
                        merged.cell.link(each.cell)
            elif isinstance(template.form, Group) and isinstance(merged, dict):
                for each in [merged, *older]:
                    capture.seal(each, "a dict that a tensor condition chose")
