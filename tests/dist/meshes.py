"""The meshes that the checks run on. Under `mpiexec`, OPSCOPE_TEST_MPI=1 makes them real."""

import os

import numpy as np

from opscope.dist import Mesh, Partial, Replicate, Shard, from_local, shard

IS_MPI = bool(os.environ.get("OPSCOPE_TEST_MPI"))


def simulated(*shape, names=None):
    places = np.array([f"sim:{i}" for i in range(np.prod(shape))]).reshape(shape)
    return Mesh(places.tolist(), names)


def all_meshes():
    """Under MPI the last one leaves a process out, which must keep in step all the same."""
    if IS_MPI:
        return [Mesh.world(), Mesh.world((1, -1)), Mesh.world()[1:]]
    return [simulated(2), simulated(3), simulated(2, 3, names=("data", "model"))]


def any_placements(array, mesh, generator, partial=True):
    kinds = ["sum", "sum", "max", "min", "prod"] + ["avg"] * (array.dtype.kind in "fc")
    choices = [Replicate(), *map(Shard, [*range(array.ndim)] * 2)]
    choices += [Partial(str(generator.choice(kinds)))] * partial
    return [choices[i] for i in generator.integers(len(choices), size=mesh.ndim)]


def spread(array, mesh, generator, requires_grad=False, noisy=True):
    """Place an array at random. With `noisy`, no rank's term of a pending sum is zero."""
    array = np.asarray(array)
    placements = any_placements(array, mesh, generator)
    if not (noisy and Partial() in placements and array.dtype == float):
        return shard(array, mesh, placements, requires_grad)
    x, axis = shard(array, mesh, placements), placements.index(Partial())
    noise, pieces = generator.integers(1, 9, array.shape) / 4, []
    for rank in mesh.local_ranks:
        share = 1 if mesh.coordinates(rank)[axis] else 1 - mesh.shape[axis]
        region = np.ix_(*(np.array(each, int) for each in x.place.region(array.shape, rank)))
        pieces.append(x.local(rank).numpy() + share * noise[region])
    return from_local(pieces, mesh, placements, requires_grad)
