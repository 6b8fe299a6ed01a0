"""A Symbol is a handle on a value of a program that is being built. An op on it is appended."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

from opscope.dispatch.prepared import rule_arguments
from opscope.dispatch.registry import kernel_op
from opscope.ir.program import Operation, Value, substitute
from opscope.ir.types import Type
from opscope.ops.builder import Builder
from opscope.ops.definition import Op
from opscope.protocol.arrays import ArrayLike
from opscope.protocol.cells import Cell


class Symbol(ArrayLike):
    __slots__ = ("builder",)
    _priority = 2

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder = builder
        super().__init__(Cell(value))

    @property
    def _type(self) -> Type:
        value: Value = self._content
        return value.type

    @property
    def _is_constant(self) -> bool:
        return self.builder.known(self._content) is not None

    def _like(self, content: Any) -> Self:
        return type(self)(self.builder, content)

    def _lift(self, array: Any) -> Any:
        return array if isinstance(array, Symbol) else self._like(self.builder.constant(array))

    def _apply(self, op: Op, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        def values(nest: Any) -> Any:
            return substitute(
                nest, lambda item: isinstance(item, Symbol), lambda item: item._content
            )

        settings = {name: values(setting) for name, setting in attributes.items()}
        result = self.builder.op(op.name, *values(inputs), **settings)
        return symbols(self.builder, result)


def symbols(builder: Builder, nest: Any) -> Any:
    return substitute(nest, lambda item: isinstance(item, Value), partial(Symbol, builder))


def symbolic_call(builder: Builder, op: Operation) -> tuple[list[Any], dict[str, Any]]:
    """Return an op's inputs, one for each slot, and its attributes, with Symbols for the values."""
    definition = kernel_op(op.name)
    context, known = definition.context(op), definition.signature.attributes
    inputs = rule_arguments(context, [each.item for each in context.operands])
    settings = {name: symbols(builder, x) for name, x in op.attributes.items() if name in known}
    return symbols(builder, inputs), settings
