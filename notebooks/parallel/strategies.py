"""Ways to train one transformer on many devices. Each takes a mesh and the weights as arrays.

A strategy only says where tensors lie. It names no collective: the ops' sharding rules find those.
"""

import transformer

import opscope as ox
from opscope.dist import Replicate, Shard, shard


class Training:
    """`step` is the same for every strategy, and `ox.to_static` can make one program of it."""

    def __init__(self, weights, loss):
        self.weights, self.loss = weights, loss
        self.optimizer = ox.optim.Adam(weights, lr=0.003)

    def step(self, tokens, targets):
        loss = self.loss(self.weights, tokens, targets)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()  # last, so that no gradient is kept between steps
        return loss.detach()


def spread(arrays, mesh, placements_of):
    return {
        name: shard(array, mesh, placements_of(name), requires_grad=True)
        for name, array in arrays.items()
    }


def loss_with_batch_as(mesh, placements):
    def loss(weights, tokens, targets):
        tokens, targets = shard(tokens, mesh, placements), shard(targets, mesh, placements)
        return transformer.loss(weights, tokens, targets)

    return loss


def one_device(mesh, arrays):
    """What the others are compared with. It uses one device of the mesh, and no DistTensor."""
    place = mesh.device(0)
    weights = {name: ox.tensor(x, place=place, requires_grad=True) for name, x in arrays.items()}
    return Training(weights, transformer.loss)


def data_parallel(mesh, arrays):
    """Each rank has all of the weights, and some rows of the batch.

    A weight's gradient is then a sum over the ranks. Its all-reduce starts as soon as each rank has
    its term, and runs while backward goes on to earlier layers.
    """
    weights = spread(arrays, mesh, lambda name: [Replicate()])
    return Training(weights, loss_with_batch_as(mesh, [Shard(0)]))


def megatron(name):
    """A product that is split by columns gives just the pieces that one split by rows needs."""
    if name.endswith(("qkv", "up")):
        return Shard(1)
    return Shard(0) if name.endswith(("mix", "down")) else Replicate()


def tensor_parallel(mesh, arrays):
    """Each rank has all of the batch, some heads of each attention, and a part of each MLP.

    A layer needs two all-reduces forward, and two backward.
    """
    weights = spread(arrays, mesh, lambda name: [megatron(name)])
    return Training(weights, loss_with_batch_as(mesh, [Replicate()]))


def data_and_tensor_parallel(mesh, arrays):
    """On a mesh of two axes, the first splits the batch and the second the weights."""
    weights = spread(arrays, mesh, lambda name: [Replicate(), megatron(name)])
    return Training(weights, loss_with_batch_as(mesh, [Shard(0), Replicate()]))


def sharded_state(mesh, arrays):
    """ZeRO, stage 1: data parallel, but each rank has only some rows of Adam's running means.

    So it updates only those rows of a weight, and an all-gather brings it the others.
    """
    training = data_parallel(mesh, arrays)
    for state in training.optimizer.state:
        state["m"], state["v"] = state["m"].reshard([Shard(0)]), state["v"].reshard([Shard(0)])
    return training


def sharded_weights(mesh, arrays):
    """ZeRO, stage 3: each rank has only some rows of the weights and their gradients too.

    An op gathers a weight just before it reads it, and a gradient is reduce-scattered.
    """
    weights = spread(arrays, mesh, lambda name: [Shard(0)])
    return Training(weights, loss_with_batch_as(mesh, [Shard(0)]))


def pipeline(mesh, arrays, micro_batches=4):
    """GPipe: each rank is a stage with some of the layers, and sends its result to the next.

    The batch is cut up, so that a stage can start on one part while the next has the part before.
    With p stages and m parts, each is still idle for (p - 1) / (m + p - 1) of the time: the bubble.
    """
    layers = transformer.count_layers(arrays)
    stage_of = {str(layer): mesh[layer * mesh.size // layers] for layer in range(layers)}
    stage_of |= {"tokens": mesh[0], "positions": mesh[0], "head": stage_of[str(layers - 1)]}
    weights = {
        name: shard(array, stage_of[name.split(".")[0]], [Replicate()], requires_grad=True)
        for name, array in arrays.items()
    }

    def loss(weights, tokens, targets):
        total, rows = 0, len(tokens)
        for part in range(micro_batches):
            start, stop = part * rows // micro_batches, (part + 1) * rows // micro_batches
            x = transformer.embed(weights, tokens[start:stop])
            for layer in range(layers):
                x = transformer.block(weights, layer, shard(x, stage_of[str(layer)], [Replicate()]))
            total += transformer.head_loss(weights, x, targets[start:stop]) * (stop - start) / rows
        return total

    return Training(weights, loss)


STRATEGIES = {
    each.__name__: each
    for each in (
        one_device,
        data_parallel,
        tensor_parallel,
        data_and_tensor_parallel,
        sharded_state,
        sharded_weights,
        pipeline,
    )
}
