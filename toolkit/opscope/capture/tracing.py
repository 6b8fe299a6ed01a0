"""Capture one call: make a handle for each array, run the rewritten function, tidy the program."""

import linecache
from collections.abc import Mapping
from inspect import BoundArguments
from typing import Any, NamedTuple

from opscope.capture.applying import value_of
from opscope.capture.calls import call
from opscope.capture.guards import Guards, feed_handle, with_handles
from opscope.capture.keys import Arrays, key_of
from opscope.capture.results import Assemble, gather_results
from opscope.capture.state import Capture, current
from opscope.capture.syntax.nodes import PREFIX
from opscope.capture.values import Captured, known
from opscope.core.errors import CaptureError, FeedError, ProgramError
from opscope.core.events import collect
from opscope.core.source import SourceLine
from opscope.eager.tape import grad_mode
from opscope.ir.names import Namer
from opscope.ir.program import FEEDS, Program, Value
from opscope.ir.types import could_match
from opscope.passes.dead_code import dce
from opscope.protocol.handle import as_array


class Traced(NamedTuple):
    program: Program
    feeds: list[str]
    """The feed of each array among the arguments, in order."""

    guards: Guards
    assemble: Assemble


def capture_call(
    function: Any, bound: BoundArguments, name: str, max_trips: int
) -> tuple[Traced, dict[str, Any]]:
    """Return the capture, and the hidden inputs as they were."""
    capture, feeds, fetches = Capture(max_trips), list[str](), list[Value]()
    capture.guards = Guards()
    # A program is captured once for calls with and without gradients, so no_grad is set aside.
    with capture.active(), collect(), grad_mode(True):
        given = BoundArguments(bound.signature, bound.arguments.copy())
        for parameter, thing in bound.arguments.items():
            given.arguments[parameter] = _argument(parameter, thing, feeds)
        result = call(function)(*given.args, **given.kwargs)
        capture.fixed_line = _last_line(function)
        assemble = gather_results(result, fetches)
        capture.builder.source, capture.builder.origin = None, ""
        try:
            program = capture.builder.finish(fetches)
        except ProgramError as error:
            if "is not defined earlier" not in str(error):
                raise
            raise CaptureError(
                "A value got out of a tensor condition or loop inside another object. Keep what "
                f"changes there in plain variables.\n{error}"
            ) from error
    program.name = name
    return Traced(_tidied(program), feeds, capture.guards, assemble), capture.guards.finish()


def _last_line(function: Any) -> SourceLine | None:
    """The result is fetched after the function has returned, so its last line gets the blame."""
    code = getattr(function, "__code__", None)
    if code is None:
        return None
    last = max(line or 0 for _, _, line in code.co_lines())
    return SourceLine(code.co_name, last, linecache.getlines(code.co_filename))


def _argument(name: str, thing: Any, feeds: list[str]) -> Any:
    arrays: Arrays = []
    key_of(thing, name, arrays, scalars=True)
    current().guards.label(thing, name)
    owner = f"the argument {name}"
    made = [feed_handle(label, array, owner) for label, array in arrays]
    feeds += [feed for feed, _ in made]
    return with_handles(thing, (handle for _, handle in made), owner, scalars=True)


def _tidied(program: Program) -> Program:
    """Every variable was carried through every block, needed or not, and many values were tried.

    Drop those, put the feeds first, and name what is left after the user's variables.
    """
    program = dce(program)
    program.notes.clear()
    program.block.ops.sort(key=lambda op: op.name not in FEEDS)
    names, feeds = Namer(program.feeds), program.feeds
    outermost = {op.results[0] for op in program.block.ops[: len(feeds)]}
    for value in _in_order_of_definition(program.block):
        if value not in outermost:
            users = tuple(name for name in value.variables if not name.startswith(PREFIX))
            hint = (*users, *value.variables, "")[0].removeprefix(PREFIX)
            value.name, value.variables = names.fresh(hint), users
    return program


def _in_order_of_definition(block: Any) -> Any:
    yield from block.arguments
    for op in block.ops:
        for inner in op.blocks:
            yield from _in_order_of_definition(inner)
        yield from op.results


def inline_program(program: Program, feeds: Mapping[str, Any]) -> list[Captured]:
    """Append a copy of a program's ops to the capture, and return its outputs."""
    builder, copy = current().here(), program.copy()
    replacements: dict[Value, Value] = {}
    for op in copy.block.ops:
        for each in op.walk():
            each.replace_operands(replacements)
            each.source = builder.source
            for value in [*each.results, *(x for block in each.blocks for x in block.arguments)]:
                value.name = value.name if op.name in FEEDS else builder.names.fresh()
        if op.name in FEEDS:
            replacements[op.results[0]] = _fed(op.results[0], feeds[op.results[0].name])
        elif op.name != "fetch":
            builder.append(op)
    return [Captured(value) for value in copy.fetches]


def _fed(wanted: Value, given: Any) -> Value:
    array = as_array(given)
    handle = array if isinstance(array, Captured) else known(array)
    if not could_match(handle.type.shape, wanted.type.shape) or "biufc".index(
        handle.dtype.kind.replace("u", "i")
    ) > "biufc".index(wanted.type.dtype.kind.replace("u", "i")):
        raise FeedError(f"The feed {wanted.name!r} is {handle.type}, but must be {wanted.type}.")
    return value_of(handle.astype(wanted.type.dtype, copy=False).content)
