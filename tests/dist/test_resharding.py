"""Placements and collectives. These run on simulated devices, and again under `mpiexec`."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

import opscope as ox
from opscope.dist import Partial, Replicate, Shard, from_local, shard
from tests.dist.meshes import all_meshes

MESHES = pytest.mark.parametrize("mesh", all_meshes(), ids=str)
PLACEMENTS = [Replicate(), Shard(0), Shard(1), Partial()]
R = Replicate()


def first(mesh, placement):
    """The placement on the longest axis of the mesh, and replicas along the others."""
    axis = int(np.argmax(mesh.shape))
    return [placement if i == axis else R for i in range(mesh.ndim)]


def collectives(function, *arguments):
    return [event for event in ox.trace(function, *arguments).events if event.kind == "collective"]


@MESHES
@pytest.mark.parametrize("shape", [(6, 6), (5, 1), (0, 3)])
def test_every_change_of_placements_keeps_the_tensor_and_gives_the_right_pieces(mesh, shape):
    array = np.arange(math.prod(shape), dtype=float).reshape(shape)
    every = list(itertools.product(PLACEMENTS, repeat=mesh.ndim))
    for have, want in itertools.product(every, every):
        y = shard(array, mesh, have).reshard(want)
        assert y.placements == want and y.shape == shape
        np.testing.assert_array_equal(y.numpy(), array)
        for rank in mesh.local_ranks if Partial() not in want else ():
            part = array
            for each, ranks, at in zip(want, mesh.shape, mesh.coordinates(rank), strict=True):
                if isinstance(each, Shard):
                    size = math.ceil(part.shape[each.dim] / ranks)
                    part = np.split(part, size * np.arange(1, ranks), each.dim)[at]
            np.testing.assert_array_equal(y.local(rank).numpy(), part)


@MESHES
@pytest.mark.parametrize("is_captured", [False, True])
def test_bytes_sent_are_those_of_a_ring(mesh, is_captured):
    array, p = np.ones((12, 12), "float32"), max(mesh.shape)
    n = array.nbytes
    table = [
        (R, Shard(0), []),
        (R, Partial(), []),
        (Shard(0), R, [("all_gather", n * (p - 1) // p)]),
        (Partial(), R, [("all_reduce", 2 * n * (p - 1) // p)]),
        (Partial(), Shard(1), [("reduce_scatter", n * (p - 1) // p)]),
        (Shard(0), Shard(1), [("all_to_all", n * (p - 1) // p // p)]),
    ]
    for have, want, expected in table:

        def move(x, want=want):
            return x.reshard(first(mesh, want))

        x = shard(array, mesh, first(mesh, have))
        events = collectives(ox.to_static(move) if is_captured else move, x)
        assert [(each.facts["name"], each.nbytes) for each in events] == expected * (p > 1)
        assert all(each.rejected and f"{each.nbytes:,} bytes" in each.reason for each in events)


@MESHES
def test_1001_rows_come_back_as_1001(mesh):
    x = shard(np.arange(1001), mesh, first(mesh, Shard(0)))
    assert x.reshard([R] * mesh.ndim).tolist() == list(range(1001))


@MESHES
def test_uneven_pieces_tell_every_rank_the_whole_length(mesh):
    placements = first(mesh, Shard(0))
    whole = shard(np.arange(10), mesh, placements)
    x = from_local([whole.local(rank) for rank in mesh.local_ranks], mesh, placements)
    assert x.shape == (10,) and x.tolist() == list(range(10))


@MESHES
@pytest.mark.parametrize("wrap", [lambda f: f, ox.to_static])
def test_a_constant_is_added_to_a_pending_sum_once(mesh, wrap):
    assert wrap(lambda x: x.sum() + 10)(shard(np.arange(10), mesh, first(mesh, Shard(0)))) == 55


@MESHES
@pytest.mark.parametrize("wrap", [lambda f: f, ox.to_static])
def test_a_mean_weighs_uneven_pieces(mesh, wrap):
    x = shard(np.arange(12.0).reshape(3, 4), mesh, first(mesh, Shard(0)))
    assert wrap(lambda x: x.mean())(x).item() == pytest.approx(5.5)


@MESHES
@pytest.mark.parametrize("kind", ["max", "min", "prod", "avg", "sum"])
@pytest.mark.parametrize("dtype", [float, np.float16, ml_dtypes.bfloat16, complex])
def test_a_replica_survives_any_pending_reduction(mesh, kind, dtype):
    array = np.array([-3, 2, np.nan], dtype)
    x = shard(array, mesh, [R] * mesh.ndim).reshard([Partial(kind)] * mesh.ndim)
    for y in (x, x.reshard(first(mesh, Shard(0)))):
        np.testing.assert_array_equal(y.numpy().astype(complex).real, array.astype(complex).real)


@MESHES
def test_a_nan_on_any_rank_reaches_the_maximum(mesh):
    for position in range(4):
        array = np.where(np.arange(4) == position, np.nan, 1.0)
        assert np.isnan(shard(array, mesh, first(mesh, Shard(0))).max().item())


@MESHES
@pytest.mark.parametrize("wrap", [lambda f: f, ox.to_static])
def test_a_pending_sum_is_scaled_only_by_a_number_that_cannot_make_a_nan(mesh, wrap):
    x = shard(np.array([3.0, -1.0, 0.0]), mesh, first(mesh, Shard(0)))
    assert Partial() in wrap(lambda x: x.sum() * 2)(x).placements
    assert wrap(lambda x: x.sum() * np.inf)(x).item() == np.inf
    assert wrap(lambda x: x.sum() / 0)(x).item() == np.inf


@MESHES
def test_a_pending_sum_is_taken_before_a_cast(mesh):
    x = shard(np.full(6, 0.25), mesh, first(mesh, Shard(0)))
    for wrap in (lambda f: f, ox.to_static):
        assert wrap(lambda x: x.sum().astype(int))(x).item() == 1


@MESHES
def test_a_tensor_parallel_mlp_needs_one_reduction_forward(mesh):
    x, a, b, bias = (np.random.default_rng(0).normal(size=s) for s in [(4, 6), (6, 12), (12, 6), 6])
    w1, w2 = shard(a, mesh, first(mesh, Shard(1))), shard(b, mesh, first(mesh, Shard(0)))

    def mlp(x):
        return ox.nn.gelu(x @ w1) @ w2 + bias

    for way in (mlp, ox.to_static(mlp)):
        names = [each.facts["name"] for each in collectives(way, x)]
        assert names == ["all_reduce"] * (mesh.size > 1)
        np.testing.assert_allclose(way(x).numpy(), ox.nn.gelu(x @ a) @ b + bias)


@MESHES
def test_an_op_without_a_rule_gathers_and_says_so(mesh):
    x = shard(np.arange(6.0), mesh, first(mesh, Shard(0)))
    for way in (np.fft.fft, ox.to_static(lambda x: np.fft.fft(x))):
        told = ox.trace(way, x).table("collective", "transform")
        assert "fft has no sharding rule, so it gathers" in told


@MESHES
def test_a_tensor_and_its_gradient_go_between_meshes(mesh):
    near, far = (mesh[:1], mesh[-1:]) if mesh.ndim == 1 else (mesh[:, 0], mesh[-1])

    def there(x):
        return (x.reshard([Shard(1)], far) ** 2).sum()

    for way in (there, ox.to_static(there)):
        x = shard(np.arange(6.0).reshape(2, 3), near, [Shard(0)], requires_grad=True)
        (loss := way(x)).backward()
        assert (loss.mesh, loss.item(), x.grad.place) == (far, 55, x.place)
        np.testing.assert_array_equal(x.grad.numpy(), 2 * x.numpy())


@MESHES
def test_draws_and_branches_are_the_first_ranks_even_if_the_seeds_differ(mesh):
    @ox.to_static
    def noisy(x):
        for _ in range(4):
            x = ox.nn.dropout(x, 0.3) if np.random.rand() < 0.5 else x + x.sum()
        return x

    whole = all_meshes()[0]
    np.random.seed(0)
    expected = noisy(np.ones(9))
    np.random.seed(whole.rank)
    np.testing.assert_allclose(noisy(shard(np.ones(9), whole, [Shard(0)])).numpy(), expected)


@MESHES
@pytest.mark.parametrize(
    ("optimizer", "placement"), [("AdamW", R), ("SGD", Shard(0)), ("AdamW", Shard(1))], ids=str
)
def test_training_gives_one_devices_weights_and_keeps_their_placements(mesh, optimizer, placement):
    x, start = np.random.default_rng(0).normal(size=(2, 5, 5))

    def train(w, batch, wrap):
        settings = {"momentum": 0.9} if optimizer == "SGD" else {}
        opt = getattr(ox.optim, optimizer)([w], lr=0.05, **settings)

        @wrap
        def step(batch):
            opt.zero_grad()
            (np.tanh(batch @ w) ** 2).mean().backward()
            ox.optim.clip_grad_norm([w], 0.1)
            opt.step()

        for _ in range(3):
            step(batch)
        return [w, w.grad, *(each for name, each in opt.state[0].items() if name != "step")]

    expected = train(ox.tensor(start, requires_grad=True), x, lambda f: f)
    for wrap in (lambda f: f, ox.to_static):
        w = shard(start, mesh, first(mesh, placement), requires_grad=True)
        found = train(w, shard(x, mesh, first(mesh, Shard(0))), wrap)
        for ours, theirs in zip(found, expected, strict=True):
            assert ours.placements == first(mesh, placement)
            np.testing.assert_allclose(ours.numpy(), theirs.numpy())


@MESHES
def test_second_derivatives(mesh):
    def loss(x):
        while (x * x).sum() > 3:
            x = np.sin(x) * x.mean()
        return (x**3).sum()

    array = np.linspace(0.5, 1.5, 5)
    twice = ox.grad(lambda x: (ox.grad(loss)(x) ** 2).sum())
    for way in (
        twice,
        ox.to_static(twice),
        ox.grad(lambda x: (ox.grad(ox.to_static(loss))(x) ** 2).sum()),
    ):
        found = way(shard(array, mesh, first(mesh, Shard(0))))
        np.testing.assert_allclose(found.numpy(), twice(array))
