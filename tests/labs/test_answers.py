"""Right answers pass however they are written, and wrong ones get a hint that fits."""

import itertools
from random import Random

import numpy as np
import pytest

from opscope.autodiff import Names, backward_keeps, unify_names
from opscope.dispatch import cache_key, choose_kernel, transforms_needed
from opscope.ir import outside_inputs
from opscope.labs import broken, check, puzzle, submitter
from opscope.labs.checking import LABS, PARTS, PUZZLES
from opscope.passes import removable_feeds
from opscope.sparse import SelectedRows, accumulate
from tests.labs.solutions import solutions

NUMBERS = range(1, 14)
EXERCISES = list(itertools.product(NUMBERS, ["practice", "variant"]))


def solved(lab, part):
    names = [part] if part in PUZZLES else getattr(LABS[lab - 1], part).functions
    return [solutions(lab)[name] for name in names]


@pytest.mark.parametrize(("lab", "part"), list(itertools.product(NUMBERS, PARTS)))
def test_the_solution_passes_and_the_stub_is_to_do(lab, part):
    def stub(*arguments):
        raise NotImplementedError()

    functions = solved(lab, part)
    verdict = check(lab, *functions, part=part, name=submitter(" Your  ID"), seed=2)
    assert verdict, verdict
    blank = check(lab, *[stub] * len(functions), part=part)
    assert (bool(blank), blank.status) == (False, "to do") and "your own code" in blank.hint


def recursive_find(scope, name, lock_free):
    here = () if lock_free else (scope,)
    if name in scope.local_vars() or scope.parent is None:
        return [scope if name in scope.local_vars() else None, here]
    home, above = recursive_find(scope.parent, name, False)
    return [home, here + above]


def ranked(expected, available, inputs):
    fits = [key for key in available if choose_kernel(expected, [key])]
    fits.sort(key=lambda key: (key.backend != expected.backend, key.layout != expected.layout))
    return tuple(fits[0]) if fits else None


def alphabetical(forward, backward):
    renames, ours, theirs = {}, Names(forward), Names(backward)
    for value in ours.named_values():
        renames |= ours.rename(value, ours.input_name(value) or min(ours.all_names(value)))
    for value in theirs.named_values():
        name = theirs.input_name(value) or min(theirs.all_names(value))
        renames |= theirs.rename(value, renames.get(name, name))
    return renames


def best_subset(feeds, calls):
    def saved(chosen):
        return len(chosen) * sum(all(c[x.name] == x.target for x in chosen) for c in calls)

    subsets = [x for k in range(len(feeds) + 1) for x in itertools.combinations(feeds, k)]
    return {feed.name for feed in max(subsets, key=saved)}


def all_before(a, b, before):
    return np.all([before(x, y) for x in a for y in b])


def by_dict(total, gradient, put=lambda old, new: old + new):
    if not isinstance(total, SelectedRows) or not isinstance(gradient, SelectedRows):
        return np.asarray(total) + np.asarray(gradient)
    entries = {}
    for each in gradient, total:
        for row, entry in zip(each.rows, each.value, strict=True):
            entries[row] = put(entries.get(row, 0), entry)
    value = np.array([*entries.values()], total.dtype).reshape(-1, total.shape[1])
    return SelectedRows([*entries], value, total.height)


def row_by_row(table, settled, gradient, step, keep):
    for row, entry in zip(gradient.rows, gradient.value, strict=True):
        table[row], settled[row] = table[row] * keep ** (step - settled[row]) - entry, step


OTHER_RIGHT = [
    (1, "practice", [recursive_find]),
    (2, "practice", [ranked]),
    (3, "practice", [lambda h, w: tuple(transforms_needed(h, w)), lambda v, w: f"{v} {w}"]),
    (4, "practice", [lambda f, p: {x: str(at) for x, at in removable_feeds(f, p).items()}]),
    (4, "variant", [best_subset]),
    (5, "practice", [lambda block: reversed(outside_inputs(block))]),
    (6, "practice", [lambda users, before: np.array(users[1:] or users)[::-1]]),
    (6, "variant", [lambda a, b, before: all_before(a, b, before) | all_before(b, a, before)]),
    (7, "practice", [alphabetical]),
    (8, "practice", [lambda backward: np.array(sorted(backward_keeps(backward)))]),
    (9, "practice", [accumulate]),
    (9, "practice", [by_dict]),
    (9, "variant", [row_by_row]),
]


@pytest.mark.parametrize(("lab", "part", "functions"), OTHER_RIGHT)
def test_another_right_answer_passes(lab, part, functions):
    verdict = check(lab, *functions, part=part)
    assert verdict, verdict


def no_locks_if_lock_free(scope, name, lock_free):
    home, locked = recursive_find(scope, name, lock_free)
    return home, [] if lock_free else locked


def any_dtype(expected, available, inputs):
    return choose_kernel(expected, available) or next(
        (key for key in available if key.dtype != expected.dtype), None
    )


def with_arguments(block):
    return outside_inputs(block) + block.arguments


def forgets_to_tell(forward, backward):
    unify_names(forward, backward)
    return {}


def renames_an_input(forward, backward):
    names = Names(forward)
    return unify_names(forward, backward) | names.rename(names.named_values()[0], "mine")


def when_sparse(change):
    def policy(total, gradient):
        right = accumulate(total, gradient)
        return change(total, gradient) if isinstance(right, SelectedRows) else right

    return policy


def end_to_end(a, b):
    return SelectedRows([*a.rows, *b.rows], np.concatenate([a.value, b.value]), a.height)


def adds_in_place(total, gradient):
    if isinstance(total, SelectedRows):
        return accumulate(total, gradient)
    total += np.asarray(gradient)
    return total


def decays(owed=True, merges=True, settles=True, all_rows=False):
    def decay_step(table, settled, gradient, step, keep):
        gradient = gradient.merged() if merges else gradient
        rows = np.arange(len(table)) if all_rows else gradient.rows
        table[rows] *= keep ** (step - settled[rows, None] if owed else 1)
        table[gradient.rows] -= gradient.value
        settled[rows] = step * settles

    return decay_step


WRONG_SUMS_AND_DECAYS = [
    (9, "practice", [broken.repeats_overwrite], "more than once"),
    (9, "practice", [lambda a, b: by_dict(a, b, lambda old, new: new)], "more than once"),
    (9, "practice", [lambda a, b: np.asarray(a) + np.asarray(b)], "stays sparse"),
    (9, "practice", [when_sparse(lambda a, b: SelectedRows.of_all(a + b))], "stays sparse"),
    (9, "practice", [when_sparse(end_to_end)], "Merge"),
    (9, "practice", [lambda a, b: SelectedRows.of_all(a + b)], "plain array"),
    (9, "practice", [adds_in_place], "a copy"),
    (9, "practice", [lambda a, b: np.zeros(a.shape) + a + b], "float64"),
    (9, "variant", [decays(owed=False)], "each step since"),
    (9, "variant", [decays(merges=False)], "repeated row"),
    (9, "variant", [decays(settles=False)], "both arrays"),
    (9, "variant", [decays(all_rows=True)], "must wait"),
]


@pytest.mark.parametrize(("lab", "part", "functions", "hint"), WRONG_SUMS_AND_DECAYS)
def test_a_known_mistake_in_lab_9_fails_under_any_seed(lab, part, functions, hint):
    assert not any(check(lab, *functions, part=part, seed=seed) for seed in (1, 2))


WRONG = [
    *WRONG_SUMS_AND_DECAYS,
    (1, "practice", [no_locks_if_lock_free], "ancestors"),
    (2, "practice", [any_dtype], "another dtype"),
    (3, "practice", [transforms_needed, broken.key_without_version], "version"),
    (3, "practice", [transforms_needed, broken.key_without_device_number], "device numbers"),
    (3, "practice", [transforms_needed, lambda v, want: (v, id(want))], "never hits"),
    (3, "practice", [transforms_needed, lambda v, want: [v, want]], "tuple"),
    (3, "practice", [lambda h, w: transforms_needed(h, w)[::-1], cache_key], "order"),
    (4, "practice", [lambda f, p: removable_feeds([x for x in f if x[1] != "data"], p)], "data"),
    (4, "practice", [broken.trust_first_call], "guard"),
    (5, "practice", [broken.top_level_only], "nested"),
    (5, "practice", [with_arguments], "arguments"),
    (6, "practice", [broken.one_reverse_scan], "need not finish last"),
    (6, "practice", [lambda users, before: []], "never freed"),
    (6, "practice", [lambda users, before: np.array([users])], "list of positions"),
    (7, "practice", [broken.rename_forward_only], "kwargs must follow"),
    (7, "practice", [forgets_to_tell], "every change"),
    (7, "practice", [renames_an_input], "caller feeds it"),
    (8, "practice", [lambda backward: list(backward.feeds)], "only the shape"),
    (8, "practice", [broken.shape_read_wins], "One data read"),
    # The practice's answer, or the first idea, never solves a variant.
    (1, "variant", [lambda readers, name: readers[0]], "Every reader"),
    (2, "variant", [choose_kernel], "Count bytes"),
    (3, "variant", [transforms_needed], "smaller"),
    (4, "variant", [lambda feeds, calls: removable_feeds(feeds, calls[0])], "fewer calls"),
    (5, "variant", [outside_inputs], "no trips"),
    (6, "variant", [lambda a, b, before: a[-1] < b[0] or b[-1] < a[0]], "Positions"),
    (6, "variant", [lambda *x: np.array([solutions(6)["can_share"](*x)])], "one True or False"),
    (7, "variant", [lambda renames: [x for x in renames.items() if x[0] != x[1]]], "free name"),
    (8, "variant", [lambda forward, needed: needed], "for free"),
]


@pytest.mark.parametrize(("lab", "part", "functions", "hint"), WRONG)
def test_a_wrong_answer_fails_with_a_hint_and_a_picture(lab, part, functions, hint):
    verdict = check(lab, *functions, part=part)
    assert verdict.status == "failed" and hint in verdict.hint, verdict
    html = verdict._repr_mimebundle_()["text/html"]
    assert "Smallest failing case" in html and ("<img" in html or "<table" in html)


@pytest.mark.parametrize(("lab", "part"), EXERCISES)
def test_a_constant_fails(lab, part):
    for constant in (None, True, 0, [], {}, "x", [[0]]):
        functions = [lambda *_, constant=constant: constant] * len(solved(lab, part))
        verdict = check(lab, *functions, part=part)
        assert verdict.status == "failed" and "It raised" not in verdict.message, verdict


def test_an_early_free_is_caught_in_the_executor_on_the_smallest_program():
    verdict = check(6, broken.one_reverse_scan)
    assert "was freed at step" in verdict.message and verdict.trace.events[-1].kind == "error"
    assert len(verdict.picture.instructions) <= 6


@pytest.mark.parametrize(("lab", "part"), list(itertools.product(NUMBERS, PUZZLES)))
def test_students_get_puzzles_of_their_own(lab, part):
    puzzles = [puzzle(lab, part, f"student {number}") for number in range(12)]
    assert len({tuple(each.measured) for each in puzzles}) >= 3
    assert repr(puzzle(lab, part, "STUDENT 0")) == repr(puzzles[0])
    assert "Check your" not in repr(puzzles[0])  # the executor's own diagnosis
    right = dict(zip(puzzles[0].questions, puzzles[0].measured, strict=True))
    assert check(lab, lambda: right, part=part, name="student 0")
    key = Random(lab).choice(list(right))
    kind = "name" if isinstance(right[key], str) else "number"
    wrong, *misfits = (
        check(lab, lambda x=x: right | {key: x}, part=part, name="student 0")
        for x in ("-1", np.array([right[key]]), f"{right[key]} bytes")
    )
    assert not wrong and wrong.message.endswith(f": {key}.")
    assert all(not each and f"{kind} is wanted" in each.hint for each in misfits)


def test_a_picture_of_two_programs_does_not_give_away_the_renames():
    assert all(puzzle(7, part, "student").picture.renames == {} for part in PUZZLES)


def test_a_puzzle_lists_its_program_once():
    assert repr(puzzle(5, "predictions", "a")).count("fetch(") == 1
