"""Check that the sizes which `dynamic_shapes` left open really are open.

A trace follows one path. After `if x.shape[0] > 4`, it holds only for some sizes, and ONNX forgets
which. So other sizes are tried, and the program is made to check what turns out to matter: that a
size is within bounds, or equal to another. What no size nearby can test, as `x.shape[0] != 100`, is
always checked.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import sympy
import torch

from opscope.core.errors import InvalidArgumentError, UnsupportedError
from opscope.formats.pytorch.checking import Comparison
from opscope.formats.pytorch.examples import Example
from opscope.ir.opdef import Kind
from opscope.ir.program import Program, Provenance, Value
from opscope.ops.builder import Builder
from opscope.protocol.symbols import symbols

REACH = 32
"""How far from the example's size another is looked for. A much larger one is too dear to try."""

_ASSERT = torch.ops.aten._assert_scalar.default
_OPERATORS: dict[str, Any] = {
    **{"Equality": np.equal, "Unequality": np.not_equal},
    **{"And": np.logical_and, "Or": np.logical_or},
    **{"StrictLessThan": np.less, "LessThan": np.less_equal},
    **{"StrictGreaterThan": np.greater, "GreaterThan": np.greater_equal},
    **{"Add": np.add, "Mul": np.multiply, "Pow": np.power, "Min": np.minimum, "Max": np.maximum},
    **{"FloorDiv": np.floor_divide, "Mod": np.remainder, "PythonMod": np.remainder},
}


class Axis(NamedTuple):
    """An open size. The tracer calls it by a SymPy symbol, and assumed these bounds."""

    symbol: Any
    feed: str
    position: int
    size: int
    least: int
    most: int | None

    def __str__(self) -> str:
        return f"axis {self.position} of {self.feed}"


def check_open_sizes(traced: Any, example: Example, comparison: Comparison) -> None:
    trials = _Trials(traced, example, comparison)
    waiting, needed = list(trials.axes.values()), []
    while waiting:
        group = trials.group(waiting[0], waiting[1:])
        waiting = [axis for axis in waiting if axis not in group]
        needed.append([trials.with_needed_bounds(group), *group[1:]])
    _add_checks(comparison.program, needed, trials.untested())


class _Trials:
    def __init__(self, traced: Any, example: Example, comparison: Comparison) -> None:
        self.example, self.comparison = example.shaken(), comparison
        inputs = [
            node.meta["val"]
            for node in traced.graph.find_nodes(op="placeholder")
            if node.name in traced.graph_signature.user_inputs
        ]
        self.shapes = [
            [size.node.expr if isinstance(size, torch.SymInt) else size for size in x.shape]
            for x in filter(torch.is_tensor, inputs)
        ]
        """A size is a number, a symbol, or an expression such as `2 * s0`."""

        asserts = traced.graph.find_nodes(op="call_function", target=_ASSERT)
        facts = [node.args[0].meta["val"] for node in asserts if node.all_input_nodes]
        self.assumptions = {fact.node.expr for fact in facts if isinstance(fact, torch.SymBool)}
        """Those that are no bounds, such as that a size is even."""

        self.axes: dict[Any, Axis] = {}
        for feed, shape, tensor in zip(example.names, self.shapes, example.tensors, strict=True):
            for position, (symbol, size) in enumerate(zip(shape, tensor.shape, strict=True)):
                if getattr(symbol, "is_Symbol", False) and symbol not in self.axes:
                    bounds = traced.range_constraints[symbol]
                    # Without saying so, the tracer also assumes that a size is not 1.
                    least = min(max(int(bounds.lower), 2), size)
                    most = int(bounds.upper) if bounds.upper.is_Integer else None
                    self.axes[symbol] = Axis(symbol, feed, position, size, least, most)

    def group(self, axis: Axis, others: list[Axis]) -> list[Axis]:
        """Return the axes that have to change with this one, as a mask's length does with ids'."""
        equals = [other for other in others if other.size == axis.size]
        groups = [[axis], *([axis, other] for other in equals), [axis, *equals]]
        for group in groups if equals else []:
            if all(self.difference(group, n) == "" for n in (2 * axis.size, -(-axis.size // 2))):
                return group
        return [axis]

    def with_needed_bounds(self, group: list[Axis]) -> Axis:
        """Most of the tracer's bounds come from details such as strides, and do not matter."""
        size, least = group[0].size, max(axis.least for axis in group)
        most = min((axis.most for axis in group if axis.most is not None), default=None)
        is_near = most is not None and most <= size + REACH
        # The other parity, multiples for modules that halve a size, and just outside the bounds.
        tried = {size + 1, 2 * size, size // 2, 1, least - 1, most + 1 if most and is_near else 0}
        tried |= {self.nearest_breach(group, assumption) for assumption in self.assumptions}
        needed = group[0]._replace(least=0, most=None if is_near else most)
        for other in sorted(n for n in tried if 0 < n != size):
            if not (found := self.difference(group, other)):
                continue
            if other < least:
                needed = needed._replace(least=least)
            elif most is not None and other > most:
                needed = needed._replace(most=most)
            else:
                raise UnsupportedError(
                    f"With {other} for {needed}, the exported program's results differ from the "
                    f"module's: {found}. Leave that axis out of dynamic_shapes."
                )
        return needed

    def untested(self) -> list[tuple[Axis, Any]]:
        """Return the assumptions about one size that no size which was tried goes against."""
        return [
            (axis, assumption)
            for assumption in sorted(self.assumptions, key=str)
            for axis in self.axes.values()
            if assumption.free_symbols == {axis.symbol}
            and not self.nearest_breach([axis], assumption)
        ]

    def nearest_breach(self, group: list[Axis], assumption: Any) -> int:
        """Return a size at which the assumption is false, or 0 if there is none nearby."""
        size = group[0].size
        nearby = sorted(range(max(size - REACH, 1), size + REACH + 1), key=lambda n: abs(n - size))
        for other in nearby:
            with suppress(ZeroDivisionError, AssertionError):  # PyTorch's `%` rejects some numbers
                if assumption.xreplace(self.sizes(group, other)) is sympy.false:
                    return other
        return 0

    def sizes(self, group: list[Axis], size: int) -> dict[Any, Any]:
        return {s: sympy.Integer(size if x in group else x.size) for s, x in self.axes.items()}

    def difference(self, group: list[Axis], size: int) -> str | None:
        """Say how the results differ at another size. None if the module does not take it."""
        sizes, tensors = self.sizes(group, size), []
        for tensor, shape in zip(self.example.tensors, self.shapes, strict=True):
            new = [n if isinstance(n, int) else n.subs(sizes) for n in shape]
            tensors.append(_resized(tensor, new))
        try:
            return self.comparison.output_difference(self.example.with_tensors(tensors))
        except InvalidArgumentError:
            return None


def _resized(tensor: Any, shape: Sequence[Any]) -> Any:
    """Cut or repeat the example's own elements, since not every number is a valid id."""
    for axis, (old, new) in enumerate(zip(tensor.shape, shape, strict=True)):
        if old and getattr(new, "is_Integer", False) and 0 <= new != old:
            tensor = tensor.index_select(axis, torch.arange(int(new), device=tensor.device) % old)
    return tensor


def _computed(expression: Any, size: Any) -> Any:
    """Return a SymPy expression of one size, given a handle on that."""
    if expression.is_Symbol:
        return size
    if expression.is_Atom:
        return int(expression) if expression.is_Integer else float(expression)
    if (function := _OPERATORS.get(type(expression).__name__)) is None:
        raise UnsupportedError(
            f"Its trace holds only while {expression}, which cannot be checked. Leave that size "
            "out of dynamic_shapes."
        )
    return reduce(function, (_computed(each, size) for each in expression.args))


def _add_checks(
    program: Program, groups: list[list[Axis]], assumptions: list[tuple[Axis, Any]]
) -> None:
    """They go right after the feeds, so that no other op fails first with a poorer message."""
    ops, b = program.block.ops, Builder(program)
    feeds = {op.results[0].name: op.results[0] for op in program.ops_of(Kind.FEED)}
    start = 1 + max((i for i, op in enumerate(ops) if op.kind is Kind.FEED), default=0)
    b.provenance = Provenance("dynamic_shapes")

    def size_of(axis: Axis) -> Any:
        return b.getitem(b.shape(feeds[axis.feed]), key=[axis.position])

    def fail_if(condition: Value, wanted: str) -> None:
        with b.block() as wrong:
            b.fail([], error="ValueError", text=f"This program was traced for {wanted}.")
            b.yield_([])
        with b.block() as right:
            b.yield_([])
        b.if_(condition, wrong, right)

    with b.block() as checks:
        for axis, *others in groups:
            if axis.least:
                fail_if(b.less(size_of(axis), axis.least), f"{axis.least} or more on {axis}")
            if axis.most is not None:
                fail_if(b.greater(size_of(axis), axis.most), f"at most {axis.most} on {axis}")
            for other in others:
                fail_if(b.not_equal(size_of(axis), size_of(other)), f"{axis} as long as {other}")
        for axis, assumption in assumptions:
            holds = _computed(assumption, symbols(b, size_of(axis)))._content
            text = str(assumption.xreplace({axis.symbol: sympy.Symbol("n")}))
            fail_if(b.logical_not(holds), f"{text}, where n is the size of {axis}")
    ops[start:start] = checks.ops
