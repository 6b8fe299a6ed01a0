"""The patterns of a `match` statement, where the subject may be a captured value.

Python matches a pattern by itself, with no call that could be rewritten. But it does look up the
classes and the constants that a pattern names. So `case np.ndarray():` is rewritten to
`case _ox_patterns.p0():`, and that gives a class which tests as `isinstance` does under capture.
"""

from collections.abc import Callable
from typing import Any

from opscope.capture.branches import compare
from opscope.capture.python_calls import ALWAYS
from opscope.capture.state import current


class Patterns:
    """Each keyword is a function, called when its attribute is looked up."""

    def __init__(self, **parts: Callable[[], Any]) -> None:
        self._parts = parts

    def __getattr__(self, name: str) -> Any:
        return self._parts[name]()


def _class_that_tests(test: Callable[[Any], Any], base: type = object, **members: Any) -> type:
    metaclass = type("Testing", (type,), {"__instancecheck__": lambda _, thing: bool(test(thing))})
    return metaclass("Pattern", (base,), members)  # type: ignore[no-any-return]


def class_pattern(kind: type, attributes: str) -> type:
    """`attributes` are those that the pattern names, as `lr` in `case Config(lr=rate):`."""
    positional = getattr(kind, "__match_args__", ())

    def test(thing: Any) -> Any:
        current().unseen.follow(thing, frozenset([*positional, *attributes.split()]))
        return ALWAYS[isinstance](thing, kind)

    if positional:
        return _class_that_tests(test, __match_args__=positional)
    # In `case float(x):`, x is the subject itself. A class inherits that from a built-in one.
    return _class_that_tests(test, int if kind.__module__ == "builtins" else object)


def singleton_pattern(constant: Any) -> type:
    """`case None:` and `case True:` test with `is`."""
    return _class_that_tests(lambda thing: compare(thing, "is", lambda: constant))
