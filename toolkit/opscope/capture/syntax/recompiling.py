"""Compile a function's source again, in each way that could have made its running code.

A function's bytecode depends on more than its own lines. `np.sum(x)` compiles differently if `np`
was imported in the same piece of text, for example. So only the same way gives the same code.
"""

import __future__

import ast
import contextlib
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from opscope.capture.syntax.bytecode import code_objects
from opscope.capture.syntax.nodes import first_line

_PYTEST = "@pytest_ar"
"""The global through which an `assert` that pytest has rewritten calls pytest."""


class Compilation(NamedTuple):
    tree: ast.Module
    """As it was written, before any tool changed it."""

    codes: list[CodeType]


class _Way(NamedTuple):
    filename: str
    flags: int
    pytest: Any
    """pytest's rewriting module, if the function's asserts went through it."""

    loader: Any


def future_flags(code: CodeType) -> int:
    """Was `from __future__ import annotations` in force? An earlier cell may have said it."""
    return code.co_flags & __future__.annotations.compiler_flag


def compilations(text: str, function: FunctionType) -> Iterator[Compilation]:
    """The likeliest way comes first, and a later one is tried only if it is asked for."""
    code, names = function.__code__, function.__globals__
    has_asserts = any(_PYTEST in each.co_names for each in code_objects(code))
    loader = getattr(names.get("__spec__"), "loader", None)
    way = _Way(code.co_filename, future_flags(code), has_asserts and names.get(_PYTEST), loader)
    for piece in _pieces(text, code.co_firstlineno):
        yield _compiled(piece, None, way)
        # IPython compiles a cell one statement at a time, and marimo its last expression.
        for index in _statements_at(piece, code.co_firstlineno):
            yield _compiled(piece, index, way)
    # An import hook, such as a type checker's, may have added to the code.
    if hasattr(loader, "source_to_code"):
        with contextlib.suppress(SyntaxError):
            module = loader.source_to_code(text.encode(), code.co_filename)  # type: ignore[union-attr]
            yield Compilation(_parsed(text), list(code_objects(module)))


def _pieces(text: str, line: int) -> Iterator[str]:
    """In a marimo file each cell is the body of a `def` or a `with`, and is compiled by itself."""
    yield text
    for index in _statements_at(text, line):
        cell = _parsed(text).body[index]
        if isinstance(cell, ast.FunctionDef | ast.AsyncFunctionDef | ast.With):
            body = [each for each in cell.body if not isinstance(each, ast.Return)] or cell.body
            start, indent = first_line(body[0]) - 1, " " * body[0].col_offset
            lines = text.split("\n")[start : body[-1].end_lineno]
            yield "\n" * start + "\n".join(each.removeprefix(indent) for each in lines)


def _statements_at(text: str, line: int) -> list[int]:
    body = enumerate(_parsed(text).body)
    return [index for index, each in body if first_line(each) <= line <= (each.end_lineno or 0)]


@lru_cache(maxsize=32)
def _parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:
        return ast.Module([], [])


@lru_cache(maxsize=32)
def _compiled(text: str, index: int | None, way: _Way) -> Compilation:
    """Compile the whole text, or only its statement at `index`."""
    try:
        tree = ast.parse(text) if way.pytest else _parsed(text)  # pytest changes the tree
        tree = tree if index is None else ast.Module([tree.body[index]], [])
        if way.pytest:
            config = getattr(way.loader, "config", None)
            way.pytest.rewrite_asserts(tree, text.encode(), way.filename, config)
        flags = way.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        codes = list(code_objects(compile(tree, way.filename, "exec", flags, dont_inherit=True)))
    except SyntaxError:
        codes = []
    return Compilation(_parsed(text), codes)
