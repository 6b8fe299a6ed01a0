"""Fold a batch norm into the convolution before it.

With fixed statistics a batch norm only scales and shifts each channel. A convolution can do both
for nothing, if its filters are scaled and its bias is shifted once, before any run.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from opscope.core.dtypes import is_half
from opscope.core.events import Reason
from opscope.core.layout import Layout, copy_as
from opscope.ir.names import Namer
from opscope.ir.opdef import Kind
from opscope.ir.program import Operation, Program, Value
from opscope.ir.types import Type
from opscope.passes.phases import Phase, declare_pass
from opscope.passes.rewriting import Rewriter, rewrite


@declare_pass(runs_in=[Phase.GRAPH])
def fold_batch_norm(program: Program) -> Program:
    """Merge each batch norm that has fixed statistics into the convolution before it.

    The new weights are new parameters. An executor makes them again if an old one is set.
    """
    if not any(op.name == "batch_norm" for op in program.walk()):
        return program.unchanged()
    program = program.copy()
    with rewrite(program) as rewriter:
        folder = _Folder(rewriter)
        for op in rewriter.walk():
            if op.name == "batch_norm" and (why := folder.fold(op)):
                reason = Reason("Did not fold the batch_norm {y}: {why}.", y=op.results[0], why=why)
                program.note(reason, *op.results, done=False)
        folder.drop_replaced_parameters()
    return program


class _Folder:
    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter, self.program = rewriter, rewriter.program
        self.names = Namer([*self.program.parameters, *(x.name for x in self.program.values())])
        self.first_op = self.program.block.ops[0]
        self.replaced: dict[Value, None] = {}

    def fold(self, norm: Operation) -> str:
        """Turn the batch norm into the convolution, or say why not."""
        rewriter, (chain, shift) = self.rewriter, self.chain_before(norm)
        is_here = all(rewriter.block_of(op) is rewriter.block_of(norm) for op in chain)
        if not chain or not is_here or norm.attributes.get("axis", 1) != 1:
            return "it does not normalise the channels of a convolution in its block"
        conv, [y] = chain[0], norm.results
        if any(self.uses(op.results[0]) > 1 for op in chain):
            return "the convolution's own result is needed too"
        sources = [*[*conv.inputs, None][1:3], *[*norm.inputs, None, None][1:5]]
        arrays = [self.known(value) for value in sources]
        unknown = [x for x, array in zip(sources, arrays, strict=True) if x and array is None]
        if unknown or norm.operands != [value for value in norm.inputs if value]:
            return "its weights are not all known before the run"
        if y.type.dtype != conv.results[0].type.dtype or is_half(y.type.dtype):
            return "it would be computed in another precision"
        weight, bias = _folded(arrays, shift, norm.attributes.get("epsilon", 1e-5), y.type.dtype)
        if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
            return "the folded weights would not be finite"

        weights = self.parameter(conv, "folded", weight), self.parameter(conv, "bias", bias)
        why = Reason("A batch_norm is folded into its weights.")
        folded = replace(conv, inputs=[conv.inputs[0], *weights], results=[y], reason=why)
        rewriter.insert(folded, before=norm)
        for op in (*chain, norm):
            rewriter.erase(op)
            self.replaced.update(dict.fromkeys(op.operands))
        template = "Folded the batch_norm {y} into the weights of the conv {x}."
        replaced = [*(op.results[0] for op in chain), *filter(None, sources)]
        self.program.note(Reason(template, y=y, x=conv.results[0]), y, *replaced)
        return ""

    def chain_before(self, norm: Operation) -> tuple[list[Operation], Any]:
        """Return the convolution, and the `add` of a bias after it, where Paddle puts one."""
        op, shift = self.rewriter.producer(norm.inputs[0]), 0.0
        chain: list[Operation] = []
        if op is not None and op.name == "add" and self.is_per_channel(*op.inputs):
            chain, shift = [op], self.known(op.inputs[1]).ravel()
            op = self.rewriter.producer(op.inputs[0])
        return [op, *chain] if op is not None and op.name == "conv" else [], shift

    def is_per_channel(self, x: Value, bias: Value) -> bool:
        shape, array = x.type.shape, self.known(bias)
        if shape is None or len(shape) < 3 or array is None or array.dtype != x.type.dtype:
            return False
        return bool(
            array.shape in [(*start, shape[1], *[1] * len(shape[2:])) for start in ([], [1])]
        )

    def known(self, value: Any) -> Any:
        op = self.rewriter.producer(value)
        if op is None:
            return None
        if op.name == "reshape" and value.type.size:
            source = self.known(op.inputs[0])
            return None if source is None else source.reshape(value.type.shape)
        if op.kind is Kind.PARAMETER and value.name in self.program.parameters:
            return np.asarray(self.program.parameters[value.name])
        return op.attributes["value"] if op.kind is Kind.CONSTANT else None

    def parameter(self, conv: Operation, suffix: str, array: Any) -> Value:
        hint = f"{conv.inputs[1].name}.{suffix}"
        value = Value(self.names.fresh(hint), Type(array.dtype, array.shape))
        self.program.parameters[value.name] = array
        declared = Operation("parameter", [], {"trainable": False}, [value])
        self.rewriter.insert(declared.credit(conv.provenance), before=self.first_op)
        return value

    def uses(self, value: Value) -> int:
        return len(self.rewriter.users(value)) + (value.name in self.program.skip_gc_vars)

    def drop_replaced_parameters(self) -> None:
        for value in self.replaced:
            op = self.rewriter.producer(value)
            if op is not None and op.kind is Kind.PARAMETER and not self.uses(value):
                self.rewriter.erase(op)


def _folded(arrays: list[Any], shift: Any, epsilon: float, dtype: Any) -> tuple[Any, Any]:
    weight, bias, mean, variance, scale, offset = arrays
    with np.errstate(all="ignore"):
        factor = (1 if scale is None else scale) / np.sqrt(variance.astype("float64") + epsilon)
        centre = mean.astype("float64") - shift - (0 if bias is None else bias)
        bias = ((0 if offset is None else offset) - centre * factor).astype(dtype)
        # Stored as the kernel wants them, the filters need no third copy in a transform cache.
        filters = copy_as(np, weight, Layout.CHANNELS_LAST, dtype)
        filters *= factor.astype(dtype).reshape(-1, *[1] * (weight.ndim - 1))
    return filters, bias
