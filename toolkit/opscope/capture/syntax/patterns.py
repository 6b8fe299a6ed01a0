"""Rewrite what the patterns of a `match` statement name. `capture/patterns.py` says why."""

import ast
from collections.abc import Callable
from typing import Any

from opscope.capture.syntax.nodes import expression, statements


class PatternRewriter(ast.NodeTransformer):
    """`holder` is a new variable, and `rewrite` rewrites an expression."""

    def __init__(self, holder: str, rewrite: Callable[[Any], Any]) -> None:
        self.holder, self.rewrite = holder, rewrite
        self.parts: list[Any] = []

    def visit_MatchClass(self, node: ast.MatchClass) -> Any:
        self.generic_visit(node)
        text = f"_ox.class_pattern(KIND, {' '.join(node.kwd_attrs)!r})"
        node.cls = self.named(expression(text, node, KIND=self.rewrite(node.cls)))
        return node

    def visit_MatchValue(self, node: ast.MatchValue) -> Any:
        if isinstance(node.value, ast.Attribute):
            node.value = self.named(self.rewrite(node.value))
        return node

    def visit_MatchSingleton(self, node: ast.MatchSingleton) -> Any:
        kind = self.named(expression(f"_ox.singleton_pattern({node.value})", node))
        return ast.copy_location(ast.MatchClass(kind, [], [], []), node)

    def named(self, part: Any) -> Any:
        self.parts.append(part)
        return expression(f"{self.holder}.p{len(self.parts) - 1}", part)

    def definition(self, at: ast.AST) -> list[Any]:
        parts = {f"PART{number}": part for number, part in enumerate(self.parts)}
        keywords = ", ".join(f"p{number}=lambda: {name}" for number, name in enumerate(parts))
        return statements(f"{self.holder} = _ox.Patterns({keywords})", at, **parts)
