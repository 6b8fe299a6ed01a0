"""Name the open sizes of a program, so that those which must be equal have one name.

>>> import opscope as ox
>>> print(ox.parse('''%x = data() : float32[n, 4]   %w = data() : float32[m, 3]
...     %t = transpose(%x)   %y = matmul(%t, %w)   %z = concatenate([%x, %x])   fetch(%y, %z)'''))
opscope 1
%x = data() : float32[n, 4]
%w = data() : float32[n, 3]
%t = transpose(%x) : float32[4, n]
%y = matmul(%t, %w) : float32[4, 3]
%z = concatenate([%x, %x]) : float32[s1, 4]
fetch(%y, %z)

A shape rule knows only numbers and None. So each name gets a row of sample sizes, and the rule is
tried on them. An axis that comes out as an input's size each time has that size's name. And if an
op fails whenever two feeds' sizes differ, as the `matmul` does, they are one size.
"""

import contextlib
import itertools
import random
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opscope.core.dtypes import is_integer
from opscope.core.errors import OpscopeError
from opscope.core.events import unheard
from opscope.dispatch.attributes import UNKNOWN, Pending, Undecided
from opscope.dispatch.context import KernelContext
from opscope.dispatch.prepared import prepare, rule_arguments
from opscope.dispatch.registry import KernelOp
from opscope.ir.opdef import INPUTS, Effect, Kind
from opscope.ir.program import Block, Operation, Program, Value, substitute
from opscope.ir.types import NamedShape, sizes_of

_DIVISIBLE = 720720
"""Every number up to 16 divides it, so a stride or a split leaves no remainder."""

# All names share the first samples, since many ops work only if sizes agree. Then each name has
# its own. There are small ones, where broadcasting differs, and some too large for any slice.
_SHARED = (0, 1, 2, 7, 48, 5040, _DIVISIBLE * 2**20)
_TURNS, _OWN = 8, 12
_POINTS = range(len(_SHARED) + _OWN)
_MAX_COUNTED = 32

Samples = tuple[int, ...]


class _Counted(NamedTuple):
    """A small integer tensor, such as `shape(%x)`: its value at each point, and whose it is."""

    arrays: list[Any]
    names: tuple[str, ...]


def is_size_name(word: Any) -> bool:
    """`None` is left out, since whoever writes that means `?`."""
    is_word = isinstance(word, str) and word.isascii() and word.isidentifier()
    return is_word and word not in ("None", "inf", "nan", "infj", "nanj")


def letters() -> Iterator[str]:
    yield from "nmkpqr"
    yield from (f"n{number}" for number in itertools.count(1))


def name_sizes(program: Program) -> None:
    """Nothing happens to a program whose feeds have no named size."""
    inputs = [op.results[0] for op in program.ops_of(*INPUTS)]
    while names := [x for value in inputs for x in _names_in(value)]:
        naming = _Naming(names)
        with unheard():
            naming.block(program.block, certain=True)
        if naming.merge is None:
            return
        kept, dropped = naming.merge
        for value in inputs:
            _rename(value, [kept if x == dropped else x for x in sizes_of(value.type.shape)])


def _names_in(value: Value) -> list[str]:
    return [size for size in sizes_of(value.type.shape) if isinstance(size, str)]


def _all_are_named(values: list[Value]) -> bool:
    return all(None not in sizes_of(each.type.shape) for each in values)


def _rename(value: Value, sizes: list[Any]) -> None:
    if value.type.shape is not None:
        value.type = value.type._replace(shape=NamedShape.of(sizes))


class _Naming:
    def __init__(self, given: list[str]) -> None:
        self.given = list(dict.fromkeys(given))
        self.samples: dict[str, Samples] = {}
        self.counted: dict[Value, _Counted] = {}
        self.merge: tuple[str, str] | None = None
        """Two of the feeds' sizes that were found to be one."""

        self._derived: dict[Hashable, str] = {}
        self._results: dict[Hashable, list[Any]] = {}
        self._numbers = itertools.count()
        for name in self.given:
            self.samples[name] = self._independent()

    def _independent(self) -> Samples:
        """Sizes take turns at being 1, which lets an op broadcast them against the others."""
        number = next(self._numbers)
        pick = random.Random(number).randrange
        turn = number % _TURNS
        own = [1 if point == turn else _DIVISIBLE * pick(2, 2**20) for point in range(_TURNS)]
        return (*_SHARED, *own, *(pick(2, 40) for _ in range(_OWN - _TURNS)))

    def _fresh(self, found: list[int | None]) -> str:
        """Name a new size. Where it is not known at a point, any sample will do."""
        names = (f"s{n}" for n in itertools.count(max(1, len(self.samples) - len(self.given))))
        name = next(each for each in names if each not in self.samples)
        pairs = zip(found, self._independent(), strict=True)
        self.samples[name] = tuple(other if size is None else size for size, other in pairs)
        return name

    def block(self, block: Block, certain: bool) -> None:
        for op in block.ops:
            # After the program's own check, a feed that is refused would hide that check's error.
            certain &= not any(Effect.VISIBLE in each.definition.effects for each in op.walk())
            if op.blocks:
                self._region(op)
            elif isinstance(op.definition, KernelOp):
                self._kernel(op, op.definition, certain)
            elif op.kind is Kind.MOVE:
                self._flow(op.operands[:1], op.results[0])
                if op.operands[0] in self.counted:
                    self.counted[op.results[0]] = self.counted[op.operands[0]]
            elif op.kind is Kind.CONSTANT:
                self.counted[op.results[0]] = _Counted([op.attributes["value"]] * len(_POINTS), ())

    def _flow(self, sources: list[Value], target: Value) -> None:
        """A size keeps its name if it has that name on every path."""
        sizes: list[Any] = list(target.type.shape or ())
        for axis in [axis for axis, size in enumerate(sizes) if size is None]:
            names = {(*sizes_of(each.type.shape), *[None] * len(sizes))[axis] for each in sources}
            is_one = len(names) == 1 and isinstance(next(iter(names)), str)
            sizes[axis] = names.pop() if is_one else self._fresh([None] * len(_POINTS))
        _rename(target, sizes)

    def _region(self, op: Operation) -> None:
        """A loop's sizes are taken to stay as they enter, until its body shows that they do not."""
        region, changing = op.region, set[tuple[Value, int]]()
        while True:
            before = dict(self.samples), dict(self._derived)
            for block in op.blocks:
                for argument, entering in zip(block.arguments, region.entering(op), strict=True):
                    self._flow([entering], argument)
                    sizes = list(sizes_of(argument.type.shape))
                    for axis in [x for x in range(len(sizes)) if (argument, x) in changing]:
                        sizes[axis] = self._fresh([None] * len(_POINTS))
                    _rename(argument, sizes)
                self.block(block, certain=False)
            found = _changing_sizes(op) if region.repeats else set()
            if found <= changing:
                break
            changing |= found
            self.samples, self._derived = before
        for sources, targets in region.flows(op):
            for result in [each for each in targets if each in op.results]:
                self._flow(list(sources), result)

    def _kernel(self, op: Operation, definition: KernelOp, certain: bool) -> None:
        operands = op.operands
        names = [x for value in operands for x in _names_in(value)]
        counted = (self.counted[value] for value in operands if value in self.counted)
        names += [x for each in counted for x in each.names]
        self._count(op, definition, tuple(dict.fromkeys(names)))
        is_open = any(None in (value.type.shape or ()) for value in op.results)
        if not (is_open or (certain and len({*names} & {*self.given}) > 1)):
            return
        if definition.kind is Kind.ELEMENTWISE and len({*names}) == 1 and _all_are_named(operands):
            for result in op.results:  # the commonest case needs no trying
                _rename(result, [names[0] if x is None else x for x in result.type.shape or ()])
            return
        context = definition.context(op)
        tried = [self._try(definition, context, point) for point in _POINTS]
        if certain and self.merge is None:
            self.merge = self._must_agree(names, partial(self._try, definition, context), tried)
        settings = repr([each for _, each in tried])
        for position, result in enumerate(op.results):
            sizes: list[Any] = list(result.type.shape or ())
            for axis in [axis for axis, size in enumerate(sizes) if size is None]:
                found = [_size_in(shapes, position, axis) for shapes, _ in tried]
                sizes[axis] = self._name_for(found, names, (op.name, settings))
            _rename(result, sizes)

    def _try(self, definition: KernelOp, context: KernelContext, point: int) -> tuple[Any, Any]:
        """Return the results' shapes at one point, or None if the op fails, and its settings."""
        values = [operand.item for operand in context.operands]
        shapes = [self._shape_at(value, point) for value in values]
        known = [
            self.counted[x].arrays[point] if x in self.counted else Pending(x.type) for x in values
        ]
        settings: Any = None
        try:
            settings = context.settings(known)
            result = definition.shape_rule(*rule_arguments(context, shapes), **settings)
        except Undecided:
            return [], settings
        except (ValueError, OverflowError):
            return None, settings
        return (result or []) if definition.signature.returns.is_list else [result], settings

    def _shape_at(self, value: Value, point: int) -> Any:
        if value.type.shape is None:
            return UNKNOWN
        sizes = sizes_of(value.type.shape)
        return tuple(self.samples[x][point] if isinstance(x, str) else x for x in sizes)

    def _name_for(self, found: list[int | None], names: list[str], how: Hashable) -> str:
        known = [(point, size) for point, size in enumerate(found) if size is not None]
        if len({size for _, size in known}) < 3:  # too few to go by
            return self._fresh(found)
        if len(set(names)) > 1 and known[-1][0] < len(_SHARED):
            # It worked only where all sizes are equal, as a matmul of [n, m] and [k, p] does.
            return self._fresh(found)
        for name in names:
            if all(self.samples[name][point] == size for point, size in known):
                return name
        if (how, *found) not in self._derived:
            self._derived[how, *found] = self._fresh(found)
        return self._derived[how, *found]

    def _must_agree(
        self, names: list[str], try_at: Callable[[int], Any], tried: list[Any]
    ) -> tuple[str, str] | None:
        """Find two sizes such that the op fails whenever they differ, and works once they agree."""
        for a, b in itertools.combinations([x for x in self.given if x in names], 2):
            own = self.samples[b]
            if any(self.samples[a][at] != own[at] for at in _POINTS if tried[at][0] is not None):
                continue
            self.samples[b] = self.samples[a]
            works = all(try_at(point)[0] is not None for point in _POINTS[len(_SHARED) :][:_TURNS])
            self.samples[b] = own
            if works:
                return a, b
        return None

    def _count(self, op: Operation, definition: KernelOp, names: tuple[str, ...]) -> None:
        """Follow arithmetic on sizes, so that `np.zeros(len(x))` has the length of `x`."""
        result = op.results[0] if len(op.results) == 1 else None
        if result is None or not names or definition.effects or not is_integer(result.type.dtype):
            return
        if (result.type.size or _MAX_COUNTED + 1) > _MAX_COUNTED:
            return
        if op.name == "shape":
            arrays = [np.array(self._shape_at(op.operands[0], point)) for point in _POINTS]
            if arrays[0].dtype != object:
                self.counted[result] = _Counted(arrays, names)
        elif op.name == "require":  # a run that gets past the check has the same number
            if op.operands[0] in self.counted:
                self.counted[result] = self.counted[op.operands[0]]
        elif all(value in self.counted for value in op.operands):
            # `x.shape[0]` is asked for again and again, and is worked out once.
            given = [[x.tolist() for x in self.counted[value].arrays] for value in op.operands]
            key = op.name, repr([op.attributes, given])
            with contextlib.suppress(OpscopeError):
                if key not in self._results:
                    self._results[key] = [self._run(op, point) for point in _POINTS]
                self.counted[result] = _Counted(self._results[key], names)

    def _run(self, op: Operation, point: int) -> Any:
        def at_point(nest: Any) -> Any:
            is_value = lambda item: isinstance(item, Value)  # noqa: E731
            return substitute(nest, is_value, lambda value: self.counted[value].arrays[point])

        attributes = {name: at_point(x) for name, x in op.attributes.items() if name != "out"}
        return np.asarray(prepare(op.name, *at_point(op.inputs), **attributes).run())


def _changing_sizes(loop: Operation) -> set[tuple[Value, int]]:
    return {
        (argument, axis)
        for block in loop.blocks
        for argument, leaving in zip(block.arguments, loop.region.leaving(block), strict=True)
        for axis, size in enumerate(sizes_of(argument.type.shape))
        if isinstance(size, str) and size != sizes_of(leaving.type.shape)[axis]
    }


def _size_in(shapes: Any, position: int, axis: int) -> int | None:
    shape = shapes[position] if shapes and position < len(shapes) else None
    return shape[axis] if isinstance(shape, tuple | list) and axis < len(shape) else None
