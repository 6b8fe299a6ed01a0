"""Rewrite expressions, so that capture sees calls, outside values and short-circuit logic."""

import ast
from collections.abc import Callable
from typing import Any

from opscope.capture.syntax.jumps import RETURNING
from opscope.capture.syntax.nodes import COMPREHENSIONS, bound_names, contains, expression

# These would mean something else inside a lambda, so an expression that holds one is not made lazy.
_PINNED = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)

# A handle cannot make these give a tensor, as it can with `<`.
_NOT_OVERLOADABLE = (ast.Is, ast.IsNot, ast.In, ast.NotIn)

COMPARISONS = {
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in",
}  # fmt: skip


class ExpressionRewriter(ast.NodeTransformer):
    """`is_fixed` tells the outside names that need no watching: modules and built-ins."""

    def __init__(self, is_fixed: Callable[[str], bool], is_library: Callable[[str], bool]) -> None:
        self.is_fixed, self.is_library = is_fixed, is_library
        self.scopes: list[set[str]] = []
        self.first_arguments: list[str] = []

    def is_outer(self, name: str) -> bool:
        return not any(name in scope for scope in self.scopes)

    def visit_Name(self, node: ast.Name) -> Any:
        if isinstance(node.ctx, ast.Load) and self.is_outer(node.id) and not self.is_fixed(node.id):
            return expression("_ox.outer(lambda: NAME)", node, NAME=node)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if not isinstance(node.ctx, ast.Load):
            return self.store(node, self.visit(node.value))
        if self.in_library(node):
            return node
        owner = self.visit(node.value)
        return expression(f"_ox.attribute(OWNER, {node.attr!r})", node, OWNER=owner)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        node.slice = self.visit(node.slice)
        if not isinstance(node.ctx, ast.Load):
            return self.store(node, self.only_for("update", node.value))
        node.value = expression("_ox.indexed(OWNER)", node, OWNER=self.visit(node.value))
        return node

    def store(self, node: ast.Attribute | ast.Subscript, owner: Any) -> Any:
        node.value = expression("_ox.target(OWNER)", node, OWNER=owner)
        return node

    def only_for(self, purpose: str, node: Any) -> Any:
        """Rewrite the read of something that is about to be changed, and not looked at."""
        if isinstance(node, ast.Name) and self.is_outer(node.id) and not self.is_fixed(node.id):
            return expression(f"_ox.outer(lambda: {node.id}, {purpose!r})", node)
        if isinstance(node, ast.Attribute) and purpose == "append" and not self.in_library(node):
            text = f"_ox.attribute(OWNER, {node.attr!r}, {purpose!r})"
            return expression(text, node, OWNER=self.visit(node.value))
        return self.visit(node)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        return expression("_ox.text(X)", node, X=self.fields_of(node))

    def fields_of(self, node: ast.JoinedStr) -> Any:
        for field in [each for each in node.values if isinstance(each, ast.FormattedValue)]:
            field.value = self.visit(field.value)
            if isinstance(field.format_spec, ast.JoinedStr):
                self.fields_of(field.format_spec)
        return node

    def visit_TemplateStr(self, node: Any) -> Any:
        for field in [each for each in node.values if not isinstance(each, ast.Constant)]:
            field.value = self.visit(field.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        if isinstance(node.op, ast.Mod) and isinstance(getattr(node.left, "value", None), str):
            return expression("_ox.percent(FORM, X)", node, FORM=node.left, X=node.right)
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        callee = node.func
        if isinstance(callee, ast.Name) and callee.id == RETURNING:
            return expression("_ox.returning(X)", node, X=node.args[0])
        if isinstance(callee, ast.Name) and callee.id == "super" and not node.args:
            # Inside one of the new block functions, super() would not find its arguments.
            return expression(f"super(__class__, {self.first_arguments[-1]})", node)
        if _is_used_up_at_once(node) and self.is_outer(callee.id):  # type: ignore[attr-defined]
            source: Any = node.args[0]
            node.args[0] = ast.copy_location(ast.ListComp(source.elt, source.generators), source)
        if isinstance(callee, ast.Name) and callee.id == "bool" and len(node.args) == 1:
            node.func = expression("_ox.call(CALLEE)", node, CALLEE=self.visit(callee))
            node.args = [self.condition(node.args[0])]
            return node
        if isinstance(callee, ast.Attribute) and not self.in_library(callee):
            grows = callee.attr in ("append", "extend")
            owner = self.only_for("append", callee.value) if grows else self.visit(callee.value)
            node.func = expression(f"_ox.call(OWNER, {callee.attr!r})", node, OWNER=owner)
        else:
            node.func = expression("_ox.call(CALLEE)", node, CALLEE=self.visit(callee))
        node.args = [self.visit(each) for each in node.args]
        node.keywords = [self.visit(each) for each in node.keywords]
        return node

    def in_library(self, node: Any) -> bool:
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and self.is_outer(node.id) and self.is_library(node.id)

    def condition(self, node: Any) -> Any:
        """In a condition only truth matters, so the dtypes in `a and b` need not agree."""
        if isinstance(node, ast.BoolOp):
            return self.logic(node, lambda x: expression("_ox.truth(X)", x, X=self.condition(x)))
        return self.visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        return self.logic(node, self.visit)

    def logic(self, node: ast.BoolOp, rewrite: Callable[[Any], Any]) -> Any:
        if contains(node.values[1:], _PINNED):
            return self.generic_visit(node)
        *earlier, result = map(rewrite, node.values)
        name = "and_" if isinstance(node.op, ast.And) else "or_"
        for first in reversed(earlier):
            result = expression(f"_ox.{name}(FIRST, lambda: REST)", node, FIRST=first, REST=result)
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return expression("_ox.not_(X)", node, X=self.condition(node.operand))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if contains([node.body, node.orelse], _PINNED):
            return self.generic_visit(node)
        test, a, b = self.condition(node.test), self.visit(node.body), self.visit(node.orelse)
        return expression("_ox.choose(TEST, lambda: A, lambda: B)", node, TEST=test, A=a, B=b)

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        is_plain = len(node.ops) == 1 and not isinstance(node.ops[0], _NOT_OVERLOADABLE)
        if is_plain or contains(node.comparators, _PINNED):
            return node
        call = expression("_ox.compare(FIRST)", node, FIRST=node.left)
        for operator, other in zip(node.ops, node.comparators, strict=True):
            pair = expression(f"{COMPARISONS[type(operator)]!r}, lambda: X", node, X=other)
            call.args += pair.elts
        return call

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        node.args = self.visit(node.args)
        self.scopes.append({*parameter_names(node.args), *bound_names([node.body])})
        node.body = self.visit(node.body)
        self.scopes.pop()
        return node

    def visit_arg(self, node: ast.arg) -> Any:
        """An annotation stays as it was written, so Python evaluates it if and when it would."""
        return node

    def visit_TypeAlias(self, node: ast.stmt) -> Any:
        """`type Row = ...` is evaluated only if someone asks, like an annotation."""
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        return node

    def generic_visit(self, node: Any) -> Any:
        """Containers that are made here are the function's own, and it may change them."""
        if isinstance(node, COMPREHENSIONS):
            # A lambda inside would see its own loop variable, where Python shows it the last.
            may_be_loops = not contains([node], (*_PINNED, ast.Lambda))
            first = node.generators[0]
            source, first.iter = self.visit(first.iter), ast.Constant(None)
            self.scopes.append(set(bound_names(each.target for each in node.generators)))
            super().generic_visit(node)
            self.scopes.pop()
            first.iter = source
            if isinstance(node, ast.ListComp) and may_be_loops:
                return _as_loops(node)
        else:
            super().generic_visit(node)
        is_container = isinstance(node, (ast.List, ast.Dict, ast.Set, *COMPREHENSIONS))
        if is_container and isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return expression("_ox.new(X)", node, X=node)
        return node


def _is_used_up_at_once(call: ast.Call) -> bool:
    """In `sum(... for ...)` a list does as well, and a tensor may decide its length."""
    takes_all = getattr(call.func, "id", "") in ("sum", "min", "max", "list", "tuple")
    return takes_all and bool(call.args) and isinstance(call.args[0], ast.GeneratorExp)


def _as_loops(node: ast.ListComp) -> Any:
    """Spell a comprehension as `for` and `if`, so that a tensor may decide its course."""
    if isinstance(node.elt, ast.Starred):  # `[*row for row in rows]` has one more loop
        body = expression("_ox.for_(ITEMS, '', _ox_append)", node, ITEMS=node.elt.value)
    else:
        body = expression("_ox_append(ITEM)", node, ITEM=node.elt)
    for each in reversed(node.generators):
        for test in reversed(each.ifs):
            body = expression("_ox.if_(TEST, '', lambda: BODY)", node, TEST=test, BODY=body)
        name = each.target.id if isinstance(each.target, ast.Name) else "_ox_item"
        if name == "_ox_item":  # a lambda cannot unpack its argument, and a comprehension can
            unpacking = "[BODY for TARGET in [_ox_item]]"
            body = expression(unpacking, node, BODY=body, TARGET=each.target)
        loop = f"_ox.for_(ITEMS, '', lambda {name}: BODY)"
        body = expression(loop, node, ITEMS=each.iter, BODY=body)
    return expression("_ox.built(lambda _ox_append: BODY)", node, BODY=body)


def parameter_names(arguments: ast.arguments) -> list[str]:
    every = [
        *arguments.posonlyargs,
        *arguments.args,
        arguments.vararg,
        *arguments.kwonlyargs,
        arguments.kwarg,
    ]
    return [each.arg for each in every if each is not None]
