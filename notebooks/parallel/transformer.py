"""A small transformer that learns to count. Nothing here knows of more than one device.

Its weights are a dict, so a strategy can put each of them where it likes.
"""

import numpy as np

import opscope as ox

VOCABULARY, LENGTH, HEAD_WIDTH = 24, 8, 4


def initial_weights(layers=2, width=48, dtype="float32"):
    """Return NumPy arrays by name. Those of the first layer are `0.qkv` and so on."""
    shapes = {"tokens": (VOCABULARY, width), "positions": (LENGTH, width)}
    for layer in range(layers):
        shapes |= {f"{layer}.qkv": (width, 3 * width), f"{layer}.mix": (width, width)}
        shapes |= {f"{layer}.up": (width, 4 * width), f"{layer}.down": (4 * width, width)}
    shapes["head"] = (width, VOCABULARY)
    draw = np.random.default_rng(0).normal
    return {name: draw(0, width**-0.5, shape).astype(dtype) for name, shape in shapes.items()}


def batches(count, rows=12):
    """Yield tokens, and for each the one that follows. A row counts up in ones, twos or threes."""
    draw = np.random.default_rng(1).integers
    for _ in range(count):
        start, stride = draw(VOCABULARY, size=(rows, 1)), draw(1, 4, size=(rows, 1))
        text = (start + stride * np.arange(LENGTH + 1)) % VOCABULARY
        yield text[:, :-1], text[:, 1:]


def count_layers(weights):
    return len([name for name in weights if name.endswith(".qkv")])


def embed(weights, tokens):
    return ox.nn.embedding(tokens, weights["tokens"]) + weights["positions"]


def attention(x, qkv, mix):
    """One product gives queries, keys and values. The columns of each head lie together."""
    rows, length, width = x.shape
    query, key, value = (x @ qkv).reshape(rows, length, -1, 3, HEAD_WIDTH).transpose(3, 0, 2, 1, 4)
    scores = query @ key.swapaxes(-1, -2) / HEAD_WIDTH**0.5
    shares = ox.nn.softmax(np.where(np.tri(length, dtype=bool), scores, -np.inf))
    return (shares @ value).transpose(0, 2, 1, 3).reshape(rows, length, width) @ mix


def block(weights, layer, x):
    qkv, mix, up, down = [weights[f"{layer}.{name}"] for name in ("qkv", "mix", "up", "down")]
    x = x + attention(ox.nn.layer_norm(x), qkv, mix)
    return x + ox.nn.relu(ox.nn.layer_norm(x) @ up) @ down


def head_loss(weights, x, targets):
    return ox.nn.cross_entropy(ox.nn.layer_norm(x) @ weights["head"], targets)


def loss(weights, tokens, targets):
    x = embed(weights, tokens)
    for layer in range(count_layers(weights)):
        x = block(weights, layer, x)
    return head_loss(weights, x, targets)
