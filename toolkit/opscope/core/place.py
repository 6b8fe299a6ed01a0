"""A place names the device whose memory holds a tensor."""

import re
from collections.abc import Callable

from opscope.core.errors import InvalidArgumentError

BACKENDS = ("cpu", "sim", "cuda")

READERS: list[Callable[[str], "Place | None"]] = []
"""For the text of other kinds of place. `dist` adds one, for a tensor that lies on many devices."""


class Place(str):
    """`cpu`, `sim:N` or `cuda:N`. It is a string, so it equals the text that it was made from.

    Kernels are registered by `backend` alone. The device `number` matters for data: a tensor on
    `sim:0` must be copied before a kernel on `sim:1` can read it.
    """

    backend: str
    number: int
    is_spread = False
    """It names many devices, and which part of a tensor each holds."""

    def __new__(cls, text: object) -> "Place":
        if isinstance(text, Place):
            return text
        match = re.fullmatch(r"(cpu)(?::0)?|(sim|cuda)(?::(\d{1,4}))?", str(text).strip().lower())
        if match is None:
            for place in filter(None, (read(str(text)) for read in READERS)):
                return place
            raise InvalidArgumentError(
                f"{text!r} is not a place. Use 'cpu', 'cuda:0' for an NVIDIA GPU, "
                "or 'sim:0' for a simulated accelerator."
            )
        backend, number = match[1] or match[2], int(match[3] or 0)
        place = super().__new__(cls, backend if backend == "cpu" else f"{backend}:{number}")
        place.backend, place.number = backend, number
        return place

    @property
    def label(self) -> str:
        """The name for sentences and pictures, where a simulation must not pass for hardware."""
        return f"{self} (simulated)" if self.is_simulated else str(self)

    @property
    def is_simulated(self) -> bool:
        return self.backend == "sim"

    @property
    def whole(self) -> "Place":
        """The same devices, each with all of a tensor. Any tensor could be there."""
        return self

    @property
    def settled(self) -> "Place":
        """Where a tensor's gradient belongs: the same, but with no reduction pending."""
        return self


CPU = Place("cpu")
