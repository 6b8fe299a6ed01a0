"""Show a tree of scopes: as nested boxes in a cell, or as a graph for export."""

from collections.abc import Iterable
from itertools import accumulate

from opscope.core.summary import Summary, count
from opscope.jit.pool import ScopePool
from opscope.scope.snapshot import ScopeState, sharers
from opscope.views import markup, theme
from opscope.views.drawing import Drawing
from opscope.views.markup import BOX, aside, tag, text
from opscope.views.words import Label

MAX_ROWS = 30
MAX_NAMES = 30
NAMES_LENGTH = 400
MAX_CARDS = 12
GROUP = "fused: body"
"""The scope of a fused group, which stays empty unless its ops are running one by one."""


def scope_html(state: ScopeState) -> str:
    return markup.page(tag("div", _box(state, state.holders()), f"{markup.MONO};display:table"))


def pool_html(pool: ScopePool) -> str:
    """One card for each scope. A call holds its scope from its forward until its backward."""
    state, busy = pool.snapshot(), [not scope.can_reuse for scope in pool]
    totals = f": {count(len(busy), 'scope')}, {sum(busy)} in use"
    cards = [_card(*each) for each in zip(state.kids[:MAX_CARDS], busy, strict=False)]
    if len(busy) > MAX_CARDS:
        cards.append(aside(f"... and {len(busy) - MAX_CARDS:,} more: print() shows them all"))
    title = tag("div", tag("b", text(state.name)) + totals)
    return markup.page(tag("div", title + "".join(cards), f"{markup.MONO};display:table"))


def scope_title(name: str) -> str:
    return aside("scope ", "span") + tag("b", text(name))


def _card(scope: ScopeState, busy: bool) -> str:
    parts = [tag("div", scope_title(scope.name))]
    held = {name: each for name, each in scope.variables.items() if each is not None}
    shapes = [f"{name} {each.type}" for name, each in held.items() if each.kind == "hollow"]
    data = {name: each for name, each in held.items() if each.kind != "hollow"}
    rows = _rows(ScopeState(scope.name, dict(data)), scope.holders())
    if rows:
        parts += [aside("keeps the data of"), _table(rows)]
    if shapes:
        parts += [aside("keeps only the shape of"), tag("div", text(some_names(shapes)))]
    if not held:
        parts.append(aside("holds nothing" if busy else "holds nothing: the next call takes it"))
    look = f"border:1px solid {theme.AMBER};background-color:{theme.tint(theme.AMBER, 0.08)}"
    return tag("div", "".join(parts), f"{BOX};{look if busy else 'border-style:dashed'}")


def draw_scopes(root: ScopeState) -> Drawing:
    drawing, holders = Drawing(), root.holders()
    keys = {id(scope): f"scope{number}" for number, scope in enumerate(root.walk())}
    for scope in root.walk():
        lines = ["  ".join(filter(None, row)) for row in _rows(scope, holders)] + _others(scope)
        drawing.node(keys[id(scope)], "scope", Label(f"scope {scope.name}", lines), end=r"\l")
        for kid in scope.kids:
            drawing.edge(keys[id(scope)], keys[id(kid)])
    return drawing


def _box(scope: ScopeState, holders: dict[int, list[str]]) -> str:
    parts = [tag("div", scope_title(scope.name))]
    if rows := _rows(scope, holders):
        parts.append(_table(rows))
    parts += map(aside, _others(scope))
    kids = [x for x in scope.kids if x.name != GROUP or any(x.variables.values())]
    parts += (_box(kid, holders) for kid in kids)
    if idle := len(scope.kids) - len(kids):
        parts.append(aside(f"and {count(idle, 'fused group')}, with nothing in scope"))
    return tag("div", "".join(parts), f"{BOX};background-color:{theme.tint(theme.BLUE, 0.03)}")


def _table(rows: list[tuple[str, ...]]) -> str:
    return markup.table((), [_cells(*row) for row in rows])


def _cells(name: str, kind: str, place: str, preview: str, shares: str) -> list[str]:
    mark = f"background-color:{theme.tint(theme.AMBER, 0.25)};padding:0 4px;border-radius:3px"
    lines = preview.split("; ") if "mesh(" in place else [preview]  # one for each piece
    cells = [tag("b", text(name)), text(kind), text(place), "<br>".join(map(text, lines))]
    return cells + ([tag("span", text(shares), mark)] if shares else [])


def _rows(scope: ScopeState, holders: dict[int, list[str]]) -> list[tuple[str, ...]]:
    held = [(name, content) for name, content in scope.variables.items() if content is not None]
    if len(held) > MAX_ROWS:
        held = sorted(held, key=lambda each: -each[1].nbytes)[:MAX_ROWS]
    return [_row(name, content, holders) for name, content in held]


def _row(name: str, content: Summary, holders: dict[int, list[str]]) -> tuple[str, ...]:
    others = sharers(name, content, holders)
    shares = f"shares a buffer with {some_names(others)}" if others else ""
    return name, content.type, content.place.label if content.place else "", content.preview, shares


def _others(scope: ScopeState) -> list[str]:
    """Tell in a line or two of the variables that get no row."""
    empty = [name for name, content in scope.variables.items() if content is None]
    held = [content for content in scope.variables.values() if content is not None]
    lines = []
    if len(held) > MAX_ROWS:
        lines.append(
            f"These are the {MAX_ROWS} largest of {len(held):,}, which hold "
            f"{count(held_bytes(held), 'byte')}: print() shows them all"
        )
    if empty:
        lines.append(f"empty: {some_names(empty)}")
    return lines if scope.variables else ["no variables"]


def held_bytes(contents: Iterable[Summary]) -> int:
    """A buffer counts once, however many variables hold it."""
    sizes: dict[int | None, int] = {}
    for each in contents:
        sizes[each.buffer] = max(sizes.get(each.buffer, 0), each.nbytes)
    return sum(sizes.values())


def some_names(names: list[str]) -> str:
    lengths = accumulate(len(name) for name in names[:MAX_NAMES])
    shown = max(1, sum(length <= NAMES_LENGTH for length in lengths))
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more
