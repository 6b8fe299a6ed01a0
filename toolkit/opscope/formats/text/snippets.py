"""The part of the user's Python that is saved with an op: its function, and nothing around that.

A saved program is passed on, and the rest of the file that it was captured from may be private.

>>> lines = ["key = 'secret'\\n", "class Net:\\n", "  def run(self, x):\\n", "    return -x\\n"]
>>> Snippets().around(SourceLine("run", 4, lines))
Snippet(function='run', first=3, lines=('def run(self, x):', '  return -x'))
"""

import ast
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from opscope.core.source import SourceLine


class Snippet(NamedTuple):
    function: str
    first: int
    """The number of its first line in the file."""

    lines: tuple[str, ...]
    """Moved to the left margin, so that a method parses without its class."""


class Snippets:
    """Parses each file once. A file is told by the identity of its list of lines."""

    def __init__(self) -> None:
        self._functions: dict[int, dict[str, list[Snippet]]] = {}

    def around(self, source: SourceLine) -> Snippet:
        """Of a lambda, or of a file that does not parse, only the line itself is taken."""
        if id(source.lines) not in self._functions:
            self._functions[id(source.lines)] = _functions_in(source.lines)
        for each in self._functions[id(source.lines)].get(source.function, ()):
            if each.first <= source.number < each.first + len(each.lines):
                return each
        if source.text:
            return Snippet(source.function, source.number, (source.text,))
        return Snippet(source.function, 1, ())


def _functions_in(lines: Sequence[str]) -> dict[str, list[Snippet]]:
    """Return them by name. One that is inside another comes before it."""
    found = defaultdict(list)
    for name, first, last in reversed(function_spans(lines)):
        if own := [line.rstrip() for line in lines[first - 1 : last]]:
            margin = own[0].removesuffix(own[0].lstrip())
            found[name].append(Snippet(name, first, tuple(x.removeprefix(margin) for x in own)))
    return found


def function_spans(lines: Sequence[str]) -> list[tuple[str, int, int]]:
    """Return the name, the first line and the last line of each function, outer ones first.

    A cell with magics has none, since it does not parse. Nor may a file that was edited since.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # Python has given its own already
            tree = ast.parse("\n".join(line.rstrip() for line in lines))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    return [
        (node.name, min(each.lineno for each in (node, *node.decorator_list)), node.end_lineno)
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.end_lineno
    ]
