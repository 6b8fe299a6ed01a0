"""Calls that are written as plain NumPy, and must mean the same on Tensors and under capture.

Each is text, so that a failing test is named by it. The arguments are `a` and `b` of shape [2, 3],
`v` of [3], `m` of [3, 3], `c` of [2, 2, 3], the 0-d `s`, and the integers `i` of [2, 3].
"""

import re

import numpy as np

from opscope import nn

SHAPES = {
    "a": (2, 3),
    "b": (2, 3),
    "v": (3,),
    "m": (3, 3),
    "c": (2, 2, 3),
    "s": (),
    "img": (2, 2, 5, 4),
    "k": (4, 1, 2, 3),
}

SMOOTH = """
a + v; v - a; a * s; a / b; 2 / a; a ** b; a ** 2; 2.0 ** a; a ** 0; -a; +a; abs(a - 1); a % b
a // b; a @ v; v @ m; v @ v; c @ m; a @ c.mT; v @ c.mT; a * i; a / (i + 1); a.T @ b; np.exp(a)
np.exp2(a); np.expm1(a); np.log(a); np.log1p(a); np.log2(a); np.log10(a); np.sqrt(a); np.cbrt(a)
np.square(a); np.reciprocal(a); np.sin(a); np.cos(a); np.tan(a / 2); np.sinh(a); np.cosh(a)
np.tanh(a); np.arcsin(a / 2); np.arccos(a / 2); np.arctan(a); np.arcsinh(a); np.arccosh(a + 1)
np.arctanh(a / 2); np.arctan2(a, v); np.hypot(a, v); np.logaddexp(a, v); np.maximum(a, v)
np.minimum(a, 1); np.fmod(a, v); np.fabs(a - 1); np.sign(a - 1); np.floor(a); np.ceil(a); np.rint(a)
np.trunc(a); np.round(a, 1); np.conj(a); np.real(a); np.imag(a); np.copy(a); np.where(a > 1, a, v)
np.where(i, 0, a); np.clip(a, 0.8, 1.2); np.clip(a, v - 0.1, b); a.clip(max=s); a.sum(); a.sum(0)
np.sum(c, axis=(0, -1), keepdims=True); a.mean(); c.mean(-2); a.prod(); c.prod(1)
(a * (i > 0)).prod(1); a.max(); c.max(axis=(0, 1)); np.min(a, 1, keepdims=True); np.ptp(a, 0)
a.var(); a.std(1); np.var(c, (0, 2), ddof=1); a.cumsum(); np.cumsum(c, -1); np.add.reduce(a)
np.maximum.reduce(a, axis=1); np.average(a, weights=b); np.median(a); np.median(c, axis=2)
np.linalg.norm(a); np.linalg.norm(a, axis=1); np.linalg.norm(v, 1); np.linalg.norm(v, np.inf)
np.linalg.norm(c, 3, axis=0, keepdims=True); np.sort(a); np.sort(c, axis=None); a[0][np.argsort(v)]
a.reshape(3, 2); a.reshape(-1); np.reshape(c, (4, -1)); a.T.ravel(); c.flatten(); a.T
s.reshape(1, 1); c.transpose(2, 0, 1); np.swapaxes(c, 0, 2); np.moveaxis(c, 0, -1); np.flip(c)
np.flip(a, 1); a[None].squeeze(); np.expand_dims(a, (0, 2)); np.broadcast_to(v, (2, 2, 3))
np.atleast_2d(v); np.tile(a, 2); np.tile(v, (2, 1, 2)); np.repeat(a, 2, axis=1); v.repeat([1, 0, 2])
np.roll(a, 1); np.roll(c, -4, axis=2); np.diff(a); np.diff(c, 2); np.pad(a, 1)
np.pad(v, (2, 0), constant_values=3); np.pad(a, 2, mode="reflect"); np.tril(m); np.triu(c, 1)
np.triu(v); np.diag(v); np.diag(v, -1); np.diag(m, 1); np.trace(m); np.concatenate([a, b, m])
np.concatenate([a, i], axis=1); np.stack([a, b], -1); np.stack([s, s * 2]); np.vstack([a, v])
np.hstack([v, s]); np.column_stack([v, m]); np.append(a, v); np.split(c, 3, axis=2)
np.array_split(v, 2); np.split(m, [1]); np.zeros_like(a) + v; np.ones_like(i) * s
np.full_like(a, s); np.take(a, i, axis=1); a.take([5, 0, 0]); np.take_along_axis(a, i, 1); a[1]
a[-1, 2]; a[:, ::-1]; c[..., None, 1:]; a[0:0]; v[i]; a[:, i]; a[[1, 1], [0, 0]]; c[i[0] % 2, :, 1]
c[0, :, i]; c[:, i % 2, i]; c[..., i]; a[a > 1]; m[v > 1]; c[..., v > 1]; v[i[0, 1]]; v[: i[0, 0]]
np.dot(a, v); a.dot(m); np.dot(s, a); np.dot(a, c.mT); np.inner(a, b); np.vdot(a, b); np.outer(v, a)
np.subtract.outer(v, a); np.tensordot(c, a); np.tensordot(c, m, ([2], [0]))
np.einsum("ij,kj", a, m); np.einsum("bij,bj->ib", c, a); np.einsum("ij->", a); np.cross(a, v)
np.linalg.inv(m + 3 * np.eye(3)); np.linalg.solve(m + 3 * np.eye(3), v)
np.linalg.solve(m + 3 * np.eye(3), c.mT); a.astype(complex) * 1j; nn.relu(a - 1); nn.sigmoid(a)
nn.erf(a); nn.softmax(c, 1); nn.log_softmax(a); nn.softmax(s); nn.layer_norm(a)
nn.layer_norm(c, a, v, axis=1); nn.cross_entropy(a, i[:, 0]); nn.cross_entropy(a, b)
nn.conv2d(img, k, groups=2); nn.conv2d(img, k, k[:, 0, 0, 0], (2, 1), 1, (2, 1), 2)
nn.conv2d(img[:, :1], k, padding="same"); nn.max_pool2d(img, 2); nn.max_pool2d(img, 3, 2, 1)
nn.avg_pool2d(img, (2, 3), 1, 1); nn.adaptive_avg_pool2d(img, (3, 2))
a.cumprod(); np.cumprod(a * (i > 0), 1); np.partition(c, 4, axis=None); np.partition(m, [0, -1], 0)
"""

COMPLEX = """
a * v; a / b; a ** b; a @ m; np.exp(a); np.log(a); np.sqrt(a); np.tanh(a); abs(a); np.sign(a)
a.real; a.imag; a.conj() * b; a.sum(0); a.prod(); a.var(); np.linalg.norm(a); v[i]; a.real * b
a.cumsum(); np.linalg.solve(m + 3 * np.eye(3), v); np.concatenate([a, b.real]); np.vdot(a, b)
"""

DISCRETE = """
a > b; a == a; i != 1; (a > 1) & (b < 1); ~(i > 0); i << 1; i ^ 3; i // 2; i % 2; divmod(i, 2)
i / 2; np.logical_or(i, a > 1); np.isnan(a); a.argmax(); a.argmin(0); np.argsort(a); (a > 1).all()
i.any(1); (a > 1).sum(); i.mean(); i.std(); i.sum(dtype="int8"); np.count_nonzero(i, axis=0)
np.nonzero(i); np.where(i > 0); np.flatnonzero(i); np.isclose(a, a + 1e-9 * i); np.allclose(a, b)
np.array_equal(i, i); np.searchsorted(np.sort(v), a); a.astype(int); i.astype("float32") * 2.5
i.astype("int8") < 1000; np.diff(i > 0); np.round(i); np.zeros_like(a, dtype=bool); a + [1, 2, 3]
np.arange(3) * a; np.float32(2) * a; a.shape; a.size; np.ndim(c); len(c); list(a); sum(a); a.T.shape
np.sqrt(i); np.argpartition(c.ravel(), -3); i.argpartition(1); np.cumprod(i + 1)
"""


def parse(text):
    return [call.strip() for call in re.split("[;\n]", text) if call.strip()]


def names_in(call):
    return [name for name in [*SHAPES, "i"] if re.search(rf"(?<![\w.\"]){name}(?![\w\"])", call)]


def arguments_for(call, dtype="float64"):
    generator = np.random.default_rng(0)

    def floats(shape):
        real, imaginary = generator.uniform(0.5, 1.5, (2, *shape))
        return np.asarray(real + 1j * imaginary if "complex" in dtype else real, dtype)

    indices = np.array([[2, 0, 1], [1, 1, 0]])
    return [indices if name == "i" else floats(SHAPES[name]) for name in names_in(call)]


def source_of(call):
    return f"def f({', '.join(names_in(call))}):\n    return {call}\n"


NAMESPACE = {"np": np, "nn": nn}
