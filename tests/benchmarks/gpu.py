"""`cuda:0` beside PyTorch eager, in true float32. It needs CuPy, PyTorch and an NVIDIA GPU.

PyTorch makes each model with seeded weights and exports it, so both sides run the same weights and
nothing is downloaded. Each call starts and ends with arrays on the host, so it waits for the GPU.
"""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import opscope as ox
from opscope.core.errors import DeviceError
from opscope.devices.cuda import require_gpu
from tests.benchmarks.timing import SLOW_ROUNDS, compare
from tests.models import zoo

BATCHES = (1, 32)
MODES = ("serial", "native")


def models():
    """Yield each model's name, the model, and a function from a batch size to its input."""
    import transformers as tf

    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    resnet = tf.ResNetModel(tf.ResNetConfig(layer_type="basic", **sizes))
    yield "resnet18", calibrated(resnet), zoo.images
    mobilenet = tf.MobileNetV2Model(tf.MobileNetV2Config(tf_padding=False))
    yield "mobilenet_v2", calibrated(mobilenet), zoo.images
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    minilm = tf.BertModel(tf.BertConfig(**sizes))
    yield "minilm", minilm, lambda batch: zoo.sentences(batch, 128)["input_ids"]


def calibrated(model):
    """A fresh batch norm would let the signal die out, so each learns what really reaches it."""
    import torch

    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    model(torch.from_numpy(zoo.images(4, seed=1)))
    return model


def pooled(model):
    """Return the model with one result, a vector for each item of the batch."""
    import torch

    class Pooled(torch.nn.Module):
        def forward(self, x):
            return self.model(x).pooler_output

    wrapper = Pooled()
    wrapper.model = model
    return wrapper.eval()


def exported(model, example):
    import torch

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        file = Path(folder) / "model.onnx"
        torch.onnx.export(model, (example,), file, input_names=["x"], verbose=False)
        return ox.load(file)


def race_model(name, model, x, place, rounds):
    import torch

    model = pooled(model).cpu()
    program = exported(model, torch.from_numpy(x))
    model.to(place)

    @torch.inference_mode()
    def theirs():
        return model(torch.from_numpy(x).to(place)).cpu().numpy()

    for mode in MODES:
        run = ox.Executor(program, place, mode=mode).run
        label = f"{name}, batch {len(x)}: {mode} / PyTorch eager"
        compare(label, lambda run=run: run({"x": x})[0], theirs, rounds, rtol=1e-3, atol=1e-3)


def race_chain(place, rounds):
    """With 16 elements, all the time goes into deciding and launching."""
    import torch

    def chain(tanh, v, y):
        for _ in range(500):
            v = tanh(v + y)
        return v

    x = np.linspace(-1, 1, 16, dtype="float32")
    ours, theirs = ox.tensor(x, place=place), torch.from_numpy(x).to(place)
    contenders = {"eager": lambda: chain(np.tanh, ours, ours).numpy()}
    for mode in MODES:
        static = ox.to_static(lambda v: chain(np.tanh, v, v), place=place, mode=mode)
        contenders[mode] = partial(static, x)
    for mode, run in contenders.items():
        label = f"chain: {mode} / PyTorch eager"
        compare(label, run, lambda: chain(torch.tanh, theirs, theirs).cpu().numpy(), rounds)


def race_all(place, rounds):
    import torch

    torch.manual_seed(0)
    race_chain(place, rounds)
    for name, model, feed in models():
        for batch in BATCHES:
            race_model(name, model, feed(batch), place, rounds)


def cuda(rounds=SLOW_ROUNDS):
    try:
        cupy = require_gpu(0)
        import torch
    except (DeviceError, ImportError):
        print("cuda: skipped. It needs an NVIDIA GPU, CuPy and PyTorch: make bench CUDA=12 or 13.")
        return
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    print(f"{torch.cuda.get_device_name(0)}, CuPy {cupy.__version__}, PyTorch {torch.__version__}")
    race_all("cuda:0", rounds)
