"""NumPy's random functions know nothing of Tensors, and Tensors nothing of masks and matrices."""

import operator

import numpy as np
import pytest

import opscope as ox
from tests.helpers import assert_same, everywhere

GENERATORS = pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState])
pytestmark = [
    pytest.mark.filterwarnings("ignore:you are shuffling", "ignore:the matrix subclass"),
    pytest.mark.filterwarnings("error::opscope.GradientWarning"),
]


@everywhere
@GENERATORS
def test_numbers_are_shuffled_as_numpy_does(generator, place):
    expected = np.arange(10.0)
    t = ox.tensor(expected, place=place)
    generator(3).shuffle(t)
    generator(3).shuffle(expected)
    assert_same(t, expected)


@GENERATORS
@pytest.mark.parametrize("seed", range(6))
def test_shuffling_rows_is_refused_before_any_is_lost(generator, seed):
    rows = np.arange(8.0).reshape(4, 2)
    t, mix = ox.tensor(rows), generator(seed).shuffle
    for target in (t, t[1:], t.T):
        with pytest.raises(ox.OpscopeError, match=r"(?s)rng\.permutation.*mix\(target\)"):
            mix(target)
    assert_same(t, rows)
    generator(seed).shuffle(rows)
    assert_same(t[generator(seed).permutation(len(t))], rows)


def test_a_row_can_still_be_assigned_from_another():
    t = ox.tensor(np.arange(4.0)[:, None])
    t[0] = t[3]
    operator.setitem(t, 1, t[0])
    t.__setitem__(2, t[1])
    assert t.tolist() == [[3]] * 4


@everywhere
@GENERATORS
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_choice_takes_a_softmax_as_it_takes_numpy_s(generator, dtype, place):
    for seed in range(8):
        scores = np.random.default_rng(seed).standard_normal(40)
        t = ox.nn.softmax(ox.tensor(scores, dtype, place, requires_grad=True))
        ours, theirs, p = generator(seed), generator(seed), t.numpy()
        assert ours.choice(40, p=t) == theirs.choice(40, p=p)
        assert_same(ours.choice(40, 9, False, t[:]), theirs.choice(40, 9, False, p))
        draw = ours.choice
        assert_same(draw(np.arange(40), size=len(t), p=t), theirs.choice(40, 40, p=p))
        t[0].backward()
        assert np.asarray(t, "float64").tolist() == p.astype("float64").tolist()


@GENERATORS
@pytest.mark.parametrize("p", [[0.5, 0.501], [1.5, -0.5], [np.nan, 1], [0, 0]])
def test_choice_still_refuses_what_are_no_probabilities(generator, p):
    with pytest.raises(ValueError, match="robabilities"):
        generator(0).choice(2, p=ox.tensor(p, "float32"))


USES = [
    lambda t, odd: t + odd,
    lambda t, odd: t * odd,
    lambda t, odd: t < odd,
    lambda t, odd: t @ odd,
    lambda t, odd: np.add(t, odd),
    lambda t, odd: np.maximum(odd, t),
    lambda t, odd: np.where(t > 0, t, odd),
    lambda t, odd: np.concatenate([t, odd]),
    lambda t, odd: operator.iadd(t, odd),
    lambda t, odd: operator.setitem(t, ..., odd),
    lambda t, odd: t[odd.astype(int) % 2],
    lambda t, odd: np.average(t, weights=odd),
    lambda t, odd: np.einsum("ij,jk", t, odd),
    lambda t, odd: np.setdiff1d(t, odd),
    lambda t, odd: ox.tensor(odd),
    lambda t, odd: ox.nn.softmax(odd),
    lambda t, odd: ox.nn.layer_norm(odd),
    lambda t, odd: ox.to_static(lambda x: x.sum())(odd),
    lambda t, odd: ox.to_static(lambda x, y: x + y[0])(t, [odd]),
    lambda t, odd: ox.to_static(lambda x: x + odd)(t.numpy()),
    lambda t, odd: ox.Executor(doubling()).run({"x": odd}),
    lambda t, odd: ox.to_static(doubling())(odd),
    lambda t, odd: ox.Scope().var("x").set(odd),
]


def doubling():
    return ox.to_static(lambda x: x * 2).program(np.ones((2, 2)))


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("make", [lambda x: np.ma.masked_array(x, np.eye(2)), np.matrix])
def test_an_array_with_an_arithmetic_of_its_own_is_refused(use, make):
    odd = make(np.ones((2, 2)))
    with pytest.raises(ox.OpscopeError, match=type(odd).__name__):
        use(ox.tensor(np.ones((2, 2))), odd)


def test_with_such_an_array_on_the_left_its_own_arithmetic_decides():
    t = ox.tensor([1.0, 2.0, 3.0])
    assert (np.ma.masked_array([1, 2, 9], [0, 0, 1]) + t).tolist() == [2, 4, None]
    with pytest.raises(ox.OpscopeError, match="matrix"):
        np.matrix(np.eye(3)) * t


def test_a_memory_map_is_just_an_array(tmp_path):
    mapped = np.memmap(tmp_path / "x", "float64", "w+", shape=(2, 2))
    mapped[:] = 3
    assert (ox.tensor(mapped) + mapped).tolist() == [[6, 6]] * 2
    assert ox.Executor(doubling()).run({"x": mapped})[0].tolist() == [[6, 6]] * 2
