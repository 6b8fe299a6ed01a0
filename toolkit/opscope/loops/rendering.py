"""What all renderers share: compute each expression once, for as long as it keeps its value."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from opscope.loops.expressions import Buffer, Expr, Index, Var, index, parts_first, ramp
from opscope.loops.nests import Assign, For, Nest, Statement, Store, statements


class Renderer:
    """A subclass has `compute`, and a method for each kind of statement, as in `emit_for`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._known: dict[Expr, str] = {}
        self._names: dict[Var, str] = {}
        self._count = 0

    def compute(self, expr: Expr) -> str:
        """Write whatever lines an expression needs, and return the text that stands for it."""
        raise NotImplementedError

    def value(self, expr: Expr) -> str:
        for each in parts_first(expr, self._needs_first):
            self._known[each] = self._known.get(each) or self.compute(each)
        return self._known[expr]

    def _needs_first(self, expr: Expr) -> list[Expr]:
        """How a position is best worked out is left to `compute`."""
        is_done = expr in self._known or expr.op in ("load", "index")
        return [] if is_done else expr.parts

    def emit(self, body: Sequence[Statement]) -> None:
        for statement in body:
            if isinstance(statement, Nest):
                self.emit(statement.spelled_out())
            else:
                getattr(self, f"emit_{type(statement).__name__.lower()}")(*statement)
                if isinstance(statement, Assign | Store):
                    self.forget({statement[0]})

    def emit_prefetch(self, element: Expr) -> None:
        """It is only a hint."""

    def forget(self, changed: set[Var | Buffer]) -> None:
        self._known = {x: text for x, text in self._known.items() if changed.isdisjoint(x.free)}

    @contextmanager
    def scope(self, body: Sequence[Statement]) -> Iterator[None]:
        """A block may run never or often. So what it computes is not known after it, and what it
        changes is not known in it either."""
        self.forget({x[0] for x in statements(body) if isinstance(x, Assign | Store | For)})
        known = dict(self._known)
        yield
        self._known = known

    def fresh(self, prefix: str = "v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def name(self, variable: Var) -> str:
        if variable not in self._names:
            taken, name, number = set(self._names.values()), variable.name, 1
            while name in taken:
                name, number = f"{variable.name}_{number}", number + 1
            self._names[variable] = name
        return self._names[variable]


def first_lane(position: Index) -> Index | None:
    """If the lanes of a position are neighbours in memory, return that of the first."""
    lanes = ramp(position.lanes)
    return position - lanes if position.stride(lanes) is index(1) else None
