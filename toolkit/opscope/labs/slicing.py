"""Run only as much of a notebook as some names need: a backward slice of its statements.

A notebook is also a scratch pad. What no answer depends on is never run, so it may raise, hang or
wait for input. This is dead code elimination, with Python's statements for ops.
"""

import __future__

import ast
import builtins
import dis
import linecache
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple, NoReturn

from IPython.core.inputtransformer2 import TransformerManager

from opscope.labs.limits import LIBRARIES, NeverEnds, limited

CHECKS = {"check", "check_saved", "progress", "puzzle"}
WRAPPERS = re.compile(r"^%%(time|capture)\b.*|^%time +", re.MULTILINE)
"""Magics that only watch the Python that follows them."""


class Statement(NamedTuple):
    cell: str
    node: ast.stmt
    code: CodeType
    reads: set[str]
    """The global names that it mentions, in the bodies of its functions too."""

    writes: set[str]

    @property
    def only_defines(self) -> bool:
        is_plain = isinstance(self.node, ast.FunctionDef) and not self.node.decorator_list
        return is_plain or isinstance(self.node, ast.Import | ast.ImportFrom)


def statements_of(cell: str, source: str) -> list[Statement]:
    """Split a cell as Jupyter would read it, or raise SyntaxError. `cell` names it in errors."""
    python = TransformerManager().transform_cell(WRAPPERS.sub("", source))  # type: ignore[no-untyped-call]
    linecache.cache[cell] = (len(python), None, python.splitlines(keepends=True), cell)
    # Annotations are left unevaluated, as the newest Pythons leave them.
    flags = __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    found = []
    with warnings.catch_warnings(action="ignore"):
        for node in ast.parse(python, cell).body:
            code = compile(ast.Module([node], []), cell, "exec", flags)
            writes = {*_names(code, "STORE"), *_names(code, "DELETE"), *_assigned_into(node)}
            found.append(Statement(cell, node, code, set(_names(code, "LOAD")), writes))
    return found


def _names(code: CodeType, action: str) -> Iterator[str]:
    is_global = action == "LOAD" or code.co_name == "<module>"  # a class stores names of its own
    kinds = [f"{action}_GLOBAL", *[f"{action}_NAME"] * is_global]
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in kinds)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner, action)


def _assigned_into(node: ast.AST) -> Iterator[str]:
    """Yield `f` for `f.cache = {}`, and `*` for an import that may define anything."""
    match node:
        case ast.Attribute(ast.Name(name), ctx=ast.Store()) | ast.alias("*" as name):
            yield name
        case ast.FunctionDef():
            return
    for child in ast.iter_child_nodes(node):
        yield from _assigned_into(child)


def versions(names: set[str], statements: Sequence[Statement]) -> Iterator[list[Statement]]:
    """Yield what these names need of all the cells, then of ever fewer, if that is different."""
    while statements := _needed_for(names, statements):
        yield statements
        statements = [each for each in statements if each.cell != statements[-1].cell]
    yield []


def _needed_for(names: set[str], statements: Sequence[Statement]) -> list[Statement]:
    """Return the statements that define these names, and all that those depend on."""
    variables = {name for x in statements if not x.only_defines for name in x.writes}
    definitions = [x for x in statements if isinstance(x.node, ast.FunctionDef | ast.ClassDef)]
    effects = []
    for each in statements:
        # `table.append(1)` and `fill(table)` assign nothing. So whatever runs with a variable in
        # reach, itself or through a function that it calls, counts as changing that variable.
        is_harmless = each.only_defines or each.reads & CHECKS
        reach = set() if is_harmless else _closure(each.reads, [(x, x.writes) for x in definitions])
        effects.append((each, each.writes | (reach & variables)))
    needed = _closure({*names, "*"}, effects)
    return [each for each, changed in effects if changed & needed]


def _closure(names: set[str], effects: Sequence[tuple[Statement, set[str]]]) -> set[str]:
    """Add the names in each statement that changes one of these, and so on.

    Those that it writes count too: after `t = table`, a change of `t` is a change of `table`.
    """
    mentions = [(each.reads | each.writes, changed) for each, changed in effects]
    while more := {x for its, changed in mentions if changed & names for x in its} - names:
        names = names | more
    return names


def run(statements: Iterable[Statement]) -> tuple[dict[str, Any], list[str]]:
    """Return the names that they define, and a line for each statement that failed."""
    namespace, failures = {"__name__": "__main__", "__builtins__": _builtins()}, []
    for each in statements:
        where = f"`{linecache.getline(each.cell, each.node.lineno).strip():.80}` in {each.cell}"
        try:
            limited(exec)(each.code, namespace)
        except NeverEnds:
            failures.append(f"{where} did not end, and was stopped.")
        except (Exception, SystemExit) as error:
            failures.append(f"{where} raised {type(error).__name__}: {error!s:.200}")
    return namespace, failures


def _builtins() -> dict[str, Any]:
    """Be the same in a student's kernel as in the grader's. This is no sandbox."""

    def only_libraries(name: str, *arguments: Any, **keywords: Any) -> Any:
        if name.partition(".")[0] not in LIBRARIES:
            raise ImportError(f"Grading has Python's own modules, NumPy and opscope, not {name}.")
        return __import__(name, *arguments, **keywords)

    def nobody(*arguments: Any) -> NoReturn:
        raise EOFError("Nobody is there to type while a file is graded.")

    ours = {"__import__": only_libraries, "display": print, "exit": sys.exit, "quit": sys.exit}
    return vars(builtins) | ours | {"input": nobody, "breakpoint": nobody}
