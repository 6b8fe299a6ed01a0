"""Rewrite statements. Each block of `if`, `while` and `for` becomes a function.

The blocks declare what they assign as `nonlocal`. So the user's variables stay where they were, and
`runtime` can read and set them through the closures.
"""

import ast
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opscope.capture.syntax.expressions import ExpressionRewriter, parameter_names
from opscope.capture.syntax.jumps import remove_jumps
from opscope.capture.syntax.nodes import (
    PREFIX,
    bodies_of,
    bound_names,
    contains,
    declared,
    expression,
    own_nodes,
    standing_for,
    statements,
)
from opscope.capture.syntax.patterns import PatternRewriter

IN_PLACE = {
    ast.Add: "+=", ast.Sub: "-=", ast.Mult: "*=", ast.Div: "/=", ast.FloorDiv: "//=",
    ast.Mod: "%=", ast.Pow: "**=", ast.MatMult: "@=", ast.BitAnd: "&=", ast.BitOr: "|=",
    ast.BitXor: "^=", ast.LShift: "<<=", ast.RShift: ">>=",
}  # fmt: skip


class _Function(NamedTuple):
    globals: list[str]
    nonlocals: list[str]
    is_generator: bool
    """A `yield` cannot move into a block function, so a generator keeps Python's control flow."""


class Rewriter(ExpressionRewriter):
    def __init__(self, is_fixed: Callable[[str], bool], is_library: Callable[[str], bool]) -> None:
        super().__init__(is_fixed, is_library)
        self.functions: list[_Function] = []
        self.numbers = itertools.count(1)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.args = self.visit(node.args)
        node.decorator_list = [self.visit(each) for each in node.decorator_list]
        is_generator = contains(node.body, ast.Yield | ast.YieldFrom)
        function = _Function(
            declared(node.body, ast.Global), declared(node.body, ast.Nonlocal), is_generator
        )
        body = node.body if is_generator else remove_jumps(node.body)
        self.functions.append(function)
        parameters, assigned = parameter_names(node.args), self.own(bound_names(body))
        self.scopes.append({*parameters, *assigned})
        self.first_arguments.append(parameters[0] if parameters else "None")
        # `y: object` makes y a local variable without setting it, so a block can call it nonlocal.
        plain = bound_names(each for each in body if _binds_in_place(each))
        unbound = [x for x in assigned if x not in (*parameters, *plain)]
        inner = [x for each in ast.walk(node) if isinstance(each, ast.Nonlocal) for x in each.names]
        shared = [name for name in dict.fromkeys(inner) if name in self.scopes[-1]]
        node.body = [
            *statements("\n".join(f"{name}: object" for name in unbound), node),
            *self.declarations(node, []),
            *statements("\n".join(f"_ox.own(lambda: {name})" for name in shared), node),
            *self.block(body),
        ] or statements("pass", node)
        for stack in (self.functions, self.scopes, self.first_arguments):
            del stack[-1]
        return node

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> Any:
        return node

    def own(self, names: Sequence[str]) -> list[str]:
        function = self.functions[-1]
        return [name for name in names if name not in (*function.globals, *function.nonlocals)]

    def declarations(self, at: ast.AST, names: Sequence[str]) -> list[Any]:
        function = self.functions[-1]
        groups = {"global": function.globals, "nonlocal": [*function.nonlocals, *names]}
        lines = (f"{word} {', '.join(names)}" for word, names in groups.items() if names)
        return statements("\n".join(lines), at)

    def block(self, body: Sequence[Any]) -> list[Any]:
        return [new for node in body for new in self.statement(node)]

    def statement(self, node: Any) -> list[Any]:
        """Around an assignment: note a write to an outer variable, and name the new values."""
        bound = _assigned_by(node)
        own = self.own(bound)
        others = [name for name in bound if name not in own]
        before = [f"_ox.before_rebinding(lambda: {name})" for name in others]
        after = [f"_ox.rebound(lambda: {name})" for name in others]
        if named := [f"{name}={name}" for name in own if not name.startswith(PREFIX)]:
            after.append(f"_ox.named({', '.join(named)})")
        result = self.visit(node)
        itself = result if isinstance(result, list) else [result]
        return statements("\n".join(before), node) + itself + statements("\n".join(after), node)

    def define(self, role: str, at: ast.AST, body: list[Any], parameter: str = "") -> Any:
        names = self.own(bound_names(body))
        inside = [*self.declarations(at, names), *self.block(body)]
        return statements(f"def {PREFIX}{role}({parameter}): BODY", at, BODY=inside)[0]

    def assigned(self, *parts: Sequence[Any]) -> str:
        return repr(" ".join(self.own(bound_names(node for part in parts for node in part))))

    def visit_If(self, node: ast.If) -> Any:
        if self.functions[-1].is_generator:
            return self.generic_visit(node)
        names, number = self.assigned(node.body, node.orelse), next(self.numbers)
        roles = [(f"then{number}", node.body), (f"else{number}", node.orelse)]
        blocks = [self.define(role, node, body) for role, body in roles if body]
        why = f", why=_ox.{node.purpose}" if hasattr(node, "purpose") else ""
        call = f"_ox.if_(TEST, {names}, {', '.join(each.name for each in blocks)}{why})"
        return [*blocks, *statements(call, node, TEST=self.condition(node.test))]

    def visit_While(self, node: ast.While) -> Any:
        if self.functions[-1].is_generator:
            return self.generic_visit(node)
        names, number = self.assigned([node.test], node.body), next(self.numbers)
        test = self.define(f"test{number}", node, [])
        test.body = [
            *self.declarations(node, self.own(bound_names([node.test]))),
            *statements("return TEST", node, TEST=self.condition(node.test)),
        ]
        body = self.define(f"body{number}", node, node.body)
        call = f"_ox.while_({test.name}, {names}, {body.name}{_broke(node)})"
        return [test, body, *statements(call, node)]

    def visit_For(self, node: ast.For) -> Any:
        if self.functions[-1].is_generator:
            return self.generic_visit(node)
        names, item = self.assigned([node.target], node.body), f"{PREFIX}item"
        start = statements(f"TARGET = {item}", node, TARGET=node.target)
        self.scopes.append({item})
        body = self.define(f"body{next(self.numbers)}", node, start + node.body, item)
        self.scopes.pop()
        call = f"_ox.for_(ITEMS, {names}, {body.name}{_broke(node)})"
        return [body, *statements(call, node, ITEMS=self.visit(node.iter))]

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if not isinstance(node.target, ast.Name):
            return self.generic_visit(node)
        name, operator = node.target.id, IN_PLACE[type(node.op)]
        old = self.only_for("update", expression(name, node))
        text = f"{name} = _ox.update(OLD, {operator!r}, VALUE)"
        return statements(text, node, OLD=old, VALUE=self.visit(node.value))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        """Python forbids annotating a nonlocal."""
        if node.value is None:
            return statements("pass", node)
        target, value = self.visit(node.target), self.visit(node.value)
        return statements("TARGET = VALUE", node, TARGET=target, VALUE=value)

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> Any:
        return statements("pass", node)  # each function gets them all, at its top

    def visit_Nonlocal(self, node: ast.Nonlocal) -> Any:
        return self.visit_Global(node)

    def visit_Assert(self, node: ast.Assert) -> Any:
        text = f"if not TEST: raise AssertionError({'MESSAGE' if node.msg else ''})"
        checks = statements(text * __debug__, node, TEST=node.test, MESSAGE=node.msg)
        return self.block(standing_for("ASSERT", checks))

    def visit_Raise(self, node: ast.Raise) -> Any:
        self.generic_visit(node)
        node.exc = node.exc and expression("_ox.raised(ERROR)", node, ERROR=node.exc)
        return node

    def visit_Try(self, node: ast.Try) -> Any:
        self.generic_visit(node)
        if node.handlers and not self.functions[-1].is_generator:
            kinds = [each.type or expression("BaseException", node) for each in node.handlers]
            caught = ast.copy_location(ast.Tuple(kinds, ast.Load()), node)
            text = "with _ox.trying(lambda: KINDS): BODY"
            node.body = statements(text, node, KINDS=caught, BODY=node.body)
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        """`from config import rate` reads an attribute of the module."""
        module = f"__import__({node.module or ''!r}, globals(), None, ['_'], {node.level})"
        reads = [f"{x.asname or x.name} = _ox.attribute({module}, {x.name!r})" for x in node.names]
        return [node, *statements("\n".join(reads), node)]

    def visit_Match(self, node: ast.Match) -> Any:
        patterns = PatternRewriter(f"{PREFIX}patterns{next(self.numbers)}", self.visit)
        self.generic_visit(node)
        for case in node.cases:
            case.pattern = patterns.visit(case.pattern)
        return [*patterns.definition(node), node]

    def visit_match_case(self, node: ast.match_case) -> Any:
        node.guard, node.body = node.guard and self.visit(node.guard), self.block(node.body)
        return node

    def generic_visit(self, node: Any) -> Any:
        """The statements inside `with`, `try` and the like are rewritten as blocks too."""
        bodies = bodies_of(node)
        for field in bodies:
            setattr(node, field, [])
        result = super().generic_visit(node)
        for field, body in bodies.items():
            setattr(node, field, self.block(body))
        if isinstance(node, ast.ExceptHandler):
            node.body[:0] = statements("_ox.caught()", node)
        return result


def _is_only_an_annotation(node: ast.AST) -> bool:
    return isinstance(node, ast.AnnAssign) and node.value is None


def _binds_in_place(node: ast.stmt) -> bool:
    """Will it still bind its names in the function itself? Blocks move, and annotations go."""
    moves = contains([node], ast.If | ast.For | ast.While)
    return not moves and not any(map(_is_only_an_annotation, own_nodes([node])))


def _assigned_by(node: Any) -> list[str]:
    """Return the names that surely have a new value after this statement."""
    is_assignment = isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign)
    if not is_assignment or _is_only_an_annotation(node):
        return []
    return bound_names(node.targets if isinstance(node, ast.Assign) else [node.target])


def _broke(loop: ast.For | ast.While) -> str:
    return f", lambda: {loop.broke}" if hasattr(loop, "broke") else ""
