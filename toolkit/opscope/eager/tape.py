"""The tape: each op on a Tensor that needs a gradient leaves a node, and backward walks them.

>>> import opscope as ox
>>> w = ox.tensor([1.0, 2.0], requires_grad=True)
>>> loss = (w * w).sum()
>>> last = loss._edge.node
>>> last.name, [edge.node.name for edge in last.edges]
('sum', ['multiply'])
>>> loss.backward()
>>> w.grad.tolist()
[2.0, 4.0]

So the tape is no list. It is a graph that points from each result back to what it was made from.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple

from opscope.core.errors import GradientError

_grad_enabled = ContextVar("opscope_grad_enabled", default=True)
grad_enabled = _grad_enabled.get


def no_grad() -> Any:
    """Inside this block nothing is put on the tape, and parameters can be updated in place."""
    return grad_mode(False)


@contextmanager
def grad_mode(enabled: bool) -> Iterator[None]:
    token = _grad_enabled.set(enabled)
    try:
        yield
    finally:
        _grad_enabled.reset(token)


class Edge(NamedTuple):
    """Where a tensor came from: a node, and which of its results it is."""

    node: "Node"
    position: int = 0


Backward = Callable[[list[Any], bool], Sequence[Any]]


class Node:
    """`backward(grads, retain)` turns the results' gradients, or Nones, into one for each edge.

    It holds what the op saved. A node never refers to its own results, so a graph that nobody can
    reach any more is freed at once, with no wait for the cycle collector.
    """

    __slots__ = ("name", "edges", "backward", "result_count")

    def __init__(
        self, name: str, edges: Sequence[Edge], backward: Backward | None, result_count: int = 1
    ) -> None:
        self.name, self.edges, self.backward = name, edges, backward
        self.result_count = result_count


class Leaf(Node):
    """The node of a Tensor that was made with `requires_grad`. Gradients end here."""

    __slots__ = ("grad", "_lock")

    def __init__(self) -> None:
        super().__init__("leaf", (), None)
        self.grad: Any = None
        self._lock = threading.RLock()

    def add(self, grad: Any) -> None:
        with self._lock:  # or two threads could read the same old sum, and one's share be lost
            self.grad = grad.copy() if self.grad is None else self.grad + grad


def run_backward(start: Edge, gradient: Any, retain_graph: bool) -> None:
    # In a context of its own, so that not even Ctrl-C can leave gradients switched off.
    copy_context().run(_walk_back, start, gradient, retain_graph)


def _walk_back(start: Edge, gradient: Any, retain_graph: bool) -> None:
    """Run each node once, when all that used its results have run. Nothing here recurses."""
    _grad_enabled.set(False)
    users = _count_users(start.node)
    pending: dict[Node, list[Any]] = {}
    _accumulate(pending, start, gradient)
    ready, leaves = [start.node], []
    while ready:
        node = ready.pop()
        grads = pending.pop(node, None)
        if isinstance(node, Leaf):
            leaves += [(node, grads[0])] if grads else []
            continue
        edges, backward = _saved_by(node)
        found = [None] * len(edges) if grads is None else backward(grads, retain_graph)
        for edge, grad in zip(edges, found, strict=True):
            if grad is not None:
                _accumulate(pending, edge, grad)
            users[edge.node] -= 1
            if users[edge.node] == 0:
                ready.append(edge.node)
        if not retain_graph:
            node.backward, node.edges = None, ()
    # Only now, so that a failure on the way leaves every .grad as it was.
    for leaf, grad in leaves:
        leaf.add(grad)


def _saved_by(node: Node) -> tuple[Sequence[Edge], Backward]:
    edges, backward = node.edges, node.backward
    if backward is None:
        raise GradientError(
            f"An earlier backward has already been through this {node.name}, and released what "
            "it had saved. Compute the result again, or pass retain_graph=True the first time."
        )
    return edges, backward


def _accumulate(pending: dict[Node, list[Any]], edge: Edge, grad: Any) -> None:
    grads = pending.setdefault(edge.node, [None] * edge.node.result_count)
    earlier = grads[edge.position]
    grads[edge.position] = grad if earlier is None else earlier + grad


def _count_users(last: Node) -> Counter[Node]:
    users: Counter[Node] = Counter()
    todo = [last]
    while todo:
        node = todo.pop()
        for edge in () if isinstance(node, Leaf) else _saved_by(node)[0]:
            users[edge.node] += 1
            if users[edge.node] == 1:
                todo.append(edge.node)
    return users
