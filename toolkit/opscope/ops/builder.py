"""Build a program op by op. Each op is checked and typed as it is added."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np

from opscope.core.dtypes import array_of, as_dtype
from opscope.core.errors import did_you_mean
from opscope.dispatch.registry import KernelOp, kernel_op
from opscope.ir.names import Namer
from opscope.ir.opdef import OPS, Kind
from opscope.ir.program import Block, Operation, Program, Provenance, Value, substitute
from opscope.ir.types import Type
from opscope.ir.verifier import verify
from opscope.ops.inference import Inference, infer_types
from opscope.ops.numbers import numbers_to_arrays


class Builder:
    """`builder.add(x, 1)` is short for `builder.op("add", x, 1)`."""

    def __init__(self, program: Program | None = None) -> None:
        """Given a program whose last op has been taken off, it goes on from there."""
        self.program = program or Program()
        self.names = Namer(value.name for value in self.program.values())
        self.provenance = Provenance()
        """Where the ops that are added now come from."""

        self._blocks = [self.program.block]
        self._inference = Inference()
        constants = [op for op in self.program.walk() if op.kind is Kind.CONSTANT]
        self._inference.block(Block(ops=constants), certain=False)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if not isinstance(OPS.get(name), KernelOp):
            raise AttributeError(f"There is no op named {name}.{did_you_mean(name, OPS)}")
        return partial(self.op, name)

    @property
    def open_block(self) -> Block:
        """The block that ops are added to now."""
        return self._blocks[-1]

    @property
    def open_blocks(self) -> list[Block]:
        """That block and those around it, the outermost first."""
        return list(self._blocks)

    @property
    def latest(self) -> Operation:
        """The op that was last added to the open block."""
        return self._blocks[-1].ops[-1]

    def data(self, name: str, declared: Type, kind: str = "data") -> Value:
        return self._source(Operation(kind), name, declared)

    def parameter(self, name: str, array: Any, trainable: bool = True) -> Value:
        self.program.parameters[name] = array
        op = Operation("parameter", [], {} if trainable else {"trainable": False})
        return self._source(op, name, Type(as_dtype(array.dtype), array.shape))

    def constant(self, value: Any, dtype: Any = None) -> Value:
        array = np.array(array_of(value) if dtype is None else value, dtype, order="C")
        array.flags.writeable = False
        result = Value(self.names.fresh())
        return self.add_operation(Operation("constant", [], {"value": array}, [result]))[0]

    def known(self, value: Value) -> Any:
        """Return a constant's array, or None for any other value."""
        return self._inference.constants.get(value)

    def op(self, name: str, /, *inputs: Any, **attributes: Any) -> Any:
        """Add an op and return its result, or a list of them. Numbers become constants."""
        definition = kernel_op(name)
        arrays = numbers_to_arrays(definition, inputs, attributes, lambda item: item.type.dtype)
        values = substitute(arrays, _is_host_data, self.constant)
        attributes = {key: _plain(setting) for key, setting in attributes.items()}
        results = self.add_operation(Operation(name, values, attributes))
        return results if definition.signature.returns.is_list else results[0]

    def block(self, arguments: Sequence[Type] = ()) -> AbstractContextManager[Block]:
        """Ops added inside the `with` go to a new block. End it with `yield_`."""
        return self.inside(Block([Value(self.names.fresh(), each) for each in arguments]))

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        """Go on adding to a block that has not been ended yet."""
        self._blocks.append(block)
        try:
            yield block
        finally:
            self._blocks.pop()

    def yield_(self, values: Sequence[Value]) -> None:
        self.add_operation(Operation("yield", list(values)))

    def if_(self, condition: Value, then: Block, otherwise: Block) -> list[Value]:
        return self.add_operation(Operation("if", [condition], blocks=[then, otherwise]))

    def while_(self, condition: Value, initial: Sequence[Value], body: Block) -> list[Value]:
        """The body's arguments may have been given loose types. This tightens them."""
        return self.add_operation(Operation("while", [condition, *initial], blocks=[body]))

    def cast_any(self, value: Value, dtype: Any) -> Value:
        """Cast a tensor, or every part of another payload."""
        name = "cast" if value.type.is_dense else "transform"
        return self.add_operation(Operation(name, [value], {"dtype": dtype}))[0]

    def append(self, op: Operation) -> None:
        """Add an op from another program. Its operands and names must be this one's already."""
        provenance = op.provenance
        self.add_operation(op)
        op.credit(provenance)

    def finish(self, fetches: Sequence[Value]) -> Program:
        self.add_operation(Operation("fetch", list(fetches)))
        verify(self.program)
        infer_types(self.program)
        return self.program

    def _source(self, op: Operation, name: str, declared: Type) -> Value:
        self.names.taken.add(name)
        op.results = [Value(name, declared)]
        with self.inside(self.program.block):
            return self.add_operation(op)[0]

    def add_operation(self, op: Operation) -> list[Value]:
        """Add an op as it is, and return its results. They are made if it has none yet."""
        op.credit(self.provenance)
        if op.blocks:
            # The blocks may have been built on loose types, so forget where their loops settled.
            self._inference.restart_loops()
        types = self._inference.result_types(op, certain=len(self._blocks) == 1)
        op.results = op.results or [Value(self.names.fresh()) for _ in types]
        for result, inferred in zip(op.results, types, strict=True):
            result.type = inferred
        self._blocks[-1].ops.append(op)
        return list(op.results)


def _is_host_data(item: Any) -> bool:
    return isinstance(item, np.ndarray | np.generic)


def _plain(setting: Any) -> Any:
    """Attributes hold only what the text form can spell."""
    if isinstance(setting, type):
        return as_dtype(setting)
    return substitute(setting, _is_host_data, lambda item: item.tolist())
