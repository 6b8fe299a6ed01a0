"""How fast a simulated device is, and how much it holds.

>>> import numpy as np, opscope as ox
>>> x = ox.tensor(np.ones((100, 100), "float32"), place="sim:0")
>>> with Hardware(flops=1e9, launch=0):
...     trace = ox.trace(lambda: x @ x)
>>> trace.flops, trace.simulated_seconds
(2000000, 0.002)
"""

import math
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

from opscope.core.errors import (
    CaptureError,
    InvalidArgumentError,
    NotFoundError,
    did_you_mean,
    whole_number,
)
from opscope.core.events import Cost
from opscope.simulation.machine import Machine
from opscope.simulation.present import PRESENT


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """Inside `with Hardware(...):` each `sim` device is like this, and starts out empty.

    - `flops`: how many operations it does in a second. A multiply-add is two.
    - `memory_bandwidth`: how many bytes its kernels read and write in a second.
    - `link_bandwidth`: how many bytes go to it in a second. As many can come back meanwhile.
    - `memory`: how many bytes it has. None is no limit.
    - `launch`: the seconds that the host needs to start one kernel or one copy.
    - `chunk`: the fewest bytes that its allocator reserves at a time.
    """

    flops: float = 1e13
    memory_bandwidth: float = 5e11
    link_bandwidth: float = 2e10
    memory: int | None = None
    launch: float = 5e-6
    chunk: int = 2**16
    name: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        for name in ("flops", "memory_bandwidth", "link_bandwidth"):
            if not (isinstance(rate := getattr(self, name), Real) and float(rate) > 0):
                raise InvalidArgumentError(f"{name} must be a number above 0, not {rate!r}.")
        if not (isinstance(self.launch, Real) and 0 <= self.launch < math.inf):
            raise InvalidArgumentError(f"launch must be 0 or more seconds, not {self.launch!r}.")
        for name in ("flops", "memory_bandwidth", "link_bandwidth", "launch"):
            object.__setattr__(self, name, float(getattr(self, name)))
        for name in ("chunk",) if self.memory is None else ("chunk", "memory"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))  # as 8e9 is

    @classmethod
    def named(cls, name: str, **changes: Any) -> "Hardware":
        """Return the preset `T4`, `A100` or `H100`, as in `Hardware.named("T4", memory=2**30)`."""
        if (preset := PRESETS.get(str(name).upper())) is None:
            hint = did_you_mean(name, PRESETS)
            raise NotFoundError(f"The presets are {', '.join(PRESETS)}, and not {name!r}.{hint}")
        return replace(preset, **changes)

    def needs(self, cost: Cost) -> dict[str, float]:
        """Return for how many seconds a kernel needs the device's arithmetic, and its memory."""
        return {
            "arithmetic": cost.flops / self.flops,
            "memory": (cost.read + cost.written) / self.memory_bandwidth,
        }

    def __enter__(self) -> Self:
        if PRESENT.is_capturing:
            raise CaptureError("Hardware is no part of a program. Put the `with` around the call.")
        PRESENT.enter(Machine(self, PRESENT.machine), PRESENT.log)
        return self

    def __exit__(self, *error: object) -> None:
        PRESENT.leave()


def _card(name: str, flops: float, bandwidth: float, link: float, gigabytes: int) -> Hardware:
    """A data sheet adds up both directions of the link."""
    return Hardware(
        flops=flops,
        memory_bandwidth=bandwidth,
        link_bandwidth=link / 2,
        memory=gigabytes << 30,
        name=name,
    )


PRESETS = {
    # "NVIDIA T4 Tensor Core GPU" data sheet, with PCIe 3.0 x16
    "T4": _card("T4", 8.1e12, 300e9, 32e9, 16),
    # "NVIDIA A100 Tensor Core GPU" data sheet, the column A100 80GB SXM, with PCIe 4.0 x16
    "A100": _card("A100", 19.5e12, 2039e9, 64e9, 80),
    # "NVIDIA H100 Tensor Core GPU" data sheet, the column H100 SXM, with PCIe 5.0 x16
    "H100": _card("H100", 67e12, 3350e9, 128e9, 80),
}
"""The peaks that the maker gives, for float32 without tensor cores. No real kernel reaches them."""
