"""Run one op now: prepare it, prepare its data, call its kernel."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from opscope.core.errors import OpscopeError
from opscope.core.events import Reason
from opscope.core.payloads import DenseTensor
from opscope.core.place import CPU, Place
from opscope.core.source import calling_line
from opscope.devices import place_of, wait_for
from opscope.dispatch.prepared import PreparedOp, prepare
from opscope.dispatch.transform_cache import transform_lasting
from opscope.dispatch.transforms import Form, Transform, form_of, transforms_needed
from opscope.recording.recorder import active_recorder


def place_for(payloads: Iterable[DenseTensor]) -> Place:
    """An op runs on the first accelerator among its inputs, and otherwise on the host."""
    places = (place_of(payload.array) for payload in payloads)
    return next((place for place in places if place != CPU), CPU)


def run_op(
    name: str, inputs: Sequence[Any], attributes: dict[str, Any], place: Place
) -> tuple[PreparedOp, Any]:
    """Return what was decided, and the result's payload or a list of them."""
    try:
        prepared = prepare(name, *inputs, place=place, **attributes)
        result = prepared.run()
    except OpscopeError as error:
        error.args = (f"{error}\n  from {calling_line()}",)
        raise
    why = Reason("The kernel ran on cpu, but its inputs were on {place.label}.", place=place)
    arrays = result if isinstance(result, list) else [result]
    payloads = [
        conform(DenseTensor(array), Form(array.dtype, place=place), "the result", why)
        for array in arrays
    ]
    report(payloads)
    return prepared, payloads if isinstance(result, list) else payloads[0]


def conform(payload: DenseTensor, want: Form, subject: str, why: Reason | str) -> DenseTensor:
    """Return the data in the wanted form, through its transform cache."""
    steps = tuple(transforms_needed(form_of(payload.array), want))
    with np.errstate(all="ignore"):
        return (
            transform_lasting(payload, Transform(steps, want, subject, why)) if steps else payload
        )


def report(results: Sequence[DenseTensor] = ()) -> None:
    """If `ox.trace` is recording, hand it what has just happened outside any program."""
    recorder = active_recorder()
    if recorder is not None:
        recorder.record_eager(results)


def report_wait(place: Place) -> None:
    wait_for(place, "Python needs the number to go on")
    report()
