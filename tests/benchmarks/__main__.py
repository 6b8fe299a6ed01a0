"""Measure opscope beside its peers. `make bench` installs them and runs this."""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

# The libraries read these as they are imported: one thread each, and Paddle's executor at its best.
SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "FLAGS_enable_pir_in_executor_trace_run": "1",
    "FLAGS_eager_delete_tensor_gb": "-1",
    "GLOG_minloglevel": "2",
    "PYTHONWARNINGS": "ignore:No ccache found",
}

GROUPS = {
    "overhead": ["chain", "loop", "call"],
    "models": ["resnet18", "mobilenet_v2", "minilm", "minilm_recorded"],
    "native": [
        "native_overhead",
        "native_resnet18",
        "native_mobilenet_v2",
        "native_minilm",
        "native_distilgpt2",
        "native_step",
        "native_loops",
    ],
    "memory": ["memory"],
    "scaling": ["scaling"],
    "growth": [
        "while_loops",
        "forward_loops",
        "unrolled_loops",
        "waiting_calls",
        "eager_loops",
        "functions",
    ],
    "eager": ["places"],
    "everyday": ["cached_call", "training", "recording", "simulating", "parallel", "importing"],
    "steps": ["transformer_step", "many_steps"],
    "recompute": ["checkpoints"],
    "sparse": ["sparse_steps"],
    "ranks": ["data_parallel"],
    "gpu": ["cuda"],
    "views": ["stepper", "minilm_page"],
}
"""For each module, the functions in it that are benchmarks."""

MODULES = {name: module for module, names in GROUPS.items() for name in names}


def chosen(name):
    if name not in GROUPS | MODULES:
        known = ", ".join(GROUPS | MODULES)
        raise argparse.ArgumentTypeError(f"there is no benchmark {name!r}. Choose from {known}")
    return GROUPS.get(name, [name])


def main():
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("names", nargs="*", type=chosen, help=", ".join(GROUPS | MODULES))
    parser.add_argument(
        "--rounds", type=int, help="default: 100; 21 for models, 5 for growth, 3 for scaling"
    )
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")
    os.environ.update(SETTINGS)
    from tests.benchmarks import timing  # only now, because it imports NumPy

    print(timing.machine(), flush=True)
    for name in sum(arguments.names, []) or MODULES:
        # A process for each, so that no figure depends on the heap that another left behind.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            process.submit(timing.run, MODULES[name], name, arguments.rounds).result()


if __name__ == "__main__":
    main()
