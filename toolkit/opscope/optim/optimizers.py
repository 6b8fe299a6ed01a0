"""An optimiser moves each parameter against its `.grad`, and remembers something of earlier steps.

>>> import opscope as ox
>>> w = ox.tensor([1.0, -2.0], requires_grad=True)
>>> optimizer = SGD([w], lr=0.25)
>>> (w * w).sum().backward()
>>> optimizer.step()
>>> w.tolist()
[0.5, -1.0]

An update is ordinary code on Tensors. Inside `to_static` the same code adds ops to the program.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

from opscope.capture.gradients import with_grad
from opscope.capture.state import capturing
from opscope.core.errors import CaptureError, InvalidArgumentError
from opscope.core.summary import count
from opscope.eager.tape import no_grad
from opscope.ops.updates import adam, sgd
from opscope.optim.state import named, read, read_afresh, restore, within
from opscope.sparse.embedding import no_rows
from opscope.sparse.tensors import is_sparse
from opscope.sparse.updates import as_rows, put_rows, take_rows

_PART_WAY = (
    "The step stopped part way: the parameters before this one have been updated, and another "
    "step would update them again. Under to_static, a step that fails changes nothing."
)


class Optimizer:
    """What all optimisers have.

    `state` has a dict for each of the `parameters`: its count of steps, and its buffers.
    """

    settings: ClassVar[tuple[str, ...]] = ("lr", "weight_decay", "maximize")

    def __init__(
        self, parameters: Any, buffers: list[str], lr: float, weight_decay: float, maximize: bool
    ) -> None:
        if capturing() is not None:
            raise CaptureError(
                "Make the optimiser outside the function, or each call has a new one."
            )
        given = named(parameters)
        self._names, self.parameters = list(given), list(given.values())
        self.lr, self.weight_decay = within("lr", lr), within("weight_decay", weight_decay)
        self.maximize = maximize
        self.state: list[dict[str, Any]] = [
            {"step": np.zeros((), "int64")} | {name: np.zeros_like(p.detach()) for name in buffers}
            for p in self.parameters
        ]

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set each parameter's `.grad` to None, or else fill it with zeros."""
        for parameter in read(self, "parameters"):
            if set_to_none:
                parameter.grad = None
            else:
                with no_grad():
                    with_grad(parameter, _make_zero, _nothing)

    def step(self) -> None:
        """Update each parameter in place. One whose `.grad` is None is left as it is."""
        lr, maximize = read_afresh(self, "lr"), read(self, "maximize")

        def move(parameter: Any, state: dict[str, Any], grad: Any) -> None:
            steps = state["step"]
            steps += 1
            try:
                self.update(parameter, -grad if maximize else grad, state, lr)
            except MemoryError as error:
                steps -= 1
                error.add_note(_PART_WAY)
                raise

        with no_grad():
            for parameter, state in zip(read(self, "parameters"), read(self, "state"), strict=True):
                with_grad(parameter, partial(move, parameter, state), _nothing)

    def update(self, parameter: Any, grad: Any, state: dict[str, Any], lr: Any) -> None:
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """Return copies of the settings and the state, as arrays that `np.savez` can store."""
        arrays = {name: np.array(getattr(self, name)) for name in self.settings}
        for owner, state in zip(self._names, self.state, strict=True):
            arrays |= {f"{owner}.{name}": np.array(each) for name, each in state.items()}
        return arrays | {type(self).__name__: np.array(True)}  # or Adam would load AdamW's state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave. If it does not fit, nothing is changed."""
        arrays = restore(self.state_dict(), state)
        for name in self.settings:
            setting = arrays[name].tolist()
            setattr(self, name, tuple(setting) if isinstance(setting, list) else setting)
        for owner, own in zip(self._names, self.state, strict=True):
            for name, each in own.items():
                each[...] = arrays[f"{owner}.{name}"]

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in self.settings)
        return f"{type(self).__name__}({count(len(self.parameters), 'parameter')}, {settings})"


class SGD(Optimizer):
    """Gradient descent: `parameter -= lr * grad`, with momentum and weight decay if asked for."""

    settings = (*Optimizer.settings, "momentum", "dampening", "nesterov")

    def __init__(
        self,
        parameters: Any,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        if nesterov and (not momentum or dampening):
            raise InvalidArgumentError("nesterov needs a momentum, and no dampening.")
        super().__init__(parameters, ["velocity"] if momentum else [], lr, weight_decay, maximize)
        self.momentum, self.dampening = (
            within("momentum", momentum),
            within("dampening", dampening),
        )
        self.nesterov = nesterov

    def update(self, parameter: Any, grad: Any, state: dict[str, Any], lr: Any) -> None:
        if decay := read(self, "weight_decay"):
            grad = grad + decay * parameter
        if momentum := read(self, "momentum"):
            if "velocity" not in state:
                raise InvalidArgumentError("This SGD was made without momentum. Make a new one.")
            velocity, share = state["velocity"], grad
            if dampening := read(self, "dampening"):  # the first gradient is taken whole
                share = np.where(state["step"] == 1, grad, (1 - dampening) * grad)
            velocity._write(momentum * velocity + share)
            grad = grad + momentum * velocity if read(self, "nesterov") else velocity
        if is_sparse(grad):  # its kernel can write into the parameter's buffer
            parameter._write(parameter._overwritten(sgd, grad, lr=lr))
        else:
            parameter._write(sgd(parameter, grad, lr=lr))


class Adam(Optimizer):
    """Step by the gradient's running mean, over the root of its square's running mean.

    A row that a sparse gradient leaves out goes on moving, by its running means. With `lazy`, that
    row and its means stay as they are.
    """

    settings = (*Optimizer.settings, "betas", "eps", "lazy")

    def __init__(
        self,
        parameters: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        lazy: bool = False,
    ) -> None:
        buffers = ["m", "v", "largest"] if amsgrad else ["m", "v"]
        super().__init__(parameters, buffers, lr, weight_decay, maximize)
        if np.shape(betas) != (2,):
            raise InvalidArgumentError(f"betas is a pair of numbers, not {betas!r}.")
        self.betas = tuple(within("Each of betas", beta, below=1) for beta in betas)
        self.eps, self.lazy = within("eps", eps), bool(lazy)

    def update(self, parameter: Any, grad: Any, state: dict[str, Any], lr: Any) -> None:
        wholes = [parameter, *(state[name] for name in ("m", "v", "largest") if name in state)]
        if is_sparse(grad) and read(self, "lazy"):
            merged = grad.merged()  # `v` needs the square of a row's sum
            parts = [take_rows(each, merged) for each in wholes]
            results = self._moved(merged.value, state["step"], lr, *parts)
            for old, new in zip(wholes, results, strict=True):
                old._write(old._overwritten(put_rows, as_rows(new, merged)))
        else:
            for old, new in zip(wholes, self._moved(grad, state["step"], lr, *wholes), strict=True):
                old._write(new)

    def _moved(self, grad: Any, step: Any, lr: Any, parameter: Any, *buffers: Any) -> Any:
        if decay := read(self, "weight_decay"):
            parameter, grad = self.decayed(parameter, grad, decay, lr)
        beta1, beta2 = read(self, "betas")
        settings = {"beta1": beta1, "beta2": beta2, "eps": read(self, "eps")}
        return adam(parameter, grad, *buffers, step=step, lr=lr, **settings)

    def decayed(self, parameter: Any, grad: Any, decay: float, lr: Any) -> tuple[Any, Any]:
        """As a part of the gradient, the decay is scaled by each element's own history."""
        return parameter, grad + decay * parameter


class AdamW(Adam):
    """Adam, but weight decay shrinks the parameter itself, and is no part of the gradient."""

    def __init__(
        self,
        parameters: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        lazy: bool = False,
    ) -> None:
        super().__init__(
            parameters, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, lazy=lazy
        )

    def decayed(self, parameter: Any, grad: Any, decay: float, lr: Any) -> tuple[Any, Any]:
        """The decay is a step of its own, which shrinks all elements alike."""
        return sgd(parameter, parameter, lr=lr * decay), grad


def _make_zero(grad: Any) -> None:
    grad._write(no_rows(grad) if is_sparse(grad) else np.zeros_like(grad))


def _nothing() -> None:
    pass
