"""Small questions about syntax trees, and a way to write new nodes as text."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

from opscope.core.source import GENERATED_PREFIX

PREFIX = GENERATED_PREFIX
"""Starts the name of each variable and function that the rewrite adds."""

RESULT = PREFIX + "result"

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_BINDING_A_NAME = (
    ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs,
    ast.MatchStar,
)  # fmt: skip


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield these nodes and those inside them, but not the insides of functions and classes."""
    for node in nodes:
        yield node
        if not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            yield from own_nodes(ast.iter_child_nodes(node))


def contains(nodes: Iterable[ast.AST], kinds: Any) -> bool:
    return any(isinstance(node, kinds) for node in own_nodes(nodes))


def bodies_of(node: ast.AST) -> dict[str, list[Any]]:
    """Return a node's lists of statements, by their fields. A lambda's `body` is no such list."""
    fields = {name: getattr(node, name, None) for name in ("body", "orelse", "finalbody")}
    return {name: body for name, body in fields.items() if isinstance(body, list)}


def first_line(node: ast.stmt | ast.expr) -> int:
    """The `lineno` of a function or a class leaves out its decorators."""
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])


def bound_names(nodes: Iterable[ast.AST]) -> list[str]:
    """Return the names that these statements bind or delete in their function, in order."""
    everything = list(own_nodes(nodes))
    loops = [node.target for node in everything if isinstance(node, ast.comprehension)]
    private = {id(node) for node in own_nodes(loops)}
    names: list[str | None] = []
    for node in everything:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load) and id(node) not in private:
                names.append(node.id)
        elif isinstance(node, ast.alias):
            names.append(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchMapping):
            names.append(node.rest)
        elif isinstance(node, _BINDING_A_NAME):
            names.append(node.name)
    return list(dict.fromkeys(name for name in names if name))


def declared(nodes: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> list[str]:
    return [name for node in own_nodes(nodes) if isinstance(node, kind) for name in node.names]


def statements(text: str, at: ast.AST, **parts: Any) -> list[Any]:
    """Parse the text, with `parts` in place of their names, as if it stood at a node's line.

    A list of statements replaces a statement that is only such a name.
    """
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if "lineno" in node._attributes:
            node.lineno = node.end_lineno = at.lineno  # type: ignore[attr-defined]
            node.col_offset = node.end_col_offset = at.col_offset  # type: ignore[attr-defined]
    body: list[Any] = _Filler(parts).visit(tree).body
    return body


def expression(text: str, at: ast.AST, **parts: Any) -> Any:
    return statements(f"({text})", at, **parts)[0].value


def standing_for(purpose: str, ifs: list[Any]) -> list[Any]:
    """Mark `if` statements that the user did not write with a name from `capture/purposes.py`."""
    for node in ifs:
        node.purpose = purpose
    return ifs


class _Filler(ast.NodeTransformer):
    def __init__(self, parts: dict[str, Any]) -> None:
        self.parts = parts

    def visit_Name(self, node: ast.Name) -> Any:
        return self.parts.get(node.id, node)

    def visit_Expr(self, node: ast.Expr) -> Any:
        part = self.parts.get(getattr(node.value, "id", ""))
        if isinstance(part, list):
            return part or ast.copy_location(ast.Pass(), node)
        return self.generic_visit(node)
