"""A place names the device whose memory holds a tensor."""

import re

from opscope.core.errors import InvalidArgumentError

BACKENDS = ("cpu", "sim", "cuda")


class Place(str):
    """`cpu`, `sim:N` or `cuda:N`. It is a string, so it equals the text that it was made from.

    Kernels are registered by `backend` alone. The device `number` matters for data: a tensor on
    `sim:0` must be copied before a kernel on `sim:1` can read it.
    """

    backend: str
    number: int

    def __new__(cls, text: object) -> "Place":
        if isinstance(text, Place):
            return text
        match = re.fullmatch(r"(cpu)(?::0)?|(sim|cuda)(?::(\d{1,4}))?", str(text).strip().lower())
        if match is None:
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
        return f"{self} (simulated)" if self.backend == "sim" else str(self)


CPU = Place("cpu")
