"""Data transforms: the steps from what a tensor is to what a kernel wants.

A tensor's *form* is how it is stored: its dtype, layout and place. It leaves out the shape.

>>> from opscope.core.dtypes import FLOAT32, FLOAT64
>>> have, want = Form(FLOAT32, place=Place("cpu")), Form(FLOAT64, place=Place("sim:0"))
>>> transforms_needed(have, want)
['dtype', 'device']

`transforms_needed` decides and `transform_data` does. Lowering asks the first about types, before
any run, and a prepared op asks it about real tensors. Neither ever changes the source.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from opscope.core.dtypes import DType, is_bool, is_complex
from opscope.core.errors import PolicyError
from opscope.core.events import Cost, Event, Reason, emit, listener
from opscope.core.layout import Layout, copy_as, has_layout, layout_of
from opscope.core.payloads import DENSE, Array, Payload, sample_of
from opscope.core.place import Place
from opscope.core.summary import count
from opscope.devices import copy_to, device_at, on_its_device, place_of
from opscope.devices.quiet import quietly


class Form(NamedTuple):
    """How a tensor is stored, or how a kernel wants it stored."""

    dtype: DType
    layout: Layout = Layout.ANY
    place: Place | None = None
    """Of a kernel: None if any place will do. Of a feed before the run: None if not known."""

    contiguous: bool = False
    """It is stored without gaps or repeats, in row-major or channels-last order."""

    def __repr__(self) -> str:
        layout = "" if self.layout is Layout.ANY else f" {self.layout}"
        return f"{self.dtype}{layout} on {self.place or 'any place'}"


shared_form = cache(Form)
"""Make each form once. Keys are compared sooner if their forms are the very same objects."""


def form_of(array: Array) -> Form:
    array = sample_of(array) if isinstance(array, Payload) else array
    layout = layout_of(array)
    return shared_form(array.dtype, layout, place_of(array), layout is not Layout.ANY)


TransformPolicy: TypeAlias = Callable[[Form, Form], Sequence[str]]


def transforms_needed(have: Form, want: Form) -> list[str]:
    """The default policy. The move comes last, so a cast happens where the data already is."""
    steps = []
    if want.contiguous and not have.contiguous:
        steps.append("contiguous")
    if want.layout not in (Layout.ANY, have.layout):
        steps.append("layout")
    if want.dtype != have.dtype:
        steps.append("dtype")
    if want.place is not None and want.place != have.place:
        is_spread = want.place.is_spread or (have.place and have.place.is_spread)
        steps.append("reshard" if is_spread else "device")
    return steps


def ask_for_steps(policy: TransformPolicy, have: Form, want: Form) -> tuple[str, ...]:
    steps = policy(have, want)
    if not isinstance(steps, list | tuple) or not {*map(str, steps)} <= {*STEPS, *ADDED_STEPS}:
        raise PolicyError(
            f"From {have} to {want}, transforms_needed gave {steps!r}. "
            f"It must give a list of steps out of {list(STEPS)}."
        )
    return tuple(steps)


class Transform(NamedTuple):
    steps: tuple[str, ...]
    want: Form
    subject: str
    """What events call the tensor."""

    because: Reason | str = ""

    @property
    def rejected(self) -> tuple[Any, ...]:
        return getattr(self.because, "rejected", ())


def transform_data(array: Array, transform: Transform) -> Array:
    """Run the steps. One that turns out to be needless hands on the same array."""
    if isinstance(array, Payload) and array.kind != DENSE:
        return array.map(lambda part: transform_data(part, transform))
    for step in transform.steps:
        if step in ADDED_STEPS:
            array = ADDED_STEPS[step](array, transform)
            continue
        before, array = array, STEPS[step](array, transform.want)
        if array is not before and listener() is not None:
            emit(_event(step, before, array, transform))
    return array


def _make_contiguous(array: Array, want: Form) -> Array:
    if layout_of(array) is not Layout.ANY:
        return array
    return on_its_device(array, lambda x: x.copy(order="C"))


def _rearrange(array: Array, want: Form) -> Array:
    if has_layout(array, want.layout):
        return array
    return device_at(place_of(array)).launch(copy_as, array, layout=want.layout)


def _cast(array: Array, want: Form) -> Array:
    if array.dtype == want.dtype:
        return array
    # NumPy drops the imaginary part too, but prints a warning.
    drops_imaginary = is_complex(array.dtype) and not (
        is_bool(want.dtype) or is_complex(want.dtype)
    )
    return quietly(
        on_its_device, array, lambda x: (x.real if drops_imaginary else x).astype(want.dtype)
    )


def _move(array: Array, want: Form) -> Array:
    return array if want.place is None else copy_to(array, want.place)


STEPS: dict[str, Callable[[Array, Form], Array]] = {
    "contiguous": _make_contiguous,
    "layout": _rearrange,
    "dtype": _cast,
    "device": _move,
}

ADDED_STEPS: dict[str, Callable[[Array, Transform], Array]] = {}
"""Those of other folders, which emit their own events. `dist` adds `reshard`."""

_SENTENCES = {
    "contiguous": "Made {subject} ({size}) contiguous. {why}",
    "layout": "Rearranged {subject} ({size}) from {before.layout} to {after.layout}. {why}",
    "dtype": "Cast {subject} from {before.dtype} to {after.dtype} ({size}). {why}",
    "device": "Moved {subject} ({size}) from {before.place.label} to {after.place.label}. {why}",
}


def _event(step: str, before: Array, after: Array, transform: Transform) -> Event:
    facts: dict[str, Any] = {"step": step, "before": form_of(before), "after": form_of(after)}
    size = count(after.nbytes, "byte") if after.size else "empty, so no data is copied"
    facts |= {"subject": transform.subject, "size": size, "why": transform.because}
    reason = Reason(_SENTENCES[step], transform.rejected, **facts)
    cost = Cost() if step == "device" else Cost(0, before.nbytes, after.nbytes)
    return Event("transform" if after.size else "share", reason, nbytes=after.nbytes, cost=cost)
