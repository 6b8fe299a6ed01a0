"""Kernel keys, and the choice of a kernel when the expected one does not exist.

>>> from opscope.core.dtypes import FLOAT32
>>> expected = KernelKey("sim", Layout.ROW_MAJOR, FLOAT32)
>>> choose_kernel(expected, available=[KernelKey("cpu", Layout.ANY, FLOAT32)])
(cpu, any, float32)
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

from opscope.core.dtypes import DType
from opscope.core.errors import NotFoundError, PolicyError
from opscope.core.events import Reason
from opscope.core.layout import Layout
from opscope.core.place import CPU, Place
from opscope.ir.types import Type


class KernelKey(NamedTuple):
    """What a kernel is registered under. `sim:0` and `sim:1` share a backend, and so their keys."""

    backend: str
    layout: Layout
    dtype: DType

    def __repr__(self) -> str:
        return f"({self.backend}, {self.layout}, {self.dtype})"


KernelPolicy: TypeAlias = Callable[
    [KernelKey, Collection[KernelKey], Sequence[Type]], KernelKey | None
]


def fallbacks(expected: KernelKey) -> list[KernelKey]:
    """Return the keys to try, best first. The dtype never changes: that would change results."""
    keys = (
        KernelKey(backend, layout, expected.dtype)
        for backend in (expected.backend, "cpu")
        for layout in (expected.layout, Layout.ANY)
    )
    return list(dict.fromkeys(keys))


def choose_kernel(
    expected: KernelKey, available: Collection[KernelKey], inputs: Sequence[Type] = ()
) -> KernelKey | None:
    """The default policy: the first fallback that is registered, or None.

    `inputs` are the types of the op's inputs, for policies that weigh the cost of moving them.
    """
    return next((key for key in fallbacks(expected) if key in available), None)


class KernelChoice(NamedTuple):
    expected: KernelKey
    key: KernelKey
    place: Place
    reason: Reason
    split: Any = None
    """On a mesh: how the op's inputs and results are sharded."""


def select_kernel(
    name: str,
    expected: KernelKey,
    place: Place,
    available: Collection[KernelKey],
    inputs: Sequence[Type],
    policy: KernelPolicy = choose_kernel,
) -> KernelChoice:
    """Ask the policy, check its answer, and write down the reason."""
    key = policy(expected, available, inputs)
    if key is None and choose_kernel(expected, available) is None:
        raise NotFoundError(f"{name} has no kernel for {expected}, nor one to fall back on.")
    _check(name, expected, available, key)
    assert key is not None
    key = next(known for known in available if known == key) if type(key) is tuple else key
    order = fallbacks(expected)
    passed_over = order[: order.index(key)] if key in order else order
    rejected = tuple(
        Reason("{key} was passed over" if other in available else "no kernel for {key}", key=other)
        for other in passed_over
    )
    if key.backend == expected.backend:
        template = "Its kernel is {key}."
    elif any(other in available for other in passed_over):
        template = "choose_kernel preferred the kernel {key}, so it runs on cpu."
    else:
        template = "It has no {expected.backend} kernel for {key.dtype}, so it falls back to {key}."
    # Most kernels take any layout, so passing by a key that has none decides nothing.
    routine = key.backend == expected.backend and not any(x in available for x in passed_over)
    reason = Reason(template, rejected, expected=expected, key=key, routine=routine)
    return KernelChoice(expected, key, CPU if key.backend == "cpu" else place, reason)


def _check(name: str, expected: KernelKey, available: Collection[KernelKey], key: object) -> None:
    if key is None:
        problem = f"{choose_kernel(expected, available)} is registered and would work"
    elif not isinstance(key, tuple) or key not in available:
        problem = "that is not the key of a registered kernel"
    elif key[2] != expected.dtype:
        problem = "a kernel for another dtype would give other results"
    elif key[0] not in (expected.backend, "cpu"):
        problem = f"this run has no {key[0]} device"
    else:
        return
    raise PolicyError(f"For {name} with the key {expected}, choose_kernel gave {key}: {problem}.")
