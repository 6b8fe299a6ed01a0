"""Native mode beside the fastest peer for each kind of work."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np

import opscope as ox
from tests.benchmarks import graphs
from tests.benchmarks.timing import ROUNDS, SLOW_ROUNDS, compare, duration, report
from tests.models import zoo

COMPILE_SECONDS, CACHED_TOKENS = 5, 64


def first_call(name, build):
    """Time from a loaded program to its first result, with nothing in the cache on disk."""
    os.environ["OPSCOPE_CACHE"] = ""
    start = time.perf_counter()
    (run := build())()
    spent, label = time.perf_counter() - start, f"{name}: passes, compiling, first run / 5 s"
    report(label, duration(spent), duration(COMPILE_SECONDS), spent / COMPILE_SECONDS, 1.0)
    return run


def native(program, feeds, threads=1):
    executor = ox.Executor(program, mode="native", threads=threads)
    return lambda: executor.run(feeds)[0]


def native_overhead(rounds=ROUNDS):
    x, y = np.random.default_rng(0).uniform(0.1, 0.9, (2, 16)).astype("float32")
    feeds = {"x": x, "y": y}
    for name, graph, target in [
        ("chain", graphs.chain(500), 0.35),
        ("loop", graphs.loop(1000), 0.1),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            file = graphs.save(Path(folder) / "model.onnx", graph)
            ours, session = native(ox.load(file), feeds), graphs.session(file)

        def theirs(session=session):
            return session.run(None, feeds)[0]

        compare(f"{name}: native / ONNX Runtime", ours, theirs, rounds, target)


def compare_model(name, program, feeds, peers, rounds, has_two_threads=False):
    ours = first_call(name, lambda: native(program, feeds))
    for peer, theirs in peers.items():
        compare(f"{name}: native / {peer}", ours, theirs, rounds, 1.0, rtol=1e-3, atol=1e-3)
    if has_two_threads:
        two = native(program, feeds, threads=2)
        compare(f"{name}: two threads / one", two, ours, rounds, 0.65)


def vision(name, rounds):
    from tests.benchmarks.models import paddle_predictor

    feeds = {"x": zoo.images(1)}
    with tempfile.TemporaryDirectory() as folder:
        zoo.save_vision_model(zoo.vision_model(name), prefix := Path(folder) / name, batch=1)
        program, peers = (
            ox.load(prefix),
            {"Paddle with oneDNN": paddle_predictor(prefix, feeds["x"])},
        )
    compare_model(name, program, feeds, peers, rounds, name == "resnet18")


def native_resnet18(rounds=SLOW_ROUNDS):
    vision("resnet18", rounds)


def native_mobilenet_v2(rounds=SLOW_ROUNDS):
    vision("mobilenet_v2", rounds)


def native_minilm(rounds=SLOW_ROUNDS):
    file, feeds = zoo.minilm_file(), zoo.sentences(1, 128)
    session = graphs.session(file)
    peers = {"ONNX Runtime": lambda: session.run(None, feeds)[0]}
    compare_model("minilm", ox.load(file), feeds, peers, rounds, has_two_threads=True)


def native_distilgpt2(rounds=SLOW_ROUNDS):
    """One new token after 64 that are cached. The cache's length is an open size."""
    import torch
    import transformers

    class OneToken(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

        def forward(self, ids, *past):
            cache = transformers.DynamicCache()
            for layer in range(len(past) // 2):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            found = self.model(ids, past_key_values=cache, use_cache=True)
            layers = found.past_key_values.layers
            return found.logits, *(x for layer in layers for x in (layer.keys, layer.values))

    torch.set_num_threads(1)
    torch.manual_seed(0)
    module, past = OneToken().eval(), [torch.randn(1, 12, CACHED_TOKENS, 64) for _ in range(12)]
    given, lengths = (torch.tensor([[5]]), *past), ({2: torch.export.Dim.DYNAMIC},) * len(past)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "model.onnx"
        torch.onnx.export(module, given, file, dynamic_shapes=(None, lengths), verbose=False)
        program, session = ox.load(file), graphs.session(file)
    feeds = {name: each.numpy() for name, each in zip(program.feeds, given, strict=True)}
    peers = {
        "ONNX Runtime": lambda: session.run(None, feeds)[0],
        "PyTorch eager": torch.no_grad()(lambda: module(*given)[0].numpy()),
    }
    compare_model("distilgpt2", program, feeds, peers, rounds)


def native_step(rounds=SLOW_ROUNDS):
    from tests.benchmarks.steps import our_step, their_step

    def captured(function):
        return ox.to_static(function, mode="native", threads=1)

    ours, theirs = first_call("transformer step", lambda: our_step(captured)), their_step()
    theirs()
    compare("transformer step: native / PyTorch eager", ours, theirs, rounds, 1.0, rtol=1e-4)


def edit_distance(a, b):
    n, m = len(a), len(b)
    d = np.zeros((n + 1, m + 1), np.int64)
    for i in range(n + 1):
        d[i, 0] = i
    for j in range(m + 1):
        d[0, j] = j
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + cost)
    return d[n, m]


def knapsack(weights, values, room):
    best = np.zeros(room + 1)
    for i in range(len(weights)):
        for left in range(room, weights[i] - 1, -1):
            if best[left - weights[i]] + values[i] > best[left]:
                best[left] = best[left - weights[i]] + values[i]
    return best[room]


def native_loops(rounds=SLOW_ROUNDS):
    import numba

    random = np.random.default_rng(0)
    items = random.integers(1, 100, 500), random.random(500), np.int64(5000)
    for function, given in [(edit_distance, random.integers(4, size=(2, 1000))), (knapsack, items)]:
        axes = {name: [0] for name in function.__code__.co_varnames[:2]}
        ours = ox.to_static(function, mode="native", threads=1, dynamic=axes)
        sides = (lambda f=f, given=given: f(*given) for f in (ours, numba.njit(function)))
        compare(f"{function.__name__}: native / Numba", *sides, rounds, 1.5)
