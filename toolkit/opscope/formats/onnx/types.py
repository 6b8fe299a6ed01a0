"""ONNX's types and ours. A sequence is a tensor array, and either may be optional."""

import onnx
from onnx import helper

from opscope.core.containers import TensorArray
from opscope.core.payloads import DENSE
from opscope.formats.onnx.tensors import DTYPES, checked_shape
from opscope.ir.types import Dims, Type
from opscope.ops.optionals import OptionalArray, OptionalTensor

KINDS = {
    (): DENSE,
    ("sequence",): TensorArray.kind,
    ("optional",): OptionalTensor.kind,
    ("optional", "sequence"): OptionalArray.kind,
}
"""Our kind of payload for what ONNX wraps around a tensor, outermost first."""

_WRAPPERS = {kind: wrappers for wrappers, kind in KINDS.items()}
_CODES = {dtype: code for code, dtype in DTYPES.items()}


def unwrapped(declared: onnx.TypeProto) -> tuple[tuple[str, ...], onnx.TypeProto]:
    """`optional(seq(tensor(float)))` is `("optional", "sequence")` around `tensor(float)`."""
    field = declared.WhichOneof("value")
    if field not in ("sequence_type", "optional_type"):
        return (), declared
    wrappers, inner = unwrapped(getattr(declared, field).elem_type)
    return (field.removesuffix("_type"), *wrappers), inner


def declared_shape(declared: onnx.TypeProto) -> Dims | None:
    """A symbolic size, such as `batch`, becomes an unknown one."""
    tensor = declared.tensor_type
    if not tensor.HasField("shape"):
        return None
    sizes = [size.dim_value if size.HasField("dim_value") else -1 for size in tensor.shape.dim]
    checked_shape([max(size, 0) for size in sizes])
    return tuple(None if size < 0 else size for size in sizes)


def declared_type(declared: onnx.TypeProto) -> Type | None:
    wrappers, inner = unwrapped(declared)
    dtype = DTYPES.get(inner.tensor_type.elem_type)
    return None if dtype is None else Type(dtype, declared_shape(declared), kind=KINDS[wrappers])


def type_proto(ours: Type | None) -> onnx.TypeProto:
    if ours is None:
        return onnx.TypeProto()
    proto = helper.make_tensor_type_proto(_CODES[ours.dtype], ours.shape)
    for wrapper in reversed(_WRAPPERS[ours.kind]):
        proto = getattr(helper, f"make_{wrapper}_type_proto")(proto)
    return proto


def type_name(ours: Type) -> str:
    """As a schema lists the types that an input may have: `seq(tensor(float))`."""
    name = f"tensor({onnx.TensorProto.DataType.Name(_CODES[ours.dtype]).lower()})"
    for wrapper in reversed(_WRAPPERS[ours.kind]):
        name = f"{wrapper.replace('sequence', 'seq')}({name})"
    return name
