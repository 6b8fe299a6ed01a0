"""`loss.backward()` and `w.grad` in a captured function, so that a training step is one program.

    loss = (w * x).sum()        %1 = multiply(%w, %x)   %loss = sum(%1)
    loss.backward()             %w.grad = multiply(%ones, %x)
    w -= 0.1 * w.grad           %w.1 = subtract(%w, ...)
                                fetch(%loss, %w.1, %w.grad)

`backward` adds the gradient's ops to the program, right where it is called. A leaf's `.grad` is an
attribute of an outside object like any other, so it is fed if it is read, and written back if it
is assigned.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opscope.autodiff.activity import Flows
from opscope.autodiff.backward import pull_back
from opscope.capture.applying import value_of
from opscope.capture.branches import choose, compare
from opscope.capture.inputs import Input
from opscope.capture.purposes import HAS_GRAD, REACHED
from opscope.capture.reaching import reached
from opscope.capture.slots import read_outside, slot_at
from opscope.capture.state import capturing, current, unwatched
from opscope.capture.values import Captured, known
from opscope.core.errors import CaptureError, GradientError, GradientWarning
from opscope.devices import is_array
from opscope.eager.tape import UNTAPED, grad_mode
from opscope.eager.tensors import Tensor
from opscope.ir.program import Block, Program, Value
from opscope.ops.like import reshape_like
from opscope.passes.rewriting import rewrite
from opscope.protocol.escapes import untaped_message


class _Holder:
    """Has a leaf's `.grad`: a handle during the capture, and after a call the program's result."""

    def __init__(self, leaf: Tensor) -> None:
        self._leaf, self._node = leaf, leaf._leaf

    @property
    def grad(self) -> Any:
        return self._node.grad  # type: ignore[union-attr]

    @grad.setter
    def grad(self, gradient: Any) -> None:
        if is_array(gradient) or isinstance(gradient, Tensor):
            gradient = self._leaf._lift(gradient)._at(self._leaf.place)
            gradient._plain._source = gradient._plain._source or UNTAPED
        self._node.grad = gradient  # type: ignore[union-attr]


def _holder_of(entry: Input) -> _Holder:
    """A `.grad` belongs to one Tensor, so the capture serves only calls with that very one."""
    capture, leaf = current(), entry.thing
    capture.guards.ids[entry.number] = id(leaf)
    capture.guards.read((id(leaf), "leaf"), f"{entry.name}.requires_grad", lambda: leaf._leaf)
    holder: _Holder = capture.training.holders.setdefault(leaf._leaf, _Holder(leaf))
    return holder


def _leaf_entry(x: Captured) -> Input | None:
    entry = current().guards.inputs.behind(x)
    is_leaf = entry is not None and isinstance(entry.thing, Tensor) and entry.thing._leaf
    return entry if is_leaf else None


def grad_of(x: Captured) -> Any:
    if (entry := _leaf_entry(x)) is None:
        return None
    holder = _holder_of(entry)
    gradient = read_outside(holder, "grad", f"{entry.name}.grad", lambda: holder.grad)
    fed = current().guards.inputs.behind(gradient)
    if fed is not None and not getattr(fed.thing, "requires_grad", False):
        current().training.constants.add(fed.at_first)
    return gradient


def _requires_grad(x: Captured) -> bool:
    """A capture serves only calls whose inputs agree on this. Of other values it is not known."""
    entry = current().guards.inputs.behind(x)
    if entry is None or not isinstance(entry.thing, Tensor) or x._cell.is_tracked:
        raise AttributeError  # `Captured.__getattr__` is asked next, and says why
    return entry.thing.requires_grad


def _set_requires_grad(x: Captured, wanted: bool) -> None:
    raise CaptureError("Set requires_grad outside the function. Inside, use detach or ox.grad.")


def with_grad(x: Any, action: Callable[[Any], Any], otherwise: Callable[[], Any]) -> Any:
    """`action(x.grad)`, unless that is None. After a tensor condition, only a run can tell."""
    if capturing() is None:
        return otherwise() if x.grad is None else action(x.grad)
    return _unless_none(x.grad, action, otherwise)


def _unless_none(gradient: Any, action: Callable[[Any], Any], otherwise: Callable[[], Any]) -> Any:
    is_there = compare(gradient, "is not", lambda: None)
    return choose(is_there, lambda: action(gradient), otherwise, HAS_GRAD)


def set_grad(x: Captured, gradient: Any) -> None:
    if (entry := _leaf_entry(x)) is not None:
        assign = partial(_assign, entry)
        _unless_none(gradient, lambda g: assign(_fitted(g, x).detach()), lambda: assign(None))
    elif gradient is not None:
        raise GradientError("Only a Tensor that was made with requires_grad=True has a .grad.")


def _assign(entry: Input, gradient: Any) -> None:
    if gradient is not None:
        gradient._is_scalar = False  # even of one number, `grad *= 2` changes the .grad
    slot_at(_holder_of(entry), "grad", name=f"{entry.name}.grad").assign(gradient)


def _fitted(gradient: Any, like: Captured) -> Any:
    handle = gradient if isinstance(gradient, Captured) else known(np.asarray(gradient))
    if not handle._type.made_dense()._replace(dtype=like.dtype).could_be(like._type):
        raise GradientError(f"A gradient of {handle._type} does not fit {like._type}.")
    handle = handle.astype(like.dtype, copy=False)
    is_open = None in (handle._type.size, like._type.size)
    return reshape_like(handle, like) if is_open else handle  # then it is for the run to check


@unwatched
def backward(
    loss: Captured, gradient: Any = None, retain_graph: bool = False, create_graph: bool = False
) -> None:
    capture, training = current(), current().training
    if gradient is None and loss._type.size != 1:
        raise GradientError(
            f"backward needs one number, and this is {loss._type}. Call .sum() first, or pass "
            "the gradient of each element."
        )
    seed = _fitted(np.ones(loss._type.shape or ()) if gradient is None else gradient, loss)
    start, blocks = value_of(loss._content), capture.builder.open_blocks
    needed = Flows(Block(ops=[op for block in blocks for op in block.ops])).leading_to([start])
    arguments = {x for block in blocks for x in block.arguments if x in needed}
    roots = _roots(needed, arguments)
    if not training.constants.isdisjoint(needed):
        warnings.warn(untaped_message(capture.present().source), GradientWarning, 2)
    training.calls_backward = True
    training.cuts |= arguments - roots.keys()
    training.released |= set() if retain_graph or create_graph else needed - roots.keys()

    forward = [(block, block.ops[:]) for block in reversed(blocks)]
    flags = reached(capture.here(), list(roots), start)
    found = pull_back(capture.here(), forward, list(roots), [(start, value_of(seed._content))])
    with grad_mode(create_graph):
        for entry, value, flag in zip(roots.values(), found, flags, strict=True):
            add = partial(_add_to_grad, entry, Captured(value), create_graph)
            choose(flag if isinstance(flag, bool) else Captured(flag), add, lambda: None, REACHED)


def _add_to_grad(entry: Input, share: Captured, create_graph: bool) -> None:
    total = with_grad(entry.shown, share.__radd__, share.copy)
    total._content.also_call(f"{entry.name}.grad")
    _assign(entry, total)
    current().training.constants.update([] if create_graph else [total._content])


def _roots(needed: set[Value], arguments: set[Value]) -> dict[Value, Input]:
    """Return where gradients end: a leaf's feed, or in a loop that updates it, its loop value."""
    roots = {}
    for entry in current().guards.inputs.feeds():
        if not getattr(entry.thing, "requires_grad", False):
            continue
        for value in (x for x in entry.shown._cell.held if x is entry.at_first or x in arguments):
            if value in needed and entry.thing._leaf is None:
                raise CaptureError(
                    f"backward would have to go on past {entry.name}, which was computed outside "
                    f"the function. Compute it inside, or pass {entry.name}.detach()."
                )
            if value in needed:
                roots[value] = entry
    if not roots:
        raise GradientError(
            "This value was not computed from any Tensor with requires_grad=True, or it was "
            "computed under no_grad."
        )
    return roots


def needs_tape(program: Program, outputs: list[Value]) -> bool:
    """Could someone still call backward on these outputs? Not through what one has released."""
    training, inputs = current().training, current().guards.inputs
    if not (training.cuts or training.released):
        return True
    tracked = [x.at_first for x in inputs.feeds() if getattr(x.thing, "requires_grad", False)]
    flows = Flows(program.block)
    if not training.cuts.isdisjoint(flows.following(tracked)):
        raise CaptureError(
            "backward is called in a loop, and would have to go on into an earlier trip or to "
            "before the loop. Detach what the loop carries, or call backward after the loop."
        )
    return not flows.following(tracked, training.released).isdisjoint(outputs)


def remove_stops(program: Program) -> None:
    """If nobody will differentiate it, the ops that only stop a gradient are clutter."""
    with rewrite(program) as rewriter:
        for op in (op for op in rewriter.walk() if op.name in ("detach", "keep_gradient")):
            rewriter.replace(op.results[0], op.inputs[0])
            rewriter.erase(op)


Captured.grad = property(grad_of, set_grad)  # type: ignore[attr-defined]
Captured.requires_grad = property(_requires_grad, _set_requires_grad)  # type: ignore[attr-defined]
Captured.backward = backward  # type: ignore[attr-defined]
