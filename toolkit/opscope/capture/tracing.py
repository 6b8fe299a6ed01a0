"""Capture one call: make a handle for each array, run the rewritten function, tidy the program."""

import linecache
from collections.abc import Callable, Iterator
from inspect import BoundArguments
from typing import Any, NamedTuple

from opscope.capture.calls import call
from opscope.capture.guards import Guards, feed_handle, with_handles
from opscope.capture.keys import Arrays, key_of
from opscope.capture.results import Assemble, gather_results
from opscope.capture.state import Capture, current
from opscope.capture.syntax.nodes import PREFIX
from opscope.core.errors import CaptureError, ProgramError
from opscope.core.events import collect
from opscope.core.source import SourceLine
from opscope.eager.tape import grad_mode
from opscope.ir.names import Namer
from opscope.ir.opdef import Kind
from opscope.ir.program import Block, Program, Value
from opscope.passes.dead_code import dce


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
    capture, feeds, fetches = Capture(max_trips, Guards()), list[str](), list[Value]()
    # A program is captured once for calls with and without gradients, so no_grad is set aside.
    with capture.active(), collect(), grad_mode(True):
        given = BoundArguments(bound.signature, bound.arguments.copy())
        capture.fixed_line = _line_of(function, min)
        for parameter, thing in bound.arguments.items():
            given.arguments[parameter] = _argument(parameter, thing, feeds)
        capture.fixed_line = None
        result = call(function)(*given.args, **given.kwargs)
        capture.fixed_line = _line_of(function, max)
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


def _line_of(function: Any, pick: Callable[[list[int]], int]) -> SourceLine | None:
    """Feeds come before the function runs, and results after. They get its first or last line."""
    code = getattr(function, "__code__", None)
    if code is None:
        return None
    number = pick([line for _, _, line in code.co_lines() if line])
    return SourceLine(code.co_name, number, linecache.getlines(code.co_filename))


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
    program.block.ops.sort(key=lambda op: op.kind is not Kind.FEED)
    names, feeds = Namer(program.feeds), program.feeds
    outermost = {op.results[0] for op in program.block.ops[: len(feeds)]}
    for value in _in_order_of_definition(program.block):
        if value not in outermost:
            users = tuple(name for name in value.variables if not name.startswith(PREFIX))
            hint = (*users, *value.variables, "")[0].removeprefix(PREFIX)
            value.name, value.variables = names.fresh(hint), users
    return program


def _in_order_of_definition(block: Block) -> Iterator[Value]:
    yield from block.arguments
    for op in block.ops:
        for inner in op.blocks:
            yield from _in_order_of_definition(inner)
        yield from op.results
