"""Find the syntax tree of a function, in a file or in a notebook cell.

The whole file is parsed. Cutting the function's lines out would trip on a comment at column 0, or
on a lambda in the middle of a line.

The file may have been edited since Python read it. So a tree is trusted only if it compiles to code
that does just what the running code does.
"""

import ast
import copy
import linecache
from collections.abc import Iterator
from types import CodeType, FunctionType

from opscope.capture.syntax.bytecode import behaviour
from opscope.capture.syntax.nodes import FUNCTIONS, first_line
from opscope.capture.syntax.private_names import cell_prefix
from opscope.capture.syntax.recompiling import compilations
from opscope.core.errors import CaptureError

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def find_definition(function: FunctionType) -> Definition:
    """Return a copy of the function's node, which the caller may change."""
    code = function.__code__
    for fresh in (False, True):
        if fresh:  # the module may have been edited and reloaded since its text was cached
            linecache.checkcache(code.co_filename)
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        for node in _definitions(text, function):
            return copy.deepcopy(node)
    if not text:
        raise CaptureError(
            f"There is no source to read for {code.co_name}: it was made by exec, or typed at a "
            "plain Python prompt. Define it in a file or in a notebook cell."
        )
    raise CaptureError(
        f"The source of {code.co_name} has changed since it was imported. Import it again."
    )


def _definitions(text: str, function: FunctionType) -> Iterator[Definition]:
    """Yield the nodes that stand where the function does, and compile to code like its own."""
    running, prefix = function.__code__, cell_prefix(function.__code__)
    name, wanted = running.co_name.removeprefix(prefix), behaviour(running, without=prefix)
    for tree, codes in compilations(text, function):
        nodes = [node for node in ast.walk(tree) if isinstance(node, FUNCTIONS)]
        for node in (each for each in nodes if _starts_at(each, name, running.co_firstlineno)):
            if any(_came_from(code, node) and behaviour(code) == wanted for code in codes):
                yield node


def _starts_at(node: Definition, name: str, line: int) -> bool:
    """Code starts at its first decorator. A tool that takes its own away moves that down."""
    return getattr(node, "name", "<lambda>") == name and first_line(node) <= line <= node.lineno


def _came_from(code: CodeType, node: Definition) -> bool:
    if not _starts_at(node, code.co_name, code.co_firstlineno):
        return False
    if not isinstance(node, ast.Lambda):
        return True
    # A line may hold several lambdas, even one inside another. The instructions of this one lie in
    # its body, and not all of them in the body of an inner one.
    inner = [each for each in ast.walk(node.body) if isinstance(each, ast.Lambda)]
    return _lies_in(code, node.body) and not any(_lies_in(code, each.body) for each in inner)


def _lies_in(code: CodeType, body: ast.expr) -> bool:
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans = [((a or 0, c or 0), (b or 0, d)) for a, b, c, d in code.co_positions() if d]
    return all(start <= first and last <= end for first, last in spans)
