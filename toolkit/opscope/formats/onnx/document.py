"""Decode an ONNX file into plain records, and check each node against its op's schema."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import AttributeProto
from onnx.defs import OpSchema

from opscope.core.errors import LoadError, OpscopeError
from opscope.core.source import SourceLine
from opscope.formats.modules import TORCH_SCOPES, module_of_path, module_of_scopes
from opscope.formats.onnx.tensors import TensorReader
from opscope.formats.onnx.types import declared_shape, declared_type
from opscope.ir.types import Dims, Type
from opscope.passes.ordering import stable_order

MAX_FILE_BYTES = 2**31
"""Protobuf's own limit. Larger models keep their weights in other files."""

MAX_NESTING = 30
"""Protobuf reads messages 100 deep, and each graph in a graph takes three of those."""

STANDARD_DOMAINS = ("", "ai.onnx")

Functions: TypeAlias = dict[tuple[str, str, str], onnx.FunctionProto]
"""A model's own functions, by domain, name and overload."""

_Message = TypeVar("_Message", bound=Message)


class Call(NamedTuple):
    """What `functions.py` needs, to expand a node once its inputs' types are known."""

    proto: onnx.NodeProto
    decoder: "Decoder"


@dataclass(eq=False)
class Node:
    """Values go by their names. An empty name is an input or output that is left out."""

    schema: OpSchema | None
    """None for a call of one of the model's own functions."""

    op_type: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    """With the schema's defaults filled in."""

    module: tuple[str, ...]
    metadata: dict[str, str]
    source: SourceLine | None = None
    call: Call | None = None
    readers: set[str] = field(default_factory=set)
    """The ops that read its outputs, as they are or after a cast."""

    @property
    def label(self) -> str:
        return f"{self.op_type} {self.name}".strip()

    @property
    def graphs(self) -> list["Graph"]:
        return [each for each in self.attributes.values() if isinstance(each, Graph)]

    @property
    def reads(self) -> set[str]:
        """Its inputs, and what its graphs read from outside."""
        return set(self.inputs).union(*(graph.outer_names for graph in self.graphs)) - {""}


@dataclass(eq=False)
class Graph:
    inputs: dict[str, Type | None]
    initializers: dict[str, Any]
    nodes: list[Node]
    outputs: list[tuple[str, Dims | None]]
    trained: dict[str, bool] = field(default_factory=dict)
    """The initializers of which it is known, and no guess, whether they are trained."""

    feedable: dict[str, Type] = field(default_factory=dict)
    """The initializers that are only the default of an input."""

    @cached_property
    def outer_names(self) -> set[str]:
        read = {name for name, _ in self.outputs}.union(*(node.reads for node in self.nodes))
        return read.difference(self.inputs, self.initializers, *(x.outputs for x in self.nodes))


def read_model(file: Path) -> onnx.ModelProto:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise LoadError(f"{file} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
    try:
        model = onnx.load_model_from_string(file.read_bytes())
    except (DecodeError, UnicodeDecodeError) as error:
        if "depth" in str(error).lower():
            raise LoadError(f"{file} nests graphs past the limit of {MAX_NESTING}.") from None
        raise LoadError(f"{file} is cut off, damaged, or not an ONNX model.") from None
    # The list of opsets follows the graph, so a file that is cut off there can still be decoded.
    if not model.graph.output or not (model.opset_import or 0 < model.ir_version < 3):
        raise LoadError(f"{file} is cut off, or not an ONNX model: it lacks outputs or an opset.")
    return model


def opset_of(model: onnx.ModelProto | onnx.FunctionProto) -> int:
    """Imports of other domains matter only if a node uses them, and such a node is refused."""
    standard = (each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS)
    return max(standard, default=0)


@cache
def schema_of(op_type: str, opset: int) -> OpSchema | None:
    """Return the version of an op that is in force in an opset."""
    try:
        return onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def function_key(node: onnx.NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def graphs_in(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (each.g for each in node.attribute if each.HasField("g"))


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in graphs_in(node):
            yield from all_nodes(graph.node)


def detached(message: _Message) -> _Message:
    """Return a copy. Any part of a model keeps all of it in memory, weights included."""
    copy: _Message = type(message)()
    copy.CopyFrom(message)
    return copy


@dataclass(frozen=True)
class Decoder:
    file: Path
    opset: int
    functions: Functions
    tensors: TensorReader

    def in_opset(self, opset: int) -> "Decoder":
        return replace(self, opset=opset)

    def graph(self, proto: onnx.GraphProto) -> Graph:
        try:
            return self._graph(proto, 0)
        except OpscopeError:
            raise
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise LoadError(f"{self.file} is damaged: {error}.") from None

    def _graph(self, proto: onnx.GraphProto, depth: int) -> Graph:
        if depth > MAX_NESTING:
            raise LoadError(f"{self.file} nests graphs past the limit of {MAX_NESTING}.")
        arrays = {_text(each.name): self.tensors.dense(each) for each in proto.initializer}
        for sparse in proto.sparse_initializer:
            arrays[_text(sparse.values.name)] = self.tensors.sparse(sparse)
        inputs = {_text(each.name): declared_type(each.type) for each in proto.input}
        if len(inputs) < len(proto.input) or "" in inputs or "" in arrays:
            raise ValueError("each input and initializer needs a name of its own")
        nodes = [self._node(each, depth) for each in proto.node]
        outputs = [(_text(each.name), declared_shape(each.type)) for each in proto.output]
        return Graph(inputs, arrays, _with_readers(_in_order(nodes)), outputs)

    def _node(self, proto: onnx.NodeProto, depth: int) -> Node:
        inputs, outputs = ([*map(_text, names)] for names in (proto.input, proto.output))
        op_type, label, metadata = _text(proto.op_type), _text(proto.name), metadata_of(proto)
        # An op with no schema has been refused as unsupported, unless the model defines it.
        schema = None if function_key(proto) in self.functions else schema_of(op_type, self.opset)
        node = Node(schema, op_type, label, inputs, outputs, {}, _module(label, metadata), metadata)
        if schema is None or has_body(schema):
            node.call = Call(detached(proto), self)
        if schema is None:
            return node
        if not schema.min_input <= len(inputs) <= schema.max_input:
            raise ValueError(f"{node.label} cannot have {len(inputs)} inputs")
        if not schema.min_output <= len(outputs) <= schema.max_output:
            raise ValueError(f"{node.label} cannot have {len(outputs)} outputs")
        given = {attribute.name: attribute for attribute in proto.attribute}
        for name, wanted in schema.attributes.items():
            attribute = given.get(name, wanted.default_value)
            kind: Any = wanted.type
            if attribute.type == int(kind):
                node.attributes[name] = self._setting(attribute, depth)
            elif name in given or wanted.required:
                raise ValueError(f"{node.label} needs {name} to be of the kind {kind.name}")
        return node

    def _setting(self, attribute: AttributeProto, depth: int) -> Any:
        match attribute.type:
            case AttributeProto.GRAPH:
                return self._graph(attribute.g, depth + 1)
            case AttributeProto.TENSOR:
                return self.tensors.dense(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self.tensors.sparse(attribute.sparse_tensor)
            case AttributeProto.STRING:
                return attribute.s.decode()
            case AttributeProto.TYPE_PROTO:
                return declared_type(attribute.tp)
            case AttributeProto.STRINGS:
                return [each.decode() for each in attribute.strings]
        return onnx.helper.get_attribute_value(attribute)


def metadata_of(proto: Any) -> dict[str, str]:
    """A model runs without its metadata, so damage there is no reason to refuse it."""
    return {each.key: each.value for each in proto.metadata_props if isinstance(each.value, str)}


def _module(name: str, metadata: dict[str, str]) -> tuple[str, ...]:
    if TORCH_SCOPES in metadata:
        return module_of_scopes(metadata[TORCH_SCOPES])
    return module_of_path(name)


def _text(name: str | bytes) -> str:
    """Protobuf hands over bytes where a name is not UTF-8."""
    if isinstance(name, bytes):
        raise ValueError(f"the name {name[:60]!r} is not UTF-8")
    return name


def _with_readers(nodes: list[Node]) -> list[Node]:
    readers: dict[str, set[str]] = defaultdict(set)
    for node in reversed(nodes):
        node.readers = node.readers.union(*(readers[name] for name in node.outputs if name))
        for name in node.inputs:
            readers[name] |= node.readers if node.op_type == "Cast" else {node.op_type}
    return nodes


def _in_order(nodes: list[Node]) -> list[Node]:
    """Put each node after those that it reads from, and otherwise keep the file's order."""
    maker = {name: i for i, node in enumerate(nodes) for name in node.outputs}
    needs = {i: {maker[x] for x in node.reads if x in maker} for i, node in enumerate(nodes)}
    order = stable_order(needs)
    # The others are on a cycle or behind one, and the translation will name the value.
    return [nodes[i] for i in (*order, *sorted(needs.keys() - order))]
