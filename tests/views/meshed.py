"""Traces of a tensor-parallel MLP."""

import numpy as np

import opscope as ox
from opscope.dist import Replicate, Shard, shard
from tests.dist.meshes import simulated


def mlp(x, up, down):
    y = np.tanh(x @ up) @ down
    return np.tanh(y)


def arguments(mesh):
    """Five hidden units do not divide evenly."""
    draw = np.random.default_rng(0).random
    return (
        shard(draw((4, 6), np.float32), mesh, [Replicate()]),
        shard(draw((6, 5), np.float32), mesh, [Shard(1)]),
        shard(draw((5, 3), np.float32), mesh, [Shard(0)]),
    )


def eager_trace(mesh=None):
    return ox.trace(mlp, *arguments(mesh or simulated(2)))


def captured_trace(mesh=None):
    return ox.trace(ox.to_static(mlp), *arguments(mesh or simulated(2)))
