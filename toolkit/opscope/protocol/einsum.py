"""`np.einsum`, by way of matrix products.

Multiplying all operands out and then summing would be short to write, but for "ij,jk->ik" it makes
an array of n cubed. So the operands are *contracted* two at a time, and each such step is a
`matmul`. A label that both have is summed over, unless it is still needed; then it is a batch axis.
The labels that only one has become its rows or its columns:

>>> import opscope as ox
>>> def scores(q, k):
...     return np.einsum("bqd,bkd->bqk", q, k)
>>> program = ox.to_static(scores).program(np.ones((2, 3, 8)), np.ones((2, 5, 8)))
>>> [(op.name, op.results[0].type.shape) for op in program.block.ops[2:-1]]
[('transpose', (2, 8, 5)), ('matmul', (2, 3, 5))]
"""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from opscope.core.dtypes import as_dtype, is_half
from opscope.core.errors import InvalidArgumentError
from opscope.dispatch.attributes import INDEX_ARRAY
from opscope.dispatch.dtype_policy import dtype_policy, under_policy
from opscope.ops import shapes
from opscope.ops.creation import arange
from opscope.ops.gathering import gather, scatter
from opscope.ops.linalg import matmul
from opscope.ops.rules import as_if_float16
from opscope.protocol.handle import Handle
from opscope.protocol.operands import checked, lifted, miniature
from opscope.protocol.table import implements

GUESSED_SIZE = 256
"""What an unknown size counts as, when the order of the steps is chosen."""


class Term(NamedTuple):
    """An array with a label for each axis. Those of `...` are negative, and count from its end."""

    array: Any
    labels: list[int]

    def size(self, label: int) -> Any:
        return self.array.shape[self.labels.index(label)]

    def ordered(self, labels: Sequence[int]) -> Any:
        axes = [self.labels.index(label) for label in labels]
        return self.array if axes == sorted(axes) else shapes.transpose(self.array, axes=axes)

    def summed_to(self, needed: Collection[int]) -> "Term":
        gone = tuple(axis for axis, label in enumerate(self.labels) if label not in needed)
        array = np.sum(self.array, gone, self.array.dtype) if gone else self.array
        return Term(array, [label for label in self.labels if label in needed])


@implements(np.einsum)
def _einsum(*given: Any, out: Any = None, optimize: Any = False, **settings: Any) -> Any:
    is_text = isinstance(given[0], str | bytes)
    at = slice(1, None) if is_text else slice(0, len(given) - 1, 2)
    *arrays, _ = lifted(*given[at], out)
    small = list(given)
    small[at] = map(miniature, arrays)
    small = [np.asarray(x) if isinstance(x, Handle) else x for x in small]  # an array of labels

    def rehearse(*items: Any) -> Any:
        """It gives the result's dtype, or NumPy's error."""
        *operands, into, wanted = items
        keywords = settings | {"dtype": wanted}
        return np.einsum(*operands, out=into, optimize=optimize, **keywords).dtype

    asked = None if settings.get("dtype") is None else as_dtype(settings["dtype"])
    dtype = as_if_float16(rehearse, *small, None if out is None else miniature(out), asked)
    terms, output = _labelled(small, arrays)
    if len(terms) == 1 and set(terms[0].labels) == set(output) and out is None:
        return _as_view(terms[0], output)

    inner = np.result_type(dtype, *(x.dtype for x in arrays)) if asked is None else asked
    # A 16-bit float is added up in float32, which is also the least that BLAS takes.
    # Under autocast the products choose their own dtype, unless one was asked for.
    policy = dtype_policy() if asked is None else None
    wide = np.float32 if is_half(np.dtype(inner)) and not policy else inner
    terms = [Term(x.astype(inner, copy=False).astype(wide, copy=False), own) for x, own in terms]
    is_path = isinstance(optimize, list | tuple) and optimize[0] == "einsum_path"
    with under_policy(policy):
        result = contract([*map(_diagonal, terms)], output, optimize[1:] if is_path else ())
    return result if policy and is_half(result.dtype) else result.astype(dtype, copy=False)


def _labelled(given: Sequence[Any], arrays: list[Any]) -> tuple[list[Term], list[int]]:
    """Read either form of the call. NumPy has checked it."""
    if isinstance(given[0], str | bytes):
        text = given[0] if isinstance(given[0], str) else given[0].decode()
        parts = text.replace(" ", "").replace("...", ".").replace("->", ",").split(",")
        lists = [[... if letter == "." else ord(letter) for letter in part] for part in parts]
    else:
        sublists = [*given[1::2], *given[2 * len(arrays) :]]
        lists = [[x if x is ... else operator.index(x) for x in each] for each in sublists]

    def spelled(labels: list[Any], spare: int) -> list[int]:
        return [each for x in labels for each in (range(-spare, 0) if x is ... else [x])]

    pairs = zip(arrays, lists, strict=False)
    terms = [Term(x, spelled(labels, x.ndim - len(labels) + 1)) for x, labels in pairs]
    counts = Counter(label for term in terms for label in term.labels)
    if len(lists) > len(arrays):
        return terms, spelled(lists[-1], sum(label < 0 for label in counts))
    return terms, sorted(label for label, count in counts.items() if count == 1 or label < 0)


# One operand


def _as_view(term: Term, output: list[int]) -> Any:
    """If nothing is summed, NumPy gives a view, and even a diagonal can be written through."""

    def read(base: Any) -> Any:
        view = _diagonal(Term(base, term.labels)).ordered(output)
        # A handle's copy is free, and gives it a cell of its own. NumPy's would copy the data.
        return view if isinstance(view, np.ndarray) else view.copy("K")

    def write(base: Any, new: Any) -> Any:
        whole = Term(base, term.labels)
        new = Term(new, output).ordered(list(dict.fromkeys(term.labels)))
        if len(output) == len(term.labels):
            return new
        return scatter(base, new, _positions(whole), key=[INDEX_ARRAY] * len(term.labels))

    return term.array._as_view(read, write, gives_scalars=True) if output else term.array[()]


def _diagonal(term: Term) -> Term:
    """Where a label is repeated, keep the elements that have the same position on those axes."""
    array, labels = term.array, list(dict.fromkeys(term.labels))
    if labels == term.labels:
        return term
    for axis, label in enumerate(term.labels):
        if axis != term.labels.index(label):
            is_square = term.array.shape[axis] == term.size(label)
            array = checked(array, is_square, "the axes of a diagonal in einsum differ in size")
    return Term(gather(array, _positions(term), key=[INDEX_ARRAY] * len(term.labels)), labels)


def _positions(term: Term) -> list[Any]:
    """An index array for each axis. Axes with the same label get the same one."""
    ranges = {}
    for later, label in enumerate(reversed(dict.fromkeys(term.labels))):
        ranges[label] = arange(stop=term.size(label))[(..., *[None] * later)]
    return [ranges[label] for label in term.labels]


# Several operands


def contract(terms: list[Term], output: list[int], path: Sequence[Sequence[int]] = ()) -> Any:
    """`path` says which terms to take at each step, by their position. The result goes last."""
    steps = iter(path)
    while len(terms) > 1:
        chosen = next(steps, None) or _best_pair(terms, output)
        result, *others = (terms[position] for position in chosen)
        terms = [term for position, term in enumerate(terms) if position not in chosen]
        while others:
            other = others.pop(0)
            needed = {*output, *(label for term in terms + others for label in term.labels)}
            result = _product(result, other, needed)
        terms.append(result)
    return terms[0].summed_to(output).ordered(output)


def _best_pair(terms: list[Term], output: list[int]) -> tuple[int, int]:
    """Take the step that saves the most memory. So `A @ B @ v` starts with `B @ v`."""
    if len(terms) == 2:
        return 0, 1
    sizes: dict[int, int] = {}
    for array, labels in terms:
        for label, size in zip(labels, array._type.shape, strict=True):
            sizes[label] = max(sizes.get(label, 0), GUESSED_SIZE if size is None else size)
    users = Counter(itertools.chain(output, *(term.labels for term in terms)))

    def elements(labels: Collection[int]) -> int:
        return math.prod(sizes[label] for label in labels)

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        first, second = (set(terms[position].labels) for position in pair)
        left = [x for x in first | second if users[x] > (x in first) + (x in second)]
        growth = elements(left) - elements(first) - elements(second)
        return first.isdisjoint(second), growth, elements(first | second)

    return min(itertools.combinations(range(len(terms)), 2), key=cost)


def _product(a: Term, b: Term, needed: set[int]) -> Term:
    a, b = a.summed_to({*needed, *b.labels}), b.summed_to({*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = batch + rows + columns
    if not inner:  # nothing is summed, so each gets an axis of size 1 for the labels that it lacks
        x, y = (_grouped(t, [[i] if i in t.labels else [] for i in labels]) for t in (a, b))
        return Term(x * y, labels)

    a, b = _stretched(a, b, inner), _stretched(b, a, inner)
    front = [[label] for label in batch]  # these stay apart, so that matmul broadcasts them
    result = matmul(_grouped(a, [*front, rows, inner]), _grouped(b, [*front, inner, columns]))
    if len(rows) != 1 or len(columns) != 1:
        sizes = [*result.shape[:-2], *map(a.size, rows), *map(b.size, columns)]
        result = shapes.reshape(result, shape=sizes)
    return Term(result, labels)


def _stretched(term: Term, other: Term, labels: list[int]) -> Term:
    """In einsum an axis of size 1 is repeated even if it is summed over. In matmul it is not."""
    sizes, differs = list(term.array.shape), False
    for label in labels:
        axis, theirs = term.labels.index(label), other.size(label)
        ours = sizes[axis]
        if isinstance(ours, int) and isinstance(theirs, int) and 1 != ours != theirs != 1:
            raise InvalidArgumentError(f"Axes of sizes {ours} and {theirs} cannot be summed over.")
        if not isinstance(ours, int) or (ours == 1 and (theirs == 1) is not True):
            sizes[axis], differs = ours + (theirs - ours) * (ours == 1), True
    return Term(shapes.broadcast_to(term.array, shape=sizes), term.labels) if differs else term


def _grouped(term: Term, groups: list[list[int]]) -> Any:
    """Make one axis of each group of labels. That of an empty group has size 1."""
    array = term.ordered([label for group in groups for label in group])
    if any(len(group) > 1 for group in groups):
        return shapes.reshape(array, shape=[math.prod(map(term.size, each)) for each in groups])
    empty = [axis for axis, group in enumerate(groups) if not group]
    return shapes.expand_dims(array, axis=empty) if empty else array
