"""Random Python functions with nested control flow, and a check that three ways to run them agree.

Of every four seeds, three write to an argument, a global and an object, and two have open sizes.
For a long run: python -m tests.capture.writer FIRST_SEED COUNT
"""

import itertools
import random
import re
import sys
import warnings
from collections import Counter
from types import SimpleNamespace

import numpy as np

import opscope as ox
from opscope.ir.types import sizes_of
from tests.capture.agreement import assert_agree, leaves
from tests.differences import tape_gradients
from tests.sources import function_from

START = """
def halve_if_large(v):
    if v.sum() > 1:
        return v / 2
    return v + 0.25

def f(x, y, n, m=None):
    a, b, c = x * 1, y.copy(), np.zeros_like(x)
    s, t, k, items = 0.5, x.sum(), 0, [y * 2]
    own = {"p": y * 1, "q": 0.0}
    global table
"""

# A and B stand for arrays, S and T for numbers, I for an index, and C for a condition.
STATEMENTS = """
A = np.tanh(B + S); A = A * 0.5 - B[::-1] / 2; A = np.sin(x) * S; A = halve_if_large(B)
A = B * 0.5 if C else -A; A += np.cos(B); A *= 0.5; A[I] = S; A[I] -= B[I] / 2; A[1:] = B[:-1]
A[A > 0.3] = T; A[0], A[I] = A[I], A[0]; a, b = b * 1, a * 1; S = np.tanh(A.sum()); S = 0.25
S += A[I] / 2; S = T * 0.5 - 0.125; s, t = t, s; S = max(S, T, 0.1); S = T if C else 0.75
k += 1; k = (2 * k + 1) % 5; k = n - k; k = int(A.argmax()); k += C; items.append(A * 1)
A = items[-1] * 0.5; k = len(items); S = A[: I + 1].mean(); w = A * 2; k = len(A[A > 0.1])
"""

# These make two names for one memory, after which a write may rightly be refused.
ALIASES = "A = B; A = B[::-1]; a, b = b, a; items.append(A); A = B if C else A; A = B.reshape(-1)"

# M stands for an outside array that is written in place, and H for a slot that is assigned to.
WRITES = """
M += np.tanh(A); M *= 0.5; M[I] = S; M[I] -= B[I] / 2; M[1:] = A[:-1]; M[M > 0.3] = T; A = M * 0.5
np.subtract(M, H / 2, out=M); M[::-1][I] += 0.25; S = M[I] / 2; H = np.tanh(A + H); H = M * 0.5
A = H - M / 2; m.s = m.s / 2 + S; S = m.s / 2; m.k += 1; k = m.k % 5; m.k = k; m.log.append(A * 1)
own["p"] = own["p"] / 2 + A; A = own["p"] * 0.5; own["q"] += S / 4; S = own["q"] / 2
S = m.rng.random(); A = B * m.rng.uniform(0, 1, B.shape); m.rng.shuffle(M)
"""
WRITTEN_ALIASES = "A = M; H = A; H += 0.5; m.h, m.d['v'] = m.d['v'], m.h"

OPEN_SIZES = """
k = len(A); S = A.sum() / len(B); A = np.tanh(B + np.arange(len(A))); A[-1] = A.shape[0] / 8
A = np.concatenate([B[1:], B[:1]]); A = (np.outer(A, B) * np.tri(len(B))).mean(0).clip(-2, 2)
S = np.diff(A).max(); A = np.ones(B.shape) * S; k += A.shape == B[k % 2 :].shape
"""

CONDITIONS = """
A.sum() > 0.1; A[I] < B[0] - 0.01; S < T - 0.01; k % 2 == 0; k < n; n; -0.51 < S <= 0.61
(A > 0.21).any(); not C; C and C; C or C; True; 1 > 2; k in (1, 3)
"""

RETURN = "return a, b, c, s + t, k, np.stack(items)"


def choices(text):
    return [each.strip() for each in text.replace("\n", ";").split(";") if each.strip()]


class Writer:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), itertools.count()
        self.has_aliases = seed % 3 == 0
        self.statements = choices(STATEMENTS) + choices(ALIASES) * self.has_aliases
        self.has_state, self.is_open = seed % 4 > 0, seed % 4 > 1
        self.statements += choices(OPEN_SIZES) * self.is_open
        if self.has_state:
            self.statements += choices(WRITES) * 2 + choices(WRITTEN_ALIASES) * self.has_aliases

    def fill(self, template, indices):
        pick = self.random.choice
        parts = {"A": pick("abc"), "B": pick("abc"), "S": pick("st"), "T": pick("st")}
        parts["I"] = pick(["0", "2", "k % 3", "n % 3", *(f"{each} % 3" for each in indices)])
        if self.has_state:
            parts |= {"M": pick(["x", "m.w", "m.d['u']", "table"]), "H": pick(["m.h", "m.d['v']"])}
        conditions = choices(CONDITIONS)
        return "".join(
            f"bool({self.fill(pick(conditions), indices)})" if "+= C" in template and x == "C"
            else f"({self.fill(pick(conditions), indices)})" if x == "C"
            else x if template == "True" else parts.get(x, x)
            for x in template
        )  # fmt: skip

    def block(self, depth, indices, in_loop):
        lines = []
        for _ in range(self.random.randint(1, 3 if depth else 5)):
            roll = self.random.random()
            if depth < 3 and roll < 0.4 - 0.07 * depth:
                lines += self.compound(depth, indices, in_loop)
            else:
                lines.append(self.fill(self.random.choice(self.statements), indices))
        if depth and self.random.random() < 0.25:
            lines.append(self.random.choice([RETURN, *["break", "continue"] * 2 * in_loop]))
        return ["    " + line for line in lines]

    def compound(self, depth, indices, in_loop):
        name, condition = f"i{next(self.numbers)}", self.fill("C", indices)
        has_else = self.random.random() < 0.4
        otherwise = ["else:", *self.block(depth + 1, indices, in_loop)] if has_else else []
        if self.random.random() < 0.55:
            middle = [f"elif {self.fill('C', indices)}:", *self.block(depth + 1, indices, in_loop)]
            start = [f"if {condition}:", *self.block(depth + 1, indices, in_loop)]
            return start + middle * (self.random.random() < 0.25) + otherwise
        head = self.random.choice(
            [
                [f"for {name} in range(n):"],
                [f"for {name} in range(n, 0, -2):"],
                [f"for {name} in range(2):"],
                [f"for {name}, t in enumerate(y[: n % 3]):"],
                [f"{name} = 0", f"while {name} < n:", f"    {name} += 1"],
                [f"{name} = 0", f"while {name} < 2 and {condition}:", f"    {name} += 1"],
                [f"{name} = n", "while True:", f"    {name} -= 1", f"    if {name} < 0: break"],
            ]
        )
        return head + self.block(depth + 1, [*indices, name], True) + otherwise


def check(seed, accelerator="sim:0", gradients=True):
    """Return "agreed", or "refused" if the function writes to memory that may be shared."""
    writer = Writer(seed)
    source = START + "\n".join([*writer.block(0, [], False), f"    {RETURN}\n"])
    try:
        if writer.has_state:
            check_stateful(source, seed, writer.is_open, accelerator, gradients)
        else:
            check_pure(function_from(source), np.random.default_rng(seed), accelerator, gradients)
    except Exception as error:
        is_about_sharing = re.search("cannot be read|may or may not write|may share", str(error))
        if writer.has_aliases and isinstance(error, ox.OpscopeError) and is_about_sharing:
            return "refused"
        raise AssertionError(f"seed {seed}:\n{source}") from error
    return "agreed"


def check_pure(function, generator, accelerator, gradients):
    calls = [
        [*generator.standard_normal((2, 3)), np.int64(n)] for n in generator.permutation(4)[:3]
    ]
    static = ox.to_static(function)
    compiled = ox.to_static(function, mode="compiled")
    ways = [(accelerator, "serial"), (accelerator, "compiled"), ("cpu", "compiled")]
    executors = [ox.Executor(static.program(*calls[0]), *way) for way in ways]
    for arguments, place in zip(calls, ["cpu", accelerator, None], strict=True):
        expected = function(*arguments)
        assert_agree(static(*arguments), expected)
        for executor in executors:
            assert_agree(executor.run(dict(zip("xyn", arguments, strict=True))), leaves(expected))
        if place is not None:
            assert_agree(function(*(ox.tensor(x, place=place) for x in arguments)), expected)
    if gradients:
        tape = tape_gradients(function, calls[0], accelerator)
        for program, place in [(static, accelerator), (compiled, accelerator), (compiled, "cpu")]:
            assert_agree(tape_gradients(program, calls[0], place), tape)


def check_stateful(source, seed, is_open, accelerator, gradients):
    """Each way makes three calls in a world of its own, so state is carried from call to call."""
    dynamic = {name: [0] for name in "xym"} if is_open else None
    if is_open:  # only arguments can be opened, so the global becomes one
        source = source.replace("    global table\n", "    table = m.table\n")

    def run(options=None, place=None):
        function = function_from(source)
        static = function if options is None else ox.to_static(function, dynamic=dynamic, **options)
        return history(static, function.__globals__, seed, is_open, place)

    expected = run()
    modes = ["serial", "compiled", "parallel"]
    way = {"mode": modes[seed % 5 % 3], "place": accelerator if seed % 7 < 4 else "cpu"}
    assert_agree(run(way), expected)
    if gradients:
        tape = run(place=accelerator)
        assert_agree(tape[:-1], expected)
        assert_agree(run({"mode": modes[seed % 11 % 2]}, accelerator), tape)


def history(function, names, seed, is_open, place):
    """Return all that can be seen after each call. With a place, the gradients come last."""
    generator, seen, sources = np.random.default_rng(seed), [], []
    m = SimpleNamespace(s=np.float64(0.5), k=0, log=[], rng=np.random.default_rng(seed))

    def vector(size):
        array = generator.standard_normal(size)
        if place is not None:
            sources.append(ox.tensor(array, place=place, requires_grad=True))
        return array if place is None else sources[-1] * 1

    for call, n in enumerate(generator.permutation(4)[:3]):
        size = (3, 3, 5)[call] if is_open else 3
        if call == 0 or size != 3:
            m.w, m.h, m.d = vector(size), vector(size), {"u": vector(size), "v": vector(size)}
            m.table = names["table"] = first = vector(size)
        arguments = vector(size), vector(size), np.int64(n), m
        if call == 2 and is_open and hasattr(function, "program") and place is None:
            check_size_names(function, arguments)
        with warnings.catch_warnings():  # NumPy doubts that it can shuffle an eager Tensor
            warnings.filterwarnings("ignore", "you are shuffling")
            result = function(*arguments)
        state = [arguments[0], first, m.w, m.h, m.d["u"], m.d["v"], m.s, m.k, *m.log]
        seen += [each.copy() if hasattr(each, "copy") else each for each in [*result, *state]]
    seen.append(m.rng.random())
    if place is None:
        return [each if np.ndim(each) else float(each) for each in seen]
    tracked = [each if getattr(each, "requires_grad", False) else np.zeros(0) for each in seen]
    loss = sum(np.sum(each * (i % 7 + 1) * np.cos(np.arange(np.size(each)).reshape(np.shape(each))))
               for i, each in enumerate(tracked))  # fmt: skip
    loss.backward()
    grads = [np.zeros(each.shape) if each.grad is None else each.grad.numpy() for each in sources]
    plain = [each.numpy() if isinstance(each, ox.Tensor) else each for each in seen]
    return [*(each if np.ndim(each) else float(each) for each in plain), grads]


def check_size_names(static, arguments):
    """Sizes that have one name in the program's text must be equal when it runs."""
    program = static.program(*arguments)
    values = [value for op in program.block.ops for value in op.results if value.type.is_dense]
    program.block.end.inputs = values
    feeds = dict(zip("xyn", arguments, strict=False))
    outputs, sizes = ox.Executor(program, passes=[]).run(feeds), {}
    for value, output in zip(values, outputs, strict=True):
        for name, size in zip(sizes_of(value.type.shape), output.shape, strict=False):
            assert sizes.setdefault(name, size) == size, f"{value!r} has the shape {output.shape}"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    verdicts = Counter()
    for number in range(first, first + count):
        try:
            verdicts[check(number, gradients=number % 10 == 0)] += 1
        except AssertionError as failure:
            verdicts["FAILED"] += 1
            print(f"seed {number}: {failure.__cause__!r:.300}", flush=True)
    print(dict(verdicts))
    sys.exit(verdicts["FAILED"] > 0)
