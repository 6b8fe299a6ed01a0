"""A payload that is added from this file alone: a pair of tensors, as a complex number might be."""

from dataclasses import dataclass

import numpy as np
import pytest

import opscope as ox
from opscope.core.payloads import Hollow, Payload, register_payload
from opscope.ops import Array, Dtypes, define
from opscope.ops.definition import op_named
from opscope.scope import Variable
from tests.differences import check_gradients
from tests.helpers import assert_same, events, everywhere, held, in_every_mode


@dataclass
class Pair(Payload):
    kind = spelling = "pair"

    left: Array
    right: Array

    def parts(self, start=0):
        return (self.left, self.right)[start:]

    def describe(self):
        return Hollow((2, *self.left.shape), self.left.dtype, self.kind)

    def map(self, function):
        return Pair(function(self.left), function(self.right))

    def add(self, other):
        return Pair(self.left + other.left, self.right + other.right)

    @classmethod
    def zero(cls, like, xp):
        return Pair(*xp.zeros(like.shape, like.dtype))


@pytest.fixture(autouse=True, scope="module")
def added(tables):
    register_payload(Pair)

    @define()
    def pair(xp, left: Array, right: Array) -> Pair:
        return Pair(left, right)

    @define(shape=lambda both: [None, None])
    def unpair(xp, both: Pair) -> list[Array]:
        return [both.left, both.right]

    @define(dtype=lambda x: Dtypes([x], [x, np.dtype("int32")]), shape=lambda x: [x, x])
    def frexp(xp, x: Array) -> list[Array]:
        return list(xp.frexp(x))

    pair.gradient(lambda g, y, a, b: unpair(g)[0], lambda g, y, a, b: unpair(g)[1])
    unpair.gradient(lambda g, y, both: pair(*g))
    frexp.gradient(lambda g, y, x: g[0] / 2.0 ** y[1])


# Each trip reads the pair twice, so its gradients are added. The last pair is only half read.
TEXT = """
    %x = data() : float64[3]
    %n = data() : int64[]
    %zero = constant(0)
    %one = constant(1)
    %go = greater(%n, %zero)
    %first = pair(%x, %x)
    %i, %last, %total = while(%go, %n, %first, %x) as (%left, %p, %sum) {
      %a, %unread = unpair(%p)
      %also_unread, %b = unpair(%p)
      %product = multiply(%a, %b)
      %bent = sin(%a)
      %next = pair(%product, %bent)
      %more = add(%sum, %b)
      %fewer = subtract(%left, %one)
      %again = greater(%fewer, %zero)
      yield(%again, %fewer, %next, %more)
    }
    fetch(%total)
"""
X = np.array([0.5, -1.0, 1.5])


def by_hand(x, n):
    a = b = total = x
    for _ in range(n):
        a, b, total = a * b, np.sin(a), total + b
    return total


def test_its_type_is_written_and_read():
    program = ox.parse(TEXT)
    assert "%first = pair(%x, %x) : pair<float64>" in str(program)
    assert str(ox.parse(str(program))) == str(program)
    with pytest.raises(ox.OpscopeError, match="both must be a pair, but %a is float64"):
        ox.parse(TEXT.replace("%b = unpair(%p)", "%b = unpair(%a)"))


def test_a_variable_holds_it():
    variable, both = Variable(), Pair(X, X + 1)
    variable.set(both)
    assert variable.get(Pair) is both and both.nbytes == 48
    assert repr(variable) == "Variable(pair of 2 by 3 on cpu)"
    with pytest.raises(ox.OpscopeError, match="holds a Pair, not a DenseTensor"):
        variable.set(X)
    variable.release()
    assert not variable.has_buffer


@everywhere
@in_every_mode
def test_it_runs_and_has_gradients(place, mode):
    executor = ox.Executor(ox.parse(TEXT), place, mode)
    assert_same(executor.run({"x": X, "n": 3})[0], by_hand(X, 3))
    assert held(executor.scope) == []
    check_gradients(ox.to_static(ox.parse(TEXT), mode=mode), by_hand, [X, 3], place)


def test_its_parts_are_transformed_and_counted():
    text = """
        %x = data() : float64[3]
        %y = exp(%x)
        %p = pair(%x, %y)
        %there = transform(%p, dtype=float32, place="sim:0")
        %a, %b = unpair(%there)
        fetch(%b)"""
    trace = ox.Executor(ox.parse(text), passes=[]).trace({"x": X})
    assert_same(trace.outputs[0], np.exp(X).astype("float32"))
    steps = [(event.facts["step"], event.nbytes) for event in events(trace, "transform", "p")]
    assert steps == [("dtype", 12), ("device", 12)] * 2
    assert [(each.inputs[0], each.nbytes) for each in events(trace, "free")][:3] == [
        ("x", 0),
        ("y", 0),
        ("p", 48),
    ]


@everywhere
def test_each_result_of_an_op_has_a_dtype_of_its_own(place):
    program = ox.parse("%x = data() : float64[3]  %m, %e = frexp(%x)  fetch(%m, %e)")
    assert [str(value.type) for value in program.fetches] == ["float64[3]", "int32[3]"]
    x, frexp = X * 1.1, op_named("frexp")
    for results in ox.Executor(program, place).run({"x": x}), frexp(ox.tensor(x, place=place)):
        for result, expected in zip(results, np.frexp(x), strict=True):
            assert_same(result, expected)
    for ours in (frexp, ox.to_static(program)):
        check_gradients(ours, np.frexp, [x], place)
