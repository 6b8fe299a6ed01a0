"""`assert`, `raise` and `print` happen when their path runs, with that run's values."""

import numpy as np
import pytest

import opscope as ox
from tests.capture.worlds import check_world
from tests.sources import function_from

BODIES = """
assert n > 0
assert x[n] > 1, f"x[{n}] is {x[n]:.2f}"; return x / 2
if n == 1: raise KeyError("no")\\nreturn x * n
if n == 1: raise NotImplementedError
if n < 2: y = x\\nelif n < 3: y = -x\\nelse: raise Custom(n, x * 2)\\nreturn y
if n: raise ValueError("a")\\nelse: raise TypeError("b %d" % n)
if n >= 3: raise IndexError("too far")\\nreturn x[n]
for i in range(n):\\n  if x[i] > 1: raise StopIteration(i)
for i in range(n): raise ValueError(i)
def inner():\\n  if n == 2: raise OSError("inner")\\n  return x\\nreturn inner() * 2
try:\\n  if n == 1: raise ValueError("passes")\\nexcept KeyError: pass
if n:\\n  try: raise KeyError\\n  except KeyError: x = x * 2\\nreturn x
if n: print("some", n, x, [x[0], 1.5], sep="|", end="!")
for i in range(n): print(f"step {i:2d}: {x[i]:.3f} {x[i]!r} {{}} {i = }")
if n > 1: print("loss %5.2f at %d, %s%%" % (x[0], n, "a") + " and {:.1e}".format(x.sum()))
print("before", n); assert n != 1; print("after", float(x[0])); print("done")
return f"loss {x.sum()}", str(n), ", ".join([f"{each:.1f}" for each in x])
"""

CUSTOM = """
class Custom(ArithmeticError):
    def __init__(self, n, values):
        super().__init__(f"{n} is too many")
        self.values = values
"""

SCRIPT = """
for n in (2, 0, 1, 3):
    try:
        see(f(v(1, 2, 3, 0.5) + n, np.int64(n)))
    except Exception as error:
        see(type(error).__name__, str(error), error.args, getattr(error, "values", 0))
"""


@pytest.mark.parametrize(
    "options", [{}, {"mode": "compiled"}, {"mode": "parallel", "place": "sim:0"}], ids=str
)
@pytest.mark.parametrize("body", BODIES.strip().splitlines())
def test_as_in_python(body, options):
    lines = "".join(f"\n    {line}" for line in body.split("\\n"))
    check_world(f"{CUSTOM}def f(x, n):{lines}", SCRIPT, captures=1, **options)


CHECKED = """
def f(x):
    assert x.min() > 0, f"{x.min()} is not positive"
    if x.max() > 1:
        print("large", x.max())
    return np.log(x).sum()
"""


def test_with_tensors_it_prints_once_and_has_a_gradient(capsys):
    static, x = ox.to_static(function_from(CHECKED)), ox.tensor([1.0, 2.0], requires_grad=True)
    static(x).backward()
    assert x.grad.tolist() == [1, 0.5] and capsys.readouterr().out == "large 2.0\n"
    with pytest.raises(AssertionError, match=r"-2.0 is not positive") as caught:
        static(-x)
    assert "line 3: assert x.min() > 0" in caught.value.__notes__[0]


def test_a_program_read_from_text_still_checks_and_prints(capsys):
    text = str(ox.to_static(function_from(CHECKED)).program(np.ones(2)))
    for seed in range(5):
        executor = ox.Executor(ox.parse(text), mode="parallel", schedule_seed=seed)
        with pytest.raises(ox.OpscopeError, match=r"AssertionError: -1.0 is not positive"):
            executor.run({"x": [-1, 5]})
        executor.run({"x": [1, 3]})
        assert capsys.readouterr().out == "large 3.0\n"


def test_a_template_cannot_reach_into_objects(capsys):
    program = ox.parse('%x = constant(2)  print([%x], text="{0.__class__}")  fetch()')
    ox.Executor(program).run()
    assert capsys.readouterr().out == "2"
