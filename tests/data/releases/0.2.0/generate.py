"""How this folder was written, with the opscope of this release: `python FOLDER/generate.py`.

`NAME.npz` is a program. `NAME.run.npz` has its feeds, as `in:NAME`, and what the release gave for
them, as `out:N`. The programs hold each op that no earlier release saved. They compute in float64
and fetch no vector whose sign LAPACK may choose, so that every machine gives these numbers.
"""

import json
from pathlib import Path

import numpy as np

import opscope as ox
from opscope import nn
from opscope.dispatch.registry import KernelOp
from opscope.dist import Mesh, Replicate, Shard, shard
from opscope.ir.opdef import OPS
from opscope.ops.builder import Builder
from opscope.passes import DEFAULT_PASSES
from tests.release.interface import write_interface

HERE = Path(__file__).parent
random = np.random.default_rng(0)
saved = set(json.loads((HERE.parent / "0.1.0/ops.json").read_text("utf-8")))


def keep(name, program, feeds):
    ox.save(program, HERE / f"{name}.npz")
    saved.update(op.name for op in program.walk())
    np.random.seed(0)
    outputs = ox.Executor(program).run(feeds)
    arrays = {f"in:{key}": each for key, each in feeds.items()}
    np.savez(HERE / f"{name}.run.npz", **arrays, **{f"out:{i}": x for i, x in enumerate(outputs)})


vocab = ox.Vocab(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "play", "##ing", "cafe"])
table = ox.tensor(random.normal(size=(len(vocab), 3)), requires_grad=True)
w = ox.tensor(random.normal(size=(3, 3)), requires_grad=True)
optimizers = [ox.optim.SGD([table], lr=0.1), ox.optim.AdamW([w], lr=0.1)]
generator = np.random.default_rng(1)


def step(texts):
    ids, _ = nn.tokenize(texts, vocab)
    h = nn.embedding(ids, table, sparse=True, padding_idx=0)
    h = ox.checkpoint(lambda h: np.tanh(h @ w))(nn.dropout(h, rng=generator))
    loss = np.sum(nn.dropout(h) ** 2) / len(texts)
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
    return loss


def looped(x, n):
    path = [x]
    for i in range(n):
        path.append(np.tanh(path[-1] * x[i]) * path[0])
    return np.stack(path).sum()


def curvature(x, n):
    return ox.grad(lambda x: np.sum(ox.grad(looped)(x, n) ** 2))(x)


def layer(x):
    if x.sum() > 100:
        print("large", x)
        raise ValueError("too large")
    e = np.exp(np.tanh(x @ x.T) + 1)
    return e / e.sum(axis=1, keepdims=True)


def spread(x):
    def energy(x):
        rows = shard(x, Mesh(["sim:0", "sim:1"]), [Shard(0)])
        return np.tanh(rows @ rows.T).reshard([Replicate()]).sum()

    return ox.value_and_grad(energy)(x)


def the_rest():
    """One call of each op that the other programs lack."""
    b, results, f64 = Builder(), [], np.dtype("float64")
    x = b.parameter("x", np.array([[2.0, 0.3], [0.3, 0.7]]))
    i = b.parameter("i", np.array([[1, 0], [6, 4]]))
    image = b.parameter("image", random.normal(size=(1, 1, 2, 2)))
    positions = b.parameter("positions", random.uniform(0.1, 0.9, (1, 2, 2, 2)))
    boxes = b.parameter("boxes", np.array([[[0.0, 0, 2, 2], [0, 0, 2, 3]]]))
    row, ids = b.getitem(x, key=[0]), b.constant([1, 1])
    items = b.array_write(b.array_new(dtype=f64), x)
    rows = b.embedding_sparse_grad(x, x, ids=[1, 1])
    window = dict(window=[2, 2], strides=[1], padding=[0], dilations=[1], ceil_mode=False)

    def resize_grad():
        settings = OPS["resize"].kernel.__kwdefaults__ | {"sizes": [1, 1, 3, 3]}
        del settings["fill"]
        return b.resize_grad(b.resize(image, **settings), image, **settings)

    def states():
        b.seed_global(5)
        b.set_global_state(b.global_state())
        return b.draw_global([], method="random", size=[2], dtype=f64)

    def squares(values):
        return [b.square(each) for each in values]

    special = {
        "adaptive_max_pool_by": lambda: b.adaptive_max_pool_by(image, image, image),
        "additem": lambda: b.additem(x, row, key=[1]),
        "accumulate": lambda: b.accumulate(x, ufunc="maximum"),
        "argpartition": lambda: b.argpartition(x, kth=[0]),
        "array_fill": lambda: b.array_stack(b.array_fill(b.payload_zeros(items), items)),
        "array_get": lambda: b.array_get(items, x, items, index=0),
        "as_rows": lambda: b.as_rows(x, rows),
        "attempt": lambda: b.attempt([x]),
        "bit_cast": lambda: b.bit_cast(x, dtype=np.dtype("int64")),
        "cast_sr": lambda: b.cast_sr(rows, dtype=np.dtype("float32")),
        "clip_sr": lambda: b.clip_sr(rows, -1.0, 1.0),
        "conv_transpose": lambda: b.conv_transpose(image, image),
        "convolve": lambda: b.convolve(row, row, full=True),
        "convolve_grad": lambda: b.convolve_grad(
            b.convolve(row, row, full=True), row, row, full=True
        ),
        "default_rng": lambda: b.draw(
            b.default_rng([b.constant(3)]), [], method="random", size=[2], dtype=f64
        )[0],
        "divide_sr": lambda: b.divide_sr(rows, 2.0),
        "eigh": lambda: squares(b.eigh(x)),
        "embedding": lambda: b.embedding(x, ids),
        "from_dense": lambda: b.from_dense(x, kind="selected rows"),
        "irfft": lambda: b.irfft(b.rfft(x)),
        "keep_gradient_sr": lambda: b.keep_gradient_sr(rows, x),
        "ldexp": lambda: b.ldexp(x, i),
        "lstsq": lambda: b.lstsq(x, x, 1e-9),
        "max_pool_by": lambda: b.max_pool_by(image, image, auto_pad="", **window),
        "no_rows": lambda: b.no_rows(x),
        "non_max_suppression": lambda: b.non_max_suppression(
            boxes, b.reshape(row, shape=[1, 1, 2]), limit=2, max_overlap=0.5
        ),
        "optional_array_new": lambda: b.optional_length(b.optional_array_new()),
        "optional_get": lambda: b.optional_get(b.optional_of(x)),
        "optional_new": lambda: b.optional_length(b.optional_new()),
        "partition": lambda: b.partition(x, kth=[0]),
        "payload_add": lambda: b.array_stack(b.payload_add(items, items)),
        "pinv": lambda: b.pinv(x, 1e-9),
        "put_rows": lambda: b.put_rows(x, b.merge_selected_rows(rows)),
        "qr": lambda: squares(b.qr(x)),
        "recurrence": lambda: b.recurrence(x, x, axis=[0], start=1, backwards=False),
        "require_sr": lambda: b.require_sr(rows, condition=True, message=""),
        "resize_grad": resize_grad,
        "sample": lambda: b.sample(image, positions),
        "sample_grad": lambda: b.sample_grad(
            image, image, positions, mode="linear", padding="zeros", order=0
        ),
        "scale_sr": lambda: b.scale_sr(rows, 2.0),
        "scatter_with": lambda: b.scatter_with(row, [ids], row, ufunc="multiply", key=["*"]),
        "searchsorted": lambda: b.searchsorted(b.negative(row), b.negative(x)),
        "seed_global": states,
        "sgd": lambda: b.sgd(x, x, lr=0.1),
        "add_dense_sr": lambda: b.add_dense_sr(x, rows),
        "sgd_dense_param_sparse_grad": lambda: b.sgd_dense_param_sparse_grad(x, rows, lr=0.1),
        "svd": lambda: squares(b.svd(x)),
        "take_rows": lambda: b.take_rows(x, rows),
    }
    for name in [*special, *KERNEL_OPS]:
        if name in saved or name in {op.name for op in b.open_block.ops}:
            continue
        is_sparse = name.endswith("_sr") or name in ("to_dense", "rows_of", "value_of")
        given = rows if is_sparse else i if name in ("gcd", "lcm", "bitwise_count") else x
        count = OPS[name].signature.input_count
        made = special[name]() if name in special else b.op(name, *[given] * count)
        results += made if isinstance(made, list) else [made]
    return b.finish([each if each.type.is_dense else b.to_dense(each) for each in results])


KERNEL_OPS = {name: op for name, op in OPS.items() if isinstance(op, KernelOp)}

feeds = {"texts": np.array(["Playing", "Café play"])}
keep("training", ox.to_static(step).program(**feeds), feeds)
feeds = {"x": random.normal(size=3), "n": np.int64(3)}
keep("curvature", ox.to_static(curvature).program(**feeds), feeds)
feeds = {"x": random.normal(size=(2, 3))}
fused = ox.to_static(layer, dynamic={"x": [0]}, passes=[*DEFAULT_PASSES, "fuse"])
keep("fused", fused.executor(**feeds).stages[-1].program, feeds)
keep("spread", ox.to_static(spread).program(**feeds), feeds)
keep("the_rest", the_rest(), {})

assert saved >= set(KERNEL_OPS), set(KERNEL_OPS) - saved
ops = {name: str(op.signature) for name, op in KERNEL_OPS.items()}
(HERE / "ops.json").write_text(json.dumps(ops, indent=0) + "\n", "utf-8")
write_interface(HERE)
