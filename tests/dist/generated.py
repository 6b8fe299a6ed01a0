"""Generated programs with random placements, against the same program on one device.

For a long run: python -m tests.dist.generated FIRST_SEED COUNT [calls | functions | layers]
"""

import random
import sys
import warnings
from collections import Counter

import numpy as np

import opscope as ox
from tests.capture.agreement import leaves
from tests.capture.writer import RETURN, START, Writer
from tests.dist.meshes import all_meshes, spread
from tests.sources import function_from
from tests.surface import caller
from tests.surface.drawing import Draw
from tests.surface.templates import TEMPLATES

MODES = ["serial", "compiled", "parallel"]


def mesh_for(seed):
    return all_meshes()[seed % 7 % 3]


def results_of(function, tensors):
    """Return the values, and then the gradients of a loss that all of them go into."""
    found = leaves(function(*(x * 1 if getattr(x, "requires_grad", 0) else x for x in tensors)))
    values = [np.asarray(x.detach() if isinstance(x, ox.Tensor) else x) for x in found]
    tracked = [x for x in found if getattr(x, "requires_grad", False)]
    if tracked:
        weighted = (x * np.cos(np.arange(x.size)).reshape(x.shape) for x in tracked)
        sum(each.sum() for each in weighted).backward()
    sources = [x for x in tensors if getattr(x, "requires_grad", False)]
    return values + [np.zeros(x.shape) if x.grad is None else x.grad.numpy() for x in sources]


def check_against_one_device(function, arrays, seed, dynamic=None):
    generator, mesh = np.random.default_rng(seed), mesh_for(seed)
    np.random.seed(seed)
    expected = results_of(function, [ox.tensor(x, requires_grad=x.dtype == float) for x in arrays])
    static = ox.to_static(function, mode=MODES[seed % 5 % 3], dynamic=dynamic)
    for way in (function, static, static):
        given = [spread(x, mesh, generator, x.dtype == float) for x in arrays]
        if seed % 4 == 0:  # one stays on the host
            given[-1] = ox.tensor(arrays[-1], requires_grad=arrays[-1].dtype == float)
        np.random.seed(seed)
        try:
            found = results_of(way, given) if seed % 3 else ox.trace(results_of, way, given).outputs
            for ours, theirs in zip(found, expected, strict=True):
                assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
                np.testing.assert_allclose(ours, theirs, 1e-7, 1e-9)
        except Exception as error:
            error.add_note(f"{way}, on {[str(x.place) for x in given]}")
            raise


def check_function(seed):
    """Nested `if` and `while`, with lists and writes."""
    source = START + "\n".join([*Writer(12 * seed + 4).block(0, [], False), f"    {RETURN}\n"])
    arrays = [*np.random.default_rng(seed).standard_normal((2, 3)), np.array(seed % 4)]
    try:
        check_against_one_device(function_from(source), arrays, seed)
    except Exception as error:
        error.add_note(source)
        raise


# Each line makes a [B, T, D] tensor of others. D is even, and `ids` is below D.
LAYERS = """
P + Q | P - Q * 0.5 | P * Q | (P @ w) / 3 | np.tanh(P @ w + b) | P @ w + Q @ w.T | -(P @ w) * b
np.swapaxes(w @ np.swapaxes(P, 1, 2), 1, 2) | P + (P @ b)[..., None] | P * (b @ w)
ox.nn.softmax(P @ np.swapaxes(Q, 1, 2)) @ P | ox.nn.log_softmax(P, axis=AXIS) | ox.nn.gelu(P)
ox.nn.layer_norm(P, b, b * 2) | ox.nn.dropout(P, 0.25) | P + np.random.rand()
P - P.mean(AXIS, keepdims=True) | P + Q.sum(AXIS, keepdims=True) / 4 | P + Q.mean() | P * Q.var()
P - (P * P).max(AXIS, keepdims=True) | P + np.sin(Q).min() | P + np.cos(Q).prod(AXIS, keepdims=True)
np.where((P > 0.3).any(AXIS, keepdims=True), P, Q) | np.where((Q > -2).all(), P, Q)
P + np.expand_dims(Q.argmax(AXIS), AXIS) | P / (1 + np.linalg.norm(Q, axis=AXIS, keepdims=True))
(P.reshape(-1, P.shape[2]) @ w).reshape(P.shape)
np.sin(P.reshape(P.shape[0], -1)).reshape(P.shape)
np.sin(P.reshape(P.shape[0], P.shape[1], 2, -1).transpose(0, 2, 1, 3)).swapaxes(1, 2).reshape(P.shape)
P + ox.nn.embedding(ids, w) | P + w[ids] | P * ox.nn.embedding(ids, w, padding_idx=1)
P + w[ids - 2]
P + np.take(w, ids[0], axis=1).T | P + w[ids, ids[::-1]][..., None] | P + Q[:, :, ids[0, :1]]
P * ox.nn.cross_entropy(Q, ids) | P + np.take_along_axis(Q, ids[..., None], -1)
np.cumsum(P, AXIS) / 3
np.concatenate([P[..., 1:], Q[..., :1]], -1) | np.stack([P, Q], AXIS).sum(AXIS) | P[::-1] + Q[0]
np.concatenate(np.split(P, 2, -1)[::-1], -1) | np.flip(P, AXIS) + np.tril(Q) | np.sort(P, AXIS)
P + np.broadcast_to(b, P.shape) | P + np.ones_like(Q) | np.einsum("btd,de->bte", P, w)
P + Q[:1] | P * Q[:, :1].mean(2, keepdims=True) | ox.checkpoint(lambda h: np.tanh(h @ w))(P)
ox.nn.conv2d(np.swapaxes(P, 1, 2)[..., None], w[..., None, None], b)[..., 0].swapaxes(1, 2)
ox.nn.conv2d(np.swapaxes(P, 1, 2)[..., None], w[..., None, None])[..., 0].swapaxes(1, 2)
ox.nn.avg_pool2d(P[:, None], 3, 1, 1)[:, 0] | ox.nn.max_pool2d(np.sin(P + x)[None], 3, 1, 1)[0]
ox.nn.batch_norm(P.swapaxes(1, 2), None, None, b, b, training=True).swapaxes(1, 2)
(P if (P @ w).sum() > 0.1 else Q @ w) | twice(P, w) | written(P, Q)
"""  # noqa: E501
_LAYERS = [each.strip() for line in LAYERS.strip().splitlines() for each in line.split(" | ")]
_HELPERS = """
def twice(h, w):
    total = h.sum() * 0
    while total < 1.5:
        h, total = np.tanh(h @ w), total + 1
    return h

def written(h, other):
    h = h * 1
    h[:, 0] = other[:, -1]
    h[0] += 1
    return h

def f(x, y, w, b, ids):
"""


def check_layers(seed):
    """What models are made of, with sizes that seldom divide evenly."""
    choose, generator = random.Random(seed), np.random.default_rng(seed)
    names, lines = ["x", "y"], []
    for number in range(choose.randint(1, 4)):
        text = choose.choice(_LAYERS).replace("AXIS", str(choose.randrange(3)))
        text = text.replace("P", names[-1]).replace("Q", choose.choice(names[:-1]))
        lines.append(f"    h{number} = {text}\n")
        names.append(f"h{number}")
    source = f"{_HELPERS}{''.join(lines)}    return {names[-1]}\n"
    batch, length, width = choose.randint(1, 6), choose.randint(2, 6), choose.choice([2, 4, 6])
    shapes = [(batch, length, width)] * 2 + [(width, width), (width,)]
    arrays = [generator.standard_normal(shape) for shape in shapes]
    arrays.append(generator.integers(width, size=(batch, length)))
    dynamic = {"x": [0], "y": [0, 1], "ids": [0]} if seed % 5 < 2 else None
    try:
        check_against_one_device(function_from(source, ox=ox), arrays, seed, dynamic)
    except Exception as error:
        error.add_note(f"{shapes}, {dynamic}\n{''.join(lines)}")
        raise


def check_call(seed):
    """One call from all of NumPy, with odd dtypes and views. A mesh may refuse nothing more."""
    draw, generator = Draw(TEMPLATES[seed % len(TEMPLATES)], seed), np.random.default_rng(seed)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        function = caller.function_of(draw, *caller.with_out_and_ending(draw))
        floats = [np.finfo(x).dtype.itemsize for x in draw.dtypes if x.kind in "fc"]
        tolerance, given = caller.TOLERANCES[min(floats, default=8)], [*draw.arguments.values()]
        axes = {name: list(range(x.ndim)) for name, x in draw.arguments.items() if x.ndim}
        for way in (function, ox.to_static(function, dynamic=axes if draw.is_dynamic else None)):
            expected = caller.outcome(way, [*map(ox.tensor, given)])
            tensors = [spread(x, mesh_for(seed), generator, noisy=False) for x in given]
            for tensor, array in zip(tensors, given, strict=True):
                tensor._is_scalar = isinstance(array, np.generic)
            found = caller.outcome(way, tensors)
            try:
                if isinstance(expected, Exception):
                    assert isinstance(found, Exception), f"one device raises {expected!r}"
                    continue
                if isinstance(found, Exception):
                    raise found
                caller.compare(found, _as_numpy(expected), tolerance)
            except Exception as error:
                places = [str(x.place) for x in tensors]
                error.add_note(f"{way}\n{draw.setup} {draw.call}\n{draw.arguments}\n{places}")
                raise


def _as_numpy(nest):
    if isinstance(nest, list | tuple):
        return (list if isinstance(nest, list) else tuple)(map(_as_numpy, nest))
    if not isinstance(nest, ox.Tensor):
        return nest
    return nest.numpy()[()] if nest._is_scalar else nest.numpy()


CHECKS = {"calls": check_call, "functions": check_function, "layers": check_layers}

if __name__ == "__main__":
    first, count, *kinds = sys.argv[1:]
    verdicts = Counter()
    for kind in kinds or CHECKS:
        for number in range(int(first), int(first) + int(count)):
            try:
                CHECKS[kind](number)
                verdicts[f"{kind} agreed"] += 1
            except Exception as failure:
                verdicts["FAILED"] += 1
                print(f"{kind} {number}: {failure!r:.400}", failure.__notes__[0][:600], flush=True)
    print(dict(verdicts))
    sys.exit(verdicts["FAILED"] > 0)
