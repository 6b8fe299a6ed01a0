"""Read the exporter's ONNX model, with what only the module knows: names, weights and lines."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import onnx_ir

from opscope.core.dtypes import is_bool
from opscope.core.errors import OpscopeError, UnsupportedError
from opscope.formats.onnx import decode
from opscope.formats.onnx.document import Graph, Node
from opscope.formats.onnx.translation import Translation
from opscope.formats.pytorch.lines import STACK_TRACE, line_in
from opscope.formats.pytorch.rules.table import CALL, apply_rule, note_dtypes, op_name
from opscope.formats.pytorch.state import Snapshot, refuse_writes
from opscope.ir.names import Namer
from opscope.ir.program import Program


class _Translation(Translation):
    def results(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        if CALL in node.metadata:
            node.op_type = op_name(node.metadata)
            self.b.provenance = self.b.provenance._replace(origin=node.label)
            return [apply_rule(self.b, node.metadata, inputs)]
        if node.op_type == "Add" and is_bool(inputs[0].type.dtype):  # which ONNX does not allow
            return [self.b.logical_or(*inputs)]
        return super().results(node, inputs)


def read_exported(exported: Any, module: Any, snapshot: Snapshot, feeds: list[str]) -> Program:
    signature = exported.exported_program.graph_signature
    written = [*signature.parameters_to_mutate.values(), *signature.buffers_to_mutate.values()]
    refuse_writes(module, written)

    trained = {name: weight.requires_grad for name, weight in module.named_parameters()}
    stored = _take_out_weights(exported.model.graph, snapshot)
    trained |= {name: False for name in stored.values() if name not in trained}
    _name_values(exported.model.graph, feeds, stored, trained)
    note_dtypes(exported.model.graph)
    try:
        graph = decode(onnx_ir.to_proto(exported.model), Path("Its ONNX model"))
        graph.initializers = {name: snapshot.arrays[name] for name in trained}
        graph.trained = trained
        find_line = cache(line_in)
        for node in _all_nodes(graph):
            node.source = find_line(node.metadata.get(STACK_TRACE, ""))
        program = _Translation(graph).program()
    except UnsupportedError:
        raise
    except OpscopeError as error:
        raise UnsupportedError(f"PyTorch's exporter wrote an unsound model. {error}") from error
    program.name = type(module).__name__
    return program


def _take_out_weights(graph: Any, snapshot: Snapshot) -> dict[Any, str]:
    """Return the module's name for each value that stood for one of its tensors.

    A tied weight has several names, and the exporter may have chosen any, so tensors are told by
    identity. One that the module does not hold was written out in `forward`, and is a constant.
    """
    names = {id(tensor): name for name, tensor in snapshot.tensors.items()}
    stored = {}
    for value in list(graph.initializers.values()):
        del graph.initializers[value.name]
        if name := names.get(id(value.const_value.raw)):
            stored[value] = name
        else:
            constant = onnx_ir.node("Constant", [], {"value": value.const_value})
            if len(graph):
                graph.insert_before(graph[0], constant)
            else:
                graph.append(constant)
            value.replace_all_uses_with(constant.outputs[0], replace_graph_outputs=True)
    return stored


def _name_values(graph: Any, feeds: list[str], stored: dict[Any, str], weights: Any) -> None:
    """Feeds and weights get their names first. Another value that has one of them yields it."""
    for value, name in [*zip(graph.inputs, feeds, strict=True), *stored.items()]:
        value.name = name
    names = Namer([*feeds, *weights])
    for part in (graph, *graph.subgraphs()):
        results = [value for node in part for value in node.outputs]
        for value in results if part is graph else [*part.inputs, *results]:
            value.name = value.name and names.fresh(value.name)


def _all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        for inner in node.graphs:
            yield from _all_nodes(inner)
