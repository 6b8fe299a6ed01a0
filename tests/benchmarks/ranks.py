"""A data-parallel step on two processes: beside one process, and beside PyTorch's DDP on gloo.

Both libraries take turns in the same two processes, which `mpiexec` starts on this machine.
"""

import io
import sys
from contextlib import redirect_stdout
from tempfile import TemporaryDirectory

import numpy as np

import opscope as ox
from opscope.dist import Mesh, Replicate, Shard, shard
from tests.benchmarks.timing import SLOW_ROUNDS, compare
from tests.dist.mpiexec import mpiexec

ROWS, WIDTH, LAYERS, RATE = 2048, 512, 4, 0.01


def data_parallel(rounds=SLOW_ROUNDS):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    with TemporaryDirectory() as folder:
        arguments = "-m", "tests.benchmarks.ranks", str(rounds), folder
        status, output = mpiexec(2, *arguments, patience=None, GLOO_SOCKET_IFNAME=loopback)
    print(output, end="", flush=True)
    assert status == 0


def problem():
    draw = np.random.default_rng(0).standard_normal
    weights = [draw((WIDTH, WIDTH), "float32") * (2 / WIDTH) ** 0.5 for _ in range(LAYERS)]
    return weights, draw((ROWS, WIDTH), "float32")


def loss_of(weights, h, relu):
    for w in weights:
        h = relu(h @ w)
    return (h * h).mean()


def our_step(way, mesh=None):
    arrays, batch = problem()
    if mesh is None:
        weights, batch = [ox.tensor(x, requires_grad=True) for x in arrays], ox.tensor(batch)
    else:
        weights = [shard(x, mesh, [Replicate()], requires_grad=True) for x in arrays]
        batch = shard(batch, mesh, [Shard(0)])
    optimizer = ox.optim.SGD(weights, RATE)

    @way
    def step(batch):
        loss = loss_of(weights, batch, ox.nn.relu)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return lambda: step(batch).item()


def their_step(rank=None):
    import torch

    arrays, batch = problem()

    class Model(torch.nn.ParameterList):
        __call__ = torch.nn.Module.__call__

        def forward(self, h):
            return loss_of(self, h, torch.relu)

    model, batch = Model(map(torch.tensor, arrays)), torch.tensor(batch)
    if rank is not None:
        model, batch = torch.nn.parallel.DistributedDataParallel(model), batch.chunk(2)[rank]
    optimizer = torch.optim.SGD(model.parameters(), RATE)

    def step():
        loss = model(batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if rank is None:
            return loss.item()
        torch.distributed.all_reduce(total := loss.detach())
        return total.item() / 2

    return step


def on_each_rank(rounds, folder):
    import torch
    from mpi4py.MPI import COMM_WORLD

    mesh = Mesh.world()
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/store", rank=mesh.rank, world_size=2
    )

    def alone(step):
        """Rank 0 takes the whole batch, and rank 1 waits."""
        return lambda: COMM_WORLD.bcast(step() if mesh.rank == 0 else None)

    def race(label, ours, theirs):
        compare(label, ours, theirs, rounds, rtol=1e-4)

    with redirect_stdout(sys.stdout if mesh.rank == 0 else io.StringIO()):
        for name, way in [("captured", ox.to_static), ("eager", lambda f: f)]:
            race(f"{name}, 2 processes / 1", our_step(way, mesh), alone(our_step(way)))
            race(f"{name}, 2 processes / DDP on gloo", our_step(way, mesh), their_step(mesh.rank))
        race("PyTorch, DDP on 2 processes / 1", their_step(mesh.rank), alone(their_step()))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    on_each_rank(int(sys.argv[1]), sys.argv[2])
