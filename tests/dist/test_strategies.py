"""The examples in notebooks/parallel. These run on simulated devices, and again under `mpiexec`."""

from collections import Counter
from functools import cache

import numpy as np
import pytest
import strategies
import transformer

import opscope as ox
from opscope.dist import Mesh, Replicate, Shard, shard
from tests.dist.meshes import IS_MPI, simulated

WAYS = pytest.mark.parametrize("wrap", [lambda f: f, ox.to_static], ids=["eager", "captured"])
BATCHES = list(transformer.batches(3, rows=5))  # no mesh here divides 5


def training(name, layers=1):
    if name == "data_and_tensor_parallel":
        mesh = Mesh.world((1, -1)) if IS_MPI else simulated(2, 2)
    else:
        mesh = Mesh.world() if IS_MPI else simulated(2)
    settings = {"micro_batches": 2} if name == "pipeline" else {}
    weights = transformer.initial_weights(layers, width=24)
    return strategies.STRATEGIES[name](mesh, weights, **settings)


def losses(step):
    return [step(*batch).item() for batch in BATCHES]


@cache
def on_one_device(layers=1):
    return losses(training("one_device", layers).step)


def collectives(function, *arguments):
    events = ox.trace(function, *arguments).events
    return Counter(event.facts["name"] for event in events if event.kind == "collective")


# With one layer there are 7 weights, of which 5 are in products.
EXPECTED = {
    "data_parallel": {"all_reduce": 7},
    "tensor_parallel": {"all_reduce": 4},
    "data_and_tensor_parallel": {"all_reduce": 4 if IS_MPI else 4 + 7},
    "sharded_state": {"all_reduce": 7, "all_gather": 7},
    "sharded_weights": {"all_gather": 7 + 5 + 2, "reduce_scatter": 6},
    "pipeline": {"send": 2 * 2},
}
CAPTURED = EXPECTED | {
    # A program sees that each rank needs only a part of the sum.
    "sharded_state": {"reduce_scatter": 7, "all_gather": 7},
    # Eagerly, the embedding's backward gathers the ids and their gradient, and reduces nothing.
    "sharded_weights": {"all_gather": 7 + 5, "reduce_scatter": 7},
}


@WAYS
@pytest.mark.parametrize("name", EXPECTED)
def test_a_strategy_gives_one_devices_losses_with_few_collectives(name, wrap):
    layers = 2 if name == "pipeline" else 1
    own, expected = training(name, layers), (CAPTURED if wrap is ox.to_static else EXPECTED)[name]
    places, step = [w.place for w in own.weights.values()], wrap(own.step)
    np.testing.assert_allclose(losses(step), on_one_device(layers), rtol=1e-5)
    assert [w.place for w in own.weights.values()] == places
    assert collectives(step, *BATCHES[0]) == expected


def test_the_transformer_learns():
    step = training("one_device").step
    first, *_, last = (step(*BATCHES[0]).item() for _ in range(8))
    assert last < 0.7 * first


@WAYS
def test_half_precision_a_scaler_clipping_and_a_checkpoint_give_one_devices_losses(wrap):
    def run(name):
        own, scaler = training(name), ox.optim.GradScaler(init_scale=2.0**19)
        loss_of = ox.checkpoint(own.loss)

        def step(tokens, targets):
            with ox.autocast("float16"):
                loss = loss_of(own.weights, tokens, targets)
            scaler.scale(loss).backward()
            scaler.unscale_(own.optimizer)
            ox.optim.clip_grad_norm(own.weights, 1.0)
            scaler.step(own.optimizer)
            scaler.update()
            own.optimizer.zero_grad()
            return loss.detach()

        found = losses(step if name == "one_device" else wrap(step))
        return found, scaler.get_scale(), int(own.optimizer.state[0]["step"])

    (ours, *our_counts), (theirs, *their_counts) = run("tensor_parallel"), run("one_device")
    np.testing.assert_allclose(ours, theirs, rtol=2e-3)
    assert our_counts == their_counts and 0 < our_counts[1] < len(BATCHES)  # some were skipped


def test_a_norm_of_a_sharded_tensor_gathers_nothing():
    mesh, array = Mesh.world() if IS_MPI else simulated(3), np.arange(-3.0, 3).reshape(3, 2)
    x = shard(array, mesh, [Shard(1)])
    assert collectives(lambda: np.linalg.norm(x).item()) == {"all_reduce": 1}
    np.testing.assert_allclose(np.linalg.norm(x, axis=1).numpy(), np.linalg.norm(array, axis=1))


def test_training_goes_on_from_a_state_dict_under_another_strategy():
    first, second = training("tensor_parallel"), training("sharded_state")
    first.step(*BATCHES[0])
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    with ox.no_grad():
        for name, weight in second.weights.items():
            weight[...] = first.weights[name].numpy()
    assert all(state["m"].placements == [Shard(0)] for state in second.optimizer.state)
    found = [second.step(*batch).item() for batch in BATCHES[1:]]
    np.testing.assert_allclose(found, on_one_device()[1:], rtol=1e-5)


def test_a_loaded_model_is_data_parallel_with_one_reduction_for_each_weight():
    mesh, program = Mesh.world() if IS_MPI else simulated(2), ox.load(ox.example("cnn_nchw"))
    plain, spread = ox.to_static(program), ox.to_static(program)
    for name, w in spread.parameters.items():
        spread.parameters[name] = shard(w, mesh, [Replicate()], requires_grad=w.requires_grad)
    images = np.random.default_rng(0).normal(size=(3, 3, 12, 10)).astype("float32")

    def backward(model, x):
        (model(x)[0] ** 2).sum().backward()

    backward(plain, ox.tensor(images))
    trained = [name for name, w in plain.parameters.items() if w.grad is not None]
    assert collectives(backward, spread, shard(images, mesh, [Shard(0)])) == {
        "all_reduce": len(trained)
    }
    for name in trained:
        ours, theirs = (model.parameters[name].grad.numpy() for model in (spread, plain))
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)
