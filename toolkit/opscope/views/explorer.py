"""Type a name, and see a real lookup climb the tree of scopes and take its locks."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import traitlets
from IPython.core.getipython import get_ipython

from opscope.core.errors import InvalidArgumentError, InvalidTypeError, did_you_mean
from opscope.core.events import Event, collect, unheard
from opscope.scope.scope import Scope
from opscope.scope.snapshot import summarize
from opscope.views import assets, markup, theme
from opscope.views.markup import aside, badge, tag, text
from opscope.views.scopes import scope_title, some_names
from opscope.views.widget import Widget

METHODS = ("find_var", "find_var_lock_free", "find_local_var")


class ScopeExplorer(Widget):
    """A widget that shows how a name is found in a tree of scopes.

    `name` is looked up from the scope that is called `start`, with `method`. All are traits.

    At first the lookup starts in the deepest scope under the one that is given.
    """

    _esm = assets.module("explorer.js", "slot.js")
    _css = assets.read("base.css", "controls.css")
    _choices = traitlets.Dict().tag(sync=True)
    _html = traitlets.Unicode().tag(sync=True)

    name = traitlets.Unicode().tag(sync=True)
    start = traitlets.Unicode().tag(sync=True)
    method = traitlets.Unicode(METHODS[0]).tag(sync=True)

    _shell: Any = None

    def __init__(self, scope: Scope, name: str = "", **traits: Any) -> None:
        if not isinstance(scope, Scope):
            raise InvalidTypeError(
                f"A ScopeExplorer needs a scope, such as exe.scope, not a {type(scope).__name__}."
            )
        self._ancestry = _upwards(scope)
        self._scopes = self._survey()
        self.events: list[Event] = []
        """The locks and lookups of the latest search."""

        super().__init__(name=name, **({"start": self._deepest()} | traits))
        self._start = self._scopes[self.start]
        self.observe(lambda change: self._catch_up(), ["name", "method"])
        self.observe(self._move_start, "start")
        self._catch_up()
        # A scope tells nobody when its kids change. In a notebook, it is a cell that changes them.
        self._shell = get_ipython()
        if self._shell:
            self._shell.events.register("post_run_cell", self._catch_up)

    def close(self) -> None:
        if self._shell:
            self._shell.events.unregister("post_run_cell", self._catch_up)
            self._shell = None
        super().close()

    @traitlets.validate("start", "method")
    def _one_of_the_choices(self, proposal: Any) -> str:
        trait, value = proposal["trait"].name, str(proposal["value"])
        choices = list(self._survey() if trait == "start" else METHODS)
        if value not in choices:
            raise InvalidArgumentError(
                f"{trait} is one of {some_names(choices)}, not {value!r}."
                + did_you_mean(value, choices)
            )
        return value

    def _move_start(self, change: Any) -> None:
        self._start = self._survey()[self.start]
        self._catch_up()

    def _catch_up(self, cell: object = None) -> None:
        """Show the tree as it is now. The start keeps its scope, unless that was deleted."""
        self._scopes = self._survey()
        labels = {scope: label for label, scope in self._scopes.items()}
        with self.hold_sync():
            self._choices = {"start": list(self._scopes), "method": list(METHODS)}
            self.start = labels.get(self._start) or self._deepest()
            self._start = self._scopes[self.start]
            self._look_up()

    def _survey(self) -> dict[str, Scope]:
        with unheard():
            return _labelled(self._walk(self._ancestry[-1]))

    def _deepest(self) -> str:
        paths = {label: _upwards(scope) for label, scope in self._scopes.items()}
        given = next(scope for scope in self._ancestry if scope in self._scopes.values())
        return max((x for x in paths if given in paths[x]), key=lambda label: len(paths[label]))

    def _look_up(self) -> None:
        start = self._start
        with collect() as self.events:
            found = getattr(start, self.method)(self.name) if self.name else None
        # Each scope on the way up takes its lock, if it takes one, and then looks.
        steps: dict[Scope, list[str]] = {}
        climb = _upwards(start)
        for number, event in enumerate(self.events, 1):
            hue = theme.GREEN if event.facts.get("found") else theme.RED
            mark = badge(f"{number} {event.kind}", theme.AMBER if event.kind == "lock" else hue)
            steps.setdefault(climb[0], []).append(tag("div", f"{mark} {text(event.reason)}"))
            climb = climb[1:] if event.kind == "lookup" else climb
        self._verdict = self._outcome(found, list(steps))
        with unheard():  # drawing takes locks too, which are no part of the lookup
            tree = self._box(self._ancestry[-1], steps)
        self._html = tag("div", tag("b", text(self._verdict)) + tree, markup.MONO)

    def _outcome(self, found: Any, visited: list[Scope]) -> str:
        if not self.name:
            return "Type a name to look it up."
        call = f"{self.method}({self.name!r}) from scope {self.start}"
        if found is None:
            climbs = self.method != "find_local_var"
            return (
                f"{call} gives None: it never looks {'down or sideways' if climbs else 'further'}."
            )
        content = "it is empty" if found.value is None else f"it holds {summarize(found.value)}"
        return f"{call} finds it in scope {visited[-1].name}: {content}."

    def _box(self, scope: Scope, steps: dict[Scope, list[str]]) -> str:
        names = sorted(scope.local_vars(), key=lambda name: name != self.name)
        title = scope_title(scope.name)
        if scope is self._start:
            title += " " + badge("starts here", theme.BLUE)
        parts = [tag("div", title), aside(f"variables: {some_names(names) or 'none'}")]
        parts += [*steps.get(scope, []), *(self._box(kid, steps) for kid in self._kids(scope))]
        look = f"border:2px solid {theme.BLUE}" if scope in steps else "border-style:dashed"
        return tag("div", "".join(parts), f"{markup.BOX};{look}")

    def _kids(self, scope: Scope) -> list[Scope]:
        """A parent never hears of a temporary scope, but the one that was given must show."""
        given = (each for each in self._ancestry if each.parent is scope)
        return list(dict.fromkeys([*scope.kids, *given]))

    def _walk(self, scope: Scope) -> Iterator[Scope]:
        yield scope
        for kid in self._kids(scope):
            yield from self._walk(kid)

    def static_forms(self) -> dict[str, str]:
        self._catch_up()
        return {"text/plain": repr(self), "text/html": markup.page(self._html)}

    def __repr__(self) -> str:
        return "\n".join([self._verdict, *(f"  {event.reason}" for event in self.events)])


def _upwards(scope: Scope) -> list[Scope]:
    return [scope, *(_upwards(scope.parent) if scope.parent else [])]


def _labelled(scopes: Iterator[Scope]) -> dict[str, Scope]:
    """Two scopes may have one name. The second is then `name (2)`."""
    seen: Counter[str] = Counter()
    labels = {}
    for scope in scopes:
        seen[scope.name] += 1
        labels[scope.name + (f" ({seen[scope.name]})" if seen[scope.name] > 1 else "")] = scope
    return labels
