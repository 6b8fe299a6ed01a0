"""How the programs in this folder were saved. It runs only with opscope at commit bd25f7a.

`NAME.npz` is a program. `NAME.run.npz` has its feeds, as `in:NAME`, and what that release gave for
them, as `out:N`. A half fetches nothing, so its results are the exported values, in their order.
"""

import json
from pathlib import Path

import numpy as np

import opscope as ox
from opscope import nn
from opscope.autodiff.backward import differentiate
from opscope.dispatch.registry import OPS
from opscope.ir import Operation
from opscope.ops import normalization, padding, pooling_indices, shapes
from opscope.ops.builder import Builder

HERE = Path(__file__).parent
random = np.random.default_rng(0)
W = random.normal(size=(3, 3)) / 2
saved = set()


def keep(name, program, feeds, outputs=None):
    ox.save(program, HERE / f"{name}.npz")
    saved.update(op.name for op in program.walk())
    np.random.seed(0)
    outputs = ox.Executor(program).run(feeds) if outputs is None else outputs
    arrays = {f"in:{key}": each for key, each in feeds.items()}
    np.savez(HERE / f"{name}.run.npz", **arrays, **{f"out:{i}": x for i, x in enumerate(outputs)})


def looped(x, n):
    path = [x]
    for _ in range(n):
        x = np.tanh(x @ W) if x.sum() > 0 else x * -1.5
        path.append(x)
    joined = np.stack(path).sum(axis=0) + np.concatenate(path[1:])[:2] + path[-1]
    return joined * path.pop()


def layers(image, k, m, i):
    y = nn.relu(nn.conv2d(image, k, k[:, 0, 0, 0], padding=1)).astype("float32").astype("float64")
    pools = nn.max_pool2d(y, 2) + nn.avg_pool2d(y, 2) + nn.adaptive_avg_pool2d(y, 2)
    pools = pools + OPS["adaptive_max_pool"](y, size=[2, 2])
    channel = k[:, 0, 0, 0]
    pools = normalization.batch_norm(pools, channel, channel**2, channel, channel)
    v = nn.softmax(m @ m.T) + nn.log_softmax(m) + nn.layer_norm(m, m[0], m[1])
    v = v + np.take(m, i, axis=0) + np.take_along_axis(m, i[None], 1) + np.tile(m[0], (3, 1))
    v = v + padding.pad(m, widths=[1, 0, -1, 0], mode="reflect")
    v = v + shapes.transpose(m, axes=[1, 0]) + m[i]
    v[i] = m * 2
    return pools.mean() + v.prod(axis=0).sum() + v.max()


def run_half(half, feeds):
    names = [op.attributes["name"] for op in half.walk() if op.name == "shadow_output"]
    executor = ox.Executor(half, skip_gc_vars=names)
    executor.run(feeds)
    return {name: executor.scope.kids[0].find_var(name).get() for name in names}


def joint(program, name):
    """Forward and backward in one program, since a backward half cannot be fed a stack."""
    both = differentiate(program, [name])
    seed = both.output_grads[0]
    ops = [Operation("data", results=[seed]), *both.forward, *both.backward]
    both.program.block.ops = [*ops, Operation("fetch", [both.input_grads[name]])]
    return both.program


def the_rest():
    """One call of each op that the other programs lack."""
    b, results = Builder(), []
    x = b.parameter("x", random.uniform(0.2, 0.8, (2, 2)))
    i = b.parameter("i", np.array([[1, 0], [1, 1]]))
    one, row = b.constant(3), b.getitem(x, key=[0])
    pair = b.array_write(b.array_write(b.array_new(dtype=np.dtype("float64")), x), b.negative(x))
    special = {
        "array_pop": lambda: b.array_stack(b.array_pop(pair)),
        "array_length": lambda: b.array_length(pair),
        "arccosh": lambda: b.arccosh(b.add(x, 1)),
        "arange": lambda: b.arange(stop=3),
        "full": lambda: b.full(shape=[2], value=1),
        "uniform": lambda: b.uniform(shape=[2]),
        "normal": lambda: b.normal(shape=[2]),
        "reshape": lambda: b.reshape(x, shape=[-1]),
        "expand_dims": lambda: b.expand_dims(x, axis=0),
        "broadcast_to": lambda: b.broadcast_to(row, shape=[3, 2]),
        "broadcast_like": lambda: b.broadcast_like(row, x),
        "ensure_shape": lambda: b.ensure_shape(x, shape=[-1, 2]),
        "concatenate": lambda: b.concatenate([x, x]),
        "stack": lambda: b.stack([x, x]),
        "split": lambda: b.split(x, sizes=[1, 1])[1],
        "split_like": lambda: b.split_like(x, [x])[0],
        "cumsum": lambda: b.cumsum(x, axis=0),
        "python_int": lambda: b.python_int(one, one, operator="**", dtype=np.dtype("int64")),
        "require": lambda: b.require(x, condition=True, message=""),
        "max_pool_indices": lambda: b.op(
            pooling_indices.max_pool_indices.name, b.expand_dims(x, axis=0), window=[2]
        ),
    }
    for name in [name for name in OPS if name not in saved]:
        given = i if "shift" in name or "bitwise" in name or name == "invert" else x
        count = OPS[name].signature.input_count
        results.append(special[name]() if name in special else b.op(name, *[given] * count))
    return b.finish(results)


feeds = {"x": random.normal(size=(2, 3)), "n": np.int64(3)}
captured = ox.to_static(looped).program(**feeds)
keep("captured", captured, feeds)
keep("lowered", ox.Executor(captured, "sim:0").stages[-1].program, feeds)
keep("joint", joint(captured, "x"), feeds | {"output_grad_0": random.normal(size=(2, 3))})

sizes = {"image": (1, 2, 4, 4), "k": (2, 2, 3, 3), "m": (3, 3)}
feeds = {name: random.normal(size=size) for name, size in sizes.items()}
tensors = {name: ox.tensor(each, requires_grad=True) for name, each in feeds.items()}
feeds["i"] = np.array([2, 0, 2])
halves = ox.to_static(layers).halves(**tensors, i=feeds["i"])
exported = run_half(halves.forward, feeds)
keep("forward", halves.forward, feeds, exported.values())
available = feeds | exported | {"output_grad_0": np.float64(1.5)}
feeds = {name: available[name] for name in halves.backward.feeds}
keep("backward", halves.backward, feeds, run_half(halves.backward, feeds).values())

keep("the_rest", the_rest(), {})
assert saved >= set(OPS)
ops = {name: str(op.signature) for name, op in OPS.items()}
(HERE / "ops.json").write_text(json.dumps(ops, indent=0) + "\n", "utf-8")
