"""Write random functions of typed arrays, large enough for vectors and tiles.

Each line is tried in NumPy as it is written, and is dropped if it fails or its numbers grow large.
A value is *exact* if every way of computing it gives the same bits. Only those may meet a jump or a
kink, such as `floor` or `maximum`, where a last bit would decide the answer.
"""

import random
import re
import textwrap

import numpy as np

DTYPES = ["float32"] * 6 + ["float64"] * 3 + ["int64", "int32", "uint8", "int16", "bool"]
SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 24, 31, 33, 50, 67]
AXES = ["a", "b", "ab", "ab", "ab", "ba", "bc", "bc", "cab", "abc", "a1", "1b", "c1b", ""]

# A and B are any values, and X and Y exact ones. K is an axis, and n an index that is fed.
EXACT = """
A + B; A - B; A * B; A + B; A * B; -A; A * 0.5 + 1; A / (B * B + 1); np.sqrt(A * A + 1); A ** 2
A.T; A[::-1]; A[1:]; A[:-1]; A[::2]; A[..., 1:-1]; A[None]; A[..., None]; A[0]; A[..., -1]; A[n]
A[..., n]; A[:, n - 1]; A.reshape(-1); A.reshape(2, -1); np.swapaxes(A, 0, K); np.flip(A, K)
np.squeeze(A); np.broadcast_to(A, (3, *A.shape)); A.copy(); np.take(A, n, K); A[1:] - A[:-1]
np.zeros_like(A) + B; A.astype(np.float64); A * A.shape[K]; np.where(X > Y, A, B)
np.maximum(X, Y); np.minimum(X, 1); np.clip(X, -1, 2); abs(X); np.sign(X); np.floor(X); X // 3
X % 3; X // Y; X < Y; X == Y; X.astype(np.int32); X.astype(np.float32); X.astype(bool); X & Y; ~X
X ^ Y; X << 2; X >> 1; X.max(K); X.min(K, keepdims=True); X.max(); (X > 0).sum(K); (X > 1).any(K)
(X > -2).all(); X - X.max(K, keepdims=True); np.argmax(X); np.argmin(X, K)
"""
INEXACT = """
np.tanh(A); np.exp(-A * A); np.log(A * A + 1); np.log1p(A * A); np.expm1(np.tanh(A)); np.sin(A)
1 / (1 + np.exp(-A)); (A * A + 1) ** -0.75; A ** 3; A.sum(K); A.sum(); A.sum(K, keepdims=True)
A.mean(K); A.mean((0, -1)); A - A.mean(K, keepdims=True); A.var(K); np.prod(np.tanh(A), K)
A @ B; A @ B; A @ B.T; A.T @ B; A @ B + 1; np.tanh(A @ B); A @ np.swapaxes(A, -1, -2); A.T @ A
ox.nn.softmax(A, K); ox.nn.log_softmax(A, K); ox.nn.layer_norm(A); ox.nn.gelu(A); (A * B).sum(K)
"""
# V is the new value, which starts as a copy of A, and W as one of B. They have no early exits.
LOOPS = [
    "for i in range(n): V[i] = V[i - 1] + 1",
    "for i in range(n + 1): V[..., i] = V[..., n - i] - V[..., i]",
    "for i in range(n): V[1:] = V[:-1]",
    "for i in range(n): V[i] += W[i]",
    "for i in range(n + 1): V = V[::-1] + W",
    "for i in range(n + 1): V = V.T - V",
    "for i in range(n + 1): V, W = W, V",
    "for i in range(n + 1): V, W = W - V, V",
    "for i in range(n + 1): old = V[i].copy(); V[i] = V[0]; V[0] = old",
    "for i in range(n + 1): old = V * 2; V[i] = 1; W = old + V",
    "for i in range(n):\n for j in range(i + 1): V[i, j] = V[j, i] + V[i - 1, j - 1]",
    "for i in range(n + 2):\n if i % 2: V[n] = i\n else: V = V + W",
    "for i in range(n + 2):\n if i < n: V, W = W, V\n else: W[0] = V[-1]",
    "if n > 1: V[n] = 0\nelse: V = V - W",
    "view = V[::-1]\nif n > 0: W = view * 2; V[n] = 3",
    "if n % 2: V, W = W, V\nV[0] = 2",
    "for i in range(n + 1): V = np.tanh(V @ B)",
    "for i in range(n + 1): V = V - V.mean(K, keepdims=True) + W",
    "for i in range(n + 1): V[i] = V.sum(0) / 8",
]


def _listed(text):
    return [each.strip() for each in re.split("[;\n]", text) if each.strip()]


TEMPLATES = [f"V = {each}" for each in _listed(EXACT) + _listed(INEXACT) * 2]


def is_exact(template):
    return template in LOOPS[:-3] or template[4:] in _listed(EXACT)


class Arrays:
    def __init__(self, seed, names):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.names, choice = names, self.random.choice
        usual = choice(DTYPES)
        self.inputs = {x: (choice(AXES), choice([usual, usual, choice(DTYPES)])) for x in "xyz"}
        self.arguments = self.new_arguments()
        self.lines, self.exact = [], [*self.inputs]
        self.values = dict(self.arguments)
        wanted = self.random.randint(2, 5)
        for _ in range(80):
            if len(self.lines) < wanted:
                self.try_a_line(choice(LOOPS if self.random.random() < 0.12 else TEMPLATES))
        made = [name for name in self.values if name[0] in "vw"]
        unread = [x for x in made if not any(x in line for line in self.lines[int(x[1:]) + 1 :])]
        self.results = unread + made[:1] * (self.random.random() < 0.2)
        body = "\n".join([*self.lines, f"return [{', '.join(self.results)}]"])
        self.source = f"def f(x, y, z, n):\n{textwrap.indent(body, '    ')}\n"

    def new_arguments(self):
        sizes = dict(zip("abc", self.random.sample(SIZES, 3), strict=True)) | {"1": 1}
        sizes["c"] = min(sizes["c"], 18)
        made = {x: self.array([sizes[i] for i in axes], t) for x, (axes, t) in self.inputs.items()}
        return made | {"n": np.int64(self.random.randint(0, 3))}

    def array(self, shape, dtype):
        x = self.numbers.uniform(-2, 2, shape) * (1 if "float" in dtype else 4)
        x = np.array(x if "float" in dtype else x.astype(int)).astype(dtype)
        way = self.random.randrange(10 if shape else 1)
        if way == 1:
            return np.asfortranarray(x)
        if way == 2:
            return np.repeat(x, 2, -1)[..., ::2]
        return x[::-1] if way == 3 else np.broadcast_to(x[:1], shape) if way == 4 else x

    def try_a_line(self, template):
        known, number = [name for name in self.values if name != "n"], len(self.lines)
        picks = {x: self.recent(known) for x in "AB"} | {x: self.recent(self.exact) for x in "XY"}
        picks |= {"K": self.random.choice(["0", "-1", "-1", "1"]), "V": f"v{number}"}
        picks["W"] = f"w{number}"
        start = "V = A.copy()\n" + "W = B.copy()\n" * ("W" in template)
        whole = start * (template in LOOPS) + template
        line = re.sub(r"(?<!\.)\b[ABXYKVW]\b", lambda found: picks[found[0]], whole)
        try:
            after = self.run([line], self.values)
        except (ValueError, TypeError, IndexError, OverflowError):
            return
        new = {x: after[x] for x in (picks["V"], picks["W"]) if x in after}
        if all(map(_is_tame, new.values())):
            self.values |= new
            self.lines.append(line)
            read = [picks[x] for x in "AB" if re.search(rf"\b{x}\b", whole)]
            self.exact += [*new] * (is_exact(template) and set(read) <= set(self.exact))

    def recent(self, names):
        return self.random.choice([*names, *names[3:][-1:] * 3])

    def run(self, lines, values):
        exec("\n".join(lines), self.names, after := dict(values))
        return after

    def tolerance(self, arguments):
        """Rounding errors are of the size of the largest number, in the narrowest float."""
        values = [np.asarray(x) for x in self.run(self.lines, arguments).values()]
        floats = [x for x in values if x.dtype.kind == "f"]
        scale = max((abs(x[np.isfinite(x)]).max(initial=1) for x in floats), default=1)
        return 500 * max((float(np.finfo(x.dtype).eps) for x in floats), default=0) * float(scale)


def _is_tame(x):
    x = np.asarray(x)
    is_small = x.dtype.kind != "f" or (x.dtype != np.float16 and bool((abs(x) < 300).all()))
    return 0 < x.size < 40_000 and x.ndim < 5 and is_small
