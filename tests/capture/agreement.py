"""Compare a captured function's results with NumPy's."""

import copy

import numpy as np

from tests.helpers import assert_same


def leaves(thing):
    if isinstance(thing, dict):
        thing = list(thing.values())
    return (
        [leaf for each in thing for leaf in leaves(each)]
        if isinstance(thing, list | tuple)
        else [thing]
    )


def assert_agree(actual, expected, exact_kinds=False):
    """A Python number that has met a tensor on another path comes back promoted."""
    if isinstance(expected, list | tuple | dict):
        assert type(actual) is type(expected) and len(actual) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_agree(actual[key], expected[key], exact_kinds)
    elif isinstance(expected, np.ndarray | np.generic):
        assert_same(actual, expected, 1e-4, 1e-5)
        assert not exact_kinds or type(actual) is type(expected)
    elif isinstance(expected, int | float | complex):
        tolerances = (0, 0) if isinstance(expected, int) else (1e-5, 1e-6)
        np.testing.assert_allclose(np.asarray(actual), expected, *tolerances)
        assert np.shape(actual) == () and (not exact_kinds or type(actual) is type(expected))
    else:
        assert actual == expected


def check_call(static, plain, *arguments, exact_kinds=False):
    before = copy.deepcopy(arguments)
    with np.errstate(all="ignore"):
        expected = plain(*copy.deepcopy(arguments))
    assert_agree(static(*arguments), expected, exact_kinds)
    for now, then in zip(leaves(arguments), leaves(before), strict=True):
        if isinstance(then, np.ndarray):
            np.testing.assert_array_equal(now, then)
