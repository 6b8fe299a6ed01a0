"""`dynamic=`: one capture for every size, and names for the sizes that must be equal."""

import numpy as np
import pytest

import opscope as ox
from tests.capture.worlds import check_world
from tests.helpers import events
from tests.sources import function_from

BODIES = """
return x.mean(0), x.sum() / len(x), x.size, x.shape
T, C = x.shape; return x.reshape(T, 2, C // 2).transpose(1, 0, 2) * np.arange(T)[:, None]
s = x @ x.T; return np.where(np.tri(len(x)) > 0, s, -np.inf).max(-1)
return x + table[: len(x)], x + table[np.arange(x.shape[0])]
return np.concatenate([x, x[-1:]]), x[1:] - x[:-1], np.zeros(x.shape) + np.ones_like(x)
h = np.zeros(4)\\nfor row in x: h = np.tanh(h + row)\\nreturn h
for i in range(1, len(x)): x[i] += x[i - 1]
x *= 2; x[0] = 1
assert x.shape == np.tanh(x).shape and x.shape[1:] == (4,); return x.shape != (2, 4)
if len(x) == 1: return x[0]\\nreturn x[-2]
return x * np.random.rand(*x.shape)
"""


@pytest.mark.parametrize("options", [{}, {"mode": "compiled", "place": "sim:0"}], ids=str)
@pytest.mark.parametrize("body", BODIES.strip().splitlines())
def test_one_capture_serves_every_size(body, options):
    lines = "".join(f"\n    {line}" for line in body.split("\\n"))
    definitions = f"table = np.arange(32.0).reshape(8, 4)\ndef f(x):{lines}"
    script = "for n in (1, 2, 5, 4): x = np.sin(np.arange(n * 4.0)).reshape(n, 4); see(f(x), x)"
    check_world(definitions, script, captures=1, dynamic={"x": [0]}, **options)


def types_of(body, **dynamic):
    static = ox.to_static(function_from(f"def f(x, y): {body}"), dynamic=dynamic)
    program = static.program(np.ones((3, 4)), np.ones((3, 4)))
    assert str(ox.parse(str(program))) == str(program)
    shapes = [*program.feeds.values(), *(value.type for value in program.fetches)]
    return " ".join(str(each).removeprefix("float64") for each in shapes)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return np.tanh(x).T, x @ y.T", "[n, 4] [m, 4] [4, n] [n, m]"),
        ("return x.T @ y", "[n, 4] [n, 4] [4, 4]"),
        ("return np.hstack([x, y])", "[n, 4] [n, 4] [n, 8]"),
        ("return x + y", "[n, 4] [m, 4] [s1, 4]"),  # either may be 1
        (
            "return np.zeros((len(y), len(x))), x.reshape(-1, 2, 2)",
            "[n, 4] [m, 4] [m, n] [n, 2, 2]",
        ),
        (  # these check that a size is not negative, and the size keeps its name
            "return np.tri(len(x)), np.eye(len(x), len(y)), np.linspace(0, 1, len(y))",
            "[n, 4] [m, 4] [n, n] [n, m] [m]",
        ),
        ("return x[:500], x[:500] * 2, y[:500]", "[n, 4] [m, 4] [s1, 4] [s1, 4] [s2, 4]"),
        ("return x + np.ones((9, 4))[: len(x)]", "[n, 4] [m, 4] [n, 4]"),
        ("return x if y[0, 0] else -x, x if y[0, 0] else y", "[n, 4] [m, 4] [n, 4] [s1, 4]"),
        (
            "\n  while x[0, 0] < 9: x, y = x * 2, np.vstack([y, y])\n  return x, y",
            "[n, 4] [m, 4] [n, 4] [s3, 4]",
        ),
    ],
)
def test_sizes_that_must_be_equal_have_one_name(body, expected):
    assert types_of(body, x=[0], y=[0]) == expected


def test_one_pair_among_four_sizes():
    assert types_of("return x @ y.T", x=[0, 1], y=[0, 1]) == "[n, m] [k, m] [n, k]"


def test_sizes_can_be_named_and_are_then_checked():
    assert (
        types_of("return x + y", x={0: "rows"}, y={-2: "rows"}) == "[rows, 4] [rows, 4] [rows, 4]"
    )
    static = ox.to_static(lambda x, y: x.T @ y, dynamic={"x": [0], "y": 0})
    with pytest.raises(ValueError, match="'y' has n = 2, but 'x' has n = 3"):
        static(np.ones((3, 4)), np.ones((2, 4)))


def test_the_function_s_own_check_of_sizes_comes_first():
    text = "def f(x, y):\n  assert len(x) == len(y), 'lengths'\n  return x @ y"
    with pytest.raises(AssertionError, match="lengths"):
        ox.to_static(function_from(text), dynamic={"x": 0, "y": 0})(np.ones(2), np.ones(3))


def test_arrays_in_nests_and_attributes():
    definitions = """
    class Model: past = np.zeros((0, 2))
    model = Model()
    def f(model, pairs):
        model.past = np.concatenate([model.past, pairs[0]["k"]])
        return model.past.sum(0) * pairs[1]
    """
    script = "for n in (1, 3, 2): see(f(model, [{'k': np.ones((n, 2))}, np.float64(n)]), model)"
    check_world(definitions, script, captures=1, dynamic={"pairs": [0], "model.past": [0]})


def test_gradients_and_the_names_in_a_trace():
    static = ox.to_static(lambda x, w: (np.tanh(x @ w) + x[:, :1]).mean(), dynamic={"x": [0]})
    for n in (1, 4):
        grads = []
        for function in (static.function, static):
            x, w = (ox.tensor(np.full(s, 0.1), requires_grad=True) for s in ((n, 3), (3, 2)))
            function(x, w).backward()
            grads.append(np.append(x.grad.numpy(), w.grad.numpy()))
        np.testing.assert_allclose(*grads)
    assert "float64[n, 2]" in str(ox.trace(static, np.ones((5, 3)), np.ones((3, 2))).program)


def test_repeated_captures_suggest_it():
    static = ox.to_static(lambda x, k: x * k)
    trace = ox.trace(lambda: [static(np.ones((2, n)), k) for n, k in ((1, 1), (1, 2), (3, 2))])
    first, other_constant, other_size = (str(each.reason) for each in events(trace, "capture"))
    assert "dynamic" not in first + other_constant and "dynamic={'x': [1]}" in other_size


@pytest.mark.parametrize(
    ("dynamic", "message"),
    [
        ([0], "dynamic is a dict"),
        ({"tokn": [0]}, "Did you mean token"),
        ({"token": ["0"]}, "For token it has"),
        ({"token": {0: "a b"}}, "For token it has"),
        ({"token": [1]}, "axis 1 of token, but its rank is 1"),
    ],
)
def test_mistakes(dynamic, message):
    with pytest.raises(ox.OpscopeError, match=message):
        ox.to_static(lambda token: token, dynamic=dynamic)(np.ones(2))


def test_an_op_that_needs_two_of_four_sizes_to_agree_leaves_the_others_free():
    f = function_from("def f(a, b):\n    return (a @ b) @ b.T + a\n")
    a, b = np.ones((4, 3)), np.ones((3, 5))
    np.testing.assert_array_equal(
        ox.to_static(f, dynamic={"a": [0, 1], "b": [0, 1]})(a, b), f(a, b)
    )
