"""`if`, conditional expressions, `and`, `or`, `not` and chained comparisons."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opscope.capture import joining, locations, purposes
from opscope.capture.joining import IS_NONE, NEVER_SET, Unset
from opscope.capture.lists import LocalList
from opscope.capture.locations import PythonVariable, Snapshots
from opscope.capture.numbers import as_python_number
from opscope.capture.packing import Path
from opscope.capture.raising import fails
from opscope.capture.state import current
from opscope.capture.values import Captured
from opscope.core.dtypes import is_bool
from opscope.core.errors import CaptureError
from opscope.core.events import Reason
from opscope.ir.program import Block, Value
from opscope.ir.types import shape_text

Thunk = Callable[[], Any]
_UNSET = joining.snapshot_of(Unset())


def truth(thing: Any) -> Any:
    """Return a Python bool if it is known now, and otherwise a captured one."""
    if isinstance(thing, LocalList):
        return thing.length() > 0
    if not isinstance(thing, Captured):
        return bool(thing)
    if thing._type.size not in (None, 1):
        raise CaptureError(
            f"The condition has shape {shape_text(thing._type.shape)}, but must have exactly one "
            "element. Reduce it with .any() or .all(), or choose for each element with np.where."
        )
    return as_python_number(thing, bool)


def if_(
    test: Any, names: str, then: Thunk, otherwise: Thunk = lambda: None, why: Reason | None = None
) -> None:
    condition = truth(test)
    if isinstance(condition, bool):
        (then if condition else otherwise)()
    else:
        branch(condition, then, otherwise, locations.variables_of(names, then, otherwise), why)


def choose(test: Any, then: Thunk, otherwise: Thunk, why: Reason | None = None) -> Any:
    condition = truth(test)
    if isinstance(condition, bool):
        return then() if condition else otherwise()
    result = PythonVariable("")
    branch(condition, lambda: result.set(then()), lambda: result.set(otherwise()), [result], why)
    if isinstance(value := result.get(), Unset):
        raise CaptureError(f"This expression {value.why}.")
    return value


def branch(
    condition: Captured,
    then: Thunk,
    otherwise: Thunk,
    variables: Sequence[PythonVariable],
    why: Reason | None,
) -> None:
    """Trace both blocks from the same state, and make an `if` whose results are what differs.

    `why` is one of `purposes`, or None for an `if` that the user wrote.
    """
    capture, test = current(), condition._content
    opened = capture.tick()
    then_block, first = _trace(then, variables, opened)
    if first is None:
        return _guarded(test, then_block, None, otherwise, why)
    else_block, second = _trace(otherwise, variables, opened)
    if second is None:
        return _guarded(test, None, else_block, then, why)
    # A cell that only one branch wrote is, on the other path, as it was before.
    written = sorted({*first, *second} - {*variables}, key=lambda cell: cell.born)
    before = dict.fromkeys(variables, _UNSET) | locations.snapshots_of(written)
    first, second = before | first, before | second
    templates = locations.join_all(first, second)
    flags = _flags(condition, templates, first, second)
    for block, snapshots in ((then_block, first), (else_block, second)):
        with capture.here().inside(block):
            capture.builder.yield_(locations.pack_all(templates, snapshots, without=flags))
    results = capture.here().if_(test, then_block, else_block)
    capture.builder.latest.reason = why
    links = locations.links_in(templates, [first, second], opened)
    locations.install(templates, results, links, flags)


def _guarded(
    test: Value, then: Block | None, otherwise: Block | None, other_path: Thunk, why: Reason | None
) -> None:
    """One branch raises. So a run that gets past the `if` is on the other path, for certain."""
    builder = current().here()
    blocks = [then or Block(), otherwise or Block()]
    for block in blocks:
        with builder.inside(block):
            builder.yield_([])
    builder.if_(test, *blocks)
    builder.latest.reason = why
    other_path()


def _flags(
    condition: Captured, templates: Snapshots, first: Snapshots, second: Snapshots
) -> dict[Path, Any]:
    """A flag that one branch sets and the other clears is the condition, and needs no result."""
    parts = [locations.all_parts(templates, snapshots) for snapshots in (first, second)]
    return {
        path: condition if a.original else not_(condition)
        for (path, _, a), (_, _, b) in zip(*parts, strict=True)
        if type(a.original) is type(b.original) is bool
    }


def _trace(
    body: Thunk, variables: Sequence[PythonVariable], opened: int
) -> tuple[Block, Snapshots | None]:
    """Return the block, and what it leaves in each location. That is None if it raises."""
    capture = current()
    with (
        locations.restoring(variables),
        capture.frame(opened) as frame,
        capture.builder.block() as block,
    ):
        if fails(body):
            return block, None
        return block, locations.snapshots_of([*variables, *frame.saved])


def not_(thing: Any) -> Any:
    condition = truth(thing)
    if isinstance(condition, bool):
        return not condition
    return as_python_number(np.logical_not(condition))


def and_(first: Any, rest: Thunk) -> Any:
    return choose(first, rest, lambda: False if _is_captured_bool(first) else first, purposes.AND)


def or_(first: Any, rest: Thunk) -> Any:
    return choose(first, lambda: True if _is_captured_bool(first) else first, rest, purposes.OR)


def _is_captured_bool(thing: Any) -> bool:
    return isinstance(thing, Captured) and thing.weak and is_bool(thing.dtype)


def compare(left: Any, *chain: Any) -> Any:
    """`a < b <= c` arrives as `a, "<", lambda: b, "<=", lambda: c`."""
    symbol, right, rest = chain[0], chain[1](), chain[2:]
    result = _COMPARISONS[symbol](left, right)
    return and_(result, lambda: compare(right, *rest)) if rest else result


def _is(a: Any, b: Any) -> Any:
    inputs = current().guards.inputs
    one, another = inputs.behind(a), inputs.behind(b)
    if one and another and one.is_mutable and another.is_mutable:
        return inputs.are_one(one, another)
    handle, other = (a, b) if isinstance(a, Captured) else (b, a)
    if not isinstance(handle, Captured) or handle is other:
        return a is b
    if other is None and handle.unsure is not None and handle.unsure.why in (IS_NONE, NEVER_SET):
        return not_(Captured(handle.unsure.is_set))
    if isinstance(other, bool) and _is_captured_bool(handle):
        return handle if other else not_(handle)
    aliases = handle._cell.aliases
    may_be_it = isinstance(other, Captured) and (other._cell in aliases or handle._is_scalar)
    if may_be_it or handle.unsure is not None:
        raise CaptureError("Which object this is depends on a tensor. Compare values with ==.")
    return False


def _in(item: Any, things: Any) -> Any:
    if isinstance(things, LocalList) and things.growing:
        raise CaptureError("Make this list an array with np.stack, and test (array == x).any().")
    if isinstance(things, Captured):
        return truth(np.any(things == item))
    is_searched = isinstance(things, list | tuple | set | range)
    if is_searched and any(isinstance(x, Captured) for x in (item, *things)):
        found = False
        for each in things:
            found = found | truth(each is item or each == item)
        return found
    return item in things


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "is": _is,
    "is not": lambda a, b: not_(_is(a, b)),
    "in": _in,
    "not in": lambda a, b: not_(_in(a, b)),
}
