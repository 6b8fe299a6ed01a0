"""Decide once, run many times: for eager ops too.

Preparing an op costs many times what a small kernel does, and what it decides depends only on the
op, its attributes, and its inputs' dtypes and places. So where the decision was "call this host
kernel on the data as it is", it is remembered under those.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opscope.core.dtypes import is_number
from opscope.core.layout import Layout
from opscope.core.place import CPU
from opscope.devices.quiet import QUIET
from opscope.dispatch.context import is_tensor
from opscope.dispatch.prepared import PreparedOp
from opscope.dispatch.registry import DECISIONS, is_built_in, kernels
from opscope.ir.program import find
from opscope.ops.definition import HandleBase, Op, op_named

MAX_DECISIONS = 4096


@dataclass(slots=True)
class Shortcut:
    op: Op
    function: Callable[..., Any]
    number_dtypes: list[Any]
    """For each input that is a Python number, the dtype that the kernel wants. Else None."""


def attributes_key(attributes: Mapping[str, Any]) -> Hashable:
    """Their text tells 1, 1.0 and True apart. With tensors among them, there is no shortcut."""
    tensors = find([*attributes.values()], lambda x: isinstance(x, HandleBase) or is_tensor(x))
    return None if tensors else repr(attributes)


def remember(key: Hashable, inputs: Sequence[Any], prepared: PreparedOp) -> None:
    """A kernel that wants a layout is left out: whether it needs a transform depends on strides."""
    op = op_named(prepared.definition.name)
    own_kernels = all(
        kernel is op.kernel and each.layout is Layout.ANY
        for each, kernel in kernels(op.name).items()
        if each.backend == "cpu"
    )
    forms = zip(prepared.types, prepared.wanted, strict=True)
    is_plain = prepared.place == CPU and all(have.dtype == want.dtype for have, want in forms)
    is_ours = is_built_in(op.kernel)
    is_fixed = len(prepared.types) == len(inputs)  # or tensors were given as attributes
    if not (is_plain and own_kernels and is_ours and is_fixed) or op.signature.returns.is_list:
        return
    pairs = zip(inputs, prepared.types, strict=True)
    dtypes = [given.dtype if is_number(item) else None for item, given in pairs]
    function = prepared.function
    if any(dtype is not None for dtype in dtypes):
        function = partial(_with_numbers, function, dtypes)
    function = partial(QUIET.copy().run, function)  # it fails if another thread is inside
    if len(DECISIONS) >= MAX_DECISIONS:
        DECISIONS.clear()
    DECISIONS[key] = Shortcut(op, function, dtypes)


def _with_numbers(function: Callable[..., Any], dtypes: list[Any], *data: Any) -> Any:
    pairs = zip(data, dtypes, strict=True)
    return function(*[x if dtype is None else np.array(x, dtype) for x, dtype in pairs])
