"""Train the transformer with one of the strategies, on simulated devices or as real processes.

python train.py data_parallel --simulate 4
mpiexec -n 4 python train.py data_parallel
"""

import argparse

import numpy as np
import transformer
from strategies import STRATEGIES

import opscope as ox
from opscope.dist import Mesh

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("strategy", choices=STRATEGIES)
parser.add_argument("--simulate", type=int, metavar="N", help="use N simulated devices, not MPI")
parser.add_argument("--steps", type=int, default=10)
parser.add_argument("--capture", action="store_true", help="make one program of the step")
arguments = parser.parse_args()

shape = (2, -1) if arguments.strategy == "data_and_tensor_parallel" else (-1,)
if arguments.simulate:
    mesh = Mesh(np.reshape([f"sim:{i}" for i in range(arguments.simulate)], shape))
else:
    mesh = Mesh.world(shape)

training = STRATEGIES[arguments.strategy](mesh, transformer.initial_weights(layers=4))
step = ox.to_static(training.step) if arguments.capture else training.step
for number, (tokens, targets) in enumerate(transformer.batches(arguments.steps)):
    loss = step(tokens, targets).item()  # every rank must ask, since the answer takes a collective
    if mesh.rank == 0:
        print(f"step {number}: loss {loss:.4f}")
