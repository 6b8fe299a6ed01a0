"""The locations that a block may change: Python's variables, and the cells and slots it writes.

An `if` or a loop takes a snapshot of each, joins them, packs what differs into values, and installs
the op's results back in the locations.
"""

import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CellType
from typing import Any

from opscope.capture import packing
from opscope.capture.applying import name_value
from opscope.capture.cells import CapturedCell
from opscope.capture.joining import MIXED, Group, Snapshot, Unset, join, snapshot_of
from opscope.capture.lists import ListCell, LocalList
from opscope.capture.nests import is_record
from opscope.capture.packing import Path
from opscope.capture.state import Unbound, current, spoken, unwatched
from opscope.capture.syntax.nodes import RESULT
from opscope.capture.values import Captured
from opscope.ir.program import Value
from opscope.protocol.cells import CellState

Snapshots = dict[Any, Snapshot]
Links = set[tuple[Any, Any]]
"""Pairs that may share memory: the path of a part, and another path or an older cell."""


class PythonVariable:
    """A Python variable, reached through its closure cell."""

    def __init__(self, name: str, cell: CellType | None = None) -> None:
        self.name, self.cell = name, cell or CellType()

    def get(self) -> Any:
        try:
            return self.cell.cell_contents
        except ValueError:
            unbound = current().unset.get(id(self.cell))
            return Unset(unbound.why if unbound else "")

    def set(self, value: Any) -> None:
        if not isinstance(value, Unset):
            self.cell.cell_contents = value
            return
        self.cell.cell_contents = None
        del self.cell.cell_contents  # so Python itself objects if it is read
        current().unset.pop(id(self.cell), None)
        if value.why:
            current().unset[id(self.cell)] = Unbound(self.cell, self.name, value.why)


def variables_of(names: str, *functions: Callable[..., Any]) -> list[PythonVariable]:
    """The blocks declare these names `nonlocal`, so their closures hold the variables."""
    cells: dict[str, CellType] = {}
    for function in functions if names else ():
        cells.update(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return [PythonVariable(name, cells[name]) for name in names.split()]


@contextmanager
def restoring(variables: Sequence[PythonVariable]) -> Iterator[None]:
    before = [each.get() for each in variables]
    try:
        yield
    finally:
        for variable, value in zip(variables, before, strict=True):
            variable.set(value)


@unwatched
def snapshots_of(locations: Iterable[Any]) -> Snapshots:
    return {location: _snapshot_at(location) for location in locations}


def _snapshot_at(location: PythonVariable | CapturedCell) -> Snapshot:
    if not isinstance(location, CapturedCell):
        return snapshot_of(location.get())
    content = location.state.content
    if location.doubt:
        return Snapshot(MIXED, Unset(location.doubt))
    stand_in = LocalList(content) if isinstance(location, ListCell) else Captured(content)
    return Snapshot(content, snapshot_of(stand_in).form)


@unwatched
def join_all(first: Snapshots, second: Snapshots) -> Snapshots:
    return {location: _join_at(location, first[location], second[location]) for location in first}


def _join_at(location: PythonVariable | CapturedCell, a: Snapshot, b: Snapshot) -> Snapshot:
    is_cell = isinstance(location, CapturedCell)
    lost = [each.form for each in (a, b) if isinstance(each.form, Unset)]
    if lost and is_cell:  # unlike a variable, a cell has no run-time check
        return Snapshot(MIXED, lost[0])
    joined = join(a, b, lenient=location.name == RESULT)
    if isinstance(joined.form, Unset) and is_cell:
        return Snapshot(MIXED, Unset(f"{location.name or 'it'} {joined.form.why}"))
    return joined


def _differing(templates: Snapshots, snapshots: Snapshots) -> Iterator[tuple[Path, Any, Snapshot]]:
    for location, template in templates.items():
        yield from packing.differing(template, snapshots[location], (location,))


def all_parts(templates: Snapshots, snapshots: Snapshots) -> list[tuple[Path, Any, Snapshot]]:
    """Return each leaf or growing list that needs values of the op."""
    return [each for each in _differing(templates, snapshots) if not isinstance(each[1], Group)]


@unwatched
def pack_all(
    templates: Snapshots, snapshots: Snapshots, without: Container[Path] = ()
) -> list[Value]:
    parts = [each for each in all_parts(templates, snapshots) if each[0] not in without]
    return [value for _, form, snapshot in parts for value in packing.pack(form, snapshot)]


@unwatched
def links_in(templates: Snapshots, paths: Iterable[Snapshots], opened: int) -> Links:
    return {link for snapshots in paths for link in _links_on_path(templates, snapshots, opened)}


def _links_on_path(templates: Snapshots, snapshots: Snapshots, opened: int) -> Links:
    """On this path, which parts share memory with each other, or with a cell from before?"""
    cells = {}
    for path, form, snapshot in _differing(templates, snapshots):
        cells[path] = packing.cells_in(form, snapshot)
        if isinstance(snapshot.original, dict) or is_record(snapshot.original):
            packing.sealed(snapshot.original)
    reach = {path: {x for cell in own for x in cell.reach()} for path, own in cells.items() if own}
    links: Links = {(path, x) for path, near in reach.items() for x in near if x.born < opened}
    for a, b in itertools.combinations(reach, 2):
        if any(cell.root in reach[b] for cell in cells[a]):
            links.add((a, b))
    return links


@unwatched
def install(
    templates: Snapshots, values: Sequence[Value], links: Links, ready: Mapping[Path, Any] = {}
) -> None:
    """Give each location its joined content. `ready` has the parts that needed no value."""
    supply, made = iter(values), dict(ready)
    for path, form, _ in all_parts(templates, templates):
        if path not in made:
            name, own = path[0].name, [next(supply) for _ in packing.types_of(form)]
            made[path] = packing.unpack(form, own, spoken(name))
            made[path]._cell.name = name
            name_value(own[0], name)
    contents = {at: packing.rebuild(template, made, (at,)) for at, template in templates.items()}
    cells = {path: each._cell for path, each in made.items()}
    for location, content in contents.items():
        if not isinstance(location, CapturedCell):
            location.set(content)
        elif isinstance(content, Unset):
            location.disturb(content.why)
        elif templates[location].original is MIXED:
            location.change(CellState(content._cell.state.content))
            cells[location,] = location
    for a, b in links:
        if a in cells and (b in cells or isinstance(b, CapturedCell)):
            cells[a].link(cells.get(b, b))
