"""Ops that take a shape from another tensor, at run time, without reading that tensor's data.

Gradient rules are built on them. So a rule is right for sizes that only a run can tell, and
backward keeps no buffer merely to know its shape.
"""

from typing import Any

from opscope.core.containers import Stack, TensorArray
from opscope.core.layout import Layout
from opscope.core.payloads import PAYLOADS, Array, Payload, map_dense, sample_of
from opscope.core.place import CPU
from opscope.devices import copy_to, device_at, place_of
from opscope.dispatch.attributes import UNKNOWN, IntArray
from opscope.dispatch.signature import AnyMetadata, AnyPayload, Metadata
from opscope.ir.opdef import Kind
from opscope.ir.types import Dims, could_match, shape_text
from opscope.ops.definition import Namespace, define
from opscope.ops.rules import known, like_first, same_shape, second_shape


@define(dtype=like_first, shape=same_shape)
def zeros_like(xp: Namespace, like: Metadata) -> Array:
    return xp.zeros(like.shape, like.dtype)


@define(
    kind=Kind.VIEW, dtype=like_first, shape=second_shape, layout=Layout.ROW_MAJOR, can_fail=True
)
def reshape_like(xp: Namespace, x: Array, like: Metadata) -> Array:
    return x.reshape(like.shape)


@define(kind=Kind.VIEW, dtype=like_first, shape=second_shape, can_fail=True)
def broadcast_like(xp: Namespace, x: Array, like: Metadata) -> Array:
    return xp.broadcast_to(x, like.shape)


@define(kind=Kind.REDUCTION, dtype=like_first, shape=second_shape, view=True, can_fail=True)
def sum_like(xp: Namespace, x: Array, like: Metadata) -> Array:
    """Undo broadcasting: sum over the axes along which `like` would have been repeated."""
    if x.shape == like.shape:
        return x
    sizes = ((1,) * x.ndim + like.shape)[len(like.shape) :]
    axes = tuple(axis for axis, size in enumerate(sizes) if size == 1)
    return x.sum(axis=axes, dtype=x.dtype).reshape(like.shape)


def _ensured(x: Dims, *, shape: IntArray) -> Dims:
    sizes = tuple(None if size == -1 else size for size in known(shape))
    if x is not UNKNOWN and not could_match(x, sizes):
        raise ValueError(f"the shape is {shape_text(x)}, not {shape_text(sizes)}")
    return sizes


@define(kind=Kind.VIEW, shape=_ensured, can_fail=True, computes=False)
def ensure_shape(xp: Namespace, x: Array, *, shape: IntArray) -> Array:
    """Check a shape that inference cannot work out, so that later ops can rely on it. -1 is any."""
    _ensured(x.shape, shape=shape)
    return x


@define(kind=Kind.VIEW, dtype=like_first, shape=same_shape, computes=False)
def keep_gradient(xp: Namespace, x: Array, old: Array) -> Array:
    """Give `x`, and pass its gradient to `old`. That is what a write under `no_grad` does."""
    return x


def unchanged(g: Any, *others: Any, **attributes: Any) -> Any:
    """The rule of an op that hands its input on."""
    return g


def reshaped_back(g: Any, y: Any, x: Any, *others: Any, **attributes: Any) -> Any:
    """The rule of an op that only gives the same elements another shape."""
    return reshape_like(g, x)


def summed_back(g: Any, y: Any, x: Any, *others: Any, **attributes: Any) -> Any:
    """The rule of an op that repeats its input by broadcasting."""
    return sum_like(g, x)


zeros_like.gradient(None)
reshape_like.gradient(reshaped_back, None)
broadcast_like.gradient(summed_back, None)
sum_like.gradient(lambda g, y, x, like: broadcast_like(g, x), None)
ensure_shape.gradient(unchanged)
keep_gradient.gradient(None, unchanged)


# A gradient has the kind of its value. These two are `zeros_like` and `add` for any other payload.


@define(dtype=like_first, view=True)
def payload_zeros(xp: Namespace, like: AnyMetadata) -> AnyPayload:
    """The zero of a payload that is not a dense tensor. Of a tensor array, that is an empty one."""
    return PAYLOADS[like.was].zero(like, xp)


@define(view=True, computes=False, launches=True)
def payload_add(xp: Namespace, first: AnyPayload, second: AnyPayload) -> AnyPayload:
    """The sum of two gradients that are not dense tensors."""
    return _added(first, second)


def zero_of(item: Any) -> Any:
    """Return the gradient that adds nothing, for a handle on any payload."""
    return zeros_like(item) if item._type.is_tensor else payload_zeros(item)


def _added(first: Any, second: Any) -> Any:
    # A launch hands the device every part. Two long lists mostly have one item in common, or none.
    if isinstance(first, TensorArray | Stack):
        return first.add(second, _added)
    samples = [each for each in map(sample_of, (first, second)) if each is not None]
    device = device_at(place_of(samples[0]) if samples else CPU)
    second = map_dense(lambda x: copy_to(x, device.place), second)  # one may have been on a mesh
    return device.launch(
        lambda xp, a, b: a.add(b) if isinstance(a, Payload) else a + b, first, second
    )


payload_zeros.gradient(None)
payload_add.gradient(unchanged, unchanged)
