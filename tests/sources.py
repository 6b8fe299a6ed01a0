"""Make a function from text, with source that can be found, as a notebook cell's can."""

import itertools
import linecache
import textwrap

import numpy as np

_cells = itertools.count()


def run_cell(text, namespace=None):
    """Return the namespace after running the text in it."""
    text, name = textwrap.dedent(text), f"<cell {next(_cells)}>"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    namespace = {"np": np, "__name__": "cells"} if namespace is None else namespace
    exec(compile(text, name, "exec"), namespace)
    return namespace


def function_from(text, **names):
    return run_cell(text, {"np": np, "__name__": "cells", **names})["f"]
