"""Whatever a function reads, in whatever way, a change to it gives the new answer."""

import numpy as np
import pytest

import opscope as ox
from tests.capture.worlds import PRELUDE, check_world
from tests.sources import run_cell

DEFINITIONS = """
k, table, users = 1.0, v(1, 1), UserDict(k=1.0)
os.environ["OPSCOPE_TEST_K"] = "1"
@dataclass
class Late:
    x: np.ndarray
    def __post_init__(self): self.x = self.x * k
@contextmanager
def scale(): yield k
class Vector:
    shared = 1.0
    def __init__(self, x): self.x = x
    def __add__(self, other): return self.x * k + other
    def __neg__(self): return self.x * table
    def __mul__(self, other): return other * self.shared * helper(self.x)
    def __lt__(self, other): return self.x * config.rate
    def method(self): return self.x
class Child(Vector):
    def inherited(self): return self.x * super().shared
class Config:
    __match_args__ = ("rate",)
    def __init__(self): self.rate = 1.0
config, outside = Config(), Vector(v(1, 2))
def helper(x, by=1.0): return x * by
def closure():
    c = 1.0
    def change(): nonlocal c; c = 2.0
    return np.vectorize(lambda a: a * c), change
times_c, change_c = closure()
def tripled(x, by=1.0): return x * 3
"""

CHANGES = [
    ("return Late(x).x", "k = 2.0"),
    ("with scale() as s: return x * s", "k = 2.0"),
    ("return Vector(x) + 1", "k = 2.0"),
    ("return -Vector(x)", "table[0] = 5"),
    ("return Vector(x) < 1", "config.rate = 3.0"),
    ("return Vector(x) * 2", "Vector.shared = 3.0"),
    ("return Vector(x) * 2", "helper.__code__ = tripled.__code__"),
    ("return Vector(x) * 2", "helper.__defaults__ = (4.0,)"),
    ("return Vector(x) + 1", "Vector.__add__ = lambda self, other: -self.x"),
    ("return outside * x", "outside.x[0] = 7"),
    ("return x * np.vectorize(lambda a: a * k)(np.ones(2))", "k = 2.0"),
    ("return x * times_c(np.ones(2))", "change_c()"),
    ("return helper(x)", "helper.__code__ = tripled.__code__"),
    (
        "return x",
        "g = getattr(f, 'function', f); g.__code__, g.__defaults__ = tripled.__code__, (1,)",
    ),
    ("return x * Vector(x).shared", "Vector.shared = 2.0"),
    ("return Vector(x).method()", "Vector.method = lambda self: self.x * 2"),
    ("return Child(x).inherited()", "Vector.shared = 2.0"),
    ("return x * copy.copy(config).rate", "config.rate = 2.0"),
    ("return x * copy.deepcopy([config])[0].rate", "config.rate = 2.0"),
    ("match config:\n      case Config(rate=r): return x * r", "config.rate = 2.0"),
    ("match config:\n      case Config(r): return x * r", "config.rate = 2.0"),
    ("match 1.0:\n      case config.rate: return x\n    return -x", "config.rate = 2.0"),
    ("return x * users['k']", "users['k'] = 2.0"),
    ("return x * sum(users.values())", "users['other'] = 2.0"),
    ("return x * ('other' in users)", "users['other'] = 2.0"),
    ("return x * int(os.getenv('OPSCOPE_TEST_K'))", "os.environ['OPSCOPE_TEST_K'] = '2'"),
    ("return x * int(os.environ['OPSCOPE_TEST_K'])", "os.environ['OPSCOPE_TEST_K'] = '2'"),
    ("class Local:\n      def get(self): return k\n    return x * Local().get()", "k = 2.0"),
]


@pytest.mark.parametrize(("body", "change"), CHANGES)
def test_one_capture_before_the_change_and_one_after(body, change, monkeypatch):
    monkeypatch.setenv("OPSCOPE_TEST_K", "")
    script = f"see(f(v(1, 2)), f(v(3, 4)))\n{change}\nsee(f(v(1, 2)), f(v(3, 4)))"
    check_world(f"{DEFINITIONS}def f(x):\n    {body}", script, captures=2)


def test_a_name_that_the_function_imports(monkeypatch):
    from tests.capture import worlds

    static = ox.to_static(
        run_cell("def f(x):\n  from tests.capture.worlds import K\n  return x * K")["f"]
    )
    for k in (1, 2):
        monkeypatch.setattr(worlds, "K", k, raising=False)
        assert static(np.int64(3)) == 3 * k


@pytest.mark.parametrize(
    "subject", ["v(1, 2)", "np.float64(2)", "2.5", "None", "True", "[v(1), 2]", "{'a': v(3)}"]
)
def test_patterns_match_as_they_do_in_numpy(subject):
    definitions = """
    def f(x):
        match x:
            case np.ndarray(shape=[n]): return "array", n
            case np.floating(): return "scalar", x * 2
            case None | True: return "singleton", x
            case float(y): return "float", y
            case [np.ndarray() as a, int(b)]: return "list", a * b
            case {"a": np.ndarray(ndim=1)}: return "dict", 0
    """
    check_world(definitions, f"see(f({subject}))")


@pytest.mark.parametrize("call", ["time.time()", "np.load(path)", "datetime.now().year"])
def test_what_no_guard_can_watch_gets_a_warning_with_its_line(call, tmp_path):
    np.save(path := tmp_path / "w.npy", np.ones(2))
    cells = run_cell(f"import time\nfrom datetime import datetime\ndef f(x):\n  return x * {call}")
    cells["path"] = path
    with pytest.warns(UserWarning, match="only while the function is captured") as caught:
        ox.to_static(cells["f"])(np.ones(2))
    assert f"line 4: return x * {call}" in str(caught[0].message) and len(caught) == 1


def test_asking_for_floating_point_errors_gets_a_warning():
    cells = run_cell("def f(x):\n  with np.errstate(all='raise'): return 1 / x")
    with pytest.warns(UserWarning, match="never raises FloatingPointError"):
        ox.to_static(cells["f"])(np.ones(2))


def test_print_options_that_a_run_would_ignore_get_a_warning(capsys):
    cells = run_cell("def f(x): print(x / 3)\ndef g(x): print(f'{x[0] / 3:.1f}')")
    with np.printoptions(precision=2):
        with pytest.warns(UserWarning, match="default print options"):
            ox.to_static(cells["f"])(np.ones(1))
        ox.to_static(cells["g"])(np.ones(1))  # they do not apply to a number
    assert capsys.readouterr().out == "[0.33333333]\n0.3\n"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("table[0] = x[0]; return -Vector(x)", "changes table, which code that Python calls"),
        ("if x[0] > 0: x = Counting() + x", "count is changed by code that Python calls"),
    ],
)
def test_what_such_code_would_get_wrong_is_refused(body, message):
    counting = (
        "count = 0\nclass Counting:\n  def __add__(_, x): global count; count += 1; return x\n"
    )
    cells = run_cell(f"{DEFINITIONS}{counting}def f(x):\n  {body}", run_cell(PRELUDE))
    with pytest.raises(ox.OpscopeError, match=message):
        ox.to_static(cells["f"])(np.ones(2))
