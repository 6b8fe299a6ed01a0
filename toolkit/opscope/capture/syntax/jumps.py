"""Turn `break`, `continue` and early `return` into flags, since a program has no jumps.

A jump sets flags, and the statements after it run only if they are clear. A flag is then an
ordinary variable: under a tensor condition it becomes a tensor, like any other.
"""

import ast
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from opscope.capture.syntax.nodes import (
    PREFIX,
    RESULT,
    bodies_of,
    contains,
    standing_for,
    statements,
)

RETURNED = PREFIX + "returned"
RETURNING = PREFIX + "returning"
LOOPS = (ast.For, ast.While)


class _Flags(NamedTuple):
    broke: str
    """The loop must end."""

    skipped: str
    """The rest of this trip must be skipped. In a loop with no `continue` it is the same flag."""


def remove_jumps(body: list[ast.stmt]) -> list[ast.stmt]:
    """Each loop that can end early gets the attribute `broke`, the name of its flag."""
    early = body[:-1] if isinstance(body[-1], ast.Return) else body
    returns_early = contains(early, ast.Return)
    if not returns_early:
        return _Remover().block(early, []) + body[len(early) :]
    if not _always_jumps(body):
        body = [*body, *statements("return None", body[-1])]
    return [
        *statements(f"{RETURNED} = False", body[0]),
        *_Remover().block(body, []),
        *statements(f"return {RETURNING}({RESULT})", body[-1]),
    ]


class _Remover:
    def __init__(self) -> None:
        self.numbers = itertools.count(1)

    def block(self, body: Sequence[Any], loops: list[_Flags]) -> list[Any]:
        done: list[Any] = []
        for position, node in enumerate(body):
            rest = body[position + 1 :]
            if isinstance(node, ast.Return | ast.Break | ast.Continue):
                return done + _set_flags(node, loops)
            open_branch = _only_way_on(node) if isinstance(node, ast.If) and rest else None
            if open_branch is not None:
                open_branch.extend(rest)  # so `if c: return a` and the rest make one plain if
                return done + self.statement(node, loops)
            may_jump = _may_jump([node])
            done += self.statement(node, loops)
            if may_jump and rest:
                return done + self.unless(_skip_flag(loops), rest, loops)
        return done

    def unless(self, flag: str, body: Sequence[Any], loops: list[_Flags]) -> list[Any]:
        return _unless(flag, self.block(body, loops), body[0])

    def statement(self, node: Any, loops: list[_Flags]) -> list[Any]:
        if isinstance(node, LOOPS):
            return self.loop(node, loops)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return [node]
        if isinstance(node, ast.Try) and node.orelse and _may_jump(node.body):
            node.orelse = _unless(_skip_flag(loops), node.orelse, node)
        for part in [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]:
            for field, body in bodies_of(part).items():
                setattr(part, field, self.block(body, loops))
        return [node]

    def loop(self, node: Any, loops: list[_Flags]) -> list[Any]:
        number = next(self.numbers)
        breaks = _own_jumps(node.body, ast.Break) or contains(node.body, ast.Return)
        continues = _own_jumps(node.body, ast.Continue)
        broke = f"{PREFIX}broke{number}"
        flags = _Flags(broke, f"{PREFIX}skipped{number}" if continues else broke)
        node.body = self.block(node.body, [*loops, flags])
        if continues:
            node.body[:0] = statements(f"{flags.skipped} = False", node)
        otherwise, node.orelse = node.orelse, []
        if not breaks:
            return [node, *self.block(otherwise, loops)]
        node.broke = broke
        after = self.unless(broke, otherwise, loops) if otherwise else []
        return [*statements(f"{broke} = False", node), node, *after]


def _unless(flag: str, body: list[Any], at: ast.stmt) -> list[Any]:
    return standing_for("AFTER_JUMP", statements(f"if not {flag}: BODY", at, BODY=body))


def _skip_flag(loops: list[_Flags]) -> str:
    return loops[-1].skipped if loops else RETURNED


def _set_flags(jump: ast.Return | ast.Break | ast.Continue, loops: list[_Flags]) -> list[Any]:
    if isinstance(jump, ast.Continue):
        return statements(f"{loops[-1].skipped} = True", jump)
    if isinstance(jump, ast.Break):
        return statements(f"{' = '.join(dict.fromkeys(loops[-1]))} = True", jump)
    flags = dict.fromkeys([RETURNED, *(flag for each in loops for flag in each)])
    value = jump.value or statements("None", jump)[0].value
    return statements(f"{RESULT} = VALUE\n{' = '.join(flags)} = True", jump, VALUE=value)


def _only_way_on(node: ast.If) -> list[ast.stmt] | None:
    if _always_jumps(node.body):
        return node.orelse
    return node.body if _always_jumps(node.orelse) else None


def _always_jumps(body: Sequence[Any]) -> bool:
    last = body[-1] if body else None
    if isinstance(last, ast.If):
        return _always_jumps(last.body) and _always_jumps(last.orelse)
    if isinstance(last, ast.While):
        is_endless = isinstance(last.test, ast.Constant) and bool(last.test.value)
        return is_endless and not _own_jumps(last.body, ast.Break)
    return isinstance(last, ast.Return | ast.Break | ast.Continue)


def _may_jump(body: Sequence[Any]) -> bool:
    return contains(body, ast.Return) or _own_jumps(body, ast.Break | ast.Continue)


def _own_jumps(nodes: Sequence[Any], kinds: Any) -> bool:
    """Is there such a jump that no loop among these nodes catches?"""

    def inside(node: Any) -> list[Any]:
        return node.orelse if isinstance(node, LOOPS) else list(ast.iter_child_nodes(node))

    return any(isinstance(node, kinds) or _own_jumps(inside(node), kinds) for node in nodes)
