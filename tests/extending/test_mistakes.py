"""What a student writes for an op or a pass is checked, and a slip is named where it was made."""

import numpy as np
import pytest

import opscope as ox
from opscope.core.errors import GradientError
from opscope.ops import Array, Dtypes, define
from opscope.passes import Phase, Reason, declare_pass, rewrite
from tests.differences import check_gradients

pytestmark = pytest.mark.usefixtures("tables")
both_ways = pytest.mark.parametrize("way", [lambda f: f, ox.to_static], ids=["eager", "static"])
X = np.array([1.0, -2, 3])


def doubling(**keywords):
    @define(shape=lambda x: x, **keywords)
    def doubled(xp, x: Array) -> Array:
        return x * 2

    return doubled


def gradient_of(op, way):
    x = ox.tensor(X, requires_grad=True)
    way(lambda v: op(v))(x).sum().backward()
    assert x.tolist() == X.tolist()
    return x.grad.tolist()


def in_place(x):
    y = x + 0
    y *= 2
    return y


@both_ways
@pytest.mark.parametrize(
    "parts", [lambda x: x[::-1][::-1] * 2, lambda x: (x[:, None] * 2).T.reshape(3), in_place]
)
def test_a_decomposition_may_use_views(way, parts):
    assert gradient_of(doubling(decomposition=parts), way) == [2, 2, 2]


@both_ways
@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (lambda x: x.sum(), r"gave float64\[\], but the op's rules promise float64\[3\]"),
        (lambda x: x.astype("float32"), "gave float32"),
        (lambda x: None, "gave NoneType"),
        (lambda x: [x, x], r"gave float64\[3\], float64"),
        (lambda xp, x: x, "decomposition of doubled raised TypeError"),
    ],
)
def test_a_wrong_decomposition(way, parts, message):
    with pytest.raises(GradientError, match=message):
        gradient_of(doubling(decomposition=parts), way)


@both_ways
def test_a_decomposition_that_never_ends(way):
    op = doubling(decomposition=lambda x: op(x) / 2 + op(x) / 2)
    with pytest.raises(GradientError, match="decomposition of doubled"):
        gradient_of(op, way)


@both_ways
@pytest.mark.parametrize("rule", [lambda g, y, x: 2, lambda g, y, x: 2 * g[:1]])
def test_a_rule_may_give_what_broadcasts_to_its_input(way, rule):
    assert gradient_of(doubling().gradient(rule), way) == [2, 2, 2]


@both_ways
@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([lambda g, y, x: g[:2]], r"gave float64\[2\] for an input of float64\[3\]"),
        ([lambda g, y, x: g[None]], r"gave float64\[1, 3\]"),
        ([lambda g, y, x: None], "gave NoneType"),
        ([lambda g, y, x: (g,)], "gave tuple"),
        ([lambda g: g], "gradient rule of doubled raised TypeError"),
        ([], "no gradient rule for its input x"),
    ],
)
def test_a_wrong_rule(way, rules, message):
    with pytest.raises(GradientError, match=message):
        gradient_of(doubling().gradient(*rules), way)


@both_ways
def test_several_results_may_be_a_tuple(way):
    @define(shape=lambda x: [x, x])
    def waves(xp, x: Array) -> tuple[Array, Array]:
        return xp.sin(x), xp.cos(x)

    waves.gradient(lambda g, y, x: g[0] * y[1] - g[1] * y[0])
    check_gradients(way(lambda x: waves(x)), lambda x: [np.sin(x), np.cos(x)], [X])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"shapes": None}, "no keyword shapes. Did you mean shape"),
        ({"decomposition": "x * 2"}, "is a function"),
        ({"dtype": lambda x: x}, "must give a Dtypes"),
        ({"dtype": lambda x: Dtypes(x, x)}, "must give a Dtypes"),
    ],
)
def test_a_wrong_keyword_of_define(keywords, message):
    with pytest.raises(ox.OpscopeError, match=message):
        doubling(**keywords)(ox.tensor(X))


PROGRAM = ox.parse("%x = data() : float32[2]  %s = sum(%x)  %y = exp(%x)  fetch(%y)")


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda r, s, y: r.replace(y.results[0], s.results[0]), "cannot take the place of %y"),
        (lambda r, s, y: r.replace(y, y.inputs[0]), "is not a value"),
        (lambda r, s, y: r.users(y), "is not a value"),
        (lambda r, s, y: r.erase(y.results[0]), "not one of the program's ops"),
        (lambda r, s, y: [r.erase(s), r.erase(s)], "not one of the program's ops"),
        (lambda r, s, y: r.builder.sqare, "Did you mean square"),
        (lambda r, s, y: r.program.note(Reason("{a}")), "mine raised KeyError"),
    ],
)
def test_a_slip_in_a_pass(slip, message):
    def mine(program):
        with rewrite(program) as rewriter:
            slip(rewriter, *program.block.ops[1:3])
        return program

    with pytest.raises(ox.OpscopeError, match=message):
        ox.Executor(PROGRAM, passes=[mine])


def test_a_declaration_is_checked():
    def run(**keywords):
        def mine(program, place="nowhere"):
            program.name = place
            return program

        return ox.Executor(PROGRAM, passes=[declare_pass(**keywords)(mine)]).stages["mine"]

    assert run(runs_in=Phase.GRAPH, takes="place").program.name == "cpu"
    with pytest.raises(ox.OpscopeError, match="mine takes plase, .* Did you mean place"):
        run(takes=["plase"])
    for keywords in ({"runs_in": "graph"}, {"runs_in": []}, {"leads_to": "lowered"}):
        with pytest.raises(ox.OpscopeError, match="such as Phase.GRAPH"):
            run(**keywords)
