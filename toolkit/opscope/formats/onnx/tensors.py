"""Read the tensors of an ONNX file: stored in it, in a file beside it, or sparsely."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from opscope.core.dtypes import DTYPE_NAMES, DType, as_dtype
from opscope.core.errors import FileMissingError, LoadError
from opscope.formats.finding import refuse_outside, refuse_stand_ins
from opscope.ir.types import MAX_RANK
from opscope.ops.inference import MAX_TENSOR_BYTES

DTYPES: dict[int, DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(d): d for d in map(as_dtype, DTYPE_NAMES)
}

MAX_SPARSE_BYTES = 2**30
"""A few bytes of a file can declare a sparse tensor of any size, so their sum has a limit."""

MAX_REREADS = 4
"""Tied weights may point at the same bytes. Without a limit, a small file could fill memory."""


def checked_shape(sizes: Sequence[int]) -> tuple[int, ...]:
    if len(sizes) > MAX_RANK:
        raise ValueError(f"a tensor has {len(sizes)} axes, and the limit is {MAX_RANK}")
    if min(sizes, default=0) < 0:
        raise ValueError(f"the shape {list(sizes)} has a negative size")
    if math.prod(filter(None, sizes)) > MAX_TENSOR_BYTES:
        raise ValueError(f"a tensor of shape {list(sizes)} is past the limit of 1 TiB")
    return tuple(sizes)


class TensorReader:
    def __init__(self, model: Path) -> None:
        self.model = model
        self._read: Counter[Path] = Counter()
        self._expanded = 0

    def dense(self, tensor: onnx.TensorProto) -> Any:
        shape, dtype = checked_shape(tensor.dims), DTYPES[tensor.data_type]
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            data = self._external(tensor, math.prod(shape) * dtype.itemsize)
            return np.frombuffer(data, dtype).reshape(shape)
        try:
            return numpy_helper.to_array(tensor)
        except ValueError:
            raise ValueError(
                f"the tensor {tensor.name!r} declares the shape {list(shape)}, but its data is of "
                "another size"
            ) from None

    def sparse(self, tensor: onnx.SparseTensorProto) -> Any:
        shape = checked_shape(tensor.dims)
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        self._expanded += math.prod(shape) * values.itemsize
        if self._expanded > MAX_SPARSE_BYTES:
            raise LoadError(f"{self.model} has sparse tensors past the limit of 1 GiB in all.")
        array = np.zeros(shape, values.dtype)
        # The indices are positions in the flat tensor, or one row of coordinates for each value.
        flat = np.ravel_multi_index(indices.T, shape) if indices.ndim > 1 else indices
        array.reshape(-1)[flat] = values
        return array

    def _external(self, tensor: onnx.TensorProto, length: int) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = self._beside(entries.get("location", ""))
        offset, size = int(entries.get("offset") or 0), file.stat().st_size
        if offset < 0 or int(entries.get("length") or length) != length:
            raise ValueError(f"the offset or length of {tensor.name!r} does not fit its shape")
        if offset + length > size:
            raise LoadError(f"{file} is cut off: it ends before the tensor {tensor.name!r} does.")
        self._read[file] += length
        if self._read[file] > MAX_REREADS * size:
            raise ValueError(f"its tensors read {file.name} more than {MAX_REREADS} times over")
        with file.open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)

    def _beside(self, location: str) -> Path:
        path = PureWindowsPath(location)  # it takes both kinds of slash, and knows drive letters
        if path.anchor or ".." in path.parts:
            raise LoadError(f"{self.model} points at weights outside its folder: {location}.")
        file = self.model.parent.joinpath(*path.parts)
        if file not in self._read:
            refuse_outside(file, self.model)
            if not file.is_file():
                raise FileMissingError(f"The weights of {self.model} are missing: {file}.")
            refuse_stand_ins(file)
        return file
