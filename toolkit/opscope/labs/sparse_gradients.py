"""Lab 9: adding gradients that may be sparse."""

from collections.abc import Iterator
from functools import partial
from random import Random
from typing import Any

import numpy as np

from opscope.eager.tensors import tensor
from opscope.jit.static import to_static
from opscope.labs import broken
from opscope.labs.cases import (
    IN_EXECUTOR,
    Case,
    Exercise,
    Lab,
    Wrong,
    expect_close,
    listed,
    running,
    wrong_kind,
)
from opscope.labs.pictures import Puzzle, Table
from opscope.nn import embedding
from opscope.sparse import SelectedRows

HEIGHT = 5
ADDS_UP = "A row may be listed more than once, in either gradient, and all its entries add up."
Rows = list[int] | None
"""The rows of a sparse gradient, or None for a dense one."""

# Whatever the seed: each order, a repeat on each side, a shared row, and a gradient with no rows.
PAIRS: list[tuple[Rows, Rows]] = [
    *[(None, None), (None, [1]), ([1], None), ([3], [1]), ([1], [1])],
    *[(None, [3, 3]), ([3, 3], None), ([2, 2], [0]), ([0], [2, 2])],
    *[([], [4]), ([4, 4], []), ([], []), (None, []), ([0, 1, 2], [3, 4])],
]


def gradient_of(rows: Rows, first: int = 1) -> Any:
    """Every entry differs, so that one which is lost or counted twice shows."""
    count = HEIGHT if rows is None else len(rows)
    value = np.arange(first, first + 2 * count, dtype="float32").reshape(count, 2)
    return value if rows is None else SelectedRows(rows, value, HEIGHT)


def some_rows(random: Random, most: int) -> list[int]:
    return random.choices(range(HEIGHT), k=random.randint(1, most))


def sums(random: Random) -> Iterator[Case]:
    def side() -> Rows:
        return some_rows(random, 6) if random.random() < 0.7 else None

    for pair in [*PAIRS, *((side(), side()) for _ in range(20))]:
        both = zip(("total", "gradient"), map(gradient_of, pair, (1, 20)), strict=True)
        picture = Table(["Argument", "Rows", "Numbers"], [[x, *_cells(g)] for x, g in both])
        size = sum(len(rows or ()) for rows in pair)
        yield Case(size, f"two gradients of {HEIGHT} rows", picture, partial(test_sum, *pair))
    for is_tied in False, True:
        ids = np.array([[3, 1, 3], some_rows(random, 1) * 3])
        picture = Table(["Lookup", "Ids"], [[i, each.tolist()] for i, each in enumerate(ids)])
        text = "backward through these lookups" + ", in a table that is read whole too" * is_tied
        yield Case(IN_EXECUTOR, text, picture, partial(test_backward, ids, is_tied))


def _cells(gradient: Any) -> list[Any]:
    if isinstance(gradient, SelectedRows):
        return [gradient.rows.tolist(), gradient.value.tolist()]
    return ["dense", gradient.tolist()]


def test_sum(first: Rows, second: Rows, accumulate: Any) -> None:
    given, untouched = ([gradient_of(first), gradient_of(second, 20)] for _ in range(2))
    answer = accumulate(*given)
    if list(map(_cells, given)) != list(map(_cells, untouched)):
        hint = "Other ops may still read either gradient. Add into a copy."
        raise Wrong("It changed one of its arguments.", hint)
    if not isinstance(answer, np.ndarray | SelectedRows) or answer.shape != (HEIGHT, 2):
        raise wrong_kind(answer, f"an array or a SelectedRows, of shape ({HEIGHT}, 2)")
    expected = np.asarray(untouched[0]) + np.asarray(untouched[1])
    expect_close([np.asarray(answer).tolist()], [expected.tolist()], "The sum", ADDS_UP)
    if answer.dtype != expected.dtype:
        hint = "np.zeros gives float64, unless it is told the dtype."
        raise Wrong(f"The sum is {answer.dtype}, and the gradients are float32.", hint)
    if first is None or second is None:
        if isinstance(answer, SelectedRows):
            hint = "With a dense gradient every row has numbers, so the sum is a plain array."
            raise Wrong("It gave a SelectedRows.", hint)
        return
    hint = "The sum of two sparse gradients stays sparse: it lists only the rows that they list."
    if not isinstance(answer, SelectedRows):
        raise Wrong("It gave a dense array.", hint)
    if spare := sorted(set(answer.rows.tolist()) - {*first, *second}):
        raise Wrong(f"It lists rows that neither gradient has: {listed(spare)}.", hint)
    if len(set(answer.rows)) < len(answer.rows):
        hint = "Merge the sum, or in a loop it would get longer on every trip."
        raise Wrong(f"Its rows are {answer.rows.tolist()}, with a repeat.", hint)


def lookups(table: Any, ids: Any, is_tied: bool, sparse: bool = True) -> Any:
    loss = np.float32(0)
    for i in range(len(ids)):
        loss = loss + np.sin(embedding(ids[i], table, sparse) + loss).sum()
    return loss + table.sum() if is_tied else loss


def test_backward(ids: Any, is_tied: bool, accumulate: Any) -> None:
    tables = [tensor(gradient_of(None) / 7, place="sim:0", requires_grad=True) for _ in range(3)]
    with running(ADDS_UP):
        lookups(tables[0], ids, is_tied).backward(accumulate=accumulate)
        to_static(lookups, accumulate=accumulate)(tables[1], ids, is_tied).backward()
    lookups(tables[2], ids, is_tied, sparse=False).backward()
    *found, expected = (table.grad.numpy() for table in tables)
    expect_close(found, [expected] * 2, "The table's gradient", ADDS_UP)


def trainings(random: Random) -> Iterator[Case]:
    fixed = [[[1]], [[2, 2]], [[0], [1]], [[1], [1]], [[0], [3], [], [0, 3, 0]]]
    drawn = [[some_rows(random, 3) for _ in range(steps)] for steps in [2, 3, 5, 8] * 4]
    for batches in [*fixed, *drawn]:
        rows = [[step, *_cells(gradient_of(each))] for step, each in enumerate(batches, start=1)]
        picture = Table(["Step", "Rows", "Numbers"], rows)
        size, keep = sum(map(len, batches)), 0.5 if len(batches) % 2 else 0.75
        text = f"these gradients, with keep = {keep}"
        yield Case(size, text, picture, partial(test_decay, batches, keep))


def test_decay(batches: list[list[int]], keep: float, decay_step: Any) -> None:
    table, settled = gradient_of(None, 40).astype("float64"), np.zeros(HEIGHT, "int64")
    true = np.array(table)
    for step, rows in enumerate(batches, start=1):
        true = keep * true - np.asarray(gradient_of(rows))
        before = np.column_stack([table, settled])
        decay_step(table, settled, gradient_of(rows), step, keep)
        changed = np.flatnonzero((np.column_stack([table, settled]) != before).any(axis=1))
        if others := sorted(set(changed.tolist()) - set(rows)):
            hint = "A row that is not listed must wait: `settled` remembers what it owes."
            raise Wrong(f"Step {step} changed row {others[0]}, which it does not list.", hint)
        meant = table * keep ** (step - settled)[:, None]
        for row in np.flatnonzero(~np.isclose(meant, true).all(axis=1))[:1]:
            hint = "Write into both arrays. A row owes a decay for each step since it was settled."
            raise Wrong(
                f"After step {step}, row {row} is {table[row]} as of step {settled[row]}. That "
                f"stands for {meant[row]}, and it should be {true[row]}.",
                "A repeated row decays once, and all its entries count."
                if rows.count(row) > 1 and len(changed)
                else hint,
            )


def predictions(random: Random) -> Puzzle:
    first, second = (random.choices(range(8), k=random.randint(5, 8)) for _ in range(2))
    padding, table = random.choice(first), tensor(np.ones((8, 1)), requires_grad=True)
    embedding(first, table, True, padding).sum().backward()
    entries, squares = len(table.grad.rows), np.square(table.grad).sum().item()
    embedding(second, table, True, padding).sum().backward()
    story = (
        "The table has 8 rows and 1 column, and no .grad yet. For each of these lists in turn, "
        f"embedding(ids, table, sparse=True, padding_idx={padding}).sum().backward() is run."
    )
    questions = {
        "entries": "After the first backward, how long is table.grad.rows?",
        "squares": "What is np.square(table.grad).sum() then?",
        "later": "After the second backward, how long is table.grad.rows?",
    }
    hint = "A lookup merges nothing, and padding gets no entry. A square and a sum of two do merge."
    picture = Table(["Backward", "Ids"], [["first", first], ["second", second]])
    return Puzzle(story, picture, questions, [entries, squares, len(table.grad.rows)], hint)


def bug(random: Random) -> Puzzle:
    ids = random.sample(range(8), 4)
    ids += random.choices(ids, k=3)
    random.shuffle(ids)
    factors = random.sample(range(1, 10), len(ids))

    def gradient(**policy: Any) -> Any:
        table = tensor(np.ones((8, 1)), requires_grad=True)
        loss = embedding(ids, table, sparse=True)[:, 0] @ np.array(factors) + np.sum(table)
        loss.backward(**policy)
        return table.grad.numpy()[:, 0].astype(int)

    found = gradient(accumulate=broken.repeats_overwrite)
    missing = gradient() - found
    story = (
        "The table has 8 rows and 1 column. The loss is table.sum(), plus each row that is looked "
        "up times its factor. Backward ran with a faulty accumulate."
    )
    questions = {
        "row": "Which is the first row whose gradient is wrong?",
        "missing": "By how much is the sum of the whole gradient too small?",
    }
    picture = Table(["Id", *map(str, ids)], [["Factor", *factors]])
    measured = [int(np.flatnonzero(missing)[0]), int(missing.sum())]
    return Puzzle(story, picture, questions, measured, ADDS_UP, f"table.grad: {found.tolist()}")


LAB = Lab(Exercise(("accumulate",), sums), Exercise(("decay_step",), trainings), predictions, bug)
