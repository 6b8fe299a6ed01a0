"""Do two code objects do the same? Comments, blank lines and docstrings make no difference."""

import dis
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any

# The other flags say where a function stands, which does not change what it does.
_KIND = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE


def code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield this code, and that of every function and class inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


def behaviour(code: CodeType, without: str = "") -> list[Any]:
    """Return all that decides what the code does. `without` is left out of every name."""
    counts = code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount
    steps = list(dis.get_instructions(code))
    # A class stores the number of its first line, which a new comment above it would change.
    kept = [a for a, b in itertools.pairwise(steps) if b.argval != "__firstlineno__"] + steps[-1:]
    done = [(step.opname, _operand(step, code, without)) for step in kept]
    variables = code.co_varnames, code.co_cellvars, code.co_freevars
    return [counts, variables, code.co_flags & _KIND, code.co_exceptiontable, done]


def _operand(step: dis.Instruction, code: CodeType, without: str) -> Any:
    """For a name or a constant, `arg` is a position in a table. What stands there counts."""
    if step.opcode in dis.hasname:
        return step.argrepr.replace(without, "")
    if step.opcode not in dis.hasconst:
        return step.arg
    constant = code.co_consts[step.arg or 0]
    if isinstance(constant, CodeType):
        return behaviour(constant, without)
    # As text, 1, 1.0 and True differ, and so do 0.0 and -0.0. A set's order is left to chance.
    text = repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)
    return text.replace(without, "")
