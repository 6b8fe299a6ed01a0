"""A small GPT in plain NumPy, with a preallocated KV cache and top-k sampling."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Block:
    qkv: np.ndarray
    out: np.ndarray
    up: np.ndarray
    down: np.ndarray


@dataclass
class Weights:
    tokens: np.ndarray
    positions: np.ndarray
    blocks: list
    heads: int


def make(seed, vocabulary=50, context=24, width=16, layers=2, heads=4):
    rng = np.random.default_rng(seed)

    def matrix(rows, columns):
        return (rng.standard_normal((rows, columns)) / rows**0.5).astype(np.float32)

    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    blocks = [Block(*(matrix(*shape) for shape in shapes)) for _ in range(layers)]
    weights = Weights(matrix(vocabulary, width), matrix(context, width), blocks, heads)
    return weights, np.zeros((layers, 2, heads, context, width // heads), np.float32)


def norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def forward(weights, cache, ids, start):
    """Return the logits of the token after `ids`, which stand at `start` and on."""
    count = len(ids)
    end = start + count
    assert end <= len(weights.positions), f"{end} tokens do not fit the context"
    x = weights.tokens[ids] + weights.positions[start:end]
    visible = np.arange(end) <= np.arange(start, end)[:, None]
    for layer, block in enumerate(weights.blocks):
        parts = np.split(norm(x) @ block.qkv, 3, axis=-1)
        q, k, v = (each.reshape(count, weights.heads, -1).transpose(1, 0, 2) for each in parts)
        cache[layer, 0, :, start:end] = k
        cache[layer, 1, :, start:end] = v
        scores = np.einsum("hqd,hkd->hqk", q, cache[layer, 0, :, :end]) / q.shape[-1] ** 0.5
        mixed = softmax(np.where(visible, scores, -np.inf)) @ cache[layer, 1, :, :end]
        x = x + mixed.transpose(1, 0, 2).reshape(count, -1) @ block.out
        x += np.maximum(norm(x) @ block.up, 0) @ block.down
    return norm(x[-1]) @ weights.tokens.T


def step(weights, cache, ids, start, rng, k=5):
    logits = forward(weights, cache, ids, start)
    best = np.argpartition(logits, -k)[-k:]
    return rng.choice(best, p=softmax(logits[best] / 0.8))


def generate(weights, cache, prompt, count, rng):
    tokens = [step(weights, cache, prompt, 0, rng)]
    for position in range(len(prompt), len(prompt) + count - 1):
        tokens.append(step(weights, cache, np.array([tokens[-1]]), position, rng))
    return np.array(tokens)
