"""The tape: each op on a Tensor that needs a gradient leaves a node, and backward walks them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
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

    __slots__ = ("grad",)

    def __init__(self) -> None:
        super().__init__("leaf", (), None)
        self.grad: Any = None


def run_backward(start: Edge, gradient: Any, retain_graph: bool) -> None:
    """Run each node once, when all that used its results have run. Nothing here recurses."""
    users = _count_users(start.node)
    pending: dict[Node, list[Any]] = {}
    _accumulate(pending, start, gradient)
    ready, leaves = [start.node], []
    with no_grad():
        while ready:
            node = ready.pop()
            grads = pending.pop(node, None)
            if isinstance(node, Leaf):
                leaves += [(node, grads[0])] if grads else []
                continue
            for edge, grad in zip(node.edges, _run(node, grads, retain_graph), strict=True):
                if grad is not None:
                    _accumulate(pending, edge, grad)
                users[edge.node] -= 1
                if users[edge.node] == 0:
                    ready.append(edge.node)
            if not retain_graph:
                node.backward, node.edges = None, ()
        # Only now, so that a failure on the way leaves every .grad as it was.
        for leaf, grad in leaves:
            leaf.grad = grad.copy() if leaf.grad is None else leaf.grad + grad


def _run(node: Node, grads: list[Any] | None, retain: bool) -> Sequence[Any]:
    if grads is None or node.backward is None:
        return [None] * len(node.edges)
    return node.backward(grads, retain)


def _accumulate(pending: dict[Node, list[Any]], edge: Edge, grad: Any) -> None:
    grads = pending.setdefault(edge.node, [None] * edge.node.result_count)
    earlier = grads[edge.position]
    grads[edge.position] = grad if earlier is None else earlier + grad


def _count_users(last: Node) -> Counter[Node]:
    users: Counter[Node] = Counter()
    todo = [last]
    while todo:
        node = todo.pop()
        if node.backward is None and not isinstance(node, Leaf):
            raise GradientError(
                f"An earlier backward has already been through this {node.name}, and released what "
                "it had saved. Compute the result again, or pass retain_graph=True the first time."
            )
        for edge in node.edges:
            users[edge.node] += 1
            if users[edge.node] == 1:
                todo.append(edge.node)
    return users
