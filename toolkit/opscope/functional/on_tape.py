"""Mark inputs and pull gradients back in eager code, where both are done on the tape.

An input gets a new node, with an edge to a `Mark`, where this transformation alone collects a
gradient. So in `grad(lambda x: x * grad(lambda y: x + y)(1.0))` the inner one never takes `x` for
its `y`. If the input is on the tape already the node has its edge too, for whoever comes later.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from opscope.capture.state import capturing
from opscope.core.dtypes import array_of, is_number
from opscope.core.errors import GradientError, InvalidTypeError
from opscope.core.payloads import fetched
from opscope.devices import is_array
from opscope.eager.tape import Edge, Leaf, Node, grad_enabled, newest_first, walk_back
from opscope.eager.tensors import Tensor, tensor
from opscope.protocol.escapes import now, warn_of_escapes


class Mark(Leaf):
    __slots__ = ()

    def add(self, grad: Any) -> None:
        """A later `backward` may come by, and has no use for it."""


class OnTape:
    def __init__(self, inputs: Iterable[Any] = ()) -> None:
        self._start, self._is_taping = now(), grad_enabled()
        self._marks: dict[Mark, Tensor] = {}
        self._has_tensors = any(isinstance(each, Tensor) for each in inputs)
        self._reads_others = False
        """Did the function read anything that is on the tape for another reason than the marks?"""

    def handle(self, leaf: Any) -> Tensor:
        if isinstance(leaf, Tensor):
            return leaf
        if not (is_array(leaf) or is_number(leaf)):
            raise InvalidTypeError(
                f"A gradient needs arrays or numbers, or containers of them, and not {leaf!r:.40}."
            )
        return tensor(array_of(leaf)[()] if is_number(leaf) else leaf)

    def mark(self, x: Tensor) -> Tensor:
        edges = [Edge(mark := Mark()), *filter(None, [x._edge])]
        marked = Tensor(x._payload, Edge(Node("input", edges, lambda g, retain: g * len(edges))))
        marked._is_scalar, self._marks[mark] = x._is_scalar, x.detach()
        return marked

    def end(self, outputs: Sequence[Tensor], others: Iterable[Any] = ()) -> None:
        """The function has run, and these are what it gave."""
        self._outputs = [each._edge for each in outputs]
        everything = [*outputs, *(each for each in others if isinstance(each, Tensor))]
        edges = [*filter(None, (each._edge for each in everything)), *map(Edge, self._marks)]
        graph = newest_first(Node("outputs", edges, _no_backward), self._start)
        self._reads_others = any(x.time < self._start or type(x) is Leaf for x in graph)
        # An output that is not on the tape may have been made of numbers that left it.
        warn_of_escapes(graph[1:] if outputs and None not in self._outputs else graph)

    def fitted(self, given: Any, like: Tensor, subject: str) -> Tensor:
        if capturing():
            raise GradientError("To use vjp's function under to_static, call vjp there too.")
        x = given if isinstance(given, Tensor) else tensor(given)
        if x.shape != like.shape:
            raise GradientError(f"{subject} of {x._type} does not fit {like._type}.")
        fitting: Tensor = x.astype(like.dtype, copy=False)._at(like.place)
        return fitting

    def pull_back(self, seeds: Sequence[Tensor], is_last: bool) -> list[Any]:
        """With `is_last`, nothing is pulled back again, and what was saved can go."""
        is_taped = grad_enabled() and (self._is_tracked or any(x.requires_grad for x in seeds))
        pairs = [(edge, x) for edge, x in zip(self._outputs, seeds, strict=True) if edge]
        start = Node("outputs", [edge for edge, _ in pairs], lambda *_: [x for _, x in pairs])
        graph, leading = newest_first(start, self._start), set[Node](self._marks)
        for node in reversed(graph):  # only what leads to a mark is walked
            if node.time > self._start and any(edge.node in leading for edge in node.edges):
                leading.add(node)
        walked = [node for node in graph if node in leading]
        retain = is_taped or self._reads_others or not is_last
        found = walk_back(walked, Edge(start), True, retain, is_taped)
        return [found[x][0] if x in found else np.zeros_like(y) for x, y in self._marks.items()]

    def export(self, result: Any, seeds: Sequence[Any] = ()) -> Any:
        """Arrays in give arrays out, unless someone else may want the gradient of this result."""
        if not isinstance(result, Tensor):
            return result
        tensors = [each for each in seeds if isinstance(each, Tensor)]
        is_wanted = self._is_tracked or any(each.requires_grad for each in tensors)
        if result.requires_grad and is_wanted and grad_enabled():
            return result.copy()
        if self._has_tensors or tensors:
            return result.detach()
        if not result._type.is_dense:
            return fetched(result.detach().to("cpu")._payload.array)
        return result.numpy() if result.ndim else result.numpy()[()]

    @property
    def _is_tracked(self) -> bool:
        return self._is_taping and self._reads_others


def _no_backward(grads: list[Any], retain: bool) -> list[Any]:
    return []
