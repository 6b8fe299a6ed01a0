"""Run one cell twice, in NumPy and with its `f` captured, and compare all that it leaves behind."""

import contextlib
import io
from collections import deque

import numpy as np

import opscope as ox
from tests.capture.agreement import assert_agree
from tests.sources import run_cell

PRELUDE = """
import copy, dataclasses, os
from collections import OrderedDict, UserDict, defaultdict, deque, namedtuple
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
def v(*numbers): return np.array(numbers, float)
"""


def contents(thing):
    """Return plain lists, dicts and arrays that say all there is to say of a thing."""
    if isinstance(thing, np.random.Generator | np.random.RandomState):
        return ["generator", thing.random(3)]
    if isinstance(thing, dict):
        return [type(thing).__name__, [*thing], [contents(each) for each in thing.values()]]
    if isinstance(thing, list | tuple | deque):
        return [type(thing).__name__, *map(contents, thing)]
    if isinstance(thing, np.ndarray):
        return thing.copy()
    if isinstance(thing, int | float | complex | str | np.generic | None):
        return thing
    return [type(thing).__name__, contents(object.__getstate__(thing))]


def _run(definitions, script, convert):
    cells = run_cell(definitions, run_cell(PRELUDE))
    cells["f"], seen = convert(cells["f"]), []
    cells["see"] = lambda *things: seen.append(contents(things))
    np.random.seed(0)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        trace = ox.trace(run_cell, script, cells)
    assert seen, "The script must call see()."
    return seen, printed.getvalue(), trace.counts["capture"]


def check_world(definitions, script, captures=None, **options):
    """The script calls `f`, and hands `see` whatever must be as in NumPy."""
    expected, words, _ = _run(definitions, script, lambda f: f)
    seen, printed, count = _run(definitions, script, lambda f: ox.to_static(f, **options))
    assert_agree(seen, expected)
    assert printed == words
    assert captures is None or count == captures
