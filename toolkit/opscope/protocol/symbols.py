"""A Symbol is a handle on a value of a program that is being built. An op on it is appended."""

from collections.abc import Sequence
from typing import Any, Self

from opscope.ir.program import Value, substitute
from opscope.ir.types import Type
from opscope.ops.builder import Builder
from opscope.ops.definition import Op
from opscope.protocol.arrays import ArrayLike
from opscope.protocol.memory import Cell


class Symbol(ArrayLike):
    __slots__ = ("builder",)
    priority = 2

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder = builder
        super().__init__(Cell(value))

    @property
    def type(self) -> Type:
        value: Value = self.content
        return value.type

    def like(self, content: Any) -> Self:
        return type(self)(self.builder, content)

    def lift(self, array: Any) -> Any:
        return array if isinstance(array, Symbol) else self.like(self.builder.constant(array))

    def apply(self, op: Op, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        def values(nest: Any) -> Any:
            return substitute(
                nest, lambda item: isinstance(item, Symbol), lambda item: item.content
            )

        settings = {name: values(setting) for name, setting in attributes.items()}
        result = self.builder.op(op.name, *values(inputs), **settings)
        return substitute(result, lambda item: True, self.like)
