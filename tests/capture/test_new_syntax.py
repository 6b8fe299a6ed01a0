"""Syntax that is newer than Python 3.11. It is kept as text, so that 3.11 can read this file."""

import ast
import sys

import numpy as np
import pytest

import opscope as ox
from tests.capture.agreement import check_call
from tests.sources import run_cell

INPUTS = [(np.array([1.0, 2, 3]), np.int64(3)), (np.array([-1.0, 0.5, -3]), np.int64(1))]

# Each paragraph defines `f(x, n)`. Its first line is the test's name.
SINCE = {}

SINCE[3, 12] = """
# type parameters
def f[T: Missing, *Ts, **P](x: T, n) -> T:
    return x * len(T.__name__) if n > 1 else x

# a generic function inside, in a branch
def f(x, n):
    if n > 1:
        def twice[T: Missing](v: T) -> T:
            return v * 2 * len(T.__name__) if v.sum() > 0 else v
        x = twice(x)
    return x

# a generic class and a generic method
class Box[T]:
    def __init__(self, item: T): self.__item = item
    def times[K](self, k: K) -> T: return self.__item * k * len(T.__name__ + K.__name__)
def f(x, n): return Box(x).times(n)

# a generic class inside
def f(x, n):
    class Box[T]:
        def __init__(self, item: T): self.item = item
    return Box(x).item * n

# a type alias
def f(x, n):
    type Pair[T] = tuple[T, Missing]
    y: Pair = x
    for i in range(n):
        type Row = list[Missing]
        y = y * 2
    return y

# a type parameter hides a global only inside its own definition
T = 3
def f(x, n):
    type Row[T] = list[T]
    if n > 1:
        def same[T](v: T): return v
        x = same(x)
    return x * T

# an f-string with its own quotes inside
bits = {"wide": 32}
def f(x, n): return x.astype(f"float{bits["wide"]:{"d" if bits else "x"}}")
"""

SINCE[3, 13] = """
# defaults of type parameters
def f[T = Missing](x: T, n):
    def twice[K = Missing](v: K): return v * 2
    type Row[K = Missing] = list[K]
    return twice(x)
"""

SINCE[3, 14] = """
# a t-string holds values
k = 2
def total(template): return sum(part.value for part in template.interpolations)
def f(x, n): return total(t"{x * k} and {x if n > 1 else -x!r:>{k}}")

# a t-string is iterated, and knows its text
k = 2
def f(x, n):
    template = t"a{x + k}b{n=}"
    return [part if type(part) is str else part.expression for part in template], template.values

# except without brackets
def f(x, n):
    try: return x * {}["k"]
    except IndexError, KeyError: return x * n

# all and any of a generator
def f(x, n): return x * all(k > 0 for k in (1, 2)) * any(k for k in tuple(k for k in (0, 1)))
"""

SINCE[3, 15] = """
# unpacking in a list comprehension
def f(x, n):
    pairs = [(x, x * 2), (x * n,)]
    return [*p for p in pairs]

# unpacking whose course a tensor decides
def f(x, n):
    return (np.stack([*(x * i, -x) for i in range(n)]), np.array([*x[:i] for i in range(n + 1)]),
            np.array([*[v, 2 * v] for v in x if v > 0]))

# unpacking in nested comprehensions, with a pattern, a lambda and a walrus
def f(x, n):
    rows = [(2, [x, -x]), (3, [x])]
    return ([*[k * v for v in row] for k, row in rows], [*map(lambda v: v * n, r) for _, r in rows],
            [*(last := row) for _, row in rows], last)

# unpacking in a set comprehension
sizes = [(1, 2), (2, 3)]
def f(x, n): return x * len({*p for p in sizes})

# unpacking in a dict comprehension
more = {"c": np.ones(3)}
def f(x, n): return {**d for d in ({"a": x, "b": x}, {"b": x * n}, more)}

# unpacking in a generator
def f(x, n):
    pairs = [(x[0], x[1]), (x[2],)]
    a, b, c = (*p for p in pairs)
    return a, b, c, sum(*p for p in pairs), tuple(*p for p in pairs), max(*x[:n] for _ in "ab")

# lazy imports that nothing has used yet
lazy import numpy as lazy_np
lazy from numpy import tanh
def f(x, n): return lazy_np.where(x > 0, tanh(x), lazy_np.zeros(n).sum())
"""


def cases():
    for version, text in SINCE.items():
        needs = pytest.mark.skipif(
            sys.version_info < version, reason=f"needs Python {version[0]}.{version[1]}"
        )
        for each in text.strip().split("\n\n"):
            yield pytest.param(each, id=each.splitlines()[0].lstrip("# "), marks=needs)


@pytest.mark.parametrize("text", list(cases()))
def test_numpy_s_answer(text):
    """The two have their own globals, so that capture meets them before anything else has."""
    static, plain = ox.to_static(run_cell(text)["f"]), run_cell(text)["f"]
    for arguments in INPUTS:
        check_call(static, plain, *arguments)
    assert ast.parse(static.source).body[0].name == "f"


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs Python 3.12")
def test_a_global_with_the_name_of_a_type_parameter_is_still_watched():
    cells = run_cell("T = 2\ndef f(x):\n    type Row[T] = list[T]\n    return x * T")
    static = ox.to_static(cells["f"])
    assert static(np.int64(1)) == 2
    cells["T"] = 3
    assert static(np.int64(1)) == 3
