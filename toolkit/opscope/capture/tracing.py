"""Capture one call: make a handle for each array, run the rewritten function, tidy the program."""

import contextlib
import linecache
import sys
from collections.abc import Callable, Collection, Iterator
from inspect import BoundArguments
from typing import Any, NamedTuple

from opscope.capture import raising
from opscope.capture.calls import call
from opscope.capture.gradients import needs_tape, remove_stops
from opscope.capture.guards import Guards
from opscope.capture.keys import Opening, Parts, key_of
from opscope.capture.results import Call, Gatherer, Recipe
from opscope.capture.state import Capture, current
from opscope.capture.syntax.nodes import PREFIX
from opscope.capture.unrolling import forget_finished_loops
from opscope.capture.unseen import Unseen
from opscope.capture.writes import Writes, gather_writes, make
from opscope.core.errors import CaptureError, ProgramError
from opscope.core.events import collect
from opscope.core.source import SourceLine
from opscope.eager.tape import grad_mode
from opscope.eager.tensors import Tensor
from opscope.ir.names import Namer
from opscope.ir.opdef import Kind
from opscope.ir.program import Block, Program, Provenance, Value
from opscope.ops.size_names import name_sizes
from opscope.passes.aliases import computed_from
from opscope.passes.dead_code import dce
from opscope.passes.modules import join_first_readers
from opscope.recording.layers import number_calls


class Traced(NamedTuple):
    program: Program
    feeds: dict[str, int]
    """The number of the input that each feed is."""

    arguments: frozenset[str]
    """The feeds that are among the arguments. The others count as the program's parameters."""

    guards: Guards
    result: Recipe
    result_count: int
    output_count: int
    """The outputs are the results, then what is written, and after these what views need."""

    numpy_outputs: list[int]
    """The writes that no Tensor flows into. They stay NumPy arrays, as they would in eager code."""

    writes: Writes
    errors: raising.Errors
    needs_tape: bool
    """False for a training step, whose own backward has released all that its results came from."""

    calls_backward: bool


def capture_call(
    function: Any, bound: BoundArguments, name: str, max_trips: int, opening: Opening
) -> tuple[Traced, Parts]:
    """Return the capture, and the parts of this call.

    With `self.t += 1`, a program that has `self.t` built in would serve only one call. So the
    function is then traced once more, with that number as a feed. If it needs the number in Python,
    as to pick a layer, that fails, and the first capture stands. The numbers of `opening` are
    those that earlier captures found to change.
    """
    first_guards = Guards(Opening(opening.axes))
    first = Capture(function, max_trips, first_guards, Unseen(), is_repeat=False)
    traced, parts = _trace(first, function, bound)
    numbers = traced.writes.numbers | ((first.texts | opening.numbers) & first_guards.numbers)
    if numbers and not first.has_side_effects:
        wider = opening._replace(numbers=frozenset(numbers))
        with contextlib.suppress(Exception):
            second = Capture(function, max_trips, Guards(wider), Unseen(), is_repeat=True)
            traced, parts = _trace(second, function, bound)
    make(traced.writes.tallies, Call(parts, []))
    traced.program.name = name
    return traced, parts


def _trace(capture: Capture, function: Any, bound: BoundArguments) -> tuple[Traced, Parts]:
    guards, inputs = capture.guards, capture.guards.inputs
    # A program is captured once for calls with and without gradients, so no_grad is set aside.
    with capture.active(), collect(), grad_mode(True):
        capture.layers.start(sys._getframe())
        given = BoundArguments(bound.signature, bound.arguments.copy())
        capture.fixed = _line_of(function, min)
        for parameter, thing in bound.arguments.items():
            given.arguments[parameter] = _argument(parameter, thing)
        capture.fixed = None
        with capture.unseen.watching():
            result = raising.run_to_the_end(lambda: call(function)(*given.args, **given.kwargs))
        capture.fixed = _line_of(function, max)
        gatherer = Gatherer()
        recipe, count = gatherer.recipe(result), len(gatherer.fetches)
        writes = gather_writes(gatherer)
        outputs = len(gatherer.fetches)
        gatherer.finish()
        capture.unseen.check([inputs.all[number] for number in writes.twins])
        program = _finished(gatherer.fetches)
        untracked = {each.position for each in writes.arrays if not each.is_tracked}
        tracked = [x for i, x in enumerate(program.fetches) if i not in untracked]
        is_taped = needs_tape(program, tracked)
    capture.unseen.guard(guards)
    feeds = {each.feed: each.number for each in inputs.feeds()}
    arguments = frozenset(each.feed for each in inputs.feeds() if each.is_argument)
    parts = [(each.name, each.thing) for each in inputs.all]
    guards.finish()
    tensors = {name for name, number in feeds.items() if isinstance(parts[number][1], Tensor)}
    plain = [x for x in _without(tensors, program) if count <= x < outputs] if tensors else []
    if not is_taped:
        remove_stops(program)
    traced = Traced(
        _tidied(program, bound.arguments),
        feeds,
        arguments,
        guards,
        recipe,
        count,
        outputs,
        plain,
        writes,
        capture.errors,
        is_taped,
        capture.training.calls_backward,
    )
    return traced, parts


def _without(feeds: set[str], program: Program) -> list[int]:
    """Return the positions of the outputs that none of these feeds flows into."""
    starts = [op.results[0] for op in program.ops_of(Kind.FEED) if op.results[0].name in feeds]
    reached = computed_from(program, starts)
    return [position for position, value in enumerate(program.fetches) if value not in reached]


def _finished(fetches: list[Value]) -> Program:
    builder = current().builder
    builder.provenance = Provenance()
    try:
        return builder.finish(fetches)
    except ProgramError as error:
        if "is not defined earlier" not in str(error):
            raise
        raise CaptureError(
            "A value got out of a tensor condition or loop inside another object. Keep what "
            f"changes there in plain variables.\n{error}"
        ) from error


def _line_of(function: Any, pick: Callable[[list[int]], int]) -> Provenance | None:
    """Feeds come before the function runs, and results after. They get its first or last line."""
    code = getattr(function, "__code__", None)
    if code is None:
        return None
    number = pick([line for _, _, line in code.co_lines() if line])
    line = SourceLine(code.co_name, number, linecache.getlines(code.co_filename))
    return Provenance(str(line), line)


def _argument(name: str, thing: Any) -> Any:
    guards, parts = current().guards, Parts()
    key_of(thing, name, parts, guards.opening, scalars=True)
    return guards.inputs.show(thing, name, parts, is_argument=True)


def _tidied(program: Program, parameters: Collection[str]) -> Program:
    """Every variable was carried through every block, needed or not, and many values were tried.

    Drop those, put the feeds first, and name what is left after the user's variables.
    """
    whole, program = program, dce(program)
    _note_lost(whole.block, {value.name: value for value in program.values()})
    program.notes.clear()
    number_calls(program)
    forget_finished_loops(program)
    # Weights arrive before any layer runs, or inside a nest. A plain argument is no layer's own.
    weights = (op for op in program.ops_of(Kind.FEED) if op.results[0].name not in parameters)
    join_first_readers(program, weights)
    program.block.ops.sort(key=lambda op: op.kind is not Kind.FEED)
    names, feeds = Namer(program.feeds), program.feeds
    outermost = {op.results[0] for op in program.block.ops[: len(feeds)]}
    for value in _in_order_of_definition(program.block):
        if value not in outermost:
            users = tuple(name for name in value.variables if not name.startswith(PREFIX))
            hint = (*users, *value.variables, "")[0].removeprefix(PREFIX)
            value.name, value.variables = names.fresh(hint), users
    name_sizes(program)
    return program


def _note_lost(block: Block, alive: dict[str, Value]) -> None:
    """A value that stays tells of those that go, or a variable would seem to keep its last."""
    made = (x for op in block.ops if op.kind is not Kind.CONSTANT for x in op.results)
    teller = next((alive[value.name] for value in made if value.name in alive), None)
    for op in block.ops:
        for inner in op.blocks:
            _note_lost(inner, alive)
        for value in () if op.blocks else op.results:
            if teller is not None and value.name not in alive:
                teller.assignments += tuple(x._replace(is_lost=True) for x in value.assignments)


def _in_order_of_definition(block: Block) -> Iterator[Value]:
    yield from block.arguments
    for op in block.ops:
        for inner in op.blocks:
            yield from _in_order_of_definition(inner)
        yield from op.results
