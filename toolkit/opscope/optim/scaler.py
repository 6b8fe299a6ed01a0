"""Loss scaling: multiply the loss by a large number, so that float16 gradients do not vanish.

The smallest float16 is 6e-8. A gradient of 1e-8 becomes 0 there, but 65,536 times that does not,
and the weight's float32 `.grad` can be divided by 65,536 again.

>>> import opscope as ox
>>> w, x = (ox.tensor([1.0], "float32", requires_grad=True) for _ in range(2))
>>> scaler, optimizer = GradScaler(), ox.optim.SGD([w])
>>> with ox.autocast("float16"):
...     loss = (x @ w).astype("float32") * 1e-8
>>> scaler.scale(loss).backward()
>>> scaler.unscale_(optimizer)
>>> f"{w.grad[0]:.1e}"
'1.0e-08'

Too large a scale makes gradients infinite instead, and nobody knows the right one in advance. So
such a step is skipped and the scale halved, and after many good steps in a row it is doubled.
"""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from opscope.capture.branches import choose
from opscope.capture.calls import NEED_CAPTURE, call
from opscope.capture.gradients import with_grad
from opscope.capture.numbers import as_python_number
from opscope.capture.slots import slot_at
from opscope.capture.state import capturing
from opscope.capture.values import Captured
from opscope.core.errors import (
    CaptureError,
    InvalidArgumentError,
    InvalidTypeError,
    PreconditionError,
)
from opscope.core.events import Reason
from opscope.eager.tape import no_grad
from opscope.eager.tensors import Tensor
from opscope.optim.state import read
from opscope.sparse.tensors import is_sparse

_SKIP = Reason("This if is GradScaler's: it steps only if every gradient is finite.")
_KEYS = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")


class _Unscaled(NamedTuple):
    """What has happened to one optimiser's gradients since the last `update`."""

    optimizer: Any
    is_finite: Any
    has_stepped: bool = False


class GradScaler:
    """Scales the loss up, so that small gradients do not round to 0 in float16.

    Call `scale(loss).backward()`, `step(optimizer)` and `update()`, eagerly or captured.
    """

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if capturing() is not None:
            raise CaptureError("Make the scaler outside the function, or each call has a new one.")
        # These two are arrays, so that a program is fed them, and one capture serves every scale.
        self._scale, self._good_steps = np.zeros((), "float32"), np.zeros((), "int64")
        self._enabled = bool(enabled)
        self._unscaled: tuple[_Unscaled, ...] = ()
        self._set(init_scale, growth_factor, backoff_factor, growth_interval, 0)

    def scale(self, outputs: Any) -> Any:
        """Multiply a loss by the scale, or each of a list or a tuple of them."""
        if not read(self, "_enabled"):
            return outputs
        if isinstance(outputs, list | tuple):
            scaled = [self.scale(each) for each in outputs]
            return scaled if isinstance(outputs, list) else tuple(scaled)
        if not isinstance(outputs, Tensor | Captured):
            raise InvalidTypeError(f"scale takes a Tensor, not {type(outputs).__name__}.")
        return outputs * read(self, "_scale")

    def unscale_(self, optimizer: Any) -> None:
        """Divide each `.grad` by the scale. `step` does this, unless you have, as to clip them."""
        if not read(self, "_enabled"):
            return
        if earlier := self._record_of(optimizer):
            done = "step" if earlier.has_stepped else "unscale_"
            raise PreconditionError(f"unscale_ comes after {done}, with no update() in between.")
        weights = [each for each in read(optimizer, "parameters") if each.grad is not None]
        if any(each.dtype == np.float16 for each in weights):
            raise InvalidTypeError(
                "A float16 gradient would vanish again when it is unscaled. Keep the weights in "
                "float32, and let autocast make the float16 copies."
            )

        def unscale(grad: Any) -> Any:
            grad *= inverse
            return np.isfinite(grad.merged().value if is_sparse(grad) else grad).all()

        with no_grad(), np.errstate(divide="ignore", over="ignore"):
            inverse, is_finite = 1 / read(self, "_scale"), True
            for weight in weights:
                is_finite = is_finite & with_grad(weight, unscale, lambda: np.True_)
        self._note(_Unscaled(optimizer, is_finite if capturing() else bool(is_finite)))

    def step(self, optimizer: Any) -> None:
        """Step, unless a gradient is infinite or NaN. Then the optimiser's state stays as it is."""
        step = call(optimizer, "step") if capturing() else optimizer.step
        if not read(self, "_enabled"):
            step()
            return
        if self._record_of(optimizer) is None:
            self.unscale_(optimizer)
        record = self._record_of(optimizer)
        assert record is not None
        if record.has_stepped:
            raise PreconditionError("This optimiser has had its step. Call update() first.")
        choose(record.is_finite, step, lambda: None, _SKIP)
        self._note(record._replace(has_stepped=True))

    def update(self, new_scale: Any = None) -> None:
        """End the iteration, after the step of each optimiser, and choose the next one's scale."""
        if not read(self, "_enabled"):
            return
        scale, good_steps = read(self, "_scale"), read(self, "_good_steps")
        if new_scale is not None:
            is_known = not isinstance(new_scale, Captured)
            if isinstance(new_scale, Tensor | np.ndarray) and new_scale.size == 1:
                new_scale = new_scale.item()
            scale[...] = _between("new_scale", new_scale, 0, np.inf) if is_known else new_scale
        elif records := read(self, "_unscaled"):
            is_finite = True
            for record in records:
                is_finite = is_finite & record.is_finite
            streak = np.where(is_finite, good_steps + 1, 0)
            is_due = streak >= read(self, "_growth_interval")
            with np.errstate(over="ignore"):
                grown = scale * read(self, "_growth_factor")
            kept = np.where(is_due & np.isfinite(grown), grown, scale)
            scale[...] = np.where(is_finite, kept, scale * read(self, "_backoff_factor"))
            good_steps[...] = np.where(is_due, 0, streak)
        else:
            raise PreconditionError("update() has no step to judge. Call step(optimizer) first.")
        self._keep(())

    def get_scale(self) -> Any:
        """Return what the loss is multiplied by now."""
        scale = read(self, "_scale") if read(self, "_enabled") else 1.0
        return as_python_number(scale) if isinstance(scale, Captured) else float(scale)

    def is_enabled(self) -> bool:
        """A scaler that is not enabled leaves losses, gradients and steps as they are."""
        return bool(read(self, "_enabled"))

    def state_dict(self) -> dict[str, Any]:
        """Return plain numbers, under PyTorch's keys. A scaler that is not enabled has none."""
        _refuse_capture("state_dict")
        factors = self._growth_factor, self._backoff_factor
        numbers = (self.get_scale(), *factors, self._growth_interval, int(self._good_steps))
        return dict(zip(_KEYS, numbers, strict=True)) if self._enabled else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave. If it does not fit, nothing is changed."""
        _refuse_capture("load_state_dict")
        if not self._enabled:
            return
        if lacking := [key for key in _KEYS if key not in state]:
            raise InvalidArgumentError(
                f"This state has no {lacking[0]}, so it is not from a GradScaler that was enabled."
            )
        self._set(*(np.asarray(state[key]).tolist() for key in _KEYS))

    def __repr__(self) -> str:
        return f"GradScaler(scale={float(self._scale):g})" if self._enabled else "GradScaler(off)"

    def _set(self, scale: Any, growth: Any, backoff: Any, interval: Any, good_steps: Any) -> None:
        scale = _between("The scale", scale, 0, float(np.finfo("float32").max))
        growth = _between("growth_factor", growth, 1, np.inf)
        backoff = _between("backoff_factor", backoff, 0, 1)
        for name, count, least in ("growth_interval", interval, 1), (_KEYS[-1], good_steps, 0):
            if not isinstance(count, Integral) or int(count) < least:
                raise InvalidArgumentError(f"{name} is an integer from {least} on, not {count!r}.")
        self._growth_factor, self._backoff_factor = growth, backoff
        self._scale[...], self._good_steps[...] = scale, good_steps
        self._growth_interval = int(interval)

    def _record_of(self, optimizer: Any) -> _Unscaled | None:
        return next((x for x in read(self, "_unscaled") if x.optimizer is optimizer), None)

    def _note(self, record: _Unscaled) -> None:
        others = (x for x in read(self, "_unscaled") if x.optimizer is not record.optimizer)
        self._keep((*others, record))

    def _keep(self, records: tuple[_Unscaled, ...]) -> None:
        """A capture must hear of the assignment, to make it again after each call."""
        if capturing() is None:
            self._unscaled = records
        else:
            slot_at(self, "_unscaled").assign(records)


def _between(name: str, number: Any, low: float, high: float) -> float:
    if not (isinstance(number, Real) and low < float(number) < high):
        limit = "" if high == np.inf else f" and below {high:g}"
        raise InvalidArgumentError(f"{name} must be a number above {low}{limit}, not {number!r}.")
    return float(number)


def _refuse_capture(name: str) -> None:
    if capturing() is not None:
        raise CaptureError(f"Call the scaler's {name} outside the captured function.")


# They see to their own reads, so capture need not watch all that their arguments lead to.
NEED_CAPTURE.update({method: method for method in (GradScaler.unscale_, GradScaler.step)})
