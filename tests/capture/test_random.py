"""Captured draws are NumPy's own stream, and leave the generator where NumPy would."""

import numpy as np
import pytest

import opscope as ox
from tests.capture.worlds import check_world
from tests.sources import function_from

BOTH = """
r.random(); r.random((2, n)); r.uniform(x, 9); r.uniform(-1, n, 3); r.standard_normal(n)
r.normal(); r.normal(x, 2.0); r.normal(n, x, (2, 3)); r.lognormal(x / 9); r.exponential(x)
r.laplace(x, 2); r.gumbel(size=3); r.gumbel(x); r.logistic(0, x); r.binomial(n, x / 9)
r.binomial(1, 0.5, size=x.shape); r.poisson(x); r.poisson(3); r.geometric(0.3, 2); r.beta(x, 2)
r.gamma(2.0, size=2); r.standard_t(x); r.chisquare(n); r.triangular(0, x, 9); r.dirichlet(x, 2)
r.multinomial(n, x / x.sum()); r.multivariate_normal(x, np.eye(3), n); r.choice(5); r.choice(x)
r.choice(x, (2, 2)); r.choice(9, n, replace=False); r.choice(3, p=x / x.sum()); r.choice([4, 7], 3)
r.choice(3, 2, p=(x / x.sum()).astype("f4")); r.permutation(4); r.permutation(n); r.permutation(x)
r.permutation(np.outer(x, x)); (r.shuffle(x), x); (r.shuffle(y := [x[0], x[1], x[2]]), y)
r.normal() * x.astype("f4"); r.normal(size=()); [r.random() for _ in range(n)]
r.random() if n > 2 else 0.0
"""
NEW = """
r.integers(9); r.integers(n, 9, 4); r.integers(0, 255, 3, np.uint8, endpoint=True)
r.integers(5) * x.astype("f4"); r.random(3, dtype=np.float32); r.standard_normal(dtype="f4")
r.choice(np.outer(x, x), 2, axis=1); r.permutation(np.outer(x, x + 1), axis=1)
r.choice(9, 3, replace=False, shuffle=False); np.random.default_rng(r).random()
np.random.default_rng(n).normal(size=2); isinstance(r, np.random.Generator)
"""
LEGACY = """
r.rand(); r.rand(2, n); r.randn(n); r.randint(9); r.randint(n, 9, (2,)); r.random_sample(2)
r.randint(5) * x.astype("f4"); r.randint(0, 9, 3, dtype=np.int8)
"""


def draws(text):
    return [each.strip() for each in text.strip().replace("\n", ";").split(";")]


@pytest.mark.parametrize(
    ("generator", "draw"),
    [
        *(("np.random.default_rng(1)", draw) for draw in draws(BOTH) + draws(NEW)),
        *(("np.random", draw) for draw in draws(BOTH) + draws(LEGACY)),
        *(("np.random.RandomState(1)", draw) for draw in draws(LEGACY)),
        *(
            (f"np.random.Generator(np.random.{bits}(1))", "r.random(3, 'f4'), r.normal()")
            for bits in ("MT19937", "Philox", "SFC64", "PCG64DXSM")
        ),
    ],
)
def test_a_draw(generator, draw):
    script = "for n in (3, 2, 3): see(f(v(1, 2, n), np.int64(n)), r.random())"
    check_world(f"r = {generator}\ndef f(x, n): return {draw}", script, captures=1)


@pytest.mark.parametrize("options", [{"mode": "compiled"}, {"mode": "parallel", "place": "sim:0"}])
@pytest.mark.parametrize(
    "source", ["rng", "shared", "np.random", "np.random.default_rng(5)", "np.random.default_rng(n)"]
)
def test_draws_under_conditions_and_in_loops(source, options):
    definitions = f"""
    shared = np.random.default_rng(9)
    def f(rng, n):
        r, total = {source}, 0.0
        r.random(2)
        while r.random() < 0.7:
            total += r.normal() if n > 1 else rng.uniform()
        return total, r.random()
    """
    script = """
    for n in (1, 2, 3):
        rng = np.random.default_rng(n)
        see(f(rng, np.int64(n)), rng)
    see(f(shared, np.int64(1)), shared)
    """
    check_world(definitions, script, **options)


def test_seeding_inside():
    definitions = "def f(n):\n  np.random.seed(n)\n  return np.random.rand(2)"
    check_world(definitions, "for n in (1, 2, 1): see(f(np.int64(n)), np.random.rand())", 1)
    fresh = ox.to_static(lambda: np.random.default_rng().random(2))
    assert not np.array_equal(fresh(), fresh())


def test_gradients_pass_through_a_shifted_or_shuffled_draw():
    text = "def f(mean, scale, r): return (r.permutation(r.normal(mean, scale)) ** 2).sum()"
    mean, scale = (ox.tensor(x, requires_grad=True) for x in ([1.0, 2.0], [0.5, 3.0]))
    ox.to_static(function_from(text))(mean, scale, np.random.default_rng(0)).backward()
    noise = np.random.default_rng(0).standard_normal(2)
    drawn = mean.numpy() + scale.numpy() * noise
    np.testing.assert_allclose(
        [mean.grad.numpy(), scale.grad.numpy()], [2 * drawn, 2 * drawn * noise]
    )
    with pytest.raises(ox.OpscopeError, match="gradient"):
        ox.to_static(lambda a: np.random.beta(a, 2).sum())(mean)


def test_a_saved_program_keeps_the_state_that_it_was_saved_with(tmp_path):
    static = ox.to_static(lambda x, rng: x + rng.normal(size=2))
    ox.save(static.program(np.zeros(2), np.random.default_rng(3)), tmp_path / "noise.npz")
    drawn, _ = ox.Executor(ox.load(tmp_path / "noise.npz")).run({"x": np.zeros(2)})
    np.testing.assert_array_equal(drawn, np.random.default_rng(3).normal(size=2))
