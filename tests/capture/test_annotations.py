"""An annotation that Python never evaluates must not be evaluated by capture either."""

import inspect
import re
import sys
import textwrap

import numpy as np
import pytest

import opscope as ox
from tests.capture.agreement import check_call
from tests.sources import run_cell

X = np.array([1.0, -2, 3])

START = """
import dataclasses, functools, typing
if typing.TYPE_CHECKING:
    import hints
    from hints import Array
"""

postponed = pytest.mark.parametrize(
    "first_line",
    [
        pytest.param("from __future__ import annotations", id="by the import"),
        pytest.param(
            "",
            id="by default",
            marks=pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14"),
        ),
    ],
)

PLACES = {
    "arguments and the result": """
        def f(x: Array, /, k: hints.Int = 2, *more: *Array, by: Array | None = None, **rest: Array
        ) -> list[Array]:
            return x * k
    """,
    "an annotation that could never be evaluated": """
        def f(x: "Array" | None, k: typing.nothing = 2): return x * k
    """,
    "a helper and a nested function": """
        def helper(v: Array) -> Array: return v + 1
        def f(x):
            def inner(v: Array) -> Array: return helper(v) if v.sum() > 0 else v
            async def unused(v: Array) -> Array: pass
            return inner(x)
    """,
    "local variables": """
        def f(x):
            y: Array = x * 2
            y[0]: Array = 5
            z: Array
            if x.sum() > 0: z = y
            else: z = -y
            return z
    """,
    "a class inside": """
        def f(x):
            class Scale:
                by: Array = 2
                def of(self, v: Array) -> Array: return v * self.by
            return Scale().of(x)
    """,
    "a dataclass inside, under a condition": """
        def f(x):
            if x.sum() > 0:
                @dataclasses.dataclass
                class Pair:
                    a: Array
                    b: hints.Int = 2
                x = Pair(x).a * Pair(x).b
            return x
    """,
    "a dataclass and a named tuple outside": """
        @dataclasses.dataclass
        class Pair:
            a: Array
            def twice(self) -> Array: return self.a * 2
        class Row(typing.NamedTuple):
            b: Array
        def f(x): return Row(Pair(x).twice()).b
    """,
    "a static method of an object": """
        class Model:
            def __init__(self, k: Array): self.k: Array = k
            @property
            def by(self) -> Array: return self.k
            @ox.to_static
            def run(self, x: Array) -> Model: return x * self.by
        def f(x): return Model(2).run(x)
    """,
    "a bound method": """
        class Model:
            def run(self: Model, x: Array) -> Array: return x * 2
        f = Model().run
    """,
    "an object that is called": """
        class Model:
            def __call__(self, x: Array) -> Array: return x * 2
        f = Model()
    """,
    "a partial": """
        def g(k: Array, x: Array): return x * k
        f = functools.partial(g, 2)
    """,
    "a decorated function": """
        def twice(inner):
            @functools.wraps(inner)
            def wrapper(x): return inner(inner(x))
            return wrapper
        @twice
        def f(x: Array) -> Array: return x * 2
    """,
}


def function(first_line, text):
    """`dataclasses` looks the module up by its name, so that must be one that exists."""
    text = first_line + START + textwrap.dedent(text)
    return run_cell(text, {"__name__": "__main__", "ox": ox})["f"]


@postponed
@pytest.mark.parametrize("place", PLACES)
def test_a_name_that_only_a_type_checker_sees(first_line, place):
    plain = function(first_line, PLACES[place])
    static = ox.to_static(plain)
    for x in (X, -X):
        check_call(static, plain, x)
    assert list(static.program(X).feeds) == ["x"]
    assert re.match(r"<static function \w+\(x\b", repr(static))


@postponed
def test_defaults_and_keywords_are_still_understood(first_line):
    static = ox.to_static(function(first_line, "def f(x: Array, k=2, *, by=3): return x * k * by"))
    assert [static(np.int64(1), **given) for given in ({}, {"k": 5}, {"by": 7})] == [6, 15, 14]
    with pytest.raises(TypeError, match=r"^f\(x.*, k=2, \*, by=3\): missing a required argument"):
        static()


def test_annotations_that_can_be_evaluated_are_there_for_whoever_asks():
    plain = function(
        "",
        """
        def f(x: float) -> float:
            def inner(v: int): pass
            return x * (typing.get_type_hints(inner) == {"v": int})
        """,
    )
    static = ox.to_static(plain)
    check_call(static, plain, X)
    assert inspect.signature(static) == inspect.signature(plain)
    assert repr(static) == "<static function f(x: float) -> float>"
