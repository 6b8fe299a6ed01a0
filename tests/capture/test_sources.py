"""Capture reads a function's source. It must find it anywhere, and notice when it was edited."""

import __future__

import ast
import doctest
import importlib.machinery
import importlib.util
import linecache
import re
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from _pytest.assertion.rewrite import rewrite_asserts

import opscope as ox
from tests.capture.agreement import check_call
from tests.helpers import events
from tests.sources import run_cell

X = np.array([1.0, -2, 3])
CHANGED = "The source of .* has changed"


# The ways in which a text becomes code. Each takes a file, and returns the names that it defines.


def imported(file, loader=importlib.machinery.SourceFileLoader):
    spec = importlib.util.spec_from_loader(file.stem, loader(file.stem, str(file)))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return vars(module)


def run_trees(file, trees):
    names = {"__name__": "cells"}
    for tree in trees:
        exec(compile(tree, str(file), "exec"), names)
    return names


def as_ipython_does(file):
    return run_trees(file, [ast.Module([each], []) for each in ast.parse(file.read_text()).body])


def as_pytest_does(file):
    tree = ast.parse(file.read_text())
    rewrite_asserts(tree, file.read_bytes(), str(file))
    return run_trees(file, [tree])


class AddingHook(importlib.machinery.SourceFileLoader):
    """Like a type checker's import hook, it adds a call to every function."""

    def source_to_code(self, data, path, *others, **options):
        tree = ast.parse(data)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                node.body.insert(-1, ast.Expr(ast.Call(ast.Name("tuple", ast.Load()), [], [])))
        return compile(ast.fix_missing_locations(tree), path, "exec")


def through_an_import_hook(file):
    return imported(file, AddingHook)


in_every_way = pytest.mark.parametrize(
    "load", [imported, as_ipython_does, as_pytest_does, through_an_import_hook]
)

MODULE = '''
import numpy as np

k = 5

def f(x, low=1, high=4):
    """Words."""
    assert x.ndim == 1 and low < high, "one axis"
    def inner(v, by=3):
        return v / by
    shift = lambda v: v + 7
    class Box:
        size = 6
    y = x * 2
    y = y - x
    y = y + 1
    z = np.tanh(y).astype("float32")
    if low in {1, 2} and high is not None:
        z = z * 1000
        z = z + 0.0
    for i in range(low, high):
        if i == 2:
            continue
        z = z + i
    try:
        z = z * {}[low]
        z = z * 1.5
    except KeyError:
        z = -z
    rows = [x[j] * 8 for j in (0, 1)]
    return inner(z), shift(z), rows, x.sum(axis=0, keepdims=True), Box.size * k
'''

EDITS = [
    ("x * 2", "x * 30"),
    ("x * 2", "x * 1"),
    ("x * 2", "x * 2.0"),
    ("x * 2", "x + 2"),
    ("y - x", "x - y"),
    ("y = y + 1", "y += 1"),
    ("    y = y + 1\n", ""),
    ("y = y + 1", "# y = y + 1"),
    ("y = y + 1", "y = y + 1; y = y + 1"),
    ("y = y - x\n    y = y + 1", "y = y + 1\n    y = y - x"),
    ("np.tanh(y)", "(y)"),
    ("np.tanh", "np.sinh"),
    ('"float32"', '"float16"'),
    ("{1, 2}", "{3, 2}"),
    ("2} and high", "2} or  high"),
    ("is not None", "is None"),
    ("* 1000", "* 1001"),
    ("+ 0.0", "+ -0.0"),
    ("        z = z + 0.0", "    z = z + 0.0"),
    ("i == 2", "i != 2"),
    ("continue", "break"),
    ("except KeyError", "except IndexError"),
    ("z = -z", "z = +z"),
    ("(0, 1)", "(1, 0)"),
    ("x[j] * 8", "x[j] / 8"),
    ("keepdims=True", "keepdims=False"),
    ("axis=0, keepdims=True", "keepdims=0, axis=True"),
    ("v / by", "by / v"),
    ("by=3", "by=4"),
    ("v + 7", "v - 7"),
    ("size = 6", "size = 7"),
    ("low=1, high=4", "high=1, low=4"),
    ("x, low=1", "x, *, low=1"),
    ("    return inner", "    yield inner"),
    ("    y = x * 2", "    global y; y = x * 2"),
    ("x.ndim == 1", "x.ndim >= 1"),
    ('"one axis"', '"two axes"'),
    ('    assert x.ndim == 1 and low < high, "one axis"\n', ""),
    ("def f(x", "def f((x"),
]

HARMLESS_EDITS = [
    ("x * 2", "x*2  # doubled"),
    ("    y = y + 1\n", "\n    # One more.\n    y = y + 1\n"),
    ("Words.", "Other\n    words."),
    ('    """Words."""\n', ""),
    ('"float32"', "'float32'"),
    ("k = 5", "k = 6"),
]


def loaded_and_then_edited(load, folder, old, new):
    assert MODULE.count(old) == 1
    file = folder / "mine.py"
    file.write_text(MODULE)
    function = load(file)["f"]
    file.write_text(MODULE.replace(old, new))
    return function


@in_every_way
@pytest.mark.parametrize(("old", "new"), EDITS)
def test_an_edit_is_noticed(tmp_path, load, old, new):
    with pytest.raises(ox.OpscopeError, match=CHANGED):
        ox.to_static(loaded_and_then_edited(load, tmp_path, old, new))(X)


@in_every_way
@pytest.mark.parametrize(("old", "new"), HARMLESS_EDITS)
def test_an_edit_that_leaves_the_function_as_it_was_is_no_obstacle(tmp_path, load, old, new):
    function = loaded_and_then_edited(load, tmp_path, old, new)
    check_call(ox.to_static(function), function, X)


def test_an_edit_to_a_helper_is_noticed_and_importing_it_again_helps(tmp_path):
    file, text = tmp_path / "mine.py", "def g(x): return x * 2\ndef f(x): return g(x)\n"
    file.write_text(text)
    old = imported(file)["f"]
    file.write_text(text.replace("2", "30"))
    with pytest.raises(ox.OpscopeError, match="The source of g has changed"):
        ox.to_static(old)(X)
    assert ox.to_static(imported(file)["f"])(X).tolist() == [30, -60, 90]


def test_each_lambda_of_a_line_is_found_even_after_they_change_places(tmp_path):
    file = tmp_path / "mine.py"
    lambdas = ["lambda x: x + 1", "lambda x: x - 1", "lambda x: 1", "lambda x: 2"]
    lambdas.append("(lambda k: lambda x: x * k)(3)")
    file.write_text(f"fs = {', '.join(lambdas)}")
    functions = imported(file)["fs"]
    file.write_text(f"fs = {', '.join(reversed(lambdas))}")
    assert [ox.to_static(each)(np.int64(5)) for each in functions] == [6, 4, 1, 2, 15]


def test_a_function_of_this_module_whose_asserts_pytest_has_rewritten():
    def f(x):
        assert x.ndim == 1 and (size := len(x)) > 1, "a vector"
        return np.tanh(x) / size

    assert "@pytest_ar" in f.__code__.co_names
    check_call(ox.to_static(f), f, X)
    assert ox.to_static(lambda x: np.abs(x))(X).tolist() == [1, 2, 3]


def test_a_function_in_a_doctest():
    text = """
    >>> import numpy as np, opscope as ox
    >>> @ox.to_static
    ... def f(x):
    ...     def g(v: Missing): return np.abs(v)
    ...     return g(x)
    >>> f(np.array([-2]))
    array([2])
    """
    names = {"__name__": "mine", "annotations": __future__.annotations}
    test = doctest.DocTestParser().get_doctest(text, names, "mine", None, 0)
    assert tuple(doctest.DocTestRunner().run(test)) == (0, 3)


def test_a_function_that_runs_under_a_tracer_as_it_does_for_coverage():
    function, before = run_cell("def f(x): return np.abs(x) * 2")["f"], sys.gettrace()

    def tracer(frame, event, argument):
        return tracer

    sys.settrace(tracer)
    try:
        for _ in range(100):  # Python tunes the bytecode of a function that it runs often
            function(X)
        check_call(ox.to_static(function), function, X)
    finally:
        sys.settrace(before)


def test_functions_in_the_cells_of_a_real_ipython():
    """It runs in a process of its own, because a shell takes over `__main__` and the hooks."""
    cells = [
        "from __future__ import annotations",
        "import numpy as np, opscope as ox\n%precision 3\n"
        "def f(x):\n    def g(v: Missing): return np.abs(v)\n    return g(x)\n"
        "assert ox.to_static(f)(np.int64(-2)) == 2",
        "import math; h = lambda x: math.sqrt(x)\nprint(ox.to_static(h)(np.int64(9)))",
    ]
    script = f"""
        import sys
        sys.path[:] = {sys.path!r}
        from IPython import InteractiveShell
        from traitlets.config import Config
        shell = InteractiveShell.instance(config=Config(HistoryManager={{"enabled": False}}))
        for cell in {cells!r}:
            shell.run_cell(cell).raise_error()
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True)
    assert (done.returncode, done.stdout.split()[-1]) == (0, b"3.0"), done


# marimo

CELL = '''\
import numpy as np
import numpy.linalg as _linalg
_scale, _weights, _calls = 2, np.ones(3), 0

def _helper(v):
    return v * _scale

class _Layer:
    def __init__(self):
        self._scale, self.__shift = 10, 1
    def __call__(self, v):
        return v * self._scale * _scale + self.__shift

def f(x):
    global _calls
    _calls += 1
    note = """two
    lines"""
    local = lambda _scale=_scale + 1: _scale * len(note)
    if x.sum() > 0:
        x = _helper(x) * local()
    return _Layer()(np.tanh(x)) * _weights + _linalg.norm(x) + sum(_scale for _scale in (1, 2))
'''


def run_as_marimo_does(code, file, cell_id, lines_before=0):
    """marimo renames a cell's private globals in its tree, and leaves the text as it was written.

    The names `_scale` on the line of the lambda and on the last line are locals, but for one.
    """
    tree, prefix = ast.parse(code), f"_cell_{cell_id}"
    locals_ = [node.body for node in ast.walk(tree) if isinstance(node, ast.Lambda)]
    locals_ += [node for node in ast.walk(tree) if isinstance(node, ast.GeneratorExp)]
    kept = [each for node in locals_ for each in ast.walk(node)]
    for node in ast.walk(tree):
        field = {ast.Name: "id", ast.alias: "asname"}.get(type(node), "name")
        if isinstance(node, ast.Global):
            node.names = [prefix + name for name in node.names]
        elif re.match("_[^_]", getattr(node, field, None) or "") and node not in kept:
            setattr(node, field, prefix + getattr(node, field))
    return run_trees(file, [ast.increment_lineno(tree, lines_before)])


def in_marimo_s_editor(folder, cell_id):
    name = str(folder / f"__marimo__cell_{cell_id}_.py")
    linecache.cache[name] = (len(CELL), None, CELL.splitlines(keepends=True), name)
    return run_as_marimo_does(CELL, name, cell_id)


def in_marimo_s_file(folder, cell_id):
    """Run as a script, a cell is cut out of the notebook's file, and keeps its line numbers."""
    head = "import marimo\napp = marimo.App()\n\n@app.cell\ndef _():\n"
    (folder / "notebook.py").write_text(f"{head}{textwrap.indent(CELL, '    ')}    return (f,)\n")
    return run_as_marimo_does(CELL, folder / "notebook.py", cell_id, head.count("\n"))


@pytest.mark.parametrize("run", [in_marimo_s_editor, in_marimo_s_file])
@pytest.mark.parametrize("cell_id", ["Hbol", "6f1c-42d0"])
def test_a_marimo_cell_s_private_names_are_read_and_watched(tmp_path, run, cell_id):
    names = run(tmp_path, cell_id)
    static = ox.to_static(names["f"])
    check_call(static, names["f"], X)
    assert names[f"_cell_{cell_id}_calls"] == 2 and "_calls" not in names
    assert list(static.program(X).parameters) == ["_weights"]
    names[f"_cell_{cell_id}_scale"] = 3
    [capture] = events(ox.trace(static, X), "capture")
    assert capture.reason == "Captured f again: _scale was 2 and is now 3."
    check_call(static, names["f"], X)


@pytest.mark.parametrize(("old", "new"), [("* _weights", "* _scale"), ("v * _scale", "v + _scale")])
def test_an_edit_to_a_marimo_file_is_noticed(tmp_path, old, new):
    function, file = in_marimo_s_file(tmp_path, "Hbol")["f"], tmp_path / "notebook.py"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(ox.OpscopeError, match=CHANGED):
        ox.to_static(function)(X)


def test_a_marimo_function_that_is_compiled_without_its_decorator(tmp_path):
    code, file = "def f(x):\n    return abs(x)\n", tmp_path / "notebook.py"
    file.write_text(f"@app.function\n{code}")
    function = run_as_marimo_does(code, file, "Hbol", lines_before=1)["f"]
    check_call(ox.to_static(function), function, X)


def test_a_name_that_only_looks_like_marimo_s_is_left_alone():
    cells = run_cell("_cell_fw_h, _h = np.ones(3), 5\ndef f(x): return x * _cell_fw_h + _h")
    static = ox.to_static(cells["f"])
    check_call(static, cells["f"], X)
    assert list(static.program(X).parameters) == ["_cell_fw_h"]
