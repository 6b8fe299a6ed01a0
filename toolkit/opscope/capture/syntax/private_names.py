"""Private names, which the running code spells differently from its source.

Inside a class, Python reads `self.__x` as `self._Owner__x`. In a cell of a marimo notebook, the
global `_x` becomes `_cell_<id>_x`, so that no other cell can see it.
"""

import ast
import dis
import itertools
import linecache
import re
from types import CodeType

from opscope.capture.syntax.bytecode import code_objects

_CELL_PREFIX = re.compile(r"_cell_[^_.]+(?=_)")
_USES_A_GLOBAL = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME")


def mangle_attributes(node: ast.AST, original: CodeType) -> None:
    """The rewritten function stands outside the original's class, so Python will not do this."""
    path = itertools.pairwise(original.co_qualname.split("."))
    classes = [owner for owner, inner in path if "<" not in owner and inner != "<locals>"]
    for each in ast.walk(node) if classes else ():
        if isinstance(each, ast.Attribute) and each.attr[:2] == "__" and each.attr[-2:] != "__":
            each.attr = f"_{classes[-1].lstrip('_')}{each.attr}"


def cell_prefix(code: CodeType) -> str:
    """Return what marimo put before this code's private names, or nothing.

    Anyone may call a variable `_cell_size_x`. But then the prefix is in their source too.
    """
    for name in (code.co_qualname, *_names_in(code)):
        found = _CELL_PREFIX.match(name)
        if found and found[0] not in "".join(linecache.getlines(code.co_filename)):
            return found[0]
    return ""


def cell_spellings(original: CodeType) -> dict[str, str]:
    """Map each global that marimo renamed in this code from its written name to its real one."""
    prefix = cell_prefix(original)
    renamed = (name for name in _names_in(original) if prefix and name.startswith(prefix))
    return {name.removeprefix(prefix): name for name in renamed}


def rename_globals(tree: ast.AST, compiled: CodeType, spellings: dict[str, str]) -> None:
    """A local may have a global's name. What the tree compiled to says which is meant where."""
    steps = (step for code in code_objects(compiled) for step in dis.get_instructions(code))
    uses = {(step.argval, step.positions) for step in steps if step.opname in _USES_A_GLOBAL}
    for node in ast.walk(tree):
        if isinstance(node, ast.Global):
            node.names = [spellings.get(name, name) for name in node.names]
        elif isinstance(node, ast.Name) and node.id in spellings:
            at = dis.Positions(node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)
            if (node.id, at) in uses:
                node.id = spellings[node.id]


def _names_in(code: CodeType) -> list[str]:
    return [name for each in code_objects(code) for name in each.co_names]
