"""What one call of an op costs: its FLOPs, and the bytes that it reads and writes.

These follow from the op's definition and the sizes that ran. They are the same whichever kernel
ran, however many temporaries NumPy made, and however many products Winograd's trick saved.

>>> import numpy as np
>>> from opscope.ops.linalg import matmul
>>> x, w = np.ones((2, 3), "float32"), np.ones((3, 5), "float32")
>>> cost_of(matmul, [x, w], {}, x @ w)
Cost(flops=60, read=84, written=40)

For most ops the kind says it all. The others have a rule in their record: see `flops.py`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from opscope.core.errors import InvalidArgumentError
from opscope.core.events import Cost
from opscope.core.payloads import Array
from opscope.devices import arrays_in, device_at, place_of
from opscope.ir.opdef import Kind

if TYPE_CHECKING:
    from opscope.ops.definition import Op


def cost_of(op: "Op", slots: Sequence[Any], attributes: Mapping[str, Any], result: Any) -> Cost:
    """`slots` and `attributes` are what the kernel was given."""
    if op.kind is Kind.VIEW or not op.computes:
        return Cost()
    roles = [(slot.role, x) for slot, x in zip(op.signature.slots, slots, strict=False)]
    inputs, results = [arrays_in(x) for role, x in roles if role == "data"], arrays_in(result)
    is_in_place = any(role == "out" and x is not None for role, x in roles)
    made = results
    if op.view and not is_in_place:  # what it only hands on is not written
        given = set(map(_buffer, arrays_in(inputs)))
        if not (made := [each for each in results if _buffer(each) not in given]):
            return Cost()  # it had nothing to do, as `sum_like` when the shapes agree

    def ask(field: str) -> int:
        values = [*slots, *[None] * op.signature.input_count][: op.signature.input_count]
        try:
            number = getattr(op, field)(result, *values, **op.signature.defaults | dict(attributes))
            if 0 <= number < math.inf:
                return int(number)
            raise ValueError(f"it gave {number}")
        except Exception as error:
            raise InvalidArgumentError(
                f"The {field} rule of {op.name} failed: {error}. It takes the result, the inputs "
                "and the attributes, and gives a number of 0 or more."
            ) from error

    if op.flops is not None:
        flops = ask("flops")
    else:
        counted = {Kind.ELEMENTWISE: results, Kind.REDUCTION: arrays_in(inputs)}.get(op.kind, [])
        flops = counted[0].size if counted else 0
    if op.kind is Kind.ELEMENTWISE:  # `x * x` reads each element once
        inputs = [[x] for x in {id(x): x for x in arrays_in(inputs)}.values()]
    read, written = [sum(map(stored_bytes, each)) for each in inputs], sum(map(stored_bytes, made))
    if op.part is not None and any(inputs[:1]) and (is_in_place or not op.writes_part):
        part = min(ask("part") * inputs[0][0].dtype.itemsize, read[0])  # indices may repeat
        read[0] = 0 if op.writes_part and not flops else part  # `x[i] += v` reads, `x[i] = v` not
        written = part if op.writes_part else written
    return Cost(flops, sum(read), written)


def stored_bytes(array: Array) -> int:
    """An axis that broadcasting has repeated is in memory only once."""
    sizes = (n if step else min(n, 1) for n, step in zip(array.shape, array.strides, strict=True))
    return math.prod(sizes) * int(array.dtype.itemsize)


def _buffer(array: Array) -> int:
    return id(device_at(place_of(array)).allocation_of(array))
